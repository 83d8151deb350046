"""A row is a key, a NUL, then a value. Keys hold no NUL and do not start with 0xFF."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

Pair = tuple[bytes, bytes]
Weigh = Callable[[bytes], int]
"""How many things a row stands for, such as a segment's frames. Pages keep the sums, for `locate`."""

FIRST, LAST = b"", b"\xff"
"""Every row lies between these."""


SWAPPED = b"~changed"
"""The position of the last entry that a view sees all of or none of, however many reads it makes."""


class Query(NamedTuple):
    """At most `limit` rows with keys from `start` up to, but not including, `end`."""

    start: bytes
    end: bytes
    limit: int
    reverse: bool = False

    @staticmethod
    def exact(key: bytes) -> "Query":
        return Query(key, key + b"\x01", 1)

    def after(self, key: bytes) -> "Query":
        """The same query, resumed beyond `key`."""
        return self._replace(end=key) if self.reverse else self._replace(start=key + b"\x01")


def prefix_end(prefix: bytes) -> bytes:
    """The end of the range of all keys that start with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def split(row: bytes) -> Pair:
    key, _, value = row.partition(b"\0")
    return key, value


class Reader(ABC):
    @abstractmethod
    async def read(self, queries: Sequence[Query]) -> list[list[Pair]]:
        """The keys and values for each query, in one round trip."""

    async def get(self, key: bytes) -> bytes | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return [rows[0][1] if rows else None for rows in await self.read([Query.exact(key) for key in keys])]

    async def scan(self, query: Query) -> list[Pair]:
        return (await self.read([query]))[0]

    async def pages(self, query: Query) -> AsyncIterator[list[Pair]]:
        """Every row in the query's range, `limit` at a time."""
        while page := await self.scan(query):
            yield page
            if len(page) < query.limit:
                return
            query = query.after(page[-1][0])
