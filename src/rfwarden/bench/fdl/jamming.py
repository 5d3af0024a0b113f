"""Training through a channel that fades, and is jammed for some rounds (section 3.4 of the FDL paper)."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.fdl.task import LABELS, ORDINARY, SENSORS, SimulatedTask
from rfwarden.bench.runs import Run, run_each
from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.messages import Plan
from rfwarden.federated.participant import Trained, Trainer
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings_validation import validate_settings
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.federation import Federation

_ROUNDS_BEFORE = 3  # rounds, whose mean is the accuracy before the jamming
_RECOVERED_WITHIN = 0.01


class Jamming(Run):
    first: int = Field(ge=2)
    last: int = Field(ge=2)
    """The jammed rounds, counted from one."""

    def check(self) -> None:
        validate_settings(self.resolved(), SENSORS, False)
        if not self.first <= self.last < self.resolved().training.rounds:
            raise InputError("last", "must lie from `first` to the last round but one", "Change it, or the rounds")

    def for_smoke(self) -> Self:
        run = super().for_smoke()
        steps = {"training": run.settings["training"] | {"rounds": 3}}
        return run.model_copy(update={"first": 2, "last": 2, "settings": run.settings | steps})


@dataclass(frozen=True)
class _JammedTrainer:
    """A trainer whose examples come from the jammed channel during the jammed rounds."""

    trainer: Trainer
    jammed: ExampleSet
    run: Jamming

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        if self.run.first <= plan.round + 1 <= self.run.last:
            examples, rows = self.jammed, np.arange(len(self.jammed.labels))
        return self.trainer.train(weights, examples, rows, plan)


def jamming(context: Context) -> Result:
    """Measure accuracy before, during and after the jammed rounds of each run."""
    return run_each(context, Jamming, _measure)


def _measure(context: Context, run: Jamming, seed: int) -> Result:
    """Train, and after each round test the network alone on other recordings of that round's channel."""
    settings = run.resolved()
    task, start, each = (
        SimulatedTask(context, ORDINARY, settings),
        choose_start(settings.network, LABELS),
        context.size(16, 200),
    )
    networks, tests = Networks(start.spec.architecture), {}
    for channel in ("fading", "jammed"):
        test = task.examples("test", context.size(220, 1100), channel)
        tests[channel] = Embedder(test.take(np.flatnonzero(test.labels < len(LABELS))), networks)
    attacks = {
        name: partial(_JammedTrainer, jammed=own, run=run)
        for name, own in task.partitioned(SENSORS, each, seed, "jammed").items()
    }
    sensors = task.partitioned(SENSORS, each, seed, "fading")
    coordinator = Federation("bench", sensors, start, settings, seed, attacks=attacks).coordinator
    coordinator.initialise_head()
    accuracies = []
    for number in range(1, settings.training.rounds + 1):
        coordinator.train_round()
        channel = "jammed" if run.first <= number <= run.last else "fading"
        accuracies.append(tests[channel].accuracy(coordinator.state.shared.weights))
    before, after = float(np.mean(accuracies[: run.first - 1][-_ROUNDS_BEFORE:])), accuracies[run.last :]
    recovered = (count for count, accuracy in enumerate(after, 1) if accuracy >= before - _RECOVERED_WITHIN)
    return {
        "accuracies": accuracies,
        "before": before,
        "jammed": float(np.mean(accuracies[run.first - 1 : run.last])),
        "after": after[0],
        "at_the_end": after[-1],
        "rounds_to_recover": next(recovered, None),
    }
