"""What only S3 has: signatures, credentials, and a network that fails."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from framewell_service.errors import BadRequest, CannotStart, StoreFull, Unavailable
from framewell_service.settings import MIB
from framewell_service.store import Body, Changed, Exists
from framewell_service.store.s3 import S3Store, wire
from tests.servers import StoreLocation
from tests.servers.s3 import ACCESS_KEY, SECRET_KEY
from tests.store import raw
from tests.store.meddler import cut_reply, hang, lose_reply, refuse

KEY = "ab/object.1"


@pytest.fixture
def location(minio):
    return minio.new_store()


@pytest.fixture
async def store(location, meddler, opened):
    return await opened(location, AWS_ENDPOINT_URL=meddler.url, hedge=False)


@pytest.fixture(params=["s3", "radosgw"])
def checks_signatures(request, new_store):
    return new_store(request.param)


def put(signed, data):
    return httpx.put(signed.url, headers=signed.headers, content=data)


async def test_a_signed_url_holds_for_one_method_and_one_object(checks_signatures, opened):
    signer = (await opened(checks_signatures)).signer
    signed = await signer.sign_put(KEY, 60, "image/x-dpx", exclusive=True)
    assert put(signed, b"first").status_code == 200
    assert put(signed, b"second").status_code == 412
    assert httpx.put(signed.url, headers={"Content-Type": "image/x-dpx"}, content=b"second").is_client_error
    url = (await signer.sign_get(KEY, 60)).url
    assert httpx.get(url, headers={"Range": "bytes=1-3"}).content == b"irs"
    assert httpx.delete(url).status_code == 403
    assert httpx.get(url.replace("object.1", "object.2")).status_code == 403


async def test_signed_parts_are_joined_once_and_wrong_ones_refused(checks_signatures, opened):
    store = await opened(checks_signatures)
    signer = store.signer
    parts = [b"a" * 5 * MIB, b"end"]
    upload = await signer.start_parts(KEY, "video/mp4")
    urls = [await signer.sign_part(KEY, upload, n, len(part), 60) for n, part in enumerate(parts, 1)]
    assert put(urls[1], b"en").status_code == 403
    etags = [put(url, part).headers["ETag"] for url, part in zip(urls, parts, strict=True)]
    for wrong in ([], etags[::-1], ["</ETag>"]):
        with pytest.raises(BadRequest):
            await signer.complete_parts(KEY, upload, wrong)
    joined = [await signer.complete_parts(KEY, upload, etags) for _ in range(2)]
    assert joined == [(await store.stat(KEY)).etag] * 2
    assert raw.read(checks_signatures, KEY) == b"".join(parts)


async def test_any_prefix_is_taken_literally(minio, opened):
    location = StoreLocation(f"s3://{minio.new_bucket()}/día 1/a+b%20&c=~", minio.env, "s3", minio)
    store = await opened(location)
    await store.put(KEY, b"frame")
    assert raw.names(location) == {KEY}
    assert [found.key async for found in store.list()] == [KEY]
    assert httpx.get((await store.signer.sign_get(KEY, 60)).url).content == b"frame"


async def test_urls_are_signed_for_the_public_endpoint(location, minio, meddler, opened):
    store = await opened(location, AWS_ENDPOINT_URL=meddler.url, s3_public_endpoint=minio.url)
    await store.put(KEY, b"frame")
    url = (await store.signer.sign_get(KEY, 60)).url
    assert url.startswith(minio.url)
    assert httpx.get(url).content == b"frame"


async def test_a_url_states_no_longer_a_life_than_its_credentials_have(location, opened, tmp_path):
    expiry = datetime.now(UTC) + timedelta(minutes=30)
    keys = {
        "Version": 1,
        "AccessKeyId": ACCESS_KEY,
        "SecretAccessKey": SECRET_KEY,
        "Expiration": expiry.isoformat(),
    }
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {sys.executable} {tmp_path}/keys.py\n")
    store = await opened(location, AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_ACCESS_KEY_ID="")
    signed = await store.signer.sign_get(KEY, 3600)
    assert 1500 < signed.expires_in <= 1800
    assert parse_qs(urlsplit(signed.url).query)["X-Amz-Expires"] == [str(signed.expires_in)]
    assert (await store.signer.sign_get(KEY, 60)).expires_in == 60


async def test_a_replaced_object_is_noticed(store, location):
    etag = (await store.put(KEY, b"first")).etag
    raw.write(location, KEY, b"other")
    for length in (None, 0, 2):
        with pytest.raises(Changed):
            await store.get(KEY, 0, length, etag)


@pytest.mark.parametrize(
    "answer", [(409, "ConditionalRequestConflict"), (503, "SlowDown"), (400, "RequestTimeout")]
)
async def test_a_passing_refusal_is_retried_with_backoff(store, location, meddler, answer):
    meddler.on("PUT", refuse(*answer), times=3)
    await store.create(KEY, b"entry")
    assert raw.read(location, KEY) == b"entry"
    pauses = [later - earlier for earlier, later in pairwise(meddler.times)]
    assert all(pause >= least for pause, least in zip(pauses, [0.02, 0.045, 0.095], strict=True))


async def test_retries_end_in_an_error_that_names_the_cause(store, meddler):
    meddler.on("GET", refuse(503, "SlowDown"), times=100)
    with pytest.raises(Unavailable, match="503 SlowDown"):
        await store.get(KEY)


async def test_a_denied_probe_is_never_taken_for_absence(store, meddler):
    meddler.on("HEAD", refuse(403, "AccessDenied"), times=100)
    with pytest.raises(Unavailable, match="s3:ListBucket"):
        await store.stat(KEY)


async def test_a_full_bucket_is_not_retried(store, meddler):
    meddler.on("PUT", refuse(507, "XMinioStorageFull"))
    with pytest.raises(StoreFull):
        await store.put(KEY, b"frame")


async def test_a_create_whose_reply_is_lost_meets_its_own_bytes(store, meddler):
    meddler.on("PUT", lose_reply)
    with pytest.raises(Exists):
        await store.create(KEY, b"entry")
    assert await store.get(KEY) == b"entry"


@pytest.mark.parametrize("fault", [lose_reply, refuse(200, "InternalError")], ids=["lost", "error after 200"])
async def test_joining_parts_survives_a_bad_reply(store, meddler, fault):
    upload = await store.begin(KEY, 5, "video/mp4", exclusive=True)
    await upload.put_part(1, 0, Body(b"frame"))
    meddler.on("POST", fault, query="uploadId")
    assert await store.get(KEY, etag=(await upload.finish()).etag) == b"frame"


@pytest.mark.parametrize("fault", [cut_reply, hang])
async def test_a_read_that_is_cut_or_hangs_is_made_again(store, meddler, monkeypatch, fault):
    await store.put(KEY, b"0123456789")
    monkeypatch.setattr(wire, "SILENCE_SECONDS", 0.5)
    meddler.on("GET", fault)
    assert await store.get(KEY) == b"0123456789"


async def test_a_late_read_is_hedged(location, meddler, opened, monkeypatch):
    monkeypatch.setattr(wire, "SILENCE_SECONDS", 600)
    store = await opened(location, AWS_ENDPOINT_URL=meddler.url)
    await store.put(KEY, b"frame")
    meddler.on("GET", hang)
    assert await asyncio.wait_for(store.get(KEY, 0, 5), 60) == b"frame"
    assert len(meddler.requests) == 2


async def test_a_server_that_overwrites_despite_the_condition_is_refused(location, opened, monkeypatch):
    # To leave the header out is the same as for the server to ignore it.
    monkeypatch.setattr(S3Store, "create", S3Store.put)
    with pytest.raises(CannotStart, match="ignores If-None-Match"):
        await opened(location)
    assert raw.names(location) == set()
