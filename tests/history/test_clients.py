"""History, undo and clips of the past, in Python and on the command line."""

import asyncio
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from framewell import AsyncClient, Client, FlowNotFound, Timestamp
from framewell.model.moments import parse_moment
from tests.sdk.test_editing import multi


def held(flow):
    return [[bytes(frame.data) for frame in track.read()] for track in flow.tracks()]


@pytest.fixture
def flow(client):
    flow = multi(client, 0)
    flow.update(label=str(uuid.uuid4())[:8])
    return flow


def test_rm_is_undone_by_label_with_every_track(framewell, flow):
    whole = held(flow)
    assert "Would remove 5 frames" in framewell("rm", flow.label, "--timerange", "_1:0)", "--dry-run").stdout
    assert framewell("rm", flow.label, "--all", "--dry-run").stdout.count("Would remove flow") == 3
    assert held(flow) == whole
    assert (
        f"undo {flow.id}` can put that back until"
        in framewell("rm", flow.label, "--timerange", "_1:0)").stdout
    )
    cut = held(flow)
    assert "until" in framewell("rm", flow.label, "--all").stdout
    assert flow.id in framewell("ls", "--deleted", "--label", flow.label).stdout
    listed = framewell.json("history", flow.label)
    assert [(one["kind"], one["frames"], len(one["flow_ids"])) for one in listed] == [
        ("flow", 7, 3),
        ("frames", 7, 2),
    ]
    assert listed[0]["id"] in framewell("history", flow.label).stdout

    assert framewell("undo", flow.label).stdout.count("Brought back flow") == 3
    assert (held(flow), framewell.json("ls", "--deleted", "--label", flow.label)) == (cut, [])
    assert "Put back 5 frames" in framewell("undo", flow.label).stdout
    assert held(flow) == whole
    assert "no removal to undo" in framewell.fails("undo", flow.label)
    assert "ls --deleted" in framewell.fails("undo", "no such label")


def test_a_label_that_has_passed_to_a_new_flow_still_finds_the_deleted_one(framewell, client, flow):
    whole, before = held(flow), datetime.now(UTC).isoformat()
    flow.delete("_1:0)")
    framewell("rm", flow.label, "--all")
    client.create_flow(label=flow.label)
    assert [one["kind"] for one in framewell.json("history", flow.label)] == ["flow", "frames"]
    assert held(client.flow(framewell.json("clip", flow.label, "_", "--as-of", before)["id"])) == whole
    assert f"Brought back flow {flow.id}" in framewell("undo", flow.label).stdout
    framewell("undo", flow.label)
    assert held(flow) == whole


def test_tracks_that_were_destroyed_one_by_one_return_with_their_multi_flow(client, flow):
    whole = held(flow)
    for one in [*flow.tracks(), flow]:
        one.destroy()
    (deleted,) = client.deleted_flows(id=flow.id)
    assert deleted.undo().restored == 14
    assert held(flow) == whole


def test_an_undo_whose_reply_is_lost_takes_one_removal(relay, client):
    flow = Client(relay.url).flow(multi(client, 0).tracks()[0].id)
    flow.delete("_1:0)")
    flow.delete("[1:0_")
    relay.cut("POST /flows/")
    assert flow.undo().restored == flow.frame_count() == 5
    assert [one.undone for one in flow.history()] == [True, False]


def test_a_clip_shows_the_flow_as_it_was_even_once_deleted(framewell, client, flow):
    whole, then = held(flow), datetime.now(UTC)
    flow.delete("_")
    flow.tracks()[0].put("0:0", b"new")
    assert held(flow.clip(as_of=then)) == whole
    assert held(flow.clip(as_of=Timestamp.now())) == [[b"new"], []]
    framewell("rm", flow.label, "--all")
    made = framewell.json("clip", flow.label, "[1:0_", "--as-of", then.isoformat())
    assert held(client.flow(made["id"])) == [whole[0][5:], whole[1][2:]]
    flow.undo()
    assert held(flow.clip(as_of=then)) == whole
    assert "existed" in framewell.fails("clip", flow.id, "_", "--as-of", "-7d")
    assert "time ago" in framewell.fails("clip", flow.id, "_", "--as-of", "soon")
    with pytest.raises(ValueError, match="no zone"):
        flow.clip(as_of=then.replace(tzinfo=None))
    with pytest.raises(FlowNotFound):
        flow.clip(as_of=then - timedelta(hours=1))


def test_the_async_client_undoes_too(service, flow):
    async def run():
        async with AsyncClient(service.url) as client:
            await (await client.flow(flow.id)).destroy()
            (deleted,) = await client.deleted_flows(label=flow.label)
            (removal,) = await deleted.history()
            assert removal.undo_until - removal.time == pytest.approx(
                timedelta(days=1), abs=timedelta(seconds=1)
            )
            return await deleted.undo(removal.id)

    assert [(one.id, one.revived) for one in asyncio.run(run()).flows] == [(flow.id, True)]


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("-30s", "2026-10-25T01:09:30"),
        ("-1.5h", "2026-10-24T23:40:00"),
        ("2026-07-01T12:00:00", "2026-07-01T10:00:00"),
        ("2026-07-01T12:00:00Z", "2026-07-01T12:00:00"),
        ("9:15", "2026-10-24T07:15:00"),
        ("02:05:00", "2026-10-25T01:05:00"),
        ("02:30:00", "2026-10-25T00:30:00"),
    ],
)
def test_times_are_read_in_the_local_zone_on_the_night_that_its_clocks_go_back(text, utc):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = parse_moment(text, datetime(2026, 10, 25, 1, 10, tzinfo=UTC))
    time.tzset()
    assert found == datetime.fromisoformat(f"{utc}Z")
