"""A store in use, and a place to copy it to."""

import asyncio

import httpx
import pytest

from framewell_service.app import create_app
from framewell_service.index import Query
from framewell_service.keys import object_key, parts_of
from framewell_service.maintenance.copy.once import copy_once
from framewell_service.objects.rows import decode_record
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.timeline import rows
from tests.api import wire
from tests.api.remote import ok
from tests.cli.running import Command
from tests.damage.conftest import make_scene, paged, scene
from tests.store import raw

__all__ = ["make_scene", "paged", "scene"]


def framewell(*words, status=0):
    """The output of a command."""
    done = Command("").run(*words)
    print(f"$ framewell {words}\n{done.output}")
    assert done.exit_code == status
    return done.output


def copy(source, target):
    """In this process. Returns what was copied, and the faults that were named."""

    async def run():
        async with open_offline(Settings(store=source.url), may_write=False) as services:
            tally, count = await copy_once(services, target.url, faults.append)
            assert count == len(faults)
            return tally

    faults = []
    return asyncio.run(run()), faults


def frames_in(location, flow):
    """As a service on that store reads them. It runs in this process, which saves a start."""
    app = create_app(Settings(store=location.url))

    async def read():
        async with app.api.router.lifespan_context(app.api) as state:
            transport = httpx.ASGITransport(lambda scope, *ends: app(scope | {"state": state}, *ends))
            async with httpx.AsyncClient(transport=transport) as client:
                return await client.get(f"http://127.0.0.1/flows/{flow.id}/stream")

    return wire.decode(ok(asyncio.run(read())).content)


def keys(location, *kinds):
    return {key for key in raw.names(location) if not kinds or [*parts_of(key), ""][0] in kinds}


def contents(location):
    return {key: raw.read(location, key) for key in keys(location)}


def clip(flow, origin, timerange="_"):
    ok(flow.post("/references", {"flow_id": origin.id, "timerange": timerange}), 201)
    return flow


async def check_whole(url):
    """Every flow in the catalogue opens, and has every object that it uses. Returns how many there are."""
    count = 0
    async with open_offline(Settings(store=url), may_write=False) as services:
        async for flow in services.catalogue.incarnations():
            view, count = await services.tables.open(flow.id).view(), count + 1
            head = rows.decode_head(await view.get(rows.HEAD))
            if record := await services.catalogue.flow(flow.flow_id):
                assert record.version <= head.version
            assert flow.deleted is None or head.deleted is not None
            for _, value in await view.scan(Query(b"o/", b"o0", 10_000)):
                assert await services.store.stat(object_key(decode_record(value).name))
    return count


@pytest.fixture
def target(new_store):
    return new_store()


def flip(location, key, text):
    """Changes a bit in the last byte of `text`, where the key has it."""
    data = bytearray(raw.read(location, key))
    data[data.index(text) + len(text) - 1] ^= 64
    raw.write(location, key, bytes(data))


def spoil(location, key, harm):
    data = bytearray(raw.read(location, key))
    data[len(data) // 3] ^= 1
    raw.remove(location, key)
    if harm != "lose":
        raw.write(location, key, bytes(data if harm == "rot" else data[: len(data) // 3]))
