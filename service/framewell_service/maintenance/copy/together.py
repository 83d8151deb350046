"""Running many steps at once, so that none outlives the first failure."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def for_each(
    items: Iterable[T] | AsyncIterable[T], step: Callable[[T], Awaitable[object]], at_once: int
) -> None:
    if isinstance(items, list) and len(items) == 1:
        await step(items[0])  # As with most entries' objects. A task and its group would cost more.
        return
    turns = asyncio.Semaphore(at_once)

    async def run(item: T) -> None:
        try:
            await step(item)
        finally:
            turns.release()

    async def start(item: T) -> None:
        await turns.acquire()
        group.create_task(run(item))

    try:
        async with asyncio.TaskGroup() as group:
            if isinstance(items, AsyncIterable):
                async for item in items:
                    await start(item)
            else:
                for item in items:
                    await start(item)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
