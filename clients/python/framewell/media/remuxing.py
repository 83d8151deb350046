"""Rewriting a segment that a stock TAMS client stored as `ingest` would store it. The service calls this.

Unlike an ingest, it keeps the pictures that need the segment before, and leaves every time as it is.
"""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av
from av.container import InputContainer

from framewell.media.containers.boxes import SAMPLE_DESCRIPTION, boxes, rewrite
from framewell.media.containers.header import Stream, codec_of
from framewell.media.containers.pyav import open_input
from framewell.media.containers.sample_entry import track_entry_boxes
from framewell.media.containers.segment import Sample, segment_head
from framewell.media.ingest.cutter import repair_times
from framewell.media.ingest.describe import describe
from framewell.media.ingest.input import is_described
from framewell.media.ingest.track import Track, name_of
from framewell.model.crc import crc32c
from framewell.model.remuxed import Remuxed, RemuxedTrack
from framewell.model.stream_format import DISCARD, GRADUAL, HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import SECOND

_OPTIONS = {
    # The bytes are anyone's, and a playlist would have FFmpeg open other files.
    "format_whitelist": "mpegts,mov,matroska,mxf,wav,aac",
    "protocol_whitelist": "none",
    # A segment's first keyframe may be near its end.
    "probesize": str(1 << 30),
    "analyzeduration": "60000000",
}
_SEGMENT_SECONDS = 2


def remux(data: memoryview, skip: int) -> Remuxed:
    """The first `skip` bytes only give the parameters: an initialisation segment, or one with a keyframe."""
    try:
        container = open_input(io.BytesIO(data), container_options=_OPTIONS)
    except av.FFmpegError:
        raise ValueError("it is not MPEG-TS, MP4, Matroska, MXF, WAV or AAC, or it is cut short") from None
    with container:
        is_transport = container.format.name == "mpegts"
        packets = _packets(container)
        left_out = [name_of(s) for s in container.streams if s.type not in ("video", "audio") and codec_of(s)]
        result, moov = Remuxed([], is_transport, left_out), b""
        if "mp4" in container.format.name:
            moov = next((bytes(data[box.body : box.end]) for box in boxes(data) if box.kind == b"moov"), b"")
        for name, stream in _named_streams(container):
            every = packets[stream.index]
            if not (own := _from_byte(every, skip)):
                continue
            if not is_described(stream):
                if is_transport and stream.type == "video" and codec_of(stream):
                    return Remuxed([], is_transport, left_out)
                raise ValueError(f"{name_of(stream)} has an unknown codec or no parameters")
            try:
                track = Track(
                    stream, _SEGMENT_SECONDS, is_transport, source_boxes=track_entry_boxes(moov, stream.id)
                )
                if track.kind == "video":
                    track.start_anywhere(next((one for one in every if one.is_keyframe), every[0]))
                if samples := _samples(track, own):
                    result.tracks.append(_stored(name, track, samples))
            except ValueError as error:
                raise ValueError(f"{name_of(stream)}: {error}") from None
    if not result.tracks:
        raise ValueError("it has no video or sound. A fragment of MP4 needs an init_object_id")
    return result


def _named_streams(container: InputContainer) -> Iterator[tuple[str, Stream]]:
    for kind in ("video", "audio"):
        streams = [stream for stream in container.streams if stream.type == kind]
        yield from ((f"{kind[0]}{number}", stream) for number, stream in enumerate(streams, 1))


def _packets(container: InputContainer) -> list[list[Any]]:
    """By stream."""
    packets: list[list[Any]] = [[] for _ in container.streams]
    for packet in container.demux():
        if packet.size:
            packets[packet.stream_index].append(packet)
    return packets


def _from_byte(packets: list[Any], start: int) -> list[Any]:
    """Of the frames that share one packet of a transport stream, only the first has a position."""
    first = next((at for at, packet in enumerate(packets) if (packet.pos or 0) >= start), len(packets))
    return packets[first:]


def _samples(track: Track, packets: list[Any]) -> list[Sample]:
    cuts = [cut for packet in packets for cut in track.add(packet, packet.pts, packet.dts)]
    cuts += track.flush() + track.cutter.finish()
    if len({cut.header for cut in cuts}) > 1:
        raise ValueError("its parameters change inside the segment")
    samples = [sample for cut in cuts for sample in cut.samples]
    if track.kind == "video":
        # An ingest also hides the pictures that need frames from before its start.
        hidden = {packet.pos for packet in packets if packet.is_discard}
        for sample in samples:
            sample.discard = sample.packet[0] in hidden
        for cut in cuts:
            track.check_rate(cut)
    if samples:
        for sample, following in pairwise(repair_times(samples)):
            sample.duration = min(sample.duration, following.pts - sample.pts)
    return samples


def _leave_holes(samples: list[Sample], period: Fraction) -> None:
    """Where a segment is cut inside a group of B-frames, the pictures that it lacks are in its neighbour."""
    for sample in samples:
        if 2 * sample.duration > 3 * period:
            sample.duration = round(period)


def _without_bit_rates(header: bytes) -> bytes:
    """They differ from segment to segment, which would pass for a change of parameters."""

    def cleared(entry: bytes) -> bytes:
        _, found, box = entry.rpartition(b"\0\0\0\x14btrt")
        # Sound states its peak and its average in `esds` too.
        return entry.replace(box[4:12], bytes(8)) if found else entry

    return rewrite(header, (b"moov", b"trak", *SAMPLE_DESCRIPTION), cleared)


def _stored(name: str, track: Track, samples: list[Sample]) -> RemuxedTrack:
    rate = track.rate(samples)
    is_reordered = any(sample.dts != sample.pts for sample in samples)
    if rate and is_reordered:
        _leave_holes(samples, track.timescale / rate)
    head = segment_head(_without_bit_rates(track.header), samples, samples[0].dts, 1)
    rows, offset = [], len(head)
    for sample in samples:
        start, end, dts = (
            ticks * SECOND // track.timescale
            for ticks in (sample.pts, sample.pts + sample.duration, sample.dts)
        )
        flags = HAS_DURATION | HAS_CRC | HAS_DTS * is_reordered
        flags |= KEYFRAME * sample.keyframe | DISCARD * sample.discard | GRADUAL * sample.gradual
        rows.append((start, end - start, dts, flags, crc32c(sample.data), offset, len(sample.data)))
        offset += len(sample.data)
    data = memoryview(b"".join([head, *(sample.data for sample in samples)]))
    return RemuxedTrack(name, track.stream.index, track.stream.id, describe(track, rate), rows, data)
