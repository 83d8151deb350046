"""Commands that can lose footage, and multi flows that have lost a track."""

import os
import pty
import subprocess
import sys

import pytest

from framewell import FlowNotFound, Timestamp
from tests.cli.running import Command
from tests.sdk.test_editing import multi

RETENTION = "segment_retention_offset"
A_WEEK = f"{RETENTION}=604800:0"


@pytest.fixture
def service(start_service):
    """It applies no retention, so that what a command warned of is still there to count."""
    return start_service(env={"FRAMEWELL_UPKEEP_INTERVAL": 0})


def on_a_terminal(service, answer, *words):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer)
        command = [sys.executable, "-m", "framewell", *words, "--url", service.url]
        return subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=60, check=False)
    finally:
        os.close(ours)
        os.close(theirs)


def test_edit_asks_on_a_terminal_before_footage_goes(service, client):
    flow = multi(client, 0)
    declined = on_a_terminal(service, b"\n", "edit", flow.id, "--tag", A_WEEK, "--label", "new")
    assert declined.returncode == 1
    assert "all 10 frames" in declined.stderr
    assert "all 4 frames" in declined.stderr
    assert client.flow(flow.id).metadata == flow.metadata
    assert on_a_terminal(service, b"y\n", "edit", flow.id, "--tag", A_WEEK).returncode == 0
    assert [track.tags[RETENTION] for track in flow.tracks()] == 2 * ["604800:0"]
    assert on_a_terminal(service, b"n\n", "edit", flow.id, "--tag", A_WEEK, "--yes").returncode == 0


def test_edit_says_how_much_retention_deletes_at_once(framewell, client):
    flow, now = client.create_flow(), Timestamp.now().ns // 10**9
    for age, keyframe in [(500, True), (400, False), (300, True), (200, False), (10, False)]:
        flow.put(f"{now - age}:0", b"12345", keyframe=keyframe)
    assert framewell("edit", flow.id, "--tag", A_WEEK).stderr == ""
    assert "2 of the 5 frames (10B" in framewell("edit", flow.id, "--tag", f"{RETENTION}=100:0").stderr
    flow.update(read_only=True)
    assert "2 of the 5 frames" in framewell("edit", flow.id, "--writable").stderr
    assert "and its 5 frames" in framewell("edit", flow.id, "--tag", "flow_retention_offset=0:0").stderr
    assert "such as 3600:0" in framewell.fails("edit", flow.id, "--tag", "a=b", "--tag", f"{RETENTION}=1h")
    assert "a" not in client.flow(flow.id).tags


def test_a_multi_flow_without_a_track_is_listed_clipped_and_removed(framewell, client, relay):
    flow = multi(client, 0)
    pictures, sound = flow.tracks()
    framewell("rm", pictures.id, "--all")
    for words in (["ls"], ["clip", "_"], ["edit", "--writable"], ["rm", "--timerange", "[1:0_"]):
        assert framewell(words[0], flow.id, *words[1:]).stderr.count(f"Track {pictures.id}") == 1
    assert sound.frame_count() == 2
    relay.answer(f"DELETE /flows/{flow.id}", 400)
    Command(relay.url).fails("rm", flow.id, "--all")
    assert f"Track {sound.id}" in framewell("rm", flow.id, "--all").stderr
    with pytest.raises(FlowNotFound):
        flow.refresh()
