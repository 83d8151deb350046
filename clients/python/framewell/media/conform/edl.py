"""Reading a CMX 3600 edit decision list."""

import re
from dataclasses import replace
from fractions import Fraction

from framewell.media.conform.events import Edit, Event, not_a_cut

_TIMECODE = r"[0-9]{1,2}[:;.][0-9]{2}[:;.][0-9]{2}[:;.][0-9]{2,3}"
_split_event = re.compile(
    r"(?P<number>[0-9]+[A-Z]?)[>!]* (?P<reel>.+?) (?P<channels>NONE|[VAB][VA0-9/]*) "
    r"(?P<kind>C|D|W[0-9]*|K ?[BO]?)(?: \(F\))?(?: [0-9]{1,4})?"
    rf"(?P<times>(?: {_TIMECODE}){{4}})(?: \*.*)?",
    re.IGNORECASE,
).fullmatch
_resembles_event = re.compile(
    rf"[0-9]+\S* (\S+ (NONE|[VAB][VA0-9/]*)( |$)|.*{_TIMECODE})"
    rf"|(?!\*|>>>|SPLIT|TITLE).*{_TIMECODE}.*{_TIMECODE}",
    re.IGNORECASE,
).match
_split_mode = re.compile(r"FCM ?: ?(NON)?[- ]?DROP", re.IGNORECASE).match
_split_speed = re.compile(
    rf"M2 (.+?) ([-+]?[0-9]{{1,6}}(?:\.[0-9]{{1,6}})?) {_TIMECODE}", re.IGNORECASE
).match
_split_name = re.compile(
    r"\*? ?(FROM CLIP NAME|FROM CLIP|FROM FILE|SOURCE FILE) ?: ?(.+)", re.IGNORECASE
).match
_split_more_sound = re.compile(r"AUD((?: [0-9]{1,2})+)", re.IGNORECASE).fullmatch
_BLACK = ("BL", "BLK", "BLACK")
_NO_REEL = ("AX", "AUX")
_EFFECTS = {"D": "a dissolve", "W": "a wipe", "K": "a key"}


def read_edl(text: str) -> Edit:
    """Timecodes come out with a semicolon where they are drop-frame."""
    edit = Edit()
    lines = [" ".join(line.split()) for line in text.splitlines()]
    # A list that has semicolons says by them which timecodes are drop-frame. Otherwise its FCM lines do:
    # the first for the record side, and the latest for the sources.
    by_semicolons = any(";" in event["times"] for event in map(_split_event, lines) if event)
    modes: list[bool] = []
    group: list[Event] = []
    """The lines of one event, which share the comments that follow."""
    named: set[tuple[int, str]] = set()
    for at, line in enumerate(lines, 1):
        if match := _split_event(line):
            modes = modes or [False]
            event = _event(match, at, None if by_semicolons else (modes[-1], modes[0]))
            group = [*group, event] if group and group[0].number == event.number else [event]
            edit.events.append(event)
        elif match := _split_mode(line):
            modes.append(not match[1])
        elif match := _split_speed(line):
            for event in [e for e in group if e.reel.upper() == match[1].upper()] or group:
                event.speed = Fraction(match[2])
        elif match := _split_name(line):
            for event in group:
                if (key := (id(event), match[1].upper())) not in named and event.reel == _reel_of(group):
                    named.add(key)
                    event.names.append(match[2])
        elif (match := _split_more_sound(line)) and group:
            group[-1].channels += tuple(map(int, match[1].split()))
        elif _resembles_event(line) or line.upper().startswith("M2 "):
            edit.problems.append(
                f"Line {at} is no event: {line[:120]!r}. One has a number, a reel, its tracks, C for a cut, "
                "and four timecodes."
            )
            group = []
        elif "ASC_SOP" in line and not edit.notes:
            edit.notes.append("The list's colour decisions (ASC_SOP) are not applied.")
    edit.events = [replace(event, title=_titled(event)) for event in edit.events]
    return edit


def _reel_of(group: list[Event]) -> str:
    """FROM names the side that a transition leaves, and otherwise the line above it."""
    return (group[-2] if group[-1].refusal and len(group) > 1 else group[-1]).reel


def _titled(event: Event) -> str:
    source = event.reel or next(iter(event.names), "")
    return f"Event {event.number} ({event.title}{f', {source!r}' if source else ''})"


def _event(match: re.Match[str], line: int, drops: tuple[bool, bool] | None) -> Event:
    def timecode(text: str, is_record: bool) -> str:
        *clock, frames = re.split("[:;.]", text)
        return ":".join(clock) + (";" if (drops[is_record] if drops else ";" in text) else ":") + frames

    times = [timecode(text, at > 1) for at, text in enumerate(match["times"].split())]
    reel, tracks = match["reel"], match["channels"].upper()
    effect = _EFFECTS.get(match["kind"][0].upper())
    return Event(
        f"line {line}",
        times[0],
        times[1],
        times[2],
        times[3],
        number=match["number"],
        reel="" if reel.upper() in _NO_REEL else reel,
        has_picture="V" in tracks or "B" in tracks,
        channels=_channels(tracks),
        is_black=reel.upper() in _BLACK,
        refusal=effect and not_a_cut(effect),
    )


def _channels(tracks: str) -> tuple[int, ...]:
    if "AA" in tracks:
        return 1, 2
    numbers = re.findall("[AB]([0-9]*)", tracks)
    if "V" in tracks and "/" not in tracks:  # as in VA12
        numbers = [digit for number in numbers for digit in number or "1"]
    return tuple(max(int(number or 1), 1) for number in numbers)
