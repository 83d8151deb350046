"""Splitting a file into pieces: the frames that lie in it unchanged, and the literal bytes between them."""

import heapq
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm
from xxhash import xxh64

from framewell import TimeRange, Timestamp
from framewell.media.containers.segment import Sample
from framewell.media.ingest.demux import SHORT_FILE
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.model import original
from framewell.model.buffers import KIB, MIB, Chunk
from framewell.model.crc import crc32c
from framewell.model.original import ORIGINAL_OF, Description, Part, TrackFrame
from framewell.model.pieces import Stored

_SMALLEST = 32
"""Fewer bytes than this take less room as they are than as a piece."""
_PACKET_HEADER = 64
"""How far after the position that FFmpeg gives a packet's bytes may begin, as in MXF and Matroska."""
# Tracks' segments end at different places in the file. So this much waits, to be put in the file's order.
_MOST_WAITING, _MOST_WAITING_BYTES = 100_000, 2048 * MIB
_PART_LITERALS, _PART_PIECES = MIB, 4096
_LONGEST_SKIP = 64 * MIB
_SMALLEST_PROVEN, _SLICE = 64 * KIB, 256 * KIB

_Found = tuple[int, int, int, int, int, int]
"""The offset in the file, the size, the offset in the frame, and the fields of a `TrackFrame`."""


class _HashedFile:
    """Reads anywhere, and hashes the file from end to end, mostly by those same reads."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hash, self._hashed = xxh64(), 0
        self.size = os.fstat(file.fileno()).st_size
        self._holds_all = False
        is_short = self.size <= SHORT_FILE
        self.buffer = bytearray(self.size if is_short else 0)
        self._holds_all = is_short and self.load(0, self.size) == (0, self.size)

    def load(self, offset: int, size: int) -> tuple[int, int]:
        """Have those bytes in `buffer`, as many as there are. Returns where they start and end in it."""
        if self._holds_all:
            return min(offset, self.size), min(offset + size, self.size)
        if offset - self._hashed <= _LONGEST_SKIP:
            self._hash_up_to(offset)
        size = max(min(size, self.size - offset), 0)
        if size > len(self.buffer):
            self.buffer = bytearray(size + size // 4)
        view = memoryview(self.buffer)
        self._file.seek(offset)
        count: int = self._file.readinto(view[:size])  # type: ignore[attr-defined]
        if offset <= self._hashed < offset + count:
            self._hash.update(view[self._hashed - offset : count])
            self._hashed = offset + count
        return 0, count

    def digest(self) -> str:
        self._hash_up_to(self.size)
        return self._hash.hexdigest()

    def _hash_up_to(self, end: int) -> None:
        while self._hashed < end and self.load(self._hashed, min(end - self._hashed, MIB))[1]:
            pass


class Splitter:
    """Takes each delivery of a file's tracks, and gives those of its original."""

    def __init__(self, path: Path, file: BinaryIO, flow_id: str) -> None:
        self._path, self._file = path, _HashedFile(file)
        self._modified_ns = os.fstat(file.fileno()).st_mtime_ns
        self.id = original.original_id(flow_id)
        self._frames = {flow_id: 0}
        """How many each flow has. Their order numbers the tracks."""
        self._documents: dict[str, dict[str, Any]] = {}
        self._waiting: list[_Found] = []
        self._waiting_bytes = 0
        self._pieces: list[bytes | Stored[TrackFrame]] = []
        self._start = self._end = self._literals = 0
        """The open part covers these bytes of the file, and so many of them are literal."""
        self._frame_bytes = self._shared_bytes = self._stored_bytes = 0
        self._digest = self.xxh64 = ""
        """Empty until the original is complete."""

    @property
    def is_second_copy(self) -> bool:
        return self._shared_bytes < self._frame_bytes * 0.9

    def summary(self) -> str:
        size = tqdm.format_sizeof(self._stored_bytes, "B")
        if self.is_second_copy:
            return (
                f"Original: kept as a second copy ({size}), since its frames are rewritten on the way in. "
                "--no-original saves that."
            )
        return f"Original: kept, for {size} beside the frames."

    def prove(self, sample: Sample) -> None:
        """Compare a large frame with the file while both are in the processor's cache."""
        data, (position, size), crc = sample.data, sample.packet, 0
        if len(data) < _SMALLEST_PROVEN or position < 0:
            return
        first, last = self._file.load(position, _PACKET_HEADER + _SMALLEST)
        if (start := self._file.buffer.find(data[:_SMALLEST], first, last)) < 0:
            return
        position += start - first
        for at in range(0, len(data), _SLICE):
            piece = data[at : at + _SLICE]
            first, last = self._file.load(position + at, len(piece))
            if not self._file.buffer.startswith(piece, first, last):
                return
            crc = crc32c(piece, crc)
        sample.packet, sample.proven_crc = (position, size), crc

    def add(self, delivery: Delivery) -> Iterator[Delivery]:
        segment = delivery.segment
        self._frames[delivery.flow_id] = self._frames.get(delivery.flow_id, 0) + len(segment.frames)
        track = list(self._frames).index(delivery.flow_id)
        packets = zip(segment.packets, segment.frames, strict=False)
        last_position = end = -1
        for (position, size, crc, is_proven), (ns, data) in sorted(packets, key=lambda packet: packet[0][0]):
            if len(data) < _SMALLEST:
                continue
            self._frame_bytes += len(data)
            # The frames that share a block of Matroska share its position too.
            start = end if position in (last_position, -1) else position
            if found := [(position, len(data), 0)] if is_proven else self._find(data, start, size):
                for offset, length, within in found:
                    heapq.heappush(self._waiting, (offset, length, within, track, ns, crc))
                    self._waiting_bytes += length
                end = offset + length
            last_position = position
        while len(self._waiting) > _MOST_WAITING or self._waiting_bytes > _MOST_WAITING_BYTES:
            yield from self._take_first()

    def finish(self) -> Iterator[Delivery]:
        """The last parts. `description` comes after them."""
        while self._waiting:
            yield from self._take_first()
        yield from self._add_literals(self._file.size)
        if self._pieces:
            yield self._close_part()
        self._digest = self._file.digest()

    def description(self) -> Delivery:
        self.xxh64 = self._digest
        name, frames = os.fsencode(self._path.name), list(self._frames.values())
        return self._delivery(Description(name, self._modified_ns, self.xxh64, frames), self._end + 1)

    def _find(self, data: Chunk, position: int, size: int) -> list[tuple[int, int, int]]:
        """Where a frame's bytes are in its packet: the offset in the file, the size, the offset in the frame.

        A position is only a hint. Nothing counts as found until its bytes have been compared.
        """
        if position < 0:
            return []
        after, end = self._file.load(position, size + _PACKET_HEADER)
        if self._file.buffer.startswith(data, after, end):
            return [(position, len(data), 0)]
        data, position, found = memoryview(data), position - after, []
        if (at := self._search(data, after, end)) >= 0:
            return [(position + at, len(data), 0)]
        for within, length in _nal_units(data):
            if length >= _SMALLEST and (at := self._search(data[within : within + length], after, end)) >= 0:
                found.append((position + at, length, within))
                after = at + length
        return found

    def _search(self, data: Chunk, start: int, end: int) -> int:
        buffer, head = self._file.buffer, data[:_SMALLEST]
        for _ in range(_PACKET_HEADER + 1):
            at = buffer.find(head, start, max(end - len(data) + len(head), 0))
            if at < 0 or buffer.startswith(data, at):
                return at
            start = at + 1
        return -1

    def _take_first(self) -> Iterator[Delivery]:
        offset, size, within, track, ns, crc = heapq.heappop(self._waiting)
        self._waiting_bytes -= size
        self._shared_bytes += size if offset + size > self._end else 0
        # An edit list may show the same bytes twice.
        if (used := max(self._end - offset, 0)) < size:
            yield from self._add_literals(offset)
            self._pieces.append(Stored(TrackFrame(track, ns, crc), within + used, size - used))
            self._end = offset + size
            if len(self._pieces) >= _PART_PIECES:
                yield self._close_part()

    def _add_literals(self, end: int) -> Iterator[Delivery]:
        while self._end < end:
            first, last = self._file.load(self._end, min(end - self._end, _PART_LITERALS - self._literals))
            if not (count := last - first):
                raise ValueError(f"{self._path} grew shorter during the ingest. Run it again.")
            self._pieces.append(bytes(memoryview(self._file.buffer)[first:last]))
            self._end += count
            self._literals += count
            if self._literals == _PART_LITERALS:
                yield self._close_part()

    def _close_part(self) -> Delivery:
        delivery = self._delivery(Part(self._pieces), self._end)
        self._pieces, self._start, self._literals = [], self._end, 0
        return delivery

    def _delivery(self, record: Part | Description, end: int) -> Delivery:
        if not self._documents or self._documents[self.id]["tags"][ORIGINAL_OF] != list(self._frames):
            self._documents = {self.id: {"source_id": self.id, "tags": {ORIGINAL_OF: list(self._frames)}}}
        data = original.encode(record)
        self._stored_bytes += len(data)
        extent = TimeRange.from_ns(self._start, end)
        segment = Segment([data], [], extent, Timestamp.from_ns(0), [(self._start, data)])
        return Delivery(self.id, segment, self._documents)


def _nal_units(frame: memoryview) -> list[tuple[int, int]]:
    """The offset and size of each, in H.264 or HEVC that had start codes in the file, as in MXF."""
    units, at = [], 0
    while at < len(frame) and (size := int.from_bytes(frame[at : at + 4])):
        units.append((at + 4, size))
        at += 4 + size
    return units if at == len(frame) else []
