import numpy as np
import pytest

from rfwarden.federated.strategies import cluster


@pytest.mark.parametrize("groups", [(0, 1, 0, 1, 1, 1), (0, 1, 2, 2, 1, 0, 0), (0, 0, 0, 1)])
def test_groups_are_found_under_a_direction_that_all_share(groups):
    rng = np.random.default_rng(0)
    shared, *own = rng.normal(size=(4, 2000))
    directions = {f"s{n}": 10 * shared + own[group] + rng.normal(size=2000) for n, group in enumerate(groups)}
    assert tuple(cluster(directions, max(groups) + 1).values()) == groups


def test_too_few_sensors_get_a_cluster_each():
    assert cluster({"b": np.ones(3), "a": np.ones(3)}, 3) == {"a": 0, "b": 1}


def test_identical_directions_are_still_divided():
    assert set(cluster(dict.fromkeys("abcd", np.ones(3)), 2).values()) == {0, 1}
