"""Reads that meet damage, with a mirror to answer from."""

import hashlib
import random
import subprocess
from pathlib import Path

import pytest

from framewell import Client, Damaged
from framewell_service.keys import object_key
from framewell_service.objects.mending import lease_key
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, refused
from tests.api.wire import Frame
from tests.cli.running import Command
from tests.copy.conftest import flip, spoil
from tests.copy.test_mirror import wait_for_mirror
from tests.damage.conftest import entry
from tests.js.conftest import built_sdk
from tests.js.node import run
from tests.servers import wait_until
from tests.store import raw

__all__ = ["built_sdk"]

HARMS = ("rot", "cut", "lose")
READ_IN_JS = """
import { createHash } from "node:crypto";
import { Client } from "./dist/index.js";
const [url, ...reads] = process.argv.slice(1);
for (const [id, transfer, how] of reads.map((read) => read.split(" "))) {
  const [flow, hash] = [await new Client(url, { transfer }).flow(id), createHash("sha256")];
  for await (const frame of how === "read" ? flow.read() : await flow.getMany([0n, 40_000_000n]))
    hash.update(frame.data);
  console.log(hash.digest("hex"));
}
"""


def key_of(flow):
    return object_key(flow.listing()[0]["object_id"])


def test_both_sdks_get_the_mirrors_bytes_and_the_object_is_mended(make_scene, target):
    scene = make_scene("s3", {"FRAMEWELL_CACHE_SIZE": 0}, args=["--mirror", target.url])
    small, large = [b"a" * 3000, b"b" * 3000], [random.Random(1).randbytes((4 << 20) + 1), b"b"]
    cases = [(harm, small, "direct", how) for harm in HARMS for how in ("read", "get")]
    cases += [("rot", small, "proxy", "read"), ("rot", large, "proxy", "read"), ("rot", large, "auto", "get")]
    flows = [
        scene.flow().write([Frame(n * TICK, data, TICK) for n, data in enumerate(case[1])]) for case in cases
    ]
    wait_for_mirror(scene)
    assert Command(scene.service.url).json("status")["mirror"]["lag_seconds"] < 60
    sound = {key: raw.read(scene.location, key) for key in map(key_of, flows)}

    def spoil_all():
        for flow, (harm, *_) in zip(flows, cases, strict=True):
            spoil(scene.location, key_of(flow), harm)

    def are_mended():
        return raw.names(scene.location) >= sound.keys() and all(
            raw.read(scene.location, key) == data for key, data in sound.items()
        )

    spoil_all()
    for flow, (_, frames, way, how) in zip(flows, cases, strict=True):
        with Client(scene.service.url, transfer=way) as client:
            one = client.flow(flow.id)
            read = one.read() if how == "read" else map(one.get, ("0:0", "0:40000000"))
            assert [bytes(frame.data) for frame in read] == frames
    wait_until(are_mended)

    spoil_all()
    reads = [f"{flow.id} {way} {how}" for flow, (_, _, way, how) in zip(flows, cases, strict=True)]
    hashes = run("node", "--input-type=module", "-e", READ_IN_JS, scene.service.url, *reads).split()
    assert hashes == [hashlib.sha256(b"".join(frames)).hexdigest() for _, frames, _, _ in cases]
    wait_until(are_mended)


def test_what_each_kind_of_damage_gets_over_http(make_scene, target, start_service, tmp_path):
    scene = make_scene(args=["--mirror", target.url])
    split, hopeless, locked, signed, late = (scene.flow().write(numbered(range(3))) for _ in range(5))
    stock = scene.flow()
    segment = {"object_id": stock.upload(b"no frame table")["object_id"], "timerange": "[0:0_1:0)"}
    ok(stock.post("/segments", segment), 201)
    movie, framewell = tmp_path / "in.mp4", Command(scene.service.url)
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=s=64x48:d=0.2", movie], check=True
    )
    video = RemoteFlow(scene.service, framewell.json("ingest", movie)["flows"][0]["id"])
    wait_for_mirror(scene)
    sound = {flow: raw.read(scene.location, key_of(flow)) for flow in (split, signed, stock, video)}

    # Each copy has lost another frame of one object.
    flip(scene.location, key_of(split), b"frame 0")
    flip(target, key_of(split), b"frame 2")
    assert split.read() == numbered(range(3))

    for location in (scene.location, target):
        flip(location, key_of(hopeless), b"frame 1")
    flip(scene.location, key_of(hopeless), b"frame 2")
    refused(hopeless.get(TICK), 500, "Damaged", "fails its CRC")
    assert ok(hopeless.get(2 * TICK)).content == b"frame 2"
    with Client(scene.service.url, transfer="direct") as client, pytest.raises(Damaged):
        client.flow(hopeless.id).get("0:40000000")

    # It cannot be mended just now.
    raw.write(scene.location, lease_key(locked.listing()[0]["object_id"]), b"")
    scene.lose(key_of(locked))
    assert locked.read() == numbered(range(3))
    assert key_of(locked) not in raw.names(scene.location)

    url = signed.listing(presigned="true")[0]["url"]
    scene.lose(key_of(signed), key_of(stock))
    assert ok(http().get(url)).content == sound[signed]
    assert ok(stock.get(0)).content == b"no frame table"

    # A movie's header is outside every frame.
    flip(scene.location, key_of(video), b"mvhd")
    with Client(scene.service.url) as client:
        assert client.flow(video.id).picture("0:0").width == 64
    wait_until(lambda: {flow: raw.read(scene.location, key_of(flow)) for flow in sound} == sound)

    # scrub works beside the service and its copier, and on one flow.
    raw.remove(target, newest := entry(late.listing()[0]["object_id"][:16], 2))
    raw.remove(target, key_of(late))
    assert "In the mirror, checked 3 frames" in scene.run(
        f"scrub --repair --mirror {target.url} --flow {late.id}"
    )
    assert {newest, key_of(late)} <= raw.names(target)

    start_service(target, args=["--promote"])
    scene.lose(key_of(late))
    refused(late.get(0), 500, "Damaged", "is missing")
    assert "has been promoted" in scene.service.log


def test_an_undo_takes_a_lost_object_from_the_mirror_and_waits_while_that_is_away(make_scene, target):
    scene = make_scene(args=["--mirror", target.url])
    flow = scene.recorded(2)
    key = key_of(flow)
    ok(flow.delete("_"), 204)
    wait_for_mirror(scene)
    scene.lose(key)

    disk = Path(target.url).rename(f"{target.url}-unmounted")
    refused(flow.request("POST", "/undo"), 503, naming="could not take it from the mirror")
    disk.rename(target.url)
    (undone,) = ok(flow.request("POST", "/undo")).json()["flows"]
    assert (undone["restored"], undone["lost"]) == (2, 0)
    assert key in raw.names(scene.location)
    assert flow.read() == numbered(range(2))


def test_a_client_that_reads_the_store_itself_has_the_service_mend_it(make_scene, target):
    scene, frames = make_scene(args=["--mirror", target.url]), [b"a" * 30_000, b"b" * 30_000]
    flows = [
        scene.flow().write([Frame(n * TICK, data, TICK) for n, data in enumerate(frames)]) for _ in HARMS
    ]
    wait_for_mirror(scene)
    sound = {key: raw.read(scene.location, key) for key in map(key_of, flows)}
    with Client(scene.service.url, store=scene.location.url) as client:
        for flow, harm in zip(flows, HARMS, strict=True):
            spoil(scene.location, key_of(flow), harm)
            assert [frame.data for frame in client.flow(flow.id).read()] == frames
    wait_until(lambda: {key: raw.read(scene.location, key) for key in sound} == sound, ignoring=OSError)
