"""Server-side encryption that a store's URL asks for."""

import re
from collections.abc import Mapping

from framewell_service.errors import CannotStart

_KIND, _KEY = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"
_KINDS = ("aws:kms", "aws:kms:dsse", "AES256")
_is_key_name = re.compile(r"[!-~]{1,2048}").fullmatch


def encryption_headers(kind: str | None, kms_key: str | None) -> dict[str, str]:
    """For each request that creates an object. With none, the bucket's default applies."""
    if kms_key is not None and not (_is_key_name(kms_key) and kind != "AES256"):
        raise CannotStart("Give kms_key= the id, alias or ARN of a KMS key, and no sse=AES256 beside it.")
    if kind not in (None, *_KINDS):
        raise CannotStart(f"sse={kind} is no kind of encryption. Give one of {', '.join(_KINDS)}.")
    if kms_key:
        return {_KIND: kind or "aws:kms", _KEY: kms_key}
    return {_KIND: kind} if kind else {}


def has_random_etag(headers: Mapping[str, str]) -> bool:
    """Under KMS an ETag is no MD5, and the same bytes get another each time that they are put."""
    return headers.get(_KIND, "").startswith("aws:kms")
