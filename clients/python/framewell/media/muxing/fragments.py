"""One track as fragmented MP4, for HLS: an initialisation segment, and fragments of moof and mdat."""

import struct

import numpy as np
from xxhash import xxh3_128

from framewell.media.containers import bitstream
from framewell.media.containers.boxes import box
from framewell.media.containers.description import Description
from framewell.media.containers.segment import NOT_SYNC, SYNC, fragment_head
from framewell.media.muxing import moov
from framewell.media.muxing.layout import Layout, Source
from framewell.media.muxing.pacing import silent_frame
from framewell.media.muxing.sample_table import LONGEST_STEP, a_chunk_each, bytes_of, merged, rising, to_ticks
from framewell.media.muxing.samples import NONE, SAMPLE, as_samples
from framewell.media.muxing.track import Column, Rows
from framewell.model.time import SECOND

_VIDEO_TIMESCALE = 90_000
"""The same for every header, since FFmpeg reads only a playlist's first."""
_HASTE = 256
"""HLS cannot hide a frame. So those that only serve decoding pass this many times too fast."""
_LONGEST_FRAME = SECOND * 13 // 100
"""Of sound. A fragment may start this late with no gap, while the last frame of the one before plays out."""


def _timescale(stored: Description) -> int:
    return _VIDEO_TIMESCALE if stored.is_video else stored.sample_rate


def initialisation(stored: Description) -> bytes:
    empty = [box(kind, bytes(8)) for kind in (b"stts", b"stsc", b"stco")] + [box(b"stsz", bytes(12))]
    kind = b"vide" if stored.is_video else b"soun"
    trak = moov.Trak(kind, stored.entry, _timescale(stored), stored.geometry, index=[*empty])
    extends = box(b"mvex", box(b"trex", struct.pack(">III12x", 0, 1, 1)))
    brands = box(b"ftyp", b"iso6", bytes(4), b"iso6mp41")
    return brands + bytes_of(moov.movie_box([trak], False, 0, extends))


def plan_pictures(
    frames: Rows, stored: Description, codec: str, shift: int, *, follows_break: bool
) -> Layout:
    """The frames are in decode order, and are the track's stream. `shift` is added to their times.

    If it `follows_break`, decoding begins only just before the first picture. hls.js puts the first decode
    time at the last picture's end, so it would stall at a hole, and might never end.
    """
    samples = as_samples(frames)
    pts, dts, ends, shown = (
        frames["pts"],
        frames["dts"],
        frames["pts"] + frames["duration"],
        ~samples["hidden"],
    )
    if shown.any() and (follows_break or not shown.all()):
        start, end = int(pts[shown].min()), int(ends[shown].max())
        low = start if follows_break or (pts < start).any() else int(dts.min())

        def hastened(times: Column) -> Column:
            inside = np.clip(times, low, end)
            return inside + (times - inside) // _HASTE

        samples["pts"], samples["dts"] = hastened(pts), hastened(dts)
        samples["duration"] = hastened(ends) - samples["pts"]
    if codec in ("h264", "hevc"):
        # FFmpeg learns of new parameters in no other way.
        samples["size"][0] += len(bitstream.parameter_sets(codec, stored.config))
        samples["literal"][0] = 0
    return _fragment(samples, stored, shift, Source(codec, [stored.config], _checksum(frames)))


def plan_sound(frames: Rows, stored: Description, codec: str, shift: int, start: int, end: int) -> Layout:
    """Gaps from `start` to `end` are filled with silence, or a player would skip their pictures too."""
    samples, literals = as_samples(frames), []
    gaps = np.append(start, frames["pts"] + frames["duration"]), np.append(frames["pts"], end)
    long = gaps[1] - gaps[0] > (_LONGEST_FRAME if len(frames) else 0)
    if long.any() and (silence := silent_frame(codec, stored)):
        length, literals = silence.size * SECOND // stored.sample_rate, [silence.data]
        times = np.concatenate(
            [
                a + length * np.arange(max(round((b - a) / length), 1))
                for a, b in zip(gaps[0][long], gaps[1][long], strict=True)
            ]
        )
        silent = np.array([(at, at, length, len(silence.data), NONE, 0, True, False) for at in times], SAMPLE)
        samples = np.sort(np.concatenate((samples, silent)), order="pts")
    if not len(samples):
        raise ValueError(
            f"The {codec} track has no frames here, and none can be made. Play the pictures' track alone."
        )
    return _fragment(samples, stored, shift, Source(codec, literals, _checksum(frames)))


def _checksum(frames: Rows) -> bytes:
    return xxh3_128(frames["crc"].tobytes()).digest()


def _fragment(samples: Rows, stored: Description, shift: int, source: Source) -> Layout:
    times = samples["pts"], samples["dts"], samples["pts"] + samples["duration"]
    pts, dts, ends = (to_ticks(each + shift, _timescale(stored)) for each in times)
    dts = rising(dts, -1)
    steps = np.clip(np.append(np.diff(dts), ends[-1] - pts[-1]), 1, LONGEST_STEP)
    flags = np.where(samples["keyframe"], SYNC, NOT_SYNC)
    table = (
        np.stack((steps, samples["size"], flags, np.maximum(pts - dts, 0)), axis=1).astype(">u4").tobytes()
    )
    head = fragment_head(table, int(dts[0]), int(dts[0]) // 1000, int(samples["size"].sum()))
    return Layout([head], merged(a_chunk_each(samples)), [source])
