"""Segments as clients post them, with or without a frame table."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from framewell.model.time import TimeRange, parse_ns
from framewell_service.errors import (
    BadRequest,
    Conflict,
    DigestMismatch,
    SegmentOverlap,
    ServiceError,
    TooLarge,
)
from framewell_service.objects.directory import Urls, merged
from framewell_service.objects.multipart import SentParts
from framewell_service.objects.record import Crc, ObjectFields, StoredObject
from framewell_service.objects.references import Reference
from framewell_service.tams.backend import LABEL
from framewell_service.tams.frame_table import FrameRow, parse_table
from framewell_service.tams.posted_objects import PostedObject, PostedObjects
from framewell_service.tams.shapes import Integer, Timerange, Timestamp
from framewell_service.tams.showing import key_frame_count
from framewell_service.timeline.flow import Flow, check_init_object
from framewell_service.timeline.registering import Registrar, Registration
from framewell_service.timeline.segment import NO_SEGMENT_FIELDS, SegmentFields, Window
from framewell_service.timeline.timing import check_times

T = TypeVar("T")
ObjectId = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class AddedUrl(msgspec.Struct):
    url: Annotated[str, msgspec.Meta(max_length=8192)]
    label: Annotated[str, msgspec.Meta(max_length=256)]


class SegmentPost(msgspec.Struct):
    object_id: ObjectId
    timerange: Timerange | UnsetType = UNSET
    ts_offset: Timestamp | UnsetType = UNSET
    frames: list[FrameRow] | UnsetType = UNSET
    crc32c: Crc | UnsetType = UNSET
    header_crc32c: Crc | None = None
    upload: SentParts | UnsetType = UNSET
    init_object_id: ObjectId | UnsetType = UNSET
    object_timerange: Timerange | UnsetType = UNSET
    last_duration: Timestamp | UnsetType = UNSET
    sample_offset: Integer | UnsetType = UNSET
    sample_count: Integer | UnsetType = UNSET
    key_frame_count: Integer | UnsetType = UNSET
    get_urls: list[AddedUrl] = []

    def __post_init__(self) -> None:
        if self.timerange is UNSET and self.frames is UNSET:
            raise ValueError("`timerange` is required for a segment with no `frames` table")


def by_label(added: Sequence[AddedUrl]) -> Urls:
    urls = {entry.label: entry.url for entry in added}
    if LABEL in urls or len(urls) < len(added):
        raise BadRequest(f"label: give each URL a label of its own, and not the store's, which is {LABEL!r}.")
    return urls


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except (BadRequest, ValueError) as error:
        raise BadRequest(f"{field}: {error}") from None


def _time(name: str, text: str | UnsetType) -> int:
    with _naming(name):
        check_times(time := 0 if text is UNSET else parse_ns(text))
    return time


def _bounds(name: str, text: str) -> tuple[int, int]:
    with _naming(name):
        extent = TimeRange.parse(text)
        if extent.start is None or extent.end is None or extent.is_empty:
            raise BadRequest("it must have a start, and an end that is not before it.")
        check_times(extent.start.ns)
        check_times(extent.end.ns - 1)
    return extent.start.ns, extent.end.ns


class Posting:
    """One request's segments. Each is stored whole or not at all."""

    def __init__(self, flow: Flow, registrar: Registrar, objects: PostedObjects, most_frames: int) -> None:
        self._flow = flow
        self._registrar = registrar
        self._objects = objects
        self._most_frames = most_frames

    async def look_up(self, posts: Sequence[SegmentPost]) -> None:
        """Find the objects. This changes no timeline, and is safe to repeat."""
        ids = {post.object_id for post in posts} | {p.init_object_id for p in posts if p.init_object_id}
        await self._objects.look_up(ids, {post.object_id for post in posts if post.get_urls})

    async def store(self, posts: Sequence[SegmentPost]) -> list[ServiceError | None]:
        """Each one's failure, if any. `look_up` comes first."""
        failures: list[ServiceError | None] = [None] * len(posts)
        ready: dict[int, Registration] = {}
        for at, post in enumerate(posts):
            try:
                ready[at] = self.prepare(post)
            except (BadRequest, TooLarge) as refusal:
                failures[at] = refusal
        with_urls = {at: posts[at] for at in ready if posts[at].get_urls}
        await self._objects.record_urls_of_new({post.object_id for post in with_urls.values()})
        outcomes = await self._registrar.register_each(self._flow, list(ready.values()))
        for at, outcome in zip(ready, outcomes, strict=True):
            if isinstance(outcome, ServiceError):
                failures[at] = SegmentOverlap(str(outcome)) if isinstance(outcome, Conflict) else outcome
            elif outcome.repeats and await self._shows_other_part(ready[at]):
                failures[at] = SegmentOverlap(
                    "timerange has this object at another ts_offset. Delete that first."
                )
        await asyncio.gather(
            *(
                self._objects.settle_urls(post.object_id, by_label(post.get_urls), placed=not failures[at])
                for at, post in with_urls.items()
            )
        )
        return failures

    async def _shows_other_part(self, repeat: Registration) -> bool:
        """With no frame table, only `ts_offset` tells two stretches of an object apart."""
        new = repeat.window.segment
        if repeat.window.object.columns:
            return False
        there = await anext(self._flow.timeline.segments(new.start, new.end, page=1), None)
        return any(old.object == new.object and old.ts_offset != new.ts_offset for old in there or ())

    def prepare(self, post: SegmentPost) -> Registration:
        """`look_up` comes first."""
        ts_offset = _time("ts_offset", post.ts_offset)
        if _time("last_duration", post.last_duration) < 0:
            raise BadRequest("last_duration cannot be negative.")
        bounds = None if post.timerange is UNSET else _bounds("timerange", post.timerange)
        posted = self._objects.get(post.object_id)
        urls = merged(posted.urls, by_label(post.get_urls))
        if posted.reference:
            self._check_unchanged(post, posted.reference.object, ts_offset)
        reference = posted.reference or Reference(self._new_record(post, posted, bounds, ts_offset))
        window = _window(post, reference.object, bounds, ts_offset)
        check_init_object(self._flow.head, reference.object)
        references = [reference]
        if init := reference.object.tams.init:
            window.segment.also = [init]
            references.append(self._init_reference(post.init_object_id or init, init))
        # Only now, so that a segment that is refused describes nothing for those after it.
        posted.reference, posted.urls = reference, urls
        return Registration(window, references, same_object_only=post.frames is UNSET)

    def _new_record(
        self, post: SegmentPost, posted: PostedObject, bounds: tuple[int, int] | None, ts_offset: int
    ) -> StoredObject:
        if posted.upload is None and (not post.get_urls or post.frames is not UNSET):
            raise _not_uploaded(post.object_id)
        stored = self._objects.new_record(posted)
        if post.crc32c is not UNSET:
            if stored.crc32c not in (None, post.crc32c):
                raise DigestMismatch(
                    f"crc32c: the store has {stored.crc32c} for {post.object_id[:80]!r}. Upload it again."
                )
            stored.crc32c = post.crc32c
        timerange = post.object_timerange or None
        if post.frames is not UNSET:
            stored = self._with_table(stored, post.frames, ts_offset)
            stored.header_crc = post.header_crc32c
        elif post.object_timerange is not UNSET:
            stored.start, stored.end = _bounds("object_timerange", post.object_timerange)
        elif bounds:
            stored.start, stored.end = bounds[0] - ts_offset, bounds[1] - ts_offset
            if not ts_offset and post.timerange != str(TimeRange.from_ns(*bounds)):
                timerange = post.timerange or None
        if post.init_object_id == post.object_id:
            raise BadRequest("init_object_id must name another object than object_id does.")
        return stored.described(
            ObjectFields(
                id=_chosen(post.object_id, posted),
                elsewhere=posted.upload is None,
                timerange=timerange,
                key_frame_count=_given(post.key_frame_count),
                init=self._objects.get(post.init_object_id).name if post.init_object_id else None,
            )
        )

    def _init_reference(self, object_id: str, name: str) -> Reference:
        posted = self._objects.get(object_id, name)
        if posted.reference is None:
            if posted.upload is None:
                raise _not_uploaded(object_id)
            fields = ObjectFields(id=_chosen(object_id, posted), is_init=True)
            posted.reference = Reference(self._objects.new_record(posted).described(fields))
        if not posted.reference.object.tams.is_init:
            raise BadRequest(f"init_object_id: object {object_id[:80]!r} is already in use as media.")
        return posted.reference

    def _check_unchanged(self, post: SegmentPost, stored: StoredObject, ts_offset: int) -> None:
        if stored.tams.is_init:
            raise BadRequest(f"object_id: {post.object_id[:80]!r} is an initialisation object, not media.")
        differs = {
            "key_frame_count": post.key_frame_count not in (UNSET, key_frame_count(stored)),
            "init_object_id": post.init_object_id
            and (self._objects.name_of(post.init_object_id) or "") != stored.tams.init,
            "object_timerange": post.object_timerange not in (UNSET, stored.tams.timerange)
            and _bounds("object_timerange", str(post.object_timerange)) != (stored.start, stored.end),
            "frames": post.frames is not UNSET
            and self._with_table(stored, post.frames, ts_offset).columns != stored.columns,
        }
        for name in filter(differs.get, differs):
            raise BadRequest(f"{name} is not what the object was first registered with. Leave it out.")

    def _with_table(self, stored: StoredObject, table: list[FrameRow], ts_offset: int) -> StoredObject:
        if len(table) > self._most_frames:
            raise TooLarge(
                f"frames has {len(table)} items, and may have {self._most_frames} (FRAMEWELL_MAX_BATCH). "
                "Split the object."
            )
        return stored.with_frames(parse_table(table, self._flow.head.rate, stored.size, ts_offset))


def _window(
    post: SegmentPost, stored: StoredObject, bounds: tuple[int, int] | None, ts_offset: int
) -> Window:
    start, end = bounds or (stored.start + ts_offset, stored.end + ts_offset)
    if post.frames is UNSET and not stored.start <= start - ts_offset < end - ts_offset <= stored.end:
        raise BadRequest(
            f"timerange less ts_offset is {TimeRange.from_ns(start - ts_offset, end - ts_offset)}, which "
            f"does not lie within the object's {TimeRange.from_ns(stored.start, stored.end)}."
        )
    with _naming("timerange and ts_offset" if ts_offset else "timerange"):
        window = Window.onto(stored, start, end, ts_offset)
    fields = SegmentFields(
        last_duration=_given(post.last_duration),
        sample_offset=_given(post.sample_offset),
        sample_count=_given(post.sample_count),
        timerange=None if post.timerange == str(window.segment.timerange) else _given(post.timerange),
        ts_offset="0:0" if post.ts_offset == "0:0" and post.frames is UNSET else None,
    )
    if fields != NO_SEGMENT_FIELDS:
        window.segment.tams = fields
    return window


def _given(value: T | UnsetType) -> T | None:
    return None if value is UNSET else value


def _chosen(object_id: str, posted: PostedObject) -> str | None:
    return None if object_id == posted.name else object_id


def _not_uploaded(object_id: str) -> BadRequest:
    return BadRequest(
        f"Object {object_id[:100]!r} has not been uploaded. Finish the upload, then register it."
    )
