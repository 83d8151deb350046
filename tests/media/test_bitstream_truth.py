"""Containers whose times and keyframe flags are absent or wrong. The ffmpeg program says what is right."""

import hashlib
import struct
from fractions import Fraction

import pytest

from framewell import Timestamp
from framewell.media.containers.boxes import rewrite
from framewell.media.export import export_media
from tests.media.clips import ffmpeg, hashes

PICTURES = "-f lavfi -i testsrc2=s=160x96:r=25:d=2.8"
X264 = "-c:v libx264 -preset veryfast -g 12 -sc_threshold 0"
X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=12"
RECIPES = {
    "h264.avi": f"{PICTURES} {X264} -bf 2",
    "open.h264": f"{PICTURES} {X264} -flags +ildct -x264-params open-gop=1:b-adapt=0:cqm=jvt",
    "hevc.hevc": f"{PICTURES} {X265}",
    "hevc.avi": "-i {hevc.mp4} -c copy -tag:v HEVC -bsf:v hevc_mp4toannexb",
    "hevc.mp4": f"{PICTURES} {X265}",
    "h264.mp4": f"{PICTURES} {X264}",
    "copied.avi": "-i {h264.mp4} -c copy",
    "mpeg4.avi": f"{PICTURES} -c:v mpeg4 -bf 2 -g 12",
    "packed.avi": f"{PICTURES} -c:v libxvid -bf 2 -g 12",
    "mpeg2.avi": f"{PICTURES} -c:v mpeg2video -bf 2 -g 12",
    "mpeg2.m2v": "-i {mpeg2.avi} -c copy",
    "mpeg4.m4v": "-i {mpeg4.avi} -c copy -f m4v",
    "h264.asf": f"{PICTURES} {X264}",
    "h264.mxf": f"{PICTURES} {X264}",
    "h264.mpg": f"{PICTURES} {X264}",
    "unordered.mp4": "-i {h264.avi} -c copy",
    "unordered.mkv": "-i {unordered.mp4} -c copy",
    "unordered.ts": "-i {unordered.mp4} -c copy",
    "unordered-hevc.mp4": "-i {hevc.mp4} -c copy -bsf:v setts=ts=N*512",
    "refresh.mp4": f"{PICTURES} {X264} -bf 0 -x264-params intra-refresh=1:keyint=12",
    "refresh-b.mkv": f"{PICTURES} {X264} -bf 2 -x264-params intra-refresh=1:keyint=8",
    "refresh-16.ts": f"{PICTURES} {X264} -bf 0 -x264-params intra-refresh=1:keyint=16",
    "refresh-hevc.mp4": f"{PICTURES} {X265}:intra-refresh=1:bframes=0",
    "open.mp4": f"{PICTURES} {X264} -x264-params open-gop=1:b-adapt=0",
    "vp9.mp4": f"{PICTURES} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 12",
    "av1.mp4": f"{PICTURES} -c:v libaom-av1 -usage realtime -cpu-used 8 -g 12",
    "mpeg4.mp4": f"{PICTURES} -c:v mpeg4 -bf 2 -g 12",
    "mpeg2.mov": f"{PICTURES} -c:v mpeg2video -bf 2 -g 12",
}
RAW = (".h264", ".hevc", ".m2v", ".m4v")


def md5_of(picture):
    planes = picture.planes
    rows = (
        memoryview(plane)[row * plane.line_size :][: plane.width]
        for plane in planes
        for row in range(plane.height)
    )
    return hashlib.md5(b"".join(rows)).hexdigest()


def check_pictures(flow, expected, tmp_path):
    """Each picture by itself, through a clip, and in exports of the whole and of a range."""
    frames = [info for info in flow.frames() if not info.discard]
    start = frames[0].timestamp.ns
    assert [info.timestamp.ns - start for info in frames] == [n * 40_000_000 for n in range(len(expected))]
    assert flow.rate == 25
    assert [md5_of(picture) for picture in flow.pictures(info.timestamp for info in frames)] == expected
    export_media(flow, tmp_path / "whole.mp4")
    assert hashes(tmp_path / "whole.mp4") == [expected]
    first = len(expected) - 21
    stretch = f"[{frames[first].timestamp}_{frames[first + 14].timestamp})"
    export_media(flow, tmp_path / "part.mp4", timerange=stretch)
    # FFmpeg complains of missing references when it starts at a recovery point.
    assert hashes(tmp_path / "part.mp4", "-v", "fatal") == [expected[first : first + 14]]
    return Timestamp.from_ns(start)


def ingested(stored, path):
    return stored(path, rate=Fraction(25) if path.suffix in RAW else None)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in RECIPES
        if not name.endswith((".mp4", ".mov")) or name.startswith(("unordered", "refresh"))
    ],
)
def test_picture_n_is_the_sources_nth(name, clip, stored, tmp_path):
    path = clip(name, RECIPES)
    [expected] = hashes(path)
    flow = ingested(stored, path)
    if name == "packed.avi":  # FFmpeg never decodes the last B picture that is packed
        expected.insert(-1, md5_of(flow.picture(list(flow.frames())[-2].timestamp)))
    start = check_pictures(flow, expected, tmp_path)
    if path.suffix in (".avi", *RAW):
        assert start.ns == 0


@pytest.mark.parametrize("table", ["absent", "wrong"])
@pytest.mark.parametrize("name", ["open.mp4", "hevc.mp4", "vp9.mp4", "av1.mp4", "mpeg4.mp4", "mpeg2.mov"])
def test_a_sync_table_is_not_believed(name, table, clip, stored, tmp_path):
    source, path = clip(name, RECIPES), tmp_path / name
    wrong = struct.pack(">6I", 0, 4, 3, 20, 44, 52) if table == "wrong" else None
    where = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stss")
    path.write_bytes(rewrite(source.read_bytes(), where, lambda _: wrong))
    flow = stored(path)
    keyframes = [
        [info.timestamp for info in each.frames() if info.keyframe] for each in (flow, stored(source))
    ]
    assert keyframes[0] == keyframes[1]
    assert [md5_of(picture) for picture in flow.pictures(["1:0", "2:120000000"])] == [
        hashes(source)[0][n] for n in (25, 53)
    ]


def test_intra_refresh_is_decoded_from_one_cycle_back_even_in_a_clip(clip, stored, tmp_path):
    flow, [expected] = stored(clip("refresh.mp4", RECIPES)), hashes(clip("refresh.mp4", RECIPES))
    [needed] = flow.lookup_decodable(["2:0"])
    assert [str(needed[0].timestamp), len(needed)] == ["1:440000000", 15]
    part = flow.clip("[1:920000000_")
    flow.destroy()
    assert [md5_of(picture) for picture in part.pictures(["1:920000000", "2:0"])] == [
        expected[48],
        expected[50],
    ]


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("open.h264", b"\0\0\0\1\x67"),
        ("hevc.hevc", b"\0\0\0\1\x40"),
        ("mpeg2.m2v", b"\0\0\1\xb3"),
        ("refresh.h264", b"\0\0\0\1\x67"),
    ],
)
def test_a_stream_that_begins_at_a_later_keyframe_shows_only_whole_pictures(
    name, mark, clip, stored, tmp_path
):
    recipes = RECIPES | {
        "refresh.h264": f"{RECIPES['refresh.mp4']}:repeat-headers=1",
        "hevc.hevc": f"{RECIPES['hevc.hevc']}:repeat-headers=1",
    }
    whole, path = tmp_path / f"whole-{name}", tmp_path / name
    ffmpeg(*recipes[name].replace("{mpeg2.avi}", str(clip("mpeg2.avi", RECIPES))).split(), whole)
    data = whole.read_bytes()
    path.write_bytes(data[data.index(mark, len(data) // 10) :])
    flow = ingested(stored, path)
    hidden = sum(info.discard for info in flow.frames())
    assert 0 < hidden < 12
    assert check_pictures(flow, hashes(whole)[0][hidden - flow.frame_count() :], tmp_path).ns == 0
    export_media(flow, tmp_path / "out.ts")


def field_coded(frames):
    """H.264 with each field a picture of its own, as AVCHD cameras write and x264 cannot. It is 16x32."""

    def golomb(*numbers):
        return "".join(f"{n + 1:b}".zfill(2 * (n + 1).bit_length() - 1) for n in numbers)

    def unit(kind, bits, rest=b""):
        bits = bits if rest else f"{bits}1"
        size = -(-len(bits) // 8)
        return bytes([0, 0, 0, 1, kind]) + int(bits.ljust(8 * size, "0"), 2).to_bytes(size) + rest

    stream = unit(0x67, f"{77:08b}{0:08b}{30:08b}{golomb(0, 4, 0, 4, 2)}0{golomb(0, 0)}00100")
    stream += unit(0x68, f"{golomb(0, 0)}00{golomb(0, 0, 0)}000{golomb(0, 0, 0)}000")
    for n in range(2 * frames):
        head = f"{golomb(0, 7, 0)}{n // 2:08b}1{n % 2}{'' if n else golomb(0)}{n:08b}{'0' if n else '00'}"
        stream += unit(0x61 if n else 0x65, head + golomb(0, 25), bytes([16 + n]) * 384 + b"\x80")
    return stream


@pytest.mark.parametrize("suffix", [".h264", ".ts"])
def test_two_fields_are_one_frame(suffix, stored, tmp_path):
    raw = tmp_path / "fields.h264"
    raw.write_bytes(field_coded(30))
    ffmpeg("-i", raw, "-c", "copy", "-bsf:v", "setts=ts=N*1800", tmp_path / "fields.ts")
    [expected] = hashes(raw)
    assert len(set(expected)) == 30
    check_pictures(ingested(stored, raw.with_suffix(suffix)), expected, tmp_path)
