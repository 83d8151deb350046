import random

import crc32c as reference
from hypothesis import given, settings
from hypothesis import strategies as st

from framewell.model.crc import ObjectCrc, RunningCrc, combine, crc32c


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


@given(st.binary(), st.integers(0, 200_000))
def test_two_crcs_combine_into_that_of_both_and_part_again(first, size):
    second = random.Random(size).randbytes(size)
    both = combine(crc32c(first), crc32c(second), size)
    assert both == reference.crc32c(first + second)
    assert combine(crc32c(first), both, size) == reference.crc32c(second)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0, 38, 70_000, 1 << 20, 2_500_001]), max_size=6), st.integers(300_000, 3 << 20)
)
def test_each_part_has_its_crc_wherever_frames_and_parts_end(sizes, part_size):
    chunks = [random.Random(at).randbytes(size) for at, size in enumerate(sizes)]
    crc, whole = ObjectCrc(), b"".join(chunks)
    for chunk in chunks:
        crc.extend(chunk, ObjectCrc(chunk))
    parts = [whole[at : at + part_size] for at in range(0, len(whole) or 1, part_size)]
    assert crc.value == reference.crc32c(whole)
    assert crc.of_parts(chunks, part_size) == list(map(reference.crc32c, parts))
