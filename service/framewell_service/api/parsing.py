"""Values from paths and queries. A malformed one is a 400 that names it."""

import datetime
import re
import time
from collections.abc import Callable
from typing import TypeVar, cast, get_args

from framewell.media.timecodes import TimecodeRange
from framewell.model.time import MAX_NS, MIN_NS, TimeRange, parse_ns
from framewell_service.errors import BadRequest, NotFound
from framewell_service.tams.shapes import UUID_PATTERN
from framewell_service.timeline.lookup import Match

T = TypeVar("T")
_MATCHES = get_args(Match)
MATCH_SCHEMA = {"type": "string", "enum": list(_MATCHES)}

_is_uuid = re.compile(UUID_PATTERN).fullmatch
_CLOCK_ERROR_SECONDS = 60


def _named(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise BadRequest(f"{name}: {error}") from None


def timestamp(name: str, text: str) -> int:
    return _named(name, parse_ns, text)


def bounds(text: str, name: str = "timerange") -> tuple[int, int]:
    """A query's timerange, clamped to the times that frames can have."""
    return timerange(text, name).bounds_ns()


def timerange(text: str, name: str = "timerange") -> TimeRange:
    return _named(name, TimeRange.parse, text)


def timecodes(text: str) -> TimecodeRange:
    return _named("timecode", TimecodeRange.parse, text)


def past_time(name: str, text: str) -> float:
    """A Unix time. One a little ahead is allowed, since the client has a clock of its own."""
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise BadRequest(f"{name}: {text[:60]!r} is not a time with a zone, such as 2026-03-01T14:03:10Z.")
    if moment.timestamp() > time.time() + _CLOCK_ERROR_SECONDS:
        raise BadRequest(f"{name}: {text[:60]} is in the future. Give a time that has passed.")
    return max(moment.timestamp(), 0)


def boolean(name: str, text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise BadRequest(f"{name}: {text[:40]!r} is neither true nor false.")
    return text.lower() == "true"


def match(text: str | None) -> Match | None:
    if text is not None and text not in _MATCHES:
        raise BadRequest(f"match: {text[:40]!r} is not one of {', '.join(_MATCHES)}.")
    return cast(Match | None, text)


def resumed(stretch: tuple[int, int], page: str | None, reverse: bool) -> tuple[int, int]:
    """The part of a range that comes after the page key."""
    if page is None:
        return stretch
    (start, end), resume = stretch, min(max(timestamp("page", page), MIN_NS), MAX_NS + 1)
    return (start, min(end, resume)) if reverse else (max(start, resume), end)


def comma_list(name: str, text: str) -> list[str]:
    items = text.split(",") if text else []
    if not all(items):
        raise BadRequest(f"{name[:80]}: a list has one comma between its items, and none at its ends.")
    return items


def uuid_list(name: str, text: str | None) -> list[str] | None:
    items = None if text is None else comma_list(name, text)
    if not all(map(_is_uuid, items or ())):
        raise BadRequest(f"{name} takes lower-case UUIDs, separated by commas.")
    return items


def uuid(kind: str, text: str) -> str:
    """As in TAMS, a malformed id in a path is a 404."""
    if not _is_uuid(text):
        raise NotFound(f"{text[:60]!r} is not a {kind} id. An id is a lower-case UUID of version 1 to 5.")
    return text


def flow_id(text: str) -> str:
    return uuid("flow", text)


def check_same_id(in_body: str, in_path: str) -> None:
    if in_body != in_path:
        raise BadRequest(f"id: the body has {in_body}, and the path has {in_path}. Make them the same.")
