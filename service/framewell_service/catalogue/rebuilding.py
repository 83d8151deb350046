"""Writing a whole catalogue anew, from its flows and from what is left of an old one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from framewell_service.catalogue.catalogue import (
    LINK_KEY,
    Incarnation,
    incarnation_key,
    reference_key,
    replace_flow,
)
from framewell_service.catalogue.shelf import DELETIONS, PROFILES, SOURCES, WEBHOOKS, Record
from framewell_service.index import Transaction

_WRITTEN_ANEW = (
    b"flow/",
    b"log/",
    b"list/",
    b"search",
    b"collected/",
    b"source/",
    b"source-",
    b"summary/",
    b"counts",
    b"snapshot",
    b"pin",
    LINK_KEY,  # The entry that ended all links may be among those lost.
)
"""Summaries are left to upkeep, since the entry that withdrew one may be among those lost.
Snapshots and their pins are left to the caller, which can read the flows' logs."""
_SHELVES = {"profile": PROFILES, "webhook": WEBHOOKS, "deletion": DELETIONS}


@dataclass(frozen=True)
class Remains:
    """Rows of an old catalogue. Any may be missing, so none can be relied on to agree with another."""

    rows: Mapping[bytes, bytes]

    def values(self, kind: str) -> Iterator[bytes]:
        return (value for key, value in self.rows.items() if key.startswith(f"{kind}/".encode()))

    def count(self, kind: str) -> int:
        return sum(1 for _ in self.values(kind))

    def records(self, kind: str) -> Iterator[Record]:
        return (msgspec.json.decode(value, type=Record) for value in self.values(kind))

    def flows(self) -> dict[str, Record]:
        """By log."""
        return {record.incarnation: record for record in self.records("flow")}

    def incarnations(self) -> dict[str, Incarnation]:
        """By log."""
        stored = (msgspec.json.decode(value, type=Incarnation) for value in self.values("log"))
        listed = {name: Incarnation(name, record.id) for name, record in self.flows().items()}
        return listed | {incarnation.id: incarnation for incarnation in stored}


async def rebuild_rows(
    rows: Transaction,
    remains: Remains,
    flows: Sequence[Record],
    incarnations: Mapping[str, Incarnation],
    references: Iterable[tuple[str, str]],
) -> None:
    """`rows` is an empty table. Each reference is an owner's log and a referrer's."""
    for key, value in remains.rows.items():
        if not key.startswith(_WRITTEN_ANEW):
            rows.insert(key, value)
    for kind, shelf in _SHELVES.items():
        for record in remains.records(kind):
            shelf.replace(rows, None, record)
    # A source takes its label from its first flow.
    for record in sorted(flows, key=lambda record: record.document["created"]):
        await replace_flow(rows, record.id, None, record)
    for old in remains.records("source"):
        if new := await SOURCES.get(rows, old.id):
            SOURCES.replace(rows, new, Record(old.document | {"format": new.document["format"]}))
    live = {record.incarnation: Incarnation(record.incarnation, record.id) for record in flows}
    for name, incarnation in {**incarnations, **live}.items():
        rows.insert(incarnation_key(name), msgspec.json.encode(incarnation))
    for owner, referrer in references:
        if owner != referrer:
            rows.insert(reference_key(owner, referrer))
