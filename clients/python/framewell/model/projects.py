"""What the SDK and the service both know of access by project. docs/projects.md gives the rules."""

import uuid
from collections.abc import Mapping
from typing import Any

from framewell.model.spelling import composed

AUTH_CLASSES = "auth_classes"
"""The tag that says which tokens with classes reach a flow, a source, a webhook or a snapshot."""
ID_TAKEN = "IdTaken"
"""The type of the error for a new flow whose id another project has."""


def classes_of(document: Mapping[str, Any]) -> frozenset[str]:
    tag = document.get("tags", {}).get(AUTH_CLASSES, ())
    return frozenset(map(composed, [tag] if isinstance(tag, str) else tag))


def only_classes(tags: Mapping[str, Any]) -> dict[str, Any]:
    """Of a flow's tags, what its tracks and its original need too."""
    return {AUTH_CLASSES: tags[AUTH_CLASSES]} if AUTH_CLASSES in tags else {}


def next_id(flow_id: str) -> str:
    """For an ingest whose id is taken, since another project has stored the same path. A repeat finds it."""
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.UUID(flow_id), "next").bytes, version=4))
