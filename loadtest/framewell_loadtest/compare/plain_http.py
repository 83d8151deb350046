"""Plain HTTP clients that cost so little that the server sets the pace."""

import http.client
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from framewell.model.crc import crc32c
from framewell_loadtest.compare.row import in_threads
from framewell_loadtest.compare.sides import expect

T = TypeVar("T")


class Connection:
    def __init__(self, url: str) -> None:
        self._http = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
        self._buffer = memoryview(bytearray(1 << 20))

    def close(self) -> None:
        self._http.close()

    def put(self, path: str, pieces: Iterable[memoryview], size: int, method: str = "PUT") -> None:
        self._http.request(method, path, pieces, {"Content-Length": str(size)})
        self._reply().read()

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Iterator[memoryview]:
        """The body, in pieces that last until the next."""
        reply = self.open(path, headers)
        while size := reply.readinto(self._buffer):
            yield self._buffer[:size]

    def open(self, path: str, headers: Mapping[str, str] | None = None) -> http.client.HTTPResponse:
        self._http.request("GET", path, headers=headers or {})
        return self._reply()

    def _reply(self) -> http.client.HTTPResponse:
        reply = self._http.getresponse()
        if reply.status >= 300:
            raise OSError(f"The server answered {reply.status}: {reply.read(300).decode(errors='replace')}")
        return reply


def _in_lanes(url: str, items: Sequence[T], threads: int, move: Callable[[Connection, T], None]) -> None:
    """Each thread has one connection, and its share of the items."""

    def lane(first: int) -> None:
        with closing(Connection(url)) as connection:
            for item in items[first::threads]:
                move(connection, item)

    in_threads(threads, lane, range(threads))


def get_all(url: str, paths: Sequence[str], size: int, threads: int) -> None:
    def get(connection: Connection, path: str) -> None:
        expect(sum(map(len, connection.get(path))), size, "bytes")

    _in_lanes(url, paths, threads, get)


class Checked(NamedTuple):
    path: str
    offset: int
    crc: int


def get_checked(url: str, ranges: Sequence[Checked], size: int, threads: int) -> None:
    def get(connection: Connection, wanted: Checked) -> None:
        path, offset, expected = wanted
        crc = 0
        for piece in connection.get(path, {"Range": f"bytes={offset}-{offset + size - 1}"}):
            crc = crc32c(piece, crc)
        expect(crc, expected, "as the CRC")

    _in_lanes(url, ranges, threads, get)


def put_all(url: str, frames: Sequence[tuple[str, memoryview]], threads: int) -> None:
    def put(connection: Connection, frame: tuple[str, memoryview]) -> None:
        path, data = frame
        connection.put(path, [data], len(data))

    _in_lanes(url, frames, threads, put)


def store_requests(connection: Connection) -> int:
    """By the service's own count, so far."""
    lines = b"".join(map(bytes, connection.get("/metrics"))).splitlines()
    return sum(
        round(float(line.split()[-1])) for line in lines if line.startswith(b"framewell_store_requests")
    )
