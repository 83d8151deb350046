"""The Framewell SDK: store media frames by flow and timestamp. Start with `Client`."""

from framewell import _pickles  # noqa: F401
from framewell._async import (
    AsyncClient,
    AsyncFlow,
    AsyncFollower,
    AsyncReader,
    AsyncSnapshot,
    AsyncSource,
    AsyncWriter,
)
from framewell._catalogue import Source
from framewell._client import Client
from framewell._flow import Flow
from framewell._snapshot import Snapshot
from framewell.model.errors import (
    BadRequest,
    Conflict,
    Damaged,
    DigestMismatch,
    FailedFrame,
    FlowNotFound,
    Forbidden,
    FrameNotFound,
    FramewellError,
    Gone,
    NotFound,
    ReadOnly,
    StoreFull,
    TooLarge,
    Unauthorized,
    Unavailable,
    WriteFailed,
)
from framewell.model.frame import FlowSummary, Frame, FrameInfo, FrameRow
from framewell.model.removal import Removal, RestoredFlow, Undone
from framewell.model.time import TimeRange, Timestamp
from framewell.reading.follower import Follower
from framewell.reading.reader import Reader
from framewell.writing.writer import Writer

__all__ = [
    "AsyncClient",
    "AsyncFlow",
    "AsyncFollower",
    "AsyncReader",
    "AsyncSnapshot",
    "AsyncSource",
    "AsyncWriter",
    "BadRequest",
    "Client",
    "Conflict",
    "Damaged",
    "DigestMismatch",
    "FailedFrame",
    "Flow",
    "FlowNotFound",
    "FlowSummary",
    "Follower",
    "Forbidden",
    "Frame",
    "FrameInfo",
    "FrameNotFound",
    "FrameRow",
    "FramewellError",
    "Gone",
    "NotFound",
    "ReadOnly",
    "Reader",
    "Removal",
    "RestoredFlow",
    "Snapshot",
    "Source",
    "StoreFull",
    "TimeRange",
    "Timestamp",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Undone",
    "WriteFailed",
    "Writer",
]
