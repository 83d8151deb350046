"""Taking and removing snapshots."""

import asyncio
import hashlib
import time
import uuid
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from framewell.model.original import original_id, original_of
from framewell.model.projects import classes_of
from framewell.model.tree import IN_TREE, TREE
from framewell_service.catalogue import Record, Selection, TagFilter
from framewell_service.catalogue.reach import with_classes
from framewell_service.catalogue.shelf import FLOWS, SNAPSHOTS
from framewell_service.catalogue.snapshots import (
    End,
    Pin,
    delete_pin,
    end_key,
    end_of,
    put_end,
    put_pin,
    snapshot_labelled,
)
from framewell_service.dates import date_time, seconds_of
from framewell_service.errors import (
    BadRequest,
    Conflict,
    FlowNotFound,
    Forbidden,
    Gone,
    NotFound,
    ServiceError,
    Unavailable,
)
from framewell_service.index import Reader, Table, Transaction
from framewell_service.index.background import start_task
from framewell_service.index.frozen import load_pinned
from framewell_service.timeline import rows
from framewell_service.timeline.flow import read_document, read_head
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.horizon import check_horizon
from framewell_service.timeline.timeline import Timeline
from framewell_service.timeline.tracks import track_ids

_FLOWS_AT_ONCE = 64
_TRIES = 5
_DEADLINE_SECONDS = 3600.0
"""A snapshot that makes no progress for this long has died, and `gc` may drop its pins."""
_CLOCK_SKEW = 300.0
_OUTCOME_SECONDS = 86400
_MOST_AT_ONCE = 256


class Wish(msgspec.Struct, frozen=True):
    label: str
    tags: dict[str, list[str] | None]
    """The flows that have each of these tags, with one of its values. None takes any value."""
    flows: list[str] | None
    """Or else the flows with these ids."""
    request: str = ""
    """Its `Idempotency-Key`, which tells a try that is repeated from a new request for the same label."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


class Outcome(NamedTuple):
    record: Record
    is_new: bool


def no_snapshot(id_: str) -> NotFound:
    return NotFound(f"There is no snapshot {id_}. GET /snapshots lists the snapshots.")


class Snapshots:
    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._running: TTLCache[str, asyncio.Task[Outcome]] = TTLCache(_MOST_AT_ONCE, _OUTCOME_SECONDS)

    async def take(self, wish: Wish, caller: str | None, patience: float) -> Outcome | None:
        """None if it takes longer than `patience`. It then goes on, and a repeat waits for the same work."""
        task = self._running.get(digest := wish.digest)
        # The snapshot of a finished task may have been removed since, so only a failure is kept.
        if task is None or (task.done() and not task.cancelled() and not task.exception()):
            task = self._running[digest] = start_task(_Taking(self._flows, wish, caller).run())
        await asyncio.wait([task], timeout=patience)
        if not task.done():
            return None
        self._running.pop(digest, None)
        return task.result()

    async def remove(self, id_: str) -> None:
        """Its pins hold for the grace period, and then `gc` drops them."""

        async def change(catalogue: Transaction) -> None:
            record, reach = await SNAPSHOTS.get(catalogue, id_), self._flows.reach
            if record is None or not reach.admits(record.document):
                raise no_snapshot(id_)
            reach.check_has_all(record.document, "Removing a snapshot")
            # It may be there to guard the footage from the project's own mistakes.
            if reach.is_limited and not record.private.get("by_project"):
                raise Forbidden(
                    "A token with no classes took this snapshot, and only such a token may remove it."
                )
            SNAPSHOTS.replace(catalogue, record, None)
            put_end(catalogue, id_, End(time.time(), is_removed=True))

        await self._flows.catalogue.table.commit(change)


class _Pinned(NamedTuple):
    tracks: list[str]
    """Those that go with it: its tracks, the flow that holds its original, or a tree's movies."""
    totals: rows.Totals | None
    """None for an original, which is counted nowhere."""
    classes: frozenset[str] = frozenset()


class _Taking:
    """One attempt, under an id of its own. Nobody sees it before its last commit."""

    def __init__(self, flows: Flows, wish: Wish, caller: str | None) -> None:
        self._flows = flows
        self._catalogue = flows.catalogue.table
        self._wish = wish
        self._caller = caller
        self._id = str(uuid.uuid4())
        self._created = date_time()
        self._has_begun = False

    async def run(self) -> Outcome:
        label = self._wish.label
        record = await self._catalogue.read(partial(snapshot_labelled, label=label))
        try:
            record = record or await self._take()
        finally:
            if self._has_begun and not (record and record.id == self._id):
                with suppress(ServiceError):
                    await self._catalogue.commit(self._give_up)
        if not self._flows.reach.admits(record.document):
            raise Conflict(f"The label {label!r} is taken, outside this token's classes. Give another.")
        if record.private.get("wish") != self._wish.digest:
            raise Conflict(
                f"The snapshot {label!r} was taken at {record.document['created']}, and is unchanged. "
                "Give another label, or remove that one first."
            )
        return Outcome(record, record.id == self._id)

    async def _take(self) -> Record:
        ids = await self._chosen()
        seen, chosen, done = set(ids), len(ids), 0
        flows = frames = size = 0
        shared: frozenset[str] | None = None
        while some := ids[done : done + _FLOWS_AT_ONCE]:
            pins = (self._pin(id_, at, is_track=at >= chosen) for at, id_ in enumerate(some, done))
            for pinned in await asyncio.gather(*pins, return_exceptions=True):
                if isinstance(pinned, BaseException):
                    raise pinned
                if pinned and (totals := pinned.totals):
                    flows, frames, size = flows + 1, frames + totals.frames, size + totals.size
                    ids += [track for track in dict.fromkeys(pinned.tracks) if track not in seen]
                    seen.update(pinned.tracks)
                    shared = pinned.classes if shared is None else shared & pinned.classes
            done += len(some)
            # A repeat of the request, on another instance, may have finished first.
            if other := await snapshot_labelled(self._catalogue.view_from(0), self._wish.label):
                return other
        if not flows:
            raise BadRequest("No flow matches, so the snapshot would be empty. GET /flows lists the flows.")
        document = {"id": self._id, "label": self._wish.label, "created": self._created}
        document |= {"created_by": self._caller} if self._caller else {}
        counts = {"flows": flows, "frames": frames, "bytes": size}
        reach = self._flows.reach
        private = {"wish": self._wish.digest, "by_project": reach.is_limited}
        record = Record(with_classes({**document, **counts}, reach.classes or shared or ()), private=private)
        return await self._catalogue.commit(partial(self._finish, record))

    async def _chosen(self) -> list[str]:
        wish = self._wish
        if wish.flows is not None:
            return list(dict.fromkeys(wish.flows))
        one_of = {name: values for name, values in wish.tags.items() if values is not None}
        oldest_first = Selection(
            tags=TagFilter(one_of, dict.fromkeys(wish.tags, True)), reverse=True, reach=self._flows.reach
        )
        records = FLOWS.every(await self._catalogue.view(), oldest_first)
        return [record.id async for record in records if not original_of(record.document)]

    async def _pin(self, flow_id: str, number: int, *, is_track: bool) -> _Pinned | None:
        """None if the flow is gone, unless it was asked for by its id."""
        pin = None
        try:
            for _ in range(_TRIES):
                flow = await self._flows.open(flow_id)
                if flow.is_in_snapshot:
                    raise BadRequest(
                        f"Flow {flow_id} is in a snapshot already. Name the flow it was taken of."
                    )
                root, old = await flow.table.fold(), pin
                pin = Pin(self._id, self._wish.label, number, is_track, flow_id, flow.incarnation, root)
                self._has_begun = True
                await self._catalogue.commit(partial(self._swap_pin, old, pin))
                if await _commit_pin(flow.table, pin):
                    state = await load_pinned(self._flows.tables.layout(pin.log), root)
                    return await self._describe(state, flow_id)
        except FlowNotFound:
            if self._wish.flows is not None and not is_track:
                raise
            if pin:
                await self._catalogue.commit(partial(self._swap_pin, pin, None))
            return None
        raise Unavailable(f"gc keeps overtaking the snapshot of flow {flow_id}. Try again.")

    async def _describe(self, pinned: Reader, flow_id: str) -> _Pinned:
        if original_of(document := await read_document(pinned, flow_id)):
            return _Pinned([], None)
        catalogue = self._catalogue.view_from(0)
        original = await FLOWS.get(catalogue, original_id(flow_id))
        others = [original.id] if original and original_of(original.document) else []
        if TREE in document.get("tags", {}):
            async for member in FLOWS.every(catalogue, Selection(tags=TagFilter({IN_TREE: [flow_id]}))):
                others += [member.id] if member.document["tags"][IN_TREE] == [flow_id, member.id] else []
        return _Pinned([*track_ids(document), *others], await Timeline(pinned).totals(), classes_of(document))

    async def _swap_pin(self, old: Pin | None, new: Pin | None, catalogue: Transaction) -> None:
        await self._check_deadline(catalogue)
        if old:
            delete_pin(catalogue, old)
        if new:
            put_pin(catalogue, new)
        put_end(catalogue, self._id, End(time.time() + _DEADLINE_SECONDS, is_removed=False))

    async def _finish(self, record: Record, catalogue: Transaction) -> Record:
        if other := await snapshot_labelled(catalogue, self._wish.label):
            return other
        await self._check_deadline(catalogue)
        SNAPSHOTS.replace(catalogue, None, record)
        catalogue.delete(end_key(self._id))
        return record

    async def _check_deadline(self, catalogue: Transaction) -> None:
        """Race: this process is paused, and `gc` drops the pins so far, and in the end the deadline too."""
        end = await end_of(catalogue, self._id)
        deadline = end.time if end else seconds_of(self._created) + _DEADLINE_SECONDS
        if time.time() > deadline - _CLOCK_SKEW:
            raise Unavailable("The snapshot stalled for too long, and was given up. Try again.")

    async def _give_up(self, catalogue: Transaction) -> None:
        """With no end, the last commit has landed after all."""
        if await end_of(catalogue, self._id):
            put_end(catalogue, self._id, End(time.time(), is_removed=True))


async def _commit_pin(table: Table, pin: Pin) -> bool:
    """False if `gc` may have taken any of what the pinned root needs.

    Race: `gc` judges an object unused, the snapshot takes it up, and `gc` deletes it. But `gc` commits its
    horizon to this log before it reads the catalogue's pins, and the catalogue has this pin already. So
    either `gc` sees the pin, or this commit sees the horizon.
    """

    async def change(transaction: Transaction) -> None:
        await read_head(transaction, pin.flow_id)
        await check_horizon(transaction, pin.root.tip.position)
        transaction.put(rows.pin_key(pin.snapshot), msgspec.json.encode(pin))

    try:
        await table.commit(change)
    except Gone:
        return False
    return True
