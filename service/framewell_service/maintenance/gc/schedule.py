"""`gc`'s own table: which logs fall due when, its place in the feed, and how its last runs went."""

import math
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar

import msgspec

from framewell_service.index import Query, Tables, Transaction, prefix_end
from framewell_service.index.feed import Cursor
from framewell_service.maintenance.gc.report import Report

T = TypeVar("T")

LOG = "gc"
AT_ONCE = 0.0
_PLACE = b"place"
_LAST_RUN = b"report/last"
_LAST_FULL_PASS = b"report/full"


class FullPass(msgspec.Struct, frozen=True):
    grace: float
    after: str
    """It has dealt with the flow logs up to this one."""


class Place(msgspec.Struct):
    cursor: Cursor | None = None
    """Every log that the feed named before this has been made due."""
    listed: float = 0
    """When the last full pass that finished began. 0 if one is needed now."""
    unfinished: FullPass | None = None


def _due_key(time: int, log: str) -> bytes:
    return b"due/%016x/%s" % (time, log.encode())


def _log_key(log: str) -> bytes:
    return b"log/" + log.encode()


def _milliseconds(time: float) -> int:
    return max(0, int(time * 1000))


class Schedule:
    """A log is due once the cutoff, which is the present less the grace period, has reached its time.

    So the times stay right when the grace period is changed.
    """

    def __init__(self, tables: Tables) -> None:
        self.table = tables.open(LOG)

    async def place(self) -> Place:
        return await self._get(_PLACE, Place) or Place()

    async def last_report(self, *, full: bool = False) -> Report | None:
        return await self._get(_LAST_FULL_PASS if full else _LAST_RUN, Report)

    async def due(self, cutoff: float) -> AsyncIterator[list[str]]:
        view = await self.table.view()
        async for page in view.pages(Query(b"due/", prefix_end(_due_key(_milliseconds(cutoff), "")), 256)):
            yield [key.rpartition(b"/")[2].decode() for key, _ in page]

    async def save(
        self, times: Mapping[str, float], place: Place | None = None, report: Report | None = None
    ) -> None:
        """A log whose time is infinite has nothing left to collect."""

        async def change(rows: Transaction) -> None:
            for log, known in zip(times, await rows.get_many(list(map(_log_key, times))), strict=True):
                old = {} if known is None else {_log_key(log): known, _due_key(int(known), log): b""}
                new = {}
                if times[log] < math.inf:
                    time = _milliseconds(times[log])
                    new = {_log_key(log): b"%d" % time, _due_key(time, log): b""}
                rows.swap(old, new)
            if place:
                rows.put(_PLACE, msgspec.json.encode(place))
            if report:
                for key in (_LAST_RUN, _LAST_FULL_PASS) if report.is_full else (_LAST_RUN,):
                    rows.put(key, msgspec.json.encode(report.shortened()))

        await self.table.commit(change)

    async def _get(self, key: bytes, kind: type[T]) -> T | None:
        value = await self.table.read(lambda view: view.get(key))
        return None if value is None else msgspec.json.decode(value, type=kind)
