import random
from types import SimpleNamespace

import numpy as np
import pytest
from private_fleet import assert_gaussian

from rfwarden.privacy import mechanisms as noise


@pytest.mark.parametrize("deviation", [0.01, 40])
def test_it_is_gaussian_with_the_stated_deviation_and_independent(deviation):
    values = noise.gaussian(deviation, (2, 100_000))
    assert values.shape == (2, 100_000)
    assert_gaussian(values, deviation)
    assert_gaussian(values[0] + values[1], deviation * 2**0.5)
    assert_gaussian(values[0, ::2] - values[0, 1::2], deviation * 2**0.5)


def test_no_seed_repeats_it():
    import torch

    def seeded():
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        return noise.gaussian(1, (10_000,))

    assert_gaussian(seeded() - seeded(), 2**0.5)


@pytest.mark.parametrize(("byte", "sign"), [(b"\0", -1), (b"\xff", 1)])
def test_the_extremes_of_the_systems_entropy_give_finite_noise(monkeypatch, byte, sign):
    monkeypatch.setattr(noise, "os", SimpleNamespace(urandom=lambda count: byte * count))
    assert noise.gaussian(1, (3,)) == pytest.approx(sign * 16.42, abs=0.01)
