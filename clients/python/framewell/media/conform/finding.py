"""Finding each event's source, by reel or name and by timecode."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from framewell import Client, Flow
from framewell.media import _tags
from framewell.media.conform.events import Event
from framewell.media.conform.source import Source
from framewell.model.spelling import folded
from framewell.model.timecode import format_timecode, parse_timecode

_MOST_CANDIDATES = 200
_MOST_NAMED = 5
_ending = re.compile(r"(\[[0-9]+-[0-9]+\]|#+|%[0-9]*d)?\.(?![0-9]+$)[a-z0-9]{2,4}$")


class Found(NamedTuple):
    source: Source
    start: Fraction
    """As a count of the source's timecode."""


def _file_name(name: str) -> str:
    return folded(re.split(r"[/\\]", name)[-1])


def _stem(name: str) -> str:
    """Without its folder, its extension or a sequence's frame numbers."""
    return _ending.sub("", _file_name(name)).strip("._- ")


def _names_of(flow: Flow) -> list[str]:
    return [str(name) for name in (flow.label, flow.tags.get(_tags.PATH)) if name]


def _letters(text: object) -> str:
    return "".join(filter(str.isalnum, folded(str(text))))


def _listed(texts: Sequence[object]) -> str:
    more = f"; and {len(texts) - _MOST_NAMED} more" if len(texts) > _MOST_NAMED else ""
    return "; ".join(map(str, texts[:_MOST_NAMED])) + more


class Finder:
    """`given` has the flows that the user chose, by an event's number, reel or name."""

    def __init__(self, client: Client, given: Mapping[str, Sequence[Flow]]) -> None:
        self._client, self._given = client, given
        self.unused = set(given)
        self._source = cache(Source)
        self._on_reel = cache(self._find_on_reel)
        self._named = cache(self._find_named)

    def _find_on_reel(self, reel: str, timecode: str | None) -> list[Source]:
        flows = self._client.find(reel=reel, timecode=timecode, limit=_MOST_CANDIDATES)
        # A join has the reel and timecode of its first part, and other footage after that.
        return [source for source in map(self._source, flows) if not source.is_joined]

    def _find_named(self, name: str) -> list[Source]:
        stem = _stem(name)
        flows = self._client.find(label=name)
        if _letters(stem):
            alike = self._client.find(stem, limit=_MOST_CANDIDATES)
            flows += [flow for flow in alike if stem in map(_stem, _names_of(flow)) and flow not in flows]
        return [self._source(flow) for flow in flows]

    def _chosen(self, event: Event) -> list[Source]:
        keys = [key for key in self._given if key.lstrip("0") == event.number.lstrip("0") and event.number]
        by_name = [key for key in self._given if _stem(key) in map(_stem, filter(None, event.names))]
        by_reel = [key for key in self._given if event.reel and folded(key) == folded(event.reel)]
        self.unused -= {*keys, *by_name, *by_reel}
        return [self._source(flow) for key in keys or by_name or by_reel for flow in self._given[key]]

    def _by_name(self, event: Event) -> list[Source]:
        found = dict.fromkeys(
            s for name in filter(None, (*event.names, event.reel)) for s in self._named(name)
        )
        # Cameras use the same file names on every card. Editors shorten reels, or make them from names.
        reel = _letters(event.reel)
        return [
            source
            for source in found
            if not (own := source.flow.tags.get(_tags.REEL))
            or any(_letters(text).startswith(reel) for text in (own, *map(_stem, _names_of(source.flow))))
        ]

    def _by_reel(self, event: Event, rate: Fraction | None) -> list[Source]:
        if not event.reel:
            return []
        timecode = event.source_in
        if not isinstance(timecode, str):
            assert rate
            timecode = format_timecode(int(timecode), rate)
        return self._on_reel(event.reel, timecode)

    def rates(self, event: Event, rate: Fraction | None) -> list[Fraction]:
        """The rates of the sources that it may have. `rate` is that of its counts."""
        sources = self._chosen(event) or self._by_reel(event, rate) or self._by_name(event)
        own = (source.rate or (source.timecode.rate if source.timecode else None) for source in sources)
        return list(dict.fromkeys(filter(None, own)))

    def find(self, event: Event, length: Fraction, rate: Fraction) -> Found:
        """Raises ValueError, saying why, unless there is exactly one."""
        chosen = self._chosen(event)
        named = chosen or self._by_name(event)
        on_reel = [] if chosen else self._by_reel(event, rate)
        found = _holders(on_reel, event, length, rate, named)
        if event.reel and not chosen and not found:  # the service compares digits, which another rate shifts
            on_reel = self._on_reel(event.reel, None)
            found = _holders(on_reel, event, length, rate, named)
        found = (
            [one for one in found if one.source in named]
            or found
            or _holders(named, event, length, rate, named)
        )
        exact = set(map(_file_name, event.names))
        found = [one for one in found if exact & set(map(_file_name, _names_of(one.source.flow)))] or found
        if not found:
            raise ValueError(_why_none(list(dict.fromkeys([*named, *on_reel])), event, rate))
        if len(found) > 1 and len({_identity(one, event, length, rate) for one in found}) > 1:
            raise ValueError(
                f"{len(found)} flows could be its source: {_listed([one.source for one in found])}. "
                f"Choose with --source {_key(event)!r}=FLOW."
            )
        # They are a flow and its clips.
        return max(
            found, key=lambda one: (len(one.source.tracks), one.source.extent[1] - one.source.extent[0])
        )


def _key(event: Event) -> str:
    return event.reel or next(map(_file_name, event.names), event.number)


def _suits(source: Source, event: Event, rate: Fraction) -> bool:
    has_essence = source.pictures if event.has_picture else source.sounds
    return bool(has_essence) and (source.rate == rate or not source.pictures)


def _holders(
    sources: Iterable[Source], event: Event, length: Fraction, rate: Fraction, named: list[Source]
) -> list[Found]:
    found = []
    for source in sources:
        if _suits(source, event, rate):
            counts = (
                source.holding(n, length, rate) for n in _readings(source, event, rate, source in named)
            )
            if (start := next((count for count in counts if count is not None), None)) is not None:
                found.append(Found(source, start))
    return found


def source_count(source: Source, timecode: str, rate: Fraction) -> int:
    """A source's own timecode decides whether its labels count as drop-frame."""
    if (drop := source.is_drop_frame(rate)) is not None:
        timecode = re.sub("[:;](?=[0-9]+$)", ";" if drop else ":", timecode)
    return parse_timecode(timecode, rate)


def _readings(source: Source, event: Event, rate: Fraction, is_named: bool) -> list[Fraction]:
    """The counts of the source's timecode that the event's start may mean, likeliest first."""
    start = event.source_in
    if isinstance(start, str):
        return [Fraction(source_count(source, start, rate))]
    # An OTIO file counts in the media's timecode, or from zero if its maker did not read that.
    from_start = source.start_count(rate) + start - (event.media_start or 0)
    if event.media_start is None:
        return [start, from_start] if is_named else [start]
    if not event.media_start:
        return [from_start if is_named else start]
    return [start] if source.timecode and source.timecode.is_own else [start, from_start]


def _identity(found: Found, event: Event, length: Fraction, rate: Fraction) -> tuple[object, ...]:
    source = found.source
    ends = source.ends(source.lead if event.has_picture else source.sounds[0], found.start, length, rate)
    return tuple(info and (info.object_id, info.offset) for info in ends)


def _why_none(sources: list[Source], event: Event, rate: Fraction) -> str:
    if not sources:
        sought = [f"the reel {event.reel!r}"] if event.reel else []
        sought += [f"the name {name!r}" for name in dict.fromkeys(map(_file_name, event.names))]
        cause = f"No flow has {' or '.join(sought)}" if sought else "It has neither a reel nor a clip name"
        return f"{cause}. Ingest its source, or choose one with --source {_key(event)!r}=FLOW."

    def lack(source: Source) -> str:
        if _suits(source, event, rate):
            return f"{source} runs from {source.timecodes(rate)}"
        if not (source.pictures if event.has_picture else source.sounds):
            return f"{source} has no {'pictures' if event.has_picture else 'sound'}"
        pace = f"the rate {source.rate}" if source.rate else "a variable rate"
        return f"{source} has {pace}, and the edit has {rate}"

    first, end = (
        at if isinstance(at, str) else format_timecode(round(at), rate)
        for at in (event.source_in, event.source_out)
    )
    return f"No source has all of {first} to {end}: {_listed([lack(source) for source in sources])}."
