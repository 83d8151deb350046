"""Reading an OpenTimelineIO file, which is JSON. Its library has no wheels for Python 3.14."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Annotated, Any, cast
from urllib.parse import unquote

import msgspec

from framewell.media.conform.events import Edit, Event, not_a_cut
from framewell.model.rate import parse_rate

_FASTEST_VIDEO = 1000
"""A higher rate counts samples of sound."""
_RATE_OF_SOUND = Fraction(25)


class _Time(msgspec.Struct):
    value: Annotated[float, msgspec.Meta(gt=-1e15, lt=1e15)]
    rate: Annotated[float, msgspec.Meta(ge=0.01, le=1e9)]

    @property
    def exact_rate(self) -> Fraction:
        return parse_rate(f"{self.rate:.6f}")


class _Range(msgspec.Struct):
    start_time: _Time
    duration: _Time


class _Object(msgspec.Struct):
    """The fields that a conform needs, of any of OTIO's objects."""

    schema: str = msgspec.field(name="OTIO_SCHEMA")
    name: str | None = None
    metadata: dict[str, Any] | None = None
    enabled: bool = True
    kind: str | None = None
    children: list[_Object] = []
    tracks: _Object | None = None
    global_start_time: _Time | None = None
    source_range: _Range | None = None
    effects: list[_Object] = []
    time_scalar: float | None = None
    media_reference: _Object | None = None
    media_references: dict[str, _Object | None] = {}
    active_media_reference_key: str = "DEFAULT_MEDIA"
    available_range: _Range | None = None
    target_url: str | None = None
    name_prefix: str | None = None
    generator_kind: str | None = None
    parameters: dict[str, Any] | None = None

    @property
    def type(self) -> str:
        name = self.schema.partition(".")[0]
        return {"Sequence": "Track", "Filler": "Gap"}.get(name, name)

    @property
    def media(self) -> _Object:
        found = self.media_reference or self.media_references.get(self.active_media_reference_key)
        return found or _Object("MissingReference.1")


def read_otio(data: bytes) -> Edit:
    try:
        top = msgspec.convert(json.loads(data), _Object)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"It is not an OpenTimelineIO file: {error}.") from None
    while top.type == "SerializableCollection" and len(top.children) == 1:
        top = top.children[0]
    if top.type != "Timeline" or top.tracks is None:
        raise ValueError(f"It holds a {top.type[:40]!r}. Export one timeline.")
    rate = next(chain(_rates(top.tracks, "Video"), _rates(top.tracks, "Audio")), _RATE_OF_SOUND)
    reader = _Reader(rate)
    start = reader.frames(top.global_start_time) if top.global_start_time else Fraction(0)
    for kind in ("Video", "Audio"):
        events, _ = reader.lay_out(top.tracks, kind, 1)
        reader.edit.events += [_moved(event, start) for event in events]
    reader.edit.start = start + min(reader.record_starts, default=0)
    return reader.edit


def _rates(item: _Object, kind: str) -> Iterator[Fraction]:
    if item.type == "Clip" and (extent := item.source_range or item.media.available_range):
        if extent.duration.rate <= _FASTEST_VIDEO:
            yield extent.duration.exact_rate
    elif item.type != "Track" or item.kind == kind:
        for child in item.children:
            yield from _rates(child, kind)


class _Reader:
    def __init__(self, rate: Fraction) -> None:
        self._rate = rate
        self.edit = Edit(rate=rate)
        self.record_starts: list[Fraction] = []

    def frames(self, time: _Time) -> Fraction:
        """24 and 23.976 count the same frames, and files often say one for the other."""
        value, rate = Fraction(time.value).limit_denominator(1000), time.exact_rate
        return value if round(rate) == round(self._rate) else value * self._rate / rate

    def lay_out(self, item: _Object, kind: str, track: int, place: str = "") -> tuple[list[Event], Fraction]:
        """An item's events of one kind, timed from its start, and its length."""
        title = f"{item.type} {item.name or ''!r} ({place})" if place else "The timeline"
        extent, events, length = item.source_range, list[Event](), Fraction(0)
        if item.type == "Clip":
            events, length = self._clip(item, kind, track, title)
            extent = None
        elif item.type == "Track":
            for count, child in enumerate(item.children, 1):
                inner, size = self.lay_out(child, kind, track, f"{place}, item {count}")
                events += [_moved(event, length) for event in inner]
                length += size
            if extent and extent.start_time.value < 0 and self.frames(extent.duration) == length:
                # OTIO's EDL adapter gives a track's first record timecode as a negative start.
                start, extent = -self.frames(extent.start_time), None
                events, length = [_moved(event, start) for event in events], start + length
                self.record_starts += [start] if item.children else []
        elif item.type == "Stack":
            events, length = self._stack(item, kind, track, place)
        elif item.type == "Transition":
            events = [Event(title, length, length, length, length, refusal=not_a_cut("a transition"))]
        elif item.type != "Gap":
            self.edit.problems.append(f"{title}: This kind of item is not known.")
        if extent:
            start, length = self.frames(extent.start_time), self.frames(extent.duration)
            events = [_moved(part, -start) for e in events if (part := _within(e, start, start + length))]
        if not item.enabled:
            return [], length
        if refusal := self._retiming(item):
            events = [replace(event, refusal=refusal) for event in events]
        return events, length

    def _stack(self, item: _Object, kind: str, track: int, place: str) -> tuple[list[Event], Fraction]:
        """Pictures hide those of the tracks below. Sounds are side by side."""
        events, length = list[Event](), Fraction(0)
        layers = [
            child for child in item.children if child.type != "Track" or (child.kind or "Video") == kind
        ]
        for at, layer in enumerate(layers):
            where = f"{place}, layer {at + 1}" if place else f"{kind[0]}{at + 1}"
            above, size = self.lay_out(layer, kind, track + at, where)
            for cover in above if kind == "Video" and at else ():
                events = [part for event in events for part in _around(event, cover)]
            events, length = events + above, max(length, size)
        return events, length

    def _clip(self, clip: _Object, kind: str, track: int, title: str) -> tuple[list[Event], Fraction]:
        media = clip.media
        extent = clip.source_range or media.available_range
        if extent is None or extent.duration.value < 0:
            self.edit.problems.append(f"{title}: It has no source_range with a length.")
            return [], Fraction(0)
        start, length = self.frames(extent.start_time), self.frames(extent.duration)
        listed = (clip.metadata or {}).get("cmx_3600")
        reel = str(listed.get("reel") or "") if isinstance(listed, dict) else ""
        names = (unquote(media.target_url or ""), media.name_prefix, media.name, clip.name)
        event = Event(
            title,
            start,
            start + length,
            Fraction(0),
            length,
            reel="" if reel == "AX" else reel,
            names=[name for name in dict.fromkeys(names) if name],
            has_picture=kind == "Video",
            channels=() if kind == "Video" else (track,),
            media_start=self.frames(media.available_range.start_time) if media.available_range else None,
        )
        if media.type == "GeneratorReference":
            generator = (media.generator_kind or "").lower()
            plain = generator == "solidcolor" and (media.parameters or {}).get("color") in (None, "black")
            event.is_black = generator == "black" or (plain and set(media.parameters or ()) <= {"color"})
            event.refusal = None if event.is_black else not_a_cut(f"generated ({media.generator_kind!r})")
        return [event], length

    def _retiming(self, item: _Object) -> str | None:
        note = "The timeline's effects are not applied."
        for effect in filter(lambda effect: effect.enabled, item.effects):
            if effect.type == "FreezeFrame":
                return not_a_cut("a freeze frame")
            if effect.type == "TimeEffect" or not math.isclose(
                1 if effect.time_scalar is None else effect.time_scalar, 1
            ):
                return not_a_cut("a speed change")
            if effect.type != "LinearTimeWarp" and note not in self.edit.notes:
                self.edit.notes.append(note)
        return None


def _record(event: Event) -> tuple[Fraction, Fraction]:
    return cast(Fraction, event.record_in), cast(Fraction, event.record_out)


def _moved(event: Event, by: Fraction) -> Event:
    start, end = _record(event)
    return replace(event, record_in=start + by, record_out=end + by)


def _within(event: Event, low: Fraction, high: Fraction) -> Event | None:
    start, end = _record(event)
    if start == end:  # a transition
        return event if low <= start <= high else None
    first, last, shift = max(start, low), min(end, high), cast(Fraction, event.source_in) - start
    if first >= last:
        return None
    return replace(event, source_in=first + shift, source_out=last + shift, record_in=first, record_out=last)


def _around(event: Event, cover: Event) -> list[Event]:
    (start, end), (low, high) = _record(event), _record(cover)
    if low == high or end <= low or high <= start:
        return [event]
    return [part for part in (_within(event, start, low), _within(event, high, end)) if part]
