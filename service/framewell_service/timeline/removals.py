"""A row for each removal from a flow, by which it is listed and undone with no walk through the log."""

import secrets
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from framewell_service.index import Reader, Transaction
from framewell_service.timeline import rows

RETENTION = "retention"
"""The id that all of retention's cuts share, so that one undo takes them all."""
_ROWS_AT_ONCE = 512


class Cause(NamedTuple):
    id: str = ""
    """Removals with one id are undone together. A client gives the same to each track of a multi flow."""
    by: str | None = None


NO_CAUSE = Cause()


class Undo(msgspec.Struct, array_like=True):
    """How far the undoing of a removal has got. The counts are of frames."""

    request: str
    """The `Idempotency-Key` of the request that last worked on it."""
    resume: int
    is_done: bool = False
    restored: int = 0
    superseded: int = 0
    """Others have been written in their place."""
    lost: int = 0
    """The store no longer has their objects."""
    expired: int = 0
    """Restored, but older than the flow's retention allows."""
    withdrawn: int = 0
    """Of a replacement's own frames, taken out again."""


class Removal(msgspec.Struct, array_like=True):
    """What one commit took: the frames wholly inside a stretch, as the position before its own had them."""

    id: str
    by: str | None
    order: int
    time: float
    position: int
    start: int
    end: int
    frames: int
    size: int
    only: str | None = None
    """The one object whose segments it took."""
    newest: int | None = None
    """Segments placed after this position were spared."""
    is_flow: bool = False
    """It deleted the flow itself."""
    is_alone: bool = False
    """The client gave no id, so nothing says which tracks went with it."""
    log: str | None = None
    """The earlier incarnation that `position` is in. None for the log that has the row."""
    undo: Undo | None = None
    replacements: list[tuple[str, int, int]] = []
    """The object, start and end of each segment that the same commit placed. Only frames under them went."""

    @property
    def key(self) -> bytes:
        return b"%s%016x" % (rows.REMOVALS, self.order)

    @property
    def is_undone(self) -> bool:
        return self.undo is not None and self.undo.is_done


decode_removal = msgspec.msgpack.Decoder(Removal).decode


def new_removal_id() -> str:
    return secrets.token_hex(6)


async def removed_bytes(reader: Reader) -> int:
    """Of the frames that this log's removals took, and that are neither back nor behind the horizon."""
    return int(await reader.get(rows.REMOVED) or 0)


async def count_removed(transaction: Transaction, size: int) -> None:
    if size:
        transaction.put(rows.REMOVED, b"%d" % max(0, await removed_bytes(transaction) + size))


async def new_removal(
    transaction: Transaction, cause: Cause, start: int, end: int, frames: int, size: int
) -> Removal:
    """It sorts after the flow's other removals, even if this machine's clock is behind."""
    now, last = time.time(), await transaction.scan(rows.every(rows.REMOVALS, 1, reverse=True))
    order = max(int(now * 1e6), decode_removal(last[0][1]).order + 1 if last else 0)
    removal_id = cause.id or new_removal_id()
    await count_removed(transaction, size)
    return Removal(removal_id, cause.by, order, now, transaction.position, start, end, frames, size)


async def read_removals(reader: Reader, *, newest_first: bool) -> AsyncIterator[Removal]:
    async for page in reader.pages(rows.every(rows.REMOVALS, _ROWS_AT_ONCE, newest_first)):
        for _, value in page:
            yield decode_removal(value)


async def forget_removals(transaction: Transaction, horizon: int) -> None:
    """Drop those that the horizon has passed, and those of earlier incarnations that are older still."""
    last, size = None, 0
    async for removal in read_removals(transaction, newest_first=False):
        if removal.log is None:
            if removal.position > horizon:
                break
            last, size = removal, size + (0 if removal.is_undone else removal.size)
    if last:
        await count_removed(transaction, -size)
        transaction.delete_range(rows.REMOVALS, last.key + b"\x01")
