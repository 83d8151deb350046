"""Naming a new object. The name says which flow owns it, and by when that flow must register it."""

import time

from framewell_service.errors import TooSlow
from framewell_service.keys import new_object_name, origin_of

DEADLINE_MARGIN = 120
"""Registration closes this many seconds before the deadline, so that its commit lands before the deadline."""
_SLOWEST_BYTES_PER_SECOND = 100_000


def allocate(owner: str, *, size: int = 0, url_lifetime: float = 0) -> str:
    """A name with time enough for the service to store `size` bytes, or for a client's URL to be used."""
    return new_object_name(owner, url_lifetime + 5 * DEADLINE_MARGIN + size / _SLOWEST_BYTES_PER_SECOND)


def owner_of(name: str) -> str | None:
    """The incarnation of the flow that allocated the object. None if that is no object's name."""
    origin = origin_of(name)
    return origin.incarnation if origin else None


def check_deadline(name: str) -> None:
    # Race: `gc` may delete an unregistered object once its deadline has passed.
    origin = origin_of(name)
    if origin is None or time.time() + DEADLINE_MARGIN > origin.deadline:
        raise TooSlow(f"The upload of object {name} has expired. Upload it again.")
