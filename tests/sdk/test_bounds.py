"""However much is asked of a client at once, its threads and sockets are bounded, and its loop runs."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from framewell import AsyncClient, Client, FrameNotFound
from framewell.transport.http import Connections
from tests.sdk.frames import contents, fill, payload, payloads

# In a process of its own, so that every thread and socket is the client's. None is missed: all are counted
# as they are made.
CROWD = """
import asyncio, json, socket, sys, threading
from framewell import AsyncClient

made = {"threads": [], "sockets": []}

def count_calls(kind, method, calls):
    real = getattr(kind, method)
    setattr(kind, method, lambda *arguments: (calls.append(1), real(*arguments))[1])

async def main(url, transfer, flow_id, count):
    flow = await AsyncClient(url, transfer=transfer, hedge=False).flow(flow_id)
    frames = await asyncio.gather(*(flow.get(flow.timestamp_of(n % 20)) for n in range(int(count))))
    right = all(frame.timestamp == flow.timestamp_of(n % 20) for n, frame in enumerate(frames))
    print(json.dumps({"right": right, **{name: len(seen) for name, seen in made.items()}}))

count_calls(threading.Thread, "start", made["threads"])
count_calls(socket.socket, "connect", made["sockets"])
asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize(("transfer", "count"), [("auto", 2000), ("direct", 500)])
def test_a_crowd_of_gets_takes_at_most_100_threads_and_100_sockets(any_service, transfer, count):
    flow = fill(Client(any_service.url).create_flow(rate=25), range(20))
    command = [sys.executable, "-c", CROWD, any_service.url, transfer, flow.id, str(count)]
    counted = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert counted["right"]
    assert 1 < counted["threads"] <= 100
    assert 1 < counted["sockets"] <= 100


def test_a_crowd_of_the_users_threads_shares_the_same_few_sockets(relay, flow):
    fill(flow, [0])
    relayed, together = Client(relay.url).flow(flow.id), threading.Barrier(200)

    def get(_):
        together.wait()
        return relayed.get("0:0")

    with ThreadPoolExecutor(200) as pool:
        assert contents(pool.map(get, range(200))) == 200 * [payload(0)]
    assert relay.connections <= 96


async def test_waiting_followers_starve_no_other_call(service, flow):
    followed = await AsyncClient(service.url).flow(flow.id)
    followers = await asyncio.gather(*(followed.follow() for _ in range(110)))
    waiting = [asyncio.ensure_future(anext(follower)) for follower in followers]
    with pytest.raises(FrameNotFound):
        await followed.get("0:0")
    await followed.put("0:0", b"a")
    assert contents(await asyncio.gather(*waiting)) == 110 * [b"a"]
    for follower in followers:
        await follower.aclose()


def test_half_read_iterators_block_nothing_and_hold_few_sockets(relay, flow):
    fill(flow, range(40), 4000)
    relayed = Client(relay.url).flow(flow.id)
    readers = [relayed.read() for _ in range(110)]
    assert contents(map(next, readers)) == 110 * [payload(0, 4000)]
    assert relay.connections < 50
    decoding = [relayed.read(decodable=True) for _ in range(110)]
    assert contents(map(next, decoding)) == 110 * [payload(0, 4000)]
    assert relayed.get("0:0").data == payload(0, 4000)
    assert all(contents(reader) == payloads(range(1, 40), 4000) for reader in readers + decoding)
    relay.reset()
    assert len(list(relayed.read())) == 40
    assert relay.count("/stream") == 1


async def test_a_flows_rate_is_known_without_a_request(relay, flow):
    flow.update(tags={})  # now only the service knows the rate
    client = AsyncClient(relay.url)
    opened, [listed] = await client.flow(flow.id), await client.flows(source_id=flow.metadata["source_id"])
    edited = await client.flow(flow.id)
    await edited.set_tag("scene", "12")
    relay.reset()
    for found in opened, listed, edited:
        assert (found.rate, str(found.timestamp_of(25)), found.number_of("2:0")) == (25, "1:0", 50)
    assert relay.requests == []


async def test_follow_returns_before_it_connects_and_misses_no_later_write(service, flow, monkeypatch):
    followed, returned, send = (
        await AsyncClient(service.url).flow(flow.id),
        threading.Event(),
        Connections.send,
    )
    late = []

    def slow_to_follow(self, method, url, *arguments, **options):
        if "follow=true" in url:
            late.append(not returned.wait(1))
            written.wait(0.2)  # a write that was not held back would land now
        return send(self, method, url, *arguments, **options)

    written = threading.Event()
    monkeypatch.setattr(Connections, "send", slow_to_follow)
    frames = followed.follow()
    returned.set()
    flow.put("0:0", b"first")  # by another client
    written.set()
    async with frames:
        flow.put("1:0", b"second")
        assert ((await anext(frames)).data, late) == (b"first", [False])
