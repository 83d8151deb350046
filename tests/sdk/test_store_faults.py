"""The way to the bucket fails, while the service can still reach it."""

import contextlib
import urllib.error
import urllib.request

import pytest

from framewell import Client, Damaged, FrameNotFound, Unavailable
from tests.sdk.frames import contents, fill, payload, payloads
from tests.servers import Service, wait_until
from tests.servers.relay import Relay

MIB = 1 << 20


@pytest.fixture(scope="module")
def rig(minio):
    """A service whose signed URLs lead through a relay, and last three seconds."""
    with contextlib.closing(Relay(minio.url)) as relay:
        env = {"FRAMEWELL_S3_PUBLIC_ENDPOINT": relay.url, "FRAMEWELL_URL_LIFETIME": 3}
        with Service(minio.new_store(), env=env) as service:
            yield service, relay


@pytest.fixture
def bucket(rig):
    rig[1].reset()
    return rig[1]


@pytest.fixture
def new_flow(rig):
    return lambda **options: Client(rig[0].url, **options).create_flow(rate=25)


def test_direct_bytes_go_to_the_bucket_in_parts_and_proxied_bytes_do_not(bucket, new_flow):
    data = payload(0, 16 * MIB)
    proxied = new_flow(transfer="proxy")
    fill(proxied, [0], len(data))
    assert contents([proxied.get("0:0"), *proxied.read(), *proxied.get_many(["0:0"])]) == 3 * [data]
    assert bucket.requests == []
    flow = new_flow()
    flow.put("0:0", data)
    assert contents([flow.get("0:0")]) == [data]
    assert bucket.count("PUT /") > 1
    assert bucket.count("GET /") > 1


def test_small_frames_share_requests(bucket, new_flow):
    flow = fill(new_flow(transfer="direct", hedge=False), range(300), 2000, pack_delay=60)
    assert contents(flow.read()) == payloads(range(300), 2000)
    assert (bucket.count("PUT /"), bucket.count("GET /")) == (1, 1)


@pytest.mark.parametrize("status", [409, 500, 503])
def test_a_passing_refusal_is_retried(bucket, new_flow, status):
    fault = bucket.answer("PUT /", status, "<Code>SlowDown</Code>", times=2)
    flow = fill(new_flow(transfer="direct"), [0])
    bucket.answer("GET /", 503, "<Code>SlowDown</Code>", times=2)
    assert (fault.times, flow.get("0:0").data) == (0, payload(0))


@pytest.mark.parametrize("size", [100, 11 * MIB])
def test_an_upload_whose_reply_is_lost_is_stored(bucket, new_flow, size):
    fault = bucket.cut("PUT /")
    flow = fill(new_flow(transfer="direct"), [0], size)
    assert (fault.times, contents(flow.read())) == (0, [payload(0, size)])


def test_an_expired_url_is_renewed(bucket, new_flow):
    fault = bucket.answer("PUT /", 400, "<Code>ExpiredToken</Code>")
    flow = fill(new_flow(transfer="direct"), [0, 1], pack_delay=0)
    infos = list(flow.frames())

    def expired():
        try:
            urllib.request.urlopen(infos[0]._url).close()
        except urllib.error.HTTPError as error:
            return error.code == 403

    wait_until(expired)
    assert (fault.times, contents(flow.fetch(infos))) == (0, payloads([0, 1]))
    flow.delete("_")
    with pytest.raises(FrameNotFound, match="deleted during the read"):
        list(flow.fetch(infos))


@pytest.mark.parametrize("after", [0, 20_000])
def test_a_stalled_read_is_made_again(bucket, new_flow, after):
    flow = fill(new_flow(transfer="direct", timeout=600, retry_for=0), [0], 50_000)
    fault = bucket.stall("GET /", after)
    assert (flow.get("0:0").data, fault.times) == (payload(0, 50_000), 0)


def test_bytes_altered_once_are_fetched_again(bucket, new_flow):
    flow = fill(new_flow(transfer="direct"), [0], 50_000)
    fault = bucket.corrupt("GET /", after=20_000)
    assert (flow.get("0:0").data, fault.times) == (payload(0, 50_000), 0)


@pytest.mark.parametrize("barrier", ["cut", "forbidden"])
def test_a_bucket_out_of_reach_sends_auto_through_the_service(bucket, new_flow, rig, barrier):
    if barrier == "cut":
        bucket.cut_request("/", times=1000)
    else:
        bucket.answer("/", 403, "<Code>AccessDenied</Code>", times=1000)
    flow = fill(new_flow(), range(3), 100_000)
    assert contents(Client(rig[0].url).flow(flow.id).read()) == payloads(range(3), 100_000)


def test_direct_never_falls_back(bucket, new_flow):
    bucket.cut_request("/", times=1000)
    with pytest.raises(Unavailable):
        new_flow(transfer="direct", retry_for=0.2).put("0:0", b"a")


@pytest.mark.parametrize("harm", ["replace", "remove"])
def test_an_object_harmed_in_the_bucket_is_reported(bucket, new_flow, minio, harm):
    flow = fill(new_flow(transfer="direct"), [0])
    name, key = bucket.requests[0].split()[1].decode().partition("?")[0][1:].split("/", 1)
    if harm == "replace":
        minio.client().put_object(Bucket=name, Key=key, Body=bytes(200))
    else:
        minio.client().delete_object(Bucket=name, Key=key)
    with pytest.raises(Damaged, match="scrub"):
        flow.get("0:0")
