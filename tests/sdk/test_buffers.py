from hypothesis import given
from hypothesis import strategies as st

from framewell.model.buffers import MIB, Buffers, slice_chunks


def kept(buffers):
    return {size // MIB: len(blocks) for size, blocks in buffers._spare.items() if blocks}


def test_no_more_spare_buffers_are_dropped_than_the_limit_needs_and_other_sizes_go_first(monkeypatch):
    monkeypatch.setattr("framewell.model.buffers._MAX_SPARE", 8 * MIB)
    buffers = Buffers()
    assert len([buffers.take(MIB) for _ in range(10)]) == 10
    assert kept(buffers) == {1: 8}
    buffers.take(2 * MIB)
    assert kept(buffers) == {1: 6, 2: 1}
    buffers.take(16 * MIB)
    assert kept(buffers) == {1: 6, 2: 1}


@given(st.lists(st.binary(max_size=4), max_size=6), st.integers(0, 26), st.integers(0, 26))
def test_a_slice_of_chunks_is_that_of_their_concatenation(chunks, start, size):
    assert b"".join(slice_chunks(chunks, start, size)) == b"".join(chunks)[start : start + size]
