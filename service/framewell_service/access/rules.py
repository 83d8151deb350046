"""The scopes that each method and path needs. Whatever is not listed needs admin."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from framewell_service.access.principal import ADMIN, DELETE, READ, WRITE, Principal
from framewell_service.errors import Forbidden
from framewell_service.tams.flows import FLOW_RETENTION, SEGMENT_RETENTION

RETENTION_TAGS = (SEGMENT_RETENTION, FLOW_RETENTION)


@dataclass(frozen=True, slots=True)
class Need:
    """The scopes that a request needs: all of them, or any one if not `every`."""

    scopes: tuple[str, ...]
    every: bool = True

    def check(self, caller: Principal) -> None:
        if not (all if self.every else any)(map(caller.may, self.scopes)):
            needed = (" and " if self.every else " or ").join(self.scopes)
            held = ", ".join(sorted(caller.scopes)) or "no tams-api scope"
            raise Forbidden(f"This request needs the scope {needed}, and the token has {held}.")


UNLISTED = Need((ADMIN,))
_FLOW = "/flows/[^/]+"
_PROPERTY = "/(?:flows|sources)/[^/]+/(?:tags/.+|label|description|flow_collection|(?:max|avg)_bit_rate)"

# The first match decides. None is open to everyone.
_RULES: tuple[tuple[str, str, Need | None], ...] = (
    ("GET HEAD", "/(?:healthz|readyz|openapi\\.json|(?:ui|docs)(?:/.*)?)", None),
    ("GET HEAD PUT", "/media/[^/]+", None),
    ("GET HEAD", "|/metrics|/service|/service/storage-backends", Need((READ, WRITE, DELETE), every=False)),
    # A writer asks here whether to upload straight to the store.
    ("GET HEAD", f"{_FLOW}/summary", Need((READ, WRITE), every=False)),
    ("GET HEAD", "/(?:flows|sources|objects|service/profiles|service/webhooks)(?:/.*)?", Need((READ,))),
    ("GET HEAD", "/status|/caller|/snapshots(?:/.*)?", Need((READ,))),
    ("POST", "/snapshots", Need((READ, WRITE))),
    ("DELETE", "/snapshots/[^/]+", Need((DELETE,))),
    ("GET HEAD", "/flow-delete-requests/[^/]+", Need((DELETE,))),
    ("GET HEAD", "/flow-delete-requests", Need((ADMIN,))),
    ("POST", "/service|/service/profiles/[^/]+", Need((ADMIN,))),
    ("POST", f"{_FLOW}/(?:frames/lookup|links)", Need((READ,))),
    ("GET HEAD POST", "/frame-index(?:/urls)?", Need((READ,))),
    ("DELETE", "/links", Need((ADMIN,))),
    ("GET HEAD", "/deleted-flows", Need((READ,))),
    ("POST", f"{_FLOW}/(?:references|undo)", Need((READ, WRITE))),
    ("POST", f"{_FLOW}/replacements", Need((WRITE, DELETE))),
    # Events carry metadata and signed URLs, so a webhook is a way to read.
    ("POST PUT DELETE", "/service/webhooks(?:/[^/]+)?", Need((READ, WRITE))),
    ("PUT", f"{_FLOW}/tags/(?:{'|'.join(RETENTION_TAGS)})", Need((WRITE, DELETE))),
    ("PUT", f"{_FLOW}(?:/(?:frames|objects)/[^/]+|/read_only)?", Need((WRITE,))),
    ("PUT DELETE", _PROPERTY, Need((WRITE,))),
    ("POST", f"/flows|{_FLOW}/(?:stream|segments|storage|uploads|uploads/.+/complete)", Need((WRITE,))),
    ("POST", "/flow-batches", Need((WRITE,))),
    ("POST DELETE", "/objects/.+/instances", Need((WRITE,))),
    ("DELETE", f"{_FLOW}(?:/frames|/segments)?", Need((DELETE,))),
)


def _compile(method: str) -> tuple[re.Pattern[str], list[Need | None]]:
    rules = [(path, need) for methods, path, need in _RULES if method in methods.split()]
    return re.compile("|".join(f"({path})" for path, _ in rules), re.DOTALL), [need for _, need in rules]


_BY_METHOD = {method: _compile(method) for method in ("GET", "HEAD", "POST", "PUT", "DELETE")}


def need_of(method: str, path: str) -> Need | None:
    if method not in _BY_METHOD:
        return UNLISTED
    paths, needs = _BY_METHOD[method]
    # FastAPI can match a path despite a trailing slash or newline, so that must get the same rule.
    match = paths.fullmatch(path.rstrip("/\n"))
    return needs[match.lastindex - 1] if match and match.lastindex else UNLISTED


def may_delete(scope: Mapping[str, Any]) -> bool:
    caller: Principal | None = scope.get("state", {}).get("caller")
    return caller is None or caller.may(DELETE)


def check_retention_change(
    scope: Mapping[str, Any], old_tags: Mapping[str, object] | None, new_tags: Mapping[str, object] | None
) -> None:
    """Retention deletes footage, so only a caller who may delete can set it on a flow that exists."""
    if may_delete(scope):
        return
    old, new = old_tags or {}, new_tags or {}
    for name in RETENTION_TAGS:
        if name in new and new[name] != old.get(name):
            raise Forbidden(f"The tag {name} deletes footage, so changing it needs the scope {DELETE}.")
