"""`framewell status`, and the same figures as metrics."""

import asyncio
import uuid
from functools import partial

from framewell.model.original import ORIGINAL_OF, original_id
from framewell_service.catalogue.counts import count_older_flows, read_totals
from framewell_service.index import prefix_end
from framewell_service.maintenance.status import reading
from framewell_service.maintenance.status.reading import read_status
from framewell_service.store import observed
from framewell_service.timeline.idle import make_idle
from tests.api.remote import TICK, RemoteFlow, numbered, ok
from tests.api.wire import span
from tests.cli.running import Command
from tests.damage.conftest import entry
from tests.maintenance.test_gc import log_of, one_by_one
from tests.maintenance.test_idle import put_to_sleep
from tests.servers import ROOT, wait_until
from tests.telemetry.test_metrics import scrape

DATA = {"format": "urn:x-nmos:format:data", "created": "2026-01-01T00:00:00Z"}


def status_of(site):
    return Command(site.service.url).json("status")


def check_totals(site, *flows):
    status, held = status_of(site), [flow.summary() for flow in flows]
    assert (status["flows"], status["uncounted_flows"]) == (len(flows), 0)
    for figure in ("frames", "bytes"):
        assert status[figure] == sum(summary[figure] for summary in held)


def test_the_totals_follow_flows_as_they_are_written_fall_idle_wake_and_go(site):
    holder = site.flow(id=original_id(owner := str(uuid.uuid4())), tags={ORIGINAL_OF: [owner]})
    put_to_sleep(site, holder.write(numbered([0])))
    check_totals(site)
    first, second, third = (site.flow().write(numbered(range(count))) for count in (3, 5, 7))
    check_totals(site, first, second, third)
    put_to_sleep(site, first, second)
    check_totals(site, first, second, third)
    ok(first.delete(span(0, TICK)), 204)
    check_totals(site, first, second, third)
    put_to_sleep(site, first, third)
    third.write(numbered([9]))
    for flow in (second, third):
        ok(flow.request("DELETE"), 204)
    check_totals(site, first)


def test_what_gc_could_free_follows_removals_undos_and_gc(site):
    cut, gone = (one_by_one(site.flow(), numbered(range(3))) for _ in range(2))
    sizes = [frame["size"] for frame in cut.listing()]

    def reclaimable():
        return status_of(site)["gc"]["reclaimable_bytes"]

    for number in (0, 1):
        ok(cut.delete(span(number * TICK, (number + 1) * TICK)), 204)
    assert reclaimable() == sizes[0] + sizes[1]
    ok(cut.request("POST", "/undo"))
    put_to_sleep(site, cut)
    assert reclaimable() == sizes[0]
    ok(gone.request("DELETE"), 204)
    ok(gone.request("POST", "/undo"))
    assert reclaimable() == sizes[0]
    ok(gone.request("DELETE"), 204)
    site.gc(3600)
    assert reclaimable() == sizes[0] + sum(sizes)
    site.gc()
    assert reclaimable() == 0
    cut.write(numbered([9]))
    assert reclaimable() == 0


def test_idle_flows_are_not_opened_and_flows_beyond_the_time_limit_are_owned_up_to(site, monkeypatch):
    flows = [site.flow().write(numbered(range(2))) for _ in range(5)]
    put_to_sleep(site, *flows[:2])
    monkeypatch.setattr(reading, "_FLOWS_AT_ONCE", 2)
    monkeypatch.setattr(reading, "_COUNTING_SECONDS", 0)
    status = site.offline(read_status)
    assert (status.flows, status.frames, status.uncounted_flows) == (5, 8, 1)


def test_it_makes_no_more_requests_for_ten_times_the_idle_flows(site):
    async def add_idle_flows(count, services):
        documents = [{"id": str(uuid.uuid4()), "source_id": str(uuid.uuid4()), **DATA} for _ in range(count)]
        await services.flows.create_all(documents)
        flows = [await services.flows.open(document["id"]) for document in documents]
        await asyncio.gather(*(make_idle(services.flows, flow) for flow in flows))
        await services.catalogue.table.fold(is_idle=True)

    costs = {}
    for more in (4, 36):
        site.offline(partial(add_idle_flows, more))
        before = observed._requests.total()
        flows = site.offline(read_status).flows
        costs[flows] = observed._requests.total() - before
    assert 0 < costs[40] <= costs[4]


def test_a_catalogue_from_before_the_totals_is_counted_right_before_and_after_it_gets_them(site):
    older = [site.flow().write(numbered(range(2))) for _ in range(3)]

    async def drop_counts(rows):
        rows.delete_range(b"counts", prefix_end(b"counts"))

    site.offline(lambda services: services.catalogue.table.commit(drop_counts))
    newer = site.flow().write(numbered([0]))
    ok(older.pop().request("DELETE"), 204)
    check_totals(site, *older, newer)
    site.offline(lambda services: count_older_flows(services.catalogue.table))
    assert site.offline(lambda services: services.catalogue.table.read(read_totals)).is_whole
    check_totals(site, *older, newer)


def test_it_tells_of_gc_scrub_and_damage(make_site, own_redis):
    site = make_site(own_redis)
    assert "Has not run yet" in Command(site.service.url)("status").stdout
    rotten, broken, cut = (one_by_one(site.flow(label=name), numbered(range(3))) for name in "abc")
    size = cut.listing()[0]["size"]
    ok(cut.delete(span(0, TICK)), 204)
    site.gc(3600)
    site.path_of_frame(rotten, 0).write_bytes(b"rot")
    assert site.command("scrub").returncode == 1
    lost = site.path(entry(log_of(broken), 3))
    backup = lost.read_bytes()
    lost.unlink()
    site.service.kill()
    own_redis.flush()
    site.service.start()

    status = status_of(site)
    assert (status["gc"]["reclaimable_bytes"], status["gc"]["last"]["objects"]) == (size, 0)
    assert (status["scrub"]["faults"], status["uncounted_flows"], status["mirror"]) == (1, 1, None)
    assert {flow["id"]: flow["label"] for flow in status["damaged_flows"]} == {rotten.id: "a", broken.id: "b"}
    assert status["redis"]["used_bytes"] > 0
    said = Command(site.service.url)("status").stdout
    assert "found 1 fault" in said and f"{broken.id} (b): " in said

    lost.write_bytes(backup)
    ok(rotten.request("DELETE"), 204)
    assert site.command("scrub", "--repair").returncode == 0
    wait_until(lambda: status_of(site)["damaged_flows"] == [])


def test_a_quick_scrub_does_not_clear_the_rot_that_a_full_one_found(site):
    flow = site.flow().write(numbered(range(1)))
    path = site.path_of_frame(flow, 0)
    sound = path.read_bytes()
    path.write_bytes(bytes(len(sound)))
    assert site.command("scrub").returncode == 1
    for _ in range(2):
        assert site.command("scrub", "--quick").returncode == 1
    assert [damaged["id"] for damaged in status_of(site)["damaged_flows"]] == [flow.id]
    path.write_bytes(sound)
    assert site.command("scrub", "--quick").returncode == 0


def test_the_metrics_have_the_same_figures_once_however_many_workers(start_service, own_redis):
    service = start_service(redis=own_redis, workers=2, env={"FRAMEWELL_UPKEEP_INTERVAL": 1})
    RemoteFlow.create(service, rate="25").write(numbered(range(3)))

    def shown():
        samples = {sample.name: sample.value for sample in scrape(service)}
        return (
            samples
            if samples.get("framewell_frames") and "framewell_gc_finished_seconds" in samples
            else None
        )

    samples, status = wait_until(shown), Command(service.url).json("status")
    names = ("framewell_flows", "framewell_frames", "framewell_frame_size_bytes")
    assert [samples[name] for name in names] == [status["flows"], status["frames"], status["bytes"]]
    documented = (ROOT / "docs/telemetry.md").read_text()
    assert [
        name for name in samples if name.startswith("framewell_gc") and f"`{name}`" not in documented
    ] == []
