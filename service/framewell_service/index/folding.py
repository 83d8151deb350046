"""Folding a table's tail into a new root, so that neither Redis nor a rebuild needs the entries before it."""

import secrets

from opentelemetry import metrics

from framewell_service.index.paging import PageWriter
from framewell_service.index.rows import split
from framewell_service.index.state import State
from framewell_service.log import BelowFloor, Changes, LogDamaged, PageRef, RootRef, TableRoot

_LARGEST_UNPAGED_ROW = 512

_folds = metrics.get_meter("framewell").create_counter(
    "framewell.folds", "{root}", "Attempts to fold a table's tail into a new root, by outcome"
)


def is_due(state: State) -> bool:
    layout = state.layout
    return state.unfolded >= (1 if state.tail.size > layout.tail_size else layout.tail_entries)


async def fold(state: State) -> TableRoot:
    """The root after the state's own: one at the state's position, unless another process made it first."""
    log, number = state.layout.log, state.root.number + 1
    tip, time, is_chained, tail = state.tip, state.time, state.is_chained, state.tail.copy()
    tree, tree_id = state.tree, state.root.tree
    await _check_above_floor(state, number)
    if tail.size > state.layout.tail_size or any(tail.drops_all(ref.start, ref.end) for ref in tree):
        tree, tail = await write_pages(state, tail, number)
        tree_id = secrets.token_hex(8)
    drops = tail.drops if tree else []
    root = TableRoot(RootRef(number, tip, tree_id), time, is_chained, tree, drops, list(tail.adds))
    won = await log.roots.create(root)
    # Race: `gc` deleted this number while we were paused, and we have just created it again.
    await _check_above_floor(state, number)
    _folds.add(1, {"outcome": "written" if won else "lost_race"})
    return root if won else await log.roots.read(number)


async def write_pages(state: State, tail: Changes, root_number: int) -> tuple[list[PageRef], Changes]:
    """Move `tail` into the state's pages. Returns the new tree, and what stays in the tail.

    What stays are the small rows that stand alone, such as a flow's head, which every request reads.
    """
    single = [row for row in tail.adds if len(row) <= _LARGEST_UNPAGED_ROW and b"/" not in split(row)[0]]
    ranges = [(key, key + b"\x01") for key, _ in map(split, single)]
    tail.then(ranges, ())
    try:
        tree = await PageWriter(state.layout, tail, root_number).rewrite(state.tree)
    except LogDamaged:
        await state.layout.log.floors.refresh()
        await _check_above_floor(state, root_number)
        raise
    return tree, Changes(ranges, single)


async def _check_above_floor(state: State, root_number: int) -> None:
    if (await state.layout.log.floors.current()).root >= root_number:
        raise BelowFloor
