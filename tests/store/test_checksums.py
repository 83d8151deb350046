"""A bit flips between the service and each S3 server."""

import contextlib
import random

import httpx
import pytest
from crc32c import crc32c

from framewell_service.errors import CannotStart, Unavailable
from framewell_service.settings import MIB, Settings
from framewell_service.store import Body, open_store
from framewell_service.store.s3.checksums import Checksum
from tests.servers import Relay
from tests.store import raw

KEY = "ab/object.1"
MARKER = b"flip here"
DATA = MARKER + random.Random(1).randbytes(1000)


@pytest.fixture(params=["s3", "localstack", "radosgw"])
def location(request, new_store):
    return new_store(request.param)


@pytest.fixture
def relay(location):
    with contextlib.closing(Relay(location.server.url)) as relay:
        yield relay


@pytest.fixture
async def store(location, relay, opened):
    return await opened(location, AWS_ENDPOINT_URL=relay.url, hedge=False)


@pytest.mark.parametrize("write", ["put", "create"])
async def test_a_damaged_write_is_refused_and_sent_again(store, location, relay, write):
    relay.flip("PUT /", MARKER, times=2)
    await getattr(store, write)(KEY, DATA)
    assert (relay.flips, raw.read(location, KEY)) == (2, DATA)
    assert (await store.stat(KEY)).crc32c == (None if location.kind == "radosgw" else crc32c(DATA))


async def test_a_damaged_part_or_list_of_parts_is_sent_again(store, location, relay):
    parts = [DATA + bytes(5 * MIB), DATA]
    relay.flip("PUT /", MARKER, times=2)
    relay.flip("uploadId", b'<ETag>"')
    upload = await store.begin(KEY, sum(map(len, parts)), "video/mp4", exclusive=True)
    await upload.put_part(2, len(parts[0]), Body(parts[1]))
    await upload.put_part(1, 0, Body(parts[0]))
    written = await upload.finish()
    assert (relay.flips, raw.read(location, KEY)) == (3, b"".join(parts))
    crc = None if location.kind == "radosgw" else crc32c(b"".join(parts))
    assert (written.crc32c, (await store.stat(KEY)).crc32c) == (crc, crc)


async def test_a_write_that_is_always_damaged_stores_nothing(store, location, relay):
    relay.flip("PUT /", MARKER, times=100)
    with pytest.raises(Unavailable, match="keep changing"):
        await store.put(KEY, DATA)
    assert raw.names(location) == set()


@pytest.mark.parametrize("location", ["s3", "radosgw"], indirect=True)
async def test_a_damaged_key_is_refused_by_its_signature(store, location, relay):
    relay.flip("PUT /", b"ab/object.")
    await store.put(KEY, DATA)
    assert (relay.flips, raw.names(location)) == (1, {KEY})


async def test_a_whole_object_damaged_on_its_way_out_is_read_again(store, relay):
    await store.create(KEY, DATA)
    relay.flip_reply("GET /", MARKER, times=2)
    assert (await store.get(KEY), relay.flips) == (DATA, 2)


@pytest.mark.parametrize("location", ["s3"], indirect=True)
async def test_a_url_signs_its_crc_as_aws_requires(store):
    signed = await store.signer.sign_put(KEY, 60, "a/b", exclusive=True, crc=crc32c(DATA))
    assert "x-amz-checksum-crc32c" in httpx.URL(signed.url).params["X-Amz-SignedHeaders"]
    assert httpx.put(signed.url, headers=signed.headers, content=DATA.upper()).status_code == 400
    assert httpx.put(signed.url, headers=signed.headers, content=DATA).status_code == 200


@pytest.mark.parametrize("location", ["s3"], indirect=True)
async def test_a_store_opened_only_to_read_proves_its_checksum_at_its_first_write(
    location, relay, monkeypatch
):
    for name, value in (location.env | {"AWS_ENDPOINT_URL": relay.url}).items():
        monkeypatch.setenv(name, value)
    store = await open_store(Settings(store=location.url), create=False)
    assert relay.count("PUT /") == 0
    relay.flip("PUT /", MARKER)
    await store.put(KEY, DATA)
    await store.close()
    assert (relay.flips, raw.read(location, KEY)) == (1, DATA)


@pytest.mark.parametrize("location", ["s3"], indirect=True)
async def test_a_server_that_checks_no_checksum_is_refused(location, opened, monkeypatch):
    # To leave the header out is the same as for the server to ignore it.
    async def no_header(self, body):
        return {}

    monkeypatch.setattr(Checksum, "header_for", no_header)
    with pytest.raises(CannotStart, match="checks neither"):
        await opened(location)
    assert raw.names(location) == set()
