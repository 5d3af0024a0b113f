import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, SPEC, examples_of, pictured, plan_for

from rfwarden.federated.settings import Settings
from rfwarden.learn.lsnet import LSNet, class_anchor_loss, load_weights
from rfwarden.learn.personal import fine_tuned
from rfwarden.learn.trainer import TorchTrainer

EXAMPLES = pictured(examples_of([0, 0, 0, 1]))
ROWS = np.arange(4)
CPU = torch.device("cpu")
BARE = {"optimiser": "sgd", "schedule": "constant", "learning_rate": 0.01, "momentum": 0, "weight_decay": 0}


def settings_of(trained="all", **training):
    changes = BARE | {"local_steps": 3, "balanced": False} | training
    return Settings().changed(network={"drop_path": 0, "trained": trained}, training=changes)


def trainer_of(**changes):
    return TorchTrainer(SPEC, settings_of(**changes), 0, CPU)


@pytest.fixture(scope="module")
def start():
    return trainer_of().initial_weights


@pytest.fixture(scope="module")
def descend(start):
    """The textbook update rules in NumPy, on the whole batch. Only the gradient comes from torch."""
    net, first = LSNet(SPEC.architecture, 3, 0), LAYOUT.flatten(start).astype(np.float64)

    def gradient(vector, log_priors):
        load_weights(net, LAYOUT.restore(start, vector))
        net.zero_grad()
        logits = net(torch.from_numpy(EXAMPLES.images).float())
        class_anchor_loss(logits, torch.from_numpy(EXAMPLES.labels), 10, 0.1, log_priors).backward()
        return LAYOUT.flatten({name: each.grad.numpy() for name, each in net.named_parameters()})

    def run(rates, optimiser="sgd", momentum=0, weight_decay=0, proximal=0, log_priors=0.0):
        vector, mean, square = first, 0, 0
        for step, rate in enumerate(rates, 1):
            slope = gradient(vector, log_priors) + proximal * (vector - first)
            if optimiser == "adamw":
                vector = vector * (1 - rate * weight_decay)
            else:
                slope = slope + weight_decay * vector
            if optimiser == "sgd":
                direction = mean = momentum * mean + slope
            else:
                mean, square = momentum * mean + (1 - momentum) * slope, 0.99 * square + 0.01 * slope**2
                direction = mean / (1 - momentum**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            vector = vector - rate * direction
        return vector - first

    return run


def assert_changed_by(trained, start, expected):
    assert np.linalg.norm(LAYOUT.flatten(trained) - LAYOUT.flatten(start) - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.5},
        {"proximal": 30},
        {"optimiser": "adam", "momentum": 0.8, "weight_decay": 0.5},
        {"optimiser": "adamw", "momentum": 0.8, "weight_decay": 0.5},
    ],
    ids=str,
)
def test_local_steps_follow_the_textbook_and_start_afresh_each_round(start, descend, choice):
    trainer, expected = trainer_of(**choice), descend([0.01] * 3, **choice)
    for number in range(2):
        assert_changed_by(trainer.train(start, EXAMPLES, ROWS, plan_for("a", number)).weights, start, expected)


@pytest.mark.parametrize(
    ("choice", "rates"),
    [
        ({"schedule": "inverse", "decay": 0.5}, [0.01 / (1 + 0.5 * 6)] * 3),
        ({"schedule": "cosine", "rounds": 12, "local_steps": 1}, [0.01 / 2 / 5]),
        ({"local_steps": None, "local_epochs": 2, "batch_size": 4}, [0.01] * 2),
    ],
)
def test_the_rate_and_the_number_of_steps_in_round_six(start, descend, choice, rates):
    assert_changed_by(trainer_of(**choice).fit(start, EXAMPLES, ROWS, 6, "a").weights, start, descend(rates))


def test_the_balanced_loss_takes_the_sensors_own_counts(start, descend):
    expected = descend([0.01] * 3, log_priors=torch.tensor([3.5, 1.5, 0.5]).log())
    assert_changed_by(trainer_of(balanced=True).fit(start, EXAMPLES, ROWS, 0, "a").weights, start, expected)


@pytest.mark.parametrize(("part", "layers"), [("top", {"embedding", "head"}), ("head", {"head"})])
def test_only_the_chosen_layers_move(start, part, layers):
    trained = trainer_of(trained=part, weight_decay=0.5).fit(start, EXAMPLES, ROWS, 0, "a").weights
    assert {name.split(".")[0] for name, value in start.items() if (trained[name] != value).any()} == layers


def test_the_claims_are_the_loss_and_accuracy_before_the_step(start):
    flat = start | {"head.weight": 0 * start["head.weight"], "head.bias": np.array([10, 0, 0], np.float32)}
    trained = trainer_of(local_steps=1).fit(flat, EXAMPLES, ROWS, 0, "a")
    assert_allclose((trained.loss, trained.accuracy), (1.1 * 200**0.5 / 4, 0.75), rtol=1e-5)


def test_fine_tuning_runs_its_own_epochs_at_a_quarter_of_the_rate(start, descend):
    settings = settings_of(personal_epochs=2, batch_size=4, learning_rate=0.2)
    tuned = fine_tuned(start, EXAMPLES, SPEC, settings, CPU)
    assert_changed_by(tuned, start, descend([0.05 * 1 / 5, 0.05 * 2 / 5 / 2]))
