"""The shorter way for a plain GET or PUT of a small frame gives just what the ordinary way gives."""

import os
import re
import signal
import sys
from http.client import HTTPResponse
from pathlib import Path

import httpx
import pytest

from tests.api.remote import TICK, RemoteFlow, http, ok, refused
from tests.servers import Service, wait_until

MARKING = [sys.executable, "-m", "tests.api.marking_shortcuts"]
ORDINARY = {"x-not-plain": "1"}
TOKENS = "all:read+write+delete:all reader:read:reader writer:write:writer news:read+write@news:news"


@pytest.fixture(scope="module")
def marking():
    with Service(command=MARKING) as running:
        yield running


@pytest.fixture
def flow(marking):
    made = RemoteFlow.create(marking, rate="30000/1001")
    ok(made.put(0, b"first frame"), 201)
    return made


def by_shortcut(request):
    """A read takes it only once the process has seen the flow quiet for a moment."""
    return wait_until(lambda: "short" in (reply := request()).headers and reply, "the shortcut")


def seen(reply, *varying):
    left_out = ("date", "short", *varying)
    return reply.status_code, {name: value for name, value in reply.headers.items() if name not in left_out}


@pytest.mark.parametrize("time", [0, 5_000_000])
def test_a_read_is_the_same_either_way(flow, time):
    short, ordinary = by_shortcut(lambda: flow.get(time)), flow.get(time, ORDINARY)
    assert "short" not in ordinary.headers
    assert (seen(short), short.content) == (seen(ordinary), b"first frame")


@pytest.mark.parametrize(
    ("data", "query", "status"),
    [
        (b"first frame", {}, 200),
        (b"a rival", {}, 409),
        (b"x", {"duration": "-1:0"}, 400),
        (b"x", {"dts": "x"}, 400),
    ],
)
def test_a_repeat_or_a_refusal_is_the_same_either_way(flow, data, query, status):
    short, ordinary = by_shortcut(lambda: flow.put(0, data, **query)), flow.put(0, data, ORDINARY, **query)
    assert seen(ok(short, status), "content-length") == seen(ordinary, "content-length")
    assert short.json() | {"time": 0} == ordinary.json() | {"time": 0}


def test_a_time_just_before_a_grid_point_gets_the_next_frame(flow):
    ok(flow.put(33_366_666, b"second frame"), 201)
    by_shortcut(lambda: flow.get(0))
    assert flow.get(33_000_000).content == b"second frame"


def test_damage_is_never_sent(flow):
    name = flow.listing()[0]["object_id"]
    by_shortcut(lambda: flow.get(0))
    (file,) = Path(flow.service.store.url).glob(f"*/*.object.{name}")
    file.write_bytes(file.read_bytes().replace(b"first", b"wrong"))
    refused(flow.get(0), 500, "Damaged")


def test_another_instances_delete_shows_at_once(flow, start_service):
    other = flow.via(start_service(flow.service.store))  # Its own Redis, so only the store can tell.
    by_shortcut(lambda: flow.get(0))
    ok(other.delete("_"), 204)
    refused(flow.get(0), 404, "FrameNotFound")


def test_pipelined_requests_are_answered_in_order(flow):
    by_shortcut(lambda: flow.get(0))
    start = f"/flows/{flow.id}/frames"
    requests = [
        f"PUT {start}/1:0 HTTP/1.1\r\nContent-Length: 3\r\n\r\nnew",
        f"GET {start}/1:0 HTTP/1.1\r\nRange: bytes=1-\r\n\r\n",
        f"GET {start}/0:0 HTTP/1.1\r\n\r\n",
        f"GET {start}/9:0 HTTP/1.1\r\nConnection: close\r\n\r\n",
    ]
    with flow.begin("GET", "/frames/0:0", body="".join(requests).encode()) as connection:
        replies = connection.makefile("rb").read()
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"201", b"206", b"200", b"404"]


@pytest.mark.parametrize("size", [300_000, 512 << 10])
def test_frames_too_large_for_one_read_of_the_socket_take_it_one_after_another(flow, size):
    frames = [os.urandom(size) for _ in range(3)]
    start = f"PUT /flows/{flow.id}/frames".encode()
    requests = [b"%s/%d:0 HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (start, n + 1, size) for n in range(3)]
    with flow.service.connect() as connection:
        connection.sendall(b"".join(map(bytes.__add__, requests, frames)))
        connection.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        replies = connection.makefile("rb").read()
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"201", b"201", b"201", b"200"]
    assert b"short: 1" in replies  # One that is under way at the check for stalls goes the ordinary way.
    assert [frame.data for frame in flow.read()][1:] == frames


def test_requests_are_counted(flow):
    def counted():
        text = http().get(f"{flow.service.url}/metrics").text
        lines = [
            line
            for line in text.splitlines()
            if line.startswith("http_server_request_duration_seconds_count")
        ]
        return sum(float(line.split()[-1]) for line in lines if '"PUT"' in line and '"409"' in line)

    before = counted()
    by_shortcut(lambda: flow.put(0, b"a rival"))
    wait_until(lambda: counted() > before, "the metric")


def test_tokens_and_classes_hold_there_too(start_service):
    service = start_service(command=MARKING, env={"FRAMEWELL_TOKENS": TOKENS})

    def ask(token, method, path, **options):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return http().request(method, service.url + path, headers=headers, **options)

    frames = {}
    for maker in ("all", "news"):
        frames[maker] = f"/flows/{ok(ask(maker, 'POST', '/flows', json={}), 201).json()['id']}/frames/0:0"
        ok(ask(maker, "PUT", frames[maker], content=b"x"), 201)
        ok(by_shortcut(lambda maker=maker: ask(maker, "GET", frames[maker])))
    ok(by_shortcut(lambda: ask("reader", "GET", frames["all"])))
    for token, method, status in [
        (None, "GET", 401),
        ("unknown", "PUT", 401),
        ("writer", "GET", 403),
        ("reader", "PUT", 403),
        ("news", "GET", 404),
        ("news", "PUT", 404),
    ]:
        refused(ask(token, method, frames["all"], content=b"x" if method == "PUT" else None), status)
    # A token in the URL wins over Basic credentials.
    in_url = f"{service.url}{frames['all']}?access_token=reader"
    refused(http().put(in_url, content=b"x", auth=("", "all")), 403)


def test_a_put_under_way_outlives_the_start_of_a_shutdown(start_service):
    flow = RemoteFlow.create(start_service(command=MARKING))
    with flow.begin("PUT", "/frames/0:0", ["Content-Length: 4"], b"ha") as connection:
        ok(flow.put(TICK, b"on another connection"), 201)
        os.kill(flow.service.pid, signal.SIGTERM)
        wait_until(lambda: is_refusing(flow), "the port to close")
        connection.sendall(b"lf")
        (reply := HTTPResponse(connection)).begin()
        assert reply.status == 201
    wait_until(lambda: not flow.service.process.running, "the service to end")


def is_refusing(flow):
    try:
        httpx.get(f"{flow.service.url}/healthz", trust_env=False)
    except httpx.TransportError:
        return True
    return False
