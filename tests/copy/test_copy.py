import asyncio
import dataclasses
import json
import os
import tarfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from framewell_service.app import preflight
from framewell_service.errors import CannotStart
from framewell_service.keys import ROOT_KEY, object_key, parts_of
from framewell_service.maintenance.gc_hold import HOLD_KEY, hold_gc
from framewell_service.settings import Settings
from framewell_service.store import observed
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, refused
from tests.cli.running import Command
from tests.compatibility import answers as compatibility
from tests.copy.conftest import clip, contents, copy, flip, frames_in, framewell, keys
from tests.damage.conftest import SMALL_TAILS, entry
from tests.history.test_undo import undo
from tests.servers import MinIO, StoreLocation
from tests.servers.relay import Relay
from tests.servers.s3 import ACCESS_KEY, SECRET_KEY
from tests.store import raw

LARGE = bytes(range(256)) * (9 << 12)


def stock_segment(flow, data, second=0):
    """Stored as a stock TAMS client does, with no checksum. Returns the object's key."""
    made = ok(flow.post("/storage", {"limit": 1}), 201).json()["media_objects"][0]
    put = made["put_url"]
    ok(http().put(put["url"], content=data, headers={"content-type": put["content-type"]}))
    segment = {"object_id": made["object_id"], "timerange": f"[{second}:0_{second + 1}:0)"}
    ok(flow.post("/segments", segment), 201)
    return object_key(made["object_id"])


def key_of(flow, index):
    return object_key(flow.listing()[index]["object_id"])


@pytest.mark.parametrize(("start", "end"), [("folder", "s3"), ("s3", "rados"), ("rados", "folder")])
def test_a_copy_reads_as_its_source_does(make_scene, new_store, start_service, monkeypatch, start, end):
    scene, target = make_scene(start, SMALL_TAILS), new_store(end)
    for name, value in target.env.items():
        monkeypatch.setenv(name, value)
    flow, stock = scene.recorded(14), scene.flow(container="video/mp2t")
    ok(flow.put(20 * TICK, LARGE), 201)
    stock_segment(stock, b"no checksum")
    clipped = clip(scene.flow(), flow)

    assert "Copied 16 objects" in framewell("copy", scene.location.url, target.url)
    assert "Copied 0 objects (0 bytes) and 0 log entries" in framewell("copy", scene.location.url, target.url)
    # The two share a Redis, and the copy is behind.
    flow.write(numbered([30]))
    served = start_service(target, scene.redis)
    assert flow.via(served).read() == clipped.via(served).read() == flow.read()[:-1]
    assert ok(stock.via(served).get(0)).content == b"no checksum"
    framewell("scrub", "--store", target.url)
    copy(scene.location, target)
    assert flow.via(served).read() == flow.read()


def test_a_copy_has_the_roots_pages_and_hints_that_make_it_cheap_to_open(paged, target):
    flow = paged.recorded(21)
    paged.offline(lambda services: services.tables.open(flow.log).fold(is_idle=True))
    copy(paged.location, target)

    def of_flow(location):
        return {key for key in keys(location, "log", "root", "page", "hint") if flow.log in key}

    # A fold that lost a race leaves pages that no root names.
    assert {parts_of(key)[0] for key in of_flow(target) ^ of_flow(paged.location)} <= {"page"}
    framewell("scrub", "--store", target.url)
    assert any(parts_of(key)[0] == "page" for key in of_flow(target))

    def cost_of_opening(location):
        before = observed._requests.total()
        paged.settings = paged.settings.model_copy(update={"store": location.url})
        paged.offline(lambda services: services.tables.open(flow.log).view())
        return observed._requests.total() - before

    assert cost_of_opening(target) <= cost_of_opening(paged.location)


def test_copying_nothing_new_costs_the_same_at_any_length(scene, target):
    flow, costs = scene.flow(), []
    for numbers in (range(4), range(4, 45)):
        for frame in numbered(numbers):
            flow.write([frame])
        copy(scene.location, target)
        before = observed._requests.total()
        assert copy(scene.location, target)[0].entries == 0
        costs.append(observed._requests.total() - before)
    assert costs[1] <= 1.1 * costs[0]


def test_a_bucket_is_not_asked_about_each_new_object_nor_given_one_twice(scene, minio, monkeypatch):
    target = minio.new_store()
    with closing(Relay(minio.url)) as relay:
        for name, value in (target.env | {"AWS_ENDPOINT_URL": relay.url}).items():
            monkeypatch.setenv(name, value)

        def objects_met_by(method):
            return sum(line.startswith(method) and b".object." in line for line in relay.requests)

        flow = scene.recorded(20)
        assert copy(scene.location, target)[0].objects == 20
        assert objects_met_by(b"HEAD") <= 8

        # After a run of new objects come some that the target has, and one of those the source has lost.
        for frame in numbered(range(20, 30)):
            flow.write([frame])
        ok(flow.delete("[0:0_0:800000000)"), 204)
        ok(undo(flow))
        scene.lose(key_of(flow, 0))
        tally, faults = copy(scene.location, target)
        assert (tally.objects, faults) == (10, [])
        assert frames_in(target, flow) == numbered(range(30))


def test_a_store_of_format_1_is_copied_and_left_as_it_was(tmp_path, target, start_service):
    folder = Path(compatibility.__file__).parent
    with tarfile.open(folder / "v1.tar.gz") as tar:
        tar.extractall(tmp_path)
    source = StoreLocation(str(tmp_path / "store"))
    before = contents(source)
    assert copy(source, target)[1] == []
    assert contents(source) == before
    assert keys(target, "checkpoint") and keys(target, "snapshot")
    framewell("scrub", "--store", target.url)

    said = json.loads((folder / "v1.json").read_text())
    assert compatibility.answers(start_service(target)) == said
    assert compatibility.answers(start_service(target, args=["--promote"])) == said


def test_two_s3_servers_with_one_bucket_name_are_told_apart(make_scene, start_service, tmp_path, monkeypatch):
    scene = make_scene("s3")
    flow, url = scene.recorded(2), scene.location.url
    with MinIO() as other:
        twin = dataclasses.replace(other.new_store(), url=url)
        other.client().create_bucket(Bucket=url.split("/")[2])
        (tmp_path / "config").write_text(
            f"[profile far]\nendpoint_url = {other.url}\n"
            f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
        )
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        assert "(near)" in framewell("copy", url, f"{url}?profile=near", status=1)
        framewell("copy", url, f"{url}?profile=far")
        assert keys(twin, "object") == {key_of(flow, 0), key_of(flow, 1)}

        # With the same URL and the same Redis, each keeps its own history.
        there = flow.via(start_service(twin, scene.redis, args=["--promote"]))
        flow.write(numbered([2]))
        assert there.write(numbered([3])).read() == numbered([0, 1, 3])
        assert flow.read() == numbered([0, 1, 2])
        assert len(scene.redis.client.keys("framewell:store:*")) == 2

        # A clone by another tool has its source's id too.
        there.service.kill()
        raw.write(twin, ROOT_KEY, raw.read(scene.location, ROOT_KEY))
        with (
            pytest.raises(CannotStart, match="is a clone with the same id"),
            patch.dict(os.environ, twin.env),
        ):
            asyncio.run(preflight(Settings(store=url, redis=scene.redis.url)))


def test_what_can_be_undone_in_the_source_can_be_in_the_copy(paged, target, start_service):
    cut, gone = paged.recorded(9, label="cut"), paged.recorded(9, label="gone")
    again = paged.recorded(1)
    paged.gc(-3600)
    ok(cut.delete("[0:0_0:200000000)"), 204)
    ok(gone.request("DELETE"), 204)
    paged.gc(3600)
    assert copy(paged.location, target)[1] == []

    served = start_service(target)
    there = Command(served.url)
    assert "gone" in there("ls", "--deleted").output
    assert len(there.json("history", "cut")) == 1
    assert "is a copy" in there.fails("undo", "gone")
    # A service on the copy follows an id to its next log.
    assert again.via(served).read() == numbered([0])
    ok(again.request("DELETE"), 204)
    Command(paged.service.url)("undo", again.id)
    copy(paged.location, target)
    assert again.via(served).read() == numbered([0])

    promoted = start_service(target, args=["--promote"])
    for flow, label in ((cut, "cut"), (gone, "gone")):
        Command(promoted.url)("undo", label)
        assert flow.via(promoted).read() == numbered(range(9))


def test_a_wrong_target_is_refused_and_left_alone(scene, new_store, tmp_path):
    scene.recorded(1)
    other, promoted = new_store(), new_store()
    asyncio.run(preflight(Settings(store=other.url)))
    copy(scene.location, promoted)
    asyncio.run(preflight(Settings(store=promoted.url, promote=True)))
    for place, refusal in [(other, "holds another store"), (promoted, "has been promoted")]:
        before = contents(place)
        assert refusal in framewell("copy", scene.location.url, place.url, status=1)
        assert contents(place) == before
    assert "the same store" in framewell(
        "copy", scene.location.url, f"file://{scene.location.url}/", status=1
    )
    assert "no store" in framewell("copy", tmp_path / "typo", tmp_path / "new", status=1)
    assert not (tmp_path / "new").exists()
    with pytest.raises(CannotStart, match="is not a copy"):
        asyncio.run(preflight(Settings(store=other.url, promote=True)))


@pytest.mark.parametrize("damage", ["garble", "lose"])
def test_a_damaged_object_is_named_and_left_out_until_it_is_mended(scene, target, damage):
    flow = scene.recorded(3)
    bad = key_of(flow, 1)
    sound = raw.read(scene.location, bad)
    if damage == "lose":
        scene.lose(bad)
    else:
        flip(scene.location, bad, b"frame 1")
    for _ in range(2):
        said = framewell("copy", scene.location.url, target.url, status=1)
        assert f"flow {flow.id}: The object {bad}" in said
        assert keys(target, "object") == {key_of(flow, 0), key_of(flow, 2)}
    raw.write(scene.location, bad, sound)
    assert copy(scene.location, target)[1] == []
    assert frames_in(target, flow) == numbered(range(3))


def test_an_object_with_only_a_frame_table_is_checked_by_its_frames(scene, target):
    flow = scene.flow(container="video/mp2t")
    segment = flow.segment_of(numbered(range(3)))
    ok(flow.post("/segments", segment | {"timerange": "[0:0_0:120000000)"}), 201)
    scene.garble(bad := object_key(segment["object_id"]))
    assert f"{bad} fails its CRC" in copy(scene.location, target)[1][0]
    assert not keys(target, "object")


def test_the_first_copy_of_an_object_with_no_checksum_records_one(scene, target, new_store):
    key = stock_segment(scene.flow(container="video/mp2t"), b"no checksum")
    copy(scene.location, target)
    raw.write(target, key, b"no checksun")
    assert key in framewell("scrub", "--store", target.url, status=1)
    assert f"{key} fails its CRC" in copy(target, new_store())[1][0]


def test_etags_are_checked_only_in_the_store_that_gave_them(make_scene, new_store, start_service):
    scene, target = make_scene("s3"), new_store("s3")
    flow = scene.flow(container="video/mp2t")
    # The copy goes up in parts, and so gets another ETag.
    stock_segment(flow, LARGE)
    replaced = stock_segment(flow, b"first", 1)
    raw.write(scene.location, replaced, b"other")
    (fault,) = copy(scene.location, target)[1]
    assert f"{replaced} has been replaced" in fault

    flow = flow.via(start_service(target, args=["--promote"]))
    assert ok(flow.get(0)).content == LARGE
    raw.write(target, stock_segment(flow, b"first", 2), b"other")
    refused(flow.get(2 * 10**9), 500, "Damaged")


def test_a_damaged_flow_is_named_and_not_passed_on(scene, target):
    damaged, sound = scene.recorded(4), scene.recorded(2)
    put_back = scene.lose(lost := entry(damaged.log, 4))
    for _ in range(2):
        (fault,) = copy(scene.location, target)[1]
        assert f"flow {damaged.id}: {lost} is missing" in fault
        # This records the damage in the source.
        scene.run("scrub", status=1)
    framewell("scrub", "--store", target.url)
    assert frames_in(target, damaged) == frames_in(target, sound) == numbered(range(2))

    put_back()
    scene.run("scrub --repair")
    assert copy(scene.location, target)[1] == []
    assert frames_in(target, damaged) == numbered(range(4))


def test_a_lost_entry_that_a_root_holds_costs_the_copy_no_frames(paged, target):
    flow = paged.recorded(10)
    paged.lose(lost := entry(flow.log, 3))
    assert lost in copy(paged.location, target)[1][0]
    assert frames_in(target, flow) == numbered(range(10))


def test_entries_that_only_the_copy_still_has_survive_a_second_history(scene, target):
    flow = scene.recorded(3)
    copy(scene.location, target)
    scene.lose(entry(flow.log, 4))
    assert "The source has lost" in copy(scene.location, target)[1][0]

    scene.forget()
    for frame in numbered(range(10, 16)):
        flow.write([frame])
    scene.gc(-3600)
    assert "The source has lost" in copy(scene.location, target)[1][0]
    assert frames_in(target, flow) == numbered(range(3))


def test_what_gc_has_reclaimed_is_deleted_but_a_loss_is_not(paged, target):
    flow, gone = paged.recorded(9), paged.recorded(2)
    copy(paged.location, target)
    lost, removed = key_of(flow, 5), {key_of(flow, 0), key_of(gone, 0), key_of(gone, 1)}
    before = keys(target, "object")
    ok(flow.delete("[0:0_0:40000000)"), 204)
    ok(gone.request("DELETE"), 204)
    # These are in their grace period, so their absence is a loss too.
    paged.lose(lost, *removed)
    paged.gc(3600)
    assert copy(paged.location, target)[0].deleted == 0

    paged.gc(-3600)
    tally, _ = copy(paged.location, target)
    assert keys(target, "object") == before - removed
    assert tally.deleted == 3
    assert entry(flow.log, 2) not in keys(target) and entry(gone.log, 2) not in keys(target)
    assert frames_in(target, flow) == numbered(range(1, 9))
    framewell("scrub", "--store", target.url)


@pytest.mark.parametrize("kept", [(), ("root",)])
def test_an_emptied_source_deletes_nothing(scene, target, kept):
    scene.recorded(3)
    scene.gc(0)
    copy(scene.location, target)
    scene.service.kill()
    before = keys(target, "object", "log")
    scene.lose(*(key for key in keys(scene.location) if tuple(parts_of(key)) != kept))
    framewell("copy", scene.location.url, target.url, status=1)
    assert keys(target, "object", "log") >= before


def test_a_new_or_outrun_target_starts_from_a_root(paged, target, new_store, start_service):
    flow = paged.recorded(2)
    copy(paged.location, target)
    served = start_service(target)
    assert flow.via(served).read() == numbered(range(2))
    for frame in numbered(range(2, 20)):
        flow.write([frame])
    ok(flow.delete("[0:0_0:200000000)"), 204)
    paged.gc(-3600)
    assert entry(flow.log, 5) not in keys(paged.location)
    flow.write(numbered([20]))

    for place in (target, new := new_store()):
        assert copy(paged.location, place)[1] == []
        assert keys(place, "object") == keys(paged.location, "object")
        framewell("scrub", "--store", place.url)
    assert flow.via(served).read() == frames_in(new, flow) == numbered(range(5, 21))


def test_a_hold_on_gc_is_copied(scene, target):
    scene.on_store(lambda store: hold_gc(store, "A flow was rolled back."))
    copy(scene.location, target)
    assert b"rolled back" in raw.read(target, HOLD_KEY)


def test_a_copy_is_served_read_only_until_it_is_promoted(scene, target, start_service):
    flow = scene.recorded(2)
    retained = scene.recorded(1, tags={"segment_retention_offset": "1:0"})
    copy(scene.location, target)
    before = contents(target)
    served = start_service(target, env={"FRAMEWELL_UPKEEP_INTERVAL": 0.1, "FRAMEWELL_TAIL_IDLE": 0.1})
    assert "read-only until --promote" in served.log
    there = flow.via(served)
    assert there.read() == numbered(range(2))
    ok(there.post("/frames/lookup", {"timestamps": ["0:0"]}))
    for reply in (
        there.put(10 * TICK, b"new"),
        there.post("/uploads", {"size": 5}),
        there.delete("_"),
        http().post(f"{served.url}/flows", json={}),
    ):
        refused(reply, 403, "ReadOnly", "--promote")
    for command in (["gc", "--grace", "0"], ["scrub", "--repair"], ["rollback", "--all"]):
        assert "is a copy" in framewell(*command, "--store", target.url, status=1)
    # Damage that a reader finds is not recorded there either.
    raw.remove(target, lost := entry(retained.log, 1))
    refused(retained.via(served).get(0), 500, "Damaged")
    raw.write(target, lost, before[lost])
    assert served.stop() == 0
    assert contents(target) == before

    asyncio.run(preflight(Settings(store=target.url, promote=True)))
    there = flow.via(start_service(target))
    assert there.write(numbered([2])).read() == numbered(range(3))
    assert RemoteFlow.create(there.service).read() == []
