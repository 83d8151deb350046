"""What a multi flow passes on to its tracks, and how it does without one."""

import pytest

from framewell import BadRequest, Conflict, ReadOnly
from tests.sdk.frames import contents, payloads
from tests.sdk.test_editing import multi

RETENTION, AGES = "segment_retention_offset", "9999999999:0"


def counts(flow):
    return [track.frame_count() for track in flow.tracks()]


def retention(flow):
    return [track.tags.get(RETENTION) for track in flow.tracks()]


def test_locking_reaches_the_tracks_at_any_depth(client):
    inner = multi(client, 0)
    outer = client.create_flow(format="multi", flow_collection=[{"id": inner.id, "role": "all"}])
    inner.update(flow_collection=[*inner.metadata["flow_collection"], {"id": outer.id, "role": "loop"}])
    outer.update(read_only=True)
    for track in inner.tracks()[:2]:
        with pytest.raises(ReadOnly):
            track.put("9:0", b"late")
    outer.update(read_only=False)
    inner.tracks()[0].put("9:0", b"late")


def test_status_reaches_the_tracks(client):
    flow = multi(client, 0)
    flow.update(status="closed_complete")
    assert [track.metadata["status"] for track in flow.tracks()] == 2 * ["closed_complete"]


def test_a_delete_reaches_every_track_or_none(client):
    flow = multi(client, 0)
    flow.tracks()[1].update(read_only=True)
    with pytest.raises(ReadOnly):
        flow.delete("[1:0_")
    assert counts(flow) == [10, 4]
    flow.update(read_only=False)
    flow.delete("[1:0_")
    assert counts(flow) == [5, 2]


def test_retention_is_set_on_the_tracks_and_removed_from_them(client):
    flow = multi(client, 0)
    flow.set_tag(RETENTION, AGES)
    assert retention(flow) == [AGES, AGES]
    flow.delete_tag(RETENTION)
    assert retention(flow) == [None, None]
    flow.update(tags={RETENTION: AGES})
    assert retention(flow) == [AGES, AGES]
    flow.update(tags={})
    assert retention(flow) == [None, None]


def test_a_track_gets_retention_when_it_joins_and_may_then_have_its_own(client, flow):
    members = multi(client, 0).metadata["flow_collection"]
    whole = client.create_flow(format="multi", flow_collection=members, tags={RETENTION: AGES})
    whole.tracks()[0].delete_tag(RETENTION)
    whole.update(flow_collection=[*members, {"id": flow.id, "role": "late"}])
    assert retention(whole) == [None, AGES, AGES]


def test_retention_that_is_refused_changes_no_track(client):
    flow = multi(client, 0)
    with pytest.raises(BadRequest):
        flow.set_tag(RETENTION, "a week")
    with pytest.raises(Conflict):
        client.create_flow(
            id=flow.id,
            format="multi",
            flow_collection=flow.metadata["flow_collection"],
            tags={RETENTION: AGES},
        )
    flow.tracks()[1].update(read_only=True)
    with pytest.raises(ReadOnly, match=flow.tracks()[1].id):
        flow.set_tag(RETENTION, AGES)
    assert (retention(flow), client.flow(flow.id).tags) == ([None, None], {})


def test_a_missing_track_is_named_once_and_the_rest_is_used(client, caplog):
    flow = multi(client, 0)
    pictures, sound = flow.tracks()
    pictures.destroy()
    assert flow.tracks() == [sound]
    assert counts(flow.clip("[1:0_")) == [2]
    flow.append(multi(client, 10))
    assert contents(sound.read()) == payloads([*range(4), *range(20, 24)])
    flow.set_tag(RETENTION, AGES)
    flow.update(read_only=True)
    assert caplog.messages == [
        f"Track {pictures.id} ('track 0') of flow {flow.id} is missing, and is left out."
    ]


def test_an_append_checks_every_track_before_it_places_any(client):
    flow, other = multi(client, 0), multi(client, 10)
    flow.tracks()[1].update(read_only=True)
    with pytest.raises(ReadOnly):
        flow.append(other)
    assert counts(flow) == [10, 4]
