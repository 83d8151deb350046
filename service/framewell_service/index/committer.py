"""Group commit: one log entry carries all the changes that are waiting."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from opentelemetry import metrics, trace

from framewell_service.errors import Unavailable
from framewell_service.index.background import Background
from framewell_service.index.feed import Marker
from framewell_service.index.replica import Replica
from framewell_service.index.state import State
from framewell_service.index.transaction import Moved, NextEntry, Transaction
from framewell_service.log import Entry
from framewell_service.log.floor import elapsed

T = TypeVar("T")
_Waiting = tuple[Callable[[Transaction], Awaitable[Any]], asyncio.Future[Any]]

BeforeCommit = Callable[[str, Transaction], Awaitable[None]]
"""Gets a log's name and all that its next entry will carry, and may add to that."""

_ENTRY_BYTES = 4 << 20
_MAX_WAITING = 20_000
_TURN_WAIT = 2.0
_TRIES = 30
_TIME_ONE_IN = 17
"""A prime, so that the samples do not keep step with folds."""

_tracer = trace.get_tracer("framewell")
_meter = metrics.get_meter("framewell")
# A plain tally that the exporter reads, since a counter's `add` costs as much as a small file's write.
_commits: Counter[str] = Counter()
_meter.create_observable_counter(
    "framewell.commits",
    [lambda _: [metrics.Observation(n, {"outcome": outcome}) for outcome, n in _commits.copy().items()]],
    "{entry}",
    "Attempts to append to a log, by outcome",
)
_finished = itertools.count()
_duration = _meter.create_histogram(
    "framewell.commit.duration",
    "s",
    f"Time to validate, append and index an entry, for one in {_TIME_ONE_IN}",
    explicit_bucket_boundaries_advisory=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
)


class Committer:
    def __init__(
        self,
        replica: Replica,
        marker: Marker,
        before_commit: BeforeCommit,
        on_position: Callable[[int], None],
        background: Background,
    ) -> None:
        self._replica = replica
        self._marker = marker
        self._before_commit = before_commit
        self._on_position = on_position
        self._background = background
        self._waiting: deque[_Waiting] = deque()
        self._running = False
        self._turn = secrets.token_hex(8)
        self._traced: trace.Span = trace.INVALID_SPAN

    def submit(self, change: Callable[[Transaction], Awaitable[T]]) -> "asyncio.Future[T]":
        if len(self._waiting) >= _MAX_WAITING:
            raise Unavailable("Too many writes are waiting for this flow. Try again in a moment.")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, outcome))
        if trace.get_current_span().is_recording():
            span = self._traced = _tracer.start_span("commit")
            outcome.add_done_callback(lambda _: span.end())
        if not self._running:
            self._running = True
            self._background.run(self._drain(), f"A commit to log {self._replica.log.name}")
        return outcome

    async def _drain(self) -> None:
        try:
            while self._waiting:
                try:
                    with self._tracing():
                        await self._commit()
                except Exception as error:
                    # Those behind would each wait for the same failure in turn.
                    while self._waiting:
                        _settle(self._waiting.popleft()[1], error)
                    await self._end_turn()
        finally:
            self._running = False

    def _tracing(self) -> contextlib.AbstractContextManager[object]:
        """A commit serves many requests, and its steps show under the last one that is traced."""
        if not self._traced.is_recording():
            return contextlib.nullcontext()
        return trace.use_span(self._traced)

    async def _commit(self) -> None:
        started = elapsed()
        for _ in range(_TRIES):
            await self._replica.folds.make_room()
            await self._replica.vet()
            state = await self._take_turn()
            transaction = Transaction(state)
            with contextlib.suppress(Moved):
                outcomes = await self._validate(transaction)
                await self._before_commit(self._replica.log.name, transaction)
                # Again, for a traced change that joined while this waited for its turn.
                with self._tracing():
                    stands = await self._publish(transaction)
                if stands:
                    for outcome in outcomes:
                        _settle(self._waiting.popleft()[1], outcome)
                    if not next(_finished) % _TIME_ONE_IN:
                        _duration.record(elapsed() - started)
                    return
            await self._replica.catch_up(elapsed())
        raise Unavailable("Other writers keep getting in first. Try again in a moment.")

    async def _take_turn(self) -> State:
        if (state := self._replica.loaded) and self._replica.tail.resume_turn(state.tip):
            return state
        deadline = elapsed() + _TURN_WAIT
        while (news := await self._replica.tail.take_turn(self._turn)) is None and elapsed() < deadline:
            await asyncio.sleep(0.002)
        return await self._replica.state_with(news)

    async def _validate(self, transaction: Transaction) -> list[Any]:
        """Run the waiting changes in order. Each gives its result, or the refusal that undid it."""
        outcomes: list[Any] = []
        while len(outcomes) < len(self._waiting) and transaction.size < _ENTRY_BYTES:
            change, future = self._waiting[len(outcomes)]
            savepoint = transaction.savepoint()
            try:
                outcomes.append(None if future.cancelled() else await change(transaction))
            except NextEntry:
                break
            except (Moved, Unavailable):
                raise
            except Exception as refusal:
                transaction.roll_back(savepoint)
                outcomes.append(refusal)
        return outcomes

    async def _publish(self, transaction: Transaction) -> bool:
        """Whether the transaction was based on the log's true end, and so stands."""
        changes, tip = transaction.changes, transaction.after
        if not changes and not transaction.notes:
            # A refusal or a repeat appends nothing, so it needs the same proof as a read.
            await self._end_turn()
            return await self._replica.is_level(tip, elapsed())
        entry = Entry(
            after=tip.position,
            position=transaction.position,
            commit=secrets.token_hex(8),
            time=time.time(),
            drops=changes.drops,
            adds=list(changes.adds),
            notes=transaction.notes,
            previous=tip.commit,
        )
        won = await self._marker.append(self._replica.log, entry)
        _commits["committed" if won else "lost_race"] += 1
        if won:
            await self._replica.committed(entry, self._turn)
            self._on_position(entry.position)
        return won

    async def _end_turn(self) -> None:
        with contextlib.suppress(Unavailable):
            await self._replica.tail.end_turn(self._turn)


def _settle(future: "asyncio.Future[Any]", outcome: Any) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
