import numpy as np
import pytest

from rfwarden.federated.robust import COLLUDING, OPPOSING, agreements, suspects


def honest(count, seed=0):
    """Mostly noise, with a cosine of 0.1 between any two."""
    shared, *own = np.random.default_rng(seed).normal(size=(count + 1, 16_384))
    return {f"s{number}": shared + 3 * noise for number, noise in enumerate(own)}


def judged(directions):
    return suspects(directions, agreements(directions))


def test_agreement_is_the_median_cosine_with_the_others():
    angles = {"a": 0, "b": np.pi / 3, "c": np.pi / 2, "d": np.pi}
    found = agreements({name: 5 * np.array([np.cos(angle), np.sin(angle)]) for name, angle in angles.items()})
    assert found == pytest.approx({"a": 0, "b": 0.5, "c": 0, "d": -0.5})


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 40])
def test_honest_sensors_are_not_suspected(count):
    assert [judged(honest(count, seed)) for seed in range(3)] == [{}] * 3


def test_a_site_with_nothing_in_common_is_not_suspected():
    assert [judged(honest(10) | {"rare": honest(1, seed)["s0"]}) for seed in range(1, 9)] == [{}] * 8


@pytest.mark.parametrize(("count", "flipped"), [(2, []), (4, ["s0"]), (10, ["s0", "s1"])])
def test_a_minority_that_undoes_the_training_is_found(count, flipped):
    directions = honest(count)
    directions |= {name: -directions[name] for name in flipped or ["s0"]}
    assert judged(directions) == dict.fromkeys(flipped, OPPOSING)


@pytest.mark.parametrize(("count", "found"), [(4, []), (5, ["s0", "s1"]), (10, ["s0", "s1"])])
def test_a_pair_with_a_hidden_aim_is_found_where_it_is_a_minority(count, found):
    directions, aim = honest(count), honest(1, seed=1)["s0"]
    directions |= {name: directions[name] + aim for name in ("s0", "s1")}
    assert judged(directions) == dict.fromkeys(found, COLLUDING)


def test_the_test_widens_where_sites_differ():
    assert suspects({}, {"a": 0.49, "b": 0.5, "c": 0.51, "d": 0.5, "e": -0.1}) == {"e": OPPOSING}
    assert suspects({}, {"a": 0.2, "b": 0.5, "c": 0.8, "d": 0.7, "e": -0.1}) == {}
