"""The flows that a label is recorded to, across connections and restarts.

A multi flow has the label. It collects a track for each role and format that the feed has ever had, with the
present ones first.
"""

import contextlib
import itertools
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from framewell import Client, Conflict, Flow, FramewellError
from framewell._editing import refuse_read_only
from framewell.media import _tags
from framewell.media.ingest.destination import Destination
from framewell.media.ingest.plan import Delivery
from framewell.media.recording.claim import Claim
from framewell.model.projects import only_classes
from framewell.model.time import SECOND, format_ns, parse_ns
from framewell.model.units import duration_text

_RECORDING, _RETENTION = "framewell_recording", "segment_retention_offset"
_PASSING = (_tags.TIMECODE, _tags.FILE_METADATA, _tags.CHAPTERS)
"""Tags that hold for one connection only."""
_NAMESPACE = uuid.UUID("0f8d4c1e-6b0a-4f57-9d55-3c2a7e91b6d4")


def _id(*parts: object) -> str:
    return str(uuid.UUID(bytes=uuid.uuid5(_NAMESPACE, "\n".join(map(str, parts))).bytes, version=4))


def _format_text(document: dict[str, Any]) -> str:
    essence, codec = document["essence_parameters"], document["tags"][_tags.CODEC]
    if "frame_width" in essence:
        return f"{codec} {essence['frame_width']}x{essence['frame_height']}"
    return f"{codec} {essence['sample_rate']} Hz x{essence['channels']}" if essence else codec


class RecordingFlows:
    """Takes the segments of any number of ingests. `keep` is in seconds. `folder` is the spool's."""

    def __init__(
        self, client: Client, label: str, keep: float | None, folder: Path, note: Callable[[str], object]
    ) -> None:
        self._client, self._label, self._folder, self._note = client, label, folder, note
        self._retention = {} if keep is None else {_RETENTION: format_ns(round(keep * SECOND))}
        self._destination = Destination(client)
        self._opening = threading.RLock()
        self._multi: Flow | None = None
        self._claim: Claim | None = None
        self._labels: dict[str, str | None] = {}
        """Of the tracks, by id."""
        self.found = False
        """Whether the service has answered."""
        self._closed = False
        self.end = 0
        """Where the frames ended when the flows were opened."""

    def open(self) -> Flow:
        """Find or make the multi flow, and claim it. Raises Refused if another recorder has it."""
        with self._opening:
            if self._multi is None:
                multi = self._find_or_create()
                self.found = True
                refuse_read_only([multi])
                self._claim = self._claim or Claim(multi, self._folder / "recorder", self._note)
                multi.refresh()
                if self._retention and self._retention[_RETENTION] != multi.tags.get(_RETENTION):
                    multi.set_tag(_RETENTION, self._retention[_RETENTION])
                tracks = [track for track in multi.tracks() if track != multi]
                extents = [track.summary().timerange for track in tracks]
                self.end = max((held.bounds_ns()[1] for held in extents if not held.is_empty), default=0)
                self._labels = {track.id: track.label for track in tracks}
                age = multi.tags.get(_RETENTION)
                kept = f"for {duration_text(parse_ns(age) / SECOND)}" if age else "for ever"
                self._note(f"Recording to flow {multi.id}. Frames are kept {kept}.")
                self._multi = multi
            return self._multi

    def _find_or_create(self) -> Flow:
        """Recorders that start together choose the same id. A renamed or deleted flow keeps its own."""
        tags = {_RECORDING: "true"} | self._retention
        for number in itertools.count():
            alike = self._client.flows(label=self._label)
            if found := [flow for flow in alike if _RECORDING in flow.tags]:
                return found[0]
            if not self._client.deleted_flows(id=(id := _id(self._label, number))):
                with contextlib.suppress(Conflict):
                    made = self._client.create_flow(id=id, label=self._label, format="multi", tags=tags)
                    if alike:
                        self._note(f"Flow {alike[0].id} has this label too, so commands will need an id.")
                    return made
        raise AssertionError

    @property
    def is_empty(self) -> bool:
        """Whether there is a multi flow that has no track."""
        return self.found and not self._labels

    def keep_claim(self) -> None:
        with self._opening:
            if not self._closed:
                self.open()
                assert self._claim
                self._claim.keep()

    def write(self, delivery: Delivery) -> None:
        multi = self.open()
        tracks = {
            id: self._track(multi, document)
            for id, document in delivery.documents.items()
            if not document["format"].endswith(":multi")
        }
        documents = dict(tracks.values())
        id = tracks[delivery.flow_id][0]
        self._destination.write(Delivery(id, delivery.segment, documents))
        self._collect(multi, documents)
        flow, essence = self._destination.flows[id], documents[id]["essence_parameters"]
        stored = flow.metadata["essence_parameters"]
        if stored.get("frame_rate") not in (None, essence.get("frame_rate")):
            varying = {name: value for name, value in stored.items() if name != "frame_rate"}
            flow.update(essence_parameters=varying | {"vfr": True})

    def _track(self, multi: Flow, document: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The id and the document that a track of one ingest has in the recording."""
        kind = document["format"].rpartition(":")[2]
        role = document["label"].removeprefix(self._label).strip(" ()") or kind
        essence = _format_text(document)
        id, label = _id(multi.id, role, essence), f"{self._label} ({role})"
        if label in self._labels.values():
            label = f"{self._label} ({role}, {essence})"
        tags = {name: value for name, value in document["tags"].items() if not name.startswith(_PASSING)}
        tags |= {name: value for name, value in multi.tags.items() if name == _RETENTION}
        tags |= only_classes(multi.tags)
        return id, document | {"label": self._labels.setdefault(id, label), "tags": tags}

    def _collect(self, multi: Flow, documents: dict[str, dict[str, Any]]) -> None:
        present = [{"id": id, "role": one["format"].rpartition(":")[2]} for id, one in documents.items()]
        present.sort(key=lambda member: member["role"] != "video")
        if multi.metadata.get("flow_collection", [])[: len(present)] != present:
            multi.refresh()
            earlier = [one for one in multi.metadata.get("flow_collection", ()) if one["id"] not in documents]
            multi._set_field("flow_collection", present + earlier)
            multi.refresh()

    def flush(self) -> None:
        self._destination.flush()

    def abandon(self) -> None:
        self._destination.abandon()

    def close(self) -> None:
        """Give up the claim. A feed that never gave a frame leaves no flow."""
        with self._opening, contextlib.suppress(FramewellError):
            self._closed = True
            if self._claim and self._claim.release() and self._multi and self.is_empty:
                # Another recorder may have filled it, and left, while this one was cut off.
                self._multi.refresh()
                if not self._multi.metadata.get("flow_collection"):
                    self._multi.destroy()
