import random
from fractions import Fraction

from framewell.model.rate import frame_start_ns
from framewell.model.timecode import format_timecode, parse_timecode
from tests.js.node import run, run_tests

STARTS = [
    ("25", "10:00:00:00"),
    ("24000/1001", "23:59:00:00"),
    ("30000/1001", "00:00:00;00"),
    ("60000/1001", "00:59:59;30"),
]
DPX_LAYOUTS = [
    "gray",
    "rgb24",
    "rgba",
    "gbrp10le",
    "gbrp10be",
    "gbrp12le",
    "gbrp12be",
    "rgb48le",
    "rgba64be",
    "gray16be",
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


def test_timecode_gaps_and_dpx(tmp_path):
    files = [tmp_path / f"{layout}.dpx" for layout in DPX_LAYOUTS]
    # An odd width, so that rows need padding.
    outputs = [word for file in files for word in ("-frames", 1, "-pix_fmt", file.stem, file)]
    run("ffmpeg", "-f", "lavfi", "-i", "testsrc=s=37x20", *outputs)
    inputs = [word for file in files for word in ("-i", file)]
    raw = ("-f", "rawvideo", "-pix_fmt", "rgba", "-sws_flags", "accurate_rnd+full_chroma_int")
    run(
        "ffmpeg",
        *inputs,
        *(word for n, file in enumerate(files) for word in ("-map", n, *raw, f"{file}.rgba")),
    )
    run_tests("viewer-logic", timecodes=list(timecodes()), dpx=list(map(str, files)))
