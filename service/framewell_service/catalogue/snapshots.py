"""The catalogue's rows for snapshots: a record of each, and a pin for each of its flows.

`gc` honours a pin until its snapshot's end. An unfinished snapshot has an end, and no record. Finishing it
swaps the one for the other, and removing it swaps them back, so each takes one small commit.
"""

from collections.abc import AsyncIterator, Sequence

import msgspec

from framewell.model.snapshot import id_in_snapshot
from framewell_service.catalogue.shelf import SNAPSHOTS, Record
from framewell_service.index import Query, Reader, Transaction, prefix_end
from framewell_service.log import RootRef

PINS = b"pin/"
ENDS = b"snapshot-end/"
_AT_ONCE = 256
_PINS_IN_A_PART = 256
"""The store keeps the parts, so another number needs another version of the index."""


class Pin(msgspec.Struct, array_like=True, frozen=True):
    """One flow of one snapshot."""

    snapshot: str
    label: str
    """The snapshot's."""
    number: int
    """Its place among the snapshot's flows."""
    is_track: bool
    """It was not asked for, and is there as the track or the original of one that was."""
    flow_id: str
    log: str
    root: RootRef

    @property
    def id(self) -> str:
        return id_in_snapshot(self.snapshot, self.flow_id)


class End(msgspec.Struct, array_like=True, frozen=True):
    time: float
    is_removed: bool
    """If not, the snapshot is being taken, and `time` is the deadline for that."""


decode_pin = msgspec.json.Decoder(Pin).decode
decode_end = msgspec.json.Decoder(End).decode


def _id_key(id_: str) -> bytes:
    return b"pinned/" + id_.encode()


def _members(snapshot: str) -> bytes:
    return b"snapshot-flow/%s/" % snapshot.encode()


def end_key(snapshot: str) -> bytes:
    return ENDS + snapshot.encode()


def _keys(pin: Pin) -> list[bytes]:
    by_log = PINS + f"{pin.log}/{pin.snapshot}".encode()
    return [by_log, _id_key(pin.id), _members(pin.snapshot) + b"%08x" % pin.number]


def put_pin(rows: Transaction, pin: Pin) -> None:
    for key in _keys(pin):
        rows.put(key, msgspec.json.encode(pin))


def delete_pin(rows: Transaction, pin: Pin) -> None:
    for key in _keys(pin):
        rows.delete(key)


def put_end(rows: Transaction, snapshot: str, end: End) -> None:
    rows.put(end_key(snapshot), msgspec.json.encode(end))


async def end_of(rows: Reader, snapshot: str) -> End | None:
    return decode_end(value) if (value := await rows.get(end_key(snapshot))) else None


async def ends(rows: Reader) -> AsyncIterator[tuple[str, End]]:
    async for page in rows.pages(Query(ENDS, prefix_end(ENDS), _AT_ONCE)):
        for key, value in page:
            yield key.removeprefix(ENDS).decode(), decode_end(value)


async def snapshot_labelled(rows: Reader, label: str) -> Record | None:
    ids = await SNAPSHOTS.ids_with(rows, "label", label, 1)
    return await SNAPSHOTS.get(rows, ids[0]) if ids else None


async def kept_pin(rows: Reader, id_: str) -> Pin | None:
    """The pin of the flow that has this id in a snapshot, unless that is unfinished or removed."""
    return (await kept_pins(rows, [id_]))[0]


async def kept_pins(rows: Reader, ids: Sequence[str]) -> list[Pin | None]:
    pins = [decode_pin(value) if value else None for value in await rows.get_many(list(map(_id_key, ids)))]
    kept = {id_ for id_ in {pin.snapshot for pin in pins if pin} if await SNAPSHOTS.get(rows, id_)}
    return [pin if pin and pin.snapshot in kept else None for pin in pins]


async def pins_of_snapshot(rows: Reader, snapshot: str, first: int = 0) -> AsyncIterator[list[Pin]]:
    """In order, from number `first`. Tracks come last."""
    prefix = _members(snapshot)
    async for page in rows.pages(Query(prefix + b"%08x" % first, prefix_end(prefix), _AT_ONCE)):
        yield [decode_pin(value) for _, value in page]


async def count_parts(rows: Reader, snapshot: str) -> int:
    """Of the snapshot's frame index, which has a part for each run of pins' numbers."""
    prefix = _members(snapshot)
    last = await rows.scan(Query(prefix, prefix_end(prefix), 1, reverse=True))
    return decode_pin(last[0][1]).number // _PINS_IN_A_PART + 1 if last else 0


async def pins_of_part(rows: Reader, snapshot: str, part: int) -> list[Pin]:
    start, end = (_members(snapshot) + b"%08x" % (at * _PINS_IN_A_PART) for at in (part, part + 1))
    return [decode_pin(value) for _, value in await rows.scan(Query(start, end, _PINS_IN_A_PART))]


async def pins_of_log(rows: Reader, log: str) -> dict[Pin, float | None]:
    """Each with the time of its snapshot's end, if that has one."""
    prefix = PINS + f"{log}/".encode()
    query = Query(prefix, prefix_end(prefix), _AT_ONCE)
    pins = [decode_pin(value) async for page in rows.pages(query) for _, value in page]
    values = await rows.get_many([end_key(pin.snapshot) for pin in pins]) if pins else []
    return {pin: decode_end(value).time if value else None for pin, value in zip(pins, values, strict=True)}
