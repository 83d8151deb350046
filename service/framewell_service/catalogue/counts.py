"""Running totals of the whole store, so that adding it up opens only the flows that are awake.

Each flow is in the totals with what it held when it last fell idle. Its row says how much that was.
Another row has the bytes that had been removed from it by then, or by its deletion, until `gc` collects them.
"""

from collections.abc import AsyncIterator

import msgspec

from framewell.model.original import original_of
from framewell_service.catalogue.shelf import FLOWS, Record
from framewell_service.index import Query, Reader, Table, Transaction, prefix_end

_TOTALS = b"counts"
_AWAKE = b"counts/awake/"
_IDLE = b"counts/idle/"
_REMOVED = b"counts/removed/"
_AT_ONCE = 256


class Count(msgspec.Struct, array_like=True, frozen=True):
    frames: int = 0
    size: int = 0


class StoreTotals(msgspec.Struct, array_like=True):
    flows: int = 0
    awake: int = 0
    frames: int = 0
    size: int = 0
    is_whole: bool = False
    """Format 1 kept no totals, and its flows are missing until `count_older_flows` has run."""
    removed: int = 0


_decode = msgspec.json.Decoder(Count).decode


def counts(record: Record) -> bool:
    """An original is in no list of flows, and its frames are no footage."""
    return not original_of(record.document)


async def read_totals(rows: Reader) -> StoreTotals:
    if value := await rows.get(_TOTALS):
        return msgspec.json.decode(value, type=StoreTotals)
    return StoreTotals(is_whole=not await rows.scan(Query(b"flow/", prefix_end(b"flow/"), 1)))


async def count_flow(rows: Transaction, log: str, idle_with: Count | None = None) -> None:
    """As idle, or else as awake with the count that it had. Call it before a new flow's record is added."""
    totals, old = await _take_out(rows, log)
    count = idle_with or old
    totals.flows += 1
    totals.awake += idle_with is None
    totals.frames += count.frames
    totals.size += count.size
    rows.put((_IDLE if idle_with else _AWAKE) + log.encode(), msgspec.json.encode(count))
    rows.put(_TOTALS, msgspec.json.encode(totals))


async def uncount_flow(rows: Transaction, log: str) -> None:
    totals, _ = await _take_out(rows, log)
    rows.put(_TOTALS, msgspec.json.encode(totals))


async def counted_as_removed(rows: Reader, log: str) -> int:
    return int(await rows.get(_REMOVED + log.encode()) or 0)


async def put_removed(rows: Transaction, log: str, size: int) -> None:
    if (old := await counted_as_removed(rows, log)) != size:
        totals, key = await read_totals(rows), _REMOVED + log.encode()
        totals.removed += size - old
        rows.put(_TOTALS, msgspec.json.encode(totals))
        rows.swap({key: b"%d" % old} if old else {}, {key: b"%d" % size} if size else {})


async def _take_out(rows: Transaction, log: str) -> tuple[StoreTotals, Count]:
    totals, keys = await read_totals(rows), _keys(log)
    awake, idle = await rows.get_many(keys)
    if (value := awake or idle) is None:
        return totals, Count()
    count = _decode(value)
    totals.flows -= 1
    totals.awake -= awake is not None
    totals.frames -= count.frames
    totals.size -= count.size
    rows.delete(keys[awake is None])
    return totals, count


def _keys(log: str) -> list[bytes]:
    return [_AWAKE + log.encode(), _IDLE + log.encode()]


async def awake_flows(rows: Reader, at_once: int) -> AsyncIterator[list[tuple[str, Count]]]:
    async for page in rows.pages(Query(_AWAKE, prefix_end(_AWAKE), at_once)):
        yield [(key.removeprefix(_AWAKE).decode(), _decode(value)) for key, value in page]


async def older_flows(rows: Reader) -> AsyncIterator[tuple[str, str]]:
    """The id and the log of each flow that the totals lack."""
    async for record in FLOWS.every(rows):
        if counts(record) and not any(await rows.get_many(_keys(record.incarnation))):
            yield record.id, record.incarnation


async def count_older_flows(catalogue: Table) -> None:
    """Once in a store's life, after an upgrade from format 1."""
    view, some = await catalogue.view(), list[tuple[str, str]]()
    if (await read_totals(view)).is_whole:
        return

    async def add(rows: Transaction) -> None:
        for id_, log in some:
            record = await FLOWS.get(rows, id_)
            if record and record.incarnation == log and not any(await rows.get_many(_keys(log))):
                await count_flow(rows, log)

    async def finish(rows: Transaction) -> None:
        await add(rows)
        rows.put(
            _TOTALS, msgspec.json.encode(msgspec.structs.replace(await read_totals(rows), is_whole=True))
        )

    async for flow in older_flows(view):
        some.append(flow)
        if len(some) == _AT_ONCE:
            await catalogue.commit(add)
            some.clear()
    await catalogue.commit(finish)
