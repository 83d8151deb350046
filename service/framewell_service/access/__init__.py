"""Who may do what: tokens, scopes, and the defence against other origins' web pages."""

from framewell_service.access.docs import add_docs
from framewell_service.access.guard import Guard
from framewell_service.access.policy import check_exposure
from framewell_service.access.read_only import ReadOnlyCopy
from framewell_service.access.rules import check_retention_change, may_delete

__all__ = ["Guard", "ReadOnlyCopy", "add_docs", "check_exposure", "check_retention_change", "may_delete"]
