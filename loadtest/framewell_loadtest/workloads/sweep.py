"""`sweep` and `frametest`: threads that write or read as fast as they can."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import psutil

from framewell import Flow
from framewell_loadtest.footage import Footage
from framewell_loadtest.steps import FRAMETEST_SIZES, Frametest, Sweep
from framewell_loadtest.units import format_size
from framewell_loadtest.workloads.load import Load, Session
from framewell_loadtest.workloads.recorder import Recorder, now
from framewell_loadtest.workloads.routes import Route, ThroughFramewell, straight_to_store

_RATE = 25
# Readers go round a set of frames that is several times the service's cache, if the step is long enough.
_WORKING_SET = 500_000_000
_WORKING_SET_PER_SECOND = 200_000_000
_MOST_FRAMES = 50_000
_MOST_OBJECTS = 256
_READ_BACK = 3
_DOUBLINGS = 3


def memory_shortage(step: Sweep) -> str | None:
    """Each reading thread holds a whole frame."""
    needed = step.size * (1 + (step.threads if step.operation == "read" and step.via == "framewell" else 0))
    free = psutil.virtual_memory().available
    return (
        f"It needs {format_size(needed)} of memory, and {format_size(free)} is free."
        if needed > free * 0.6
        else None
    )


def prepare_frametest(step: Frametest, session: Session) -> Load:
    same = Sweep(
        operation=step.operation,
        via="framewell",
        size=FRAMETEST_SIZES[step.preset],
        threads=step.threads,
        duration=step.duration,
        warmup=step.warmup,
    )
    return prepare(same, session)


def prepare(step: Sweep, session: Session) -> Load:
    if shortage := memory_shortage(step):
        raise MemoryError(shortage)
    footage = Footage(step.size)
    stored = frames_to_read(step)
    route: Route
    if step.via == "store":
        route, stored = straight_to_store(session, footage, step.threads), min(stored, _MOST_OBJECTS)
    else:
        flow = session.flow(session.client(part_size=step.part_size, concurrency=step.concurrency), _RATE)
        route = ThroughFramewell(flow, footage)
    if step.operation == "read":
        route.fill(range(stored))
        if step.via == "defaults":
            # Repeat the media in a longer flow, or the time would go on restarting the read.
            for _ in range(_DOUBLINGS):
                flow.append(flow)
            return Load(step.size, [partial(_read_in_order, flow, footage, stored)])
        numbers = itertools.cycle(range(stored))
        return Load(step.size, [partial(_flat_out, route.get, numbers, [])] * step.threads)
    written: list[int] = []
    if step.via == "defaults":
        workers = [partial(_write_in_order, flow, footage, written)]
    else:
        workers = [partial(_flat_out, route.put, itertools.count(), written)] * step.threads
    return Load(step.size, [*workers], verify=partial(read_back, route, written))


def frames_to_read(step: Sweep) -> int:
    wanted = min(_WORKING_SET, _WORKING_SET_PER_SECOND * step.seconds) / step.size
    return min(max(int(wanted), 4), _MOST_FRAMES)


def read_back(route: Route, written: list[int]) -> None:
    """The first, the last and some between."""
    for place in {(len(written) - 1) * n // _READ_BACK for n in range(_READ_BACK + 1)} if written else ():
        route.get(written[place])


def _flat_out(
    move: Callable[[int], None], numbers: Iterator[int], done: list[int], recorder: Recorder
) -> None:
    while recorder.running:
        number, began = next(numbers), now()
        if recorder.attempt(partial(move, number)):
            recorder.record(began)
            done.append(number)


def _read_in_order(flow: Flow, footage: Footage, stored: int, recorder: Recorder) -> None:
    while recorder.running:
        with flow.read() as frames:
            for number in range(stored << _DOUBLINGS):
                began = now()
                footage.check_next(number % stored, next(frames, None))
                recorder.record(began)
                if not recorder.running:
                    return


def _write_in_order(flow: Flow, footage: Footage, written: list[int], recorder: Recorder) -> None:
    """A frame counts when it is durable, not when the writer has taken it."""
    waiting: deque[float] = deque()

    def settle() -> None:
        for number in range(len(written), writer.written):
            recorder.record(waiting.popleft())
            written.append(number)

    with flow.writer() as writer:
        while recorder.running:
            number = len(written) + len(waiting)
            waiting.append(now())
            writer.write(flow.timestamp_of(number), footage.frame(number))
            settle()
        while waiting and not recorder.stopped.wait(0.005) and now() < recorder.closes + 2:
            settle()
    settle()
