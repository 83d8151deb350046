"""The checksum of a media segment's header. docs/media.md gives the format."""

import struct

from framewell.model.buffers import Chunk

# The `free` box holds a name, a version and the header's CRC. A frame table has CRCs for the samples only,
# and a damaged header would change how they decode.
CHECKSUM = struct.Struct(">9sBI")
NAME, VERSION = b"framewell", 1


def stated_crc(start: Chunk) -> int | None:
    """The CRC of the header of an object that begins with these bytes. None if it is no media segment."""
    at = 0
    for kind in (b"ftyp", b"moov"):
        if start[at + 4 : at + 8] != kind:
            return None
        at += int.from_bytes(start[at : at + 4])
    box = bytes(start[at + 4 : at + 8 + CHECKSUM.size])
    return int.from_bytes(box[-4:]) if box[:-4] == b"free" + NAME + bytes([VERSION]) else None
