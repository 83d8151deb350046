"""The access settings, read and checked. No message here may quote a secret."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import SecretStr

from framewell.model.spelling import composed
from framewell_service.access.principal import ADMIN, SCOPES, Principal
from framewell_service.errors import CannotStart
from framewell_service.settings import Settings

_split_token = re.compile(r"([^:]+):([a-z/+-]+)(?:@([^:+@]+(?:\+[^:+@]+)*))?:([!-~]+)").fullmatch
_split_origin = re.compile(r"([a-z][a-z0-9+.-]*://(?:[a-z0-9._-]+|\[[0-9a-f:]+\])(?::[0-9]+)?)/?").fullmatch


@dataclass(frozen=True)
class Oidc:
    issuer: str
    audiences: tuple[str, ...]
    scopes_claims: tuple[str, ...]
    classes_claims: tuple[str, ...]
    requires_classes: bool


@dataclass(frozen=True)
class Policy:
    # By digest, so that the time a lookup takes says nothing about a secret.
    tokens: dict[bytes, Principal]
    oidc: Oidc | None
    origins: frozenset[str]
    public_origin: str | None
    hosts: frozenset[str]

    @property
    def authenticates(self) -> bool:
        return bool(self.tokens or self.oidc)


def digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def read_policy(settings: Settings) -> Policy:
    public = urlsplit(settings.public_url or "")
    policy = Policy(
        _tokens(settings.admin_token, settings.tokens),
        _oidc(settings),
        frozenset(map(_cors_origin, _items(settings.cors_origins))),
        _without_default_port(f"{public.scheme}://{public.netloc}".lower()) if public.netloc else None,
        frozenset(name.lower() for name in (*_items(settings.allowed_hosts), public.hostname) if name),
    )
    if "*" in policy.origins and not policy.authenticates:
        raise CannotStart(
            "FRAMEWELL_CORS_ORIGINS=* with no authentication would hand the store to every web page. "
            "List the origins, or set FRAMEWELL_ADMIN_TOKEN."
        )
    if settings.oidc_client_id and not policy.oidc:
        raise CannotStart("FRAMEWELL_OIDC_CLIENT_ID needs FRAMEWELL_OIDC_ISSUER. Set that too.")
    return policy


def check_exposure(settings: Settings) -> None:
    """Refuse settings that are wrong or unsafe."""
    authenticates = read_policy(settings).authenticates
    if not (authenticates or settings.allow_anonymous or is_loopback(settings.host)):
        raise CannotStart(
            f"With no authentication, anyone who reaches {settings.host or 'this machine'} could read and "
            "delete every frame. Set FRAMEWELL_ADMIN_TOKEN, or give --allow-anonymous."
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _tokens(admin: SecretStr | None, listed: SecretStr | None) -> dict[bytes, Principal]:
    tokens = {}
    if admin is not None:
        # A secret mounted from a file often ends in a newline, which no header can carry.
        secret = admin.get_secret_value().strip()
        if not secret:
            raise CannotStart("FRAMEWELL_ADMIN_TOKEN is blank. Give it a secret, or unset it.")
        tokens[digest(secret.encode())] = Principal("admin", frozenset((ADMIN,)))
    # A list of nothing but separators is a mistake, and must not turn authentication off.
    entries = [] if listed is None else _items(listed.get_secret_value()) or [""]
    for position, entry in enumerate(entries, 1):
        parts = _split_token(entry)
        scopes = {f"tams-api/{s.removeprefix('tams-api/')}" for s in parts[2].split("+")} if parts else set()
        if not parts or not scopes <= SCOPES:
            raise CannotStart(
                f"Entry {position} of FRAMEWELL_TOKENS is not NAME:SCOPES:SECRET. Write one such as "
                "ingest:read+write:SECRET, with scopes from read, write, delete and admin. "
                "Classes follow the scopes: ingest:read+write@news+archive:SECRET."
            )
        key = digest(parts[4].encode())
        if key in tokens:
            raise CannotStart(f"Entry {position} of FRAMEWELL_TOKENS repeats a secret. Give each its own.")
        classes = frozenset(composed(parts[3]).split("+")) if parts[3] else None
        tokens[key] = Principal(parts[1], frozenset(scopes), classes=classes)
    return tokens


def is_trusted_url(url: str) -> bool:
    """HTTPS or loopback. Anyone who could alter an issuer's keys in transit could forge tokens."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    host = parts.hostname
    return bool(host and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))))


def _oidc(settings: Settings) -> Oidc | None:
    issuer, audiences = settings.oidc_issuer, _items(settings.oidc_audience or "")
    classes_claims = _items(settings.oidc_classes_claim or "")
    if settings.oidc_require_classes and not classes_claims:
        raise CannotStart(
            "FRAMEWELL_OIDC_REQUIRE_CLASSES needs FRAMEWELL_OIDC_CLASSES_CLAIM, such as groups."
        )
    if issuer is None and settings.oidc_audience is None:
        if classes_claims:
            raise CannotStart("FRAMEWELL_OIDC_CLASSES_CLAIM needs FRAMEWELL_OIDC_ISSUER. Set that too.")
        return None
    if issuer is None or not audiences:
        raise CannotStart("Set both FRAMEWELL_OIDC_ISSUER and FRAMEWELL_OIDC_AUDIENCE, or neither.")
    if not is_trusted_url(issuer):
        raise CannotStart(
            "FRAMEWELL_OIDC_ISSUER must be an https:// URL. Plain http:// is for loopback only."
        )
    scopes_claims = _items(settings.oidc_scopes_claim)
    return Oidc(
        issuer, tuple(audiences), tuple(scopes_claims), tuple(classes_claims), settings.oidc_require_classes
    )


def _cors_origin(text: str) -> str:
    if text == "*":
        return text
    origin = _split_origin(text.lower())
    if not origin:
        raise CannotStart(
            f"{text!r} in FRAMEWELL_CORS_ORIGINS is not an origin. Write one such as https://edit.example.com."
        )
    return _without_default_port(origin[1])


def _without_default_port(origin: str) -> str:
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
