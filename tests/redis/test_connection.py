import asyncio
import random
import re
import time
from contextlib import asynccontextmanager

import pytest

from framewell_service.errors import CannotStart, Unavailable
from framewell_service.index.connection import connect
from tests.servers import ROOT, Redis, RedisCluster, RedisSentinel, eventually, free_port

ECHO = "return ARGV[1]"
COUNT = "return redis.call('INCR', KEYS[1])"
COUNT_AS_REDIS_6 = """
local reply = redis.pcall('INCR', KEYS[1])
if type(reply) ~= 'table' then return reply end
return redis.error_reply('ERR Error running script (call to f_0): @user_script:1: -' .. reply.err)
"""


@asynccontextmanager
async def connected(url):
    connection = await connect(url)
    try:
        yield connection
    finally:
        await connection.close()


@pytest.fixture(scope="module")
def secure():
    with Redis(secure=True) as server:
        yield server


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster() as servers:
        yield servers


async def test_a_trickle_of_commands_does_not_hold_back_the_first(redis_server):
    """Every turn of the event loop is slow here, and a command joins in every fourth."""
    async with connected(redis_server.url) as redis:
        await redis.run(ECHO, [], [0])
        calls = [asyncio.create_task(redis.run(ECHO, [], [n])) for n in range(2)]
        for turn in range(40):
            time.sleep(0.02)
            if not turn % 4:
                calls.append(asyncio.create_task(redis.run(ECHO, [], [len(calls)])))
            await asyncio.sleep(0)
        assert calls[0].done()
        assert await asyncio.gather(*calls) == [b"%d" % n for n in range(len(calls))]


async def test_cancelled_commands_never_pass_their_replies_to_others(redis_server):
    dice, cancelled = random.Random(7), 0
    async with connected(redis_server.url) as redis:
        while cancelled < 1000:
            words = [dice.randbytes(dice.choice([8, 8, 40_000])) for _ in range(40)]
            calls = [asyncio.create_task(redis.run(ECHO, ["key"], [word])) for word in words]
            for call in dice.sample(calls, 20):
                await asyncio.sleep(0)
                cancelled += call.cancel()
            for word, reply in zip(words, await asyncio.gather(*calls, return_exceptions=True), strict=True):
                assert reply == word or isinstance(reply, asyncio.CancelledError)


async def test_a_dropped_connection_or_forgotten_script_costs_no_error(own_redis):
    async with connected(own_redis.url) as redis:
        assert await redis.run(COUNT, ["n"], []) == 1
        own_redis.ask("SCRIPT", "FLUSH")
        assert await redis.run(COUNT, ["n"], []) == 2
        own_redis.client.client_kill_filter(_type="normal")
        assert await redis.run(COUNT, ["n"], []) == 3


async def test_a_hung_server_gives_an_error_and_its_late_replies_reach_nobody(own_redis):
    async with connected(own_redis.url) as redis:
        own_redis.pause()
        with pytest.raises(Unavailable, match="no answer"):
            await redis.run(ECHO, ["key"], [b"early"])
        own_redis.resume()
        assert await redis.run(ECHO, ["key"], [b"late"]) == b"late"


async def test_a_subscription_outlives_a_restart(own_redis):
    heard = []
    async with connected(own_redis.url) as redis:
        stop = redis.subscribe("news", heard.append)
        await eventually(lambda: own_redis.client.publish("news", b"one") and b"one" in heard)
        own_redis.kill()
        own_redis.start()
        await eventually(lambda: own_redis.client.publish("news", b"two") and b"two" in heard)
        stop()
        await eventually(lambda: not own_redis.client.publish("news", b"three"))


async def test_a_subscription_leaves_a_connection_that_has_gone_silent(own_redis):
    def subscribers():
        return {client["id"] for client in own_redis.client.client_list(_type="pubsub")}

    async with connected(own_redis.url) as redis:
        redis.subscribe("news", print)
        await eventually(subscribers)
        first = subscribers()
        own_redis.ask("CLIENT", "PAUSE", 6000)
        await asyncio.to_thread(own_redis.client.ping)
        await eventually(lambda: subscribers() - first, "a new subscription")


async def test_any_number_of_calls_and_subscriptions_take_two_connections(own_redis):
    before = own_redis.client.info("stats")["total_connections_received"]
    async with connected(own_redis.url) as redis:
        for number in range(200):
            redis.subscribe(f"news {number}", print)
        await asyncio.gather(*(redis.run(COUNT, ["n"], []) for _ in range(2000)))
        await eventually(lambda: len(own_redis.client.pubsub_channels()) == 200)
    assert own_redis.client.info("stats")["total_connections_received"] == before + 2


async def test_sentinels_that_hang_or_die_are_passed_over_and_a_wrong_name_is_explained():
    with RedisSentinel() as group:
        with pytest.raises(CannotStart, match="knows no master named 'framesx'"):
            await connect(f"{group.url}x")
        group.sentinels[0].pause()
        async with connected(group.url) as redis:
            assert await redis.run(COUNT, ["n"], []) == 1
            # With no sentinel at all, a lost connection leads back to the same primary.
            primary = group.nodes[0].client
            for sentinel in group.sentinels:
                sentinel.kill()
            primary.client_kill_filter(_type="normal")
            assert await redis.run(COUNT, ["n"], []) == 2


async def test_the_documented_acl_is_enough_for_a_cluster_and_less_is_explained(cluster):
    [rule] = re.findall(r"^ *(ACL SETUSER .*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)
    url, heard = cluster.url.replace("//", "//framewell:PASSWORD@"), []
    for node in cluster.nodes:
        node.ask(*rule.split())
    with pytest.raises(CannotStart, match="Allow this user"):
        await connect(url)
    for node in cluster.nodes:
        node.ask(*rule.split(), "+cluster|slots", "+asking")
    async with connected(url) as redis:
        redis.subscribe("framewell:news", heard.append)
        await eventually(lambda: cluster.nodes[0].client.publish("framewell:news", b"one") >= 0 and heard)
    cluster.nodes[2].ask("ACL", "SETUSER", "framewell", "-evalsha")
    with pytest.raises(CannotStart, match="Allow this user"):
        await connect(url)


async def test_keys_are_followed_while_their_slot_moves_and_after(cluster):
    source = cluster.owner("{a}")
    target = next(node for node in cluster.nodes if node is not source)
    slot = source.ask("CLUSTER", "KEYSLOT", "{a}")
    source_id, target_id = (node.ask("CLUSTER", "MYID").decode() for node in (source, target))
    async with connected(cluster.url) as redis:
        assert await redis.run(COUNT, ["{a}"], []) == 1
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        source.ask("MIGRATE", "127.0.0.1", target.port, "{a}", 0, 20_000)
        assert await redis.run(COUNT, ["{a}"], []) == 2
        for node in (target, source):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert await redis.run(COUNT, ["{a}"], []) == 3
    assert target.client.get("{a}") == b"3"


@pytest.mark.parametrize("count", [COUNT, COUNT_AS_REDIS_6], ids=["plain", "wrapped"])
async def test_a_primary_that_is_demoted_but_alive_is_left(count):
    with RedisSentinel() as group:
        async with connected(group.url) as redis:
            await redis.run(COUNT, ["n"], [])
            old, new = group.nodes
            await asyncio.to_thread(group.failover, planned=True)
            old.client.replicaof("127.0.0.1", new.port)
            await redis.run(count, ["after"], [])
            assert new.client.get("after") == b"1"


async def test_a_client_certificate_is_presented(secure):
    tls = secure.certificates
    secure.client.config_set("tls-auth-clients", "yes")
    try:
        with pytest.raises(CannotStart):
            await connect(secure.url)
        async with connected(f"{secure.url}&ssl_certfile={tls.cert}&ssl_keyfile={tls.key}") as redis:
            assert await redis.run(ECHO, ["key"], [b"in"]) == b"in"
    finally:
        secure.client.config_set("tls-auth-clients", "no")


async def test_each_mistake_in_reaching_redis_has_its_cure(secure, cluster, redis_server):
    address, trust = f"127.0.0.1:{secure.port}", f"?ssl_ca_certs={secure.certificates.ca}"
    for url, cure in {
        f"redis://127.0.0.1:{free_port()}": "that Redis is running",
        f"redis://{address}": "needs TLS",
        f"rediss://{address}": "ssl_ca_certs=FILE",
        f"rediss://{address}{trust}": "user and password",
        f"rediss://:hunter2@{address}{trust}": "user and password",
        cluster.nodes[0].url: "Use a redis\\+cluster://",
        f"redis+cluster://127.0.0.1:{redis_server.port}": "cluster support disabled",
    }.items():
        with pytest.raises(CannotStart, match=cure) as refusal:
            await connect(url)
        assert "hunter2" not in str(refusal.value)
