import asyncio

import pytest

from framewell_service.index.background import SharedTasks


async def test_callers_share_one_task_that_outlives_them_and_a_failure_is_not_kept():
    tasks, started, may_end = SharedTasks(), [], asyncio.Event()

    async def work():
        started.append(None)
        await may_end.wait()
        if len(started) == 1:
            raise OSError
        return len(started)

    leaving, staying = (asyncio.create_task(tasks.run("key", work)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    await asyncio.wait([leaving])
    may_end.set()
    with pytest.raises(OSError):
        await staying
    assert await tasks.run("key", work) == 2
    assert not tasks
