"""Exports of ranges, clips and joins."""

import av
import numpy
import pytest

from framewell import FrameNotFound, TimeRange, Timestamp
from framewell.media.export import export_media
from tests.media.clips import ffmpeg, framemd5, hashes, probe, sound


def frames_range(flow, first, stop):
    shown = [info for info in flow.tracks()[0].frames() if not info.discard]
    return TimeRange(shown[first].timestamp, shown[stop - 1].timestamp + shown[stop - 1].duration)


def lag(part, whole):
    """At which sample of `whole` a stretch from inside `part` matches best, less its place in `part`."""
    needle, hay = numpy.asarray(part, float)[2400:7200], numpy.asarray(whole, float)
    size = 1 << 18
    match = numpy.fft.irfft(numpy.fft.rfft(hay, size) * numpy.fft.rfft(needle, size).conj())
    return int(match.argmax()) - 2400


@pytest.mark.parametrize(
    ("name", "first", "stop"),
    [
        ("h264.mp4", 17, 67),
        ("h264.mp4", 30, 31),
        ("h264.ts", 35, 50),
        ("h264.mkv", 41, 78),
        ("cut.mp4", 3, 26),
        ("open-gop.mp4", 58, 71),
        ("open-gop.mp4", 24, 59),
        ("hevc.mp4", 59, 79),
        ("mpeg2.mxf", 59, 74),
        ("vp9.webm", 10, 40),
        ("vfr.mp4", 15, 25),
        ("prores.mov", 10, 70),
    ],
)
def test_a_range_and_a_clip_show_exactly_their_frames(name, first, stop, clip, stored, tmp_path):
    flow = stored(name)
    wanted = frames_range(flow, first, stop)
    suffix = ".mov" if name.endswith((".mov", ".mxf")) else ".mp4"
    assert export_media(flow, tmp_path / f"range{suffix}", timerange=wanted) == stop - first
    cut = flow.clip(wanted)
    flow.tracks()[0].destroy()
    export_media(cut, tmp_path / f"clip{suffix}")
    expected = hashes(clip(name))[0][first:stop]
    assert hashes(tmp_path / f"range{suffix}")[0] == expected
    assert hashes(tmp_path / f"clip{suffix}")[0] == expected


@pytest.mark.parametrize(
    ("name", "suffix"), [("h264.mp4", ".mp4"), ("hevc.mp4", ".mov"), ("mpeg2.mxf", ".mov")]
)
@pytest.mark.parametrize("through_a_clip", [False, True])
def test_a_ranges_sound_is_in_sync_to_the_sample(name, suffix, through_a_clip, clip, stored, tmp_path):
    flow, out = stored(name), tmp_path / f"out{suffix}"
    wanted = frames_range(flow, 35, 65)
    if through_a_clip:
        export_media(flow.clip(wanted), out)
    else:
        export_media(flow, out, timerange=wanted)
    assert lag(sound(out), sound(clip(name))) == 35 * 48000 * 1001 // 30000
    video, audio = probe(out, "stream=start_time,duration")["streams"][:2]
    assert [(track["start_time"], track["duration"]) for track in (video, audio)] == [
        ("0.000000", "1.001000")
    ] * 2


def test_av1_hides_its_pre_roll_too(clip, stored, tmp_path):
    """PyAV is the judge: before version 6, FFmpeg's AV1 decoder shows what an edit list hides."""
    flow = stored("av1.mkv")
    export_media(flow, tmp_path / "out.mp4", timerange=frames_range(flow, 20, 33))
    with av.open(tmp_path / "out.mp4") as out, av.open(clip("av1.mkv")) as source:
        ours, theirs = ([p.to_ndarray().tobytes() for p in file.decode()] for file in (out, source))
    assert ours == theirs[20:33]


def test_a_range_gets_its_own_timecode(stored, tmp_path, framewell):
    flow = stored("prores.mov", start=Timestamp("100:0"))
    framewell("export", flow.id, tmp_path / "out.mov", "--timecode", "01:00:01:00-01:00:01:09")
    video = probe(tmp_path / "out.mov", "stream_tags=timecode")["streams"][0]
    assert video["tags"]["timecode"] == "01:00:01;00"


def test_a_hole_in_a_gop_stays_a_hole(clip, stored, tmp_path):
    flow = stored("h264.mp4")
    video = flow.tracks()[0]
    video.delete(frames_range(flow, 25, 40))
    export_media(video, tmp_path / "out.mp4")
    source, [ours] = hashes(clip("h264.mp4"))[0], framemd5(tmp_path / "out.mp4")
    assert [md5 for *_, md5 in ours] == source[:25] + source[40:]
    assert abs(ours[25][0] - 40) <= 2  # FFmpeg misplaces a later edit by its B-frames' delay


def test_a_join_of_unlike_encodings_decodes_each_part(clip, stored, tmp_path):
    first, second = stored("h264.mp4"), stored("other.mp4")
    joined = first.clip(frames_range(first, 5, 41))
    joined.append(second, frames_range(second, 37, 70))
    expected = hashes(clip("h264.mp4"))[0][5:41] + hashes(clip("other.mp4"))[0][37:70]
    assert export_media(joined, tmp_path / "out.mp4") == len(expected)
    assert hashes(tmp_path / "out.mp4")[0] == expected


def test_whole_flows_joined_keep_their_sound_in_sync(clip, stored, tmp_path):
    joined = stored("h264.mp4").clip()
    joined.append(stored("h264.mp4"))
    export_media(joined, tmp_path / "out.mp4")
    assert hashes(tmp_path / "out.mp4")[0] == 2 * hashes(clip("h264.mp4"))[0]
    packets = probe(tmp_path / "out.mp4", "packet=stream_index,pts_time,flags")["packets"]
    shown = [packet for packet in packets if "D" not in packet["flags"]]
    video, audio = ([float(p["pts_time"]) for p in shown if p["stream_index"] == n] for n in (0, 1))
    assert (len(video), len(audio)) == (180, 282)
    assert video[90] == pytest.approx(audio[141], abs=1e-4)


def test_a_gap_in_pcm_becomes_silence(clip, stored, tmp_path):
    flow = stored("sound.wav")
    flow.delete("[1:0_2:0)")
    export_media(flow, tmp_path / "out.wav")
    ours, theirs = sound(tmp_path / "out.wav"), sound(clip("sound.wav"))
    assert not any(ours[2 * 50_000 : 2 * 80_000])
    assert ours[2 * 88_200 :] == theirs[2 * 88_200 :]


def test_a_source_with_several_edits_shows_what_they_show(clip, stored, tmp_path):
    flow = stored("h264.mp4").tracks()[0]
    joined = flow.clip(frames_range(flow, 40, 71))
    joined.append(flow, frames_range(flow, 7, 20))
    export_media(joined, tmp_path / "edited.mp4")
    export_media(stored(tmp_path / "edited.mp4"), tmp_path / "again.mp4")
    source = hashes(clip("h264.mp4"))[0]
    assert hashes(tmp_path / "again.mp4")[0] == source[40:71] + source[7:20]


@pytest.mark.parametrize(
    ("name", "first", "stop"), [("h264.ts", 30, 60), ("mpeg2.mxf", 15, 46), ("vp9.webm", 30, 44)]
)
def test_other_containers_take_a_range_from_a_keyframe(name, first, stop, clip, stored, tmp_path):
    flow = stored(name)
    export_media(flow, tmp_path / name, timerange=frames_range(flow, first, stop))
    assert hashes(tmp_path / name)[0] == hashes(clip(name))[0][first:stop]


def test_refusals_name_the_cure_and_leave_no_file(stored, tmp_path, framewell):
    prores, h264 = stored("prores.mov").id, stored("h264.mp4").id
    for suffix in (".mp4", ".ts", ".webm"):
        message = framewell.fails("export", prores, tmp_path / f"out{suffix}")
        assert "cannot hold prores" in message
        assert "Export to .mov or .mkv" in message
    assert "Export to .mp4 or .mov" in framewell.fails("export", h264, tmp_path / "out.ts", "--frames", "5-9")
    assert "Export to .mp4" in framewell.fails("export", h264, tmp_path / "out.xyz")
    assert "no frames in" in framewell.fails("export", h264, tmp_path / "out.mp4", "--timerange", "[9:0_")
    assert "does not exist" in framewell.fails("export", h264, tmp_path / "absent/out.mp4")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine.mp4").write_text("mine")
    assert "--force" in framewell.fails("export", h264, tmp_path / "mine.mp4")
    assert (tmp_path / "mine.mp4").read_text() == "mine"
    assert "Exported 90 frames" in framewell("export", h264, tmp_path / "mine.mp4", "--force").stdout


def test_a_muxers_own_refusal_names_another_container(stored, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=r=44100:d=0.2", tmp_path / "in.wav")
    with pytest.raises(ValueError, match=r"Export to \.mov or \.mkv"):
        export_media(stored(tmp_path / "in.wav"), tmp_path / "out.mxf")
    with pytest.raises(FrameNotFound):
        export_media(stored(tmp_path / "in.wav"), tmp_path / "out.wav", timerange="()")


def test_a_multi_flow_without_its_sound_is_exported_and_says_so(stored, framewell, tmp_path):
    flow = stored("h264.mp4")
    pictures, audio = flow.tracks()
    audio.destroy()
    assert framewell("export", flow.id, tmp_path / "out.mp4").stderr.count(f"Track {audio.id}") == 1
    with av.open(tmp_path / "out.mp4") as file:
        assert [(stream.type, stream.frames) for stream in file.streams] == [
            ("video", pictures.frame_count())
        ]
