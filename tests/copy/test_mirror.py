import asyncio
import os
import re
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from framewell_service.errors import Unavailable
from framewell_service.keys import object_key
from framewell_service.maintenance.copy.promotion import promote
from framewell_service.maintenance.mirroring import current_status
from framewell_service.mirror import read_mirror_status
from framewell_service.services import open_offline, open_services
from framewell_service.settings import Settings
from tests.api.remote import numbered, ok
from tests.cli.running import Command
from tests.copy.conftest import frames_in, framewell, keys
from tests.servers import StoreLocation, wait_until
from tests.servers.relay import Relay


def status(scene):
    async def ask():
        settings = Settings(store=scene.location.url, redis=scene.redis.url)
        async with open_services(settings, create=False) as services:
            return await current_status(services)

    return asyncio.run(ask())


def wait_for_mirror(scene):
    """Until its stated lag covers all that has been acknowledged so far."""
    now = time.time()
    wait_until(lambda: (found := status(scene)) and found.level_at > now, "the mirror", timeout=90)


def metric(scene, name):
    found = re.search(rf"^framewell_mirror_{name} (\S+)", scene.get("/metrics").text, re.MULTILINE)
    return found and float(found[1])


def test_the_mirror_alone_holds_all_that_its_stated_lag_covers(make_scene, target, start_service):
    scene = make_scene(args=["--mirror", target.url])
    first = scene.recorded(3)
    wait_for_mirror(scene)
    assert metric(scene, "lag_seconds") < 30
    assert re.search(rf"Mirror +{target.url} is [\d.]+ s behind", Command(scene.service.url)("status").output)
    assert frames_in(target, first) == numbered(range(3))

    # These commits' marks are lost with Redis.
    scene.service.kill()
    unmirrored = scene.start()
    first.via(unmirrored).write(numbered([3]))
    unmirrored.kill()
    scene.forget()
    second = scene.recorded(2)
    wait_for_mirror(scene)
    scene.service.kill()
    scene.lose(*keys(scene.location))

    served = start_service(target, args=["--promote"])
    assert first.via(served).write(numbered([4])).read() == numbered(range(5))
    assert second.via(served).read() == numbered(range(2))


def test_gc_keeps_what_an_absent_mirror_lacks_and_the_mirror_then_follows(make_scene, tmp_path):
    disk, away = tmp_path / "disk", tmp_path / "away"
    scene, target = make_scene(args=["--mirror", disk]), StoreLocation(str(disk))
    flow = scene.recorded(2)
    wait_for_mirror(scene)
    disk.rename(away)
    flow.write(numbered([2]))
    ok(flow.delete("[0:0_0:40000000)"), 204)
    wait_until(lambda: scene.on_store(read_mirror_status).error)
    scene.service.restart()
    wait_until(lambda: "no longer holds the mirror" in scene.service.log)
    assert not disk.exists()
    said = scene.run("gc --grace 0")
    assert "may still lack" in said and "Reclaimed 0 objects" in said
    lag = wait_until(lambda: metric(scene, "lag_seconds"))
    wait_until(lambda: metric(scene, "lag_seconds") > lag + 0.5)

    away.rename(disk)
    wait_for_mirror(scene)
    assert len(keys(target, "object")) == 3
    assert "Reclaimed 1 object" in scene.run("gc --grace 0")
    wait_until(lambda: keys(target, "object") == keys(scene.location, "object"), "the deletion")


def test_a_mirror_that_hangs_stops_nothing_and_holds_gc_only_up_to_the_limit(make_scene, minio):
    target, relay = minio.new_store(), Relay(minio.url)
    relay.stall("GET", times=10**6)
    try:
        env = target.env | {"AWS_ENDPOINT_URL": relay.url, "FRAMEWELL_MIRROR_MAX_LAG": 600}
        scene = make_scene(env=env, args=["--mirror", target.url])
        flow = scene.recorded(2)
        ok(flow.delete("[0:0_0:40000000)"), 204)
        wait_until(lambda: relay.count("GET"))
        assert scene.gc(0).objects == 0
        assert "has not finished its first copy" in Command(scene.service.url)("status").output
        assert wait_until(lambda: metric(scene, "lag_seconds")) > 1e9

        limit = {"FRAMEWELL_MIRROR_MAX_LAG": "0"}
        with patch.dict(os.environ, limit):
            assert "Would reclaim 1 object" in framewell(
                "gc", "--grace", 0, "--dry-run", "--store", scene.location.url
            )

        scene.service.env["FRAMEWELL_MIRROR_MAX_LAG"] = "1"
        assert scene.service.stop() == 0
        scene.service.start()
        wait_until(lambda: scene.gc(0).objects == 1)
    finally:
        relay.close()


def test_damage_is_counted_and_holds_back_nothing_else(make_scene, target):
    scene = make_scene()
    flow = scene.recorded(2)
    scene.lose(bad := object_key(flow.listing()[0]["object_id"]))
    scene.service.kill()
    scene.service = scene.start(args=["--mirror", target.url])
    wait_until(lambda: metric(scene, "faults") == 1)
    assert bad in scene.service.log

    # Writing a frame again mends it.
    ok(flow.via(scene.service).put(0, b"frame 0"))
    wait_until(lambda: metric(scene, "faults") == 0)
    assert bad in keys(target, "object")


def test_services_reach_the_mirror_until_it_is_promoted(scene, target):
    key = object_key(scene.recorded(1).listing()[0]["object_id"])

    async def read():
        async with open_offline(Settings(store=scene.location.url, mirror=target.url)) as services:
            return await (await services.mirror.store()).get(key)

    with pytest.raises(Unavailable, match="holds no Framewell store"):
        asyncio.run(read())
    framewell("copy", scene.location.url, target.url)
    assert asyncio.run(read()) == Path(scene.location.url, key).read_bytes()
    asyncio.run(promote(Settings(store=target.url)))
    with pytest.raises(Unavailable, match="has been promoted"):
        asyncio.run(read())
