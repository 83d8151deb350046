import random
from datetime import datetime
from fractions import Fraction

from framewell import Timestamp
from framewell.model.rate import frame_start_ns
from framewell.model.timecode import format_timecode, parse_timecode
from framewell.sequences.layout import Layout
from framewell.sequences.names import NumberedName
from tests.js.node import run_tests

STARTS = [
    ("25", "10:00:00:00"),
    ("24000/1001", "23:59:00:00"),
    ("30000/1001", "00:00:00;00"),
    ("60000/1001", "00:59:59;30"),
]


def timecodes():
    chance = random.Random(1)
    for text, start in STARTS:
        rate = Fraction(text)
        for number in [0, 1799, 1800, 17981, 17982, 107892, *chance.sample(range(2_000_000), 40)]:
            yield {
                "rate": {"numerator": rate.numerator, "denominator": rate.denominator},
                "start": start,
                "time": str(frame_start_ns(number, rate)),
                "text": format_timecode(parse_timecode(start, rate) + number, rate, ";" in start),
            }


def moments():
    for text in ["1980-06-01T00:00Z", "1998-12-31T23:59:59Z", "1999-01-01T00:00Z", "2026-07-01T12:00Z"]:
        yield {"date": text, "time": str(Timestamp(datetime.fromisoformat(text)).ns)}


def sequences():
    for names, start in [
        (["a.1001.dpx", "a.1002.dpx"], "3600:0"),
        (["b.-002.exr", "b.9.exr", "b.10.EXR"], None),
        (["c0.png", "c7.png"], "5:17"),
    ]:
        numbered = [NumberedName.parse(name) for name in names]
        layout = Layout.of(numbered, Fraction(30000, 1001), start and Timestamp(start))
        files = [[str(name), name.number, str(layout.time_of(name.number))] for name in numbered]
        yield {"tags": layout.tags(), "files": files}


def test_times_and_names_are_the_python_sdks():
    run_tests("viewer-logic", timecodes=[*timecodes()], moments=[*moments()], sequences=[*sequences()])
