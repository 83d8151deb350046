"""Writing a flow's tracks to one file, or to a pipe."""

import os
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from framewell import Flow, TimeRange
from framewell.media.containers.codecs import CONTAINERS
from framewell.media.export.contents import Contents, contents_of
from framewell.media.export.movie import FlowMovie, movie_suffix
from framewell.model.durability import sync_to_disk

_BUFFER = 1 << 18


def _ignore(_: object) -> None:
    pass


def is_media_name(path: Path) -> bool:
    return path.suffix.lower() in CONTAINERS


def export_media(
    flow: Flow,
    path: str | os.PathLike[str],
    *,
    timerange: str | TimeRange | None = None,
    force: bool = False,
    progress: Callable[[int], object] = _ignore,
    note: Callable[[str], object] = _ignore,
) -> int:
    """Write the frames that overlap `timerange`, from time zero. Returns how many the first track shows.

    The file appears only once it is complete. Video counts as the first track.
    """
    path = Path(path)
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Give another name, or --force to replace it.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Make it first.")
    contents = contents_of(flow, path.name, None if timerange is None else TimeRange.parse(timerange))
    for text in contents.warnings():
        note(text)
    partial = path.with_name(f".framewell-{uuid.uuid4().hex}{path.suffix}")
    try:
        if contents.container.is_ours:
            with partial.open("wb", _BUFFER) as output:
                shown = _write(contents, output, progress)
        else:
            from framewell.media.export.remux import remux  # PyAV is slow to import.

            shown = remux(contents, partial, progress)
        with partial.open("r+b") as file:
            sync_to_disk(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        partial.unlink(missing_ok=True)
    for text in contents.gaps():
        note(text)
    return shown


def pipe_media(
    flow: Flow,
    output: BinaryIO,
    suffix: str | None,
    timerange: TimeRange | None,
    progress: Callable[[int], object],
    note: Callable[[str], object],
) -> int:
    """`export_media`, to what cannot seek. With no `suffix`, the container is one that holds the codecs."""
    contents = contents_of(flow, f"output{suffix or movie_suffix(flow) or '.mov'}", timerange)
    for text in contents.warnings():
        note(text)
    shown = _write(contents, output, progress)
    output.flush()
    for text in contents.gaps():
        note(text)
    return shown


def _write(contents: Contents, output: BinaryIO, progress: Callable[[int], object]) -> int:
    movie, unreported = FlowMovie(contents), 0
    with closing(movie.read(0, movie.size)) as chunks:
        for chunk in chunks:
            if (unreported := unreported + output.write(chunk)) >= _BUFFER:
                progress(unreported)
                unreported = 0
    progress(unreported)
    return movie.shown
