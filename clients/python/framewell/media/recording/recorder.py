"""One feed, recorded until it is told to stop."""

import contextlib
import math
import sys
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import av

from framewell import Client, FlowNotFound, FramewellError, StoreFull, Timestamp, Unavailable
from framewell.media.ingest.backlog import Backlog
from framewell.media.ingest.connection import Connection
from framewell.media.ingest.demux import Demuxer
from framewell.media.ingest.live_clock import LiveClock
from framewell.media.ingest.pipe import Pipe
from framewell.media.ingest.plan import Plan
from framewell.media.recording.claim import LOOK_SECONDS, Refused
from framewell.media.recording.feeds import Feed
from framewell.media.recording.flows import RecordingFlows
from framewell.media.recording.spool import Spool, SpoolInUse
from framewell.model.moments import local_text
from framewell.model.time import SECOND
from framewell.model.words import counted

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 4.0
_LOGIN_PAUSE = 30.0
"""Cameras lock an account after a few quick failures."""
_MOST_AHEAD = 60 * SECOND
"""A URL that gives a file is read no further ahead of the wall clock than this."""
_STOP_SECONDS, _PIPE_END_SECONDS = 5.0, 120.0
"""How long the service gets to store what waits, after a signal and at the end of standard input."""
_RELEASE_SECONDS, _REMOVE_SECONDS = 2.5, 15.0
"""For giving up the label, and for removing a flow that got no frame, which nobody else would do."""
_ANSWER_SECONDS = 3.0
_SETTLE_SECONDS = 0.5
_FIRST_SEGMENT = 1.0
_NAME = "the feed"


def say(label: str, text: str) -> None:
    sys.stderr.write(f"{local_text(datetime.now(UTC))} {label}: {text[:1].upper()}{text[1:]}\n")
    sys.stderr.flush()


class Recorder:
    """`watchdog(True)` is called as FFmpeg reads a URL and makes progress, and `watchdog(False)` after."""

    def __init__(
        self, client: Client, feed: Feed, spools: Path, watchdog: Callable[[bool], object] = lambda _: None
    ) -> None:
        self._feed, self._watchdog = feed, watchdog
        try:
            self._spool = Spool(spools, client.url, feed.label, feed.spool_size)
        except SpoolInUse:
            raise Refused(
                "Another recorder on this machine has this label. Stop it, or give another label."
            ) from None
        except OSError as error:
            raise FramewellError(
                f"Segments cannot wait in {spools}: {error.strerror}. Give --spool another folder."
            ) from None
        self._flows = RecordingFlows(client, feed.label, feed.keep, self._spool.folder, self._note)
        self._end = self._spool.end
        self._pipe: Pipe | None = None
        self._failure: Exception | None = None
        self._trouble = self._reason = ""
        self._reading = self._incomplete = self._done = False
        self._lossy: set[str] = set()
        self.stopping = False

    def _note(self, text: str) -> None:
        say(self._feed.label, text)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self.stopping = True
        if self._pipe:
            self._pipe.stop()

    def run(self) -> bool:
        """Says whether all that arrived was kept. Raises FramewellError if the recording cannot go on."""
        try:
            opening = _start(self._open)
            opening.join(_ANSWER_SECONDS)  # a service that hangs must not hold up the recording
            if self._flows.found:
                opening.join()
            if self._failure:
                raise self._failure
            return self._record()
        finally:
            self._done = True
            self._flows.abandon()
            _start(self._flows.close).join(_REMOVE_SECONDS if self._flows.is_empty else _RELEASE_SECONDS)
            self._spool.close()

    def _open(self) -> None:
        try:
            self._flows.open()
        except (Unavailable, StoreFull) as error:
            self._note(f"Recording to {self._spool.folder} until the service answers. {error}")
        except Exception as error:
            self._failure = error

    def _record(self) -> bool:
        backlog = Backlog(self._flows, self._note, spool=self._spool, fatal=(Refused, FlowNotFound))
        _start(self._keep_claim)
        # FFmpeg cannot be interrupted. While it only connects, its thread has nothing to lose and is left.
        reader = _start(lambda: self._read(backlog))
        while reader.is_alive() and (self._reading or self._pipe or not self.stopping):
            reader.join(0.25)
            if self._failure or backlog.failure:
                self.stop()
        ended = not self.stopping
        deadline = time.monotonic() + (_PIPE_END_SECONDS if ended else _STOP_SECONDS)
        while backlog.unstored and time.monotonic() < deadline and not (self._failure or backlog.failure):
            deadline = min(deadline, time.monotonic() + _STOP_SECONDS) if self.stopping else deadline
            time.sleep(0.05)
        backlog.abandon()
        if waiting := backlog.unstored - backlog.only_in_memory:
            self._note(f"{counted(waiting, 'frame')} wait in {self._spool.folder}, for the next start.")
        if dropped := backlog.dropped + backlog.only_in_memory:
            self._note(f"Dropped {counted(dropped, 'frame')} in all.")
        if failure := self._failure or backlog.failure:
            raise FramewellError(f"The recording has stopped. {failure}") from None
        return not (dropped or self._incomplete or (ended and waiting))

    def _keep_claim(self) -> None:
        while not self._done:
            time.sleep(LOOK_SECONDS)
            try:
                if not self._done:
                    self._flows.keep_claim()
            except (Refused, FlowNotFound) as error:
                self._failure = error
                return
            except FramewellError:
                pass  # the backlog meets the same, and says so

    def _read(self, backlog: Backlog) -> None:
        try:
            if self._feed.url == "-":
                self._read_pipe(sys.stdin.fileno(), backlog)
            else:
                self._reconnect_for_ever(backlog)
        except Exception as error:
            self._failure = FramewellError(_cause(error))

    def _reconnect_for_ever(self, backlog: Backlog) -> None:
        pause = _FIRST_PAUSE
        while not self.stopping:
            end, changed, tried = self._end, False, time.monotonic()
            try:
                if self._feed.is_pipe:
                    # Opened for writing too, so that it does not end when its writer does.
                    with Path(self._feed.url).open("r+b", buffering=0) as fifo:
                        self._read_pipe(fifo.fileno(), backlog)
                else:
                    changed = self._ingest(self._feed.url, backlog)
                trouble = f"The feed is lost: {self._reason}."
            except Exception as error:  # whatever one connection meets, the next may not
                trouble = _cause(error)
                if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
                    pause = _LOGIN_PAUSE
            if trouble != self._trouble and not (changed or self.stopping):
                self._trouble = trouble
                self._note(f"{trouble} Trying again, for ever.")
            if self._end != end:
                # Wait for the wall clock, or a feed that ends early each time would run into the future.
                ahead = min(self._end - Timestamp.now().ns, _MOST_AHEAD) / SECOND
                self._sleep(max(ahead, 0 if changed else _FIRST_PAUSE))
                pause = _FIRST_PAUSE
            else:
                self._sleep(tried + pause - time.monotonic())
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _read_pipe(self, descriptor: int, backlog: Backlog) -> None:
        pipe = self._pipe = Pipe(descriptor, pauses=True)
        if self.stopping:
            pipe.stop()
        while True:
            try:
                if self._ingest(pipe, backlog):
                    continue
            except ValueError as error:
                if pipe.paused:
                    self._note(_cause(error))
                elif not self.stopping:
                    raise
            if not pipe.paused:
                return
            self._note("Opening the feed again, since its tracks or codecs changed.")
            pipe.resume()

    def _ingest(self, source: str | Pipe, backlog: Backlog) -> bool:
        """One connection, to its end. Says whether it ended because the feed changed."""
        feed, remote = self._feed, isinstance(source, str)
        with contextlib.ExitStack() as stack:
            stack.callback(self._watchdog, False)
            self._watchdog(remote)
            connection = Connection(source, _NAME, lambda: remote and self.stopping, self._reason)
            stack.enter_context(connection.container)
            self._reading = True
            stack.callback(setattr, self, "_reading", False)
            not_before = max(self._end, self._flows.end)
            settle = _SETTLE_SECONDS if remote else 0
            clock = LiveClock(lambda text: self._note(f"{_NAME}: {text}"), not_before, settle=settle)
            demuxer = Demuxer(connection, _NAME, feed.rate, self._note, clock)
            _cut_every(min(feed.segment, _FIRST_SEGMENT), demuxer)
            plan = Plan(demuxer, str(uuid.uuid4()), feed.label, None, by_clock=True)
            most_ahead, began = math.inf, 0
            for count, delivery in enumerate(plan.deliveries(lambda _: self._watchdog(remote))):
                self._watchdog(False)
                start, end = delivery.segment.timerange.bounds_ns()
                ahead = end - Timestamp.now().ns
                if not count:
                    self._trouble, most_ahead, began = "", max(ahead, 0) + _MOST_AHEAD, start
                    self._note(f"Receiving {', '.join(track.name for track in demuxer.tracks.values())}.")
                    if ahead > _MOST_AHEAD:
                        self._note(f"It goes on after earlier frames, {ahead // SECOND:,} s in the future.")
                # The first segments are short, so that frames appear at once.
                _cut_every(min(feed.segment, max((end - began) / SECOND, _FIRST_SEGMENT)), demuxer)
                self._end = max(self._end, end)
                backlog.add(delivery)
                self._report(demuxer)
                if remote:
                    self._sleep((ahead - most_ahead) / SECOND)
                self._watchdog(remote)
            self._report(demuxer)
        self._lossy.clear()
        self._reason = connection.reason
        if connection.changed:
            self._note(f"Opening the feed again, since {connection.reason}.")
        return connection.changed

    def _report(self, demuxer: Demuxer) -> None:
        for track in demuxer.tracks.values():
            if (track.cutter.overlapping or track.wrong_codec) and track.name not in self._lossy:
                self._lossy.add(track.name)
                self._note(
                    f"{track.name} has frames that cannot be kept. They are counted when the feed ends."
                )
        while demuxer.problems:
            self._incomplete = True
            self._note(demuxer.problems.pop(0))

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopping and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.25))


def _cut_every(seconds: float, demuxer: Demuxer) -> None:
    for track in demuxer.tracks.values():
        # A little less, or a GOP that falls a hair short would be doubled.
        track.cutter.length = round(seconds * 0.98 * track.timescale)


def _start(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="framewell-record", daemon=True)
    thread.start()
    return thread


def _cause(error: Exception) -> str:
    """An error in words. FFmpeg's own text would have the URL in it, and so the password."""
    if isinstance(error, av.ExitError):
        return "The feed does not answer."
    if isinstance(error, av.FFmpegError | OSError):
        return f"The feed cannot be read: {error.strerror}."
    return str(error) if isinstance(error, ValueError) else f"Reading the feed failed: {error!r}."
