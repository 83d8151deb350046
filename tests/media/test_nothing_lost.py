"""What an input holds is kept, or else named with an exit status of 1."""

import json
import subprocess
import sys

import pytest

from framewell.media.containers.boxes import find
from framewell.media.containers.sample_entry import entry_boxes
from framewell.media.containers.structure import Structure
from framewell.media.export import export_media
from framewell.media.ingest import ingest_media
from framewell.media.pictures import save_picture
from tests.media.clips import ffmpeg, hashes, probe, sound

PICTURES = "-f lavfi -i testsrc2=s=96x64:r=25:d=1.2"
NOISE = "-f lavfi -i anoisesrc=r=48000:d=1.2:seed=1:a=0.3"
STEREO = f"{NOISE} -af pan=stereo|c0=c0|c1=0.3*c0"
FADING = "format=yuva420p,geq=lum=p(X\\,Y):a=mod(X+8*N\\,256)"
RECIPES = {
    "alpha.webm": f"{PICTURES} {NOISE} -vf {FADING}"
    " -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 10 -c:a libopus",
    "s302m.ts": f"{STEREO} -c:a s302m -sample_fmt s16 -strict -2",
    "s302m-24.ts": f"{NOISE} -ac 6 -c:a s302m -sample_fmt s32 -strict -2",
    "bluray.m2ts": f"{STEREO} -c:a pcm_bluray -sample_fmt s32",
    "dvd.vob": f"{STEREO} -c:a pcm_dvd",
    "latm.ts": f"{STEREO} -c:a aac -mpegts_flags latm",
    "lame.mp3": "-f lavfi -i anoisesrc=r=22050:d=1.234:seed=1:a=0.3 -c:a libmp3lame",
    "g711.ts": f"{PICTURES} {NOISE} -c:v mpeg2video -ar 8000 -c:a pcm_mulaw",
    "only-pcm.ts": f"{NOISE} -c:a pcm_s16le",
    "palette.mov": f"{PICTURES} -frames 2 -c:v rawvideo -pix_fmt pal8",
    "planar.y4m": f"{PICTURES} -frames 2",
    "yuyv.avi": f"{PICTURES} -frames 2 -c:v rawvideo -pix_fmt yuyv422",
    "bgr.avi": f"{PICTURES} -frames 2 -c:v rawvideo -pix_fmt bgr24",
    "both.mkv": f"{PICTURES} {NOISE} -c:v mpeg2video -c:a pcm_s16le",
    "full.mkv": f"{PICTURES} -frames 2 -c:v jpeg2000 -color_range pc -color_trc arib-std-b67",
    "cover.png": f"{PICTURES} -frames 1",
    "cover.mp3": "-i {lame.mp3} -i {cover.png} -map 0 -map 1 -c copy",
    "long.mp4": "-f lavfi -i testsrc2=s=64x48:r=25:d=4 -f lavfi -i sine=d=4 -c:v mpeg4 -g 25 -c:a aac",
}


def samples(path):
    return ffmpeg("-i", path, "-map", "0:a", "-f", "s32le", "-")


def with_alpha(path):
    """FFmpeg's own VP9 decoder ignores alpha."""
    return hashes(path, "-c:v", "libvpx-vp9")[0]


def test_vp9_keeps_its_alpha(clip, stored, tmp_path):
    source = clip("alpha.webm", RECIPES)
    flow, expected = stored(source, verify=True), with_alpha(source)
    assert expected != hashes(source)[0]
    for out in (tmp_path / "out.webm", tmp_path / "out.mkv"):
        export_media(flow, out)
        assert (with_alpha(out), len(hashes(out))) == (expected, 2)
    start = [info.timestamp for info in flow.tracks()[0].frames() if info.keyframe][1]
    export_media(flow.clip(f"[{start}_"), tmp_path / "part.webm")
    assert with_alpha(tmp_path / "part.webm") == expected[10:]
    save_picture(flow.picture(start), tmp_path / "out.png")
    plane = ["-vf", "extractplanes=a", "-f", "rawvideo", "-fps_mode", "passthrough", "-"]
    planes = ffmpeg("-c:v", "libvpx-vp9", "-i", source, *plane)
    assert ffmpeg("-i", tmp_path / "out.png", *plane) == planes[10 * 96 * 64 : 11 * 96 * 64]
    notes = []
    export_media(flow, tmp_path / "out.mp4", note=notes.append)
    assert "second video track" in notes[0]
    assert ffmpeg("-i", tmp_path / "out.mp4", "-map", "0:v:1", "-vf", "extractplanes=y", *plane[2:]) == planes


COLOUR = "stream=color_primaries,color_transfer:stream_side_data"


@pytest.mark.parametrize("suffix", [".mov", ".mxf", ".mkv"])
def test_colour_that_only_the_container_states_is_kept(suffix, clip, stored, tmp_path):
    source, out = clip("imf-hdr.mxf", {}), tmp_path / f"out{suffix}"
    export_media(stored(source), out, timerange="0:0")
    [ours], [theirs] = (probe(path, COLOUR, "-select_streams", "v")["streams"] for path in (out, source))
    assert (ours["color_primaries"], ours["color_transfer"]) == ("smpte432", "smpte2084")
    assert len(ours["side_data_list"]) == len(theirs["side_data_list"])


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_a_full_range_and_half_a_colour_are_kept(suffix, clip, stored, tmp_path):
    export_media(stored(clip("full.mkv", RECIPES)), tmp_path / f"out{suffix}")
    [ours] = probe(tmp_path / f"out{suffix}", "stream=color_range,color_transfer")["streams"]
    assert ours == {"color_range": "pc", "color_transfer": "arib-std-b67"}


@pytest.mark.parametrize("name", ["planar.y4m", "yuyv.avi"])
def test_uncompressed_video_keeps_its_pixel_format(name, clip, stored, tmp_path):
    export_media(stored(clip(name, RECIPES)), tmp_path / "out.mov")
    assert hashes(tmp_path / "out.mov") == hashes(clip(name, RECIPES))


@pytest.mark.parametrize("suffix", [".mov", ".mp4"])
def test_both_eyes_are_kept(suffix, clip, stored, tmp_path):
    source, out = clip("water_180_mvhevc_5frames.mov", {}), tmp_path / f"out{suffix}"
    export_media(stored(source), out)
    ours, theirs = (entry_boxes(find(path.read_bytes(), b"moov", b"trak")) for path in (out, source))
    assert {box for box in theirs if box[4:8] in (b"hvcC", b"lhvC", b"vexu", b"hfov")} < set(ours)
    facts = "stream=r_frame_rate,avg_frame_rate:packet=data_hash", "-show_data_hash", "md5"
    assert probe(out, *facts) == probe(source, *facts)


@pytest.mark.parametrize(
    ("name", "suffixes"),
    [
        ("sample_latm.ts", ".ts .mkv"),
        ("latm.ts", ".ts .mp4"),
        ("s302m.ts", ".wav .ts"),
        ("s302m-24.ts", ".mov .ts"),
        ("bluray.m2ts", ".wav .m2ts"),
        ("dvd.vob", ".wav"),
        ("bear-vbr-xing-header.mp3", ".mp3"),
        ("lame.mp3", ".mp3"),
    ],
)
def test_sound_comes_back_as_the_same_samples(name, suffixes, clip, stored, tmp_path):
    source = clip(name, RECIPES)
    flow, expected = stored(source, verify=True), samples(source)
    found = {}
    for suffix in suffixes.split():
        export_media(flow, tmp_path / f"out{suffix}")
        ours = samples(tmp_path / f"out{suffix}")
        found[suffix] = len(ours) - len(expected), ours[: len(expected)] == expected
    assert found == dict.fromkeys(found, (0, True))


@pytest.mark.parametrize("name", ["bear-vbr-xing-header.mp3", "lame.mp3"])
def test_mp3_in_mp4_lasts_as_long_as_its_source_is_heard(name, clip, stored, tmp_path):
    source, out = clip(name, RECIPES), tmp_path / "out.mp4"
    export_media(stored(source), out)
    [stream], expected = probe(out, "stream=duration,sample_rate,channels")["streams"], sound(source)
    assert round(float(stream["duration"]) * int(stream["sample_rate"])) * stream["channels"] == len(expected)
    assert (
        sound(out)[: len(expected)] == expected
    )  # FFmpeg 5.1 plays a last frame whole, whatever the file says


def test_a_range_of_mp3_is_exact_to_the_sample(clip, stored, tmp_path):
    source = clip("bear-vbr-xing-header.mp3", {})
    export_media(stored(source), tmp_path / "out.mp3", timerange="[1:0_2:0)")
    ours, theirs = sound(tmp_path / "out.mp3"), sound(source)[2 * (48000 - 1105) :][: 2 * 48000]
    assert max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) <= 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("g711.ts", "Send Matroska"),
        ("only-pcm.ts", "Send Matroska"),
        ("palette.mov", "without its palette"),
        ("bgr.avi", "not kept"),
    ],
)
def test_what_cannot_be_kept_is_named_and_is_not_verified(name, words, clip, framewell):
    result = framewell.run("ingest", clip(name, RECIPES), "--verify")
    assert (result.exit_code, words in result.stderr, "Verified" in result.output) == (1, True, False)


def test_cover_art_is_a_loss_unless_the_original_has_it(clip, framewell):
    path = clip("cover.mp3", RECIPES)
    assert "was not kept" in framewell.fails("ingest", path, "--no-original")
    assert "was not kept" in framewell("ingest", path).stderr


WRITTEN_TO_A_PIPE = {
    "matroska": "-i {both.mkv} -c copy",
    "mxf": "-i {both.mkv} -c copy",
    "mp4": "-i {both.mkv} -c:v copy -movflags frag_keyframe+empty_moov",
    "avi": "-i {both.mkv} -c copy",
    "flv": f"{PICTURES} -c:v libx264 -preset ultrafast",
    "ogg": f"{NOISE} -c:a libopus -page_duration 100000",
    "vob": f"{PICTURES} -c:v mpeg2video",
    "adts": NOISE,
    "ac3": NOISE,
    "mp3": NOISE,
    "dts": f"{NOISE} -strict -2",
    "dv": "-f lavfi -i testsrc2=s=720x576:r=25:d=0.28 -f lavfi -i sine=r=48000:d=0.28 -ac 2 -pix_fmt yuv420p",
    "nut": f"{PICTURES} -c:v mpeg4",
    "yuv4mpegpipe": PICTURES,
}
WRITTEN_TO_A_FILE = {
    "flac": NOISE,
    "aiff": NOISE,
    "caf": NOISE,
    "au": NOISE,
    "sox": NOISE,
    "rm": f"{NOISE} -c:a ac3",
    "ivf": f"{PICTURES} -c:v libvpx-vp9 -deadline realtime",
    "gif": PICTURES,
    "w64": NOISE,
    "wav": f"{NOISE} -rf64 always",
    "asf": f"{PICTURES} -c:v mpeg4",
}


@pytest.mark.parametrize("muxer", WRITTEN_TO_A_PIPE | WRITTEN_TO_A_FILE)
def test_a_cut_is_noticed_in_every_container(muxer, clip, client, tmp_path):
    path = tmp_path / f"input.{muxer}"
    recipe = (WRITTEN_TO_A_PIPE | WRITTEN_TO_A_FILE)[muxer].replace(
        "{both.mkv}", str(clip("both.mkv", RECIPES))
    )
    data = (
        ffmpeg(*recipe.split(), "-f", muxer, "-" if muxer in WRITTEN_TO_A_PIPE else path) or path.read_bytes()
    )
    said = {}
    for size in (len(data), len(data) * 6 // 10 | 1, len(data) * 8 // 10 & ~15):
        path.write_bytes(data[:size])
        said[size] = "truncated" in " ".join(ingest_media(client, path, dry_run=True).problems)
    assert said == {size: size < len(data) for size in said}


SPHERE = (
    b"NIST_1A\n   1024\nsample_count -i 8000\nsample_n_bytes -i 2\nchannel_count -i 1\n"
    b"sample_byte_format -s2 01\nsample_rate -i 8000\nsample_coding -s3 pcm\nend_head\n"
).ljust(1024) + bytes(16_000)


@pytest.mark.parametrize(("muxer", "lost"), [("sphere", 4000), ("au", 1), ("sox", 3), ("ircam", 1)])
def test_plain_sound_that_is_cut_is_said_to_be(muxer, lost, client, tmp_path):
    """Written to a pipe it states no length, and only a part of a sample shows the cut."""
    data = SPHERE if muxer == "sphere" else ffmpeg(*NOISE.split(), "-f", muxer, "-")
    for size in (len(data), len(data) - lost):
        (path := tmp_path / "sound").write_bytes(data[:size])
        problems = ingest_media(client, path, dry_run=True).problems
        assert ["is truncated" in problem for problem in problems] == [True] * (size < len(data))


def test_matroska_that_is_cut_short_in_a_pipe_is_said_to_be(clip):
    data = ffmpeg("-i", clip("both.mkv", RECIPES), "-c", "copy", "-f", "matroska", "-")
    command = [sys.executable, "-m", "framewell", "ingest", "-", "--dry-run"]
    done = subprocess.run(command, input=data[:-5000], capture_output=True)
    assert (done.returncode, b"is truncated: at least" in done.stderr) == (1, True)
    for piece in (1, 777, len(data)):
        structure = Structure()
        for at in range(0, len(data), piece):
            structure.feed(data[at : at + piece])
        assert structure.missing_bytes() == 0


def test_an_export_lists_its_gaps(clip, client, framewell, tmp_path):
    words = "ingest", clip("long.mp4", RECIPES), "--start", "10:0", "--label", tmp_path.name, "--json"
    flow = client.flow(json.loads(framewell(*words).stdout)["id"])
    assert (
        "gap" not in framewell("export", flow.id, tmp_path / "whole.mp4", "--timerange", "[10:0_14:0)").stderr
    )
    flow.tracks()[0].delete("[11:0_12:0)")
    said = framewell("export", flow.id, tmp_path / "out.mp4", "--timerange", "[8:0_20:0)").stderr.splitlines()
    assert said[0].endswith(
        "(video) has 3 gaps in the export: [8:0_10:0) (2.00 s), [11:0_12:0) (1.00 s), [14:0_20:0) (6.00 s)."
    )
    assert "(audio) has 2 gaps" in said[1]
    assert len(hashes(tmp_path / "out.mp4")[0]) == 75


def test_an_export_of_a_sequence_lists_its_gaps(framewell, tmp_path):
    for number in (3, 4, 7, 9):
        (tmp_path / f"a.{number}.dpx").write_bytes(b"frame")
    id = framewell.json("ingest", tmp_path)["id"]
    assert (
        "no frames: 1 to 2, 5 to 6, 8" in framewell("export", id, tmp_path / "out", "--frames", "1-9").stderr
    )
    assert "gaps" not in framewell("export", id, tmp_path / "part", "--frames", "3-4").stderr
