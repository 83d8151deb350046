"""Hosts in network namespaces, and packets that are dropped without a word."""

import signal
import socket
import sys

import pytest

from framewell.transport import pools
from framewell.transport.http import Connections
from tests.faults.network.recovery import back_at
from tests.faults.test_rounds import SEED
from tests.js.node import build_sdk
from tests.servers import ROOT, Process, Service, require, wait_until
from tests.servers.network import Network, require_namespaces
from tests.servers.service import SERVE


def test_promises_hold_and_service_is_back_within_30_seconds_of_the_network(tmp_path):
    require_namespaces()
    for program in ("haproxy", "minio", "node"):
        require(program)
    build_sdk()
    command = [sys.executable, "-m", "tests.faults.network", "--short", "--seed", SEED]
    run = Process(command, tmp_path / "log", cwd=ROOT)
    try:
        assert run.popen.wait(600) == 0, run.log
    finally:
        run.signal(signal.SIGTERM)
    assert "2 faults" in run.log
    assert " 0 objections" in run.log


def test_only_a_steady_run_of_new_successes_is_a_recovery():
    begun_before, lucky, steady = [(9, 11)], [(11, 12), (12, 13)], [(13, 45), (45, 46), (46, 47)]
    assert back_at(begun_before + lucky + steady, since=10) == 45
    assert back_at(begun_before + lucky, since=10) > 1e9


@pytest.fixture
def apart():
    """A network, a service on it, and a client's host."""
    with Network() as network:
        host, client = network.add_host("service"), network.add_host("client")
        env = {"FRAMEWELL_IDLE_TIMEOUT": 2, "FRAMEWELL_ALLOW_ANONYMOUS": "true"}
        with Service(env=env, command=(*host.prefix, *SERVE, "--host", host.address)) as service:
            yield network, service, host, client


def test_both_ends_let_go_of_a_connection_that_has_died_in_silence(apart, monkeypatch):
    network, service, host, client = apart
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(pools, "_UNHEARD_SECONDS", 1)
    connections, path = Connections(timeout=8, limit=1), service.new_flow()

    def status():
        with client.entered(), connections.send("GET", f"{service.url}/healthz", {}) as reply:
            reply.read()
            return reply.status

    with client.entered(), socket.create_connection((host.address, service.port), 60) as follower:
        follower.sendall(f"GET {path}/stream?follow=true HTTP/1.1\r\nHost: {host.address}\r\n\r\n".encode())
        assert follower.recv(12) == b"HTTP/1.1 200"
        assert status() == 200
        followers_end = tuple(map(str, follower.getsockname()))
        with network.forgetting([client], [host]):
            assert status() == 200
            wait_until(
                lambda: followers_end not in [ends[2:] for ends in host.connections()],
                "the service to drop the follower",
                timeout=25,
            )
    connections.close()
