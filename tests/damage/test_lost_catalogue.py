"""The catalogue's log, or another of the service's own, is lost in whole or in part."""

import contextlib
import uuid

import pytest

from framewell_service.timeline.flows import write_document
from tests.api.remote import RemoteFlow, http, numbered, ok, put_part, refused
from tests.damage.conftest import entry, takes_more
from tests.servers import wait_until

LATER = -7200


def add_webhook(scene):
    webhook = {"url": "http://127.0.0.1:9/", "events": ["sources/deleted"], "status": "disabled"}
    return ok(http().post(f"{scene.service.url}/service/webhooks", json=webhook), 201).json()["id"]


def leave_unfinished(scene, document):
    """A creation that died before it reached the catalogue."""

    async def create(services):
        async def change(rows):
            write_document(rows, document, None, False)

        await services.tables.create(uuid.uuid4().hex[:16]).commit(change)

    scene.offline(create)


def is_out_of_use(scene):
    wait_until(lambda: scene.get("/flows").status_code == 500)
    refused(scene.get("/flows"), 500, "Damaged", "catalogue")
    refused(http().post(f"{scene.service.url}/flows", json={}), 500, "Damaged")
    assert scene.get("/readyz").status_code != 200


@pytest.mark.parametrize(
    ("kind", "workers", "forgotten"),
    [("folder", 1, True), ("folder", 2, False), ("s3", 1, True), ("rados", 1, True)],
)
def test_lost_catalogue_is_rebuilt_from_the_flows_logs(make_scene, kind, workers, forgotten):
    scene = make_scene(kind, workers=workers)
    camera, origin, clip = scene.recorded(3, label="camera"), scene.recorded(2), scene.flow()
    multi = RemoteFlow.create(
        scene.service, format="urn:x-nmos:format:multi", flow_collection=[{"id": camera.id, "role": "video"}]
    )
    ok(clip.post("/references", {"flow_id": origin.id, "timerange": "_"}), 201)
    shared = clip.listing()[0]["object_id"]
    ok(origin.request("DELETE"), 204)
    flows, sources = ok(scene.get("/flows")).json(), ok(scene.get("/sources")).json()
    with scene.unwitnessed() if forgotten else contextlib.nullcontext():
        scene.lose_log("catalogue")
    is_out_of_use(scene)

    said = scene.run("scrub --repair")
    assert ok(scene.get("/flows")).json() == flows
    assert {source["id"] for source in ok(scene.get("/sources")).json()} == {s["id"] for s in sources}
    assert ok(camera.request("GET")).json()["collected_by"] == [multi.id]
    assert ok(scene.get(f"/objects/{shared}")).json()["referenced_by_flows"] == [clip.id]
    ok(origin.request("GET"), 404)
    if forgotten:
        assert ("webhooks, profiles" in said, "gc is held" in said) == (True, True)
        scene.run("gc --grace 0", 1)
    scene.run("gc --confirm-repair")
    scene.collect(LATER)
    takes_more(clip, range(2))
    takes_more(scene.flow(), [])


def test_what_is_still_readable_of_the_catalogue_is_kept(scene):
    early, first = add_webhook(scene), scene.recorded(1)
    source = f"/sources/{ok(first.request('GET')).json()['source_id']}"
    ok(http().put(f"{scene.service.url}{source}/label", json="edited"), 204)
    add_webhook(scene)
    second, late = scene.recorded(1), add_webhook(scene)
    with scene.unwitnessed():
        scene.lose(entry("catalogue", 4), entry("catalogue", 5))
    is_out_of_use(scene)
    assert "Rebuilt with 2 flows" in scene.run("scrub --repair")
    assert scene.flow_ids() == {first.id, second.id}
    assert {webhook["id"] for webhook in ok(scene.get("/service/webhooks")).json()} == {early, late}
    assert ok(scene.get(source)).json()["label"] == "edited"


def test_flow_that_the_catalogue_lacks_shows_that_its_last_entry_is_lost(scene):
    first, second = scene.recorded(1), scene.recorded(1)
    with scene.unwitnessed():
        scene.lose(lost := entry("catalogue", 2))
    assert lost in scene.run("scrub", 1)
    is_out_of_use(scene)
    scene.run("scrub --repair")
    assert scene.flow_ids() == {first.id, second.id}


def test_of_several_logs_with_one_id_the_right_one_wins(scene):
    kept, reborn, gone = scene.recorded(2), scene.recorded(1), scene.recorded(1)
    documents = {flow: ok(flow.request("GET")).json() for flow in (kept, reborn, gone)}
    leave_unfinished(scene, documents[kept] | {"created": "2099-01-01T00:00:00.000000Z"})
    leave_unfinished(scene, documents[gone])
    ok(gone.request("DELETE"), 204)
    ok(reborn.request("DELETE"), 204)
    RemoteFlow.create(scene.service, id=reborn.id, rate="25")
    scene.run("scrub")
    with scene.unwitnessed():
        scene.lose_log("catalogue")
    scene.run("scrub --repair")
    assert scene.flow_ids() == {kept.id, reborn.id}
    takes_more(kept, range(2))
    takes_more(reborn, [])


def test_flow_that_was_made_again_after_its_row_was_lost_keeps_both_recordings(scene):
    old = scene.recorded(1), scene.recorded(2, label="old")
    with scene.unwitnessed():
        scene.lose(entry("catalogue", 2))
    new = RemoteFlow.create(scene.service, id=old[1].id, rate="25").write(numbered([7]))
    assert "Two logs have this id" in scene.run("scrub --repair")
    (renamed,) = ok(scene.get("/flows?label=old")).json()
    takes_more(RemoteFlow(scene.service, renamed["id"]), range(2))
    takes_more(new, [7])


def test_log_that_no_longer_says_which_flow_it_is_waits_for_a_backup(scene):
    flow, sound = scene.recorded(2), scene.recorded(1)
    with scene.unwitnessed():
        scene.lose_log("catalogue")
        put_back = scene.lose(entry(flow.log, 1))
    assert f"framewell rollback {flow.log}" in scene.run("scrub --repair", 1)
    assert scene.flow_ids() == {sound.id}
    put_back()
    scene.run("scrub --repair")
    takes_more(flow, range(2))


def test_ids_that_clients_chose_are_worked_out_again(scene):
    flow = RemoteFlow.create(scene.service, container="video/mp2t")
    for number in range(3):
        (made,) = ok(flow.post("/storage", {"object_ids": [f"take-{number}"]}), 201).json()["media_objects"]
        part = {"url": made["put_url"]["url"], "offset": 0, "size": 5, "headers": {}}
        assert put_part(part, b"media").is_success
        segment = {"object_id": f"take-{number}", "timerange": f"[{number}:0_{number + 1}:0)"}
        ok(flow.post("/segments", segment), 201)
    with scene.unwitnessed():
        scene.lose(entry("objects", 2))
    refused(scene.get("/objects/take-0"), 500, "Damaged")
    assert "URLs that clients added" in scene.run("scrub --repair")
    for number in range(3):
        assert ok(scene.get(f"/objects/take-{number}")).json()["referenced_by_flows"] == [flow.id]


def test_deliveries_log_is_rebuilt_from_what_is_left(scene):
    async def write(services):
        async def change(rows):
            rows.put(b"run/" + uuid.uuid4().hex[:16].encode(), b"1")

        for _ in range(3):
            await services.tables.open("deliveries").commit(change)

    scene.offline(write)
    scene.garble(garbled := entry("deliveries", 2))
    assert garbled in scene.run("scrub", 1)
    assert "gc is held" not in scene.run("scrub --repair")
    scene.offline(write)
    scene.run("scrub")
