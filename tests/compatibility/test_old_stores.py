import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from framewell_service.keys import parts_of, spread
from tests.api.remote import RemoteFlow, numbered, ok, refused
from tests.compatibility.answers import answers, answers_since_format_2

HERE = Path(__file__).parent


KINDS = {
    "v1": {"root", "object", "log", "floor", "checkpoint", "snapshot"},
    "v2": {"root", "object", "log", "floor", "page", "pinned", "hint", "scrub"},
}


@pytest.fixture
def old(name, tmp_path):
    with tarfile.open(HERE / f"{name}.tar.gz") as tar:
        tar.extractall(tmp_path)
    return tmp_path / "store", json.loads((HERE / f"{name}.json").read_text())


def framewell(*words):
    return subprocess.run(
        [sys.executable, "-m", "framewell", *words], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("name", KINDS)
def test_opens_whole_and_takes_more(name, old, start_service):
    store, said = old
    kinds = {parts_of(path.name)[0] for path in store.glob("*/*")}
    assert kinds == KINDS[name]
    assert framewell("scrub", "--store", store).returncode == 0
    assert "Would reclaim 0 objects" in framewell("gc", "--grace", "0", "--dry-run", "--store", store).stdout
    service = start_service(store)
    assert answers(service) | ({} if name == "v1" else answers_since_format_2(service)) == said

    flow = RemoteFlow(service, next(flow["id"] for flow in said["/flows"] if flow.get("label") == "packed"))
    if name != "v1":
        ok(flow.request("POST", "/undo"))
    assert flow.write(numbered(range(5, 8))).read() == numbered(range(-5, 20))


@pytest.mark.parametrize("name", ["v1"])
def test_a_newer_format_is_refused_by_name(old, start_service):
    store, said = old
    for path in store.glob("*/*.snapshot.*"):
        if "catalogue" not in path.name:
            path.write_bytes(b"FWLOG\n\0\x63" + path.read_bytes()[8:])
    files = next(flow["id"] for flow in said["/flows"] if flow.get("label") == "files")
    refused(RemoteFlow(start_service(store), files).get(0), 500, "NewerFormat", "version 99")

    (store / spread("root")).write_text('{"version": 99}')
    assert "version 99" in framewell("scrub", "--store", store).stderr
