"""Child processes for work on users' media, which may crash, hang or exhaust memory. Internal."""

from framewell_service.pool.pool import Limits, Pool

__all__ = ["Limits", "Pool"]
