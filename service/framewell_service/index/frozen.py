"""A table as it was at one root. It reads like any other, never changes, and asks nothing of Redis."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from framewell_service.index.rows import Pair, Query
from framewell_service.index.state import Layout, State
from framewell_service.index.table import Table
from framewell_service.index.transaction import Transaction
from framewell_service.index.view import View
from framewell_service.index.watch import Watch
from framewell_service.log import RootRef

T = TypeVar("T")

_HEARTBEAT_SECONDS = 1.0


async def load_pinned(layout: Layout, root: RootRef) -> State:
    """The rows of a root that `gc` keeps, however far the floor has passed it."""
    state = State(layout, await layout.log.roots.read_pinned(root))
    state.is_pinned = True
    return state


class _FrozenView(View):
    def __init__(self, state: State) -> None:
        self._state = state
        self.position = self.steady_at = state.tip.position

    async def read(self, queries: Sequence[Query]) -> list[list[Pair]]:
        return await self._state.read(queries)

    async def locate(self, offsets: Sequence[int]) -> list[tuple[bytes, int]]:
        return await self._state.locate(offsets)

    def confirm_meanwhile(self) -> None:
        pass

    async def confirm(self) -> bool:
        return True


class _FrozenWatch(Watch):
    def __init__(self, position: int) -> None:
        self._position = position

    async def mark_followed(self) -> None:
        pass

    @contextlib.contextmanager
    def watching(self) -> Iterator[Watch]:
        yield self

    async def beyond(self, position: int) -> int:
        if position >= self._position:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
        return max(position, self._position)


class FrozenTable(Table):
    def __init__(self, state: State, refusal: Callable[[], Exception]) -> None:
        """A commit raises what `refusal` returns."""
        self.log = state.layout.log
        self.watch = _FrozenWatch(state.tip.position)
        self.memory = state.memory
        self._view = _FrozenView(state)
        self._refusal = refusal

    async def read(self, query: Callable[[View], Awaitable[T]]) -> T:
        return await query(self._view)

    async def look_up(self, query: Callable[[View], Awaitable[T]], since: float) -> T:
        return await query(self._view)

    async def view(self) -> View:
        return self._view

    def view_from(self, position: int) -> View:
        return self._view

    def commit(self, change: Callable[[Transaction], Awaitable[T]]) -> "asyncio.Future[T]":
        raise self._refusal()

    async def at(self, position: int) -> State:
        raise self._refusal()
