import asyncio
from pathlib import Path

import psutil
import pytest

from framewell_service.errors import Damaged, Undecodable
from framewell_service.pool import Limits, Pool
from tests.servers import eventually


@pytest.fixture
async def pool(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    pool = Pool(Limits(children=1, queue=8, memory=1 << 30, seconds=60))
    yield pool
    pool.close()


async def chunks(*parts):
    for part in parts:
        if isinstance(part, Exception):
            raise part
        yield part


def call(pool, *parts, function="describe"):
    return pool.run(f"calls:{function}", data=chunks(*parts), returns=tuple[int, bytes, list[str]], what="It")


async def test_calls_take_turns_in_a_child_that_has_no_credentials(pool, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    data = [bytes([n]) * (n << 20) for n in range(3)]
    results = await asyncio.gather(*(call(pool, b"", part, memoryview(b"!")) for part in data))
    assert [echo for _, echo, _ in results] == [part + b"!" for part in data]
    assert len({pid for pid, _, _ in results}) == 1
    assert "AWS_SECRET_ACCESS_KEY" not in results[0][2]


async def test_a_hang_costs_one_call_and_its_child(pool, monkeypatch):
    pid, _, _ = await call(pool)
    with monkeypatch.context() as patch, pytest.raises(Undecodable, match="FRAMEWELL_DECODER_TIMEOUT"):
        patch.setattr(pool, "_limits", pool._limits._replace(seconds=0.2))
        await call(pool, function="hang")
    await eventually(lambda: not psutil.pid_exists(pid), "the child to end")
    assert (await call(pool, b"next"))[1] == b"next"


async def test_data_that_fails_half_way_does_not_reach_the_next_call(pool):
    with pytest.raises(Damaged):
        await call(pool, b"half", Damaged())
    assert (await call(pool, b"whole"))[1] == b"whole"


async def test_an_idle_child_ends(pool, monkeypatch):
    monkeypatch.setattr("framewell_service.pool.pool._IDLE_SECONDS", 0.01)
    pid, _, _ = await call(pool)
    await eventually(lambda: not psutil.pid_exists(pid), "the child to end")
