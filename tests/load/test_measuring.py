import pytest
from hypothesis import given
from hypothesis import strategies as st

from framewell_loadtest.footage import Corrupt, Footage
from framewell_loadtest.latency import Histogram, Latency
from framewell_loadtest.results import HostResult, merge
from framewell_loadtest.steps import Live
from framewell_loadtest.workloads import most_that_hold
from framewell_loadtest.workloads.recorder import Recorder


def test_warm_up_is_left_out_and_a_frame_in_flight_counts_in_part():
    recorder = Recorder(warmup=10, duration=10)
    for began, ended in [(0, 9), (9, 11), (12, 13), (19, 23)]:
        recorder.record(recorder.began + began, recorder.began + ended)
    result = recorder.result("host", 1000, None)
    assert result.frames == pytest.approx(0.5 + 1 + 0.25)
    assert result.series == [500, 0, 1000, 0, 0, 0, 0, 0, 0, 250]
    latency = Histogram([result.histogram]).summary()
    assert (latency.count, latency.max) == (3, pytest.approx(4000, rel=0.01))


def test_paced_frames_that_are_late_or_never_come_are_dropped():
    recorder = Recorder(warmup=1.5, duration=4)
    due = recorder.schedule(fps=1)
    for number, delay in {0: 5, 2: 0.1, 3: 0.6, 4: 0.4}.items():
        recorder.record(due[number], due[number] + delay)
    assert len(due) == 6
    result = recorder.result("host", 1, allowance=0.5)
    assert result.dropped == 2
    latency = Histogram([result.histogram]).summary()
    assert (latency.count, latency.max) == (4, pytest.approx(1000, rel=0.01))


def test_a_histogram_that_the_hdrhistogram_package_stored_reads_the_same():
    stored = "HISTFAAAADN4nJNpmSzMwMAgxAABzFCaEURcm7yEwf4DRICJnWW5Qgffa9ctjKcDhHauZ2QCANnFCoA="
    ours = Histogram()
    for seconds, count in ((0, 1), (0.000005, 2), (0.0021, 900), (0.0456, 90), (1.5, 9), (3000, 1)):
        ours.record(seconds, count)
    expected = Latency(1003, 2.101, 45.631, 1500.159, 3001024.511)
    assert [Histogram([text]).summary() for text in (stored, ours.encode())] == [expected] * 2


def test_percentiles_come_from_merged_histograms_and_a_dead_host_is_named():
    def host(name, seconds, count):
        histogram = Histogram()
        histogram.record(seconds, count)
        return HostResult(host=name, seconds=1, bytes=100, histogram=histogram.encode())

    merged = merge(Live(followers=1), {"a": host("a", 0.001, 980), "b": host("b", 1, 20), "c": None})
    assert (merged.latency.p50, merged.latency.p99) == pytest.approx((1, 1000), rel=0.01)
    assert merged.bytes_per_second == 200
    assert merged.problems == ["c gave no result"]


@given(st.integers(0, 300), st.integers(1, 300), st.integers(1, 256), st.sampled_from([1.1, 1.5, 2]))
def test_the_search_ends_on_a_count_that_held_and_is_within_a_tenth(capacity, first, most, growth):
    tried = []
    found = most_that_hold(lambda count: tried.append(count) or count <= capacity, most, first, growth)
    assert min(capacity, most) / 1.1 <= found <= min(capacity, most)
    assert len(set(tried)) == len(tried)
    assert found in tried or found == 0


@pytest.mark.parametrize("size", [64, 2_500_000])
def test_footage_knows_a_changed_short_long_or_misplaced_frame(size):
    footage = Footage(size)
    right = bytes(footage.frame(7))
    footage.check(7, right)
    assert footage.file(7).read() == right
    for wrong in (right[:-1] + bytes([right[-1] ^ 1]), right[:-1], right + b"x", footage.frame(8)):
        with pytest.raises(Corrupt):
            footage.check(7, wrong)
