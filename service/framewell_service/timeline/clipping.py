"""Showing a stretch of one flow in another. The new segments refer to the same objects."""

from collections.abc import AsyncIterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import msgspec

from framewell.model.time import TimeRange
from framewell_service.errors import BadRequest, Conflict
from framewell_service.objects.record import StoredObject
from framewell_service.objects.references import Reference
from framewell_service.timeline import rows
from framewell_service.timeline.decoding import lead_of, tail_of
from framewell_service.timeline.flow import Flow, check_init_object
from framewell_service.timeline.horizon import collected
from framewell_service.timeline.past import PastHold
from framewell_service.timeline.registering import Registrar, Registration
from framewell_service.timeline.segment import NO_SEGMENT_FIELDS, Use, Window
from framewell_service.timeline.timeline import Timeline

_WINDOWS_PER_BATCH = 1024
_ROWS_PER_BATCH = 100_000


class Origin(NamedTuple):
    """The flow that a clip is of, as it is or as it was."""

    head: rows.Head
    holder: str
    """What keeps its objects, as `Reference.found_in` names it."""
    timeline: Timeline
    position: int | None = None
    """Where a timeline that moves on stood when the request began."""
    hold: PastHold | None = None

    @staticmethod
    def now(flow: Flow) -> "Origin":
        return Origin(flow.head, flow.holder, flow.timeline, flow.view.position)

    def reference(self, stored: StoredObject) -> Reference:
        return Reference(stored, held=self.hold.check) if self.hold else Reference(stored, self.holder)


class Context(NamedTuple):
    """Objects that a clip's first and last segments need, where no frame table shows that."""

    lead: Sequence[Use] = ()
    tail: Sequence[Use] = ()


async def add_clip(
    registrar: Registrar,
    flow: Flow,
    origin: Origin,
    start: int,
    end: int,
    shift: int,
    trim: bool = False,
    context: Context | None = None,
) -> tuple[int, TimeRange]:
    """Show a stretch of `origin` in `flow`, `shift` later. Returns the frame count and their extent.

    Each batch is one commit. If there are several, all are checked before the first is placed.
    With `trim`, a frame that crosses an edge of the stretch gets only the time that lies inside.
    """
    if flow.writable_container() != origin.head.container:
        raise BadRequest(
            f"Flow {origin.head.flow_id} has the container {origin.head.container}, and this one has "
            f"{flow.head.container}. Refer to it from a flow with the same container."
        )
    # A flow that refers to itself must not meet its own new segments.
    position = origin.position if origin.holder == flow.incarnation else None
    batches = partial(
        _batches, origin, start, end, shift, flow.head.rate, position, trim, context or Context()
    )
    frames, low, high = 0, 0, 0
    try:
        async for batch, is_last in batches():
            for registration in batch:
                check_init_object(flow.head, registration.window.object)
            if not frames and not is_last:
                await _check(registrar, flow, batches())
            if origin.hold:
                await origin.hold.renew()
                if await registrar.missing(batch):
                    raise collected()
            await registrar.register_all(flow, batch)
            low = low if frames else batch[0].window.segment.start
            high = batch[-1].window.segment.end
            frames += sum(len(registration.window.ranks) for registration in batch)
    except Conflict as conflict:
        if not frames:
            raise
        # They are not taken back: another writer may have been told that its frames there are stored.
        raise Conflict(
            f"{conflict} That happened while this request ran, and the frames in "
            f"{TimeRange.from_ns(low, high)} were already placed. Sending it again places the rest."
        ) from None
    return frames, TimeRange.from_ns(low, high)


async def _batches(
    origin: Origin,
    start: int,
    end: int,
    shift: int,
    rate: Fraction | None,
    position: int | None,
    trim: bool,
    context: Context,
) -> AsyncIterator[tuple[list[Registration], bool]]:
    """A stretch of `origin`, moved, in batches that fit one commit. Each says whether it is the last."""
    timeline = origin.timeline
    batch: list[Window] = []
    weight = 0
    async for window in timeline.windows(start, end):
        if position is not None and window.segment.position > position:
            continue
        segment = window.segment
        if trim and not start <= segment.start <= segment.end <= end:
            edges = {"start": max(start, segment.start), "end": min(end, segment.end)}
            window = _with(window, **edges, tams=NO_SEGMENT_FIELDS)
        if not batch:
            window = _with(window, lead=list(context.lead) or await lead_of(timeline, window))
        elif len(batch) >= _WINDOWS_PER_BATCH or weight >= _ROWS_PER_BATCH:
            yield await _references_to(origin, batch, shift, rate), False
            batch, weight = [], 0
        batch.append(window)
        weight += len(window.table)
    if batch:
        tail = list(context.tail) or await tail_of(timeline, batch[-1]) or batch[-1].segment.tail
        batch[-1] = _with(batch[-1], tail=tail)
        yield await _references_to(origin, batch, shift, rate), True


async def _references_to(
    origin: Origin, windows: list[Window], shift: int, rate: Fraction | None
) -> list[Registration]:
    objects = {window.object.name: window.object for window in windows}
    needed = set().union(*(window.segment.objects for window in windows))
    objects |= await origin.timeline.objects(needed - objects.keys())
    if needed - objects.keys():
        raise Conflict(
            f"Frames of flow {origin.head.flow_id} were deleted while they were being reused. Try again."
        )
    return [
        Registration(_moved(w, shift, rate), [origin.reference(objects[n]) for n in w.segment.objects])
        for w in windows
    ]


async def _check(
    registrar: Registrar, flow: Flow, batches: AsyncIterator[tuple[list[Registration], bool]]
) -> None:
    """Raise what placing the batches would raise, as the flow stands now."""
    horizon = (await flow.timeline.totals()).horizon
    async for batch, _ in batches:
        if batch[0].window.segment.start < horizon:
            await registrar.check(flow, batch)


def _with(window: Window, **fields: object) -> Window:
    return window._replace(segment=msgspec.structs.replace(window.segment, **fields))


def _moved(window: Window, shift: int, rate: Fraction | None) -> Window:
    old = window.cut()
    whole = len(window.ranks) == window.segment.count and not shift
    moved = Window.onto(window.object, old.start + shift, old.end + shift, old.ts_offset + shift)
    if rate and (shift or old.grid):
        moved = moved.on_grid(rate)
    return _with(
        moved,
        lead=[(name, ts_offset + shift) for name, ts_offset in old.lead],
        tail=[(name, ts_offset + shift) for name, ts_offset in old.tail],
        also=old.also,
        tams=window.segment.tams
        if whole and (old.start, old.end) == window.segment.timerange.bounds_ns()
        else NO_SEGMENT_FIELDS,
    )
