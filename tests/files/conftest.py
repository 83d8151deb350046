import httpx
import pytest

from framewell import TimeRange
from tests.media.clips import H264, RECIPES
from tests.media.conftest import client, clip, framewell, relay, stored

__all__ = ["client", "clip", "framewell", "relay", "stored"]

_LONG = "-f lavfi -i testsrc2=s=96x64:r=25:d=12 -f lavfi -i anoisesrc=r=48000:d=12:seed=1:a=0.3"
OWN = RECIPES | {
    "long.mp4": f"{_LONG} {H264} -g 25 -c:a aac",
    "long-open.mp4": f"{_LONG} -an {H264} -g 25 -x264-params open-gop=1:b-adapt=0:bframes=3",
    "larger.mp4": f"{_LONG} -t 4 -s 128x96 {H264} -g 25 -profile:v main -c:a aac",
    "main.mp4": f"{_LONG} -t 4 -vf negate {H264} -g 25 -profile:v main -c:a aac",
    "two-sounds.mp4": "-i {long.mp4} -t 5 -map 0 -map 0:a -c copy -metadata:s:a:1 language=fra",
    "short-sound.mp4": "-i {long.mp4} -t 3 -i {long.mp4} -map 0:v -map 1:a -t 8 -c copy",
    "surround.wav": "-f lavfi -i anoisesrc=r=96000:d=0.3:seed=1 -af pan=5.1|c0=c0|c4=c0 -c:a pcm_s24le",
    "96k.flac": "-f lavfi -i anoisesrc=r=96000:d=0.5:seed=1",
    "96k-alac.m4a": "-i {96k.flac} -c:a alac",
    "96k-aac.m4a": "-i {96k.flac} -c:a aac",
    "mp3.mkv": "-f lavfi -i anoisesrc=r=44100:d=0.5:seed=1 -c:a libmp3lame",
    "xdcam.mxf": "-f lavfi -i color=s=1920x1080:r=25:d=0.08 -c:v mpeg2video -pix_fmt yuv422p -flags +ildct",
}


@pytest.fixture
def source(clip):
    return lambda name: clip(name, OWN)


@pytest.fixture
def ingested(stored, source):
    return lambda name, **options: stored(source(name), **options)


@pytest.fixture
def http(service):
    with httpx.Client(base_url=service.url, timeout=60) as session:
        yield session


def frames(first, stop):
    """At 25 a second."""
    return TimeRange.from_ns(first * 40_000_000, stop * 40_000_000)


def url_of(flow, name, timerange=None):
    query = {"timerange": str(timerange)} if timerange else None
    return str(httpx.URL(f"{flow.client._service.options.url}/flows/{flow.id}/{name}", params=query))
