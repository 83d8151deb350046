import json
import os
import pty
import signal
import subprocess
import sys
import termios
import uuid

import av
import pytest

from framewell import Timestamp
from tests.cli.running import Command
from tests.sdk.frames import contents, fill, payload, payloads
from tests.sdk.test_editing import multi
from tests.sequences.files import render
from tests.servers import free_port

PROGRAM = [sys.executable, "-m", "framewell"]


@pytest.fixture
def flow(client):
    return fill(client.create_flow(label=f"cam {uuid.uuid4()}", rate=25), range(-2, 8))


def test_ls_lists_flows(framewell, flow):
    heading, row = framewell("ls", "--label", flow.label).stdout.splitlines()
    assert heading.split() == ["ID", "LABEL", "FORMAT", "RATE", "FRAMES", "LENGTH", "SIZE", "TIMERANGE"]
    assert row.split() == [
        flow.id,
        *flow.label.split(),
        "data",
        "25",
        "10",
        "0:00:00.40",
        "1.00kB",
        "[-0:80000000_0:320000000)",
    ]
    [found] = framewell.json("ls", "--label", flow.label)
    assert (found["id"], found["frames"], found["bytes"]) == (flow.id, 10, 1000)


def test_ls_finds_flows_and_sources_by_what_edit_set(framewell, flow):
    mark, source = str(uuid.uuid4()), flow.metadata["source_id"]
    framewell("edit", flow.label, "--tag", f"{mark}=a=b", "--label", mark)
    framewell("edit", mark, "--source", "--tag", f"{mark}=s")
    assert json.loads(framewell("edit", source, "--source", "--label", "studio").stdout)["label"] == "studio"

    def found(*filters):
        return [item["id"] for item in framewell.json("ls", *filters)]

    assert found("--tag", f"{mark}=a=b") == found("--source", source) == [flow.id]
    assert found("--tag", mark, "--format", "data", "--timerange", "[0:0]") == [flow.id]
    assert found("--tag", mark, "--format", "video") == found("--tag", mark, "--timerange", "[9:0_") == []
    assert found("--sources", "--tag", f"{mark}=s") == [source]
    framewell("edit", mark, "--remove-tag", mark, "--label", "")
    assert found("--tag", mark) == found("--label", mark) == []


def test_a_label_cannot_drive_the_terminal(framewell, client):
    label = f"{uuid.uuid4()}\x1b[2J\né"
    client.create_flow(label=label)
    assert "\\x1b[2J\\né" in framewell("ls", "--label", label).stdout


def test_ls_lists_frames(framewell, flow):
    first = {
        "timestamp": "-0:40000000",
        "number": -1,
        "duration": "0:40000000",
        "size": 100,
        "keyframe": True,
    }
    assert framewell.json("ls", flow.label, "--frames", "-1-0") == [
        first,
        first | {"timestamp": "0:0", "number": 0},
    ]
    assert framewell.json("ls", flow.id, "--timerange", "()") == []
    assert len(framewell("ls", flow.id.upper()).stdout.splitlines()) == 11


@pytest.mark.parametrize(
    ("words", "number"),
    [("0:50000000", 1), ("-0:40000000", -1), ("-2", -2), ("00:00:00:05", 5), ("9:0 --match before", 7)],
)
def test_get_writes_the_frames_bytes(framewell, flow, tmp_path, words, number):
    framewell("get", flow.label, *words.split(), "-o", tmp_path / "frame.png")
    piped = framewell("get", flow.label, *words.split()).stdout_bytes
    assert piped == (tmp_path / "frame.png").read_bytes() == payload(number)


def test_get_decodes_when_the_name_asks_for_another_kind_of_picture(framewell, tmp_path):
    shot = framewell.json("ingest", render(tmp_path / "in", "a.%04d.dpx", 2))["id"]
    for name in "same.dpx", "other.png":
        framewell("get", shot, 1002, "-o", tmp_path / name)
    assert (tmp_path / "same.dpx").read_bytes() == (tmp_path / "in/a.1002.dpx").read_bytes()
    assert (tmp_path / "other.png").read_bytes().startswith(b"\x89PNG")
    pictures = []
    for name in "same.dpx", "other.png":
        with av.open(tmp_path / name) as file:
            pictures.append(next(file.decode()).to_ndarray(format="rgb24"))
    assert (pictures[0] == pictures[1]).all()


def test_tail_prints_new_frames_until_interrupted(service, flow):
    command = [*PROGRAM, "tail", flow.id, "--json", "--url", service.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Following" in process.stderr.readline()
            fill(flow, [50])
            assert json.loads(process.stdout.readline())["timestamp"] == "2:0"
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (130, "Interrupted.\n")
        finally:
            process.kill()


def test_tail_starts_from_a_range_and_stops_at_a_count(framewell, flow):
    lines = framewell("tail", flow.id, "--frames", "5-", "--count", 2).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["0:200000000", "5"], ["0:240000000", "6"]]


def test_rm_removes_a_range_or_everything(framewell, flow):
    assert "Removed 1 frame " in framewell("rm", flow.label, "--timerange", "[0:1_0:90000000)").stdout
    assert "Removed 4 frames" in framewell("rm", flow.label, "--frames", "4-").stdout
    assert contents(flow.read()) == payloads([-2, -1, 0, 2, 3])
    assert "5 frames" in framewell("rm", flow.label, "--all").stdout
    assert "No flow" in framewell.fails("ls", flow.id)


@pytest.mark.parametrize("astray", [-9_000_000, 300_000, 9_000_000])
def test_frame_numbers_find_frames_that_lie_off_the_grid(framewell, client, astray):
    flow = client.create_flow(rate=25)
    with flow.writer() as writer:
        for n in range(6):
            writer.write(Timestamp.from_ns(n * 40_000_000 + astray), payload(n), duration="0:40000000")
    assert framewell("get", flow.id, 3).stdout_bytes == payload(3)
    assert [frame["number"] for frame in framewell.json("ls", flow.id, "--frames", "2-3")] == [2, 3]
    framewell("rm", flow.id, "--timecode", "00:00:00:02-00:00:00:03")
    assert contents(flow.read()) == payloads([0, 1, 4, 5])


def test_a_multi_flow_stands_for_its_tracks(framewell, client):
    whole = multi(client, 0)
    pictures, sound = whole.tracks()
    assert [track["frames"] for track in framewell.json("ls", whole.id)] == [10, 4]
    assert [track["frames"] for track in framewell.json("clip", whole.id, "[1:0_")["flows"]] == [5, 2]
    framewell("edit", sound.id, "--read-only")
    assert "read-only" in framewell.fails("rm", whole.id, "--all")
    framewell("edit", whole.id, "--writable")
    framewell("rm", whole.id, "--timerange", "_1:0)")
    assert (pictures.frame_count(), sound.frame_count()) == (5, 2)
    client.create_flow(format="multi", flow_collection=[{"id": sound.id, "role": "audio"}])
    framewell("rm", whole.id, "--all")
    assert "No flow" in framewell.fails("ls", pictures.id)
    assert sound.frame_count() == 2


def test_clip_reports_the_new_flow(framewell, client, flow):
    report = framewell.json("clip", flow.label, "[0:0_0:120000000)")
    track = {"format": "urn:x-nmos:format:data", "frames": 3, "timerange": "[0:0_0:120000000)"}
    assert report == {"id": report["id"], "flows": [{"id": report["id"], **track}]}
    assert contents(client.flow(report["id"]).read()) == payloads(range(3))
    assert "10 frames" in framewell("clip", flow.label, "_").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("get FLOW 1.5", "not a timestamp"),
        ("get FLOW 00:00:00:25", "does not exist"),
        ("get FLOW 99:0", "no frame"),
        ("get FLOW 99999999999999999999:0", "no frame"),
        ("get FLOW 0 -o /absent/folder/a", "No such file"),
        ("get FLOW 0 -o .", "Is a directory"),
        ("get nobody 0", "framewell ls"),
        ("ls \udcff", "not UTF-8"),
        ("ls FLOW --timerange 0-10", "not a timerange"),
        ("ls FLOW --frames 9-1", "ends before it starts"),
        ("ls FLOW --frames a", "not a range of frames"),
        ("ls FLOW --frames 1 --timerange _", "only one"),
        ("ls FLOW --label a", "only filter"),
        ("ls --frames 1", "Give a FLOW"),
        ("ls --url localhost", "URL must be like"),
        ("rm FLOW", "--all"),
        ("rm FLOW --all --frames 1", "either"),
        ("rm FLOW --timerange=", "range is empty"),
        ("rm FLOW --frames=", "not a range of frames"),
        ("rm FLOW --timerange [5:0_1:0)", "ends before it starts"),
        ("clip FLOW", "Give one range"),
        ("clip FLOW [9:0_", "no frames"),
        ("edit FLOW --tag a", "NAME=VALUE"),
        ("ingest . --rate 0", "not a frame rate"),
        ("ingest . --start 5", "not a timestamp"),
        ("lss", "No such command"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(framewell, flow, words, message):
    assert message in framewell.fails(*words.replace("FLOW", flow.id).split())
    assert flow.frame_count() == 10


def test_a_label_that_two_flows_have_is_refused(framewell, client, flow):
    other = client.create_flow(label=flow.label)
    assert other.id in framewell.fails("rm", flow.label, "--all")
    assert flow.frame_count() == 10


def test_an_absent_service_is_one_line():
    url = f"http://127.0.0.1:{free_port()}"
    [line] = Command(url).fails("ls").splitlines()
    assert f"Cannot connect to {url}" in line


def test_a_closed_pipe_is_silent(service, flow):
    read, write = os.pipe()
    os.close(read)
    ran = subprocess.run(
        [*PROGRAM, "ls", flow.id, "--url", service.url], stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert (ran.returncode, ran.stderr) == (141, b"")


def test_long_work_on_a_terminal_shows_rate_and_time_left(relay, flow, tmp_path):
    relay.answer("/media", 503, times=5)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run([*PROGRAM, "export", flow.id, tmp_path, "--url", relay.url], stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "Exporting: 100%" in shown
    assert "<00:00" in shown
    assert "B/s" in shown
