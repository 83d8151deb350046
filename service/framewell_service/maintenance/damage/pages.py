"""Reading every page under a root, to find those that are lost."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import NamedTuple, TypeVar, cast

from framewell_service.log import Floor, Log, LogDamaged, PageRef, TableRoot, format1

T = TypeVar("T")

READS_AT_ONCE = 16


async def or_damage(read: Awaitable[T]) -> T | LogDamaged:
    try:
        return await read
    except LogDamaged as error:
        return error.with_traceback(None)


class Readable(NamedTuple):
    tree: list[PageRef]
    """The tree without its lost pages. A page that names one gives way to its other children."""
    lost: list[LogDamaged]


async def readable_pages(log: Log, tree: Sequence[PageRef], after_root: int = 0) -> Readable:
    """Pages that were written for root `after_root`, or an earlier one, are taken as read."""

    async def read(ref: PageRef) -> list[PageRef] | LogDamaged:
        if int(ref.name.partition(".")[0]) <= after_root:
            return []
        page = await or_damage(log.pages.read(ref))
        return page if isinstance(page, LogDamaged) else cast(list[PageRef], page) if ref.level else []

    found = Readable([], [])
    for at in range(0, len(tree), READS_AT_ONCE):
        refs = tree[at : at + READS_AT_ONCE]
        for ref, page in zip(refs, await asyncio.gather(*map(read, refs)), strict=True):
            if isinstance(page, LogDamaged):
                found.lost.append(page)
            else:
                below = await readable_pages(log, page, after_root)
                found.tree.extend(below.tree if below.lost else [ref])
                found.lost.extend(below.lost)
    return found


def snapshot_size(root: TableRoot, floor: Floor) -> int:
    """How many parts of a format 1 snapshot hold the rows of `root`."""
    return floor.parts if root.ref.tip.position and not root.ref.number else 0


async def lost_pages(log: Log, root: TableRoot, floor: Floor, after_root: int = 0) -> list[LogDamaged]:
    lost = (await readable_pages(log, root.pages, after_root)).lost
    for part in range(snapshot_size(root, floor)):
        if isinstance(
            rows := await or_damage(format1.snapshot_part(log.store, log.name, floor, part)), LogDamaged
        ):
            lost.append(rows)
    return lost
