"""Reading an input to its end, as segments of its tracks."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from framewell.media.containers import bitstream
from framewell.media.containers.codecs import is_pcm, pcm_bits
from framewell.media.containers.header import Stream, codec_of
from framewell.media.containers.mp3 import frame_length
from framewell.media.containers.pyav import fraction
from framewell.media.containers.sample_entry import source_entry_boxes
from framewell.media.containers.segment import Sample
from framewell.media.containers.structure import missing_bytes
from framewell.media.ingest import side_data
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
from framewell.media.ingest.odd_packets import OddPackets
from framewell.media.ingest.pipe import TAIL_BYTES, Pipe
from framewell.media.ingest.track import Track, name_of
from framewell.media.ingest.truncation import TransportTail, last_decodes
from framewell.model.buffers import MIB
from framewell.model.words import counted

# Just under two seconds and one, so that GOPs of about a second are cut alike at every rate.
_FILE_SECONDS, _LIVE_SECONDS = 1.9, 0.75
SHORT_FILE = 4 * MIB
_SHORT_MOVIES_SOUND_SECONDS, _FILES_PICTURE_BYTES = 10, 32 * MIB
_KLV_HEADER = 26
_GIF_TAIL = 256
_DTS_CORE = bytes.fromhex("7ffe8001")
_BARE_FORMATS = ("mpeg", "aac", "ac3", "dts", "eac3", "mp3", "flac", "h264", "hevc", "mpegvideo", "m4v")
"""These state no length, so only the last frame can show that they were cut."""
_PLAIN_SOUND_FORMATS = ("au", "sox", "ircam", "nut")
"""These may state no length, and put no padding after their last sample."""


class Demuxer:
    """Harmless oddities of the input are passed to `note`. Each loss of media is added to `problems`.

    With `is_only_copy`, so is anything else that is left out, such as cover art.
    """

    def __init__(
        self,
        origin: Path | Pipe | Connection,
        name: str,
        rate: Fraction | None,
        note: Callable[[str], object],
        live_clock: LiveClock | None = None,
        *,
        is_only_copy: bool = False,
    ) -> None:
        self.live_clock, self._is_only_copy = live_clock, is_only_copy
        self._origin, self.name, self._rate, self._note = origin, name, rate, note
        live = not isinstance(origin, Path)
        self.path = origin if isinstance(origin, Path) else None
        if isinstance(origin, Connection):
            self.container = origin.container
        else:
            self.container = open_pipe(origin, name) if isinstance(origin, Pipe) else open_file(origin)
        self.problems: list[str] = []
        self.tracks: dict[int, Track] = {}
        self._alphas: dict[int, Track] = {}
        self._said: set[str] = set()
        if lacks_timestamps(self.container) != bool(rate):
            self.container.close()
            raise ValueError(
                f"{name} has timestamps of its own, and they are kept. Leave out --rate."
                if rate
                else f"{name} is a raw stream with no timestamps. Give its frame rate, such as --rate 25."
            )
        transport = self.container.format.name in ("mpegts", "mpeg")
        seconds = _LIVE_SECONDS if live else _FILE_SECONDS
        is_movie = "mp4" in self.container.format.name
        for stream in self.container.streams:
            if reason := _reason_to_leave_out(stream):
                self._leave_out(stream, reason)
            elif stream.type in ("video", "audio") or codec_of(stream):
                has_boxes = is_movie and stream.type == "video"
                boxes = source_entry_boxes(self.path, stream.id) if self.path and has_boxes else []
                lossy = isinstance(origin, Connection)
                self.tracks[stream.index] = Track(
                    stream, seconds, transport, rate, lossy=lossy, source_boxes=boxes
                )
                if side_data.has_alpha(stream):
                    self._alphas[stream.index] = Track(stream, seconds, transport, lossy=lossy, is_alpha=True)
        if self.path:
            self._cut_less_often()
        # An MP4 file's times are sums of durations. A recorder's clock must see each packet as it arrives.
        unwatched = is_movie or isinstance(origin, Connection)
        watched = [] if unwatched else [track.stream for track in self.tracks.values()]
        self._odd_packets = OddPackets(watched, transport, seconds / 2)
        self._missing = missing_bytes(self.path) if self.path else 0
        videos = [
            fraction(track.stream.guessed_rate) for track in self.tracks.values() if track.kind == "video"
        ]
        self._clock = (
            TransportClock(live, videos[0] if videos else None, self._restarted) if transport else None
        )
        self._damaged = self._partial = self._dv_frame_size = 0

    @property
    def all_tracks(self) -> list[Track]:
        """With each alpha after its video."""
        pairs = ((track, self._alphas.get(index)) for index, track in self.tracks.items())
        return [track for pair in pairs for track in pair if track]

    def _cut_less_often(self) -> None:
        """Each object costs the service several milliseconds, and nobody waits for a file's next one."""
        tracks = self.tracks.values()
        is_short_movie = self._size() <= SHORT_FILE and any(track.kind == "video" for track in tracks)
        for track in tracks:
            if track.kind == "video":
                track.cutter.full_bytes = _FILES_PICTURE_BYTES
            elif track.kind == "audio" and is_short_movie:  # its playlists are cut by the pictures
                track.cutter.length = _SHORT_MOVIES_SOUND_SECONDS * track.timescale

    def _leave_out(self, stream: Stream, reason: str) -> None:
        essence = stream.type in ("video", "audio") and not _is_cover(stream)
        say = self.problems.append if essence else self._lose if self._is_only_copy else self._note
        say(f"{name_of(stream)} of {self.name} was not kept: {reason}.")

    def _restarted(self, seconds: float) -> None:
        self._note(f"{self.name}: the timestamps began again. It goes on after a gap of {seconds:.1f} s.")

    def cuts(self, progress: Callable[[int], object]) -> Iterator[tuple[Track, Cut]]:
        suspects: dict[int, Any] = {}
        """Each track's corrupt packet, held until its next one. If none comes, it was a partial frame."""
        runs_into_cut = {"mxf": self._mxf_is_cut, "dv": self._dv_is_cut}.get(self.container.format.name)
        packets = self._odd_packets.repaired(self._packets())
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
            if (packet.is_corrupt and not self._clock) or (runs_into_cut and runs_into_cut(packet)):
                suspects[index] = packet
            else:
                self._damaged += packet.is_corrupt
                yield from self._add(packet)
        self._partial += len(suspects)
        for track in self.all_tracks:
            yield from ((track, cut) for cut in track.flush())
        self._check_end()
        for track in self.all_tracks:
            yield from ((track, cut) for cut in track.cutter.finish())
            self._report_losses(track)

    def _size(self) -> float:
        """Infinite until the end of a feed has been read."""
        if isinstance(self._origin, Pipe) and self._origin.ended:
            return self._origin.size
        return self.path.stat().st_size if self.path else math.inf

    def _missing_bytes(self) -> int:
        origin = self._origin
        return origin.structure.missing_bytes() if isinstance(origin, Pipe) else self._missing

    def _mxf_is_cut(self, packet: Any) -> bool:
        """FFmpeg does not flag the partial frame at the end of an MXF file."""
        end: int = (packet.pos or 0) + packet.size
        return end > self._size() - _KLV_HEADER and bool(self._missing_bytes())

    def _dv_is_cut(self, packet: Any) -> bool:
        """FFmpeg fills a partial frame from the one before. Its sound has the position of its picture."""
        if packet.stream.type == "video":
            self._dv_frame_size = packet.size
        return bool((packet.pos or 0) + self._dv_frame_size > self._size())

    def _lose(self, problem: str) -> None:
        if problem not in self._said:
            self._said.add(problem)
            self.problems.append(problem)
            if isinstance(self._origin, Pipe):  # its end may be weeks away
                self._note(problem)

    def _demuxed(self) -> Iterator[Any]:
        if self._rate and not (self.path and all(track.knows_order for track in self.tracks.values())):
            yield from timed_by_rate(self.container, self._rate)
            return
        streams = self.container.streams if self.container.format.name == "mpegts" else ()
        unnamed = {s.index: s for s in streams if s.type != "audio" and codec_of(s) in (None, "bin_data")}
        for packet in self.container.demux():
            if self._rate:
                packet.pts = packet.dts = None  # FFmpeg's guesses, at another rate
            if (stream := unnamed.pop(packet.stream_index, None)) and side_data.may_be_sound_or_video(packet):
                fate = "is kept only as data" if stream.index in self.tracks else "was not kept"
                self._lose(
                    f"{name_of(stream)} of {self.name} may be sound, but its codec is unknown, so it {fate}. "
                    f"{side_data.UNNAMED_CURE}."
                )
            yield packet

    def _packets(self) -> Iterator[Any]:
        packets = self._demuxed()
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
            placed, dts = self._clock.place(
                packet.stream_index, known if pts is None else pts, known, track.kind
            )
            pts = None if pts is None and track.kind == "video" else placed
        alpha = self._alphas.get(packet.stream_index)
        for lost in side_data.not_kept(packet, alpha is not None):
            self._lose(f"{track.name} of {self.name} was kept without its {lost}.")
        try:
            cuts = track.add(packet, pts, dts)
        except ValueError as error:
            self._leave_out(track.stream, str(error))
            cuts = track.flush() + self.tracks.pop(packet.stream_index).cutter.finish()
        for cut in cuts:
            yield track, cut
        if alpha and (beside := side_data.alpha_packet(packet)):
            yield from ((alpha, cut) for cut in alpha.add(beside, pts, dts))

    def _check_end(self) -> None:
        origin, missing = self._origin, self._missing_bytes()
        format, size = self.container.format.name, self._size()
        lasts = [track.last_packet for track in self.tracks.values() if track.last_packet is not None]
        end = max(((last.pos or 0) + last.size for last in lasts), default=size)
        if format == "yuv4mpegpipe":  # FFmpeg drops its partial frame in silence
            self._partial += end < size < math.inf
        if format in _BARE_FORMATS or (format == "nut" and end >= size):  # NUT ends with an index
            for track in self.tracks.values():
                self._trim(track, False)
        if format in _PLAIN_SOUND_FORMATS and end >= size:
            self._partial += sum(map(_ends_mid_sample, self.tracks.values()))
        if format == "gif" and lasts and b"\0;" not in bytes(lasts[0])[-_GIF_TAIL:]:  # it has no trailer
            self._partial += 1
        ends_mid_packet = format == "mpegts" and self._trim_transport()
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
            if not tail.ends_padded(track.stream.id):
                self._trim(track, tail.ends_mid_packet)
        return tail.ends_mid_packet

    def _trim(self, track: Track, ends_mid_packet: bool) -> None:
        samples = track.cutter.pending
        if track.kind != "data" and samples and not _last_is_whole(track, samples, ends_mid_packet):
            track.cutter.drop_last()
            self._partial += 1

    def _report_losses(self, track: Track) -> None:
        where = f"{track.name} of {self.name}"
        if track.before_keyframe and track.header:
            self._note(
                f"{where}: left out {track.before_keyframe} undecodable frames before the first keyframe."
            )
        elif not track.header and track.kind != "data" and (track.packets or not track.is_alpha):
            self._leave_out(
                track.stream, f"it has no {'keyframe' if track.before_keyframe else 'whole frame'}"
            )
        if repairs := max(track.glitches.repairs, self._odd_packets.repairs(track.stream.index)):
            self._note(f"{where}: corrected {counted(repairs, 'timestamp')} that did not fit the others.")
        if track.wrong_codec:
            self.problems.append(f"{where}: dropped {track.wrong_codec} packets that are not {track.codec}.")
        if track.cutter.overlapping:
            self.problems.append(
                f"{where}: dropped {track.cutter.overlapping} frames, whose times repeat earlier ones."
            )


def _last_is_whole(track: Track, samples: list[Sample], ends_mid_packet: bool) -> bool:
    if track.kind == "video":
        return not ends_mid_packet and last_decodes(track.header, samples)
    last = bytes(track.last_packet)
    if track.codec == "mp3":
        return frame_length(last) <= len(last)
    if track.codec == "flac":
        return last_decodes(track.header, samples)
    if track.codec == "dts" and last.startswith(_DTS_CORE):
        return (int.from_bytes(last[4:8]) >> 4 & 0x3FFF) < len(last)
    if bitstream.is_adts(last):
        return bitstream.adts_length(last) <= len(last)
    if track.codec in ("ac3", "eac3", "mp2") and len(samples) > 1:  # frames of one size, but for padding
        return len(last) >= len(samples[-2].data) - 2
    return not track.last_packet.is_corrupt


def _ends_mid_sample(track: Track) -> bool:
    if not is_pcm(track.codec) or track.last_packet is None:
        return False
    return bool(track.last_packet.size * 8 % (pcm_bits(track.codec) * track.stream.codec_context.channels))


def _is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def _reason_to_leave_out(stream: Stream) -> str | None:
    if _is_cover(stream) or stream.type == "attachment":
        return "it is an attachment, with no timeline"
    if stream.type in ("video", "audio"):
        may_be_unnamed = stream.type == "audio" and stream.container.format.name == "mpegts"
        cure = f". {side_data.UNNAMED_CURE}" if may_be_unnamed else ""
        return None if is_described(stream) else f"its codec or parameters are unknown{cure}"
    return None if codec_of(stream) or "timecode" in stream.metadata else "its format is unknown"
