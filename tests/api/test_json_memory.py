"""Large JSON stays within the byte budget, and clients that stall on it do not keep others out."""

import asyncio
import contextlib
import http.client
import select

import pytest

from framewell_service.api.reservations import Reservation, Reservations
from framewell_service.transfer.budget import Budget
from tests.api import wire
from tests.api.remote import RemoteFlow, numbered, ok
from tests.api.remote import http as client
from tests.servers import Service, wait_until

MIB = 1 << 20
CLIENTS = 60


@pytest.fixture(scope="module")
def service(redis_server):
    with Service(redis=redis_server) as service:
        yield service
        assert "Traceback" not in service.log


@pytest.fixture(scope="module")
def flow(service):
    """One of nine flows that make a page of 9 MB."""
    flows = [RemoteFlow.create(service, rate="25", description="x" * 1_000_000) for _ in range(9)]
    return flows[0].write(numbered(range(500)))


@contextlib.contextmanager
def growing_by_less_than(service, limit):
    (worker,) = service.workers()
    before = worker.memory_info().rss
    with contextlib.ExitStack() as stalled:
        yield stalled
        assert worker.memory_info().rss - before < limit


def wait_for_replies(connections, count):
    wait_until(lambda: len(select.select(connections, [], [], 0)[0]) >= count, f"{count} replies to begin")


def test_readers_that_stall_on_pages_are_dropped_for_one_that_reads(service, flow):
    page = ok(client().get(f"{service.url}/flows")).content
    with growing_by_less_than(service, 200 * MIB) as stalled:
        readers = [stalled.enter_context(service.begin("GET", "/flows")) for _ in range(CLIENTS)]
        wait_for_replies(readers, 10)
        assert ok(client().get(f"{service.url}/flows")).content == page
        assert flow.get(0).content == b"frame 0"
        wait_for_replies(readers, 30)
        cut = 0
        for reader in select.select(readers, [], [], 0)[0]:
            reply = http.client.HTTPResponse(reader)
            reply.begin()
            try:
                assert reply.status == 503 or reply.read() == page
            except http.client.IncompleteRead:
                cut += 1
        assert cut


def test_a_reader_may_pause_while_nobody_needs_the_memory(start_service):
    service = start_service()
    for _ in range(9):
        RemoteFlow.create(service, description="x" * 1_000_000)
    with service.begin("GET", "/flows") as reader:
        reply = http.client.HTTPResponse(reader)
        reply.begin()
        assert not select.select([], [], [reader], 2)[2]  # The time itself is under test.
        assert len(reply.read()) > 9_000_000


def test_writers_that_stall_on_json_get_503_and_a_large_body_is_still_taken(service, flow):
    body = memoryview(b" " * (12 * MIB))
    with growing_by_less_than(service, 200 * MIB) as stalled:
        head = [f"Content-Length: {len(body) + 1}"]
        unsent = {stalled.enter_context(flow.begin("POST", "/segments", head)): body for _ in range(CLIENTS)}
        for writer in unsent:
            writer.setblocking(False)

        def push():
            for writer, rest in unsent.items():
                with contextlib.suppress(BlockingIOError):
                    unsent[writer] = rest[writer.send(rest) :]
            return select.select(list(unsent), [], [], 0)[0]

        assert wait_until(push, "a stalled writer to be refused")[0].recv(12) == b"HTTP/1.1 503"
        padded = b'{"indexes": [0]}' + bytes(body)
        assert ok(flow.request("POST", "/frames/lookup", content=padded)).json()[0]["timestamp"] == "0:0"


def test_long_lists_arrive_whole(service, flow):
    found = ok(flow.post("/frames/lookup", {"indexes": [7] * 5000, "decodable": True, "presigned": True}))
    assert [len(group) for group in found.json()] == [1] * 5000
    refused = ok(flow.stream(wire.encode(numbered(range(500), "other") * 4)))
    assert len(refused.json()["failed"]) == 2000
    assert len(refused.content) > 256 << 10


async def test_requests_that_all_grow_take_turns_and_give_everything_back():
    budget = Budget(128 * MIB)
    pool, lowest = Reservations(budget), budget.free

    async def build(steps):
        nonlocal lowest
        reservation = Reservation(pool)
        try:
            for step in range(steps):
                await reservation.wait_for(step * MIB)
                lowest = min(lowest, budget.free)
                await asyncio.sleep(0)
        finally:
            reservation.set_to(0)

    builds = [asyncio.create_task(build(n % 40)) for n in range(200)]
    for cancelled in builds[::7]:
        await asyncio.sleep(0)
        cancelled.cancel()
    outcomes = await asyncio.gather(*builds, return_exceptions=True)
    assert not any(isinstance(outcome, Exception) for outcome in outcomes)
    assert 64 * MIB <= lowest < 96 * MIB
    assert (budget.free, pool.is_short) == (budget.limit, False)
