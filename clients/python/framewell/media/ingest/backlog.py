"""What a live feed has produced and the service has not yet stored."""

import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice

from framewell import FramewellError, StoreFull, Unavailable, WriteFailed
from framewell.media.ingest.destination import Destination
from framewell.media.ingest.plan import Delivery
from framewell.model.buffers import MIB
from framewell.model.time import SECOND
from framewell.model.words import counted

MOST_BYTES = 256 * MIB
_FRAME_COST = 1000  # bytes of memory
_BATCH_BYTES = 48 * MIB
_BATCH_SEGMENTS = 64
_STALL_SECONDS = 2.0
_RETRY_SECONDS = 1.0


def _cost(delivery: Delivery) -> int:
    return delivery.segment.size + _FRAME_COST * len(delivery.segment.frames)


def _is_temporary(error: FramewellError) -> bool:
    causes = [failure.error for failure in error.failures] if isinstance(error, WriteFailed) else [error]
    return all(isinstance(cause, Unavailable | StoreFull) for cause in causes)


class Backlog:
    """Stores segments from a thread of its own, and outlasts any outage while the feed goes on."""

    def __init__(
        self, destination: Destination, note: Callable[[str], object], on_first: Callable[[], object]
    ) -> None:
        self._destination, self._note, self._on_first = destination, note, on_first
        self._changed = threading.Condition()
        self._waiting: deque[Delivery] = deque()
        self._bytes = self._stored = 0
        self._moved = time.monotonic()
        self._origin: float | None = None
        """The wall clock minus the feed's, at its start."""
        self._ended = self._dropping = False
        self.dropped = 0
        self.failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="framewell-live", daemon=True)
        self._thread.start()

    @property
    def unstored(self) -> int:
        with self._changed:
            return sum(len(delivery.segment.frames) for delivery in self._waiting)

    def add(self, delivery: Delivery) -> None:
        at = delivery.segment.timerange.bounds_ns()[1] / SECOND
        with self._changed:
            if self._origin is None:
                self._origin = time.monotonic() - at
            if not self._waiting:
                self._moved = time.monotonic()
            while self._waiting and self._bytes + _cost(delivery) > MOST_BYTES and not self.failure:
                # Memory is full. A feed that is ahead of the wall clock, such as a piped file, can wait.
                # A live encoder that is made to wait loses frames unseen, so drop and count them here.
                if time.monotonic() > max(self._origin + at, self._moved + _STALL_SECONDS):
                    self._drop(delivery)
                    return
                self._changed.wait(0.1)
            if self._dropping and self._bytes < MOST_BYTES // 2:
                self._dropping = False
                self._note(f"Recording again. {self.dropped} frames have been dropped so far.")
            self._waiting.append(delivery)
            self._bytes += _cost(delivery)
            self._changed.notify_all()

    def _drop(self, delivery: Delivery) -> None:
        if not self._dropping:
            self._note(
                f"Dropping frames from {delivery.segment.timerange.start}: "
                f"{self._bytes // MIB} MiB already wait for the service."
            )
        self._dropping = True
        self.dropped += len(delivery.segment.frames)

    def finish(self) -> None:
        """Wait until the waiting segments are stored, or the client's `retry_for` runs out."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()
        self._thread.join(5)
        if self._thread.is_alive():
            self._note(
                f"Waiting for the service to store {counted(self.unstored, 'frame')}. Ctrl-C gives them up."
            )
        self._thread.join()

    def _run(self) -> None:
        try:
            while batch := self._next_batch():
                self._store(batch)
                if not self._stored:
                    self._on_first()
                with self._changed:
                    for _ in batch:
                        self._bytes -= _cost(self._waiting.popleft())
                    self._stored += len(batch)
                    self._moved = time.monotonic()
                    self._changed.notify_all()
        except BaseException as error:
            self.failure = error

    def _next_batch(self) -> list[Delivery]:
        batch, size = [], 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            for delivery in islice(self._waiting, _BATCH_SEGMENTS):
                batch.append(delivery)
                if (size := size + _cost(delivery)) >= _BATCH_BYTES:
                    break
        return batch

    def _store(self, batch: list[Delivery]) -> None:
        failed = False
        while True:
            last_try = self._ended
            try:
                try:
                    for delivery in batch:
                        self._destination.write(delivery)
                finally:
                    self._destination.flush()
            except FramewellError as error:
                if last_try or not _is_temporary(error):
                    raise
                if not failed:
                    self._note(f"Holding frames in memory, and trying again. {error}")
                failed = True
                time.sleep(_RETRY_SECONDS)
            else:
                if failed:
                    self._note("The service is storing frames again.")
                return
