"""Reading a tree's files back from the store, each checked against the hash that was taken on its way in."""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from framewell import Flow, Frame, FramewellError, Gone, Reader, TimeRange
from framewell.files.original import checked, read_original
from framewell.files.workers import Workers, by_size, stops_everything
from framewell.model.buffers import MIB
from framewell.trees.index import Entry

# Neighbouring small files are read with one request.
_BATCH_FILES, _BATCH_BYTES = 250, 16 * MIB

Take = Callable[[Entry, Iterator[memoryview]], object]


def read_files(tree: Flow, entries: Iterable[Entry], take: Take, workers: Workers) -> dict[bytes, str]:
    """Give each file's bytes to `take`, side by side. Returns the paths that failed, with the reason."""
    failed: dict[bytes, str] = {}

    def read_batch(batch: list[Entry]) -> None:
        frames = _Frames(tree, batch[-1])
        for entry in batch:
            try:
                if not entry.xxh64:
                    raise ValueError("It was ingested with --no-original, so only its frames are stored.")
                if entry.kind == "movie":
                    chunks = read_original(tree._service, entry.flow, entry.size)
                else:
                    chunks = frames.of(entry)
                take(entry, checked(chunks, entry.xxh64, os.fsdecode(entry.path)))
            except (FramewellError, OSError, ValueError) as error:
                if stops_everything(error) or getattr(error, "errno", None) == errno.ENOSPC:
                    raise
                failed[entry.path] = getattr(error, "strerror", None) or str(error)
                frames.close()
        frames.close()

    workers.run(by_size(read_batch, _batches(entries)))
    return failed


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[list[Entry], int]]:
    """Each with its size."""
    by_flow: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_flow[entry.flow].append(entry)
    for some in by_flow.values():
        batch, size = list[Entry](), 0
        for entry in sorted(some, key=lambda entry: (entry.at, entry.size)):
            # What lies between two files, such as a version that was replaced, is read too.
            span = (
                entry.at + entry.size - batch[0].at if batch and entry.kind == "bytes" else size + entry.size
            )
            if batch and (len(batch) == _BATCH_FILES or span > _BATCH_BYTES):
                yield batch, size
                batch, size = [], 0
            batch.append(entry)
            size += entry.size
        yield batch, size


def _end_of(entry: Entry) -> int:
    return entry.at + (entry.size if entry.kind == "bytes" else 1)


class _Frames:
    """One read of a flow up to the entry `last`, which begins when the first file needs it."""

    def __init__(self, tree: Flow, last: Entry) -> None:
        self._tree, self._end = tree, _end_of(last)
        self._reader: Reader[Frame] | None = None

    def of(self, entry: Entry) -> Iterator[memoryview]:
        at = entry.at
        while at < _end_of(entry):
            if self._reader is None:
                flow = self._tree.client.flow(entry.flow) if entry.flow else self._tree
                self._reader = flow.read(TimeRange.from_ns(at, self._end))
            frame = next((frame for frame in self._reader if frame.timestamp.ns >= at), None)
            if frame is None or frame.timestamp.ns != at or not frame.data:
                flow_id = entry.flow or self._tree.id
                raise Gone(f"Its bytes have been removed from flow {flow_id}. Undo that, or ingest it again.")
            yield frame.data
            at += len(frame.data)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
            self._reader = None
