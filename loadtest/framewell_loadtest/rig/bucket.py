"""An S3 bucket, and boto3 set up to reach it."""

import shutil
import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Bucket:
    name: str
    prefix: str = ""
    endpoint: str = ""
    """With the keys: empty where the standard AWS settings apply."""
    access_key: str = ""
    secret_key: str = ""
    certificate: Path | None = None
    trash: Path | None = None
    """Where our own MinIO keeps deleted data, which would fill a tmpfs."""

    @classmethod
    def at(cls, url: str) -> "Bucket":
        name, _, prefix = url.removeprefix("s3://").partition("/")
        return cls(name, prefix.strip("/"))

    @property
    def url(self) -> str:
        return f"s3://{self.name}/{self.prefix}".rstrip("/")

    @property
    def env(self) -> dict[str, str]:
        """What another process needs to reach the bucket."""
        if not self.endpoint:
            return {}
        trust = ("AWS_CA_BUNDLE", "SSL_CERT_FILE") if self.certificate else ()
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(trust, str(self.certificate)),
        }

    def as_rclone_remote(self, name: str) -> dict[str, str]:
        """The variables with which rclone reaches it."""
        options = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": self.endpoint, "NO_CHECK_BUCKET": "true"}
        options |= {"ACCESS_KEY_ID": self.access_key, "SECRET_ACCESS_KEY": self.secret_key}
        return {f"RCLONE_CONFIG_{name.upper()}_{option}": value for option, value in options.items()}

    @property
    def tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=self.certificate) if self.certificate else None

    def through(self, endpoint: str) -> "Bucket":
        return replace(self, endpoint=endpoint)

    def under(self, name: str) -> "Bucket":
        return replace(self, prefix=f"{self.prefix}/{name}".lstrip("/"))

    def client(self, connections: int = 64, **settings: object) -> Any:
        """boto3, with a pool that never makes a thread wait."""
        # Slow to import, and most commands never need it.
        import boto3
        from botocore.config import Config

        private = {
            "endpoint_url": self.endpoint,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
            "region_name": "us-east-1",
            "verify": str(self.certificate) if self.certificate else None,
        }
        config = Config(max_pool_connections=connections, signature_version="s3v4", **settings)
        return boto3.Session().client("s3", config=config, **(private if self.endpoint else {}))

    def remove(self, chosen: Callable[[str], bool]) -> None:
        """Delete the objects under the prefix whose keys are chosen."""
        s3, prefix = self.client(), f"{self.prefix}/".lstrip("/")
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix):
            if keys := [{"Key": item["Key"]} for item in page.get("Contents", ()) if chosen(item["Key"])]:
                s3.delete_objects(Bucket=self.name, Delete={"Objects": keys})
        s3.close()
        for entry in self.trash.glob("*") if self.trash else ():
            shutil.rmtree(entry, ignore_errors=True)
