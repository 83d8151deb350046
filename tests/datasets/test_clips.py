import gc
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from framewell import Client, Conflict, FrameNotFound, FramewellError, Timestamp
from framewell.datasets import Clips
from tests.datasets.conftest import as_rgb, decoded, everything, snapshot_of
from tests.media import stock
from tests.media.clips import H264, ffmpeg

SMALL = "-f lavfi -i testsrc2=s=64x48"
SWEEP = "-f lavfi -i aevalsrc=0.5*sin(2*PI*(200+300*t)*t):s={rate}:d=2"
OWN = {
    "long.mp4": f"{SMALL}:r=100:d=35 -c:v libx264 -preset ultrafast -bf 3 -g 70 -x264-params open-gop=1",
    "one-gop.mp4": f"{SMALL}:r=100:d=35 -c:v libx264 -preset ultrafast -bf 3 -g 9999",
    "refresh.mp4": f"{SMALL}:d=3 -c:v libx264 -g 20 -bf 0 -x264-params intra-refresh=1",
    "ten.mp4": f"{SMALL}:r=10:d=6 {H264} -g 10",
    "aac.mp4": f"{SMALL}:d=2 {SWEEP.format(rate=44100)} {H264} -c:a aac",
    "flac.mkv": f"{SMALL}:d=2 {SWEEP.format(rate=44100)} {H264} -c:a flac",
    "opus.mp4": f"{SMALL}:d=2 {SWEEP.format(rate=48000)} {H264} -c:a libopus",
    "pcm.mov": f"{SMALL}:d=2 {SWEEP.format(rate=48000)} {H264} -c:a pcm_s24le",
}


def test_clips_start_at_every_step_and_hold_the_files_pictures(client, movies, clip):
    clips = Clips(snapshot_of(client, movies), frames=4, stride=3, step=20)
    assert len(clips) == 10  # the last starts at frame 80, and ends with frame 89
    for at, name in enumerate(["h264.mp4", "open-gop.mp4"]):
        pictures = decoded(clip(name))
        for number, sample in enumerate(clips.__getitems__(range(5 * at, 5 * at + 5))):
            assert np.array_equal(sample["pictures"], pictures[20 * number :: 3][:4])
            assert sample["flow"] == movies[at].id
            assert sample["timestamp"] == str(movies[at].tracks()[0].timestamp_of(20 * number))
    assert list(clips[0]) == ["pictures", "tags", "flow", "timestamp"]
    assert [clips[at]["tags"] for at in (0, -1)] == [
        {"class": "cat", "only": "here"},
        {"class": "dog", "only": ""},
    ]
    with pytest.raises(IndexError, match="no clip 10"):
        clips[10]


def test_by_default_clips_do_not_overlap_and_a_movies_track_counts_once(movies, caplog):
    assert len(Clips([*movies[0].tracks(), *movies], frames=4, stride=3)) == 2 * 7
    assert (len(Clips(movies, frames=90)), caplog.text) == (2, "")
    assert len(Clips(movies, frames=91)) == 0
    assert f"No clip fits in 2 flows, such as flow {movies[0].id}" in caplog.text


@pytest.mark.parametrize("name", ["hevc.mp4", "vp9.webm", "mpeg2.ts", "cut.mp4", "vfr.mp4", "refresh.mp4"])
def test_a_join_that_starts_inside_a_gop_gives_the_same_pictures_as_the_flow(stored, clip, name):
    whole = stored(clip(name, OWN) if name in OWN else name).tracks()[0]
    times = [info.timestamp for info in whole.frames() if not info.discard]
    flow = whole.clip(f"[{times[len(times) // 2]}_{times[-3]})")
    flow.append(whole, f"[{times[7]}_{times[-9]})")
    pictures = as_rgb(flow)
    expected = np.stack([pictures[:-5:3], pictures[5::3]], axis=1)
    assert np.array_equal(everything(Clips([flow], frames=2, stride=5, step=3)), expected)


@pytest.mark.parametrize("name", ["long.mp4", "one-gop.mp4"])
def test_clips_cross_the_blocks_of_a_long_flows_index(stored, clip, name):
    clips = Clips([stored(clip(name, OWN))], frames=50, stride=7)
    assert len(clips._flows[0]._blocks) > 1
    assert np.array_equal(np.concatenate(everything(clips)), decoded(clip(name, OWN))[::7])


def test_pictures_are_upright_and_resized(stored, clip):
    flow, pictures = stored("turned.mp4"), decoded(clip("turned.mp4"), turned=True)[:2]
    assert np.array_equal(Clips([flow], frames=2)[0]["pictures"], pictures)
    halved = pictures.reshape(2, 80, 2, 24, 4, 3).mean(axis=(2, 4))
    small = Clips([flow], frames=2, size=(80, 24))[0]["pictures"]
    assert (small.dtype, small.shape) == (np.uint8, halved.shape)
    assert np.abs(small - halved).mean() < 12 < np.abs(small[:, ::-1] - halved).mean() / 3


def test_resizing_keeps_each_flows_own_colours(stored, tmp_path):
    """There are more kinds of picture here than a converter keeps filters for."""
    kinds = [(matrix, levels) for matrix in ("bt709", "bt470bg", "bt2020nc") for levels in ("tv", "pc")]
    flows = []
    for matrix, levels in kinds:
        flat = "-f", "lavfi", "-i", "color=s=64x48:d=0.04,geq=lum=140:cb=90:cr=80"
        stated = "-vf", f"setparams=colorspace={matrix}:range={levels}", "-colorspace", matrix
        ffmpeg(*flat, *stated, "-c:v", "libx264", path := tmp_path / f"{matrix}-{levels}.mp4")
        flows.append(stored(path))
    whole = everything(Clips(flows, frames=1))[:, 0, 9, 9].astype(int)
    assert len(np.unique(whole, axis=0)) == len(kinds)
    for size in (32, 33):
        assert np.abs(everything(Clips(flows, frames=1, size=size))[:, 0, 9, 9] - whole).max() <= 2


def test_a_sequence_of_stills_gives_clips(client, tmp_path):
    (tmp_path / "shot").mkdir()
    ffmpeg(*SMALL.split(), "-frames:v", 6, tmp_path / "shot/a.%03d.png")
    command = [sys.executable, "-m", "framewell", "ingest", tmp_path / "shot", "--rate", "24"]
    subprocess.run([*command, "--label", str(tmp_path), "--url", client.url], check=True, capture_output=True)
    clips = Clips(client.flows(label=str(tmp_path)), frames=3)
    assert np.array_equal(np.concatenate(everything(clips)), decoded(tmp_path / "shot/a.%03d.png"))


def test_a_stock_tams_clients_segments_give_clips_with_their_sound(client, clip, tmp_path):
    source = clip("closed.mp4", stock.SOURCES)
    flow = stock.muxed(client, stock.cut_up(source, stock.CUTS["muxed.ts"][1], tmp_path), "video/mp2t")
    for flows in (snapshot_of(client, [flow]), [flow]):
        clips = Clips(flows, frames=10, stride=2, sound=True)
        assert np.array_equal(np.concatenate(everything(clips)), decoded(source)[::2])
        assert (clips[2]["flow"], clips[2]["sound"][0, -99:].all()) == (flow.id, True)


def test_sampling_by_time_takes_the_picture_on_show_and_keeps_clear_of_holes(stored, clip):
    flow, pictures = stored(clip("ten.mp4", OWN)), decoded(clip("ten.mp4", OWN))
    numbers = np.array([0, 2, 5, 7])
    assert np.array_equal(
        everything(Clips([flow], frames=4, fps=4)), [pictures[numbers + n] for n in range(0, 60, 10)]
    )
    assert np.array_equal(Clips([flow], frames=4, fps=20)[1]["pictures"], pictures[[2, 2, 3, 3]])
    flow.delete("[1:500000000_4:0)")
    for step, starts in ((None, [0, 40, 50]), (6, [0, 6, 43, 49])):
        clips = Clips([flow], frames=4, fps=4, step=step)
        assert np.array_equal(everything(clips), [pictures[numbers + start] for start in starts])


def test_sampling_by_time_starts_at_the_first_frame_of_high_speed_footage(client):
    flow = client.create_flow(rate=1000, codec="image/png", container="image/png", width=8, height=8)
    png = ffmpeg("-f", "lavfi", "-i", "color=s=8x8", "-frames:v", 1, "-c:v", "png", "-f", "image2pipe", "-")
    with flow.writer() as writer:
        for number in range(20):
            writer.write(flow.timestamp_of(number), png)
    clips = Clips([flow], frames=2, fps=200)
    assert [clip["timestamp"] for clip in clips] == ["0:0", "0:10000000"]


@pytest.mark.parametrize("name", ["aac.mp4", "opus.mp4", "flac.mkv", "pcm.mov"])
def test_the_sound_is_in_step_with_the_pictures(stored, clip, movies, name):
    flow = stored(clip(name, OWN))
    clips = Clips([flow, movies[1]], frames=4, stride=3, step=13, sound=True, sample_rate=16000)
    origin = Timestamp(clips[0]["timestamp"]).ns
    for sample in clips.__getitems__(range(4)):
        t = (Timestamp(sample["timestamp"]).ns - origin) / 1e9 + np.arange(7680) / 16000
        assert (sample["sound"].dtype, sample["sound"].shape) == (np.float32, (1, 7680))
        # Matroska rounds its times to milliseconds.
        lags = np.linspace(-0.001, 0.001, 257) if name.endswith("mkv") else [0]
        waves = (
            np.where(t < 2, 0.5 * np.sin(2 * np.pi * (200 + 300 * (t + lag)) * (t + lag)), 0) for lag in lags
        )
        assert min(np.abs(sample["sound"][0] - wave).mean() for wave in waves) < 0.02
    assert clips[-1]["sound"].shape == (1, 7680)
    assert not clips[-1]["sound"].any()


def test_spawned_workers_get_the_same_samples_from_a_small_pickle(client, movies):
    clips = Clips(snapshot_of(client, movies), frames=2, size=32)
    expected = clips[47]
    assert len(pickle.dumps(clips)) < 1000
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_equal(pool.submit(clips.__getitem__, 47).result(), expected)


def test_forked_workers_read_beside_their_parent_with_all_that_it_had_open(client, movies):
    """Nothing is pickled: they inherit its connections, idle threads, converters and spare memory."""
    gc.unfreeze()
    clips = Clips(snapshot_of(client, movies), frames=4, step=10, size=160)
    held = clips.__getitems__(range(len(clips)))
    expected = everything(clips)

    def read(seed):
        order = np.random.default_rng(seed).permutation(len(clips))
        assert np.array_equal([sample["pictures"] for sample in clips.__getitems__(order)], expected[order])
        assert (gc.get_freeze_count() > 10_000) == (multiprocessing.parent_process() is not None)

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=read, args=[seed], daemon=True) for seed in (1, 2)]
    for worker in workers:
        worker.start()
    read(3)
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert np.array_equal([sample["pictures"] for sample in held], expected)


def test_a_snapshot_gives_the_same_samples_on_any_host_whatever_happens_to_its_flows(
    client, movies, monkeypatch, tmp_path
):
    flow = movies[1].clip()
    snapshot = snapshot_of(client, [flow])
    kept, live = Clips(snapshot, frames=2, step=30), Clips([flow], frames=2, step=30)
    expected, pickles = everything(kept), [pickle.dumps(kept), pickle.dumps(live)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second host"))
    assert len(pickle.loads(pickles[1])) == 3

    flow.delete("[0:0_2:500000000)")
    with pytest.raises(FrameNotFound, match=f"Clip 0, at 0:0 of flow {flow.id}.* deleted since"):
        live[0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "third host"))
    with pytest.raises(Conflict, match="Make it from a snapshot"):
        len(pickle.loads(pickles[1]))
    flow.destroy()
    assert np.array_equal(everything(pickle.loads(pickles[0])), expected)
    snapshot.remove()
    with pytest.raises(FrameNotFound, match="snapshot has been removed"):
        pickle.loads(pickles[0])[0]


def test_a_clip_that_cannot_be_decoded_is_named_and_spoils_no_other(client, movies):
    bad = client.create_flow(
        label="holiday", rate=25, codec="image/png", container="image/png", width=8, height=8
    )
    bad.put("0:0", b"no picture")
    clips = Clips([movies[1], bad], frames=1, step=90)
    with pytest.raises(
        FramewellError, match=rf"Clip 1, at 0:0 of flow {bad.id} \('holiday'\), cannot be decoded"
    ):
        clips.__getitems__([0, 1])
    assert clips[0]["pictures"].any()


def test_a_subclass_is_not_passed_by_when_a_batch_is_fetched(movies):
    class Classes(Clips):
        def __getitem__(self, index):
            return super().__getitem__(index)["tags"]["class"]

    assert Classes(movies, frames=1).__getitems__([0, -1]) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frames": 0}, "frames must be"),
        ({"stride": 1.5}, "stride must be"),
        ({"stride": 2, "fps": 4}, "not both"),
        ({"fps": 0}, "not a frame rate"),
        ({"size": (1, 2, 3)}, "a height and a width"),
        ({"size": (0, 2)}, "size must be"),
        ({"sound": True}, "has a track of sound"),
        ({"role": "wrist"}, "role 'wrist'"),
        ({"cache": ".", "cache_size": "much"}, "not a size"),
        ({"flows": []}, "one or more flows"),
        ({"flows": "v1"}, "client.snapshot"),
    ],
)
def test_a_bad_argument_is_named(movies, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Clips(**{"flows": movies[1:]} | options)


def test_a_client_that_is_told_of_the_store_reads_it_itself(relay, service, client, movies):
    snapshot = snapshot_of(client, movies)
    with Client(relay.url, store=service.store.url) as told:
        pictures = everything(Clips(told.snapshot(snapshot.label), frames=2, step=20))
    assert np.array_equal(pictures, everything(Clips(snapshot, frames=2, step=20)))
    assert relay.count("/media/") == 0 < relay.count("frame-index")


def test_a_batch_asks_the_service_for_urls_once(relay, client, movies):
    with Client(relay.url) as relayed:
        everything(Clips(relayed.snapshot(snapshot_of(client, movies).label), frames=2, step=20))
    assert [relay.count(request) for request in ("frame-index?", "POST", "/flows")] == [1, 1, 0]
