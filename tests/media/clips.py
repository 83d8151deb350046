"""Test clips, made by the ffmpeg program, which also judges the results."""

import json
import subprocess

from tests.servers import require

VIDEO = "-f lavfi -i testsrc2=s=160x96:r=30000/1001:d=3"
BOTH = f"{VIDEO} -f lavfi -i anoisesrc=r=48000:d=3:seed=1:a=0.3"
H264 = "-c:v libx264 -preset veryfast -g 30 -sc_threshold 0"
COLOUR = "-color_primaries bt709 -color_trc bt709 -colorspace bt709 -color_range tv"

# {NAME} is another clip.
RECIPES = {
    "h264.mp4": f"{BOTH} {H264} {COLOUR} -vf setsar=4/3"
    " -c:a aac -metadata:s:a language=fra -metadata title=Café",
    "open-gop.mp4": f"{VIDEO} {H264} -g 12 -x264-params open-gop=1:b-adapt=0:bframes=3",
    "hevc.mp4": f"{BOTH} -c:v libx265 -preset ultrafast -x265-params keyint=20:log-level=none -tag:v hvc1"
    " -c:a ac3",
    "prores.mov": f"{BOTH} -c:v prores_ks -profile:v 3 {COLOUR} -c:a pcm_s24le -timecode 01:00:00;00",
    "alpha.mov": f"{VIDEO} -t 0.5 -c:v prores_ks -profile:v 4 -pix_fmt yuva444p10le",
    "dnxhd.mov": f"{BOTH} -t 0.5 -s 256x128 -c:v dnxhd -profile:v dnxhr_lb -pix_fmt yuv422p"
    " -c:a pcm_s16be -ac 2",
    "dnxhd.mxf": f"{BOTH} -t 0.5 -s 256x128 -c:v dnxhd -profile:v dnxhr_lb -pix_fmt yuv422p -c:a pcm_s16le",
    "mpeg2.mxf": f"{BOTH} -c:v mpeg2video -bf 2 -g 15 -flags +ildct+ilme -top 1"
    " -c:a pcm_s24le -timecode 10:00:00:00",
    "mpeg2.ts": f"{BOTH} -c:v mpeg2video -bf 2 -g 15 -c:a ac3 -metadata:s:a language=deu",
    "vp9.webm": f"{BOTH} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 30 -c:a libopus",
    "av1.mkv": f"{VIDEO} -t 1.5 -c:v libaom-av1 -usage realtime -cpu-used 8 -g 15"
    " -aspect 16:9 -metadata:s:v title=Wide",
    "h264.mkv": "-i {h264.mp4} -c copy",
    "h264.ts": "-i {h264.mp4} -c copy",
    "wrap.ts": "-i {h264.mp4} -c copy -output_ts_offset 95440.8",
    "cut.mp4": "-ss 0.5 -i {h264.mp4} -c copy",
    "turned.mp4": "-i {h264.mp4} -c copy -metadata:s:v rotate=90 -aspect 2:1",
    "faststart.mp4": "-i {h264.mp4} -c copy -movflags faststart",
    "fragmented.mp4": "-i {h264.mp4} -c copy -movflags frag_keyframe+empty_moov",
    "opus.mp4": "-i {vp9.webm} -c copy",
    "vfr.mp4": f"{VIDEO} -vf select=not(mod(n\\,7))+lt(n\\,20) -fps_mode vfr {H264} -g 10",
    "late-vfr.mp4": f"{VIDEO} -vf select=not(mod(n\\,2))+lt(n\\,70) -fps_mode vfr {H264} -bf 0",
    "sound.wav": "-f lavfi -i anoisesrc=r=44100:d=3:seed=1 -ac 2",
    "raw.h264": "-i {h264.mp4} -an -c copy",
    "other.mp4": f"{BOTH} -vf negate,setsar=4/3 {H264} -profile:v main -bf 1 -crf 30 -c:a aac",
    "vp8.webm": f"{BOTH} -t 0.5 -c:v libvpx -c:a libopus",
}
# Only for the tests of originals.
LAYOUTS = {
    "h264.mxf": f"{BOTH} -t 1 {H264} -qp 4 -c:a pcm_s24le -ac 2",
    "large.mov": f"{VIDEO} -frames:v 2 -s 1920x1080 -c:v v210",
}
SAMPLES = [
    "dolbyVision-hdr.MOV",
    "sample.mkv",
    "sample_ac3_aac.mp4",
    "sample_android_slow_motion.mp4",
    "sample_h265.ts",
    "sample_scte35.ts",
    "sample_with_colr_mdcv_and_clli.mp4",
]


# What FFmpeg says when it starts in an open GOP, and of a flaw in one of the public samples.
HARMLESS = (
    "mmco: unref short failure",
    "expacc 127",
    "error decoding the audio block",
    "Last message repeated",
)


def run(program, *words):
    """Fails if the program so much as reports an error."""
    command = [require(program, "install ffmpeg"), "-v", "error", *map(str, words)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    errors = [
        line for line in done.stderr.decode().splitlines() if not any(text in line for text in HARMLESS)
    ]
    assert not (done.returncode or errors), (errors, command)
    return done.stdout


def ffmpeg(*words):
    return run("ffmpeg", "-y", *words)


def probe(path, entries, *words):
    return json.loads(run("ffprobe", "-of", "json", "-show_entries", entries, *words, path))


def framemd5(path, *words):
    """For each video and audio track, its decoded frames as (pts, duration, hash)."""
    maps = ["-map", "0:v?", "-map", "0:a?", "-fps_mode", "passthrough"]
    tracks = {}
    for line in ffmpeg(*words, "-i", path, *maps, "-f", "framemd5", "-").decode().splitlines():
        if not line.startswith("#"):
            track, _, pts, duration, _, md5 = (field.strip() for field in line.split(",")[:6])
            tracks.setdefault(int(track), []).append((int(pts), int(duration), md5))
    return [tracks[track] for track in sorted(tracks)]


def hashes(path, *words):
    return [[md5 for *_, md5 in track] for track in framemd5(path, *words)]


def sound(path):
    """The first audio track, as 16-bit samples."""
    return memoryview(ffmpeg("-i", path, "-map", "0:a:0", "-f", "s16le", "-")).cast("h")
