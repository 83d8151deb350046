"""Writing a tree into a folder. The index is anyone's, so no path in it may lead outside that folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from framewell import Flow
from framewell.files.saving import Saver, is_plain_name, sync_folder
from framewell.files.workers import Workers
from framewell.trees.index import Entry
from framewell.trees.reading import read_files


@dataclass
class Exported:
    failed: dict[bytes, str] = field(default_factory=dict)
    outward_links: list[Entry] = field(default_factory=list)
    """Those that were not made, since they lead outside the folder."""


class _Folders:
    """Makes the folders of an export, and never goes through a link that is there already."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root.resolve()
        self.made = {b"": self.root}

    def place_for(self, path: bytes) -> Path:
        *parents, name = names = [os.fsdecode(name) for name in path.split(b"/")]
        if not all(map(is_plain_name, names)):
            raise ValueError("Its stored path is no plain one, and might lead outside the folder.")
        key = b""
        for parent in parents:
            above, key = self.made[key], key + os.fsencode(parent) + b"/"
            if key not in self.made:
                if (above / parent).is_symlink():
                    raise ValueError(f"{above / parent} is a link, which is not followed. Remove it.")
                (above / parent).mkdir(exist_ok=True)
                self.made[key] = above / parent
        return self.made[key] / name

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)


def export_tree(
    tree: Flow, entries: Sequence[Entry], root: Path, force: bool, advance: Callable[[int], object]
) -> Exported:
    """A file that fails stops no other. Files that are there already are not fetched again."""
    folders, workers, result = _Folders(root), Workers(advance), Exported()
    saver = Saver(force, workers.advance)

    def save(entry: Entry, chunks: Iterator[memoryview]) -> None:
        saver.save(folders.place_for(entry.path), entry.size, entry.xxh64, entry.modified_ns, chunks)

    def each(kind: str, work: Callable[[Entry], object]) -> None:
        for entry in entries:
            if entry.kind == kind and entry.path not in result.failed:
                try:
                    work(entry)
                except (OSError, ValueError) as error:
                    result.failed[entry.path] = getattr(error, "strerror", None) or str(error)

    def make_link(entry: Entry) -> None:
        path, target = folders.place_for(entry.path), os.fsdecode(entry.target)
        if Path(target).is_absolute() or not folders.holds(path.parent / target):
            result.outward_links.append(entry)
        elif not (path.is_symlink() and os.readlink(path) == target):  # noqa: PTH115
            saver.link(path, target, entry.modified_ns)

    def check_link(entry: Entry) -> None:
        # A link that was made later may have turned this one outwards, as with a -> b/.. and b -> .
        path = folders.place_for(entry.path)
        if entry not in result.outward_links and path.is_symlink() and not folders.holds(path):
            path.unlink()
            result.outward_links.append(entry)

    def set_time(entry: Entry) -> None:
        os.utime(folders.made[entry.path + b"/"], ns=(entry.modified_ns, entry.modified_ns))

    each("folder", lambda entry: folders.place_for(entry.path + b"/_"))
    result.failed |= read_files(tree, (entry for entry in entries if entry.is_file), save, workers)
    # Links come after all that is written, so that nothing is written through one.
    each("link", make_link)
    each("link", check_link)
    each("folder", set_time)
    for folder in folders.made.values():
        sync_folder(folder)
    return result
