"""JWTs, checked against the keys that an OpenID Connect issuer publishes."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import jwt
from cachetools import LRUCache

from framewell.model.spelling import composed
from framewell_service.access.policy import Oidc, digest, is_trusted_url
from framewell_service.access.principal import ADMIN, SCOPES, Principal
from framewell_service.errors import Forbidden, Unauthorized, Unavailable

log = logging.getLogger(__name__)

# Never "none", and never HMAC, with which anyone could sign a token using the public key as the secret.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
# The rest are seconds.
_CLOCK_SKEW = 30
_REFRESH_AFTER = 300
_TRUST_FOR = 86400
_PAUSE = 2
_TIMEOUT = 3


class Issuer:
    def __init__(self, oidc: Oidc, clock: Callable[[], float] = time.monotonic) -> None:
        self._url = oidc.issuer
        self._oidc = oidc
        self._clock = clock
        self._keys: list[dict[str, Any]] = []
        self._token_url = ""
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._verified: LRUCache[bytes, tuple[Principal, float]] = LRUCache(4096)

    def known(self, token: bytes) -> Principal | None:
        """Its bearer, if the token has been verified before and still holds."""
        age = self._clock() - self._fetched
        if age > _TRUST_FOR:
            self._adopt([])
        elif age > _REFRESH_AFTER:
            self._refresh()
        known = self._verified.get(digest(token))
        return known[0] if known and time.time() < known[1] else None

    async def identify(self, token: bytes) -> Principal:
        if known := self.known(token):
            return known
        try:
            claims = await self._claims(token)
        except jwt.ExpiredSignatureError:
            raise Unauthorized("The token has expired. Get a new one.") from None
        except jwt.InvalidIssuerError:
            raise Unauthorized(f"The token is from another issuer. Get one from {self._url}.") from None
        except (jwt.PyJWTError, TypeError, ValueError, RecursionError):
            raise Unauthorized("The token is not valid. Check it, or get a new one.") from None
        # Amazon Cognito's access tokens have no audience, only the client that they were issued to.
        audience = claims.get("aud", claims.get("client_id"))
        if not any(
            one in self._oidc.audiences for one in (audience if isinstance(audience, list) else [audience])
        ):
            wanted = " or ".join(self._oidc.audiences)
            raise Unauthorized(f"The token is for another audience. Get one for {wanted}.")
        principal = _principal(self._oidc, claims)
        self._verified[digest(token)] = principal, int(claims["exp"]) + _CLOCK_SKEW
        return principal

    async def sign_in_urls(self) -> list[str]:
        """Its own, and the one that gives tokens, if it has been able to say which that is."""
        fetching = self._refresh() if self._clock() - self._fetched > _REFRESH_AFTER else None
        if fetching and not self._token_url:
            await asyncio.shield(fetching)
        return [self._url, self._token_url]

    async def _claims(self, token: bytes) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in _ALGORITHMS:
            raise Unauthorized(f"The token must be signed with one of {', '.join(_ALGORITHMS)}.")
        if not self._named(header.get("kid")):
            if fetching := self._refresh():
                await asyncio.shield(fetching)
            if self._fetched < self._tried and not self._named(header.get("kid")):
                raise Unavailable("The token cannot be checked, as its issuer is out of reach. Try again.")
        for key in self._named(header.get("kid")):
            if key.get("alg", algorithm) == algorithm:
                try:
                    return jwt.decode(
                        token,
                        jwt.PyJWK(key, algorithm).key,
                        algorithms=[algorithm],
                        issuer=[self._url.rstrip("/"), self._url.rstrip("/") + "/"],
                        leeway=_CLOCK_SKEW,
                        options={"require": ["exp", "iss"], "verify_aud": False},
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
                    continue
        raise Unauthorized("The token is not signed by any of the issuer's keys. Get a new one.")

    def _named(self, key_id: object) -> list[dict[str, Any]]:
        return [key for key in self._keys if key_id in (None, key.get("kid"))]

    def _refresh(self) -> asyncio.Task[None] | None:
        """One fetch at a time, with a pause between, so that made-up key ids cannot flood the issuer."""
        if self._fetching is None and self._clock() - self._tried >= _PAUSE:
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT), aiohttp.ClientSession(trust_env=True) as session:
                found = await _get(session, self._url.rstrip("/") + "/.well-known/openid-configuration")
                published = await _get(session, found["jwks_uri"])
            keys = [key for key in published["keys"] if key.get("use", "sig") == "sig"]
        except (aiohttp.ClientError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("Cannot fetch the keys of %s: %s %s", self._url, type(error).__name__, error)
            self._tried = self._clock()
        else:
            self._adopt(keys)
            self._token_url = str(found.get("token_endpoint", ""))
            self._fetched = self._tried = self._clock()
        finally:
            self._fetching = None

    def _adopt(self, keys: list[dict[str, Any]]) -> None:
        if keys != self._keys:
            self._keys = keys
            self._verified.clear()


async def _get(session: aiohttp.ClientSession, url: str) -> Any:
    if not is_trusted_url(url):
        raise ValueError(f"{url} is not an https:// URL")
    async with session.get(url, allow_redirects=False) as response:
        if response.status != 200:
            raise ValueError(f"{url} answered {response.status}")
        return await response.json(content_type=None)


def _claim(claims: object, path: str) -> object:
    """A dot leads into a nested claim. A claim's own name may have dots too, as a URL does."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    outer = (name for name in claims if path.startswith(f"{name}."))
    inner = (_claim(claims[name], path[len(name) + 1 :]) for name in outer)
    return next((value for value in inner if value is not None), None)


def _classes(oidc: Oidc, claims: dict[str, Any]) -> frozenset[str] | None:
    classes: set[str] = set()
    for path in oidc.classes_claims:
        # Entra ID leaves out a list that is too long, and says so here. That user is not one with no classes.
        if _claim(claims, f"_claim_names.{path}") is not None:
            raise Unauthorized(
                f"The issuer left the claim {path} out of the token, as too long. Have it send fewer."
            )
        value = _claim(claims, path)
        values: list[Any] = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(one, str) for one in values):
            raise Unauthorized(
                f"The token's claim {path} is not text or a list of it. Check FRAMEWELL_OIDC_CLASSES_CLAIM."
            )
        classes.update(map(composed, values))
    if oidc.requires_classes and not classes:
        raise Forbidden(
            f"The token has no classes in its claim {' or '.join(oidc.classes_claims)}. Join a project."
        )
    return frozenset(classes) or None


def _principal(oidc: Oidc, claims: dict[str, Any]) -> Principal:
    granted: list[object] = []
    for path in oidc.scopes_claims:
        value = _claim(claims, path)
        granted += value.split() if isinstance(value, str) else value if isinstance(value, list) else []
    names = (claims.get(name) for name in ("preferred_username", "username", "sub", "client_id"))
    name = next((name for name in names if name and isinstance(name, str)), "unnamed")
    scopes = frozenset(scope for scope in SCOPES if scope in granted)
    # Administrators are in groups like anyone else, and must still reach everything.
    return Principal(
        name, scopes, is_static=False, classes=None if ADMIN in scopes else _classes(oidc, claims)
    )
