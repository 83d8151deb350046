"""The store's flows, each with only what its place in the mount depends on."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from framewell import Client
from framewell.media import _tags
from framewell.model.containers import is_media_file
from framewell.model.original import ORIGINAL_OF, original_of
from framewell.model.time import SECOND
from framewell.model.tree import IN_TREE, TREE
from framewell.mount.dates import changed_ns, date_ns
from framewell.sequences.layout import NAMES_TAG

_SLACK = 2 * SECOND
"""A flow takes its date a moment before it enters the catalogue, and instances' clocks differ."""
_LIKELY_CODECS = dict.fromkeys(("quicktime", "mxf"), "prores") | dict.fromkeys(
    ("wav", "x-wav", "wave", "vnd.wave"), "pcm_s16le"
)
"""By their container. They only choose a suffix, which must be known with no segment read."""
_find_suffix = re.compile(r"\.[a-z0-9]{1,8}\Z").search


class Row(msgspec.Struct, gc=False):
    label: str
    kind: Literal["tree", "multi", "track", "frames"]
    created_ns: int
    changed_ns: int
    codec: str
    """Of video or audio. For a stock TAMS client's segments it is a guess."""
    is_stock: bool
    members: tuple[str, ...]
    tree: str
    """The id of the tree that it came in with."""
    ingested_suffix: str


@dataclass(frozen=True)
class Listing:
    rows: dict[str, Row]
    originals: dict[str, int]
    """For each flow that has an original, when that last changed."""
    newest_ns: int
    """The last `metadata_updated`, which is by the service's clock."""


def list_flows(client: Client, since: Listing | None = None) -> Listing:
    """All of them, or those that were made or edited after an earlier listing."""

    def documents(date: str, query: dict[str, object]) -> Iterator[dict[str, Any]]:
        params: Any = query | {"sort_by": date, "limit": 100 if since else 1000}
        while params is not None:
            page, params = client._service.page("/flows", params)
            for document in page:
                if since and date_ns(document, date) < since.newest_ns - _SLACK:
                    return
                yield document

    rows, newest_ns = {}, 0
    # A flow that is edited meanwhile would jump over a long listing that went by the dates of edits.
    for document in documents("metadata_updated" if since else "created", {}):
        rows[document["id"]] = _row(document)
        newest_ns = max(newest_ns, date_ns(document, "metadata_updated"))
    holders = documents("created", {f"tag_exists.{ORIGINAL_OF}": True})
    originals = {ids[0]: changed_ns(holder) for holder in holders if (ids := original_of(holder))}
    return Listing(rows, originals, newest_ns)


def ingested_suffix(tags: Mapping[str, Any]) -> str:
    """That of the file which a flow came from, if it had one."""
    found = _find_suffix(str(tags.get(_tags.PATH, "")).lower())
    return found[0] if found else ""


def _row(document: dict[str, Any]) -> Row:
    tags, format = document.get("tags") or {}, document["format"].rpartition(":")[2]
    container = str(document.get("container", "")).lower()
    codec = str(tags.get(_tags.CODEC, ""))
    if is_stock := not codec and is_media_file(container) and NAMES_TAG not in tags:
        codec = _LIKELY_CODECS.get(container.rpartition("/")[2], "h264")
    is_track = codec or not container  # With no container, its media is in its multi flow's segments.
    in_tree = tags.get(IN_TREE)
    return Row(
        document.get("label") or "",
        "tree" if TREE in tags else "multi" if format == "multi" else "track" if is_track else "frames",
        date_ns(document, "created"),
        changed_ns(document),
        sys.intern(codec) if format != "data" else "",
        is_stock,
        tuple(member["id"] for member in document.get("flow_collection") or ()),
        in_tree[0] if isinstance(in_tree, list) and in_tree[1:] == [document["id"]] else "",
        sys.intern(ingested_suffix(tags)),
    )
