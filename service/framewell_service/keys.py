"""The names of things in the store. docs/storage-format.md describes each kind."""

import secrets
import time
from typing import NamedTuple

from framewell.model.keys import ROOT_KEY as ROOT_KEY
from framewell.model.keys import object_key as object_key
from framewell.model.keys import split_object_name
from framewell.model.keys import spread as spread


def parts_of(key: str) -> list[str]:
    """The kind of a key, then the rest of its name: `["log", log, position]`, say."""
    return key.split(".")[1:]


def index_key(snapshot: str, version: int, part: int) -> str:
    return spread(f"index.{snapshot}.{version}.{part}")


def new_probe_key() -> str:
    """For trying out the store. Each is new, as many workers start at once, and `gc` collects any left."""
    return f"{secrets.token_hex(1)}/probe-{secrets.token_hex(16)}"


def new_incarnation() -> str:
    return secrets.token_hex(8)


def is_flow_log(name: str) -> bool:
    """A flow's log is named by its incarnation. The service's own logs have shorter names."""
    return len(name) == 16


def new_object_name(incarnation: str, lifetime: float) -> str:
    """A name that no other writer has, for an object that must be registered within `lifetime` seconds."""
    return f"{incarnation}-{int(time.time() + lifetime):09x}-{secrets.token_hex(8)}"


class Origin(NamedTuple):
    incarnation: str
    """The flow that allocated the object."""
    deadline: int
    """The Unix time after which the upload can no longer be registered."""


def origin_of(name: str) -> Origin | None:
    match = split_object_name(name)
    return Origin(match[1], int(match[2], 16)) if match else None
