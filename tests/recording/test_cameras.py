"""`framewell record` as a process, against real senders in real time."""

import json
import signal
from itertools import pairwise

import psutil

from framewell import Timestamp
from framewell.media.ingest import connection
from tests.media.clips import hashes, probe, sound
from tests.servers import MediaMTX, free_port, wait_until
from tests.servers.service import is_alive


def tracks_once(client, label, since, recorder):
    """The tracks, once the present video and audio both have frames after a time."""

    def recorded():
        tracks = [track for flow in client.flows(label=label) for track in flow.tracks()]
        ends = [track.summary().timerange.end for track in tracks[:2]]
        return len(ends) == 2 and all(end and end > since + "0:500000000" for end in ends) and tracks

    return recorder.wait_until(recorded)


def command_lines(recorder):
    parent = psutil.Process(recorder.pid)
    return {" ".join(each.cmdline()).strip(): each for each in [parent, *parent.children(recursive=True)]}


def test_every_kind_of_feed_is_recorded_beside_bad_ones(
    mediamtx, camera, record, client, framewell, footage, label, tmp_path
):
    path, secret = label[4:], MediaMTX.PASSWORD
    udp, http = f"udp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}/feed.ts"
    camera("g711.mov", *mediamtx.output(f"{path}-g711"))
    camera("small.mp4", *mediamtx.output(path))
    camera("small.mp4", "-f", "mpegts", f"{udp}?pkt_size=1316")
    camera("small.mp4", "-metadata", f"service_name={secret}", "-f", "mpegts", "-listen", 1, f"http://{http}")
    good = {
        "rtsp": mediamtx.url(f"{path}-g711"),
        "rtmp": mediamtx.url(path, "rtmp"),
        "udp": udp,
        "http": f"http://admin:{secret}@{http}",
    }
    bad = {
        "wrong password": mediamtx.url(path, password=f"not-{secret}"),
        "nobody there": f"rtsp://admin:{secret}@127.0.0.1:{free_port()}/pass={secret}",
        "silent": f"udp://127.0.0.1:{free_port()}",
        "srt": f"srt://127.0.0.1:{free_port()}?passphrase={secret}",
    }
    entries = (f'[[feed]]\nlabel = "{label} {name}"\nurl = "{url}"\n' for name, url in (good | bad).items())
    (tmp_path / "feeds.toml").write_text('keep = "7d"\n' + "".join(entries))
    began = Timestamp.now()
    recorder = record(tmp_path / "feeds.toml")
    before = {name: tracks_once(client, f"{label} {name}", began, recorder) for name in good}

    processes = command_lines(recorder)
    assert secret not in str(list(processes))
    processes[f"framewell record {label} rtsp"].send_signal(signal.SIGALRM)  # as when FFmpeg hangs
    assert tracks_once(client, f"{label} rtsp", Timestamp.now(), recorder) == before["rtsp"]

    recorder.popen.terminate()
    assert recorder.popen.wait(60) == 1
    for said in ("rtsp: FFmpeg hung", "401 Unauthorized", "Connection refused", "cannot record SRT"):
        assert recorder.log.count(said) == 1
    assert secret not in recorder.log + json.dumps([flow.metadata for flow in client.flows()])
    assert "Warning" not in recorder.log
    assert not any(client.flows(label=f"{label} {name}") for name in bad)
    for name, tracks in before.items():
        for track in tracks:
            held = track.summary().timerange
            assert began - "1:0" < held.start < held.end < Timestamp.now() + "1:0"
            assert track.tags["segment_retention_offset"] == "604800:0"
        framewell("export", f"{label} {name}", out := tmp_path / f"{name}.mov")
        pictures, _ = hashes(out)
        assert len(pictures) == tracks[0].frame_count()
        assert set(pictures) <= set(hashes(footage("g711.mov" if name == "rtsp" else "small.mp4"))[0])

    # The outage is silence, so G.711 stays in sync after it.
    audio = before["rtsp"][1]
    start, end = audio.summary().timerange.bounds_ns()
    assert audio.tags["framewell_codec"] == "pcm_mulaw"
    assert abs(len(sound(tmp_path / "rtsp.mov")) / 8000 - (end - start) / 1e9) < 0.05


def test_a_recording_outlives_its_recorder_and_its_camera(
    mediamtx, camera, record, client, framewell, label, tmp_path
):
    output, words = mediamtx.output(label[4:]), (mediamtx.url(label[4:]), "--label", label)
    sender, first = camera("g711.mov", *output), record(*words)
    tracks = tracks_once(client, label, Timestamp.now(), first)
    processes = command_lines(first)
    assert set(processes) == {"framewell record", f"framewell record {label}"}

    for rival in [record(*words), record(*words, spool="elsewhere")]:
        assert rival.popen.wait(60) == 1
        assert "Another recorder" in rival.log

    first.popen.kill()  # the supervisor alone
    wait_until(lambda: not any(map(is_alive, processes.values())), "the feed's process to end")
    second = record(*words)
    assert tracks_once(client, label, Timestamp.now(), second) == tracks
    assert "Asking" not in second.log

    sender.kill()
    second.wait_until(lambda: "The feed is lost" in second.log)
    camera("hevc-g711.mov", *output)
    video, audio, earlier = tracks_once(client, label, Timestamp.now(), second)
    assert [earlier, audio] == tracks
    assert video.label == f"{label} (video, hevc 192x128)"
    second.popen.send_signal(signal.SIGINT)
    assert second.popen.wait(60) == 0
    assert MediaMTX.PASSWORD not in first.log + second.log

    for track, width in ((earlier, 160), (video, 192)):
        frames = list(track.frames())
        assert all(a.timestamp + a.duration <= b.timestamp for a, b in pairwise(frames))
        framewell("get", label, frames[-1].timestamp, "-o", tmp_path / "frame.png")
        assert probe(tmp_path / "frame.png", "stream=width")["streams"] == [{"width": width}]
    [multi] = client.flows(label=label)
    assert [name for name in multi.tags if name.startswith("framewell_record")] == ["framewell_recording"]
    assert not [name for name in multi.clip().tags if name.startswith("framewell_record")]


def test_a_connection_ends_when_its_video_stops_and_its_sound_goes_on(start, footage, monkeypatch):
    monkeypatch.setattr(connection, "_NO_VIDEO_SECONDS", 0)
    url = f"tcp://127.0.0.1:{free_port()}"
    sources = "-i", footage("small.ts"), "-f", "lavfi", "-i", "sine=d=20", "-map", "0:v", "-map", "1:a"
    start("ffmpeg", "-v", "error", *sources, "-c:v", "copy", "-f", "mpegts", f"{url}?listen")
    feed = wait_until(lambda: connection.Connection(url, "It"), ignoring=ConnectionRefusedError)
    with feed.container:
        packets = list(feed.watched(feed.container.demux(), {0, 1}))
    assert sum(packet.stream_index == 0 for packet in packets) >= 48
    assert feed.changed and "video stopped" in feed.reason
