"""Stores that the release with format 1 is writing, with its rows in Redis."""

import os
import subprocess
import sys

import pytest

from framewell_service.keys import ROOT_KEY
from tests.api.remote import RemoteFlow, http, numbered, ok, refused
from tests.compatibility.conftest import release
from tests.damage.conftest import Scene, entry, is_refused, takes_more
from tests.servers import wait_until
from tests.store import raw

__all__ = ["release"]


@pytest.fixture
def old_python(release):
    return {"PYTHONPATH": os.pathsep.join([str(release / "clients/python"), str(release / "service")])}


@pytest.fixture
def old(new_store, own_redis, start_service, old_python):
    """Its `service` is the release's. `start` starts one of today's beside it."""
    location = new_store()
    raw.write(
        location, ROOT_KEY, b'{"version":1,"id":"%s","secret":"%s","floor_period":1}' % (b"a" * 32, b"b" * 64)
    )
    scene = Scene(location, own_redis, start_service, old_python)
    scene.start = lambda: start_service(location, own_redis, env={"FRAMEWELL_UPKEEP_INTERVAL": 0})
    return scene


def upgrade(old, *flows):
    old.service.kill()
    old.service = old.start()
    return [flow.via(old.service) for flow in flows]


def test_it_opens_with_no_step_and_its_tip_in_redis_is_a_witness(old):
    sound, damaged = old.recorded(3), old.recorded(3)
    assert raw.read(old.location, entry(sound.log, 2))[6:8] == b"\0\1"
    old.lose(lost := entry(damaged.log, 4))
    sound, damaged = upgrade(old, sound, damaged)
    takes_more(sound, range(3))
    is_refused(damaged, lost)
    old.redis.flush()
    assert lost in old.run("scrub --repair", 1)
    old.run(f"rollback {damaged.id}")
    takes_more(damaged, range(2))


def test_entry_that_a_checkpoint_holds_is_repaired_with_no_loss(old):
    flow = old.recorded(40)
    wait_until(lambda: old.names("checkpoint", flow.log))
    old.service.kill()
    old.lose(lost := entry(flow.log, 7))
    assert lost in old.run("scrub", 1)
    assert not old.names("floor", flow.log)
    old.run("scrub --repair")
    takes_more(*upgrade(old, flow), range(40))


def test_old_instance_refuses_what_a_new_one_has_written_and_serves_the_rest(old, old_python):
    touched, untouched, new = old.recorded(2), old.recorded(2), old.start()
    touched.via(new).write(numbered([2]))
    refused(touched.get(0), 500, "NewerFormat")
    refused(touched.put(10**12, b"more"), 500, "NewerFormat")
    takes_more(untouched, range(2))
    assert untouched.via(new).read() == numbered([0, 1, 900])
    ok(untouched.delete("[0:0_1:0)"), 204)
    assert untouched.via(new).read() == numbered([900])
    ok(old.get("/readyz"))

    before = raw.names(old.location)
    gc = [sys.executable, "-m", "framewell", "gc", "--grace", "0", "--store", old.location.url]
    done = subprocess.run(gc, env=os.environ | old_python, capture_output=True, text=True, check=False)
    assert (done.returncode, "Upgrade Framewell" in done.stderr) == (1, True), done
    assert raw.names(old.location) >= before

    RemoteFlow.create(new)
    refused(old.get("/readyz"), 500, "NewerFormat")
    ok(http().get(f"{new.url}/readyz"))
    takes_more(touched.via(new), range(3))
