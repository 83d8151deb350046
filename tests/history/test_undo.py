"""History and undo over HTTP."""

import asyncio
import random
import time

import pytest
from msgspec.structs import replace

from framewell_service.dates import date_time, seconds_of
from framewell_service.maintenance.retention import apply_retention
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.timeline.deleting import delete_frames
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.timeline import Timeline
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, refused
from tests.api.wire import span

RETENTION = "/tags/segment_retention_offset"


@pytest.fixture
def flow(service):
    return RemoteFlow.create(service, rate="25").write(numbered(range(10)))


def remove(flow, first, stop):
    return ok(flow.delete(span(first * TICK, stop * TICK)), 204)


def undo(flow, key=None, **query):
    headers = {"Idempotency-Key": key or str(random.random())}
    while (reply := flow.request("POST", "/undo", params=query, headers=headers)).status_code == 202:
        assert not reply.json()["done"]
    return reply


def counts(reply):
    (one,) = ok(reply).json()["flows"]
    return one["restored"], one["superseded"]


def history(flow, **query):
    return ok(flow.request("GET", "/history", params=query)).json()["removals"]


def retain(service):
    async def run():
        async with open_offline(Settings(store=service.store.url)) as services:
            await apply_retention(services.flows)

    asyncio.run(run())


def test_each_undo_takes_the_removal_before_also_past_the_flows_deletion(flow):
    until = remove(flow, 2, 4).headers["undo-until"]
    assert seconds_of(until) == pytest.approx(time.time() + 86400, abs=100)
    remove(flow, 3, 7)
    before = ok(flow.request("GET")).json()
    ok(flow.request("DELETE"), 204)
    assert [(one["kind"], one["frames"], one["timerange"]) for one in history(flow)] == [
        ("flow", 5, span(0, 10 * TICK)),
        ("frames", 3, span(4 * TICK, 7 * TICK)),
        ("frames", 2, span(2 * TICK, 4 * TICK)),
    ]
    refused(undo(flow, removal=history(flow)[1]["id"]), 409, naming="Undo that first")
    for numbers in ([0, 1, 7, 8, 9], [0, 1, *range(4, 10)], range(10)):
        ok(undo(flow))
        assert flow.read() == numbered(numbers)
    assert [one["undone"] for one in history(flow, limit=2)] == [True, True]
    refused(undo(flow), 409, naming="no removal to undo")
    after = ok(flow.request("GET")).json()
    assert all(after[name] == before[name] for name in ("created", "source_id", "tags"))
    assert flow.summary()["frames"] == 10


def test_frames_written_since_stay_and_a_follower_gets_the_rest(flow):
    remove(flow, 2, 8)
    flow.write(numbered([3, 6], "new"))
    with flow.follow() as following:
        assert counts(undo(flow)) == (4, 2)
        assert following.take(4) == numbered([2, 4, 5, 7])
    assert flow.read() == sorted(numbered([0, 1, 2, 4, 5, 7, 8, 9]) + numbered([3, 6], "new"))


def test_a_repeat_gives_the_same_answer_and_undoes_nothing_more(flow):
    remove(flow, 0, 1)
    remove(flow, 5, 8)
    first = ok(undo(flow, "key")).json()
    assert ok(undo(flow, "key")).json() == ok(undo(flow, removal=first["removal"])).json() == first
    assert flow.read() == numbered(range(1, 10))


def test_a_removal_of_many_commits_is_one_and_comes_back_over_many_requests(service):
    flow, count = RemoteFlow.create(service, rate="25"), 1100
    object_id = flow.write(numbered([0])).listing()[0]["object_id"]
    offsets = [f"{n}:0" for n in range(1, count)]
    for some in (offsets[:550], offsets[550:]):
        segments = [
            {"object_id": object_id, "timerange": f"[{at}_{at[:-1]}{TICK})", "ts_offset": at} for at in some
        ]
        ok(flow.post("/segments", segments), 201)
    before = flow.summary(), flow.segments()
    ok(flow.delete("_"), 204)
    assert [one["frames"] for one in history(flow)] == [count]
    ok(flow.request("POST", "/undo"), 202)
    assert counts(undo(flow)) == (count, 0)
    assert flow.summary() == before[0]
    assert [one["timerange"] for one in flow.segments()] == [one["timerange"] for one in before[1]]


def test_a_delete_of_one_objects_segments_brings_back_only_those(flow):
    flow.write(numbered([10])).write(numbered([11]))
    last = flow.listing()[-1]["object_id"]
    remove(flow, 10, 11)
    ok(flow.request("DELETE", "/segments", params={"object_id": last}), 204)
    assert counts(undo(flow)) == (1, 0)
    assert flow.read() == numbered([*range(10), 11])


def test_a_deleted_flows_frames_join_a_new_flow_of_its_id(service, flow):
    ok(flow.request("DELETE"), 204)
    RemoteFlow.create(service, id=flow.id, rate="25").write(numbered([9, 10], "new"))
    assert ok(http().get(f"{service.url}/deleted-flows", params={"id": flow.id})).json() == []
    assert counts(undo(flow)) == (9, 1)
    assert flow.read() == numbered(range(9)) + numbered([9, 10], "new")


def test_retention_is_undone_only_with_its_tag_and_never_hides_a_removal_by_hand(service, flow):
    now = int(time.time()) * 25
    flow.write(numbered([now, now + 1]))
    remove(flow, now, now + 1)
    ok(flow.request("PUT", RETENTION, json="3600:0"), 204)
    retain(service)
    assert [(one["by"], one["frames"]) for one in history(flow)] == [("retention", 10), (None, 1)]
    assert counts(undo(flow)) == (1, 0)
    refused(undo(flow), 409, naming="drop-retention")
    assert counts(undo(flow, drop_retention=True)) == (10, 0)
    ok(flow.request("GET", RETENTION), 404)


def test_a_flow_that_retention_deleted_comes_back_only_without_its_tag(service, flow):
    ok(flow.request("PUT", "/tags/flow_retention_offset", json="0:0"), 204)
    retain(service)
    refused(undo(flow), 409, naming="flow_retention_offset")
    ok(flow.request("GET"), 404)
    assert counts(undo(flow, drop_retention=True)) == (10, 0)
    retain(service)
    assert flow.read() == numbered(range(10))


def test_what_cannot_be_undone_is_refused_by_name(service, flow):
    remove(flow, 0, 1)
    refused(undo(flow, removal="unknown"), 404, naming="history")
    refused(undo(flow, removal="a b"), 400)
    refused(undo(RemoteFlow(service, "00000000-0000-4000-8000-000000000000")), 404, "FlowNotFound")
    for as_of, naming in [("yesterday", "zone"), (date_time(time.time() + 3600), "future")]:
        refused(flow.request("GET", "/past", params={"as_of": as_of}), 400, naming=naming)
    refused(flow.request("GET", "/past", params={"as_of": "0001-01-01T00:00:00Z"}), 404, naming="existed")
    ok(flow.request("PUT", "/read_only", json=True), 204)
    refused(undo(flow), 403, "ReadOnly")


def test_undoing_random_removals_in_turn_restores_each_earlier_state(service):
    chance, flow = random.Random(14), RemoteFlow.create(service, rate="25")
    for step in range(3):
        flow.write(numbered(range(step, 60, 3)))
    states = []
    for _ in range(12):
        first, state = chance.randrange(60), flow.read()
        remove(flow, first, first + chance.randrange(1, 9))
        states += [state] if flow.read() != state else []
    for state in reversed(states):
        ok(undo(flow))
        assert (flow.read(), flow.summary()["frames"]) == (state, len(state))


@pytest.mark.parametrize("what", ["frames", "flow"])
def test_frames_that_wait_for_the_same_commit_as_their_removal_come_back(service, flow, what):
    async def run():
        async with open_offline(Settings(store=service.store.url)) as services:
            opened = await services.flows.open(flow.id)
            (segment,) = await anext(opened.timeline.segments())
            later = replace(segment, start=10 * TICK, end=20 * TICK, ts_offset=10 * TICK)

            async def place(transaction):
                await edit_segments(transaction, await Timeline(transaction).totals(), placed=[later])

            placing = opened.change(place)
            await (delete_frames(opened, 0, 20 * TICK) if what == "frames" else services.flows.delete(opened))
            await placing

    asyncio.run(run())
    assert counts(undo(flow)) == (20, 0)


def test_removals_that_wait_for_the_same_commit_are_undone_one_by_one(service, flow):
    async def run():
        async with open_offline(Settings(store=service.store.url)) as services:
            opened = await services.flows.open(flow.id)
            await asyncio.gather(
                delete_frames(opened, 3 * TICK, 5 * TICK), delete_frames(opened, 0, 10 * TICK)
            )

    asyncio.run(run())
    assert counts(undo(flow)) == (8, 0)
    assert flow.read() == numbered([0, 1, 2, 5, 6, 7, 8, 9])
    assert counts(undo(flow)) == (2, 0)
