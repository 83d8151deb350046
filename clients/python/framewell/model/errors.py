"""What the SDK raises. The message names the cause and the cure."""

from dataclasses import dataclass
from typing import Any

from framewell.model.time import Timestamp


class FramewellError(Exception):
    """`status` is the HTTP status, or None if no server answered. `type` is the service's name for it."""

    def __init__(self, summary: str, status: int | None = None, type: str | None = None) -> None:
        super().__init__(summary)
        self.summary = summary
        self.status = status
        self.type = type or self.__class__.__name__


class BadRequest(FramewellError):
    pass


class DigestMismatch(BadRequest):
    """The bytes changed on their way to the service or the store, each time that they were sent."""


class Unauthorized(FramewellError):
    pass


class Forbidden(FramewellError):
    pass


class ReadOnly(Forbidden):
    pass


class NotFound(FramewellError):
    pass


class FlowNotFound(NotFound):
    pass


class FrameNotFound(NotFound):
    pass


class Conflict(FramewellError):
    """Something else is there already: another frame at that time, or another flow with that id."""


class Gone(FramewellError):
    """`gc` has collected that part of a flow's past."""


class TooLarge(FramewellError):
    pass


class Damaged(FramewellError):
    """Stored bytes are missing, or are not what was written."""


class StoreFull(FramewellError):
    pass


class Unavailable(FramewellError):
    """The service or the store stayed out of reach, or overloaded, for as long as the client retries."""

    retry_after = 0.0


@dataclass(frozen=True, slots=True)
class FailedFrame:
    timestamp: Timestamp
    error: FramewellError


class WriteFailed(FramewellError):
    """A writer could not confirm the frames in `failures`. All its other frames are durable."""

    def __init__(self, failures: list[FailedFrame]) -> None:
        first = failures[0]
        which = "The frame" if len(failures) == 1 else f"{len(failures)} frames failed. The first"
        super().__init__(f"{which} at {first.timestamp} was not stored: {first.error}", first.error.status)
        self.failures = failures

    def __reduce__(self) -> tuple[Any, ...]:
        return WriteFailed, (self.failures,)


_BY_TYPE: dict[str, type[FramewellError]] = {
    "DigestMismatch": DigestMismatch,
    "SegmentOverlap": Conflict,
    "Conflict": Conflict,
    "ReadOnly": ReadOnly,
    "FlowNotFound": FlowNotFound,
    "FrameNotFound": FrameNotFound,
    "Damaged": Damaged,
    "NewerFormat": FramewellError,
    "Unavailable": Unavailable,
    "StoreFull": StoreFull,
}
_BY_STATUS: dict[int | None, type[FramewellError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    413: TooLarge,
    507: StoreFull,
    **dict.fromkeys((408, 429, 500, 502, 503, 504), Unavailable),
}


def refusal(status: int | None, kind: str | None, summary: str) -> FramewellError:
    """The exception for an error body."""
    chosen = _BY_TYPE.get(kind or "") or _BY_STATUS.get(status, FramewellError)
    return chosen(summary, status, kind)
