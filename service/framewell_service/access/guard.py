"""The ASGI wrapper that every request passes before any route sees it."""

import base64
import binascii
import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framewell_service.access.links import Links
from framewell_service.access.oidc import Issuer
from framewell_service.access.origins import LINK_HEADERS, Headers, Origins, allowing
from framewell_service.access.policy import digest, read_policy
from framewell_service.access.principal import Principal
from framewell_service.access.projects import check_route
from framewell_service.access.rules import Need, need_of
from framewell_service.error_reply import error_response
from framewell_service.errors import Forbidden, ServiceError, Unauthorized
from framewell_service.settings import Settings

_access_token = re.compile(rb"(?:^|&)access_token=([^&]+)").search


class Guard:
    """Puts `caller` and its name, `principal`, in the request's state: None with no authentication.

    A request by a link becomes one for the link's flow, from the link's maker, and also gets `link` there.
    """

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        policy = read_policy(settings)
        self._app = app
        self._authenticates = policy.authenticates
        self._tokens = policy.tokens
        self._readers = {caller.as_reader() for caller in policy.tokens.values()}
        self._issuer = Issuer(policy.oidc) if policy.oidc else None
        self._origins = Origins(policy)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._app(scope, receive, send)
            else:
                await send({"type": "websocket.close"})
            return
        headers = dict(scope["headers"])
        need = need_of(scope["method"], scope["path"])
        origin = headers.get(b"origin")
        from_browser = _is_browser(headers)
        by_link = scope["path"].startswith("/links/")
        if by_link:
            send = _adding(LINK_HEADERS, send)
        elif from_browser:
            added = [(b"vary", b"Origin"), *self._origins.reply_headers(origin)]
            if need and not (self._authenticates and _access_token(scope["query_string"])):
                # Over plain HTTP another site's <img> sends no Sec-Fetch-Site, so the browser must refuse.
                added.append((b"cross-origin-resource-policy", b"same-origin"))
            send = _adding(added, send)
        app = self._app
        try:
            if origin is not None and scope["method"] == "OPTIONS":
                app = Response(status_code=204)
                app.raw_headers += allowing(headers) if by_link else self._origins.preflight_headers(headers)
            else:
                state = scope.setdefault("state", {})
                if by_link:
                    caller = await self._follow_link(scope)
                    need = need_of(scope["method"], scope["path"])
                    state["principal"] = f"link:{caller.name if caller else '-'}"
                else:
                    caller = await self._identify(headers, scope["query_string"]) if need else None
                    state["principal"] = caller and caller.name
                state["caller"] = caller
                _check_rights(caller, need, scope["method"], scope["path"])
        except ServiceError as error:
            app = _refusal(error, from_browser)
        await app(scope, receive, send)

    def admit_plain(
        self, method: str, path: str, query: bytes, headers: Mapping[bytes, bytes]
    ) -> Principal | None:
        """The same checks, for a request that skips this wrapper. If it raises, the request must not skip."""
        if _is_browser(headers):
            raise Forbidden("A browser needs more headers in its reply.")
        token = self._token_of(headers, query)
        caller = None if token is None else self._known(token)
        if token is not None and caller is None:
            raise Unauthorized("The token has yet to be verified.")
        _check_rights(caller, need_of(method, path), method, path)
        return caller

    async def _follow_link(self, scope: Scope) -> Principal | None:
        token, _, name = scope["path"].removeprefix("/links/").partition("/")
        links: Links = scope["state"]["links"]
        link = await links.open(token)
        maker = link.maker
        # An issuer cannot be asked what its users may do now, so their links last while it is trusted.
        is_known = maker and (maker in self._readers if maker.is_static else self._issuer)
        if self._authenticates and not is_known:
            raise Forbidden("Whoever made this link may no longer read from this service. Ask for a new one.")
        # In place, so that the log and the trace have this path, and not the token.
        scope["path"], scope["state"]["link"] = link.flow_path(scope["method"], name), link
        return maker

    async def _identify(self, headers: Mapping[bytes, bytes], query: bytes) -> Principal | None:
        if (token := self._token_of(headers, query)) is None:
            return None
        if caller := self._known(token):
            return caller
        if self._issuer is None or token.count(b".") != 2:
            raise Unauthorized("The token is not one that this service knows. Check it.")
        return await self._issuer.identify(token)

    def _known(self, token: bytes) -> Principal | None:
        caller = self._tokens.get(digest(token))
        return self._issuer.known(token) if not caller and self._issuer and token.count(b".") == 2 else caller

    def _token_of(self, headers: Mapping[bytes, bytes], query: bytes) -> bytes | None:
        """None where the service has no authentication."""
        if not self._authenticates:
            self._origins.check_host(headers.get(b"host"))
            self._origins.check_page(headers)
            return None
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            token = credentials.strip()
        elif in_url := _access_token(query):
            # This wins over Basic, which the TAMS example clients send even with no password.
            token = unquote_to_bytes(in_url[1])
        elif scheme.lower() == b"basic":
            self._origins.check_page(headers)
            token = _password(credentials)
        else:
            raise Unauthorized(
                "This service needs a token. Send `Authorization: Bearer TOKEN`, or set FRAMEWELL_TOKEN."
            )
        return token


def _is_browser(headers: Mapping[bytes, bytes]) -> bool:
    return b"origin" in headers or headers.get(b"user-agent", b"").startswith(b"Mozilla/")


def _check_rights(caller: Principal | None, need: Need | None, method: str, path: str) -> None:
    if need and caller:
        need.check(caller)
        if caller.classes is not None:
            check_route(method, path)


def _password(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        raise Unauthorized("The Basic credentials are not base64. Send the token as the password.") from None


def _adding(headers: Headers, send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *headers]}
        await send(message)

    return send_with_headers


def _refusal(error: ServiceError, from_browser: bool) -> Response:
    reply = error_response(error)
    if error.status == 401:
        reply.headers.append("WWW-Authenticate", 'Bearer realm="framewell"')
        # wget and FFmpeg send a password only when asked. A browser would put up a dialog over the viewer.
        if not from_browser:
            reply.headers.append("WWW-Authenticate", 'Basic realm="framewell"')
    elif error.status == 503:
        # The issuer of tokens is out of reach, and is not asked again sooner than this.
        reply.headers["Retry-After"] = "2"
    return reply
