"""One recorder for a label, on any number of machines, with no writes while nothing changes.

A tag of the multi flow names its recorder. A newcomer that finds another's name there sets a second tag, to
ask whether that one is alive. The recorder looks every few seconds, and answers by removing the question.
With no answer the newcomer takes over, and a recorder that finds another's name in place of its own stops.
"""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from framewell import Flow, FramewellError
from framewell.media import _tags

_RECORDER, _QUESTION = _tags.RECORDER, "framewell_recorder_asked"
LOOK_SECONDS = 2.0
_ASKS, _ASK_SECONDS = 20, 0.3
"""Counted, not timed: while the service is away, the recorder cannot answer."""


class Refused(FramewellError):
    """Another recorder has the label."""


class Claim:
    """`memory` is a file in the spool. The recorder that it names is dead, since this one has the spool."""

    def __init__(self, flow: Flow, memory: Path, note: Callable[[str], object]) -> None:
        self._flow = flow
        self._name = f"process {os.getpid()} on {socket.gethostname()} ({secrets.token_hex(4)})"
        holder = self._tags().get(_RECORDER)
        if holder and not (memory.exists() and memory.read_text(errors="replace") == holder):
            note(f"Asking whether {holder!r} still records it.")
            self._ask(holder)
        flow.set_tag(_RECORDER, self._name)
        with contextlib.suppress(OSError):  # the next start will only be slower
            memory.write_text(self._name)
        self.keep()

    def _tags(self) -> dict[str, Any]:
        tags: dict[str, Any] = self._flow.client.request("GET", f"/flows/{self._flow.id}/tags")
        return tags

    def _ask(self, holder: str) -> None:
        self._flow.set_tag(_QUESTION, self._name)
        for _ in range(_ASKS):
            time.sleep(_ASK_SECONDS)
            tags = self._tags()
            if _RECORDER not in tags:
                return
            if _QUESTION not in tags or tags[_RECORDER] != holder:
                raise Refused(
                    f"Another recorder has this label: {tags[_RECORDER]!r}. Stop it, or give another label."
                )

    def keep(self) -> None:
        """Call this every LOOK_SECONDS. Raises Refused if another recorder has taken over."""
        tags = self._tags()
        if _RECORDER not in tags:  # an edit has replaced the tags
            self._flow.set_tag(_RECORDER, self._name)
        elif tags[_RECORDER] != self._name:
            raise Refused(f"Another recorder has taken over this label: {tags[_RECORDER]!r}.")
        if _QUESTION in tags:
            self._flow.delete_tag(_QUESTION)

    def release(self) -> bool:
        """Says whether the label was still this recorder's."""
        if ours := self._tags().get(_RECORDER) == self._name:
            self._flow.delete_tag(_RECORDER)
        return bool(ours)
