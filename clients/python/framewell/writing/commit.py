"""Putting uploaded objects on a flow's timeline, and learning which frames were refused."""

from collections import Counter
from collections.abc import Callable

import msgspec

from framewell.model import stream_format
from framewell.model.crc import digest_header
from framewell.model.errors import (
    BadRequest,
    Conflict,
    FailedFrame,
    FramewellError,
    TooLarge,
    Unavailable,
    refusal,
)
from framewell.model.time import TimeRange, Timestamp
from framewell.transport.http import Reply
from framewell.transport.service import ErrorBody, Service
from framewell.writing.upload import NewObject, Uploads

REFUSALS_OF_A_FRAME = (BadRequest, Conflict, TooLarge)
_DAMAGED_UPLOAD = ("DigestMismatch", "WrongParts")
_UPLOADS = 3


class _FailedSegment(msgspec.Struct):
    object_id: str
    error: ErrorBody | None = None


class _Registered(msgspec.Struct):
    failed_segments: list[_FailedSegment] = []


class _FailedRecord(msgspec.Struct):
    timestamp: str
    status: int
    type: str
    summary: str


class _Streamed(msgspec.Struct):
    failed: list[_FailedRecord]


def shown_frames(new: NewObject) -> list[Timestamp]:
    """Where the object's frames fall on the flow."""
    placed = [Timestamp(row.timestamp) + (new.ts_offset or "0:0") for row in new.rows if not row.discard]
    window = TimeRange.parse(new.timerange or "_")
    return [at for at in placed if at in window] or [window.start or Timestamp(new.rows[0].timestamp)]


def fail(new: NewObject, error: FramewellError) -> list[FailedFrame]:
    return [FailedFrame(timestamp, error) for timestamp in shown_frames(new)]


def commit(
    service: Service,
    flow_path: str,
    objects: dict[str, NewObject],
    on_reply: Callable[[Reply], None] = lambda _: None,
) -> list[FailedFrame]:
    """Register objects, by id, in one request. Raises only for a failure that is not about one frame."""
    failures: list[FailedFrame] = []
    backoff = service.backoff()
    uploads: Counter[NewObject] = Counter()
    while objects:
        refused = _register(service, flow_path, objects, on_reply)
        again, reason = {}, None
        for object_id, error in refused.items():
            new = objects[object_id]
            if isinstance(error, Unavailable):
                again[object_id], reason = new, error
            elif error.type in _DAMAGED_UPLOAD and uploads[new] < _UPLOADS - 1:
                uploads[new] += 1
                again[Uploads(service, flow_path).send(new, alone=True)] = new
            elif new.packed and len(new.rows) > 1 and isinstance(error, REFUSALS_OF_A_FRAME):
                # A segment stands or falls whole. A stream is judged frame by frame.
                failures += _stream_frames(service, flow_path, new)
            else:
                failures += fail(new, error)
        objects = again
        if reason:
            backoff.pause(reason)
    return failures


def _register(
    service: Service, flow_path: str, objects: dict[str, NewObject], on_reply: Callable[[Reply], None]
) -> dict[str, FramewellError]:
    segments = [new.segment(object_id) for object_id, new in objects.items()]
    try:
        registered, reply = service.send_json(
            "POST", f"{flow_path}/segments", None, segments, _Registered | None
        )
    except REFUSALS_OF_A_FRAME as error:
        if len(objects) == 1:
            return dict.fromkeys(objects, error)
        verdicts = [_register(service, flow_path, {name: new}, on_reply) for name, new in objects.items()]
        return {name: error for verdict in verdicts for name, error in verdict.items()}
    on_reply(reply)
    refused: dict[str, FramewellError] = {}
    for failed in registered.failed_segments if registered else ():
        body = failed.error or ErrorBody("BadRequest", "The service refused the segment.")
        refused[failed.object_id] = refusal(body.status or 400, body.type, body.summary)
    return refused


def _stream_frames(service: Service, flow_path: str, new: NewObject) -> list[FailedFrame]:
    headers = {"Content-Type": stream_format.MEDIA_TYPE, "Content-Digest": digest_header(new.crc.value)}
    backoff = service.backoff()
    while True:
        try:
            reply, _ = service.exchange("POST", f"{flow_path}/stream", None, new.chunks, headers, _Streamed)
        except REFUSALS_OF_A_FRAME as error:
            return fail(new, error)
        failures = [
            FailedFrame(Timestamp(record.timestamp), refusal(record.status, record.type, record.summary))
            for record in reply.failed
        ]
        passing = [failure.error for failure in failures if isinstance(failure.error, Unavailable)]
        if not passing:
            return failures
        backoff.pause(passing[0])
