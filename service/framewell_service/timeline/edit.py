"""The only code that adds and removes segment rows, and so keeps the rows derived from them true."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from framewell_service.index import Transaction
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import Release, record_key, release_key, request_key, uses_of
from framewell_service.timeline import rows
from framewell_service.timeline.segment import Segment


async def edit_segments(
    transaction: Transaction,
    totals: rows.Totals,
    *,
    removed: Iterable[Segment] = (),
    kept: Iterable[Segment] = (),
    placed: Iterable[Segment] = (),
    objects: Mapping[str, StoredObject] = {},
) -> None:
    """`kept` is what remains of `removed` after splits. `objects` are those that the flow lacks so far."""
    now = time.time()
    loosened: set[str] = set()
    for segment in removed:
        transaction.delete(rows.segment_key(segment.start))
        for name in segment.objects:
            transaction.delete(rows.use_key(name, segment.start))
        loosened |= segment.objects
        totals.frames -= segment.count
        totals.size -= segment.size

    arrived = [msgspec.structs.replace(segment, position=transaction.position) for segment in placed]
    used: set[str] = set()
    new: dict[bytes, bytes] = {}
    for segment in [*kept, *arrived]:
        new[rows.segment_key(segment.start)] = rows.encode(segment)
        for name in segment.objects:
            new[rows.use_key(name, segment.start)] = b""
            used.add(name)
        totals.frames += segment.count
        totals.size += segment.size
        totals.horizon = max(totals.horizon, segment.end)
    for name in used & objects.keys():
        new[record_key(name)] = rows.encode(objects[name])
    transaction.insert_all(new)

    if names := sorted(loosened - used):
        uses = await transaction.read([uses_of(name, 1) for name in names])
        for name in (name for name, left in zip(names, uses, strict=True) if not left):
            transaction.delete(record_key(name))
            transaction.delete(request_key(name))
            transaction.put(release_key(name), rows.encode(Release(now, transaction.position)))

    if arrived:
        _record_arrival(transaction, totals, arrived)
    totals.removals += bool(loosened)
    totals.updated = now
    transaction.put(rows.TOTALS, rows.encode(totals))


def _record_arrival(transaction: Transaction, totals: rows.Totals, arrived: list[Segment]) -> None:
    position = transaction.position
    start, end = min(segment.start for segment in arrived), max(segment.end for segment in arrived)
    if totals.arrival[0] == position:
        start, end = min(start, totals.arrival[1]), max(end, totals.arrival[2])
    else:
        transaction.delete_range(rows.arrival_key(0), rows.arrival_key(position - rows.ARRIVALS_KEPT))
    totals.arrival = (position, start, end)
    transaction.put(rows.arrival_key(position), rows.encode(totals.arrival))
