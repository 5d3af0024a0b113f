import numpy as np
import pytest

from rfwarden.datasets.labelled import BoxIndex
from rfwarden.dsp.bursts import Burst


def boxes(count, rng):
    sizes = 10 ** rng.uniform(-3, 1, (count, 2))
    return [Burst(rng.uniform(0, 10), seconds, rng.uniform(-3, 3), hertz, 0) for seconds, hertz in sizes]


@pytest.mark.parametrize("count", [0, 1, 300])
def test_it_agrees_with_comparing_every_box(count):
    rng = np.random.default_rng(0)
    index = BoxIndex(known := boxes(count, rng))
    for burst in boxes(100, rng):
        expected = {number: area for number, box in enumerate(known) if (area := burst.overlap(box))}
        assert list(zip(*index.overlapping(burst), strict=True)) == list(expected.items())


def test_a_burst_is_compared_with_its_neighbours_only():
    whole = Burst(0, 30, 0, 1e6, 0)
    index = BoxIndex([whole, *(Burst(n / 1000, 5e-4, 0, 1e5, 0) for n in range(30_000))])
    assert index.candidates(Burst(15.0002, 5e-4, 0, 1e5, 0)).tolist() == [0, 15_001]
