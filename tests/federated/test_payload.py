import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from rfwarden.federated.compression import Codec
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.payload import Layout, Payload, PayloadSchema, decode, encode
from rfwarden.federated.settings import CompressionSettings

WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)
DELTA = np.array([0.5, -2, 3], np.float32)
CODEC = Codec(3, CompressionSettings())
HONEST = encode(Payload(np.array([60, 40]), {"w": WEIGHTS}, DELTA), CODEC)


def read(data):
    return decode(data, PayloadSchema(2, {"w": (2, 3)}, CODEC), most_examples=100)


def test_a_payload_survives_encoding():
    payload = read(HONEST)
    assert payload.counts.tolist() == [60, 40]
    np.testing.assert_array_equal(payload.delta, DELTA)
    np.testing.assert_array_equal(payload.tensors["w"], WEIGHTS)


def test_a_transposed_view_is_encoded_by_its_values():
    payload = read(encode(Payload(np.array([1, 1]), {"w": np.asfortranarray(WEIGHTS)}, DELTA), CODEC))
    np.testing.assert_array_equal(payload.tensors["w"], WEIGHTS)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("w", None, Reason.WRONG_SHAPE),
        ("extra", WEIGHTS, Reason.WRONG_SHAPE),
        ("w", WEIGHTS.reshape(3, 2), Reason.WRONG_SHAPE),
        ("w", WEIGHTS.astype(np.float64), Reason.WRONG_SHAPE),
        ("w", np.where(WEIGHTS == 5, np.nan, WEIGHTS), Reason.NOT_FINITE),
        ("w", np.where(WEIGHTS == 5, -np.inf, WEIGHTS), Reason.NOT_FINITE),
        ("w", WEIGHTS * -1e9, Reason.OUT_OF_BOUNDS),
        ("bulk.values", None, Reason.WRONG_SHAPE),
        ("bulk.values", DELTA[:2], Reason.WRONG_SHAPE),
        ("bulk.values", DELTA * np.nan, Reason.NOT_FINITE),
        ("bulk.values", DELTA * 1e8, Reason.OUT_OF_BOUNDS),
        ("counts", None, Reason.WRONG_SHAPE),
        ("counts", np.array([1, 1, 1]), Reason.WRONG_SHAPE),
        ("counts", np.ones(2, np.float32), Reason.WRONG_SHAPE),
        ("counts", np.array([-1, 40]), Reason.BAD_COUNT),
        ("counts", np.array([61, 40]), Reason.BAD_COUNT),
        ("counts", np.array([2**62, 2**62]), Reason.BAD_COUNT),  # their sum wraps round in int64
    ],
)
def test_one_wrong_entry_is_refused(name, value, expected):
    entries = safetensors.numpy.load(HONEST) | {name: value}
    with pytest.raises(Refusal) as caught:
        read(safetensors.numpy.save({key: array for key, array in entries.items() if array is not None}))
    assert caught.value.reason is expected


@pytest.mark.parametrize("data", [b"", HONEST[:-1], HONEST + b"\0"], ids=["empty", "short", "long"])
def test_the_wrong_length_is_malformed(data):
    with pytest.raises(Refusal) as caught:
        read(data)
    assert caught.value.reason is Reason.MALFORMED


@given(st.binary(max_size=300))
def test_arbitrary_bytes_are_refused(data):
    with pytest.raises(Refusal):
        read(data)


@given(st.integers(0, len(HONEST) - 1), st.binary(min_size=1, max_size=8))
def test_an_overwritten_payload_is_refused_or_within_bounds(place, patch):
    try:
        payload = read(HONEST[:place] + patch + HONEST[place + len(patch) :])
    except Refusal:
        return
    assert payload.tensors["w"].shape == (2, 3)
    assert np.abs(payload.tensors["w"]).max() <= 1e8
    assert payload.counts.min() >= 0 and payload.counts.sum() <= 100


SIZES = {"stems.w": 1, "norm.running_var": 2, "side.bias": 4, "embedding.bias": 8, "head.bias": 16, "input.scale": 32}
LAYOUT_WEIGHTS = {name: np.ones(size, np.float32) for name, size in SIZES.items()}


@pytest.mark.parametrize(("part", "size"), [("all", 31), ("top", 28), ("head", 16)])
def test_only_the_trained_part_is_in_the_vector(part, size):
    layout = Layout(LAYOUT_WEIGHTS, part)
    vector = np.arange(2.0, size + 2)
    restored = layout.restore(LAYOUT_WEIGHTS, vector)
    assert layout.flatten(restored).tolist() == vector.tolist()
    assert sum((value != 1).sum() for value in restored.values()) == size
    assert all((value == 1).all() for value in LAYOUT_WEIGHTS.values())


def test_a_variance_never_falls_below_zero():
    restored = Layout(LAYOUT_WEIGHTS, "all").restore(LAYOUT_WEIGHTS, np.full(31, -1))
    assert (restored["norm.running_var"].tolist(), restored["stems.w"].tolist()) == ([0, 0], [-1])
