"""The service on Redis as it is deployed, through outages and failovers."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.servers import ROOT, Redis, RedisCluster, RedisSentinel, wait_until


class Traffic:
    """Writes and reads frames of several flows. Every answer must be right, or a 503."""

    def __init__(self, service):
        self.http = httpx.Client(base_url=service.url, timeout=30)
        self.flows = [self.http.post("/flows", json={}).json()["id"] for _ in range(6)]
        self.acknowledged = {flow: [] for flow in self.flows}
        self.rounds = 0
        assert self.round()

    def round(self):
        """Whether every request succeeded."""
        self.rounds += 1
        with ThreadPoolExecutor(len(self.flows)) as threads:
            return all(list(threads.map(self._use, self.flows)))

    def _use(self, flow):
        path = f"/flows/{flow}/frames/{self.rounds}:0"
        if not self._answered(self.http.put(path, content=path.encode()), 201):
            return False
        self.acknowledged[flow].append(path)
        reply = self.http.get(path)
        assert not self._answered(reply, 200) or reply.text == path
        return reply.is_success

    def _answered(self, reply, status):
        if reply.status_code == 503:
            assert reply.headers["Retry-After"]
            assert "Redis" in reply.json()["summary"]
            time.sleep(0.1)
            return False
        assert reply.status_code == status, reply.text
        return True

    def during(self, action):
        with ThreadPoolExecutor(1) as thread:
            acting = thread.submit(action)
            wait_until(lambda: self.round() is None or acting.done(), "the fault to end", timeout=200)
            acting.result()

    def recovers(self):
        wait_until(self.round, "every request to succeed")
        wait_until(lambda: self.http.get("/readyz").is_success, "readiness")
        for paths in self.acknowledged.values():
            assert [self.http.get(path).text for path in paths] == paths


def test_a_single_server_with_tls_and_a_password_may_die_hang_or_fill_up(start_service):
    with Redis(secure=True) as redis:
        service = start_service(redis=redis)
        traffic = Traffic(service)
        assert redis.client.dbsize() >= len(traffic.flows)
        for begin, end in [
            (redis.kill, redis.start),
            (redis.pause, redis.resume),
            (
                lambda: redis.client.config_set("maxmemory", 1),
                lambda: redis.client.config_set("maxmemory", 0),
            ),
        ]:
            begin()
            traffic.round()
            assert traffic.http.get("/healthz").status_code == 200
            end()
            traffic.recovers()
        redis.kill()
        assert traffic.http.get("/readyz").status_code == 503
        assert "Redis is unavailable (127.0.0.1:" in service.log
        assert "s3cret" not in service.log
        assert "Traceback" not in service.log


def test_sentinel_with_tls_and_passwords_fails_over(start_service):
    with RedisSentinel(secure=True) as group:
        traffic = Traffic(start_service(redis=group))
        traffic.during(group.failover)
        group.primary.flush()
        group.sentinels[1].kill()
        traffic.recovers()
        assert group.primary is group.nodes[1]
        assert group.primary.client.dbsize() >= len(traffic.flows)


def test_a_cluster_with_tls_and_a_password_fails_over(start_service):
    with RedisCluster(secure=True, replicas=True) as cluster:
        traffic = Traffic(start_service(redis=cluster))
        key = next(key for node in cluster.nodes[:3] if (key := node.client.randomkey())).decode()
        traffic.during(lambda: cluster.failover(key))
        traffic.recovers()
        cluster.flush()
        traffic.recovers()


def test_the_documented_acl_is_enough(start_service, own_redis):
    [rule] = re.findall(r"^ *(ACL SETUSER .*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)
    own_redis.ask(*rule.split())
    traffic = Traffic(start_service(redis=f"redis://framewell:PASSWORD@127.0.0.1:{own_redis.port}/1"))
    flow = f"/flows/{traffic.flows[0]}"
    with traffic.http.stream("GET", f"{flow}/stream?follow=true"):
        wait_until(own_redis.client.pubsub_channels, "the follower to subscribe")
        own_redis.flush()
        traffic.recovers()
    assert traffic.http.delete(f"{flow}/frames?timerange=_").status_code == 204
    assert traffic.http.delete(flow).is_success
    assert {refused["object"] for refused in own_redis.client.acl_log()} <= {"client|setinfo", "client"}


def test_every_script_names_the_keys_that_it_touches(start_service, own_redis):
    with own_redis.client.monitor() as monitor:
        traffic = Traffic(start_service(redis=own_redis))
        own_redis.flush()
        traffic.recovers()
        assert traffic.http.delete(f"/flows/{traffic.flows[0]}").is_success
        own_redis.client.echo("end")
        named, touched = [], 0
        while (seen := monitor.next_command())["command"] != "ECHO end":
            command = seen["command"]
            if command.startswith("EVAL"):
                keys = re.search(r" ([1-9]\d*) (framewell:.*)", command)
                assert keys, f"A script names no key: {command}"
                named = keys[2].split()[: int(keys[1])]
            elif seen["client_type"] == "lua" and (key := re.match(r"\w+ (framewell:\S+)", command)):
                assert key[1] in named, command
                touched += 1
    assert touched


def test_requests_for_one_flow_do_not_each_wait_out_a_hung_redis_in_turn(start_service, own_redis):
    service = start_service(redis=own_redis)
    url = f"{service.url}{service.new_flow()}/frames"
    own_redis.pause()
    # In turn, the last of these would wait for 45 s.
    with httpx.Client(timeout=20) as http, ThreadPoolExecutor(30) as threads:
        assert {reply.status_code for reply in threads.map(http.get, [url] * 30)} == {503}
    own_redis.resume()
    wait_until(lambda: httpx.get(url).is_success, "an answer")
