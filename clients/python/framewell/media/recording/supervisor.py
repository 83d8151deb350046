"""A process for each feed, since FFmpeg can hang or crash on a bad one."""

import contextlib
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from setproctitle import setproctitle

from framewell import Client, FramewellError
from framewell.media.recording.feeds import Feed
from framewell.media.recording.recorder import Recorder, say

_STOPS = (signal.SIGINT, signal.SIGTERM)
_HANG_SECONDS = 90
_CRASH_PAUSE, _REFUSAL_PAUSE = 1.0, 60.0
_INCOMPLETE, _CANNOT_GO_ON = 10, 11
"""Exit statuses of a feed's process, apart from those of a crash."""


@dataclass
class _Child:
    feed: Feed
    process: BaseProcess | None = None
    due: float = 0.0
    started: float = -math.inf
    refused: bool = False


def record_feeds(client: Client, feeds: Sequence[Feed], spools: Path) -> bool:
    """Record until a signal, or until no feed can go on. Says whether all went well.

    `client` must not have been used yet, since its threads would not survive a fork.
    """
    setproctitle("framewell record")  # `ps` would show a URL's password
    if feeds[0].url == "-":
        return _record(client, feeds[0], spools, supervised=False) == 0
    children = [_Child(feed) for feed in feeds]
    # Forked processes share FFmpeg's memory, and start at once. On macOS forking is not safe.
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing
    stopping, well = False, True

    def stop() -> None:
        nonlocal stopping
        if stopping:
            raise KeyboardInterrupt
        stopping = True

    try:
        with _on_signals(stop):
            while not stopping and not all(child.refused for child in children):
                for child in children:
                    if child.process and child.process.exitcode is not None:
                        well &= child.process.exitcode != _INCOMPLETE
                        _plan_restart(child, alone=len(children) == 1)
                    elif not child.process and child.due <= time.monotonic():
                        child.process = context.Process(target=_main, args=(client, child.feed, spools))
                        child.started, child.refused = time.monotonic(), False
                        child.process.start()
                wait([child.process.sentinel for child in children if child.process], 0.5)
            running = [child.process for child in children if child.process]
            # Repeated, since a process that has only just been forked misses the signal.
            while alive := [process for process in running if process.is_alive()]:
                for process in alive:
                    process.terminate()
                wait([process.sentinel for process in alive], 0.5)
            well &= all(process.exitcode in (0, -signal.SIGTERM) for process in running)
    finally:
        for child in children:
            if child.process:
                child.process.kill()
                child.process.join()
    return well and not any(child.refused for child in children)


def _plan_restart(child: _Child, alone: bool) -> None:
    assert child.process
    status, now = child.process.exitcode or 0, time.monotonic()
    child.process, child.refused = None, status == _CANNOT_GO_ON
    child.due = now + _REFUSAL_PAUSE if child.refused else max(now, child.started + _CRASH_PAUSE)
    if status == -signal.SIGALRM:
        say(child.feed.label, f"FFmpeg hung for {_HANG_SECONDS} s. Starting it again.")
    elif not child.refused:
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        say(child.feed.label, f"Its process ended ({how}). Starting it again.")
    elif not alone:
        say(child.feed.label, f"While other feeds go on, it is tried again each {_REFUSAL_PAUSE:.0f} s.")


@contextlib.contextmanager
def _on_signals(action: Callable[[], object]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda *_: action()) for number in _STOPS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _main(client: Client, feed: Feed, spools: Path) -> None:
    setproctitle(f"framewell record {feed.label}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor passes Ctrl-C on
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    os._exit(_record(client, feed, spools, supervised=True))


def _end_with_supervisor() -> None:
    """After a SIGKILL, an orphan would keep the label from the next recorder."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os._exit(1)


def _record(client: Client, feed: Feed, spools: Path, supervised: bool) -> int:
    def watchdog(armed: bool) -> None:
        # The kernel ends the process when the alarm rings, whatever FFmpeg is doing.
        if supervised:
            signal.alarm(_HANG_SECONDS * armed)

    def stop() -> None:
        if recorder.stopping:
            raise KeyboardInterrupt
        recorder.stop()

    try:
        recorder = Recorder(client, feed, spools, watchdog)
        if supervised:
            signal.signal(signal.SIGTERM, lambda *_: recorder.stop())
        with contextlib.nullcontext() if supervised else _on_signals(stop):
            return 0 if recorder.run() else _INCOMPLETE
    except FramewellError as error:
        say(feed.label, str(error))
        return _CANNOT_GO_ON
