"""Storing files that are neither movies nor stills, one after the other, as frames of the tree's own flow."""

from collections.abc import Callable, Iterable

from xxhash import xxh64

from framewell import Flow, TimeRange, Timestamp, Writer
from framewell.model.buffers import MIB
from framewell.model.crc import crc32c
from framewell.model.time import MAX_NS

_MAX_HELD = 64 * MIB


def lean_writer(flow: Flow) -> Writer:
    """It holds less than a plain writer, since several work side by side."""
    return Writer(flow._service, flow._path, flow._packed, None, None, max_held=_MAX_HELD)


class _Differs(Exception):
    pass


class PlainFiles:
    """For one thread. `start` is the time after the last bytes that the index knows."""

    def __init__(self, tree: Flow, start: int) -> None:
        self.writer = lean_writer(tree)
        self._at = start
        # Files come in the same order each time, so what a killed run left is where this one would put it.
        left = tree.frames(TimeRange.from_ns(start, MAX_NS))
        self._left = {info.timestamp.ns: (info.size, info.crc32c) for info in left}
        self._left_end = max((at + size for at, (size, _) in self._left.items()), default=start)

    def add(self, read: Callable[[], Iterable[bytes]]) -> tuple[int, str]:
        """Returns the time of the file's first byte, and its hash. It is durable once `writer` is flushed."""
        try:
            return self._write(read())
        except _Differs:
            self._at = self._left_end
            return self._write(read())

    def _write(self, chunks: Iterable[bytes]) -> tuple[int, str]:
        start, hashed = self._at, xxh64()
        for chunk in chunks:
            hashed.update(chunk)
            if self._at >= self._left_end:
                self.writer.write(Timestamp.from_ns(self._at), chunk, duration=Timestamp.from_ns(len(chunk)))
            elif self._left.get(self._at) != (len(chunk), crc32c(chunk)):
                raise _Differs
            self._at += len(chunk)
        return start, hashed.hexdigest()
