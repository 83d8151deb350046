"""Documents of one kind, with the rows that list them in order and by what they hold."""

import hashlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from framewell.model.projects import AUTH_CLASSES
from framewell.model.spelling import composed, spellings
from framewell_service.catalogue.reach import EVERYTHING, Reach
from framewell_service.errors import unknown_page
from framewell_service.index import Query, Reader, Transaction, prefix_end

Document = dict[str, Any]

_BATCH = 64
_DATES = ("created", "updated", "metadata_updated", "expiry")
_SORTED_BYTES = 200
_MOST_FACETS = 32
_FEW = 512
"""A project with no more records than this is read whole, rather than sought among all the others."""


class Record(msgspec.Struct, omit_defaults=True):
    document: Document
    incarnation: str = ""
    """Names a flow's log. An id that is deleted and created again gets a new one."""
    version: int = 0
    """Rises with each change, so that a late copy cannot undo a newer one."""
    private: dict[str, Any] = {}
    """What the service keeps about it and never shows."""

    @property
    def id(self) -> str:
        return str(self.document["id"])


_decode = msgspec.json.Decoder(Record).decode


def tag_values(tag: str | list[str]) -> list[str]:
    return [tag] if isinstance(tag, str) else tag


@dataclass(frozen=True)
class TagFilter:
    one_of: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exists: Mapping[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.one_of or self.exists)

    def admits(self, document: Document) -> bool:
        tags = document.get("tags", {})
        return all((name in tags) == wanted for name, wanted in self.exists.items()) and all(
            not set(map(composed, wanted)).isdisjoint(map(composed, tag_values(tags.get(name, []))))
            for name, wanted in self.one_of.items()
        )


@dataclass(frozen=True)
class Selection:
    equal: Mapping[str, object] = field(default_factory=dict)
    """Wanted values by field, with a dot into a nested one. None wants any."""
    tags: TagFilter = field(default_factory=TagFilter)
    sort_by: str | None = None
    reverse: bool = False
    after: str | None = None
    """The place of the last document of the previous page."""
    reach: Reach = EVERYTHING

    def admits(self, document: Document) -> bool:
        return (
            self.reach.admits(document)
            and self.tags.admits(document)
            and all(wanted is None or _has(document, path, wanted) for path, wanted in self.equal.items())
        )


def _has(document: Document, path: str, wanted: object) -> bool:
    parent, _, name = path.rpartition(".")
    found = (document.get(parent, {}) if parent else document).get(name)
    if isinstance(found, str) and isinstance(wanted, str):
        return composed(found) == composed(wanted)
    # A flag that is left out is false.
    return found == wanted or (found is None and wanted is False)


class Shelf:
    def __init__(self, kind: str, orders: Sequence[str], facets: Sequence[str] = ()) -> None:
        """The first order is the default. In it, a search by tag or by one of `facets` reads no others."""
        self._kind = kind
        self._orders = orders
        self._facets = facets

    async def get(self, rows: Reader, id_: str) -> Record | None:
        return (await self.get_many(rows, [id_]))[0]

    async def get_many(self, rows: Reader, ids: Sequence[str]) -> list[Record | None]:
        values = await rows.get_many([self.key(id_) for id_ in ids])
        return [None if value is None else _decode(value) for value in values]

    def replace(self, rows: Transaction, old: Record | None, new: Record | None) -> None:
        rows.swap(self._rows(old), self._rows(new))
        if old and new:
            self.list_composed(rows, new)

    def list_composed(self, rows: Transaction, record: Record) -> None:
        """Format 1 listed a record only under its label and tags as they were spelled."""
        for facet in self._facets_of(record.document):
            if not facet[-1].isascii():
                rows.put(self._row_under(record.document, (*facet[:-1], composed(facet[-1]))))

    async def ids_with(self, rows: Reader, facet: str, value: str, limit: int) -> list[str]:
        prefix = self._list(self._orders[0], facet, composed(value))
        return [key[-36:].decode() for key, _ in await rows.scan(Query(prefix, prefix_end(prefix), limit))]

    async def count(self, rows: Reader) -> int:
        prefix = self._list(self._orders[0])
        return sum([len(page) async for page in rows.pages(Query(prefix, prefix_end(prefix), 1024))])

    async def select(self, rows: Reader, selection: Selection) -> AsyncIterator[list[tuple[str, Record]]]:
        """Batches of the matching records in order, each with its place."""
        order = selection.sort_by or self._orders[0]
        backwards = (order in _DATES) != selection.reverse
        prefixes, after = self._lists_for(order, selection), selection.after
        if after is not None and not _is_place(after, order):
            raise unknown_page()
        if selection.reach.classes is not None and not self._has_facet(order, selection):
            if order == self._orders[0] and not selection.tags:
                prefixes = self._lists_of_classes(selection.reach.classes)
            elif (few := await self.few_reached(rows, selection.reach)) is not None:
                placed = {
                    _place(one.document, order).decode(): one for one in few if selection.admits(one.document)
                }
                later = [one for one in placed if not after or (one < after if backwards else one > after)]
                yield [(place, placed[place]) for place in sorted(later, reverse=backwards)]
                return
        while True:
            queries = [Query(prefix, prefix_end(prefix), _BATCH, backwards) for prefix in prefixes]
            if after is not None:
                queries = [q.after(q.start + after.encode()) for q in queries]
            found = {key[len(prefixes[0]) :].decode() for page in await rows.read(queries) for key, _ in page}
            places = sorted(found, reverse=backwards)[:_BATCH]
            yield await self.admitted(rows, places, selection)
            if len(places) < _BATCH:
                return
            after = places[-1]

    async def few_reached(self, rows: Reader, reach: Reach) -> list[Record] | None:
        """All the records that a limited caller reaches, in no order. None if they are many."""
        if reach.classes is None:
            return None
        queries = [Query(one, prefix_end(one), _FEW + 1) for one in self._lists_of_classes(reach.classes)]
        ids = {key[-36:].decode() for page in await rows.read(queries) for key, _ in page}
        return list(filter(None, await self.get_many(rows, sorted(ids)))) if len(ids) <= _FEW else None

    async def admitted(
        self, rows: Reader, places: list[str], selection: Selection
    ) -> list[tuple[str, Record]]:
        """The records at these places that pass the selection. A place ends with its record's id."""
        records = await self.get_many(rows, [place[-36:] for place in places])
        return [
            (place, record)
            for place, record in zip(places, records, strict=True)
            if record and selection.admits(record.document)
        ]

    async def every(self, rows: Reader, selection: Selection | None = None) -> AsyncIterator[Record]:
        async for batch in self.select(rows, selection or Selection()):
            for _, record in batch:
                yield record

    def _has_facet(self, order: str, selection: Selection) -> bool:
        return order == self._orders[0] and any(selection.equal.get(one) is not None for one in self._facets)

    def _lists_of_classes(self, classes: frozenset[str]) -> list[bytes]:
        return [self._list(self._orders[0], "tag", AUTH_CLASSES, one) for one in classes]

    def _lists_for(self, order: str, selection: Selection) -> list[bytes]:
        """Lists that together hold every match, and as little else as may be."""
        if order == self._orders[0]:
            for facet in self._facets:
                if (value := selection.equal.get(facet)) is not None:
                    return [self._list(order, facet, one) for one in spellings(str(value))]
            for name, values in selection.tags.one_of.items():
                if 0 < len(values) <= _MOST_FACETS:
                    return [
                        self._list(order, "tag", name, one) for value in values for one in spellings(value)
                    ]
            for name, wanted in selection.tags.exists.items():
                if wanted:
                    return [self._list(order, "tag", name)]
        return [self._list(order)]

    def _rows(self, record: Record | None) -> dict[bytes, bytes]:
        if record is None:
            return {}
        document = record.document
        rows = {self._list(order) + _place(document, order): b"" for order in self._orders}
        for facet in self._facets_of(document):
            for one in {facet, (*facet[:-1], composed(facet[-1]))}:
                rows[self._row_under(document, one)] = b""
        return rows | {self.key(record.id): msgspec.json.encode(record)}

    def _facets_of(self, document: Document) -> list[tuple[str, ...]]:
        tags = document.get("tags", {})
        return [
            *((facet, document[facet]) for facet in self._facets if facet in document),
            *(("tag", name) for name in tags),
            *(("tag", name, value) for name in tags for value in tag_values(tags[name])),
        ]

    def _row_under(self, document: Document, facet: tuple[str, ...]) -> bytes:
        return self._list(self._orders[0], *facet) + _place(document, self._orders[0])

    def key(self, id_: str) -> bytes:
        return f"{self._kind}/{id_}".encode()

    def _list(self, order: str, *facet: str) -> bytes:
        digest = hashlib.sha256(msgspec.json.encode([self._kind, order, *facet])).hexdigest()
        return f"list/{digest[:20]}/".encode()


def _place(document: Document, order: str) -> bytes:
    """Sorts as the field does, and ends with the id. Those that lack the field go last."""
    value = document.get(order)
    if value is None:
        value = "~"
    elif order not in _DATES:
        value = value.casefold().encode()[:_SORTED_BYTES].hex()
    return f"{value}-{document['id']}".encode()


def _is_place(text: str, order: str) -> bool:
    value = "[0-9-]{10}T[0-9:.]{15}Z" if order in _DATES else "(?:[0-9a-f]{2})*"
    return bool(re.fullmatch(f"(?:~|{value})-[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}", text))


FLOWS = Shelf("flow", ["created", "metadata_updated", "label"], ["source_id", "label", "profile_id"])
SOURCES = Shelf("source", ["created", "updated", "label"], ["label"])
PROFILES = Shelf("profile", ["label"], ["label"])
WEBHOOKS = Shelf("webhook", ["url"])
DELETIONS = Shelf("deletion", ["created", "expiry"], ["status"])
SNAPSHOTS = Shelf("snapshot", ["created"], ["label"])
