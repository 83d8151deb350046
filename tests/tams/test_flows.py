"""Flows and sources, one at a time."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.tams.client import DATA, VIDEO, multi, new_id, second, video

AWKWARD = 'a.b/c d%2F?#&=+"<b>\\ ü 😀\n\0'


def each_method(*paths):
    return [f"{method} {path}" for path in paths for method in ("GET", "PUT", "DELETE")]


def test_put_creates_and_then_replaces(tams):
    given = video(label=AWKWARD, tags={"a": "b"}, generation=1 << 70, unheard_of={"kept": [1.5, None]})
    flow = tams.create(given)
    assert given.items() <= flow.items()
    assert tams.get(flow.path) == flow

    tams.put(flow.path, video(id=flow.id, source_id=flow["source_id"], description="second"))
    replaced = tams.get(flow.path)
    assert replaced.keys().isdisjoint({"label", "tags", "unheard_of"})
    assert replaced["created"] == flow["created"] < replaced["metadata_updated"]

    flow.add(second(0))
    tams.delete(flow.path)
    tams.refuses(404, "GET", flow.path)
    tams.refuses(404, "DELETE", flow.path)
    assert tams.create(given).segments() == []


def test_of_racing_puts_one_creates(tams):
    given = video()
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: tams.request("PUT", f"/flows/{given['id']}", given), range(6)))
    assert sorted(reply.status_code for reply in replies) == [201] + [204] * 5


def test_racing_changes_to_different_tags_all_count(tams, flow):
    for path in (flow.path, flow.source_path):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(tams.put, [f"{path}/tags/{n}" for n in range(8)], "x" * 8))
        assert len(tams.get(f"{path}/tags")) == 8
    assert len(tams.get("/flows", source_id=flow["source_id"])[0]["tags"]) == 8


def test_fields_that_the_service_manages_are_ignored(tams):
    dates = dict.fromkeys(["created", "metadata_updated", "segments_updated"], "2001-01-01T00:00:00Z")
    flow = tams.create(video(**dates, timerange=second(0), collected_by=[new_id()]))
    assert flow.keys().isdisjoint({"segments_updated", "timerange", "collected_by"})
    assert flow["created"] > "2002"
    assert flow.extent() == "()"
    flow.add(second(0))
    changed = tams.get(flow.path)
    assert changed.pop("segments_updated") > flow["created"]
    assert changed == flow


def test_the_version_changes_with_the_metadata(tams):
    flow = tams.create(video(metadata_version="from elsewhere"))
    tams.put(flow.path, flow)
    assert tams.get(flow.path)["metadata_version"] == "from elsewhere"
    tams.put(flow.path, flow | {"label": "one"})
    one = tams.get(flow.path)["metadata_version"]
    tams.put(f"{flow.path}/label", "two")
    assert len({"from elsewhere", one, tams.get(flow.path)["metadata_version"]}) == 3


def test_a_whole_number_may_have_a_decimal_point(tams):
    essence = {"frame_width": 16.0, "frame_height": 9.0, "frame_rate": {"numerator": 25.0}}
    flow = tams.create(video(essence_parameters=essence))
    tams.put(f"{flow.path}/avg_bit_rate", 5000.0)
    assert tams.get(flow.path)["essence_parameters"] == essence


def test_a_property_is_set_read_and_removed(tams, flow):
    texts = [(path, name) for path in (flow.path, flow.source_path) for name in ("label", "description")]
    cases = [(*place, [AWKWARD, ""]) for place in texts]
    cases += [(flow.path, name, [5000, 0]) for name in ("max_bit_rate", "avg_bit_rate")]
    for owner, name, values in cases:
        for value in values:
            tams.put(f"{owner}/{name}", value)
            assert tams.get(f"{owner}/{name}") == tams.get(owner)[name] == value
        for _ in range(2):
            tams.delete(f"{owner}/{name}")
        tams.refuses(404, "GET", f"{owner}/{name}", naming=name)
        assert name not in tams.get(owner)


def test_tags_may_be_empty_or_arrays_and_have_any_name(tams, flow):
    tags = {"empty": "", "none": [], "many": ["a", "a", ""], "with.dots": "x", AWKWARD: AWKWARD, "/": "x"}
    for owner in (flow.path, flow.source_path):
        assert tams.get(f"{owner}/tags") == {}
        paths = {name: f"{owner}/tags/{quote(name, safe='')}" for name in tags}
        for name, path in paths.items():
            tams.put(path, tags[name])
            assert tams.get(path) == tags[name]
        assert tams.get(f"{owner}/tags") == tams.get(owner)["tags"] == tags
        for path in paths.values():
            tams.delete(path)
            tams.refuses(404, "GET", path)
        assert tams.get(f"{owner}/tags") == {}


def test_a_read_only_flow_refuses_every_change(tams, flow):
    flow.add(second(0))
    segment = {"object_id": flow.upload(), "timerange": second(1)}
    assert tams.get(f"{flow.path}/read_only") is False
    tams.put(f"{flow.path}/read_only", True)
    locked = tams.get(flow.path)
    assert tams.get(f"{flow.path}/read_only") is locked["read_only"] is True
    bodies = {"": flow, "/label": "x", "/description": "x", "/tags/x": "x", "/flow_collection": []}
    for path, body in (bodies | {"/max_bit_rate": 1, "/avg_bit_rate": 1}).items():
        tams.refuses(403, "PUT", flow.path + path, body, "read-only")
        tams.refuses(403, "DELETE", flow.path + path)
    tams.refuses(403, "POST", f"{flow.path}/storage", {})
    tams.refuses(403, "POST", f"{flow.path}/segments", segment)
    tams.refuses(403, "POST", f"{flow.path}/segments", [segment])
    tams.refuses(403, "DELETE", f"{flow.path}/segments")
    assert tams.get(flow.path) == locked

    tams.put(f"{flow.path}/read_only", False)
    tams.post(f"{flow.path}/segments", segment)


def test_a_source_lasts_as_long_as_a_flow_names_it(tams):
    first = tams.create(video(label="camera"))
    proxy = tams.create(video(source_id=first["source_id"], label="proxy"))
    tams.delete(first.path)
    assert {"format": VIDEO, "label": "camera"}.items() <= tams.get(first.source_path).items()
    moved = new_id()
    tams.put(proxy.path, proxy | {"source_id": moved})
    tams.refuses(404, "GET", first.source_path)
    assert tams.get(f"/sources/{moved}")["label"] == "proxy"


def test_the_flows_of_a_source_share_its_format(tams, flow):
    data = video(source_id=flow["source_id"], format=DATA, essence_parameters={})
    tams.refuses(400, "PUT", f"/flows/{data['id']}", data, "format")
    tams.refuses(404, "GET", f"/flows/{data['id']}")
    tams.put(flow.path, data | {"id": flow.id})
    assert tams.get(flow.source_path)["format"] == DATA


def test_a_collection_shows_on_its_members_and_their_sources(tams, flow):
    later = video()
    whole = tams.create(multi())
    collection = [
        {"id": later["id"], "container_mapping": {"track_index": 1}},
        {"id": flow.id, "role": "main"},
    ]
    tams.put(f"{whole.path}/flow_collection", collection)
    assert tams.get(f"{whole.path}/flow_collection") == collection
    assert tams.get(flow.path)["collected_by"] == [whole.id]
    assert tams.get(flow.source_path)["collected_by"] == [whole["source_id"]]

    later = tams.create(later)
    assert later["collected_by"] == [whole.id]
    members = [{"id": later["source_id"]}, {"id": flow["source_id"], "role": "main"}]
    assert tams.get(whole.source_path)["source_collection"] == members
    tams.delete(later.path)
    assert tams.get(whole.source_path)["source_collection"] == members[1:]

    tams.delete(f"{whole.path}/flow_collection")
    assert tams.get(f"{whole.path}/flow_collection") == []
    assert "collected_by" not in tams.get(flow.path) | tams.get(flow.source_path)
    assert "source_collection" not in tams.get(whole.source_path)


def test_deleting_a_collection_frees_its_members(tams, flow):
    tams.delete(tams.create(multi(flow)).path)
    assert "collected_by" not in tams.get(flow.path) | tams.get(flow.source_path)


@pytest.mark.parametrize("unknown", ["7a1b0c5e-1111-4222-8333-444455556666", "nonsense", "%00", "%ff"])
def test_an_unknown_or_malformed_id_is_404(tams, spec, unknown):
    for operation in spec.operations:
        method, path = operation.split()
        creates = operation in ("PUT /flows/{flowId}", "POST /service/profiles/{profileId}")
        is_list = path.endswith("/segments") and method == "GET"
        if "{" not in path or method == "HEAD" or ((creates or is_list) and len(unknown) == 36):
            continue
        path = "/".join(unknown if part.startswith("{") else part for part in path.split("/"))
        body = (spec.example_requests(operation) or [None])[0]
        query = {"label": "copy"} if operation.startswith("DELETE /objects") else {}
        tams.refuses(404, method, path, body, **query)
