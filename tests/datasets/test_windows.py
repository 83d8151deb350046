import pickle

import numpy as np
import pytest

from framewell import Timestamp
from framewell.datasets import Clips, Windows
from tests.datasets.conftest import decoded, everything, snapshot_of


def counter(client, numbers, rate=None, dtype="float32", milliseconds=None):
    """Frame n holds [n, -n]."""
    flow = client.create_flow(rate=rate, dtype=dtype, shape=2)
    with flow.writer() as writer:
        for number in numbers:
            time = flow.timestamp_of(number) if rate else Timestamp.from_ns(milliseconds(number) * 10**6)
            writer.write(time, [number, -number])
    return flow


def test_cameras_and_arrays_are_aligned_and_padded_at_each_episodes_ends(client, movies, clip):
    episodes = [
        client.create_flow(
            tracks={"top": top, "wrist": wrist, "state": counter(client, range(180), "60000/1001")},
            tags={"task": task},
        )
        for top, wrist, task in ((*movies, "fold"), (movies[1].clip(), movies[0].clip(), "stack"))
    ]
    snapshot = snapshot_of(client, episodes)
    windows = pickle.loads(pickle.dumps(Windows(snapshot, {"top": [-1, 0], "wrist": [0], "state": range(4)})))
    first, second = (decoded(clip(name)) for name in ("h264.mp4", "open-gop.mp4"))
    assert len(windows) == 180
    start, middle, end, following = windows.__getitems__([0, 40, 89, 90])
    np.testing.assert_equal(
        middle,
        {
            "top": first[[39, 40]],
            "wrist": second[[40]],
            "state": [[n, -n] for n in range(80, 84)],
            "padded": {"top": [False] * 2, "wrist": [False], "state": [False] * 4},
            "tags": {"task": "fold"},
            "flow": episodes[0].id,
            "timestamp": "1:334666666",
        },
    )
    assert middle["state"].dtype == np.float32
    np.testing.assert_equal((start["top"], start["padded"]["top"]), (first[[0, 0]], [True, False]))
    np.testing.assert_equal(
        (end["state"][:, 0], end["padded"]["state"]), ([178, 179, 179, 179], [0, 0, 1, 1])
    )
    np.testing.assert_equal((following["top"], following["tags"]), (second[[0, 0]], {"task": "stack"}))
    assert Windows(snapshot, {"top": [0]}, size=(8, 12))[0]["top"].shape == (1, 8, 12, 3)
    assert [len(Clips(snapshot, frames=90, role=role)) for role in (None, "wrist")] == [4, 2]


def test_a_movie_in_an_episode_is_not_taken_for_one(client, movies):
    episode = client.create_flow(tracks={"video": movies[0], "state": counter(client, range(3), 10)})
    assert len(Windows([episode], {"video": [0], "state": [0]})) == 90


def test_a_track_that_is_shorter_than_the_clock_is_padded_or_left_out(client):
    tracks = {"clock": counter(client, range(8), 10), "late": counter(client, range(2, 6), 10, "int16")}
    episode, offsets = client.create_flow(tracks=tracks), {"clock": [0], "late": [-1, 0]}

    def late(**options):
        return everything(Windows([episode], offsets, **options), "late")[..., 0].tolist()

    assert late() == [[2, 2], [2, 2], [2, 2], [2, 3], [3, 4], [4, 5], [5, 5], [5, 5]]
    assert late(pad="zero") == [[0, 0], [0, 0], [0, 2], [2, 3], [3, 4], [4, 5], [5, 0], [0, 0]]
    ahead = Windows([episode], {"clock": [0], "late": [1]})
    assert [ahead[n]["padded"]["late"][0] for n in range(8)] == [1, 0, 0, 0, 0, 1, 1, 1]
    assert late(pad=None) == [[2, 3], [3, 4], [4, 5]]
    assert late(pad=None, step=2) == [[3, 4]]


def test_a_sensor_with_no_rate_gives_its_latest_reading_and_never_a_later_one(client):
    sensor = counter(client, range(3), milliseconds=[0, 130, 205].__getitem__)
    raw = client.create_flow(rate=10)
    for number in range(4):
        raw.put(raw.timestamp_of(number), bytes([number] * 3))
    windows = Windows([client.create_flow(tracks={"raw": raw, "force": sensor})], {"raw": [0], "force": [0]})
    assert everything(windows, "force")[:, 0, 0].tolist() == [0, 0, 1, 2]
    assert windows[2]["raw"].tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("rate", [1000, 4000])
def test_tracks_of_a_frame_a_millisecond_or_more_stay_aligned(client, rate):
    tracks = {"state": counter(client, range(6), rate), "action": counter(client, range(1, 4), rate)}
    windows = Windows([client.create_flow(tracks=tracks)], {"state": [0], "action": [0]}, pad="zero")
    assert everything(windows, "action")[:, 0, 0].tolist() == [0, 1, 2, 3, 0, 0]


def test_a_fast_sensor_gives_no_reading_from_after_the_picture(client):
    tracks = {"top": counter(client, range(4), 30), "force": counter(client, range(140), 1000)}
    windows = Windows([client.create_flow(tracks=tracks)], {"top": [0], "force": [0]})
    assert everything(windows, "force")[:, 0, 0].tolist() == [0, 33, 66, 100]


def test_episodes_that_do_not_fit_are_named(client):
    clock = counter(client, range(3), 10)
    good, lacking, integers, later = (
        client.create_flow(tracks={"clock": clock, **others})
        for others in (
            {"state": counter(client, range(3), 10)},
            {},
            {"state": counter(client, range(3), 10, "int8")},
            {"state": counter(client, range(50, 53), 10)},
        )
    )
    for flow, words in ((lacking, "has no track 'state'"), (integers, "int8"), (later, "no time in common")):
        with pytest.raises(ValueError, match=words) as caught:
            Windows([good, flow], {"clock": [0], "state": [0]})
        assert flow.id in str(caught.value)
    for offsets, words in (
        ({"top": [0]}, r"roles are \['clock', 'state'\]"),
        ({"clock": []}, "list of whole numbers"),
        ({"clock": [0.1]}, "list of whole numbers"),
        ({"tags": [0]}, "another role"),
    ):
        with pytest.raises(ValueError, match=words):
            Windows([good], offsets)
