"""What a live feed has produced and the service has not yet stored."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

from framewell import Conflict, FramewellError, StoreFull, Unavailable, WriteFailed
from framewell.media.ingest.plan import Delivery
from framewell.model.buffers import MIB
from framewell.model.moments import local_text
from framewell.model.time import SECOND
from framewell.model.words import counted

MOST_BYTES = 256 * MIB
_FRAME_COST = 1000  # bytes of memory
_BATCH_BYTES = 48 * MIB
_BATCH_SEGMENTS = 64
_STALL_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_NOT_READ_BACK = 4
"""This many spooled segments stay in memory too."""


class Flows(Protocol):
    def write(self, delivery: Delivery) -> None: ...
    def flush(self) -> None: ...


class Spool(Protocol):
    folder: Path
    most_bytes: int
    left: list[tuple[Path, int]]

    def put(self, delivery: Delivery) -> Path: ...
    def get(self, path: Path) -> Delivery | None: ...


@dataclass(slots=True)
class _Waiting:
    frames: int
    cost: int
    delivery: Delivery | None
    path: Path | None = None


def _causes(error: FramewellError) -> list[FramewellError]:
    return [failure.error for failure in error.failures] if isinstance(error, WriteFailed) else [error]


def _when(delivery: Delivery) -> str:
    start = delivery.segment.timerange.start
    assert start
    return f"{start} ({local_text(start.to_datetime())})"


class Backlog:
    """Stores segments from a thread of its own, and outlasts any outage while the feed goes on.

    Segments wait in memory, or else in a `spool`. With a spool, no error but a `fatal` one ends the wait.
    """

    def __init__(
        self,
        destination: Flows,
        note: Callable[[str], object],
        on_first: Callable[[], object] = lambda: None,
        spool: Spool | None = None,
        fatal: tuple[type[FramewellError], ...] = (),
    ) -> None:
        self._destination, self._note, self._on_first = destination, note, on_first
        self._spool, self._fatal = spool, fatal
        self._changed = threading.Condition()
        left = spool.left if spool else []
        self._waiting = deque(_Waiting(frames, path.stat().st_size, None, path) for path, frames in left)
        self._bytes, self._stored = sum(item.cost for item in self._waiting), 0
        self._moved = time.monotonic()
        self._origin: float | None = None
        """The wall clock minus the feed's, at its start."""
        self._ended = self._dropping = self._abandoned = self._spool_fails = False
        self.dropped = 0
        self.failure: BaseException | None = None
        if left:
            note(f"Storing {counted(self.unstored, 'frame')} that an earlier run left in the spool.")
        self._thread = threading.Thread(target=self._run, name="framewell-live", daemon=True)
        self._thread.start()

    @property
    def unstored(self) -> int:
        with self._changed:
            return sum(item.frames for item in self._waiting)

    @property
    def only_in_memory(self) -> int:
        with self._changed:
            return sum(item.frames for item in self._waiting if not item.path)

    def add(self, delivery: Delivery) -> None:
        segment = delivery.segment
        at, frames = segment.timerange.bounds_ns()[1] / SECOND, len(segment.frames)
        item = _Waiting(frames, segment.size + (0 if self._spool else _FRAME_COST * frames), delivery)
        with self._changed:
            if self._origin is None:
                self._origin = time.monotonic() - at
            if not self._waiting:
                self._moved = time.monotonic()
            while self._waiting and self._bytes + item.cost > self._most_bytes and not self.failure:
                # There is no room. A feed that is ahead of the wall clock, such as a piped file, can wait.
                # A live encoder that is made to wait loses frames unseen, so drop and count them here.
                if time.monotonic() > max(self._origin + at, self._moved + _STALL_SECONDS):
                    self._drop(delivery)
                    return
                self._changed.wait(0.1)
            if self._spool and not self._put(self._spool, item, delivery):
                self._drop(delivery)
                return
            room = min(self._most_bytes, MOST_BYTES) if self._spool_fails else self._most_bytes
            if self._dropping and self._bytes < room // 2:
                self._dropping = False
                self._note(f"Recording again. {self.dropped} frames have been dropped so far.")
            self._waiting.append(item)
            self._bytes += item.cost
            self._changed.notify_all()

    @property
    def _most_bytes(self) -> int:
        return self._spool.most_bytes if self._spool else MOST_BYTES

    def _put(self, spool: Spool, item: _Waiting, delivery: Delivery) -> bool:
        """Says whether it can wait. While the disk refuses it, it does so in memory."""
        try:
            item.path = spool.put(delivery)
        except OSError as error:
            if not self._spool_fails:
                self._note(f"Segments wait in memory, since {spool.folder} takes none: {error.strerror}.")
            self._spool_fails = True
            return sum(other.cost for other in self._waiting if not other.path) < MOST_BYTES
        self._spool_fails, item.cost = False, item.path.stat().st_size
        if len(self._waiting) >= _NOT_READ_BACK:
            item.delivery = None
        return True

    def _drop(self, delivery: Delivery) -> None:
        if not self._dropping:
            self._note(
                f"Dropping frames from {_when(delivery)}: "
                f"{self._bytes / 1e6:,.1f} MB already wait for the service, and there is no room for more."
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

    def abandon(self) -> None:
        """Leave what waits in the spool, for the next run."""
        with self._changed:
            self._ended = self._abandoned = True
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            while batch := self._next_batch():
                self._store([delivery for item in batch if (delivery := self._load(item))])
                if not self._stored:
                    self._on_first()
                with self._changed:
                    if self._abandoned:
                        return
                    for item in batch:
                        self._bytes -= self._waiting.popleft().cost
                        if item.path:
                            item.path.unlink(missing_ok=True)
                    self._stored += len(batch)
                    self._moved = time.monotonic()
                    self._changed.notify_all()
        except BaseException as error:
            self.failure = None if self._abandoned else error

    def _next_batch(self) -> list[_Waiting]:
        batch, size = [], 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            for item in islice(self._waiting, _BATCH_SEGMENTS):
                batch.append(item)
                if (size := size + item.cost) >= _BATCH_BYTES:
                    break
        return batch

    def _load(self, item: _Waiting) -> Delivery | None:
        if item.delivery or not (self._spool and item.path):
            return item.delivery
        if not (delivery := self._spool.get(item.path)):
            self._lose(item.frames, f"{item.path} is damaged or gone.")
        return delivery

    def _lose(self, frames: int, why: str) -> None:
        with self._changed:
            self.dropped += frames
        self._note(f"Dropped {counted(frames, 'frame')}: {why}")

    def _store(self, batch: Sequence[Delivery]) -> None:
        said = ""
        while True:
            last_try = self._ended
            try:
                self._write(batch)
            except FramewellError as error:
                if last_try or not self._may_pass(error):
                    raise
                if (cause := _causes(error)[0]).type != said:
                    where = self._spool.folder if self._spool else "memory"
                    self._note(f"Holding frames in {where}, and trying again. {cause}")
                said = cause.type
                time.sleep(_RETRY_SECONDS)
            else:
                if said:
                    self._note("The service is storing frames again.")
                return

    def _may_pass(self, error: FramewellError) -> bool:
        if self._spool:
            return not any(isinstance(cause, self._fatal) for cause in _causes(error))
        return all(isinstance(cause, Unavailable | StoreFull) for cause in _causes(error))

    def _write(self, batch: Sequence[Delivery]) -> None:
        try:
            try:
                for delivery in batch:
                    self._destination.write(delivery)
            finally:
                self._destination.flush()
        except WriteFailed as error:
            # Another recorder has filled that time. Left in the spool, the segment would hold up all others.
            if not (self._spool and all(isinstance(cause, Conflict) for cause in _causes(error))):
                raise
            if len(batch) == 1:
                self._lose(len(batch[0].segment.frames), f"the flow already has others at {_when(batch[0])}.")
            for delivery in batch if len(batch) > 1 else ():
                self._write([delivery])
