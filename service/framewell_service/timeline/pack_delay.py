"""How long a small frame waits for others to share its object, where the user has not said."""

from framewell_service.store import Store
from framewell_service.timeline.flow import Flow

SHORT_DELAY = 0.1
_LONG_DELAY = 2.0


def long_delay(flow: Flow, store: Store) -> float | None:
    """Seconds, if a longer wait saves money and holds up no follower. Each commit renews the answer."""
    return _LONG_DELAY if store.traits.billed_by_request and not flow.table.watch.may_be_followed else None


def pack_delay_header(flow: Flow, store: Store) -> dict[str, str]:
    """For the reply to a write, from which a client that makes its own packs learns the same."""
    return {"pack-delay": f"{delay:g}"} if (delay := long_delay(flow, store)) else {}
