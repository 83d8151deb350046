"""Snapshots against edits, deletion and gc."""

import asyncio
import time

import pytest

from framewell_service.dates import date_time
from framewell_service.errors import ServiceError
from framewell_service.index import Table
from framewell_service.keys import object_key, parts_of
from framewell_service.maintenance.gc import Collector
from framewell_service.maintenance.gc.deleting import Deleter
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.objects.references import References
from framewell_service.services import open_offline
from framewell_service.timeline import snapshots
from framewell_service.timeline.clipping import Origin, add_clip
from framewell_service.timeline.snapshots import Wish
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, refused
from tests.api.wire import span
from tests.damage.conftest import SMALL_TAILS
from tests.maintenance.test_gc import LATER, log_of, one_by_one
from tests.maintenance.test_gc_schedule import Killed, hourly
from tests.maintenance.test_idle import put_to_sleep, summary_of


def post(site, label="v1", **fields):
    return http().post(f"{site.service.url}/snapshots", json={"label": label, **fields})


def listed(site):
    return ok(http().get(f"{site.service.url}/snapshots")).json()


def flows_of(site, snapshot, **query):
    reply = http().get(f"{site.service.url}/snapshots/{snapshot['id']}/flows", params=query)
    return [RemoteFlow(site.service, flow["id"]) for flow in ok(reply).json()]


def take(site, label="v1", **fields):
    """The snapshot, and then its flows."""
    snapshot = ok(post(site, label, **fields), 201).json()
    return snapshot, *flows_of(site, snapshot)


def remove(site, snapshot):
    ok(http().delete(f"{site.service.url}/snapshots/{snapshot['id']}"), 204)


def take_offline(services, label="v1"):
    return services.snapshots.take(Wish(label, {}, None), None, 100)


def keys_of(site, kind, log):
    return {key for key in site.keys(kind) if parts_of(key)[1:2] == [log]}


def kept_keys(site, log):
    """The roots and pages that snapshots have."""

    async def read(services):
        return {
            key async for key in Pins(services.tables, services.catalogue).keys(services.tables.open(log).log)
        }

    return site.offline(read)


@pytest.mark.parametrize("collect", ["full", "hourly"])
def test_each_snapshot_keeps_its_own_past_below_the_floor_until_it_is_removed(make_site, collect):
    site = make_site(**SMALL_TAILS)
    site.gc()
    flow = one_by_one(site.flow(), numbered(range(16)))
    log = log_of(flow)
    hourly(site)

    def gc(grace=0):
        return site.gc(grace) if collect == "full" else hourly(site, grace, [log])

    first, early = take(site)
    ok(flow.delete(span(0, 6 * TICK)), 204)
    one_by_one(flow, numbered(range(16, 24)))
    second, late = take(site, "v2")
    one_by_one(flow, numbered([24]))
    ok(flow.request("DELETE"), 204)
    assert gc().objects == 1
    pinned, roots = ({int(parts_of(key)[2]) for key in keys_of(site, k, log)} for k in ("pinned", "root"))
    assert len(pinned) == 2 and max(pinned) < min(roots)
    both = kept_keys(site, log)
    assert len(both) > 2 and both <= site.keys()
    site.service.restart()
    assert (early.read(), late.read()) == (numbered(range(16)), numbered(range(6, 24)))

    remove(site, first)
    refused(early.get(0), 404, "FlowNotFound")
    assert gc(3600).objects == 0
    assert gc().objects == 6
    assert both > both & site.keys() == kept_keys(site, log)
    assert late.read() == numbered(range(6, 24))

    remove(site, second)
    assert gc().objects == 18
    assert site.keys("object") == site.keys("pinned") == set()
    assert both & site.keys() == set()


def test_a_snapshots_flow_answers_each_read_as_the_flow_did(site):
    flow = one_by_one(site.flow(label="take 1", tags={"set": "a"}), numbered(range(3)))
    name = flow.listing()[0]["object_id"]

    def answers(flow):
        paths = ("/frames", "/summary", "/tags", "/label", "/frames/0:0", "/stream", f"/objects/{name}")
        nth = ok(flow.post("/frames/lookup", {"indexes": [0, -1], "decodable": True})).json()
        segments = [(segment["object_id"], segment["timerange"]) for segment in flow.segments()]
        return [ok(flow.request("GET", path)).content for path in paths], nth, segments

    before, (snapshot, kept) = answers(flow), take(site)
    assert (snapshot["flows"], snapshot["frames"], snapshot["bytes"]) == (1, 3, flow.summary()["bytes"])
    ok(flow.request("PUT", "/label", json="renamed"), 204)
    ok(flow.request("DELETE"), 204)
    assert site.gc(LATER).objects == 0
    assert answers(kept) == before
    assert ok(kept.request("GET")).json()["snapshot"]["flow_id"] == flow.id
    assert ok(http().get(f"{site.service.url}/objects/{name}")).json()["referenced_by_flows"] == [kept.id]
    assert ok(http().get(f"{site.service.url}/flows")).json() == []
    with kept.follow(timerange="_") as following:
        assert following.take(3) == numbered(range(3))


def test_a_snapshots_flow_refuses_each_write(site):
    flow = one_by_one(site.flow(), numbered(range(3)))
    ok(flow.delete(span(2 * TICK, 3 * TICK)), 204)
    _, kept = take(site)
    assert ok(kept.request("GET", "/history")).json()["removals"] == []
    refused(flow.post("/references", {"flow_id": kept.id, "as_of": date_time()}), 400, naming="has no past")
    document = ok(kept.request("GET")).json()
    for reply in (
        kept.put(9 * TICK, b"more"),
        kept.delete("_"),
        kept.request("DELETE"),
        kept.request("DELETE", "/segments"),
        kept.request("PUT", json=document),
        kept.request("PUT", "/read_only", json=False),
        kept.request("PUT", "/tags/a", json="b"),
        kept.request("POST", "/undo"),
        kept.post("/storage", {}),
        kept.post("/uploads", {"size": 1}),
        kept.post("/references", {"flow_id": flow.id, "ts_offset": "9:0"}),
    ):
        refused(reply, 403, "ReadOnly", "in a snapshot")
    refused(http().post(f"{site.service.url}/flows", json={"id": kept.id}), 409)
    assert kept.read() == flow.read() == numbered(range(2))


def test_a_clip_of_a_snapshot_outlives_it_even_in_the_flow_that_it_was_taken_of(site):
    flow = one_by_one(site.flow(), numbered(range(3)))
    snapshot, kept = take(site)
    ok(flow.delete("_"), 204)
    assert site.gc(LATER).objects == 0
    clip = site.flow()
    ok(clip.post("/references", {"flow_id": kept.id, "timerange": "[0:0]"}), 201)
    ok(flow.post("/references", {"flow_id": kept.id, "timerange": span(TICK, 2 * TICK)}), 201)
    remove(site, snapshot)
    assert site.gc(LATER).objects == 1
    assert (clip.read(), flow.read()) == (numbered([0]), numbered([1]))


def test_taking_one_is_safe_to_repeat_and_writes_no_page_or_root_of_an_idle_flow(make_site):
    site = make_site(**SMALL_TAILS)
    flows = [one_by_one(site.flow(tags={"set": name}), numbered(range(8))) for name in "aab"]
    put_to_sleep(site, *flows)
    log = log_of(flows[0])
    before = keys_of(site, "page", log), keys_of(site, "root", log)
    snapshot, *kept = take(site, tags={"set": "a"})
    assert (keys_of(site, "page", log), keys_of(site, "root", log)) == before
    assert summary_of(site, flows[0])
    assert [ok(one.request("GET")).json()["snapshot"]["flow_id"] for one in kept] == [f.id for f in flows[:2]]
    assert [one.id for one in flows_of(site, snapshot, page=0)] == [kept[1].id]

    assert ok(post(site, tags={"set": "a"})).json() == snapshot
    refused(post(site, tags={"set": "b"}), 409, "Conflict", "another label")
    refused(post(site, "v2", tags={"set": "c"}), 400, naming="No flow matches")
    refused(post(site, "v2", flows=[flows[0].id, snapshot["id"]]), 404, "FlowNotFound")
    refused(post(site, "v2", flows=[kept[0].id]), 400, naming="in a snapshot already")
    refused(post(site, ""), 400)
    assert listed(site) == [snapshot]


def test_one_that_dies_half_way_is_never_seen_and_keeps_nothing_past_its_deadline(site, monkeypatch):
    flow = one_by_one(site.flow(), numbered(range(2)))

    async def die(*_):
        raise Killed

    async def nothing(*_):
        pass

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(snapshots._Taking, "_finish", die)
        patch.setattr(snapshots._Taking, "_give_up", nothing)
        site.offline(take_offline)
    assert listed(site) == []
    ok(flow.delete("[0:0_0:40000000)"), 204)
    _, kept = take(site)
    assert [site.gc(grace).objects for grace in (0, LATER)] == [0, 1]
    assert kept.read() == numbered([1])


@pytest.mark.parametrize("moment", ["before the catalogue has the pin", "before the flow's log has it"])
def test_gc_that_overtakes_a_pin_leaves_a_whole_snapshot(site, monkeypatch, moment):
    flow = one_by_one(site.flow(), numbered(range(2)))
    doomed, raced = object_key(flow.listing()[0]["object_id"]), []
    fold, commit_pin, pinned = Table.fold, snapshots._commit_pin, []

    async def race(now):
        if now == moment and not raced:
            raced.append(time.time())
            ok(flow.delete("[0:0_0:40000000)"), 204)
            async with open_offline(site.settings) as other:
                await Collector(other, 0).run()

    async def fold_then_race(table, **options):
        root = await fold(table, **options)
        await race("before the catalogue has the pin")
        return root

    async def race_then_commit(table, pin):
        await race("before the flow's log has it")
        pinned.append(await commit_pin(table, pin))
        return pinned[-1]

    monkeypatch.setattr(Table, "fold", fold_then_race)
    monkeypatch.setattr(snapshots, "_commit_pin", race_then_commit)
    site.offline(take_offline)
    assert pinned == [False, True]
    assert (doomed in site.keys("object")) == (moment == "before the flow's log has it")
    assert flows_of(site, *listed(site))[0].read() == numbered([1])


def test_a_pin_that_lands_after_gc_has_judged_an_object_unused_keeps_it(site, monkeypatch):
    flow = one_by_one(site.flow(), numbered(range(2)))
    fold, raise_horizon = Table.fold, Deleter.raise_horizon

    async def race(services):
        folded, judged = asyncio.Event(), asyncio.Event()

        async def fold_then_wait(table, **options):
            root = await fold(table, **options)
            if not folded.is_set():
                folded.set()
                await judged.wait()
            return root

        async def let_the_pin_in(deleter, table, position):
            judged.set()
            await taking
            return await raise_horizon(deleter, table, position)

        monkeypatch.setattr(Table, "fold", fold_then_wait)
        monkeypatch.setattr(Deleter, "raise_horizon", let_the_pin_in)
        taking = asyncio.create_task(take_offline(services))
        await folded.wait()
        ok(flow.delete(span(0, TICK)), 204)
        async with open_offline(site.settings) as other:
            return await Collector(other, 0).run()

    assert site.offline(race).objects == 0
    assert flows_of(site, *listed(site))[0].read() == numbered(range(2))


def test_a_clip_of_a_snapshot_that_is_removed_and_collected_meanwhile_is_refused(site, monkeypatch):
    flow, clip = one_by_one(site.flow(), numbered(range(2))), site.flow()
    snapshot, kept = take(site, flows=[flow.id])
    ok(flow.delete("_"), 204)
    prepare = References.prepare

    async def collect_first(*arguments):
        remove(site, snapshot)
        async with open_offline(site.settings) as other:
            assert (await Collector(other, 0).run()).objects == 2
        return await prepare(*arguments)

    async def make_clip(services):
        origin, target = [await services.flows.open(one.id) for one in (kept, clip)]
        await add_clip(services.registrar, target, Origin.now(origin), 0, 2 * TICK, 0)

    monkeypatch.setattr(References, "prepare", collect_first)
    with pytest.raises(ServiceError):
        site.offline(make_clip)
    assert clip.read() == []
