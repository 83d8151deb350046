"""Timecode and reel, in and out."""

import struct

import pytest

from framewell.media.export import export_media
from tests.media.clips import ffmpeg, probe, sound

PICTURES = ["-f", "lavfi", "-i", "testsrc2=s=160x96:r=25:d=0.4"]
NOISE = ["-f", "lavfi", "-i", "anoisesrc=r=48000:d=2:seed=1"]


def all_tags(path):
    found = probe(path, "stream_tags:format_tags")
    places = [*found["streams"], found["format"]]
    return {name.lower(): value for place in places for name, value in place.get("tags", {}).items()}


@pytest.mark.parametrize("suffix", [".mov", ".mxf"])
def test_a_reel_is_a_tag_and_is_exported(suffix, stored, tmp_path):
    source = tmp_path / f"in{suffix}"
    labels = [
        "-timecode",
        "01:00:00:00",
        "-metadata:s:v" if suffix == ".mov" else "-metadata",
        "reel_name=A003",
    ]
    ffmpeg(*PICTURES, *NOISE, "-shortest", "-c:v", "mpeg2video", "-c:a", "pcm_s16le", *labels, source)
    flow = stored(source)
    for each in (flow, *flow.tracks()):
        assert (each.tags["framewell_reel"], each.tags["framewell_timecode"]) == ("A003", "01:00:00:00")
    for out in (tmp_path / "out.mov", tmp_path / "out.mxf", tmp_path / "out.mkv"):
        export_media(flow, out)
        assert all_tags(out).items() >= {"reel_name": "A003", "timecode": "01:00:00:00"}.items()
    export_media(flow.tracks()[1], tmp_path / "out.wav")
    assert all_tags(tmp_path / "out.wav")["time_reference"] == "172800000"
    flow.update(tags={**flow.tags, "framewell_reel": "B001"})
    export_media(flow, tmp_path / f"edited{suffix}")
    assert all_tags(tmp_path / f"edited{suffix}")["reel_name"] == "B001"


def test_a_time_reference_is_the_timecode_and_comes_back_to_the_sample(stored, framewell, tmp_path):
    source, out = tmp_path / "in.wav", tmp_path / "out.wav"
    fields = [
        "time_reference=172800007",
        "description=Take 4",
        "originator=Mixer",
        "origination_time=10:11:12",
    ]
    ffmpeg(*NOISE, "-write_bext", 1, *(word for field in fields for word in ("-metadata", field)), source)
    flow = stored(source)
    assert (flow.tags["framewell_timecode"], flow.tags["framewell_timecode_rate"]) == ("01:00:00:00", "25")
    export_media(flow, out)
    assert all_tags(out) | {"encoder": ""} == all_tags(source) | {"encoder": ""}
    framewell("export", flow.id, out, "--force", "--timecode", "01:00:01:00-01:00:01:09")
    assert all_tags(out)["time_reference"] == str(172800007 + 48000)
    assert sound(out) == sound(source)[48000 : 48000 + 19200]


@pytest.mark.parametrize(
    ("description", "ixml"),
    [
        ("sSPEED=023.976-ND\r\nsTAPE=R&D\r\n", b""),
        (
            "",
            b"<BWFXML><TAPE>R&amp;D</TAPE><SPEED><TIMECODE_RATE>24000/1001</TIMECODE_RATE></SPEED></BWFXML>",
        ),
    ],
)
def test_a_recorders_rate_and_tape_are_read_and_written(description, ixml, stored, tmp_path):
    source, out = tmp_path / "in.wav", tmp_path / "out.wav"
    fields = ["-metadata", "time_reference=172972800", "-metadata", f"description={description}"]
    ffmpeg(*NOISE, "-write_bext", 1, *fields, source)
    body = source.read_bytes()[8:] + b"iXML" + struct.pack("<I", 200) + ixml.ljust(200)
    source.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    export_media(stored(source), out)
    assert all_tags(out)["time_reference"] == "172972800"
    for path in (source, out):
        found = [stored(path).tags[f"framewell_{name}"] for name in ("timecode", "timecode_rate", "reel")]
        assert found == ["01:00:00:00", "24000/1001", "R&D"]


def test_dpx_headers_give_a_sequence_its_timecode_and_reel(client, framewell, tmp_path):
    ffmpeg(*PICTURES, "-frames", 3, "-pix_fmt", "rgb24", "-start_number", 1001, tmp_path / "a.%d.dpx")
    for path, timecode in zip(sorted(tmp_path.iterdir()), (0x10000024, 0x10000100, 0x10000101), strict=True):
        plain = path.read_bytes()
        order = ">" if plain[:4] == b"SDPX" else "<"
        header = bytearray(plain[:1664].ljust(2048, b"\0"))
        struct.pack_into(f"{order}I", header, 4, 2048)
        struct.pack_into("4s", header, 1556, b"A003")
        struct.pack_into(f"{order}I", header, 1920, timecode)
        path.write_bytes(header + plain[1664:])
    seen = probe(tmp_path / "a.1002.dpx", "frame_tags")["frames"][0]["tags"]
    flow = client.flow(framewell.json("ingest", tmp_path, "--rate", 25)["id"])
    assert flow.tags["framewell_reel"] == seen["Input Device"] == "A003"
    framewell("get", flow.id, seen["timecode"], "-o", tmp_path / "got.dpx")
    assert (tmp_path / "got.dpx").read_bytes() == (tmp_path / "a.1002.dpx").read_bytes()
    (tmp_path / "got.dpx").unlink()
    at_another_rate = client.flow(framewell.json("ingest", tmp_path, "--rate", 30)["id"])
    assert "framewell_timecode" not in at_another_rate.tags
