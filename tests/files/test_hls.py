"""A range as HLS."""

import os
import re
import sys
import threading
import uuid
from datetime import datetime
from typing import NamedTuple

import httpx
import pytest

from framewell import Client, Timestamp
from framewell.media.ingest import ingest_media
from framewell.media.recording.feeds import Feed
from framewell.media.recording.recorder import Recorder
from tests.files.conftest import frames, url_of
from tests.media.clips import ffmpeg, hashes, probe


class Listed(NamedTuple):
    sequence: int
    discontinuity: int
    url: str
    header: str
    seconds: float


def playlists(url):
    """The URLs of the media playlists, with the pictures' first."""
    text = httpx.get(url).raise_for_status().text
    return [str(httpx.URL(url).join(name)) for name in [text.split()[-1], *re.findall('URI="(.*)"', text)]]


def read(url):
    """Its segments, and whether it has ended."""
    found, sequence, discontinuity = [], 0, 0
    lines = httpx.get(url).raise_for_status().text.splitlines()
    for line in lines:
        tag, _, value = line.partition(":")
        if tag == "#EXT-X-MEDIA-SEQUENCE":
            sequence = int(value)
        elif tag == "#EXT-X-DISCONTINUITY-SEQUENCE":
            discontinuity = int(value)
        elif tag == "#EXT-X-DISCONTINUITY":
            discontinuity += 1
        elif tag == "#EXT-X-MAP":
            header = str(httpx.URL(url).join(value[5:-1]))
        elif tag == "#EXTINF":
            seconds = float(value[:-1])
        elif not line.startswith("#"):
            found.append(
                Listed(sequence + len(found), discontinuity, str(httpx.URL(url).join(line)), header, seconds)
            )
    return found, lines[-1] == "#EXT-X-ENDLIST"


def pictures(path, *words):
    lines = ffmpeg(
        *words,
        "-i",
        path,
        "-map",
        "0:v:0",
        "-autoscale",
        0,
        "-fps_mode",
        "passthrough",
        "-f",
        "framemd5",
        "-",
    )
    return [line.split(b",")[5].strip() for line in lines.splitlines() if not line.startswith(b"#")]


def feed(flow, origin, timerange):
    """More frames arrive, as from a camera."""
    for track, theirs in zip(flow.tracks(), origin.tracks(), strict=False):
        body = {"flow_id": theirs.id, "timerange": timerange}
        flow.client.request("POST", f"/flows/{track.id}/references", json=body)


@pytest.mark.parametrize("name", ["long.mp4", "long-open.mp4", "hevc.mp4"])
def test_ffmpeg_plays_every_picture_of_a_flow(name, ingested, source):
    url = url_of(ingested(name), "hls/index.m3u8")
    assert pictures(url) == pictures(source(name))
    segments, ended = read(playlists(url)[0])
    assert ended
    assert {segment.discontinuity for segment in segments} == {0}


def test_a_copy_of_a_playlist_with_b_frames_keeps_their_rate(ingested, source, tmp_path):
    ffmpeg("-i", url_of(ingested("long.mp4"), "hls/index.m3u8"), "-c", "copy", copy := tmp_path / "copy.mp4")
    ours, theirs = (probe(path, "stream=avg_frame_rate")["streams"][0] for path in (copy, source("long.mp4")))
    assert ours == theirs


def test_the_sound_is_whole_and_in_step(ingested, source):
    url = url_of(ingested("long.mp4"), "hls/index.m3u8")
    ours, theirs = (
        [
            packet["data_hash"]
            for packet in probe(path, "packet=data_hash", "-select_streams", "a", "-show_data_hash", "md5")[
                "packets"
            ]
        ]
        for path in (url, source("long.mp4"))
    )
    assert ours == theirs[1:]  # less the encoder's priming
    assert {stream["start_time"] for stream in probe(url, "stream=start_time")["streams"]} == {"10.000000"}


def test_a_range_reaches_no_further_than_its_decoding_needs(ingested, source):
    url = url_of(ingested("long.mp4"), "hls/index.m3u8", frames(60, 160))
    segments, _ = read(playlists(url)[0])
    assert sum(segment.seconds for segment in segments) == pytest.approx(4)
    shown, expected = pictures(url), pictures(source("long.mp4"))
    assert shown[:110] == expected[50:160]
    assert len(shown) <= 114
    times = sorted(
        float(p["pts_time"]) for p in probe(url, "packet=pts_time", "-select_streams", "v")["packets"]
    )
    assert times[-1] - times[0] == pytest.approx(4, abs=0.05)
    outside = re.sub(r"/[0-9]+_", "/0_", segments[0].url)
    assert httpx.get(outside).status_code == 404


def test_gaps_and_new_parameters_are_discontinuities_of_every_rendition(ingested, source):
    joined = ingested("long.mp4").clip(frames(0, 200))
    joined.append(ingested("main.mp4"))
    joined.delete(frames(50, 100))
    url = url_of(joined, "hls/index.m3u8")
    video, audio = (read(one)[0] for one in playlists(url))
    assert [segment.discontinuity for segment in video] == [0, 1, 1, 2, 2]
    assert [(s.discontinuity, s.seconds) for s in audio] == [(s.discontinuity, s.seconds) for s in video]
    assert len({segment.header for segment in video}) == 2
    first = pictures(source("long.mp4"))
    assert pictures(url) == first[:50] + first[100:200] + pictures(source("main.mp4"))


def test_each_sound_track_is_a_rendition_and_missing_sound_is_silence(ingested):
    two = url_of(ingested("two-sounds.mp4"), "hls/index.m3u8")
    assert len(playlists(two)) == 3
    assert 'LANGUAGE="fra"' in httpx.get(two).text
    short = playlists(url_of(ingested("short-sound.mp4"), "hls/index.m3u8"))
    assert len(hashes(short[1])[0]) * 1024 / 48000 == pytest.approx(
        sum(s.seconds for s in read(short[0])[0]), abs=0.1
    )


def test_a_users_text_cannot_add_to_a_playlist(ingested):
    flow = ingested("long.mp4")
    flow.tracks()[1].set_tag("language", 'x",URI="evil\n#EXT-X-ENDLIST')
    text = httpx.get(url_of(flow, "hls/index.m3u8")).text
    assert (len(text.splitlines()), text.count('URI="')) == (5, 1)


def test_live_numbers_hold_across_instances_while_segments_come_and_go(start_service, own_redis, source):
    one = start_service(redis=own_redis)
    other = start_service(one.store, own_redis)
    with Client(one.url) as client:
        origin = ingest_media(client, source("long.mp4")).flow
        flow = origin.clip("_4:0)")
        flow.update(status="ingesting")
        urls = playlists(url_of(flow, "hls/index.m3u8"))
        seen = [{}, {}]

        def reload(service, count, ended=False):
            for url, known in zip(urls, seen, strict=True):
                segments, has_ended = read(url.replace(one.url, service.url))
                assert (len(segments), has_ended) == (count, ended)
                for segment in segments:
                    facts = segment.discontinuity, segment.url.replace(service.url, "")
                    assert known.setdefault(segment.sequence, facts) == facts
                    assert httpx.get(segment.url).status_code == httpx.get(segment.header).status_code == 200

        reload(one, 2)
        own_redis.client.config_set("maxmemory", 1)  # From here on, Redis is full.
        feed(flow, origin, "[6:0_8:0)")
        reload(other, 3)
        flow.delete("_2:0)")
        feed(flow, origin, "[8:0_10:0)")
        reload(one, 3)
        flow.delete("_6:0)")
        reload(other, 2)
        assert read(playlists(url_of(flow, "hls/index.m3u8", "[6:0_9:0)"))[0])[1]
        flow.update(status="closed_complete")
        reload(one, 2, ended=True)
        assert [sequence - min(seen[0]) for sequence in seen[0]] == [0, 1, 2, 3]
        assert [d for d, _ in seen[0].values()] == [d for d, _ in seen[1].values()]
        assert len({d for d, _ in seen[0].values()}) == 2


def test_a_recording_plays_across_changes_of_size_with_its_time_in_utc(client, source, monkeypatch, tmp_path):
    for name in ("long.mp4", "larger.mp4"):
        ffmpeg(
            "-i", source(name), "-t", 2, "-c", "copy", "-bsf:v", "h264_mp4toannexb", tmp_path / f"{name}.ts"
        )
    parts = [tmp_path / f"{name}.ts" for name in ("long.mp4", "larger.mp4", "long.mp4")]
    reading, writing = os.pipe()
    label = uuid.uuid4().hex

    def send():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(b"".join(part.read_bytes() for part in parts))

    threading.Thread(target=send, daemon=True).start()
    with os.fdopen(reading, "rb") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert Recorder(client, Feed(label, "-", segment=0.4), tmp_path / "spool").run()
    [flow] = client.flows(label=label)
    assert len(flow.tracks()) == 3
    held = [track.summary().timerange for track in flow.tracks() if track.format.endswith(":video")]
    url = url_of(flow, "hls/index.m3u8", f"_{max(one.end for one in held)})")
    assert pictures(url) == [picture for part in parts for picture in pictures(part)]
    stated = re.search("DATE-TIME:(.*)", httpx.get(playlists(url)[0]).text)[1]
    assert abs(Timestamp(datetime.fromisoformat(stated)).ns - min(one.start for one in held).ns) < 10**6
