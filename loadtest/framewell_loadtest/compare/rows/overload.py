"""More players than the machine can serve: the total must level off, and not collapse."""

from contextlib import ExitStack
from functools import partial

from framewell import Client
from framewell_loadtest.compare.row import Measure, Row, Trial, at_least
from framewell_loadtest.compare.sides import measure_of, sound
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig
from framewell_loadtest.steps import PLAYBACK_FORMATS, Playback
from framewell_loadtest.workloads.playback import frames_needed, play, screening
from framewell_loadtest.workloads.run import measure

_CROWD = 32
_FEWER = (8, 12, 14, 16, 18, 20, 24)


def _playback(rig: Rig, small: bool) -> Trial:
    """As `framewell bench playback --preset prores-uhd --media same`: each player has a client of its own."""
    step = Playback(streams=1, preset="prores-uhd", warmup=0.2 if small else 1, duration=0.3 if small else 3)
    format, count = PLAYBACK_FORMATS[step.preset], frames_needed(step)
    service, footage = rig.serve(rig.folder()), Footage(format.size)
    flow = footage.record(service.client().create_flow(rate=format.fps), range(count))

    def total(streams: int) -> Measure:
        with ExitStack() as clients:
            seen = [
                clients.enter_context(Client(service.url, token="")).flow(flow.id) for _ in range(streams)
            ]
            players = [partial(play, one, footage, count) for one in seen]
            load = screening([*players], format, step.buffer, step.warmup)
            result = sound(measure(load, step.warmup, step.duration, service.cpu))
        note = f"{streams} players dropped {result.dropped} frames."
        return measure_of(result, result.bytes / result.seconds / 1e6, note)

    def best() -> Measure:
        return max(map(total, (1,) if small else _FEWER), key=lambda one: one.value)

    return Trial(partial(total, 2 if small else _CROWD), best)


ROWS = [
    Row(
        "overload-playback",
        "overload",
        f"The total that {_CROWD} players of ProRes UHD are given, from a folder",
        "our own best total, with 8 to 24 players",
        "MB/s",
        at_least(0.8),
        _playback,
        warm_up=False,
    )
]
