"""What a playlist lists: the renditions of a range, and the cuts that all of them share.

A cut is one stored segment of the first rendition, and so starts at a keyframe. A stock TAMS client may cut
anywhere, so its media has a cut at each object's first keyframe instead.
"""

import asyncio
import heapq
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import msgspec

from framewell.media import _tags
from framewell.model.crc import crc32c
from framewell.model.stream_format import KEYFRAME
from framewell.model.time import SECOND
from framewell_service.errors import BadRequest
from framewell_service.files.movie import essence_of, no_frames
from framewell_service.files.selection import Selection
from framewell_service.files.tables import Headers, placed_objects
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.remux_names import is_remuxed
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.segment import SLIVER_NS, Window

_CODECS = ("h264", "hevc", "av1", "vp9", "aac", "ac3", "eac3", "mp3", "opus", "flac")
_LONGEST_HOLE = SECOND // 10
_start = attrgetter("start")


class Span(msgspec.Struct, gc=False):
    """A stored segment, as far as it lies in the range."""

    start: int
    end: int
    track: str
    header: int
    """Its CRC."""
    bit_rate: int
    opens_whole: bool
    """Decoding it starts at its first frame."""
    closes_whole: bool

    def goes_on_from(self, last: "Span") -> bool:
        """Whether one decoder can play the two with no break."""
        same = self.track == last.track and self.header == last.header
        return same and self.start - last.end <= _LONGEST_HOLE and last.closes_whole and self.opens_whole


@dataclass(frozen=True)
class Rendition:
    """One track, or several that take turns, as those of a camera whose format has changed."""

    name: str
    documents: list[Document]
    spans: list[Span]

    def span_for(self, cut: Span) -> Span:
        """The one whose track and header the cut has in this rendition."""
        return self.spans[max(bisect_right(self.spans, middle(cut.start, cut.end), key=_start) - 1, 0)]


@dataclass(frozen=True, eq=False)
class Programme:
    renditions: list[Rendition]
    breaks: list[bool]
    """For each cut, whether a discontinuity comes before it."""
    headers: dict[tuple[str, int], bytes]
    """By track and CRC."""
    left_out: list[str]

    @property
    def cuts(self) -> list[Span]:
        return self.renditions[0].spans

    @property
    def memory(self) -> int:
        return sum(200 * len(one.spans) for one in self.renditions) + sum(map(len, self.headers.values()))


def middle(start: int, end: int) -> int:
    return (start + end) // 2


def playable(selection: Selection) -> list[tuple[Flow, Document]]:
    return [track for track in essence_of(selection) if _tags.ALPHA not in track[1]["tags"]]


def is_video(document: Document) -> bool:
    return bool(document["format"].endswith(":video"))


async def list_spans(
    reader: FrameReader,
    track: tuple[Flow, Document],
    start: int,
    end: int,
    found: dict[tuple[str, int], bytes],
) -> list[Span]:
    """Their headers are added to `found`."""
    flow, document = track
    spans, headers, crcs = list[Span](), Headers(reader, document), dict[bytes, int]()
    last_offset = 0
    async for batch in placed_objects(flow.timeline, start, end):
        for (segment, stored), header in zip(
            batch, await headers.of([stored for _, stored in batch]), strict=True
        ):
            crc = crcs.get(header) or crcs.setdefault(header, crc32c(header))
            found[flow.id, crc] = header
            opens = not segment.first and not segment.lead and start <= segment.start
            closes = segment.first + segment.count == segment.rows and not segment.tail
            bit_rate = 8 * segment.size * SECOND // max(segment.end - segment.start, SECOND // 2)
            span = Span(
                max(segment.start, start), min(segment.end, end), flow.id, crc, bit_rate, opens, closes
            )
            if is_remuxed(stored.name):
                is_same_stream = abs(segment.ts_offset - last_offset) <= SLIVER_NS and not segment.lead
                _add_remuxed(spans, span, _entry(Window.of(segment, stored)), is_same_stream)
            else:
                spans.append(span)
            last_offset = segment.ts_offset
        await asyncio.sleep(0)
    return spans


def _entry(window: Window) -> int | None:
    """When the frames begin that are decoded from its object's first keyframe on."""
    table = window.table
    key = next((index for index, flags in enumerate(table.flags) if flags & KEYFRAME), None)
    return None if key is None else min(table.timestamps[key:]) + window.segment.ts_offset


def _add_remuxed(spans: list[Span], span: Span, entry: int | None, is_same_stream: bool) -> None:
    """What comes before `entry` goes to the span before, if that runs into it."""
    last = spans[-1] if spans else None
    if not (last and is_same_stream and last.header == span.header and span.start - last.end <= SLIVER_NS):
        spans.append(last := span)
    last.bit_rate = max(last.bit_rate, span.bit_rate)
    end, closes = span.end, span.closes_whole
    if entry is not None and span.start - SLIVER_NS <= entry < end:
        entry = span.start if entry <= span.start + SLIVER_NS else entry
        if last.start < entry:
            last.end, last.closes_whole = entry, True
            spans.append(last := msgspec.structs.replace(span, start=entry, opens_whole=True))
    last.end, last.closes_whole = end, closes


async def list_programme(reader: FrameReader, selection: Selection) -> Programme:
    tracks, headers = playable(selection), dict[tuple[str, int], bytes]()
    listed = await asyncio.gather(
        *(list_spans(reader, track, selection.start, selection.end, headers) for track in tracks)
    )
    videos: list[Rendition] = []
    sounds: list[Rendition] = []
    present = [(document, spans) for (_, document), spans in zip(tracks, listed, strict=True) if spans]
    _check_codecs([document for document, _ in present])
    for document, spans in present:
        _add(videos if is_video(document) else sounds, document, spans)
    if not (renditions := videos[:1] + sounds):
        raise no_frames(selection)
    breaks = [False]
    for last, cut in pairwise(renditions[0].spans):
        changes = ((one.span_for(last), one.span_for(cut)) for one in renditions[1:])
        breaks.append(
            not cut.goes_on_from(last) or any((a.track, a.header) != (b.track, b.header) for a, b in changes)
        )
    shown = {flow.id for flow, _ in tracks} - {
        document["id"] for one in videos[1:] for document in one.documents
    }
    return Programme(
        renditions, breaks, headers, [flow.id for flow, _ in selection.tracks if flow.id not in shown]
    )


def _add(renditions: list[Rendition], document: Document, spans: list[Span]) -> None:
    """To the first rendition that has nothing at the same times."""
    for rendition in renditions:
        merged = list(heapq.merge(rendition.spans, spans, key=_start))
        if all(last.end <= span.start for last, span in pairwise(merged)):
            rendition.spans[:] = merged
            rendition.documents.append(document)
            return
    name = "video" if is_video(document) else f"audio{len(renditions) + 1}"
    renditions.append(Rendition(name, [document], spans))


def _check_codecs(documents: list[Document]) -> None:
    codecs = {document["id"]: document["tags"][_tags.CODEC] for document in documents}
    if refused := [codec for codec in dict.fromkeys(codecs.values()) if codec not in _CODECS]:
        able = next((id for id, codec in codecs.items() if codec in _CODECS), None)
        raise BadRequest(
            f"HLS cannot hold {' or '.join(refused)}, and nothing is re-encoded. Ask for file.mov"
            + (f", or for the playlist of the {codecs[able]} track alone, flow {able}." if able else ".")
        )
