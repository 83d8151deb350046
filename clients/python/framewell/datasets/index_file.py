"""The index on local disk. One process of a host downloads it, and all map the same file."""

import logging
import mmap
import os
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from framewell import Client, Conflict, Damaged, Flow, FlowNotFound, Snapshot
from framewell.datasets.index import Track, top_level
from framewell.datasets.locking import locked
from framewell.media import index_format
from framewell.media._messages import received
from framewell.media.index_format import MOST_FLOWS, VERSION, Block, Head, Parts
from framewell.media.muxing import wire
from framewell.model.buffers import MIB
from framewell.model.crc import crc32c
from framewell.model.errors import refusal
from framewell.transport.service import Params, Service, escape
from framewell.transport.workers import spawn

_PARTS_AT_ONCE = 4
_UNUSED_SECONDS = 7 * 86400
_logger = logging.getLogger("framewell")


class _Part(NamedTuple):
    file: IO[bytes]
    heads: list[Head]
    parts: int


@dataclass(frozen=True)
class IndexSource:
    """All that another process needs to open the same index."""

    client: Client
    name: str
    snapshot_id: str = ""
    flow_ids: bytes = b""
    """Compressed, so that a data set pickles small."""

    @staticmethod
    def of(flows: Snapshot | Flow | Iterable[Flow]) -> "IndexSource":
        """Flows that may change are indexed now, and their index is named by its contents."""
        if isinstance(flows, Snapshot):
            return IndexSource(flows.client, xxh3_128_hexdigest(flows.id.encode()), flows.id)
        listed = list(flows) if isinstance(flows, Iterable) else [flows]
        if not all(isinstance(flow, Flow) for flow in listed):
            raise TypeError(
                'Give a snapshot, such as client.snapshot("v1"), or a list of flows, of a `Client`.'
            )
        if len({flow.client.url for flow in listed}) != 1:
            raise ValueError("Give one or more flows, all of one service.")
        ids = list(dict.fromkeys(flow.id for flow in listed))
        name = _save(_parts_of_flows(listed[0]._service, ids))
        return IndexSource(listed[0].client, name, "", zlib.compress(",".join(ids).encode()))

    def open(self) -> list[Track]:
        """The flows that are no track of another, in order."""
        if (tracks := _load(self.name)) is None:
            with locked(_path(self.name).with_suffix(".lock")):
                if (tracks := _load(self.name)) is None:
                    self._download()
                    tracks = _load(self.name)
        if tracks is None:
            raise Damaged(f"{_path(self.name)} is not what was just written there. Check that disk.")
        return top_level(tracks)

    def _download(self) -> None:
        service = self.client._service
        if self.snapshot_id:
            _save(_parts_of_snapshot(service, self.snapshot_id), self.name)
        elif _save(_parts_of_flows(service, zlib.decompress(self.flow_ids).decode().split(","))) != self.name:
            raise Conflict(
                "The flows have changed since this data set was made, so its samples would be others here. "
                "Make it from a snapshot."
            )


def _path(name: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "framewell" / "indexes"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        cure = "Set XDG_CACHE_HOME to a folder that can be written to"
        raise OSError(
            error.errno, f"A data set's index cannot be kept ({error.strerror}). {cure}", folder
        ) from None
    return folder / f"{name}-{VERSION}.index"


def _load(name: str) -> list[Track] | None:
    """None if the file is absent or damaged. The blocks stay packed, in pages that processes share."""
    try:
        with _path(name).open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (FileNotFoundError, ValueError):
        return None
    with suppress(OSError):
        os.utime(_path(name))
    flows: list[tuple[Head, list[Block]]] = []
    at = 0
    while at + wire.PREFIX.size <= len(data):
        size, crc = wire.PREFIX.unpack_from(data, at)
        at += wire.PREFIX.size + size
        if not size:
            return [Track(*flow) for flow in flows] if at == len(data) else None
        if at > len(data) or crc32c(data[at - size : at]) != crc:
            break
        match index_format.decode(data[at - size : at]):
            case Head() as head:
                flows.append((head, []))
            case Block() as block:
                flows[-1][1].append(block)
    return None


def _save(parts: Iterator[_Part], name: str | None = None) -> str:
    """Returns the name, which is by default a hash of the contents."""
    folder, digest = _path("").parent, xxh3_128()
    for old in folder.iterdir():
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                old.unlink()
    descriptor, unfinished = tempfile.mkstemp(".unfinished", dir=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            for part in parts:
                with part.file:
                    part.file.seek(0)
                    while chunk := part.file.read(MIB):
                        digest.update(chunk)
                        file.write(chunk)
            file.write(wire.encode(None))
        Path(unfinished).replace(_path(name := name or digest.hexdigest()))
    finally:
        Path(unfinished).unlink(missing_ok=True)
    return name


def _parts_of_snapshot(service: Service, snapshot_id: str) -> Iterator[_Part]:
    path = f"/snapshots/{escape(snapshot_id)}/frame-index"
    yield (first := _fetch(service, path, {"part": 0}))
    yield from _fetch_all(service, path, [{"part": part} for part in range(1, first.parts)])


def _parts_of_flows(service: Service, ids: list[str]) -> Iterator[_Part]:
    """These flows, then their tracks, and so on."""
    asked, wanted = set[str](), ids
    while wanted:
        asked.update(wanted)
        queries = [
            {"flows": ",".join(wanted[at : at + MOST_FLOWS])} for at in range(0, len(wanted), MOST_FLOWS)
        ]
        heads: dict[str, Head] = {}
        for part in _fetch_all(service, "/frame-index", queries):
            heads |= {head.id: head for head in part.heads}
            yield part
        for missing in (id for id in wanted if id not in heads):
            if wanted is ids:
                raise FlowNotFound(
                    f"There is no flow {missing} any more. Leave it out, or use a snapshot.", 404
                )
            _logger.warning("Track %s is missing, and is left out.", missing)
        asked.update(heads)
        wanted = list({id: 0 for head in heads.values() for _, id in head.members if id not in asked})


def _fetch_all(service: Service, path: str, queries: Iterable[Params]) -> Iterator[_Part]:
    coming: deque[Future[_Part]] = deque()
    for query in queries:
        coming.append(spawn(_fetch, service, path, query))
        if len(coming) == _PARTS_AT_ONCE:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()


def _fetch(service: Service, path: str, query: Params) -> _Part:
    headers: dict[str, str] = {}

    def attempt() -> _Part:
        file, heads, parts = tempfile.SpooledTemporaryFile(8 * MIB, dir=str(_path("").parent)), [], 0  # noqa: SIM115
        with service.open("GET", path, query, headers=headers, stream=True) as reply:
            # If this fails, it may be the store's copy that is damaged, and the service then makes another.
            headers["Cache-Control"] = "no-cache"
            for data in received(reply):
                match message := index_format.decode(data):
                    case wire.Failure():
                        raise refusal(message.status, message.kind, message.summary)
                    case Parts():
                        parts = parts or message.count
                        continue
                    case Head():
                        heads.append(message)
                file.write(wire.PREFIX.pack(len(data), crc32c(data)))
                file.write(data)
        return _Part(file, heads, parts)

    return service.retrying(attempt)
