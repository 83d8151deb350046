"""What is kept about objects apart from any flow: ids that clients chose, and URLs that they added.

The service only ever repeats such a URL. It never fetches one.
"""

import hashlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence

import msgspec
from cachetools import LRUCache

from framewell_service.catalogue import Catalogue
from framewell_service.errors import BadRequest, NotFound
from framewell_service.index import Query, Tables, Transaction, prefix_end
from framewell_service.objects.allocation import owner_of

LOG = "objects"
_MOST_URLS = 64

Urls = dict[str, str]
"""By label."""


def alias_key(object_id: str) -> bytes:
    return b"id/" + hashlib.sha256(object_id.encode()).hexdigest().encode()


def _chosen_key(name: str) -> bytes:
    """Its value is the key of the object's `id/` row, which `gc` could not otherwise find."""
    return b"chosen/" + name.encode()


def _urls_key(name: str) -> bytes:
    return b"urls/" + name.encode()


def _urls(value: bytes | None) -> Urls:
    return {} if value is None else msgspec.json.decode(value, type=Urls)


def merged(known: Urls, added: Urls) -> Urls:
    for label, url in added.items():
        if known.get(label, url) != url:
            raise BadRequest(f"label: the object has another URL labelled {label[:80]!r}. Delete that first.")
    if len(known | added) > _MOST_URLS:
        raise BadRequest(f"get_urls: an object may have at most {_MOST_URLS} URLs of its clients'.")
    return known | added


class ObjectDirectory:
    def __init__(self, tables: Tables, catalogue: Catalogue) -> None:
        self.table = tables.open(LOG)
        self._catalogue = catalogue
        self._known_flows: LRUCache[str, bool] = LRUCache(4096)

    async def minted(self, object_ids: Collection[str]) -> set[str]:
        """The ids that this store gave out. Another Framewell's look the same, but name no flow of ours."""
        owners = {id_: owner for id_ in object_ids if (owner := owner_of(id_))}
        ours = set()
        for owner in set(owners.values()):
            if self._known_flows.get(owner) or await self._catalogue.incarnation(owner):
                self._known_flows[owner] = True
                ours.add(owner)
        return {id_ for id_, owner in owners.items() if owner in ours}

    async def names_of(self, object_ids: Collection[str]) -> dict[str, str]:
        """An id that the service minted is the object's name. One that nobody has is left out."""
        names = {object_id: object_id for object_id in await self.minted(object_ids)}
        if chosen := [object_id for object_id in object_ids if object_id not in names]:
            values = await self.table.read(lambda view: view.get_many(list(map(alias_key, chosen))))
            names |= {id_: value.decode() for id_, value in zip(chosen, values, strict=True) if value}
        return names

    async def assign_ids(self, names: Mapping[str, str], instead_of: Collection[str] = ()) -> None:
        """Give each of these ids its object's name, or none of them. `instead_of` names objects now gone."""
        minted = await self.minted(names)

        async def change(rows: Transaction) -> None:
            known = await rows.get_many(list(map(alias_key, names)))
            for (object_id, name), taken in zip(names.items(), known, strict=True):
                if (taken and taken.decode() not in instead_of) or object_id in minted:
                    raise BadRequest(f"object_ids: {object_id[:80]!r} is taken. Choose another id.")
                rows.put(alias_key(object_id), name.encode())
                rows.put(_chosen_key(name), alias_key(object_id))

        await self.table.commit(change)

    async def urls_of(self, names: Sequence[str]) -> dict[str, Urls]:
        values = await self.table.read(lambda view: view.get_many(list(map(_urls_key, names))))
        return dict(zip(names, map(_urls, values), strict=True))

    async def add_urls(self, name: str, added: Urls) -> None:
        async def change(rows: Transaction) -> None:
            known = _urls(await rows.get(_urls_key(name)))
            if (urls := merged(known, added)) != known:
                rows.put(_urls_key(name), msgspec.json.encode(urls))

        await self.table.commit(change)

    async def set_urls(self, urls: Mapping[str, Urls]) -> None:
        """By name, for objects that no segment uses yet."""

        async def change(rows: Transaction) -> None:
            for name in urls:
                rows.put(_urls_key(name), msgspec.json.encode(urls[name]))

        if urls:
            await self.table.commit(change)

    async def remove_url(self, name: str, label: str, *, keep_one: bool) -> None:
        async def change(rows: Transaction) -> None:
            urls = _urls(await rows.get(_urls_key(name)))
            if urls.pop(label, None) is None:
                raise NotFound(f"The object has no instance labelled {label[:80]!r}.")
            if keep_one and not urls:
                raise BadRequest("This is the object's only instance. Delete its segments instead.")
            rows.put(_urls_key(name), msgspec.json.encode(urls))

        await self.table.commit(change)

    async def forget(self, names: Sequence[str]) -> None:
        """Free the ids, and drop the URLs, of objects that are gone for good."""

        async def change(rows: Transaction) -> None:
            keys = [*map(_chosen_key, names), *map(_urls_key, names)]
            values = await rows.get_many(keys)
            for name, alias in zip(names, values, strict=False):
                if alias and await rows.get(alias) == name.encode():
                    rows.delete(alias)
            for key, value in zip(keys, values, strict=True):
                if value is not None:
                    rows.delete(key)

        await self.table.commit(change)

    async def entries(self) -> AsyncIterator[tuple[bytes, bytes, str]]:
        """Every row's key and value, and the name of the object that it is about."""
        view = await self.table.view()
        for prefix in (b"chosen/", b"id/", b"urls/"):
            async for page in view.pages(Query(prefix, prefix_end(prefix), 1024)):
                for key, value in page:
                    yield key, value, (value if prefix == b"id/" else key.removeprefix(prefix)).decode()
