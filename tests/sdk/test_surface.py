"""What is released, and so may never be taken away."""

import inspect
import pickle
import subprocess
import sys
import tomllib

import pytest

import framewell
from tests.servers import ROOT

EXPORTED = """
    AsyncClient AsyncFlow AsyncFollower AsyncReader AsyncSnapshot AsyncSource AsyncWriter BadRequest Client
    Conflict Damaged DigestMismatch FailedFrame Flow FlowNotFound FlowSummary Follower Forbidden Frame
    FrameInfo FrameNotFound
    FrameRow FramewellError Gone NotFound ReadOnly Reader Removal RestoredFlow Snapshot Source StoreFull
    TimeRange Timestamp TooLarge Unauthorized Unavailable Undone WriteFailed Writer"""
MEMBERS = {
    "Client": """
        close create_flow create_snapshot deleted_flows flow flows request snapshot snapshots source sources
        find url""",
    "Flow": """
        append clip delete delete_tag destroy fetch fetch_ranges follow format frame_count frames get get_many
        label lookup lookup_decodable nth number_of picture pictures put rate read refresh set_tag summary
        tags history timestamp_of tracks undo update url writer original_id array arrays track""",
    "Snapshot": "flow flows remove",
    "Source": "delete_tag format label refresh set_tag tags update",
    "Writer": "close flush write write_object written",
}


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")} - {"client", "id", "metadata"}


def test_the_exported_names():
    assert framewell.__all__ == EXPORTED.split()


@pytest.mark.parametrize("name", MEMBERS)
def test_the_sync_and_async_faces_have_these_members_with_the_same_parameters(name):
    sync, other = getattr(framewell, name), getattr(framewell, f"Async{name}")
    assert public(sync) == public(other) == set(MEMBERS[name].split())
    for member in public(sync):
        if inspect.isfunction(getattr(sync, member)):
            ours, theirs = (inspect.signature(getattr(kind, member)).parameters for kind in (sync, other))
            assert [(p.name, p.default) for p in ours.values()] == [
                (p.name, p.default) for p in theirs.values()
            ]


def test_importing_the_sdk_loads_neither_the_service_nor_anything_slow():
    program = "import sys, framewell.cli.ls, framewell.cli.get; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"framewell_service", "av", "numpy", "opentelemetry"} & set(loaded.split())


def test_what_version_0_1_0_pickled_still_loads():
    time, timerange, frame, failed, flow = pickle.loads((ROOT / "tests/sdk/released.pickle").read_bytes())
    assert (time, timerange) == (framewell.Timestamp("1:2"), framewell.TimeRange("0:0", "1:0"))
    assert (frame.data, type(failed.failures[0].error)) == (b"a", framewell.Conflict)
    assert (flow.id, flow.client.url) == ("a", "http://127.0.0.1:8080")


def test_the_sdk_alone_is_a_part_of_the_whole_package():
    whole, alone = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "clients/python")
    )
    assert set(alone["dependencies"]) < set(whole["dependencies"])
    assert all(alone[field] == whole[field] for field in ("name", "version", "requires-python", "scripts"))
