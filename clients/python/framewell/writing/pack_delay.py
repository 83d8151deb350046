"""How long a small frame waits for others to share its object."""

import math
import threading
import time

from framewell.transport.http import Reply

_SHORT = 0.1
_LONGEST_OFFER = 10.0


class PackDelay:
    """The user's choice. Failing that it is short, unless the service has just offered a longer one.

    The service does so in its reply to each commit, while writes cost money and nobody follows the flow.
    """

    def __init__(self, chosen: float | None) -> None:
        self._chosen = chosen
        self._offer = (0.0, -math.inf)
        """Its seconds, and when it lapses."""

    def note(self, reply: Reply) -> None:
        try:
            seconds = min(float(reply.header("Pack-Delay") or 0), _LONGEST_OFFER)
        except ValueError:
            seconds = 0
        # A writer that has paused for longer than this may have gained a follower meanwhile.
        self._offer = (seconds, time.monotonic() + 2 * seconds)

    def seconds(self, opened_at: float) -> float:
        if self._chosen is not None:
            return min(self._chosen, threading.TIMEOUT_MAX)
        seconds, lapses_at = self._offer
        return max(seconds, _SHORT) if opened_at < lapses_at else _SHORT
