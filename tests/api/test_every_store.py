"""From a request to the store and back, on a folder, S3 and RADOS."""

import base64
import hashlib
import random

import pytest
from crc32c import crc32c

from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, put_part, refused, tabled
from tests.api.wire import Frame, span

MIB = 1 << 20


@pytest.fixture(params=["application/x-framewell-frames", "image/x-dpx"])
def flow(request, any_service):
    return RemoteFlow.create(any_service, rate="25", container=request.param)


def fetch(description):
    """A frame's bytes, straight from the store."""
    headers = {"range": f"bytes={description['offset']}-{description['offset'] + description['size'] - 1}"}
    if description["etag"]:
        headers["if-match"] = f'"{description["etag"]}"'
    return ok(http().get(description["url"], headers=headers), 206).content


def test_frames_are_written_read_and_deleted(flow):
    contents = [b"", b"\0", b"\0a\0\r\n\xff\0", random.Random(2).randbytes(9 * MIB)]
    frames = [Frame(n * TICK, data, TICK) for n, data in enumerate(contents * 2)]
    for frame in frames[:4]:
        ok(flow.put(frame.time, frame.data), 201)
    reply = ok(flow.stream(wire.encode(frames))).json()
    assert reply == {"written": 4, "repeated": 4, "failed": []}
    assert [ok(flow.get(frame.time)).content for frame in frames] == contents * 2
    assert flow.read() == frames
    assert [fetch(each) for each in flow.listing(presigned=True) if each["size"]] == contents[1:] * 2
    ok(flow.delete(span(TICK, 5 * TICK)), 204)
    assert flow.read() == [frames[0], *frames[5:]]


def test_object_is_a_stream_or_else_the_frame_itself(flow):
    ok(flow.put(0, b"frame 0"), 201)
    response = ok(flow.post("/frames/lookup", {"indexes": [0], "presigned": True}))
    assert 0 < int(response.headers["url-expires-in"]) <= 3600
    stored = ok(http().get(response.json()[0]["url"])).content
    if flow.request("GET").json()["container"] == "image/x-dpx":
        assert stored == b"frame 0"
    else:
        assert wire.decode(stored) == numbered([0])


def test_frame_of_200_mb_round_trips(any_service):
    flow, block = RemoteFlow.create(any_service), random.Random(3).randbytes(10**6 - 4)
    sent, received = hashlib.sha1(), hashlib.sha1()

    def body():
        for number in range(200):
            sent.update(chunk := number.to_bytes(4) + block)
            yield chunk

    ok(flow.put(0, body(), {"content-length": str(200 * 10**6)}), 201)
    with http().stream("GET", f"{flow.url}/frames/0:0") as response:
        for chunk in ok(response).iter_raw():
            received.update(chunk)
    assert received.digest() == sent.digest()


def test_direct_upload_in_parts_is_registered_and_followed(any_service):
    flow, dice = RemoteFlow.create(any_service, rate="25"), random.Random(4)
    frames = [Frame(n * TICK, dice.randbytes(4 * MIB), TICK) for n in range(3)]
    data, table = tabled(frames)
    upload = flow.upload(data, part_size=1)
    assert len(upload["parts"]) == (3 if flow.summary()["direct"] else 1)
    assert flow.summary()["direct"] == (any_service.store.kind == "s3")
    with flow.follow() as following:
        ok(flow.post("/segments", {"object_id": upload["object_id"], "frames": table}), 201)
        assert following.take(3) == frames


def test_completing_needs_the_right_parts_and_is_safe_to_repeat(s3_service):
    flow, data = RemoteFlow.create(s3_service), bytes(6 * MIB)
    upload = ok(flow.post("/uploads", {"size": len(data), "part_size": 1}), 201).json()
    etags = [ok(put_part(part, data)).headers["etag"] for part in upload["parts"]]
    path = f"/uploads/{upload['id']}/complete"
    for wrong in ([], etags[::-1], ["<a>&\0", "é"]):
        ok(flow.post(path, {"etags": wrong}), 400)
    ok(RemoteFlow.create(s3_service).post(path, {"etags": etags}), 404)
    for _ in range(2):
        assert ok(flow.post(path, {"etags": etags})).json() == {"object_id": upload["object_id"]}


def test_registering_joins_the_parts_and_is_safe_to_repeat(s3_service):
    flow, data = RemoteFlow.create(s3_service), random.Random(1).randbytes(11 * MIB)
    upload, other = (ok(flow.post("/uploads", {"size": len(data), "part_size": 1}), 201).json() for _ in "12")
    etags = [ok(put_part(part, data)).headers["etag"] for part in upload["parts"]]

    def register(upload_id, etags, size=11 * MIB):
        row = {"timestamp": "0:0", "offset": 0, "size": size, "crc32c": crc32c(data)}
        parts = {"id": upload_id, "etags": etags}
        return flow.post("/segments", {"object_id": upload["object_id"], "frames": [row], "upload": parts})

    # S3 would gladly make a shorter object of the first parts alone.
    refused(register(upload["id"], etags[:2]), 400, naming="has 3 parts")
    refused(register(upload["id"], etags[::-1]), 400, naming="ETags in order")
    refused(register(other["id"], etags), 400, naming="not the id")
    refused(register(upload["id"] + "é", etags), 400, naming="not the id")
    name, facts, signature = upload["id"].split(".")
    resized = base64.urlsafe_b64encode(b"1000 " + base64.urlsafe_b64decode(facts + "==").partition(b" ")[2])
    refused(register(f"{name}.{resized.decode()}.{signature}", etags, 1000), 400, naming="not the id")
    ok(register(upload["id"], etags, len(data) + 1), 400)
    assert flow.listing() == []
    for _ in range(2):
        ok(register(upload["id"], etags), 201)
    assert ok(flow.request("GET", "/frames/0:0")).content == data
