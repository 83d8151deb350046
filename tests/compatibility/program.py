"""A user's program, written against release 0.1.0. Never adapt it to a later version.

Its arguments are the source tree that it must be running on, a function below, and the service's URL.
"""

import asyncio
import json
import random
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import framewell
from framewell import (
    AsyncClient,
    Client,
    Conflict,
    FlowNotFound,
    FrameNotFound,
    FrameRow,
    TimeRange,
    Timestamp,
)

SMALL = [random.Random(number).randbytes(1000 + number) for number in range(100)]
LARGE = random.Random(0).randbytes(40 << 20)
"""Large enough to travel in parts."""


def data_of(frames):
    return [bytes(frame.data) for frame in frames]


def frames(url):
    for transfer in ("direct", "proxy"):
        with Client(url, transfer=transfer, retry_for=5) as client:
            flow = client.create_flow(label=uuid.uuid4().hex, rate=25, tags={"by": transfer})
            write_and_read(flow)
            clip_and_delete(client, flow)
            write_large(client.create_flow(rate=25))
    asyncio.run(with_asyncio(url))


def write_and_read(flow):
    at = flow.timestamp_of
    for _ in range(2):
        flow.put(at(0), SMALL[0])
    with pytest.raises(Conflict):
        flow.put(at(0), b"other bytes")
    with flow.writer() as writer:
        for number in range(1, 97):
            writer.write(at(number), SMALL[number])
        first, second = len(SMALL[97]), len(SMALL[98])
        rows = [FrameRow(at(97), 4, first, at(1)), FrameRow(at(98), 4 + first, second, at(1))]
        writer.write_object(b"head" + SMALL[97] + SMALL[98], rows)
    assert writer.written == 98
    with flow.follow() as new_frames:
        flow.put(at(99), SMALL[99])
        assert next(new_frames).data == SMALL[99]

    assert data_of(flow.read()) == data_of(flow.fetch(flow.frames())) == SMALL
    assert data_of(flow.get_many([at(70), at(3)])) == [SMALL[70], SMALL[3]]
    assert flow.get(at(5) + Timestamp.from_ns(1)).data == SMALL[5]
    assert flow.nth(-1).data == SMALL[99]
    assert [info and info.size for info in flow.lookup([at(7), at(500)])] == [len(SMALL[7]), None]
    summary = flow.summary()
    assert (summary.frames, summary.bytes, str(summary.timerange)) == (100, sum(map(len, SMALL)), "[0:0_4:0)")
    with pytest.raises(FrameNotFound):
        flow.get(at(500))


def clip_and_delete(client, flow):
    flow.set_tag("scene", "12")
    assert [found.id for found in client.flows(label=flow.label, tags={"scene": "12"})] == [flow.id]
    assert client.source(flow.metadata["source_id"]).id == flow.metadata["source_id"]
    clip = flow.clip(TimeRange(flow.timestamp_of(10), flow.timestamp_of(20)), label="clip")
    clip.append(flow, "[2:0_3:0)")
    flow.delete("[0:0_1:0)")
    assert data_of(flow.read()) == SMALL[25:]
    flow.destroy()
    with pytest.raises(FlowNotFound):
        client.flow(flow.id)
    assert data_of(clip.read()) == SMALL[10:20] + SMALL[50:75]


def write_large(flow):
    written = [LARGE, LARGE[1 : 20 << 20], LARGE[2 : 3 << 20]]
    flow.put("0:0", written[0])
    with flow.writer() as writer:
        for number in (1, 2):
            writer.write(flow.timestamp_of(number), written[number])
    assert bytes(flow.get("0:0").data) == LARGE
    assert data_of(flow.read()) == written


async def with_asyncio(url):
    async with AsyncClient(url) as client:
        flow = await client.create_flow(rate=25)
        async with flow.writer() as writer:
            await writer.write(flow.timestamp_of(0), SMALL[0])
        with_follower = flow.follow()
        await flow.put(flow.timestamp_of(1), SMALL[1])
        async with with_follower as new_frames:
            assert (await anext(new_frames)).data == SMALL[1]
        assert data_of([frame async for frame in flow.read()]) == SMALL[:2]
        assert (await flow.get("0:0")).data == SMALL[0]


def command(url, *words):
    words = [sys.executable, "-m", "framewell", *words, "--url", url]
    return subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout


def sequence(url):
    files = {f"shot.{1001 + number}.dpx": SMALL[number] for number in range(5)}
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name).write_bytes(data)
    [flow] = json.loads(command(url, "ingest", "in", "--rate", "24", "--verify", "--json"))["flows"]
    assert flow["frames"] == 5
    command(url, "export", flow["id"], "out")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == files


def movie(url):
    """Reads in.mp4, and writes whole.mp4, clip.mp4 and picture.png."""
    from framewell.media.export import export_media
    from framewell.media.ingest import ingest_media
    from framewell.media.pictures import save_picture

    with Client(url) as client:
        ingested = ingest_media(client, "in.mp4", verify=True)
        assert ingested.problems == []
        flow, video = ingested.flow, ingested.flow.tracks()[0]
        assert export_media(flow, "whole.mp4") == 90
        clip = flow.clip(TimeRange(video.timestamp_of(40), video.timestamp_of(70)))
        command(url, "export", clip.id, "clip.mp4")
        save_picture(flow.picture(video.timestamp_of(45)), "picture.png")


if __name__ == "__main__":
    tree, function, url = sys.argv[1:]
    assert Path(framewell.__file__).is_relative_to(tree), framewell.__file__
    {"frames": frames, "sequence": sequence, "movie": movie}[function](url)
