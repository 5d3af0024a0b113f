"""A sensor that discloses only noisy sums, each paid for in its ledger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from rfwarden.core.arrays import Flags, Tensors
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Plan, Task
from rfwarden.core.privacy import Unit, budget
from rfwarden.model.gallery import Gallery
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.embedder import Embedder
from rfwarden.rounds.participant import Trainer
from rfwarden.rounds.private.budgeting import shares, step_share
from rfwarden.rounds.private.sums import offset_sums, score_sums, spread_sums, unit_weights
from rfwarden.store.ledger import Ledger
from rfwarden.trust.noise import gaussian
from rfwarden.updates.layout import Layout
from rfwarden.updates.payload import Payload

_SUMS = {Task.STATISTICS: offset_sums, Task.SPREADS: spread_sums, Task.SCORES: score_sums}
_BULK = "bulk"


@dataclass(frozen=True)
class Allowance:
    """The sensor's own terms. Nothing that a coordinator sends changes them."""

    epsilon: float
    """For the whole life of each unit."""
    ledger: Ledger
    units: Sequence[Unit]
    """What the examples' `units` count in."""


class PrivateWorker:
    size = 500
    """Made up: the true number is private."""

    def __init__(
        self,
        charter: Charter,
        examples: ExampleSet,
        embedder: Embedder,
        trainer: Callable[[float], Trainer],
        allowance: Allowance | None,
    ) -> None:
        """`trainer` gives one for a noise multiplier. Without an allowance, the sensor adds no noise."""
        self._charter = charter
        self._examples = examples
        self._embedder = embedder
        self._allowance = allowance
        self._budget = budget(allowance.epsilon) if allowance else np.inf
        self._trainer = trainer((self._budget * step_share(charter.settings)) ** -0.5)

    def work(self, plan: Plan, weights: Tensors, gallery: Gallery | None, layout: Layout) -> Payload:
        share, reserve = shares(plan, self._charter.settings)
        cost, units = share * self._budget, self._examples.unit_of_each

        def make(usable: Flags) -> bytes:
            rows = np.flatnonzero(usable[units])
            with np.errstate(all="ignore"):
                if plan.task is Task.TRAIN:
                    trained = self._trainer.train(weights, self._examples, rows, plan).weights
                    return safetensors.numpy.save({_BULK: layout.flatten(trained) - layout.flatten(weights)})
                assert gallery is not None
                features, labels = self._embedder.features(weights).take(rows), self._examples.labels[rows]
                sums = _SUMS[plan.task](features, labels, unit_weights(units[rows]), gallery)
            noisy = {name: value + gaussian(cost**-0.5, value.shape) for name, value in sums.items()}
            if plan.task is Task.STATISTICS:  # back from whitened coordinates
                for name, space in gallery.spaces.items():
                    whitener = space.whitener.astype(np.float64)
                    noisy[name] = np.linalg.solve(whitener @ whitener.T, whitener @ noisy[name].T).T
            content = {name: np.ascontiguousarray(value, np.float32) for name, value in noisy.items()}
            return safetensors.numpy.save(content | {"noise": np.array([cost**-0.5], np.float32)})

        if allowance := self._allowance:
            key = plan.run, plan.sensor, f"{plan.task} {plan.round} {plan.base_model}"
            answer = allowance.ledger.release(key, allowance.units, cost, (1 - reserve) * self._budget, make)
        else:
            answer = make(np.ones(units.max(initial=0) + 1, bool))
        content = safetensors.numpy.load(answer)
        bulk = content.pop(_BULK, np.zeros(0, np.float32))
        # It claims every label alike, whichever it holds.
        return Payload(np.ones(len(self._charter.blueprint.labels), int), content, bulk)
