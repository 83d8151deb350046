"""A flow as the muxer's track: its frame tables come from the service, and its bytes from the store."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from framewell import Flow, FrameInfo
from framewell.media._messages import received
from framewell.media.muxing import wire
from framewell.media.muxing.track import FRAME, Column, Rows, Table, stretch
from framewell.model.errors import Unavailable, refusal
from framewell.model.stream_format import DISCARD
from framewell.model.time import format_ns
from framewell.transport.http import Reply

_ROWS_AT_ONCE = 256


class _Kept(NamedTuple):
    rows: Rows
    objects: list[wire.ListedObject]
    headers: list[bytes]
    ends: Column
    """Of each frame, in the stream."""


class FlowTrack:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.id = flow, flow.id
        self._kept: list[_Kept] = []

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.flow.metadata

    @property
    def rate(self) -> Fraction | None:
        return self.flow.rate

    def times(self, start: int, end: int, *, reverse: bool = False) -> Iterator[tuple[int, int]]:
        with self.flow.frames(stretch(start, end), reverse=reverse) as frames:
            for info in frames:
                if not info.discard:
                    yield info.timestamp.ns, info.timestamp.ns + max(info.duration.ns, 1)

    def tables(self, start: int, end: int, *, decodable: bool) -> Iterator[Table]:
        service = self.flow._service
        backoff = service.backoff()
        while True:
            query = {"timerange": stretch(start, end), "decodable": decodable, "proxy": service.proxied}
            try:
                with service.open("GET", f"{self.flow._path}/tables", query, stream=True) as reply:
                    self._kept = list(_received(reply))
                return (Table(kept.rows, kept.headers) for kept in self._kept)
            except Unavailable as error:
                backoff.pause(error)

    def frames(self, start: int, end: int) -> Iterator[tuple[int, FrameInfo]]:
        """Those that overlap a range of the stream, each with its offset in that."""
        first = bisect_right(self._kept, start, key=lambda kept: int(kept.ends[-1]))
        for number, kept in enumerate(self._kept[first:], first):
            for at in range(int(np.searchsorted(kept.ends, start, "right")), len(kept.rows), _ROWS_AT_ONCE):
                some = slice(at, at + _ROWS_AT_ONCE)
                rows = zip(kept.rows[some].tolist(), kept.ends[some].tolist(), strict=True)
                for place, ((pts, _, duration, offset, size, crc, index, flags), ends) in enumerate(rows, at):
                    if ends - size >= end:
                        return
                    stored = kept.objects[index]
                    info = FrameInfo(
                        format_ns(pts), format_ns(duration), size, stored.id, True, crc, False, offset
                    )
                    info._url, info._etag = stored.url, stored.etag
                    if flags & DISCARD:
                        info._needed_by = self._next_shown(number, place)
                    yield ends - size, info

    def _next_shown(self, table: int, place: int) -> str | None:
        """The time of a frame whose decoding needs this hidden one. Hidden sound is on the timeline."""
        for kept in self._kept[table:] if self.flow.format.endswith(":video") else ():
            rows, place = kept.rows[place:], 0
            if len(shown := np.flatnonzero(rows["flags"] & DISCARD == 0)):
                return format_ns(int(rows["pts"][shown[0]]))
        return None


def _received(reply: Reply) -> Iterator[_Kept]:
    at = 0
    for data in received(reply):
        if isinstance(message := wire.decode(data), wire.Failure):
            raise refusal(message.status, message.kind, message.summary)
        rows = np.frombuffer(message.rows, FRAME)
        ends = at + np.cumsum(rows["size"])
        at = int(ends[-1])
        yield _Kept(rows, message.objects, [message.headers[each.header] for each in message.objects], ends)
