from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from private_fleet import Still, ask, assert_gaussian, units_of, whitened, worker_of
from stub_fleet import examples_of

from rfwarden.federated.messages import Task
from rfwarden.privacy import worker as module
from rfwarden.privacy.accountant import budget

SUMS = [Task.STATISTICS, Task.SPREADS, Task.SCORES]
OTHERS = examples_of(np.arange(9) % 3)


class Bottomless:
    """A ledger that lets every unit answer every time."""

    def release(self, key, units, cost, limit, make):
        self.cost = cost
        return make(np.ones(len(units), bool))


def with_recording(labels, value=None):
    """`OTHERS`, and one more unit with a burst for each of `labels`. `value` fills its features."""
    examples = examples_of([*OTHERS.labels, *labels], 1)
    for own, others in ((examples.images, OTHERS.images), (examples.signatures, OTHERS.signatures)):
        own[:9] = others
        own[9:] = own[9:] if value is None else value
    return replace(examples, units=np.minimum(np.arange(len(examples.labels)), 9))


def exact(examples, task):
    return whitened(ask(worker_of(examples, None), task))


@pytest.mark.parametrize("value", [None, 0, 1e4, -1e20, 3e38, np.inf, np.nan])
@pytest.mark.parametrize("labels", [[1], [1] * 200, [0, 1, 2] * 20], ids=["one burst", "many", "several labels"])
@pytest.mark.parametrize("task", SUMS)
def test_one_recording_moves_a_sum_by_at_most_one(task, labels, value):
    assert np.linalg.norm(exact(with_recording(labels, value), task) - exact(OTHERS, task)) <= 1 + 1e-4


@pytest.mark.parametrize("task", SUMS)
def test_a_far_off_recording_reaches_that_bound(task):
    moved = exact(with_recording([1] * 5, 1e4), task) - exact(OTHERS, task)
    assert np.linalg.norm(moved) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "number", "share"),
    [
        (Task.STATISTICS, 0, 0.07),
        (Task.SPREADS, 0, 0.02),
        (Task.STATISTICS, 4, 0.26),
        (Task.SPREADS, 4, 0.06),
        (Task.SCORES, 4, 0.03),
    ],
)
def test_each_sum_has_the_noise_that_it_states_and_pays_for(task, number, share):
    ledger, true, deviation = Bottomless(), exact(OTHERS, task), (share * budget(3)) ** -0.5
    worker = worker_of(OTHERS, ledger, 3)
    payloads = [ask(worker, task, number) for _ in range(max(3000 // len(true), 60))]
    noise = np.stack([whitened(each) for each in payloads]) - true
    assert_gaussian(noise, deviation)
    assert noise.std(axis=0).min() > deviation / 3
    assert (ledger.cost**-0.5, payloads[0].tensors["noise"][0]) == pytest.approx((deviation, deviation))


@pytest.mark.parametrize("task", Task)
def test_the_rest_of_a_payload_is_the_same_for_any_data(task):
    def outline(examples):
        worker = worker_of(examples, Bottomless())
        payload = ask(worker, task)
        shapes = {name: (value.shape, value.dtype) for name, value in payload.tensors.items()}
        return worker.size, payload.counts.tolist(), shapes, payload.delta.shape, [*payload.tensors.get("noise", ())]

    assert outline(OTHERS) == outline(examples_of([])) == outline(examples_of([2] * 50))
    assert not outline(OTHERS)[2].keys() & {"loss", "accuracy"}


@pytest.mark.parametrize(("task", "most"), [(Task.TRAIN, 0.56), *zip(SUMS, (0.78, 0.96, 0.99), strict=True)])
@pytest.mark.parametrize("vary", ["number", "run"])
def test_a_coordinator_that_asks_too_often_cannot_pass_the_budget(ledger, task, most, vary):
    worker = worker_of(OTHERS, ledger)
    for number in range(1, 36):
        ask(worker, task, **{vary: number if vary == "number" else str(number)})
    assert_allclose(ledger.spent(units_of(OTHERS)), most * budget(1))


def test_spent_recordings_add_nothing_while_new_ones_are_used(ledger, monkeypatch):
    monkeypatch.setattr(module, "gaussian", lambda deviation, shape: np.zeros(shape))
    examples, trainer = with_recording([1] * 5), Still()
    ledger.release(("earlier", "a", "all"), units_of(examples)[9:], budget(1), budget(1), lambda usable: b"")
    worker = worker_of(examples, ledger, trainer=trainer)
    ask(worker, Task.TRAIN)
    assert trainer.seen == [list(range(9))]
    for task in SUMS:
        assert_allclose(whitened(ask(worker, task)), exact(OTHERS, task), atol=1e-5)
    assert_allclose(ledger.spent(units_of(examples)) / budget(1), [0.14 + 0.35] * 9 + [1])


def test_a_question_asked_again_cannot_average_the_noise_away(ledger):
    first, again = (whitened(ask(worker_of(OTHERS, ledger), Task.STATISTICS)) for _ in range(2))
    assert (first == again).all()
    assert ledger.most_spent() == pytest.approx(0.26 * budget(1))
