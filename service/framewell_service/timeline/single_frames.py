"""Writing small frames that come one a request.

Frames that reach a flow while others are being written go together next: they share a look at the
flow, an object and a commit. Each has its own segment and outcome.

Senders that were answered together come back together. Left alone, the first would take a commit for itself,
so on a remote store it waits a moment for the rest.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from opentelemetry import trace

from framewell.model.stream_format import HAS_DTS, KEYFRAME, MEDIA_TYPE
from framewell_service.errors import BadRequest, ServiceError
from framewell_service.index.background import start_task
from framewell_service.objects.mending import Mender
from framewell_service.objects.record import Frame, Timing
from framewell_service.objects.writing import ObjectWriter
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.placing import ObjectReleased, place_if_free, place_one
from framewell_service.timeline.segment import Window
from framewell_service.timeline.timing import timing_at

T = TypeVar("T")

_LONGEST_WAIT, _REGROUP_SECONDS = 0.04, 0.01
_MOST_FRAMES = 64
_MOST_BYTES = 4 << 20


class Sent(NamedTuple):
    timing: Timing
    """As the request has it, before `timing_at`."""
    crc: int
    data: bytes
    arrived: float


class Written(NamedTuple):
    frame: Frame
    is_new: bool


@dataclass(slots=True)
class _Batch:
    outcomes: "asyncio.Task[list[Written | ServiceError | None]]" = field(init=False)
    frames: list[Sent] = field(default_factory=list)
    size: int = 0
    expected: int = 0
    """It waits no longer once it has this many frames."""
    traced: trace.Span = trace.INVALID_SPAN
    """Its steps show under the last of its requests that is traced."""
    may_leave: asyncio.Event = field(default_factory=asyncio.Event)


class SingleFrames:
    def __init__(self, flows: Flows, writer: ObjectWriter, mender: Mender) -> None:
        self._flows = flows
        self._writer = writer
        self._mender = mender
        self._is_remote = flows.tables.store.traits.remote
        self._busy: dict[str, int] = {}
        """How many writes each flow has under way, for new frames to wait behind."""
        self._waiting: dict[str, _Batch] = {}

    async def write(self, flow_id: str, sent: Sent) -> Written:
        # Decoders take an object's frames for an unbroken run, which frames that come in any order are not.
        may_share, batch = sent.timing.flags & (KEYFRAME | HAS_DTS) == KEYFRAME, self._waiting.get(flow_id)
        if not may_share or (batch is None and flow_id not in self._busy):
            return await self._write_alone(flow_id, sent)
        if batch is None or len(batch.frames) == _MOST_FRAMES or batch.size + len(sent.data) > _MOST_BYTES:
            if batch:
                batch.may_leave.set()
            batch = self._open_batch(flow_id)
        at = len(batch.frames)
        batch.frames.append(sent)
        batch.size += len(sent.data)
        if (span := trace.get_current_span()).is_recording():
            batch.traced = span
        if len(batch.frames) == batch.expected:
            batch.may_leave.set()
        outcome = (await asyncio.shield(batch.outcomes))[at]
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome or await self._write_alone(flow_id, sent)

    async def place(self, flow: Flow, window: Window) -> Written:
        """Place the one frame of a window on an object that has just been stored."""
        placed = await place_one(flow, window).finish(self._mender)
        return Written(window.frames()[0], True) if placed.written else Written(placed.repeats[0], False)

    async def _write_alone(self, flow_id: str, sent: Sent) -> Written:
        async def store(flow: Flow) -> tuple[Flow, Window]:
            container, timing = flow.writable_container(), timing_at(flow.head.rate, *sent.timing)
            if container != MEDIA_TYPE:  # Only that holds several frames.
                release()
            stored = await self._writer.store_frames(
                flow.incarnation, container, [(timing, sent.crc, sent.data)]
            )
            return flow, Window.onto_frame(stored, 0)

        release = self._hold_others(flow_id)
        try:
            return await self.place(*await self._with_flow(flow_id, sent.arrived, store))
        finally:
            release()

    def _open_batch(self, flow_id: str) -> _Batch:
        batch = self._waiting[flow_id] = _Batch()
        batch.outcomes = start_task(self._write_together(flow_id, batch))
        return batch

    async def _write_together(self, flow_id: str, batch: _Batch) -> list[Written | ServiceError | None]:
        """None for a frame that cannot share the object."""
        # One stalled request to the store must not hold up all that follow it.
        timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT, batch.may_leave.set)
        await batch.may_leave.wait()
        timer.cancel()
        if self._waiting.get(flow_id) is batch:
            del self._waiting[flow_id]
        if not batch.frames:
            return []
        release = self._hold_others(flow_id)
        try:
            with trace.use_span(batch.traced):
                outcomes = await self._write_batch(flow_id, batch.frames)
            if self._is_remote and (answered := len(outcomes) - outcomes.count(None)) > 1:
                self._wait_for_return(flow_id, answered)
            return outcomes
        finally:
            release()

    def _wait_for_return(self, flow_id: str, senders: int) -> None:
        batch = self._waiting.get(flow_id) or self._open_batch(flow_id)
        batch.expected = len(batch.frames) + senders
        release = self._hold_others(flow_id)
        asyncio.get_running_loop().call_later(_REGROUP_SECONDS, release)

    async def _write_batch(self, flow_id: str, frames: list[Sent]) -> list[Written | ServiceError | None]:
        arrived = max(sent.arrived for sent in frames)
        flow, windows = await self._with_flow(flow_id, arrived, partial(self._store_together, frames))
        outcomes: dict[int, Written | ServiceError | None]
        if not windows or await place_if_free(flow, list(windows.values())):
            outcomes = {at: Written(window.frames()[0], True) for at, window in windows.items()}
        else:
            judged = await asyncio.gather(*(self._judge(flow, window) for window in windows.values()))
            outcomes = dict(zip(windows, judged, strict=True))
        return [outcomes.get(at) for at in range(len(frames))]

    async def _judge(self, flow: Flow, window: Window) -> Written | ServiceError | None:
        try:
            return await self.place(flow, window)
        except ServiceError as refusal:
            return refusal
        except ObjectReleased:
            return None

    async def _store_together(self, frames: Sequence[Sent], flow: Flow) -> tuple[Flow, dict[int, Window]]:
        """The windows are in time order, by their frame's place. An object's frames cannot overlap."""
        timings: dict[int, Timing] = {}
        if flow.writable_container() == MEDIA_TYPE:
            last = None
            for at in sorted(range(len(frames)), key=lambda at: frames[at].timing):
                with suppress(BadRequest):
                    timing = timing_at(flow.head.rate, *frames[at].timing)
                    if last is None or last.end <= timing.timestamp:
                        timings[at] = last = timing
        if not timings:
            return flow, {}
        pack = [(timing, frames[at].crc, frames[at].data) for at, timing in timings.items()]
        stored = await self._writer.store_frames(flow.incarnation, MEDIA_TYPE, pack)
        return flow, {at: Window.onto_frame(stored, rank) for rank, at in enumerate(timings)}

    async def _with_flow(self, flow_id: str, arrived: float, work: Callable[[Flow], Awaitable[T]]) -> T:
        flows = self._flows
        if self._is_remote:
            return await flows.beside_proof(flow_id, work, by_head_alone=True, look_up_since=arrived)
        return await work(flows.at_hand(flow_id, arrived) or await flows.open(flow_id))

    def _hold_others(self, flow_id: str) -> Callable[[], None]:
        """Frames that reach the flow from now on gather, until the result is first called."""
        self._busy[flow_id] = self._busy.get(flow_id, 0) + 1
        is_holding = True

        def release() -> None:
            nonlocal is_holding
            if not is_holding:
                return
            is_holding = False
            if left := self._busy.pop(flow_id) - 1:
                self._busy[flow_id] = left
            elif batch := self._waiting.get(flow_id):
                batch.may_leave.set()

        return release
