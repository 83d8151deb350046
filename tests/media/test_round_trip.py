import json
import urllib.request

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from framewell.media.export import export_media
from tests.media.clips import RECIPES, SAMPLES, ffmpeg, framemd5, hashes, probe

WHOLE = [
    name
    for name in [*RECIPES, *SAMPLES]
    if name not in ("raw.h264", "vp8.webm", "other.mp4", "faststart.mp4")
]
FACTS = (
    "stream=codec_type,codec_name,codec_tag_string,profile,width,height,pix_fmt,field_order,sample_aspect_ratio,color_range,"
    "color_space,color_transfer,color_primaries,sample_rate,channels,channel_layout"
    ":stream_tags=language,timecode,title:stream_side_data:format_tags=timecode,title,com.apple.quicktime.model"
    ":packet=stream_index,flags"
)


def facts(path):
    found = probe(path, FACTS)
    tracks = []
    for index, stream in enumerate(found["streams"]):
        if stream["codec_type"] in ("video", "audio"):
            tags = {name.lower(): value for name, value in stream.get("tags", {}).items() if value != "und"}
            flags = [packet["flags"] for packet in found["packets"] if packet["stream_index"] == index]
            tracks.append(stream | {"tags": tags, "flags": flags})
    return tracks, {name.lower(): value for name, value in found["format"].get("tags", {}).items()}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_export_decodes_as_its_source_and_keeps_its_metadata(name, clip, stored, tmp_path):
    source, out = clip(name), tmp_path / name
    export_media(stored(name, verify=True), out)
    judge = hashes if name == "sample.mkv" else framemd5  # which misstates its rate, framemd5's unit of time
    assert judge(out) == judge(source)
    assert facts(out) == facts(source)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("h264.ts", ".mp4"),
        ("h264.mkv", ".mov"),
        ("h264.mp4", ".ts"),
        ("hevc.mp4", ".ts"),
        ("h264.mp4", ".mkv"),
        ("mpeg2.mxf", ".mov"),
        ("mpeg2.ts", ".mp4"),
        ("prores.mov", ".mxf"),
        ("prores.mov", ".mkv"),
        ("vp9.webm", ".mp4"),
        ("dolbyVision-hdr.MOV", ".mp4"),
        ("sample_h265.ts", ".mp4"),
    ],
)
def test_another_container_shows_the_same_pictures(name, suffix, clip, stored, tmp_path):
    out = tmp_path / f"out{suffix}"
    export_media(stored(name), out)
    ours, theirs = hashes(out), hashes(clip(name))
    assert ours[0] == theirs[0]
    assert len(ours) == len(theirs)


@pytest.mark.parametrize(
    "name",
    [
        "h264.mp4",
        "h264.ts",
        "hevc.mp4",
        "prores.mov",
        "dnxhd.mxf",
        "mpeg2.mxf",
        "mpeg2.ts",
        "vp9.webm",
        "av1.mkv",
    ],
)
def test_each_segment_plays_by_itself(name, client, stored, tmp_path):
    for track in stored(name).tracks():
        objects = {}
        for info in track.frames():
            objects.setdefault(info.object_id, []).append(info)
        assert objects
        for frames in objects.values():
            with urllib.request.urlopen(frames[0]._url) as reply:
                (tmp_path / "segment").write_bytes(reply.read())
            [decoded] = hashes(tmp_path / "segment")
            # An open GOP's leading pictures need the segment before.
            leading = next(n for n, info in enumerate(frames) if info.keyframe)
            assert len(decoded) == len(frames) - leading


def test_a_multi_flow_that_has_lost_a_track_exports_the_rest(clip, stored, tmp_path, caplog):
    flow, out = stored("h264.mp4"), tmp_path / "out.mp4"
    _, sound = flow.tracks()
    sound.destroy()
    export_media(flow, out)
    assert [track["codec_type"] for track in facts(out)[0]] == ["video"]
    assert facts(out)[0][0]["flags"] == facts(clip("h264.mp4"))[0][0]["flags"]
    assert f"Track {sound.id}" in caplog.text


def test_flows_are_valid_tams_and_true(stored, shared_dir):
    schemas = {
        path.name: json.loads(path.read_text()) for path in (shared_dir / "tams-8.2/schemas").glob("*.json")
    }
    registry = Registry().with_resources(
        (name, Resource(schema, specification=DRAFT202012)) for name, schema in schemas.items()
    )
    validator = Draft202012Validator(schemas["flow-get.json"], registry=registry)
    essence = {}
    for name in ("h264.mp4", "mpeg2.mxf", "vfr.mp4", "late-vfr.mp4", "prores.mov", "vp9.webm", *SAMPLES):
        flow = stored(name)
        flow.refresh()
        for each in {flow, *flow.tracks()}:
            validator.validate(each.metadata)
        essence[name] = [track.metadata["essence_parameters"] for track in flow.tracks()]
    ntsc = {"numerator": 30000, "denominator": 1001}
    assert essence["h264.mp4"][0] == {
        "frame_width": 160,
        "frame_height": 96,
        "frame_rate": ntsc,
        "interlace_mode": "progressive",
        "colorspace": "BT709",
        "transfer_characteristic": "SDR",
        "pixel_aspect_ratio": {"numerator": 4, "denominator": 3},
        "aspect_ratio": {"numerator": 20, "denominator": 9},
        "bit_depth": 8,
        "component_type": "YCbCr",
        "horiz_chroma_subs": 2,
        "vert_chroma_subs": 2,
        "avc_parameters": {"profile": 100, "flags": 0, "level": 11},
    }
    assert essence["mpeg2.mxf"][0]["interlace_mode"] == "interlaced_tff"
    assert essence["mpeg2.mxf"][1] == {
        "sample_rate": 48000,
        "channels": 1,
        "bit_depth": 24,
        "unc_parameters": {"unc_type": "interleaved"},
    }
    assert essence["vp9.webm"][0]["frame_rate"] == ntsc
    for name in ("vfr.mp4", "late-vfr.mp4", "sample_android_slow_motion.mp4"):
        assert essence[name][0]["vfr"] is True
    phone = essence["dolbyVision-hdr.MOV"][0]
    assert (phone["colorspace"], phone["transfer_characteristic"], phone["bit_depth"]) == (
        "BT2100",
        "HLG",
        10,
    )
    assert essence["sample_with_colr_mdcv_and_clli.mp4"][0]["transfer_characteristic"] == "PQ"


def test_tags_give_a_browser_what_it_needs(stored):
    video, audio = stored("h264.ts").tracks()
    assert video.tags["framewell_codec_string"] == "avc1.64000b"
    assert audio.tags["framewell_codec_string"] == "mp4a.40.2"
    assert audio.tags["framewell_extradata"] == "EYg="
    assert audio.tags["language"] == "fra"
    assert stored("vp9.webm").tracks()[0].tags["framewell_codec_string"] == "vp09.00.10.08"
    phone = stored("dolbyVision-hdr.MOV").tracks()[0].tags
    assert (phone["framewell_rotation"], phone["framewell_codec_string"][:9]) == ("90", "hvc1.2.4.")
    hdr = stored("sample_with_colr_mdcv_and_clli.mp4").tracks()[0].tags
    assert hdr["framewell_codec_string"] == "av01.0.09M.10"


@pytest.mark.parametrize(("suffix", "codec"), [(".mkv", "subrip"), (".mp4", "mov_text")])
def test_subtitles_and_chapters_come_back(suffix, codec, clip, stored, tmp_path):
    (tmp_path / "s.srt").write_text(
        "1\n00:00:00,500 --> 00:00:01,000\nOne\n\n2\n00:00:02,000 --> 00:00:02,500\nTwo\n"
    )
    (tmp_path / "c.txt").write_text(
        ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=2000\ntitle=Opening\n"
    )
    source, out = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    inputs = ["-i", clip("open-gop.mp4"), "-i", tmp_path / "s.srt", "-i", tmp_path / "c.txt"]
    ffmpeg(*inputs, "-map_chapters", "2", "-c", "copy", "-c:s", codec, source)
    export_media(stored(source), out)
    assert ffmpeg("-i", out, "-f", "srt", "-") == ffmpeg("-i", source, "-f", "srt", "-")
    chapters = "chapter=start_time,end_time:chapter_tags=title"
    assert probe(out, chapters)["chapters"] == probe(source, chapters)["chapters"] != []


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_metadata_that_is_not_utf8_is_kept_with_replacement_marks(suffix, clip, stored, tmp_path):
    (tmp_path / "c.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1\nSTART=0\nEND=2\ntitle=CafQQQ\n")
    source, out = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    inputs = ["-i", clip("open-gop.mp4"), "-i", tmp_path / "c.txt", "-map_chapters", "1"]
    ffmpeg(*inputs, "-c", "copy", "-metadata", "title=CafQQQ", "-metadata:s", "handler_name=CafQQQ", source)
    source.write_bytes(source.read_bytes().replace(b"CafQQQ", "Café é".encode("latin-1")))
    flow = stored(source)
    export_media(flow, out)
    marked = "Caf\ufffd \ufffd"
    assert marked in json.loads(flow.tracks()[0].tags["framewell_track_metadata"]).values()
    found = probe(out, "format_tags=title:chapter_tags=title")
    assert found["format"]["tags"]["title"] == found["chapters"][0]["tags"]["title"] == marked
    assert hashes(out) == hashes(clip("open-gop.mp4"))
