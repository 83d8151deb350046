"""One webhook's events, in each log's order. A cursor moves only once the receiver has answered."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

import msgspec
from msgspec import UNSET

from framewell_service.catalogue import Document, Record, catalogue
from framewell_service.catalogue.catalogue import flow_of_log
from framewell_service.catalogue.events import Event, Subject, flow_subject
from framewell_service.catalogue.shelf import WEBHOOKS
from framewell_service.catalogue.summaries import summaries_of
from framewell_service.dates import date_time
from framewell_service.errors import Damaged, NewerFormat, ServiceError, error_body
from framewell_service.index.feed import Changed
from framewell_service.keys import is_flow_log
from framewell_service.log import BelowFloor, Log
from framewell_service.services import Services
from framewell_service.tams.showing import Wanted
from framewell_service.timeline.timeline import Timeline
from framewell_service.webhooks import cursors
from framewell_service.webhooks.addresses import allows_private
from framewell_service.webhooks.registry import GIVE_UP_SECONDS, Private, Webhook, set_status
from framewell_service.webhooks.segment_events import Step, steps
from framewell_service.webhooks.sending import Sender

_SAVE_SECONDS = 2.0
_RETRY_DAMAGED_SECONDS = 30.0
_FEWEST_TRIES = 10
_LONGEST_PAUSE = 60.0
_SEGMENTS_PER_EVENT = 1000
_ADDED, _DELETED = "flows/segments_added", "flows/segments_deleted"

_logger = logging.getLogger(__name__)


class _Undeliverable(Exception):
    pass


class Delivery:
    def __init__(self, services: Services, record: Record) -> None:
        self.record = record
        self.private = msgspec.convert(record.private, Private)
        self._services = services
        self._webhook = webhook = msgspec.convert(record.document, Webhook)
        self._wants_segments = _ADDED in webhook.events or _DELETED in webhook.events
        self._cursors = cursors.Cursors(
            services.tables.open(cursors.LOG), self.private.run, self.private.feed
        )
        self._unreadable: set[str] = set()
        self._saved = time.monotonic()
        self._wanted = Wanted(
            labels=None if webhook.accept_get_urls is UNSET else webhook.accept_get_urls,
            storage_ids=webhook.accept_storage_ids,
            presigned=None if webhook.presigned is UNSET else webhook.presigned,
            verbose=webhook.verbose_storage,
            object_timerange=webhook.include_object_timerange,
        )

    async def run(self) -> None:
        webhook, key, services = self._webhook, self.private.api_key_value, self._services
        headers = {webhook.api_key_name: key} if webhook.api_key_name and key is not None else {}
        await self._cursors.load()
        if self.record.document["status"] == "created":
            await set_status(services.catalogue, self.record, {"status": "started"})
        async with Sender(webhook.url, headers, allows_private(services.settings)) as self._sender:
            try:
                await self._follow_feed()
            except (_Undeliverable, BelowFloor) as error:
                summary = str(error) or "Events were trimmed from the log before they could be sent."
                _logger.error("Webhook %s has stopped. %s", self.record.id, summary)
                failure = error_body(summary, "Undeliverable")
                await set_status(services.catalogue, self.record, {"status": "error", "error": failure})
            finally:
                with contextlib.suppress(ServiceError):
                    await self._cursors.save()

    async def _follow_feed(self) -> None:
        """Returns once a client has changed or deleted the webhook."""
        self._unreadable, retried = set(self._cursors.feed.unreadable), None
        async with aclosing(self._services.tables.feed.follow(self._cursors.feed.cursor)) as changes:
            async for changed in changes:
                news, is_first = await self._flow_logs(changed), retried is None
                if retried is None or time.monotonic() - retried > _RETRY_DAMAGED_SECONDS:
                    news, retried = news | dict.fromkeys(self._unreadable, 0), time.monotonic()
                if (is_first or news or changed.includes(catalogue.LOG)) and not await self._catch_up(news):
                    return
                self._cursors.feed = cursors.FeedPlace(changed.cursor, frozenset(self._unreadable))
                await self._save_if_due()

    async def _flow_logs(self, changed: Changed) -> dict[str, int]:
        """Those that may have events, each with a position to read to, or 0 for its end."""
        if not self._wants_segments:
            return {}
        if changed.everything:
            return {each.id: 0 async for each in self._services.catalogue.incarnations() if not each.deleted}
        # A flow's first entry only creates it.
        return {
            log: end
            for log, end in changed.logs.items()
            if is_flow_log(log) and end not in (1, self._cursors.get(log))
        }

    async def _catch_up(self, news: dict[str, int]) -> bool:
        """False if the webhook has changed. `news` predates this, so a flow's creation is sent first."""
        table = self._services.catalogue.table
        view = await table.view()
        until = view.position
        # Race: news of a later event comes before the dispatcher has stopped this delivery.
        current = await WEBHOOKS.get(view, self.record.id)
        if current is None or current.version != self.record.version:
            return False
        if self._catalogue_position() < (await table.log.floors.current()).position:
            await self._skip_to_repaired_floor(table.log)
        async with aclosing(table.log.entries(self._catalogue_position(), until)) as entries:
            async for entry in entries:
                for note in entry.notes:
                    await self._catalogue_event(msgspec.json.decode(note, type=Event), entry.time)
                await self._move(catalogue.LOG, entry.position)
        for log, end in news.items():
            if (record := await flow_of_log(view, log)) is None:
                self._unreadable.discard(log)
                continue
            (summary,) = await summaries_of(view, [record])
            if summary and (summary.updated or 0) < self.private.since and self._cursors.get(log) is None:
                # Its segments have not changed since the webhook began.
                self._unreadable.discard(log)
                continue
            subject, container = await flow_subject(view, record), record.document.get("container")
            await self._segment_events(subject, container, end or (summary.position if summary else 0))
        return True

    def _catalogue_position(self) -> int:
        return self._cursors.get(catalogue.LOG) or self.private.position

    async def _skip_to_repaired_floor(self, log: Log) -> None:
        """Go on after a repair or a rollback. Raises `BelowFloor` if it was `gc` that took the entries.

        A rollback ends with an empty entry, and `gc` spares a day's entries while there are webhooks.
        """
        floor = await log.floors.refresh()
        entry = await log.entry(floor.position)
        is_trimmed = entry and (entry.adds or entry.drops) and time.time() - entry.time > GIVE_UP_SECONDS
        if is_trimmed and log.name not in self._unreadable:
            raise BelowFloor
        _logger.warning(
            "Webhook %s skips the entries of log %s that a repair gave up.", self.record.id, log.name
        )
        await self._move(log.name, floor.position)

    async def _catalogue_event(self, event: Event, at: float) -> None:
        subject = event.subject
        if event.type == "flows/deleted" and self._wants_segments:
            await self._segment_events(subject, None, 0)
            self._unreadable.discard(subject.incarnation)
            self._cursors.forget(subject.incarnation)
        if event.type in self._webhook.events and self._webhook.is_about(subject):
            await self._send(event.type, at, partial(_ready, event.body))

    async def _segment_events(self, subject: Subject, container: str | None, end: int) -> None:
        """Up to position `end`, or if that is 0, to the log's end. One flow's damage holds up no other."""
        if not (self._webhook.is_about(subject) or self._webhook.may_become_about(subject)):
            return
        try:
            try:
                await self._send_segments(subject, container, end)
            except BelowFloor:
                await self._skip_to_repaired_floor(self._services.tables.open(subject.incarnation).log)
                await self._send_segments(subject, container, end)
            self._unreadable.discard(subject.incarnation)
        except (Damaged, NewerFormat) as error:
            _logger.error("Webhook %s gets no events of flow %s: %s", self.record.id, subject.flow_id, error)
            self._unreadable.add(subject.incarnation)

    async def _send_segments(self, subject: Subject, container: str | None, end: int) -> None:
        name = subject.incarnation
        table, position = self._services.tables.open(name), self._cursors.get(name)
        end = end or await table.log.end(position or 0)
        if not self._webhook.is_about(subject):
            # It may join a collection later, and what it did before that is no news.
            await self._move(name, end)
            return
        presenter = self._services.presenter(self.private.base_url, subject.flow_id, container, self._wanted)

        async def added(step: Step, at: int) -> Document | None:
            timeline, segments = (
                Timeline(table.view_from(step.position)),
                step.added[at : at + _SEGMENTS_PER_EVENT],
            )
            shown = await presenter.segments(timeline, segments, step.objects)
            return {"flow_id": subject.flow_id, "segments": shown} if shown else None

        if position is None:
            self._cursors.assume(name, position := await table.log.position_at(self.private.since))
        async with aclosing(steps(table.log, position, end)) as found:
            async for step in found:
                for gone in step.removed if _DELETED in self._webhook.events else ():
                    body = {"flow_id": subject.flow_id, "timerange": str(gone)}
                    await self._send(_DELETED, step.time, partial(_ready, body))
                for at in range(
                    0, len(step.added) if _ADDED in self._webhook.events else 0, _SEGMENTS_PER_EVENT
                ):
                    await self._send(_ADDED, step.time, partial(added, step, at))
                await self._move(name, step.position)

    async def _move(self, log: str, position: int) -> None:
        self._cursors.move(log, position)
        await self._save_if_due()

    async def _save_if_due(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            await self._cursors.save()
            self._saved = time.monotonic()

    async def _send(self, kind: str, at: float, make: Callable[[], Awaitable[Document | None]]) -> None:
        """The event is made anew for each try, since its signed URLs expire."""
        tries = 0
        while (event := await make()) is not None:
            body = {"event_timestamp": date_time(at), "event_type": kind, "event": event}
            if (failure := await self._sender.post(msgspec.json.encode(body))) is None:
                return
            if (tries := tries + 1) >= _FEWEST_TRIES and time.time() - at > GIVE_UP_SECONDS:
                raise _Undeliverable(failure)
            if tries == 1:
                _logger.warning("Webhook %s will be tried again. %s", self.record.id, failure)
                await self._cursors.save()
            await asyncio.sleep(min(0.25 * 2 ** min(tries, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1))


async def _ready(body: Document) -> Document:
    return body
