"""What aiobotocore does for us: it finds the credentials and the bucket, and it lists."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import aiobotocore.session
import aiohttp
from aiobotocore.config import AioConfig
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from botocore.loaders import create_loader
from botocore.utils import get_environ_proxies, parse_timestamp

from framewell_service.errors import CannotStart, Unavailable
from framewell_service.store.s3.checksums import MISMATCH_CODES
from framewell_service.store.s3.sigv4 import Endpoint, Keys

_FAILURES = (BotoCoreError, ClientError, aiohttp.ClientError, OSError)
_FIND_TIMEOUT = 15
_models = cache(create_loader)
"""A copy opens two stores, and one reading of botocore's description of S3 serves both."""
_SIGNING_REGION = re.compile(r"/\d{8}/([^/]*)/s3/aws4_request")
_CHECK_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
CURES = {
    **dict.fromkeys(MISMATCH_CODES, "Bytes keep changing on their way there. Check the network."),
    "NoSuchBucket": "There is no such bucket. Create it, or correct --store.",
    "InvalidBucketName": "That is not a bucket's name. Correct --store.",
    "InvalidAccessKeyId": _CHECK_KEYS,
    "SignatureDoesNotMatch": _CHECK_KEYS,
    "InvalidToken": "Check AWS_SESSION_TOKEN.",
    "ExpiredToken": "Renew the service's credentials.",
    "RequestTimeTooSkewed": "Set this host's clock.",
    "AuthorizationHeaderMalformed": "Set AWS_DEFAULT_REGION to the bucket's region.",
    "AccessDenied": "The credentials need s3:ListBucket on the bucket, and s3:GetObject, s3:PutObject, "
    "s3:DeleteObject and s3:AbortMultipartUpload on its objects. Under SSE-KMS they need "
    "kms:GenerateDataKey and kms:Decrypt too, and the bucket may require ?kms_key= in the store's URL.",
}


def _explain(error: Exception) -> str:
    """Never the server's own message, which can quote the request and its token."""
    if isinstance(error, ClientError):
        code = error.response.get("Error", {}).get("Code", "an error")
        return f"S3 answered {code}. {CURES.get(code, 'Check AWS_ENDPOINT_URL and the server.')}"
    if isinstance(error, ParamValidationError):
        return CURES["InvalidBucketName"]
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "The server's certificate is not trusted. Set AWS_CA_BUNDLE to its authority's certificate."
    return f"S3 is out of reach ({type(error).__name__}). Check AWS_ENDPOINT_URL and the network."


def _host(netloc: str, scheme: str) -> str:
    """Clients leave a default port out of the Host header, so a signature must too."""
    return netloc.rpartition("@")[2].lower().removesuffix(":443" if scheme == "https" else ":80")


def _parse_time(value: Any) -> datetime:
    """botocore's own parser takes more than half of a listing's processor time. A listing has ISO 8601."""
    try:
        return datetime.fromisoformat(value)
    except (TypeError, ValueError):
        parsed: datetime = parse_timestamp(value)
        return parsed


def _place_of(session: Any) -> dict[str, str | None]:
    """The profile's endpoint and region. botocore would prefer the variables, meant for another store."""
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    return {"endpoint_url": endpoint, "region_name": profile.get("region")}


class Account:
    endpoint: Endpoint
    proxy: str | None
    tls: ssl.SSLContext | bool

    def __init__(self, bucket: str, prefix: str, profile: str | None = None) -> None:
        self._profile = profile
        self.bucket = bucket
        self.prefix = f"{prefix}/" if prefix else ""
        self.url = f"s3://{bucket}/{prefix}".rstrip("/") + (f"?profile={profile}" if profile else "")
        self._exits = AsyncExitStack()
        self._client: Any = None
        self._credentials: Any = None

    async def connect(self) -> None:
        if self.prefix and {"", ".", ".."} & set(self.prefix[:-1].split("/")):
            raise CannotStart(f"HTTP clients would rewrite the prefix of {self.url}. Drop any //, . or ..")
        try:
            async with asyncio.timeout(_FIND_TIMEOUT):
                await self._load_settings()
                await self._find_bucket()
        except _FAILURES as error:
            raise CannotStart(f"Cannot use {self.url}: {_explain(error)}") from error

    async def _load_settings(self) -> None:
        config = AioConfig(
            signature_version="s3v4",
            connect_timeout=3,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 3},
        )
        try:
            core = aiobotocore.session.AioSession(profile=self._profile)
            core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
            core.register_component("data_loader", _models(core.get_config_variable("data_path")))
            self._credentials = await core.get_credentials()
            if self._credentials is None:
                raise CannotStart(f"There are no credentials for {self.url}. {_CHECK_KEYS}")
            bundle = core.get_config_variable("ca_bundle")
            try:
                self.tls = ssl.create_default_context(cafile=bundle) if bundle else True
            except OSError as error:
                raise CannotStart(
                    f"Cannot read certificates from {bundle}. Correct AWS_CA_BUNDLE."
                ) from error
            client = core.create_client("s3", config=config, **(_place_of(core) if self._profile else {}))
            self._client = await self._exits.enter_async_context(client)
            await self.keys()
        except (BotoCoreError, ValueError, Unavailable) as error:
            raise CannotStart(f"The AWS settings are unusable: {' '.join(str(error).split())}") from error

    async def _find_bucket(self) -> None:
        """Watch where botocore sends a request: it knows the addressing styles, and follows a redirect."""
        sent: list[Any] = []

        def note(request: Any, **_: object) -> None:
            sent.append(request)

        self._client.meta.events.register("before-send.s3.ListObjectsV2", note)
        await self._client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1)
        self._client.meta.events.unregister("before-send.s3.ListObjectsV2", note)
        url = urlsplit(sent[-1].url)
        region = _SIGNING_REGION.search(str(sent[-1].headers["Authorization"]))
        if region is None:
            raise CannotStart(f"{self.url} needs another kind of signature. Use a general purpose bucket.")
        path = f"{url.path.rstrip('/')}/{quote(self.prefix)}"
        self.endpoint = Endpoint(url.scheme, _host(url.netloc, url.scheme), path, region[1])
        self.proxy = get_environ_proxies(sent[-1].url).get(url.scheme)

    def seen_from(self, public_endpoint: str | None) -> Endpoint:
        """The bucket as clients reach it, addressed in the same style."""
        if public_endpoint is None:
            return self.endpoint
        url = urlsplit(public_endpoint)
        if url.scheme not in ("http", "https") or not url.netloc or url.path.strip("/"):
            raise CannotStart("FRAMEWELL_S3_PUBLIC_ENDPOINT must look like https://s3.example.com[:PORT].")
        host, prefix = _host(url.netloc, url.scheme), quote(self.prefix)
        if self.endpoint.path == f"/{prefix}":
            return Endpoint(url.scheme, f"{self.bucket}.{host}", f"/{prefix}", self.endpoint.region)
        return Endpoint(url.scheme, host, f"/{self.bucket}/{prefix}", self.endpoint.region)

    async def keys(self) -> Keys:
        try:
            frozen = await self._credentials.get_frozen_credentials()
        except (*_FAILURES, RuntimeError) as error:
            raise Unavailable(
                f"The S3 credentials could not be renewed ({type(error).__name__}). Check their source."
            ) from error
        # botocore has no public name for this.
        expiry = getattr(self._credentials, "_expiry_time", None)
        return Keys(frozen.access_key, frozen.secret_key, frozen.token, expiry and expiry.timestamp())

    async def listing(self, operation: str, field: str, **filters: str) -> AsyncIterator[dict[str, Any]]:
        try:
            async for page in self._client.get_paginator(operation).paginate(Bucket=self.bucket, **filters):
                for entry in page.get(field, ()):
                    yield entry
        except _FAILURES as error:
            raise Unavailable(f"Cannot list the store ({operation}). {_explain(error)}") from error

    async def close(self) -> None:
        await self._exits.aclose()
