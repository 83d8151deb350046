"""The names of things in the store. docs/storage-format.md describes each kind."""

import hashlib
import re
import secrets
import time
from functools import lru_cache
from typing import NamedTuple

_split_object_name = re.compile(r"([0-9a-f]{16})-([0-9a-f]{9})-[0-9a-f]{16}").fullmatch


@lru_cache(1024)
def spread(name: str) -> str:
    """The key for `name`. The hash in front spreads consecutive names over a bucket's partitions."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{digest[:2]}/{digest[2:4]}.{name}"


ROOT_KEY = spread("root")
"""Holds the record that says what a store is."""


def parts_of(key: str) -> list[str]:
    """The kind of a key, then the rest of its name: `["log", log, position]`, say."""
    return key.split(".")[1:]


def object_key(name: str) -> str:
    return spread(f"object.{name}")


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
    match = _split_object_name(name)
    return Origin(match[1], int(match[2], 16)) if match else None
