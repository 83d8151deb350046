"""A write that is cancelled or interrupted stores the whole frame, or none of it."""

import asyncio
import contextlib
import itertools
import signal
import sys
import threading

import numpy
import pytest

from framewell import AsyncClient, FrameRow
from framewell.model.buffers import MIB, Buffers
from tests.sdk.frames import contents, payload, payloads

WRITES = {
    "put": lambda flow, writer, data: flow.put("0:0", data),
    "write": lambda flow, writer, data: writer.write("0:0", data),
    "write_object": lambda flow, writer, data: writer.write_object([data], [FrameRow("0:0", 0, len(data))]),
}


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("moment", ["before its copy", "after its copy"])
async def test_a_cancelled_write_never_stores_a_reused_buffer(any_service, monkeypatch, method, moment):
    reached, reused, ended = threading.Event(), threading.Event(), threading.Event()
    client = AsyncClient(any_service.url)
    flow = await client.create_flow(rate=25, container="image/x-dpx")
    writer = flow.writer()

    def pausing(function):
        def paused(*arguments, **options):
            reached.set()
            reused.wait()
            try:
                return function(*arguments, **options)
            finally:
                ended.set()

        return paused

    if moment == "before its copy":
        monkeypatch.setattr(Buffers, "keep", pausing(Buffers.keep))
    else:
        sync = (flow if method == "put" else writer)._sync
        monkeypatch.setattr(sync, method, pausing(getattr(sync, method)))
    # One lane, so that a later call returns only once the cancelled one has ended.
    for face in flow, writer:
        monkeypatch.setattr(face._lanes, "_width", lambda: 1)

    buffer = numpy.full(50_000_000 if method == "put" else 2 * MIB, 1, numpy.uint8)
    task = asyncio.create_task(WRITES[method](flow, writer, buffer))
    await asyncio.to_thread(reached.wait)
    task.cancel()
    buffer[len(buffer) // 2 :] = 2
    reused.set()
    ended.wait()  # without a turn of the loop, so the task has not yet seen its cancellation
    with pytest.raises(asyncio.CancelledError):
        await task
    await writer.close()
    whole = [bytes(frame.data) == b"\1" * len(buffer) async for frame in flow.read()]
    assert whole == ([] if moment == "before its copy" else [True])
    await flow.destroy()


@pytest.mark.parametrize("size", [100, 2 * MIB])
async def test_a_buffer_may_change_as_soon_as_an_async_write_returns(service, size):
    flow, buffer = await AsyncClient(service.url).create_flow(rate=25), bytearray(size)
    async with flow.writer() as writer:
        for n in range(5):
            buffer[:] = payload(n, size)
            await writer.write(flow.timestamp_of(n), buffer)
    assert [frame.data async for frame in flow.read()] == payloads(range(5), size)


@contextlib.contextmanager
def ctrl_c_at(step):
    """Python looks for signals as a function begins, and after a call into C. Yields whether it was sent."""
    steps, sent = itertools.count(), []

    def profile(frame, event, _):
        ours = "/framewell/" in frame.f_code.co_filename
        if ours and event in ("call", "c_return") and next(steps) == step:
            sent.append(True)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(profile)
            yield sent
            assert not sent, "Ctrl-C was swallowed"
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("size", [100, 2000], ids=["joins the pack", "seals the pack"])
def test_ctrl_c_anywhere_in_a_write_loses_and_tears_no_other_frame(flow, size):
    for step in itertools.count():
        before, during, after = (flow.timestamp_of(3 * step + n) for n in range(3))
        interrupted = payload(1, size)
        with flow.writer(pack_size=1000, pack_delay=60) as writer:
            writer.write(before, payload(0))
            with ctrl_c_at(step) as sent:
                writer.write(during, interrupted)
            writer.write(after, payload(2))
        stored = contents(flow.read(f"[{before}_"))
        assert stored in ([payload(0), payload(2)], [payload(0), interrupted, payload(2)])
        assert writer.written == len(stored)
        if not sent:
            break
    assert step > 10
