"""Clients that stop in the middle of a request, and what they cost everyone else."""

import contextlib
import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from framewell.model import stream_format
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_most
from framewell_loadtest.compare.sides import RATE
from framewell_loadtest.footage import Corrupt, Footage
from framewell_loadtest.rig import Rig

_SENT = 12 << 20


def _begin(stack: contextlib.ExitStack, url: str, request: str, length: int | None = None) -> socket.socket:
    where = urlsplit(url)
    connection = stack.enter_context(socket.create_connection((where.hostname, where.port)))
    size = "" if length is None else f"Content-Length: {length}\r\n"
    connection.sendall(f"{request} HTTP/1.1\r\nHost: {where.netloc}\r\n{size}\r\n".encode())
    connection.setblocking(False)
    return connection


def _push(writers: dict[socket.socket, memoryview], seconds: float) -> None:
    """Send each body's start, as far as the service takes it."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for connection, rest in writers.items():
            with contextlib.suppress(OSError):
                writers[connection] = rest[connection.send(rest[: 1 << 20]) :]
        time.sleep(0.01)


def _stalled(on_s3: bool) -> Callable[[Rig, bool], Trial]:
    def prepare(rig: Rig, small: bool) -> Trial:
        service = rig.serve(rig.minio() if on_s3 else rig.folder(), workers=1)
        client, large, little = service.client(transfer="proxy"), Footage(30_000_000), Footage(100_000)
        one = large.record(client.create_flow(rate=RATE), range(2))
        many = little.record(client.create_flow(rate=RATE), range(400))
        target = client.create_flow(rate=RATE)

        def run() -> Measure:
            with contextlib.ExitStack() as stack:
                writers = {}
                for n in range(5 if small else 100):
                    _begin(stack, service.url, f"GET /flows/{one.id}/frames/0:0")
                    _begin(stack, service.url, f"GET /flows/{many.id}/stream")
                    put = _begin(stack, service.url, f"PUT /flows/{target.id}/frames/{n}:0", large.size)
                    writers[put] = large.frame(0)[:_SENT]
                    post = _begin(stack, service.url, f"POST /flows/{target.id}/stream", large.size)
                    header = stream_format.frame_header(
                        500_000, stream_format.KEYFRAME, (1000 + n) * 10**9, 0, 0, 0
                    )
                    writers[post] = memoryview(stream_format.OPENING + header + bytes(499_999))
                _push(writers, 0.3 if small else 6)
                with Stopwatch() as watch:
                    little.check(7, many.get(many.timestamp_of(7)).data)
                    large.check(1, one.get(one.timestamp_of(1)).data)
                    target.put("-1:0", large.frame(0))
                note = f"Another client read 100 KB and 30 MB, and wrote 30 MB, in {watch.seconds:.1f} s."
                return Measure(service.peak_memory() / 1e6, note=note)

        return Trial(run)

    return prepare


def _stalled_json(rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.folder(), workers=1)
    client = service.client()
    flows = [client.create_flow(description="x" * 1_000_000) for _ in range(9)]

    def run() -> Measure:
        with contextlib.ExitStack() as stack:
            writers, body = {}, memoryview(b" " * _SENT)
            for _ in range(5 if small else 200):
                _begin(stack, service.url, "GET /flows")
                writers[_begin(stack, service.url, f"POST /flows/{flows[0].id}/segments", _SENT + 1)] = body
            _push(writers, 0.3 if small else 6)
            with Stopwatch() as watch:
                listed = client.request("GET", "/flows")
            if len(listed) != len(flows):
                raise Corrupt(f"{len(listed)} flows were listed, of {len(flows)}.")
            note = f"Another client read the same page in {watch.seconds:.1f} s."
            return Measure(service.peak_memory() / 1e6, note=note)

    return Trial(run)


ROWS = [
    Row(
        name=f"stalled-{name}",
        group="stalled",
        work=f"Peak memory of a process with 200 stalled readers and 200 stalled writers, {what}",
        baseline="",
        unit="MB",
        target=at_most(500),
        prepare=prepare,
        warm_up=False,
        runs=1,
    )
    for name, what, prepare in (
        ("folder", "on a folder", _stalled(on_s3=False)),
        ("s3", "on S3", _stalled(on_s3=True)),
        ("json", "of 9 MB pages and 12 MB JSON bodies", _stalled_json),
    )
]
