"""A table as the store holds it: numbered entries, and the roots and pages that they are folded into.

This is the truth. It knows nothing of frames, only of sorted rows.
"""

from framewell_service.log.changes import Changes
from framewell_service.log.entry import Entry, Tip
from framewell_service.log.floor import Floor
from framewell_service.log.log import BelowFloor, Log
from framewell_service.log.page import PageRef
from framewell_service.log.record import LogDamaged
from framewell_service.log.table_root import RootRef, TableRoot

__all__ = [
    "BelowFloor",
    "Changes",
    "Entry",
    "Floor",
    "Log",
    "LogDamaged",
    "PageRef",
    "RootRef",
    "TableRoot",
    "Tip",
]
