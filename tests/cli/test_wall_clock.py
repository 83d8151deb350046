"""Times on the clock, on the command line and in Python."""

import time
from datetime import UTC, datetime, timedelta

import mediatimestamp as bbc
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from framewell import TimeRange, Timestamp
from framewell.model.moments import parse_moment
from tests.media.clips import ffmpeg, probe
from tests.sdk.frames import fill

NOON = datetime(2026, 7, 1, 10, tzinfo=UTC)


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    """In 2026 its clocks go forward at 01:00 UTC on 29 March, and back at 01:00 UTC on 25 October."""
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def recording(client, start, seconds=10):
    flow = client.create_flow(rate=1)
    return fill(flow, range(flow.number_of(start), flow.number_of(start) + seconds))


@pytest.mark.parametrize(
    ("text", "now", "meant"),
    [
        ("2026-01-10T12:00:00", "2026-07-01T00:00Z", "2026-01-10T11:00Z"),
        ("2026-07-10 12:00", "2026-01-01T00:00Z", "2026-07-10T10:00Z"),
        ("2026-07-10T12:00:00.5-04:00", "2026-01-01T00:00Z", "2026-07-10T16:00:00.5Z"),
        ("2026-07-10", "2026-01-01T00:00Z", "2026-07-09T22:00Z"),
        ("2026-10-25T02:30", "2026-12-01T00:00Z", "2026-10-25T00:30Z"),
        ("14:03:10", "2026-07-01T12:03:10Z", "2026-07-01T12:03:10Z"),
        ("14:03:10", "2026-07-01T12:03:09Z", "2026-06-30T12:03:10Z"),
        ("0:30", "2026-07-01T23:00Z", "2026-07-01T22:30Z"),
        ("02:30", "2026-10-25T01:10Z", "2026-10-25T00:30Z"),
        ("02:30", "2026-10-25T01:40Z", "2026-10-25T01:30Z"),
        ("02:30", "2026-03-29T12:00Z", "2026-03-28T01:30Z"),
        ("02:30", "2026-03-29T23:00Z", "2026-03-28T01:30Z"),
        ("-1d", "2026-03-29T12:00Z", "2026-03-28T12:00Z"),
        ("-1m30s", "2026-03-29T12:00Z", "2026-03-29T11:58:30Z"),
    ],
)
def test_what_a_time_means(text, now, meant):
    assert parse_moment(text, datetime.fromisoformat(now)) == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    "text", ["", "30s", "-30", "25:00", "1700000000:0", "-999999999d", "2026-03-29T02:30"]
)
def test_what_is_no_time(text):
    with pytest.raises(ValueError, match=r"is not a time|skipped"):
        parse_moment(text)


@given(st.datetimes(datetime(1970, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
@example(datetime(2016, 12, 31, 23, 59, 59, 999999, UTC))
@example(datetime(2017, 1, 1, tzinfo=UTC))
def test_a_datetime_is_the_tai_that_the_bbc_says_and_comes_back(moment):
    assert str(Timestamp(moment)) == bbc.Timestamp.from_datetime(moment).to_sec_nsec()
    assert Timestamp(moment).to_datetime() == moment


def test_a_datetime_serves_as_a_timestamp(client):
    flow, later = client.create_flow(rate=1), NOON + timedelta(seconds=1)
    flow.put(NOON.astimezone(), b"a")
    with flow.writer() as writer:
        writer.write(later, b"b")
    assert flow.get(NOON).timestamp == Timestamp(f"{NOON.timestamp() + 37:.0f}:0")
    assert [bytes(frame.data) for frame in (*flow.get_many([NOON]), *flow.read(TimeRange(later)))] == [
        b"a",
        b"b",
    ]
    with pytest.raises(ValueError, match="has no zone"):
        flow.get(datetime(2026, 7, 1))


def test_from_and_to_work_wherever_a_range_does(framewell, client):
    flow, between = recording(client, NOON), ["--from", "2026-07-01T12:00:02", "--to", "2026-07-01T10:00:04Z"]
    times = ["2026-07-01T12:00:02.000+02:00", "2026-07-01T12:00:03.000+02:00"]
    assert [frame["time"] for frame in framewell.json("ls", flow.id, *between)] == times
    assert framewell("ls", flow.id, *between).stdout.split()[5::6] == ["TIME", *times]
    assert times[1] in framewell("tail", flow.id, *between[:2], "--count", 2).stdout
    assert framewell.json("clip", flow.id, *between)["flows"][0]["frames"] == 2
    assert framewell("get", flow.id, times[0]).stdout_bytes == flow.nth(2).data
    [row] = [line for line in framewell("ls", *between).stdout.splitlines() if flow.id in line]
    assert row.endswith("2026-07-01T12:00:00+02:00/2026-07-01T12:00:10+02:00")
    assert "Removed 4 frames in ../2026-07-01T12:00:04+02:00" in framewell("rm", flow.id, *between[2:]).stdout
    assert "2026-07-01T12:00:00+02:00/" in framewell("history", flow.id).stdout


@pytest.mark.parametrize(
    ("rate", "tags", "timecode", "first", "count"),
    [
        (25, {}, "23:59:59:23-00:00:00:01", 23, 4),
        (25, {}, "00:00:00:20-", 45, 5),
        (25, {}, "23:59:58:00-23:59:59:01", 0, 2),
        (30, {}, "00:00:00:01", 31, 1),
        (25, {"framewell_timecode": "03:00:00:00"}, "01:00:36:24-01:00:37:00", 24, 2),
    ],
)
def test_a_recordings_timecode_is_the_one_that_its_export_has(
    framewell, client, rate, tags, timecode, first, count
):
    flow = client.create_flow(rate=rate, tags=tags)
    start = flow.number_of(datetime.fromisoformat("2026-07-01T23:59:59+02:00"))
    fill(flow, range(start, start + 50))
    listed = framewell.json("ls", flow.id, "--timecode", timecode)
    assert [frame["number"] - start for frame in listed] == list(range(first, first + count))
    assert not first or framewell("get", flow.id, timecode[:11]).stdout_bytes == flow.nth(first).data


def test_a_time_ago_is_a_separate_argument(framewell, client):
    flow = recording(client, datetime.now(UTC) - timedelta(minutes=10), 600)
    assert len(framewell.json("ls", flow.id, "--from", "-5m", "--to", "-270s")) in (30, 31)
    assert framewell("get", flow.id, "-5m").stdout_bytes


def test_footage_that_starts_at_zero_is_not_taken_for_old(framewell, client):
    flow = fill(client.create_flow(rate=1), range(3))
    assert "is no recording" in framewell.fails("rm", flow.id, "--to", "-7d")
    assert flow.id not in framewell("ls", "--source", flow.metadata["source_id"], "--to", "-7d").stdout
    assert "not after --from" in framewell.fails("ls", flow.id, "--from", "-1m", "--to", "-2m")
    assert "only one of" in framewell.fails("ls", flow.id, "--from", "-1m", "--frames", "1")
    assert "--from" in framewell.fails("ls", flow.id, "--from", "yesterday")


@pytest.mark.parametrize(
    ("source", "name", "timecode"),
    [
        ("-f lavfi -i testsrc2=s=64x36:r=30:d=2 -f lavfi -i sine=d=2", "out.mp4", "12:01:00:06"),
        ("-f lavfi -i testsrc2=s=64x36:r=25:d=2", "out.mkv", "12:01:00:05"),
        ("-f lavfi -i testsrc2=s=64x36:r=30000/1001:d=2", "out.mov", "12:01:00;05"),
        (
            "-f lavfi -i testsrc2=s=64x36:r=25:d=2 -vf select=mod(n+1\\,9) -fps_mode vfr",
            "out.mov",
            "12:01:00:05",
        ),
        ("-f lavfi -i testsrc2=s=64x36:r=25:d=2 -timecode 01:00:00:00", "out.mov", "01:00:01:05"),
    ],
)
def test_an_export_carries_the_time_of_day(framewell, tmp_path, source, name, timecode):
    ffmpeg(*source.split(), "-c:v", "mpeg4", "-g", 1, tmp_path / "in.mov")
    made = framewell.json("ingest", tmp_path / "in.mov", "--start", Timestamp(NOON + timedelta(seconds=59)))
    framewell("export", made["id"], tmp_path / name, "--from", "2026-07-01T12:01:00.2")
    found = probe(tmp_path / name, "format_tags:stream_tags")
    tags = {
        key.lower(): value
        for one in (*found["streams"], found["format"])
        for key, value in one["tags"].items()
    }
    assert (tags["timecode"], tags["creation_time"][:19]) == (timecode, "2026-07-01T10:01:00")


def test_a_wav_has_it_as_its_time_reference(framewell, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=r=48000:d=1", tmp_path / "in.wav")
    made = framewell.json("ingest", tmp_path / "in.wav", "--start", Timestamp(NOON))
    framewell("export", made["id"], tmp_path / "out.wav", "--from", "2026-07-01T12:00:00.5")
    tags = probe(tmp_path / "out.wav", "format_tags")["format"]["tags"]
    assert (tags["date"], tags["creation_time"]) == ("2026-07-01", "12:00:00")
    assert int(tags["time_reference"]) == 12 * 3600 * 48000 + 24000
