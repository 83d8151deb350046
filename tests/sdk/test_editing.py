"""Clips and joins."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from framewell import AsyncClient, BadRequest, Client, FrameNotFound, TimeRange
from tests.sdk.frames import contents, fill, payloads


def multi(client, first):
    """Two seconds of pictures at 5 a second, and sound at 2 a second."""
    tracks = [fill(client.create_flow(rate=rate), range(first * rate, (first + 2) * rate)) for rate in (5, 2)]
    members = [{"id": track.id, "role": f"track {n}"} for n, track in enumerate(tracks)]
    return client.create_flow(format="multi", flow_collection=members)


def test_a_clip_has_exactly_the_frames_asked_for_and_copies_none(any_service):
    flow = fill(Client(any_service.url).create_flow(rate="29.97"), range(100))
    clip = flow.clip(TimeRange(flow.timestamp_of(10), flow.timestamp_of(20)), label="take")
    assert list(clip.read()) == list(flow.read())[10:20]
    assert {info.object_id for info in clip.frames()} <= {info.object_id for info in flow.frames()}
    assert (clip.label, clip.rate) == ("take", flow.rate)
    assert contents(clip.clip(TimeRange(flow.timestamp_of(18))).read()) == payloads([18, 19])


def test_a_snapshot_outlives_its_origin_and_gc(start_service):
    service = start_service()
    flow = fill(Client(service.url).create_flow(rate=25), range(30), pack_size=1000)
    snapshot = flow.clip()
    flow.put("9:0", b"in the origin alone")

    def is_on_disk():
        files = (path for path in Path(service.store.url).rglob("*") if path.is_file())
        return any(b"in the origin alone" in path.read_bytes() for path in files)

    assert is_on_disk()
    flow.destroy()
    collect = [sys.executable, "-m", "framewell", "gc", "--store", service.store.url, "--grace", "0"]
    subprocess.run(collect, check=True, env=service.env)
    assert contents(snapshot.read()) == payloads(range(30))
    assert not is_on_disk()


def test_a_clip_keeps_tags_but_not_retention(client):
    retention = {"segment_retention_offset": "9999999999:0", "flow_retention_offset": "9999999999:0"}
    flow = fill(client.create_flow(rate=25, tags={"scene": "4", **retention}), [0])
    assert flow.clip().tags == {"scene": "4", "framewell_rate": "25"}


def test_an_empty_clip_is_refused_and_leaves_nothing(client, flow):
    fill(flow, [0])
    label = str(uuid.uuid4())
    with pytest.raises(FrameNotFound, match="no frames in"):
        flow.clip("[5:0_", label=label)
    assert client.flows(label=label) == []


def test_a_lost_reply_does_not_spoil_a_clip_or_a_join(relay, flow):
    fill(flow, range(5))
    relayed = Client(relay.url).flow(flow.id)
    fault = relay.cut("/references")
    clip = relayed.clip()
    fault.times += 1
    assert str(clip.append(relayed)) == "[0:200000000_0:400000000)"
    assert (fault.times, contents(clip.read())) == (0, 2 * payloads(range(5)))


@pytest.mark.parametrize("rate", ["25", "30000/1001"])
def test_ranges_of_several_flows_join_end_to_end(client, rate):
    first, second = (fill(client.create_flow(rate=rate), range(n, n + 20)) for n in (0, 100))
    joined, numbers = client.create_flow(rate=rate), []
    for flow, start, end in [(second, 104, 109), (first, 2, 6), (second, 101, 102), (first, 1, 20)]:
        joined.append(flow, TimeRange(flow.timestamp_of(start), flow.timestamp_of(end)))
        numbers += range(start, end)
    assert contents(joined.read()) == payloads(numbers)
    times = [joined.timestamp_of(n) for n in range(len(numbers))]
    assert contents(joined.get_many(times)) == contents(map(joined.get, times)) == payloads(numbers)
    assert contents(joined.read(TimeRange(times[9], times[12]))) == payloads(numbers[9:12])
    assert [frame.timestamp for frame in joined.clip(TimeRange(times[4])).read()] == times[4:]
    joined.delete(TimeRange(times[10], times[12]))
    fill(joined, [10, 11, len(numbers)])
    assert joined.frame_count() == len(numbers) + 1


def test_unlike_flows_are_not_joined(client, flow):
    with pytest.raises(BadRequest, match="rate is 50"):
        flow.append(fill(client.create_flow(rate=50), [0]))


def test_a_multi_flows_tracks_are_cut_and_joined_in_step(client):
    clip = multi(client, 0).clip("[1:0_2:0)", label="cut")
    assert str(clip.append(multi(client, 10), "[10:0_11:0)")) == "[2:0_3:0)"
    pictures, sound = clip.tracks()
    assert contents(pictures.read()) == payloads([*range(5, 10), *range(50, 55)])
    assert sound.label == "cut (track 1)"
    assert contents(sound.read()) == payloads([2, 3, 20, 21])
    assert [member["role"] for member in clip.metadata["flow_collection"]] == ["track 0", "track 1"]


async def test_editing_async(service, flow):
    fill(flow, range(3))
    origin = await AsyncClient(service.url).flow(flow.id)
    clip = await origin.clip("[0:0]")
    await clip.append(origin)
    assert [frame.data async for frame in clip.read()] == payloads([0, 0, 1, 2])
