"""Running a federation in this process, from each sensor's examples to a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.errors import InputError
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Reason
from rfwarden.core.progress import Progress, silent
from rfwarden.core.settings import Settings
from rfwarden.learn.trainer import TorchTrainer, choose_device
from rfwarden.model.model import Blueprint, Model
from rfwarden.rounds.coordinator import Coordinator, RoundRecord
from rfwarden.rounds.participant import Participant, Trainer
from rfwarden.rounds.transport import InProcess
from rfwarden.store.checkpoint import Checkpoint
from rfwarden.trust.gate import Gate

Faults = Mapping[str, Callable[[Trainer], Trainer]]
"""Sensors whose training is spoiled on purpose, to show what the coordinator does about it."""

_REMEDIES = {
    **dict.fromkeys((Reason.NOT_FINITE, Reason.OUT_OF_BOUNDS), "Training diverged, so lower training.learning_rate"),
    Reason.BAD_COUNT: "Raise federation.most_examples",
    Reason.EXPIRED: "Raise federation.plan_lifetime_s",
}


@dataclass(frozen=True)
class Federated:
    model: Model
    records: list[RoundRecord]
    resumed_after: int
    """The rounds that an interrupted run had finished."""


def federate(
    run: str,
    sensors: Mapping[str, ExampleSet],
    blueprint: Blueprint,
    settings: Settings,
    data: str,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
    faults: Faults | None = None,
) -> Federated:
    """`data` describes the examples, for the model's file."""
    trainer = TorchTrainer(blueprint.architecture, len(blueprint.labels), settings, seed, choose_device(device))
    keys = {name: Ed25519PrivateKey.generate() for name in sensors}
    trainers = {name: fault(trainer) for name, fault in (faults or {}).items()}
    participants = {
        name: Participant(keys[name], blueprint, sensors[name], trainers.get(name, trainer)) for name in sensors
    }
    gate = Gate({name: key.public_key() for name, key in keys.items()})
    coordinator = Coordinator(run, blueprint, settings, gate, InProcess(participants))
    finished, weights = (checkpoint and checkpoint.load()) or (0, trainer.initial_weights)
    rounds = settings.training.rounds
    progress("Training", finished, rounds)
    for number in range(finished, rounds):
        weights = coordinator.train_round(number, weights, np.random.default_rng([seed, number]))
        if not (record := coordinator.records[-1]).admitted:
            reasons = sorted({reason for _, reason in record.refused})
            cause = f"no update was admitted ({', '.join(reasons) or 'none came'})"
            remedy = next((_REMEDIES[reason] for reason in reasons if reason in _REMEDIES), "Check the sensors")
            raise InputError(f"round {number + 1}", cause, remedy)
        if checkpoint:
            checkpoint.save(number + 1, weights)
        progress("Training", number + 1, rounds)
    progress("Setting thresholds", 0, 1)
    model = coordinator.close(rounds, weights, data)
    progress("Setting thresholds", 1, 1)
    return Federated(model, coordinator.records, finished)
