"""Segments and objects as TAMS documents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from framewell.model.stream_format import KEYFRAME
from framewell.model.time import TimeRange, format_ns
from framewell_service.catalogue import Document, TagFilter
from framewell_service.objects.directory import ObjectDirectory, Urls
from framewell_service.objects.record import StoredObject
from framewell_service.objects.urls import ObjectUrls
from framewell_service.tams.backend import LABEL, Backend
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import Timeline, in_groups


@dataclass(frozen=True)
class Wanted:
    """Which of an object's URLs a client wants, and how much about it."""

    labels: Sequence[str] | None = None
    storage_ids: Sequence[str] = ()
    presigned: bool | None = None
    backend_tags: TagFilter = field(default_factory=TagFilter)
    verbose: bool = False
    object_timerange: bool = False


def object_timerange(stored: StoredObject) -> str:
    return stored.tams.timerange or str(TimeRange.from_ns(stored.start, stored.end))


def extent_of(first: Segment, last: Segment) -> str:
    """From one segment to another, with the last one's kind of end."""
    if last.end - first.start > 1 and (last.tams.timerange or str(last.timerange)).endswith("]"):
        return f"[{format_ns(first.start)}_{format_ns(last.end - 1)}]"
    return str(TimeRange.from_ns(first.start, last.end))


def key_frame_count(stored: StoredObject) -> int | None:
    if stored.tams.key_frame_count is not None or not stored.columns:
        return stored.tams.key_frame_count
    flags = stored.columns[3]
    return sum(flags.count(value) for value in set(flags) if value & KEYFRAME)


@dataclass(frozen=True)
class Presenter:
    """Shows the objects of one flow to one client."""

    backend: Backend
    directory: ObjectDirectory
    urls: ObjectUrls
    base_url: str
    flow_id: str
    container: str
    wanted: Wanted

    async def segments(
        self, timeline: Timeline, segments: Sequence[Segment], known: Mapping[str, StoredObject] = {}
    ) -> list[Document]:
        """A segment whose object has just been released, and is not `known`, is left out."""
        added = await self._added_urls([name for s in segments for name in (s.object, *s.also)])
        shown = []
        for group in in_groups(segments):
            names = {name for segment in group for name in (segment.object, *segment.also)}
            objects = {**known, **await timeline.objects(names - known.keys())}
            for segment in group:
                if stored := objects.get(segment.object):
                    document = {"object_id": stored.id, "timerange": str(segment.timerange)}
                    if segment.ts_offset:
                        document["ts_offset"] = format_ns(segment.ts_offset)
                    if self.wanted.object_timerange:
                        document["object_timerange"] = object_timerange(stored)
                    about = await self._about(stored, objects, added, "object_id")
                    shown.append(document | msgspec.to_builtins(segment.tams) | about)
        return shown

    async def object(self, timeline: Timeline, stored: StoredObject) -> Document:
        objects = await timeline.objects([stored.tams.init] if stored.tams.init else [])
        document = {"id": stored.id} | (
            {} if stored.tams.is_init else {"timerange": object_timerange(stored)}
        )
        return document | await self._about(
            stored, objects, await self._added_urls([stored.name, *objects]), "id"
        )

    async def _about(
        self,
        stored: StoredObject,
        objects: Mapping[str, StoredObject],
        added: Mapping[str, Urls],
        id_field: str,
    ) -> Document:
        about: Document = {"get_urls": await self._get_urls(stored, added)}
        if (count := key_frame_count(stored)) is not None:
            about["key_frame_count"] = count
        if init := objects.get(stored.tams.init or ""):
            about["init_object"] = {id_field: init.id, "get_urls": await self._get_urls(init, added)}
        return about

    async def _added_urls(self, names: Sequence[str]) -> Mapping[str, Urls]:
        wanted = self.wanted
        if (
            wanted.presigned
            or wanted.storage_ids
            or wanted.labels == []
            or not wanted.backend_tags.admits({})
        ):
            return {}
        return await self.directory.urls_of(list(set(names)))

    async def _get_urls(self, stored: StoredObject, added: Mapping[str, Urls]) -> list[Document]:
        wanted, backend = self.wanted, self.backend
        found: list[Document] = []
        if (
            not stored.tams.elsewhere
            and (wanted.labels is None or LABEL in wanted.labels)
            and (not wanted.storage_ids or backend.id in wanted.storage_ids)
            and wanted.backend_tags.admits(backend.metadata)
        ):
            ours: Document = {"label": LABEL}
            if wanted.verbose:
                ours |= {"storage_id": backend.id, "controlled": True, **backend.metadata}
            if wanted.presigned is not False:
                signed = await self.urls.for_get(self.base_url, stored.name, self.container, stored.size)
                found.append({"url": signed.url, "presigned": True, **ours})
            if wanted.presigned is not True:
                url = unsigned_url(self.base_url, self.flow_id, stored.name)
                found.append({"url": url, "presigned": False, **ours})
        for label, url in added.get(stored.name, {}).items():
            if wanted.labels is None or label in wanted.labels:
                found.append({"url": url, "label": label} | ({"controlled": False} if wanted.verbose else {}))
        return found


def unsigned_url(base_url: str, flow_id: str, name: str) -> str:
    return f"{base_url}/flows/{flow_id}/objects/{name}"
