"""Attacks on the class statistics and the threshold."""

from collections.abc import Callable

import numpy as np

from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.fdl.scores import score
from rfwarden.bench.fdl.task import LABELS, SENSORS, Task
from rfwarden.core.arrays import Flags
from rfwarden.core.examples import ExampleSet
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings import Settings
from rfwarden.learn.federation import Federation

_PLANTED: dict[str, Callable[[ExampleSet], Flags]] = {
    "none": lambda own: own.labels < 0,
    "a whole label": lambda own: own.labels == 0,
    "half a label": lambda own: (own.labels == 0) & (np.cumsum(own.labels == 0) % 2 == 0),
    "a whole label, claimed four times": lambda own: own.labels == 0,
    "the held-out recordings": lambda own: own.held_out,
}


def gallery_poisoning(setting: Setting) -> Result:
    """Three sensors in ten file one stranger under a known label, in part or in whole, or hold out strangers.

    The network is the bundled one, so that only the statistics and the threshold are under attack.
    """
    task, start = Task(setting), choose_start(Settings().network, LABELS)
    honest = task.partitioned(setting.size(5, SENSORS), setting.size(64, 300))
    test, strangers = task.test(), task.examples("planted", setting.size(55, 1100))
    strangers = strangers.take(np.flatnonzero(strangers.labels == len(LABELS)))
    test = test.take(np.flatnonzero(test.labels <= len(LABELS)))

    def planted(own: ExampleSet, rows: Flags) -> ExampleSet:
        own, source = own.take(np.arange(len(own.labels))), np.arange(rows.sum()) % len(strangers.labels)
        own.images[rows], own.signatures[rows] = strangers.images[source], strangers.signatures[source]
        return own

    result: Result = {}
    for attack, choose in _PLANTED.items():
        faulty = {name: planted(honest[name], choose(honest[name])) for name in list(honest)[: 3 * len(honest) // 10]}
        if "claimed" in attack:
            faulty = {name: own.take(np.repeat(np.arange(len(own.labels)), 4)) for name, own in faulty.items()}
        for vetted in (True, False):
            settings = Settings().changed(aggregation={"vet_statistics": vetted})
            model = Federation("bench", honest | faulty, start, settings).coordinator.finalise("bench")
            result.setdefault(attack, {})["vetted" if vetted else "plain"] = score(model, test)["whole"]
    return {"attacks": result}
