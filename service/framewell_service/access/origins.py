"""Web pages on other origins: which may use the service, and keeping the rest out.

A browser sends a page's requests from inside the user's network, with any Basic password that it remembers.
So a request that has no Bearer token must show that no foreign page made it.
"""

import functools
import ipaddress
import re
import socket
from collections.abc import Mapping

from framewell_service.access.policy import Policy
from framewell_service.errors import Forbidden

Headers = list[tuple[bytes, bytes]]

_split_host = re.compile(rb"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]*)?").fullmatch
# Nobody can register these in public DNS.
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".svc", ".home.arpa")
# The star covers any other header, in the browsers that know it.
_EXPOSED = (
    b"*, Frame-Timestamp, Frame-Duration, Frame-Keyframe, Frame-Dts, ETag, Repr-Digest, Link, Location, "
    b"Retry-After, Url-Expires-In, Accept-Ranges, Content-Digest, Content-Range, X-Paging-Limit, "
    b"X-Paging-NextKey, X-Paging-Count, X-Paging-Timerange, X-Paging-Reverse-Order, Flow-Cursor, Pack-Delay, "
    b"Undo-Until"
)
LINK_HEADERS: Headers = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", _EXPOSED)]
"""A link is its own credential, so any page that has one may use it."""


class Origins:
    def __init__(self, policy: Policy) -> None:
        self._listed = {origin.encode() for origin in policy.origins - {"*"}}
        self._everyone = "*" in policy.origins
        self._public = (policy.public_origin or "").encode()
        self._hosts = policy.hosts | {socket.gethostname().lower()}
        self._is_ours = functools.lru_cache(64)(self._names_this_service)

    def reply_headers(self, origin: bytes | None) -> Headers:
        if origin is None or not (self._everyone or origin in self._listed):
            return []
        return [(b"access-control-allow-origin", origin), (b"access-control-expose-headers", _EXPOSED)]

    def preflight_headers(self, headers: Mapping[bytes, bytes]) -> Headers:
        if not self.reply_headers(headers[b"origin"]):
            raise _foreign()
        return allowing(headers)

    def check_page(self, headers: Mapping[bytes, bytes]) -> None:
        origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
        if origin is None:
            # An <img> or a link sends no Origin. "none" is an address that the user typed.
            if site not in (None, b"same-origin", b"none"):
                raise _foreign()
        elif origin not in self._listed and site != b"same-origin":
            own = origin == self._public or origin.partition(b"://")[2] == headers.get(b"host")
            if site is not None or not own:
                raise _foreign()

    def check_host(self, host: bytes | None) -> None:
        """Stops DNS rebinding: such a page looks same-origin, but sends its own site's name as Host."""
        if host is not None and not self._is_ours(host):
            raise Forbidden(
                f"With no authentication, the service does not answer to {host[:100].decode('latin-1')!r}. "
                "Add the name to FRAMEWELL_ALLOWED_HOSTS, or set FRAMEWELL_ADMIN_TOKEN."
            )

    def _names_this_service(self, host: bytes) -> bool:
        parts = _split_host(host.lower())
        if not parts:
            return False
        name = (parts[1] or parts[2]).decode()
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return "." not in name or name.endswith(_PRIVATE_NAMES) or not self._hosts.isdisjoint((name, "*"))
        return True


def allowing(headers: Mapping[bytes, bytes]) -> Headers:
    """The reply to a preflight request."""
    return [
        (b"access-control-allow-methods", b"GET, HEAD, POST, PUT, DELETE"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
        (b"access-control-max-age", b"600"),
    ]


def _foreign() -> Forbidden:
    return Forbidden("A page on another origin may not use the service. Add it to FRAMEWELL_CORS_ORIGINS.")
