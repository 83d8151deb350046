"""What a stock TAMS client stored opens in FFmpeg as a file, as HLS and by a link."""

import httpx
import pytest

from framewell import Client
from framewell.model.time import SECOND
from tests.files.conftest import frames, url_of
from tests.files.test_hls import pictures, playlists, read
from tests.media import stock
from tests.media.clips import ffmpeg, probe
from tests.media.test_stock_segments import TAI, segments

__all__ = ["segments"]


@pytest.fixture
def original(clip):
    return lambda name="closed.mp4": clip(name, stock.SOURCES)


def sound(path):
    found = probe(path, "packet=data_hash", "-select_streams", "a", "-show_data_hash", "md5")
    return [packet["data_hash"] for packet in found["packets"]]


@pytest.mark.parametrize(("name", "container"), [("muxed.ts", "video/mp2t"), ("muxed.m4s", "video/mp4")])
def test_muxed_segments_open_in_every_way(client, framewell, segments, original, tmp_path, name, container):
    flow = stock.muxed(client, segments(name), container)
    flow.update(status="closed_complete")
    shown, heard = pictures(original()), sound(original())[2:]  # less what starts before the first picture
    for route in ("file.mp4", "hls/index.m3u8"):
        assert pictures(url_of(flow, route)) == shown
        assert sound(url_of(flow, route))[-len(heard) :] == heard
    for playlist in playlists(url_of(flow, "hls/index.m3u8")):
        assert [one.discontinuity for one in read(playlist)[0]] == [0] * 4
    assert pictures(url_of(flow, "file.mov", frames(30, 80))) == shown[30:80]
    framewell("export", flow.id, tmp_path / "out.mp4")
    assert httpx.get(url_of(flow, "file.mp4")).content == (tmp_path / "out.mp4").read_bytes()


@pytest.mark.parametrize("name", ["open-gop.ts", "mid-gop.ts"])
def test_a_playlist_is_cut_at_keyframes_wherever_the_client_cut(client, segments, original, name):
    flow = stock.fill_by_the_book(stock.create(client, "video", "video/mp2t"), segments(name), TAI)
    flow = flow.clip()  # which is not live
    shown, url = pictures(original(stock.CUTS[name][0])), url_of(flow, "hls/index.m3u8")
    listed, _ = read(playlists(url)[0])
    assert [one.discontinuity for one in listed] == [0] * 4
    assert pictures(url) == pictures(url_of(flow, "file.mp4")) == shown


def test_sound_alone_plays_with_no_break(client, segments, original):
    flow = stock.fill(stock.create(client, "audio", "audio/mp4"), segments("audio.m4s")[:4]).clip()
    url = url_of(flow, "hls/index.m3u8")
    assert [one.discontinuity for one in read(playlists(url)[0])[0]] == [0] * 4
    assert sound(url) == sound(original())[:188]


def test_pieces_of_wav_are_one_wav(client, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "anoisesrc=r=48000:d=3:n=1000", source := tmp_path / "source.wav")
    paths = []
    for second in range(3):
        ffmpeg("-i", source, "-af", f"atrim={second}:{second + 1}", path := tmp_path / f"{second}.wav")
        paths.append(path)
    flow = stock.fill(stock.create(client, "audio", "audio/wav", codec="audio/x-raw-int"), paths)
    assert ffmpeg("-i", url_of(flow, "file.wav"), "-f", "s16le", "-") == ffmpeg(
        "-i", source, "-f", "s16le", "-"
    )


def test_a_link_shows_its_range_while_the_flow_grows_and_ends_with_it(client, framewell, segments, original):
    flow, shown = stock.muxed(client, segments("muxed.ts")[:3], "video/mp2t"), pictures(original())
    file, playlist, page = (
        framewell("url", flow.id, "--timerange", frames(25, 75), "--as", kind).stdout.strip()
        for kind in ("file", "hls", "viewer")
    )
    before = httpx.get(file).content
    stock.register(flow, stock.upload(flow, segments("muxed.ts")[3].read_bytes()), 3 * SECOND, 4 * SECOND)
    assert httpx.get(file).content == before
    assert pictures(file) == pictures(playlist) == shown[25:75]
    beside = page.rpartition("/")[0]
    assert [httpx.get(f"{beside}/pictures/{at}:0.jpg").status_code for at in range(4)] == [404, 200, 200, 404]
    flow.delete(frames(50, 75))
    assert httpx.get(file).status_code == 410


@pytest.mark.parametrize("name", ["muxed.ts", "mid-gop.ts"])
def test_a_live_playlist_only_grows(client, segments, name):
    flow, paths = stock.create(client, "video", "video/mp2t"), segments(name)
    times = [stock.own_times(path) for path in paths]
    ends, seen = [*(start for start, _ in times[1:]), times[-1][1]], []
    for number, (path, (start, _), end) in enumerate(zip(paths, times, ends, strict=True)):
        stock.register(flow, stock.upload(flow, path.read_bytes()), start, end)
        if end - times[0][0] > 3 * SECOND // 2:
            listed, has_ended = read(playlists(url_of(flow, "hls/index.m3u8"))[0])
            assert (listed[: len(seen)], has_ended) == (seen, False), number
            seen = listed
    assert [one.seconds for one in seen] == [1, 1, 1]


def test_too_long_a_range_is_refused_before_it_is_remuxed(start_service, segments):
    with Client(start_service(env={"FRAMEWELL_MAX_FILE_FRAMES": "70"}).url) as client:
        flow, paths = stock.create(client, "video", "video/mp2t"), segments("wrapping.ts")
        for second, data in enumerate([paths[0].read_bytes(), b"not media", paths[2].read_bytes()]):
            stock.register(flow, stock.upload(flow, data), second * SECOND, (second + 1) * SECOND)
        assert "FRAMEWELL_MAX_FILE_FRAMES" in httpx.get(url_of(flow, "file.mp4")).text
        refused = httpx.get(url_of(flow, "hls/index.m3u8", frames(0, 30)))
        assert (refused.status_code, "segment at [1:0_2:0)" in refused.text) == (422, True)
        assert httpx.get(url_of(flow, "file.mp4", frames(0, 25))).status_code == 200
