import contextlib

import pytest

from framewell_service.index import Tables
from framewell_service.index.connection import connect
from framewell_service.root import ensure_root
from framewell_service.settings import Settings
from framewell_service.store import open_store

LOG = "0123456789abcdef"


def weigh(row):
    return len(row) % 5 if row.startswith(b"s/") else 0


class Processes:
    """Makes what several service processes would each hold of one store and one Redis."""

    def __init__(self, settings, store, root, redis):
        self.settings, self.store, self.root, self.redis = settings, store, root, redis
        self.made = []

    def tables(self, *, with_redis=True, **settings):
        settings = self.settings.model_copy(update=settings)
        self.made.append(Tables(self.store, self.root, self.redis if with_redis else None, settings, weigh))
        return self.made[-1]

    def table(self, **options):
        return self.tables(**options).open(LOG)

    async def settle(self):
        for tables in self.made:
            await tables.close()


@pytest.fixture
async def processes(tmp_path, own_redis):
    """Tails and pages are tiny, so that a few hundred rows make a tree of several levels."""
    settings = Settings(store=str(tmp_path), tail_size=600, tail_entries=4)
    async with contextlib.AsyncExitStack() as stack:
        store, redis = await open_store(settings), await connect(own_redis.url)
        stack.push_async_callback(store.close)
        stack.push_async_callback(redis.close)
        made = Processes(settings, store, await ensure_root(store, floor_period=0.5), redis)
        stack.push_async_callback(made.settle)
        yield made
