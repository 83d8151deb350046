"""Segments that a stock TAMS client stored work as ingested media does."""

import hashlib
import io
import os
from functools import cache
from types import SimpleNamespace

import av
import httpx
import pytest

from framewell import Client, FramewellError, TimeRange
from framewell.media.export import export_media
from framewell.media.tracks import media_tracks
from framewell.model.crc import crc32c
from framewell.model.time import SECOND, format_ns
from tests.copy.conftest import copy, keys
from tests.maintenance.conftest import make_site, site
from tests.media import stock
from tests.media.clips import hashes

__all__ = ["make_site", "site"]

FRAME = SECOND // 25
TAI = 1_700_000_000 * SECOND


@pytest.fixture(scope="session")
def segments(clip, tmp_path_factory):
    @cache
    def make(name):
        source, options = stock.CUTS[name]
        return stock.cut_up(clip(source, stock.SOURCES), options, tmp_path_factory.mktemp("segments"))

    return make


def digest(picture):
    return hashlib.md5(picture.to_ndarray(format="yuv420p")).hexdigest()


def pictures_in(file):
    with av.open(file) as container:
        shown = [(round(picture.time * 25, 2), digest(picture)) for picture in container.decode(video=0)]
    assert [number for number, _ in shown] == list(range(len(shown)))
    return [md5 for _, md5 in shown]


def sound_in(file):
    """Each packet's bytes, and its time from the first picture."""
    with av.open(file) as container:
        zero = container.streams.video[0].start_time * container.streams.video[0].time_base
        return {bytes(p): float(p.pts * p.time_base - zero) for p in container.demux(audio=0) if p.size}


@pytest.fixture(scope="session")
def truth(clip):
    return cache(lambda name="closed.mp4": pictures_in(str(clip(name, stock.SOURCES))))


@pytest.fixture
def check_sound(clip):
    """That a file has the source's sound from `start` to `end` seconds: every frame, once, and in sync."""

    def check(file, start, end, late=0):
        source, found = sound_in(str(clip("closed.mp4", stock.SOURCES))), sound_in(file)
        wanted = {
            data: time + late - start
            for data, time in source.items()
            if start - 0.02 < time < end - late - 0.002
        }
        assert {data: found.get(data) for data in wanted} == pytest.approx(wanted, abs=0.002)
        assert max(found.values()) < end - start

    return check


@pytest.fixture
def exported(tmp_path):
    def export(flow, timerange=None):
        notes = []
        export_media(flow, path := tmp_path / "out.mp4", timerange=timerange, force=True, note=notes.append)
        assert notes == []
        return str(path)

    return export


@pytest.mark.parametrize("name", ["wrapping.ts", "open-gop.ts", "mid-gop.ts"])
def test_a_transport_stream_with_a_ts_offset_gives_every_picture_at_its_time(
    client, segments, truth, exported, name
):
    flow = stock.create(client, "video", "video/mp2t")
    if name == "wrapping.ts":  # The object's timerange counts on where the 33 bits begin again.
        own = 95_442_200_000_000 + 5 * (2**33 * SECOND // 90_000)
        for n, path in enumerate(segments(name)):
            start = TAI + n * SECOND
            stock.register(flow, stock.upload(flow, path.read_bytes()), start, start + SECOND, TAI - own)
    else:
        stock.fill_by_the_book(flow, segments(name), TAI)
    expected = truth(stock.CUTS[name][0])
    numbers = [99, 0, 24, 25, 26, 37, 48, 49, 50, 74]
    pictures = flow.pictures(format_ns(TAI + n * FRAME) for n in numbers)
    assert list(map(digest, pictures)) == [expected[n] for n in numbers]
    assert pictures_in(exported(flow)) == expected
    clip = flow.clip(TimeRange.from_ns(TAI + 48 * FRAME, TAI + 70 * FRAME))
    flow.destroy()
    assert pictures_in(exported(clip)) == expected[48:70]


def test_files_that_each_begin_at_zero_follow_one_another(client, segments, truth, exported):
    flow = stock.create(client, "video", "video/mp4")
    for n, path in enumerate(segments("each-from-zero.mp4")):
        stock.register(flow, stock.upload(flow, path.read_bytes()), n * SECOND, (n + 1) * SECOND, n * SECOND)
    assert pictures_in(exported(flow)) == truth()


@pytest.mark.parametrize(("name", "container"), [("muxed.ts", "video/mp2t"), ("muxed.m4s", "video/mp4")])
def test_muxed_video_and_sound_keep_every_frame_and_their_sync(
    client, segments, truth, exported, check_sound, name, container
):
    flow = stock.muxed(client, segments(name), container)
    for timerange, first, last in [
        (None, 0, 100),
        ("[1:0_2:0)", 25, 50),
        ("[0:800000000_3:200000000)", 20, 80),
    ]:
        for arguments in ((flow, timerange), (flow.clip(timerange or "_"),)):
            file = exported(*arguments)
            assert pictures_in(file) == truth()[first:last]
            check_sound(file, first / 25, last / 25)
    video, sound = flow.tracks()
    assert digest(video.picture("1:200000000")) == truth()[30]
    assert [track.id for track in media_tracks(sound)] == [f"{flow.id}~a1"]
    assert [track.id.rpartition("~")[2] for track in media_tracks(flow.clip().tracks()[0])] == ["v1"]


def test_fragments_in_a_flow_each_are_tracks_of_one_movie(client, segments, truth, exported, check_sound):
    members = []
    for kind in ("video", "audio"):
        essence = stock.ESSENCE[kind] | {"init_segments": True}
        track = stock.create(client, kind, f"{kind}/mp4", essence_parameters=essence)
        members.append({"id": stock.fill(track, segments(f"{kind}.m4s")).id, "role": kind})
    file = exported(stock.create(client, "multi", flow_collection=members), "[0:0_4:0)")
    assert pictures_in(file) == hashes(file)[0] == truth()
    check_sound(file, 0, 4, late=1024 / 48000)  # FFmpeg has put the priming at 0.


def test_an_edit_of_objects_shows_only_the_parts_that_it_names(client, segments, truth, exported):
    whole = b"".join(path.read_bytes() for path in segments("muxed.ts"))
    start, _ = stock.own_times(segments("muxed.ts")[0])
    flow = stock.create(client, "video", "video/mp2t", container_mapping={"mp2ts_container": {"pid": 256}})
    object_id, own = stock.upload(flow, whole), str(TimeRange.from_ns(start, start + 4 * SECOND))
    stock.register(flow, object_id, 0, 20 * FRAME, -start - 60 * FRAME, object_timerange=own)
    stock.register(flow, object_id, 20 * FRAME, 30 * FRAME, 20 * FRAME - start - 25 * FRAME)
    (track,) = media_tracks(flow)
    times = [info.timestamp for info in track.frames()]
    assert [time.ns for time in times] == [n * FRAME for n in range(30)]
    assert list(map(digest, flow.pictures(times))) == truth()[60:80] + truth()[25:35]


def test_the_commands_get_clip_and_export_single_frames(client, framewell, segments, truth, tmp_path):
    flow = stock.muxed(client, segments("muxed.ts"), "video/mp2t")
    made = framewell("clip", flow.id, "[0:500000000_1:500000000)", "--label", f"of {flow.id}").stdout
    assert "multi: 2 segments, [0:480000000_1:520000000)" in made
    assert "Exported 26 frames" in framewell("export", f"of {flow.id}", tmp_path / "clip.mp4").stdout
    assert hashes(tmp_path / "clip.mp4")[0] == truth()[12:38]
    framewell("export", flow.id, tmp_path / "frames.mov", "--frames", "25-50")
    assert pictures_in(str(tmp_path / "frames.mov")) == truth()[25:51]
    framewell("get", flow.id, 30, "-o", tmp_path / "30.png")
    served = httpx.get(f"{client.url}/flows/{flow.id}/pictures/1:200000000.png")
    assert pictures_in(io.BytesIO(served.content)) == pictures_in(str(tmp_path / "30.png"))
    assert framewell("get", flow.id, "1:0").stdout_bytes == segments("muxed.ts")[1].read_bytes()


def test_append_cuts_where_it_is_asked_to(client, segments, truth, exported):
    flow = stock.fill(stock.create(client, "video", "video/mp2t"), segments("wrapping.ts"))
    joined = flow.clip("[0:0_0:400000000)")
    assert joined.append(flow, "[2:200000000_3:0)") == TimeRange.parse("[0:400000000_1:200000000)")
    assert (
        list(map(digest, joined.pictures(format_ns(n * FRAME) for n in range(30))))
        == truth()[:10] + truth()[55:75]
    )


def test_a_tams_copy_of_an_ingested_flow_has_its_tags_and_no_tables(client, stored, clip, truth, exported):
    video = stored(clip("closed.mp4", stock.SOURCES)).tracks()[0]
    copied = stock.create(client, "video", "video/mp4", tags=video.tags)
    for segment in client.request("GET", f"/flows/{video.id}/segments"):
        object_id = stock.upload(copied, httpx.get(segment["get_urls"][0]["url"]).content)
        stock.register(copied, object_id, *TimeRange.parse(segment["timerange"]).bounds_ns())
    assert digest(copied.picture("2:0")) == truth()[50]
    assert pictures_in(exported(copied)) == truth()


def test_a_segment_that_cannot_be_read_is_named_and_spoils_no_other(
    client, framewell, segments, truth, tmp_path
):
    flow, paths = stock.create(client, "video", "video/mp2t"), segments("wrapping.ts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{paths[0]}\n#EXT-X-ENDLIST\n"
    stock.register(flow, stock.upload(flow, playlist.encode()), 0, SECOND)
    stock.register(flow, stock.upload(flow, paths[1].read_bytes()), SECOND, 2 * SECOND)
    stock.register(
        flow, f"tape/{flow.id}", 2 * SECOND, 3 * SECOND, get_urls=[{"url": "x:y", "label": "tape"}]
    )
    stock.register(flow, stock.upload(flow, paths[3].read_bytes()), 3 * SECOND, 4 * SECOND)
    assert digest(flow.picture("1:0")) == truth()[25]
    assert "segment at [0:0_1:0)" in framewell.fails("export", flow.id, tmp_path / "all.mp4")
    with pytest.raises(FramewellError, match=f"tape/{flow.id}"):
        flow.picture("2:0")
    notes = framewell("export", flow.id, tmp_path / "rest.mp4", "--timerange", "[1:0_").stderr
    assert "[2:0_3:0)" in notes
    assert hashes(tmp_path / "rest.mp4")[0] == truth()[25:50] + truth()[75:]
    assert str(flow.clip("[0:500000000_1:500000000)").summary().timerange) == "[0:500000000_1:520000000)"


def test_a_bad_last_segment_does_not_hide_an_ingested_flow(client, stored, clip):
    video = stored(clip("closed.mp4", stock.SOURCES)).tracks()[0]
    stock.register(video, stock.upload(video, b"not media"), 9 * SECOND, 10 * SECOND)
    assert httpx.get(f"{client.url}/flows/{video.id}/pictures/1:0.png").status_code == 200


def test_what_cannot_be_done_names_a_cure_that_works(client, framewell, segments, tmp_path):
    other = stock.create(client, "video", "video/x-flv")
    stock.register(other, stock.upload(other, b"FLV"), 0, SECOND)
    assert "to a folder" in framewell.fails("export", other.id, tmp_path / "out.mp4")
    framewell("export", other.id, tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [b"FLV"]

    flow = stock.muxed(client, segments("muxed.ts"), "video/mp2t")
    assert "[0:0_4:0)" in framewell("ls", flow.id).stdout
    reel = stock.fill(stock.create(client, "video", "video/mp2t", label=flow.id[:8]), segments("muxed.ts"))
    (edit := tmp_path / "cut.edl").write_text(
        f"001 {reel.label} V C 00:00:00:10 00:00:01:20 01:00:00:00 01:00:01:10\n"
    )
    assert "conform cannot cut" in framewell.fails("conform", edit, "--label", flow.id)


def test_an_object_that_has_rotted_is_not_remuxed(site, segments, truth):
    with Client(site.service.url) as client:
        flow, good = stock.create(client, "video", "video/mp2t"), segments("wrapping.ts")[0].read_bytes()
        stock.register(flow, stock.upload(flow, good), 0, SECOND, crc32c=crc32c(good))
        (file,) = map(site.path, site.keys("object"))
        was = file.stat()

        def write(data):
            file.write_bytes(data)
            os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))

        write(good[:2000] + bytes([good[2000] ^ 1]) + good[2001:])
        with pytest.raises(FramewellError, match=r"segment at \[0:0_1:0\).*damaged"):
            flow.picture("0:0")
        assert not site.keys("remux")
        write(good)
        assert digest(flow.picture("0:0")) == truth()[0]


def test_a_remuxed_track_is_only_read_and_the_flow_s_own_routes_are_unchanged(client, segments):
    flow = stock.fill(stock.create(client, "video", "video/mp2t"), paths := segments("muxed.ts"))
    video, _ = media_tracks(flow)
    assert len(video.get("1:0").data) == next(video.frames("[1:0_")).size
    with httpx.Client(base_url=f"{client.url}/flows/{video.id}") as http:
        assert http.delete(str(http.base_url).rstrip("/")).status_code == 404
        for method, path in [
            ("DELETE", "/segments"),
            ("DELETE", "/frames?timerange=_"),
            ("PUT", "/frames/9:0"),
        ]:
            assert http.request(method, path).status_code == 404
        assert http.get("/stream?follow=true").status_code == 400
    assert [bytes(frame.data) for frame in flow.read()] == [path.read_bytes() for path in paths]


@pytest.mark.parametrize("kind", ["s3", "rados"])
def test_on_the_other_stores(request, segments, truth, exported, kind):
    with Client(request.getfixturevalue(f"{kind}_service").url) as client:
        flow = stock.muxed(client, segments("muxed.m4s"), "video/mp4")
        assert digest(flow.picture("3:0")) == truth()[75]
        assert pictures_in(exported(flow)) == truth()


def test_a_remux_is_kept_is_made_again_if_spoiled_and_goes_with_its_object(site, segments, truth, exported):
    with Client(site.service.url) as client:
        flow = stock.fill_by_the_book(stock.create(client, "video", "video/mp2t"), segments("mid-gop.ts"))
        assert pictures_in(exported(flow)) == truth()
        snapshot = client.create_snapshot(label="kept", flows=[flow])
        by_object = {key.rpartition(".")[2]: site.path(key) for key in site.keys("remux")}
        files = [by_object[info.object_id] for info in flow.frames()]
        assert len(files) == len(segments("mid-gop.ts"))
        kept = [file.read_bytes() for file in files]
        written = [file.stat().st_mtime_ns for file in files[4:]]
        files[3].unlink()
        header, index, last_frame = kept[0].index(b"moov") + 30, 20, len(kept[2].rstrip(b"\0")) - 9
        for file, data, at in zip(files[:3], kept[:3], (header, index, last_frame), strict=True):
            file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        site.service.restart()
        # An export reads only one of the headers that are alike. This picture needs the spoiled one.
        assert httpx.get(f"{site.service.url}/flows/{flow.id}/pictures/0:0.png").status_code == 200
        assert pictures_in(exported(flow)) == truth()
        assert [file.read_bytes() for file in files] == kept
        assert [file.stat().st_mtime_ns for file in files[4:]] == written

        flow.destroy()
        site.gc()
        assert len(site.keys("remux")) == len(files)
        site.backdate(31 * 86400)
        site.gc()
        assert not site.keys("remux")
        assert pictures_in(exported(snapshot.flows()[0])) == truth()
        assert len(site.keys("remux")) == len(files)
        snapshot.remove()
        site.gc()
        assert site.keys("remux") == site.keys("object") == set()


def test_a_copy_takes_no_remux_and_is_served_without_writing_one(
    site, new_store, start_service, segments, truth, exported
):
    with Client(site.service.url) as client:
        flow = stock.fill(stock.create(client, "video", "video/mp2t"), segments("wrapping.ts"))
        flow.picture("0:0")
    copy(SimpleNamespace(url=site.settings.store), target := new_store())
    with Client(start_service(target, workers=2).url) as client:
        assert pictures_in(exported(client.flow(flow.id))) == truth()
    assert site.keys("remux")
    assert not keys(target, "remux")
