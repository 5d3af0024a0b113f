"""What privacy costs, on simulated recordings of the invented links."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.invented import Conditions
from rfwarden.bench.task import HARD, ORDINARY, SENSORS, Task, score
from rfwarden.bench.trials import Changes, kept, mean_of
from rfwarden.core.examples import ExampleSet
from rfwarden.core.privacy import Unit
from rfwarden.core.settings import recipe_settings
from rfwarden.learn.federation import Federation
from rfwarden.rounds.private.worker import Allowance
from rfwarden.store.ledger import Ledger


@dataclass(frozen=True)
class _Case:
    epsilon: float | None
    changes: Changes = field(default_factory=dict)
    each: int = 500
    sensors: int = SENSORS
    conditions: Conditions = ORDINARY
    repeats: int = 1
    """The noise is new each time."""


_TOGETHER: Changes = {
    "compression": {"top_k": 0.25, "bits": 8},
    "federation": {"buffer": 8},
    "simulation": {"slow_share": 0.2},
}
_CASES = {
    "epsilon 1": _Case(1, repeats=3),
    "epsilon 3": _Case(3),
    "epsilon 0.1": _Case(0.1),
    "epsilon 1, 2000 each": _Case(1, each=2000),
    "epsilon 1, least data": _Case(1, each=236),
    "epsilon 1, compressed and asynchronous": _Case(1, _TOGETHER),
    "epsilon 1, scaling attack": _Case(1, {"simulation": {"attack": "scaling"}}),
    "epsilon 1, whole network": _Case(1, {"network": {"trained": "all"}, "training": {"rounds": 10}}),
    "epsilon 1, hard task": _Case(1, conditions=HARD),
    "not private": _Case(None),
    "epsilon 100": _Case(100),
    "not private, centralised": _Case(None, each=500 * SENSORS, sensors=1),
}


def privacy(setting: Setting) -> Result:
    cases = dict(list(_CASES.items())[: setting.size(1, len(_CASES))])
    return {name: kept(setting, name, case, partial(_measure, setting, case)) for name, case in cases.items()}


@contextmanager
def federation_of(
    task: Task, sensors: Mapping[str, ExampleSet], epsilon: float | None, changes: Changes, noiseless: str = ""
) -> Iterator[Federation]:
    """With the default settings but for `changes`, and a ledger that lasts as long as the block.

    The sensor named `noiseless` has no budget, and adds no noise.
    """
    private = epsilon is not None
    settings = recipe_settings("default", len(sensors) > 1, private).changed(**changes)
    if task.setting.scale == "smoke":
        settings = settings.changed(training={"rounds": 1})
    with tempfile.TemporaryDirectory() as home:
        ledger, allowances = Ledger(Path(home)), {}
        for name, own in sensors.items():
            if epsilon is not None and name != noiseless:
                allowances[name] = Allowance(epsilon, ledger, [Unit(f"{name} {n}", 0, 1) for n in own.unit_of_each])
        yield Federation("bench", sensors, task.start(settings, private), settings, allowances=allowances)


def _measure(setting: Setting, case: _Case) -> Result:
    task, scores = Task(setting, case.conditions), []
    sensors = task.dealt(setting.size(2, case.sensors), setting.size(60, case.each), seed=0)
    # A private run holds nothing out, so nor does what it is compared with.
    sensors = {name: replace(own, held_out=np.zeros_like(own.held_out)) for name, own in sensors.items()}
    for _ in range(setting.size(1, case.repeats)):
        with federation_of(task, sensors, case.epsilon, case.changes) as federation:
            scores.append(score(federation.run("simulated").model, task.test()))
    return mean_of(scores) | {"accuracies": [each["whole"]["accuracy"] for each in scores]}
