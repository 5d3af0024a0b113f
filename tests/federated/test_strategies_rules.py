import numpy as np
import pytest
from numpy.testing import assert_allclose

from rfwarden.federated.payload import Layout
from rfwarden.federated.settings import Settings
from rfwarden.federated.strategies import Contribution, aggregate, clip, through_edges

SHAPES = {"body": (2,), "head.weight": (3, 2), "head.bias": (3,)}
ZEROS = {name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}
LAYOUT = Layout(ZEROS, "all")
RULES = ("filtered", "mean", "krum", "multi-krum", "median", "trimmed-mean")
ALL = [10, 10, 10]


def update(counts, change, **rest):
    return Contribution(np.array(counts), np.full(LAYOUT.size, change, np.float32), **rest)


def merged(updates, rule="mean", **rest):
    return LAYOUT.restore(ZEROS, aggregate(updates, LAYOUT, Settings().changed(aggregation={"rule": rule, **rest})))


def test_changes_are_weighted_by_example_counts():
    for value in merged([update(ALL, 4), update([30, 30, 30], 8)]).values():
        assert_allclose(value, 0.25 * 4 + 0.75 * 8)


@pytest.mark.parametrize("rule", RULES)
def test_the_change_is_single_precision_and_leaves_the_updates_alone(rule):
    updates = [update(ALL, number, scale=0.5) for number in range(5)]
    assert aggregate(updates, LAYOUT, Settings().changed(aggregation={"rule": rule})).dtype == np.float32
    assert all((each.delta == number).all() for number, each in enumerate(updates))


def test_a_head_row_moves_only_with_those_who_hold_its_label():
    change = merged([update([10, 10, 0], 4), update([30, 0, 0], 9)])
    assert_allclose(change["body"], (20 * 4 + 30 * 9) / 50, rtol=1e-6)
    assert_allclose(change["head.bias"], [(10 * 4 + 30 * 9) / 40, 4, 0])
    assert_allclose(change["head.weight"], [[7.75, 7.75], [4, 4], [0, 0]])


@pytest.mark.parametrize(("rule", "weights"), [("median", "size"), ("trimmed-mean", "size"), ("mean", "uniform")])
def test_a_rare_labels_row_is_not_drowned_by_those_who_lack_it(rule, weights):
    updates = [update([10, 0, 0], step) for step in (1, 2, 3, 4)] + [update([10, 10, 0], 5)]
    change = merged(updates, rule, weights=weights)
    assert_allclose(change["head.bias"], [3, 5, 0], rtol=1e-6)
    assert_allclose(change["head.weight"], [[3, 3], [5, 5], [0, 0]], rtol=1e-6)


def test_a_label_that_nobody_else_holds_does_not_get_round_the_cap():
    change = merged([update([10, 0, 0], 0), update([10, 0, 0], 0), update([0, 10**6, 0], 6)])
    assert_allclose(change["body"], 6 * 40 / 60)


@pytest.mark.parametrize("rule", RULES)
def test_a_sensor_with_no_examples_has_no_say(rule):
    assert_allclose(merged([update([0, 0, 0], 99), update([1, 1, 1], 2)], rule)["body"], 2)
    assert_allclose(merged([update([0, 0, 0], 99)], rule)["body"], 0)


def test_clipping_cuts_each_delta_to_the_bound():
    change = merged([clip(update(ALL, step), 3 * LAYOUT.size**0.5) for step in (1, 2, 3, 4, -1e8)], "filtered")
    for value in change.values():
        assert_allclose(value, (1 + 2 + 3 + 3 - 3) / 5, rtol=1e-5)


def test_under_the_default_a_fifth_of_the_sensors_claim_at_most_a_third_of_the_say():
    change = merged([update(ALL, 1)] * 8 + [update([10**6] * 3, -1)] * 2, "filtered")
    assert_allclose(change["body"], 2 / 3 - 1 / 3, rtol=1e-5)


@pytest.mark.parametrize("rule", ["krum", "multi-krum", "median", "trimmed-mean"])
def test_one_huge_update_does_not_move_a_robust_rule(rule):
    updates = [update(ALL, step) for step in (1.001, 1.003, 1.002, 1.004, 1e8)]
    assert_allclose(merged(updates, rule)["body"], 1.0025, atol=6e-4)


def test_a_stale_change_is_scaled_down_and_not_made_up_for():
    assert_allclose(merged([update(ALL, 4), update(ALL, 8, scale=0.25)])["body"], (4 + 2) / 2)
    assert_allclose(merged([update(ALL, 8, scale=0.25)], "median")["body"], 2)


@pytest.mark.parametrize("weights", ["size", "uniform", "performance"])
def test_averaging_through_edges_is_averaging(weights):
    rng, settings = np.random.default_rng(0), Settings().changed(aggregation={"rule": "mean", "weights": weights})
    merits = rng.random(5) if weights == "performance" else np.ones(5)
    updates = {
        name: update(rng.integers(10, 20, 3), rng.normal(size=LAYOUT.size), merit=merit)
        for name, merit in zip("abcde", merits, strict=True)
    }
    change, edges = through_edges(updates, dict(zip("abcde", (0, 0, 0, 2, 2), strict=True)), LAYOUT, settings)
    assert edges == 2
    assert_allclose(change, aggregate(list(updates.values()), LAYOUT, settings), atol=1e-6)


def test_each_edge_applies_the_rule_and_the_cloud_averages():
    updates = {name: update(ALL, step) for name, step in zip("abcdef", (1, 2, 900, 5, 6, -900), strict=True)}
    edge_of = {name: index // 3 for index, name in enumerate(updates)}
    change, _ = through_edges(updates, edge_of, LAYOUT, Settings().changed(aggregation={"rule": "median"}))
    assert_allclose(change, (2 + 5) / 2)


FLOWER_SHAPES = {"body": (7, 9), "head.bias": (3,), "head.weight": (3, 4)}
REFERENCES = {
    "mean": lambda flower, results, faulty: flower.aggregate(results),
    "krum": lambda flower, results, faulty: flower.aggregate_krum(results, faulty, 0),
    "multi-krum": lambda flower, results, faulty: flower.aggregate_krum(results, faulty, len(results) - faulty),
    "median": lambda flower, results, faulty: flower.aggregate_median(results),
    "trimmed-mean": lambda flower, results, faulty: flower.aggregate_trimmed_avg(results, 0.2),
}


@pytest.mark.parametrize("rule", REFERENCES)
@pytest.mark.parametrize(("sensors", "faulty"), [(5, 1), (10, 2), (16, 3)])
@pytest.mark.parametrize("wildness", [1, 1000])
def test_a_rule_gives_flowers_result(rule, sensors, faulty, wildness):
    flower = pytest.importorskip("flwr.server.strategy.aggregate")
    rng = np.random.default_rng([sensors, wildness])
    for _ in range(5):
        scales = rng.permutation([wildness] * faulty + [1] * (sensors - faulty))
        changes = [
            {name: rng.normal(0, s, shape).astype(np.float32) for name, shape in FLOWER_SHAPES.items()} for s in scales
        ]
        counts, layout = rng.integers(10, 40, sensors).tolist(), Layout(changes[0], "all")
        pairs = list(zip(changes, counts, strict=True))
        ours = aggregate(
            [Contribution(np.full(3, count), layout.flatten(change)) for change, count in pairs],
            layout,
            Settings().changed(aggregation={"rule": rule}),
        )
        theirs = REFERENCES[rule](flower, [(list(change.values()), 3 * count) for change, count in pairs], faulty)
        assert_allclose(ours, np.concatenate([each.ravel() for each in theirs]), atol=1e-6 * np.abs(ours).max())
