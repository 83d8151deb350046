"""An ingested file, put together from its original's pieces and the frames of its tracks."""

import functools
from collections.abc import Iterator, Sequence

import msgspec

from framewell import Damaged, Flow, FlowNotFound, FrameNotFound
from framewell.model import original
from framewell.model.original import Description, Part, TrackFrame
from framewell.model.pieces import Pieces, Stored
from framewell.model.time import MAX_NS, Timestamp
from framewell.mount.blocks import BLOCK_BYTES, Located, cuts, fetch_frame, fetch_pieces
from framewell.mount.locating import Locator
from framewell.mount.nodes import Block, File


def find_holder(flow: Flow) -> Flow | None:
    """The flow that holds its original."""
    try:
        holder = flow.client.flow(original.original_id(flow.id))
    except FlowNotFound:
        return None
    return holder if original.original_of(holder.metadata) else None


def open_original(holder: Flow) -> "Original | None":
    """None until its ingest has finished."""
    try:
        last = holder.get(Timestamp.from_ns(MAX_NS - 1), match="before")
    except FrameNotFound:
        return None
    record = _decode(holder, last.data)
    return Original(holder, record, last.timestamp.ns) if isinstance(record, Description) else None


def _decode(holder: Flow, data: memoryview) -> Part | Description:
    try:
        record: Part | Description = original.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _malformed(holder) from None
    return record


def _malformed(holder: Flow) -> Damaged:
    return Damaged(f"Flow {holder.id} does not hold a list of pieces. Delete it, and ingest the file again.")


class Original(File):
    def __init__(self, holder: Flow, description: Description, size: int) -> None:
        self.size, self.modified_ns, self.xxh64 = size, description.modified_ns, description.xxh64
        ids = original.original_of(holder.metadata)
        self.frames = dict(zip(ids, description.frames, strict=False))
        """How many each flow had when the file was ingested."""
        self._parts = Locator(holder, by_time_alone=True)
        self._tracks = [Locator(Flow(holder.client, {"id": id})) for id in ids]

    def blocks(self, offset: int) -> Iterator[Block]:
        name = self._parts.flow.id, self.xxh64
        for _, start, end in self._parts.covering(offset, self.size):
            if end - start <= BLOCK_BYTES:
                # A second copy has a part for each megabyte. Left to their blocks, they come side by side.
                yield Block((name, start, end), start, end, functools.partial(self._load_part, start))
                continue
            part = _large_part(self._parts, start)
            for low, high in cuts(functools.partial(_into_frame, part), part.size, max(offset - start, 0)):
                load = functools.partial(self._load, part, low, high)
                yield Block((name, start + low, start + high), start + low, start + high, load)

    def _load_part(self, start: int) -> memoryview:
        part = _read_part(self._parts, start)
        return self._load(part, 0, part.size)

    def _load(self, part: Pieces[TrackFrame], start: int, end: int) -> memoryview:
        return fetch_pieces([*self._located(part.within(start, end))])

    def _located(self, pieces: Sequence[bytes | Stored[TrackFrame]]) -> Iterator[bytes | Stored[Located]]:
        for piece in pieces:
            if not isinstance(piece, Stored):
                yield piece
            elif 0 <= piece.frame.track < len(self._tracks):
                track = self._tracks[piece.frame.track]
                info = track.at(piece.frame.timestamp, piece.frame.crc32c)
                yield Stored((track.flow, info), piece.offset, piece.size)
            else:
                raise _malformed(self._parts.flow)


def _into_frame(part: Pieces[TrackFrame], at: int) -> int:
    [piece] = part.within(at, at + 1)
    return piece.offset if isinstance(piece, Stored) else 0


def _read_part(parts: Locator, start: int) -> Pieces[TrackFrame]:
    [(info, _, end)] = parts.covering(start, start + 1)
    record = _decode(parts.flow, fetch_frame(parts.flow, info))
    if not isinstance(record, Part) or (pieces := Pieces(record.pieces)).size != end - start:
        raise _malformed(parts.flow)
    return pieces


_large_part = functools.lru_cache(16)(_read_part)
