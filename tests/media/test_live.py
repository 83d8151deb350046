"""Recording from a pipe. The tests are the encoder, so they decide what has arrived."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid

import pytest

from framewell import Client, Timestamp
from framewell.media.export import export_media
from framewell.media.ingest import backlog, ingest_media
from tests.media.clips import framemd5, hashes, probe
from tests.servers.process import wait_until


class Recorder:
    def __init__(self, url):
        self.label = uuid.uuid4().hex
        command = [
            sys.executable,
            "-m",
            "framewell",
            "ingest",
            "-",
            "--json",
            "--label",
            self.label,
            "--url",
            url,
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, **pipes)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def flow_once(self, client, frames):
        """The multi flow, once its video has this many frames."""
        return wait_until(lambda: with_frames(client, self.label, frames), f"{frames} frames")

    def finish(self):
        out, err = self.process.communicate(timeout=120)
        assert self.process.returncode == 0, err.decode()
        return [flow["frames"] for flow in json.loads(out)["flows"]], err.decode()


def with_frames(client, label, frames):
    return next(
        (flow for flow in client.flows(label=label) if flow.tracks()[0].frame_count() >= frames), None
    )


@pytest.fixture
def record():
    started = []
    yield lambda url: started.append(Recorder(url)) or started[-1]
    for recorder in started:
        with recorder.process:
            recorder.process.kill()


@pytest.fixture(scope="module")
def feed(clip):
    """The bytes of a transport stream, and where each video frame begins."""
    packets = probe(clip("h264.ts"), "packet=pos", "-select_streams", "v")["packets"]
    return clip("h264.ts").read_bytes(), [int(packet["pos"]) for packet in packets]


def test_a_gop_can_be_followed_and_exported_a_few_frames_after_it_ends(feed, clip, client, record, tmp_path):
    data, starts = feed
    recorder, before = record(client.url), Timestamp.now()
    recorder.send(data[: starts[34]])
    flow = recorder.flow_once(client, 30)
    video, expected = flow.tracks()[0], hashes(clip("h264.ts"))[0]
    assert before - "2:0" <= video.summary().timerange.start <= Timestamp.now()
    export_media(flow, tmp_path / "so-far.mp4")
    assert hashes(tmp_path / "so-far.mp4")[0] == expected[:30]
    with video.follow() as frames:
        recorder.send(data[starts[34] : starts[64]])
        assert next(frames).keyframe
    recorder.send(data[starts[64] :])
    counts, said = recorder.finish()
    assert counts == [90, 142]
    assert f"Recording to flow {flow.id}" in said
    export_media(flow, tmp_path / "all.ts")
    assert framemd5(tmp_path / "all.ts") == framemd5(clip("h264.ts"))
    assert float(probe(tmp_path / "all.ts", "format=start_time")["format"]["start_time"]) < 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_all_that_has_arrived(stop, feed, client, record):
    data, starts = feed
    recorder = record(client.url)
    recorder.send(data[: starts[50] + 200])
    recorder.flow_once(client, 30)
    recorder.process.send_signal(stop)
    recorder.process.wait(120)
    assert recorder.finish()[0][0] == 50


def test_matroska_can_be_piped_too(clip, client, record, tmp_path):
    recorder = record(client.url)
    recorder.send(clip("h264.mkv").read_bytes())
    assert recorder.finish()[0] == [90, 142]
    export_media(client.flows(label=recorder.label)[0], tmp_path / "out.mkv")
    assert framemd5(tmp_path / "out.mkv") == framemd5(clip("h264.mkv"))


def test_restarts_of_the_service_and_the_encoder_lose_nothing(feed, start_service, record):
    data, starts = feed
    service = start_service()
    recorder = record(service.url)
    with Client(service.url) as client:
        recorder.send(data[: starts[40]])
        flow = recorder.flow_once(client, 30)
        service.kill()
        recorder.send(data[starts[40] :] + data[: starts[70]])
        service.start()
        recorder.send(data[starts[70] :])
        counts, said = recorder.finish()
        assert counts == [180, 284]
        assert "after a gap" in said
        frames = list(flow.tracks()[0].frames())
        assert (frames[90].timestamp - frames[89].timestamp).ns > 500_000_000


def test_a_long_outage_is_outlasted_and_what_it_drops_is_counted(feed, start_service, tmp_path, monkeypatch):
    data, starts = feed
    monkeypatch.setattr(backlog, "_RETRY_SECONDS", 0.1)
    service, said, results = start_service(), [], []
    os.mkfifo(tmp_path / "feed")
    with Client(service.url, retry_for=0.1) as client:

        def run():
            results.append(ingest_media(client, tmp_path / "feed", label="long", note=said.append))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        with (tmp_path / "feed").open("wb", buffering=0) as pipe:
            pipe.write(data[: starts[40]])
            flow = wait_until(lambda: with_frames(client, "long", 30), "the first GOP")
            monkeypatch.setattr(backlog, "MOST_BYTES", 1)
            service.kill()
            pipe.write(data[starts[40] :])
            wait_until(lambda: any("Dropping frames" in line for line in said), "a drop")
            service.start()
            wait_until(lambda: any("storing frames again" in line for line in said), "the recovery")
        thread.join(120)
        lost = 90 + 142 - sum(track.frame_count() for track in client.flow(flow.id).tracks())
        assert lost > 0
        assert results[0].problems[0].startswith(f"Dropped {lost} frames")


@pytest.mark.parametrize(("data", "finding"), [(b"", "is empty"), (b"Some notes.\n" * 500, "is not media")])
def test_a_pipe_with_no_media_fails(data, finding, client, record):
    recorder = record(client.url)
    _, said = recorder.process.communicate(data, timeout=120)
    assert recorder.process.returncode == 1
    assert f"Standard input {finding}" in said.decode()
    assert client.flows(label=recorder.label) == []


def test_a_recording_whose_flow_is_deleted_stops_and_says_so(feed, client, record):
    data, starts = feed
    recorder = record(client.url)
    recorder.send(data[: starts[40]])
    recorder.flow_once(client, 30).tracks()[0].destroy()
    _, said = recorder.process.communicate(data[starts[40] :], timeout=120)
    assert recorder.process.returncode == 1
    assert "frames that had arrived were not stored" in said.decode(), said
