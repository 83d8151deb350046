"""Writing the containers that FFmpeg's muxers make: Matroska, MXF, MPEG-TS and MP3."""

import errno
import heapq
from collections.abc import Callable
from contextlib import ExitStack, suppress
from fractions import Fraction
from operator import itemgetter
from pathlib import Path
from typing import Any

import av

from framewell.media.containers.codecs import CONTAINERS, Container, is_pcm, suffixes_for
from framewell.media.containers.matroska import NAME_PADDING, state_display_sizes
from framewell.media.containers.mp3 import state_delay
from framewell.media.containers.wave import TIME_REFERENCE
from framewell.media.export.alpha import with_alpha
from framewell.media.export.contents import Contents, alpha_flows
from framewell.media.export.subtitles import SubtitleTrack
from framewell.media.export.track import OutputTrack
from framewell.media.muxing.metadata import chapters_of
from framewell.media.muxing.movie import file_metadata, lead_of
from framewell.media.muxing.timecode import timecode_metadata, timecode_rate
from framewell.model.time import SECOND

_MILLISECOND = SECOND // 1000


def remux(contents: Contents, path: Path, progress: Callable[[int], object]) -> int:
    """Returns how many frames the first track shows."""
    try:
        return _write(contents, path, progress)
    except av.FFmpegError as error:
        if isinstance(error, OSError) and error.errno != errno.EPERM:  # a muxer's -1 looks like EPERM
            raise
        codecs = [part.codec for part in contents.parts]
        others = [suffix for suffix in suffixes_for(codecs) if CONTAINERS[suffix] != contents.container]
        raise ValueError(
            f"FFmpeg refused to write these tracks ({', '.join(codecs)}) to {path.suffix}: {error.strerror}. "
            f"Export to {' or '.join(others) or 'another container'}."
        ) from None


def _write(contents: Contents, path: Path, progress: Callable[[int], object]) -> int:
    tags, parts, container = contents.flow.tags, contents.parts, contents.container
    with ExitStack() as stack:
        if container.muxer == "mxf":
            parts = sorted(parts, key=lambda part: part.kind != "video")
        alphas = alpha_flows(parts) if container.is_matroska else {}
        tracks = [
            OutputTrack(part, container, stack) for part in parts if part.track.flow not in alphas.values()
        ]
        lead = tracks[lead_of([track.excerpt for track in tracks])]
        origin, end = min(part.start for part in parts), max(part.end for part in parts)
        if container.is_matroska:
            origin = lead.first_ns - (lead.first_ns - origin) // _MILLISECOND * _MILLISECOND
        metadata = file_metadata(tags, origin) | timecode_metadata(tags, lead.excerpt)
        metadata.pop(TIME_REFERENCE, None)  # it is of the source's first sample
        options = _options(container, tracks)
        output: Any = av.open(
            f"file:{path.absolute()}", "w", format=container.muxer, container_options=options
        )
        try:
            output.metadata.update(metadata)
            for track in tracks:
                part = track.excerpt
                stream = track.add_to(
                    output, part.track.rate or timecode_rate(part) if part.kind == "video" else None
                )
                if container.is_matroska and part.kind == "video":
                    stream.metadata["title"] = stream.metadata.get("title", "") + NAME_PADDING
            texts = [SubtitleTrack(track.flow, origin, end, output, stack) for track in contents.subtitles]
            output.set_chapters(
                [
                    {
                        "id": n,
                        "metadata": {"title": title},
                        "start": a,
                        "end": b,
                        "time_base": Fraction(1, 1000),
                    }
                    for n, (a, b, title) in enumerate(chapters_of(tags, origin, end), 1)
                ]
            )
            output.start_encoding()
            sources = [*(track.packets(origin) for track in tracks), *(text.packets() for text in texts)]
            for at, track in enumerate(tracks):
                if alpha := alphas.get(track.excerpt.track.flow):
                    sources[at] = with_alpha(sources[at], track.excerpt, alpha, stack)
            for _, packet in heapq.merge(*sources, key=itemgetter(0)):
                progress(packet.size)
                output.mux(packet)
        except BaseException:
            with suppress(av.FFmpegError):
                output.close()
            raise
        output.close()
    if container.is_matroska:
        state_display_sizes(path, [track.pixel_ratio for track in tracks if track.excerpt.kind == "video"])
    elif container.muxer == "mp3":
        state_delay(path, *lead.hidden_samples)
    return lead.shown


def _options(container: Container, tracks: list[OutputTrack]) -> dict[str, str]:
    options = {"strict": "unofficial"}
    if container.is_matroska:
        options["write_crc32"] = "0"
    if container.muxer == "mpegts":
        options["max_delay"] = "700000"  # the decoder's buffer, as the ffmpeg command sets it
        if any(is_pcm(track.excerpt.codec) for track in tracks):
            options["pes_payload_size"] = "0"  # a decoder of SMPTE 302M takes one packet at a time
    return options
