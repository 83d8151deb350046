import hashlib
import os
import random

import av
import numpy
import pytest

from framewell import Client, Damaged, FrameNotFound, FramewellError
from framewell.media.decoding import pictures as decoding
from framewell.media.ingest import ingest_media
from tests.media.clips import VIDEO, ffmpeg, hashes


def md5(picture):
    digest = hashlib.md5()
    for plane in picture.planes:
        rows = numpy.frombuffer(plane, numpy.uint8).reshape(plane.height, -1)
        width = plane.width * (2 if picture.format.components[0].bits > 8 else 1)
        digest.update(rows[:, :width].tobytes())
    return digest.hexdigest()


def shown(flow):
    return [info.timestamp for info in flow.tracks()[0].frames() if not info.discard]


@pytest.mark.parametrize(
    "name",
    [
        "h264.ts",
        "cut.mp4",
        "open-gop.mp4",
        "hevc.mp4",
        "mpeg2.mxf",
        "vp9.webm",
        "av1.mkv",
        "vfr.mp4",
        "sample.mkv",
    ],
)
def test_every_picture_is_the_one_that_ffmpeg_shows(name, clip, stored):
    flow = stored(name)
    pairs = list(zip(shown(flow), hashes(clip(name))[0], strict=True))
    random.Random(1).shuffle(pairs)
    found = list(flow.pictures(time + "0:1000" for time, _ in pairs))
    assert [(picture.pts, md5(picture)) for picture in found] == [(time.ns, hash) for time, hash in pairs]
    for time, expected in pairs[:12]:
        assert md5(flow.picture(time)) == expected


@pytest.mark.parametrize("name", ["prores.mov", "dnxhd.mxf"])
def test_intra_pictures_are_those_of_the_source(name, clip, stored):
    with av.open(clip(name)) as source:
        expected = [md5(picture) for picture in source.decode(video=0)]
    flow = stored(name)
    assert [md5(picture) for picture in flow.pictures(shown(flow))] == expected


def test_a_clip_decodes_from_frames_outside_it(clip, stored):
    flow = stored("open-gop.mp4")
    times = shown(flow)
    cut = flow.clip(f"[{times[58]}_{times[66]})")
    flow.destroy()
    assert [md5(p) for p in cut.pictures(times[58:66])] == hashes(clip("open-gop.mp4"))[0][58:66]


def test_an_appended_flow_decodes_with_its_own_parameters(clip, stored):
    joined = stored("h264.mp4").clip()
    joined.append(stored("other.mp4"))
    assert md5(joined.picture(shown(joined)[100])) == hashes(clip("other.mp4"))[0][10]


def test_each_gop_is_decoded_once_and_only_as_far_as_needed(stored, monkeypatch):
    flow, fed = stored("vp9.webm"), []
    decode = decoding.decode_video
    monkeypatch.setattr(
        decoding, "decode_video", lambda h, packets, *a: fed.append(len(packets)) or decode(h, packets, *a)
    )
    times = shown(flow)
    assert len(list(flow.pictures(times[n] for n in (64, 3, 61, 9, 3)))) == 5
    assert sorted(fed) == [5, 10]
    fed.clear()
    monkeypatch.setattr(decoding, "_MOST_AT_ONCE", 7)
    assert len(list(flow.pictures(times))) == 90
    assert fed == [30, 30, 30]


def test_pictures_come_straight_from_s3(s3_service, clip):
    with Client(s3_service.url) as client:
        flow = ingest_media(client, clip("h264.mp4"), verify=True).flow
        assert [md5(p) for p in flow.pictures(shown(flow))] == hashes(clip("h264.mp4"))[0]


def test_what_has_no_picture_says_so(client, stored):
    with pytest.raises(FrameNotFound, match="9:0"):
        stored("h264.mp4").picture("9:0")
    for flow in (stored("sound.wav"), client.create_flow()):
        with pytest.raises(FramewellError, match="no pictures"):
            flow.picture("0:0")
    images = client.create_flow(codec="image/png", width=8, height=8, rate=1)
    images.put("0:0", b"not a picture")
    with pytest.raises(FramewellError, match="cannot be decoded"):
        images.picture("0:0")


@pytest.mark.parametrize("place", [300, -5000], ids=["header", "frame"])
def test_damage_is_an_error_and_never_a_wrong_picture(place, start_service, clip, tmp_path):
    with Client(start_service(tmp_path).url) as client:
        flow = ingest_media(client, clip("av1.mkv")).flow
        [path] = [p for p in tmp_path.rglob("*") if p.is_file() and b"ftyp" in p.read_bytes()[:4096]]
        data = bytearray(path.read_bytes())
        data[place + (data.index(b"ftyp") if place > 0 else 0)] ^= 1
        path.chmod(0o644)
        before = path.stat()
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(Damaged):
            list(flow.pictures(shown(flow)))


@pytest.mark.parametrize("suffix", ["png", "dpx", "tiff", "exr", "jpg"])
def test_image_sequences_have_pictures(suffix, client, framewell, tmp_path):
    ffmpeg(*VIDEO.split(), "-frames", 3, tmp_path / f"shot.%04d.{suffix}")
    flow = client.flow(framewell.json("ingest", tmp_path, "--rate", 25)["id"])
    with av.open(tmp_path / f"shot.0002.{suffix}") as file:
        expected = next(file.decode()).to_ndarray(format="rgb24")
    assert numpy.array_equal(flow.picture(flow.timestamp_of(2)).to_ndarray(format="rgb24"), expected)
    framewell("get", flow.id, "2", "-o", tmp_path / "out.bmp")
    assert len(hashes(tmp_path / "out.bmp")[0]) == 1


@pytest.mark.parametrize("name", ["h264.mp4", "turned.mp4", "dolbyVision-hdr.MOV", "alpha.mov"])
def test_get_saves_the_picture_upright_and_in_its_colours(name, clip, stored, framewell, tmp_path):
    framewell("get", stored(name).id, "0:70000000", "-o", tmp_path / "ours.png")
    ffmpeg("-i", clip(name), "-vf", r"select=eq(n\,2)", "-frames", 1, tmp_path / "theirs.png")
    with av.open(tmp_path / "ours.png") as one, av.open(tmp_path / "theirs.png") as other:
        ours, theirs = next(one.decode()), next(other.decode())
    assert (ours.format.name, ours.rotation) == (theirs.format.name, 0)
    difference = ours.to_ndarray(format="rgb24").astype(int) - theirs.to_ndarray(format="rgb24")
    assert numpy.abs(difference).mean() < 1.5
