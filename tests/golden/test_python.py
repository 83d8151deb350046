"""The Python SDK reads and writes the golden streams."""

import io
import json
from pathlib import Path

import pytest

from framewell import Damaged, FramewellError, Unavailable
from framewell.model import stream_format
from framewell.reading.records import Records

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))}
PROBLEMS = {
    "cut": (Unavailable, "cut before its end"),
    "crc": (Damaged, "CRC"),
    "magic": (FramewellError, "not a frame stream"),
    "version": (FramewellError, "Upgrade"),
    "malformed": (FramewellError, "malformed"),
}


def stream(name):
    return Path(__file__).with_name(f"{name}.bin").read_bytes()


def read(data, seen, live):
    for item in Records(io.BytesIO(data).readinto, live=live):
        if isinstance(item, str):
            seen.append(item)
        else:
            seen += [
                (f.timestamp.ns, f.duration.ns, f.dts and f.dts.ns, f.keyframe, f.discard, f.data.hex())
                for f in item
            ]


def expected(record):
    if record["type"] == "cursor":
        return record["cursor"]
    times = int(record["timestamp"]), int(record["duration"] or 0), record["dts"] and int(record["dts"])
    return *times, record["keyframe"], record["discard"], record["data"]


def written(record):
    if record["type"] != "frame":
        payload = record.get("cursor") or record.get("body") or ""
        return stream_format.record(getattr(stream_format, record["type"].upper()), payload.encode())
    data, optional = bytes.fromhex(record["data"]), [record[name] for name in ("duration", "dts", "crc32c")]
    flags = record["keyframe"] * stream_format.KEYFRAME | record["discard"] * stream_format.DISCARD
    for flag, value in zip(
        (stream_format.HAS_DURATION, stream_format.HAS_DTS, stream_format.HAS_CRC), optional, strict=True
    ):
        flags |= flag * (value is not None)
    fields = (int(value or 0) for value in optional)
    return stream_format.frame_header(len(data), flags, int(record["timestamp"]), *fields) + data


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_reading(name, live):
    records, problem, seen = CASES[name]["records"], CASES[name]["problem"], []
    if problem or records[-1]["type"] == "error":
        kind, words = PROBLEMS[problem] if problem else (Damaged, json.loads(records[-1]["body"])["summary"])
        with pytest.raises(kind, match=words):
            read(stream(name), seen, live)
    else:
        read(stream(name), seen, live)
    assert seen == [expected(record) for record in records if record["type"] in ("frame", "cursor")]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["canonical"]])
def test_writing(name):
    assert stream_format.OPENING + b"".join(map(written, CASES[name]["records"])) == stream(name)


def test_a_stream_cut_at_any_byte_is_an_error():
    whole = stream("follow")
    for size in range(len(whole)):
        with pytest.raises(Unavailable):
            read(whole[:size], [], live=False)
