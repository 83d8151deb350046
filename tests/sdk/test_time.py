"""Time types, against the BBC's mediatimestamp and stated values."""

import pickle
from fractions import Fraction

import mediatimestamp as bbc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framewell import TimeRange, Timestamp
from framewell.model.rate import frame_start_ns, nearest_frame, parse_rate, place_on_grid
from framewell.model.timecode import format_timecode, parse_timecode

NTSC = Fraction(30000, 1001)
nanoseconds = st.integers(-(2**63), 2**63 - 1) | st.integers(-3 * 10**9, 3 * 10**9)
rates = st.sampled_from([Fraction(n) for n in (1, 24, 25, 50, 48000)] + [NTSC, NTSC * 2, NTSC * 4 / 5])
numbers = st.integers(-(10**9), 10**9) | st.integers(-100, 100)


@pytest.mark.parametrize(
    ("text", "ns"),
    [("10:40000000", 10_040_000_000), ("1:4", 1_000_000_004), ("-1:500000000", -1_500_000_000), ("-0:1", -1)],
)
def test_stated_timestamps(text, ns):
    assert (Timestamp(text).ns, str(Timestamp.from_ns(ns))) == (ns, text)


@given(nanoseconds)
def test_timestamps_are_written_and_read_as_the_bbc_does(ns):
    text = bbc.Timestamp.from_nanosec(ns).to_sec_nsec()
    assert (str(Timestamp.from_ns(ns)), Timestamp(text).ns) == (text, ns)
    assert pickle.loads(pickle.dumps(Timestamp(text))) == Timestamp(text)


@given(nanoseconds, nanoseconds)
def test_arithmetic_and_order_are_those_of_integers(a, b):
    first, second = Timestamp.from_ns(a), Timestamp.from_ns(b)
    assert ((first + second).ns, (first - str(second)).ns, (-first).ns) == (a + b, a - b, -a)
    assert (first < second, first >= second, first == second) == (a < b, a >= b, a == b)


@pytest.mark.parametrize(
    "text", ["", "1", "1.5", "01:0", "1:04", "1:1000000000", "+1:0", " 1:0", "1:0\n", "1:-1", "١:0", "1_0:0"]
)
def test_a_malformed_timestamp_is_refused(text):
    with pytest.raises(ValueError, match="seconds:nanoseconds"):
        Timestamp(text)


@pytest.mark.parametrize("value", [5, 1.5, None, True])
def test_a_bare_number_is_refused(value):
    with pytest.raises(TypeError, match="unit would be a guess"):
        Timestamp(value)
    with pytest.raises(TypeError, match="is not a timerange"):
        TimeRange.parse(value)


def test_now_is_tai():
    assert abs(Timestamp.now().ns - bbc.Timestamp.get_time().to_nanosec()) < 15 * 10**9


near = st.integers(-4, 4)


@given(st.sampled_from("[("), st.none() | near, st.none() | near, st.sampled_from("])"), near)
def test_a_range_holds_what_the_bbcs_does(opening, start, end, closing, ns):
    text = "" if start is None else opening + str(Timestamp.from_ns(start))
    text += "_" + ("" if end is None else str(Timestamp.from_ns(end)) + closing)
    ours = TimeRange.parse(text)
    held = bbc.Timestamp.from_nanosec(ns) in bbc.TimeRange.from_str(text)
    assert (Timestamp.from_ns(ns) in ours) == held == (Timestamp.from_ns(ns) in TimeRange.parse(str(ours)))


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("[0:0_10:0)", "[0:0_10:0)"),
        ("(0:0_10:0]", "[0:1_10:1)"),
        ("[5:0]", "[5:0]"),
        ("5:0", "[5:0]"),
        ("[5:0_", "[5:0_"),
        ("_5:0)", "_5:0)"),
        ("_", "_"),
        ("()", "()"),
        ("[9:0_1:0)", "()"),
    ],
)
def test_stated_ranges(text, written):
    assert str(TimeRange.parse(text)) == written


@pytest.mark.parametrize("text", ["0-10", "[0_10)", "[00:0_1:0)", "[0:0__1:0)", "[0:0, 1:0)", "all"])
def test_a_malformed_range_is_refused(text):
    with pytest.raises(ValueError, match="not a timerange"):
        TimeRange.parse(text)


@given(numbers, rates)
def test_frame_starts_are_the_bbcs(number, rate):
    ns = frame_start_ns(number, rate)
    assert ns == bbc.Timestamp.from_count(number, rate.numerator, rate.denominator).to_nanosec()
    assert nearest_frame(ns, rate) == number


@given(numbers, rates.filter(lambda rate: rate < 100), st.sampled_from([10**6, 1000, 90_000]))
def test_a_rounded_clock_leaves_no_gap(number, rate, ticks):
    clock = round(number / rate * ticks) * 10**9 // ticks
    start, duration = place_on_grid(clock, rate)
    assert (start, start + duration) == (frame_start_ns(number, rate), frame_start_ns(number + 1, rate))


@pytest.mark.parametrize(
    ("given", "rate"),
    [
        ("29.97", "30000/1001"),
        (29.97, "30000/1001"),
        ("23.976", "24000/1001"),
        ("23.98", "24000/1001"),
        ("59.94", "60000/1001"),
        ("119.88", "120000/1001"),
        ("25.0", "25"),
        ("12.5", "25/2"),
        ("1/60", "1/60"),
    ],
)
def test_stated_rates(given, rate):
    assert parse_rate(given) == Fraction(rate)


@pytest.mark.parametrize("text", ["0", "-25", "25/0", "nan", "inf", "1e9999", "29,97", "", "25fps"])
def test_a_malformed_rate_is_refused(text):
    with pytest.raises(ValueError, match="not a frame rate"):
        parse_rate(text)


@pytest.mark.parametrize(
    ("text", "number"),
    [("00:01:00;02", 1800), ("00:10:00;00", 17982), ("01:00:00;00", 107892), ("01:00:00:00", 108000)],
)
def test_stated_timecodes(text, number):
    assert (parse_timecode(text, NTSC), format_timecode(number, NTSC, ";" in text)) == (number, text)


@pytest.mark.parametrize(
    ("text", "rate", "words"),
    [
        ("00:01:00;00", NTSC, "does not exist"),
        ("00:01:00;03", NTSC * 2, "does not exist"),
        ("00:00:00:25", Fraction(25), "does not exist"),
        ("00:00:00;00", Fraction(25), "needs a rate of 29.97"),
        ("00:60:00:00", Fraction(25), "not a timecode"),
    ],
)
def test_an_impossible_timecode_is_refused(text, rate, words):
    with pytest.raises(ValueError, match=words):
        parse_timecode(text, rate)


@given(st.integers(0, 2_589_407), st.sampled_from([NTSC, NTSC * 2]), st.booleans())
def test_timecode_round_trips(number, rate, drop):
    assert parse_timecode(format_timecode(number, rate, drop), rate) == number
