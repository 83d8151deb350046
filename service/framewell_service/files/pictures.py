"""One decoded picture. A worker finds and fetches its frames, and a child of the pool decodes them."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from framewell.media.decoding.sources import Source, picture_tracks, still_decoder
from framewell.model.time import format_ns
from framewell_service.errors import BadRequest, FrameNotFound, TooLarge
from framewell_service.files.headers import read_header
from framewell_service.files.selection import Selection
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame
from framewell_service.pool import Pool
from framewell_service.store import Bytes
from framewell_service.timeline import lookup
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flow import Document, Flow

_VERSION = 2
"""Raise it when the same frames come to give another picture."""
_MOST_FRAMES = 20_000


class _Needed(NamedTuple):
    still_decoder: str | None
    """None for video."""
    frames: list[Frame]
    """In decode order. The last is shown."""


@dataclass(frozen=True)
class Picture:
    flow_id: str
    frame: Frame
    layers: list[_Needed]
    """The picture, and then its alpha if another track has that."""

    def etag(self, suffix: str, width: int | None) -> str:
        places = [
            (layer.still_decoder, [(frame.object.name, frame.offset) for frame in layer.frames])
            for layer in self.layers
        ]
        named = _VERSION, suffix, width, self.frame.timestamp, places
        return hashlib.sha256(repr(named).encode()).hexdigest()[:32]

    async def encode(self, pool: Pool, reader: FrameReader, suffix: str, width: int | None) -> bytes:
        return await pool.run(
            "framewell.media.decoding.served:picture_file",
            await asyncio.gather(*(_source(reader, layer) for layer in self.layers)),
            suffix,
            width,
            data=_bytes_of(reader, [frame for layer in self.layers for frame in layer.frames]),
            returns=bytes,
            what=f"The picture at {format_ns(self.frame.timestamp)} of flow {self.flow_id}",
        )


async def find_picture(chosen: Selection, time: int, match: lookup.Match | None) -> Picture:
    """From the first track with a frame there, or else the closest: a recording's tracks take turns."""
    tracks = picture_tracks([document for _, document in chosen.tracks])
    if not tracks:
        raise BadRequest(
            f"Flow {chosen.flow.id} holds neither video from `framewell ingest` nor images, so it has no "
            "pictures to decode. GET its frames for their bytes."
        )
    found = []
    for places in tracks:
        (frame,) = await lookup.find(chosen.tracks[places[0]][0], [time], match)
        if frame and max(frame.timestamp, chosen.start) < min(frame.end, chosen.end):
            found.append((max(frame.timestamp - time, time + 1 - frame.end, 0), frame, places))
    if found:
        _, frame, places = min(found, key=lambda one: one[0])
        layers = [await _needed(*chosen.tracks[place], frame.timestamp) for place in places]
        if all(layer.frames for layer in layers):
            return Picture(chosen.flow.id, frame, layers)
    raise FrameNotFound(
        f"Flow {chosen.flow.id} has no picture at {format_ns(time)} in the range that is open to this "
        "request. Ask for another time, or use match=nearest."
    )


async def _needed(track: Flow, document: Document, time: int) -> _Needed:
    if decoder := still_decoder(document):
        return _Needed(decoder, await track.timeline.first_frames(time, time + 1, 1))
    needed: list[Frame] = []
    async for frames in decode_order(track.timeline, time, time + 1):
        needed += frames
        if len(needed) > _MOST_FRAMES:
            raise TooLarge(
                f"The picture at {format_ns(time)} is over {_MOST_FRAMES:,} frames from its keyframe. "
                "Decode it with `framewell get`."
            )
    return _Needed(None, needed)


async def _source(reader: FrameReader, layer: _Needed) -> Source:
    header = b"" if layer.still_decoder else await read_header(reader, layer.frames[0])
    times, sizes = [frame.timestamp for frame in layer.frames], [frame.size for frame in layer.frames]
    return Source(layer.still_decoder, header, times, sizes)


async def _bytes_of(reader: FrameReader, frames: list[Frame]) -> AsyncGenerator[Bytes]:
    async with aclosing(reader.each(frames)) as loaded:
        for frame in frames:
            if (data := await anext(loaded)) is not None:
                yield data
            else:
                async with aclosing(reader.chunks(frame)) as chunks:
                    async for chunk in chunks:
                        yield chunk
