"""Cutting a track's frame tables into blocks, each of which a client can unpack by itself."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

import numpy as np

from framewell.media.muxing.track import FRAME, Rows
from framewell.model.stream_format import DISCARD, KEYFRAME
from framewell.model.time import MAX_NS, MIN_NS
from framewell_service.files.tables import Listed
from framewell_service.objects.record import StoredObject

ROWS = 1024


async def in_blocks(tables: AsyncGenerator[Listed]) -> AsyncGenerator[Listed]:
    """Each block has a shown frame, and only the objects that its rows name."""
    rest = Listed(np.empty(0, FRAME), [])
    async with aclosing(tables):
        async for table in tables:
            rows, objects, done = np.concatenate([rest.rows, table.rows]), rest.objects + table.objects, 0
            rows["object"][len(rest.rows) :] += len(rest.objects)
            for cut in _cuts(rows):
                yield _renumbered(rows[done:cut], objects)
                done = cut
            rest = _renumbered(rows[done:], objects)
    if not (rest.rows["flags"] & DISCARD).all():
        yield rest


def _cuts(rows: Rows) -> Iterator[int]:
    """Places before which all is shown earlier than all after. At a keyframe, no GOP is decoded twice."""
    if len(rows) < 2 * ROWS:
        return
    hidden = rows["flags"] & DISCARD > 0
    latest = np.maximum.accumulate(np.where(hidden, MIN_NS, rows["pts"]))
    earliest = np.minimum.accumulate(np.where(hidden, MAX_NS, rows["pts"])[::-1])[::-1]
    clean = np.flatnonzero(latest[:-1] < earliest[1:]) + 1
    shown, done = np.concatenate([[0], np.cumsum(~hidden)]), 0
    # The last rows wait, since the next table may have frames that are shown before them.
    clean = clean[clean <= len(rows) - ROWS]
    while len(clean := clean[(clean >= done + ROWS) & (shown[clean] > shown[done])]):
        done = int(clean[np.argmax(rows["flags"][clean[:ROWS]] & KEYFRAME)])
        yield done


def _renumbered(rows: Rows, objects: list[StoredObject]) -> Listed:
    rows = rows.copy()
    used, rows["object"] = np.unique(rows["object"], return_inverse=True)
    return Listed(rows, [objects[number] for number in used.tolist()])
