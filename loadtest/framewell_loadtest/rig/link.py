"""A shaped link to a server, and its controls."""

import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import msgspec

from framewell.model.units import parse_duration, parse_size
from framewell_loadtest.rig import shaper
from framewell_loadtest.rig.process import CannotRun
from framewell_loadtest.rig.shaper import Shape, Traffic

S3_LIKE = Shape(latency=0.03, bandwidth=50 * 2**20)


def parse_link(text: str) -> Shape:
    """`s3`, or a delay for each request and the bytes a second of each connection: `30ms,50MiB`."""
    if text.lower() == "s3":
        return S3_LIKE
    delay, comma, speed = text.partition(",")
    if not comma or not (bandwidth := parse_size(speed.strip().removesuffix("/s"))):
        raise ValueError(f"{text!r} is not a link. Write s3, or a delay and a speed such as 30ms,50MiB.")
    return Shape(parse_duration(delay), bandwidth)


class Link:
    def __init__(self, upstream: str, shape: Shape) -> None:
        if not hasattr(os, "splice"):
            raise CannotRun("A shaped link needs Linux.")
        server = urlsplit(upstream)
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            arguments = map(str, (listener.fileno(), server.hostname, server.port))
            self._shaper = subprocess.Popen(
                [sys.executable, "-P", shaper.__file__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                bufsize=0,
            )
        self.reshape(shape)

    def reshape(self, shape: Shape) -> None:
        """Takes effect at once, on open connections too."""
        self._ask(shape)

    def traffic(self) -> Traffic:
        return self._ask(None)

    def _ask(self, shape: Shape | None) -> Traffic:
        assert self._shaper.stdin and self._shaper.stdout
        self._shaper.stdin.write(msgspec.json.encode(shape) + b"\n")
        return msgspec.json.decode(self._shaper.stdout.readline(), type=Traffic)

    def close(self) -> None:
        with self._shaper:
            self._shaper.kill()
