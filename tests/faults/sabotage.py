"""Faults between a process and its real store. A test writes rules to a folder; the process obeys them."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import signal
import threading
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from framewell_service.errors import StoreFull, Unavailable
from framewell_service.store import Exists
from tests.servers import wait_until

WRITES = ("create", "put_body", "put_part", "finish", "delete")
READS = ("get", "get_chunks", "stat", "list")
LOG_ENTRY, TABLE_ROOT, PAGE = r"\.log\.", r"\.root\.", r"\.page\."
_numbers = itertools.count()


@dataclass
class Rule:
    action: str
    """A method of `_Actions`."""
    operations: tuple = WRITES + READS
    key: str = ""
    """A regular expression."""
    times: int | None = None
    chance: float = 1
    seconds: float = 0
    seed: int = 0


class Sabotage:
    """The test's end."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(exist_ok=True)
        self._rules = {}
        self._lock = threading.Lock()
        self._publish()

    @contextlib.contextmanager
    def applying(self, *arguments, **options):
        """Takes the arguments of `Rule`. Leaving lets go of the requests that it holds."""
        name = f"rule-{next(_numbers)}"
        with self._lock:
            self._rules[name] = asdict(Rule(*arguments, **options))
            self._publish()
        try:
            yield Hits(self.directory / name)
        finally:
            with self._lock:
                del self._rules[name]
                self._publish()

    def _publish(self):
        draft = self.directory / "draft"
        draft.write_text(json.dumps(self._rules))
        draft.replace(self.directory / "rules")


class Hits:
    def __init__(self, path):
        self._path = path

    @property
    def keys(self):
        return self._path.read_text().split() if self._path.exists() else []

    def wait(self):
        return wait_until(lambda: self.keys, "a request to meet the fault")[0]


class Sabotaged:
    """The process's end: a store, or one of its uploads."""

    def __init__(self, inner, directory, upload_key=None):
        self._inner = inner
        self._directory = Path(directory)
        self._upload_key = upload_key
        self._dice = {}

    def __getattr__(self, name):
        if name in WRITES + READS:
            return partial(self._call, name)
        return getattr(self._inner, name)

    def get_at_once(self, *arguments):
        """While any fault is in force, every request goes the way that can be held or failed."""
        return None if self._rules() else self._inner.get_at_once(*arguments)

    def lacks_at_once(self, key):
        return not self._rules() and self._inner.lacks_at_once(key)

    async def begin(self, key, *arguments, **options):
        return Sabotaged(await self._inner.begin(key, *arguments, **options), self._directory, key)

    async def list(self):
        await self._obey("list", "list", partial(asyncio.sleep, 0))
        async for found in self._inner.list():
            yield found

    async def _call(self, operation, *arguments, **options):
        request = partial(getattr(self._inner, operation), *arguments, **options)
        return await self._obey(operation, self._upload_key or arguments[0], request)

    async def _obey(self, operation, key, request):
        for name, rule in self._rules().items():
            if operation in rule["operations"] and re.search(rule["key"], key) and self._hits(name, rule):
                with (self._directory / name).open("a") as hits:
                    hits.write(f"{key}\n")
                actions = _Actions(self._inner, key, rule["seconds"], lambda n=name: n in self._rules())
                request = partial(getattr(actions, rule["action"]), request)
        return await request()

    def _hits(self, name, rule):
        if rule["times"] is not None and len(Hits(self._directory / name).keys) >= rule["times"]:
            return False
        return self._dice.setdefault(name, random.Random(rule["seed"])).random() < rule["chance"]

    def _rules(self):
        return json.loads((self._directory / "rules").read_bytes())


_late = set()


@dataclass
class _Actions:
    store: object
    key: str
    seconds: float
    in_force: object

    async def watch(self, request):
        return await request()

    async def slow(self, request):
        await asyncio.sleep(self.seconds / 2)
        answer = await request()
        await asyncio.sleep(self.seconds / 2)
        return answer

    async def fail(self, request):
        raise Unavailable("The store failed, as the test asked.")

    async def full(self, request):
        raise StoreFull("The store has no room, as the test asked.")

    async def lose_reply(self, request):
        await request()
        raise Unavailable("The store's reply was lost, as the test asked.")

    async def land_late(self, request):
        """Times out, and arrives after all."""

        async def arrive():
            await asyncio.sleep(self.seconds)
            with contextlib.suppress(Exists):
                await request()

        _late.add(task := asyncio.create_task(arrive()))
        task.add_done_callback(_late.discard)
        raise Unavailable("The store timed out, as the test asked.")

    async def conflict_with_nobody(self, request):
        """S3's 409: two conditional puts met, and neither won."""
        raise Exists(self.key)

    async def conflict_with_itself(self, request):
        """S3's 412, to a client that sent its put again."""
        await request()
        raise Exists(self.key)

    async def hold_request(self, request):
        while self.in_force():
            await asyncio.sleep(0.02)
        return await request()

    async def hold_reply(self, request):
        answer = await request()
        while self.in_force():
            await asyncio.sleep(0.02)
        return answer

    async def die_before(self, request):
        os.kill(os.getpid(), signal.SIGKILL)

    async def die_after(self, request):
        await request()
        os.kill(os.getpid(), signal.SIGKILL)

    async def overwrite(self, request):
        """No store may do this: put-if-absent that puts regardless."""
        while True:
            try:
                return await request()
            except Exists:
                await self.store.delete(self.key)

    async def deny_existence(self, request):
        """Nor this. On a log's entries, it blinds the catch-up probe."""
        return None
