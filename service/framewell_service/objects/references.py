"""Which flows refer to an object, and when one more may.

A flow may refer to an upload of its own, once and before its deadline, or to any object that a snapshot
keeps, or that some flow refers to now or did above its horizon. Nothing else is allowed, so `gc` can delete
an object that has been without references.
"""

import asyncio
import copy
import secrets
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from framewell_service.catalogue import Catalogue
from framewell_service.catalogue.snapshots import kept_pin, pins_of_log
from framewell_service.errors import BadRequest, Forbidden, TooSlow
from framewell_service.index import Reader, Tables, Transaction
from framewell_service.index.frozen import load_pinned
from framewell_service.keys import is_flow_log, object_key
from framewell_service.objects.allocation import check_deadline, owner_of
from framewell_service.objects.multipart import MultipartUploads
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import (
    decode_record,
    read_record,
    record_key,
    release_key,
    request_key,
    uses_of,
)
from framewell_service.store import Stat, Store

_STATS_AT_ONCE = 32
_Reaches = Callable[[str], Awaitable[bool]]


class Reference(NamedTuple):
    """An object that a flow is about to refer to."""

    object: StoredObject
    found_in: str | None = None
    """The incarnation of a flow that refers to it already, or a snapshot's flow's id. None for an upload."""
    held: Callable[[], None] | None = None
    """For an object from a flow's past, in place of `found_in`. Raises unless `gc` is still kept from it."""


async def _any_flow(_: str) -> bool:
    return True


class References:
    def __init__(self, store: Store, tables: Tables, catalogue: Catalogue) -> None:
        self._reaches: _Reaches = _any_flow
        self._store = store
        self._tables = tables
        self._catalogue = catalogue
        self.put_back: Callable[[StoredObject], Awaitable[None]] | None = None
        """Fetches a missing object from the mirror, if that has it."""

    def limited_to(self, reaches: _Reaches) -> "References":
        """`reaches` takes a `Reference.found_in`, and says whether the caller may read that flow."""
        limited = copy.copy(self)
        limited._reaches = reaches
        return limited

    async def find(
        self, incarnation: str, flow_rows: Reader, name: str, uploads: MultipartUploads
    ) -> Reference | Stat | None:
        """An object that a flow may refer to: one in use, or its own upload. None if that is unfinished."""
        record, released = await flow_rows.get_many([record_key(name), release_key(name)])
        if record is not None:
            return Reference(decode_record(record), incarnation)
        if owner_of(name) == incarnation and released is None:
            if stat := await uploads.stat(name):
                await self._store.settle(stat.key)
            return stat
        async for stored, found_in in self.to(name):
            return Reference(stored, found_in)
        # It must not pass for a deleted object, whose id a new one may take.
        if self._reaches is not _any_flow and await anext(self._to(name, _any_flow), None) is not None:
            raise Forbidden(
                f"Object {name} is in use only outside this token's classes. Upload the bytes anew."
            )
        raise unknown_object(name)

    def to(self, name: str) -> AsyncGenerator[tuple[StoredObject, str]]:
        """The object's record in each flow that refers to it now, and that flow's incarnation.

        If no flow does, then its record in each snapshot's flow that keeps it, and that flow's id.
        """
        return self._to(name, self._reaches)

    async def _to(self, name: str, reaches: _Reaches) -> AsyncGenerator[tuple[StoredObject, str]]:
        if (owner := owner_of(name)) is None:
            return
        is_used = False
        async for incarnation in self._catalogue.possible_referrers(owner):
            stored = await self._tables.open(incarnation).read(lambda view: read_record(view, name))
            if stored and await reaches(incarnation):
                is_used = True
                yield stored, incarnation
        if is_used:
            return
        async for incarnation in self._catalogue.possible_referrers(owner):
            for pin, end in (await self._catalogue.table.read(partial(pins_of_log, log=incarnation))).items():
                state = None if end else await load_pinned(self._tables.layout(pin.log), pin.root)
                if state and (stored := await read_record(state, name)) and await reaches(pin.id):
                    yield stored, pin.id

    async def prepare(self, incarnation: str, references: Iterable[Reference]) -> "NewReferences":
        """Call before a flow commits these references."""
        references = list(references)
        new = NewReferences(self._tables, self._catalogue, incarnation, references)
        names = [*new.shared, *(reference.object.name for reference in references if reference.held)]
        # So that an object's references can be found without replaying every flow.
        await self._catalogue.record_references(set(filter(None, map(owner_of, names))), incarnation)
        return new

    async def missing(self, objects: Iterable[StoredObject]) -> set[str]:
        """Those that the store lacks. In a full store `gc` deletes before it can commit a horizon."""
        here, missing = [stored for stored in objects if not stored.tams.elsewhere], set[str]()
        for at in range(0, len(here), _STATS_AT_ONCE):
            some = here[at : at + _STATS_AT_ONCE]
            found = await asyncio.gather(*map(self._is_there, some))
            missing.update(stored.name for stored, is_there in zip(some, found, strict=True) if not is_there)
        return missing

    async def _is_there(self, stored: StoredObject) -> bool:
        stat = await self._store.stat(key := object_key(stored.name))
        if stat is None and self.put_back:
            await self.put_back(stored)
            stat = await self._store.stat(key)
        return stat is not None


class NewReferences:
    """Those that one request adds to one flow."""

    def __init__(
        self, tables: Tables, catalogue: Catalogue, incarnation: str, references: Iterable[Reference]
    ) -> None:
        self._tables = tables
        self._catalogue = catalogue
        self._incarnation = incarnation
        self._request = secrets.token_bytes(8)
        self.shared = {
            stored.name: found_in
            for stored, found_in, _ in references
            if found_in and found_in != incarnation
        }
        """The objects that come from other flows, each with the flow that it was found in."""

    async def admit(
        self, references: Iterable[Reference], transaction: Transaction
    ) -> Mapping[str, StoredObject]:
        """Check the rule as part of the commit. Returns the records that the flow does not have yet."""
        lacking = {}
        for stored, found_in, held in references:
            name = stored.name
            record, released, request = await transaction.get_many(
                [record_key(name), release_key(name), request_key(name)]
            )
            if record is not None:
                if request not in (None, self._request):
                    # This request now relies on the object, so the one that brought it may not withdraw it.
                    transaction.delete(request_key(name))
                if found_in is None and not held and decode_record(record) != stored:
                    raise BadRequest(
                        f"Object {name} is already registered with other properties. Leave them out."
                    )
                continue
            if held:
                held()
            elif found_in == self._incarnation or (found_in is None and released is not None):
                raise unknown_object(name)
            elif found_in is None:
                try:
                    check_deadline(name)
                except TooSlow as expired:
                    raise BadRequest(str(expired)) from None
            else:
                transaction.put(request_key(name), self._request)
            lacking[name] = stored
        return lacking

    async def released_meanwhile(self) -> set[str]:
        """Call after the commit, and withdraw the references to the objects returned.

        Race: `gc` scans while a clip is made. If the other flow still refers to an object after our commit,
        no scan can have seen it without references, however short the grace period.
        """
        by_flow: defaultdict[str, list[str]] = defaultdict(list)
        for name, found_in in self.shared.items():
            by_flow[found_in].append(name)
        released: set[str] = set()
        for found_in, names in by_flow.items():
            if not is_flow_log(found_in):
                if not await self._catalogue.table.read(partial(kept_pin, id_=found_in)):
                    released.update(names)
                continue
            view = await self._tables.open(found_in).view()
            uses = await view.read([uses_of(name, 1) for name in names])
            released.update(name for name, found in zip(names, uses, strict=True) if not found)
        return released

    async def withdrawable(self, names: Iterable[str], transaction: Transaction) -> set[str]:
        """Those that no other request has used, and so has been told that its frames are stored."""
        return {name for name in names if await transaction.get(request_key(name)) == self._request}


def unknown_object(object_id: str) -> BadRequest:
    return BadRequest(
        f"Object {object_id[:100]!r} is neither an upload of this flow nor in use by any flow. "
        "Allocate storage from this flow and upload it first."
    )
