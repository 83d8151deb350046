"""Ceph: Framewell against python-rados. Both move four frames at a time."""

import os
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from framewell import Flow
from framewell.model.stripes import STRIPE
from framewell_loadtest.compare import bare_server
from framewell_loadtest.compare.plain_http import get_all, put_all
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, in_threads
from framewell_loadtest.compare.sides import (
    LARGE_THREADS,
    RATE,
    Side,
    confirm_and_destroy,
    expect,
    fastest,
    is_media,
    large_scale,
)
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import CannotRun, Rig, Service


class _Namespace:
    """A new one in the user's pool, emptied when the rig closes."""

    def __init__(self, rig: Rig) -> None:
        if not rig.rados:
            raise CannotRun("It needs a Ceph cluster. Give --rados rados://POOL, with CEPH_CONF set.")
        try:
            import rados
        except ImportError:
            raise CannotRun("It needs Ceph's Python module: install python3-rados.") from None
        pool, name = rig.rados.removeprefix("rados://").partition("/")[0], f"bench-{secrets.token_hex(8)}"
        self.url = f"rados://{pool}/{name}"
        # With no limit, librados waits for ever for an OSD that has died.
        limits = dict.fromkeys(("client_mount_timeout", "rados_osd_op_timeout"), "20")
        cluster = rados.Rados(conffile=os.environ.get("CEPH_CONF", ""), conf=limits)
        self.pool = rig.enter(rig.enter(cluster).open_ioctx(pool))
        self.pool.set_namespace(name)
        rig.on_exit(partial(self.remove, bool))

    def remove(self, chosen: Callable[[str], bool]) -> None:
        keys = [item.key for item in self.pool.list_objects() if chosen(item.key)]
        in_threads(8, self.pool.remove_object, keys)


class _Direct:
    """python-rados, with a frame cut into objects of `stripe` bytes."""

    def __init__(self, rig: Rig, footage: Footage, stripe: int) -> None:
        self.space = _Namespace(rig)
        body = bytes(footage.frame(0))
        self._stripes = {at: body[at : at + stripe] for at in range(0, footage.size, stripe)}
        self._lanes = rig.enter(ThreadPoolExecutor(LARGE_THREADS * bare_server.STRIPES_AT_ONCE))

    def put(self, number: int) -> None:
        write = self.space.pool.write_full
        list(self._lanes.map(lambda at: write(f"{number}.{at}", self._stripes[at]), self._stripes))

    def get(self, number: int) -> None:
        def read(at: int) -> None:
            size = len(self._stripes[at])
            expect(len(self.space.pool.read(f"{number}.{at}", size)), size, "bytes")

        list(self._lanes.map(read, self._stripes))


def _timed(move: Callable[[int], object], footage: Footage, count: int, *watched: Service) -> Measure:
    def discarding(number: int) -> None:
        move(number)

    with Stopwatch(*watched) as watch:
        in_threads(LARGE_THREADS, discarding, range(count))
    return watch.rate(count * footage.size)


def _ways(rig: Rig, footage: Footage) -> dict[str, _Direct]:
    return {
        "An object a frame": _Direct(rig, footage, footage.size),
        "Stripes": _Direct(rig, footage, STRIPE),
    }


def _their_writes(ways: dict[str, _Direct], footage: Footage, count: int) -> Side:
    def write(direct: _Direct) -> Measure:
        measure = _timed(direct.put, footage, count)
        direct.space.remove(bool)
        return measure

    return fastest({name: partial(write, way) for name, way in ways.items()})


def _their_reads(ways: dict[str, _Direct], footage: Footage, count: int) -> Side:
    return fastest({name: partial(_timed, way.get, footage, count) for name, way in ways.items()})


def _put(flow: Flow, footage: Footage, number: int) -> None:
    flow.put(flow.timestamp_of(number), footage.frame(number))


def _write(rig: Rig, small: bool) -> Trial:
    space, (footage, count) = _Namespace(rig), large_scale(small)
    service = rig.serve(space.url)
    client = service.client()

    def ours() -> Measure:
        flow = client.create_flow(rate=RATE)
        measure = _timed(partial(_put, flow, footage), footage, count, service)
        confirm_and_destroy(flow, footage, count)
        space.remove(is_media)
        return measure

    return Trial(ours, _their_writes(_ways(rig, footage), footage, count))


def _read(rig: Rig, small: bool, *, direct: bool = False) -> Trial:
    space, (footage, count) = _Namespace(rig), large_scale(small)
    service = rig.serve(space.url)
    client = service.client(store=space.url if direct else None)
    flow = footage.record(client.create_flow(rate=RATE), range(count))
    footage.check(0, flow.nth(0).data)
    ways = _ways(rig, footage)
    for way in ways.values():
        in_threads(LARGE_THREADS, way.put, range(count))
    return Trial(
        partial(_timed, lambda number: flow.get(flow.timestamp_of(number)), footage, count, service),
        _their_reads(ways, footage, count),
    )


def _floor(rig: Rig, small: bool, *, writing: bool) -> Trial:
    footage, count = large_scale(small)
    ways = _ways(rig, footage)
    space, paths = ways["Stripes"].space, [f"/{number}" for number in range(count)]
    relay = bare_server.start(rig, space.url, footage.size)
    for way in () if writing else ways.values():
        in_threads(LARGE_THREADS, way.put, range(count))

    def relayed() -> Measure:
        with Stopwatch(relay) as watch:
            if writing:
                put_all(relay.url, [(path, footage.frame(0)) for path in paths], LARGE_THREADS)
            else:
                get_all(relay.url, paths, footage.size, LARGE_THREADS)
        if writing:
            space.remove(bool)
        return watch.rate(count * footage.size)

    return Trial(
        relayed, _their_writes(ways, footage, count) if writing else _their_reads(ways, footage, count)
    )


_BASELINE = "python-rados, 4 at a time"
ROWS = [
    Row("rados-write", "rados", "Write 50 MB frames, 4 at a time", _BASELINE, "MB/s", at_least(0.7), _write),
    Row("rados-read", "rados", "Read 50 MB frames, 4 at a time", _BASELINE, "MB/s", at_least(0.7), _read),
    Row(
        "rados-read-direct",
        "rados",
        "Read 50 MB frames, 4 at a time, with `store=`",
        _BASELINE,
        "MB/s",
        at_least(0.85),
        partial(_read, direct=True),
    ),
    *(
        Row(
            f"floor-rados-{verb}",
            "floor",
            f"A bare relay {verb}s 50 MB frames, 4 at a time",
            _BASELINE,
            "MB/s",
            None,
            partial(_floor, writing=verb == "write"),
        )
        for verb in ("write", "read")
    ),
]
