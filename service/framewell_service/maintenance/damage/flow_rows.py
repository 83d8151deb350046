"""What repairs need to know of a flow's rows, and to change in them."""

import time
from collections.abc import AsyncIterator

import msgspec

from framewell_service.catalogue import Record
from framewell_service.catalogue.snapshots import Pin, decode_pin
from framewell_service.index import Query, Reader, State, Transaction, prefix_end
from framewell_service.keys import origin_of
from framewell_service.objects.rows import RECORDS, RELEASES, USES, record_key, request_key, uses_of
from framewell_service.timeline import rows
from framewell_service.timeline.flows import write_document

_ROWS_AT_ONCE = 256


def _put(state: State, key: bytes, value: bytes | None) -> None:
    state.tail.then([(key, key + b"\x01")], [] if value is None else [key + b"\0" + value])


async def owners_of_objects(flow: Reader) -> AsyncIterator[str]:
    """The logs of the flows that allocated the objects which this one uses, or lately used."""
    for prefix in (RECORDS, RELEASES):
        start = prefix
        while found := await flow.scan(Query(start, prefix_end(prefix), 1)):
            start = found[0][0] + b"\x01"
            if origin := origin_of(found[0][0].removeprefix(prefix).decode()):
                yield origin.incarnation
                start = prefix_end(prefix + origin.incarnation.encode())


async def keep_description(state: State, record: Record) -> None:
    """Take the catalogue's copy of the flow's document, unless the rows have one that is as new."""
    value, document = await state.get_many([rows.HEAD, rows.DOCUMENT])
    head = rows.decode_head(value) if value else rows.Head(record.id, 0, None, None, False)
    if document is None or head.version < record.version:
        transaction = Transaction(state)
        earlier = msgspec.structs.replace(head, version=max(head.version, record.version - 1))
        write_document(transaction, record.document, earlier, False)
        state.tail.then(transaction.changes.drops, transaction.changes.adds)


async def pins_in(flow: Reader) -> list[Pin]:
    pages = flow.pages(rows.every(rows.PINS, _ROWS_AT_ONCE))
    return [decode_pin(value) async for page in pages for _, value in page]


async def make_deleted(state: State, flow_id: str, deleted: float) -> None:
    pins = await pins_in(state)
    state.tree = []
    state.tail.drop(b"", b"\xff")
    for pin in pins:
        _put(state, rows.pin_key(pin.snapshot), msgspec.json.encode(pin))
    _put(state, rows.HEAD, rows.encode(rows.Head(flow_id, 1, None, None, False, deleted)))


async def reconcile(state: State) -> None:
    """After pages were lost: keep each segment whose objects are still known, and derive the other rows."""
    now = time.time()
    old = rows.decode_totals(value) if (value := await state.get(rows.TOTALS)) else rows.Totals()
    totals = rows.Totals(updated=now, horizon=old.horizon, arrival=old.arrival, removals=old.removals + 1)
    async for page in state.pages(rows.every(rows.SEGMENTS, _ROWS_AT_ONCE)):
        for key, row in page:
            segment = rows.decode_segment(row)
            if None in await state.get_many(list(map(record_key, segment.objects))):
                _put(state, key, None)
                continue
            totals.frames += segment.count
            totals.size += segment.size
            totals.horizon = max(totals.horizon, segment.end)
            for use in (rows.use_key(name, segment.start) for name in segment.objects):
                if await state.get(use) is None:
                    _put(state, use, b"")
    async for page in state.pages(rows.every(USES, _ROWS_AT_ONCE)):
        segments = await state.get_many([rows.segment_key_of_use(key) for key, _ in page])
        for key in (key for (key, _), found in zip(page, segments, strict=True) if found is None):
            _put(state, key, None)
    async for page in state.pages(rows.every(RECORDS, _ROWS_AT_ONCE)):
        names = [key.removeprefix(RECORDS).decode() for key, _ in page]
        uses = await state.read([uses_of(name, 1) for name in names])
        for name in (name for name, found in zip(names, uses, strict=True) if not found):
            _put(state, record_key(name), None)
            _put(state, request_key(name), None)
    _put(state, rows.TOTALS, rows.encode(totals))
