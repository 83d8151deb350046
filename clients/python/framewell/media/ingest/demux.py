"""Reading an input to its end, as segments of its tracks."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from framewell.media.containers import bitstream
from framewell.media.containers.header import Stream, codec_of
from framewell.media.containers.pyav import fraction
from framewell.media.containers.segment import Sample
from framewell.media.ingest.clock import TransportClock
from framewell.media.ingest.connection import Connection
from framewell.media.ingest.cutter import Cut
from framewell.media.ingest.input import (
    is_described,
    lacks_timestamps,
    late_tracks,
    open_file,
    open_pipe,
    timed_by_rate,
)
from framewell.media.ingest.live_clock import LiveClock
from framewell.media.ingest.pipe import TAIL_BYTES, Pipe
from framewell.media.ingest.track import Track, name_of
from framewell.media.ingest.truncation import TransportTail, last_decodes, missing_bytes
from framewell.model.words import counted

# Just under two seconds and one, so that GOPs of about a second are cut alike at every rate.
_FILE_SECONDS, _LIVE_SECONDS = 1.9, 0.75
_KLV_HEADER = 26


class Demuxer:
    """Harmless oddities of the input are passed to `note`. Each loss of media is added to `problems`."""

    def __init__(
        self,
        origin: Path | Pipe | Connection,
        name: str,
        rate: Fraction | None,
        note: Callable[[str], object],
        live_clock: LiveClock | None = None,
    ) -> None:
        self.live_clock = live_clock
        self._origin, self.name, self._rate, self._note = origin, name, rate, note
        live = not isinstance(origin, Path)
        self.path = origin if isinstance(origin, Path) else None
        if isinstance(origin, Connection):
            self.container = origin.container
        else:
            self.container = open_pipe(origin, name) if isinstance(origin, Pipe) else open_file(origin)
        self.problems: list[str] = []
        self.tracks: dict[int, Track] = {}
        if lacks_timestamps(self.container) != bool(rate):
            self.container.close()
            raise ValueError(
                f"{name} has timestamps of its own, and they are kept. Leave out --rate."
                if rate
                else f"{name} is a raw stream with no timestamps. Give its frame rate, such as --rate 25."
            )
        transport = self.container.format.name in ("mpegts", "mpeg")
        for stream in self.container.streams:
            if reason := _reason_to_leave_out(stream):
                self._leave_out(stream, reason)
            elif stream.type in ("video", "audio") or codec_of(stream):
                seconds = _LIVE_SECONDS if live else _FILE_SECONDS
                lossy = isinstance(origin, Connection)
                self.tracks[stream.index] = Track(stream, seconds, transport, rate, lossy=lossy)
        videos = [
            fraction(track.stream.guessed_rate) for track in self.tracks.values() if track.kind == "video"
        ]
        self._clock = (
            TransportClock(live, videos[0] if videos else None, self._restarted) if transport else None
        )
        self._damaged = self._partial = 0

    def _leave_out(self, stream: Stream, reason: str) -> None:
        essence = stream.type in ("video", "audio") and not _is_cover(stream)
        (self.problems.append if essence else self._note)(
            f"{name_of(stream)} of {self.name} was not kept: {reason}."
        )

    def _restarted(self, seconds: float) -> None:
        self._note(f"{self.name}: the timestamps began again. It goes on after a gap of {seconds:.1f} s.")

    def cuts(self, progress: Callable[[int], object]) -> Iterator[tuple[Track, Cut]]:
        suspects: dict[int, Any] = {}
        """Each track's corrupt packet, held until its next one. If none comes, it was a partial frame."""
        cut_at = math.inf
        if (
            isinstance(self._origin, Path)
            and self.container.format.name == "mxf"
            and missing_bytes(self._origin)
        ):
            cut_at = self._origin.stat().st_size - _KLV_HEADER  # FFmpeg does not flag its partial frame
        packets = self._packets()
        if self.live_clock:
            ticks = {index: (track.kind, track.tick) for index, track in self.tracks.items()}
            packets = self.live_clock.retimed(packets, ticks)
        for packet in packets:
            index = packet.stream_index
            if not packet.size or index not in self.tracks:
                continue
            progress(packet.size)
            if index in suspects:
                self._damaged += 1
                yield from self._add(suspects.pop(index))
            if (packet.is_corrupt and not self._clock) or (packet.pos or 0) + packet.size > cut_at:
                suspects[index] = packet
            else:
                self._damaged += packet.is_corrupt
                yield from self._add(packet)
        self._partial += len(suspects)
        self._check_end()
        for track in self.tracks.values():
            yield from ((track, cut) for cut in track.cutter.finish())
            self._report_losses(track)

    def _packets(self) -> Iterator[Any]:
        packets = timed_by_rate(self.container, self._rate) if self._rate else self.container.demux()
        if isinstance(self._origin, Connection):
            yield from self._origin.watched(packets, self.tracks)
            return
        try:
            yield from packets
        except av.FFmpegError as error:
            self.problems.append(
                f"{self.name} is truncated or damaged: reading stopped at “{error.strerror}”."
            )
        except IndexError:
            pass  # PyAV raises this at the end of an input in which a track began after the probe
        for late in late_tracks(self.container):
            self.problems.append(f"{late} began partway through {self.name}, and was not kept.")

    def _add(self, packet: Any) -> Iterator[tuple[Track, Cut]]:
        track = self.tracks.get(packet.stream_index)
        if track is None:
            return
        pts, dts = packet.pts, packet.dts
        if self._clock and not self.live_clock and (pts is not None or dts is not None):
            known = dts if dts is not None else pts
            kind = track.kind if dts is not None or track.kind != "video" else "unordered"
            pts, dts = self._clock.place(packet.stream_index, known if pts is None else pts, known, kind)
        try:
            cuts = track.add(packet, pts, dts)
        except ValueError as error:
            self._leave_out(track.stream, str(error))
            cuts = self.tracks.pop(packet.stream_index).cutter.finish()
        yield from ((track, cut) for cut in cuts)

    def _check_end(self) -> None:
        origin = self._origin
        missing = missing_bytes(origin) if isinstance(origin, Path) else 0
        ends_mid_packet = self.container.format.name == "mpegts" and self._trim_transport()
        if not (missing or ends_mid_packet or self._partial):
            pass
        elif not isinstance(origin, Path) and origin.stopped:
            if self._partial:
                self._note(f"Left out {counted(self._partial, 'frame')} that had only partly arrived.")
        else:
            facts = [
                f"at least {missing:,} bytes are missing" if missing else "it stops in the middle of a frame"
            ]
            for track in self.tracks.values():
                if track.kind == "video" and track.stream.frames > track.packets and missing:
                    facts.append(f"the video has {track.packets} of its {track.stream.frames} frames")
            self.problems.append(f"{self.name} is truncated: {'; '.join(facts)}. What was whole is kept.")
        if self._damaged:
            self._note(
                f"{self.name} has breaks or damage at {counted(self._damaged, 'frame')}. Nothing is mended."
            )

    def _trim_transport(self) -> bool:
        """Drop each track's last frame if it is incomplete. Says whether the input was cut."""
        origin = self._origin
        if not isinstance(origin, Path):
            tail = TransportTail(origin.tail)
        else:
            with origin.open("rb") as file:
                file.seek(max(origin.stat().st_size - TAIL_BYTES, 0))
                tail = TransportTail(file.read())
        for track in self.tracks.values():
            samples = track.cutter.pending
            if track.kind == "data" or not samples or tail.ends_padded(track.stream.id):
                continue
            if not _last_is_whole(track, samples, tail):
                track.cutter.drop_last()
                self._partial += 1
        return tail.ends_mid_packet

    def _report_losses(self, track: Track) -> None:
        where = f"{track.name} of {self.name}"
        if track.before_keyframe and track.header:
            self._note(
                f"{where}: left out {track.before_keyframe} undecodable frames before the first keyframe."
            )
        elif not track.header and track.kind != "data":
            self._leave_out(
                track.stream, f"it has no {'keyframe' if track.before_keyframe else 'whole frame'}"
            )
        if track.wrong_codec:
            self.problems.append(f"{where}: dropped {track.wrong_codec} packets that are not {track.codec}.")
        if track.cutter.overlapping:
            self.problems.append(
                f"{where}: dropped {track.cutter.overlapping} frames, whose times repeat earlier ones."
            )


def _last_is_whole(track: Track, samples: list[Sample], tail: TransportTail) -> bool:
    if track.kind == "video":
        return not tail.ends_mid_packet and last_decodes(track.header, samples)
    last = bytes(track.last_packet)
    if bitstream.is_adts(last):
        return bitstream.adts_length(last) <= len(last)
    if track.codec in ("ac3", "eac3", "mp2") and len(samples) > 1:  # frames of one size, but for padding
        return len(last) >= len(samples[-2].data) - 2
    return not track.last_packet.is_corrupt


def _is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def _reason_to_leave_out(stream: Stream) -> str | None:
    if _is_cover(stream) or stream.type == "attachment":
        return "it is an attachment, with no timeline"
    if stream.type in ("video", "audio"):
        return None if is_described(stream) else "its codec or parameters are unknown"
    return None if codec_of(stream) or "timecode" in stream.metadata else "its format is unknown"
