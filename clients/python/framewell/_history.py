"""A flow's past: its removals, undoing one, and the flow as it was at some time."""

from __future__ import annotations

import secrets
from dataclasses import fields
from datetime import datetime
from fractions import Fraction
from typing import Any

import msgspec

from framewell._flow_entry import FlowEntry
from framewell.model.moments import parse_moment
from framewell.model.removal import Removal, Undone
from framewell.model.time import TimeRange, Timestamp
from framewell.transport.http import Reply
from framewell.transport.service import escape

Moment = datetime | Timestamp | str


def new_removal_id() -> str:
    return secrets.token_hex(6)


def undo_until(reply: Reply) -> datetime | None:
    """From the reply to a removal. A service that cannot undo gives no time."""
    text = reply.header("Undo-Until")
    return datetime.fromisoformat(text) if text else None


def history(flow: FlowEntry, limit: int) -> list[Removal]:
    def removal(item: dict[str, Any]) -> Removal:
        item |= {name: datetime.fromisoformat(item[name]) for name in ("time", "undo_until")}
        item["timerange"] = TimeRange.parse(item["timerange"])
        return Removal(*(item[field.name] for field in fields(Removal)))

    return list(
        map(removal, flow._service.call("GET", f"{flow._path}/history", {"limit": limit})["removals"])
    )


def grace(flow: FlowEntry) -> float:
    """For how many seconds a removal can be undone."""
    return float(flow._service.call("GET", f"{flow._path}/history", {"limit": 1})["grace"])


def undo(flow: FlowEntry, removal: str | None, drop_retention: bool) -> Undone:
    """A tree brings back the movies and sequences that went with it."""
    undone = _undo(flow, removal, drop_retention)
    for member in flow._in_tree(deleted=True):
        if history(member, 1)[0].id == undone.removal:
            undone.flows.extend(_undo(member, undone.removal, drop_retention).flows)
    return undone


def _undo(flow: FlowEntry, removal: str | None, drop_retention: bool) -> Undone:
    # With the key, a try that follows a lost reply does not go on to the removal before.
    headers = {"Idempotency-Key": secrets.token_hex(16)}
    while True:
        params = {"removal": removal, "drop_retention": drop_retention}
        reply = flow._service.call("POST", f"{flow._path}/undo", params, headers=headers)
        if reply["done"]:
            return msgspec.convert(reply, Undone)
        removal = reply["removal"]


def moment_text(moment: Moment) -> str:
    if not isinstance(moment, Moment):
        raise TypeError(f"{moment!r} is not a time. Give a datetime with a zone, or a text such as '-30s'.")
    return Timestamp(parse_moment(moment) if isinstance(moment, str) else moment).to_datetime().isoformat()


def as_it_was(flow: FlowEntry, flow_id: str, as_of: str, timerange: TimeRange) -> tuple[FlowEntry, bool]:
    """`flow` or one of its tracks, and whether it had frames in `timerange`."""
    params = {"as_of": as_of, "timerange": timerange}
    past = flow._service.call("GET", f"/flows/{escape(flow_id)}/past", params)
    was = FlowEntry(flow.client, past["flow"])
    was.rate = was._stated_rate() or (Fraction(past["rate"]) if past["rate"] else None)
    return was, past["has_frames"]
