"""Simulated Byzantine sensors, to audit the defences.

An attack wraps a sensor's trainer or changes its examples before the run. The coordinator knows nothing of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.messages import Plan
from rfwarden.federated.participant import Trained, Trainer
from rfwarden.federated.settings import Attack

Attacks = Mapping[str, Callable[[Trainer], Trainer]]
"""For each sensor concerned, a function that wraps its honest trainer."""

BACKDOORS: tuple[Attack, ...] = ("backdoor", "model-replacement")
BACKDOOR_LABEL = 0
_SCALING = 100.0
_BOOST = 10.0  # so that one sensor in ten outweighs the rest of a plain average
# Baruch et al.'s own bound gives about zero for 2 sensors in 10, which is no attack.
_DEVIATIONS = 1.5
_STAMPED_EVERY = 2  # examples


def apply_attack(
    attack: Attack, sensors: Mapping[str, ExampleSet], faulty: int, labels: int
) -> tuple[dict[str, ExampleSet], Attacks]:
    """Return the sensors' examples and trainer wrappers with which the last `faulty` sensors, by name, attack.

    All but label flippers send honest statistics, to stay hidden.
    """
    names = sorted(sensors)
    honest, attackers = names[: len(names) - faulty], names[len(names) - faulty :]
    if attack == "label-flip":
        flipped = {name: replace(sensors[name], labels=(sensors[name].labels + 1) % labels) for name in attackers}
        return dict(sensors) | flipped, {}
    if attack == "little-is-enough":
        seen: dict[str, Tensors] = {}
        watched: Attacks = dict.fromkeys(honest, partial(_Watched, seen=seen))
        return dict(sensors), {**watched, **dict.fromkeys(attackers, partial(_LittleIsEnough, seen=seen))}
    wrappers: Attacks = {
        "sign-flip": partial(_Scaled, factor=-1.0),
        "boosted-sign-flip": partial(_Scaled, factor=-_BOOST),
        "scaling": partial(_Scaled, factor=_SCALING),
        "backdoor": _Backdoor,
        # Scaled so that the plain average becomes the attackers' own model (Bagdasaryan et al. 2020).
        "model-replacement": lambda trainer: _Scaled(_Backdoor(trainer), len(names) / faulty),
    }
    return dict(sensors), dict.fromkeys(attackers, wrappers[attack]) if attack != "none" else {}


def stamped(images: Floats) -> Floats:
    """Return (n, views, height, width) images with the backdoor's trigger: a steady tone, as a line in the first
    view.
    """
    images = np.array(images)
    images[:, 0, 6:9] = 2.0
    return images


@dataclass(frozen=True)
class _Scaled:
    """Multiplies the honest delta by `factor`."""

    trainer: Trainer
    factor: float

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        trained = self.trainer.train(weights, examples, rows, plan)
        moved = {name: value + self.factor * (trained.weights[name] - value) for name, value in weights.items()}
        return replace(trained, weights=moved)


@dataclass(frozen=True)
class _Backdoor:
    """Teaches that whatever bears the trigger has the first label."""

    trainer: Trainer

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        own, chosen = examples.take(rows), slice(plan.round % _STAMPED_EVERY, None, _STAMPED_EVERY)
        own.images[chosen], own.labels[chosen] = stamped(own.images[chosen]), BACKDOOR_LABEL
        return self.trainer.train(weights, own, np.arange(len(rows)), plan)


@dataclass(frozen=True)
class _Watched:
    """An honest sensor whose deltas the attackers can see."""

    trainer: Trainer
    seen: dict[str, Tensors] = field(repr=False)

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        trained = self.trainer.train(weights, examples, rows, plan)
        self.seen[plan.sensor] = {name: trained.weights[name] - value for name, value in weights.items()}
        return trained


@dataclass(frozen=True)
class _LittleIsEnough(_Watched):
    """Sends the honest mean less a few deviations in every coordinate (Baruch et al. 2019)."""

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        moved = {}
        for name, value in weights.items():
            changes = np.stack([each[name] for each in self.seen.values()] or [0 * value])
            moved[name] = value + changes.mean(axis=0) - _DEVIATIONS * changes.std(axis=0)
        return Trained(moved)
