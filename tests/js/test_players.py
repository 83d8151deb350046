"""Files in a plain <video>, and playlists in hls.js."""

import pytest

from framewell import Client
from framewell.media.ingest import ingest_media
from tests.js.node import run, run_tests
from tests.js.test_viewer import NUMBERED, TONE


@pytest.mark.timeout(600)
def test_in_chromium(service, chromium, tmp_path):
    coding = "-c:v", "libx264", "-preset", "veryfast", "-g", 25, "-sc_threshold", 0, "-c:a", "aac"
    run("ffmpeg", "-f", "lavfi", "-i", NUMBERED.format(25), *TONE, *coding, "-t", 10, tmp_path / "a.mp4")
    run("ffmpeg", "-i", tmp_path / "a.mp4", "-s", "320x192", *coding, "-t", 2, tmp_path / "larger.mp4")
    with Client(service.url) as client:
        whole, larger = (ingest_media(client, tmp_path / name).flow for name in ("a.mp4", "larger.mp4"))
        joined, live = whole.clip("[0:400000000_6:0)"), whole.clip("_8:0)")
        for ours, theirs in zip(joined.tracks(), larger.tracks(), strict=True):
            placing = {"flow_id": theirs.id, "timerange": "[0:0_", "ts_offset": "6:100000000"}
            client.request("POST", f"/flows/{ours.id}/references", json=placing)
        joined.delete("[2:0_4:0)")
        live.update(status="ingesting")
        feeds = [[ours.id, theirs.id] for ours, theirs in zip(live.tracks(), whole.tracks(), strict=True)]
    flows = {"whole": whole.id, "joined": joined.id, "live": live.id}
    run_tests("players", chromium=chromium, url=service.url, flows=flows, feeds=feeds)
