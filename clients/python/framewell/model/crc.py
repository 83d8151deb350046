"""CRC-32C. `crc32c(data, crc)` goes on from `crc`, and lets other threads run while it works."""

from fastcrc.crc32 import iscsi as crc32c

from framewell.model.buffers import BytesLike

__all__ = ["RunningCrc", "crc32c"]


class RunningCrc:
    """The same, in the shape of hashlib's hashes."""

    value = 0

    def update(self, data: BytesLike) -> None:
        self.value = crc32c(data, self.value)

    def digest(self) -> bytes:
        return self.value.to_bytes(4)
