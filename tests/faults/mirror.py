"""The end of a run with a mirror: the primary is destroyed in the middle of writes."""

import contextlib
import threading
import time

import httpx
import psutil

from tests.api.remote import http
from tests.faults.history import Disaster
from tests.servers import wait_until


def stated_level(deployment):
    """By what the service says, the mirror has all that was acknowledged by this time, and lacks nothing."""
    asked = time.monotonic()
    reply = http().get(f"{deployment.instances[-1].url}/status")
    mirror = reply.json()["mirror"] if reply.is_success else None
    is_stated = mirror and mirror["lag_seconds"] is not None and not mirror["faults"]
    return asked - mirror["lag_seconds"] if is_stated else 0


def wait_for_mirror(deployment, until=None):
    """Returns its stated level, once that has passed `until`, or now."""
    until = until or time.monotonic()

    def level():
        time.sleep(0.1)
        return (stated := stated_level(deployment)) > until and stated

    return wait_until(level, "the mirror", 200, httpx.HTTPError)


def let_mirror_catch_up(deployment, clients):
    """On a busy machine, one copier may never catch workers that write flat out."""
    with clients.resting():
        wait_for_mirror(deployment)


def copiers(deployment):
    found = []
    for instance in deployment.instances:
        with contextlib.suppress(psutil.Error):
            found += [each for each in instance.workers() if "copy.following" in " ".join(each.cmdline())]
    return found


def destroy_primary(deployment, clients, history, pool):
    """Afterwards the only instance serves the mirror, promoted."""
    wait_for_mirror(deployment)
    destroyed, before = threading.Event(), len(history.writes)
    writers = [pool.submit(job) for job in clients.last_writers(destroyed)]

    def write_more():
        count = history.acknowledged()
        wait_until(lambda: history.acknowledged() > count + 20, "more frames")

    try:
        write_more()
        wait_for_mirror(deployment, max(write.ended for write in history.writes[before:]))
        # So that the mirror is sure to lack something, which its lag must own up to.
        for copier in copiers(deployment):
            copier.suspend()
        write_more()
        level = wait_for_mirror(deployment, 1)
        for instance in deployment.instances:
            instance.kill()
    finally:
        destroyed.set()
    for writer in writers:
        writer.result()
    deployment.destroy_store()
    scrub = deployment.begin_upkeep("scrub", store=deployment.mirror)
    history.disaster = Disaster(level, time.monotonic(), scrub.log if scrub.popen.wait(600) else "")
    deployment.promote_mirror()
