"""Finding the place in MPEG-TS at which a programme's tracks or codecs change."""

import re

_PACKET = 188
_tables = re.compile(rb"\x47[\x40-\x5f].[\x10-\x1f]\0\x02\xb0(.)(..)", re.DOTALL).finditer
"""The start of a packet that holds a programme map table: its length, and the programme's number."""


class ProgrammeTables:
    def __init__(self) -> None:
        self._tracks: dict[bytes, set[bytes]] = {}
        self._before = b""

    def change_in(self, data: bytes) -> int | None:
        """Give it the stream in order. After a change, go on from the place that it returned."""
        before, joined = len(self._before), self._before + data
        self._before = joined[1 - _PACKET :]
        for found in _tables(joined):
            table = joined[found.start() + 5 : found.start() + _PACKET]
            if len(table) < _PACKET - 5:
                break
            tracks, at = set(), 12 + (int.from_bytes(table[10:12]) & 0xFFF)
            while at < min(found[1][0] - 1, len(table)):
                tracks.add(table[at : at + 3])  # its codec and its id
                at += 5 + (int.from_bytes(table[at + 3 : at + 5]) & 0xFFF)
            if self._tracks.setdefault(found[2], tracks) != tracks:
                self._tracks[found[2]], self._before = tracks, b""
                return max(found.start() - before, 0)
        return None
