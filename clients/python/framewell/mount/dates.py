"""The dates in a flow's document, as Unix nanoseconds."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any


def date_ns(document: Mapping[str, Any], name: str) -> int:
    """Zero if it has none."""
    return round(datetime.fromisoformat(document[name]).timestamp() * 1e6) * 1000 if name in document else 0


def content_ns(document: Mapping[str, Any]) -> int:
    """When its frames last changed."""
    return date_ns(document, "segments_updated") or date_ns(document, "created")


def changed_ns(document: Mapping[str, Any]) -> int:
    """When anything about it last changed."""
    return max(content_ns(document), date_ns(document, "metadata_updated"))
