"""Refusals that reach a client. The message names the cause and the cure; the class is the error's type."""

from framewell_service.dates import date_time


def error_body(error: Exception | str, kind: str = "") -> dict[str, str]:
    """As TAMS has it."""
    # Users' text may hold lone surrogates, which JSON in UTF-8 cannot.
    summary = str(error).encode(errors="replace").decode()
    kind = kind or ("Damaged" if isinstance(error, Damaged) else type(error).__name__)
    return {"type": kind, "summary": summary, "time": date_time()}


class ServiceError(Exception):
    status = 500


class BadRequest(ServiceError):
    status = 400


class DigestMismatch(BadRequest):
    """The bytes that arrived are not the ones that the sender's checksum describes."""


class WrongParts(BadRequest):
    """An upload cannot be completed with the id and the ETags given."""


class SegmentOverlap(BadRequest):
    """A `Conflict`, with the status that TAMS gives it."""


def unknown_page() -> BadRequest:
    return BadRequest("page is not a page key of this list. Give the X-Paging-NextKey of the previous page.")


class Unauthorized(ServiceError):
    status = 401


class Forbidden(ServiceError):
    status = 403


class ReadOnly(Forbidden):
    pass


def store_is_copy() -> ReadOnly:
    return ReadOnly(
        "This store is a copy of another, and only the copier may change it. "
        "Use the original, or make this one writable with `framewell serve --promote`."
    )


class NotFound(ServiceError):
    status = 404


class FlowNotFound(NotFound):
    def __init__(
        self, flow_id: str, cure: str = "GET /flows lists the flows; POST /flows creates one."
    ) -> None:
        super().__init__(f"There is no flow {flow_id}. {cure}")


class FrameNotFound(NotFound):
    pass


class TooSlow(ServiceError):
    status = 408


class Conflict(ServiceError):
    status = 409


class IdTaken(Conflict):
    """By a flow that the caller does not reach."""


class Gone(ServiceError):
    status = 410


class AlreadyUploaded(ServiceError):
    status = 412


class PreconditionFailed(ServiceError):
    status = 412


class TooLarge(ServiceError):
    status = 413


class RangeNotSatisfiable(ServiceError):
    status = 416


class Undecodable(ServiceError):
    """The bytes are as they were written, but a decoder refuses them, or passes its limits on them."""

    status = 422


class Damaged(ServiceError):
    """Stored bytes are missing, or are not what was written."""


class NewerFormat(ServiceError):
    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, but this Framewell reads up to version {known}. "
            "Upgrade Framewell."
        )
        self.what = what


class Unavailable(ServiceError):
    """Overload, or Redis or the store is out of reach. The same request may succeed later."""

    status = 503


def store_gone(url: str) -> Unavailable:
    return Unavailable(
        f"The store is no longer at {url}. Check that its disk is mounted, or its bucket intact."
    )


class StoreFull(ServiceError):
    status = 507


class CannotStart(Exception):
    """A wrong setting or an unusable server, in one line for the operator."""


class NoFolder(CannotStart):
    """A store's folder does not exist."""
