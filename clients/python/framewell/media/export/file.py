"""Choosing a container for a flow's tracks, and writing them to one file."""

import errno
import heapq
import json
import os
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from fractions import Fraction
from operator import itemgetter
from pathlib import Path
from typing import Any

import av

from framewell import Flow, FrameNotFound, TimeRange, Timestamp
from framewell.media import _tags
from framewell.media.containers.codecs import CONTAINERS, Container, is_pcm, suffixes_for
from framewell.media.containers.edit_lists import finish_movie
from framewell.media.containers.matroska import NAME_PADDING, state_display_sizes
from framewell.media.containers.mp3 import state_delay
from framewell.media.containers.wave import TIME_REFERENCE
from framewell.media.export.alpha import alpha_flows, with_alpha
from framewell.media.export.excerpt import Excerpt, excerpts
from framewell.media.export.gaps import gap_notes
from framewell.media.export.subtitles import SubtitleTrack, holds_subtitles
from framewell.media.export.timecode import creation_metadata, timecode_metadata, timecode_rate, wave_metadata
from framewell.media.export.track import OutputTrack
from framewell.media.tracks import media_tracks
from framewell.model.time import SECOND, format_ns

_MILLISECOND = SECOND // 1000


def _ignore(_: object) -> None:
    pass


def is_media_name(path: Path) -> bool:
    return path.suffix.lower() in CONTAINERS


def export_media(
    flow: Flow,
    path: str | os.PathLike[str],
    *,
    timerange: str | TimeRange | None = None,
    force: bool = False,
    progress: Callable[[int], object] = _ignore,
    note: Callable[[str], object] = _ignore,
) -> int:
    """Write the frames that overlap `timerange`, from time zero. Returns how many the first track shows.

    The file appears only once it is complete. Video counts as the first track.
    """
    path = Path(path)
    tracks = media_tracks(flow, trust_tags=False)
    essence = [t for t in tracks if _tags.CODEC in t.tags and not t.format.endswith(":data")]
    if not essence:
        raise ValueError(
            f"Flow {flow.id} is not video or audio from `framewell ingest`, so it cannot become {path.name} "
            "without encoding. Export it to a folder."
        )
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Give another name, or --force to replace it.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Make it first.")
    wanted = None if timerange is None else TimeRange.parse(timerange)
    parts = excerpts(essence, wanted)
    if not parts:
        where = f" in {wanted}. `framewell ls {flow.id}` shows what it covers" if wanted else ""
        raise FrameNotFound(f"Flow {flow.id} has no frames{where}.")
    container = _container_for(path, [part.codec for part in parts])
    subtitles = [track for track in tracks if holds_subtitles(container, track)]
    for track in tracks:
        if track not in essence and track not in subtitles:
            note(
                f"Left out flow {track.id} ({track.metadata.get('codec')}): "
                f"it cannot be written to {path.suffix}."
            )
    videos = [part for part in parts if part.kind == "video"]
    if videos and min(part.end for part in videos) <= (change := max(part.start for part in videos)):
        note(
            f"The video changes its size or codec at {format_ns(change)}, so the file has a track for each, "
            "and a player shows only one. Export each side by itself."
        )
    turned = any(track.tags.keys() & {_tags.ROTATION, _tags.MIRRORED} for track in essence)
    if turned and not (container.has_edit_list or container.is_matroska):
        note(f"The video is to be shown turned or mirrored, which {path.suffix} cannot say. Export to .mov.")
    if alpha_flows(parts) and not container.is_matroska:
        note(f"A {path.suffix} file has no place for alpha, so it is a second video track. .webm has one.")
    partial = path.with_name(f".framewell-{uuid.uuid4().hex}{path.suffix}")
    try:
        shown = _write(flow, parts, subtitles, container, partial, progress)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except av.FFmpegError as error:
        if isinstance(error, OSError) and error.errno != errno.EPERM:  # a muxer's -1 looks like EPERM
            raise OSError(error.errno, error.strerror, str(path)) from None
        codecs = [part.codec for part in parts]
        others = [suffix for suffix in suffixes_for(codecs) if CONTAINERS[suffix] != container]
        raise ValueError(
            f"FFmpeg refused to write these tracks ({', '.join(codecs)}) to {path.suffix}: {error.strerror}. "
            f"Export to {' or '.join(others) or 'another container'}."
        ) from None
    finally:
        partial.unlink(missing_ok=True)
    for text in gap_notes([track for track in essence if _tags.ALPHA not in track.tags], parts, wanted):
        note(text)
    return shown


def _container_for(path: Path, codecs: list[str]) -> Container:
    container = CONTAINERS.get(path.suffix.lower())
    cure = f"Export to {' or '.join(suffixes_for(codecs))}."
    if container is None:
        raise ValueError(f"{path.name} does not end in one of {', '.join(CONTAINERS)}. {cure}")
    if refused := [codec for codec in dict.fromkeys(codecs) if not container.holds(codec)]:
        raise ValueError(
            f"A {path.suffix} file cannot hold {' or '.join(refused)}, and nothing is re-encoded. {cure}"
        )
    return container


def _write(
    flow: Flow,
    parts: list[Excerpt],
    subtitles: list[Flow],
    container: Container,
    path: Path,
    progress: Callable[[int], object],
) -> int:
    with ExitStack() as stack:
        if container.muxer == "mxf":
            parts = sorted(parts, key=lambda part: part.kind != "video")
        alphas = alpha_flows(parts) if container.is_matroska else {}
        tracks = [OutputTrack(part, container, stack) for part in parts if part.flow not in alphas.values()]
        lead = min(tracks, key=lambda track: track.excerpt.kind != "video")
        origin, end = min(part.start for part in parts), max(part.end for part in parts)
        if container.is_matroska:
            origin = lead.first_ns - (lead.first_ns - origin) // _MILLISECOND * _MILLISECOND
        metadata = json.loads(flow.tags.get(_tags.FILE_METADATA, "{}")) | creation_metadata(origin)
        if container.muxer == "wav":
            metadata = wave_metadata(flow, lead.excerpt, origin, metadata)
        else:
            metadata.pop(TIME_REFERENCE, None)  # it is of the source's first sample
        options = _options(container, tracks, metadata)
        output: Any = av.open(
            f"file:{path.absolute()}", "w", format=container.muxer, container_options=options
        )
        try:
            output.metadata.update(metadata)
            for track in tracks:
                rate = track.excerpt.flow.rate or timecode_rate(track.excerpt.flow)
                stream = track.add_to(output, rate if track.excerpt.kind == "video" else None)
                if container.is_matroska and track.excerpt.kind == "video":
                    stream.metadata["title"] = stream.metadata.get("title", "") + NAME_PADDING
                if track is lead and container.muxer != "wav":
                    holder = stream if container.has_edit_list else output
                    holder.metadata.update(timecode_metadata(flow, track.excerpt))
            texts = [SubtitleTrack(track, origin, end, output, stack) for track in subtitles]
            output.set_chapters(_chapters(flow, origin, end))
            output.start_encoding()
            sources = [*(track.packets(origin) for track in tracks), *(text.packets() for text in texts)]
            for at, track in enumerate(tracks):
                if alpha := alphas.get(track.excerpt.flow):
                    sources[at] = with_alpha(sources[at], track.excerpt, alpha, stack)
            for _, packet in heapq.merge(*sources, key=itemgetter(0)):
                progress(packet.size)
                output.mux(packet)
        except BaseException:
            with suppress(av.FFmpegError):
                output.close()
            raise
        output.close()
    if container.has_edit_list:
        finish_movie(path, [(track.edits(), track.header) for track in tracks])
    elif container.is_matroska:
        state_display_sizes(path, [track.pixel_ratio for track in tracks if track.excerpt.kind == "video"])
    elif container.muxer == "mp3":
        state_delay(path, *lead.hidden_samples)
    return lead.shown


def _options(container: Container, tracks: list[OutputTrack], metadata: dict[str, str]) -> dict[str, str]:
    options = {"strict": "unofficial"}
    if container.is_matroska:
        options["write_crc32"] = "0"
    if container.muxer == "wav":
        options |= {"rf64": "auto", "write_bext": str(int(TIME_REFERENCE in metadata))}
    if container.muxer == "mpegts":
        options["max_delay"] = "700000"  # the decoder's buffer, as the ffmpeg command sets it
        if any(is_pcm(track.excerpt.codec) for track in tracks):
            options["pes_payload_size"] = "0"  # a decoder of SMPTE 302M takes one packet at a time
    if container.has_edit_list:
        options["use_editlist"] = "1"
        if len(scales := {track.timescale for track in tracks if track.excerpt.kind == "video"}) == 1:
            options["video_track_timescale"] = str(scales.pop())
        if any("." in name for name in metadata):  # such as com.apple.quicktime.model
            options["movflags"] = "use_metadata_tags"
    return options


def _chapters(flow: Flow, origin: int, end: int) -> list[dict[str, Any]]:
    chapters: list[dict[str, Any]] = []
    for chapter in json.loads(flow.tags.get(_tags.CHAPTERS, "[]")):
        first, last = (
            round((min(max(Timestamp(chapter[edge]).ns, origin), end) - origin) / _MILLISECOND)
            for edge in ("start", "end")
        )
        if first < last:
            timing = {"start": first, "end": last, "time_base": Fraction(1, 1000)}
            chapters.append({"id": len(chapters) + 1, "metadata": {"title": chapter["title"]}, **timing})
    return chapters
