from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, PLAIN, Fleet, examples_of, named, sites

from rfwarden.federated.finalisation import MISLABELLING
from rfwarden.federated.robust import OPPOSING
from rfwarden.federated.strategies import TOO_FEW, cluster

AIMS = np.random.default_rng(0).normal(size=(2, LAYOUT.size))


def noisy(aim, factor=1):
    """Of one length, since a suspect still has its vote on the length that all are clipped to."""

    def step(plan):
        change = np.random.default_rng([plan.round, int(plan.sensor[1:]), 1]).normal(aim, 2)
        return factor * change / np.linalg.norm(change)

    return step


def level(weights):
    return float(weights["embedding.bias"][0])


@pytest.mark.parametrize(
    ("weights", "expected"),
    [("size", (1 + 3 * 3) / 4), ("uniform", 2), ("performance", (0.1 * 1 + 0.9 * 3) / (0.1 + 0.9))],
)
@pytest.mark.parametrize("claimed", [0, 1e8])
def test_weights_follow_the_settings_and_never_a_claimed_accuracy(weights, expected, claimed):
    examples = {"a": examples_of(np.arange(12) % 3), "b": examples_of(np.arange(36) % 3)}
    aggregation = PLAIN | {"weights": weights}
    fleet = Fleet({"a": 1, "b": 3}, examples, validator=lambda each: level(each) ** 2 / 10, aggregation=aggregation)
    fleet.lie(["a"], lambda _, sent: replace(sent, tensors=sent.tensors | {"accuracy": np.array([claimed])}))
    record = fleet.round()
    assert_allclose(fleet.vector, expected, rtol=1e-6)
    assert record.accuracy == pytest.approx(expected**2 / 10)


def test_shrinkage_settles_where_it_balances_the_change():
    fleet = Fleet({"a": 1, "b": 3}, aggregation=PLAIN | {"shrinkage": 0.2})
    for number in range(1, 6):
        fleet.round()
        assert_allclose(fleet.vector, 2 * 0.8 * (1 - 0.8**number) / 0.2, rtol=1e-5)


def test_momentum_is_torchs_nesterov():
    import torch

    changes, parameter = [1.0, -2.0, 0.5, 4.0], torch.zeros(1)
    optimiser = torch.optim.SGD([parameter], lr=1, momentum=0.75, nesterov=True)
    fleet = Fleet(dict.fromkeys("ab", lambda plan: changes[plan.round]))
    for change in changes:
        fleet.round()
        parameter.grad = torch.tensor([-change])
        optimiser.step()
        assert_allclose(fleet.vector, parameter.item(), rtol=1e-5)


def test_a_lone_update_gets_no_momentum():
    fleet = Fleet({"a": 1})
    for _ in range(3):
        fleet.round()
    assert_allclose(fleet.vector, 3)


def test_suspects_are_left_out_as_if_they_were_not_there():
    honest, step, why = dict.fromkeys(sites(8), noisy(AIMS[0])), noisy(AIMS[0], -1), OPPOSING
    clean, attacked = Fleet(honest), Fleet(honest | {"s8": step, "s9": step})
    for _ in range(3):
        assert (clean.round().left_out, attacked.round().left_out) == ({}, {"s8": why, "s9": why})
    assert_allclose(attacked.vector, clean.vector, atol=1e-6)
    assert Fleet(honest | {"s8": step, "s9": step}, aggregation=PLAIN).round().left_out == {}


@pytest.mark.parametrize("compression", [{}, {"top_k": 0.08, "bits": 8}], ids=["exact", "compressed"])
def test_two_honest_neighbours_stay_in_the_training(compression):
    steps = dict.fromkeys(sites(8), noisy(AIMS[0])) | dict.fromkeys(["s8", "s9"], noisy(AIMS[0] + 4 * AIMS[1]))
    examples = {name: examples_of(np.arange(12) % (3 if name >= "s8" else 2)) for name in steps}
    fleet = Fleet(steps, examples, compression=compression)
    for _ in range(5):
        record = fleet.round()
        assert (record.left_out, record.alike) == ({}, [["s8", "s9"]])
    # What they alone hear is learned, and so is the head's row for the label that they alone hold.
    assert np.corrcoef(fleet.vector, AIMS[1])[0, 1] > 6 / np.sqrt(LAYOUT.size)  # six deviations of chance
    assert np.corrcoef(fleet.vector[LAYOUT.head_rows[2]], AIMS[1][LAYOUT.head_rows[2]])[0, 1] > 0.5


@pytest.mark.parametrize("aggregation", [{}, {"weights": "uniform"}, {"edges": 2}], ids=str)
def test_copies_of_a_sensor_move_the_model_no_more_than_it_does_alone(aggregation):
    def trained(copies):
        hidden = AIMS[1] / np.linalg.norm(AIMS[1])
        steps = dict.fromkeys(sites(6), noisy(AIMS[0])) | {f"t{number}": hidden for number in range(copies)}
        fleet = Fleet(steps, dict.fromkeys(steps, examples_of(np.arange(12) % 3)), aggregation=aggregation)
        fleet.round()
        return fleet.vector

    assert_allclose(trained(3), trained(1), atol=1e-6)


def test_krum_takes_no_step_on_too_few_updates():
    fleet = Fleet(dict.fromkeys("abcd", 1) | {"e": np.nan}, aggregation={"rule": "krum"})
    assert fleet.round().left_out == dict.fromkeys("abcd", TOO_FEW)
    assert not fleet.vector.any()


def test_krum_goes_on_when_the_filter_leaves_out_one_of_its_five():
    fleet = Fleet(dict.fromkeys("abcd", 1) | {"e": 7}, aggregation={"rule": "krum", "momentum": 0})
    fleet.state.progression.mislabelling = ["e"]
    assert fleet.round().left_out == {"e": MISLABELLING}
    assert fleet.state.progression.rounds_finished == 1
    assert_allclose(fleet.vector, 1)


def test_the_default_clips_to_the_median_sensors_length():
    fleet = Fleet(dict(zip("abcde", (1, 2, 3, 4, 1e7), strict=True)), aggregation={"momentum": 0})
    assert fleet.round().left_out == {}
    assert_allclose(fleet.vector, (1 + 2 + 3 + 3 + 3) / 5, rtol=1e-4)


@pytest.mark.parametrize("attackers", [["s0"], ["s4", "s5"]], ids=["one", "two together"])
@pytest.mark.parametrize(
    ("federation", "aggregation"),
    [
        ({"sensors_per_round": 2}, {}),
        ({"buffer": 2}, {}),
        ({}, {"clusters": 3, "cluster_after": 1}),
        ({}, {"edges": 3}),
    ],
    ids=["two a round", "a buffer of two", "clusters", "edges"],
)
def test_a_scaling_attacker_is_clipped_even_where_it_is_half_or_all_of_a_group(federation, aggregation, attackers):
    def moves(factor):
        steps = {name: noisy(AIMS[0], factor if name in attackers else 1) for name in sites(6)}
        fleet, found = Fleet(steps, federation=federation, aggregation=aggregation | {"momentum": 0}), []
        for _ in range(6):
            before = [LAYOUT.flatten(each.weights) for each in fleet.state.clusters] or [fleet.vector]
            fleet.round()
            after = [LAYOUT.flatten(each.weights) for each in fleet.state.clusters] or [fleet.vector]
            found.append(np.linalg.norm(np.array(after) - before, axis=1).max())
        assert set(attackers) <= {name for each in fleet.records for name in each.admitted if name not in each.left_out}
        return found

    assert_allclose(moves(100), moves(1), rtol=1e-3)


@pytest.mark.parametrize("federation", [{"buffer": 2}, {"sensors_per_round": 2}], ids=str)
def test_the_first_round_takes_most_sensors_so_the_first_attackers_are_clipped(federation):
    first = Fleet(examples=sites(10), federation=federation, aggregation={"rule": "mean"}).round().admitted
    steps = {name: noisy(AIMS[0], 100 if name in first else 1) for name in sites(10)}
    fleet = Fleet(steps, federation=federation, aggregation={"momentum": 0})
    records = [fleet.round() for _ in range(5)]
    assert (len(first), [len(each.admitted) for each in records]) == (2, [6, 2, 2, 2, 2])
    assert set(first) < set(records[0].admitted)
    assert np.linalg.norm(fleet.vector) <= 5


def test_edges_take_the_sensors_in_the_order_of_their_names():
    steps = dict(zip("abcdef", (1, 2, 9, 10, 20, 90), strict=True))
    fleet = Fleet(steps, aggregation={"rule": "median", "momentum": 0, "edges": 2})
    assert fleet.round().edge_bytes == 2 * 4 * LAYOUT.size
    assert_allclose(fleet.vector, (2 + 20) / 2)


def test_an_edge_left_with_too_few_updates_for_its_rule_passes_nothing_on():
    steps = dict.fromkeys("abc", 1) | {"d": np.nan, "e": np.nan, "f": 1e6}
    fleet = Fleet(steps, aggregation={"rule": "trimmed-mean", "momentum": 0, "edges": 2})
    fleet.round()
    assert_allclose(fleet.vector, 1)


@pytest.fixture
def two_kinds():
    steps = {name: AIMS[int(name in ("s1", "s4"))] for name in sites(5)}
    return Fleet(steps, sites(5, 120), aggregation=PLAIN | {"clusters": 2, "cluster_after": 2})


def test_clusters_train_apart_and_the_shared_model_is_their_mean(two_kinds):
    two_kinds.round()
    assert two_kinds.state.clusters == []
    for _ in range(3):
        two_kinds.round()
    assert list(two_kinds.state.progression.clusters.values()) == [0, 1, 0, 0, 1]
    mean = 0.6 * AIMS[0] + 0.4 * AIMS[1]
    for model, aim in zip(two_kinds.state.clusters, AIMS, strict=True):
        assert_allclose(LAYOUT.flatten(model.weights), 2 * mean + 2 * aim, atol=1e-5)
    assert_allclose(two_kinds.vector, 4 * mean, atol=1e-5)


def test_a_newcomer_joins_the_nearest_cluster(two_kinds):
    two_kinds.route = lambda plan, tensors: [two_kinds.honest(plan, tensors)] * (plan.sensor != "s4" or plan.round > 2)
    for _ in range(3):
        two_kinds.round()
    clusters = two_kinds.state.progression.clusters
    assert "s4" not in clusters
    two_kinds.round()
    assert clusters["s4"] == clusters["s1"] != clusters["s0"]


def test_a_clusters_model_has_its_members_statistics_and_borrows_the_labels_they_lack():
    examples = {"s0": examples_of([0, 1, 2] * 80), "s1": examples_of([0, 1] * 120, 1, heard=[3, 1] * 120)}
    fleet = Fleet({"s0": AIMS[0], "s1": AIMS[1]}, examples, aggregation=PLAIN | {"clusters": 2, "cluster_after": 1})
    fleet.round()
    models = fleet.coordinator.finalise_clusters("test")
    assert named(models["s0"], 3, 0) == named(models["s1"], 0, 0) == 0
    assert min(named(models["s0"], 0, 0), named(models["s1"], 3, 0), named(models["s1"], 2, 2)) > 0.85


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
