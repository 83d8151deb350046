"""The stored form that entries, roots, pages and hints share: a header, then compressed MessagePack."""

import struct
import zlib
from collections.abc import Callable
from typing import TypeVar

import msgspec

from framewell_service.errors import Damaged, NewerFormat
from framewell_service.store import Missing, Store

T = TypeVar("T")

VERSION = 2
HEADER = struct.Struct(">6sH16s")
"""Magic, version, commit id."""
_MAGIC = b"FWLOG\n"
_READS = 3


class LogDamaged(Damaged):
    """A key of a log is missing, unreadable, or from another history."""

    def __init__(self, key: str, fault: str) -> None:
        super().__init__(
            f"{key} {fault}. Put it back from a backup if there is one, then run `framewell scrub --repair`."
        )
        self.key = key
        self.fault = fault


def encode(record: object, commit: str = "", version: int = VERSION) -> bytes:
    packed = msgspec.msgpack.encode(record)
    # Compressing a small entry saves little, and is slow for that. zlib still adds its checksum.
    deflate = zlib.compressobj(0, zlib.DEFLATED, 10, 1) if len(packed) < 1024 else zlib.compressobj(1)
    return HEADER.pack(_MAGIC, version, commit.encode()) + deflate.compress(packed) + deflate.flush()


def decode(key: str, data: bytes, kind: type[T]) -> T:
    """zlib's own checksum covers the content."""
    magic, version, _ = HEADER.unpack(data[: HEADER.size].ljust(HEADER.size))
    if magic != _MAGIC or not version:
        raise ValueError("its header is wrong")
    if version > VERSION:
        raise NewerFormat(key, version, VERSION)
    return msgspec.msgpack.decode(zlib.decompress(memoryview(data)[HEADER.size :]), type=kind)


def is_sound_copy(data: bytes, of: bytes) -> bool:
    """Whether `of` differs only in having a newer version. No checksum covers that field."""
    if min(len(data), len(of)) < HEADER.size or data[HEADER.size :] != of[HEADER.size :]:
        return False
    return bool(HEADER.unpack_from(data)[1] <= VERSION < HEADER.unpack_from(of)[1])


async def fetch(store: Store, key: str, parse: Callable[[bytes], T]) -> T | None:
    """None if the key is absent. What does not parse is read again, as a bit may have flipped on the way."""
    for left in reversed(range(_READS)):
        try:
            return parse(await store.get(key))
        except Missing:
            break
        except NewerFormat:
            if not left:
                raise
        except (ValueError, zlib.error, msgspec.DecodeError) as error:
            if not left:
                raise LogDamaged(key, f"is damaged ({error})") from None
    return None
