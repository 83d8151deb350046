"""Hours of H.264 with AAC: one ingested segment of each track, repeated straight into the tables' pages."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from framewell import Flow
from framewell.model.time import SECOND
from framewell_loadtest.compare.ingesting import ffmpeg, ingest
from framewell_loadtest.compare.long_flows import object_name, on_store, write_segments
from framewell_loadtest.rig import Bucket, Rig
from framewell_service import keys
from framewell_service.objects.record import StoredObject
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.segment import Segment

_SOURCES = "-f lavfi -i testsrc2=s=640x360:r=25:d=6 -f lavfi -i anoisesrc=r=48000:d=6"
_CODING = "-c:v libx264 -preset veryfast -g 50 -sc_threshold 0 -b:v 1M -c:a aac"
_PADDING = 8 << 20
_CRCS = 4
"""The column of a frame table."""


@dataclass(frozen=True)
class Recording:
    id: str
    frames: int


def _empty_like(track: Flow) -> Flow:
    names = "format", "codec", "container", "essence_parameters", "tags"
    return track.client.create_flow(**{name: track.metadata[name] for name in names})


def build_recording(
    store: Bucket | Path, seconds: int, is_read: Callable[[float], bool] | None = None
) -> Recording:
    """In a folder every object is a hard link. A bucket has only those at the times that `is_read`."""
    with Rig() as rig:
        seed, service = rig.folder("seed") / "seed.mp4", rig.serve(store, workers=1)
        ffmpeg(*_SOURCES.split(), *_CODING.split(), seed)
        with seed.open("ab") as file:  # An empty box, since a short file's sound is cut less often.
            file.write(_PADDING.to_bytes(4) + b"free" + bytes(_PADDING - 8))
        sample = service.client().flow(ingest(service, seed, "--no-original")[0]["id"])
        pairs = [(_empty_like(track).id, track.id) for track in sample.tracks()]
        members = [{"id": id, "role": role} for (id, _), role in zip(pairs, ("video", "audio"), strict=True)]
        multi = sample.client.create_flow(format=sample.format, flow_collection=members)

    async def repeat(services: Services, flow_id: str, sample_id: str) -> int:
        window = [window async for window in (await services.flows.open(sample_id)).timeline.windows()][1]
        table, model, stored = (await services.flows.open(flow_id)).table, window.segment, window.object
        length, chance, began = model.end - model.start, random.Random(1), int(time.time()) - seconds
        count, source = seconds * SECOND // length, keys.object_key(stored.name)
        names = [object_name(table.log.name, began + n * length // SECOND, n) for n in range(count)]
        has_media = [not n or not is_read or is_read(n * length / SECOND) for n in range(count)]
        media = await services.store.get(source)
        for name, is_needed in zip(names, has_media, strict=True):
            if isinstance(store, Path):
                (path := store / keys.object_key(name)).parent.mkdir(parents=True, exist_ok=True)
                os.link(store / source, path)
            elif is_needed:
                await services.store.put(keys.object_key(name), media)

        def placed(number: int) -> tuple[Segment, StoredObject]:
            columns, start = list(stored.columns), number * length
            if not has_media[number]:  # or its pages would compress far better than real ones
                columns[_CRCS] = chance.randbytes(len(columns[_CRCS]))
            offset = model.ts_offset + start - model.start
            segment = replace(model, start=start, end=start + length, object=names[number], ts_offset=offset)
            return segment, replace(stored, name=names[number], columns=columns)

        totals = rows.Totals(count * model.count, count * model.size, began, count * length)
        await write_segments(table, totals, count, placed)
        return totals.frames

    async def build(services: Services) -> Recording:
        return Recording(multi.id, sum([await repeat(services, *pair) for pair in pairs]))

    return on_store(store, build)
