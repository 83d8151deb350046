"""Starts the workers, hands them connections in turn, replaces those that die, and stops them in order.

Workers that accept from a shared socket get uneven shares, and a client's few parallel connections often
all land on one. Handing them out costs one message for each connection, and none for each request.
"""

import contextlib
import logging
import multiprocessing
import os
import selectors
import signal
import socket
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

from pydantic import SecretStr

from framewell_service.access import check_exposure
from framewell_service.errors import CannotStart
from framewell_service.serving.configuration import Tls, default_workers
from framewell_service.serving.listener import listen, raise_file_limit, url_of
from framewell_service.serving.private_redis import PrivateRedis
from framewell_service.serving.worker import CONNECTION, DRAIN, READY, TAKEN, Job, work
from framewell_service.settings import Settings
from framewell_service.telemetry import announce, configure_logging
from framewell_service.transfer.shared import SharedRanges

_log = logging.getLogger("framewell.serve")

_RESTART_SECONDS = 1.0
_EXIT_SECONDS = 4.0
"""After draining, a worker has this long to close the store and flush its telemetry."""
_LONGEST_SOCKET_DIRECTORY = 60
_MOST_HANDED = 128
"""So few that a worker's channel always has room for its answers."""


def supervise(settings: Settings, tls: Tls | None) -> None:
    configure_logging(settings)
    check_exposure(settings)
    raise_file_limit()
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port, settings.idle_timeout))
        runtime_dir = Path(stack.enter_context(_runtime_directory()))
        os.environ["FRAMEWELL_RUNTIME_DIR"] = str(runtime_dir)
        actual = {"port": listener.getsockname()[1], "workers": settings.workers or default_workers()}
        if actual["workers"] > 1 and settings.cache_size:
            SharedRanges.inherited = SharedRanges(settings.cache_size)
        redis = None
        if settings.redis is None:
            redis = PrivateRedis(runtime_dir)
            stack.callback(redis.stop)
            redis.start()
            actual["redis"] = SecretStr(redis.url)
        supervisor = _Supervisor(Job(settings.model_copy(update=actual), tls, runtime_dir), listener, redis)
        stack.callback(supervisor.kill_workers)
        supervisor.run()


def _runtime_directory() -> tempfile.TemporaryDirectory[str]:
    try:
        # The path of a Unix socket holds only about 100 bytes.
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_DIRECTORY else "/tmp"
        return tempfile.TemporaryDirectory(prefix="framewell-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise CannotStart(
            f"Cannot make a temporary folder ({error}). Set TMPDIR to a writable one."
        ) from None


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    channel: socket.socket
    is_ready: bool = False
    handed: deque[socket.socket] = field(default_factory=deque)
    """Kept open until the worker has them: macOS may discard a socket that is open only in a message."""


class _Supervisor:
    def __init__(self, job: Job, listener: socket.socket, redis: PrivateRedis | None) -> None:
        self._job = job
        self._listener = listener
        self._redis = redis
        self._workers: deque[_Worker] = deque()
        self._selector = selectors.PollSelector()
        self._signals, self._signal_writer = socket.socketpair()
        self._unassigned: socket.socket | None = None
        self._checked = False
        self._announced = False
        self._next_worker_at = self._next_redis_at = 0.0
        self._stop_by: float | None = None

    def run(self) -> None:
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        # A closed terminal stops the service in good order, unless it runs under nohup.
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: None)
        self._selector.register(self._signals, selectors.EVENT_READ, self._on_signals)
        while self._stop_by is None or (self._workers and time.monotonic() < self._stop_by):
            self._start_what_is_missing()
            self._listen_if(self._stop_by is None and self._announced and self._distribute())
            for key, _ in self._selector.select(self._longest_wait()):
                key.data()

    def _longest_wait(self) -> float | None:
        """A child's death is a signal, so there is nothing to poll for while all of them run."""
        if self._unassigned:
            return 0.01
        is_whole = len(self._workers) == self._job.settings.workers and (
            not self._redis or self._redis.is_running
        )
        return None if is_whole and self._stop_by is None else _RESTART_SECONDS / 2

    def kill_workers(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def _start_what_is_missing(self) -> None:
        now = time.monotonic()
        if self._redis and now >= self._next_redis_at and not self._redis.is_running:
            self._next_redis_at = now + _RESTART_SECONDS
            _log.warning("The private Redis stopped. Starting another, which is refilled from the store.")
            try:
                self._redis.start()
            except CannotStart as error:
                _log.error("%s", error)
        # The first worker checks the store alone, so that a mistake is reported once.
        wanted = (self._job.settings.workers or 1) if self._checked else 1
        while self._stop_by is None and len(self._workers) < wanted and now >= self._next_worker_at:
            self._start_worker()

    def _start_worker(self) -> None:
        ours, theirs = socket.socketpair()
        # Forking shares the imports. It is safe because this process has no threads and opens no store.
        inherited = [ours, self._listener, self._signals, self._signal_writer]
        inherited += [held for worker in self._workers for held in (worker.channel, *worker.handed)]
        inherited += [self._unassigned] if self._unassigned else []
        arguments = (self._job, theirs, not self._checked)
        process: BaseProcess
        if sys.platform == "linux":
            process = multiprocessing.get_context("fork").Process(target=work, args=(*arguments, inherited))
        else:
            process = multiprocessing.get_context("spawn").Process(target=work, args=(*arguments, []))
        with theirs:
            process.start()
        ours.setblocking(False)
        worker = _Worker(process, ours)
        self._workers.append(worker)
        self._selector.register(ours, selectors.EVENT_READ, lambda: self._on_report(worker))

    def _on_report(self, worker: _Worker) -> None:
        try:
            report = worker.channel.recv(4096)
        except ConnectionError:
            report = b""
        if report.startswith(TAKEN):
            for _ in report:
                worker.handed.popleft().close()
            return
        if report == READY:
            worker.is_ready = self._checked = True
            if not self._announced and sum(w.is_ready for w in self._workers) == self._job.settings.workers:
                self._announce()
            return
        self._selector.unregister(worker.channel)
        worker.process.kill()
        worker.process.join()
        for held in (worker.channel, *worker.handed):
            held.close()
        self._workers.remove(worker)
        if self._stop_by is not None:
            return
        reason = report.decode(errors="replace") or f"exit status {worker.process.exitcode}"
        if not self._announced:
            raise CannotStart(reason if report else f"A worker failed to start ({reason}).")
        _log.warning("Worker %s stopped (%s). Starting another.", worker.process.pid, reason)
        if not worker.is_ready:
            self._next_worker_at = time.monotonic() + _RESTART_SECONDS

    def _announce(self) -> None:
        self._announced = True
        url = url_of(self._listener, self._job.tls is not None)
        announce(self._job.settings, f"Framewell is ready at {url} (viewer: {url}/ui). Ctrl-C stops it.")

    def _listen_if(self, wanted: bool) -> None:
        if self._listener.fileno() < 0 or wanted == (self._listener in self._selector.get_map()):
            return
        if wanted:
            self._selector.register(self._listener, selectors.EVENT_READ, lambda: None)
        else:
            self._selector.unregister(self._listener)

    def _distribute(self) -> bool:
        """Hands out waiting connections. False if no worker can take one, so they wait in the backlog."""
        for _ in range(256):
            if self._unassigned is None:
                try:
                    self._unassigned = self._listener.accept()[0]
                except OSError:
                    return True
            if not self._hand_over(self._unassigned):
                return False
            self._unassigned = None
        return True

    def _hand_over(self, client: socket.socket) -> bool:
        for _ in range(len(self._workers)):
            self._workers.rotate()
            if (worker := self._workers[0]).is_ready and len(worker.handed) < _MOST_HANDED:
                with contextlib.suppress(OSError):
                    socket.send_fds(worker.channel, [CONNECTION], [client.fileno()])
                    worker.handed.append(client)
                    return True
        return False

    def _on_signals(self) -> None:
        for number in self._signals.recv(256):
            if number == signal.SIGCHLD:
                continue
            if self._stop_by is None and self._announced:
                self._drain()
            # `make` and `uv run` repeat a SIGTERM that their whole group got, so only Ctrl-C ends a drain.
            elif number == signal.SIGINT or not self._announced:
                self._stop_by = 0.0

    def _drain(self) -> None:
        self._stop_by = time.monotonic() + self._job.settings.drain_timeout + _EXIT_SECONDS
        self._distribute()
        self._listen_if(False)
        self._listener.close()
        for worker in self._workers:
            with contextlib.suppress(OSError):
                worker.channel.settimeout(1)
                worker.channel.send(DRAIN)
