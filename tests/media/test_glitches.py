"""One odd timestamp is not a new timeline. ffprobe gives the right times, from the file before the glitch."""

from fractions import Fraction

import av
import pytest

from framewell.media.ingest.demux import Demuxer
from framewell.media.ingest.live_clock import LiveClock
from framewell.media.ingest.pipe import Pipe
from tests.media.clips import probe

SOURCES = "-f lavfi -i testsrc2=s=64x48:r=25:d=3 -f lavfi -i sine=r=48000:d=3"
RECIPES = {
    "plain.ts": f"{SOURCES} -c:v libx264 -preset veryfast -g 25 -bf 0 -c:a aac -output_ts_offset 20000",
    "reordered.ts": f"{SOURCES} -c:v libx264 -preset veryfast -g 25 -c:a mp2 -output_ts_offset 20000",
    "mpeg2.ts": f"{SOURCES} -c:v mpeg2video -g 12 -bf 2 -c:a ac3 -output_ts_offset 20000",
    "plain.mkv": "-i {plain.ts} -c copy -output_ts_offset 100",
    "reordered.mkv": "-i {reordered.ts} -c copy -output_ts_offset 100",
}
VIDEO, SOUND = 0, 1


def shifted(path, track, numbers, milliseconds, also_dts=False):
    """The file's bytes, with the timestamps of some of a track's packets moved."""
    data = bytearray(path.read_bytes())
    with av.open(path) as container:
        packets = container.demux(container.streams[track])
        positions = [packet.pos for packet in packets if packet.size and packet.pos is not None]
    for at in positions[numbers]:
        if path.suffix == ".mkv":
            time = int.from_bytes(data[at + 1 : at + 3], signed=True) + milliseconds
            data[at + 1 : at + 3] = time.to_bytes(2, signed=True)
            continue
        header = data.index(b"\0\0\1", at + 4 + (1 + data[at + 4] if data[at + 3] & 0x20 else 0))
        for field in (header + 9, header + 14)[: 2 if also_dts and data[header + 7] & 0x40 else 1]:
            old = int.from_bytes(data[field : field + 5])
            time = (
                (old >> 33 & 7) << 30 | (old >> 17 & 0x7FFF) << 15 | old >> 1 & 0x7FFF
            ) + 90 * milliseconds
            bits = (time >> 30) << 33 | (time >> 15 & 0x7FFF) << 17 | (time & 0x7FFF) << 1
            data[field : field + 5] = (old & 0xF100010001 | bits).to_bytes(5)
    return data


def stored_times(origin, live_clock=None):
    """Each track's times in seconds, in decode order, and what the ingest said."""
    notes, times = [], ([], [])
    demuxer = Demuxer(origin, "it", None, notes.append, live_clock)
    with demuxer.container:
        for track, cut in demuxer.cuts(lambda _: None):
            assert len(cut.placed()) == len(cut.samples)
            assert all(0 <= sample.pts - sample.dts < track.timescale for sample in cut.samples)
            times[track.stream.index].extend(Fraction(s.pts, track.timescale) for s in cut.samples)
    assert demuxer.problems == []
    return times, notes


def true_times(path):
    packets = probe(path, "packet=stream_index,pts_time")["packets"]
    return [[Fraction(p["pts_time"]) for p in packets if p["stream_index"] == track] for track in (0, 1)]


def misplaced(times, right):
    pairs = (zip(*track, strict=True) for track in zip(times, right, strict=True))
    return [[n for n, (a, b) in enumerate(track) if abs(a - b) > Fraction(1, 400)] for track in pairs]


@pytest.mark.parametrize("name", RECIPES)
def test_every_other_frame_keeps_its_time(name, clip, tmp_path):
    source, path = clip(name, RECIPES), tmp_path / name
    right = true_times(source)
    assert stored_times(source)[1] == []
    far = 5 * 3600_000 if name.endswith(".ts") else 20_000
    wrong = {}
    for track, numbers in ((VIDEO, (1, 25, 26, 27, 28)), (SOUND, (5,))):
        for number in numbers:
            for size in (-far, -700, -41, 40, far):
                path.write_bytes(shifted(source, track, slice(number, number + 1), size, number % 2))
                found = misplaced(stored_times(path)[0], right)
                if found != [[], []]:
                    wrong[track, number, size] = found
    assert wrong == {}


@pytest.mark.parametrize("name", ["plain.ts", "reordered.ts"])
def test_a_glitch_at_either_end_or_of_several_packets_is_corrected_too(name, clip, tmp_path):
    source, path = clip(name, RECIPES), tmp_path / name
    right, wrong = true_times(source), {}
    for track in (VIDEO, SOUND):
        for numbers in (slice(0, 1), slice(-1, None), slice(4, 12 if track == VIDEO else 6)):
            for size in (-3600_000, 3600_000):
                path.write_bytes(shifted(source, track, numbers, size, also_dts=True))
                times, notes = stored_times(path)
                if misplaced(times, right) != [[], []] or "corrected" not in notes[0]:
                    wrong[track, numbers.start, size] = misplaced(times, right), notes
    assert wrong == {}


@pytest.mark.parametrize("name", ["plain.ts", "reordered.ts"])
def test_a_lasting_small_step_back_of_one_track_keeps_sync(name, clip, tmp_path):
    source, path = clip(name, RECIPES), tmp_path / name
    path.write_bytes(shifted(source, VIDEO, slice(50, None), -100, also_dts=True))
    video, sound = misplaced(stored_times(path)[0], true_times(path))
    assert (0 < len(video) <= 2, sound) == (True, [])


@pytest.mark.parametrize("name", ["plain.ts", "reordered.ts"])
def test_a_glitch_in_a_pipe_is_corrected_too(name, clip, tmp_path):
    source, path = clip(name, RECIPES), tmp_path / name
    right, wrong = true_times(source), {}
    for track, number in ((VIDEO, 26), (SOUND, 5)):
        for size in (-3600_000, -41, 700, 3600_000):
            path.write_bytes(shifted(source, track, slice(number, number + 1), size))
            with path.open("rb") as file:
                times, _ = stored_times(Pipe(file.fileno()), LiveClock(print))
            if misplaced(times, right) != [[], []]:
                wrong[track, size] = misplaced(times, right)
    assert wrong == {}


def test_a_real_hole_stays(clip, tmp_path):
    source, path = clip("plain.ts", RECIPES), tmp_path / "hole.ts"
    path.write_bytes(shifted(source, VIDEO, slice(50, None), 3000))
    times, notes = stored_times(path)
    assert (misplaced(times, true_times(path)), notes) == ([[], []], [])


def test_the_command_says_what_it_corrected(clip, client, framewell, tmp_path):
    source, path = clip("plain.ts", RECIPES), tmp_path / "early.ts"
    path.write_bytes(shifted(source, VIDEO, slice(60, 61), -41))
    assert "corrected 1 timestamp" in framewell("ingest", path, "--verify").stderr
    tracks = client.flow(framewell.json("ingest", path)["id"]).tracks()
    times = [[Fraction(info.timestamp.ns, 10**9) for info in track.frames()] for track in tracks]
    assert misplaced(times, true_times(source)) == [[], []]
