"""POST /flow-batches."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from framewell import Client, Conflict
from framewell.media.ingest import batch as ingesting
from framewell.model.crc import crc32c
from tests.servers import wait_until


def track(*objects, **fields):
    segments = [
        {
            "data": base64.b64encode(b"head" + data).decode(),
            "frames": [{"timestamp": f"{at}:0", "offset": 4, "size": len(data), "crc32c": crc32c(data)}],
        }
        for at, data in enumerate(objects)
    ]
    return {
        "flow": {"id": str(uuid.uuid4()), "rate": 1, "container": "video/mp4"} | fields,
        "segments": segments,
    }


def post(service, *batch):
    return httpx.post(f"{service.url}/flow-batches", json=batch, timeout=60)


def test_flows_are_made_and_filled_and_a_multi_flow_gives_its_tracks_its_retention(service):
    one, tags = track(b"a", b"bc"), {"segment_retention_offset": "9000000000:0"}
    multi = {
        "format": "urn:x-nmos:format:multi",
        "flow_collection": [{"id": one["flow"]["id"]}],
        "tags": tags,
    }
    reply = post(service, {"flow": multi}, one)
    assert reply.status_code == 201
    assert [(made["frames"], made["timerange"]) for made in reply.json()] == [(0, "()"), (2, "[0:0_2:0)")]
    with Client(service.url) as client:
        flow = client.flow(one["flow"]["id"])
        assert [bytes(frame.data) for frame in flow.read()] == [b"a", b"bc"]
        assert flow.tags.items() >= tags.items()


@pytest.mark.parametrize(("fault", "status"), [("taken", 409), ("twice", 400), ("malformed", 400)])
def test_a_flow_that_cannot_be_made_leaves_the_others_unmade(service, fault, status):
    good, old = track(b"a"), track(b"b")
    assert post(service, old).status_code == 201
    bad = {"taken": old, "twice": good, "malformed": track(b"c", label=5)}[fault]
    assert post(service, good, bad).status_code == status
    assert httpx.get(f"{service.url}/flows/{good['flow']['id']}", timeout=60).status_code == 404


@pytest.mark.parametrize(
    ("rest", "status"),
    [(b"\nhead\nheadbc", 201), (b"\nhead\nheadb", 400), (b"\nhead\nheadbcd", 400), (b"", 400)],
)
def test_objects_may_follow_the_json_as_they_are(service, rest, status):
    one = track(b"\n", b"bc")
    for segment in one["segments"]:
        segment["size"] = len(base64.b64decode(segment.pop("data")))
    body, headers = json.dumps([one]).encode() + rest, {"content-type": "application/octet-stream"}
    reply = httpx.post(f"{service.url}/flow-batches", content=body, headers=headers, timeout=60)
    second = httpx.get(f"{service.url}/flows/{one['flow']['id']}/frames/1:0", timeout=60)
    assert (reply.status_code, second.content == b"bc") == (status, status == 201)
    assert status == 201 or "The sizes add up to 11 bytes" in reply.text


def test_a_frame_that_lies_outside_its_object_is_refused(service):
    bad = track(b"a")
    bad["segments"][0]["frames"][0]["size"] = 9
    reply = post(service, bad)
    assert (reply.status_code, "the object has 5 bytes" in reply.json()["summary"]) == (400, True)


@pytest.mark.parametrize("is_one_taken", [False, True])
def test_files_that_wait_share_a_request_and_each_gets_its_own_answer(service, monkeypatch, is_one_taken):
    files, batches, sizes = [track(*[b"a"] * count) for count in (1, 2, 3)], ingesting.Batches(), []
    if is_one_taken:
        assert post(service, files[1]).status_code == 201
    send = ingesting._post
    monkeypatch.setattr(ingesting, "_post", lambda to, group: sizes.append(len(group)) or send(to, group))
    monkeypatch.setattr(ingesting, "_REQUESTS_AT_ONCE", 0)
    with Client(service.url) as client, ThreadPoolExecutor() as threads:
        answers = [threads.submit(batches.post, client, [file], b"") for file in files]
        wait_until(lambda: len(batches._waiting) == 3, "all to wait for a turn")
        with batches._changed:
            ingesting._REQUESTS_AT_ONCE = 1
            batches._changed.notify_all()
        got = [type(one.exception()) if one.exception() else one.result()[0]["frames"] for one in answers]
    assert (got, sizes) == (([1, Conflict, 3], [3, 1, 1, 1]) if is_one_taken else ([1, 2, 3], [3]))
