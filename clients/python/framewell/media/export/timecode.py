"""The timecode and reel of an export. A recording that has no timecode of its own gets the time of day."""

import json
from datetime import datetime, time, timedelta
from fractions import Fraction
from itertools import islice
from statistics import median

from framewell import Flow, Timestamp
from framewell.media import _tags
from framewell.media.containers import wave
from framewell.media.export.excerpt import Excerpt
from framewell.model.rate import nearest_frame, parse_rate
from framewell.model.time import SECOND
from framewell.model.timecode import format_timecode, parse_timecode, time_of_day

_DAY = 24 * 3600


def timecode_rate(flow: Flow) -> Fraction | None:
    if _tags.TIMECODE_RATE in flow.tags:
        return parse_rate(flow.tags[_tags.TIMECODE_RATE])
    if flow.rate or not flow.format.endswith(":video"):
        return None
    # A camera's rate often varies, and its time of day then counts at the usual one.
    with flow.frames() as frames:
        first = list(islice(frames, 25))
    if not first or not first[0].timestamp.is_wall_clock:
        return None
    return Fraction(max(1, round(SECOND / max(1, median(info.duration.ns for info in first)))))


def creation_metadata(origin: int) -> dict[str, str]:
    """For a file whose time zero is `origin`."""
    at = Timestamp.from_ns(origin)
    return {"creation_time": f"{at.to_datetime():%Y-%m-%dT%H:%M:%S.%fZ}"} if at.is_wall_clock else {}


def timecode_metadata(flow: Flow, lead: Excerpt) -> dict[str, str]:
    """By FFmpeg's names. `lead` is the track that the timecode counts."""
    metadata = {}
    origin, rate = lead.flow.tags.get(_tags.TIMECODE), timecode_rate(lead.flow) or lead.flow.rate
    if origin and rate:
        number = parse_timecode(origin, rate) + nearest_frame(lead.start, rate)
        metadata["timecode"] = format_timecode(number, rate, ";" in origin)
    elif rate and Timestamp.from_ns(lead.start).is_wall_clock:
        # A frame's time is truncated, and must not count as the end of the frame before.
        metadata["timecode"] = time_of_day(_local(lead.start + SECOND // 2000).time(), rate)
    if reel := flow.tags.get(_tags.REEL) or lead.flow.tags.get(_tags.REEL):
        metadata["reel_name"] = str(reel)
    return metadata


def wave_metadata(flow: Flow, lead: Excerpt, origin: int, metadata: dict[str, str]) -> dict[str, str]:
    """`metadata`, with the time reference of a WAV file whose first sample is at `origin`."""
    tags, rate = lead.flow.tags, timecode_rate(lead.flow) or wave.UNSTATED_RATE
    sample_rate = lead.flow.metadata["essence_parameters"]["sample_rate"]
    timecode = tags.get(_tags.TIMECODE, "")
    at_zero = parse_timecode(timecode, rate) / rate if timecode else None
    stated = json.loads(flow.tags.get(_tags.FILE_METADATA, "{}")).get(wave.TIME_REFERENCE, "")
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
    reel = timecode_metadata(flow, lead).get("reel_name")
    return wave.bext_fields(metadata, reel, rate, ";" in timecode) | {wave.TIME_REFERENCE: str(samples)}


def _local(ns: int) -> datetime:
    return Timestamp.from_ns(ns).to_datetime().astimezone()
