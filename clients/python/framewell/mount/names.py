"""Which flows are at the top of the mount, and what each is called."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

from framewell.media.containers.codecs import served_suffix
from framewell.model.spelling import composed
from framewell.mount.listing import Listing

_NAME_BYTES = 255
# A leading dot would hide the file, and the others cannot be in a name, or would garble a terminal.
_replace_unfit = re.compile(r"\A\.|[/\x00-\x1f\x7f-\x9f]").sub


class Shown(msgspec.Struct, gc=False):
    id: str
    kind: Literal["tree", "frames", "movie"]
    changed_ns: int
    """With a movie's tracks and original."""
    suffix: str = ""
    original_suffix: str = ""
    muxed_suffix: str = ""
    is_stock: bool = False


class Names:
    """`suffix_of` may know better than the listing which suffix a movie has."""

    def __init__(self, listing: Listing, suffix_of: Callable[[Shown], str]) -> None:
        self.by_name: dict[str, Shown] = {}
        self._by_id: dict[str, Shown] = {}
        for shown, is_listed in _flows(listing):
            if shown.kind == "movie":
                shown.suffix = suffix_of(shown)
            self._by_id[shown.id] = shown
            if is_listed:
                names = _candidates(listing.rows[shown.id].label, shown.id, shown.suffix)
                self.by_name[next(name for name in names if name not in self.by_name)] = shown
        self.movies = [shown for shown in self.by_name.values() if shown.kind == "movie"]
        self.places = {shown.id: at for at, shown in enumerate(self.movies)}

    def find(self, name: str) -> Shown | None:
        """Any flow also answers to its id, which no label can take from it."""
        shown = self._by_id.get(name[:36])
        if shown and name == shown.id + shown.suffix:
            return shown
        return self.by_name.get(name) or self.by_name.get(composed(name))


def _flows(listing: Listing) -> Iterator[tuple[Shown, bool]]:
    """Oldest first, so that a new flow never takes another's name. Each with whether it is listed."""
    rows = listing.rows
    collected = {id for row in rows.values() if row.kind == "multi" for id in row.members}
    for id in sorted(rows, key=lambda id: (rows[id].created_ns, id)):
        row, original_ns = rows[id], listing.originals.get(id)
        tracks = [row, *(rows[one] for one in row.members if one in rows and row.kind == "multi")]
        codecs = [track.codec for track in tracks if track.codec]
        is_in_tree = row.tree in rows
        if row.kind == "tree":
            yield Shown(id, "tree", row.changed_ns), True
        elif codecs or original_ns is not None:
            changed_ns = max(original_ns or 0, *(track.changed_ns for track in tracks))
            # With codecs that no container holds it is still listed, and opening it names the cure.
            muxed = served_suffix(codecs) or ".mov"
            suffix = muxed if original_ns is None else row.ingested_suffix
            is_elsewhere = (is_in_tree and original_ns is not None) or (
                row.kind == "track" and id in collected
            )
            is_stock = any(track.is_stock for track in tracks)
            yield (
                Shown(id, "movie", changed_ns, suffix, row.ingested_suffix, muxed, is_stock),
                not is_elsewhere,
            )
        elif row.kind != "multi":
            is_elsewhere = is_in_tree or (row.kind == "track" and id in collected)
            yield Shown(id, "frames", row.changed_ns), not is_elsewhere


def _candidates(label: str, id: str, suffix: str) -> Iterator[str]:
    stem = _replace_unfit("_", composed(label).strip())
    if suffix and stem.lower().endswith(suffix):
        stem = stem[: -len(suffix)]
    for mark in ("", f" ({id[:8]})", f" ({id})") if stem else ():
        room = _NAME_BYTES - len(f"{mark}{suffix}".encode())
        name = stem.encode(errors="replace")[:room].decode(errors="ignore") + mark + suffix
        if not _is_id(name):
            yield name
    yield id + suffix


_is_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.\w+)?").fullmatch
