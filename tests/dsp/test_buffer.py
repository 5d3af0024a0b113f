import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rfwarden.dsp.buffer import SampleBuffer

EDGES = st.none() | st.integers(-40, 40)


@given(st.lists(st.tuples(st.integers(0, 12), st.floats(0, 1), EDGES, EDGES), max_size=8))
def test_a_buffer_is_sliced_like_one_array(steps):
    buffer, array, made = SampleBuffer(), np.empty(0, np.complex64), 0
    for length, dropped_share, start, stop in steps:
        block, made = np.arange(made, made + length).astype(np.complex64), made + length
        buffer.append(block)
        dropped = int(dropped_share * (len(array) + length))
        buffer.drop(dropped)
        array = np.concatenate((array, block))[dropped:]
        assert len(buffer) == len(array)
        np.testing.assert_array_equal(buffer[start:stop], array[start:stop], strict=True)


def test_a_slice_within_one_block_is_not_copied():
    block = np.zeros(8, np.complex64)
    assert np.shares_memory(SampleBuffer(np.zeros(4, np.complex64), block)[5:9], block)


def test_a_buffer_counts_from_the_start_of_its_stream_and_drops_only_what_it_holds():
    buffer = SampleBuffer(np.zeros(8, np.complex64), first=100)
    buffer.drop(-5)
    assert (buffer.first, buffer.end) == (100, 108)
    buffer.drop(20)
    assert (buffer.first, buffer.end, len(buffer)) == (108, 108, 0)
