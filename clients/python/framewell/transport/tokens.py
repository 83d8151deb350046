"""A client's bearer token: a fixed one, or the latest from a function that gives a fresh one."""

import asyncio
import inspect
import os
import re
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from framewell.model.errors import FramewellError, Unauthorized, Unavailable
from framewell.transport.workers import spawn

TokenSource = str | Callable[[], str | Awaitable[str]]
Headers = dict[str, str]


def check_token(token: object) -> None:
    if not isinstance(token, str):
        raise TypeError(f"A token is a string, or a function that gives one, not {type(token).__name__}.")
    if not re.fullmatch(r"[ -~]*", token):
        raise ValueError("The token has a line break or a non-ASCII character in it. Copy it again.")


async def _awaited(token: Awaitable[str]) -> str:
    return await token


class Tokens:
    def __init__(self, source: TokenSource | None) -> None:
        self._function = source if callable(source) else None
        self._held: Headers | None = None
        if not self._function:
            self._held = {"Authorization": f"Bearer {source}"} if source else {}
        self._forget_threads()

    def _forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._asking: Future[Headers] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = os.getpid()

    def _notice_fork(self) -> None:
        """A forked child keeps the token, but has neither its parent's loop nor a thread that was asking."""
        if self._pid != os.getpid():
            self._forget_threads()

    def use_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        """An async function runs on the loop of the latest async call."""
        if self._function:
            self._notice_fork()
            self._loop = loop

    @property
    def is_renewable(self) -> bool:
        return self._function is not None

    def headers(self, refused: Headers | None = None) -> Headers:
        """Those that carry the token. Requests that were `refused` with the same ones share one new token."""
        if self._held is not None and self._held is not refused:
            return self._held
        self._notice_fork()
        with self._lock:
            if self._held is not None and self._held is not refused:
                return self._held
            if not self._asking or self._asking.done():
                self._asking = spawn(self._renew)
            asking = self._asking
        return asking.result()

    def _renew(self) -> Headers:
        token = self._ask()
        if not isinstance(token, str) or not re.fullmatch(r"[ -~]+", token.strip()):
            raise Unauthorized("The token function gave no token. It must return one line of ASCII text.")
        with self._lock:
            self._held = {"Authorization": f"Bearer {token.strip()}"}
            return self._held

    def _ask(self) -> object:
        assert self._function
        try:
            token = self._function()
            if not inspect.isawaitable(token):
                return token
            if self._loop and self._loop.is_running():
                return asyncio.run_coroutine_threadsafe(_awaited(token), self._loop).result()
            return asyncio.run(_awaited(token))
        except FramewellError:
            raise
        except Exception as error:
            # A function that has never worked is more likely wrong than its issuer down: no retry.
            kind = Unauthorized if self._held is None else Unavailable
            raise kind(f"The token function failed ({type(error).__name__}: {error}).") from error
