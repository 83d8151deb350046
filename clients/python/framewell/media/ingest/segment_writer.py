"""How an ingest writes its segments in little memory."""

import contextlib
import ctypes

from framewell import Flow, Writer
from framewell.model.buffers import MIB

_MAX_HELD = 96 * MIB
_BYTES_BETWEEN_TRIMS = 512 * MIB


def segment_writer(flow: Flow) -> Writer:
    """It holds less than a plain writer, since each track has one. It copies no packet: none changes."""
    return Writer(flow._service, flow._path, flow._packed, MIB, None, max_held=_MAX_HELD, copy=False)


class HeapTrimmer:
    """FFmpeg's aligned packets leave holes in glibc's heap, which would slowly add up."""

    _since_trim = 0

    def note_written(self, size: int) -> None:
        self._since_trim += size
        if self._since_trim > _BYTES_BETWEEN_TRIMS:
            self._since_trim = 0
            with contextlib.suppress(AttributeError, OSError, TypeError):  # not glibc
                ctypes.CDLL(None).malloc_trim(0)
