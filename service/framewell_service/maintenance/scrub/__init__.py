"""Checking a store, to find damage while a backup still has the bytes."""

from framewell_service.maintenance.scrub.records import Scrubbed, last_scrub
from framewell_service.maintenance.scrub.scrubber import Progress, Scrubber

__all__ = ["Progress", "Scrubbed", "Scrubber", "last_scrub"]
