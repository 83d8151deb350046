"""A tree's own flow, and its index: an entry for each path, saying where its bytes are.

docs/storage-format.md gives the format.
"""

import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import msgspec

from framewell import Damaged, Flow, TimeRange, Timestamp
from framewell.model.snapshot import id_in_snapshot
from framewell.model.time import SECOND
from framewell.model.tree import IN_TREE
from framewell.model.tree import TREE as TREE

FILES, BYTES = "framewell_tree_files", "framewell_tree_bytes"

VERSION = "1"
FIRST_BYTE = 10 * SECOND
"""The index's frames lie before this time. From here, time counts the bytes of plain files."""
_ENTRIES_A_FRAME = 5000
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    path: bytes
    kind: Literal["folder", "link", "bytes", "frame", "movie"]
    size: int
    modified_ns: int
    changed_ns: int
    run: int
    """When the ingest that stored it began, in Unix microseconds."""
    xxh64: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{16})?\Z")] = ""
    """Empty for a movie that has no original."""
    at: int = 0
    """The timestamp of its first byte in the tree's flow, or of its frame in a sequence."""
    flow: str = ""
    """Of a frame or a movie."""
    is_second_copy: bool = False
    """Of a movie whose tracks hold other bytes than its original."""
    target: bytes = b""

    @property
    def is_file(self) -> bool:
        return self.kind not in ("folder", "link")


_decode = msgspec.msgpack.Decoder(list[Entry]).decode


def is_tree(flow: Flow) -> bool:
    return TREE in flow.tags


def totals(tree: Flow) -> tuple[int, int]:
    """Its files and their bytes, as the last finished run counted them."""
    files, size = (
        int(text) if (text := str(tree.tags.get(name))).isdecimal() else 0 for name in (FILES, BYTES)
    )
    return files, size


def derived_id(*parts: object) -> str:
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, ascii(parts)).bytes, version=4))


def member_tag(tree_id: str, flow_id: str) -> dict[str, list[str]]:
    return {IN_TREE: [tree_id, flow_id]}


def tree_of(flow: Flow) -> str | None:
    """The id of the tree that a movie or a sequence came in with."""
    match flow.tags.get(IN_TREE):
        case [tree_id, flow.id]:
            return str(tree_id)
    return None


def run_of(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment_of(run: int) -> datetime:
    return _EPOCH + run * _MICROSECOND


class Index:
    """Entries are only ever added. Of those for one path, the last counts."""

    def __init__(self, tree: Flow, as_of: datetime | None = None) -> None:
        if tree.tags[TREE] != VERSION:
            raise ValueError(f"Tree {tree.id} is in format {tree.tags[TREE]!r}. Upgrade Framewell.")
        self._tree = tree
        self._frames = 0
        self.entries: dict[bytes, Entry] = {}
        self.last_run = 0
        self.bytes_end = FIRST_BYTE
        """No entry's bytes lie after this time in the tree's flow."""
        for frame in tree.read(TimeRange.from_ns(0, FIRST_BYTE)):
            try:
                if frame.timestamp.ns != self._frames:
                    raise msgspec.DecodeError
                entries = _decode(frame.data)
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise Damaged(
                    f"Tree {tree.id} lacks a part of its index. If frames were removed from it, undo that."
                ) from None
            self._take(one for one in entries if as_of is None or one.run <= run_of(as_of))

    def add(self, entries: Sequence[Entry]) -> None:
        """Their bytes must be durable by now."""
        for at in range(0, len(entries), _ENTRIES_A_FRAME):
            some = entries[at : at + _ENTRIES_A_FRAME]
            self._tree.put(Timestamp.from_ns(self._frames), msgspec.msgpack.encode(some))
            self._take(some)

    def current(self) -> list[Entry]:
        """In the order of their paths, without what was in a folder that has become a file or a link."""

        def is_reachable(path: bytes) -> bool:
            while path := path.rpartition(b"/")[0]:
                if (parent := self.entries.get(path)) and parent.kind != "folder":
                    return False
            return True

        return [self.entries[path] for path in sorted(self.entries) if is_reachable(path)]

    def _take(self, entries: Iterable[Entry]) -> None:
        self._frames += 1
        for entry in entries:
            if entry.flow and self._tree._is_in_snapshot:
                entry.flow = id_in_snapshot(self._tree.metadata["snapshot"]["id"], entry.flow)
            self.entries[entry.path] = entry
            self.last_run = max(self.last_run, entry.run)
            if entry.kind == "bytes":
                self.bytes_end = max(self.bytes_end, entry.at + entry.size)
