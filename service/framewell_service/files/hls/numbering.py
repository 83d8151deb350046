"""The sequence numbers of a live playlist, which must stay the same while old segments expire.

Counting from a flow's first segment would not do that. So Redis keeps the numbers of the newest cuts, and
every instance counts from there. If Redis loses them they start again, higher, and players skip ahead.
"""

import time
from itertools import accumulate
from typing import NamedTuple

import msgspec

from framewell_service.files.hls.programme import Programme
from framewell_service.files.selection import Selection
from framewell_service.index.connection import Connection

_SWAP = """
local held = redis.call('GET', KEYS[1]) or ''
if held ~= ARGV[1] or ARGV[2] == '' then return held end
-- A full Redis takes the SET only after a delete.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2], 'EX', 3600)
return ARGV[2]
"""
_CUTS_KEPT = 4
"""Another request's playlist may end a little sooner, and must still have one of them."""
_YEAR_2025 = 1_735_689_600


class Numbers(NamedTuple):
    """Those of a playlist's first segment."""

    sequence: int = 0
    discontinuity: int = 0


class _Numbered(NamedTuple):
    end: int
    sequence: int
    discontinuity: int


_decode = msgspec.json.Decoder(list[_Numbered]).decode


async def live_numbers(
    redis: Connection, namespace: str, selection: Selection, programme: Programme
) -> Numbers:
    key = f"framewell:{{{namespace}}}:hls:{selection.flow.incarnation}:{selection.start}:{selection.end}"
    cuts, counted = programme.cuts, list(accumulate(map(int, programme.breaks)))
    places = {cut.end: place for place, cut in enumerate(cuts)}
    held: bytes = await redis.run(_SWAP, [key], ["", ""])
    while True:
        known = _decode(held) if held else []
        found = next((each for each in known if each.end in places), None)
        if found:
            place = places[found.end]
            first = Numbers(max(found.sequence - place, 0), max(found.discontinuity - counted[place], 0))
        else:
            # The clock runs faster than segments come, and stays within the 31 bits that some players keep.
            by_clock = 2 * int(time.time() - _YEAR_2025) % (1 << 30)
            last = known[-1] if known else _Numbered(0, 0, 0)
            first = Numbers(max(by_clock, last.sequence + 1), last.discontinuity + 1)
        newest = [
            _Numbered(cuts[at].end, first.sequence + at, first.discontinuity + counted[at])
            for at in range(len(cuts))[-_CUTS_KEPT:]
        ]
        if found and newest[-1].end <= known[-1].end:
            return first
        held = await redis.run(_SWAP, [key], [held, wanted := msgspec.json.encode(newest)])
        if found or held == wanted:
            return first
