import asyncio

import pytest

from framewell_service.settings import Settings
from framewell_service.store import open_store
from framewell_service.store.observed import ObservedStore
from framewell_service.transfer import Transfer


class Watched(ObservedStore):
    """A real store that notes its reads, and can hold them until `gate` is set."""

    def __init__(self, inner):
        super().__init__(inner)
        self.reads = []
        self.gate = asyncio.Event()
        self.gate.set()

    async def get_chunks(self, key, offset, length, etag=""):
        self.reads.append((offset, length))
        await self.gate.wait()
        return await super().get_chunks(key, offset, length, etag)


async def whole(chunks):
    return b"".join([bytes(chunk) async for chunk in chunks])


@pytest.fixture
async def store(store_location):
    store = Watched(await open_store(Settings(store=store_location.url, hedge=False)))
    yield store
    await store.close()


@pytest.fixture
def transfer(store):
    transfer = Transfer(store, Settings(part_size="5MiB", concurrency=4))
    yield transfer
    assert transfer.budget.free == transfer.budget.limit, "memory was not given back"
