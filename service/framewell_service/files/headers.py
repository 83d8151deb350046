"""Reading the header of a segment that `framewell ingest` stored."""

from framewell.media.containers.segment import damaged_header, header_of
from framewell.model import errors as sdk_errors
from framewell_service.errors import Damaged
from framewell_service.objects.reading import RUN_BYTES, FrameReader
from framewell_service.objects.record import Frame

_USUAL_HEADER = 4096


async def read_header(reader: FrameReader, frame: Frame) -> bytes:
    """That of the frame's object, checked against its own CRC."""
    try:
        return await _read(reader, frame)
    except sdk_errors.FramewellError:
        # It may have been damaged on its way here, or the mirror may have it.
        reader.forget(frame.object)
    try:
        return await _read(await reader.for_suspect(frame.object), frame)
    except sdk_errors.FramewellError as error:
        raise Damaged(str(error)) from None


async def _read(reader: FrameReader, frame: Frame) -> bytes:
    for size in (_USUAL_HEADER, RUN_BYTES):
        if frame.offset:
            (start,) = await reader.load(
                [Frame(frame.timestamp, 0, 0, 0, 0, 0, min(frame.offset, size), frame.object)]
            )
            if header := header_of(start, frame.object.id):
                return header
    raise damaged_header(frame.object.id)
