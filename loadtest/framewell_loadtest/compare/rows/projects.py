"""What a token's classes cost: in reading a frame, and in listing its few flows among very many."""

import json
from collections.abc import Callable
from contextlib import closing

from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, at_most
from framewell_loadtest.compare.sides import RATE, expect
from framewell_loadtest.compare.wrk import Wrk
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig

_FRAME_SIZE = 4000
_FLOWS, _SEEN = 10_000, 10
_TOKENS = {"FRAMEWELL_TOKENS": "all:read:all,news:read+write@news:news", "FRAMEWELL_UPKEEP_INTERVAL": "0"}
_LISTS = (
    "/flows?",
    "/flows?sort_by=label&",
    "/flows?tag.shot=wide&",
    "/flows?search=wide&",
    "/sources?",
    "/sources?sort_by=updated&",
)


def _frames(rig: Rig, small: bool) -> Trial:
    # One worker, so that the service sets the pace and the client has a core.
    service, count = rig.serve(rig.folder(), workers=1, env=_TOKENS), 10 if small else 1000
    flow = Footage(_FRAME_SIZE).record(service.client(token="news").create_flow(rate=RATE), range(count))

    def side(token: str) -> Callable[[], Measure]:
        paths = [f"/flows/{flow.id}/frames/{flow.timestamp_of(n)}?access_token={token}" for n in range(count)]
        wrk = Wrk.reading(rig.folder("wrk"), service.url, paths)

        def run() -> Measure:
            requests, seconds = wrk.run()
            return Measure(requests / seconds)

        return run

    return Trial(side("news"), side("all"))


def _lists(rig: Rig, small: bool) -> Trial:
    # Here, since the service is slow to import, and listing the rows must not need it.
    from framewell_loadtest.compare.big_stores import add_flows

    def side(others: int) -> Callable[[], Measure]:
        with Rig() as first:
            client = first.serve(store := rig.folder(), workers=1, env=_TOKENS).client(token="news")
            for _ in range(_SEEN):
                client.create_flow(tags={"shot": "wide"})
        # The others are newer, and pass every filter but the classes.
        add_flows(store, others, {"auth_classes": "sport", "shot": "wide"})
        service = rig.serve(store, workers=1, env=_TOKENS)

        def milliseconds(path: str) -> float:
            with closing(Connection(service.url)) as connection, Stopwatch() as watch:
                for _ in range(10):
                    body = b"".join(map(bytes, connection.get(f"{path}access_token=news")))
            expect(len(json.loads(body)), _SEEN, f"items in {path}")
            return 100 * watch.seconds

        def run() -> Measure:
            slowest, path = max((milliseconds(path), path) for path in _LISTS)
            return Measure(slowest, note=f"The slowest was {path[:-1]}.")

        return run

    return Trial(side(100 if small else _FLOWS - _SEEN), side(0))


ROWS = [
    Row(
        name="project-frame",
        group="projects",
        work="`GET` 4 KB frames, with a token that has classes",
        baseline="a token with none",
        unit="requests/s",
        target=at_least(0.95),
        prepare=_frames,
        runs=15,
    ),
    Row(
        name="project-lists",
        group="projects",
        work=f"The slowest of six lists and searches, for a token that reaches {_SEEN} of {_FLOWS:,} flows",
        baseline=f"a store of only those {_SEEN}",
        unit="ms",
        target=at_most(2),
        prepare=_lists,
    ),
]
