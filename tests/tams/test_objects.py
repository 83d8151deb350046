"""Allocation, reuse, initialisation objects and instances."""

import pytest

from tests.api.remote import http
from tests.tams.client import Tams, fetched, new_id, object_path, second, video


@pytest.fixture
def other(tams):
    return tams.create(video())


@pytest.fixture
def archive(new_receiver, tams):
    """An entry for `get_urls`, whose server must never hear from the service."""
    receiver = new_receiver(tams, status="disabled")
    yield {"url": receiver.url, "label": "archive"}
    assert receiver.attempts == []


def test_allocation_gives_signed_urls_unless_asked_not_to(tams, flow):
    path = f"{flow.path}/storage"
    allocated = tams.post(path)["media_objects"]
    assert len({each["object_id"] for each in allocated}) == 100
    assert (allocated[0]["presigned"], allocated[0]["put_url"]["content-type"]) == (True, "video/mp2t")
    assert len(tams.post(path, {"limit": 10**9})["media_objects"]) == 1000
    assert tams.post(path, {"object_ids": []})["media_objects"] == []

    backend = tams.get("/service/storage-backends")[0]["id"]
    flow.register(flow.upload(b"plain", limit=1, presigned=False, storage_id=backend), second(0))
    assert fetched(flow.segments()[0]) == b"plain"
    tams.refuses(400, "POST", path, {"storage_id": new_id()}, "storage_id")
    tams.refuses(400, "POST", path, {"limit": 1, "object_ids": ["a"]}, "object_ids")
    tams.refuses(400, "POST", path, {"content_type": "video/mp4\n"}, "content_type")


def test_a_fresh_object_must_be_uploaded_and_belongs_to_its_flow(tams, flow, other):
    (absent,) = tams.post(f"{flow.path}/storage", {"limit": 1})["media_objects"]
    flow.refuses("not been uploaded", absent["object_id"], second(0))
    for fresh in (flow.upload(), flow.upload(object_ids=[new_id()])):
        tams.refuses(404, "GET", object_path(fresh))
        tams.refuses(404, "POST", f"{object_path(fresh)}/instances", {"url": "x:y", "label": "z"})
        other.refuses(fresh, fresh, second(0))
        other.refuses(fresh, fresh, second(0), get_urls=[{"url": "x:y", "label": "z"}])


def test_an_object_lives_until_its_last_reference_goes(tams, flow, other):
    shared = flow.add("[100:0_110:0)", b"shared", ts_offset="90:0", key_frame_count=5)
    other.register(shared, "[0:0_2:0)", ts_offset="-18:0")
    found = tams.get(object_path(shared))
    assert found["referenced_by_flows"] == sorted([flow.id, other.id])
    assert (found["first_referenced_by_flow"], found["timerange"]) == (flow.id, "[10:0_20:0)")
    assert other.segments()[0]["key_frame_count"] == 5

    tams.delete(flow.path)
    found = tams.get(object_path(shared))
    assert (found["referenced_by_flows"], fetched(found)) == ([other.id], b"shared")
    third = tams.create(video())
    third.register(shared, second(10))
    for each in (other, third):
        tams.delete(f"{each.path}/segments")
    tams.refuses(404, "GET", object_path(shared))
    other.refuses(shared, shared, second(10))


def test_reuse_stays_inside_the_object_and_changes_nothing_of_it(flow, other):
    shared = flow.add("[10:0_20:0)", key_frame_count=5)
    other.refuses("timerange", shared, "[10:0_20:0]")
    other.refuses("ts_offset", shared, second(10), ts_offset="0:1")
    other.refuses("key_frame_count", shared, second(10), key_frame_count=4)
    other.refuses("object_timerange", shared, second(10), object_timerange=second(10))
    other.refuses("init_object_id", shared, second(10), init_object_id=other.upload())
    assert other.segments() == []
    other.register(shared, second(10), key_frame_count=5, object_timerange="[10:0_20:0)")


def test_an_object_s_flows_are_filtered_and_paged(tams, flow):
    shared = flow.add(second(0))
    users = sorted((tams.create(video(tags={"use": "edit"})) for _ in range(3)), key=lambda user: user.id)
    for user in users:
        user.register(shared, second(0))
    pages = tams.pages(object_path(shared), limit=2, **{"flow_tag.use": "edit,play"})
    assert [page.json()["referenced_by_flows"] for page in pages] == [
        [users[0].id, users[1].id],
        [users[2].id],
    ]
    assert tams.get(object_path(shared), **{"flow_tag_exists.use": False})["referenced_by_flows"] == [flow.id]


@pytest.mark.parametrize("ending", ["/a/b.ts", "/instances", "/../%2F ü?#\n\0"])
def test_a_client_may_choose_any_id_once(tams, flow, other, ending):
    chosen, spare = new_id() + ending, new_id()
    assert flow.upload(b"chosen", object_ids=[chosen]) == chosen
    tams.refuses(400, "POST", f"{other.path}/storage", {"object_ids": [spare, chosen]}, "object_ids")
    other.upload(object_ids=[spare])
    flow.register(chosen, second(0))
    other.register(chosen, second(0))
    (segment,) = other.segments(object_id=chosen)
    found = tams.get(object_path(chosen))
    assert (segment["object_id"], found["id"], fetched(found)) == (chosen, chosen, b"chosen")
    tams.post(f"{object_path(chosen)}/instances", {"url": "x:y", "label": "z"})


def test_ids_from_another_framewell_can_be_kept_in_a_copy(tams, flow, service, spec):
    origin = Tams(service, spec).create(video())
    copied, linked = origin.add(second(0)), origin.add(second(1))
    flow.register(flow.upload(b"copy", object_ids=[copied]), second(0))
    flow.register(
        linked, second(1), get_urls=[{"url": origin.segments()[1]["get_urls"][0]["url"], "label": "a"}]
    )
    assert [(each["object_id"], fetched(each)) for each in flow.segments()] == [
        (copied, b"copy"),
        (linked, b"media"),
    ]
    assert tams.get(object_path(copied))["referenced_by_flows"] == [flow.id]
    tams.refuses(400, "POST", f"{flow.path}/storage", {"object_ids": [flow.upload()]}, "object_ids")


@pytest.mark.parametrize("chosen", [False, True])
def test_an_initialisation_object_goes_with_its_media(tams, flow, other, chosen):
    init = flow.upload(
        b"init", content_type="video/mp4", **({"object_ids": [new_id()]} if chosen else {"limit": 1})
    )
    posts = [{"object_id": flow.upload(), "timerange": second(n), "init_object_id": init} for n in range(2)]
    tams.post(f"{flow.path}/segments", posts)
    media = flow.add(second(2), init_object_id=init)
    assert [(s["init_object"]["object_id"], fetched(s["init_object"])) for s in flow.segments()] == [
        (init, b"init")
    ] * 3
    assert flow.segments(accept_get_urls="")[0]["init_object"]["get_urls"] == []
    assert flow.segments(object_id=init) == []
    assert "timerange" not in tams.get(object_path(init))

    flow.refuses("object_id", init, second(3))
    flow.refuses("init_object_id", flow.upload(), second(3), init_object_id=media)
    flow.refuses("unheard of", flow.upload(), second(3), init_object_id="unheard of")
    other.register(media, second(2))
    tams.delete(flow.path)
    assert tams.get(object_path(init))["referenced_by_flows"] == [other.id]
    found = tams.get(object_path(media))["init_object"]
    assert (found["id"], fetched(found)) == (init, b"init")
    tams.delete(f"{other.path}/segments")
    tams.refuses(404, "GET", object_path(init))


def test_urls_are_chosen_by_every_filter(tams, flow, archive):
    object_id = flow.add(second(0), get_urls=[archive])
    backend = tams.get("/service/storage-backends")[0]
    signed, plain, theirs = (backend["label"], True), (backend["label"], False), ("archive", False)
    for query, expected in [
        ({}, [signed, plain, theirs]),
        ({"accept_get_urls": ""}, []),
        ({"accept_get_urls": "archive,tape"}, [theirs]),
        ({"accept_storage_ids": ""}, [signed, plain, theirs]),
        ({"accept_storage_ids": f"{new_id()},{backend['id']}"}, [signed, plain]),
        ({"accept_storage_ids": new_id()}, []),
        ({"presigned": True}, [signed]),
        ({"presigned": False}, [plain, theirs]),
        ({"presigned": False, "accept_get_urls": backend["label"]}, [plain]),
        ({"storage_backend_tag.store_product": "folder"}, [signed, plain]),
        ({"storage_backend_tag_exists.store_product": False}, [theirs]),
    ]:
        for holder in (flow.segments(**query)[0], tams.get(object_path(object_id), **query)):
            assert [(url["label"], url.get("presigned", False)) for url in holder["get_urls"]] == expected, (
                query
            )
            assert all(url.keys() <= {"url", "label", "presigned"} for url in holder["get_urls"])
    ours, _, added = flow.segments(verbose_storage=True)[0]["get_urls"]
    assert (ours["storage_id"], ours["store_type"]) == (backend["id"], "http_object_store")
    assert added == archive | {"controlled": False}


def test_instances_are_added_and_removed_for_every_flow(tams, flow, other, archive):
    shared = other.register(flow.add(second(0)), second(0))
    path, backend = f"{object_path(shared)}/instances", tams.get("/service/storage-backends")[0]
    for instance in (archive, archive, {"storage_id": backend["id"]}):
        tams.post(path, instance)
    assert other.segments()[0]["get_urls"][2:] == [archive]
    tams.refuses(400, "POST", path, archive | {"url": "x:another"}, "label")
    tams.refuses(400, "POST", path, archive | {"label": backend["label"]}, "label")
    tams.refuses(400, "POST", path, {"storage_id": new_id()}, "storage_id")
    tams.refuses(400, "DELETE", path, naming="label")
    tams.refuses(400, "DELETE", path, storage_id=backend["id"])
    tams.delete(path, label="archive")
    tams.refuses(404, "DELETE", path, label="archive")
    assert fetched(other.segments()[0]) == b"media"


def test_an_object_held_elsewhere_is_listed_and_never_fetched(tams, flow, other, archive):
    held = flow.register(new_id(), second(0), get_urls=[archive])
    other.register(held, second(0))
    assert other.segments()[0]["get_urls"] == tams.get(object_path(held))["get_urls"] == [archive]
    backend = tams.get("/service/storage-backends")[0]["id"]
    tams.refuses(400, "POST", f"{object_path(held)}/instances", {"storage_id": backend})
    tams.refuses(400, "DELETE", f"{object_path(held)}/instances", naming="only instance", label="archive")
    frame = http().get(f"{tams.service.url}{flow.path}/frames/0:0")
    assert 400 <= frame.status_code < 500
    assert "get_urls" in frame.json()["summary"]


def test_an_id_from_elsewhere_is_free_after_a_refusal_or_a_delete(tams, flow, other, archive):
    held = new_id()
    other.refuses("timerange", held, "_", get_urls=[archive])
    other.refuses("label", held, second(0), get_urls=[archive, archive])
    other.add(second(0))
    other.refuses("overlaps", held, second(0), get_urls=[archive])
    flow.register(held, second(0), get_urls=[archive])
    tams.delete(f"{flow.path}/segments")
    moved = archive | {"url": archive["url"] + "/moved"}
    flow.register(held, second(7), get_urls=[moved])
    assert tams.get(object_path(held))["get_urls"] == [moved]


def test_a_refused_segment_adds_no_url(flow, archive):
    for object_id in (flow.add("[0:0_2:0)"), flow.upload()):
        flow.refuses("overlaps", object_id, second(1), get_urls=[archive])
    flow.register(object_id, second(5))
    assert [segment["get_urls"] for segment in flow.segments(accept_get_urls="archive")] == [[], []]


def test_a_list_that_gives_one_label_two_urls_fails_only_the_second(tams, flow):
    segment = {"object_id": new_id(), "object_timerange": "[0:0_2:0)"}
    posts = [
        segment | {"timerange": second(n), "get_urls": [{"url": f"x:{n}", "label": "a"}]} for n in range(2)
    ]
    (failed,) = tams.post(f"{flow.path}/segments", posts, 200)["failed_segments"]
    assert (failed["timerange"], flow.timeranges()) == (second(1), [second(0)])
