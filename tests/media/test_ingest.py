"""The command, and the inputs that are awkward or bad."""

import json
import random
import subprocess
import sys
from fractions import Fraction
from itertools import pairwise

import pytest

from framewell import Client, Timestamp
from framewell.media.export import export_media
from framewell.media.ingest import cutter, demux, ingest_media
from framewell.media.ingest.clock import TransportClock
from tests.cli.running import Command
from tests.media.clips import VIDEO, ffmpeg, framemd5, hashes, probe
from tests.servers import Service


@pytest.fixture(scope="module")
def empty_service():
    with Service() as service:
        yield service


def gaps(flow):
    frames = list(flow.frames())
    steps = (later.timestamp.ns - (info.timestamp + info.duration).ns for info, later in pairwise(frames))
    return [step / 1e9 for step in steps if step]


def test_json_lists_each_track_and_the_label_names_the_whole(clip, client, framewell, tmp_path):
    label = f"<b>{tmp_path.name} %d"
    report = framewell.json("ingest", clip("h264.mp4"), "--label", label, "--start", "10:7")
    assert [(f["format"][-5:], f["frames"]) for f in report["flows"]] == [("video", 90), ("audio", 142)]
    assert report["flows"][0]["timerange"] == "[10:7_13:3000007)"
    assert [flow.id for flow in client.flows(label=label)] == [report["id"]]
    out = tmp_path / "a:b 100%d.mp4"
    framewell("export", label, out)
    assert framemd5(f"file:{out}") == framemd5(clip("h264.mp4"))


def test_pre_roll_is_kept_below_zero(stored):
    video, audio = (list(track.frames("_0:0)")) for track in stored("cut.mp4").tracks())
    assert [info.discard for info in video] == [True] * 15
    assert (str(audio[0].timestamp), audio[0].discard) == ("-0:521333334", True)


def test_a_variable_rate_keeps_each_frames_time(clip, stored):
    ticks = sorted(packet["pts"] for packet in probe(clip("vfr.mp4"), "packet=pts")["packets"])
    flow = stored("vfr.mp4")
    assert [info.timestamp.ns for info in flow.frames()] == [tick * 10**9 // 30000 for tick in ticks]
    assert gaps(flow) == []


@pytest.mark.parametrize("name", ["wrap.ts", "h264.mkv", "sample.mkv"])
def test_a_wrapping_or_coarse_clock_leaves_no_gap(name, stored):
    assert [gaps(track) for track in stored(name).tracks()] == [[], []]


def test_a_glitch_in_a_transport_stream_keeps_the_rate_and_a_varying_one_does_not(clip, stored, tmp_path):
    for name, moved in (("glitch.ts", r"gte(N\,40)"), ("varying.ts", r"mod(N\,2)")):
        ffmpeg(
            "-i",
            clip("late-vfr.mp4"),
            "-t",
            2,
            "-c",
            "copy",
            "-bsf:v",
            f"setts=ts=TS+400*{moved}",
            tmp_path / name,
        )
    assert stored(tmp_path / "glitch.ts").rate == Fraction(30000, 1001)
    assert stored(tmp_path / "varying.ts").metadata["essence_parameters"]["vfr"] is True


def test_the_clock_wraps_again_and_again_and_still_sees_a_restart():
    restarts = []
    clock = TransportClock(False, None, restarts.append)
    times = range(0, 3 << 33, 90_000 * 500)
    assert [clock.place(0, (t + 6000) % (1 << 33), t % (1 << 33), "video") for t in times] == [
        (t + 6000, t) for t in times
    ]
    assert clock.place(0, 1 << 31, 1 << 31, "video")[1] == times[-1] + 90_000
    assert restarts == [1.0]


def test_a_restarted_encoder_leaves_a_gap_and_keeps_sync(clip, client, framewell, tmp_path):
    (tmp_path / "twice.ts").write_bytes(clip("h264.ts").read_bytes() + clip("h264.ts").read_bytes())
    result = framewell("ingest", tmp_path / "twice.ts", "--json")
    assert "began again" in result.stderr
    flow = client.flow(json.loads(result.stdout)["id"])
    video, audio = (list(track.frames()) for track in flow.tracks())
    assert (len(video), len(audio)) == (180, 284)
    assert len(gaps(flow.tracks()[0])) == 1
    lead = [video[v].timestamp.ns - audio[a].timestamp.ns for v, a in ((0, 0), (90, 142))]
    assert abs(lead[0] - lead[1]) <= 1
    for out in (tmp_path / "out.mp4", tmp_path / "out.ts"):
        export_media(flow, out)
        assert hashes(out)[0] == 2 * hashes(clip("h264.ts"))[0]


def test_a_restart_with_other_sound_is_decodable_part_by_part(clip, stored, tmp_path):
    ffmpeg("-i", clip("h264.mp4"), "-c:v", "copy", "-c:a", "aac", "-ar", 32000, tmp_path / "second.ts")
    (tmp_path / "both.ts").write_bytes(clip("h264.ts").read_bytes() + (tmp_path / "second.ts").read_bytes())
    flow = stored(tmp_path / "both.ts")
    with pytest.raises(ValueError, match="Export the parts"):
        export_media(flow, tmp_path / "out.ts")
    export_media(flow, tmp_path / "out.ts", timerange="[5:0_")
    assert hashes(tmp_path / "out.ts") == hashes(tmp_path / "second.ts")


def test_scte35_packets_that_share_a_time_are_all_kept(stored, framewell, tmp_path):
    flow = stored("sample_scte35.ts")
    cues = list(flow.tracks()[2].read())
    assert [(str(cue.timestamp), cue.data[0]) for cue in cues] == [(f"0:70000000{n}", 0xFC) for n in range(3)]
    assert "x-scte_35" in framewell("export", flow.id, tmp_path / "out.ts").stderr


def test_a_raw_stream_needs_a_rate(clip, client, framewell, tmp_path):
    assert "--rate" in framewell.fails("ingest", clip("raw.h264"))
    assert "Leave out --rate" in framewell.fails("ingest", clip("h264.mp4"), "--rate", 25)
    flow = client.flow(framewell.json("ingest", clip("raw.h264"), "--rate", 25)["id"])
    assert (flow.rate, str(flow.summary().timerange)) == (25, "[0:0_3:600000000)")
    export_media(flow, tmp_path / "out.mp4")
    assert framemd5(tmp_path / "out.mp4")[0] == framemd5(clip("h264.mp4"))[0]


def test_a_feed_joined_mid_gop_starts_at_a_keyframe(clip, framewell, tmp_path):
    (tmp_path / "late.ts").write_bytes(clip("h264.ts").read_bytes()[188 * 70 :])
    result = framewell("ingest", tmp_path / "late.ts", "--json")
    assert "before the first keyframe" in result.stderr
    assert json.loads(result.stdout)["flows"][0]["frames"] == 60


def test_a_gop_too_long_for_memory_is_cut_and_still_decodes(clip, stored, tmp_path, monkeypatch):
    monkeypatch.setattr(cutter, "_MOST_SAMPLES", 8)
    flow = stored("h264.mp4")
    assert len({info.object_id for info in flow.tracks()[0].frames()}) > 6
    export_media(flow, tmp_path / "out.mp4")
    assert framemd5(tmp_path / "out.mp4") == framemd5(clip("h264.mp4"))


def test_tracks_that_cannot_be_kept_are_named(clip, framewell):
    assert "Track 2 (data, Core Media Metadata)" in framewell("ingest", clip("dolbyVision-hdr.MOV")).stderr
    result = framewell.run("ingest", clip("vp8.webm"), "--json")
    assert result.exit_code == 1
    assert "Track 0 (video, vp8)" in result.stderr
    assert [flow["format"][-5:] for flow in json.loads(result.stdout)["flows"]] == ["audio"]


def test_a_track_that_begins_after_the_probe_is_reported(clip, tmp_path):
    ffmpeg("-stream_loop", 3, "-i", clip("h264.mp4"), "-an", "-c", "copy", tmp_path / "mute.ts")
    both = (tmp_path / "mute.ts").read_bytes() + clip("h264.ts").read_bytes()
    done = subprocess.run(
        [sys.executable, "-m", "framewell", "ingest", "-", "--dry-run"], input=both, capture_output=True
    )
    assert done.returncode == 1
    assert b"Track 1 (audio, aac) began partway" in done.stderr
    assert b"450 frames" in done.stdout


def test_a_second_ingest_stores_only_what_is_missing(clip, client, framewell, tmp_path):
    words = "ingest", clip("h264.mp4"), "--label", tmp_path.name
    flow = client.flow(framewell.json(*words)["id"])
    flow.tracks()[0].delete("[2:500000000_")
    result = framewell(*words, "--verify")
    assert "Resumed: 202 frames" in result.stderr
    assert flow.id in result.stdout
    assert flow.tracks()[0].frame_count() == 90


@pytest.mark.parametrize(
    "name", ["faststart.mp4", "fragmented.mp4", "h264.ts", "h264.mkv", "mpeg2.mxf", "sound.wav"]
)
def test_a_truncated_file_keeps_what_is_whole(name, clip, client, framewell, tmp_path):
    data = clip(name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 6 // 10 | 1])
    result = framewell.run("ingest", tmp_path / name, "--json")
    assert result.exit_code == 1
    assert f"{tmp_path / name} is truncated" in result.stderr
    flow, whole = (
        client.flow(report["id"])
        for report in (json.loads(result.stdout), framewell.json("ingest", clip(name)))
    )
    for kept, source in zip(flow.tracks(), whole.tracks(), strict=True):
        originals = [bytes(frame.data) for frame in source.read()]
        frames = list(kept.read())
        assert 0.4 < len(frames) / len(originals) < 0.7
        assert all(bytes(frame.data) in originals for frame in frames)


def test_a_transport_stream_cut_between_packets_is_noticed(framewell, tmp_path):
    ffmpeg(*VIDEO.split(), "-frames", 5, "-c:v", "libx264", "-g", 1, tmp_path / "in.ts")
    (tmp_path / "in.ts").write_bytes((tmp_path / "in.ts").read_bytes()[: -188 * 4])
    result = framewell.run("ingest", tmp_path / "in.ts", "--json")
    assert (result.exit_code, json.loads(result.stdout)["flows"][0]["frames"]) == (1, 4)


def test_what_is_not_media_is_named_and_leaves_no_flow(clip, empty_service, tmp_path):
    framewell = Command(empty_service.url)
    faststart = clip("faststart.mp4").read_bytes()
    inputs = {
        "empty.mp4": (b"", "is empty"),
        "notes.txt": (b"Some notes.\n" * 500, "not media"),
        "notes.mp4": (b"Some notes.\n" * 500, "not media"),
        "noise.ts": (random.Random(1).randbytes(100_000), "not media"),
        "noise.mp3": (random.Random(2).randbytes(100_000), "not media"),
        "zeros.h264": (bytes(10_000), "not media"),
        "no-index.mp4": (clip("h264.mp4").read_bytes()[:50_000], "is truncated"),
        "no-frames.mp4": (faststart[: faststart.index(b"mdat") + 100], "is truncated"),
    }
    for name, (data, finding) in inputs.items():
        (tmp_path / name).write_bytes(data)
        message = framewell.fails("ingest", tmp_path / name)
        assert name in message
        assert finding in message
        assert "Nothing was stored" in message
    assert "absent.mp4" in framewell.fails("ingest", tmp_path / "absent.mp4")
    assert "292 years" in framewell.fails("ingest", clip("h264.mp4"), "--start", "9223372036:0")
    assert "90 frames" in framewell("ingest", clip("h264.mp4"), "--dry-run").stdout
    with Client(empty_service.url) as client:
        assert client.flows() == []


def test_the_demo_stores_a_clip_once_and_prints_its_link(client, framewell):
    first = framewell.json("demo")
    assert [flow["frames"] for flow in first["flows"]] == [250, 470]
    assert f"{client.url}/ui#flow={first['id']}" in framewell("demo").stdout
    assert client.flow(first["id"]).picture(Timestamp("2:0")).width == 640


@pytest.mark.parametrize("name", ["h264.mp4", "prores.mov"])
def test_an_ingest_resumes_one_that_was_cut_at_other_places(name, clip, client, tmp_path, monkeypatch):
    """Release 0.1.0 made shorter segments."""
    with monkeypatch.context() as earlier:
        earlier.setattr(demux, "_FILE_SECONDS", 0.3)
        earlier.setattr(demux.Demuxer, "_cut_less_often", lambda _: None)
        flow = ingest_media(client, clip(name), label=tmp_path.name, original=False).flow
    tracks = flow.tracks()
    before = [[(one.timestamp, one.duration, one.crc32c) for one in track.frames()] for track in tracks]
    for track in tracks:
        client.request("DELETE", f"/flows/{track.id}/segments", params={"timerange": "[1:0_"})
    assert 0 < tracks[0].frame_count() < len(before[0])

    assert ingest_media(client, clip(name), label=tmp_path.name, verify=True).problems == []
    assert [[(one.timestamp, one.duration, one.crc32c) for one in t.frames()] for t in tracks] == before
    export_media(flow, path := tmp_path / name)
    assert hashes(path) == hashes(clip(name))
