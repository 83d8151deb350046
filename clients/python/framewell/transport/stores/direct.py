"""The store that a client has been told of, and whether it can be read just now."""

import logging
import math
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from framewell.model.frame import FrameInfo
from framewell.model.keys import split_object_name
from framewell.transport.stores.folder import Folder
from framewell.transport.workers import Lanes, spawn

_MOST_PATIENCE = 10
_AGAIN_SECONDS = 30
"""After so long, a store that could not be used is tried again, and a warning may be repeated."""
_logger = logging.getLogger("framewell")


class Backend(Protocol):
    """Making one connects to the store. Every failure is an OSError."""

    part_size: int

    def read(self, key: str, offset: int, view: memoryview) -> Iterator[memoryview]:
        """Fills `view`, and yields each piece as it arrives."""

    def forget(self, key: str) -> None:
        """Drop what is remembered of an object that seems damaged."""


def parse_store(store: str | os.PathLike[str]) -> str:
    """A rados:// URL, or an absolute path, which means the same after a change of directory."""
    text = os.fspath(store)
    if match := re.fullmatch(r"rados://([^/@\0]+(/[^\0]*)?)", text, re.IGNORECASE):
        return f"rados://{match[1]}"
    if match := re.fullmatch(r"file://(?:localhost)?(/.*)", text, re.IGNORECASE):
        text = unquote(match[1])
    if text.lower().startswith("s3:"):
        raise ValueError("A bucket is read directly anyway, by signed URLs. Leave out the store.")
    if not text or "\0" in text or re.match(r"\w+://|(rados|file):", text, re.IGNORECASE):
        raise ValueError("The store must be a folder's path, file:///path or rados://pool/namespace.")
    return str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 (pathlib raises for an unknown user)


class DirectStore:
    """It is opened at the first read. Whatever goes wrong is a warning, and the service is asked instead."""

    def __init__(self, location: str, timeout: float, concurrency: int | None) -> None:
        self._location = location
        self.patience = min(timeout, _MOST_PATIENCE)
        """The seconds that a read may take before the store counts as hung."""
        self.lanes = Lanes(lambda: concurrency or 16)
        """Its own, since a read of a hung network share keeps its thread for ever."""
        self._warned: dict[str, float] = {}
        self.close()

    def close(self) -> None:
        self._opened: dict[int, Future[Backend]] = {}
        """By process: a connection is of no use in a forked child."""
        self._resting_until = 0.0

    @property
    def is_resting(self) -> bool:
        """It has just failed as a whole, so nothing should wait for it."""
        return time.monotonic() < self._resting_until

    def check(self) -> None:
        """Open it now, and raise OSError if that fails."""
        try:
            self._opening().result(self.patience)
        except OSError as error:
            raise OSError(f"{self._unusable(error)} Correct the store, or leave it out.") from None

    def backend_for(self, frames: list[FrameInfo]) -> Backend | None:
        """For frames of one object. None if they must come through the service."""
        # Only a name of the service's own form becomes a key, so no reply can lead outside the store. And
        # only a CRC can tell that the bytes there are the frame's.
        if not split_object_name(frames[0].object_id) or frames[0].elsewhere:
            return None
        if any(frame.crc32c is None for frame in frames) or self.is_resting:
            return None
        opening = self._opening()
        try:
            # Only the first try is waited for. Later ones go on behind the reads.
            return opening.result(0 if self._resting_until else self.patience)
        except OSError as error:
            if opening.done() or not self._resting_until:
                self.give_up(error)
            return None

    def give_up(self, error: OSError) -> None:
        """Leave the whole store alone for a while."""
        self._resting_until = time.monotonic() + _AGAIN_SECONDS
        if (opening := self._opened.get(os.getpid())) and opening.done():
            self._opened.pop(os.getpid(), None)
        self._warn("store", f"{self._unusable(error)} Frames come through the service meanwhile.")

    def note_failure(self, key: str, error: OSError) -> None:
        """One object could not be read."""
        if isinstance(error, TimeoutError):
            if not self.is_resting:
                self.give_up(error)
            return
        problem, cure = error.strerror or str(error), "Check the store with `framewell scrub`."
        if isinstance(error, FileNotFoundError):
            problem, cure = "it is not there", "Check that this is the store which the service uses."
        elif isinstance(error, PermissionError):
            cure = "Let this user read the store."
        self._warn(
            problem, f"Cannot read {key} in {self._location} ({problem}), so the service is asked. {cure}"
        )

    def _opening(self) -> Future[Backend]:
        if (opening := self._opened.get(os.getpid())) is None:
            opening = self._opened.setdefault(os.getpid(), mine := Future[Backend]())
            if opening is mine:
                spawn(self._open, mine)
        return opening

    def _open(self, opened: Future[Backend]) -> None:
        try:
            if self._location.startswith("rados://"):
                from framewell.transport.stores.ceph import Ceph

                pool, _, namespace = self._location.removeprefix("rados://").partition("/")
                opened.set_result(Ceph(pool, namespace.strip("/"), self.patience))
            else:
                opened.set_result(Folder(self._location))
        except OSError as error:
            opened.set_exception(error)

    def _unusable(self, error: OSError) -> str:
        silent = f"it gave no answer in {self.patience:g} s"
        problem = silent if isinstance(error, TimeoutError) else error.strerror or str(error)
        return f"Cannot read the store {self._location} ({problem})."

    def _warn(self, kind: str, message: str) -> None:
        if (now := time.monotonic()) - self._warned.get(kind, -math.inf) >= _AGAIN_SECONDS:
            self._warned[kind] = now
            _logger.warning("%s", message)
