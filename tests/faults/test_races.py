"""The races that have cost other systems data, each forced by holding a request to the store.

Those with `gc` are in test_gc_races.py.
"""

import time
from pathlib import Path

import httpx
import pytest

from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, put_part, refused, tabled
from tests.faults.deployment import FLOOR_PERIOD
from tests.faults.sabotage import LOG_ENTRY, READS

CATALOGUE_ENTRY = r"\.log\.catalogue\."


def listed(flow):
    """What the catalogue says of the flow."""
    flows = ok(http().get(f"{flow.service.url}/flows", params={"limit": 1000})).json()
    return next((each for each in flows if each["id"] == flow.id), None)


def set_read_only(flow):
    return flow.request("PUT", "/read_only", json=True)


# Redis looks healthy but is behind the log.

ANSWERS = {
    "new frame": lambda flow: flow.get(TICK).content == b"frame 1",
    "deleted frame": lambda flow: flow.get(0).status_code == 404,
    "head": lambda flow: flow.request("HEAD", "/frames/0:0").status_code == 404,
    "list": lambda flow: len(flow.listing()) == 2,
    "lookup": lambda flow: flow.post("/frames/lookup", {"timestamps": ["0:0"]}).json() == [None],
    "stream": lambda flow: flow.read() == numbered([1, 2]),
    "summary": lambda flow: flow.summary()["frames"] == 2,
    "no repeat": lambda flow: flow.put(0, b"frame 0").status_code == 201,
    "conflict": lambda flow: flow.put(TICK, b"rival").status_code == 409,
    "delete": lambda flow: flow.delete("[0:40000000_").is_success and flow.read() == [],
}


@pytest.mark.parametrize("is_current", ANSWERS.values(), ids=ANSWERS)
def test_answer_is_current_though_redis_is_behind(deployment, one, other, is_current):
    assert one.write(numbered([0])).read() == other.read()
    with deployment.redis_missing():
        ok(one.write(numbered([1, 2])).delete("_0:40000000)"), 204)
    assert is_current(other)


def test_new_flow_is_found_though_redis_is_behind(deployment, one, other):
    with deployment.redis_missing():
        new = RemoteFlow.create(one.service).via(other.service)
    ok(new.request("GET"))


def test_probe_is_not_shared_with_a_request_that_came_after_it(deployment, one, other, meanwhile):
    ok(other.get(0), 404)
    with other.service.sabotage.applying("hold_reply", ["stat"], LOG_ENTRY, times=1) as probe:
        early = meanwhile(other.get, 0)
        probe.wait()
        with deployment.redis_missing():
            ok(one.put(0, b"frame 0"), 201)
        assert meanwhile(other.get, 0).result(30).content == b"frame 0"
    ok(early.result(), 404)


def test_repeat_of_a_frame_deleted_behind_redis_is_written_again(deployment, one, other, meanwhile):
    """Redis falls behind after the request's first look at it, so only the commit's own probe can tell."""
    one.write(numbered([0]))
    with other.service.sabotage.applying("hold_reply", ["put_body"]) as upload:
        repeat = meanwhile(other.put, 0, b"frame 0")
        upload.wait()
        with deployment.redis_missing():
            ok(one.delete("_"), 204)
    ok(repeat.result(), 201)
    assert one.read() == numbered([0])


def test_puts_soon_stop_storing_objects_while_redis_is_down(deployment, one):
    ok(one.put(0, b"frame 0"), 201)
    deployment.redis.kill()
    try:
        time.sleep(FLOOR_PERIOD / 2)
        with one.service.sabotage.applying("watch", ["put_body"], r"\.object\.") as stored:
            refused(one.put(TICK, b"frame 1"), 503, "Unavailable", "Redis")
    finally:
        deployment.redis.start()
    assert stored.keys == []


def test_frame_is_visible_though_its_writer_died_before_telling_redis(one, other):
    with other.follow() as following:
        with (
            one.service.sabotage.applying("die_after", ["create"], LOG_ENTRY),
            pytest.raises(httpx.HTTPError),
        ):
            one.put(0, b"frame 0")
        assert following.take(1) == numbered([0])
    ok(other.put(0, b"frame 0"), 200)


# A conditional put times out, answers 409, or gets 412 from its own earlier try.


@pytest.mark.parametrize(
    "mishap", ["fail", "lose_reply", "land_late", "conflict_with_nobody", "conflict_with_itself"]
)
def test_unclear_conditional_put_commits_once(deployment, one, other, mishap):
    before = deployment.keys(".log.")
    with one.service.sabotage.applying(mishap, ["create"], LOG_ENTRY, times=2, seconds=0.02) as puts:
        ok(one.put(0, b"frame 0"), 201)
    assert deployment.keys(".log.") - before == {puts.wait()}
    assert other.read() == numbered([0])


@pytest.mark.parametrize(("time", "status"), [(0, 409), (TICK, 201)])
def test_writer_whose_slot_was_taken_validates_again(one, other, meanwhile, time, status):
    with one.service.sabotage.applying("hold_request", ["create"], LOG_ENTRY) as puts:
        slow = meanwhile(one.put, time, b"slow")
        puts.wait()
        ok(other.put(0, b"quick"), 201)
    ok(slow.result(), status)
    assert [frame.data for frame in one.read()] == [b"quick", b"slow"][: 1 + (status == 201)]


def test_commit_of_unknown_fate_keeps_its_object_and_a_retry_is_safe(one, other):
    sabotage = one.service.sabotage
    with sabotage.applying("lose_reply", ["create"], LOG_ENTRY), sabotage.applying("fail", ["get"], r"\.2$"):
        refused(one.put(0, b"frame 0"), 503)
    assert other.read() == numbered([0])
    ok(one.put(0, b"frame 0"), 200)


@pytest.mark.parametrize(
    ("size", "operation"), [(10, "put_body"), (5 << 20, "put_part"), (5 << 20, "finish"), (10, "create")]
)
def test_full_store_answers_507_and_leaves_no_frame(deployment, one, size, operation):
    one.write(numbered([0]))
    with one.service.sabotage.applying("full", [operation]):
        refused(one.put(TICK, bytes(size)), 507, "StoreFull", "no room")
        assert one.read() == numbered([0])

    async def unfinished(store):
        return [upload async for upload in store.list_unfinished()]

    assert deployment.with_store(unfinished) == []
    ok(one.put(TICK, bytes(size)), 201)


# A write races with the flow's deletion or read_only; a deleted id is created again.


@pytest.mark.parametrize("held", ["put_body", "create"])
def test_write_loses_to_read_only(one, other, meanwhile, held):
    with one.service.sabotage.applying("hold_request", [held]) as requests:
        write = meanwhile(one.put, 0, b"late")
        requests.wait()
        ok(set_read_only(other), 204)
    refused(write.result(), 403, "ReadOnly")
    assert one.read() == []


@pytest.mark.parametrize("held", ["put_body", "create"])
def test_write_to_a_deleted_flow_does_not_reach_its_successor(one, other, meanwhile, held):
    with one.write(numbered([0])).follow() as following:
        cursor = following.cursor
    with one.service.sabotage.applying("hold_request", [held]) as requests:
        write = meanwhile(one.put, TICK, b"late")
        requests.wait()
        ok(other.request("DELETE"), 204)
        RemoteFlow.create(other.service, id=one.id, rate="25").write(numbered([5]))
    refused(write.result(), 404, "FlowNotFound")
    assert one.read() == other.read() == numbered([5])
    refused(one.request("GET", "/stream", params={"follow": True, "cursor": cursor}), 400, naming="deleted")


@pytest.mark.parametrize("finder", ["GET", "POST", "PUT"])
def test_half_done_delete_is_completed_by_whoever_finds_it(one, other, finder):
    document = ok(one.write(numbered([0])).request("GET")).json()
    with one.service.sabotage.applying("fail", ["create"], CATALOGUE_ENTRY):
        refused(one.request("DELETE"), 503)
    if finder == "GET":
        ok(other.request("GET"), 404)
        assert listed(other) is None
        return
    if finder == "POST":
        RemoteFlow.create(other.service, id=one.id)
    else:
        ok(other.request("PUT", json=document), 201)
    assert one.read() == []


def test_half_done_read_only_is_completed_by_whoever_finds_it(one, other):
    with one.service.sabotage.applying("fail", ["create"], CATALOGUE_ENTRY):
        refused(set_read_only(one), 503)
    refused(other.put(0, b"x"), 403, "ReadOnly")
    assert ok(other.request("GET")).json()["read_only"] is True
    assert listed(other)["read_only"] is True


# A signed PUT URL is used again after registration.


def test_upload_url_cannot_replace_a_registered_object(any_service):
    flow = RemoteFlow.create(any_service, rate="25")
    data, table = tabled(numbered([0]))
    upload = flow.upload(data)
    ok(flow.post("/segments", {"object_id": upload["object_id"], "frames": table}), 201)
    ok(put_part(upload["parts"][0], data.upper()), 412)
    assert flow.read() == numbered([0])


def test_object_replaced_through_a_stock_tams_url_fails_to_read(s3_service):
    flow = RemoteFlow.create(s3_service, container="video/mp2t")
    (allocated,) = ok(flow.post("/storage", {"limit": 1}), 201).json()["media_objects"]

    def upload(data):
        ok(http().put(allocated["put_url"]["url"], content=data, headers={"content-type": "video/mp2t"}))

    upload(b"first take")
    ok(flow.post("/segments", {"object_id": allocated["object_id"], "timerange": "[0:0_1:0)"}), 201)
    upload(b"other take")
    refused(flow.get(0), 500, "Damaged", "replaced")


# GET /objects/{id} after Redis is lost would mean replaying every flow.


def test_objects_users_are_found_without_reading_other_flows(deployment, one, other):
    def log_of(flow):
        return flow.listing()[0]["object_id"].split("-")[0]

    clip, bystander = (RemoteFlow.create(one.service, rate="25").write(numbered([9])) for _ in range(2))
    ok(clip.post("/references", {"flow_id": one.write(numbered([0])).id}), 201)
    object_id, owner, unrelated = one.listing()[0]["object_id"], log_of(one), log_of(bystander)
    deployment.redis.flush()
    with other.service.sabotage.applying("watch", READS, LOG_ENTRY) as reads:
        found = ok(http().get(f"{other.service.url}/objects/{object_id}")).json()
    assert sorted(found["referenced_by_flows"]) == sorted([one.id, clip.id])
    logs = {key.split(".")[2] for key in reads.keys}
    assert owner in logs
    assert unrelated not in logs


# Frame 6 commits before frame 5.


def test_follower_gets_a_frame_that_commits_after_a_later_one(one, other, meanwhile):
    with other.follow(timerange="_") as following:
        with one.service.sabotage.applying("hold_request", ["put_body"]) as upload:
            fifth = meanwhile(one.stream, wire.encode(numbered([5])))
            upload.wait()
            other.write(numbered([6]))
            assert following.take(1) == numbered([6])
            after_sixth = following.cursor
        ok(fifth.result())
        assert following.take(1) == numbered([5])
    with one.follow(timerange="_", cursor=after_sixth) as resumed:
        assert resumed.take(1) == numbered([5])


# A read meets the flow's deletion; the store is restored under a Redis that remembers more.


def test_read_overtaken_by_the_flows_deletion_ends_in_an_error(one, other, meanwhile):
    frames = numbered(range(600))
    segment = one.segment_of(frames)
    ok(one.post("/segments", segment | {"timerange": wire.span(0, TICK)}), 201)
    extents = [wire.span(frame.time, frame.time + TICK) for frame in frames[1:]]
    ok(one.post("/segments", [{"object_id": segment["object_id"], "timerange": t} for t in extents]), 201)
    with one.service.sabotage.applying("hold_reply", ["get"], r"\.object\.") as fetch:
        reading = meanwhile(one.request, "GET", "/stream")
        fetch.wait()
        ok(other.request("DELETE"), 204)
    *read, (kind, error) = wire.records([reading.result().content])
    assert len(read) < len(frames)
    assert kind == wire.ERROR
    assert error["type"] == "FlowNotFound"


def test_store_put_back_behind_redis_is_damage_and_takes_no_write(deployment, one, other):
    one.write(numbered([0]))
    backup = deployment.keys("")
    one.write(numbered([1])).write(numbered([2]))
    for instance in deployment.instances:
        instance.kill()
    for key in deployment.keys("") - backup:
        Path(deployment.store.url, key).unlink()
    for instance in deployment.instances:
        instance.start()
    refused(other.put(TICK, b"new"), 500, "Damaged", "is missing")
    deployment.redis.flush()
    refused(one.get(0), 500, "Damaged", "is missing")
