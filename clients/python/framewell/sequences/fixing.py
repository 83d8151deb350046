"""Putting files into a sequence that is already stored: new frames, or a fix for some that it has."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from framewell import Damaged, Flow, FrameInfo, FramewellError, Timestamp, _editing, _history
from framewell.model.crc import ObjectCrc, crc32c
from framewell.sequences.formats import media_type, picture_size
from framewell.sequences.ingest import Advance, first_different
from framewell.sequences.layout import NAMES_TAG, Layout
from framewell.sequences.scan import FrameFile, scan_files, some
from framewell.writing.upload import NewObject, Uploads, describe

_UPLOADS_AT_ONCE = 4
_MOST_FRAMES = 10_000
"""The service's default limit on one request's segments."""


@dataclass(frozen=True)
class Changes:
    replaced: list[FrameFile]
    added: list[FrameFile]
    same: list[FrameFile]

    @property
    def files(self) -> list[FrameFile]:
        return [*self.replaced, *self.added]


class SequenceFix:
    """Each file goes where the flow's file of that number lies, whatever the rest of its name."""

    def __init__(self, flow: Flow, paths: list[Path]) -> None:
        layout = Layout.of_flow(flow) if NAMES_TAG in flow.tags else None
        if layout is None:
            raise ValueError(
                f"Flow {flow.id} was not ingested as a sequence, so its frames are not files. "
                "Ingest the new version as a flow of its own."
            )
        _editing.refuse_read_only([flow])
        self.flow, self._layout = flow, layout
        self.files, self.strays = scan_files(paths)
        if twice := [
            str(number) for number, n in Counter(file.number for file in self.files).items() if n > 1
        ]:
            raise ValueError(f"More than one of the files is frame {some(twice)}. Give each frame once.")
        kind = flow.metadata.get("container")
        if others := [file.path.name for file in self.files if media_type(file.path.name) != kind]:
            raise ValueError(f"Flow {flow.id} holds {kind}, unlike {some(others)}. Convert them first.")

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def compare(self, advance: Advance) -> Changes:
        """Reads every file, so that a wrong one is refused before anything is sent."""
        changes, alike = Changes([], [], []), []
        for file, info in self._with_stored():
            data = file.read()
            if info and (info.size, info.crc32c) == (file.size, crc32c(data)):
                alike.append((file, info))
            else:
                self._check_picture_size(file, data)
                (changes.replaced if info else changes.added).append(file)
                advance(file.size)
        # Equal CRCs are no proof, and the stored bytes may be damaged, which a fix is a way to mend.
        with contextlib.suppress(Damaged):
            if first_different(self.flow, alike, advance) is None:
                return Changes(changes.replaced, changes.added, [file for file, _ in alike])
        return Changes([*changes.replaced, *(file for file, _ in alike)], changes.added, [])

    def check_overlaps(self) -> None:
        """Files that all lie outside the sequence were most likely numbered from another start."""
        held = self.flow.summary()
        start, end = held.timerange.bounds_ns()
        if held.frames and not any(start <= self._layout.time_of(file.number) < end for file in self.files):
            numbers = [file.number for file in self.files]
            raise ValueError(
                f"The files are frames {min(numbers)} to {max(numbers)}, but flow {self.flow.id} has "
                f"{self._layout.number_at(start)} to {self._layout.number_at(end) - 1}, "
                "so they replace nothing. Number them as the flow's are, or leave out --replace to add them."
            )

    def add(self, files: list[FrameFile], advance: Advance) -> None:
        """Never replaces a frame, even one that is written meanwhile."""
        with self.flow.writer() as writer:
            for file in files:
                start, duration = self._place_of(file)
                writer.write(start, file.read(), duration=duration)
                advance(file.size)

    def replace(self, files: list[FrameFile], advance: Advance) -> datetime | None:
        """Upload all the files, then swap them in at once. Returns until when it can be undone."""
        if len(files) > _MOST_FRAMES:
            raise ValueError(
                f"One fix takes {_MOST_FRAMES:,} frames, and this has {len(files):,}. "
                "Split it, or ingest the files as a new flow."
            )
        service, path = self.flow._service, self.flow._path
        uploads, segments = Uploads(service, path), []

        def upload(file: FrameFile) -> dict[str, Any]:
            data, (start, duration) = memoryview(file.read()), self._place_of(file)
            new, crc = NewObject(), ObjectCrc(data)
            new.add(*describe(start, len(data), crc.value, duration, True, None), data, crc)
            return new.segment(uploads.send(new, alone=len(files) == 1))

        pool = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        try:
            for file, segment in zip(files, pool.map(upload, files), strict=True):
                segments.append(segment)
                advance(file.size)
        except (FramewellError, ValueError) as error:
            raise ValueError(f"{error} No frame was replaced.") from error
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        # With the id, a try that follows a lost reply finds that the swap is done.
        params = {"removal": _history.new_removal_id()}
        return _history.undo_until(
            service.send_json("POST", f"{path}/replacements", params, segments, Any)[1]
        )

    def verify(self, advance: Advance) -> None:
        stored = [(file, info) for file, info in self._with_stored() if info]
        if len(stored) < len(self.files):
            raise Damaged(
                f"Flow {self.flow.id} lacks some of these frames. Keep the files, and run it again."
            )
        if different := first_different(self.flow, stored, advance):
            raise Damaged(f"Flow {self.flow.id} gives other bytes than {different.path}. Keep the files.")

    def _with_stored(self) -> Iterator[tuple[FrameFile, FrameInfo | None]]:
        infos = self.flow.lookup(self._place_of(file)[0] for file in self.files)
        return zip(self.files, infos, strict=True)

    def _place_of(self, file: FrameFile) -> tuple[Timestamp, Timestamp]:
        """Its timestamp and its duration."""
        start, end = self._layout.time_of(file.number), self._layout.time_of(file.number + 1)
        return Timestamp.from_ns(start), Timestamp.from_ns(end - start)

    def _check_picture_size(self, file: FrameFile, data: bytes) -> None:
        essence = self.flow.metadata.get("essence_parameters") or {}
        wanted = essence.get("frame_width"), essence.get("frame_height")
        if all(wanted) and (found := picture_size(media_type(file.path.name), data)) and found != wanted:
            raise ValueError(
                f"{file.path} is {found[0]}x{found[1]}, but flow {self.flow.id} is {wanted[0]}x{wanted[1]}. "
                "Make it again at that size, or ingest it as a new flow."
            )
