import numpy as np
from numpy.testing import assert_allclose

from rfwarden.updates.averaging import capped_counts, federated_average
from rfwarden.updates.payload import Payload

SHAPES = {"body": (2,), "head.weight": (3, 2), "head.bias": (3,)}
BASE = {name: np.ones(shape, np.float32) for name, shape in SHAPES.items()}


def update(counts, change):
    return Payload(np.array(counts), {name: np.full(shape, change, np.float32) for name, shape in SHAPES.items()})


def test_changes_are_weighted_by_example_counts():
    merged = federated_average(BASE, [update([10, 10, 10], 4), update([30, 30, 30], 8)])
    for name, value in merged.items():
        assert value.dtype == np.float32
        assert_allclose(value, np.full(SHAPES[name], 1 + 0.25 * 4 + 0.75 * 8))
    assert all((value == 1).all() for value in BASE.values())


def test_a_head_row_moves_only_with_those_who_hold_its_label():
    merged = federated_average(BASE, [update([10, 10, 0], 4), update([30, 0, 0], 9)])
    assert_allclose(merged["body"], 1 + (20 * 4 + 30 * 9) / 50)
    assert_allclose(merged["head.bias"], [1 + (10 * 4 + 30 * 9) / 40, 1 + 4, 1])
    assert_allclose(merged["head.weight"], [[8.75, 8.75], [5, 5], [1, 1]])


def test_a_claim_is_cut_to_four_times_the_median_among_holders():
    payloads = [update([10, 0, 5], 0), update([20, 0, 0], 0), update([10**6, 0, 10**6], 0)]
    assert capped_counts(payloads).tolist() == [[10, 0, 5], [20, 0, 0], [80, 0, 20]]


def test_a_label_that_nobody_else_holds_does_not_get_round_the_cap():
    merged = federated_average(BASE, [update([10, 0, 0], 0), update([10, 0, 0], 0), update([0, 10**6, 0], 6)])
    assert_allclose(merged["body"], 1 + 6 * 40 / 60)


def test_a_sensor_with_no_examples_has_no_say():
    assert_allclose(federated_average(BASE, [update([0, 0, 0], 99), update([1, 1, 1], 2)])["body"], 3)
    assert_allclose(federated_average(BASE, [update([0, 0, 0], 99)])["body"], 1)
