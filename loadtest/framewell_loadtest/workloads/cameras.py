"""`cameras`: streams that each make ten durable writes a second, while a few readers review old footage."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from framewell_loadtest.footage import Footage
from framewell_loadtest.steps import CAMERA, Cameras
from framewell_loadtest.workloads.load import Load, Session
from framewell_loadtest.workloads.recorder import Recorder
from framewell_loadtest.workloads.routes import ThroughFramewell
from framewell_loadtest.workloads.sweep import read_back

_CAMERA_BUFFER_SECONDS = 1.0
_MOST_REVIEWED = 1000


def prepare(step: Cameras, session: Session) -> Load:
    footage, client = Footage(CAMERA.size), session.client()
    readers = math.ceil(step.streams / 9) if step.readers is None else step.readers
    routes = [
        ThroughFramewell(session.flow(client, CAMERA.fps), footage) for _ in range(step.streams + readers)
    ]
    stored = min(math.ceil(step.seconds * CAMERA.fps), _MOST_REVIEWED)
    for route in routes[step.streams :]:
        route.fill(range(stored))

    def review(route: ThroughFramewell, number: int) -> None:
        route.get(number % stored)

    moves: list[Callable[[int], None]] = [route.put for route in routes[: step.streams]]
    moves += [partial(review, route) for route in routes[step.streams :]]
    return paced(moves, lambda place, done: read_back(routes[place], done) if place < step.streams else None)


def paced(
    moves: Sequence[Callable[[int], None]], check: Callable[[int, list[int]], None] = lambda *_: None
) -> Load:
    """Calls each move with a frame's number, at a camera's pace. `check` gets the frames that each moved."""
    done: list[list[int]] = [[] for _ in moves]

    def stream(place: int, recorder: Recorder) -> None:
        schedule = recorder.schedule(CAMERA.fps, place / len(moves) / CAMERA.fps)
        for number, due in recorder.pace(schedule, _CAMERA_BUFFER_SECONDS):
            if recorder.attempt(partial(moves[place], number)):
                recorder.record(due)
                done[place].append(number)

    def verify() -> None:
        for place, numbers in enumerate(done):
            check(place, numbers)

    return Load(CAMERA.size, [partial(stream, n) for n in range(len(moves))], _CAMERA_BUFFER_SECONDS, verify)
