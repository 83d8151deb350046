"""What the service and its clients must agree on in a Ceph pool: how a large object is cut into stripes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

STRIPE = 4 << 20
"""Part of the stored format."""
LAYOUT_ATTRIBUTE = "framewell.layout"
"""The extended attribute of a striped object's head."""
LAYOUT_VERSION = 1


class NewerLayout(ValueError):
    def __init__(self, version: int) -> None:
        super().__init__(f"its layout has version {version}, which needs a newer Framewell")
        self.version = version


class _Head(msgspec.Struct):
    version: int
    upload: str = ""


@dataclass(frozen=True, slots=True)
class Layout:
    key: str
    nonce: str
    size: int

    @property
    def upload_id(self) -> str:
        """It holds the size, so any one stripe's name gives the names of the others."""
        return f"{self.nonce}-{self.size}"

    @classmethod
    def of_upload(cls, key: str, upload_id: str) -> "Layout":
        nonce, _, size = upload_id.partition("-")
        return cls(key, nonce, int(size))

    def encode(self) -> bytes:
        return msgspec.json.encode(_Head(LAYOUT_VERSION, self.upload_id))

    @classmethod
    def decode(cls, key: str, data: bytes) -> "Layout":
        """Raises ValueError."""
        try:
            head = msgspec.json.decode(data, type=_Head)
        except msgspec.DecodeError as error:
            raise ValueError("its head is unreadable") from error
        if head.version > LAYOUT_VERSION:
            raise NewerLayout(head.version)
        return cls.of_upload(key, head.upload)

    def locate(self, offset: int, length: int) -> Iterator[tuple[str, int, int]]:
        """The stripe's name, the offset in it and the size, for each piece of a range."""
        end = offset + length
        while offset < end:
            number, at = divmod(offset, STRIPE)
            size = min(STRIPE - at, end - offset)
            yield f"{self.key}~{self.upload_id}~{number}", at, size
            offset += size


def ceph_user(arguments: str) -> str | None:
    """The user that CEPH_ARGS names. librados takes it only at its start, and reads the rest later."""
    match = re.search(r"(?:^|\s)(?:--id[ =]|--user[ =]|(?:--name|-n)[ =]client\.)(\S+)", arguments)
    return match[1] if match else None
