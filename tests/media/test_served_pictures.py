"""GET /flows/{id}/pictures/{name}."""

import io
import signal
import struct
import zlib
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import av
import httpx
import numpy
import pytest

from framewell import Client
from framewell.media.ingest import ingest_media
from framewell.media.pictures import save_picture
from tests.media.clips import RECIPES, VIDEO, ffmpeg

CLIPS = RECIPES | {
    "alpha.webm": f"{VIDEO} -t 0.2 -vf format=yuva420p,geq=lum=X:cb=Y:cr=X:a=X -c:v libvpx-vp9"
}


@pytest.fixture
def http(service):
    with httpx.Client(base_url=service.url, timeout=60) as client:
        yield client


def pixels(file):
    with av.open(io.BytesIO(file)) as opened:
        return next(opened.decode()).to_ndarray(format="rgb24").astype(int)


def assert_as_saved(http, flow, time, folder):
    for extension, kind in (("png", "image/png"), ("jpg", "image/jpeg")):
        save_picture(flow.picture(time), folder / f"saved.{extension}")
        reply = http.get(f"/flows/{flow.id}/pictures/{time}.{extension}")
        assert (reply.status_code, reply.headers["content-type"]) == (200, kind), reply.text
        saved = (folder / f"saved.{extension}").read_bytes()
        numpy.testing.assert_array_equal(pixels(reply.content), pixels(saved))
        # By CRC, since pytest takes minutes to show how two large files differ.
        assert zlib.crc32(reply.content) == zlib.crc32(saved)


@pytest.mark.parametrize(
    "name", ["prores.mov", "dnxhd.mxf", "mpeg2.mxf", "hevc.mp4", "open-gop.mp4", "large.mov"]
)
def test_a_picture_of_video_is_the_one_that_get_saves(name, http, stored, tmp_path):
    flow = stored(name)
    times = [info.timestamp for info in flow.tracks()[0].frames()]
    for time in times[11:13] or times[1:]:
        assert_as_saved(http, flow, time + "0:1000", tmp_path)


@pytest.mark.parametrize("matrix", ["bt709", "bt2020nc", "smpte170m"])
def test_a_jpeg_has_the_colours_of_a_png_whatever_the_videos_matrix(matrix, http, stored, tmp_path):
    flat = "-f", "lavfi", "-i", "color=s=64x48:d=0.04,geq=lum=140:cb=90:cr=80"
    stated = "-vf", f"setparams=colorspace={matrix}", "-colorspace", matrix
    ffmpeg(*flat, *stated, "-c:v", "prores", tmp_path / "in.mov")
    path = f"/flows/{stored(tmp_path / 'in.mov').id}/pictures/0:0"
    expected = pixels(http.get(f"{path}.png").content)[9, 9]
    for query in ("", "?width=49", "?width=16"):
        assert numpy.abs(pixels(http.get(f"{path}.jpg{query}").content) - expected).max() <= 5


def test_a_picture_has_the_alpha_of_another_track(http, stored, clip, tmp_path):
    flow = stored(clip("alpha.webm", CLIPS))
    assert flow.picture("0:100000000").format.name == "yuva420p"
    assert_as_saved(http, flow, "0:100000000", tmp_path)


@pytest.mark.parametrize("suffix", ["dpx", "exr"])
def test_a_picture_of_a_sequence_is_the_one_that_get_saves(suffix, http, client, framewell, tmp_path):
    ffmpeg(*VIDEO.split(), "-frames", 3, tmp_path / f"shot.%04d.{suffix}")
    flow = client.flow(framewell.json("ingest", tmp_path, "--rate", 25)["id"])
    assert_as_saved(http, flow, flow.timestamp_of(2), tmp_path)


@pytest.mark.parametrize(("name", "height"), [("prores.mov", 36), ("h264.mp4", 27), ("turned.mp4", 120)])
def test_width_gives_square_pixels_upright(name, height, http, stored, clip):
    ours = pixels(http.get(f"/flows/{stored(name).id}/pictures/0:0.png?width=60").content)
    words = ["-frames", 1, "-vf", f"scale=60:{height}", "-c:v", "png", "-f", "image2pipe", "-"]
    assert ours.shape == (height, 60, 3)
    assert numpy.abs(ours - pixels(ffmpeg("-i", clip(name), *words))).mean() < 10


def test_a_cached_picture_holds_until_its_frame_changes(http, stored):
    flow, other = stored("prores.mov").tracks()[0], stored("dnxhd.mov").tracks()[0]
    path = f"/flows/{flow.id}/pictures/0:0.jpg"
    first = http.get(path)
    known = {"If-None-Match": first.headers["etag"]}
    assert first.headers["cache-control"] == "private, max-age=60"
    assert http.head(path).headers["content-length"] == str(len(first.content))
    assert http.get(path, headers=known).status_code == 304
    assert http.get(f"{path}?width=80", headers=known).status_code == 200
    flow.delete("_")
    assert http.get(path, headers=known).status_code == 404
    http.post(f"/flows/{flow.id}/references", json={"flow_id": other.id}).raise_for_status()
    assert pixels(http.get(path, headers=known).content).shape == (128, 256, 3)


def test_match_steps_over_a_gap(http, stored):
    flow = stored("prores.mov")
    flow.delete("[1:0_2:0)")
    after = next(flow.tracks()[0].frames("[1:500000000_"))
    path = f"/flows/{flow.id}/pictures/1:500000000.jpg"
    assert http.get(path).json()["type"] == "FrameNotFound"
    headers = http.get(f"{path}?match=after").headers
    assert (headers["frame-timestamp"], headers["frame-duration"]) == (
        str(after.timestamp),
        str(after.duration),
    )
    assert headers["cache-control"] == "private, no-cache"


def test_what_gives_no_picture_says_why(http, client, stored):
    video, images = stored("h264.mp4"), client.create_flow(codec="image/png", width=8, height=8, rate=1)
    images.put("0:0", b"not a picture")
    for flow, name, status, words in [
        (video, "0:0.gif", 404, ".jpg or .png"),
        (video, "soon.jpg", 400, "timestamp"),
        (video, "9:0.jpg", 404, "match=nearest"),
        *((video, f"0:0.jpg?width={width}", 400, "1 to 8192") for width in ("", "0", "-1", "8193", "²")),
        (stored("sound.wav"), "0:0.jpg", 400, "no pictures"),
        (images, "0:0.jpg", 422, "cannot be decoded"),
    ]:
        reply = http.get(f"/flows/{flow.id}/pictures/{name}")
        assert (reply.status_code, words in reply.json()["summary"]) == (status, True), reply.text


def test_pictures_come_from_s3(s3_service, clip, tmp_path):
    with Client(s3_service.url) as client, httpx.Client(base_url=s3_service.url, timeout=60) as http:
        assert_as_saved(http, ingest_media(client, clip("h264.mp4")).flow, "1:500000000", tmp_path)


def black_png(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes((side // 8 + 1) * side), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")


def test_a_crash_or_too_large_a_picture_costs_one_request(start_service):
    limits = {"FRAMEWELL_DECODERS": 1, "FRAMEWELL_DECODER_QUEUE": 0, "FRAMEWELL_DECODER_MEMORY": "512MiB"}
    service = start_service(env=limits | {"FRAMEWELL_ADMIN_TOKEN": "secret"})
    with Client(service.url, token="secret") as client:
        flow = client.create_flow(codec="image/png", width=8, height=8, rate=1)
        flow.put("0:0", black_png(8))
        flow.put("1:0", black_png(16000))

    def get(time="0:0"):
        return httpx.get(f"{service.url}/flows/{flow.id}/pictures/{time}.jpg?access_token=secret", timeout=60)

    [worker] = service.workers()
    assert worker.children() == []
    assert get().status_code == 200
    [decoder] = worker.children()
    decoder.suspend()
    with ThreadPoolExecutor() as threads:
        [refused], [held] = wait([threads.submit(get), threads.submit(get)], return_when=FIRST_COMPLETED)
        decoder.send_signal(signal.SIGSEGV)
        decoder.resume()
    assert (refused.result().status_code, refused.result().headers["retry-after"]) == (503, "1")
    assert (held.result().status_code, "crashes the decoder" in held.result().text) == (422, True)
    huge = get("1:0")
    assert (huge.status_code, "FRAMEWELL_DECODER_MEMORY" in huge.text) == (422, True), huge.text
    assert get().status_code == 200
    assert worker.is_running()
