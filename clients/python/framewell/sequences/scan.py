"""Finding the one sequence that a folder or a pattern means."""

import hashlib
import itertools
import os
import re
import shlex
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from framewell.model.words import counted
from framewell.sequences.formats import is_movie, picture_type
from framewell.sequences.names import NumberedName, Pattern

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "@eadir", "__macosx"}
_SIDECARS = (".md5", ".sha1", ".sha256", ".xxh", ".xmp")
_MENTIONED = 8


@dataclass(frozen=True, slots=True)
class FrameFile:
    name: NumberedName
    path: Path
    size: int
    modified_ns: int
    changed_ns: int

    @property
    def number(self) -> int:
        return self.name.number

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            data = file.read()
            modified_ns = os.fstat(file.fileno()).st_mtime_ns
        if (len(data), modified_ns) != (self.size, self.modified_ns):
            raise ValueError(
                f"{self.path} changed during the ingest. Run it again once the file is finished."
            )
        return data


@dataclass(frozen=True)
class Sequence:
    folder: Path
    files: list[FrameFile]
    strays: list[str]
    """The names of the other files in the folder, which are not stored."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def pattern(self) -> Pattern:
        return _pattern_of([file.name for file in self.files])

    @property
    def holes(self) -> list[tuple[int, int]]:
        """The first and last number of each run that is missing."""
        pairs = itertools.pairwise(file.number for file in self.files)
        return [(before + 1, after - 1) for before, after in pairs if after - before > 1]

    @property
    def fingerprint(self) -> str:
        """Changes whenever a file is added, removed, replaced or written to."""
        listing = "".join(f"{file.name}/{file.size}/{file.changed_ns}/" for file in self.files)
        return hashlib.sha256(listing.encode()).hexdigest()[:32]


def some(items: list[str]) -> str:
    """The first few items and a count of the rest, for a message."""
    more = len(items) - _MENTIONED
    return ", ".join(items[:_MENTIONED]) + (f" and {more} more" if more > 0 else "")


def names_a_sequence(path: Path) -> bool:
    """A file that exists is taken literally, whatever its name holds."""
    return path.is_dir() or (not path.exists() and Pattern.parse(path.name) is not None)


def movies_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The movies, and the names of all else. No movies if it is a sequence's folder, with a preview in it."""
    content = sorted(name for name in os.listdir(folder) if _is_content(name))  # noqa: PTH208
    movies = {name for name in content if is_movie(name) and (folder / name).is_file()}
    others = [name for name in content if name not in movies]
    families = [names for names in _families(folder, others) if len(names) > 1] if movies else []
    stills = [names for names in families if picture_type(str(names[0]))]
    if len(movies) == 1 and families:
        return [], others
    if stills:
        raise ValueError(
            f"{folder} holds {counted(len(movies), 'movie')} and numbered stills. "
            f"Give --recursive to store it all, or name what to store:{_listed(folder, stills)}"
        )
    return [folder / name for name in sorted(movies)], others


def scan(path: Path) -> Sequence:
    pattern = None if path.is_dir() else Pattern.parse(path.name)
    folder = path.parent if pattern else path
    listing = sorted(entry.name for entry in folder.iterdir())
    names, strays = _matching(folder, listing, pattern) if pattern else _only_sequence(folder, listing)
    names.sort(key=lambda name: name.number)
    for one, other in itertools.pairwise(names):
        if one.number == other.number:
            raise ValueError(
                f"{folder / str(one)} and {other} are both frame {one.number}, which is ambiguous. "
                "Move one away, or give a pattern that fits only one."
            )
    files = [_inspect(folder, name) for name in names]
    if empty := [str(file.name) for file in files if file.size == 0]:
        raise ValueError(
            f"Empty (0 bytes) in {folder}: {some(empty)}. Make each again, or remove it to leave a hole."
        )
    return Sequence(folder, files, strays)


def scan_files(paths: Iterable[Path]) -> tuple[list[FrameFile], list[str]]:
    """The frames that folders, patterns and single files name, and the other files in those folders."""
    files, strays = [], []
    for path in paths:
        if names_a_sequence(path):
            sequence = scan(path)
            files += sequence.files
            strays += sequence.strays
        elif path.stat().st_size and (name := NumberedName.parse(path.name)):
            files.append(_inspect(path.parent, name))
        else:
            raise ValueError(f"{path} is empty, or has no frame number in its name, as shot.1001.dpx has.")
    return files, strays


def _matching(folder: Path, listing: list[str], pattern: Pattern) -> tuple[list[NumberedName], list[str]]:
    similar = [name for name in map(pattern.split, listing) if name]
    names = [name for name in similar if pattern.pads_like(name)]
    if not names:
        present = _families(folder, filter(_is_content, listing))
        hint = f"It holds:{_listed(folder, present)}" if present else "It holds no numbered files."
        raise ValueError(f"No file in {folder} fits {pattern}. {hint}")
    return names, [str(name) for name in similar if not pattern.pads_like(name)]


def _only_sequence(folder: Path, listing: list[str]) -> tuple[list[NumberedName], list[str]]:
    content = list(filter(_is_content, listing))
    families = _families(folder, (name for name in content if not is_movie(name)))
    if not families:
        inner = [name for name in content if (folder / name).is_dir()]
        hint = f" Give one of the folders in it: {some(inner)}." if inner else ""
        hint += " --recursive stores a folder whole, whatever it holds."
        raise ValueError(f"{folder} holds no numbered files, such as shot.1001.dpx.{hint}")
    families = [names for names in families if not names[0].family[1].endswith(_SIDECARS)] or families
    if all(len(names) == 1 for names in families) and (inner_number := _numbered_earlier(families)):
        raise ValueError(
            f"In {folder}, the last number in each name does not count the frames. Say which does: "
            + shlex.quote(str(folder / str(inner_number)))
        )
    # A lone numbered file, such as notes2.txt, does not count as a second sequence.
    candidates = [names for names in families if len(names) > 1] or families
    if len(candidates) > 1:
        raise ValueError(
            f"{folder} holds {len(candidates)} sequences. Ingest each by its pattern:"
            + _listed(folder, candidates)
        )
    taken = set(map(str, candidates[0]))
    return candidates[0], [name for name in content if name not in taken]


def _numbered_earlier(families: list[list[NumberedName]]) -> Pattern | None:
    """The pattern of names such as a_0001_cam1.dpx, if most of the files fit it."""
    names = [str(family[0]) for family in families]
    sample = names[len(names) // 2]
    for run in re.finditer("[0-9]+", sample):
        pattern = Pattern(sample[: run.start()], 0, sample[run.end() :])
        fitting = [name for name in map(pattern.split, names) if name]
        if len(fitting) > max(len(names) // 2, 1):
            return _pattern_of(fitting)
    return None


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _families(folder: Path, listing: Iterable[str]) -> list[list[NumberedName]]:
    families = defaultdict(list)
    for name in map(NumberedName.parse, listing):
        if name and not (folder / str(name)).is_dir():
            families[name.family].append(name)
    return list(families.values())


def _pattern_of(names: list[NumberedName]) -> Pattern:
    pattern = Pattern(names[0].prefix, min(len(name.digits) for name in names), names[0].suffix)
    return pattern if all(map(pattern.pads_like, names)) else Pattern(pattern.prefix, 0, pattern.suffix)


def _listed(folder: Path, families: list[list[NumberedName]]) -> str:
    return "".join(
        f"\n  {shlex.quote(str(folder / str(_pattern_of(names))))}  ({counted(len(names), 'file')})"
        for names in families[:50]
    )


def _inspect(folder: Path, name: NumberedName) -> FrameFile:
    path = folder / str(name)
    try:
        path.name.encode()
    except UnicodeEncodeError:
        raise ValueError(f"The name {os.fsencode(path)!r} is not UTF-8. Rename the files.") from None
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is named like a frame, but is not a file. Move it away.")
    return FrameFile(name, path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
