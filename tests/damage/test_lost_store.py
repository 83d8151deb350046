"""The store itself is not there, or has lost the record that says what it is."""

import subprocess

import pytest

from framewell_service.keys import ROOT_KEY
from tests.api.remote import http, numbered, refused
from tests.damage.conftest import takes_more
from tests.servers import wait_until
from tests.servers.service import SERVE, clean_environment
from tests.store import raw


def refusal(scene, **env):
    """What `serve` says when it does not start."""
    words = [
        *SERVE,
        "--store",
        scene.location.url,
        "--redis",
        scene.redis.url,
        "--port",
        "0",
        "--workers",
        "1",
    ]
    env = clean_environment() | scene.location.env | env
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done
    return done.stderr


def unmount(scene):
    """Leaves a bare mount point. Returns the way to mount the disk again."""
    disk = scene.folder().rename(f"{scene.folder()}-disk")
    scene.folder().mkdir()
    return lambda: disk.replace(scene.folder())


@pytest.mark.parametrize("kind", ["folder", "s3", "rados"])
def test_serve_does_not_start_where_redis_knows_that_a_store_was(make_scene, kind):
    scene = make_scene(kind)
    scene.recorded(1)
    scene.service.kill()
    scene.lose(*raw.names(scene.location))
    assert "Redis knows of one that was there" in refusal(scene)
    assert not raw.names(scene.location)


def test_new_store_is_announced_and_a_setting_forbids_it(scene):
    scene.service.kill()
    unmount(scene)
    scene.redis.flush()
    assert "FRAMEWELL_CREATE_STORE=false" in refusal(scene, FRAMEWELL_CREATE_STORE="false")
    assert "holds no Framewell store" in scene.run("scrub --repair", 1)
    assert not raw.names(scene.location)
    assert "Making a new, empty store" in scene.start().log


@pytest.mark.parametrize("workers", [1, 2])
def test_nothing_is_written_while_the_disk_is_gone(make_scene, workers):
    scene = make_scene(workers=workers)
    flow = scene.recorded(2)
    mount = unmount(scene)
    for _ in range(4):
        refused(flow.put(10**12, b"more"), 503, naming="mounted")
        refused(http().post(f"{scene.service.url}/flows", json={}), 503)
        refused(flow.get(0), 503)
        refused(scene.get("/readyz"), 503)
    assert not list(scene.folder().iterdir())
    mount()
    wait_until(lambda: scene.get("/readyz").status_code == 200)
    takes_more(flow, range(2))
    scene.run("scrub")


@pytest.mark.parametrize(("kind", "harm"), [("folder", "lose"), ("folder", "cut"), ("s3", "lose")])
def test_store_record_is_made_anew(make_scene, kind, harm):
    scene = make_scene(kind)
    flow = scene.recorded(2)
    scene.service.kill()
    if harm == "lose":
        scene.lose(ROOT_KEY)
    else:
        raw.write(scene.location, ROOT_KEY, raw.read(scene.location, ROOT_KEY)[:-9])
    assert "scrub --repair" in refusal(scene)
    assert "scrub --repair" in scene.run("scrub", 1)
    assert "signed /media URLs" in scene.run("scrub --repair")
    scene.service.start()
    assert flow.read() == numbered(range(2))
