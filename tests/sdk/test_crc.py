import random

import crc32c as reference
from hypothesis import given
from hypothesis import strategies as st

from framewell.model.crc import RunningCrc, crc32c


def test_the_published_check_value():
    assert (crc32c(b"123456789"), crc32c(b"")) == (0xE3069283, 0)


@given(st.lists(st.integers(0, 70_000), max_size=4), st.integers())
def test_it_agrees_with_another_library_however_the_bytes_are_cut(sizes, seed):
    pieces = [random.Random(seed + size).randbytes(size) for size in sizes]
    running = RunningCrc()
    for piece in pieces:
        running.update(memoryview(b"x" + piece)[1:])
    expected = reference.crc32c(b"".join(pieces))
    assert (crc32c(b"".join(pieces)), running.digest()) == (expected, expected.to_bytes(4))
