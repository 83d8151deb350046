"""The indexes of files and playlists that this process has made, kept while their frames stay the same.

A player asks for one file hundreds of times, and a day's index takes seconds to make.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

import msgspec
from cachetools import LRUCache
from xxhash import xxh3_128

from framewell.media import _tags
from framewell.media.containers.pcm import is_plain_samples
from framewell.model.time import SECOND
from framewell_service.errors import BadRequest, Unavailable
from framewell_service.files.selection import Selection
from framewell_service.index.background import SharedTasks
from framewell_service.index.page_cache import passing_through
from framewell_service.remuxing.tracks import RemuxedFlow, remux_all
from framewell_service.settings import MIB
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import END_OF_TIME

_KEPT_BYTES = 128 * MIB
_IN_USE_BYTES = 256 * MIB
_MADE_AT_ONCE = 2
_MOST_WAITING = 64
_ROWS_AT_ONCE = 4096
_SILENT_FRAMES_A_SECOND = 50


class Plan(Protocol):
    @property
    def memory(self) -> int: ...


P = TypeVar("P", bound=Plan)


@dataclass
class _Kept:
    plan: Any
    totals: list[bytes | None]
    """Each track's row of totals when the plan was last found current. Any write changes that."""
    fingerprint: bytes


class Plans:
    def __init__(self, most_frames: int) -> None:
        self._most_frames = most_frames
        self._kept: LRUCache[Hashable, _Kept] = LRUCache(
            _KEPT_BYTES, lambda kept: min(kept.plan.memory + 4096, _KEPT_BYTES)
        )
        self._in_use: WeakSet[Plan] = WeakSet()
        self._checking, self._making = SharedTasks[Any](), SharedTasks[Plan]()
        self._turns = asyncio.Semaphore(_MADE_AT_ONCE)

    async def get(self, selection: Selection, name: Hashable, make: Callable[[], Awaitable[P]]) -> P:
        """What `make` gives for the selection as it now is. `name` tells it from the flow's other plans."""
        tracks = [(flow.id, flow.incarnation, flow.newest) for flow, _ in selection.tracks]
        documents = [selection.document, *(document for _, document in selection.tracks)]
        key = (
            name,
            selection.flow.id,
            *tracks,
            xxh3_128(msgspec.json.encode([d.get("tags") for d in documents])).digest(),
        )
        totals = await asyncio.gather(*(flow.view.get(rows.TOTALS) for flow, _ in selection.tracks))
        plan: P
        if (kept := self._kept.get(key)) and kept.totals == totals:
            plan = kept.plan
            return plan
        if (asked := (key, *totals)) not in self._checking and len(self._checking) >= _MOST_WAITING:
            raise _too_many()
        plan = await self._checking.run(asked, lambda: self._current(selection, key, totals, make))
        return plan

    async def _current(
        self,
        selection: Selection,
        key: Hashable,
        totals: list[bytes | None],
        make: Callable[[], Awaitable[Plan]],
    ) -> Any:
        # Taken first: if the frames change while the plan is made, the next request makes it again.
        fingerprint = await self._fingerprint(selection, is_repeat=key in self._kept)
        if not ((kept := self._kept.get(key)) and kept.fingerprint == fingerprint):
            self._kept.pop(key, None)
            # A flow that is being recorded has new totals every few seconds, and the same plan.
            plan = await self._making.run((key, fingerprint), lambda: self._make(selection, make))
            kept = _Kept(plan, totals, fingerprint)
        self._kept[key] = _Kept(kept.plan, totals, fingerprint)
        return kept.plan

    async def _make(self, selection: Selection, make: Callable[[], Awaitable[Plan]]) -> Plan:
        # This may take minutes, and other flows' files must not wait for their turn behind it.
        await remux_all([flow for flow, _ in selection.tracks], selection.start, selection.end)
        async with self._turns:
            # Replies that are being sent hold their plans, whether or not those are still kept here.
            while sum(plan.memory for plan in self._in_use) > _IN_USE_BYTES:
                if not self._kept:
                    raise _too_many()
                self._kept.popitem()
            self._in_use.add(plan := await make())
            return plan

    async def _fingerprint(self, selection: Selection, *, is_repeat: bool) -> bytes:
        """A long range's rows are cached only once it has to be checked again, as while its flow grows."""
        found = await asyncio.gather(
            *(self._of_track(*one, selection, is_repeat) for one in selection.tracks)
        )
        self._check_length(sum(frames for _, frames in found))
        return b"".join(digest for digest, _ in found)

    async def _of_track(
        self, flow: Flow, document: Document, selection: Selection, is_repeat: bool
    ) -> tuple[bytes, int]:
        """A digest of its segments in the range, and about how many frames a file of them has."""
        start, end = selection.start, min(selection.end, flow.newest.end) if flow.newest else selection.end
        digest, frames = xxh3_128(), 0
        count: Callable[[Segment], int] = attrgetter("count")
        if isinstance(flow, RemuxedFlow):
            count = partial(flow.frames_in, start, end)
            end = min(end + SECOND, END_OF_TIME)  # The next segment may hold the range's last sound.
        before, within = rows.starting_before(start, 2), rows.starting_within(start, end, _ROWS_AT_ONCE)
        earlier, page = await flow.view.read([before, within])
        digest.update(b"".join(value for _, value in earlier))
        first = rows.decode_segment(page[0][1]).start if page else start
        last = first
        while page:
            segments = [rows.decode_segment(value) for _, value in page]
            digest.update(b"".join([value for _, value in page]))
            self._check_length(frames := frames + sum(map(count, segments)))
            last = segments[-1].end
            with passing_through(not is_repeat):
                page = await flow.view.scan(within.after(page[-1][0])) if len(page) == _ROWS_AT_ONCE else []
        tags = document.get("tags") or {}
        if document["format"].endswith(":audio") and (
            _tags.JOINED in tags or is_plain_samples(str(tags.get(_tags.CODEC)))
        ):
            frames = max(frames, (last - first) // SECOND * _SILENT_FRAMES_A_SECOND)  # its gaps are filled
        return digest.digest(), frames

    def _check_length(self, frames: int) -> None:
        if frames > self._most_frames:
            raise BadRequest(
                f"The range has more than the {self._most_frames:,} frames of picture and sound that a "
                "file or a playlist may have (FRAMEWELL_MAX_FILE_FRAMES). Give a shorter timerange, or use "
                "`framewell export`."
            )


def _too_many() -> Unavailable:
    return Unavailable("This instance has too many long files open. Try again in a moment.")
