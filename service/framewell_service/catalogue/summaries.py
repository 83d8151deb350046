"""The catalogue's copies of what idle flows hold, so that a list need not open each one.

A copy is exact for as long as it is there: `timeline/idle.py` withdraws it before the flow changes.
"""

from collections.abc import Sequence

import msgspec

from framewell.model.time import TimeRange
from framewell_service.catalogue.shelf import Record
from framewell_service.index import Reader, Transaction


class Summary(msgspec.Struct, array_like=True, frozen=True):
    position: int
    """In the flow's log."""
    version: int
    """Of the flow's document."""
    start: int
    end: int
    frames: int
    size: int
    updated: float | None

    @property
    def extent(self) -> TimeRange:
        return TimeRange.from_ns(self.start, self.end)


_decode = msgspec.json.Decoder(Summary | int).decode
"""A withdrawn summary leaves its position."""


def summary_key(incarnation: str) -> bytes:
    return b"summary/" + incarnation.encode()


async def summaries_of(rows: Reader, flows: Sequence[Record]) -> list[Summary | None]:
    """None for a flow that is not idle. Open it, and ask `timeline.idle.summarize`."""
    values = await rows.get_many([summary_key(flow.incarnation) for flow in flows])
    found = [value and _decode(value) for value in values]
    return [
        summary if isinstance(summary, Summary) and summary.version == flow.version else None
        for flow, summary in zip(flows, found, strict=True)
    ]


async def put_summary(rows: Transaction, incarnation: str, new: Summary | int) -> bool:
    """Store a summary, or with a bare position, withdraw the one made there. False if it comes too late.

    Race: a summary arrives after its withdrawal. So a row never goes back to an earlier state.
    """
    value = await rows.get(summary_key(incarnation))
    if value is None or _order(_decode(value)) < _order(new):
        rows.put(summary_key(incarnation), msgspec.json.encode(new))
        return True
    return False


def _order(value: Summary | int) -> tuple[int, bool]:
    return (value.position, False) if isinstance(value, Summary) else (value, True)
