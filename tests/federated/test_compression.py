import tracemalloc
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from rfwarden.federated.compression import Codec, with_error_feedback
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.payload import Payload, PayloadSchema, decode, encode
from rfwarden.federated.settings import CompressionSettings
from rfwarden.federated.state import StoredMemory

VECTOR = np.random.default_rng(0).normal(size=100_001).astype(np.float32)
BOTH = Codec(1000, CompressionSettings(top_k=0.1, bits=8))


def sent(vector, **settings):
    """What arrives, and the bytes that it took."""
    codec = Codec(len(vector), CompressionSettings(**settings))
    data = encode(Payload(np.ones(1, int), {}, vector), codec)
    return decode(data, PayloadSchema(1, {}, codec), 1).delta, len(data)


def test_without_compression_a_value_is_exact_and_takes_four_bytes():
    arrived, size = sent(VECTOR)
    assert_array_equal(arrived, VECTOR)
    assert 0 < size - 4 * len(VECTOR) < 200


@pytest.mark.parametrize(("share", "kept"), [(1e-9, 1), (0.04, 4001), (0.5, 50_001)])
def test_top_k_keeps_exactly_the_largest(share, kept):
    least = np.sort(np.abs(VECTOR))[-kept]
    assert_array_equal(sent(VECTOR, top_k=share)[0], np.where(np.abs(VECTOR) >= least, VECTOR, 0))


def test_rounding_is_within_half_a_step_of_each_blocks_own_scale():
    blocks = VECTOR[: 12 * 256].reshape(12, 256) * np.logspace(-6, 5, 12, dtype=np.float32)[:, None]
    errors = (sent(blocks.ravel(), bits=8)[0].reshape(12, 256) - blocks) / (np.abs(blocks).max(axis=1)[:, None] / 127)
    assert np.abs(errors).max() <= 0.5001
    assert errors.var() == pytest.approx(1 / 12, rel=0.05)


def test_both_round_the_values_that_top_k_keeps():
    sparse, both = sent(VECTOR, top_k=0.04)[0], sent(VECTOR, top_k=0.04, bits=8)[0]
    assert_array_equal(both != 0, sparse != 0)
    assert np.abs(both - sparse).max() <= np.abs(VECTOR).max() / 254 * 1.001


@pytest.mark.parametrize("share", [0.04, 0.25])
def test_the_places_cost_little_more_than_their_entropy(share):
    places = sent(VECTOR, top_k=share)[1] - 4 * share * len(VECTOR)
    assert 1 < places / (len(VECTOR) * stats.entropy([share, 1 - share], base=2) / 8) < 1.25


@pytest.mark.parametrize(("settings", "least"), [({"bits": 8}, 4), ({"top_k": 0.04, "bits": 8}, 50)])
def test_the_real_encoding_is_this_many_times_smaller(settings, least):
    assert least < sent(VECTOR)[1] / sent(VECTOR, **settings)[1] < 1.2 * least


@pytest.mark.parametrize("size", [1, 7, 256, 257])
@pytest.mark.parametrize("value", [0, 1e-44, 3])
@pytest.mark.parametrize("top_k", [0.999, 1])
def test_odd_sizes_and_flat_vectors_survive(size, value, top_k):
    np.testing.assert_allclose(sent(np.full(size, value, np.float32), top_k=top_k, bits=8)[0], value, 1e-6, 1e-40)


@pytest.mark.parametrize("settings", [{"top_k": 0.1}, {"bits": 8}, {"top_k": 0.1, "bits": 8}], ids=str)
@pytest.mark.parametrize(
    ("value", "reason"), [(np.nan, Reason.NOT_FINITE), (-np.inf, Reason.NOT_FINITE), (1e9, Reason.OUT_OF_BOUNDS)]
)
def test_compression_does_not_hide_a_diverged_value(settings, value, reason):
    with pytest.raises(Refusal, match=reason):
        sent(np.append(VECTOR[:999], np.float32(value)), **settings)


def expand_with(name, data):
    return BOTH.expand(BOTH.compress(VECTOR[:1000]) | {name: np.frombuffer(data, np.uint8)})


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("bulk.codes", b"", Reason.MALFORMED),
        ("bulk.codes", zlib.compress(bytes(99)), Reason.MALFORMED),
        ("bulk.codes", zlib.compress(bytes(101)), Reason.MALFORMED),
        ("bulk.codes", zlib.compress(bytes(100))[:-1], Reason.MALFORMED),
        ("bulk.codes", zlib.compress(bytes(100)) + b"\0", Reason.MALFORMED),
        ("bulk.mask", zlib.compress(bytes(125)), Reason.WRONG_SHAPE),
        ("bulk.mask", zlib.compress(b"\xff" * 125), Reason.WRONG_SHAPE),
    ],
    ids=["empty", "short", "long", "cut", "trailing", "no places", "every place"],
)
def test_a_stream_of_anything_but_the_agreed_size_is_refused(name, data, reason):
    with pytest.raises(Refusal, match=reason):
        expand_with(name, data)


@pytest.mark.parametrize("name", ["bulk.mask", "bulk.codes"])
def test_a_deflate_bomb_is_refused_without_being_unpacked(name):
    bomb = zlib.compress(bytes(20 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=Reason.MALFORMED):
            expand_with(name, bomb)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_round_that_is_asked_again_after_a_restart_is_neither_lost_nor_sent_twice(tmp_path):
    def answer(number, delta):
        return BOTH.expand(BOTH.compress(with_error_feedback(delta, BOTH, number, StoredMemory(tmp_path, "run"))))

    owed, *deltas = VECTOR[:3000].reshape(3, 1000)
    StoredMemory(tmp_path, "run")["unsent"] = owed  # all that 0.2.0 stored
    arrived = 0
    for number, delta in enumerate([*deltas, *[0 * owed] * 22]):
        lost, again = answer(number, delta), answer(number, delta)
        assert_array_equal(again, lost)
        arrived += again
    np.testing.assert_allclose(arrived, owed + sum(deltas), atol=1e-3)
