"""Flows that have gone quiet: what they cost, and that lists of them stay exact."""

import asyncio

import pytest

from framewell import Timestamp
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.summaries import summaries_of
from framewell_service.services import open_offline
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.idle import make_idle
from framewell_service.timeline.timeline import Timeline
from tests.api.remote import http, numbered, ok
from tests.api.wire import SECOND, Frame
from tests.servers import wait_until


async def read_summary(services, flow):
    view = await services.catalogue.table.view()
    (summary,) = await summaries_of(view, [await FLOWS.get(view, flow.id)])
    return summary


def summary_of(site, flow):
    return site.offline(lambda services: read_summary(services, flow))


def put_to_sleep(site, *flows):
    async def work(services):
        for flow in flows:
            await make_idle(services.flows, await services.flows.open(flow.id))

    site.offline(work)


def listed(site, **query):
    return {flow["id"]: flow for flow in ok(http().get(f"{site.service.url}/flows", params=query)).json()}


def tails(redis):
    return redis.client.keys("*:tail")


def test_redis_lets_go_of_every_table_even_if_its_writer_died(make_site, own_redis):
    site = make_site(own_redis, FRAMEWELL_TAIL_IDLE=1, FRAMEWELL_UPKEEP_INTERVAL=3600)
    # It has no event to send, but keeps its place in each flow.
    webhook = {"url": f"{site.service.url}/healthz", "events": ["flows/segments_deleted"]}
    ok(http().post(f"{site.service.url}/service/webhooks", json=webhook), 201)
    kept = site.flow(tags={"segment_retention_offset": "9000000000:0"}).write(numbered([0]))
    gone = site.flow().write(numbered([0]))
    ok(gone.request("DELETE"), 204)
    kept.write(numbered([1]))
    site.service.kill()
    assert tails(own_redis)
    site.service.start()
    wait_until(lambda: not tails(own_redis), "the tails to expire")
    summary = summary_of(site, kept)
    assert (summary.frames, summary.size) == (2, sum(len(frame.data) for frame in numbered([0, 1])))
    assert kept.read() == numbered([0, 1])


def test_a_flow_that_the_feed_never_heard_of_goes_idle_too(make_site, own_redis):
    site = make_site(own_redis)
    flow = site.flow().write(numbered([0]))
    site.service.kill()
    own_redis.flush()
    site.backdate(30 * 86400)
    site.service.env["FRAMEWELL_TAIL_IDLE"] = "0.5"
    site.service.start()
    wait_until(lambda: summary_of(site, flow), "its summary")


def test_redis_lets_go_of_a_flow_that_went_idle_without_its_knowing(make_site, own_redis):
    site = make_site(own_redis)
    flow = site.flow().write(numbered([0]))
    site.service.kill()
    put_to_sleep(site, flow)
    own_redis.client.delete(*own_redis.client.keys("*:feed*"))
    tail = f"*{site.offline(lambda services: services.catalogue.flow(flow.id)).incarnation}*:tail"
    assert own_redis.client.keys(tail)
    site.service.env["FRAMEWELL_TAIL_IDLE"] = "3"
    site.service.start()
    wait_until(lambda: not own_redis.client.keys(tail), "the tail to expire")


def test_a_cold_list_opens_no_idle_flow_and_says_the_same(make_site, own_redis):
    site = make_site(own_redis)
    flows = [site.flow(), site.flow().write(numbered([0, 1])), site.flow().write(numbered([50]))]
    queries = [{}, *({"timerange": span} for span in ("_", "()", "[0:0_1:0)", "[0:80000000_", "[9:0_"))]
    awake = [listed(site, **query) for query in queries]
    assert [len(found) for found in awake] == [3, 3, 1, 1, 1, 0]
    put_to_sleep(site, *flows)
    site.service.kill()
    own_redis.flush()
    site.service.start()
    assert [listed(site, **query) for query in queries] == awake
    assert all(b":catalogue}" in key or b":deliveries}" in key for key in tails(own_redis))


@pytest.mark.parametrize("redis_is", ["current", "lost", "behind"])
def test_each_kind_of_change_to_an_idle_flow_is_listed_at_once(make_site, own_redis, redis_is):
    site, client = make_site(own_redis), own_redis.client
    grown, cut, renamed, deleted = flows = [site.flow().write(numbered([0])) for _ in range(4)]
    put_to_sleep(site, *flows)
    assert len(listed(site, timerange="[0:0_")) == 4
    dumps = {key: client.dump(key) for key in tails(own_redis)}
    grown.write(numbered([50]))
    ok(cut.delete("_"), 204)
    ok(renamed.request("PUT", "/label", json="new"), 204)
    ok(deleted.request("DELETE"), 204)
    if redis_is != "current":
        site.service.kill()
        own_redis.flush()
        for key, dump in dumps.items() if redis_is == "behind" else ():
            client.restore(key, 0, dump)
        site.service.start()
    assert listed(site, timerange="[2:0_").keys() == {grown.id}
    assert listed(site, timerange="()").keys() == {cut.id}
    assert listed(site).keys() == {grown.id, cut.id, renamed.id}
    assert listed(site)[renamed.id]["label"] == "new"


def test_a_summary_that_arrives_after_a_write_is_not_kept(site):
    flow = site.flow().write(numbered([0]))

    async def work(services):
        set_summary = services.catalogue.set_summary

        async def late(*arguments):
            await asyncio.to_thread(flow.write, numbered([50]))
            await set_summary(*arguments)

        services.catalogue.set_summary = late
        await make_idle(services.flows, await services.flows.open(flow.id))

    site.offline(work)
    assert summary_of(site, flow) is None
    put_to_sleep(site, flow)
    assert summary_of(site, flow).frames == 2


async def test_a_write_in_the_markers_own_entry_leaves_no_summary(make_site):
    site = await asyncio.to_thread(make_site)
    remote = site.flow().write(numbered([0]))

    async def remove_all(rows):
        timeline = Timeline(rows)
        await edit_segments(rows, await timeline.totals(), removed=await anext(timeline.segments()))

    async with open_offline(site.settings) as services:
        flow = await services.flows.open(remote.id)

        async def write():
            await flow.change(remove_all)

        await asyncio.gather(make_idle(services.flows, flow), write())
        assert (await flow.table.view()).position == flow.view.position + 1
        assert await read_summary(services, remote) is None


def test_gc_leaves_a_flow_idle(site):
    flow = site.flow().write(numbered([0])).write(numbered([1]))
    ok(flow.delete("[0:0_0:40000000)"), 204)
    put_to_sleep(site, flow)
    before = summary_of(site, flow)
    assert site.gc(-86400).objects == 1
    assert summary_of(site, flow) == before is not None


def test_an_idle_flow_is_cut_and_deleted_when_it_falls_due(make_site, own_redis):
    site = make_site(own_redis)
    now = Timestamp.now().ns
    frames = [Frame(now + n * SECOND, b"%d" % n, SECOND) for n in (0, 3600)]
    cut = site.flow(tags={"segment_retention_offset": "4:0"}).write(frames)
    fleeting = site.flow(tags={"flow_retention_offset": "5:0"})
    later = site.flow(tags={"flow_retention_offset": "3600:0", "segment_retention_offset": "3600:0"})
    put_to_sleep(site, cut, fleeting, later.write(frames))
    site.service.kill()
    own_redis.flush()
    site.service.env["FRAMEWELL_UPKEEP_INTERVAL"] = "3600"
    site.service.start()
    wait_until(lambda: cut.read() == frames[1:], "the cut")
    wait_until(lambda: fleeting.request("GET").status_code == 404, "the deletion")
    wait_until(lambda: f"deleted flow {fleeting.id}. `framewell undo` can put it back" in site.service.log)
    unopened = site.offline(lambda services: services.catalogue.flow(later.id)).incarnation
    assert not own_redis.client.keys(f"*{unopened}*")
