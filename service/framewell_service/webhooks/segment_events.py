"""What a stretch of a flow's log did to its segments."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from framewell.model.time import TimeRange
from framewell_service.index.rows import split
from framewell_service.log import Entry, Log
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import RECORDS, decode_record
from framewell_service.timeline import rows
from framewell_service.timeline.segment import Segment

_SEGMENTS_PER_STEP = 100
_BYTES_PER_STEP = 4 << 20


@dataclass
class Step:
    """Removals, then additions. A receiver that has fallen behind gets many entries' segments at once."""

    position: int = 0
    time: float = 0
    removed: list[TimeRange] = field(default_factory=list)
    added: list[Segment] = field(default_factory=list)
    objects: dict[str, StoredObject] = field(default_factory=dict)
    size: int = 0

    def take(self, entry: Entry) -> None:
        self.position, self.time, self.size = entry.position, entry.time, self.size + entry.size
        self.removed += [
            TimeRange.from_ns(gone.start, gone.end) for gone in map(rows.decode_note, entry.notes)
        ]
        for key, value in map(split, entry.adds):
            if key.startswith(RECORDS):
                stored = decode_record(value)
                self.objects[stored.name] = stored
            # The remains of a split keep their old position.
            elif (
                key.startswith(rows.SEGMENTS)
                and (segment := rows.decode_segment(value)).position == entry.position
            ):
                self.added.append(segment)


async def steps(log: Log, position: int, until: int) -> AsyncGenerator[Step]:
    step = Step()
    async with aclosing(log.entries(position, until)) as entries:
        async for entry in entries:
            if step.position and (
                entry.notes or len(step.added) >= _SEGMENTS_PER_STEP or step.size > _BYTES_PER_STEP
            ):
                yield step
                step = Step()
            step.take(entry)
    if step.position:
        yield step
