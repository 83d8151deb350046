"""What stock TAMS clients rely on, beyond the schemas."""

import re

import pytest

from framewell import Client, Conflict
from framewell_service.dates import date_time
from tests.api.remote import RemoteFlow, http, ok
from tests.cli.running import Command
from tests.tams.client import new_id, object_path, second, video


def with_init_segments(tams, value):
    document = video()
    document["essence_parameters"]["init_segments"] = value
    return tams.create(document)


def test_a_segment_that_contradicts_init_segments_is_refused_on_every_route(tams, flow):
    needing, refusing = with_init_segments(tams, True), with_init_segments(tams, False)
    plain, fragment = flow.add(second(0)), needing.add(second(0), init_object_id=needing.upload())
    needing.refuses("init_segments", needing.upload(), second(1))
    needing.refuses("init_segments", plain, second(1), ts_offset="1:0")
    refusing.refuses("init_segments", refusing.upload(), second(0), init_object_id=refusing.upload())
    refusing.refuses("init_segments", fragment, second(0))
    frames = RemoteFlow(tams.service, needing.id)
    for reply in (
        frames.put(10**10, b"frame"),
        frames.post("/references", {"flow_id": flow.id, "ts_offset": "5:0"}),
    ):
        assert "init_segments" in ok(reply, 400).json()["summary"]
    needing.register(fragment, second(1), ts_offset="1:0")  # It brings its initialisation object along.
    assert (needing.timeranges(), refusing.timeranges()) == ([second(0), second(1)], [])


def test_a_page_key_of_another_form_is_refused_by_every_list(tams, flow):
    shared = flow.add(second(0))
    tams.create(video())
    by_label = tams.request("GET", "/flows", query={"limit": 1, "sort_by": "label"}).headers[
        "x-paging-nextkey"
    ]
    by_date = tams.request("GET", "/flows", query={"limit": 1}).headers["x-paging-nextkey"]
    paths = [
        "/flows",
        "/sources",
        "/flow-delete-requests",
        "/deleted-flows",
        "/snapshots",
        object_path(shared),
    ]
    paths += [f"/service/{name}" for name in ("profiles", "webhooks", "storage-backends")]
    paths += [f"{flow.path}/segments", f"{flow.path}/frames"]
    for path in paths:
        for page in ("nonsense", "", "17", by_date[:-1], by_label + "0"):
            reply = http().get(tams.service.url + path, params={"page": page})
            assert (reply.status_code, "page" in reply.json()["summary"]) == (400, True), (path, page)
    tams.refuses(400, "GET", "/flows", naming="page", page=by_date, sort_by="label")


def test_a_source_takes_its_first_flow_s_tags_once(tams):
    tags = {"shot": "wide", "take": ["1", new_id()]}
    first = tams.create(video(tags=tags | {"framewell_rate": "25"}))
    tams.create(video(source_id=first["source_id"], tags={"shot": "proxy"}))
    tams.put(f"{first.path}/tags/later", "yes")
    assert tams.get(f"{first.source_path}/tags") == tags
    assert tams.listed("/sources", **{"tag.take": tags["take"][1]}) == [first["source_id"]]


def test_dates_have_one_form_even_on_a_whole_second(tams, flow):
    assert date_time(86400) == "1970-01-02T00:00:00.000000Z"
    flow.add(second(0))
    dates = [tams.get(flow.path)[name] for name in ("created", "metadata_updated", "segments_updated")]
    dates += [tams.get(flow.source_path)[name] for name in ("created", "updated")]
    assert all(re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{6}Z", date) for date in dates)


@pytest.fixture
def partly_elsewhere(flow):
    flow.add(second(0), b"first")
    flow.register(held := f"archive/{new_id()}", second(1), get_urls=[{"url": "x:y", "label": "tape"}])
    flow.add(second(2), b"last")
    return flow, held


@pytest.mark.parametrize(("transfer", "decodable"), [("direct", False), ("proxy", False), ("auto", True)])
def test_a_read_delivers_the_rest_and_then_names_what_is_elsewhere(
    tams, partly_elsewhere, transfer, decodable
):
    stock, held = partly_elsewhere
    with Client(tams.service.url, transfer=transfer) as client:
        flow, delivered = client.flow(stock.id), []
        assert [(info.elsewhere, info.object_id == held) for info in flow.frames()] == [
            (False, False),
            (True, True),
            (False, False),
        ]
        with pytest.raises(Conflict, match=f"{held}', at 1:0,"):
            delivered.extend(bytes(frame.data) for frame in flow.read(decodable=decodable))
        assert delivered == [b"first", b"last"]
        with pytest.raises(Conflict, match=held):
            flow.get("1:0")


def test_ls_names_what_is_elsewhere(tams, partly_elsewhere):
    stock, held = partly_elsewhere
    framewell = Command(tams.service.url)
    assert [held in line for line in framewell("ls", stock.id).stdout.splitlines()[1:]] == [
        False,
        True,
        False,
    ]
    listed = framewell.json("ls", stock.id)
    assert [(one["size"], one.get("elsewhere")) for one in listed] == [(5, None), (None, held), (4, None)]


def test_a_client_that_does_not_know_of_elsewhere_cannot_take_it_for_an_empty_frame(tams, partly_elsewhere):
    stock, _ = partly_elsewhere
    _, absent, _ = ok(RemoteFlow(tams.service, stock.id).request("GET", "/frames?presigned=true")).json()
    assert http().get(absent["url"], headers={"range": f"bytes=0-{absent['size'] - 1}"}).status_code == 416
