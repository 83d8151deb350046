"""Decoding pictures, from only the frames that they need."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from threading import Semaphore
from typing import Any

import av

from framewell import Flow, FrameInfo, FrameNotFound, FramewellError, Timestamp
from framewell._flow import tracks_at
from framewell.media import _tags
from framewell.media._stored_headers import headers
from framewell.media.containers.segment import header_of
from framewell.media.decoding.alpha import with_alpha_plane
from framewell.media.decoding.sources import picture_tracks, still_decoder
from framewell.media.decoding.stills import decode_still, save_still
from framewell.media.decoding.video import LACKS_FRAMES, decode_video
from framewell.media.tracks import media_tracks
from framewell.model.buffers import KIB, MIB, Chunk
from framewell.model.crc import crc32c
from framewell.model.errors import Damaged
from framewell.transport.workers import Lanes, spawn

_HELD_BYTES = 512 * MIB
"""Pictures decoded before their turn wait in memory. This bounds them."""
_MOST_AT_ONCE = 2000
_LOOKUP = 32
_MOST_SKIPPED_BYTES = 64 * KIB
"""A GOP that starts this early in its object is fetched in one request with the object's header."""
_NANOSECOND = Fraction(1, 1_000_000_000)


@dataclass(slots=True)
class _Gop:
    """The frames from a keyframe to the last one wanted, in decode order."""

    frames: list[FrameInfo]
    wanted: set[int] = field(default_factory=set)
    decoded: Future[dict[int, av.VideoFrame]] | None = None


def pictures(flow: Flow, timestamps: Iterable[str | Timestamp]) -> Iterator[av.VideoFrame]:
    """The picture shown at each time, in the order asked. A multi flow means its first video that has one."""
    every = media_tracks(flow)
    places = picture_tracks([track.metadata for track in every])
    if not places:
        raise FramewellError(
            f"Flow {flow.id} holds neither video from `framewell ingest` nor images, so it has no pictures "
            "to decode. `get` gives a frame's bytes."
        )
    alphas = {every[video]: every[alpha[0]] for video, *alpha in places if alpha}
    tracks, asked = [every[video] for video, *_ in places], list(timestamps)
    for track, run in groupby(zip(tracks_at(tracks, asked), asked, strict=True), key=itemgetter(0)):
        times = [timestamp for _, timestamp in run]
        found = _pictures_of(track, times)
        yield from (
            map(with_alpha_plane, found, _pictures_of(alphas[track], times)) if track in alphas else found
        )


def _pictures_of(track: Flow, timestamps: list[str | Timestamp]) -> Iterator[av.VideoFrame]:
    essence = track.metadata.get("essence_parameters") or {}
    size = essence.get("frame_width", 4096) * essence.get("frame_height", 2160)
    size *= 2 if _tags.CODEC in track.tags and essence.get("bit_depth") == 8 else 6
    lanes = Lanes(track._service.tuning.concurrency)
    cores = Semaphore(os.cpu_count() or 1)  # more decoders at once would only cost memory
    started: list[Future[Any]] = []
    given = 0
    try:
        for batch in _batches(track, timestamps, max(min(_HELD_BYTES // size, _MOST_AT_ONCE), 1)):
            # A TAMS client may have copied an ingested flow, with its tags and without its frame tables.
            is_copied = _tags.CODEC in track.tags and any(gop.frames[0].crc32c is None for gop, _ in batch)
            if is_copied and (remuxed := media_tracks(track, trust_tags=False)[0]) != track:
                yield from _pictures_of(remuxed, timestamps[given:])
                return
            started, given = [], given + len(batch)
            for gop, _ in batch:
                if gop.decoded is None:
                    gop.decoded = lanes.submit(_decode, track, gop.frames, gop.wanted, cores)
                    started.append(gop.decoded)
            while batch:
                gop, index = batch.popleft()
                assert gop.decoded
                yield gop.decoded.result()[index]
    finally:
        for future in started:
            future.cancel()


def save_picture(
    picture: av.VideoFrame, path: str | os.PathLike[str], *, square_pixels: bool = False
) -> None:
    """Write a picture as a player shows it, in the format that the name's extension gives.

    Pixels that are not square are kept, and the file states their shape. `square_pixels` stretches them.
    """
    save_still(picture, Path(path), square_pixels)


def _look_up_gops(flow: Flow, timestamps: list[str | Timestamp]) -> Iterator[list[FrameInfo] | None]:
    asking: deque[Future[list[list[FrameInfo] | None]]] = deque()
    for at in range(0, len(timestamps), _LOOKUP):
        asking.append(spawn(flow.lookup_decodable, timestamps[at : at + _LOOKUP]))
        if len(asking) > 4:
            yield from asking.popleft().result()
    while asking:
        yield from asking.popleft().result()


def _batches(flow: Flow, timestamps: list[str | Timestamp], most: int) -> Iterator[deque[tuple[_Gop, int]]]:
    """For each picture, its GOP and its place there. A batch never ends inside a run of one GOP."""
    gops: dict[tuple[str, int, int], _Gop] = {}
    batch: deque[tuple[_Gop, int]] = deque()
    for timestamp, frames in zip(timestamps, _look_up_gops(flow, timestamps), strict=True):
        if not frames:
            yield batch
            raise FrameNotFound(f"Flow {flow.id} has no frame at {timestamp}.", 404)
        key = frames[0].object_id, frames[0].offset, frames[0].timestamp.ns
        if len(batch) >= most and gops.get(key) is not batch[-1][0]:
            yield batch
            gops, batch = {}, deque()
        gop = gops.setdefault(key, _Gop(frames))
        gop.frames = max(gop.frames, frames, key=len)
        gop.wanted.add(len(frames) - 1)
        batch.append((gop, len(frames) - 1))
    yield batch


def _fetch(flow: Flow, frames: list[FrameInfo]) -> tuple[bytes, list[Chunk]]:
    first, last = frames[0], frames[-1]
    if first.offset <= _MOST_SKIPPED_BYTES and first.object_id == last.object_id:
        [block] = flow.fetch_ranges([(first, 0, last.offset + last.size)])
        packets: list[Chunk] = [block[info.offset : info.offset + info.size] for info in frames]
        intact = all(crc32c(data) == info.crc32c for data, info in zip(packets, frames, strict=True))
        with suppress(Damaged):
            if intact and (header := header_of(block, first.object_id)):
                return header, packets
    coming = spawn(lambda: next(headers(flow, [first])))
    packets = [frame.data for frame in flow.fetch(frames)]
    return coming.result(), packets


def _decode(
    flow: Flow, frames: list[FrameInfo], wanted: set[int], cores: Semaphore
) -> dict[int, av.VideoFrame]:
    try:
        if decoder := still_decoder(flow.metadata):
            stills = zip(sorted(wanted), flow.fetch(frames[index] for index in sorted(wanted)), strict=True)
            found = {index: decode_still(decoder, frame.data) for index, frame in stills}
        else:
            header, packets = _fetch(flow, frames)
            with cores:
                found = dict(decode_video(header, packets, wanted, [info.timestamp.ns for info in frames]))
    except (av.FFmpegError, ValueError) as error:
        cause = error.strerror if isinstance(error, av.FFmpegError) else error
        raise FramewellError(
            f"The picture at {frames[-1].timestamp} of flow {flow.id} cannot be decoded: {cause}."
        ) from None
    for index in wanted:
        if index not in found:
            raise FramewellError(
                f"The frame at {frames[index].timestamp} of flow {flow.id} gives no picture: {LACKS_FRAMES}."
            )
        found[index].pts, found[index].time_base = frames[index].timestamp.ns, _NANOSECOND
    return found
