"""The right bytes, written again over a frame that the store has lost or damaged."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from framewell_service.keys import object_key
from framewell_service.objects.mending import lease_key
from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, numbered, ok, refused, tabled
from tests.servers import Service, wait_until
from tests.store import raw

MIB = 1 << 20


@pytest.fixture(scope="module", params=["folder", "s3", "rados"])
def uncached(request, new_store):
    """With no cache, every read shows what the store has."""
    with Service(new_store(request.param), workers=2, env={"FRAMEWELL_CACHE_SIZE": 0}) as service:
        yield service


def key_of(flow):
    return object_key(flow.listing()[0]["object_id"])


def harm(flow, how, *pieces):
    """Harms the first frame's object. A flip is in each of `pieces`."""
    store, key = flow.service.store, key_of(flow)
    data = bytearray(raw.read(store, key))
    for piece in pieces:
        data[data.index(piece[:100]) + 1] ^= 1
    raw.remove(store, key)
    if how != "removed":
        raw.write(store, key, bytes(data[:50] if how == "cut short" else data))


def is_damaged(flow, time):
    refused(flow.get(time, {"range": "bytes=0-"}), 500, "Damaged")
    return True


@pytest.mark.parametrize("how", ["flipped", "removed", "cut short"])
@pytest.mark.parametrize("container", [{}, {"container": "image/x-dpx"}])
def test_a_put_mends_a_frame_for_every_flow_that_uses_it(uncached, container, how):
    flow, clip = (RemoteFlow.create(uncached, rate="25", **container) for _ in range(2))
    data = random.Random(1).randbytes(1000)
    ok(flow.put(0, data), 201)
    ok(clip.post("/references", {"flow_id": flow.id}), 201)
    before = raw.read(uncached.store, key_of(flow))
    harm(flow, how, data)
    assert is_damaged(clip, 0)
    refused(flow.put(0, data[::-1]), 409)
    ok(flow.put(0, data), 200)
    assert ok(clip.get(0)).content == data
    assert raw.read(uncached.store, key_of(flow)) == before


def test_a_large_frame_is_mended(service):
    flow, data = RemoteFlow.create(service, rate="25"), random.Random(2).randbytes(9 * MIB)
    ok(flow.put(0, data), 201)
    harm(flow, "flipped", data)
    ok(flow.put(0, data), 200)
    assert ok(flow.get(0)).content == data


@pytest.mark.parametrize("how", ["flipped", "removed"])
def test_a_pack_is_mended_frame_by_frame_and_hides_no_loss_meanwhile(uncached, how):
    frames = numbered(range(4))
    flow = RemoteFlow.create(uncached, rate="25").write(frames)
    before = raw.read(uncached.store, key_of(flow))
    harm(flow, how, frames[1].data, frames[3].data)
    ok(flow.put(TICK, frames[1].data), 200)
    assert ok(flow.get(TICK)).content == frames[1].data
    assert is_damaged(flow, 3 * TICK)
    assert ok(flow.stream(wire.encode(frames))).json() == {"written": 0, "repeated": 4, "failed": []}
    assert raw.read(uncached.store, key_of(flow)) == before


def test_writers_that_mend_one_object_at_once_do_not_undo_each_other(uncached):
    frames = numbered(range(8))
    flow = RemoteFlow.create(uncached, rate="25").write(frames)
    harm(flow, "removed")

    def put(frame):
        return wait_until(lambda: flow.put(frame.time, frame.data).status_code == 200)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(put, frames))
    assert flow.read() == frames


def test_a_mender_that_died_holds_up_others_only_for_a_while(service):
    flow = RemoteFlow.create(service, rate="25").write(numbered([0]))
    harm(flow, "removed")
    lease = lease_key(flow.listing()[0]["object_id"])
    raw.write(service.store, lease, b"")
    refused(flow.put(0, b"frame 0"), 503, naming="being mended")
    os.utime(Path(service.store.url, lease), (0, 0))
    wait_until(lambda: flow.put(0, b"frame 0").status_code == 200)


def test_a_missing_media_file_needs_the_same_file_and_not_only_its_frames(service):
    flow, frames = RemoteFlow.create(service, rate="25", container="video/mp4"), numbered(range(2))
    ok(flow.post("/segments", flow.segment_of(frames)), 201)
    harm(flow, "removed")
    refused(flow.put(0, frames[0].data), 500, "Damaged", "the same file again")
    ok(flow.post("/segments", flow.segment_of(frames)), 201)
    assert raw.read(service.store, key_of(flow)) == tabled(frames)[0]


def test_a_repeat_that_itself_arrived_damaged_harms_nothing(service):
    frames = numbered([0])
    flow, (data, table) = RemoteFlow.create(service, rate="25").write(frames), tabled(frames)
    segment = {"object_id": flow.upload(data.upper())["object_id"], "frames": table}
    refused(flow.post("/segments", segment), 400, "DigestMismatch")
    assert flow.read() == frames


def test_a_copy_with_other_etags_reads_with_no_setting(s3_service):
    flow = RemoteFlow.create(s3_service, rate="25").write(numbered([0]))
    store, key = s3_service.store, key_of(flow)
    bucket, _, prefix = store.url.removeprefix("s3://").partition("/")
    s3, where = store.server.client(), {"Bucket": bucket, "Key": f"{prefix}/{key}"}
    etag, data = s3.head_object(**where)["ETag"], raw.read(store, key)
    where["UploadId"] = s3.create_multipart_upload(**where)["UploadId"]
    part = {"PartNumber": 1, "ETag": s3.upload_part(**where, PartNumber=1, Body=data)["ETag"]}
    assert s3.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})["ETag"] != etag
    assert flow.read() == numbered([0])
    assert flow.listing(presigned="true")[0]["etag"] == ""
