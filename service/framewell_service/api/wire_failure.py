"""Errors in the replies that the Python SDK reads as a run of messages."""

from framewell.media.muxing import wire
from framewell_service.errors import ServiceError, error_body


def failure_message(error: ServiceError) -> bytes:
    """The last message of a reply that had begun, and so can no longer change its status."""
    body = error_body(error)
    return wire.encode(wire.Failure(error.status, body["type"], body["summary"]))
