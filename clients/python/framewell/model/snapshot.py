"""How a snapshot's flows are named."""

import uuid

INDEX_VERSION = 1
"""Part of the name of every kept frame index. Raise it with any change to `media.index_format`'s messages."""


def id_in_snapshot(snapshot: str, flow_id: str) -> str:
    """A snapshot's flow has an id of its own, so that every route and every client can read it as it is."""
    return str(uuid.uuid5(uuid.UUID(snapshot), flow_id))
