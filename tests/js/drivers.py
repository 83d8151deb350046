"""Carries out the scenarios with the Python SDK, as clients/js/test/driver.js does with the other."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx

import framewell


def plain(value):
    """As JSON that every driver can give."""
    if isinstance(value, framewell.Frame):
        return f"{bytes(value.data).decode()} at {value.timestamp}"
    if isinstance(value, framewell.Flow | framewell.AsyncFlow):
        return {"flow": value.id}
    if isinstance(value, framewell.TimeRange):
        return str(value)
    if isinstance(value, list):
        return list(map(plain, value))
    return value if isinstance(value, str | int | dict) else None


async def settled(value):
    return await value if inspect.isawaitable(value) else value


class Test:
    """What a step calls `test`."""

    def __init__(self, kind, given):
        self._kind, self._given, self._asked = kind, given, {}

    def ask(self, what, *args):
        return httpx.get(
            f"{self._given['desk']}/{what}", params={"arg": args}, verify=False, timeout=60
        ).json()

    def client(self, *kinds, **options):
        """Its token function gives these kinds of token in turn, and then the last for ever."""
        asked = []

        def token():
            asked.append(kinds[min(len(asked), len(kinds) - 1)])
            if asked[-1] == "failure":
                raise OSError("The issuer is away")
            return self.ask("token", asked[-1])

        async def async_token():
            assert asyncio.get_running_loop() is loop
            return await asyncio.to_thread(token)

        loop, is_async = asyncio.get_running_loop(), self._kind is framewell.AsyncClient
        client = self._kind(self._given["url"], token=async_token if is_async else token, **options)
        self._asked[client] = asked
        return client

    def asked(self, client):
        return len(self._asked[client])

    async def now(self):
        await asyncio.sleep(0.002)  # The store's times are in milliseconds.
        moment = datetime.now(UTC)
        await asyncio.sleep(0.002)
        return moment

    async def close(self):
        for client in self._asked:
            await settled(client.close())


async def _take(reader, count):
    return [await anext(reader) if hasattr(reader, "aclose") else next(reader) for _ in range(count)]


async def _read(flow):
    reader = flow.read()
    return [frame async for frame in reader] if hasattr(reader, "aclose") else list(reader)


async def _at_once(flow, count, method, *args):
    with ThreadPoolExecutor(count) as threads:
        calls = list(threads.map(lambda _: getattr(flow, method)(*args), range(count)))
    return await asyncio.gather(*map(settled, calls))


_VERBS = {
    "take": _take,
    "read": _read,
    "at_once": _at_once,
    "stop": lambda reader: reader.aclose() if hasattr(reader, "aclose") else reader.close(),
}


def _find(value, path):
    for name in path:
        if isinstance(value, dict | list):
            value = value[int(name) if name.isdigit() else name]
        else:
            value = getattr(value, name)
    return value


def _resolved(value, names):
    if isinstance(value, str) and value.startswith("$"):
        return _find(names, value[1:].split("."))
    if isinstance(value, list | tuple):
        return [_resolved(item, names) for item in value]
    if isinstance(value, dict) and "text" in value:
        return value["text"].encode() * value.get("times", 1)
    return {k: _resolved(v, names) for k, v in value.items()} if isinstance(value, dict) else value


async def _run(kind, steps, given):
    test, outcomes = Test(kind, given), []
    names = given["names"] | {"test": test, "client": test.client("usual")}
    for step in steps:
        *path, verb = step["call"].split(".")
        try:
            args, options = _resolved([step["args"], step["options"]], names)
            owner = _find(names, path)
            value = _VERBS[verb](owner, *args) if verb in _VERBS else _find(owner, [verb])
            value = names[step.get("name")] = await settled(
                value(*args, **options) if callable(value) else value
            )
            outcomes.append({"gives": plain(value)})
        except (framewell.FramewellError, TypeError, ValueError) as error:
            is_ours = isinstance(error, framewell.FramewellError)
            outcomes.append({"fails": type(error).__name__ if is_ours else "BadArgument", "why": str(error)})
            if "fails" not in step:
                break
    await test.close()
    return outcomes


def run(kind, steps, given):
    """What each step gave, up to the first that failed by surprise. `kind` is a class of client."""
    return asyncio.run(_run(kind, steps, given))
