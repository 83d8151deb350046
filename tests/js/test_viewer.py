import json

import httpx
import pytest
from click.testing import CliRunner

from framewell import Client
from framewell.cli import main
from tests.js.node import PACKAGE, run, run_tests
from tests.media import stock
from tests.servers import ROOT, Service

BUILT = ROOT / "service" / "framewell_service" / "ui"
TOKEN = "a-token-that-is-long-enough-for-tests"

# Each picture shows its own number in eight bars, so that a test can tell exactly which is on screen.
NUMBERED = (
    r"color=s=160x96:r={},format=yuv420p,geq=lum='16+219*gt(bitand(N\,pow(2\,floor(X/20)))\,0)':cb=128:cr=128"
)
TONE = ("-f", "lavfi", "-i", "sine=r=48000")
X264 = ("-c:v", "libx264", "-g", 12, "-bf", 2, "-sc_threshold", 0)
SOURCES = {
    "h264.mp4": ("30000/1001", *TONE, *X264, "-c:a", "aac", "-timecode", "00:00:59;20"),
    "stock.mp4": ("25", *TONE, *X264, "-g", 25, "-c:a", "aac"),
    "open-gop.ts": ("25", *X264, "-x264-params", "open-gop=1:b-adapt=0"),
    "vp9.webm": ("25", *TONE, "-c:v", "libvpx-vp9", "-g", 12, "-deadline", "realtime", "-c:a", "libopus"),
    "av1.mp4": ("25", "-c:v", "libaom-av1", "-g", 12, "-usage", "realtime", "-cpu-used", 8),
    "prores.mov": ("25", *TONE, "-c:v", "prores", "-c:a", "pcm_s24le"),
    "png/%04d.png": ("25",),
    "jpeg/%04d.jpg": ("25",),
    "dpx/%04d.dpx": ("25", "-pix_fmt", "gbrp10le"),
}


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """A service that holds each of SOURCES, and what the Node tests must know of it."""
    folder = tmp_path_factory.mktemp("footage")
    for name, (rate, *options) in SOURCES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        numbering = ("-start_number", 0) if "%" in name else ()
        run(
            "ffmpeg", "-f", "lavfi", "-i", NUMBERED.format(rate), *options, "-t", 2, *numbering, folder / name
        )
    run(
        "ffmpeg",
        "-ss",
        0.2,
        "-i",
        folder / "h264.mp4",
        "-an",
        "-c",
        "copy",
        "-metadata:s:v",
        "rotate=90",
        folder / "cut.mp4",
    )
    with Service() as service:
        flows = {}
        for name in [*(name for name in SOURCES if name != "stock.mp4"), "cut.mp4"]:
            name = name.partition("/")[0]
            rate = () if "." in name else ("--rate", "25")
            words = ["ingest", str(folder / name), "--json", *rate]
            done = CliRunner().invoke(main, words, env={"FRAMEWELL_URL": service.url}, catch_exceptions=False)
            flows[name] = json.loads(done.stdout)["id"]
        (cuts := folder / "stock").mkdir()
        with Client(service.url) as client:
            paths = stock.cut_up(folder / "stock.mp4", "-f segment -segment_time 0.9 FOLDER/%03d.ts", cuts)
            flows["stock.mp4"] = stock.muxed(client, paths, "video/mp2t").id
        yield {"url": service.url, "flows": flows, "folder": str(folder)}


@pytest.mark.timeout(900)
def test_in_chromium(stocked, start_service, chromium):
    locked = start_service(env={"FRAMEWELL_ADMIN_TOKEN": TOKEN})
    run_tests("viewer", chromium=chromium, locked_url=locked.url, token=TOKEN, **stocked)


def test_links_in_chromium(stocked, chromium):
    run_tests("links", chromium=chromium, **stocked)


def test_the_committed_files_match_their_source(tmp_path):
    run("node", PACKAGE / "viewer" / "build.js", tmp_path)
    fresh, committed = (
        {path.name: path.read_bytes() for path in folder.iterdir()} for folder in (tmp_path, BUILT)
    )
    stale = [name for name in fresh | committed if fresh.get(name) != committed.get(name)]
    assert not stale, "Run `npm run build:viewer` in clients/js"


def test_every_file_is_served_and_revalidated(service):
    with httpx.Client(base_url=service.url, follow_redirects=True) as http:
        for file in BUILT.iterdir():
            path = "/ui/" if file.name == "index.html" else f"/ui/{file.name}"
            reply = http.get(path)
            assert reply.content == file.read_bytes()
            assert "default-src 'self'" in reply.headers["content-security-policy"]
            assert http.get(path, headers={"if-none-match": reply.headers["etag"]}).status_code == 304
        assert http.get("/ui/absent.js").status_code == 404
