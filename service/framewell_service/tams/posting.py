"""Segments as clients post them, with or without a frame table."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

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
    WrongParts,
)
from framewell_service.keys import new_object_name, object_key
from framewell_service.store import Stat
from framewell_service.tams.backend import LABEL
from framewell_service.tams.frame_table import Crc, FrameRow, object_with_table
from framewell_service.tams.objects import ObjectRegister, Urls, merged
from framewell_service.tams.shapes import Integer, Timerange, Timestamp
from framewell_service.tams.showing import key_frame_count
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.frame import StoredObject, check_times
from framewell_service.timeline.multipart import Joining, SentParts
from framewell_service.timeline.registering import Held, Registrar, Registration, not_uploaded, unknown_object
from framewell_service.timeline.segment import Window
from framewell_service.timeline.writing import upload_lifetime

ObjectId = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
_LOOKUPS_AT_ONCE = 32
_KEPT_AS_GIVEN = ("last_duration", "sample_offset", "sample_count")


class AddedUrl(msgspec.Struct):
    url: Annotated[str, msgspec.Meta(max_length=8192)]
    label: Annotated[str, msgspec.Meta(max_length=256)]


class SegmentPost(msgspec.Struct):
    object_id: ObjectId
    timerange: Timerange | UnsetType = UNSET
    ts_offset: Timestamp | UnsetType = UNSET
    frames: list[FrameRow] | UnsetType = UNSET
    crc32c: Crc | UnsetType = UNSET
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

    def __init__(
        self, flow: Flow, registrar: Registrar, register: ObjectRegister, uploads: Joining, most_frames: int
    ) -> None:
        self._flow = flow
        self._registrar = registrar
        self._register = register
        self._uploads = uploads
        self._most_frames = most_frames
        self._names: dict[str, str] = {}
        self._found: dict[str, Held | Stat | BadRequest | None] = {}
        self._fresh: dict[str, StoredObject] = {}
        """The new objects by id, as the first segment to use each described it."""
        self._urls: dict[str, Urls] = {}
        self._unclaimed: dict[str, str] = {}
        """The ids of new objects held elsewhere, each with the name of the one that last had it, if any."""

    async def store(self, posts: Sequence[SegmentPost]) -> list[ServiceError | None]:
        """Each one's failure, if any. `look_up` comes first."""
        prepared: list[Registration | ServiceError] = []
        for post in posts:
            try:
                prepared.append(self._prepare(post))
            except (BadRequest, TooLarge) as refusal:
                prepared.append(refusal)
        ready = {at: step for at, step in enumerate(prepared) if isinstance(step, Registration)}
        await self._record_new({posts[at].object_id for at in ready if posts[at].get_urls})
        failures = [None if isinstance(step, Registration) else step for step in prepared]
        outcomes = await self._registrar.register(self._flow, list(ready.values()))
        for at, outcome in zip(ready, outcomes, strict=True):
            if isinstance(outcome, ServiceError):
                failures[at] = SegmentOverlap(str(outcome)) if isinstance(outcome, Conflict) else outcome
            elif outcome.repeats and await self._shows_other_part(ready[at]):
                failures[at] = SegmentOverlap(
                    "timerange has this object at another ts_offset. Delete that first."
                )
        await asyncio.gather(
            *(self._settle_urls(posts[at], failures[at]) for at in ready if posts[at].get_urls)
        )
        return failures

    async def _record_new(self, with_urls: set[str]) -> None:
        """Before the segments, so that no reader or webhook meets an object without its URLs."""
        if claims := {id_: self._names[id_] for id_ in with_urls & self._unclaimed.keys()}:
            await self._register.claim(claims, set(self._unclaimed.values()))
        names = [self._names[id_] for id_ in with_urls if not isinstance(self._found[id_], Held)]
        await self._register.set_urls({name: self._urls[name] for name in names})

    async def _settle_urls(self, post: SegmentPost, failure: ServiceError | None) -> None:
        name, found = self._names[post.object_id], self._found[post.object_id]
        if isinstance(found, Held) and not failure:
            await self._register.add_urls(name, by_label(post.get_urls))
        elif isinstance(found, Stat) and failure and not await self._flow.timeline.held(name):
            await self._register.set_urls({name: {}})

    async def _shows_other_part(self, repeat: Registration) -> bool:
        """With no frame table, only `ts_offset` tells two stretches of an object apart."""
        new = repeat.window.segment
        if repeat.window.object.columns:
            return False
        there = await anext(self._flow.timeline.segments(new.start, new.end, page=1), None)
        return any(old.object == new.object and old.ts_offset != new.ts_offset for old in there or ())

    async def look_up(self, posts: Sequence[SegmentPost]) -> None:
        """Find the objects. This changes no timeline, and is safe to repeat."""
        ids = {post.object_id for post in posts} | {p.init_object_id for p in posts if p.init_object_id}
        self._names = await self._register.names_of(ids)
        known = list(self._names)
        for at in range(0, len(known), _LOOKUPS_AT_ONCE):
            await asyncio.gather(*map(self._find, known[at : at + _LOOKUPS_AT_ONCE]))
        if with_urls := {post.object_id for post in posts if post.get_urls}:
            await self._name_those_elsewhere(with_urls)
        # A reused object brings its initialisation object along.
        for found in list(self._found.values()):
            init = found.object.init if isinstance(found, Held) else None
            if init and init not in self._names:
                self._names[init] = init
                await self._find(init)

    async def _name_those_elsewhere(self, ids: set[str]) -> None:
        self._urls = await self._register.urls_of([self._names[id_] for id_ in ids & self._names.keys()])
        for id_ in ids:
            old = self._names.get(id_, "")
            # It has URLs and no segment, so it is no upload that another flow has yet to register.
            gone = old != id_ and isinstance(self._found.get(id_), BadRequest) and self._urls[old]
            if gone or not old:
                self._names[id_] = new_object_name(self._flow.incarnation, upload_lifetime(0))
                self._unclaimed[id_], self._found[id_] = old, None
            if not isinstance(self._found[id_], Held):
                self._urls[self._names[id_]] = {}

    async def _find(self, object_id: str) -> None:
        try:
            self._found[object_id] = await self._registrar.find(
                self._flow, self._names[object_id], self._uploads
            )
        except WrongParts as error:
            self._found[object_id] = error
        except BadRequest:
            self._found[object_id] = unknown_object(object_id)

    def _existing(self, object_id: str) -> Held | Stat | None:
        found = self._found.get(object_id, unknown_object(object_id))
        if isinstance(found, BadRequest):
            raise found
        return found

    def _prepare(self, post: SegmentPost) -> Registration:
        ts_offset = _time("ts_offset", post.ts_offset)
        if _time("last_duration", post.last_duration) < 0:
            raise BadRequest("last_duration cannot be negative.")
        bounds = None if post.timerange is UNSET else _bounds("timerange", post.timerange)
        found = self._existing(post.object_id)
        name = self._names[post.object_id]
        urls = merged(self._urls[name], by_label(post.get_urls)) if post.get_urls else None
        stored = found.object if isinstance(found, Held) else self._fresh.get(post.object_id)
        if stored is None:
            assert not isinstance(found, Held)
            stored = self._new_object(post, found, bounds, ts_offset)
        else:
            self._check_unchanged(post, stored, ts_offset)
        start, end = bounds or (stored.start + ts_offset, stored.end + ts_offset)
        if post.frames is UNSET and not stored.start <= start - ts_offset < end - ts_offset <= stored.end:
            raise BadRequest(
                f"timerange less ts_offset is {TimeRange.from_ns(start - ts_offset, end - ts_offset)}, which "
                f"does not lie within the object's {TimeRange.from_ns(stored.start, stored.end)}."
            )
        with _naming("timerange and ts_offset" if ts_offset else "timerange"):
            window = Window.onto(stored, start, end, ts_offset)
        window.segment.details = _as_given(post, str(window.segment.timerange))
        registration = Registration(window, same_object_only=post.frames is UNSET)
        objects = [found if isinstance(found, Held) else stored]
        if stored.init:
            window.segment.also = [stored.init]
            objects.append(self._init_object(post.init_object_id or stored.init))
        for used in objects:
            if isinstance(used, Held):
                registration.held.append(used)
            else:
                registration.fresh.append(used)
                self._fresh[used.id] = self._fresh[used.name] = used
        if urls:
            self._urls[name] = urls
        return registration

    def _new_object(
        self, post: SegmentPost, stat: Stat | None, bounds: tuple[int, int] | None, ts_offset: int
    ) -> StoredObject:
        name = self._names[post.object_id]
        details: dict[str, Any] = {} if name == post.object_id else {"id": post.object_id}
        if stat is None:
            if not post.get_urls or post.frames is not UNSET:
                raise not_uploaded(post.object_id)
            stat, details["elsewhere"] = Stat(object_key(name), 0, "", 0), True
        if post.crc32c is not UNSET:
            if stat.crc32c not in (None, post.crc32c):
                raise DigestMismatch(
                    f"crc32c: the store has {stat.crc32c} for {post.object_id[:80]!r}. Upload it again."
                )
            stat = replace(stat, crc32c=post.crc32c)
        if post.frames is not UNSET:
            stored = self._with_table(name, stat, post.frames, ts_offset)
        else:
            assert bounds
            if post.object_timerange is not UNSET:
                start, end = _bounds("object_timerange", post.object_timerange)
            else:
                start, end = bounds[0] - ts_offset, bounds[1] - ts_offset
            stored = StoredObject(name, stat.size, stat.etag, start, end, crc32c=stat.crc32c)
        if post.object_timerange:
            details["timerange"] = post.object_timerange
        elif post.frames is UNSET and not ts_offset and post.timerange != str(TimeRange.from_ns(start, end)):
            details["timerange"] = post.timerange
        if post.key_frame_count is not UNSET:
            details["key_frame_count"] = post.key_frame_count
        if post.init_object_id:
            if post.init_object_id == post.object_id:
                raise BadRequest("init_object_id must name another object than object_id does.")
            self._existing(post.init_object_id)
            details["init"] = self._names[post.init_object_id]
        stored.details = details
        return stored

    def _init_object(self, object_id: str) -> Held | StoredObject:
        if fresh := self._fresh.get(object_id):
            stored, found = fresh, None
        elif (found := self._existing(object_id)) is None:
            raise not_uploaded(object_id)
        elif isinstance(found, Held):
            stored = found.object
        else:
            name = self._names[object_id]
            details = {"is_init": True} | ({} if name == object_id else {"id": object_id})
            stored = StoredObject(name, found.size, found.etag, 0, 0, details=details, crc32c=found.crc32c)
        if not stored.is_init:
            raise BadRequest(f"init_object_id: object {object_id[:80]!r} is already in use as media.")
        return found if isinstance(found, Held) else stored

    def _check_unchanged(self, post: SegmentPost, stored: StoredObject, ts_offset: int) -> None:
        if stored.is_init:
            raise BadRequest(f"object_id: {post.object_id[:80]!r} is an initialisation object, not media.")
        stat = Stat(object_key(stored.name), stored.size, stored.etag, 0)
        extent = (stored.start, stored.end)
        differs = {
            "key_frame_count": post.key_frame_count not in (UNSET, key_frame_count(stored)),
            "init_object_id": post.init_object_id and self._names.get(post.init_object_id, "") != stored.init,
            "object_timerange": post.object_timerange not in (UNSET, stored.details.get("timerange"))
            and _bounds("object_timerange", str(post.object_timerange)) != extent,
            "frames": post.frames is not UNSET
            and self._with_table(stored.name, stat, post.frames, ts_offset).columns != stored.columns,
        }
        for name in filter(differs.get, differs):
            raise BadRequest(f"{name} is not what the object was first registered with. Leave it out.")

    def _with_table(self, name: str, stat: Stat, table: list[FrameRow], ts_offset: int) -> StoredObject:
        if len(table) > self._most_frames:
            raise TooLarge(
                f"frames has {len(table)} items, and may have {self._most_frames} (FRAMEWELL_MAX_BATCH). "
                "Split the object."
            )
        return object_with_table(self._flow, name, stat, table, ts_offset)


def _as_given(post: SegmentPost, timerange: str) -> dict[str, Any]:
    details = {name: value for name in _KEPT_AS_GIVEN if (value := getattr(post, name)) is not UNSET}
    if post.timerange not in (UNSET, timerange):
        details["timerange"] = post.timerange
    if post.ts_offset == "0:0" and post.frames is UNSET:
        details["ts_offset"] = post.ts_offset
    return details
