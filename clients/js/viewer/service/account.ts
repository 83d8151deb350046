/** Signing in, with a token or through the service's OpenID Connect issuer, and signing out. */

import { ErrorResponse, UserManager } from "oidc-client-ts";
import { Client } from "../../src/index.ts";
import { ask, byId } from "../dom.ts";
import type { Credentials } from "./connection.ts";

/** In the tab's own storage, as the library keeps an issuer's tokens. */
const [TOKEN_KEY, SIGNED_OUT_KEY] = ["framewell-token", "framewell-signed-out"];
/** Milliseconds. A token that is refused this soon after it was renewed has more wrong with it than age. */
const JUST_RENEWED = 10_000;

/** The reply to `GET /ui/sign-in`. */
export interface WaysIn {
  takes_tokens: boolean;
  oidc: { issuer: string; client_id: string; audience: string; scope: string } | null;
}

/** The page is about to be replaced, so whoever waits for this need do no more. */
const leaving = new Promise<never>(() => undefined);

export class Account implements Credentials {
  token = sessionStorage.getItem(TOKEN_KEY) ?? undefined;
  #issuer: UserManager | undefined;
  #renewing: Promise<void> | undefined;
  #renewed = -Infinity;
  #asking: Promise<never> | undefined;

  constructor(private readonly url: string) {}

  /** Takes up this tab's session with the issuer, or the one that it has just sent the browser back with. */
  async resume({ takes_tokens, oidc }: WaysIn): Promise<void> {
    byId("by-token").hidden = !takes_tokens;
    byId("by-issuer").hidden = !oidc;
    if (!oidc) return;
    const page = `${this.url}/ui`;
    this.#issuer = new UserManager({
      authority: oidc.issuer,
      client_id: oidc.client_id,
      scope: oidc.scope,
      redirect_uri: page,
      post_logout_redirect_uri: page,
      // Without it, Auth0 gives a token that is no JWT. Other issuers ignore it.
      extraQueryParams: { audience: oidc.audience },
      automaticSilentRenew: false,
    });
    byId("by-issuer").textContent = `Sign in with ${new URL(oidc.issuer).host}`;
    if (new URLSearchParams(location.search).has("state")) await this.#finishRedirect(this.#issuer, page);
    this.token ??= (await this.#issuer.getUser())?.access_token;
  }

  async replace(refused: string | undefined, reason: string): Promise<void> {
    if (refused !== this.token) return;
    await (this.#renewing ??= this.#renew(refused ? reason : "").finally(() => (this.#renewing = undefined)));
  }

  /** The page is loaded afresh once the user has signed in, at the same place. */
  signIn(problem: string): Promise<never> {
    return (this.#asking ??= this.#ask(problem));
  }

  async signOut(): Promise<void> {
    sessionStorage.removeItem(TOKEN_KEY);
    const user = await this.#issuer?.getUser();
    if (this.#issuer && user) {
      sessionStorage.setItem(SIGNED_OUT_KEY, "true");
      await this.#issuer.removeUser();
      // Not every issuer lets a page end its session. The next sign-in asks for the password either way.
      await this.#issuer.signoutRedirect({ id_token_hint: user.id_token }).catch(() => undefined);
    }
    location.replace(`${this.url}/ui`);
  }

  async #finishRedirect(issuer: UserManager, page: string): Promise<void> {
    const answer = location.href;
    const returnTo = (fragment?: unknown): void =>
      history.replaceState(null, "", page + (typeof fragment === "string" ? fragment : ""));
    returnTo();
    try {
      returnTo((await issuer.signinRedirectCallback(answer)).state);
      sessionStorage.removeItem(SIGNED_OUT_KEY);
    } catch (error) {
      if (error instanceof ErrorResponse) returnTo(error.state);
      if (!(await issuer.getUser())) await this.signIn(`Signing in failed: ${(error as Error).message}`);
    }
  }

  async #renew(problem: string): Promise<void> {
    const user = await this.#issuer?.getUser();
    const isWorthTrying = user?.refresh_token && performance.now() - this.#renewed > JUST_RENEWED;
    const renewed = isWorthTrying && (await this.#issuer?.signinSilent().catch(() => null));
    if (!renewed) return this.signIn(problem);
    [this.token, this.#renewed] = [renewed.access_token, performance.now()];
  }

  async #ask(problem: string): Promise<never> {
    for (;;) {
      byId("sign-in-problem").textContent = problem;
      const way = await ask("sign-in-dialog");
      try {
        if (way === "issuer") await this.#redirect();
        if (way !== "token") continue;
        await this.#keep(byId<HTMLInputElement>("token").value.trim());
        location.reload();
        return leaving;
      } catch (error) {
        problem = `${way === "issuer" ? "Signing in failed: " : ""}${(error as Error).message}`;
      }
    }
  }

  async #redirect(): Promise<void> {
    const issuer = this.#issuer!;
    // Or the issuer's own session would bring back the user who has signed out, or was just refused.
    const afresh = sessionStorage.getItem(SIGNED_OUT_KEY) ?? (await issuer.getUser())?.expired === false;
    sessionStorage.removeItem(TOKEN_KEY);
    await issuer.signinRedirect({ state: location.hash, prompt: afresh ? "login" : undefined });
  }

  async #keep(token: string): Promise<void> {
    await new Client(this.url, { token }).request("GET", "/caller");
    await this.#issuer?.removeUser();
    sessionStorage.setItem(TOKEN_KEY, token);
  }
}
