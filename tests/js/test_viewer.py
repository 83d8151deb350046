"""The viewer in real browsers. docs/javascript.md says how to run every test in every browser."""

import contextlib
import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from framewell import Client
from framewell.cli import main
from tests.js.node import PACKAGE, run, run_tests
from tests.media import stock
from tests.servers import ROOT, Service, TlsProxy, free_port, require

BUILT = ROOT / "service" / "framewell_service" / "ui"
TOKENS = {name: f"the-secret-of-the-{name}-in-tests" for name in ("editor", "guest", "camera")}
EVERYTHING = os.environ.get("FRAMEWELL_TEST_VIEWER") == "everything"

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
    "open-gop.mp4": (
        "25",
        "-c:v",
        "libx264",
        "-x264-params",
        "open-gop=1:keyint=10:bframes=3:b-adapt=0:scenecut=0",
    ),
    "hevc.mp4": ("25", "-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "keyint=12:log-level=none"),
    "mpeg2.ts": ("25", *TONE, "-c:v", "mpeg2video", "-g", 12, "-bf", 2, "-c:a", "mp2", "-b:a", "128k"),
    "dnxhd.mxf": ("25", "-s", "320x192", "-c:v", "dnxhd", "-profile:v", "dnxhr_lb", "-pix_fmt", "yuv422p"),
    "exr/%04d.exr": ("25", "-compression", "zip16"),
    "tiff/%04d.tif": ("25", "-pix_fmt", "rgb48le"),
    "png/%04d.png": ("25",),
    "jpeg/%04d.jpg": ("25",),
    "dpx/%04d.dpx": ("25", "-pix_fmt", "gbrp10le"),
}
# The options of `ingest` for each.
INGESTED = {name.partition("/")[0]: ("--rate", "25") if "/" in name else () for name in SOURCES} | {
    "cut.mp4": (),
    "plate": ("--rate", "24", "--start", "3600:0"),
    "card": ("--recursive",),
}
del INGESTED["stock.mp4"]
TELLING = ["h264.mp4", "prores.mov", "open-gop.mp4", "dpx", "plate", "card"]
"""The footage of the tests that are marked `telling`."""


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """A folder with each of SOURCES, a cut file, a plate and a card."""
    folder = tmp_path_factory.mktemp("footage")

    def encode(name):
        rate, *options = SOURCES[name]
        (folder / name).parent.mkdir(exist_ok=True)
        numbering = ("-start_number", 0) if "%" in name else ()
        run(
            "ffmpeg", "-f", "lavfi", "-i", NUMBERED.format(rate), *options, "-t", 2, *numbering, folder / name
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(encode, SOURCES))
    turned = ("-metadata:s:v", "rotate=90")
    run("ffmpeg", "-ss", 0.2, "-i", folder / "h264.mp4", "-an", "-c", "copy", *turned, folder / "cut.mp4")
    for place in ("plate", "card/CLIP", "card/STILLS"):
        (folder / place).mkdir(parents=True)
    for number in range(5):
        shutil.copy(folder / f"dpx/{number:04}.dpx", folder / f"plate/sh010.{1001 + number}.dpx")
        shutil.copy(folder / f"png/{number:04}.png", folder / f"card/STILLS/still_{number}.png")
    shutil.copy(folder / "prores.mov", folder / "card/CLIP/C0001.mov")
    (folder / "card/CLIP/<b>é.xml").write_text("<clip/>")
    return folder


def ingest(service, footage, names=INGESTED):
    """Returns the flows' ids, by name."""
    flows = {}
    for name in names:
        words = ["ingest", str(footage / name), "--json", *INGESTED[name]]
        done = CliRunner().invoke(main, words, env={"FRAMEWELL_URL": service.url}, catch_exceptions=False)
        flows[name] = json.loads(done.stdout)["id"]
    return flows


def register_as_a_stock_client(service, footage, folder):
    paths = stock.cut_up(footage / "stock.mp4", "-f segment -segment_time 0.9 FOLDER/%03d.ts", folder)
    with Client(service.url) as client:
        return {"stock.mp4": stock.muxed(client, paths, "video/mp2t").id}


@contextlib.contextmanager
def switch_for(service):
    """A URL at which the tests in Node can POST /kill and /start."""

    class Switch(BaseHTTPRequestHandler):
        def do_POST(self):
            {"/kill": service.kill, "/start": service.start}[self.path]()
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Switch) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def serving(store, behind_proxy, env=None):
    """Yields the service, and the URL at which a browser finds it."""
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(TlsProxy()) if behind_proxy else None
        env = (env or {}) | ({"FRAMEWELL_PUBLIC_URL": proxy.url} if proxy else {})
        service = stack.enter_context(Service(store, env=env, port=proxy and proxy.upstream))
        yield service, (proxy or service).url


@pytest.fixture(scope="module")
def stocked(footage):
    with Service() as service:
        yield {
            "url": service.url,
            "flows": ingest(service, footage, ["h264.mp4", "prores.mov", "dpx"]),
            "folder": str(footage),
        }


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("browser", "store"),
    [("chromium", "folder"), ("firefox", "s3"), *([("firefox", "folder"), ("chromium", "s3")] * EVERYTHING)],
)
def test_in_a_browser(browser, store, footage, new_store, tmp_path):
    """S3 is MinIO, behind a proxy that ends TLS. Unless told otherwise, that gets only the telling tests."""
    program = require("firefox-esr" if browser == "firefox" else browser)
    issuer = f"http://127.0.0.1:{free_port()}"
    locks = {
        "FRAMEWELL_TOKENS": "editor:read+write:{editor},guest:read:{guest},camera:write:{camera}".format(
            **TOKENS
        ),
        "FRAMEWELL_OIDC_ISSUER": issuer,
        "FRAMEWELL_OIDC_AUDIENCE": "framewell",
        "FRAMEWELL_OIDC_CLIENT_ID": "viewer",
    }
    with (
        serving(new_store(store), store == "s3") as (service, site),
        serving(new_store(store), store == "s3", locks) as (locked, locked_site),
        switch_for(service) as switch,
    ):
        only_telling = store == "s3" and not EVERYTHING
        flows = ingest(service, footage, TELLING if only_telling else INGESTED)
        if not only_telling:
            flows |= register_as_a_stock_client(service, footage, tmp_path)
        run_tests(
            "viewer",
            **{browser: program},
            url=service.url,
            site=site,
            switch=switch,
            flows=flows,
            folder=str(footage),
            programs=str(Path(sys.executable).parent),
            locked={"url": locked.url, "site": locked_site, "issuer": issuer, "tokens": TOKENS},
            only_telling=only_telling,
            matching=os.environ.get("FRAMEWELL_TEST_VIEWER_MATCHING", ""),
        )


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
