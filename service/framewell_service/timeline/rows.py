"""The rows of a flow's table, but for those of its objects. docs/storage-format.md lists them."""

from fractions import Fraction
from functools import lru_cache

import msgspec

from framewell.model.time import MIN_NS
from framewell_service.index import Query, prefix_end
from framewell_service.objects.rows import USES
from framewell_service.timeline.segment import Segment

HEAD = b"head"
DOCUMENT = b"document"
TOTALS = b"totals"
IDLE = b"~idle"
"""It sorts after every page, so that a writer learns of its absence without reading one."""
LASTING = b"~keep/"
"""Rows under this prefix outlive the flow's deletion."""
HORIZON = LASTING + b"horizon"
HOLDS = LASTING + b"hold/"
DELETION = LASTING + b"deletion"
PINS = LASTING + b"pin/"
REMOVED = LASTING + b"removed"
REMOVALS = b"r/"
SEGMENTS = b"s/"
ARRIVALS = b"a/"

ARRIVALS_KEPT = 1024
"""For how many log positions the table remembers where new frames went. Followers further behind scan."""


class Head(msgspec.Struct, array_like=True):
    """What reads and writes of frames need to know of their flow."""

    flow_id: str
    version: int
    """Rises with each change to the flow's document."""
    container: str | None
    rate_text: str | None
    read_only: bool
    deleted: float | None = None
    shares_retention: bool = False
    """Whether a track that joins this multi flow gets its retention tag. Never so for a tag of format 1."""
    deleted_position: int = 0
    """The entry that deleted the flow. 0 if format 1 or a repair did, and then it cannot come back."""
    init_segments: bool | None = None
    """Whether each segment has an initialisation object. None if the document does not say."""
    classes: tuple[str, ...] | None = None
    """Those of the tag `auth_classes`. None if an earlier release wrote this row: ask the document."""

    @property
    def rate(self) -> Fraction | None:
        return _fraction(self.rate_text) if self.rate_text else None


class SnapshotHead(Head):
    """That of a snapshot's flow. It is never stored."""


class Totals(msgspec.Struct, array_like=True):
    frames: int = 0
    size: int = 0
    updated: float | None = None
    horizon: int = MIN_NS
    """No segment ends after this, so a write that starts here needs no search for overlaps."""
    arrival: tuple[int, int, int] = (0, 0, 0)
    """The latest position that placed frames, and the stretch of time that holds them."""
    removals: int = 0
    """Rises whenever segments are removed or cut."""


class RemovalNote(msgspec.Struct, array_like=True):
    """A log entry's note that frames went from this stretch, the first and the last at its very ends."""

    start: int
    end: int


_fraction = lru_cache(64)(Fraction)
encode = msgspec.msgpack.Encoder().encode
decode_head = msgspec.msgpack.Decoder(Head).decode
decode_totals = msgspec.msgpack.Decoder(Totals).decode
decode_segment = msgspec.msgpack.Decoder(Segment).decode
decode_arrival = msgspec.msgpack.Decoder(tuple[int, int, int]).decode
decode_note = msgspec.msgpack.Decoder(RemovalNote).decode


def frames_in_row(row: bytes) -> int:
    return decode_segment(row.partition(b"\0")[2]).count if row.startswith(SEGMENTS) else 0


def segment_key(start: int) -> bytes:
    return b"s/%017x" % (start - MIN_NS)


def use_key(name: str, start: int) -> bytes:
    return b"%s%s/%017x" % (USES, name.encode(), start - MIN_NS)


def segment_key_of_use(key: bytes) -> bytes:
    return SEGMENTS + key[-17:]


def pin_key(snapshot: str) -> bytes:
    return PINS + snapshot.encode()


def arrival_key(position: int) -> bytes:
    return b"a/%016x" % max(position, 0)


def every(prefix: bytes, limit: int, reverse: bool = False) -> Query:
    return Query(prefix, prefix_end(prefix), limit, reverse)


def uses_within(name: str, start: int, end: int, limit: int, reverse: bool) -> Query:
    return Query(use_key(name, start), use_key(name, end), limit, reverse)


def starting_before(time: int, limit: int) -> Query:
    """Segments that start before `time`, latest first."""
    return Query(SEGMENTS, segment_key(time), limit, reverse=True)


def starting_within(start: int, end: int, limit: int) -> Query:
    return Query(segment_key(start), segment_key(end), limit)
