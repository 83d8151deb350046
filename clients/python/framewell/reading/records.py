"""Reading the stream format. Frames are views of the blocks that they arrived in."""

from collections.abc import Callable, Iterator

import msgspec

from framewell.model import stream_format
from framewell.model.buffers import MIB, Buffers
from framewell.model.crc import crc32c
from framewell.model.errors import Damaged, FramewellError, Unavailable, refusal
from framewell.model.frame import Frame
from framewell.model.stream_format import DISCARD, FRAME, FRAME_RECORD, HAS_CRC, HAS_DTS, KEYFRAME, RECORD
from framewell.model.time import format_ns
from framewell.transport.service import ErrorBody

_MAX_RECORD = 1 << 40


def damaged(timestamp: str) -> Damaged:
    return Damaged(
        f"The frame at {timestamp} is not what was written: it fails its CRC. Run `framewell scrub`."
    )


class Records:
    """Yields runs of frames, and cursors. Anything but an end record ends it with an error.

    `read_into` must fill its buffer unless the input ends. So a `live` stream is read a record at a time.
    """

    def __init__(self, read_into: Callable[[memoryview], int], *, live: bool) -> None:
        self._read_into = read_into
        self._ahead = 0 if live else MIB // 16
        self._buffers = Buffers()
        self._rest = memoryview(b"")
        self.cut_frame: int | None = None
        """The timestamp of the frame that is arriving, if any."""

    def _need(self, size: int) -> memoryview:
        """Have at least `size` unparsed bytes."""
        have = len(self._rest)
        if have < size:
            block = self._buffers.take(size + self._ahead)
            block[:have] = self._rest
            have += self._read_into(block[have:])
            self._rest = block[:have]
            self._ahead = min(2 * self._ahead, MIB)
            if have < size:
                raise Unavailable("The stream was cut before its end record. Check the service's health.")
        return self._rest

    def __iter__(self) -> Iterator[list[Frame] | str]:
        try:
            stream_format.check_preamble(
                self._need(stream_format.PREAMBLE.size)[: stream_format.PREAMBLE.size]
            )
        except ValueError as error:
            raise FramewellError(str(error)) from None
        self._rest = self._rest[stream_format.PREAMBLE.size :]
        while True:
            kind, length = RECORD.unpack_from(self._need(RECORD.size))
            if length > _MAX_RECORD or (kind == FRAME and length < stream_format.FRAME_FIELDS.size):
                raise FramewellError(f"The stream is malformed: a record of type {kind} has {length} bytes.")
            end = RECORD.size + length
            if kind == FRAME:
                self.cut_frame = timestamp = FRAME_RECORD.unpack_from(self._need(FRAME_RECORD.size))[3]
                self._need(end)
                self.cut_frame = None
                frames = self._whole_frames()
                if not frames:
                    raise damaged(format_ns(timestamp))
                yield frames
                continue
            payload = bytes(self._need(end)[RECORD.size : end])
            self._rest = self._rest[end:]
            if kind == stream_format.END:
                return
            if kind == stream_format.CURSOR:
                yield payload.decode("ascii")
            elif kind == stream_format.ERROR:
                body = msgspec.json.decode(payload, type=ErrorBody)
                raise refusal(body.status, body.type, body.summary)

    def _whole_frames(self) -> list[Frame]:
        """The hot loop: every good frame that has arrived, up to anything else."""
        block, unpack, header = self._rest, FRAME_RECORD.unpack_from, FRAME_RECORD.size
        frames = []
        at, size = 0, len(block)
        while at + header <= size:
            kind, length, flags, timestamp, duration, dts, crc = unpack(block, at)
            end = at + RECORD.size + length
            if kind != FRAME or not at + header <= end <= size:
                break
            data = block[at + header : end]
            if flags & HAS_CRC and crc32c(data) != crc:
                break
            dts = dts if flags & HAS_DTS else None
            frames.append(Frame(timestamp, duration, dts, flags & KEYFRAME > 0, flags & DISCARD > 0, data))
            at = end
        self._rest = block[at:]
        return frames
