"""Cutting a list of pieces into blocks, and fetching a block with every frame checked whole."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from framewell import Damaged, Flow, FrameInfo
from framewell.model.buffers import MIB
from framewell.model.pieces import Stored
from framewell.reading.fetch import Fetch
from framewell.transport.workers import spawn

BLOCK_BYTES = 4 * MIB

Located = tuple[Flow, FrameInfo]


def cuts(into_frame: Callable[[int], int], size: int, offset: int) -> Iterator[tuple[int, int]]:
    """The start and end of each block, from the one that holds `offset`.

    They lie every `BLOCK_BYTES`, moved back to the start of a frame, so that few frames are fetched twice.
    `into_frame` says how far into its frame a byte of the file lies, or 0 if it is in none.
    """

    def cut(at: int) -> int:
        return max(at - into_frame(at), 0) if 0 < at < size else min(at, size)

    first = offset - offset % BLOCK_BYTES
    start = cut(first)
    for at in range(first + BLOCK_BYTES, size + BLOCK_BYTES, BLOCK_BYTES):
        if (end := cut(at)) > start:
            if end > offset:
                yield start, end
            start = end


def fetch_frame(flow: Flow, info: FrameInfo) -> memoryview:
    return Fetch(flow._lookup).one(info)


def fetch_pieces(pieces: Sequence[bytes | Stored[Located]]) -> memoryview:
    """Their bytes, joined. Tracks are fetched side by side."""
    wanted: defaultdict[Flow, dict[int, FrameInfo]] = defaultdict(dict)
    for piece in pieces:
        if isinstance(piece, Stored):
            flow, info = piece.frame
            if piece.offset + piece.size > info.size:
                raise Damaged(f"The frame at {info.timestamp} of flow {flow.id} is too short for this file.")
            wanted[flow][id(info)] = info
    asked = [
        (infos, spawn(Fetch(flow._lookup).unordered, [*infos.values()])) for flow, infos in wanted.items()
    ]
    data = {key: frame.data for infos, got in asked for key, frame in zip(infos, got.result(), strict=True)}
    chunks = [
        data[id(one.frame[1])][one.offset : one.offset + one.size] if isinstance(one, Stored) else one
        for one in pieces
    ]
    match chunks, [*data.values()]:
        case [memoryview() as only], [frame] if len(only) == len(frame):
            return only
    # A copy, or the cache would hold whole frames for a few of their bytes.
    return memoryview(bytearray().join(chunks))
