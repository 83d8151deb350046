"""The keys in a store that clients know too. docs/storage-format.md describes each kind."""

import hashlib
import re
from functools import lru_cache

split_object_name = re.compile(r"([0-9a-f]{16})-([0-9a-f]{9})-[0-9a-f]{16}").fullmatch
"""Matches the names that the service makes, and gives the incarnation and the deadline."""


@lru_cache(1024)
def spread(name: str) -> str:
    """The key for `name`. The hash in front spreads consecutive names over a bucket's partitions."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{digest[:2]}/{digest[2:4]}.{name}"


ROOT_KEY = spread("root")
"""Holds the record that says what a store is."""


def object_key(name: str) -> str:
    return spread(f"object.{name}")
