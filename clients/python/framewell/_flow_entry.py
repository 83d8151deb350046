"""What describes a flow: its rate, tracks and extent. Edits build on this, and `Flow` on both."""

from __future__ import annotations

import contextlib
import logging
from fractions import Fraction
from functools import cached_property
from typing import Any, Self, cast

from framewell._catalogue import Entry
from framewell.model.errors import FlowNotFound
from framewell.model.frame import FlowSummary
from framewell.model.rate import parse_rate
from framewell.model.snapshot import id_in_snapshot
from framewell.model.time import TimeRange
from framewell.model.tree import IN_TREE, TREE
from framewell.reading.lookup import Lookup

_logger = logging.getLogger("framewell")


class FlowEntry(Entry):
    _collection = "flows"

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._service, self.id, self._path)

    @cached_property
    def _said_missing(self) -> set[str]:
        return set()

    @property
    def original_id(self) -> str:
        """For a snapshot's flow, the id of the flow that it was taken of. For any other, its own."""
        return str(self.metadata["snapshot"]["flow_id"]) if self._is_in_snapshot else self.id

    @property
    def _is_in_snapshot(self) -> bool:
        # A TAMS flow may have fields of its maker's own, under any name.
        taken = self.metadata.get("snapshot")
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            return isinstance(taken, dict) and id_in_snapshot(taken["id"], taken["flow_id"]) == self.id
        return False

    def _stated_rate(self) -> Fraction | None:
        if ratio := (self.metadata.get("essence_parameters") or {}).get("frame_rate"):
            return Fraction(ratio["numerator"], ratio.get("denominator", 1))
        with contextlib.suppress(KeyError, ValueError):
            return parse_rate(self.tags["framewell_rate"])
        return None

    @cached_property
    def rate(self) -> Fraction | None:
        """Frames per second, or None."""
        # A flow keeps its rate when an edit drops the tag, and then only the service knows it.
        rate = self._stated_rate() or self._summary()["rate"]
        return Fraction(rate) if rate else None

    def refresh(self) -> None:
        super().refresh()
        self.__dict__.pop("rate", None)

    def _members(self) -> list[Self | None]:
        """A multi flow's tracks, with None in the place of each that is missing."""
        members = self.metadata.get("flow_collection") if self.format.endswith(":multi") else None
        return [self._member(member) for member in members or ()]

    def _in_tree(self, *, deleted: bool = False) -> list[Self]:
        """A tree's movies and sequences, also those of a run that was killed before it could index them."""
        if TREE not in self.tags:
            return []
        flows = self.client.deleted_flows() if deleted else self.client.flows(tags={IN_TREE: self.id})
        return [cast(Self, flow) for flow in flows if flow.tags.get(IN_TREE) == [self.id, flow.id]]

    def _member(self, member: dict[str, Any]) -> Self | None:
        try:
            return cast(Self, self.client.flow(member["id"]))
        except FlowNotFound:
            self._warn_of_missing(member)
            return None

    def _warn_of_missing(self, member: dict[str, Any]) -> None:
        if member["id"] not in self._said_missing:
            self._said_missing.add(member["id"])
            role = f" ({member['role']!r})" if "role" in member else ""
            _logger.warning("Track %s%s of flow %s is missing, and is left out.", member["id"], role, self.id)

    def _summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = self._service.call("GET", f"{self._path}/summary")
        self._service.signs_for_store = summary["direct"]
        return summary

    def summary(self) -> FlowSummary:
        held = self._summary()
        return FlowSummary(held["frames"], held["bytes"], TimeRange.parse(held["timerange"] or "()"))
