"""`Client(store=...)`: bytes come straight from a folder or Ceph, and from the service when they cannot."""

import asyncio
import contextlib
import gc
import os
import pickle
import random
import re
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from msgspec.structs import replace

from framewell import AsyncClient, Client, Damaged
from framewell.model.keys import ROOT_KEY, object_key
from framewell.transport.stores import direct
from tests.copy.conftest import spoil
from tests.servers import wait_until
from tests.servers.relay import Relay

SIZES = [300_000, 0, 20_000, 9_000_001, 300_000]
FRAMES = [random.Random(n).randbytes(size) for n, size in enumerate(SIZES)]
FORKING = """
import os, sys, framewell
flow = framewell.Client(sys.argv[1], store=sys.argv[2]).flow(sys.argv[3])
frames = [bytes(frame.data) for frame in flow.read()]
if not os.fork():
    os._exit(frames != [bytes(frame.data) for frame in flow.read()])
assert os.wait()[1] == 0 and frames == [bytes(frame.data) for frame in flow.read()]
"""


def recorded(client, frames=FRAMES):
    flow = client.create_flow(rate=25)
    with flow.writer() as writer:
        for number, data in enumerate(frames):
            writer.write(flow.timestamp_of(number), data)
    return flow


def read(flow):
    return [bytes(frame.data) for frame in flow.read()]


def key_of(flow):
    return object_key(next(flow.frames()).object_id)


def media_requests(relay):
    return sum(bool(re.search(rb"GET \S*/(media/|stream|frames/|objects/)", line)) for line in relay.requests)


@pytest.fixture(params=["service", "rados_service"])
def served(request, monkeypatch):
    """The store, and a relay in front of its service."""
    service = request.getfixturevalue(request.param)
    for name, value in service.store.env.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(Relay(service.url)) as relay:
        yield service.store, relay


def test_frames_come_from_the_store_and_none_through_the_service(served, caplog):
    store, relay = served
    with Client(relay.url, store=store.url) as client:
        flow = recorded(client)
        assert read(flow) == read(pickle.loads(pickle.dumps(flow))) == FRAMES
        assert [flow.get(flow.timestamp_of(n)).data for n in (0, 3, 4)] == [FRAMES[n] for n in (0, 3, 4)]
        assert flow.nth(3).data == flow.clip().nth(3).data == FRAMES[3]

    async def get():
        async with AsyncClient(relay.url, store=store.url) as client:
            return await (await client.flow(flow.id)).get("0:0")

    assert asyncio.run(get()).data == FRAMES[0]
    command = [sys.executable, "-W", "ignore:This process", "-c", FORKING, relay.url, store.url, flow.id]
    assert subprocess.run(command, capture_output=True, check=True, timeout=60).stderr == b""
    assert (media_requests(relay), caplog.text) == (0, "")
    assert read(Client(relay.url).flow(flow.id)) == FRAMES
    assert media_requests(relay)


@pytest.mark.parametrize(
    ("harm", "said"), [("rot", "fails its CRC"), ("cut", "cut short"), ("lose", "not there")]
)
def test_damage_is_an_error_until_the_frame_is_written_again(served, harm, said, caplog):
    store, relay = served
    with Client(relay.url, store=store.url) as client:
        flow = client.create_flow(rate=25)
        flow.put("0:0", FRAMES[0])
        spoil(store, key_of(flow), harm)
        with pytest.raises(Damaged):
            read(flow)
        assert said in caplog.text
        flow.put("0:0", FRAMES[0])
        relay.reset()
        assert (read(flow), media_requests(relay)) == (FRAMES[:1], 0)


def test_a_stale_or_damaged_copy_costs_one_warning_and_is_never_written_to(client, service, tmp_path, caplog):
    flow = recorded(client)
    for key in [ROOT_KEY, *{object_key(info.object_id) for info in flow.frames()}]:
        (tmp_path / key).parent.mkdir(exist_ok=True)
        (tmp_path / key).write_bytes(bytes(Path(service.store.url, key).stat().st_size))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with Client(service.url, store=tmp_path) as told:
        assert read(told.flow(flow.id)) == read(told.flow(flow.id)) == FRAMES
        assert read(recorded(told)) == FRAMES
        first = next(flow.frames())
        # Bytes with no CRC could not be checked, so they never come from the store.
        assert next(told.flow(flow.id).fetch([replace(first, crc32c=None)])).data == FRAMES[0]
        assert next(told.flow(flow.id).fetch_ranges([(first, first.offset, 99)])) == FRAMES[0][:99]
    [damaged, missing] = caplog.messages
    assert "fails its CRC" in damaged
    assert "the store which the service uses" in missing
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_name_from_the_service_never_leads_outside_the_folder(client, service, tmp_path, monkeypatch):
    flow = recorded(client, FRAMES[:1])
    info, opened = next(flow.frames()), []
    monkeypatch.setattr(direct.Folder, "read", lambda _, key, *rest: opened.append(key) or iter(()))
    with Client(service.url, store=service.store.url) as told:
        for name in ("/../../../x", f"{info.object_id}/../../../x", f"{info.object_id}\n", str(tmp_path)):
            assert next(told.flow(flow.id).fetch([replace(info, object_id=name)])).data == FRAMES[0]
        assert not opened
        assert read(told.flow(flow.id)) == FRAMES[:1]
        assert opened == [key_of(flow)]


def test_an_absent_folder_is_said_and_is_used_once_it_is_there(
    client, service, relay, tmp_path, caplog, monkeypatch
):
    flow = recorded(client, FRAMES[:1])
    for store, said in ((tmp_path / "share", "no such folder"), (tmp_path, "holds no Framewell store")):
        assert read(Client(service.url, store=store).flow(flow.id)) == FRAMES[:1]
        assert said in caplog.messages[-1]
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(direct, "_AGAIN_SECONDS", 0)
    seen = Client(relay.url, store=tmp_path / "share").flow(flow.id)
    assert read(seen) == FRAMES[:1]
    (tmp_path / "share").symlink_to(service.store.url)
    wait_until(lambda: relay.reset() or (read(seen) == FRAMES[:1] and not media_requests(relay)))


def make_hanging_store(folder, service, flow):
    """Returns the pipe that stands in for the flow's object, which a read waits on."""
    for key in (ROOT_KEY, key_of(flow)):
        (folder / key).parent.mkdir(exist_ok=True)
    shutil.copy(Path(service.store.url, ROOT_KEY), folder / ROOT_KEY)
    os.mkfifo(hanging := folder / key_of(flow))
    return hanging


def test_a_store_that_hangs_is_left_alone(client, service, tmp_path, caplog):
    flow = recorded(client, FRAMES[:1])
    hanging = make_hanging_store(tmp_path, service, flow)
    with Client(service.url, store=tmp_path) as told:
        told._service.direct_store.check()
        told._service.direct_store.patience = 0.2
        assert read(told.flow(flow.id)) == read(told.flow(flow.id)) == FRAMES[:1]
    [warning] = caplog.messages
    assert "no answer in 0.2 s" in warning
    os.close(os.open(hanging, os.O_WRONLY))


def test_reads_that_were_queued_behind_a_hung_one_keep_no_memory(client, service, tmp_path, monkeypatch):
    flow = recorded(client, FRAMES[:1])
    hanging = make_hanging_store(tmp_path, service, flow)
    monkeypatch.setattr(direct, "_AGAIN_SECONDS", 0)
    with Client(service.url, store=tmp_path, concurrency=1) as told:
        store, take, taken = told._service.direct_store, told._service.buffers.take, []

        def noted(size):
            taken.append(weakref.ref((view := take(size)).obj))
            return view

        monkeypatch.setattr(told._service.buffers, "take", noted)
        for _ in range(4):
            store.check()
            store.patience = 0.2
            assert read(told.flow(flow.id)) == FRAMES[:1]
            store.patience = 10
        assert len(taken) == 8
        gc.collect()
        assert [at for at, buffer in enumerate(taken) if buffer() is not None] == [0]
    os.close(os.open(hanging, os.O_WRONLY))


def test_a_wrong_rados_cluster_is_said(client, service, ceph, monkeypatch, caplog):
    flow = recorded(client, FRAMES[:1])
    for store, conf, said in (
        ("rados://absent", ceph.conf, "no such pool"),
        (f"rados://{ceph.pool}/absent", ceph.conf, "holds no Framewell store"),
        (f"rados://{ceph.pool}", ceph.directory / "absent.conf", "CEPH_CONF"),
    ):
        monkeypatch.setenv("CEPH_CONF", str(conf))
        assert read(Client(service.url, store=store).flow(flow.id)) == FRAMES[:1]
        assert said in caplog.messages[-1]


@pytest.mark.parametrize(
    "store", ["", "s3://bucket", "rados://", "rados:pool", "nfs://host/share", "file://host/x"]
)
def test_what_names_no_such_store_is_refused_at_once(store):
    with pytest.raises(ValueError, match="store"):
        Client(store=store)


def test_a_store_and_the_proxy_contradict_each_other():
    with pytest.raises(ValueError, match="Leave out one"):
        Client(store="/mnt/frames", transfer="proxy")
