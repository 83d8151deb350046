"""Packs are long on S3 while nobody follows the flow, and short otherwise."""

import contextlib
import itertools
import threading
from collections import Counter

import httpx
import pytest

from framewell import Client
from tests.api import wire
from tests.js.node import run
from tests.servers import RedisCluster, Service, wait_until

LONG = 35
"""Frames. At 25 a second, a long pack has about 50, and a short one under 10."""

NODE_CAMERA = """
import { Client } from "framewell";
const [url, id, transfer] = process.argv.slice(1);
const flow = await new Client(url, { transfer }).flow(id);
const writer = flow.writer();
for (let n = 0; !(await flow.lookup(["-1:0"]))[0]; n++) {
  await writer.write(BigInt(n) * 40_000_000n, new Uint8Array(10));
  await new Promise((resolve) => setTimeout(resolve, 30));
}
await writer.close();
"""


def paced(stopped):
    for number in itertools.count():
        if stopped.wait(0.04):
            return
        yield number


def python_camera(url, flow, stopped, **options):
    with flow.writer(**options) as writer:
        for number in paced(stopped):
            writer.write(flow.timestamp_of(number), b"a")


def stream_camera(url, flow, stopped):
    frames = (wire.frame_record(wire.Frame(number * 40_000_000, b"a")) for number in paced(stopped))
    body = itertools.chain([wire.OPENING], frames, [wire.record(wire.END)])
    httpx.post(f"{url}/flows/{flow.id}/stream", content=body, timeout=30).raise_for_status()


def node_camera(transfer):
    return lambda url, flow, stopped: run(
        "node", "--input-type=module", "-e", NODE_CAMERA, url, flow.id, transfer
    )


@contextlib.contextmanager
def recording(service, camera, **options):
    with Client(service.url) as client:
        flow, stopped = client.create_flow(rate=25), threading.Event()
        thread = threading.Thread(target=camera, args=(service.url, flow, stopped), kwargs=options)
        thread.start()
        try:
            yield flow
        finally:
            stopped.set()
            flow.put("-1:0", b"Node's camera stops at this")
            thread.join()


def packs(flow):
    return list(Counter(info.object_id for info in flow.frames()).values())


def wait_for_a_long_pack(flow):
    before = len(packs(flow))
    wait_until(lambda: max(packs(flow)[before:], default=0) >= LONG, "a long pack")


def next_packs(flow, count):
    before = len(packs(flow))
    wait_until(lambda: len(packs(flow)) >= before + count, "more packs")
    return packs(flow)[before : before + count]


def offer(service, flow_id, number):
    body = wire.encode([wire.Frame(number * wire.SECOND, b"a")])
    reply = httpx.post(f"{service.url}/flows/{flow_id}/stream", content=body).raise_for_status()
    return reply.headers.get("pack-delay")


def new_flow(service):
    return httpx.post(f"{service.url}/flows", json={}).json()["id"]


@pytest.fixture(scope="module")
def instances(minio):
    """Two, on a cluster, whose nodes know only of their own subscribers."""
    store = minio.new_store()
    with RedisCluster() as cluster, Service(store, cluster) as one, Service(store, cluster) as other:
        yield one, other


@pytest.mark.parametrize(
    "camera",
    [python_camera, stream_camera, node_camera("direct"), node_camera("proxy")],
    ids=["python", "stream", "node-direct", "node-proxy"],
)
def test_packs_shrink_when_a_follower_comes_to_another_instance(instances, camera):
    with recording(instances[0], camera) as flow:
        wait_for_a_long_pack(flow)
        with httpx.stream("GET", f"{instances[1].url}/flows/{flow.id}/stream?follow=true"):
            assert max(next_packs(flow, 5)[1:]) < LONG
        if camera is python_camera:
            wait_for_a_long_pack(flow)


def test_a_client_that_polls_can_count_as_a_follower(instances):
    one, other = instances
    flow_id = new_flow(one)
    httpx.get(f"{other.url}/flows/{flow_id}/summary").raise_for_status()
    assert offer(one, flow_id, 0) == "2"
    httpx.get(f"{other.url}/flows/{flow_id}/summary?following=true").raise_for_status()
    assert offer(one, flow_id, 1) is None


def test_a_redis_that_has_been_emptied_is_not_believed(minio, own_redis, start_service):
    service = start_service(minio.new_store(), own_redis)
    flow_id = new_flow(service)
    assert offer(service, flow_id, 0) == "2"
    own_redis.flush()
    assert offer(service, flow_id, 1) is None


def test_a_folder_offers_no_long_delay(service):
    assert offer(service, new_flow(service), 0) is None


def test_a_chosen_delay_is_kept(instances):
    with recording(instances[0], python_camera, pack_delay=0.1) as flow:
        assert max(next_packs(flow, 8)) < LONG


def test_a_delay_that_is_set_for_the_service_is_kept(minio, start_service):
    service = start_service(minio.new_store(), env={"FRAMEWELL_PACK_DELAY": 0.1})
    with recording(service, stream_camera) as flow:
        assert max(next_packs(flow, 8)) < LONG


def test_flush_does_not_wait_for_a_long_pack(instances, monkeypatch):
    monkeypatch.setattr("framewell.writing.pack_delay.PackDelay.seconds", lambda *_: 3600)
    with Client(instances[0].url) as client, client.create_flow(rate=25).writer() as writer:
        writer.write("0:0", b"a")
        writer.flush()
        assert writer.written == 1
