"""Which tracks have pictures, and what one is decoded from. The service uses this without loading PyAV."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from framewell.media import _tags
from framewell.sequences.formats import decoder_of

Document = Mapping[str, Any]


class Source(NamedTuple):
    """The frames that one picture needs, in decode order, without their bytes. The last is the picture's."""

    still_decoder: str | None
    header: bytes
    """Of video's segments."""
    times: list[int]
    sizes: list[int]


def is_ingested(track: Document) -> bool:
    return _tags.CODEC in track.get("tags", {})


def still_decoder(track: Document) -> str | None:
    """The decoder for a track whose frames are image files."""
    return None if is_ingested(track) else decoder_of(track.get("codec"), track.get("container"))


def picture_tracks(tracks: Sequence[Document]) -> list[list[int]]:
    """The place of each track that has pictures, and then that of its alpha if another track holds it."""
    found: list[list[int]] = []
    for place, track in enumerate(tracks):
        if still_decoder(track) or (is_ingested(track) and track["format"].endswith(":video")):
            if found and _tags.ALPHA in track.get("tags", {}):
                found[-1][1:] = [place]
            else:
                found.append([place])
    return found
