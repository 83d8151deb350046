// A real OpenID Connect provider. Anyone may sign in by name, and those whose name starts with "ed" may write.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const API = "urn:framewell";
const SCOPES = "tams-api/read tams-api/write";

/** `grants` lists the type of each that it has served. A session's first token lasts 3 s. */
export async function startIssuer(url, page) {
  const issuer = { grants: [] };
  const provider = new Provider(url, {
    clients: [
      {
        client_id: "viewer",
        token_endpoint_auth_method: "none",
        grant_types: ["authorization_code", "refresh_token"],
        redirect_uris: [page],
        post_logout_redirect_uris: [page],
      },
    ],
    jwks: {
      keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })],
    },
    pkce: { required: () => true },
    clientBasedCORS: (_, origin) => origin === new URL(page).origin,
    ttl: { Interaction: 600, Grant: 600, Session: 600, AccessToken: 600, RefreshToken: 600, IdToken: 600 },
    issueRefreshToken: () => true,
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    formats: {
      customizers: {
        jwt(_, token, { payload }) {
          // The service allows for clocks that differ by 30 s.
          if (token.gty === "authorization_code") payload.exp = payload.iat - 27;
        },
      },
    },
    features: {
      devInteractions: { enabled: false },
      rpInitiatedLogout: {
        logoutSource(context, form) {
          context.body = `${form}<button form="op.logoutForm" name="logout" value="yes">End the session</button>`;
        },
      },
      resourceIndicators: {
        defaultResource: () => API,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope: SCOPES, audience: "framewell", accessTokenFormat: "jwt" }),
      },
    },
  });
  provider.on("grant.success", ({ oidc }) => issuer.grants.push(oidc.params.grant_type));

  async function interact(request, reply) {
    if (request.method === "GET")
      return reply
        .setHeader("content-type", "text/html")
        .end('<form method="post"><input name="who"></form>');
    const accountId = new URLSearchParams(await text(request)).get("who");
    if (!accountId)
      return provider.interactionFinished(request, reply, {
        error: "access_denied",
        error_description: "No name was given.",
      });
    const grant = new provider.Grant({ accountId, clientId: "viewer" });
    grant.addOIDCScope("openid profile");
    grant.addResourceScope(API, SCOPES);
    if (!accountId.startsWith("ed")) grant.rejectResourceScope(API, "tams-api/write");
    await provider.interactionFinished(request, reply, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }

  const serve = provider.callback();
  const server = createServer((request, reply) =>
    (request.url.startsWith("/interaction/") ? interact : serve)(request, reply),
  );
  await once(server.listen(new URL(url).port, "127.0.0.1"), "listening");
  return Object.assign(issuer, { close: () => server.close().closeAllConnections() });
}
