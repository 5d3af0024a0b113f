from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from private_fleet import SETTINGS, assert_gaussian
from stub_fleet import LABELS, plan_for

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.dsp.features.parts import PARTS as FEATURE_PARTS
from rfwarden.federated.background import packet_covariance
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.dp_sgd import CLIP, EntropyOptimiser, PrivateTrainer, head_whitener
from rfwarden.learn.federation import make_worker
from rfwarden.model.network import weight_shapes
from rfwarden.privacy.estimates import as_constants, first_gallery
from rfwarden.privacy.worker import Allowance

PARTS = ["head", "top", "all"]
OTHERS = [0, 1, 2]
# Rows of `examples`. Each of these is one unit.
RECORDINGS = {
    "many bursts": range(3, 9),
    "several labels": range(9, 12),
    "huge": [12],
    "overflowing": [13],
    "nan": [14],
}
NOISE_MULTIPLIER = 7.0


@pytest.fixture(scope="module")
def bundled():
    return network_of("drones")


@cache
def network_of(name):
    """The real network, since the bound rests on Opacus's gradients for each of its layers."""
    network = SETTINGS.network.model_copy(update={"start": name})
    rng, start = np.random.default_rng(0), choose_start(network, LABELS, private=True)
    gallery = first_gallery(start.bundled, 3, 10)
    weights = start.weights() | as_constants(gallery, np.full(3, 100), 1)
    weights["head.weight"] = rng.normal(0, 0.05, weights["head.weight"].shape).astype(np.float32)
    images = rng.random((15, *start.spec.front_end.image_shape)).astype(np.float16)
    features = rng.normal(gallery.spaces["signature"].means[[0] * 15], 1).astype(np.float32)
    features[12:], images[12:] = np.array([[1e6], [3e38], [np.nan]]), 6e4
    labels, units = np.array([0, 1, 2, *[1] * 6, *[0, 1, 2] * 2]), np.repeat(range(8), [1, 1, 1, 6, 3, 1, 1, 1])
    examples = ExampleSet(images, features, labels, np.zeros(15, bool), units)
    embedder = Embedder(examples, Networks(start.spec.architecture, threads=1))

    @cache
    def trainer(part, steps):
        settings = SETTINGS.changed(network={"trained": part}, training={"local_steps": steps})
        config = RunConfig(spec=start.spec, settings=settings, private=True)
        return PrivateTrainer(config, start.bundled, embedder, torch.device("cpu"), NOISE_MULTIPLIER)

    def train(part, rows, steps=1, weights=weights):
        with np.errstate(all="ignore"):
            return trainer(part, steps).train(weights, examples, np.array(rows, int), plan_for("a"))

    return SimpleNamespace(train=train, weights=weights)


@pytest.fixture
def steps(monkeypatch):
    """Each step's sum of gradients, and the noise that was added to it."""
    seen, add_noise = [], EntropyOptimiser.add_noise

    def spy(self):
        add_noise(self)
        total, noisy = (torch.cat([getattr(p, name).ravel() for p in self.params]) for name in ("summed_grad", "grad"))
        seen.append(SimpleNamespace(total=total.double().numpy(), noise=(noisy - total).numpy()))

    monkeypatch.setattr(EntropyOptimiser, "add_noise", spy)
    return seen


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", ["drones", "modulations"])
def test_one_recording_moves_the_sum_of_gradients_by_at_most_the_clip(steps, monkeypatch, name, part):
    monkeypatch.setattr("rfwarden.learn.lsnet.SIDE_NOISE", 0)  # or the other units' gradients would differ too
    for rows in ([], *RECORDINGS.values()):
        network_of(name).train(part, [*OTHERS, *rows])
    moved = [np.linalg.norm(step.total - steps[0].total) for step in steps[1:]]
    assert all(each <= CLIP * (1 + 1e-3) for each in moved), moved
    assert moved[:2] == pytest.approx([CLIP] * 2, rel=1e-3)


def test_batch_norm_breaks_the_bound_and_a_private_sensor_refuses_it(steps, monkeypatch, ledger):
    monkeypatch.setattr("rfwarden.learn.lsnet.SIDE_NOISE", 0)
    start, rng = choose_start(SETTINGS.network, LABELS, private=True), np.random.default_rng(0)
    architecture = start.spec.architecture.model_copy(update={"norm": "batch"})
    spec = start.spec.model_copy(update={"architecture": architecture})
    config = RunConfig(spec=spec, settings=SETTINGS.changed(network={"trained": "top"}), private=True)
    gallery = first_gallery(start.bundled, 3, 10)
    weights = {name: np.ones(shape, np.float32) for name, shape in weight_shapes(architecture, 3).items()}
    weights |= start.weights() | as_constants(gallery, np.full(3, 100), 1)
    weights["head.weight"] = rng.normal(0, 1, weights["head.weight"].shape).astype(np.float32)
    images = rng.random((2, *spec.front_end.image_shape)).astype(np.float16)[[0, *[1] * 15]]
    features = gallery.spaces["signature"].means[[0] * 16]
    examples = ExampleSet(images, features, np.zeros(16, int), np.zeros(16, bool))
    trainer = PrivateTrainer(config, start.bundled, None, torch.device("cpu"), NOISE_MULTIPLIER)
    for first in (0, 1):
        trainer.train(weights, examples, np.arange(first, 16), plan_for("a"))
    assert np.linalg.norm(steps[1].total - steps[0].total) > 1.2 * CLIP
    with pytest.raises(InputError, match=r"architecture\.norm: is 'batch'"):
        make_worker(config, examples, None, None, Allowance(1, ledger, []))


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("rows", [OTHERS, []], ids=["with data", "with none left"])
def test_every_step_has_fresh_noise_of_the_stated_variance_whatever_the_seed(bundled, steps, part, rows):
    for _ in range(2):
        torch.manual_seed(0)
        bundled.train(part, rows, steps=1 + (part == "head"))
    assert len(steps) == 2 + 2 * (part == "head")
    assert all(step.total.any() == bool(rows) for step in steps)
    assert_gaussian([step.noise for step in steps], NOISE_MULTIPLIER * CLIP)
    assert_gaussian(sum(step.noise for step in steps), NOISE_MULTIPLIER * CLIP * len(steps) ** 0.5)


@pytest.mark.parametrize(
    ("part", "layers"), [("head", "head."), ("top", ("side.", "embedding.", "head.")), ("all", "")]
)
def test_the_result_depends_on_the_data_only_through_the_noisy_sum(bundled, monkeypatch, part, layers):
    def fixed(self):
        for parameter in self.params:
            parameter.grad = torch.ones_like(parameter)

    monkeypatch.setattr(EntropyOptimiser, "add_noise", fixed)
    some, none = bundled.train(part, [*OTHERS, 14]), bundled.train(part, [])
    assert (digest(some.weights), some.loss, some.accuracy) == (digest(none.weights), 0, 0)
    moved = {name for name, value in bundled.weights.items() if (some.weights[name] != value).any()}
    assert moved == {name for name in bundled.weights if name.startswith(layers) and not name.startswith("input.")}


def test_a_units_bursts_take_turns(bundled, steps):
    for _ in range(45):  # one of three is missed once in 10^7 runs
        bundled.train("head", RECORDINGS["several labels"])
    assert len({step.total.tobytes() for step in steps}) == 3


def test_the_heads_inputs_are_whitened_to_about_unit_length_and_no_part_drowns_the_others():
    start, rng = choose_start(SETTINGS.network, LABELS, private=True), np.random.default_rng(0)
    front_end, gallery = start.spec.front_end, first_gallery(start.bundled, 3, 10)
    whitener = head_whitener(as_constants(gallery, np.full(3, 100), 1), start.bundled)
    covariances = gallery.spaces["embedding"].covariance, packet_covariance(front_end)
    inputs = np.hstack(
        [rng.multivariate_normal(np.zeros(len(each)), each, 500, check_valid="ignore") for each in covariances]
    )
    assert 0.4 < np.sqrt(np.mean(np.sum((inputs @ whitener) ** 2, axis=1))) < 1.2
    edges = np.cumsum([0, len(covariances[0]), *(FEATURE_PARTS[name].size for name in front_end.parts)])
    energies = np.array([np.sum((inputs[:, a:b] @ whitener[a:b]) ** 2) for a, b in pairwise(edges)])
    assert energies.max() < 3 * energies.mean()
