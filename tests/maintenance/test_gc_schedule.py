"""The hourly `gc` of `serve`, which lists nothing, and runs that are killed part-way."""

import asyncio
from contextlib import contextmanager

import pytest

from framewell_service.index import Query
from framewell_service.index.connection import connect
from framewell_service.index.feed import Feed, scripts
from framewell_service.keys import parts_of, spread
from framewell_service.maintenance.gc import Collector, collector, horizon
from framewell_service.maintenance.gc.schedule import Schedule
from framewell_service.maintenance.gc.trimming import pages_under
from framewell_service.maintenance.gc_hold import GcHeld, hold_gc
from framewell_service.store.folder import FolderStore
from tests.api.remote import TICK, http, numbered, ok
from tests.api.wire import span
from tests.maintenance.test_gc import LATER, entry_keys, log_of, one_by_one
from tests.servers import wait_until


class Killed(Exception):
    pass


def on_feed(site, work):
    async def run(services):
        redis = await connect(site.service.redis.url)
        try:
            return await work(services, Feed(redis, services.tables.namespace), redis)
        finally:
            await redis.close()

    return site.offline(run)


def hourly(site, grace=0, changed=()):
    """Waits until the feed has heard of the latest commit to each of the logs `changed`."""

    async def run(services, feed, redis):
        for log in changed:
            end = (await services.tables.open(log).view()).position
            async with asyncio.timeout(60):
                while (await feed.changes(None)).logs.get(log, 0) < end:
                    await asyncio.sleep(0.05)
        return await Collector(services, grace, redis=redis).run_scheduled(feed, 3600)

    return on_feed(site, run)


@pytest.fixture
def site(make_site):
    """It has had its first full pass, and its tables have pages after a few frames."""
    site = make_site(FRAMEWELL_TAIL_SIZE=512, FRAMEWELL_TAIL_ENTRIES=3)
    wait_until(
        lambda: on_feed(site, lambda _, feed, __: feed.run(scripts.STATUS))[2][1], "the feed's listing"
    )
    assert hourly(site).is_full
    return site


@contextmanager
def before_each(operation, action):
    original = getattr(FolderStore, operation)

    async def changed(store, key, *rest):
        await action(store, key)
        return await original(store, key, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FolderStore, operation, changed)
        yield


def killed_at(kind, spared):
    left = iter(range(spared))

    async def action(_, key):
        if parts_of(key)[:1] == [kind] and next(left, None) is None:
            raise Killed

    return before_each("delete", action)


def keys_of(site, log, *kinds):
    return {key for kind in kinds for key in site.keys(kind) if parts_of(key)[1:2] == [log]}


async def count_rows(table):
    return len(await (await table.view()).scan(Query(b"", b"\xff", 1000)))


def check_is_trimmed(site, name):
    """The service may race `gc` to fold the last root. The loser's pages are left for a later full pass."""

    async def find(services):
        log = services.tables.open(name).log
        floor = await log.floors.refresh()
        assert (await log.read_hint()).floor == floor
        tree = (await log.roots.read(floor.root)).pages
        pages = [log.pages.key(ref.name) async for ref in pages_under(log, tree)]
        # The entry after the floor's is the one in which gc committed its horizon.
        entries = [log.key(floor.position), log.key(floor.position + 1)]
        return floor, {*entries, log.roots.key(floor.root), *pages}

    floor, needed = site.offline(find)
    present = keys_of(site, name, "log", "root", "page")
    assert present >= needed
    assert not [key for key in present - needed if ".page." not in key or int(parts_of(key)[2]) < floor.root]


def test_visits_only_what_changed_and_comes_back_when_the_grace_ends(site):
    quiet, busy = (one_by_one(site.flow(), numbered(range(2))) for _ in range(2))
    log = log_of(busy)
    hourly(site, changed=[log, log_of(quiet)])
    own_logs = hourly(site).logs

    ok(busy.delete(span(0, TICK)), 204)
    early = hourly(site, 3600, [log])
    assert (early.is_full, early.logs, early.objects) == (False, own_logs + 1, 0)
    assert hourly(site, 3600).logs == own_logs
    due = hourly(site)
    assert (due.is_full, due.objects) == (False, 1)
    assert site.offline(lambda services: Schedule(services.tables).last_report()) == due
    assert (busy.read(), quiet.read()) == (numbered([1]), numbered(range(2)))


def test_a_clip_keeps_an_object_and_its_deletion_frees_it(site):
    origin, clip = one_by_one(site.flow(), numbered(range(9))), site.flow()
    log = log_of(origin)
    ok(clip.post("/references", {"flow_id": origin.id, "timerange": span(0, 2 * TICK)}), 201)
    (clips_log,) = entry_keys(site).keys() - {log, "catalogue", "gc"}
    ok(origin.request("DELETE"), 204)
    assert hourly(site, changed=[log]).objects == 7
    assert clip.read() == numbered(range(2))
    # What is left says only that the flow was deleted, and that its past has gone.
    assert len(keys_of(site, log, "log")) == 2
    assert site.offline(lambda services: count_rows(services.tables.open(log))) <= 4
    ok(clip.request("DELETE"), 204)
    assert hourly(site, changed=[clips_log]).objects == 2


def test_an_unreadable_referrer_keeps_the_object_until_it_can_be_read(site):
    origin, clip = one_by_one(site.flow(), numbered(range(2))), site.flow()
    log = log_of(origin)
    ok(clip.post("/references", {"flow_id": origin.id, "timerange": "[0:0]"}), 201)
    (clips_log,) = entry_keys(site).keys() - {log, "catalogue", "gc"}
    path = site.path(spread(f"floor.{clips_log}.1"))
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"version": 99}')
    ok(origin.request("DELETE"), 204)
    held = hourly(site, LATER, [log])
    assert (held.objects, list(held.skipped)) == (0, [clips_log])
    path.unlink()
    assert hourly(site, LATER).objects == 1
    assert clip.read() == numbered([0])


def test_its_own_damaged_log_stops_nothing_and_is_repaired(site):
    ok(one_by_one(site.flow(), numbered(range(2))).delete("_"), 204)
    site.path(entry_keys(site)["gc"][-1]).write_bytes(b"rot")
    report = hourly(site)
    assert (report.is_full, report.objects, list(report.skipped)) == (True, 2, ["gc"])
    assert "Emptied" in site.command("scrub", "--repair").stdout
    assert not hourly(site).skipped


def test_a_chosen_id_is_freed_with_its_object(site):
    flow, asked = site.flow(), {"object_ids": ["reel/1"]}
    url = ok(flow.post("/storage", asked), 201).json()["media_objects"][0]["put_url"]["url"]
    ok(http().put(url, content=b"media"))
    ok(flow.post("/segments", {"object_id": "reel/1", "timerange": "[0:0_1:0)"}), 201)
    ok(flow.request("DELETE", "/segments"), 204)
    assert hourly(site, changed=entry_keys(site).keys() - {"gc"}).objects == 1
    ok(flow.post("/storage", asked), 201)


@pytest.mark.parametrize(("kind", "spared"), [("log", 0), ("log", 9), ("page", 5), ("root", 2)])
def test_a_killed_trim_is_finished_with_no_listing(site, kind, spared):
    frames = numbered(range(20))
    flow = one_by_one(site.flow(), frames)
    log = log_of(flow)
    site.settle()
    with killed_at(kind, spared), pytest.raises(Killed):
        hourly(site, changed=[log])
    assert not hourly(site).is_full
    check_is_trimmed(site, log)
    site.service.restart()
    site.service.redis.flush()
    assert flow.read() == frames


def test_a_floor_rises_only_a_few_times_in_a_grace_period(site, monkeypatch):
    flow = one_by_one(site.flow(), numbered(range(5)))
    log = log_of(flow)
    hourly(site, changed=[log])
    one_by_one(flow, numbered(range(5, 10)))
    with monkeypatch.context() as patch:
        # So that the wait is far longer than the grace period, which the new entries have outlived.
        patch.setattr(horizon, "_FLOORS_PER_GRACE", 1e-9)
        site.gc(grace=1e-6)
    assert len(keys_of(site, log, "floor")) == 1
    site.gc()
    assert len(keys_of(site, log, "floor")) == 2


def test_a_full_pass_finds_orphan_pages_but_spares_those_of_a_fold_under_way(site):
    log = log_of(one_by_one(site.flow(), numbered(range(12))))
    site.settle()

    async def write_pages(services):
        pages = services.tables.open(log).log.pages
        return [pages.key((await pages.write([b"row"], number))[0]) for number in (1, 99)]

    orphan, unnamed = site.offline(write_pages)
    site.gc()
    check_is_trimmed(site, log)
    assert site.keys("page") & {orphan, unnamed} == {unnamed}


def test_a_killed_full_pass_goes_on_from_its_place(site, monkeypatch):
    monkeypatch.setattr(collector, "_LOGS_AT_ONCE", 1)
    monkeypatch.setattr(collector, "_LOGS_PER_SAVE", 1)
    for _ in range(3):
        ok(site.flow().write(numbered([0])).delete("_"), 204)
    with killed_at("object", 2), pytest.raises(Killed):
        site.gc()
    resumed = site.gc()
    again = site.gc()
    assert (resumed.is_resumed, resumed.objects, site.keys("object")) == (True, 1, set())
    assert (again.is_resumed, again.logs) == (False, resumed.logs + 2)


@pytest.mark.parametrize("run", [hourly, lambda site, changed: site.gc()])
def test_a_hold_that_comes_during_a_run_stops_it(site, run):
    flow = one_by_one(site.flow(), numbered(range(6)))
    log = log_of(flow)
    ok(flow.delete("_"), 204)
    before = site.keys()

    async def hold(store, key):
        if ".object." in key:
            await hold_gc(store, "A repair.")

    with before_each("stat", hold), pytest.raises(GcHeld):
        run(site, changed=[log])
    with pytest.raises(GcHeld):
        run(site, changed=[log])
    assert site.keys() >= before
    assert (
        "Would reclaim 6 objects" in site.command("gc", "--grace=0", "--dry-run", "--confirm-repair").stdout
    )
    assert "Reclaimed 6 objects" in site.command("gc", "--grace=0", "--confirm-repair").stdout
