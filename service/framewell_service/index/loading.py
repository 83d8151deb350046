"""Building a table's state from the store alone."""

import asyncio
import math
import secrets
from contextlib import aclosing, suppress

from framewell_service.errors import StoreFull
from framewell_service.index.background import start_task
from framewell_service.index.folding import fold, write_pages
from framewell_service.index.state import Layout, State
from framewell_service.log import BelowFloor, Entry, Log, TableRoot, Tip, format1
from framewell_service.log.hint import Hint
from framewell_service.log.search import last_where

LOOK_PAST_ROOT = 40
"""A root is written every 32 entries, so a search this far past the newest finds any gap in the log."""
LOOK_PAST_END = 8
_LONGEST_TAIL_BYTES = 8 << 20
_LONGEST_TAIL_ENTRIES = 4096
_ENTRIES_BETWEEN_LOOKS = 64


async def rebuild(layout: Layout, hint: Hint) -> State:
    """The state at the log's end, once the store has been searched for entries beyond that end."""
    log = layout.log
    if hint.is_idle:
        state, is_last = await asyncio.gather(
            load_root(layout, hint.root.number), _is_last(log, hint.root.tip)
        )
        if is_last and state.root == hint.root:
            return state
    known = max(hint.root.number, (await log.floors.current()).root)
    state = await replay(await load_root(layout, await log.roots.newest(known)), width=4)
    look_to = max(state.root.tip.position + LOOK_PAST_ROOT, state.tip.position + LOOK_PAST_END)
    await log.check_no_gap(state.tip.position, look_to)
    return state


async def _is_last(log: Log, tip: Tip) -> bool:
    with suppress(BelowFloor):
        async with aclosing(log.replay(tip.position, width=2)) as entries:
            return await anext(entries, None) is None
    return False


async def load_at(layout: Layout, position: int) -> State:
    """The state as it was at a committed position. Raises `BelowFloor` if that has been trimmed."""
    log = layout.log
    hint = await log.read_hint()
    await log.check_floor(position)

    async def is_by(number: int) -> bool:
        exists = await log.roots.exists(number)
        return exists and (await log.roots.read(number)).ref.tip.position <= position

    known = max(log.floors.known.root, hint.root.number if hint.root.tip.position <= position else 0)
    state = await replay(await load_root(layout, await last_where(is_by, known)), until=position, width=4)
    if state.tip.position < position:
        raise log.missing(state.tip.position + 1)
    return state


async def load_root(layout: Layout, number: int) -> State:
    """The state at that root, or at the floor if that is later."""
    log = layout.log
    # The floor has seldom passed it, so the root is read meanwhile.
    reading = start_task(log.roots.read(likely := max(number, log.floors.known.root)))
    try:
        floor = await log.floors.current()
        root = await (reading if floor.root <= likely else log.roots.read(floor.root))
    finally:
        reading.cancel()
    if root.ref.tip.position >= floor.position:
        return State(layout, root)
    state = State(layout, TableRoot(root.ref._replace(tree=secrets.token_hex(8)), floor.time))
    state.tip = Tip(floor.position, floor.commit)
    for part in range(floor.parts):
        state.tail.then((), await format1.snapshot_part(log.store, log.name, floor, part))
        if layout.may_write and state.tail.size > _LONGEST_TAIL_BYTES // 4:
            with suppress(StoreFull):
                state.tree, state.tail = await write_pages(state, state.tail.copy(), root.ref.number + 1)
    return await _folded(state) if state.tree else state


async def replay(state: State, *, until: float = math.inf, width: int = 1) -> State:
    """Apply the entries that follow, in bounded memory: a newer root stands in for a long run."""
    log = state.layout.log
    while True:
        if not state.is_chained:
            async for checkpoint in format1.checkpoints(log.store, log.name, state.tip.position, until):
                state = await _applied(state, checkpoint, until)
        stop = min(until, state.tip.position + _ENTRIES_BETWEEN_LOOKS)
        async with aclosing(log.replay(state.tip.position, until=stop, width=width)) as entries:
            async for entry in entries:
                state = await _applied(state, entry, until)
        if state.tip.position < stop or stop == until:
            return state
        if until == math.inf:
            state = await on_newest_root(state)
        width = 16


async def on_newest_root(state: State) -> State:
    roots = state.layout.log.roots
    newest = await roots.newest(state.root.number)
    return state.rebased(await roots.read(newest)) if newest > state.root.number else state


async def _applied(state: State, entry: Entry, until: float) -> State:
    state.apply(entry)
    if until == math.inf and _is_long(state):
        state = await on_newest_root(state)
    # Writers keep the tails of format 2 short, so reading them never depends on a write to the store.
    if not state.is_chained and _is_long(state):
        state = await _folded(state, until)
    # Applying a long run of entries never waits by itself, and other requests must go on meanwhile.
    await asyncio.sleep(0)
    return state


def _is_long(state: State) -> bool:
    most_bytes = _LONGEST_TAIL_BYTES + 2 * state.layout.tail_size
    return state.memory > most_bytes or len(state.entries) >= _LONGEST_TAIL_ENTRIES


async def _folded(state: State, until: float = math.inf) -> State:
    if state.layout.may_write:
        with suppress(StoreFull):
            # Another process may have made the next root first, at a later position.
            if (root := await fold(state)).ref.tip.position <= until:
                return state.rebased(root)
    return state
