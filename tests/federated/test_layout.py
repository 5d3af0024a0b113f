import numpy as np
import pytest

from rfwarden.federated.payload import Layout

SIZES = {"stems.w": 1, "norm.running_var": 2, "side.bias": 4, "embedding.bias": 8, "head.bias": 16, "input.scale": 32}
WEIGHTS = {name: np.ones(size, np.float32) for name, size in SIZES.items()}


@pytest.mark.parametrize(("part", "size"), [("all", 31), ("top", 28), ("head", 16)])
def test_only_the_trained_part_is_in_the_vector(part, size):
    layout = Layout(WEIGHTS, part)
    vector = np.arange(2.0, size + 2)
    restored = layout.restore(WEIGHTS, vector)
    assert layout.flatten(restored).tolist() == vector.tolist()
    assert sum((value != 1).sum() for value in restored.values()) == size
    assert all((value == 1).all() for value in WEIGHTS.values())


def test_a_variance_never_falls_below_zero():
    restored = Layout(WEIGHTS, "all").restore(WEIGHTS, np.full(31, -1))
    assert (restored["norm.running_var"].tolist(), restored["stems.w"].tolist()) == ([0, 0], [-1])
