import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, Fleet, examples_of

from rfwarden.federated.messages import Reason, Task

CODECS = [{"top_k": 0.25}, {"bits": 8}, {"top_k": 0.25, "bits": 8}]
CHANGES = np.random.default_rng(0).normal(size=(3, LAYOUT.size))


@pytest.mark.parametrize("compression", CODECS, ids=str)
def test_what_compression_leaves_out_arrives_later(compression):
    fleet = Fleet({"a": lambda plan: CHANGES[plan.round] if plan.round < 3 else 0}, compression=compression)
    for _ in range(3):
        fleet.round()
    assert np.abs(fleet.vector - CHANGES.sum(axis=0)).max() > 1e-3
    for _ in range(12):
        fleet.round()
    assert_allclose(fleet.vector, CHANGES.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize("compression", CODECS, ids=str)
@pytest.mark.parametrize(
    ("factor", "reason"),
    [(np.nan, Reason.NOT_FINITE), (1e9, Reason.OUT_OF_BOUNDS)],
)
def test_a_diverged_round_does_not_spoil_the_next(compression, factor, reason):
    fleet = Fleet({"a": factor * CHANGES[0]}, compression=compression)
    assert fleet.round().refused == (("a", reason),)
    fleet.trainers["a"].step = CHANGES[1]
    assert fleet.round().admitted == ("a",)
    assert np.abs(fleet.vector).max() == pytest.approx(np.abs(CHANGES[1]).max())


def test_held_out_examples_set_the_threshold_and_then_join_the_gallery():
    fleet, counts = Fleet(examples={"a": examples_of([0, 1, 2] * 4)}), []
    fleet.lie(["a"], lambda task, sent: counts.append((task, sent.counts.sum())) or sent)
    fleet.finalise()
    assert counts == [
        (Task.STATISTICS, 9),
        (Task.SPREADS, 9),
        (Task.SCORES, 3),
        (Task.STATISTICS, 12),
        (Task.SPREADS, 12),
    ]


def test_a_sensor_with_no_examples_answers_and_changes_nothing():
    fleet = Fleet({"a": 1, "b": 99}, {"a": examples_of([0, 1, 2] * 4), "b": examples_of([])})
    assert fleet.round().admitted == ("a", "b")
    assert_allclose(fleet.vector, 1)
    fleet.finalise()


def test_only_the_trained_part_is_sent():
    fleet = Fleet({"a": 1}, network={"trained": "head"})
    assert fleet.round().upload_bytes["a"] < 500
    assert np.flatnonzero(fleet.vector).tolist() == sorted(np.concatenate(LAYOUT.head_rows))
