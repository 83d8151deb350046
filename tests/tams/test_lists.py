"""Filters, orders and pages of flows and sources."""

import pytest

from tests.api.remote import http
from tests.tams.client import DATA, MULTI, VIDEO, Tams, ids, multi, new_id, second, video


class Library:
    """Flows a to f, made in that order. They and their sources have a tag that no other test's have."""

    def __init__(self, tams):
        self.tams, self.mine = tams, {"tag.library": new_id()}
        small = {"frame_width": 640, "frame_height": 360, "vfr": True, "init_segments": True}
        a = video(label="pear", status="ingesting", tags={"shot.kind": "wide", "take": ["1", "2"]})
        b = video(label="Apple", tags={"shot.kind": "close", "take": "2"}, essence_parameters=small)
        c = video(
            label="apple pie", format=DATA, codec="text/plain", essence_parameters={}, tags={"take": ""}
        )
        d, e = video(id=f"f{new_id()[1:]}"), video(id=f"0{new_id()[1:]}", tags={"take": []})
        self.flows = {}
        for name, given in zip("abcdef", [a, b, c, d, e, multi(a, b, label="zebra")], strict=True):
            given["tags"] = given.get("tags", {}) | {"library": self.mine["tag.library"]}
            given["source_id"] = given["id"][0] + given["source_id"][1:]
            self.flows[name] = flow = tams.create(given)
            for tag, value in given["tags"].items():
                tams.put(f"{flow.source_path}/tags/{tag}", value)
        self.flows["a"].add(second(0))
        self.flows["b"].add(second(5), init_object_id=self.flows["b"].upload())
        for path in (self.flows["c"].path, self.flows["c"].source_path):
            tams.put(f"{path}/description", "changed last")

    def found(self, kind, query):
        names = {flow["id" if kind == "flows" else "source_id"]: name for name, flow in self.flows.items()}
        return "".join(names[id_] for id_ in self.tams.listed(f"/{kind}", **self.mine, **query))


@pytest.fixture(scope="module")
def library(tams_service, spec):
    return Library(Tams(tams_service, spec))


@pytest.mark.parametrize("kind", ["flows", "sources"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "fedcba"),
        ({"reverse_order": True}, "abcdef"),
        ({"sort_by": "label"}, "bcafed"),
        ({"sort_by": "label", "reverse_order": True}, "defacb"),
        ({"sort_by": "label", "format": VIDEO}, "baed"),
        ({"label": "Apple"}, "b"),
        ({"label": "apple"}, ""),
        ({"format": MULTI}, "f"),
        ({"tag.shot.kind": "wide,close"}, "ba"),
        ({"tag.shot.kind": "wid"}, ""),
        ({"tag.take": "1,2"}, "ba"),
        ({"tag.take": "2", "tag.shot.kind": "wide"}, "a"),
        ({"tag.take": ""}, "c"),
        ({"tag_exists.take": True}, "ecba"),
        ({"tag_exists.take": False}, "fd"),
        ({"collected_by_ids": ""}, "fedc"),
    ],
    ids=str,
)
def test_flows_and_sources_are_filtered_before_they_are_paged(library, kind, query, expected):
    assert library.found(kind, query) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"codec": "text/plain"}, "c"),
        ({"status": "ingesting"}, "a"),
        ({"frame_width": 640}, "b"),
        ({"frame_height": 1080}, "eda"),
        ({"init_segments": True}, "b"),
        ({"init_segments": False}, "fedca"),
        ({"timerange": "_"}, "fedcba"),
        ({"timerange": "()"}, "fedc"),
        ({"timerange": "[9:0_1:0)"}, "fedc"),
        ({"timerange": "[1:0_5:0)"}, ""),
        ({"timerange": "[1:0_5:0]"}, "b"),
        ({"timerange": "[0:0_"}, "ba"),
    ],
    ids=str,
)
def test_flows_have_filters_of_their_own(library, query, expected):
    assert library.found("flows", query) == expected


def test_the_latest_change_comes_first(library):
    assert library.found("flows", {"sort_by": "metadata_updated"}) == "cfedba"
    assert library.found("sources", {"sort_by": "updated"}).startswith("c")


def test_members_are_found_by_their_collection(library):
    whole = library.flows["f"]
    assert library.found("flows", {"collected_by_ids": f"{new_id()},{whole.id}"}) == "ba"
    assert library.found("sources", {"collected_by_ids": whole["source_id"]}) == "ba"
    assert library.found("flows", {"source_id": whole["source_id"]}) == "f"


def test_the_last_page_has_headers_and_no_link(tams, library):
    for path in ("/flows", "/sources"):
        _, last = tams.pages(path, limit=3, reverse_order=True, **library.mine)
        shown = [last.headers[f"x-paging-{name}"] for name in ("limit", "count", "reverse-order")]
        assert shown == ["3", "3", "true"]
        assert tams.pages(path, limit=10**30, **library.mine)[0].headers["x-paging-limit"] == "1000"


def test_a_long_list_is_whole_though_flows_go_while_it_is_read(tams):
    source_id, url = new_id(), f"{tams.service.url}/flows"
    made = [
        http().post(url, json={"source_id": source_id, "tags": {source_id: str(n % 2)}}).json()
        for n in range(140)
    ]
    first = http().get(url, params={"limit": 70, f"tag.{source_id}": "0,1"})
    tams.delete(f"/flows/{first.json()[-1]['id']}")
    rest = http().get(first.links["next"]["url"])
    assert ids(first.json() + rest.json()) == ids(reversed(made))
    assert "next" not in rest.links


def test_a_changed_flow_is_found_only_by_what_it_now_has(tams):
    old, new = new_id(), new_id()
    flow = tams.create(video(label=old, tags={old: old}))
    tams.put(flow.path, flow | {"label": new, "tags": {new: new}})
    for text, expected in ((old, []), (new, [flow.id])):
        for query in ({"label": text}, {f"tag.{text}": text}, {f"tag_exists.{text}": True}):
            assert tams.listed("/flows", **query) == expected


def test_a_page_key_carries_any_label(tams):
    source_id = new_id()
    made = [
        tams.create(video(source_id=source_id, label=text)) for text in ("", "a&b\n", "ü" * 900, "😀", "😀😀")
    ]
    assert tams.listed("/flows", source_id=source_id, sort_by="label") == ids(made)
