"""Operations of several steps, whose replies are lost or which stop half-way."""

import uuid

import pytest

from framewell import Client, Conflict, FlowNotFound, Unavailable
from tests.sdk.frames import contents, fill, payloads
from tests.sdk.test_editing import multi
from tests.sdk.test_multi_flows import AGES, RETENTION, counts, retention


@pytest.fixture
def relayed(relay):
    with Client(relay.url) as client:
        yield client


def stop_at_the_second_track(relay, flow, other):
    relay.answer(f"/flows/{flow.tracks()[1].id}/references", 503)
    with pytest.raises(Unavailable):
        Client(relay.url, retry_for=0).flow(flow.id).append(other)
    assert counts(flow) == [20, 4]


@pytest.mark.parametrize("lost", ["/references", "PUT /flows", "DELETE /flows"])
def test_a_flow_appended_to_itself_is_doubled_once(relay, relayed, lost):
    flow = fill(relayed.create_flow(rate=25), range(10))
    fault = relay.cut(lost)
    assert str(flow.append(flow)) == "[0:400000000_0:800000000)"
    assert (fault.times, contents(flow.read())) == (0, 2 * payloads(range(10)))
    assert "framewell_append" not in flow.tags


def test_an_append_that_stopped_half_way_is_completed_by_the_same_call(relay, client):
    flow = multi(client, 0)
    stop_at_the_second_track(relay, flow, flow)
    assert "framewell_append" not in flow.clip().tags
    assert str(client.flow(flow.id).append(flow)) == "[2:0_4:0)"
    assert counts(flow) == [20, 8]
    assert str(flow.append(flow)) == "[4:0_8:0)"


def test_a_frame_in_the_way_of_an_unfinished_append_is_kept(relay, client):
    flow, other = multi(client, 0), multi(client, 10)
    stop_at_the_second_track(relay, flow, other)
    flow.tracks()[1].put("3:0", b"in the way")
    with pytest.raises(Conflict, match="unfinished"):
        flow.append(other)
    assert counts(flow) == [20, 5]
    flow.tracks()[1].delete("[3:0_")
    flow.append(other)
    assert counts(flow) == [20, 8]


def test_another_append_says_that_one_was_left_unfinished(relay, client, caplog):
    flow = multi(client, 0)
    stop_at_the_second_track(relay, flow, multi(client, 10))
    assert str(flow.append(multi(client, 20))) == "[4:0_6:0)"
    assert "never finished" in caplog.text


def test_a_repeated_delete_spares_the_frames_that_came_since(relay, relayed, flow, monkeypatch):
    fill(flow, range(5))
    fault_for = relay._fault_for

    def write_before_the_repeat(line):
        if line.startswith(b"DELETE") and relay.count("DELETE"):
            fill(flow, [2, 7])
        return fault_for(line)

    monkeypatch.setattr(relay, "_fault_for", write_before_the_repeat)
    relay.cut("DELETE")
    relayed.flow(flow.id).delete("_")
    assert contents(flow.read()) == payloads([2, 7])


@pytest.mark.parametrize("lost", ["POST /flows ", "/references"])
def test_a_multi_flows_clip_is_made_once(relay, relayed, lost):
    flow, label = multi(relayed, 0), str(uuid.uuid4())
    fault = relay.cut(lost, times=3)
    assert counts(flow.clip(label=label)) == [10, 4]
    assert [len(relayed.flows(label=name)) for name in (label, f"{label} (track 0)")] == [1, 1]
    assert fault.times == 0


def test_a_clip_that_fails_leaves_no_track_behind(relay, client):
    flow, label = multi(client, 0), str(uuid.uuid4())
    relay.answer("/references", 503)
    with pytest.raises(Unavailable):
        Client(relay.url, retry_for=0).flow(flow.id).clip(label=label)
    assert client.flows(label=f"{label} (track 0)") == []


def test_edits_and_removals_survive_lost_replies(relay, relayed):
    flow = multi(relayed, 0)
    version = flow.metadata["metadata_version"]
    faults = [relay.cut(f"PUT {flow._path} ")]
    flow.update(generation=2)
    assert flow.metadata["metadata_version"] != version
    faults += relay.cut("/tags/"), relay.cut("/read_only"), relay.cut(f"DELETE {flow._path} ")
    flow.set_tag(RETENTION, AGES)
    flow.update(read_only=True)
    assert retention(flow) == [AGES, AGES]
    assert all(track.metadata["read_only"] for track in flow.tracks())
    flow.update(read_only=False)
    flow.destroy()
    with pytest.raises(FlowNotFound):
        flow.refresh()
    assert [fault.times for fault in faults] == [0, 0, 0, 0]


def test_a_webhook_is_registered_once(relay, relayed, service):
    hook = {"url": f"{service.url}/{uuid.uuid4()}", "events": ["flows/created"], "status": "disabled"}
    fault = relay.cut("POST /service/webhooks")
    made = [relayed.request("POST", "/service/webhooks", json=hook)["id"] for _ in range(2)]
    held = [one["id"] for one in relayed.request("GET", "/service/webhooks") if one["url"] == hook["url"]]
    for id in held:
        relayed.request("DELETE", f"/service/webhooks/{id}")
    assert (fault.times, sorted(held)) == (0, sorted(made))
