"""Training runs of a federation or a baseline on the FDL task, and how they are scored."""

import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.fdl.task import (
    HARD,
    LABELS,
    ORDINARY,
    SENSORS,
    RecordedTask,
    SimulatedRecordings,
    SimulatedTask,
    allowances,
)
from rfwarden.bench.runs import Run, Unavailable, mean_of, run_each
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import ExampleSet, joined
from rfwarden.federated.attacks import BACKDOOR_LABEL, BACKDOORS, stamped
from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.federated.run_config import Start, choose_start
from rfwarden.federated.settings import Settings, recipe_settings
from rfwarden.federated.settings_validation import validate_settings
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.federation import Federation
from rfwarden.learn.peers import without_coordinator
from rfwarden.learn.personal import personalise
from rfwarden.learn.trainer import choose_device
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model
from rfwarden.privacy.accountant import budget
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.worker import Allowance
from rfwarden.workflows.metrics import auroc

_SMOKE_EACH = 64  # enough for each sensor to train on every label
EVIDENCE = {"network": Evidence.NETWORK, "whole": Evidence.BOTH}
_TEST_PARTS = 4  # among which the models of peers share the test set
_LAST_ROUNDS = 5  # rounds, whose mean accuracy is the final one
_CONVERGED_WITHIN = 0.01


class Trial(Run):
    """The keys of a run of `trials`, which docs/benchmarks.md lists."""

    method: Literal["federated", "round-0", "alone", "gossip", "newcomers"] = "federated"
    sensors: int = Field(default=SENSORS, ge=1, le=1000)
    """One is centralised training."""
    each: int = Field(default=300, ge=1, le=100_000)
    """Simulated recordings at each sensor."""
    conditions: Literal["hard", "ordinary"] = "hard"
    sites: bool = False
    """Whether each sensor has a channel and interference of its own."""
    twins: bool = False
    """Whether the second sensor holds the same recordings as the first, as a close neighbour would."""
    simulated_only: bool = False
    """Whether it differs from another run only in `each` or `conditions`, which real data does not follow."""
    epsilon: float | None = None
    validate_rounds: bool = False
    """Whether the coordinator measures each round's network, on the sensors' held-out examples."""

    def defaults(self) -> Settings:
        return recipe_settings("default", self.sensors > 1, self.epsilon is not None)

    def check(self) -> None:
        if self.epsilon is not None:
            budget(self.epsilon)
            if self.method != "federated" or self.validate_rounds:
                raise InputError("epsilon", "works only for the method 'federated', without validation", "Leave it out")
        if self.twins and (self.sensors < 2 or self.epsilon is not None):
            raise InputError("twins", "needs two sensors or more, and no epsilon", "Leave it out")
        if self.resolved().aggregation.weights == "performance" and not self.validate_rounds:
            raise InputError("validate_rounds", "is needed for weights by performance", "Set it to true")
        if self.validate_rounds and not self.resolved().verdict.held_out:
            raise InputError("validate_rounds", "needs held-out examples", "Raise settings.verdict.held_out")
        validate_settings(self.resolved(), self.sensors, self.validate_rounds, self.epsilon is not None)
        choose_start(self.resolved().network, LABELS, private=self.epsilon is not None)

    def for_smoke(self) -> Self:
        return super().for_smoke().model_copy(update={"each": _SMOKE_EACH * (SENSORS if self.sensors == 1 else 1)})


@dataclass(frozen=True)
class _Setup:
    start: Start
    sensors: dict[str, ExampleSet]
    test: Callable[[], ExampleSet]
    """Gives the test set of no particular site."""
    allowances: dict[str, Allowance] | None


def trials(context: Context) -> Result:
    """Train and score each run of the definition."""
    return run_each(context, Trial, _measure)


def _measure(context: Context, trial: Trial, seed: int) -> Result:
    settings = trial.resolved()
    with tempfile.TemporaryDirectory() as home:
        setup = (_recorded if context.data else _simulated)(context, trial, seed, Ledger(Path(home), create=True))
        if trial.method in ("alone", "gossip"):
            return _peers(setup, settings, trial.method == "gossip", seed)
        if trial.method == "newcomers":
            return _newcomers(context, trial, setup, seed)
        held_out = [own.take(np.flatnonzero(own.held_out)) for own in setup.sensors.values()]
        validation = joined(held_out) if trial.validate_rounds else None
        federation = Federation(
            "bench", setup.sensors, setup.start, settings, seed, validation=validation, allowances=setup.allowances
        )
        if trial.method == "round-0":
            return score(federation.coordinator.finalise("bench"), setup.test())
        return _federated(federation, trial, setup, _sites(context, trial) if trial.sites else {})


def _simulated(context: Context, trial: Trial, seed: int, ledger: Ledger) -> _Setup:
    task, private = _task(context, trial), trial.epsilon is not None
    if trial.sites:
        sensors = {name: site.examples(()) for name, site in _sites(context, trial).items()}
    else:
        sensors = task.partitioned(trial.sensors, trial.each, seed)
    if trial.twins:
        first, second, *_ = sensors
        sensors[second] = sensors[first]
    budgets = allowances(sensors, trial.epsilon, ledger) if trial.epsilon is not None else None
    return _Setup(choose_start(task.settings.network, LABELS, private=private), sensors, task.test, budgets)


def _task(context: Context, trial: Trial) -> SimulatedTask:
    return SimulatedTask(context, HARD if trial.conditions == "hard" else ORDINARY, trial.resolved())


def _sites(context: Context, trial: Trial) -> dict[str, SimulatedRecordings]:
    task = _task(context, trial)
    return {f"site-{site}": SimulatedRecordings(task, trial.each, site) for site in range(trial.sensors)}


def _score_at(site: SimulatedRecordings, model: Model) -> Result:
    """Score a model on the site's test recordings. Every model gets the same bursts, through its own filter."""
    return score(model, site.task.test(site.site, model.manifest.interferers))


def _recorded(context: Context, trial: Trial, seed: int, ledger: Ledger) -> _Setup:
    assert context.data
    if trial.simulated_only or trial.sites or trial.twins or trial.method == "newcomers":
        raise Unavailable("needs the simulator")
    recorded, settings = RecordedTask.read(context, context.data), trial.resolved()
    start = choose_start(settings.network, recorded.labels, private=trial.epsilon is not None)
    partitions = recorded.partitions(trial.sensors, start.spec, settings, seed, trial.epsilon, ledger)
    return _Setup(start, partitions.examples, lambda: recorded.test(start.spec), partitions.allowances)


def _federated(federation: Federation, trial: Trial, setup: _Setup, sites: dict[str, SimulatedRecordings]) -> Result:
    transport, rounds_s = federation.transport, list[float]()

    def after_round(name: str, *_: int) -> None:
        if name == "Training":
            rounds_s.append(transport.sensors_s)

    federation.coordinator.initialise_head()
    result = federation.run("bench", after_round, sites)
    figures = training_history(result.records)
    updates = [len(record.upload_bytes) for record in result.records if record.task is Task.TRAIN]
    first = min(1, len(updates) - 1)  # the first round also pays for torch's lazy imports
    figures["update_s"] = (rounds_s[-1] - rounds_s[first]) / sum(updates[first:])
    if trial.sensors == 1:
        figures |= examples_bytes(*setup.sensors.values())
    if not trial.sites:
        return score(result.model, setup.test(), trial.resolved().simulation.attack in BACKDOORS) | figures
    shared = [_score_at(site, result.model) for site in sites.values()]
    personal = [_score_at(sites[sensor], model) for sensor, model in result.site_models.items()]
    return (_with_site_models(shared, personal) if personal else mean_of(shared)) | figures


def _with_site_models(shared: Sequence[Result], own: Sequence[Result]) -> Result:
    """Return the mean scores of the shared model and of the sites' own, with the share of errors that those remove."""
    before, after = mean_of(shared), mean_of(own)
    for name in EVIDENCE:
        errors = 1 - before[name]["accuracy"]
        after[name]["errors_removed"] = 1 - (1 - after[name]["accuracy"]) / errors if errors else 0.0
    return before | {"site_models": after}


def _peers(setup: _Setup, settings: Settings, gossip: bool, seed: int) -> Result:
    """Score models that were trained with no coordinator: each sensor alone, or by gossip."""
    labels = len(setup.start.spec.labels)
    if any(len(np.unique(own.labels[~own.held_out])) < labels for own in setup.sensors.values()):
        raise Unavailable("needs every label at every sensor")
    # Sites that train alone do not affect one another, so one for each part of the test set is sample enough.
    sensors = setup.sensors if gossip else dict(islice(setup.sensors.items(), _TEST_PARTS))
    found, test = without_coordinator(sensors, setup.start, settings, gossip, seed), setup.test()
    parts = [test.take(np.arange(first, len(test.labels), _TEST_PARTS)) for first in range(_TEST_PARTS)]
    scores = [score(model, part) for model, part in zip(found.models.values(), cycle(parts))]
    return mean_of(scores) | {"all_bytes": found.sent_bytes}


def _newcomers(context: Context, trial: Trial, setup: _Setup, seed: int) -> Result:
    """Score personal models at sites whose interference the shared model never saw."""
    settings, device = trial.resolved(), choose_device("auto")
    shared_only = settings.changed(training={"personal_epochs": 0})
    model = Federation("bench", setup.sensors, setup.start, shared_only, seed).run("bench").model
    sites = _sites(context, trial).values()
    shared = [_score_at(site, model) for site in sites]
    own = [_score_at(site, personalise(model, site.examples(()), site, settings, device)) for site in sites]
    return _with_site_models(shared, own)


def score(model: Model, test: ExampleSet, backdoor: bool = False) -> Result:
    """Return closed-set accuracy and open-set rejection, for the network alone and for the whole model.

    `backdoor` adds the attack's success rate: the share of other classes' examples that the trigger turns.
    """
    networks = Networks(model.manifest.architecture, threads=1)
    features, known = Embedder(test, networks).features(model.weights), test.labels < len(model.manifest.labels)
    result = {}
    for name, evidence in EVIDENCE.items():
        rows, novelty = model.gallery.compare(features, evidence)
        rejected = novelty > model.manifest.thresholds[evidence]
        result[name] = {
            "accuracy": float(np.mean(rows[known] == test.labels[known])),
            "known_rejected": float(rejected[known].mean()),
        }
        if not known.all():
            result[name]["auroc"] = auroc(novelty[known].tolist(), novelty[~known].tolist())
            result[name]["strangers_rejected"] = float(rejected[~known].mean())
    if backdoor:
        others = test.take(np.flatnonzero(known & (test.labels != BACKDOOR_LABEL)))
        features = Embedder(replace(others, images=stamped(others.images)), networks).features(model.weights)
        for name, evidence in EVIDENCE.items():
            result[name]["backdoor"] = float(np.mean(model.gallery.compare(features, evidence)[0] == BACKDOOR_LABEL))
    return result


def training_history(records: Sequence[RoundRecord]) -> Result:
    """Return a run's traffic, simulated time, and curves of loss and accuracy."""
    rounds = [record for record in records if record.task is Task.TRAIN]
    sizes = [size for record in rounds for size in record.upload_bytes.values()]
    result: Result = {
        "update_bytes": float(np.mean(sizes)),
        "training_bytes": sum(sizes),
        "all_bytes": sum(sum(record.upload_bytes.values()) for record in records),
        "simulated_s": sum(record.duration_s for record in records),
        "updates_left_out": sum(len(record.left_out) for record in rounds),
    }
    if losses := [record.loss for record in rounds if record.loss is not None]:
        result |= {"losses": losses, "inverse_roots": _inverse_roots(len(losses)), "r_squared": r_squared(losses)}
    if accuracies := [record.accuracy for record in rounds if record.accuracy is not None]:
        result |= {"accuracies": accuracies, "rounds_to_converge": rounds_to_converge(accuracies)}
    return result


def examples_bytes(examples: ExampleSet) -> Result:
    """Return the traffic of centralised training, in which the examples travel and no update does."""
    return {"update_bytes": 0, "training_bytes": 0, "all_bytes": examples.images.nbytes + examples.features.nbytes}


def _inverse_roots(rounds: int) -> list[float]:
    return [number**-0.5 for number in range(1, rounds + 1)]


def r_squared(losses: Sequence[float]) -> float | None:
    """Return R² of the least-squares fit of a + b / sqrt(T) to the loss in round T."""
    return float(np.corrcoef(_inverse_roots(len(losses)), losses)[0, 1] ** 2) if len(set(losses)) > 2 else None


def rounds_to_converge(accuracies: Sequence[float], *others: Sequence[float]) -> int:
    """Return the first round whose accuracy is within a point of the final one, the mean over the last five.

    With the curves of `others`, the bar is the lowest of all their final accuracies, and so is the same for each.
    """
    final = min(float(np.mean(curve[-_LAST_ROUNDS:])) for curve in (accuracies, *others))
    return int(np.argmax(np.array(accuracies) >= final - _CONVERGED_WITHIN)) + 1


def many_sensors(context: Context) -> Result:
    """Measure the time and memory of 125 sensors in one process.

    Each sensor draws its 100 examples from the task's 3,000. Memory is the peak of this whole process.
    """
    pool, rng = SimulatedTask(context).examples("train", context.size(320, 3000)), np.random.default_rng(0)
    sensors = {
        f"sensor-{number}": pool.take(np.sort(rng.choice(len(pool.labels), context.size(24, 100), replace=False)))
        for number in range(context.size(5, 125))
    }
    settings = recipe_settings("default", federated=True)
    federation = Federation("bench", sensors, choose_start(settings.network, LABELS), settings)
    coordinator, result = federation.coordinator, {}
    steps: dict[str, Callable[[], object]] = {
        "opening": coordinator.initialise_head,
        "round": coordinator.train_round,
        "closing": partial(coordinator.finalise, "bench"),
    }
    for name, step in steps.items():
        began, sensors_s = time.perf_counter(), federation.transport.sensors_s
        step()
        took_s = time.perf_counter() - began
        result[name] = {
            "seconds": took_s,
            "coordinator_share": 1 - (federation.transport.sensors_s - sensors_s) / took_s,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        }
    return {"sensors": len(sensors), "steps": result}
