"""A card or a data set, as it was ingested."""

import functools
import logging
import os
import stat
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from xxhash import xxh64

from framewell import Flow, Gone
from framewell.files.saving import is_plain_name
from framewell.mount.blocks import fetch_frame
from framewell.mount.dates import content_ns
from framewell.mount.locating import Locator, changed
from framewell.mount.nodes import Block, File, Folder, Link, Node
from framewell.mount.original import Original, find_holder, open_original
from framewell.trees.index import Entry, Index

_OPEN_MEMBERS = 16
_MOST_LINKS = 40
_NAMED = 10
_TYPES = {"folder": stat.S_IFDIR, "link": stat.S_IFLNK}
_logger = logging.getLogger("framewell")


class Tree:
    """Its index as it was when this was made. The index is anyone's, so no link in it may lead outside."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.folders: defaultdict[bytes, dict[str, Entry]] = defaultdict(dict)
        self.in_order: defaultdict[str | bytes, list[Entry]] = defaultdict(list)
        """The files of each sequence and each folder, in the order that a player reads them."""
        entries = list(Index(flow).current())
        links = {entry.path: entry.target for entry in entries if entry.kind == "link"}
        left_out: defaultdict[str, list[bytes]] = defaultdict(list)
        for entry in entries:
            if reason := _why_left_out(entry, links):
                left_out[reason].append(entry.path)
            else:
                self._add(entry)
        for reason, paths in left_out.items():
            named = ", ".join(map(os.fsdecode, paths[:_NAMED]))
            more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
            _logger.warning("%s is shown without %s: %s%s", flow.label or flow.id, reason, named, more)
        for files in self.in_order.values():
            files.sort(key=_place)
        self.weight = 8 * len(entries)
        """Its memory, in frames of a sequence."""
        self.plain = Locator(flow, by_time_alone=True)
        self.sequence = functools.lru_cache(_OPEN_MEMBERS)(functools.partial(_sequence, flow))
        self.original = functools.lru_cache(_OPEN_MEMBERS)(functools.partial(_original, flow))

    def top(self) -> Folder:
        return _TreeFolder(self, b"", content_ns(self.flow.metadata))

    def _add(self, entry: Entry) -> None:
        parent, _, name = entry.path.rpartition(b"/")
        self.folders[parent][os.fsdecode(name)] = entry
        if entry.is_file:
            self.in_order[_group(entry)].append(entry)


def _why_left_out(entry: Entry, links: dict[bytes, bytes]) -> str | None:
    if not all(is_plain_name(os.fsdecode(name)) for name in entry.path.split(b"/")):
        return "paths that are not plain ones"
    if entry.is_file and not entry.xxh64:
        return "movies that have no original, which are at the top of the mount"
    if entry.kind == "link" and not _stays_inside(entry.path, links):
        return "links that lead outside it"
    return None


def _group(entry: Entry) -> str | bytes:
    return entry.flow if entry.kind == "frame" else entry.path.rpartition(b"/")[0]


def _place(entry: Entry) -> tuple[int, bytes]:
    return entry.at if entry.kind == "frame" else 0, entry.path


def _stays_inside(path: bytes, links: dict[bytes, bytes]) -> bool:
    """Follows it as the kernel would, since one link may turn another outwards: a -> b/.. and b -> ."""
    here, ahead, followed = list[bytes](), path.split(b"/")[::-1], 0
    while ahead and followed <= _MOST_LINKS:
        name = ahead.pop()
        if name == b"..":
            if not here:
                return False
            here.pop()
        elif (target := links.get(b"/".join([*here, name]))) is not None:
            if target.startswith(b"/") or b"\0" in target:
                return False
            ahead += target.split(b"/")[::-1]
            followed += 1
        elif name not in (b"", b"."):
            here.append(name)
    return True


def _sequence(tree: Flow, flow_id: str) -> Locator:
    return Locator(Flow(tree.client, {"id": flow_id}))


def _original(tree: Flow, flow_id: str, digest: str, size: int) -> Original:
    movie = Flow(tree.client, {"id": flow_id})
    holder = find_holder(movie)
    if holder and (found := open_original(holder)) and (found.xxh64, found.size) == (digest, size):
        return found
    raise changed(movie)


class _TreeFolder(Folder):
    def __init__(self, tree: Tree, path: bytes, modified_ns: int) -> None:
        self._tree, self._entries, self.modified_ns = tree, tree.folders.get(path, {}), modified_ns

    def names(self) -> Iterator[tuple[str, int]]:
        return ((name, _TYPES.get(entry.kind, stat.S_IFREG)) for name, entry in self._entries.items())

    def child(self, name: str) -> Node | None:
        if (entry := self._entries.get(name)) is None:
            return None
        if entry.kind == "folder":
            return _TreeFolder(self._tree, entry.path, entry.modified_ns)
        if entry.kind == "link":
            return Link(os.fsdecode(entry.target), entry.modified_ns)
        return _TreeFile(self._tree, entry)


class _TreeFile(File):
    def __init__(self, tree: Tree, entry: Entry) -> None:
        self._tree, self._entry = tree, entry
        self.size, self.modified_ns = entry.size, entry.modified_ns
        self.is_frame = entry.kind == "frame"

    def blocks(self, offset: int) -> Iterator[Block]:
        entry, name = self._entry, (self._tree.flow.id, self._entry.path, self._entry.xxh64)
        if offset >= self.size:
            return
        if entry.kind == "movie":
            yield from self._tree.original(entry.flow, entry.xxh64, entry.size).blocks(offset)
        elif entry.kind == "frame":
            yield Block(name, 0, self.size, self._load_frame)
        else:
            for info, start, end in self._tree.plain.covering(entry.at + offset, entry.at + self.size):
                start, end = start - entry.at, end - entry.at
                if start < 0 or end > self.size or end - start != info.size:
                    raise changed(self._tree.flow)
                yield Block((name, start), start, end, functools.partial(fetch_frame, self._tree.flow, info))

    def following(self) -> Iterator[File]:
        files = self._tree.in_order[_group(self._entry)]
        for at in range(bisect_right(files, _place(self._entry), key=_place), len(files)):
            yield _TreeFile(self._tree, files[at])

    def _load_frame(self) -> memoryview:
        locator = self._tree.sequence(self._entry.flow)
        data = fetch_frame(locator.flow, locator.at(self._entry.at))
        if len(data) != self.size or xxh64(data).hexdigest() != self._entry.xxh64:
            locator.forget()
            raise Gone(
                f"Its frame has been replaced since the tree was ingested. The folder {locator.flow.id}, at "
                "the top of the mount, has the sequence as it is now."
            )
        return data
