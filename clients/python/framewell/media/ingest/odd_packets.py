"""Repairing odd decode times as packets arrive, before they can be taken for a new timeline."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from framewell.media.containers.header import Stream
from framewell.media.containers.pyav import time_base
from framewell.media.ingest.clock import WRAP, nearest_wrap
from framewell.media.ingest.glitches import FAR_SECONDS, GlitchFilter, Timed


class OddPackets:
    """Video is watched only in MPEG streams, whose clock restarts. Its display times are checked later."""

    def __init__(self, streams: Iterable[Stream], transport: bool, patience: float) -> None:
        self._transport = transport
        self._filters: dict[int, GlitchFilter[Any]] = {}
        self._steps: dict[int, int] = {}
        for stream in streams:
            if stream.type == "audio" or (transport and stream.type == "video"):
                second = float(1 / time_base(stream))
                far = FAR_SECONDS * second if transport else math.inf
                gapless = stream.container.format.name == "mpegts" and stream.type == "audio"
                self._filters[stream.index] = GlitchFilter(round(patience * second), far, gapless)

    def repairs(self, index: int) -> int:
        return self._filters[index].repairs if index in self._filters else 0

    def repaired(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Each track's packets stay in order."""
        for packet in packets:
            glitches = self._filters.get(packet.stream_index)
            if glitches is None:
                yield packet
            elif packet.size:
                yield from map(self._retimed, glitches.add(self._timed(packet, glitches.newest)))
        for glitches in self._filters.values():
            yield from map(self._retimed, glitches.finish())

    def _timed(self, packet: Any, before: Timed[Any] | None) -> Timed[Any]:
        index, time = packet.stream_index, packet.dts
        if time is None:
            time = before.end if before else packet.pts or 0
        elif before and self._transport:
            time = nearest_wrap(time, before.time)
        if before and not before.length and time > before.time:
            # The codec states no lengths, so the first step stands for them.
            before.length = self._steps.setdefault(index, time - before.time)
        length = packet.duration or self._steps.get(index, 0)
        return Timed(time, length, packet, stamped=packet.dts is not None and packet.pos is not None)

    def _retimed(self, timed: Timed[Any]) -> Any:
        packet = timed.item
        if timed.repaired and packet.dts is not None:
            time = timed.time % WRAP if self._transport else timed.time
            packet.pts, packet.dts = time if packet.pts == packet.dts else packet.pts, time
        return packet
