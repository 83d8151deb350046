"""Writing a flow's frames as numbered files."""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from framewell import Flow, Frame, FrameInfo, TimeRange
from framewell.files.saving import sync_folder
from framewell.model.containers import is_media_file
from framewell.model.crc import crc32c
from framewell.model.durability import sync_to_disk
from framewell.sequences.formats import extension_of, picture_type
from framewell.sequences.layout import NAMES_TAG, Layout
from framewell.sequences.names import Pattern
from framewell.sequences.scan import some

_WRITERS = 4


@dataclass(frozen=True)
class SequenceExport:
    flow: Flow
    folder: Path
    frames: list[tuple[Path, FrameInfo]]
    gaps: list[tuple[int, int]]
    """The first and last number of each run of frames that the range lacks."""

    @property
    def size(self) -> int:
        return sum(info.size for _, info in self.frames)

    def write(self, force: bool, advance: Callable[[int], object]) -> None:
        if not force and (taken := [path.name for path, info in self.frames if _holds_other(path, info)]):
            raise _refusal(self.folder, taken)
        self.folder.mkdir(parents=True, exist_ok=True)
        fetched = self.flow.fetch(info for _, info in self.frames)
        pending: deque[Future[int]] = deque()
        with ThreadPoolExecutor(_WRITERS) as pool:
            for (path, _), frame in zip(self.frames, fetched, strict=True):
                if len(pending) == _WRITERS:
                    advance(pending.popleft().result())
                pending.append(pool.submit(_place, path, frame, force))
            for written in pending:
                advance(written.result())
        sync_folder(self.folder)


def is_sequence(flow: Flow) -> bool:
    return NAMES_TAG in flow.tags


def plan_export(flow: Flow, timerange: TimeRange, folder: Path, pattern: Pattern | None) -> SequenceExport:
    extension = _extension(flow, pattern)
    infos = list(flow.frames(timerange))
    if not infos:
        raise ValueError(f"Flow {flow.id} has no frames in {timerange}. `framewell ls {flow.id}` lists them.")
    layout, numbers = number_files(flow, [info.timestamp.ns for info in infos], extension)
    if numbers is None:
        numbers, gaps = list(range(len(infos))), []
    else:
        gaps = _gaps(numbers, layout, timerange)
    name_of = pattern.name if pattern else layout.name_of
    paths = [folder / name_of(number) for number in numbers]
    if len(set(paths)) < len(paths):
        raise ValueError(f"The flow's tag {NAMES_TAG} gives two frames one name. Export to a pattern.")
    return SequenceExport(flow, folder, list(zip(paths, infos, strict=True)), gaps)


def number_files(flow: Flow, times: Iterable[int], extension: str) -> tuple[Layout, list[int] | None]:
    """What names the files of the frames at `times`, which are in order, and their numbers.

    With no rate, or two frames nearest to one number, there are none: the files are numbered from zero.
    """
    layout = Layout.of_flow(flow)
    if not (layout and layout.runs):
        layout = Layout(flow.rate or Fraction(1), [(0, Pattern("frame.", 6, extension))])
    numbers = [layout.number_at(ns) for ns in times]
    return layout, numbers if flow.rate and all(a < b for a, b in pairwise(numbers)) else None


def file_extension(flow: Flow) -> str:
    return _stated_extension(flow) or ".bin"


def _stated_extension(flow: Flow) -> str | None:
    return extension_of(flow.metadata.get("container")) or extension_of(flow.metadata.get("codec"))


def _gaps(numbers: list[int], layout: Layout, timerange: TimeRange) -> list[tuple[int, int]]:
    start, end = timerange.bounds_ns()
    before = numbers[0] - 1 if timerange.start is None else layout.number_at(start) - 1
    after = numbers[-1] + 1 if timerange.end is None else layout.number_at(end)
    return [(a + 1, b - 1) for a, b in pairwise([before, *numbers, after]) if b - a > 1]


def _extension(flow: Flow, pattern: Pattern | None) -> str:
    """The frames' file extension. They are never converted, so a pattern with another one is refused."""
    container, extension = flow.metadata.get("container", ""), _stated_extension(flow)
    # Segments in any other container cannot become a media file, so they are given as they are.
    is_track = is_media_file(container) and not is_sequence(flow)
    if is_track or (flow.format.endswith(":multi") and not container):
        raise ValueError(
            f"Flow {flow.id} holds video or audio tracks, not one file per frame. "
            "Export it to a media file, such as out.mov."
        )
    claimed = extension_of(picture_type(pattern.suffix)) if pattern else None
    if claimed and extension and claimed != extension:
        raise ValueError(
            f"The frames are {extension} files, and export converts nothing. End OUT in {extension}"
        )
    return file_extension(flow)


def _holds_other(path: Path, info: FrameInfo) -> bool:
    if not os.path.lexists(path):
        return False
    if not path.is_file() or path.stat().st_size != info.size:
        return True
    return info.crc32c is not None and crc32c(path.read_bytes()) != info.crc32c


def _refusal(folder: Path, names: list[str]) -> ValueError:
    return ValueError(
        f"{folder} already holds other bytes as {some(names)}. Export elsewhere, or overwrite with --force."
    )


def _place(path: Path, frame: Frame, force: bool) -> int:
    """The name appears only once the whole file is on disk. A link is replaced, never written through."""
    size = len(frame.data)
    if not force and os.path.lexists(path):
        present = path.read_bytes()
        if len(present) != size or not present.startswith(frame.data):
            raise _refusal(path.parent, [path.name])
        return size
    partial = path.with_name(f".framewell-{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            file.write(frame.data)
            file.flush()
            sync_to_disk(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    return size
