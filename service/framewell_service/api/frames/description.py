"""Frames as JSON."""

from collections.abc import Iterable

import msgspec
from starlette.types import Scope

from framewell.model.stream_format import DISCARD, HAS_CRC, HAS_DTS, KEYFRAME
from framewell.model.time import format_ns
from framewell_service.api.context import base_url, context_of
from framewell_service.objects.record import Frame
from framewell_service.timeline.flow import Flow


class FrameDescription(msgspec.Struct, omit_defaults=True, gc=False):
    timestamp: str
    duration: str
    size: int
    keyframe: bool
    crc32c: int | None
    object_id: str
    dts: str | None = None
    discard: bool = False
    url: str | None = None
    offset: int | None = None
    etag: str | None = None
    elsewhere: bool = False


def describe(frame: Frame) -> FrameDescription:
    flags = frame.flags
    return FrameDescription(
        format_ns(frame.timestamp),
        format_ns(frame.duration),
        frame.size,
        bool(flags & KEYFRAME),
        frame.crc if flags & HAS_CRC else None,
        frame.object.id,
        format_ns(frame.dts) if flags & HAS_DTS else None,
        bool(flags & DISCARD),
        elsewhere=frame.object.tams.elsewhere,
    )


class Describer:
    """Describes the frames of one reply, and signs each of their objects once if asked to."""

    def __init__(self, scope: Scope, flow: Flow, *, presigned: bool, proxy: bool = False) -> None:
        services = context_of(scope).services
        self._signer = services.urls if presigned else None
        self._reader = services.reader
        self._proxy = proxy
        self._base_url = base_url(scope)
        self._container = flow.head.container or ""
        self._urls: dict[str, str] = {}
        self.headers: dict[str, str] = {}

    async def describe(self, frames: Iterable[Frame]) -> list[FrameDescription]:
        descriptions = []
        for frame in frames:
            descriptions.append(description := describe(frame))
            if self._signer:
                stored = frame.object
                proxy = self._proxy or description.elsewhere
                if stored.name not in self._urls:
                    signed = await self._signer.for_get(
                        self._base_url, stored.name, self._container, stored.size, proxy=proxy
                    )
                    self._urls[stored.name] = signed.url
                    self.headers.setdefault("url-expires-in", str(signed.expires_in))
                description.url, description.offset = self._urls[stored.name], frame.offset
                description.etag = "" if proxy else self._reader.etag_of(stored)
                if description.elsewhere:
                    # A client that does not know the flag would take 0 for an empty frame. This way it asks
                    # for the URL, and is refused.
                    description.size = 1
        return descriptions
