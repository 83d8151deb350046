"""The blocks in memory, and fetching those that a reader will want next."""

import contextlib
import itertools
import math
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from framewell import Damaged, FramewellError
from framewell.model.buffers import KIB
from framewell.mount.nodes import Block, File
from framewell.transport.tuning import Tuning
from framewell.transport.workers import spawn

_LEAST_WEIGHT = 16 * KIB
"""What a tiny block counts as, which bounds their number."""
_STEADY_DEPTH, _MOST_DEPTH = 4, 64
_STEP_AFTER_WAIT = 3
_ACTIVE_SECONDS = 2
_MOST_RUNS = 64


@dataclass(eq=False)
class _Run:
    """A reader's way through consecutive blocks, which may span files, handles and threads.

    It is known by its blocks: whoever reads one that was fetched for a run carries that run on.
    """

    coming: Iterator[Block]
    depth: int = 1
    """How many blocks to be ahead. It grows while the reader has to wait, so a player takes little."""
    asked: tuple[int, int] = (0, 0)
    """Blocks and bytes since the run began."""
    read: tuple[int, int] = (0, 0)
    read_at: float = -math.inf
    """When a block that was fetched for it was last read."""
    is_fetching: bool = False


@dataclass(eq=False)
class _Cached:
    data: Future[memoryview]
    weight: int
    run: weakref.ref[_Run] | None = None
    """The one that it was fetched for, until it is read."""
    place: tuple[int, int] = (0, 0)


class Cache:
    """It holds `limit` bytes, counting blocks that are on their way, or else one block."""

    def __init__(self, limit: int, tuning: Tuning) -> None:
        self._limit, self._tuning = limit, tuning
        self._blocks: OrderedDict[Hashable, _Cached] = OrderedDict()
        self._held = 0
        self._runs: deque[_Run] = deque(maxlen=_MOST_RUNS)
        """The latest to be read, last. An older one is forgotten, and with it the listing that it holds."""
        self._lock = threading.Lock()

    def read(self, file: File, offset: int) -> tuple[Block, memoryview]:
        """The block that holds `offset`, with its bytes."""
        block = next(blocks := file.blocks(offset))
        with self._lock:
            cached = self._start(block)
            run, cached.run = cached.run() if cached.run else None, None
            if run is None:
                later = (block for other in file.following() for block in other.blocks(0))
                run = _Run(itertools.chain(blocks, later))
            else:
                run.read, run.read_at = max(run.read, cached.place), time.monotonic()
                run.depth += run.depth < _STEADY_DEPTH if cached.data.done() else _STEP_AFTER_WAIT
            if run in self._runs:
                self._runs.remove(run)
            self._runs.append(run)
            if not run.is_fetching:
                run.is_fetching = True
                spawn(self._fetch_ahead, run)
        if len(data := cached.data.result()) != block.end - block.start:
            raise Damaged(f"Its frames do not have the size that was listed, from byte {block.start}.")
        return block, data

    def _has_room(self, run: _Run) -> bool:
        # Under half the cache for all runs, or what has been read would push out what has not.
        lately = time.monotonic() - _ACTIVE_SECONDS
        runs = sum(one.read_at > lately for one in self._runs) or 1
        blocks, size = run.asked[0] - run.read[0], run.asked[1] - run.read[1]
        most_bytes = min(self._tuning.prefetch(), self._limit * 0.4 / runs)
        return (
            blocks < min(run.depth, max(_MOST_DEPTH // runs, 1)) and size + size / (blocks or 1) < most_bytes
        )

    def _fetch_ahead(self, run: _Run) -> None:
        # A failure ends the run. The reader meets it again, if it gets that far, and it is reported then.
        with contextlib.suppress(FramewellError, ValueError):
            while True:
                with self._lock:
                    run.is_fetching = self._has_room(run)
                    if not run.is_fetching:
                        return
                block = next(run.coming, None)
                if block is None or block.end - block.start > self._limit / 2:
                    return
                with self._lock:
                    cached = self._start(block)
                    run.asked = run.asked[0] + 1, run.asked[1] + cached.weight
                    if not (cached.run and cached.run()):
                        cached.run, cached.place = weakref.ref(run), run.asked

    def _start(self, block: Block) -> _Cached:
        cached = self._blocks.get(block.key)
        if cached is None:
            cached = _Cached(spawn(block.load), max(block.end - block.start, _LEAST_WEIGHT))
            self._blocks[block.key] = cached
            self._held += cached.weight
        elif cached.data.done() and cached.data.exception():
            cached.data = spawn(block.load)
        self._blocks.move_to_end(block.key)
        while self._held > self._limit and len(self._blocks) > 1:
            self._held -= self._blocks.popitem(last=False)[1].weight
        return cached
