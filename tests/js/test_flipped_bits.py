"""The JS SDK, in Node and Chromium, behind relays that flip bits on the way to the service and the bucket."""

import contextlib
import json
import re
from itertools import product

import pytest

from tests.js.node import run_tests
from tests.servers import ROOT, free_port
from tests.servers.relay import Relay

SMALL, SEVERAL_PARTS = 1000, 9 << 20


def documented_cors_rules(origin):
    guide = (ROOT / "docs/guides/browser.md").read_text().replace("http://localhost:5173", origin)
    return json.loads(re.search(r"^```json\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL)[1])


@pytest.fixture
def wires(request, new_store, start_service):
    """The relay to the service, the relay that signed URLs lead to, and what the JS side must know."""
    runtime, kind = request.param
    store, port = new_store(kind), free_port()
    origin = f"http://127.0.0.1:{port}"
    env, given, to_bucket = {"FRAMEWELL_CORS_ORIGINS": origin}, {}, None
    if runtime == "chromium":
        given = {"chromium": request.getfixturevalue("chromium"), "page_port": port}
    if kind == "radosgw":
        rules = documented_cors_rules(origin)
        store.server.client().put_bucket_cors(Bucket=store.url.split("/")[2], CORSConfiguration=rules)
    with contextlib.ExitStack() as stack:
        if kind != "folder":
            to_bucket = stack.enter_context(contextlib.closing(Relay(store.server.url)))
            env["FRAMEWELL_S3_PUBLIC_ENDPOINT"] = to_bucket.url
        to_service = stack.enter_context(contextlib.closing(Relay(start_service(store, env=env).url)))
        yield to_service, to_bucket or to_service, given | {"url": to_service.url}


@pytest.mark.parametrize(
    "wires", list(product(("node", "chromium"), ("folder", "s3", "radosgw"))), ids="-".join, indirect=True
)
def test_a_flipped_bit_is_never_stored_or_returned(wires):
    to_service, to_store, given = wires
    calls, faults = [], []

    def call(transfer, scenario, *arguments):
        calls.append({"transfer": transfer, "scenario": scenario, "arguments": arguments})

    for transfer, relay in (("proxy", to_service), ("direct", to_store)):
        for size, (write, read) in product((SMALL, SEVERAL_PARTS), (("put", "get"), ("writer", "read"))):
            marker = f"<{transfer} {write} {size}>"
            faults += relay.flip("", marker.encode(), times=2), relay.flip_reply("", marker.encode(), times=2)
            call(transfer, "roundTrip", marker, size, write, read)
    for read in ("follow", "decodable"):
        faults.append(to_service.flip_reply("", f"<{read}>".encode(), times=2))
        call("proxy", "roundTrip", f"<{read}>", SMALL, "put", read)

    # What a frame's CRC does not cover: its timestamp in a URL, a record and a frame table, and JSON replies.
    faults.append(to_service.flip("PUT /flows", b"/frames/7:"))
    faults.append(to_service.flip("/stream", b"FRAMEW\0\1", after=17))
    faults.append(to_service.flip("/segments", b'"timestamp":"7:'))
    faults.append(to_service.flip_reply("presigned", b'"timestamp":"7:'))

    for transfer, relay in (("proxy", to_service), ("direct", to_store)):
        relay.flip("", f"<never sent {transfer}>".encode(), times=99)
        # A direct read that keeps failing is tried again through the service.
        for wire in {relay, to_service}:
            wire.flip_reply("", f"<never read {transfer}>".encode(), times=99)
        call(transfer, "neverSent", f"<never sent {transfer}>")
        call(transfer, "neverRead", f"<never read {transfer}>")

    run_tests("flips", calls=calls, **given)
    assert not [fault for fault in faults if fault.times]


# Each runtime once. The test above has every store's way of refusing a damaged frame.
@pytest.mark.parametrize("wires", [("node", "radosgw"), ("chromium", "s3")], ids="-".join, indirect=True)
def test_a_recording_survives_a_flip_in_every_fifth_request(wires):
    *relays, given = wires
    for relay in relays:
        relay.flip_every(5)
    calls = [{"transfer": way, "scenario": "recording", "arguments": []} for way in ("proxy", "direct")]
    run_tests("flips", calls=calls, **given)
    assert all(relay.flips for relay in relays)
