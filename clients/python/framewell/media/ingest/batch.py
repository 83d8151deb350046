"""Storing a short file in one request, which costs the store a third of what the usual way does."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from framewell import (
    BadRequest,
    Client,
    Conflict,
    Flow,
    FlowSummary,
    Forbidden,
    NotFound,
    TimeRange,
    TooLarge,
)
from framewell.media.ingest.demux import SHORT_FILE
from framewell.media.ingest.destination import users_tags
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.model import stream_format
from framewell.model.buffers import Chunk
from framewell.model.crc import RunningCrc, crc32c, digest_header
from framewell.model.time import Timestamp
from framewell.writing.upload import NewObject, describe

LARGEST_FILE = SHORT_FILE
_MOST_SEGMENTS, _MOST_FLOWS = 64, 32
_REQUESTS_AT_ONCE = 2
_REFUSALS = (BadRequest, Conflict, Forbidden, NotFound, TooLarge)
_splitting = threading.RLock()


@contextmanager
def turn_to_split(path: Path) -> Iterator[None]:
    """Threads that split files together trade the GIL at every packet, which doubles their work."""
    path.read_bytes()  # into the page cache, so that nobody's turn is spent waiting for a slow disk
    with _splitting:
        yield


@dataclass(eq=False)
class _File:
    flows: list[dict[str, Any]]
    objects: bytes
    made: Future[list[Any]] = field(default_factory=Future)


class Batches:
    """Files that have to wait for a turn go in one request, and so share an entry of the catalogue's."""

    def __init__(self) -> None:
        self._waiting: list[_File] = []
        self._requests = 0
        self._changed = threading.Condition()

    def post(self, client: Client, flows: list[dict[str, Any]], objects: bytes) -> list[Any]:
        """`objects` are those of the flows' segments, end to end."""
        file = _File(flows, objects)
        if group := self._wait_for_turn(file):
            self._send(client, group)
        with suppress(_Shared):
            return file.made.result()
        return _post(client, [file])

    def _wait_for_turn(self, file: _File) -> list[_File]:
        """The files for this thread to send. Empty if another thread has taken `file`."""
        with self._changed:
            self._waiting.append(file)
            self._changed.wait_for(lambda: file not in self._waiting or self._requests < _REQUESTS_AT_ONCE)
            if file not in self._waiting:
                return []
            self._waiting.remove(file)
            group, flows, size = [file], len(file.flows), len(file.objects)
            for other in self._waiting:
                flows, size = flows + len(other.flows), size + len(other.objects)
                if flows > _MOST_FLOWS or size > LARGEST_FILE:
                    break
                group.append(other)
            del self._waiting[: len(group) - 1]
            self._requests += 1
            return group

    def _send(self, client: Client, group: list[_File]) -> None:
        try:
            made = iter(_post(client, group))
            for file in group:
                file.made.set_result(list(islice(made, len(file.flows))))
        except BaseException as error:
            is_shared = len(group) > 1 and isinstance(error, _REFUSALS)
            for file in group:
                file.made.set_exception(_Shared() if is_shared else error)
        finally:
            with self._changed:
                self._requests -= 1
                self._changed.notify_all()


class _Shared(Exception):
    """A request was refused, perhaps for another file's sake."""


def _post(client: Client, files: list[_File]) -> list[Any]:
    line = msgspec.json.encode([flow for file in files for flow in file.flows]) + b"\n"
    body, crc = [line, *(file.objects for file in files)], RunningCrc()
    for piece in body:
        crc.update(piece)
    headers = {"Content-Type": "application/octet-stream", "Content-Digest": digest_header(crc.value)}
    made: list[Any] = client._service.exchange("POST", "/flow-batches", None, body, headers)[0]
    return made


def store_batch(
    client: Client, batches: Batches, deliveries: Sequence[Delivery], tags: Mapping[str, Mapping[str, str]]
) -> dict[Flow, FlowSummary] | None:
    """None if the usual way has to do it: that resumes flows that exist, and says what is wrong."""
    documents: dict[str, dict[str, Any]] = {}
    segments: defaultdict[str, list[Segment]] = defaultdict(list)
    for delivery in deliveries:
        documents |= delivery.documents
        segments[delivery.flow_id].append(delivery.segment)
    if any(id not in segments and "flow_collection" not in document for id, document in documents.items()):
        return None
    if max(map(len, segments.values())) > _MOST_SEGMENTS:
        return None
    pieces: list[Chunk] = []
    batch = [
        {
            "flow": document | {"id": id, "tags": document.get("tags", {}) | users_tags(tags, id)},
            "segments": _inline(segments[id], document.get("container", stream_format.MEDIA_TYPE), pieces),
        }
        for id, document in documents.items()
    ]
    try:
        made = batches.post(client, batch, b"".join(pieces))
    except _REFUSALS:
        return None
    sizes = (sum(len(data) for one in segments[id] for _, data in one.frames) for id in documents)
    return {
        Flow(client, one["flow"]): FlowSummary(one["frames"], size, TimeRange.parse(one["timerange"]))
        for one, size in zip(made, sizes, strict=True)
    }


def _inline(segments: Sequence[Segment], container: str, pieces: list[Chunk]) -> list[dict[str, Any]]:
    """As the route takes them, with their bytes added to `pieces`. Lone frames may share an object."""
    inline, packs = [], list[NewObject]()
    for segment in segments:
        if segment.rows:
            placing = {"timerange": str(segment.timerange), "ts_offset": str(segment.ts_offset)}
            inline.append({"size": segment.size, "frames": segment.rows, **placing})
            pieces += segment.pieces
            continue
        if not (packs and packs[-1].packed):
            packs.append(NewObject.for_frames(container == stream_format.MEDIA_TYPE))
        [(ns, data)] = segment.frames
        row = describe(Timestamp.from_ns(ns), len(data), crc32c(data), segment.duration, True, None)
        packs[-1].add(*row, data)
    for pack in packs:
        pack.finish()
        inline.append({"size": pack.size, "frames": pack.rows})
        pieces += pack.chunks
    return inline
