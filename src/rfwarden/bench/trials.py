"""Training runs on the simulated task. Each is kept, so experiments share them and resume after an interruption."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

import rfwarden
from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.task import SENSORS, Task, score
from rfwarden.core import messages
from rfwarden.core.atomic import replacing
from rfwarden.core.examples import ExampleSet
from rfwarden.core.folders import make_folder
from rfwarden.core.settings import Settings
from rfwarden.learn.federation import Federated, Federation
from rfwarden.workflows.round_report import write_round_report

Changes = dict[str, dict[str, object]]
FEDAVG: Changes = {"aggregation": {"rule": "mean", "vet_statistics": False, "momentum": 0}}
"""Plain federated averaging, of weights and of statistics."""


@dataclass(frozen=True)
class Trial:
    """One run: how it differs from the default settings with evenly dealt examples."""

    changes: Changes = field(default_factory=dict)
    label_skew: float | None = None
    sites: bool = False
    """Whether each sensor has a channel and interference of its own."""
    centralised: bool = False
    seed: int = 0

    def but(self, **sections: dict[str, object]) -> "Trial":
        merged = {name: self.changes.get(name, {}) | sections.get(name, {}) for name in self.changes | sections}
        return replace(self, changes=merged)

    def settings(self, setting: Setting) -> Settings:
        settings = Settings().changed(**self.changes)
        if setting.scale == "smoke":
            return settings.changed(training={"rounds": 2, "local_steps": 1}, aggregation={"cluster_after": 1})
        return settings

    def sensors(self, setting: Setting) -> dict[str, ExampleSet]:
        task, count, each = Task(setting), setting.size(5, SENSORS), setting.size(64, 300)
        if self.sites:
            return {f"site-{site}": task.examples("train", each, site) for site in range(count)}
        if self.centralised:
            count, each = 1, count * each
        return task.dealt(count, each, self.seed, self.label_skew)


def kept(setting: Setting, name: str, facts: object, measure: Callable[[], Result]) -> Result:
    """What `measure` gave for these facts, measuring only the first time."""
    key = hashlib.sha256(repr((setting.scale, facts)).encode() + _sources()).hexdigest()[:16]
    path = make_folder(setting.out.parent / "trials", "--out") / f"{key}.json"
    if not path.exists():
        setting.progress(name, 0, 1)
        began = time.perf_counter()
        result = measure()
        with replacing(path) as file:
            file.write(json.dumps(result | {"seconds": round(time.perf_counter() - began)}).encode())
        setting.progress(name, 1, 1)
    return json.loads(path.read_text())


@cache
def _sources() -> bytes:
    """Of all that a trial's outcome depends on."""
    root = Path(rfwarden.__file__).parent
    parts = (
        "dsp/*.py",
        "simulate/**/*.py",
        "model/*.py",
        "model/*/*.rfw",
        "updates/*.py",
        "rounds/**/*.py",
        "learn/*.py",
    )
    paths = [path for part in (*parts, "bench/invented.py", "bench/task.py") for path in sorted(root.glob(part))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def run_trials(setting: Setting, trials: Mapping[str, Trial]) -> Result:
    return {name: _run(setting, name, trial) for name, trial in trials.items()}


def mean_of(scores: list[Result]) -> Result:
    return {
        kind: {name: float(np.mean([each[kind][name] for each in scores])) for name in figures}
        for kind, figures in scores[0].items()
    }


def _run(setting: Setting, name: str, trial: Trial) -> Result:
    settings, task = trial.settings(setting), Task(setting)

    def measure() -> Result:
        sensors = trial.sensors(setting)
        result = Federation(name, sensors, task.start(settings), settings, trial.seed).run("simulated")
        write_round_report(result.records, make_folder(setting.out / name, "--out"))
        if not trial.sites:
            return score(result.model, task.test(), settings.simulation.attack == "backdoor") | _course(result)
        tests = {sensor: task.test(site) for site, sensor in enumerate(sensors)}
        figures = mean_of([score(result.model, test) for test in tests.values()])
        own = [score(model, tests[sensor]) for sensor, model in result.site_models.items()]
        return figures | ({"site_models": mean_of(own)} if own else {}) | _course(result)

    return kept(setting, name, (settings.model_dump(), replace(trial, changes={})), measure)


def _course(result: Federated) -> Result:
    rounds = [record for record in result.records if record.task is messages.Task.TRAIN]
    return {
        "losses": [record.loss for record in rounds],
        "training_bytes": sum(sum(record.upload_bytes.values()) for record in rounds),
        "all_bytes": sum(sum(record.upload_bytes.values()) for record in result.records),
        "simulated_s": sum(record.duration_s for record in result.records),
        "left_out": dict(Counter(sensor for record in rounds for sensor in record.left_out)),
    }
