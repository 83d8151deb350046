"""Recording from pipes, where the test decides what arrives."""

import contextlib
import os
import re
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from framewell import Client, FramewellError, TimeRange, Timestamp
from framewell.media.containers.segment import Sample
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.media.muxing.pcm import gapless_pcm
from framewell.media.recording import claim
from framewell.media.recording.claim import Claim, Refused
from framewell.media.recording.feeds import Feed
from framewell.media.recording.flows import RecordingFlows
from framewell.media.recording.recorder import Recorder
from framewell.media.recording.spool import Spool
from framewell.model.crc import crc32c
from framewell.writing.upload import Row
from tests.media.clips import ffmpeg, hashes


@pytest.fixture
def piped(monkeypatch, tmp_path, label):
    """Records bytes as standard input, in this process. Says whether all were kept."""

    def run(client, data, **settings):
        reading, writing = os.pipe()

        def send():
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(data)

        threading.Thread(target=send, daemon=True).start()
        with os.fdopen(reading, "rb") as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return Recorder(client, Feed(label, "-", **{"segment": 0.4} | settings), tmp_path / "spool").run()

    return run


def counts(client, label):
    [flow] = client.flows(label=label)
    return {track.label.removeprefix(f"{label} "): track.frame_count() for track in flow.tracks()}


def test_each_size_and_codec_has_a_track_and_no_picture_is_lost(
    piped, client, framewell, footage, label, tmp_path
):
    names = "small.ts", "large.ts", "hevc.ts", "small.ts"
    assert piped(client, b"".join(footage(name).read_bytes() for name in names))
    found = counts(client, label)
    assert found.pop("(audio)") > 4 * 85
    assert list(found.items()) == [
        ("(video)", 100),
        ("(video, hevc 192x128)", 50),
        ("(video, h264 192x128)", 50),
    ]
    [flow] = client.flows(label=label)
    hevc = flow.tracks()[2].summary().timerange
    assert [picture.width for picture in flow.pictures([hevc.start, flow.tracks()[0].nth(0).timestamp])] == [
        192,
        160,
    ]
    assert "changes its size or codec" in framewell("export", label, tmp_path / "all.mkv").stderr
    assert "changes" not in framewell("export", label, tmp_path / "part.mp4", "--timerange", hevc).stderr
    assert hashes(tmp_path / "part.mp4")[0] == hashes(footage("hevc.ts"))[0]


def test_segments_begin_short_and_grow_to_their_length(piped, client, footage, label, tmp_path):
    ffmpeg("-stream_loop", 9, "-i", footage("small.mp4"), "-an", "-c", "copy", tmp_path / "long.ts")
    assert piped(client, (tmp_path / "long.ts").read_bytes(), segment=4)
    [video] = client.flows(label=label)[0].tracks()
    assert list(Counter(info.object_id for info in video.frames()).values())[:6] == [
        30,
        30,
        60,
        100,
        100,
        100,
    ]


def test_a_second_run_goes_on_after_the_first_and_may_change_the_retention(piped, client, footage, label):
    data = footage("small.ts").read_bytes()
    assert piped(client, data, keep=3600)
    assert piped(client, data)
    assert client.flows(label=label)[0].tracks()[0].tags["segment_retention_offset"] == "3600:0"
    assert piped(client, data, keep=7200)
    assert counts(client, label)["(video)"] == 150
    assert {track.tags["segment_retention_offset"] for track in client.flows(label=label)[0].tracks()} == {
        "7200:0"
    }


def test_a_renamed_or_deleted_recording_is_left_alone(piped, client, framewell, footage, label):
    data, ids = footage("small.ts").read_bytes(), set()
    for words in (["edit", label, "--label", f"old {label}"], ["rm", label, "--all"], ["ls", label]):
        assert piped(client, data)
        assert counts(client, label)["(video)"] == 50
        ids.add(client.flows(label=label)[0].id)
        framewell(*words)
    assert len(ids) == 3


def test_the_spool_outlives_a_kill_and_what_overflows_it_is_counted(
    record, relay, piped, client, footage, label, tmp_path, capsys
):
    relay.answer("/", 503, times=10**6)
    os.mkfifo(tmp_path / "feed")
    data, size = footage("small.ts").read_bytes(), footage("small.ts").stat().st_size
    recorder = record(tmp_path / "feed", "--label", label, "--spool-size", size, url=relay.url)
    (tmp_path / "feed").write_bytes(data * 2)
    recorder.wait_until(lambda: "Dropping frames from" in recorder.log)
    recorder.kill()
    files = sorted(tmp_path.glob("spool/*/*.segment"))
    assert size / 2 < sum(path.stat().st_size for path in files) <= size
    spooled = [int(path.name.split("-")[1]) for path in files]
    files[-1].write_bytes(files[-1].read_bytes()[:-1])

    relay.reset()
    with Client(relay.url) as again:
        assert not piped(again, data)
    assert f"Dropped {spooled[-1]} frames in all" in capsys.readouterr().err
    assert sum(counts(client, label).values()) == sum(spooled[:-1]) + sum(
        map(len, hashes(footage("small.ts")))
    )
    assert not list(tmp_path.glob("spool/*/*.segment"))
    [flow] = client.flows(label=label)
    assert flow.picture(flow.tracks()[0].nth(5).timestamp).width == 160


def test_a_spooled_segment_whose_time_is_taken_does_not_hold_up_the_rest(
    piped, client, footage, label, tmp_path, monkeypatch, capsys
):
    put, seen = Spool.put, []
    monkeypatch.setattr(Spool, "put", lambda spool, delivery: seen.append(delivery) or put(spool, delivery))
    data = footage("small.ts").read_bytes()
    assert piped(client, data)
    # One is a repeat, as after a kill between its commit and its removal. The other has other bytes.
    repeat, clash = seen[:2]
    clash.segment.pieces[-1] = bytes(len(clash.segment.pieces[-1]))
    spool = Spool(tmp_path / "spool", client.url, label, 10**9)
    spool.put(repeat), spool.put(clash), spool.close()
    assert not piped(client, data)
    dropped = re.findall(r"Dropped (\d+) frames: the flow already has others", capsys.readouterr().err)
    assert dropped == [str(len(clash.segment.frames))]
    assert counts(client, label)["(video)"] == 100


def test_a_spool_that_cannot_be_written_loses_nothing(piped, client, footage, label, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Spool, "put", full)
    assert piped(client, footage("small.ts").read_bytes())
    assert counts(client, label)["(video)"] == 50
    assert capsys.readouterr().err.count("No space left") == 1
    assert client.flows(label=label)[0].tracks()[0].summary().timerange.start < Timestamp.now()


def test_a_recorder_that_does_not_answer_is_replaced_and_then_stops(client, tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "_ASK_SECONDS", 0)
    flow, said = client.create_flow(format="multi"), []
    silent = Claim(flow, tmp_path / "one", said.append)
    successor = Claim(flow, tmp_path / "other", said.append)
    assert len(said) == 1
    with pytest.raises(Refused, match="taken over"):
        silent.keep()
    assert not silent.release()
    successor.keep()
    assert successor.release()


def test_a_feed_with_no_frames_leaves_no_flow_even_if_the_service_is_slow(piped, client, label, monkeypatch):
    release = Claim.release
    monkeypatch.setattr("framewell.media.recording.recorder._RELEASE_SECONDS", 0)
    monkeypatch.setattr(Claim, "release", lambda claim: time.sleep(0.2) or release(claim))
    with pytest.raises(FramewellError, match="is empty"):
        piped(client, b"")
    assert not client.flows(label=label)


def test_a_recorder_with_no_frames_leaves_those_of_another(
    piped, client, footage, label, tmp_path, monkeypatch
):
    monkeypatch.setattr(claim, "_ASK_SECONDS", 0)
    cut_off = RecordingFlows(client, label, None, tmp_path, print)
    cut_off.open()
    assert piped(client, footage("small.ts").read_bytes())
    cut_off.keep_claim()
    cut_off.close()
    assert counts(client, label)["(video)"] == 50


def test_a_segment_leaves_the_spool_as_it_went_in(tmp_path):
    at, spool = Timestamp.from_ns, Spool(tmp_path, "service", "label", 10**6)
    rows = [
        Row("0:0", 0, 1, crc32c(b"a"), "0:1", True, "-0:1", False, True),
        Row("0:1", 1, 1, crc32c(b"b"), None, False, None, True),
    ]
    segment = Segment([b"ab"], rows, TimeRange.from_ns(5, 7), at(5), [(5, b"a"), (6, b"b")])
    delivery = Delivery("id", segment, {"id": {"label": "label"}})
    with contextlib.closing(spool):
        assert spool.get(spool.put(delivery)) == delivery


def test_the_sound_of_a_fast_camera_is_exported_no_longer_than_its_recording():
    frames = [Sample(n * 19_000_000, 0, 19_000_000, True, False, bytes(160)) for n in range(1000)]
    excerpt = SimpleNamespace(codec="pcm_alaw", start=0, end=19 * 10**9, tags={}, is_joined=False)
    samples = sum(len(sample.data) for sample in gapless_pcm(frames, excerpt, 0, 8000, 1))
    assert 0 <= samples / 8000 - 19 < 0.05
