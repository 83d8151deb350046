"""Which logs have changed: hints in Redis, so that upkeep costs what changed and not what is stored."""

from framewell_service.index.feed.feed import Changed, Cursor, Feed
from framewell_service.index.feed.marking import Marker

__all__ = ["Changed", "Cursor", "Feed", "Marker"]
