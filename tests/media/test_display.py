"""A picture is shown as its source means it, or refused by name."""

import struct
import zlib

import av
import numpy
import OpenEXR
import pytest
import tifffile

from framewell import FramewellError
from framewell.media.export import export_media
from framewell.media.pictures import as_shown, save_picture
from tests.media.clips import COLOUR, ffmpeg, probe

ONE = "-f lavfi -i testsrc2=s=96x64:r=25:d=0.04"
Y, X = numpy.mgrid[0:24, 0:40]
RGB = numpy.dstack([X / 39, Y / 23, (X < 8) & (Y < 8)]).astype("float32")
RGBA = numpy.dstack([RGB, numpy.ones_like(X, "float32")])
# What EXIF's eight orientations do to rows of pixels, and the same as a, b, c and d of a display matrix.
ORIENTATIONS = {
    1: (lambda a: a, (1, 0, 0, 1)),
    2: (numpy.fliplr, (-1, 0, 0, 1)),
    3: (lambda a: numpy.rot90(a, 2), (-1, 0, 0, -1)),
    4: (numpy.flipud, (1, 0, 0, -1)),
    5: (lambda a: a.swapaxes(0, 1), (0, 1, 1, 0)),
    6: (lambda a: numpy.rot90(a, -1), (0, 1, -1, 0)),
    7: (lambda a: numpy.rot90(a, 2).swapaxes(0, 1), (0, -1, -1, 0)),
    8: (numpy.rot90, (0, -1, 1, 0)),
}


def seen(path, *words):
    """The first picture as the ffmpeg program shows it, from 0 to 1."""
    _, size, _, pixels = ffmpeg(
        "-i", path, *words, "-frames", 1, "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"
    ).split(b"\n", 3)
    width, height = map(int, size.split())
    return numpy.frombuffer(pixels, "uint8").reshape(height, width, 3) / 255


def assert_alike(ours, theirs, within=0.02):
    assert ours.shape == theirs.shape
    assert numpy.abs(ours - theirs).mean() < within


@pytest.fixture
def saved(tmp_path):
    """A flow's first picture, saved and read back."""

    def save(flow, name="saved.png"):
        save_picture(flow.picture("0:0"), tmp_path / name)
        with av.open(tmp_path / name) as file:
            picture = next(file.decode())
        assert "DISPLAYMATRIX" not in picture.side_data
        return picture.to_ndarray(format="rgb24") / 255

    return save


@pytest.fixture
def still(client):
    def store(path):
        kind = {"exr": "x-exr", "tif": "tiff", "jpg": "jpeg", "png": "png"}[path.suffix[1:]]
        flow = client.create_flow(codec=f"image/{kind}", width=40, height=24, rate=1)
        flow.put("0:0", path.read_bytes())
        return flow

    return store


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    path = tmp_path_factory.mktemp("upright") / "upright.mp4"
    ffmpeg(*f"{ONE} -vf setsar=4/3 {COLOUR}".split(), path)
    return path


def with_matrix(source, path, a, b, c, d):
    data = bytearray(source.read_bytes())
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = struct.pack(">5i", *(round(n * 65536) for n in (a, b, 0, c, d)))
    path.write_bytes(data)
    return path


def pixel_ratio(path):
    return probe(path, "stream=sample_aspect_ratio")["streams"][0]["sample_aspect_ratio"]


@pytest.mark.parametrize("number", ORIENTATIONS)
def test_each_orientation_is_shown_and_survives_export(number, upright, stored, saved, tmp_path):
    source = with_matrix(upright, tmp_path / "in.mp4", *ORIENTATIONS[number][1])
    flow, expected = stored(source), seen(source)
    assert_alike(saved(flow), expected)
    if number in (2, 7):
        assert pixel_ratio(tmp_path / "saved.png") == ("3:4" if number == 7 else "4:3")
    # What the viewer does by the tags.
    plain = ORIENTATIONS[{6: 8, 8: 6}.get(number, number)][0](expected)[
        :, :: -1 if "framewell_mirrored" in flow.tags else 1
    ]
    assert_alike(numpy.rot90(plain, -int(flow.tags.get("framewell_rotation", 0)) // 90), expected)
    export_media(flow, tmp_path / "out.mov")
    assert_alike(seen(tmp_path / "out.mov"), expected)
    # The ffmpeg program reads Matroska's orientation only from version 6.1.
    export_media(flow, tmp_path / "out.mkv")
    assert_alike(saved(stored(tmp_path / "out.mkv")), expected)


def test_a_slanted_picture_is_turned(stored, saved, tmp_path):
    ffmpeg(*ONE.split(), tmp_path / "plain.mp4")
    source = with_matrix(tmp_path / "plain.mp4", tmp_path / "in.mp4", 0.866, 0.5, -0.5, 0.866)
    assert_alike(saved(stored(source)), seen(source), 0.04)


def test_a_container_with_no_orientation_says_so(upright, stored, framewell, tmp_path):
    flow = stored(with_matrix(upright, tmp_path / "in.mp4", -1, 0, 0, 1))
    assert "turned or mirrored" in framewell("export", flow.id, tmp_path / "out.ts").stderr
    assert "turned or mirrored" not in framewell("export", flow.id, tmp_path / "out.mp4").stderr


def test_a_join_of_two_orientations_has_right_pictures_and_no_wrong_export(upright, stored, tmp_path):
    source = with_matrix(upright, tmp_path / "in.mp4", -1, 0, 0, 1)
    joined = stored(upright).clip()
    joined.append(stored(source))
    assert_alike(as_shown(joined.picture("0:40000000")).to_ndarray() / 255, seen(source))
    with pytest.raises(ValueError, match="Export the parts"):
        export_media(joined, tmp_path / "out.mp4")


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "tiled.tif"])
def test_exif_orientation_is_applied_once(kind, still, saved, tmp_path):
    path = tmp_path / f"in.{kind}"
    tifffile.imwrite(tmp_path / "plain.tif", (RGB * 255).astype("uint8"))
    ffmpeg("-i", tmp_path / "plain.tif", path)
    plain = path.read_bytes()
    for number, (turn, _) in ORIENTATIONS.items():
        exif = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, number, 0, 0)
        if kind == "jpg":
            path.write_bytes(
                plain[:2] + struct.pack(">HH6s", 0xFFE1, len(exif) + 8, b"Exif") + exif + plain[2:]
            )
        elif kind == "png":
            chunk = len(exif).to_bytes(4) + b"eXIf" + exif + zlib.crc32(b"eXIf" + exif).to_bytes(4)
            path.write_bytes(plain[:33] + chunk + plain[33:])
        else:
            tile = (16, 16) if kind == "tiled.tif" else None
            tifffile.imwrite(path, RGBA, photometric="rgb", tile=tile, extratags=[(274, "H", 1, number)])
        flow = still(path)
        for name in ("saved.png", "saved.jpg", "saved.tif"):
            assert_alike(saved(flow, name), turn(RGB), 0.03)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "dpx"])
def test_a_saved_picture_states_the_shape_of_its_pixels(suffix, upright, stored, framewell, tmp_path):
    framewell("get", stored(upright).id, "0", "-o", tmp_path / f"out.{suffix}")
    assert pixel_ratio(tmp_path / f"out.{suffix}") == "4:3"


def test_pixels_are_stretched_on_request_and_for_bmp(upright, stored, saved, framewell, tmp_path):
    ffmpeg("-i", upright, "-c", "copy", "-aspect", "3:1", tmp_path / "wide.mkv")
    flow = stored(tmp_path / "wide.mkv")
    framewell("get", flow.id, "0", "-o", tmp_path / "out.png", "--square-pixels")
    expected = seen(upright, "-s", "192x64")
    assert_alike(seen(tmp_path / "out.png"), expected, 0.03)
    assert pixel_ratio(tmp_path / "out.png") == "1:1"
    assert_alike(saved(flow, "out.bmp"), expected, 0.03)
    assert "-o frame.png" in framewell.fails("get", flow.id, "0", "--square-pixels")


def test_a_clean_aperture_is_cropped_to(stored, saved, tmp_path):
    ffmpeg(*ONE.split(), "-c:v", "prores", *COLOUR.split(), tmp_path / "whole.mov")
    data = bytearray((tmp_path / "whole.mov").read_bytes())
    clap = struct.pack(">I4s8i", 40, b"clap", 80, 1, 48, 1, 4, 1, -2, 1)
    moov = data.rindex(b"moov")
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"apcn"):
        at = data.index(kind, moov) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(clap)).to_bytes(4)
    (tmp_path / "in.mov").write_bytes(data[: at + 86] + clap + data[at + 86 :])
    assert_alike(saved(stored(tmp_path / "in.mov")), seen(tmp_path / "whole.mov")[6:54, 12:92])


def test_every_curve_and_set_of_primaries_gives_a_picture(stored, tmp_path):
    ffmpeg(*ONE.split(), "-color_trc", "log100", tmp_path / "in.mp4")
    picture, expected = stored(tmp_path / "in.mp4").picture("0:0"), seen(tmp_path / "in.mp4")
    assert picture.color_trc == 9
    for number in range(24):
        picture.color_trc = picture.color_primaries = number
        save_picture(picture, tmp_path / f"{number}.png")
        assert_alike(as_shown(picture).to_ndarray() / 255, expected)
    assert_alike(seen(tmp_path / "9.png"), expected)


@pytest.mark.parametrize(
    "options",
    [
        *(f"-c:v libx264 -colorspace {name}" for name in ("bt2020c", "3")),
        "-c:v libx264 -pix_fmt gray10le -color_range pc",
        "-c:v ffv1 -pix_fmt yuv410p",
        "-c:v png -pix_fmt pal8",
        "-c:v png -pix_fmt monob",
        "-c:v png -pix_fmt ya16be",
        "-c:v rawvideo -pix_fmt uyvy422",
    ],
)
def test_matrices_and_pixel_formats_look_as_in_ffmpeg(options, stored, saved, tmp_path):
    ffmpeg(*ONE.split(), *options.split(), tmp_path / "in.mov")
    assert_alike(saved(stored(tmp_path / "in.mov")), seen(tmp_path / "in.mov"), 0.03)


def test_ycgco_is_converted_and_ictcp_is_refused_by_name(stored, saved, tmp_path):
    ffmpeg(*ONE.split(), *COLOUR.split(), "-pix_fmt", "yuv444p", tmp_path / "plain.mp4")
    ffmpeg("-i", tmp_path / "plain.mp4", "-vf", "colorspace=all=bt709:space=ycgco", tmp_path / "in.mp4")
    assert_alike(saved(stored(tmp_path / "in.mp4")), seen(tmp_path / "plain.mp4"), 0.03)
    ffmpeg(*ONE.split(), "-colorspace", "ictcp", tmp_path / "in.mkv")
    with pytest.raises(FramewellError, match="ICtCp"):
        saved(stored(tmp_path / "in.mkv"))


def layer(prefix, samples, names="RGB", kind="float16"):
    return {prefix + name: numpy.ascontiguousarray(samples[..., n], kind) for n, name in enumerate(names)}


def write_exr(path, parts, **header):
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage} | header
    OpenEXR.File([OpenEXR.Part(dict(header), dict(part), name) for name, part in parts.items()]).write(
        str(path)
    )
    return path


@pytest.mark.parametrize(
    "parts",
    [
        {"": layer("", RGBA, "RGBA")},
        {"": layer("", RGB) | layer("albedo.", 1 - RGB) | layer("", RGB, "Z", "float32")},
        {"": layer("View Layer.AO.", 1 - RGB) | layer("View Layer.Combined.", RGBA, "RGBA")},
        {"": layer("diffuse.", 1 - RGB) | layer("rgba.", RGB, ["red", "green", "blue"])},
        {"": layer("N.", 1 - RGB, "XYZ") | layer("shot.", RGB, "rgb")},
        {"": layer("", RGB) | layer("", RGBA[..., 3:], "A", "float32")},
        {"depth": layer("", RGB, "Z"), "diffuse": layer("", 1 - RGB), "beauty": layer("", RGB)},
    ],
    ids=["plain", "unnamed", "blender", "nuke", "only-colour", "mixed-types", "parts"],
)
@pytest.mark.parametrize("compression", ["ZIP", "DWAA"])
def test_an_exr_file_shows_its_main_layer(parts, compression, still, saved, tmp_path):
    path = write_exr(tmp_path / "in.exr", parts, compression=getattr(OpenEXR, f"{compression}_COMPRESSION"))
    assert_alike(saved(still(path)), RGB)


def test_an_exr_file_keeps_its_window_shape_and_light(still, saved, tmp_path):
    windows = {
        name: tuple(numpy.array(corner, "int32") for corner in corners)
        for name, corners in {"dataWindow": [(-4, 6), (35, 29)], "displayWindow": [(0, 0), (47, 27)]}.items()
    }
    path = write_exr(tmp_path / "in.exr", {"": layer("C.", RGB * 3 - 1)}, pixelAspectRatio=2.0, **windows)
    expected = numpy.zeros((28, 48, 3))
    expected[6:, :36] = (RGB * 3 - 1).clip(0, 1)[:22, 4:]
    assert_alike(saved(still(path)), expected)
    assert pixel_ratio(tmp_path / "saved.png") == "2:1"
    assert b"gAMA" + (100_000).to_bytes(4) in (tmp_path / "saved.png").read_bytes()
    plain = write_exr(tmp_path / "plain.exr", {"": layer("", RGB)})
    assert_alike(saved(still(plain), "out.jpg"), RGB ** (1 / 2.2), 0.03)


@pytest.mark.parametrize("samples", [RGB, RGBA, RGB[..., 0]], ids=["rgb", "rgba", "grey"])
def test_a_tiff_file_of_any_sample_type_and_layout_is_a_picture(samples, still, saved, tmp_path):
    path, colour = tmp_path / "in.tif", samples.ndim == 3
    whole = samples.astype(float)
    for array, options in [
        *((samples.astype(kind), {}) for kind in ("float16", "float32", "float64")),
        ((whole * (2**32 - 1)).astype("uint32"), {}),
        ((whole * 65535 - 32768).astype("int16"), {}),
        ((whole * 255).astype("uint8"), {"tile": (16, 16)}),
        ((whole * 65535).astype("uint16"), {"bigtiff": True, "byteorder": ">"}),
        (samples, {"byteorder": ">", "compression": "zlib"}),
        (numpy.where(samples == 1, 7, samples), {}),
        *([(samples.transpose(2, 0, 1).astype("float16"), {"planarconfig": "separate"})] if colour else []),
    ]:
        tifffile.imwrite(path, array, photometric="rgb" if colour else "minisblack", **options)
        assert_alike(saved(still(path)), RGB if colour else RGB[..., [0, 0, 0]])


def test_a_still_with_no_picture_is_refused_by_name(still, tmp_path):
    with pytest.raises(FramewellError, match=r"channels \('motion\.u', 'motion\.v'\)"):
        still(write_exr(tmp_path / "in.exr", {"": layer("motion.", RGB, "uv")})).picture("0:0")
    write_exr(tmp_path / "in.exr", {"": layer("C.", RGB)})
    tifffile.imwrite(tmp_path / "in.tif", RGB[..., 0], compression="zlib")
    for path in (tmp_path / "in.exr", tmp_path / "in.tif"):
        whole = path.read_bytes()
        for size in (3, 40, len(whole) - 50):
            path.write_bytes(whole[:size])
            with pytest.raises(FramewellError, match="cannot be decoded"):
                still(path).picture("0:0")
