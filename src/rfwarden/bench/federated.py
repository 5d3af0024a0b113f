"""The federated methods, compared on one simulated task."""

import resource
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np

from rfwarden.bench import invented
from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.task import Task, score
from rfwarden.bench.trials import FEDAVG, Trial, kept, mean_of, run_trials
from rfwarden.core.arrays import Flags
from rfwarden.core.examples import ExampleSet
from rfwarden.core.settings import Attack
from rfwarden.learn.baselines import without_coordinator
from rfwarden.learn.federation import Federation
from rfwarden.learn.trainer import choose_device, fine_tuned
from rfwarden.rounds.personal import personalise

# Slow sensors change only the simulated time of synchronous rounds, so this one run also serves `stragglers`.
_EVEN = Trial({"simulation": {"slow_share": 0.2}})
_SKEWED = Trial(label_skew=0.3)


def federated(setting: Setting) -> Result:
    task, settings = Task(setting), Trial().settings(setting)

    def round_zero() -> Result:
        coordinator = Federation("", _EVEN.sensors(setting), task.start(settings), settings).coordinator
        return score(coordinator.close("simulated"), task.test())

    def peers(gossip: bool) -> Result:
        found = without_coordinator(_EVEN.sensors(setting), task.start(settings), settings, gossip)
        test = task.test().take(np.arange(len(task.test().labels) // 4))  # ten models share the cost
        return mean_of([score(model, test) for model in found.models.values()]) | {"all_bytes": found.sent_bytes}

    baselines: dict[str, Callable[[], Result]] = {
        "round-0": round_zero,
        "alone": partial(peers, False),
        "gossip": partial(peers, True),
    }
    trials = run_trials(setting, {"centralised": Trial(centralised=True), "even": _EVEN, "skewed": _SKEWED})
    return trials | {name: kept(setting, name, (name, settings), measure) for name, measure in baselines.items()}


def skew(setting: Setting) -> Result:
    """FedAvg here also has the paper's loss, which takes no account of a sensor's mix of labels."""
    labels, sites = _SKEWED.but(**FEDAVG, training={"balanced": False}), Trial(sites=True)
    newcomers = {"newcomers": kept(setting, "newcomers", "newcomers", partial(_newcomers, setting))}
    return newcomers | run_trials(
        setting,
        {
            "labels-fedavg": labels,
            "labels-fedprox": labels.but(training={"proximal": 0.01}),
            "labels-default": _SKEWED,
            "sites-personal": sites.but(training={"personal_epochs": 5}),
            "sites-fedavg": sites.but(**FEDAVG),
            "sites-clusters": sites.but(**FEDAVG).but(aggregation={"clusters": 4}),
        },
    )


def _newcomers(setting: Setting) -> Result:
    """Personal models at sites whose interference the shared model never saw."""
    task, settings = Task(setting), Trial({"training": {"personal_epochs": 5}}).settings(setting)
    start = task.start(settings)
    model = Federation("", _EVEN.sensors(setting), start, Trial().settings(setting)).run("simulated").model
    tune = partial(
        fine_tuned, architecture=start.blueprint.architecture, settings=settings, device=choose_device("auto")
    )
    shared, own = [], []
    for site, examples in enumerate(Trial(sites=True).sensors(setting).values()):
        shared.append(score(model, task.test(site)))
        own.append(score(personalise(model, examples, partial(tune, examples=examples)), task.test(site)))
    return mean_of(shared) | {"site_models": mean_of(own)}


def poisoning(setting: Setting) -> Result:
    trials: dict[str, Trial] = {}
    for name, clean in {"even": _EVEN, "fedavg": Trial(FEDAVG), "skewed": _SKEWED}.items():
        attacks = ("none", "label-flip") if setting.scale == "smoke" else get_args(Attack)
        trials |= {f"{name}-{attack}": clean.but(simulation={"attack": attack}) for attack in attacks}
    return run_trials(setting, trials)


def gallery_poisoning(setting: Setting) -> Result:
    """Three sensors in ten file one stranger under a known label, in part or in whole, or hold out strangers.

    The network is the bundled one, so that only the statistics and the threshold are under attack.
    """
    task, honest = Task(setting), _EVEN.sensors(setting)
    test, strangers = task.test(), task.examples("planted", setting.size(55, 1100))
    strangers = strangers.take(np.flatnonzero(strangers.labels == len(invented.KNOWN)))
    test = test.take(np.flatnonzero(test.labels <= len(invented.KNOWN)))

    def planted(own: ExampleSet, rows: Flags) -> ExampleSet:
        own, source = own.take(np.arange(len(own.labels))), np.arange(rows.sum()) % len(strangers.labels)
        own.images[rows], own.signatures[rows] = strangers.images[source], strangers.signatures[source]
        return own

    choices: dict[str, Callable[[ExampleSet], Flags]] = {
        "none": lambda own: own.labels < 0,
        "a whole label": lambda own: own.labels == 0,
        "half a label": lambda own: (own.labels == 0) & (np.cumsum(own.labels == 0) % 2 == 0),
        "a whole label, claimed four times": lambda own: own.labels == 0,
        "held out": lambda own: own.held_out,
    }
    result: Result = {}
    for attack, choose in choices.items():
        faulty = {name: planted(honest[name], choose(honest[name])) for name in list(honest)[: 3 * len(honest) // 10]}
        if "claimed" in attack:
            faulty = {name: own.take(np.repeat(np.arange(len(own.labels)), 4)) for name, own in faulty.items()}
        for vetted in (True, False):
            settings = Trial({"aggregation": {"vet_statistics": vetted}}).settings(setting)
            model = Federation("", honest | faulty, task.start(settings), settings).coordinator.close("simulated")
            result.setdefault(attack, {})["vetted" if vetted else "plain"] = score(model, test)["whole"]
    return result


def compression(setting: Setting) -> Result:
    choices: dict[str, dict[str, object]] = {
        "none": {},
        "both": {"top_k": 0.08, "bits": 8},
        "top-k": {"top_k": 0.25},
        "8-bit": {"bits": 8},
    }
    return run_trials(setting, {name: _EVEN.but(compression=each) for name, each in choices.items()})


def stragglers(setting: Setting) -> Result:
    quick = _EVEN.but(federation={"buffer": setting.size(4, 8)}, training={"rounds": 32})
    return run_trials(setting, {"synchronous": _EVEN, "asynchronous": quick})


def many_sensors(setting: Setting) -> Result:
    """Each sensor draws its 300 examples from the task's 3,000. Memory is the peak of this whole process."""
    task, rng = Task(setting), np.random.default_rng(0)
    (pool,) = replace(_EVEN, centralised=True).sensors(setting).values()
    sensors = {
        f"sensor-{number}": pool.take(np.sort(rng.choice(len(pool.labels), setting.size(24, 300), replace=False)))
        for number in range(setting.size(5, 125))
    }
    settings = Trial().settings(setting)
    federation, result = Federation("", sensors, task.start(settings), settings), {}
    coordinator = federation.coordinator
    steps: dict[str, Callable[[], object]] = {
        "opening": coordinator.open,
        "round": coordinator.train_round,
        "closing": partial(coordinator.close, ""),
    }
    for name, step in steps.items():
        began, sensors_s = time.perf_counter(), federation.transport.sensors_s
        step()
        took_s = time.perf_counter() - began
        result[name] = {
            "seconds": took_s,
            "coordinator_share": 1 - (federation.transport.sensors_s - sensors_s) / took_s,
        }
    return {"sensors": len(sensors), "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, **result}
