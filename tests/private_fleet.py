"""Private federations on the features of `stub_fleet`, with a small model in place of the bundled one."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy import stats
from stub_fleet import CENTRES, OPENED, SPEC, Transparent, examples_of, features_of, plan_for

from rfwarden.federated.participant import Trained
from rfwarden.federated.payload import Layout
from rfwarden.federated.run_config import RunConfig, Start
from rfwarden.federated.settings import recipe_settings
from rfwarden.federated.statistics import Embedder
from rfwarden.model.gallery import new_gallery
from rfwarden.model.mahalanobis import MahalanobisModel
from rfwarden.model.model import Model
from rfwarden.model.network import weight_shapes
from rfwarden.privacy.accountant import Unit
from rfwarden.privacy.worker import Allowance, PrivateWorker

SETTINGS = recipe_settings("default", True, private=True).changed(training={"rounds": 4})


def _space(name, means):
    space = MahalanobisModel(
        means.astype(np.float32), np.eye(means.shape[1], dtype=np.float32), None, SPEC.leading(name)
    )
    distances = space.distances(features_of(examples_of([0] * 99)).vectors(name) - CENTRES[name][0] + means[0])
    return replace(space, spreads=np.full(3, np.median(distances[:, 0]), np.float32))


GALLERY = new_gallery({name: _space(name, centres[:3]) for name, centres in CENTRES.items()}, 3, 10)
_ARCHITECTURE = OPENED.architecture.model_copy(update={"direct_inputs": SPEC.space_sizes["signature"]})
PRIVATE = SPEC.model_copy(update={"architecture": _ARCHITECTURE})
WEIGHTS = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(_ARCHITECTURE, 3).items()}
# Its classes lie two deviations beside the sensors' own, in every feature that tells those apart.
_PUBLIC = {name: _space(name, centres[:3] + centres.sum(axis=0) / 4) for name, centres in CENTRES.items()}
BUNDLED = Model(OPENED, WEIGHTS, new_gallery(_PUBLIC, 3, 10))


class Still:
    """A trainer that changes nothing."""

    def __init__(self):
        self.seen = []

    def train(self, weights, examples, rows, plan):
        self.seen.append(rows.tolist())
        return Trained(weights)


def units_of(examples, name="unit"):
    return [Unit(f"{name} {number}", 0, 1) for number in range(examples.unit_of_each.max(initial=-1) + 1)]


def worker_of(examples, ledger, epsilon=1.0, trainer=None):
    config = RunConfig(spec=PRIVATE, settings=SETTINGS, private=True)
    allowance = ledger and Allowance(epsilon, ledger, units_of(examples))
    return PrivateWorker(config, examples, Embedder(examples, Transparent()), lambda _: trainer or Still(), allowance)


def ask(worker, task, number=1, gallery=GALLERY, run="run"):
    return worker.work(replace(plan_for("a", number), task=task, run=run), WEIGHTS, gallery, Layout(WEIGHTS, "head"))


def whitened(payload):
    """A payload's sums as one vector, in coordinates where a unit's bound is one and the noise is white."""
    parts = []
    for name, value in payload.tensors.items():
        if value.ndim == 2:
            whitener = GALLERY.spaces[name].whitener.astype(np.float64)
            value = value @ np.linalg.cholesky(whitener @ whitener.T)
        parts += [(name, value.ravel())] * (name != "noise")
    return np.concatenate([value for _, value in sorted(parts)])


def federation_of(sensors, ledger, epsilon, checkpoint=None, seed=0, **sections):
    """Use it under `small_bundled_model`."""
    from rfwarden.learn.federation import Federation

    allowances = {name: Allowance(epsilon, ledger, units_of(own, name)) for name, own in sensors.items()}
    with patch("rfwarden.learn.federation.Networks", lambda architecture: Transparent()):
        start, settings = Start(PRIVATE, BUNDLED), SETTINGS.changed(**sections)
        return Federation("run", sensors, start, settings, seed, "cpu", checkpoint, allowances=allowances)


def assert_gaussian(values, deviation):
    """Each check fails on true noise once in 10^9 runs."""
    values = np.ravel(values).astype(np.float64) / deviation
    low, high = stats.chi2.ppf([5e-10, 1 - 5e-10], len(values))
    assert low < np.sum(values**2) < high
    assert abs(values.sum()) < 6.2 * np.sqrt(len(values))
    assert stats.kstest(values, "norm").statistic < np.sqrt(np.log(2e9) / 2 / len(values))
