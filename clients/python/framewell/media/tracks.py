"""The tracks that are decoded or exported, where a stock TAMS client may have stored the media."""

from framewell import Flow
from framewell.media import _tags
from framewell.model.containers import is_media_file


def media_tracks(flow: Flow, *, trust_tags: bool = True) -> list[Flow]:
    """`flow.tracks()`, with the service's remuxed tracks in place of segments that have no frame table.

    With `trust_tags`, a flow that says that it was ingested costs no request. But a TAMS client may have
    copied it, with its tags and without its tables.
    """
    tracks = flow.tracks()
    if not is_remuxed(flow) and any(_may_be_stock(one, trust_tags) for one in (flow, *tracks)):
        known = {track.id: track for track in tracks}
        listed = flow._service.call("GET", f"{flow._path}/tracks")
        return [known.get(one["id"]) or Flow(flow.client, one) for one in listed]
    return tracks


def is_remuxed(track: Flow) -> bool:
    return "~" in track.id


def _may_be_stock(flow: Flow, trust_tags: bool) -> bool:
    if "container" not in flow.metadata:  # Its media may be in the segments of a multi flow.
        return flow.format.endswith((":video", ":audio"))
    return is_media_file(flow.metadata["container"]) and not (trust_tags and _tags.CODEC in flow.tags)
