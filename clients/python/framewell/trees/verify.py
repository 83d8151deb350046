"""Proving that a folder can be formatted: all of it is in the store, and reads back the same."""

from collections.abc import Callable, Iterable, Iterator

from framewell import Flow, FramewellError
from framewell.files.workers import Workers, stops_everything
from framewell.trees.index import Entry, Index
from framewell.trees.reading import read_files
from framewell.trees.walk import Listing

_RETENTION_TAGS = ("segment_retention_offset", "flow_retention_offset")


def verify(
    tree: Flow, listing: Listing, advance: Callable[[int], object]
) -> tuple[list[Entry], dict[bytes, str]]:
    """Returns the entries of the listing's files, and the paths that are not safe, with the reason."""
    # The index is read anew, since an export would depend on the stored one.
    stored, workers = Index(tree).entries, Workers(advance)
    entries, failed = [], {}
    for found in listing.found:
        entry = stored.get(found.path)
        facts = found.kind == "file", found.size, found.modified_ns, found.target
        if entry is None or (entry.is_file, entry.size, entry.modified_ns, entry.target) != facts:
            failed[found.path] = "It is not in the store as it is now."
        elif entry.is_file:
            entries.append(entry)

    def read(entry: Entry, chunks: Iterator[memoryview]) -> None:
        for chunk in chunks:
            workers.advance(len(chunk))
        if entry.is_second_copy:
            read_tracks(entry)

    def read_tracks(entry: Entry) -> None:
        for track in tree.client.flow(entry.flow).tracks():
            for _ in track.read():  # each frame is checked against its CRC
                workers.advance(0)

    for entry in (entry for entry in entries if not entry.xxh64):  # a movie that has no original
        try:
            read_tracks(entry)
        except FramewellError as error:
            if stops_everything(error):
                raise
            failed[entry.path] = str(error)
        workers.advance(entry.size)
    return entries, failed | read_files(tree, (entry for entry in entries if entry.xxh64), read, workers)


def retention_tag(tree: Flow, entries: Iterable[Entry]) -> tuple[str, Flow] | None:
    """A tag that will delete some of these files, and the flow that has it."""
    ids = {tree.id, *(entry.flow for entry in entries)}
    for name in _RETENTION_TAGS:
        for flow in tree.client.flows(tags={name: None}):
            if not ids.isdisjoint([flow.id, *flow.metadata.get("collected_by", ())]):
                return name, flow
    return None


def changes(before: Listing, now: Listing) -> dict[bytes, str]:
    """What has appeared or changed between two listings. A folder's own time holds no footage."""
    known = set(before.found)
    folders = {found.path for found in before.found if found.kind == "folder"}
    return now.unreadable | {
        found.path: "It appeared or changed during the ingest."
        for found in now.found
        if found not in known and not (found.kind == "folder" and found.path in folders)
    }
