"""Memory for frames. Touching fresh pages costs more than the transfer, so large buffers are used again."""

import contextlib
import weakref
from bisect import bisect_left, bisect_right
from collections import deque
from itertools import accumulate
from typing import Any, TypeAlias

KIB, MIB = 1 << 10, 1 << 20
_MAX_SPARE = 256 * MIB

BytesLike: TypeAlias = Any
"""Anything with the buffer protocol, which has no type of its own before Python 3.12."""
Chunk: TypeAlias = bytes | memoryview


def byte_view(data: BytesLike) -> memoryview:
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(
            f"A frame's data must be bytes-like, such as bytes or a numpy array, not {type(data).__name__}."
        ) from None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def slice_chunks(chunks: list[Chunk], start: int, size: int) -> list[Chunk]:
    """`size` bytes at `start` of the chunks' concatenation, with no copy."""
    starts = [0, *accumulate(map(len, chunks))]
    first, stop = bisect_right(starts, start) - 1, bisect_left(starts, start + size)
    taken = chunks[first:stop] if size > 0 else []
    if taken:
        taken[-1] = memoryview(taken[-1])[: start + size - starts[first + len(taken) - 1]]
        taken[0] = memoryview(taken[0])[start - starts[first] :]
    return taken


class Buffers:
    """A buffer comes back here by itself, once the last view of it has gone."""

    def __init__(self) -> None:
        # By size. A lock could deadlock: the garbage collector may return a buffer while it is held.
        self._spare: dict[int, deque[Any]] = {}
        self._copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """What `keep` has made, by id. No user can change these, so they are not copied twice."""

    def take(self, size: int) -> memoryview:
        """`size` uninitialised bytes."""
        if size < 256 * KIB:
            return memoryview(bytearray(size))
        import numpy  # slow to import, and only large frames need it

        # Two sizes to each doubling, so that frames of like sizes can take each other's buffers.
        step = 1 << (size.bit_length() - 2)
        rounded = -(-size // step) * step
        try:
            block = self._spare[rounded].pop()
        except (KeyError, IndexError):
            block = numpy.empty(rounded, numpy.uint8)
        # Every view must keep `array` alive. Were it a slice of `block`, numpy would point later views
        # at `block` instead, and the memory would be reused while they still show it.
        array = numpy.frombuffer(block.data, numpy.uint8, size)
        weakref.finalize(array, Buffers._give_back, weakref.ref(self), block).atexit = False
        return array.data

    def release(self) -> None:
        self._spare.clear()

    def keep(self, data: BytesLike) -> Chunk:
        """The same bytes, safe from whatever the caller does to `data` later."""
        if type(data) is bytes:
            return data
        view = byte_view(data)
        if type(view.obj) is bytes and 2 * len(view) >= len(view.obj):
            return view
        if len(view) < 256 * KIB:
            return view.tobytes()
        if id(view.obj) in self._copies:
            return view
        import numpy

        copy = self.take(len(view))
        numpy.copyto(numpy.asarray(copy), numpy.asarray(view))  # unlike `copy[:] =`, lets other threads run
        self._copies[id(copy.obj)] = copy.obj
        return copy

    @staticmethod
    def _give_back(owner: "weakref.ref[Buffers]", block: Any) -> None:
        if (buffers := owner()) and len(block) <= _MAX_SPARE:
            buffers._spare.setdefault(len(block), deque()).append(block)
            spare = buffers._spare.copy()
            excess = sum(size * len(blocks) for size, blocks in spare.items()) - _MAX_SPARE
            # Other sizes go first, since the sizes in use may have changed.
            for size in sorted(spare, key=len(block).__eq__) if excess > 0 else ():
                with contextlib.suppress(IndexError):
                    while excess > 0:
                        excess -= len(spare[size].popleft())
