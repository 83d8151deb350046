"""Webhooks in the catalogue."""

import re
import secrets
import time
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType
from yarl import URL

from framewell.model.projects import AUTH_CLASSES, classes_of
from framewell_service.catalogue import Catalogue, Document, Record
from framewell_service.catalogue.collections import is_among
from framewell_service.catalogue.events import Subject
from framewell_service.catalogue.reach import Reach
from framewell_service.catalogue.shelf import WEBHOOKS
from framewell_service.errors import BadRequest, NotFound
from framewell_service.index import Reader, Transaction
from framewell_service.index.feed import Cursor, Feed
from framewell_service.tams.projects import check_flows, check_sources
from framewell_service.tams.shapes import Tags, Uuid

GIVE_UP_SECONDS = 86400
"""A webhook whose receiver has not taken an event this old gets the status `error`."""
MOST_WEBHOOKS = 256

_ACTIVE = ("created", "started")
_OUR_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection", "expect")
_is_header_name = re.compile(r"[0-9A-Za-z!#$%&'*+.^_`|~-]{1,200}").fullmatch

EventType = Literal[
    "flows/created",
    "flows/updated",
    "flows/deleted",
    "flows/segments_added",
    "flows/segments_deleted",
    "sources/created",
    "sources/updated",
    "sources/deleted",
]


class Webhook(msgspec.Struct):
    url: Annotated[str, msgspec.Meta(max_length=8192)]
    events: list[EventType]
    api_key_name: str | UnsetType = UNSET
    flow_ids: list[Uuid] | UnsetType = UNSET
    source_ids: list[Uuid] | UnsetType = UNSET
    flow_collected_by_ids: list[Uuid] | UnsetType = UNSET
    source_collected_by_ids: list[Uuid] | UnsetType = UNSET
    accept_get_urls: list[str] | UnsetType = UNSET
    accept_storage_ids: list[Uuid] = []
    presigned: bool | UnsetType = UNSET
    verbose_storage: bool = False
    include_object_timerange: bool = False
    tags: Tags = {}

    def is_about(self, subject: Subject) -> bool:
        # Its own classes decide, and not its maker's: any token that has them can point it elsewhere.
        if AUTH_CLASSES in self.tags and classes_of({"tags": self.tags}).isdisjoint(subject.classes):
            return False
        filters = [(self.source_ids or UNSET, [subject.source_id])]
        filters.append((self.source_collected_by_ids, list(subject.source_collected_by)))
        if subject.flow_id:
            filters.append((self.flow_ids or UNSET, [subject.flow_id]))
            filters.append((self.flow_collected_by_ids, list(subject.collected_by)))
        return all(wanted is UNSET or is_among(held, wanted) for wanted, held in filters)

    def may_become_about(self, subject: Subject) -> bool:
        by_collection = self.flow_collected_by_ids is not UNSET or self.source_collected_by_ids is not UNSET
        return (by_collection or bool(self.source_ids) or AUTH_CLASSES in self.tags) and (
            not self.flow_ids or subject.flow_id in self.flow_ids
        )


class WebhookPost(Webhook):
    api_key_value: Annotated[str, msgspec.Meta(max_length=8192)] | UnsetType = UNSET
    status: Literal["created", "disabled"] = "created"

    def __post_init__(self) -> None:
        name = self.api_key_name
        if name and (not _is_header_name(name) or name.lower() in _OUR_HEADERS):
            raise ValueError("`api_key_name` must name a header that HTTP itself does not set")
        if self.api_key_value and not (self.api_key_value.isascii() and self.api_key_value.isprintable()):
            raise ValueError("`api_key_value` goes in a header, so it must be printable ASCII")


class WebhookPut(WebhookPost, kw_only=True):
    id: Uuid
    status: Literal["created", "disabled"]


class Private(msgspec.Struct):
    """What is kept of a webhook and never shown."""

    run: str
    """Names its cursors. It is new each time that the webhook starts afresh."""
    since: float
    position: int
    """With `since`, where that start lies in the flows' logs and in the catalogue's."""
    base_url: str
    api_key_value: str | None = None
    feed: Cursor | None = None
    """Where that start lies in the feed. Format 1 has none, and every flow is then looked at once."""


async def webhook(rows: Reader, reach: Reach, webhook_id: str) -> Record:
    if (record := await WEBHOOKS.get(rows, webhook_id)) is None or not reach.admits(record.document):
        raise NotFound(f"There is no webhook {webhook_id}. GET /service/webhooks lists them.")
    return record


async def active_webhooks(catalogue: Catalogue) -> list[Record]:
    view = await catalogue.table.view()
    return [record async for record in WEBHOOKS.every(view) if record.document["status"] in _ACTIVE]


def _logs_read(document: Document) -> list[set[str]] | None:
    """What chooses the flows' logs. A webhook starts afresh when it changes, or it would get their past."""
    if not any(kind.startswith("flows/segments_") for kind in document["events"]):
        return None
    return [set(document.get(name, ())) for name in ("flow_ids", "source_ids")]


async def _within(rows: Reader, reach: Reach, old: Record | None, asked: Document) -> Document:
    """What a token with classes may save."""
    await check_flows(rows, reach, [*asked.get("flow_ids", ()), *asked.get("flow_collected_by_ids", ())])
    await check_sources(
        rows, reach, [*asked.get("source_ids", ()), *asked.get("source_collected_by_ids", ())]
    )
    if old is None:
        return reach.for_new(asked)
    reach.check_has_all(old.document, "Changing a webhook")
    reach.check_change(old.document, document := reach.for_replacement(old.document, asked))
    return document


async def save_webhook(
    catalogue: Catalogue, feed: Feed, given: Document, base_url: str, reach: Reach, *, new: bool
) -> Document:
    cursor = await feed.now()
    asked = {"status": "created"} | {k: v for k, v in given.items() if k not in ("api_key_value", "error")}

    async def change(rows: Transaction) -> Document:
        if new and await WEBHOOKS.get(rows, asked["id"]):
            # A repeat of a registration whose reply was lost. A second webhook would send each event twice.
            return (await webhook(rows, reach, asked["id"])).document
        old = None if new else await webhook(rows, reach, asked["id"])
        document = await _within(rows, reach, old, asked) if reach.is_limited else asked
        if new and len([None async for _ in WEBHOOKS.every(rows)]) >= MOST_WEBHOOKS:
            raise BadRequest(f"There may be at most {MOST_WEBHOOKS} webhooks. Delete one first.")
        private = Private(
            secrets.token_hex(8), time.time(), rows.position, base_url, given.get("api_key_value"), cursor
        )
        if old:
            was, kept = old.document, msgspec.convert(old.private, Private)
            if (was["status"], document["status"]) == ("error", "disabled"):
                raise BadRequest(
                    'status: a webhook in error is already stopped. Give "created" to restart it.'
                )
            # A key is never shown, so a PUT may leave it out. It must not then follow the webhook elsewhere.
            if "api_key_value" not in given and URL(was["url"]).origin() == URL(document["url"]).origin():
                private.api_key_value = kept.api_key_value
            if was["status"] in _ACTIVE and _logs_read(document) in (None, _logs_read(was)):
                private.run, private.since, private.position = kept.run, kept.since, kept.position
                private.feed = kept.feed
        WEBHOOKS.replace(rows, old, Record(document, "", rows.position, msgspec.to_builtins(private)))
        return document

    return await catalogue.table.commit(change)


async def delete_webhook(catalogue: Catalogue, reach: Reach, webhook_id: str) -> None:
    async def change(rows: Transaction) -> None:
        WEBHOOKS.replace(rows, await webhook(rows, reach, webhook_id), None)

    await catalogue.table.commit(change)


async def set_status(catalogue: Catalogue, record: Record, fields: Document) -> None:
    """Unless a client has changed the webhook meanwhile."""

    async def change(rows: Transaction) -> None:
        old = await WEBHOOKS.get(rows, record.id)
        if (
            old
            and (old.version, old.private) == (record.version, record.private)
            and old.document["status"] in _ACTIVE
        ):
            WEBHOOKS.replace(rows, old, msgspec.structs.replace(old, document=old.document | fields))

    await catalogue.table.commit(change)
