import time
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import pytest

from framewell import Timestamp
from framewell_service.maintenance import retention, retention_schedule
from framewell_service.maintenance.retention_schedule import RetentionSchedule
from tests.api.remote import RemoteFlow, numbered, ok, refused
from tests.api.wire import SECOND, Frame
from tests.servers import wait_until

MINUTE = 60 * SECOND
KEEP_AN_HOUR = {"segment_retention_offset": "3600:0"}


def aged(pattern):
    """Frames ten minutes apart. K is a keyframe, and those before the | ended over an hour ago."""
    start = Timestamp.now().ns - 65 * MINUTE - 10 * MINUTE * pattern.index("|")
    kinds = enumerate(pattern.replace("|", ""))
    return [Frame(start + n * 10 * MINUTE, b"%d" % n, 10 * MINUTE, kind == "K") for n, kind in kinds]


@pytest.mark.parametrize("packed", [True, False])
def test_cuts_only_at_a_keyframe(site, packed):
    cases = [
        ("KKK|KK", {}, 3),
        ("KppKp|pK", {}, 3),
        ("Kpp|Kpp", {}, 3),
        ("Kppp|p", {}, 0),
        ("KpKp|", {}, 4),
        ("KpKp|", {"status": "ingesting"}, 2),
    ]
    written = []
    for pattern, fields, _ in cases:
        flow, frames = site.flow(tags=KEEP_AN_HOUR, **fields), aged(pattern)
        for batch in [frames] if packed else [[frame] for frame in frames]:
            flow.write(batch)
        written.append((flow, frames))
    site.retain()
    assert [flow.read() for flow, _ in written] == [
        frames[gone:] for (_, frames), (_, _, gone) in zip(written, cases, strict=True)
    ]


def test_keeps_the_keyframe_before_a_gradual_one(site):
    flow, frames = site.flow(tags=KEEP_AN_HOUR), aged("KpKpKp|pK")
    segment = flow.segment_of(frames)
    for row in segment["frames"][1:]:
        row["gradual"] = row["keyframe"]
    ok(flow.post("/segments", segment), 201)
    site.retain()
    assert flow.read() == frames[2:]


def test_keeps_the_last_keyframe_for_a_writer_that_is_just_behind(site, monkeypatch):
    now = Timestamp.now()
    monkeypatch.setattr(Timestamp, "now", lambda: now)
    start = now.ns - 60 * MINUTE - 6 * SECOND
    cases = [("KpKp", {}, 2), ("KppK", {}, 3), ("KKKK", {}, 4), ("KpKp", {"status": "closed_complete"}, 4)]
    for pattern, fields, gone in cases:
        frames = [Frame(start + n * SECOND, b"%d" % n, SECOND, kind == "K") for n, kind in enumerate(pattern)]
        flow = site.flow(tags=KEEP_AN_HOUR, **fields).write(frames)
        site.retain()
        site.retain()
        assert flow.read() == frames[gone:], pattern


def test_spares_untagged_and_read_only_flows(site):
    frames = aged("KK|K")
    plain = site.flow().write(frames)
    locked = site.flow(tags=KEEP_AN_HOUR | {"flow_retention_offset": "0:0"}).write(frames)
    ok(locked.request("PUT", "/read_only", json=True), 204)
    site.retain()
    assert plain.read() == locked.read() == frames


def test_a_flow_goes_once_it_has_been_idle_for_its_offset(site):
    idle = site.flow(tags={"flow_retention_offset": "0:1000"}).write(numbered([0]))
    recent = site.flow(tags={"flow_retention_offset": "3600:0"}).write(numbered([0]))
    assert "would delete 1 flow," in site.command("gc", "--dry-run").stdout
    assert idle.read() == numbered([0])
    assert "deleted 1 flow," in site.command("gc").stdout
    refused(idle.request("GET"), 404)
    assert recent.read() == numbered([0])


def test_serve_applies_it(make_site):
    flow, frames = make_site(FRAMEWELL_UPKEEP_INTERVAL=1).flow(), aged("KK|K")
    ok(flow.write(frames).request("PUT", "/tags/segment_retention_offset", json="3600:0"), 204)
    wait_until(lambda: flow.read() == frames[2:], "retention")


def test_a_live_flow_is_cut_in_batches(site):
    flow, start = site.flow(tags={"segment_retention_offset": "600:0"}), Timestamp.now().ns - 601 * SECOND
    frames = [Frame(start + n * SECOND, b"%d" % n, SECOND) for n in range(600)]
    flow.write(frames)

    async def simulate(services):
        """Ten minutes of a camera that commits every second, on a clock that only the schedule sees."""
        schedule, looks = RetentionSchedule(services.flows, 3600, 86400), []
        await schedule._read_catalogue()
        (plan,) = schedule._plans.values()
        began = time.time()
        for second in range(600):
            clock = SimpleNamespace(time=lambda: began + second)  # noqa: B023
            with mock.patch.object(retention_schedule, "time", clock):
                schedule._note_change(plan)
                await schedule._look_at_due_flows()
            looks += [second] * (plan.looked == began + second)
        return looks

    gaps = [later - earlier for earlier, later in pairwise(site.offline(simulate))]
    assert gaps[0] <= 6
    assert all(59 <= gap <= 61 for gap in gaps[4:])
    assert len(gaps) > 8
    assert flow.summary()["frames"] < len(frames)


def test_an_age_that_is_no_timestamp_is_refused(site):
    flow = site.flow()
    for age in ("3600", "1h", "-1:0", "", ["1:0"]):
        refused(flow.request("PUT", "/tags/flow_retention_offset", json=age), 400, naming="such as 3600:0")


def collecting(site, *tracks, **fields):
    members = [{"id": track.id, "role": "track"} for track in tracks]
    return RemoteFlow.create(
        site.service, format="urn:x-nmos:format:multi", flow_collection=members, **fields
    )


def test_a_multi_flows_tag_expires_its_tracks_unless_an_earlier_release_stored_it(site):
    frames = aged("KK|K")
    first, late = site.flow().write(frames), site.flow().write(frames)
    multi = collecting(site, first)

    async def store_as_format_1_did(services):
        await services.flows.update(
            await services.flows.open(multi.id), lambda old: old | {"tags": KEEP_AN_HOUR}
        )

    site.offline(store_as_format_1_did)
    ok(multi.request("PUT", "/label", json="edited"), 204)
    ok(multi.request("PUT", "/tags/scene", json="4"), 204)
    document = ok(multi.request("GET")).json()
    document["flow_collection"].append({"id": late.id, "role": "late"})
    ok(multi.request("PUT", json=document), 204)
    site.retain()
    assert first.read() == late.read() == frames
    ok(multi.request("PUT", "/tags/segment_retention_offset", json="3600:0"), 204)
    site.retain()
    assert first.read() == late.read() == frames[2:]


def test_a_multi_flow_lives_while_any_track_changes(site, monkeypatch):
    quiet, busy, removed = site.flow(), site.flow(), site.flow()
    multi = collecting(site, removed, quiet, busy, tags={"flow_retention_offset": "3600:0"})
    ok(removed.request("DELETE"), 204)
    before = time.time()
    busy.write(numbered([0]))
    monkeypatch.setattr(retention, "time", SimpleNamespace(time=lambda: before + 3600))
    assert site.retain().flows_deleted == 0
    monkeypatch.setattr(retention, "time", SimpleNamespace(time=lambda: before + 7200))
    assert site.retain().flows_deleted == 1
    refused(multi.request("GET"), 404)
    assert busy.read() == numbered([0])
