"""The writer: pack, upload in parallel, and commit in order, in batches."""

import atexit
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Self

from framewell.model.arrays import ArrayType
from framewell.model.buffers import MIB, BytesLike, byte_view
from framewell.model.crc import ObjectCrc, crc32c
from framewell.model.errors import FailedFrame, FramewellError, WriteFailed
from framewell.model.frame import FrameRow
from framewell.model.time import Time, TimeRange, Timestamp
from framewell.transport.service import Service
from framewell.transport.workers import Lanes, deferring_ctrl_c, spawn
from framewell.writing.commit import REFUSALS_OF_A_FRAME, commit, fail, shown_frames
from framewell.writing.pack_delay import PackDelay
from framewell.writing.upload import NewObject, Uploads, describe

_MAX_HELD = 256 * MIB
_ROW_COST = 400  # bytes of memory, so that empty frames count too
_MAX_OBJECTS = 512
_MAX_PACK_ROWS = 4096
_MAX_COMMIT_ROWS = 10_000

_unfinished: set["Writer"] = set()
"""Writers with frames on their way, or failures to report. Dropping one must not hide those."""


def unfinished_writers(service: Service | None = None) -> list["Writer"]:
    """One abandoned, or interrupted in `close`, is left out: its caller has chosen not to wait."""
    mine = [writer for writer in _unfinished.copy() if writer._pid == os.getpid() and not writer._closed]
    return [writer for writer in mine if service in (None, writer._service)]


@atexit.register
def _warn_of_unfinished() -> None:
    # Python starts no threads once it is exiting, so it is too late to finish them.
    for writer in unfinished_writers():
        warnings.warn(
            f"A writer to {writer._path} was never closed, so some of its frames may not be stored. "
            "Use it in a `with` block.",
            RuntimeWarning,
            stacklevel=1,
        )


@dataclass(slots=True)
class _Pending:
    new: NewObject
    upload: Future[str]
    serial: int


def _cost(new: NewObject) -> int:
    return new.size + _ROW_COST * len(new.rows)


def _as_failure(error: BaseException) -> FramewellError:
    if isinstance(error, FramewellError):
        return error
    failure = FramewellError(f"The writer failed unexpectedly: {error!r}")
    failure.__cause__ = error
    return failure


class Writer:
    """Writes many frames, fast. They are durable once `flush` or `close` returns, or the `with` block ends.

    It is safe to share between threads. `write` waits while 256 MiB are on their way, or four huge frames.
    """

    def __init__(
        self,
        service: Service,
        path: str,
        packed: bool,
        pack_size: int | None,
        pack_delay: float | None,
        *,
        max_held: int | None = None,
        copy: bool = True,
        array_type: ArrayType | None = None,
    ) -> None:
        """Made by `Flow.writer`. `copy=False` is for a caller that never changes what it has written."""
        if (pack_size is not None and pack_size < 1) or not (pack_delay is None or pack_delay >= 0):
            raise ValueError("pack_size must be at least 1 byte, and pack_delay 0 seconds or more.")
        self._service, self._path, self._packed = service, path, packed
        self._packs_many = packed and pack_delay != 0
        self._pack_size = pack_size
        self._pack_limit = 0
        """The size at which the open pack is full."""
        self._pack_delay = PackDelay(pack_delay)
        self._opened_at = 0.0
        self._uploads = Uploads(service, path)
        self._lanes = Lanes(service.tuning.concurrency)
        self._keep = service.buffers.keep if copy else byte_view
        self._max_held = max_held
        self._array_type = array_type
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._pack: NewObject | None = None
        self._pending: deque[_Pending] = deque()
        self._held = self._sealed = self._written = 0
        self._committing = self._closed = False
        self._failures: list[FailedFrame] = []
        self._broken: FramewellError | None = None

    @property
    def written(self) -> int:
        """How many frames are durable so far."""
        return self._written

    def write(
        self,
        timestamp: Time,
        data: BytesLike,
        *,
        duration: str | Timestamp | None = None,
        keyframe: bool = True,
        dts: Time | None = None,
    ) -> None:
        """Queue a frame. The caller may change `data` as soon as this returns."""
        if self._array_type:
            data = self._array_type.encode(data)
        if type(data) is not bytes:
            data = self._keep(data)
        size = len(data)
        measured = ObjectCrc(data) if size > MIB else None
        crc = measured.value if measured else crc32c(data)
        row, header = describe(timestamp, size, crc, duration, keyframe, dts)
        self._check_process()
        with self._lock:
            if self._closed or self._broken or not self._has_room(size):
                self._admit(NewObject(rows=[row], size=size))
            pack = self._pack
            if pack is not None and pack.size + size > self._pack_limit:
                pack = self._seal()
            if pack is None:
                pack = NewObject.for_frames(self._packed)
                wanted = self._pack_size or self._service.tuning.pack_size(backlog=len(self._pending))
                self._pack_limit = min(wanted, _MAX_HELD // 2) if self._packs_many else 0
                self._opened_at = time.monotonic()
                _unfinished.add(self)
            pack.add(row, header, data, measured)
            self._pack = pack  # only now, so that Ctrl-C cannot leave an empty pack open
            count = len(pack.rows)
            if pack.size >= self._pack_limit or count >= _MAX_PACK_ROWS:
                self._seal()
            elif count == 1:
                spawn(self._seal_in_time, pack)

    def write_object(
        self,
        data: BytesLike | list[BytesLike],
        rows: Sequence[FrameRow],
        *,
        timerange: str | TimeRange | None = None,
        ts_offset: str | Timestamp | None = None,
    ) -> None:
        """Queue a whole object, such as a short media file, with its frame table in decode order.

        `ts_offset` moves the table's times onto the flow. Rows outside `timerange` only serve decoding.
        """
        pieces = data if isinstance(data, list | tuple) else [data]
        new = NewObject.from_table([self._keep(piece) for piece in pieces], rows)
        new.timerange = None if timerange is None else str(TimeRange.parse(timerange))
        new.ts_offset = None if ts_offset is None else str(Timestamp(ts_offset))
        self._write_new(new)

    def _write_new(self, new: NewObject) -> None:
        self._check_process()
        with self._lock:
            self._admit(new)
            with deferring_ctrl_c():
                self._seal()
                self._enqueue(new)

    def flush(self) -> None:
        """Wait until every frame written so far is durable. Raises WriteFailed for those that are not."""
        self._check_process()
        with self._lock:
            self._seal()
            last = self._sealed
            self._changed.wait_for(lambda: not self._pending or self._pending[0].serial > last)
            self._report()

    def close(self) -> None:
        self._closed = True
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Frames that were accepted are kept, whatever went wrong in the caller's own code.
        try:
            self.close()
        except WriteFailed as failure:
            if error is None:
                raise
            error.add_note(f"The writer also failed. {failure}")
            if isinstance(error, WriteFailed):
                error.failures += failure.failures

    def _abandon(self) -> None:
        """Take no more frames, and let the client close without waiting for those on their way."""
        self._closed = True

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("A writer does not survive fork. Call flow.writer() in the child process.")

    def _has_room(self, size: int) -> bool:
        # Two objects are always allowed, so that even huge ones overlap.
        count = len(self._pending)
        return count < 2 or (self._held + size <= self._most_held(size) and count < _MAX_OBJECTS)

    def _most_held(self, size: int) -> int:
        """An object spends over half its time on round trips, so it takes four to keep a far link busy."""
        return self._max_held or min(max(_MAX_HELD, size * 9 // 2), 2 * _MAX_HELD)

    def _admit(self, new: NewObject) -> None:
        self._changed.wait_for(lambda: self._has_room(new.size))
        if self._closed:
            raise ValueError("The writer is closed. Call flow.writer() for another.")
        if self._broken:
            self._failures += fail(new, self._broken)
            self._report()

    def _report(self) -> None:
        failures, self._failures, self._broken = self._failures, [], None
        self._note_if_finished()
        if failures:
            raise WriteFailed(failures) from failures[0].error

    def _note_if_finished(self) -> None:
        if not (self._pack or self._pending or self._failures):
            _unfinished.discard(self)

    def _seal_in_time(self, pack: NewObject) -> None:
        with self._lock:
            # Each commit wakes this, since its reply may have changed the delay.
            while self._pack is pack:
                age = time.monotonic() - self._opened_at
                if (left := self._pack_delay.seconds(self._opened_at) - age) > 0:
                    self._changed.wait(left)
                else:
                    self._seal()

    def _seal(self) -> NewObject | None:
        """Send off the open pack, if any. Returns what is open then: nothing."""
        if (pack := self._pack) is not None:
            with deferring_ctrl_c():  # half-way, the pack's frames are neither open nor queued
                self._pack = None
                pack.finish()
                self._enqueue(pack)
                self._changed.notify_all()
        return self._pack

    def _enqueue(self, new: NewObject) -> None:
        alone = not self._pending
        upload = self._lanes.submit(lambda: self._uploads.send(new, alone=alone))
        _unfinished.add(self)
        self._sealed += 1
        self._held += _cost(new)
        self._pending.append(_Pending(new, upload, self._sealed))
        if not self._committing:
            self._committing = True
            spawn(self._commit_all)

    def _commit_all(self) -> None:
        """Commits keep the order of writing, so followers see it, and an interruption leaves no hole."""
        while True:
            with self._lock:
                if not self._pending:
                    self._committing = False
                    return
            try:
                self._commit_next()
            except BaseException as error:
                self._give_up(_as_failure(error))

    def _commit_next(self) -> None:
        refusal = self._pending[0].upload.exception()
        if refusal and not isinstance(refusal, REFUSALS_OF_A_FRAME):
            raise refusal
        batch: dict[str, NewObject] = {}
        failures: list[FailedFrame] = []
        rows = 0
        with self._lock:
            for item in self._pending:
                rows += len(item.new.rows)
                if not item.upload.done() or item.upload.exception() or (batch and rows > _MAX_COMMIT_ROWS):
                    break
                batch[item.upload.result()] = item.new
        if refusal:
            settled = [self._pending[0].new]
            failures = fail(settled[0], _as_failure(refusal))
        else:
            settled = list(batch.values())
            failures = commit(self._service, self._path, batch, self._pack_delay.note)
        frames = sum(len(new.rows if new.packed else shown_frames(new)) for new in settled)
        with self._lock:
            for _ in settled:
                self._held -= _cost(self._pending.popleft().new)
            self._failures += failures
            self._written += frames - len(failures)
            self._note_if_finished()
            self._changed.notify_all()

    def _give_up(self, error: FramewellError) -> None:
        """What stopped one object would stop the rest, each after its own long retries."""
        with self._lock:
            for item in self._pending:
                item.upload.cancel()
                self._failures += fail(item.new, error)
            if self._pack is not None:
                self._failures += fail(self._pack, error)
            self._pending.clear()
            self._pack, self._held, self._broken = None, 0, error
            self._changed.notify_all()
