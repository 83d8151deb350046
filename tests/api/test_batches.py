"""POST /flow-batches."""

import base64
import uuid

import httpx
import pytest

from framewell import Client
from framewell.model.crc import crc32c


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


def test_a_frame_that_lies_outside_its_object_is_refused(service):
    bad = track(b"a")
    bad["segments"][0]["frames"][0]["size"] = 9
    reply = post(service, bad)
    assert (reply.status_code, "the object has 5 bytes" in reply.json()["summary"]) == (400, True)
