"""The bit rates that `ingest` gives a flow."""

import httpx

from framewell import TimeRange
from framewell.model.bit_rates import BitRates
from framewell.model.time import SECOND
from tests.media.clips import ffmpeg


def test_each_track_has_the_rates_of_its_segments(client, stored, clip, monkeypatch):
    flows = [stored("h264.mp4")]
    monkeypatch.setattr("framewell.media.ingest.batch.LARGEST_FILE", 0)  # as a long file is stored
    flows.append(stored("h264.mp4"))
    for track in (track for flow in flows for track in flow.tracks()):
        sizes, lengths = [], []
        for segment in client.request("GET", f"/flows/{track.id}/segments"):
            start, end = TimeRange.parse(segment["timerange"]).bounds_ns()
            sizes.append(len(httpx.get(segment["get_urls"][0]["url"]).content) * 8 / 1000)
            lengths.append((end - start) / SECOND)
        assert len(sizes) == (1 if track.format.endswith(":audio") else 2)  # a short movie's sound is whole
        assert track.metadata["avg_bit_rate"] == int(sum(sizes) / sum(lengths))
        assert track.metadata["max_bit_rate"] == int(max(a / b for a, b in zip(sizes, lengths, strict=True)))


def test_a_sequence_has_the_rates_of_its_files(client, framewell, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x48:d=0.2", tmp_path / "shot.%04d.png")
    flow = client.flow(framewell.json("ingest", tmp_path, "--rate", 25)["id"])
    rates = [path.stat().st_size * 8 * 25 / 1000 for path in tmp_path.iterdir()]
    assert (flow.metadata["avg_bit_rate"], flow.metadata["max_bit_rate"]) == (
        int(sum(rates) / 5),
        int(max(rates)),
    )


def test_a_live_feed_states_them_ever_more_seldom_and_at_each_new_peak():
    rates, stated = BitRates(SECOND // 2), {}
    for second in range(86400):
        rates.add(250_000 if second == 50_000 else 125_000, SECOND)
        if rates.is_due:
            stated[second] = rates.state()
    assert len(stated) < 36
    assert stated[0] == {"avg_bit_rate": 1000, "max_bit_rate": 1000}
    assert stated[50_000] == {"avg_bit_rate": 1000, "max_bit_rate": 2000}


def test_a_short_last_segment_is_no_peak():
    rates = BitRates(SECOND)
    rates.add(250_000, 2 * SECOND)
    rates.add(50_000, SECOND // 25)
    assert rates.state()["max_bit_rate"] == 1176
