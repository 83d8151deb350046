"""A snapshot's index, in parts that the store keeps once they have been asked for.

Opening ten thousand flows takes minutes, and a training run opens the same ones from every host.
"""

import asyncio
import logging
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import IO

from framewell.media import index_format
from framewell.media.muxing import wire
from framewell.model.original import ORIGINAL_OF
from framewell_service.catalogue.snapshots import Pin
from framewell_service.datasets.listing import index_of
from framewell_service.errors import Forbidden, ServiceError, Unavailable
from framewell_service.index import View
from framewell_service.keys import index_key
from framewell_service.services import Services
from framewell_service.store import Bytes, Changed, Missing

_CHUNK = 256 << 10
_logger = logging.getLogger(__name__)


async def check_reaches_all(services: Services, catalogue: View, pins: Sequence[Pin]) -> None:
    """A part is the same for every caller. One with flows left out would give other samples, in silence."""
    for pin in pins:
        if not await services.flows.reaches_pin(catalogue, pin):
            document = await (await services.flows.open_pinned(pin)).document()
            if ORIGINAL_OF not in document.get("tags", {}):  # The index says nothing of those.
                raise Forbidden(
                    f"The snapshot {pin.label!r} has flows that are no longer in this token's classes. "
                    "Make the data set from a list of the others: `snapshot.flows()`."
                )


async def part_of_index(
    services: Services, snapshot: str, number: int, pins: Sequence[Pin], *, anew: bool
) -> AsyncGenerator[Bytes]:
    """With its end. The client checks each message, and asks `anew` if one is damaged."""
    key = index_key(snapshot, index_format.VERSION, number)
    if not anew and (stat := await services.store.stat(key)):
        try:
            async with aclosing(services.transfer.read(key, 0, stat.size, cached=False)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except (Missing, Changed):
            raise Unavailable(
                "The snapshot's index was replaced while it was being read. Ask again."
            ) from None
        return
    openers = [partial(services.flows.open_pinned, pin) for pin in pins]
    with tempfile.SpooledTemporaryFile(_CHUNK) as spool:
        is_kept = not services.root.is_copy
        async with aclosing(index_of(services, openers)) as messages:
            async for message in messages:
                is_kept = is_kept and await _written(spool, message)
                yield message
        if is_kept and await _written(spool, wire.encode(None)):
            await _keep(services, key, spool)
    yield wire.encode(None)


async def _written(spool: IO[bytes], data: bytes) -> bool:
    try:
        await asyncio.to_thread(spool.write, data)
    except OSError as error:
        _logger.warning("A snapshot's index is not kept, since the temporary folder refuses it: %s", error)
        return False
    return True


async def _keep(services: Services, key: str, spool: IO[bytes]) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await asyncio.to_thread(spool.read, _CHUNK):
            yield chunk

    size = spool.tell()
    spool.seek(0)
    try:
        await services.transfer.upload(key, chunks(), size, index_format.MEDIA_TYPE)
    except ServiceError as error:
        _logger.warning("A snapshot's index is not kept, and will be made again: %s", error)
