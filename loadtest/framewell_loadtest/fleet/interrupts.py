"""Lets a signal interrupt a run, but not its teardown."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def closing_whatever_happens(close: Callable[[], None]) -> Iterator[None]:
    """The first signal raises KeyboardInterrupt in the body. Later ones are ignored until `close` returns."""
    closing = False

    def interrupt(*_: object) -> None:
        nonlocal closing
        if not closing:
            closing = True
            raise KeyboardInterrupt

    # Under nohup, a closed terminal is not meant to end the run.
    heeded = [n for n in _SIGNALS if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        closing = True
        try:
            close()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
