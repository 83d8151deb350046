"""Receiving a reply that is framed as `muxing.wire` frames it."""

from collections.abc import Iterator

from framewell.media.muxing.wire import PREFIX
from framewell.model.crc import crc32c
from framewell.model.errors import Unavailable
from framewell.transport.http import Reply

_LONGEST_MESSAGE = 1 << 28


def received(reply: Reply) -> Iterator[memoryview]:
    """Each message, once it has passed its CRC. Raises Unavailable unless the reply ends as it should."""
    while True:
        size, crc = PREFIX.unpack(_read(reply, PREFIX.size))
        if size > _LONGEST_MESSAGE or crc32c(data := _read(reply, size)) != crc:
            raise Unavailable("A list of frames was damaged on its way from the service. Check the network.")
        if not size:
            # Reading the end of the body frees the connection. Zeros in a damaged one also look like an end.
            if reply.read():
                raise Unavailable("A list of frames is damaged. Check the network, and the service's store.")
            return
        yield data


def _read(reply: Reply, size: int) -> memoryview:
    view = memoryview(bytearray(size))
    if size and reply.read_into(view) < size:
        raise Unavailable("A list of frames was cut short. Check the health of the service and its store.")
    return view
