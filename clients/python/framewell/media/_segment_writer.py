"""The SDK's writer, adapted to segments that nobody else holds."""

import contextlib
import ctypes

from framewell import Flow, Writer
from framewell.model.buffers import MIB, Buffers, BytesLike, Chunk, byte_view
from framewell.writing.upload import NewObject

_MOST_HELD = 96 * MIB
_BYTES_BETWEEN_TRIMS = 512 * MIB


class _Borrowed(Buffers):
    def keep(self, data: BytesLike) -> Chunk:
        """A demuxed packet never changes, so it is sent from where it lies."""
        return data if type(data) is bytes else byte_view(data)


class SegmentWriter(Writer):
    """It holds less than a plain writer, since each track of an input has one."""

    def __init__(self, flow: Flow) -> None:
        super().__init__(flow._service, flow._path, flow._packed, MIB, 0.1)
        self._buffers = _Borrowed()
        self._since_trim = 0

    def _enqueue(self, new: NewObject) -> None:
        super()._enqueue(new)
        self._since_trim += new.size
        if self._since_trim > _BYTES_BETWEEN_TRIMS:
            self._since_trim = 0
            # FFmpeg's aligned packets leave holes in glibc's heap, which would slowly add up.
            with contextlib.suppress(AttributeError, OSError, TypeError):
                ctypes.CDLL(None).malloc_trim(0)

    def _most_held(self, size: int) -> int:
        return _MOST_HELD
