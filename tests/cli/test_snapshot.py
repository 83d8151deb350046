"""Snapshots as the command line and the Python SDK show them."""

import asyncio
import pickle
import subprocess
import uuid

import pytest

from framewell import AsyncClient, NotFound, ReadOnly


def test_an_ingested_movie_is_exported_decoded_and_clipped_from_a_snapshot(framewell, client, tmp_path):
    label, movie = str(uuid.uuid4()), tmp_path / "in.mp4"
    sources = ["-f", "lavfi", "-i", "testsrc2=s=64x48:r=25:d=1", "-f", "lavfi", "-i", "sine=d=1"]
    subprocess.run(["ffmpeg", "-v", "error", *sources, movie], check=True)
    flow = client.flow(framewell.json("ingest", movie)["id"])
    flow.set_tag("set", label)
    tracks = flow.tracks()
    frames, picture = [list(track.read()) for track in tracks], tracks[0].picture("0:0")
    framewell("export", flow.id, tmp_path / "before.mp4")

    assert ": 3 flows" in framewell("snapshot", label, "--tag", f"set={label}").stdout
    framewell("rm", flow.id, "--all")
    assert "is unchanged" in framewell.fails("snapshot", label, "--tag", f"set={label}")
    assert label in framewell("snapshot", "--list").stdout
    snapshot = pickle.loads(pickle.dumps(client.snapshot(label)))
    (kept,) = snapshot.flows()
    assert kept.id in framewell("snapshot", label, "--list").stdout
    assert (kept.original_id, snapshot.flow(flow.id)) == (flow.id, kept)
    assert [track.original_id for track in kept.tracks()] == [track.id for track in tracks]
    assert [list(track.read()) for track in kept.tracks()] == frames
    video = snapshot.flow(tracks[0].id)
    assert video.nth(-1) == frames[0][-1]
    assert bytes(video.picture("0:0").planes[0]) == bytes(picture.planes[0])
    framewell("export", kept.id, tmp_path / "after.mp4")
    assert (tmp_path / "after.mp4").read_bytes() == (tmp_path / "before.mp4").read_bytes()
    framewell("export", kept.id, tmp_path / "original.mp4", "--original")
    assert (tmp_path / "original.mp4").read_bytes() == movie.read_bytes()
    assert "is in a snapshot" in framewell.fails("rm", kept.id, "--all")
    with pytest.raises(ReadOnly, match="in a snapshot"):
        video.put("9:0", b"more")

    clip = kept.clip()
    framewell("snapshot", label, "--remove")
    assert [list(track.read()) for track in clip.tracks()] == frames
    assert clip.original_id == clip.id
    assert "No snapshot has the label" in framewell.fails("snapshot", label, "--remove")
    assert "Give the snapshot's LABEL" in framewell.fails("snapshot")


def test_the_async_client_takes_one_of_flows_in_the_order_given(service):
    async def use():
        async with AsyncClient(service.url) as client:
            label, flows = f"{uuid.uuid4()} / ?&é", [await client.create_flow(rate=25) for _ in range(3)]
            await flows[2].put("0:0", b"kept")
            taken = await client.create_snapshot(label=label, flows=[flows[2], flows[0].id])
            await flows[2].destroy()
            assert await client.snapshot(label) == taken
            kept = await taken.flows()
            assert [flow.original_id for flow in kept] == [flows[2].id, flows[0].id]
            assert (await kept[0].get("0:0")).data == b"kept"
            with pytest.raises(NotFound, match="has no flow"):
                await taken.flow(flows[1].id)
            await taken.remove()
            assert await client.snapshots(label=label) == []

    asyncio.run(use())
