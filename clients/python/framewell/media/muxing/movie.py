"""A range of some tracks as one MP4, QuickTime or WAV file, with its index first."""

import base64
import json
import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from framewell.media import _tags
from framewell.media.containers.boxes import box
from framewell.media.containers.codecs import SUBTITLE_CODECS, Container
from framewell.media.containers.description import describe_header
from framewell.media.containers.pcm import is_plain_samples, sample_size
from framewell.media.containers.segment import Sample
from framewell.media.containers.wave import TIME_REFERENCE
from framewell.media.muxing import moov
from framewell.media.muxing.excerpt import Excerpt
from framewell.media.muxing.layout import Layout, Source
from framewell.media.muxing.metadata import Chapter, chapters_of, encoded, track_metadata, user_data
from framewell.media.muxing.moov import Trak
from framewell.media.muxing.quicktime import quicktime_entry
from framewell.media.muxing.sample_table import LONGEST_STEP, Parts, SampleTable
from framewell.media.muxing.samples import Literals, ParametersChange, TrackSamples
from framewell.media.muxing.timecode import creation_metadata, timecode_metadata, timecode_rate, wave_metadata
from framewell.media.muxing.track import Rows, Track, tags_of
from framewell.media.muxing.wav import wave_header
from framewell.model.time import SECOND
from framewell.model.timecode import parse_timecode

_HANDLERS = {"video": b"vide", "audio": b"soun", "data": b"sbtl"}
_ROLL = {"aac": -1, "opus": -4}
"""How many frames back a decoder must start. Told nothing, Apple's players drop 2112 samples of AAC."""
_MILLISECOND = SECOND // 1000
_TRACKS_AT_ONCE = 4
_DAWN = datetime(1904, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Movie:
    layout: Layout
    tracks: list[Track]
    """By the numbers in its stored pieces."""
    shown: int
    """How many frames the first track shows. Video counts as the first."""


@dataclass
class _Muxed:
    trak: Trak
    table: SampleTable
    chunks: list[Rows]
    source: Source
    samples: TrackSamples | None = None


def holds_subtitles(container: Container, tags: Mapping[str, Any]) -> bool:
    return _tags.TEMPLATE in tags and tags.get(_tags.CODEC) in SUBTITLE_CODECS.get(container.muxer, ())


def lead_of(parts: Sequence[Excerpt[Track]]) -> int:
    """The place of the track that the timecode counts."""
    return min(range(len(parts)), key=lambda at: parts[at].kind != "video")


def file_metadata(file_tags: Mapping[str, Any], origin: int) -> dict[str, str]:
    metadata: dict[str, str] = json.loads(file_tags.get(_tags.FILE_METADATA, "{}"))
    return metadata | creation_metadata(origin)


def plan_movie(
    file_tags: Mapping[str, Any],
    parts: Sequence[Excerpt[Track]],
    subtitles: Sequence[Track],
    container: Container,
) -> Movie:
    """`container` holds all the tracks' codecs, and a WAV file has one track."""
    origin, end = min(part.start for part in parts), max(part.end for part in parts)
    captions = [Excerpt(track, origin, end, False) for track in subtitles if any(track.times(origin, end))]
    excerpts, lead = [*parts, *captions], lead_of(parts)
    with ThreadPoolExecutor(_TRACKS_AT_ONCE) as pool:  # Each mostly waits for its tables.
        tracks = list(pool.map(lambda excerpt: _mux(excerpt, origin, container), excerpts))
    samples, metadata = tracks[lead].samples, file_metadata(file_tags, origin)
    assert samples
    if container.muxer == "wav":
        (only,), sound = tracks, samples.description
        metadata = wave_metadata(file_tags, parts[lead], sound.sample_rate, origin, metadata)
        chunks = np.concatenate(only.chunks)
        size = int(chunks["size"].sum())
        head = wave_header(parts[lead].codec, sound, size, metadata)
        layout = Layout([head], chunks, [only.source], bytes(size % 2))
    else:
        metadata.pop(TIME_REFERENCE, None)  # it is of the source's first sample
        if chapters := chapters_of(file_tags, origin, end):
            for track in tracks:
                track.trak.refers_to[b"chap"] = len(tracks) + 1
            tracks.append(_chapter_track(chapters))
        if timecode := _timecode_track(file_tags, parts[lead], origin):
            tracks[lead].trak.refers_to[b"tmcd"] = len(tracks) + 1
            tracks.append(timecode)
        layout = _interleaved(tracks, metadata, chapters, container.muxer == "mov")
    return Movie(layout, [excerpt.track for excerpt in excerpts], samples.shown)


def _mux(excerpt: Excerpt[Track], origin: int, container: Container, in_band: bool = False) -> _Muxed:
    samples, codec, tags = TrackSamples(excerpt, in_band=in_band), excerpt.codec, tags_of(excerpt.track)
    is_caption, is_video = excerpt.kind == "data", excerpt.kind == "video"
    stored = describe_header(base64.b64decode(tags[_tags.TEMPLATE])) if is_caption else samples.description
    timescale = 1000 if is_caption else stored.timescale if is_video else stored.sample_rate
    width = sample_size(codec) * stored.channels if is_plain_samples(codec) else 0
    table = SampleTable(timescale, origin, samples.first_ns, (excerpt.start, excerpt.end), width)
    try:
        for rows in samples.rows(excerpt.start):
            table.add(rows, joins=is_video)
    except ParametersChange:
        return _mux(excerpt, origin, container, in_band=True)
    if not table.count:
        raise ValueError(
            f"The range holds less than one sample of flow {excerpt.track.id}. Give a longer one."
        )
    if table.count >> 32 and container.has_edit_list:
        raise ValueError(
            f"Flow {excerpt.track.id} has more samples in the range than a movie can count. "
            f"Take at most {(1 << 32) // timescale // 3600} hours, or that track alone as WAV."
        )
    metadata = track_metadata(tags)
    if is_video and (encoder := _named(metadata, "encoder")):
        stored = stored.made_by(encoder)
    entry = quicktime_entry(stored, codec, excerpt.track.rate) if container.muxer == "mov" else stored.entry
    disposition = int(tags.get(_tags.DISPOSITION, 0))
    trak = Trak(_HANDLERS[excerpt.kind], entry, timescale, stored.geometry, metadata, disposition)
    source = Source(codec, list(samples.literals), samples.checksum.digest())
    return _Muxed(trak, table, table.finish(), source, samples)


def _literal_track(trak: Trak, samples: list[Sample]) -> _Muxed:
    """The samples' times count from the file's start."""
    literals, last = Literals(), samples[-1]
    table = SampleTable(trak.timescale, 0, 0, (samples[0].pts, last.pts + last.duration))
    for rows in literals.rows(samples):
        table.add(rows)
    return _Muxed(trak, table, table.finish(), Source("", list(literals), b""))


def _chapter_track(chapters: list[Chapter]) -> _Muxed:
    samples = []
    for start, end, title in sorted(chapters):
        text, at = encoded(title, 0xFFFF), start * _MILLISECOND
        data = len(text).to_bytes(2) + text + box(b"encd", (256).to_bytes(4))
        samples.append(Sample(at, at, (end - start) * _MILLISECOND, True, False, data))
    return _literal_track(Trak(b"text", moov.CHAPTER_ENTRY, 1000), samples)


def _timecode_track(file_tags: Mapping[str, Any], lead: Excerpt[Track], origin: int) -> _Muxed | None:
    stated, rate = timecode_metadata(file_tags, lead), timecode_rate(lead)
    if lead.kind != "video" or not rate or not (text := stated.get("timecode")):
        return None
    entry = moov.timecode_entry(rate, ";" in text, stated.get("reel_name"))
    start, length = lead.start - origin, min(lead.end - lead.start, LONGEST_STEP // rate.numerator * SECOND)
    first = Sample(start, start, length, True, False, parse_timecode(text, rate).to_bytes(4))
    return _literal_track(Trak(b"tmcd", entry, rate.numerator), [first])


def _interleaved(
    tracks: list[_Muxed], metadata: dict[str, str], chapters: list[Chapter], is_quicktime: bool
) -> Layout:
    for track in tracks:
        track.trak.duration, track.trak.edits = track.table.duration, track.table.edits()
    chunks = _take_chunks(tracks)
    starts, size = np.cumsum(chunks["size"]) - chunks["size"], int(chunks["size"].sum())
    traks, created = [track.trak for track in tracks], _seconds_since_1904(metadata)
    described = user_data(metadata, chapters, is_quicktime)

    def head(length: int) -> Parts:
        for number, track in enumerate(tracks):
            own = chunks["track"] == number
            track.trak.index = track.table.boxes(chunks["count"][own], length + starts[own])
            if roll := _ROLL.get(track.source.codec):
                track.trak.index += [
                    box(b"sgpd", struct.pack(">I4sIIh", 1 << 24, b"roll", 2, 1, roll)),
                    box(b"sbgp", struct.pack(">I4sIII", 0, b"roll", 1, track.table.count, 1)),
                ]
        movie = moov.movie_box(traks, is_quicktime, created, described)
        return [moov.file_type(is_quicktime, traks), *movie, struct.pack(">I4sQ", 1, b"mdat", 16 + size)]

    return Layout(head(sum(map(len, head(0)))), chunks, [track.source for track in tracks])


def _take_chunks(tracks: list[_Muxed]) -> Rows:
    """In the file's order. A day's have megabytes, so the tracks give theirs up."""
    for number, track in enumerate(tracks):
        for part in track.chunks:
            part["track"] = number
    chunks = np.concatenate([part for track in tracks for part in track.chunks])
    for track in tracks:
        track.chunks.clear()
    # Players read the timecode and the chapters as they open a file, so those lie next to the index.
    is_media = np.array([track.samples is not None for track in tracks])[chunks["track"]]
    order = np.lexsort((chunks["turn"], is_media))
    for name in chunks.dtype.names or ():
        chunks[name] = chunks[name][order]
    return chunks


def _named(metadata: Mapping[str, str], name: str) -> str:
    """Matroska's names are in capitals."""
    return metadata.get(name) or metadata.get(name.upper(), "")


def _seconds_since_1904(metadata: Mapping[str, str]) -> int:
    try:
        created = datetime.fromisoformat(_named(metadata, "creation_time"))
    except ValueError:
        return 0
    return max(int((created.replace(tzinfo=created.tzinfo or UTC) - _DAWN).total_seconds()), 0)
