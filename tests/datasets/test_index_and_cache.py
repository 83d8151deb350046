import asyncio
import contextlib
import math
import multiprocessing
import os
import pickle
import random
from concurrent.futures import ProcessPoolExecutor

import httpx
import numpy as np
import pytest

from framewell import BadRequest, Client, Damaged, FlowNotFound
from framewell.datasets import Clips, Windows
from framewell.media.index_format import Parts
from framewell.media.ingest import ingest_media
from framewell.media.muxing import wire
from framewell_service.datasets import listing
from framewell_service.keys import index_key, object_key
from tests.datasets.conftest import decoded, everything, snapshot_of
from tests.maintenance.conftest import make_site, site
from tests.servers import wait_until
from tests.servers.relay import Relay

__all__ = ["make_site", "site"]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def pages_in(folder):
    return list(folder.glob("*/??/*"))


@pytest.fixture
def relayed(relay):
    with Client(relay.url, retry_for=5) as client:
        yield client


def test_a_second_epoch_makes_no_request_and_damage_in_the_cache_is_mended(relay, relayed, movies, tmp_path):
    snapshot, cache = snapshot_of(relayed, movies), tmp_path / "cache"
    expected = everything(Clips(snapshot, frames=3, stride=2, step=20))
    clips = Clips(snapshot, frames=3, stride=2, step=20, cache=cache)
    assert np.array_equal(everything(clips), expected)

    def epoch():
        relay.reset()
        assert np.array_equal(everything(pickle.loads(pickle.dumps(clips))), expected)
        return relay.count("/media/"), len(relay.requests)

    assert epoch() == (0, 0)
    first, second, *_ = pages_in(cache)
    first.write_bytes(bytes(first.stat().st_size))
    second.write_bytes(b"")
    assert epoch()[0] >= 2
    assert epoch() == (0, 0)


def test_bytes_that_the_network_damaged_are_neither_given_nor_cached(relay, relayed, movies, tmp_path, clip):
    clips = Clips([relayed.flow(movies[1].id)], frames=12, cache=tmp_path / "cache")
    relay.flip_reply("/media/", b"mdat", 100)
    assert np.array_equal(clips[0]["pictures"], decoded(clip("open-gop.mp4"))[:12])
    assert (relay.flips, pages_in(tmp_path / "cache")) == (1, [])


def read_all(windows, seed):
    order = random.Random(seed).sample(range(len(windows)), len(windows))
    return all((windows[index]["wide"] == np.arange(index, index + 30_000)).all() for index in order)


def test_many_processes_share_a_cache_that_is_too_small(client, tmp_path):
    wide = client.create_flow(rate=10, dtype="int32", shape=30_000)
    with wide.writer() as writer:
        for number in range(40):
            writer.write(wide.timestamp_of(number), np.arange(number, number + 30_000))
    (cache := tmp_path / "cache").mkdir()
    (cache / "notes.txt").write_text("the user's own")
    episode = client.create_flow(tracks={"wide": wide})
    windows = Windows([episode], {"wide": [0]}, cache=cache, cache_size="2MB")
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        assert all(pool.map(read_all, [windows] * 3, range(3)))
    assert 0 < sum(page.stat().st_size for page in pages_in(cache)) <= 2_000_000
    Windows([episode], {"wide": [0]}, cache=cache, cache_size=1)
    assert (pages_in(cache), (cache / "notes.txt").exists()) == ([], True)


def test_the_processes_of_a_host_download_an_index_once_and_again_if_it_is_damaged(
    relay, relayed, movies, index_folder
):
    pickled = pickle.dumps(Clips(snapshot_of(relayed, movies), frames=90))
    [kept] = index_folder.glob("*.index")
    (old := index_folder / "old.index").touch()
    os.utime(old, (0, 0))
    flip(kept, 2000)
    relay.reset()
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        assert list(pool.map(len, map(pickle.loads, [pickled] * 3))) == [2] * 3
    assert (len(relay.requests), old.exists()) == (1, False)
    assert kept.stat().st_size < 20 * sum(track.frame_count() for flow in movies for track in flow.tracks())

    kept.unlink()
    cut = relay.cut("frame-index", after=1500)
    assert (len(pickle.loads(pickled)), cut.times) == (2, 0)


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_urls_that_have_expired_are_renewed(store, new_store, start_service, clip):
    service = start_service(new_store(store), env={"FRAMEWELL_URL_LIFETIME": "2"})
    with contextlib.closing(Relay(service.url)) as relay, Client(relay.url) as client:
        snapshot = snapshot_of(client, [ingest_media(client, clip("open-gop.mp4")).flow])
        punctual, late = both = [Clips(snapshot, frames=2) for _ in range(2)]
        for clips in both:
            clips[0]
        # The clock that it goes by stands still while a host sleeps.
        [(wanted, (_, signed))] = late._fetcher._urls.items()
        late._fetcher._urls[wanted] = math.inf, signed
        wait_until(lambda: httpx.get(signed[0]).status_code == 403)
        for clips, reads in ((punctual, 1), (late, 2)):
            relay.reset()
            assert np.array_equal(clips[0]["pictures"], decoded(clip("open-gop.mp4"))[:2])
            assert relay.count("/frame-index/urls") >= 1
            assert relay.count("/media/") == (reads if store == "folder" else 0)


@pytest.mark.parametrize("transfer", ["auto", "proxy"])
def test_on_s3_frames_come_straight_from_the_bucket(s3_service, clip, transfer):
    with contextlib.closing(Relay(s3_service.url)) as relay, Client(relay.url, transfer=transfer) as client:
        snapshot = snapshot_of(client, [ingest_media(client, clip("open-gop.mp4")).flow])
        relay.reset()
        assert np.array_equal(Clips(snapshot, frames=90)[0]["pictures"], decoded(clip("open-gop.mp4")))
        assert bool(relay.count("/media/")) == (transfer == "proxy")


def test_the_store_keeps_a_snapshots_index_until_the_snapshot_goes(site, clip, index_folder):
    def opened():
        for path in index_folder.glob("*.index"):
            path.unlink()
        return Clips(snapshot, frames=2, step=30)

    with Client(site.service.url) as client:
        flow, pictures = ingest_media(client, clip("open-gop.mp4")).flow, decoded(clip("open-gop.mp4"))
        snapshot = snapshot_of(client, [flow])
        site.path(object_key(flow.lookup(["2:500000000"])[0].object_id)).unlink()
        clips = opened()
        assert np.array_equal(clips[0]["pictures"], pictures[:2])
        with pytest.raises(Damaged, match=f"Clip 2, at 2:2000000 of flow {flow.id}.*missing"):
            clips[2]

        [key] = site.keys("index")
        whole, inode = site.path(key).read_bytes(), site.path(key).stat().st_ino
        site.gc()
        assert (len(opened()), site.path(key).stat().st_ino) == (3, inode)
        for damaged in (whole[:-30], whole[:50] + b"?" + whole[51:], bytes(len(whole))):
            site.path(key).write_bytes(damaged)
            assert (len(opened()), site.path(key).read_bytes()) == (3, whole)

        snapshot.remove()
        site.on_store(lambda store: store.put(index_key("never-taken", 1, 0), whole))
        site.gc()
        assert not site.keys("index")


def test_more_flows_than_one_request_holds_keep_their_order(client, movies):
    documents = [{"flow": {"label": "filler", "tags": {"filler": movies[0].id}}} for _ in range(32)]
    made = [
        one["flow"]["id"] for _ in range(8) for one in client.request("POST", "/flow-batches", json=documents)
    ]
    snapshot = snapshot_of(client, [movies[1], *made, movies[0]])
    for flows in (snapshot, snapshot.flows()):
        assert everything(Clips(flows, frames=1, step=90), "flow").tolist() == [movies[1].id, movies[0].id]
    for id in made:
        client.request("DELETE", f"/flows/{id}")


def test_the_routes_refuse_what_the_index_never_named(client, movies):
    snapshot, other = snapshot_of(client, movies[1:]), movies[0].tracks()[0]
    [track] = Clips(snapshot, frames=1)._flows
    ours, theirs = next(track.runs([0])).frames[0].object, next(other.frames())
    wanted = [[track.head.id, name, ours.size, ours.ticket] for name in (ours.name, theirs.object_id, "\0")]
    assert list(map(bool, client.request("POST", "/frame-index/urls", json=wanted)["urls"])) == [1, 0, 0]
    for path in ("/frame-index", "/frame-index?flows=a", f"/snapshots/{snapshot.id}/frame-index?part=1"):
        with pytest.raises(BadRequest):
            client.request("GET", path)
    (gone := client.create_flow()).destroy()
    with pytest.raises(FlowNotFound, match=gone.id):
        Clips([movies[0], gone])


def test_a_cache_that_takes_no_more_is_named_once_and_stops_nothing(movies, tmp_path, caplog):
    clips = Clips(movies, frames=2, step=30, cache=tmp_path)
    (tmp_path / "framewell-pages/unfinished").mkdir()
    assert np.array_equal(everything(clips), everything(Clips(movies, frames=2, step=30)))
    assert caplog.text.count("takes no more") == 1


async def test_a_flow_that_is_slow_to_open_does_not_leave_the_client_in_silence(monkeypatch):
    monkeypatch.setattr(listing, "_HEARTBEAT_SECONDS", 0.01)
    may_open = asyncio.Event()

    async def opener():
        await may_open.wait()

    messages = listing.index_of(None, [opener])
    assert await anext(messages) == await anext(messages) == wire.encode(Parts(0))
    may_open.set()
    assert {message async for message in messages} <= {b"", wire.encode(Parts(0))}
