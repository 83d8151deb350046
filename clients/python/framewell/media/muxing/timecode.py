"""The timecode and reel of a file. A recording that has no timecode of its own gets the time of day."""

import json
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from fractions import Fraction
from itertools import islice
from statistics import median
from typing import Any

from framewell.media import _tags
from framewell.media.containers import wave
from framewell.media.muxing.excerpt import Excerpt
from framewell.media.muxing.track import Track
from framewell.model.rate import nearest_frame, parse_rate
from framewell.model.time import SECOND, Timestamp
from framewell.model.timecode import format_timecode, parse_timecode, time_of_day

_DAY = 24 * 3600


def timecode_rate(lead: Excerpt[Track]) -> Fraction | None:
    if _tags.TIMECODE_RATE in lead.tags:
        return parse_rate(lead.tags[_tags.TIMECODE_RATE])
    if lead.track.rate or lead.kind != "video" or not Timestamp.from_ns(lead.start).is_wall_clock:
        return lead.track.rate
    # A camera's rate often varies, and its time of day then counts at the usual one.
    lengths = [end - start for start, end in islice(lead.track.times(lead.start, lead.end), 25)]
    return Fraction(max(1, round(SECOND / median(lengths)))) if lengths else None


def creation_metadata(origin: int) -> dict[str, str]:
    """For a file whose time zero is `origin`."""
    at = Timestamp.from_ns(origin)
    return {"creation_time": f"{at.to_datetime():%Y-%m-%dT%H:%M:%S.%fZ}"} if at.is_wall_clock else {}


def timecode_metadata(file_tags: Mapping[str, Any], lead: Excerpt[Track]) -> dict[str, str]:
    """By FFmpeg's names. `lead` is the track that the timecode counts."""
    metadata = {}
    origin, rate = lead.tags.get(_tags.TIMECODE), timecode_rate(lead)
    if origin and rate:
        number = parse_timecode(origin, rate) + nearest_frame(lead.start, rate)
        metadata["timecode"] = format_timecode(number, rate, ";" in origin)
    elif rate and Timestamp.from_ns(lead.start).is_wall_clock:
        # A frame's time is truncated, and must not count as the end of the frame before.
        metadata["timecode"] = time_of_day(_local(lead.start + SECOND // 2000).time(), rate)
    if reel := file_tags.get(_tags.REEL) or lead.tags.get(_tags.REEL):
        metadata["reel_name"] = str(reel)
    return metadata


def wave_metadata(
    file_tags: Mapping[str, Any],
    lead: Excerpt[Track],
    sample_rate: int,
    origin: int,
    metadata: dict[str, str],
) -> dict[str, str]:
    """`metadata`, with the time reference of a WAV file whose first sample is at `origin`."""
    tags, rate = lead.tags, timecode_rate(lead) or wave.UNSTATED_RATE
    timecode = tags.get(_tags.TIMECODE, "")
    at_zero = parse_timecode(timecode, rate) / rate if timecode else None
    stated = json.loads(file_tags.get(_tags.FILE_METADATA, "{}")).get(wave.TIME_REFERENCE, "")
    if stated.isdecimal():
        # The source's own count is exact to the sample. It holds unless the timecode has been edited.
        exact = Fraction(int(stated), sample_rate) - Fraction(
            Timestamp(tags.get(_tags.START, "0:0")).ns, SECOND
        )
        if at_zero is None or abs(exact - at_zero) * rate < 2:
            at_zero = exact
    if at_zero is None and Timestamp.from_ns(origin).is_wall_clock:
        clock = _local(origin).replace(tzinfo=None)
        since_midnight = clock - datetime.combine(clock, time())
        at_zero = Fraction(since_midnight // timedelta.resolution * 1000 - origin, SECOND)
        metadata = metadata | {"creation_time": clock.isoformat()}  # Broadcast WAV has no zones
    if at_zero is None:
        return metadata
    day = _DAY if ";" in timecode else _DAY * round(rate) / rate
    samples = round((at_zero + Fraction(origin, SECOND)) % day * sample_rate)
    reel = timecode_metadata(file_tags, lead).get("reel_name")
    return wave.bext_fields(metadata, reel, rate, ";" in timecode) | {wave.TIME_REFERENCE: str(samples)}


def _local(ns: int) -> datetime:
    return Timestamp.from_ns(ns).to_datetime().astimezone()
