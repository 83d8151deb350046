"""Searching among very many flows."""

import itertools
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_most
from framewell_loadtest.rig import Rig, Service

_FLOWS = 100_000
_PAGE = 50
_IN_ALL = ("a", "mov", "approved", "video")
"""Each matches a third of the flows or more, at another rank."""
_IN_MANY = (
    "cafe",
    "zurich drone",
    "LODZ",
    "sao paulo wide",
    "erview",
    "krakow close",
    "roof b-roll",
    "studio",
)


def _store(rig: Rig, small: bool) -> Path:
    # Here, since the service is slow to import, and listing the rows must not need it.
    from framewell_loadtest.compare.big_catalogue import build_catalogue

    build_catalogue(store := rig.folder(), 1500 if small else _FLOWS)
    return store


def _search(service: Service, text: str, least: int) -> float:
    """Milliseconds."""
    with closing(Connection(service.url)) as connection, Stopwatch() as watch:
        body = b"".join(map(bytes, connection.get(f"/flows?{urlencode({'search': text, 'limit': _PAGE})}")))
    if (found := len(json.loads(body))) < least:
        raise RuntimeError(f"A search for {text!r} found {found} flows, and there are at least {least}.")
    return 1000 * watch.seconds


def _trial(rig: Rig, small: bool) -> Trial:
    service = rig.serve(_store(rig, small), workers=1, env={"FRAMEWELL_UPKEEP_INTERVAL": "0"})
    before = service.peak_memory()
    first = _search(service, "nowhere", 0)
    runs = itertools.count()

    def ours() -> Measure:
        """Each run asks for other flows than the last, so that most of their records are not cached."""
        run = next(runs)
        many = [_IN_MANY[(2 * run + at) % len(_IN_MANY)] for at in (0, 1)]
        texts = [*_IN_ALL, *many, f"a{run % 10:04}c007", f"a{run % 10:04}"]
        times = sorted([_search(service, "nowhere", 0), *(_search(service, text, 3) for text in texts)])
        note = (
            f"The median took {times[len(times) // 2]:.0f} ms, and the process's first {first:.0f} ms. "
            f"Its peak memory has grown by {(service.peak_memory() - before) / 1e6:.0f} MB."
        )
        return Measure(times[-1], note=note)

    return Trial(ours)


ROWS = [
    Row(
        "search",
        "scale",
        f"The slowest of nine searches for {_PAGE} flows, among {_FLOWS:,} in a folder",
        "",
        "ms",
        at_most(200),
        _trial,
        warm_up=False,
    )
]
