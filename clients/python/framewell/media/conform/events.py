"""An edit, as either kind of file gives it."""

from dataclasses import dataclass, field
from fractions import Fraction

Position = str | Fraction
"""A timecode from an EDL, which does not say its rate, or a count of frames since 00:00:00:00."""


@dataclass(slots=True)
class Event:
    """A stretch of one source, at one place in the edit. It ends before its `out` points."""

    title: str
    """What messages call it."""
    source_in: Position
    source_out: Position
    record_in: Position
    record_out: Position
    number: str = ""
    reel: str = ""
    names: list[str] = field(default_factory=list)
    """Of its clip and its file."""
    has_picture: bool = False
    channels: tuple[int, ...] = ()
    """Of sound, from 1."""
    is_black: bool = False
    speed: Fraction | None = None
    """In frames a second, if the list states one."""
    media_start: Fraction | None = None
    """The count at which its source starts, if the list states one."""
    refusal: str | None = None
    """Why it is no plain cut."""


@dataclass(slots=True)
class Edit:
    events: list[Event] = field(default_factory=list)
    rate: Fraction | None = None
    """An OTIO file's. Its channels are whole tracks, too."""
    start: Fraction | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def not_a_cut(what: str) -> str:
    return (
        f"It is {what}, which needs new pictures or sound. Render it and cut that in, or make it a plain cut."
    )
