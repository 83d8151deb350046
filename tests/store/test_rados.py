import asyncio
import base64
import random
import struct
import sys
from itertools import pairwise

import pytest

from framewell_service.errors import CannotStart, Damaged, NewerFormat, StoreFull, Unavailable
from framewell_service.settings import MIB
from framewell_service.store import Body, Missing
from framewell_service.store.stripes import decode_layout
from tests.servers import Ceph, StoreLocation
from tests.store import raw

KEY = "ab/object.1"


async def test_without_the_module_the_message_says_what_to_install(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "rados", None)
    monkeypatch.delitem(sys.modules, "framewell_service.store.rados", raising=False)
    with pytest.raises(CannotStart, match="Install python3-rados"):
        await opened(StoreLocation("rados://frames/test"))


async def test_a_wrong_pool_or_configuration_is_named(ceph, opened, tmp_path):
    with pytest.raises(CannotStart, match="no such pool"):
        await opened(StoreLocation("rados://typo/test", ceph.env))
    with pytest.raises(CannotStart, match="Set CEPH_CONF"):
        await opened(ceph.new_store(), CEPH_CONF=str(tmp_path / "absent.conf"))


async def test_namespaces_are_separate_stores(ceph, opened):
    one, other = await opened(ceph.new_store()), await opened(ceph.new_store())
    await one.put(KEY, b"frame")
    assert await other.stat(KEY) is None


async def test_a_lost_stripe_fails_the_read(ceph, opened):
    location = ceph.new_store()
    store = await opened(location)
    await store.put(KEY, b"x" * 9 * MIB)
    stripes = sorted(raw.names(location) - {KEY})
    assert len(stripes) == 3
    with raw.pool(location) as pool:
        pool.remove_object(stripes[1])
    with pytest.raises(Missing):
        await store.get(KEY)


async def test_a_hung_osd_gives_an_error_and_then_the_store_recovers(ceph, opened, monkeypatch):
    monkeypatch.setattr("framewell_service.store.rados.OPERATION_SECONDS", 2)
    store = await opened(ceph.new_store())
    await store.put(KEY, b"frame")
    ceph.pause()
    try:
        with pytest.raises(Unavailable, match="no answer in time"):
            await store.stat(KEY)
    finally:
        ceph.resume()
    assert await store.get(KEY) == b"frame"


@pytest.fixture(scope="module")
def guarded():
    with Ceph(cephx=True) as cluster:
        yield cluster


async def test_a_user_confined_to_one_namespace_can_do_everything_there(guarded, opened):
    env = guarded.env | {"CEPH_ARGS": "--id framewell"}
    store = await opened(StoreLocation("rados://frames/main", env))
    await store.put(KEY, b"x" * 5 * MIB)
    assert await store.get(KEY) == b"x" * 5 * MIB
    assert [found.key async for found in store.list()] == [KEY]
    await store.delete(KEY)
    with pytest.raises(CannotStart, match="capabilities"):
        await opened(StoreLocation("rados://frames/other", env))
    with pytest.raises(CannotStart, match="keyring"):
        await opened(StoreLocation("rados://frames/main", env), CEPH_ARGS="--id nobody")


async def test_a_key_too_new_for_librados_is_named(guarded, opened, tmp_path):
    # Its type, when it was made, and its length.
    key = base64.b64encode(struct.pack("<HQH", 2, 0, 32) + bytes(32)).decode()
    (tmp_path / "keyring").write_text(f"[client.framewell]\nkey = {key}\n")
    # Not in CEPH_ARGS, which librados reads only once in a process.
    conf = tmp_path / "ceph.conf"
    conf.write_text(f"{guarded.conf.read_text()}\n[client.framewell]\nkeyring = {tmp_path}/keyring\n")
    with pytest.raises(CannotStart, match="aes256k key needs librados"):
        await opened(guarded.new_store("main"), CEPH_CONF=str(conf), CEPH_ARGS="--id framewell")


async def test_a_full_pool_refuses_writes_and_lets_room_be_made(opened):
    with Ceph(size=32 * MIB) as small:
        location = small.new_store()
        store = await opened(location)
        with pytest.raises(StoreFull):
            # It takes Ceph some seconds to notice.
            for n in range(1200):
                await store.put(f"ab/object.{n}", b"x" * MIB * (5 if n < 7 else 0))
                await asyncio.sleep(0.05)
        assert raw.leftovers(location) == set()
        assert await store.get("ab/object.0") == b"x" * 5 * MIB
        await store.delete("ab/object.0")


async def test_an_erasure_coded_pool_takes_parts_of_any_size_in_any_order(opened):
    data, cuts = random.Random(1).randbytes(9 * MIB + 5), [0, 1001, 70_000, 4 * MIB + 7, 8 * MIB, 9 * MIB + 5]
    with Ceph() as cluster:
        cluster.add_erasure_coded_pool("coded")
        store = await opened(StoreLocation("rados://coded/test", cluster.env))
        upload = await store.begin(KEY, len(data), "a/b", exclusive=True)
        parts = [(n + 1, start, Body(data[start:end])) for n, (start, end) in enumerate(pairwise(cuts))]
        for part in parts[:2]:
            await upload.put_part(*part)
        await asyncio.gather(*(upload.put_part(*part) for part in reversed(parts[2:])))
        await upload.finish()
        assert await store.get(KEY) == data
        for small in (data[:1001], b"mended"):
            await store.put(KEY, small)
            assert await store.get(KEY) == small
        await store.delete(KEY)
        assert [found async for found in store.list()] == []


def test_a_head_has_a_fixed_form_and_a_version():
    layout = decode_layout(KEY, b'{"version":1,"upload":"0123456789abcdef-4194305"}')
    stem = f"{KEY}~0123456789abcdef-4194305"
    assert list(layout.locate(4 * MIB - 1, 2)) == [(f"{stem}~0", 4 * MIB - 1, 1), (f"{stem}~1", 0, 1)]
    with pytest.raises(NewerFormat):
        decode_layout(KEY, b'{"version":2}')
    with pytest.raises(Damaged):
        decode_layout(KEY, b"{")
