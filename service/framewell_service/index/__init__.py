"""Tables: sorted rows that follow a log. Each is pages in the store, plus a short tail of recent changes."""

from framewell_service.index.rows import Query, Reader, prefix_end
from framewell_service.index.state import State
from framewell_service.index.table import Table
from framewell_service.index.tables import Tables
from framewell_service.index.transaction import Transaction
from framewell_service.index.view import View

__all__ = ["Query", "Reader", "State", "Table", "Tables", "Transaction", "View", "prefix_end"]
