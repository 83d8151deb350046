"""The index of a long file, which is held in fewer bytes than it is served in."""

import random

import numpy
import pytest

from framewell.media.containers.boxes import boxes
from framewell.media.muxing.layout import Layout
from framewell.media.muxing.sample_table import SampleTable
from framewell.media.muxing.samples import NONE, SAMPLE

_COUNT, _STEP = 30_000, 40_000_000


@pytest.mark.parametrize("first_keyframes", [1, 9000, _COUNT])
def test_a_long_table_reads_back_from_any_byte_and_is_held_in_less(first_keyframes):
    samples, chance = numpy.zeros(_COUNT, SAMPLE), random.Random(1)
    samples["pts"] = samples["dts"] = numpy.arange(_COUNT) * _STEP
    samples["duration"], samples["literal"] = _STEP, NONE
    sizes = [chance.randrange(70_000, 70_200) for _ in range(_COUNT)]
    sizes[20_000] = (1 << 32) - 1
    samples["size"], samples["source"] = sizes, numpy.cumsum(sizes) - sizes
    samples["keyframe"][:first_keyframes] = samples["keyframe"][::4000] = True
    table = SampleTable(25, 0, 0, (0, _COUNT * _STEP))
    for at in range(0, _COUNT, 8999):
        table.add(samples[at : at + 8999])
    chunks = numpy.concatenate(table.finish())
    assert (len(chunks), chunks["count"].sum()) == (_COUNT * 2 // 25, _COUNT)
    layout = Layout(table.boxes(chunks["count"], chunks["source"]), chunks[:0], [])
    whole = b"".join(layout.pieces(0, layout.size))

    def entries(kind, skip, word):
        found = [each for each in boxes(whole) if each.kind == kind]
        return [n for each in found for n in numpy.frombuffer(whole[each.start + skip : each.end], word)]

    assert entries(b"stsz", 20, ">u4") == sizes
    assert entries(b"co64", 16, ">u8") == chunks["source"].tolist()
    keyframes = [] if first_keyframes == _COUNT else (numpy.flatnonzero(samples["keyframe"]) + 1).tolist()
    assert entries(b"stss", 16, ">u4") == keyframes
    for _ in range(50):
        start, end = sorted(chance.sample(range(layout.size), 2))
        assert b"".join(layout.pieces(start, end)) == whole[start:end]
    assert layout.memory < layout.size / 2
