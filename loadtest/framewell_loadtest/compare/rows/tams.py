"""Whether TAMS's lists slow down as a store grows, and what a clip costs."""

import asyncio
import json
import random
import uuid
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from framewell.model.crc import crc32c
from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_most, in_threads
from framewell_loadtest.compare.sides import RATE, Side, expect
from framewell_loadtest.rig import Rig, Service

_PAGE = 100
_BATCH = 5000
_MATCHES = 10
_SOURCE = str(uuid.uuid5(uuid.NAMESPACE_URL, "wanted"))
_FRAME_BYTES = 10_000
_FRAMES_PER_OBJECT = 2 * RATE
_TECHNICAL = {
    "format": "urn:x-nmos:format:video",
    "codec": "video/h264",
    "container": "video/mp4",
    "essence_parameters": {"frame_width": 1280, "frame_height": 720, "frame_rate": {"numerator": RATE}},
}
_open = build_opener(ProxyHandler({})).open


def _post(url: str, body: object) -> Any:
    with _open(Request(url, json.dumps(body).encode()), timeout=300) as reply:
        expect(reply.status, 201, "as the status")
        return json.loads(reply.read() or "null")


def _upload(flow_url: str, count: int, data: bytes) -> list[str]:
    def put(allocated: dict[str, Any]) -> str:
        _open(Request(allocated["put_url"]["url"], data, method="PUT"), timeout=300).close()
        return str(allocated["object_id"])

    ids: list[str] = []
    while len(ids) < count:
        ids += in_threads(4, put, _post(f"{flow_url}/storage", {"limit": count - len(ids)})["media_objects"])
    return ids


def _pages(service: Service, paths: list[str], length: int) -> Side:
    def run() -> Measure:
        with closing(Connection(service.url)) as connection, Stopwatch(service) as watch:
            pages = [b"".join(map(bytes, connection.get(path))) for path in paths]
        for page in pages:
            expect(len(json.loads(page)), length, "items in a page")
        return watch.measure(1000 * watch.seconds / len(paths))

    return run


def _segment_pages(rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.folder(), workers=1)

    def side(count: int) -> Side:
        path = f"/flows/{_post(f'{service.url}/flows', _TECHNICAL)['id']}"
        # Objects are reused to keep the set-up short, but no page has one twice.
        objects = _upload(service.url + path, _PAGE, b"media")
        for first in range(0, count, _BATCH):
            segments = [
                {"object_id": objects[n % _PAGE], "timerange": f"[{n}:0_{n + 1}:0)", "ts_offset": f"{n}:0"}
                for n in range(first, min(first + _BATCH, count))
            ]
            _post(f"{service.url}{path}/segments", segments)
        starts = [(count - _PAGE) * n // 49 for n in range(0, 50, 7 if small else 1)]
        return _pages(service, [f"{path}/segments?limit={_PAGE}&page={n}:0" for n in starts], _PAGE)

    return Trial(side(1000 if small else 100_000), side(_PAGE if small else 1000))


async def _create_flows(store: Path, count: int) -> None:
    """By the service's own code in this process, which takes a fraction of the time that HTTP does."""
    from framewell_service.services import open_services
    from framewell_service.settings import Settings

    def document(n: int) -> dict[str, Any]:
        wanted = n % (count // _MATCHES) == 0
        name, source_id = ("wanted", _SOURCE) if wanted else (f"camera {n}", str(uuid.uuid4()))
        return {"id": str(uuid.uuid4()), "source_id": source_id, "label": name, "tags": {"shot": name}}

    async with open_services(Settings(store=str(store), redis=None)) as services:
        for first in range(0, count, _PAGE):
            batch = [document(n) | _TECHNICAL for n in range(first, first + _PAGE)]
            await asyncio.gather(*(services.flow_documents.create(each, None) for each in batch))


def _flow_pages(rig: Rig, small: bool) -> Trial:
    """Each run gives the time of the list that has slowed most."""
    queries = {"": _PAGE} | dict.fromkeys(
        [f"source_id={_SOURCE}", "label=wanted", "tag.shot=wanted"], _MATCHES
    )

    def sides(count: int) -> dict[str, Side]:
        asyncio.run(_create_flows(store := rig.folder(), count))
        service = rig.serve(store, workers=1)
        return {
            query: _pages(service, [f"/flows?{query}"] * (2 if small else 500 // length), length)
            for query, length in queries.items()
        }

    many, few = sides(200 if small else 10_000), sides(100)

    def slowing(query: str) -> float:
        return min(many[query]().value for _ in range(3)) / min(few[query]().value for _ in range(3))

    slowings = {query: slowing(query) for query in queries}
    worst = max(slowings, key=slowings.__getitem__)
    note = ", ".join(f"{q.partition('=')[0] or 'plain'} {ratio:.2f}×" for q, ratio in slowings.items())

    def ours() -> Measure:
        return Measure(many[worst]().value, note=f"The worst in a first run of: {note}.")

    return Trial(ours, few[worst])


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("??/??.*"))


def _clip_cost(rig: Rig, small: bool) -> Trial:
    service = rig.serve(store := rig.folder(), workers=1)
    count = (20 if small else 3600) * RATE // _FRAMES_PER_OBJECT
    flow = service.client().flow(_post(f"{service.url}/flows", _TECHNICAL)["id"])
    url, rng = f"{service.url}/flows/{flow.id}", random.Random(0)
    data = rng.randbytes(_FRAMES_PER_OBJECT * _FRAME_BYTES)
    times = [str(flow.timestamp_of(n)) for n in range(_FRAMES_PER_OBJECT)]

    def table() -> list[dict[str, Any]]:
        # Sizes and CRCs differ from frame to frame, as in video. Equal ones would compress to nothing.
        cuts = [0, *sorted(rng.sample(range(1, len(data)), _FRAMES_PER_OBJECT - 1)), len(data)]
        return [
            {"timestamp": time, "offset": a, "size": b - a, "crc32c": crc32c(data[a:b]), "keyframe": a == 0}
            for time, (a, b) in zip(times, pairwise(cuts), strict=True)
        ]

    segments = [
        {"object_id": id_, "ts_offset": str(flow.timestamp_of(n * _FRAMES_PER_OBJECT)), "frames": table()}
        for n, id_ in enumerate(_upload(url, count, data))
    ]
    _post(f"{url}/segments", segments)

    def ours() -> Measure:
        before = _bytes_in(store)
        clip = flow.clip()
        expect(clip.frame_count(), count * _FRAMES_PER_OBJECT, "frames")
        written, size = _bytes_in(store) - before, count * _FRAMES_PER_OBJECT * _FRAME_BYTES
        return Measure(100 * written / size, note=f"{written / 1e6:.2f} MB for {size / 1e6:.0f} MB.")

    return Trial(ours)


ROWS = [
    Row(
        name="segment-pages",
        group="tams",
        work="A page of 100 segments from a flow of 100,000",
        baseline="from a flow of 1,000",
        unit="ms",
        target=at_most(1.5),
        prepare=_segment_pages,
    ),
    Row(
        name="flow-pages",
        group="tams",
        work="A page of `GET /flows` among 10,000 flows: the worst of plain, by source, by label and by tag",
        baseline="among 100",
        unit="ms",
        target=at_most(3),
        prepare=_flow_pages,
    ),
    Row(
        name="clip-cost",
        group="tams",
        work="Bytes written to clip an hour at 2 Mbit/s and 25 frames a second",
        baseline="",
        unit="% of its size",
        target=at_most(1),
        prepare=_clip_cost,
        warm_up=False,
        runs=1,
    ),
]
