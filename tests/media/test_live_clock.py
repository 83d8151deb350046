"""A live feed's clock against a wall clock that the test moves, so that days pass in a moment."""

import os
import random
import threading
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import pytest

from framewell import Timestamp
from framewell.media.ingest import ingest_media
from framewell.media.ingest.live_clock import LiveClock
from tests.media.clips import ffmpeg

EPOCH = 1_800_000_000
HOURS = 3600


@dataclass
class Packet:
    stream_index: int
    true: float
    """When it was captured, by the wall clock."""
    pts: int
    dts: int
    duration: int
    is_keyframe: bool
    size = 1

    @property
    def stream(self):
        return SimpleNamespace(guessed_rate=Fraction(90_000, self.duration))


def placed(seconds, clock, rate=25, streams=2, delay=lambda true: 0, hz=90_000, **options):
    """For each stream, (true time, placed time) of every frame. Even streams are video, with 1 s GOPs.

    `clock(true, stream)` is the feed's time for a frame, or None if the frame is never sent.
    """
    now, found, shift = EPOCH, [[] for _ in range(streams)], None

    def packets():
        nonlocal now
        for number in range(round(seconds * rate)):
            true = number / rate
            for stream in range(streams):
                if (time := clock(true, stream)) is not None:
                    now = max(now, EPOCH + true + 1 / rate + delay(true))
                    key = bool(stream % 2) or number % max(rate, 1) == 0
                    yield Packet(stream, true, round(time * hz), round(time * hz), round(hz / rate), key)

    live = LiveClock(lambda _: None, now=lambda: now, **options)
    ticks = {n: ("audio" if n % 2 else "video", Fraction(1, hz)) for n in range(streams)}
    for packet in live.retimed(packets(), ticks):
        found[packet.stream_index].append((packet.true, packet.pts / hz))
        if shift is None and packet.true >= 1:
            first = Fraction(round(found[0][0][1] * hz), hz)
            shift = float(live.anchor(first, Fraction(rate)) - first - EPOCH)
    for frames in found:
        assert all(earlier < later for (_, earlier), (_, later) in pairwise(frames))
    return [[(true, time + shift) for true, time in frames] for frames in found]


def worst(frames, since=0):
    return max(abs(time - true) for true, time in frames if true >= since)


def assert_in_sync(video, audio, within=0.001):
    sound = dict(audio)
    assert max(abs(time - sound[true]) for true, time in video if true in sound) <= within


@pytest.mark.parametrize("jumping", [(0, 1), (0,), (1,)])
@pytest.mark.parametrize("jump", [5 * HOURS, 3])
def test_a_jump_ahead_leaves_every_frame_at_the_wall_clock(jump, jumping):
    tracks = placed(20, lambda true, stream: true + jump * (true >= 10.2 and stream in jumping))
    assert max(map(worst, tracks)) < 0.05
    assert_in_sync(*tracks)


@pytest.mark.parametrize("silence", [0, 40])
@pytest.mark.parametrize("jump", [-5 * HOURS, -50, 5 * HOURS])
def test_an_encoder_that_restarts_comes_back_at_the_wall_clock(jump, silence):
    def clock(true, _):
        return None if 10 <= true < 10 + silence else 6 * HOURS + true + jump * (true >= 10)

    video, audio = placed(20 + silence, clock)
    assert worst(video) < (0.15 if silence else 1.05)
    assert_in_sync(video, audio)


def test_a_short_clip_that_loops_does_not_run_into_the_future():
    assert worst(placed(200, lambda true, _: round(true * 25) % 50 / 25)[0]) < 1.05


@pytest.mark.parametrize("error", [-5 * HOURS, -0.7, -0.041, 0.041, 0.3, 0.8, 5 * HOURS])
@pytest.mark.parametrize("odd", [5, 5.2])
def test_one_odd_timestamp_moves_no_other_frame(odd, error):
    video, audio = placed(10, lambda true, stream: 6 * HOURS + true + error * ((true, stream) == (odd, 0)))
    assert len(video) == 250
    assert worst([frame for frame in video if frame[0] != odd] + audio) < 0.001


@pytest.mark.parametrize(("bits", "hz"), [(33, 90_000), (32, 1000), (31, 1000)])
def test_a_wrap_leaves_no_mark(bits, hz):
    wrap = 2**bits / hz
    assert max(map(worst, placed(10, lambda true, _: (wrap - 5.1 + true) % wrap, hz=hz))) < 0.002


def test_programmes_ten_hours_apart_both_start_now_and_each_is_steered():
    tracks = placed(600, lambda true, n: true * 1.002 + 10 * HOURS if n > 1 else true, rate=2, streams=4)
    assert max(map(worst, tracks)) < 0.3
    assert_in_sync(*tracks[2:])


@pytest.mark.parametrize(
    ("drift", "seconds", "rate", "within"),
    [(1e-4, 6 * HOURS, 1, 0.25), (-1e-4, 6 * HOURS, 1, 0.25), (0.05, 200, 25, 1), (-0.05, 200, 25, 1)],
)
def test_drift_is_slewed_away_with_no_gap(drift, seconds, rate, within):
    jitter = random.Random(1)
    video, audio = placed(
        seconds, lambda true, _: true * (1 + drift), rate, delay=lambda _: jitter.random() * 0.05
    )
    assert worst(video) < within < abs(drift) * seconds / 4
    assert max(later - earlier for (_, earlier), (_, later) in pairwise(video)) < 1.07 / rate
    assert_in_sync(video, audio, 0.01)


def test_a_clock_that_stood_still_in_an_outage_catches_up():
    video, audio = placed(60, lambda true, _: true if true < 10 else None if true < 40 else true - 30)
    assert worst(video, since=47) < 0.1
    assert_in_sync(video, audio)


def test_a_camera_that_sends_half_its_stated_rate_stays_near_the_wall_clock():
    assert worst(placed(300, lambda true, _: true / 2)[0]) < 12


@pytest.mark.parametrize(
    "delay",
    [
        pytest.param(lambda true: max(30 - true, 0) if true >= 10 else 0, id="a stall"),
        pytest.param(lambda true: max(15 - true / 2, 0) if true >= 10 else 0, id="slow to catch up"),
        pytest.param(lambda true: 6 - true % 6 if true >= 6 else 0, id="bursts"),
    ],
)
def test_delay_on_the_way_moves_nothing(delay):
    assert worst(placed(90, lambda true, _: true, delay=delay)[0]) < 0.05


def test_what_a_server_had_buffered_is_placed_in_the_past():
    assert worst(placed(30, lambda true, _: true, delay=lambda true: max(18 - true, 0), settle=0.5)[0]) < 0.05


def test_a_file_keeps_its_own_clock_and_its_short_holes():
    video, _ = placed(300, lambda true, _: None if 50 < true < 58 else true, delay=lambda true: -0.8 * true)
    assert worst([(true, time - video[0][1]) for true, time in video]) < 0.001


def test_nothing_is_placed_before_what_was_recorded_earlier():
    video, _ = placed(900, lambda true, _: true, rate=5, not_before=(EPOCH + 3) * 10**9)
    assert 3 <= video[0][1] <= 3.2
    assert worst(video, since=800) < 0.15


def piped(client, tmp_path, data):
    """The extent of each track, in seconds from now, and its frames."""
    os.mkfifo(feed := tmp_path / "feed")
    threading.Thread(target=feed.write_bytes, args=[data], daemon=True).start()
    before = Timestamp.now().ns
    result = ingest_media(client, feed)
    assert result.problems == []
    for track in result.flow.tracks():
        start, end = track.summary().timerange.bounds_ns()
        assert before - 3e9 < start < end < Timestamp.now().ns + 8e9
    return [track.frame_count() for track in result.flow.tracks()]


def shifted(clip, tmp_path, seconds, *options):
    ffmpeg("-i", clip("h264.mp4"), "-c", "copy", "-output_ts_offset", seconds, *options, tmp_path / "b.ts")
    return (tmp_path / "b.ts").read_bytes()


def test_ingest_from_a_pipe_goes_on_at_the_wall_clock_after_a_jump(client, clip, tmp_path):
    data = clip("h264.ts").read_bytes() + shifted(clip, tmp_path, 5 * HOURS)
    assert piped(client, tmp_path, data) == [180, 284]


def test_ingest_from_a_pipe_starts_two_programmes_now(client, clip, tmp_path):
    other = ["-mpegts_start_pid", 0x200, "-mpegts_pmt_start_pid", 0x1100, "-mpegts_service_id", 2]
    feeds = clip("h264.ts").read_bytes(), shifted(clip, tmp_path, 10 * HOURS, *other)
    packets = [[data[at : at + 188] for at in range(0, len(data), 188)] for data in feeds]
    data = b"".join(a + b for a, b in zip(*packets, strict=True))
    assert piped(client, tmp_path, data) == [90, 142, 90, 142]
