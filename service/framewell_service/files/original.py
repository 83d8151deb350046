"""An ingested file, put together from its original's flow and the frames of its tracks."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import msgspec

from framewell.model import original
from framewell.model.original import Description, Part, TrackFrame
from framewell.model.pieces import Pieces, Stored
from framewell.model.snapshot import id_in_snapshot
from framewell.model.time import MIN_NS
from framewell_service.catalogue.originals import find_original, possible_originals
from framewell_service.catalogue.snapshots import kept_pin
from framewell_service.errors import Damaged, FlowNotFound, Gone, NotFound
from framewell_service.files.reading import Piece
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.timeline import END_OF_TIME


@dataclass(frozen=True)
class Original:
    reader: FrameReader
    flow: Flow
    tracks: list[Flow]
    description: Description
    size: int

    @property
    def etag(self) -> str:
        return f"xxh64-{self.description.xxh64}"

    async def pieces(self, start: int, end: int) -> AsyncIterator[Sequence[Piece]]:
        async for frames in self.flow.timeline.frames(start, end):
            for frame in frames:
                part = await _decode(self.reader, self.flow, frame)
                if frame.timestamp > start or not isinstance(part, Part):
                    raise _malformed(self.flow)
                pieces = Pieces(part.pieces)
                if frame.timestamp + pieces.size != frame.end:
                    raise _malformed(self.flow)
                yield await self._located(pieces.within(start - frame.timestamp, end - frame.timestamp))
                start = frame.end
        if start < end:
            raise _incomplete(self.tracks[0].id)

    async def _located(self, pieces: Sequence[bytes | Stored[TrackFrame]]) -> list[Piece]:
        times: defaultdict[int, set[int]] = defaultdict(set)
        for piece in pieces:
            if isinstance(piece, Stored):
                times[piece.frame.track].add(piece.frame.timestamp)
        found: dict[tuple[int, int, int], Frame] = {}
        for number, track in enumerate(self.tracks):
            if wanted := times.get(number):
                async for frames in track.timeline.frames(min(wanted), max(wanted) + 1):
                    found |= {(number, f.timestamp, f.crc): f for f in frames if f.timestamp in wanted}

        def locate(piece: Stored[TrackFrame]) -> Stored[Frame]:
            frame = found.get((piece.frame.track, piece.frame.timestamp, piece.frame.crc32c))
            if frame is None or piece.offset + piece.size > frame.size:
                raise _incomplete(self.tracks[0].id)
            return Stored(frame, piece.offset, piece.size)

        return [locate(piece) if isinstance(piece, Stored) else piece for piece in pieces]


async def _find(flows: Flows, flow_id: str) -> str:
    """The id of the flow that holds the original."""
    catalogue = await flows.catalogue.table.view()
    if (record := await find_original(catalogue, flow_id)) and flows.reach.admits(record.document):
        return record.id
    await flows.open(flow_id)
    if pin := await kept_pin(catalogue, flow_id):
        if await kept_pin(catalogue, kept := id_in_snapshot(pin.snapshot, original.original_id(pin.flow_id))):
            return kept
        raise NotFound(
            f"The snapshot {pin.label!r} has no original for flow {flow_id}. For a track, ask its multi flow."
        )
    for possible in await possible_originals(catalogue, flow_id):
        for deleted in await flows.catalogue.deleted_with_id(possible):
            if flow_id in original.original_of(deleted.document):
                raise _incomplete(flow_id)
    raise NotFound(
        f"Flow {flow_id} has no original. Only a media file that `framewell ingest` stored has one, "
        "until any of its frames is removed. Export its frames instead."
    )


async def open_original(flows: Flows, reader: FrameReader, flow_id: str) -> Original:
    """`flow_id` is the ingested flow, or any of its tracks."""
    holder = await _find(flows, flow_id)
    try:
        flow = await flows.open(holder)
        ids = (await flow.document()).get("tags", {}).get(original.ORIGINAL_OF, ())
        tracks = [await flows.open(one) for one in ids]
    except FlowNotFound:
        raise _incomplete(flow_id) from None
    last = await flow.timeline.first_frames(MIN_NS, END_OF_TIME, 1, reverse=True)
    description = await _decode(reader, flow, last[0]) if last else None
    if not isinstance(description, Description):
        raise NotFound(f"The original of flow {flow_id} is not complete yet. Run the same ingest again.")
    # Said now, since a reply that has begun can only be cut short.
    for track, frames in zip(tracks, description.frames, strict=False):
        if (await track.timeline.totals()).frames < frames:
            raise _incomplete(flow_id)
    return Original(reader, flow, tracks, description, last[0].timestamp)


async def _decode(reader: FrameReader, flow: Flow, frame: Frame) -> Part | Description:
    if frame.size > original.MOST_PART_BYTES:
        raise _malformed(flow)
    try:
        decoded: Part | Description = original.decode((await reader.load([frame]))[0])
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _malformed(flow) from None
    return decoded


def _incomplete(flow_id: str) -> Gone:
    return Gone(
        f"Frames of flow {flow_id} have been removed, and its original went with them. "
        "`framewell undo` brings both back, and so does the same ingest again."
    )


def _malformed(flow: Flow) -> Damaged:
    return Damaged(f"Flow {flow.id} does not hold a list of pieces. Delete it, and ingest the file again.")
