import pytest

from tests.api.remote import http
from tests.servers.process import wait_until
from tests.tams.client import fetched, multi, new_id, second, video
from tests.tams.leader import restart_without_leader


def test_a_segment_comes_back_as_it_was_given(flow):
    given = {"ts_offset": "-10:0", "last_duration": "0:40000000", "sample_offset": 0, "sample_count": 25}
    object_id = flow.add("[-1:0_0:0)", b"pictures", **given, key_frame_count=2)
    (segment,) = flow.segments(include_object_timerange=True)
    assert fetched(segment) == b"pictures"
    del segment["get_urls"]
    expected = {"object_id": object_id, "timerange": "[-1:0_0:0)", "key_frame_count": 2, **given}
    assert segment == expected | {"object_timerange": "[9:0_10:0)"}
    assert "object_timerange" not in flow.segments()[0]


def test_segments_are_ordered_and_found_by_their_exact_ends(flow):
    spans = ["[1:0_2:0)", "[2:0]", "[2:1_3:0]", "[4:0_4:0]"]
    for span in reversed(spans):
        flow.add(span)
    assert flow.timeranges() == flow.timeranges(timerange="_") == spans
    assert flow.timeranges(reverse_order=True) == spans[::-1]
    for asked, expected in {
        "[2:0]": spans[1:2],
        "_2:0)": spans[:1],
        "(2:0_": spans[2:],
        "[3:0_4:0)": spans[2:3],
        "(3:0_4:0)": [],
        "()": [],
        "[3:0_1:0]": [],
        f"[-{10**30}:0_{10**30}:0]": spans,
    }.items():
        assert flow.timeranges(timerange=asked) == expected, asked
    assert flow.extent() == "[1:0_4:0]"
    assert flow.extent(timerange="[1:5_2:5)") == "[1:0_3:0]"
    assert flow.extent(timerange="[9:0_") == "()"


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_of_segments_say_what_they_span(tams, flow, reverse):
    flow.fill(6)
    flow.add("[6:0_7:0]")
    pages = tams.pages(f"{flow.path}/segments", limit=3, timerange="[1:5_", reverse_order=reverse)
    assert [page.headers["x-paging-timerange"] for page in pages] == (
        ["[4:0_7:0]", "[1:0_4:0)"] if reverse else ["[1:0_4:0)", "[4:0_7:0]"]
    )
    only = flow.segments()[0]["object_id"]
    pages = tams.pages(f"{flow.path}/segments", limit=2, object_id=only, reverse_order=reverse)
    found = [segment["timerange"] for page in pages for segment in page.json()]
    assert found == sorted(map(second, range(6)), reverse=reverse)
    assert flow.segments(object_id="unheard of") == []


def test_an_unknown_flow_has_no_segments(tams):
    assert tams.get(f"/flows/{new_id()}/segments") == []


def test_a_list_that_partly_fails_names_its_failures(tams, flow):
    spans = [second(0), "[0:5_2:0)", second(2), "[4:0_3:0)", second(5)]
    posts = [{"object_id": flow.upload(), "timerange": span} for span in spans]
    posts[2]["object_id"] = "never allocated"
    failed = tams.post(f"{flow.path}/segments", posts, 200)["failed_segments"]
    assert [{name: each[name] for name in posts[0]} for each in failed] == posts[1:4]
    assert flow.timeranges() == [second(0), second(5)]
    tams.post(f"{flow.path}/segments", [])


def test_a_repeat_is_safe_and_any_other_overlap_is_refused(flow):
    first = flow.add(second(0), object_timerange="[0:0_5:0)")
    flow.register(first, second(0), object_timerange="[0:0_5:0)")
    before = flow.segments(presigned=False)
    flow.refuses("overlaps", flow.upload(), second(0))
    flow.refuses("overlaps", flow.upload(), "[-1:0_0:0]")
    flow.refuses("overlaps", first, "[0:0_2:0)")
    flow.refuses("ts_offset", first, second(0), ts_offset="-1:0")
    assert flow.segments(presigned=False) == before


@pytest.mark.parametrize(
    ("naming", "timerange", "fields"),
    [
        *(("timerange", text, {}) for text in ("_", "()", "", "[0:0_", "[1:0_1:0)", "[01:0_2:0)", "[1:0]\n")),
        ("timerange", f"[0:0_{10**10}:0)", {}),
        ("timerange", f"[0:0_{'9' * 5000}:0)", {}),
        ("timerange", "[-9000000000:0_9000000000:0)", {}),
        ("timerange", second(0), {"object_timerange": second(1)}),
        ("object_timerange", second(0), {"object_timerange": "_"}),
        ("ts_offset", second(0), {"ts_offset": f"{10**10}:0"}),
        ("ts_offset", second(9_000_000_000), {"ts_offset": "-9000000000:0"}),
        ("last_duration", second(0), {"last_duration": "-0:1"}),
        ("last_duration", second(0), {"last_duration": f"{'9' * 5000}:0"}),
        ("sample_count", second(0), {"sample_count": 1 << 64}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_impossible_time_is_refused_by_name(flow, naming, timerange, fields):
    flow.refuses(naming, flow.upload(), timerange, **fields)
    assert flow.segments() == []


def test_a_flow_with_no_container_holds_no_media(tams, flow):
    whole = tams.create(multi())
    tams.refuses(400, "POST", f"{whole.path}/storage", {}, "container")
    whole.refuses("container", flow.add(second(0)), second(0))


def test_a_delete_takes_whole_segments_and_the_flow_shrinks(tams, flow):
    objects, path = [flow.add(second(n)) for n in range(5)], f"{flow.path}/segments"
    for harmless in (
        {"timerange": "()"},
        {"timerange": "[3:0_1:0)"},
        {"object_id": "unheard of"},
        {"object_id": ""},
    ):
        tams.delete(path, **harmless)
    tams.delete(path, object_id=objects[0], timerange="[1:0_")
    assert flow.extent() == "[0:0_5:0)"
    tams.delete(path, timerange="(2:0_")
    assert flow.extent() == "[0:0_3:0)"
    tams.delete(path, object_id=objects[0])
    assert flow.timeranges() == [second(1), second(2)]
    tams.delete(path)
    assert flow.extent() == "()"


def long_delete(tams, count=1100):
    flow = tams.create(video())
    flow.fill(count)
    reply = tams.request("DELETE", f"{flow.path}/segments", query={"timerange": "[1:0_"})
    assert reply.status_code == 202
    return flow, reply


def ended(tams, reply):
    wait_until(lambda: http().get(reply.headers["location"]).json()["status"] != "started", "the delete")
    return tams.get(reply.headers["location"])


def test_a_long_delete_goes_on_as_a_request_that_outlives_its_instance(own_tams):
    tams = own_tams
    restart_without_leader(tams.service)
    (flow, reply), (locked, stopped), (gone, moot) = made = [long_delete(tams) for _ in range(3)]
    expected = {"flow_id": flow.id, "timerange_to_delete": "[1:0_", "delete_flow": False, "status": "started"}
    assert expected.items() <= tams.get(reply.headers["location"]).items()
    requests = [each.json()["id"] for _, each in made]
    assert tams.listed("/flow-delete-requests") == requests[::-1]
    assert tams.listed("/flow-delete-requests", sort_by="expiry", reverse_order=True) == requests

    flow.add(second(5000))
    tams.put(f"{locked.path}/read_only", True)
    tams.delete(gone.path)
    reborn = tams.create(gone)
    reborn.add(second(1050))
    tams.service.kill()
    tams.service.redis.flush()
    tams.service.start()

    assert {"status": "done", "timerange_remaining": "()"}.items() <= ended(tams, reply).items()
    assert flow.timeranges() == [second(0), second(5000)]
    assert ended(tams, stopped)["error"]["type"] == "ReadOnly"
    assert locked.extent(timerange="[1:0_") == "[1001:0_1100:0)"
    assert ended(tams, moot)["status"] == "done"
    assert reborn.timeranges() == [second(1050)]
