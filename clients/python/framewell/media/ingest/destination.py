"""Making an ingest's flows in the service, and writing to them."""

import contextlib
from collections.abc import Mapping
from typing import Any

from framewell import Client, Damaged, Flow, FlowNotFound, FramewellError, Writer
from framewell.media.ingest.plan import Delivery
from framewell.media.ingest.segment_writer import HeapTrimmer, segment_writer
from framewell.model.crc import crc32c
from framewell.model.original import ORIGINAL_OF
from framewell.model.projects import only_classes


def users_tags(tags: Mapping[str, Mapping[str, str]], flow_id: str) -> dict[str, Any]:
    """`tags` are the user's, by the id of the ingested flow. Its tracks and original get only its classes."""
    return dict(tags[flow_id]) if flow_id in tags else only_classes(next(iter(tags.values()), {}))


class Destination:
    """Flows are made only when there is a segment to store. Any write is safe to repeat."""

    def __init__(self, client: Client, tags: Mapping[str, Mapping[str, str]] = {}) -> None:
        """See `users_tags`."""
        self._client, self._tags = client, tags
        self._documents: dict[str, dict[str, Any]] = {}
        self._writers: dict[str, Writer] = {}
        self._heap = HeapTrimmer()
        self._resumed: set[str] = set()
        self.flows: dict[str, Flow] = {}
        self.already_stored = 0

    def write(self, delivery: Delivery) -> None:
        for id, document in delivery.documents.items():
            if self._documents.get(id) is not document:
                self._ensure(id, document)
        flow, segment = self.flows[delivery.flow_id], delivery.segment
        if flow.id in self._resumed:
            held = [(info.timestamp.ns, info.crc32c) for info in flow.frames(segment.timerange)]
            if held and held == [(ns, crc32c(data)) for ns, data in segment.frames]:
                self.already_stored += 0 if ORIGINAL_OF in flow.tags else len(held)
                return
        self._state_bit_rates(flow, delivery.documents[flow.id])
        if flow.id not in self._writers:
            self._writers[flow.id] = segment_writer(flow)
        segment.write_to(self._writers[flow.id])
        self._heap.note_written(segment.size)

    def _state_bit_rates(self, flow: Flow, document: dict[str, Any]) -> None:
        """A flow that is resumed, or recorded to again, keeps its peak."""
        if "avg_bit_rate" in document:
            peak = max(document["max_bit_rate"], flow.metadata.get("max_bit_rate", 0))
            for name, value in (("max_bit_rate", peak), ("avg_bit_rate", document["avg_bit_rate"])):
                if flow.metadata.get(name) != value:
                    flow._set_field(name, value)
                    flow.metadata[name] = value

    def _ensure(self, id: str, document: dict[str, Any]) -> None:
        flow, tags = self.flows.get(id), users_tags(self._tags, id)
        if flow is None:
            try:
                self.flows[id] = flow = self._client.flow(id)
                self._resumed.add(id)
            except FlowNotFound:
                self.flows[id] = flow = self._client.create_flow(
                    id=id, **document | {"tags": document.get("tags", {}) | tags}
                )
        # An ingest changes only the lists of tracks, a rate that turns out to vary, and the tags given.
        # Other fields are left alone, since a user may have edited them.
        changes = {}
        members = document.get("flow_collection", ())
        if {item["id"] for item in members} - {
            item["id"] for item in flow.metadata.get("flow_collection", ())
        }:
            changes["flow_collection"] = members
        if document.get("essence_parameters", {}).get("vfr") and not flow.metadata["essence_parameters"].get(
            "vfr"
        ):
            changes["essence_parameters"] = document["essence_parameters"]
        if len(tracks := document.get("tags", {}).get(ORIGINAL_OF, ())) > len(flow.tags.get(ORIGINAL_OF, ())):
            tags[ORIGINAL_OF] = tracks
        if flow.tags | tags != flow.tags:
            changes["tags"] = flow.tags | tags
        if changes:
            flow.update(**changes)
        self._documents[id] = document

    def flush(self) -> None:
        """Wait until all is durable. Every writer is flushed before the first failure is raised."""
        failures = []
        for writer in self._writers.values():
            try:
                writer.flush()
            except FramewellError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def abandon(self) -> None:
        for writer in self._writers.values():
            writer._abandon()

    def remove_empty(self) -> None:
        with contextlib.suppress(FramewellError):
            tracks = [flow for flow in self.flows.values() if not flow.format.endswith(":multi")]
            empty = {flow.id for flow in tracks if not flow.frame_count()}
            for flow in list(self.flows.values()):
                members = flow.metadata.get("flow_collection") or []
                kept = [item for item in members if item["id"] not in empty]
                if kept and kept != members:
                    flow.update(flow_collection=kept)
                elif members and not kept:
                    self.flows.pop(flow.id).destroy()
            for id in empty:
                self.flows.pop(id).destroy()

    def verify(self, delivery: Delivery) -> None:
        segment = delivery.segment
        held = [(f.timestamp.ns, f.data) for f in self.flows[delivery.flow_id].read(segment.timerange)]
        if [(ns, bytes(data)) for ns, data in held] != [(ns, bytes(data)) for ns, data in segment.frames]:
            raise Damaged(
                f"Flow {delivery.flow_id} differs from the file in {segment.timerange}. Keep the file."
            )
