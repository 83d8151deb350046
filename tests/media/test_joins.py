"""Joins by `append`: pictures at a constant rate, and sound that stays with them."""

import functools
from fractions import Fraction

import numpy
import pytest

from framewell import BadRequest, Client, TimeRange, Timestamp, Unavailable, WriteFailed
from framewell.media.export import export_media
from tests.media.clips import ffmpeg, hashes, probe, sound

EVENTS = [(7, 27), (50, 65), (3, 4), (0, 39), (31, 56)]
NTSC = "30000/1001"


@pytest.fixture(scope="session")
def movie(tmp_path_factory):
    """Three seconds in which no two pictures, and no two stretches of sound, are alike."""
    folder = tmp_path_factory.mktemp("movies")

    @functools.cache
    def make(rate, audio="pcm_s16le", suffix="mov", seconds=3, more=""):
        path = folder / f"{len(list(folder.iterdir()))}.{suffix}"
        inputs = f"-f lavfi -i testsrc2=s=64x32:r={rate}:d=3 -f lavfi -i anoisesrc=d={seconds}:seed=1:a=0.3"
        ffmpeg(*f"{inputs} -c:v prores -c:a {audio} {more}".split(), path)
        return path

    return make


def frames(flow, first, stop):
    times = [info for info in flow.tracks()[0].frames() if not info.discard]
    return TimeRange(times[first].timestamp, times[stop - 1].timestamp + times[stop - 1].duration)


def join(flow, events):
    joined = flow.clip(frames(flow, *events[0]))
    for event in events[1:]:
        joined.append(flow, frames(flow, *event))
    return joined


def sample(number, rate):
    return round(number * 48000 / Fraction(rate))


def lag(ours, at, theirs, near):
    """By how many samples `ours` at `at` is later than `theirs` at `near`."""
    needle = numpy.asarray(ours[at : at + 4000], float)
    hay = numpy.asarray(theirs[near - 3000 : near + 7000], float)
    match = numpy.correlate(hay, needle)
    assert match.max() > 0.5 * needle @ needle > 0
    return 3000 - int(match.argmax())


def assert_constant_rate(path, rate, count):
    video, audio = probe(path, "stream=duration,avg_frame_rate,nb_frames,start_time")["streams"][:2]
    assert (Fraction(video["avg_frame_rate"]), int(video["nb_frames"])) == (Fraction(rate), count)
    for track in (video, audio):
        assert float(track["start_time"]) == 0
        assert float(track["duration"]) == pytest.approx(count / Fraction(rate), abs=3e-5)


@pytest.mark.parametrize(("rate", "suffix"), [(25, "mov"), (NTSC, "mov"), ("24000/1001", "mxf"), (25, "mkv")])
def test_pcm_is_joined_to_the_sample(rate, suffix, movie, stored, tmp_path):
    source = movie(rate, suffix=suffix)
    joined = join(stored(source), EVENTS)
    export_media(joined, tmp_path / "out.mov")
    assert_constant_rate(tmp_path / "out.mov", rate, 100)
    pictures, whole = hashes(source)[0], sound(source)
    assert hashes(tmp_path / "out.mov")[0] == [md5 for a, b in EVENTS for md5 in pictures[a:b]]
    # The clip keeps its times, so lengths are counted from its first frame's number.
    expected, number = [], EVENTS[0][0]
    for first, stop in EVENTS:
        length = sample(number + stop - first, rate) - sample(number, rate)
        expected += whole[sample(first, rate) :][:length]
        number += stop - first
    assert list(sound(tmp_path / "out.mov")) == expected
    stored_sound = b"".join(frame.data for frame in joined.tracks()[1].read())
    assert stored_sound.endswith(numpy.array(expected, "<i2").tobytes())


@pytest.mark.parametrize(
    ("rate", "codec", "suffix"),
    [(25, "aac", "mov"), (NTSC, "aac", "mov"), (25, "ac3", "mov"), (25, "libopus", "mkv")],
)
def test_compressed_sound_keeps_the_length_and_never_drifts(rate, codec, suffix, movie, stored, tmp_path):
    source, events, out = movie(rate, codec, suffix), 3 * EVENTS, tmp_path / f"out.{suffix}"
    flow = stored(source)
    joined = join(flow, events)
    export_media(joined, out)
    if suffix == "mov":
        assert_constant_rate(out, rate, 300)
    ours, theirs, number = sound(out), sound(source), 0
    half_a_frame = (1536 if codec == "ac3" else 1024) // 2 + 48
    for first, stop in events:
        if stop - first > 10:
            assert abs(lag(ours, sample(number + 5, rate), theirs, sample(first + 5, rate))) <= half_a_frame
        number += stop - first
    assert {info.object_id for info in joined.tracks()[1].frames()} <= {
        info.object_id for info in flow.tracks()[1].frames()
    }


def test_pictures_timed_in_milliseconds_stay_on_their_grid(movie, stored):
    flow = stored(movie(NTSC, suffix="mkv"))
    video = join(flow, [(n, n + 1) for n in range(1, 40, 3)]).tracks()[0]
    starts = [info.timestamp.ns for info in video.frames()]
    assert starts == pytest.approx([video.timestamp_of(n).ns for n in range(1, 14)], abs=1_000_000)


def test_sound_alone_is_cut_at_the_times_given(clip, stored, tmp_path):
    flow, whole = stored("sound.wav"), sound(clip("sound.wav"))
    joined = flow.clip()
    assert str(joined.append(flow, "[0:500000000_0:510000000)")) == "[3:0_3:10000000)"
    joined.append(flow, "[1:0_2:0)")
    export_media(joined, tmp_path / "out.wav")
    assert list(sound(tmp_path / "out.wav")) == [*whole, *whole[44100:44982], *whole[88200:176400]]


@pytest.mark.parametrize(("seconds", "second_part"), [(3.01, 75), (3.5, 88)])
def test_a_flows_own_sound_is_never_cut_off(seconds, second_part, movie, stored, tmp_path):
    flow, other = stored(movie(25, seconds=seconds)), stored(movie(25))
    flow.append(other)
    assert flow.tracks()[0].nth(75).timestamp == Timestamp.from_ns(second_part * 40_000_000)
    export_media(flow, tmp_path / "out.mov")
    ours, old = sound(tmp_path / "out.mov"), sound(movie(25, seconds=seconds))
    assert ours[: len(old)] == old
    assert ours[sample(second_part + 1, 25) :] == sound(movie(25))[1920:]


@pytest.mark.parametrize("step", ["/segments", "/references"])
def test_a_join_that_fails_at_a_cut_is_completed_by_the_same_call(step, movie, stored, relay, tmp_path):
    flow = stored(movie(25))
    joined, wanted = flow.clip(frames(flow, 7, 27)), frames(flow, 50, 65)
    relay.answer(f"{joined.tracks()[1].id}{step}", 503)
    with pytest.raises((Unavailable, WriteFailed)):
        Client(relay.url, retry_for=0).flow(joined.id).append(flow, wanted)
    joined.append(flow, wanted)
    export_media(joined, tmp_path / "out.mov")
    whole = sound(movie(25))
    assert list(sound(tmp_path / "out.mov")) == [*whole[7 * 1920 : 27 * 1920], *whole[50 * 1920 : 65 * 1920]]


def test_a_token_that_may_not_delete_still_joins_in_sync(movie, stored, relay, tmp_path):
    flow = stored(movie(25))
    joined = flow.clip(frames(flow, 7, 27))
    relay.answer(f"DELETE /flows/{joined.tracks()[1].id}/frames", 403)
    Client(relay.url).flow(joined.id).append(flow, frames(flow, 50, 65))
    assert joined.history() == []
    export_media(joined, tmp_path / "out.mov")
    assert_constant_rate(tmp_path / "out.mov", 25, 35)
    assert sound(tmp_path / "out.mov")[21 * 1920 :] == sound(movie(25))[51 * 1920 : 65 * 1920]


def test_pcm_of_another_depth_is_not_joined(movie, stored):
    with pytest.raises(BadRequest, match="encoding is pcm_s24le, not pcm_s16le"):
        stored(movie(25)).clip().append(stored(movie(25, "pcm_s24le")))


def test_a_clips_tracks_have_distinct_labels(movie, stored):
    flow = stored(movie(25, more="-map 0 -map 1 -map 1"))
    labels = [track.label for track in flow.clip("[1:0_2:0)", label="cut").tracks()]
    assert labels == ["cut (video)", "cut (audio 1)", "cut (audio 2)"]
