"""Buckets with SSE-KMS or Object Lock."""

import random

import httpx
import pytest

from framewell import Client
from framewell_service.errors import CannotStart
from framewell_service.settings import MIB
from framewell_service.store import Body
from tests.servers import StoreLocation
from tests.servers.s3 import KMS_KEY
from tests.store.meddler import lose_reply, refuse

KEY = "ab/object.1"
LARGE = random.Random(1).randbytes(17 * MIB)


def asking_for_kms(minio):
    return minio.new_bucket(), f"?kms_key={KMS_KEY}"


def kms_by_default(minio):
    bucket, default = minio.new_bucket(), {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": KMS_KEY}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
    minio.client().put_bucket_encryption(Bucket=bucket, ServerSideEncryptionConfiguration=rules)
    return bucket, ""


def locked(minio):
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    minio.client().put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    return bucket, ""


@pytest.mark.parametrize(
    ("make", "mark"),
    [(asking_for_kms, "SSEKMSKeyId"), (kms_by_default, "SSEKMSKeyId"), (locked, "ObjectLockMode")],
)
def test_every_way_in_works_and_every_object_is_protected(minio, start_service, make, mark):
    bucket, options = make(minio)
    service = start_service(StoreLocation(f"s3://{bucket}{options}", minio.env, "s3", minio))
    for transfer in ("direct", "proxy"):
        with Client(service.url, transfer=transfer) as client:
            flow = client.create_flow(rate=25)
            with flow.writer() as writer:
                writer.write(flow.timestamp_of(0), b"small")
                writer.write(flow.timestamp_of(1), LARGE)
            assert [bytes(frame.data) for frame in flow.read()] == [b"small", LARGE]

    with httpx.Client(base_url=f"{service.url}/flows/{flow.id}") as stock:
        (allocated,) = stock.post("/storage", json={"limit": 1}).json()["media_objects"]
        url, headers = allocated["put_url"]["url"], {"content-type": allocated["put_url"]["content-type"]}
        assert stock.put(url, content=b"segment", headers=headers).is_success
        segment = {"object_id": allocated["object_id"], "timerange": "[10:0_11:0)"}
        assert stock.post("/segments", json=segment).status_code == 201
        assert stock.put(url, content=b"segment", headers=headers).is_success, "a repeat"
        assert stock.get("/frames/10:0").content == b"segment"

    s3 = minio.client()
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    assert [key for key in keys if mark not in s3.head_object(Bucket=bucket, Key=key)] == []


async def test_a_bucket_that_refuses_a_put_with_no_checksum_takes_no_bare_ones(minio, meddler, opened):
    plain, refusing = [await opened(minio.new_store(), AWS_ENDPOINT_URL=meddler.url) for _ in range(2)]
    assert await plain.signer.takes_bare_puts()
    meddler.on("PUT", refuse(400, "InvalidRequest"))
    assert not await refusing.signer.takes_bare_puts()


async def test_parts_under_kms_are_finished_though_the_reply_is_lost(minio, meddler, opened):
    bucket, options = asking_for_kms(minio)
    store = await opened(StoreLocation(f"s3://{bucket}{options}", minio.env), AWS_ENDPOINT_URL=meddler.url)
    upload = await store.begin(KEY, len(LARGE), "a/b", exclusive=True)
    await upload.put_part(1, 0, Body(LARGE[: 9 * MIB]))
    await upload.put_part(2, 9 * MIB, Body(LARGE[9 * MIB :]))
    meddler.on("POST", lose_reply, query="uploadId")
    assert await store.get(KEY, etag=(await upload.finish()).etag) == LARGE


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("?sse=kms", "Give one of aws:kms"),
        ("?kms_key=", "the id, alias or ARN"),
        ("?kms_key=a&sse=AES256", "no sse=AES256"),
        ("?sse=AES256&key=a", "no option key"),
    ],
)
async def test_a_wrong_option_is_named(minio, opened, options, cure):
    with pytest.raises(CannotStart, match=cure):
        await opened(StoreLocation(f"s3://bucket{options}", minio.env))
