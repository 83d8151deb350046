"""The objects that one request's segments name by id, and the URLs that it gives them."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from framewell_service.errors import BadRequest, WrongParts
from framewell_service.objects.allocation import allocate
from framewell_service.objects.directory import ObjectDirectory, Urls
from framewell_service.objects.multipart import MultipartUploads
from framewell_service.objects.record import StoredObject
from framewell_service.objects.references import Reference, References, unknown_object
from framewell_service.objects.rows import read_record
from framewell_service.store import Stat
from framewell_service.timeline.flow import Flow

_LOOKUPS_AT_ONCE = 32


@dataclass(slots=True, eq=False)
class PostedObject:
    name: str
    reference: Reference | None = None
    """Set if a flow refers to it already, or once a segment of this request has described it."""
    upload: Stat | None = None
    """Set if it is new, and its bytes are in the store."""
    refusal: BadRequest | None = None
    """Why this flow may not use it."""
    urls: Urls = field(default_factory=dict)
    """Where clients say that it can also be had. Read only if the request adds to them."""
    takes_id_from: str | None = None
    """Set if only this request has given it its id: the name of the object that last had the id, or ""."""

    @property
    def is_new(self) -> bool:
        return self.reference is None or self.reference.found_in is None


class PostedObjects:
    def __init__(
        self,
        flow: Flow,
        references: References,
        directory: ObjectDirectory,
        uploads: MultipartUploads,
        generation: int,
    ) -> None:
        self._generation = generation
        self._flow = flow
        self._references = references
        self._directory = directory
        self._uploads = uploads
        self._names: dict[str, str] = {}
        self._by_name: dict[str, PostedObject] = {}

    def new_record(self, posted: PostedObject) -> StoredObject:
        stored = StoredObject.of(posted.name, posted.upload)
        stored.generation = self._generation
        return stored

    async def look_up(self, ids: Collection[str], with_urls: Collection[str]) -> None:
        """This changes nothing but to join uploads' parts, and is safe to repeat."""
        self._names = await self._directory.names_of(ids)
        await self._find_all({name: object_id for object_id, name in self._names.items()})
        if with_urls:
            await self._look_up_urls(with_urls)
        # An object that is in use brings its initialisation object along.
        inits = [one.reference.object.tams.init for one in self._by_name.values() if one.reference]
        await self._find_all({name: name for name in inits if name and name not in self._by_name})

    def add_upload(self, name: str, stat: Stat) -> None:
        """An object that this request has stored, and so need not look up."""
        self._names[name] = name
        self._by_name[name] = PostedObject(name, upload=stat)

    def name_of(self, object_id: str) -> str | None:
        return self._names.get(object_id)

    def get(self, object_id: str, name: str | None = None) -> PostedObject:
        """Raises if the flow may not use it."""
        posted = self._by_name.get(name or self._names.get(object_id, ""))
        if posted is None or posted.refusal:
            raise posted.refusal if posted and posted.refusal else unknown_object(object_id)
        return posted

    async def record_urls_of_new(self, ids: Collection[str]) -> None:
        """Call before placing segments, so that no reader or webhook meets an object without its URLs."""
        posted = {object_id: self.get(object_id) for object_id in ids}
        if named := {id_: one.name for id_, one in posted.items() if one.takes_id_from is not None}:
            await self._directory.assign_ids(named, {one.takes_id_from or "" for one in posted.values()})
        await self._directory.set_urls({one.name: one.urls for one in posted.values() if one.is_new})

    async def settle_urls(self, object_id: str, added: Urls, *, placed: bool) -> None:
        """Call after placing a segment. A segment that failed must leave no URLs on an unused upload."""
        posted = self.get(object_id)
        if placed and not posted.is_new:
            await self._directory.add_urls(posted.name, added)
        elif not placed and posted.upload and not await read_record(self._flow.view, posted.name):
            await self._directory.set_urls({posted.name: {}})

    async def _find_all(self, ids_by_name: dict[str, str]) -> None:
        wanted = list(ids_by_name.items())
        for at in range(0, len(wanted), _LOOKUPS_AT_ONCE):
            await asyncio.gather(*(self._find(*one) for one in wanted[at : at + _LOOKUPS_AT_ONCE]))

    async def _find(self, name: str, object_id: str) -> None:
        posted = self._by_name[name] = PostedObject(name)
        try:
            found = await self._references.find(self._flow.incarnation, self._flow.view, name, self._uploads)
        except BadRequest as error:
            posted.refusal = error if isinstance(error, WrongParts) else unknown_object(object_id)
        else:
            posted.reference, posted.upload = (found, None) if isinstance(found, Reference) else (None, found)

    async def _look_up_urls(self, ids: Collection[str]) -> None:
        """An id that comes with URLs and has no object names a new one, which is held elsewhere."""
        known = await self._directory.urls_of([self._names[id_] for id_ in ids if id_ in self._names])
        for object_id in ids:
            name = self._names.get(object_id, "")
            posted = self._by_name.get(name)
            # With URLs and no references it has been deleted. With neither, it may be another flow's upload.
            if posted is None or (posted.refusal and name != object_id and known[name]):
                self._names[object_id] = new_name = allocate(self._flow.incarnation)
                self._by_name[new_name] = PostedObject(new_name, takes_id_from=name)
            elif not posted.is_new:
                posted.urls = known[name]
