"""`playback`: real-time players, which count the frames that arrive too late to show."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from framewell import Flow
from framewell_loadtest.footage import Footage
from framewell_loadtest.steps import PLAYBACK_FORMATS, Format, Playback
from framewell_loadtest.workloads.load import Load, Session
from framewell_loadtest.workloads.recorder import Recorder

Player = Callable[[], Generator[None, None, None]]
"""Yields as each frame arrives, checked."""


def frames_needed(step: Playback) -> int:
    return math.ceil(step.seconds * PLAYBACK_FORMATS[step.preset].fps) + 1


def prepare(step: Playback, session: Session) -> Load:
    format = PLAYBACK_FORMATS[step.preset]
    footage, count = Footage(format.size), frames_needed(step)
    client = session.client()
    titles = 1 if step.media == "same" else step.streams
    flows = [footage.record(session.flow(client, format.fps), range(count)) for _ in range(titles)]
    for flow in flows if step.cache == "warm" else ():
        list(play(flow, footage, count))
    if step.cache == "cold" and session.target.drop_caches:
        session.target.drop_caches()
    # Each player has connections of its own, as on a machine of its own.
    seen = [session.client().flow(flows[n % titles].id) for n in range(step.streams)]
    return screening([partial(play, flow, footage, count) for flow in seen], format, step.buffer, step.warmup)


def play(flow: Flow, footage: Footage, count: int) -> Generator[None, None, None]:
    with flow.read() as frames:
        for number in range(count):
            footage.check_next(number, next(frames, None))
            yield


def screening(players: list[Player], format: Format, buffer: int, warmup: float) -> Load:
    """A frame is due `buffer` frames before it is shown. The players join during the warm-up's first half."""
    allowance = buffer / format.fps

    def watch(player: Player, phase: float, recorder: Recorder) -> None:
        schedule = recorder.schedule(format.fps, phase)
        with closing(player()) as frames:
            for _, due in recorder.pace(schedule, allowance):
                next(frames)
                recorder.record(due)

    phases = (n / len(players) * warmup / 2 for n in range(len(players)))
    return Load(format.size, [partial(watch, *each) for each in zip(players, phases, strict=True)], allowance)
