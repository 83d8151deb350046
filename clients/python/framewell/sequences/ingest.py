"""Storing a sequence, and resuming an earlier ingest of it."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from framewell import Client, Conflict, Damaged, Flow, FlowNotFound, FrameInfo, TimeRange, Timestamp
from framewell.model.bit_rates import BitRates
from framewell.model.crc import crc32c
from framewell.model.projects import ID_TAKEN, next_id, only_classes
from framewell.model.time import MAX_NS, MIN_NS, SECOND
from framewell.sequences.dpx import header_tags
from framewell.sequences.formats import media_type, picture_size
from framewell.sequences.layout import Layout
from framewell.sequences.scan import FrameFile, Sequence, some

_LISTING_TAG = "framewell_sequence_listing"
_PATH_TAG = "framewell_path"

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Remainder:
    """What an earlier ingest left: its flow, the files in it, and the files still to store."""

    flow: Flow | None
    stored: list[tuple[FrameFile, FrameInfo]]
    missing: list[FrameFile]


class SequenceIngest:
    def __init__(
        self, sequence: Sequence, rate: Fraction, start: Timestamp | None, label: str | None
    ) -> None:
        self.sequence = sequence
        self.layout = Layout.of((file.name for file in sequence.files), rate, start)
        first, last = sequence.files[0], sequence.files[-1]
        folder = sequence.folder.resolve()
        self.label = label or first.name.prefix.strip("._- ") or folder.name
        self.media_type = media_type(first.path.name)
        begin, end = self.layout.time_of(first.number), self.layout.time_of(last.number + 1)
        if begin < MIN_NS or end > MAX_NS:
            raise ValueError(
                f"At {rate} frames a second, {first.name} to {last.name} lie beyond the 292 years "
                "that a timestamp holds. Give --start 0:0, or a higher --rate."
            )
        self.timerange = TimeRange.from_ns(begin, end)
        # The flow's id is a hash of the arguments, so a repeated command resumes the same flow.
        # Changing what is hashed would make an ingest begun by an earlier release start a second flow.
        placing = f"{rate} {self.layout.number} {self.layout.start_ns}"
        identity = "\0".join((str(folder), *first.name.family, placing, self.label))
        digest = hashlib.sha256(identity.encode(errors="surrogateescape")).digest()
        self.flow_id = str(uuid.UUID(bytes=digest[:16], version=4))

    @cached_property
    def picture_size(self) -> tuple[int, int] | None:
        return picture_size(self.media_type, self.sequence.files[0].read())

    def remainder(self, client: Client) -> Remainder:
        try:
            flow = client.flow(self.flow_id)
        except FlowNotFound:
            return Remainder(None, [], self.sequence.files)
        held = {info.timestamp.ns: info for info in flow.frames()}
        stored, missing = [], []
        for file in self.sequence.files:
            if info := held.pop(self.layout.time_of(file.number), None):
                stored.append((file, info))
            else:
                missing.append(file)
        if held and missing:
            absent = some([str(self.layout.number_at(ns)) for ns in held])
            raise self._mismatch(f"has frames that are not among these files ({absent})")
        return Remainder(flow, stored, missing)

    def confirm(self, remainder: Remainder, advance: Advance) -> None:
        """Refuse to go on unless the frames already stored are these files."""
        flow = remainder.flow
        if flow is None:
            return
        # Compare CRCs if no file has changed since the first ingest. Otherwise download and compare bytes.
        untouched = flow.tags.get(_LISTING_TAG) == self.sequence.fingerprint
        different = next((file for file, info in remainder.stored if file.size != info.size), None)
        if different is None and not untouched:
            different = first_different(flow, remainder.stored, advance)
        elif different is None:
            for file, info in remainder.stored:
                if crc32c(file.read()) != info.crc32c:
                    different = file
                    break
                advance(file.size)
        if different:
            raise self._mismatch(
                f"holds other bytes for {different.name}",
                f" To swap in the files that differ, add `--into {flow.id} --replace`.",
            )

    def store(
        self, client: Client, remainder: Remainder, advance: Advance, tags: Mapping[str, str] = {}
    ) -> Flow:
        """Of the user's `tags` a new flow gets only the classes, so that no other project ever sees it."""
        while True:
            try:
                return self._store(client, remainder, advance, only_classes(tags))
            except Conflict as error:
                if error.type != ID_TAKEN:
                    raise
            self.flow_id = next_id(self.flow_id)
            self.confirm(remainder := self.remainder(client), advance)

    def _store(self, client: Client, remainder: Remainder, advance: Advance, classes: dict[str, str]) -> Flow:
        flow = remainder.flow
        tags = self.layout.tags() | {_LISTING_TAG: self.sequence.fingerprint}
        if flow is None:
            size, path = self.picture_size, self.sequence.folder.resolve() / str(self.sequence.pattern)
            tags[_PATH_TAG] = str(path).encode(errors="replace").decode()
            bit_rates = BitRates(0)
            for file in self.sequence.files:
                bit_rates.add(file.size, round(SECOND / self.layout.rate))
            fields: dict[str, Any] = bit_rates.state() | (
                {"width": size[0], "height": size[1]} if size else {}
            )
            flow = client.create_flow(
                id=self.flow_id,
                label=self.label,
                rate=self.layout.rate,
                codec=self.media_type,
                container=self.media_type,
                tags=header_tags(self.sequence.files[0], self.sequence.files[-1], self.layout)
                | tags
                | classes,
                **fields,
            )
        elif remainder.missing and flow.tags.get(_LISTING_TAG) != tags[_LISTING_TAG]:
            flow.update(tags={**flow.tags, **tags})
        with flow.writer() as writer:
            for file in remainder.missing:
                begin, end = self.layout.time_of(file.number), self.layout.time_of(file.number + 1)
                writer.write(Timestamp.from_ns(begin), file.read(), duration=Timestamp.from_ns(end - begin))
                advance(file.size)
        return flow

    def verify(self, client: Client, advance: Advance) -> None:
        """Read every frame back, and compare it with its file."""
        remainder = self.remainder(client)
        if remainder.flow is None or remainder.missing:
            absent = some([str(file.name) for file in remainder.missing])
            raise Damaged(f"Flow {self.flow_id} lacks {absent}. Keep the files, and ingest again.")
        if different := first_different(remainder.flow, remainder.stored, advance):
            raise Damaged(f"Flow {self.flow_id} gives other bytes than {different.path}. Keep the files.")

    def _mismatch(self, finding: str, cure: str = "") -> ValueError:
        return ValueError(
            f"Flow {self.flow_id}, from an earlier ingest of {self.sequence.folder}, {finding}. "
            f"Nothing was changed. To store these files as a new flow, give another --label.{cure}"
        )


def first_different(
    flow: Flow, stored: list[tuple[FrameFile, FrameInfo]], advance: Advance
) -> FrameFile | None:
    for (file, _), frame in zip(stored, flow.fetch(info for _, info in stored), strict=True):
        # Comparing a memoryview goes byte by byte; this is one memcmp.
        if len(frame.data) != file.size or not file.read().startswith(frame.data):
            return file
        advance(file.size)
    return None
