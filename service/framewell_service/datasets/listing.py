"""Writing the index of some flows."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing

import numpy as np

from framewell.media import _tags
from framewell.media.decoding.sources import is_ingested, still_decoder
from framewell.media.index_format import Block, Content, Frames, Head, IndexedObject, Parts, pack
from framewell.media.muxing import wire
from framewell.model.original import ORIGINAL_OF
from framewell.model.stream_format import DISCARD
from framewell.model.time import MIN_NS
from framewell.model.tree import TREE
from framewell_service.datasets.blocks import in_blocks
from framewell_service.datasets.urls import ticket_for
from framewell_service.errors import Damaged
from framewell_service.files.tables import Headers, Listed, frame_tables
from framewell_service.objects.record import StoredObject
from framewell_service.services import Services
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.timeline import END_OF_TIME

Opener = Callable[[], Awaitable[Flow | None]]

_FLOWS_AT_ONCE = 32
_BYTES_AHEAD = 32 << 10
_HEARTBEAT_SECONDS = 5.0
_MEDIA: dict[str, Content] = {"video": "video", "audio": "sound"}


async def index_of(services: Services, openers: Sequence[Opener]) -> AsyncGenerator[bytes]:
    """Messages, in the order of the flows, with heartbeats while one is slow to come."""
    async with aclosing(_in_order(services, openers)) as messages:
        while True:
            coming = asyncio.ensure_future(anext(messages, None))
            try:
                while not (await asyncio.wait([coming], timeout=_HEARTBEAT_SECONDS))[0]:
                    yield wire.encode(Parts(0))
            finally:
                coming.cancel()
                await asyncio.wait([coming])
            if (message := coming.result()) is None:
                return
            yield message


async def _in_order(services: Services, openers: Sequence[Opener]) -> AsyncGenerator[bytes]:
    """Short flows are read side by side, and long ones in turn."""
    for at in range(0, len(openers), _FLOWS_AT_ONCE):
        async with AsyncExitStack() as stack:
            flows = [_messages(services, opener) for opener in openers[at : at + _FLOWS_AT_ONCE]]
            for messages in flows:
                await stack.enter_async_context(aclosing(messages))
            starts = await asyncio.gather(*map(_start_of, flows), return_exceptions=True)
            ready = b""
            for start, rest in zip(starts, flows, strict=True):
                if isinstance(start, BaseException):
                    raise start
                ready += start
                async for message in rest:
                    yield ready + message
                    ready = b""
            yield ready


async def _start_of(messages: AsyncGenerator[bytes]) -> bytes:
    start = b""
    while len(start) < _BYTES_AHEAD and (message := await anext(messages, None)):
        start += message
    return start


async def _messages(services: Services, opener: Opener) -> AsyncGenerator[bytes]:
    if (flow := await opener()) is None:
        return
    document = await flow.document()
    head = _head(flow, document)
    # A stock TAMS client's flow is given as a multi flow of its remuxed tracks.
    remuxed = [one for one in await services.remuxed.tracks([(flow, document)]) if one[0] is not flow]
    if remuxed:
        head.content = "tracks"
        head.members += [(theirs["format"].rpartition(":")[2], track.id) for track, theirs in remuxed]
    for track, theirs in [(flow, document), *remuxed]:
        own = head if track is flow else _head(track, theirs)
        async with aclosing(_of_track(services, track, theirs, own)) as messages:
            async for message in messages:
                yield message


async def _of_track(services: Services, flow: Flow, document: Document, head: Head) -> AsyncGenerator[bytes]:
    yield wire.encode(head)
    headers = Headers(services.reader, document) if head.content in _MEDIA.values() else None
    if head.content not in ("tracks", "other"):
        tables = frame_tables(flow.timeline, MIN_NS, END_OF_TIME, decodable=head.content == "video")
        async with aclosing(in_blocks(tables)) as blocks:
            async for listed in blocks:
                own = await _headers_of(headers, listed.objects) if headers else [b""] * len(listed.objects)
                yield wire.encode(_block(services, flow, listed, own))
                await asyncio.sleep(0)


def _head(flow: Flow, document: Document) -> Head:
    kind, tags = document["format"].rpartition(":")[2], document.get("tags", {})
    content: Content = "data"
    coding = str(document.get("essence_parameters", {}).get("data_type", ""))
    if tags.keys() & {ORIGINAL_OF, TREE, _tags.ALPHA}:
        return Head(flow.id, flow.id, "", "other", "", None, {}, [])
    if kind == "multi":
        content = "tracks"
    elif decoder := still_decoder(document):
        content, coding = "stills", decoder
    elif is_ingested(document):
        content = _MEDIA.get(kind, "data")
    members = document.get("flow_collection", ()) if kind == "multi" else ()
    return Head(
        flow.id,
        document["snapshot"]["flow_id"] if flow.is_in_snapshot and "snapshot" in document else flow.id,
        document.get("label", ""),
        content,
        coding,
        flow.head.rate_text,
        {
            k: v if isinstance(v, str) else ",".join(v)
            for k, v in tags.items()
            if not k.startswith("framewell_")
        },
        [(member.get("role", ""), member["id"]) for member in members],
    )


async def _headers_of(headers: Headers, objects: Sequence[StoredObject]) -> list[bytes]:
    """One damaged object must not keep a data set from opening. The client reads its header, and names it."""
    try:
        return await headers.of(objects)
    except Damaged:
        if len(objects) == 1:
            return [b""]
    return [(await _headers_of(headers, [stored]))[0] for stored in objects]


def _block(services: Services, flow: Flow, listed: Listed, headers: list[bytes]) -> Block:
    def ticket(stored: StoredObject) -> bytes:
        # An object with no frame table has no CRCs, and is read with the ETag in its record.
        is_plain = flow.is_in_snapshot and stored.columns
        return ticket_for(services.urls, flow.id, stored.name, stored.size) if is_plain else b""

    numbers = {header: number for number, header in enumerate(dict.fromkeys(headers))}
    objects = [
        IndexedObject(stored.name, stored.size, ticket(stored), numbers[header])
        for stored, header in zip(listed.objects, headers, strict=True)
    ]
    shown = listed.rows[listed.rows["flags"] & DISCARD == 0]
    last = shown[np.argmax(shown["pts"])]
    end = int(last["pts"]) + max(int(last["duration"]), 1)
    return Block(len(shown), int(shown["pts"].min()), end, pack(Frames(listed.rows, objects, list(numbers))))
