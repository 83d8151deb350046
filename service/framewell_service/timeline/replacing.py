"""Swapping frames for new ones in one commit, which is a removal that can be undone."""

import asyncio
import itertools
from collections.abc import Sequence

from framewell_service.errors import BadRequest
from framewell_service.index import Reader, Transaction
from framewell_service.objects.references import References
from framewell_service.timeline import rows
from framewell_service.timeline.deleting import take_frames
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.placing import conflict_between, place_in_gaps
from framewell_service.timeline.registering import Registration
from framewell_service.timeline.removals import Cause, Removal, decode_removal, new_removal
from framewell_service.timeline.segment import Segment

_RECENT = 32


async def earlier_try(reader: Reader, removal_id: str) -> Removal | None:
    """The replacement that was made under this id, if it is among the flow's latest removals."""
    recent = await reader.scan(rows.every(rows.REMOVALS, _RECENT, reverse=True))
    removals = (decode_removal(value) for _, value in recent)
    return next((one for one in removals if one.id == removal_id and one.replacements), None)


async def replace_frames(
    references: References, flow: Flow, registrations: Sequence[Registration], cause: Cause
) -> Removal:
    """Place new uploads, and remove the frames that lie wholly under them. All of it happens, or none."""
    ordered = sorted(registrations, key=lambda one: one.window.segment.start)
    segments = [one.window.segment for one in ordered]
    if any(one.end > following.start for one, following in itertools.pairwise(segments)):
        raise BadRequest("The new segments overlap each other. Give each moment once.")
    new = await references.prepare(flow.incarnation, ())

    async def change(transaction: Transaction) -> Removal:
        if done := await earlier_try(transaction, cause.id):
            return done
        transaction.begin_entry()  # an undo reads the position before this one
        gone: list[Segment] = []
        # From the end, or each search for the segment before would pass over all those removed so far.
        for one in reversed(ordered):
            window, start, end = one.window, one.window.segment.start, one.window.segment.end
            objects = await new.admit(one.references, transaction)
            # An undo knows the replacement's frames by their objects, so no other frames may share one.
            if window.object.name not in objects or any(ref.found_in for ref in one.references):
                raise BadRequest(
                    f"Object {window.object.id[:80]!r} is in use. Give each segment a new upload."
                )
            gone += await take_frames(transaction, start, end)
            placed = await place_in_gaps(transaction, window, objects)
            if placed.conflicts:
                raise conflict_between(*placed.conflicts[0])
            await asyncio.sleep(0)  # thousands of frames take seconds, and other requests must go on
        frames, size = sum(one.count for one in gone), sum(one.size for one in gone)
        removal = await new_removal(transaction, cause, segments[0].start, segments[-1].end, frames, size)
        removal.replacements = [(one.object, one.start, one.end) for one in segments]
        transaction.insert(removal.key, rows.encode(removal))
        transaction.hide_from_earlier_views()
        return removal

    return await flow.change(change)
