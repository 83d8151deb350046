"""When this process folds a table's tail, and how it passes on the new root."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from framewell_service.errors import Unavailable
from framewell_service.index import folding
from framewell_service.index.background import Background
from framewell_service.index.state import State
from framewell_service.log import BelowFloor, Entry, RootRef
from framewell_service.log.floor import elapsed
from framewell_service.log.hint import Hint

if TYPE_CHECKING:
    from framewell_service.index.replica import Replica

_MOST_UNFOLDED_BYTES = 16 << 20
_MOST_UNFOLDED_ENTRIES = 1024
_TRIES = 5


class FoldScheduler:
    def __init__(self, replica: "Replica", background: Background, idle_seconds: float) -> None:
        self._replica = replica
        self._log = replica.log
        self._background = background
        self._idle_seconds = idle_seconds
        self._running: asyncio.Task[object] | None = None

    def after_commit(self, state: State, entry: Entry) -> None:
        if folding.is_due(state):
            self._start(self._fold_while_due)
        elif state.root.number and state.root.tip.position == entry.after:
            # The hint may say that the log is idle at this root, and readers would not search beyond it.
            hinting = self._log.write_hint(state.root, is_idle=False)
            self._background.run(hinting, f"Log {self._log.name}'s hint")

    def after_rebuild(self, state: State, hint: Hint) -> None:
        """Make the next rebuild cheaper than this one was."""
        if state.layout.may_write and state.tip.position:
            if time.time() - state.time > self._idle_seconds and (state.unfolded or not hint.is_idle):
                self._start(partial(self.fold, is_idle=True))
            elif folding.is_due(state):
                self._start(self._fold_while_due)

    async def make_room(self) -> None:
        """Hold a writer back while folds are far behind, or the tail would grow without limit."""
        state = self._replica.loaded
        if state and (
            state.memory > _MOST_UNFOLDED_BYTES + 2 * state.layout.tail_size
            or len(state.entries) > _MOST_UNFOLDED_ENTRIES
        ):
            await asyncio.shield(self._start(self.fold))

    async def fold(self, *, is_idle: bool = False) -> RootRef:
        """The root at the log's end, which is written if there is none."""
        for _ in range(_TRIES):
            await self._replica.catch_up(elapsed())
            state = await self._replica.state(-math.inf)
            position = state.tip.position
            if (folded := await self._fold(state, is_idle)) and folded.root.tip.position >= position:
                return folded.root
        raise Unavailable("Other processes keep folding or trimming the log first. Try again.")

    def _start(self, fold: Callable[[], Coroutine[Any, Any, object]]) -> "asyncio.Task[object]":
        """Unless a fold is running already."""
        if self._running is None or self._running.done():
            self._running = self._background.run(fold(), f"Folding log {self._log.name}")
        return self._running

    async def _fold_while_due(self) -> None:
        replica = self._replica
        while (state := replica.loaded) and folding.is_due(state):
            if not (await replica.tail.take_fold(state.root.number + 1) and await self._fold(state, False)):
                return

    async def _fold(self, state: State, is_idle: bool) -> State | None:
        """The state on its new root. None if it has to be loaded again first."""
        if state.unfolded:
            roots, position = self._log.roots, state.tip.position
            try:
                root = await folding.fold(state)
            except BelowFloor:
                self._replica.forget()
                return None
            # Another process made this root, and may have made many more that Redis never heard of.
            if root.ref.tip.position < position and await roots.exists(root.ref.number + 1):
                root = await roots.read(await roots.newest(root.ref.number + 1))
            state = await self._replica.move_to(root, state)
        if state.root.number:
            await self._replica.tell(state)
            await self._log.write_hint(state.root, is_idle=is_idle and not state.unfolded)
        return state
