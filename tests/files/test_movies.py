"""A range as file.mp4, file.mov or file.wav."""

import random
import subprocess

import httpx
import numpy
import pytest
from cachetools import LRUCache

from framewell import Client, TimeRange
from framewell.media._stored_headers import headers
from framewell.media.containers.boxes import boxes
from framewell.media.containers.description import describe_header
from framewell.media.export import export_media
from framewell.media.export.movie import open_movie
from framewell.media.ingest import batch, ingest_media
from framewell.media.muxing.wav import wave_header
from framewell.model.crc import crc32c
from framewell.model.pieces import Stored
from framewell.writing import upload
from framewell_service.errors import Damaged
from framewell_service.files import tables
from framewell_service.files.reading import read_file
from framewell_service.files.selection import open_with_tracks
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.timeline import timeline as timelines
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flows import write_document
from tests.files.conftest import frames, url_of
from tests.media.clips import ffmpeg, hashes, probe, sound
from tests.servers import require


def gstreamer(*pipeline):
    command = [require("gst-launch-1.0", "install gstreamer1.0-tools"), "-q", *" ".join(pipeline).split()]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout


@pytest.mark.parametrize(
    ("name", "suffix", "timerange"),
    [
        ("long.mp4", ".mp4", frames(37, 270)),
        ("long-open.mp4", ".mp4", frames(49, 248)),
        ("prores.mov", ".mov", frames(10, 60)),
        ("sound.wav", ".wav", TimeRange.parse("[0:123456789_2:500000000)")),
    ],
)
def test_the_file_is_the_export_and_any_range_of_it_is_its_bytes(
    name, suffix, timerange, ingested, http, tmp_path
):
    flow = ingested(name)
    export_media(flow, tmp_path / f"out{suffix}", timerange=timerange)
    whole, url = (tmp_path / f"out{suffix}").read_bytes(), url_of(flow, f"file{suffix}", timerange)
    reply, head = http.get(url), http.head(url)
    assert reply.content == whole
    assert (head.headers["content-length"], head.headers["etag"]) == (str(len(whole)), reply.headers["etag"])
    assert http.get(url, headers={"if-none-match": reply.headers["etag"]}).status_code == 304
    assert http.get(url, headers={"range": f"bytes={len(whole)}-"}).status_code == 416
    movie, chance = open_movie(flow, suffix, timerange), random.Random(1)
    for _ in range(12):
        start = chance.randrange(len(whole))
        end = min(start + chance.choice((1, 3000, 200_000)), len(whole))
        part = http.get(url, headers={"range": f"bytes={start}-{end - 1}"})
        assert (part.status_code, part.content) == (206, whole[start:end])
        assert b"".join(movie.read(start, end)) == whole[start:end]


@pytest.mark.parametrize("name", ["long.mp4", "long-open.mp4"])
def test_ffmpeg_and_gstreamer_show_exactly_the_range_and_ffmpeg_seeks(name, ingested, source, http):
    flow, expected = ingested(name), hashes(source(name))[0]
    url = url_of(flow, "file.mp4", frames(49, 262))
    assert [each.kind for each in boxes(http.get(url).content)] == [b"ftyp", b"moov", b"mdat"]
    assert hashes(url)[0] == expected[49:262]
    assert hashes(url, "-ss", 6)[0] == expected[199:262]
    # GStreamer stops at a keyframe that is nearer to the end than the hidden start is long. Here none is.
    url = url_of(flow, "file.mp4", frames(37, 270))
    shown = gstreamer(f"souphttpsrc location={url} ! qtdemux ! avdec_h264 ! fdsink sync=false")
    trim = "-vf", "trim=start_frame=37:end_frame=270", "-fps_mode", "passthrough"
    assert shown == ffmpeg("-i", source(name), *trim, "-f", "rawvideo", "-")


def test_every_store_serves_the_same_file(any_service, source):
    with Client(any_service.url) as client:
        flow = ingest_media(client, source("long.mp4"), label="every store").flow
        url = url_of(flow, "file.mp4")
        assert hashes(url) == hashes(source("long.mp4"))
        movie = open_movie(flow, ".mp4")
        assert b"".join(movie.read(0, movie.size)) == httpx.get(url).content


@pytest.mark.parametrize("name", ["long.mp4", "long-open.mp4"])
async def test_whole_tables_are_listed_as_they_are_frame_by_frame(name, ingested, service, monkeypatch):
    """Clips, holes and joins put cuts among the whole segments."""
    monkeypatch.setattr(tables, "_SEGMENTS_AT_ONCE", 3)
    monkeypatch.setattr(tables, "_TABLE_ROWS", 80)
    track, chance = ingested(name).tracks()[0], random.Random(2)
    edited = track.clip(frames(7, 300))
    edited.append(track, frames(48, 260))
    edited.append(track)
    edited.delete(frames(620, 633))
    async with open_offline(Settings(store=service.store.url), may_write=False) as services:
        timeline = (await services.flows.open(edited.id)).timeline
        for first, stop in [(0, 900), *(sorted(chance.sample(range(820), 2)) for _ in range(40))]:
            bounds = frames(first, stop).bounds_ns()
            for decodable, slow in (
                (True, decode_order(timeline, *bounds)),
                (False, timeline.frames(*bounds)),
            ):
                expected = tables.as_table([frame async for some in slow for frame in some]).rows
                listed = [
                    table.rows async for table in tables.frame_tables(timeline, *bounds, decodable=decodable)
                ]
                columns = ["pts", "dts", "duration", "offset", "crc", "flags"]
                found = numpy.concatenate(listed)[columns].tolist() if listed else []
                assert found == expected[columns].tolist(), (first, stop, decodable)


@pytest.fixture(params=["in one request", "by uploads", "by release 0.1"])
def route(request, monkeypatch):
    """How ingested segments reach the store."""
    if request.param != "in one request":
        monkeypatch.setattr(batch, "LARGEST_FILE", 0)
    if request.param == "by release 0.1":
        monkeypatch.setattr(upload, "stated_crc", lambda _: None)
    return request.param


async def test_records_say_which_segments_share_a_header(route, ingested, service):
    """Or an hour's file would first read thousands of headers."""
    track = ingested("long.mp4").tracks()[0]
    async with open_offline(Settings(store=service.store.url), may_write=False) as services:
        timeline = (await services.flows.open(track.id)).timeline
        [stated] = {window.object.header_crc async for window in timeline.windows()}
    [header] = headers(track, track.lookup(["0:0"]))
    assert stated == (None if route == "by release 0.1" else crc32c(header))


def test_a_join_of_unlike_encodings_plays_through(route, ingested, source, http, tmp_path):
    first, second = ingested("h264.mp4"), ingested("other.mp4")
    joined = first.clip()
    joined.append(second)
    assert (
        hashes(url_of(joined, "file.mp4"))[0]
        == hashes(source("h264.mp4"))[0] + hashes(source("other.mp4"))[0]
    )
    export_media(joined, tmp_path / "out.mp4")
    assert http.get(url_of(joined, "file.mp4")).content == (tmp_path / "out.mp4").read_bytes()


def test_the_etag_follows_the_frames_of_the_range_alone(ingested, http):
    flow = ingested("long.mp4")
    url = url_of(flow, "file.mp4", frames(100, 200))
    before = http.get(url)
    flow.delete(frames(250, 300))
    flow.set_tag("note", "anything")
    assert http.head(url).headers["etag"] == before.headers["etag"]
    resuming = {"range": "bytes=100-", "if-match": before.headers["etag"]}
    assert http.get(url, headers=resuming).content == before.content[100:]
    flow.delete(frames(150, 175))
    assert http.get(url, headers=resuming).status_code == 412
    after = http.get(url, headers={"range": "bytes=100-", "if-range": before.headers["etag"]})
    assert (after.status_code, len(hashes(url)[0])) == (200, 75)
    assert after.headers["etag"] != before.headers["etag"]
    flow.undo()
    assert http.get(url).content == before.content


def test_a_gap_too_long_for_a_sample_table_keeps_its_length(ingested, client):
    track = ingested("h264.ts").tracks()[0]
    both = track.clip()
    client.request(
        "POST", f"/flows/{both.id}/references", json={"flow_id": track.id, "ts_offset": "100000:0"}
    )
    url = url_of(both, "file.mp4")
    assert len(hashes(url)[0]) == 180
    assert float(probe(url, "format=duration")["format"]["duration"]) == pytest.approx(100_003, abs=0.01)


def test_a_damaged_frame_is_never_served(start_service, source):
    service = start_service()
    with Client(service.url) as client:
        flow = ingest_media(client, source("prores.mov")).flow
        info = flow.tracks()[0].lookup(["0:0"])[0]
        [path] = service.directory.rglob(f"*{info.object_id}")
        data = bytearray(path.read_bytes())
        data[info.offset + 50] ^= 1
        path.write_bytes(data)
        reply = httpx.get(url_of(flow, "file.mov", frames(0, 1)))
    assert (reply.status_code, reply.json()["type"]) == (500, "Damaged")


@pytest.mark.parametrize("wanted", [10, 3 << 20])
async def test_part_of_a_large_frame_is_not_finished_until_all_of_it_has_passed_its_crc(
    wanted, start_service
):
    service = start_service()
    with Client(service.url) as client:
        flow = client.create_flow()
        flow.put("0:0", bytes(4 << 20))
    [path] = service.directory.rglob("*.object.*")
    with path.open("r+b") as file:
        file.seek(-1000, 2)  # near the frame's end, and before the object's closing record
        file.write(b"!")
    async with open_offline(Settings(store=service.store.url), may_write=False) as services:
        [frame] = await (await services.flows.open(flow.id)).timeline.first_frames(0, 1, 1)

        class OnePiece:
            async def pieces(self, start, end):
                yield [Stored(frame, start, end - start)]

        sent = 0
        with pytest.raises(Damaged):
            async for chunk in read_file(
                services.reader, services.transfer.budget, OnePiece(), 0, wanted, is_remote=False
            ):
                sent += len(chunk)
    assert sent < wanted


def test_a_header_names_the_tracks_that_are_left_out(ingested, http):
    cued, plain = ingested("sample_scte35.ts"), ingested("long.mp4")
    assert http.get(url_of(cued, "file.mp4")).headers["tracks-left-out"] == cued.tracks()[2].id
    (video, sound), second = plain.tracks(), ingested("h264.mp4").tracks()[0]
    members = [{"id": track.id, "role": f"role {n}"} for n, track in enumerate((video, sound, second))]
    two_pictures = plain.client.create_flow(format=plain.format, flow_collection=members)
    assert http.head(url_of(two_pictures, "hls/index.m3u8")).headers["tracks-left-out"] == second.id
    for flow, name in ((two_pictures, "file.mp4"), (plain, "hls/index.m3u8")):
        assert "tracks-left-out" not in http.get(url_of(flow, name)).raise_for_status().headers


async def test_the_tracks_are_the_flow_s_own_while_the_catalogue_is_behind(ingested, service):
    flow = ingested("long.mp4")
    video, _ = flow.tracks()
    async with open_offline(Settings(store=service.store.url)) as services:
        opened = await services.flows.open(flow.id)
        document = await opened.document()
        document["flow_collection"] = document["flow_collection"][:1]

        async def change_only_its_own_log(transaction):
            write_document(transaction, document, opened.head, False)

        await opened.table.commit(change_only_its_own_log)
        assert len((await services.catalogue.flow(flow.id)).document["flow_collection"]) == 2
        found = await open_with_tracks(services.flows, services.remuxed, flow.id)
    assert [one.id for one, _ in found] == [flow.id, video.id]


async def test_a_long_range_is_listed_past_the_caches(ingested, service, monkeypatch):
    track = ingested("long.mp4").tracks()[0]
    monkeypatch.setattr(timelines, "_objects", LRUCache(1 << 20))
    monkeypatch.setattr(tables, "_SEGMENTS_CACHED", 4)
    async with open_offline(Settings(store=service.store.url), may_write=False) as services:
        timeline = (await services.flows.open(track.id)).timeline
        listed = [one async for some in tables.placed_objects(timeline, 0, 1 << 60) for one in some]
    assert len(listed) > 4
    assert not timelines._objects


def test_refusals_name_the_cure(ingested, client, http):
    def refusal(flow, name, timerange=None):
        reply = http.get(url_of(flow, name, timerange))
        return f"{reply.status_code} {reply.json()['summary']}"

    prores, two = ingested("prores.mov"), ingested("two-sounds.mp4")
    assert refusal(prores, "file.mp4").startswith("400 A .mp4 file cannot hold prores or pcm_s24le")
    assert refusal(prores, "file.mp4").endswith("Ask for file.mov.")
    sound_alone = f"?track={prores.tracks()[1].id}"
    assert refusal(prores, "file.wav").endswith(f"file.mov, or for one track, as with {sound_alone}.")
    assert http.head(url_of(prores, "file.wav") + sound_alone).status_code == 200
    assert refusal(prores, "original", "[0:0_1:0)").startswith("400 An original is the whole")
    assert "Ask for file.mp4" in refusal(ingested("vp9.webm"), "file.mov")
    assert "Ask for file.mov" in refusal(prores, "hls/index.m3u8")
    for name in ("file.mp4", "hls/index.m3u8"):
        for timerange in ("[90:0_", "()"):
            assert refusal(two, name, timerange).startswith(f"404 Flow {two.id} has no frames in")
        assert "not video or audio from `framewell ingest`" in refusal(client.create_flow(), name)
        assert refusal(two, name, "soon").startswith("400 timerange")
    turned = ingested("h264.mp4").tracks()[0].clip()
    turned.append(ingested("turned.mp4").tracks()[0])
    assert "Ask for the timeranges _3:3000000) and [3:3000000_" in refusal(turned, "file.mp4")


def test_a_range_past_the_limit_is_refused_and_a_shorter_one_is_not(start_service, source):
    service = start_service(env={"FRAMEWELL_MAX_FILE_FRAMES": 500})
    with Client(service.url) as client:
        flow = ingest_media(client, source("long.mp4")).flow
        for name in ("file.mp4", "hls/index.m3u8"):
            reply = httpx.get(url_of(flow, name))
            assert reply.status_code == 400
            assert "500 frames" in reply.text
            assert "shorter timerange" in reply.text
            assert httpx.get(url_of(flow, name, frames(0, 100))).status_code == 200


def test_export_writes_the_same_file_to_a_pipe(ingested, source, framewell, http):
    flow, wave = ingested("prores.mov"), ingested("sound.wav")
    piped = framewell("export", flow.id, "-", "--timerange", frames(5, 9)).stdout_bytes
    assert piped == http.get(url_of(flow, "file.mov", frames(5, 9))).content
    assert framewell("export", wave.id, "-").stdout_bytes[:4] == b"RIFF"
    assert framewell("export", wave.id, "-", "--container", "mov").stdout_bytes[4:12] == b"ftypqt  "
    assert framewell("export", flow.id, "-", "--original").stdout_bytes == source("prores.mov").read_bytes()
    assert "cannot hold prores" in framewell.fails("export", flow.id, "-", "--container", "mp4")
    assert "for a range sent to a pipe" in framewell.fails("export", flow.id, "a.mov", "--container", "mp4")


def test_a_wav_file_keeps_its_speakers_and_becomes_rf64_past_4_gib(ingested, source, tmp_path):
    flow = ingested("surround.wav")
    entries = "stream=codec_name,sample_rate,channel_layout,duration_ts"
    assert probe(url_of(flow, "file.wav"), entries) == probe(source("surround.wav"), entries)
    assert sound(url_of(flow, "file.wav")) == sound(source("surround.wav"))
    [header], size = headers(flow, flow.lookup(["0:0"])), 18 * 300_000_000
    with (tmp_path / "long.wav").open("wb") as sparse:
        sparse.truncate(sparse.write(wave_header("pcm_s24le", describe_header(header), size, {})) + size)
    assert probe(tmp_path / "long.wav", entries)["streams"][0]["duration_ts"] == 300_000_000


@pytest.mark.parametrize("name", ["96k.flac", "96k-alac.m4a", "96k-aac.m4a"])
def test_a_rate_too_high_for_a_sample_entry_is_still_counted_in_samples(name, ingested):
    url = url_of(ingested(name), "file.mp4", "[0:100000000_0:400000000)")
    [track] = probe(url, "stream=time_base,duration_ts")["streams"]
    assert (track["time_base"], track["duration_ts"]) == ("1/96000", 28800)


@pytest.mark.parametrize(("name", "tag"), [("xdcam.mxf", "xd5c"), ("mp3.mkv", ".mp3")])
def test_quicktime_has_the_tags_that_editors_know(name, tag, ingested):
    url = url_of(ingested(name), "file.mov")
    assert probe(url, "stream=codec_tag_string")["streams"][0]["codec_tag_string"] == tag
    assert hashes(url)[0]


def test_a_movie_keeps_its_compressors_name(ingested, source):
    url, entries = url_of(ingested("prores.mov"), "file.mov"), "stream_tags=encoder"
    ours, theirs = (probe(path, entries)["streams"][0]["tags"] for path in (url, source("prores.mov")))
    assert ours["encoder"] == theirs["encoder"]
