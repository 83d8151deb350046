"""This process's copy of a table: kept level with the log, and proved to be."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry import metrics

from framewell_service.errors import StoreFull, Unavailable
from framewell_service.index import folding, loading
from framewell_service.index.background import Background, start_task
from framewell_service.index.damage import check_tip, record_damage, rescue_entries
from framewell_service.index.fold_scheduler import FoldScheduler
from framewell_service.index.state import Layout, State
from framewell_service.index.tail import News, SharedTail
from framewell_service.log import BelowFloor, Entry, LogDamaged, TableRoot, Tip
from framewell_service.log.floor import elapsed
from framewell_service.outage_lock import OutageLock

_ENTRIES_TO_TELL = 64
_JUST_SYNCED_SECONDS = 0.1
_QUIET_SHARE, _MOST_UNASKED_SECONDS = 1 / 16, 1.0

_lag = metrics.get_meter("framewell").create_histogram(
    "framewell.index.lag",
    "{entry}",
    "Log entries that Redis was behind by, each time a table was caught up from the store",
    explicit_bucket_boundaries_advisory=[0, 1, 4, 32, 1024, 32768],
)


def keeps_moving() -> Unavailable:
    return Unavailable("The log keeps being trimmed while it is read. Try again.")


@dataclass(frozen=True, slots=True)
class Shared:
    """What the replicas of one process have in common."""

    background: Background
    rebuilds: asyncio.Semaphore
    idle_seconds: float
    check_store: Callable[[], Awaitable[None]]
    """Raises `Unavailable` if the whole store has gone, which would make every log look damaged."""
    on_use: Callable[["Replica"], None]
    on_damage: Callable[[str], Awaitable[None]]


class Replica:
    def __init__(self, layout: Layout, tail: SharedTail, shared: Shared) -> None:
        self.layout = layout
        self.log = layout.log
        self.tail = tail
        self.has_been_written: Callable[[], Awaitable[bool]] | None = None
        """Asked when the log seems empty, for a witness that it once was not."""
        self.folds = FoldScheduler(self, shared.background, shared.idle_seconds)
        self._shared = shared
        self._state: State | None = None
        self._lock = OutageLock()
        self._witness = Tip()
        """The furthest that the log is known to have reached."""
        self._told = 0
        """The furthest position that Redis is known to have had."""
        self._synced_at = self._vetted_at = -math.inf
        self._won_at = -math.inf
        """When this process last appended an entry, and so was level."""
        self._moved_at = elapsed()
        """When this process last learnt of entries that it had not written itself."""
        self._level = (-math.inf, 0)
        """When the last catch-up began, and the position that it reached."""
        self._probe: tuple[float, int, asyncio.Future[bool | None]] | None = None
        self._proved = (-math.inf, 0)
        """When the last probe that took no wait began, and the position that it found to be the last."""
        self._rescued_at_floor = 0

    @property
    def memory(self) -> int:
        return 4000 + (self._state.memory if self._state else 0)

    @property
    def loaded(self) -> State | None:
        """The state that is in memory, however old."""
        return self._state

    @property
    def is_probably_level(self) -> bool:
        """Whether it was level just now, by the measure of how long others had left the log alone by then."""
        level_at = max(self._synced_at, self._won_at)
        trusted = min((level_at - self._moved_at) * _QUIET_SHARE, _MOST_UNASKED_SECONDS)
        return self._state is not None and elapsed() - level_at < trusted

    def forget(self) -> None:
        self._state = None

    def assume_new(self) -> None:
        """Spare a log whose name was just made up the search for its entries."""
        self._state, self._vetted_at = State(self.layout, TableRoot()), elapsed()
        self.log.floors.learn(self.log.floors.known, elapsed())

    async def state(self, since: float) -> State:
        """With all that Redis knew at some moment after `since`. The log may have more."""
        if self._state and self._synced_at > since:
            return self._state
        if self._state:
            return await self._sync_once(since)
        # Migrating a long table of format 1 may outlast a client's patience, and must not start over.
        return await asyncio.shield(start_task(self._sync_once(since)))

    async def state_with(self, news: News | None) -> State:
        """`state`, with no further call to Redis if `news` shows that there is nothing to fetch."""
        if (state := self._state) and news and (news.tip, news.root) == (state.tip, state.root):
            return state
        return await self.state(elapsed())

    async def is_level(self, tip: Tip, since: float) -> bool:
        """Whether the log ended at `tip` at some moment after `since`."""
        await self.vet()
        if self._level[0] > since and self._level[1] == tip.position:
            return True
        # Race: Redis looks healthy but is behind the log. Only the store can tell, and only a probe that
        # began after a request arrived can tell that request.
        if self._probe and self._probe[0] > since and self._probe[1] == tip.position:
            shared = self._probe[2]
            answer = shared.result() if shared.done() else await asyncio.shield(shared)
            if answer is not None:
                return answer
        probe = asyncio.get_running_loop().create_future()
        self._probe, answer = (elapsed(), tip.position, probe), None
        try:
            answer = is_level = await self.log.ends_at(tip.position)
            if not is_level:
                self._moved_at = elapsed()
            return is_level
        finally:
            probe.set_result(answer)

    def level_state(self, since: float, *, will_commit: bool) -> State | None:
        """The state, if the log ended at its tip at some moment after `since`, and that takes no wait.

        A commit hears Redis's witness itself, so one that `will_commit` needs no recent word from there.
        """
        if (state := self._state) is None:
            return None
        if self._proved[0] <= since or self._proved[1] != state.tip.position:
            began = elapsed()
            if (
                not (will_commit or self.is_probably_level)
                or self._is_vet_due()
                or not self.log.ends_at_once(state.tip.position)
            ):
                return None
            self._proved = (began, state.tip.position)
        return state

    async def vet(self) -> None:
        """Now and then, check that the store still has the tip, and that no gap follows it."""
        if self._is_vet_due():
            async with self._lock:
                if self._is_vet_due():
                    await self._guarded(self._vet)

    async def catch_up(self, since: float) -> int:
        """Bring the copy level, and return a position that the log ended at some time after `since`."""
        async with self._lock:
            if self._level[0] <= since:
                await self._guarded(self._catch_up)
            return self._level[1]

    async def committed(self, entry: Entry, turn: str) -> None:
        """Take in an entry that this process has just appended, and give up `turn`."""
        self._witness = max(self._witness, entry.tip)
        if (state := self._state) is None or state.tip.position < entry.after:
            # The next request catches up from the log.
            with suppress(Unavailable):
                await self.tail.end_turn(turn)
            return
        state.apply(entry)
        self._won_at = elapsed()
        self._shared.on_use(self)
        await self.tell(state, [entry], turn)
        self.folds.after_commit(state, entry)

    async def move_to(self, root: TableRoot, folded: State) -> State:
        """The state on a newer root. `folded` stands in if the state has been forgotten meanwhile."""

        async def move() -> State:
            state = self._state or folded
            if state.root.number < root.ref.number and not state.adopt(root.ref):
                state = state.rebased(root)
            return self._install(state) if self._state else state

        async with self._lock:
            return await self._guarded(move)

    async def tell(self, state: State, entries: Sequence[Entry] = (), turn: str = "") -> None:
        """If Redis misses this, whoever next probes the store catches it up."""
        whole = [entry for entry in entries[-_ENTRIES_TO_TELL:] if entry.after + 1 == entry.position]
        with suppress(Unavailable):
            told = await self.tail.tell(state.tip, state.root, whole, turn)
            self._told = max(self._told, told)

    def _is_vet_due(self) -> bool:
        return elapsed() - self._vetted_at >= self.log.floors.period / 2

    async def _guarded(self, load: Callable[[], Awaitable[State]]) -> State:
        """Run `load`, and again if a trim got in its way. Damage that it finds is recorded."""
        floors = self.log.floors
        for _ in range(5):
            before = floors.known.number
            try:
                return await load()
            except BelowFloor:
                self.forget()
            except LogDamaged as found:
                self._state, self._vetted_at = None, -math.inf
                floor = await floors.refresh()
                if floor.damage is None and floor.number > before:
                    continue
                await self._shared.check_store()
                if self.layout.may_write:
                    if floor.damage is None:
                        await record_damage(self.log, floor, found, self._witness)
                    await self._rescue()
                await self._shared.on_damage(self.log.name)
                raise
        raise keeps_moving()

    async def _rescue(self) -> None:
        if self._rescued_at_floor < (number := self.log.floors.known.number):
            with suppress(Unavailable, StoreFull):
                await rescue_entries(self.log, self.tail)
                self._rescued_at_floor = number

    async def _sync_once(self, since: float) -> State:
        """Callers that wait together share one call to Redis."""
        async with self._lock:
            if self._state and self._synced_at > since:
                return self._state
            return await self._guarded(self._sync)

    async def _sync(self) -> State:
        started, state, told = elapsed(), self._state, self._told
        if state and state.root.number < self.log.floors.known.root:
            state = None
        news = await self.tail.read(state.tip.position if state else None)
        if news.tip > self._witness:
            self._moved_at = started
        witness = self._witness = max(self._witness, news.tip)
        # A Redis that has forgotten something is no guide to where the log ends.
        if news.tip.position < told or (state is None and news.root is None):
            state = await self._rebuild(witness)
        else:
            self._told = max(self._told, news.tip.position if news.root else 0)
            state = await self._follow(state, news)
            if state.tip.position < witness.position:
                state = await loading.replay(state)
            state.check_reaches(witness)
        self._synced_at = started
        return self._install(state)

    async def _follow(self, state: State | None, news: News) -> State:
        """Take in what Redis has."""
        root = news.root
        if state is None:
            hint = await self.log.read_hint()
            state = await loading.load_root(self.layout, max(hint.root.number, root.number if root else 0))
        else:
            _apply(state, news)
            if root is None or root.number <= state.root.number or state.adopt(root):
                return state
            state = state.rebased(await self.log.roots.read(root.number))
        _apply(state, await self.tail.read(state.tip.position))
        return state

    async def _rebuild(self, witness: Tip) -> State:
        async with self._shared.rebuilds:
            started, hint = elapsed(), await self.log.read_hint()
            self._witness = max(self._witness, hint.root.tip)
            state = await loading.rebuild(self.layout, hint)
        state.check_reaches(witness)
        if not state.tip.position and self.has_been_written and await self.has_been_written():
            state = await loading.replay(state)
            state.check_reaches(Tip(1))
        _lag.record(state.unfolded)
        self._told, self._vetted_at, self._level = 0, started, (started, state.tip.position)
        await self.tell(state, state.entries)
        self.folds.after_rebuild(state, hint)
        return state

    async def _vet(self) -> State:
        started, state = elapsed(), self._state
        # An old tip proves nothing of the newest entries, and a root may since have made it mere history.
        if state is None or started - self._synced_at > _JUST_SYNCED_SECONDS:
            state = await self._sync()
        if self._is_vet_due():
            await check_tip(state, self._shared.check_store)
            self._vetted_at = started
        return state

    async def _catch_up(self) -> State:
        started, state = elapsed(), await self._sync()
        if self._level[0] >= started:
            return state
        told = state.tip.position
        state = await loading.replay(state)
        reached = state.tip.position
        if reached > told and (await self.tail.read(None)).tip.position < reached:
            # Only the store knew of these entries, so only the store can say that no others follow a gap.
            await self.log.check_no_gap(reached, reached + loading.LOOK_PAST_END)
            if folding.is_due(state):
                # Nor does Redis hear of the writer's roots, without which the tail would only grow.
                state = await loading.on_newest_root(state)
            await self.tell(state, [entry for entry in state.entries if entry.position > told])
        _lag.record(reached - told)
        self._level = (started, reached)
        return self._install(state)

    def _install(self, state: State) -> State:
        self._state, self._witness = state, max(self._witness, state.tip)
        self._shared.on_use(self)
        return state


def _apply(state: State, news: News) -> None:
    for entry in news.entries:
        state.apply(entry)
