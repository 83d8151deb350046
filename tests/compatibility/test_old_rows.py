"""Format 1 kept TAMS's fields in free-form maps. The typed records read and write the same bytes."""

import pytest
from msgspec.msgpack import encode

from framewell_service.objects.record import ObjectFields
from framewell_service.objects.rows import decode_record
from framewell_service.timeline.rows import decode_segment
from framewell_service.timeline.segment import SegmentFields


@pytest.mark.parametrize(
    "details",
    [
        {},
        {"id": "chosen", "is_init": True},
        {"timerange": "[0:0_1:0]", "key_frame_count": 0, "init": "other", "elsewhere": True},
    ],
)
def test_an_object(details):
    row = {"name": "a", "size": 1, "etag": "", "start": 0, "end": 1} | (
        {"details": details} if details else {}
    )
    record = decode_record(encode(row))
    assert (record.tams, record.crc32c) == (ObjectFields(**details), None)
    assert encode(record) == encode(row)


def test_a_segment():
    fields = {
        "last_duration": "0:1",
        "sample_offset": 0,
        "sample_count": 2,
        "timerange": "[0:0]",
        "ts_offset": "0:0",
    }
    row = [0, 1, "a", 0, 0, 1, 1, 1, 7, [], [], [], fields, "25"]
    assert decode_segment(encode(row)).tams == SegmentFields(**fields)
    assert encode(decode_segment(encode(row))) == encode(row)
