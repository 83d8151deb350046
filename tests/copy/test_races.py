"""The copier is stopped, or overtaken, before each of its writes in turn."""

import asyncio

import pytest

from framewell_service.maintenance.copy import promotion
from framewell_service.maintenance.copy.rounds import Copier
from framewell_service.maintenance.copy.target import NotTheCopy
from framewell_service.maintenance.gc import Collector
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.store.folder import FolderStore
from tests.api.remote import numbered, ok, refused
from tests.copy.conftest import check_whole, clip, copy, frames_in, framewell, keys
from tests.damage.conftest import entry


class Killed(Exception):
    pass


@pytest.fixture
def before_each_write(monkeypatch, target):
    """Sets a function to await with the key, before each change to the target. They take turns."""
    hooks, locks = [], {}

    def watched(change):
        async def run(store, key, *args, **options):
            if not hooks or not store.url.endswith(target.url) or "probe-" in key:
                return await change(store, key, *args, **options)
            async with locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                await hooks[0](key)
                return await change(store, key, *args, **options)

        return run

    for name in ("put_body", "create", "delete"):
        monkeypatch.setattr(FolderStore, name, watched(getattr(FolderStore, name)))
    return lambda hook: hooks.__setitem__(slice(None), [hook] if hook else [])


def kill_at(wanted):
    async def hook(key):
        if wanted in key:
            raise Killed

    return hook


def test_the_target_is_whole_at_every_instant(paged, target, before_each_write):
    seen = []

    async def check(key):
        if not key.endswith(".root"):
            seen.append(await check_whole(target.url))

    before_each_write(check)
    first, second = paged.recorded(6), paged.recorded(2)
    copy(paged.location, target)
    # The release of these objects and the clip that keeps them are in different logs.
    clipped = clip(paged.flow(), first)
    ok(first.delete("_"), 204)
    ok(second.request("DELETE"), 204)
    for frame in numbered(range(10, 20)):
        first.write([frame])
    paged.gc(-3600)
    ok(clipped.request("PUT", "/label", json="renamed"), 204)
    assert copy(paged.location, target)[0].deleted == 2
    assert set(seen) == {0, 1, 2, 3}
    assert keys(target, "object") == keys(paged.location, "object")


def test_a_copy_that_is_killed_again_and_again_still_ends(paged, target, before_each_write):
    flow, writes = paged.recorded(9), []
    paged.gc(-3600)
    flow.write(numbered([9]))

    async def kill_soon(key):
        if ".copy" not in key and writes.count(key) < 1:
            writes.append(key)
            raise Killed

    before_each_write(kill_soon)
    for _ in range(100):
        try:
            assert copy(paged.location, target)[1] == []
            break
        except Killed:
            pass
    before_each_write(None)
    assert len(writes) > 15
    framewell("scrub", "--store", target.url)
    assert frames_in(target, flow) == numbered(range(10))


def test_a_flow_made_during_a_round_waits_for_the_next(scene, target, before_each_write):
    scene.recorded(1)
    made = []

    async def make_flow(key):
        if ".object." in key and not made:
            made.append(await asyncio.to_thread(scene.recorded, 1))

    before_each_write(make_flow)
    copy(scene.location, target)
    assert asyncio.run(check_whole(target.url)) == 1
    copy(scene.location, target)
    assert asyncio.run(check_whole(target.url)) == 2


def test_gc_overtaking_the_copier_is_no_damage(scene, target, before_each_write):
    flow, done = scene.recorded(40), []

    async def collect(key):
        if key == entry(flow.log, 1) and not done:
            done.append(await asyncio.to_thread(flow.delete, "[0:0_1:400000000)"))
            await asyncio.to_thread(scene.gc, -3600)

    before_each_write(collect)
    assert copy(scene.location, target)[1] == []
    assert entry(flow.log, 20) not in keys(scene.location)
    assert frames_in(target, flow) == numbered(range(35, 40))


def test_a_promotion_stops_a_copier_that_is_running(scene, target, before_each_write, monkeypatch):
    flow = scene.recorded(4)
    copy_changes = Copier.copy_all

    async def promote_first(copier):
        await promotion.promote(Settings(store=target.url))
        await copy_changes(copier)

    monkeypatch.setattr(Copier, "copy_all", promote_first)
    with pytest.raises(NotTheCopy, match="has been promoted"):
        copy(scene.location, target)
    assert not [key for key in keys(target) if flow.log in key]


def test_a_promotion_completes_a_round_that_never_reached_the_catalogue(
    scene, target, before_each_write, start_service
):
    origin, clipped = scene.recorded(2), scene.flow()
    copy(scene.location, target)
    clip(clipped, origin)
    ok(origin.request("DELETE"), 204)
    new = scene.recorded(2)
    before_each_write(kill_at(".log.catalogue."))
    with pytest.raises(Killed):
        copy(scene.location, target)
    before_each_write(None)
    served = start_service(target)
    refused(origin.via(served).get(0), 404)
    refused(new.via(served).get(0), 404)
    framewell("scrub", "--store", target.url)

    served = start_service(target, args=["--promote"])

    async def collect():
        async with open_offline(Settings(store=target.url)) as services:
            return await Collector(services, -3600).run()

    assert not asyncio.run(collect()).skipped
    assert new.via(served).read() == clipped.via(served).read() == numbered(range(2))
    framewell("scrub", "--store", target.url)
