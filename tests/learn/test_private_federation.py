import numpy as np
import pytest
from numpy.testing import assert_allclose
from private_fleet import PRIVATE, SETTINGS, federation_of, units_of
from stub_fleet import STRANGER, examples_of, features_of, named, sites

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Task
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.state import Checkpoint
from rfwarden.learn import dp_sgd as private_trainer
from rfwarden.learn.federation import make_worker
from rfwarden.privacy import worker
from rfwarden.privacy.accountant import budget, epsilon_of
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.mechanisms import gaussian

pytestmark = pytest.mark.usefixtures("small_bundled_model")
FRESH = examples_of(np.arange(300) % 3, 99)


def spent(ledger, sensors):
    return ledger.spent([unit for name, own in sensors.items() for unit in units_of(own, name)])


@pytest.mark.parametrize(("epsilon", "steps"), [(0.1, 1), (1, 1), (3, 2)])
def test_dp_accounting_finds_the_same_epsilon_for_the_noise_that_a_run_draws(ledger, monkeypatch, epsilon, steps):
    from dp_accounting import GaussianDpEvent
    from dp_accounting.pld import PLDAccountant

    drawn, multipliers, sensors = [], [], sites(1)
    for module, bound in ((worker, 1), (private_trainer, private_trainer.CLIP)):
        monkeypatch.setattr(module, "gaussian", lambda d, shape, b=bound: drawn.append(d / b) or gaussian(d, shape))

    def listener(plan, tensors, update):
        # A step draws once. The arrays of any other answer share one bound.
        multipliers.extend(drawn if plan.task is Task.TRAIN else [min(drawn)])
        drawn.clear()

    federation = federation_of(sensors, ledger, epsilon, training={"local_steps": steps})
    federation.transport.listener = listener
    model, accountant = federation.run("test").model, PLDAccountant(value_discretization_interval=epsilon / 2000)
    assert len(multipliers) == 2 + 4 * steps + 3
    for multiplier in multipliers:
        accountant.compose(GaussianDpEvent(multiplier))
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, rel=1e-3)
    assert [epsilon_of(each) for each in spent(ledger, sensors)] == pytest.approx([epsilon] * 12)
    assert model.manifest.epsilon == epsilon


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"compression": {"top_k": 0.25, "bits": 8}},
        *[{"aggregation": {"rule": rule}} for rule in ("mean", "krum", "multi-krum", "median", "trimmed-mean")],
        {"aggregation": {"edges": 2}},
        {"federation": {"buffer": 3}, "simulation": {"slow_share": 0.2, "slowdown": 2}},
        {"federation": {"sensors_per_round": 2}},
        {"simulation": {"attack": "scaling"}},
    ],
    ids=str,
)
def test_it_learns_within_the_budget_with_each_method(ledger, repeatable_noise, sections):
    sensors = sites(5, 150)
    result = federation_of(sensors, ledger, 8, **sections).run("test")
    assert np.mean(features_of(FRESH, result.model.weights).logits.argmax(axis=1) == FRESH.labels) > 0.9
    assert min(named(result.model, label, label) for label in range(3)) > 0.8
    assert not any(record.refused for record in result.records)
    shares = spent(ledger, sensors) / budget(8)
    assert 0.09 + 0.14 + 0.35 - 1e-9 < shares.min() <= shares.max() < 1 + 1e-9


def test_it_rejects_a_stranger(ledger, repeatable_noise):
    model = federation_of(sites(2, 900), ledger, 8).run("test").model
    assert sum(named(model, STRANGER, label) for label in range(3)) < 0.1


def outcome(folder, sensors):
    folder.mkdir()
    return federation_of(sensors, Ledger(folder, create=True), 1).run("test")


def test_the_records_and_the_manifest_say_nothing_of_the_data(tmp_path):
    few = outcome(tmp_path / "few", sites(2))
    other = outcome(tmp_path / "other", {"s0": examples_of([]), "s1": examples_of([2] * 200)})
    assert few.records == other.records
    assert {(record.loss, record.claimed_accuracy) for record in few.records} == {(None, None)}
    assert dict(few.model.manifest) | {"thresholds": 0} == dict(other.model.manifest) | {"thresholds": 0}
    for name, space in few.model.gallery.spaces.items():
        assert (space.covariance == other.model.gallery.spaces[name].covariance).all()


def test_the_same_seed_gives_another_model(tmp_path):
    first, second = (outcome(tmp_path / name, sites(1)).model for name in "ab")
    assert np.mean(first.weights["head.weight"] == second.weights["head.weight"]) < 0.1


@pytest.mark.parametrize("answers", [1, 4, 5, 8, 13, 18])
@pytest.mark.parametrize("compression", [{}, {"top_k": 0.25, "bits": 8}], ids=["exact", "compressed"])
def test_a_crash_before_an_upload_has_paid_for_it_and_resuming_pays_nothing_twice(tmp_path, answers, compression):
    sensors, sent = sites(2), []

    def run(crash_at):
        def listener(plan, tensors, update):
            sent.append(((plan.sensor, plan.task, plan.round), update.payload))
            if len(sent) == crash_at:
                raise KeyboardInterrupt

        federation = federation_of(
            sensors, Ledger(tmp_path, create=True), 1, Checkpoint(tmp_path, "run"), compression=compression
        )
        federation.transport.listener = listener
        federation.run("test")

    with pytest.raises(KeyboardInterrupt):
        run(answers)
    costs = np.repeat([0.07, 0.02, *[0.14] * 4, 0.26, 0.06, 0.03], 2)[:answers]
    expected = np.repeat([costs[::2].sum(), costs[1::2].sum()], 12)
    assert_allclose(spent(Ledger(tmp_path), sensors) / budget(1), expected)
    run(None)
    assert_allclose(spent(Ledger(tmp_path), sensors), budget(1))
    assert len(sent) > len(set(sent)) == 18


def test_a_sensor_with_a_budget_takes_no_part_in_a_run_without_noise(ledger):
    with pytest.raises(InputError, match="asks for exact updates"):
        make_worker(RunConfig(spec=PRIVATE, settings=SETTINGS), FRESH, None, None, worker.Allowance(1, ledger, []))
