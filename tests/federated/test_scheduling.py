from collections import Counter

import numpy as np
import pytest
from stub_fleet import Fleet, sites

from rfwarden.federated.coordinator import choose
from rfwarden.federated.messages import Condition

WEAK = {
    "busy": Condition(cpu_load=0.7),
    "full": Condition(free_memory_bytes=3e8),
    "flat": Condition(battery=0.15),
    "far": Condition(link_bytes_per_s=3e5),
}
DEAD = Condition(0.999, 0, 0, 1e3)


def turns(conditions, count, rounds):
    waited, rng, asked = {}, np.random.default_rng(0), Counter()
    for _ in range(rounds):
        chosen = choose(conditions, waited, count, rng)
        waited = {name: waited.get(name, 0) + 1 for name in conditions.keys() - chosen}
        asked.update(chosen)
    return asked


@pytest.mark.parametrize("name", WEAK)
def test_any_scarce_resource_puts_a_sensor_last_until_it_has_waited(name):
    conditions, rng = {name: WEAK[name], "x": Condition(), "y": Condition()}, np.random.default_rng(0)
    assert choose(conditions, {name: 2}, 2, rng) == ["x", "y"]
    assert choose(conditions, {name: 3}, 1, rng) == [name]


def test_more_than_enough_gains_nothing():
    conditions = {"a": Condition(0, 1e9, 0.5), "b": Condition(), "boaster": Condition(-9, 1e30, 99, np.inf)}
    assert turns(conditions, 1, 30) == dict.fromkeys(conditions, 10)


def test_fit_sensors_are_preferred_and_none_starves():
    fleet = Fleet(examples=sites(4), conditions={"s0": DEAD}, federation={"sensors_per_round": 2})
    asked = Counter(name for _ in range(30) for name in fleet.round().admitted)
    assert 2 * asked["s0"] < min(asked["s1"], asked["s2"], asked["s3"])
    assert max(asked.values()) <= 5 * asked["s0"]


def test_a_random_choice_ignores_resources():
    fleet = Fleet(examples=sites(2), conditions={"s0": DEAD}, federation={"sensors_per_round": 1, "choice": "random"})
    assert 14 <= sum(fleet.round().admitted == ("s0",) for _ in range(40)) <= 26


def test_a_claim_that_is_no_number_gains_no_more_than_any_other_lie():
    conditions = {f"s{number}": Condition() for number in range(39)} | {"liar": Condition(cpu_load=np.nan)}
    asked = turns(conditions, 1, 400)
    assert asked.pop("liar", 0) <= 10
    assert min(asked[name] for name in conditions if name != "liar") >= 10


def test_nobody_to_choose_from():
    assert choose({}, {}, 3, np.random.default_rng(0)) == []
