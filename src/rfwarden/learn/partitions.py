"""Preparing each sensor's examples from recordings, with or without privacy."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress
from rfwarden.datasets.cache import Cache, cached_examples, examples_each
from rfwarden.datasets.extraction import Selected
from rfwarden.datasets.interference import SiteRecordings
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.splits import Sensors, hold_out, partition
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.settings import Settings
from rfwarden.model.model import ModelSpec
from rfwarden.privacy.accountant import require_enough
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.units import labels_by_unit, partition_pieces, pieces_of, private_examples
from rfwarden.privacy.worker import Allowance


@dataclass(frozen=True)
class Partitions:
    """The examples of each sensor of a run in one process and, if it is private, each one's privacy budget."""

    run: str
    """A name that changes with the recordings and the settings."""
    examples: dict[str, ExampleSet]
    recordings: dict[str, SiteRecordings]
    """What each sensor's examples were made from, for its personal model."""
    description: str
    """What the examples are, for the model's manifest."""
    allowances: dict[str, Allowance] | None = None
    selection: list[tuple[Labelled, Selected]] = field(default_factory=list)
    """What became of each recording's bursts. Empty for a private run or a research set."""


def plain_partitions(
    folder: Path,
    sites: Sensors,
    sensor_count: int | None,
    spec: ModelSpec,
    settings: Settings,
    seed: int,
    store: Cache,
    progress: Progress,
) -> Partitions:
    """Prepare a run without privacy, as `sensor_examples` does. A label with no bursts raises `InputError`."""
    wanted, selection = settings.training.examples, list[tuple[Labelled, Selected]]()
    keys, examples, recordings = sensor_examples(
        sites, spec, settings, wanted, store, progress, seed, sensor_count, selection
    )
    for index, label in enumerate(spec.labels):
        if not any(index in own.labels for own in examples.values()):
            remedy = "Check those recordings, their rate and their format with `rfwarden info`, or remove the label"
            raise InputError(folder, f"no burst was found in the recordings labelled {label!r}", remedy)
    description = f"{sum(map(len, sites.values()))} recordings at {_sensors_text(len(examples))}"
    return Partitions(_run_name(keys, settings), examples, recordings, description, selection=selection)


def sensor_examples(
    sites: Sensors,
    spec: ModelSpec,
    settings: Settings,
    wanted: int,
    store: Cache,
    progress: Progress,
    seed: int = 0,
    sensor_count: int | None = None,
    selection: list[tuple[Labelled, Selected]] | None = None,
) -> tuple[dict[str, str], dict[str, ExampleSet], dict[str, SiteRecordings]]:
    """Hold recordings out, and return each sensor's cache key, examples (about `wanted` in all) and recordings.

    Each site is a sensor, unless `sensor_count` asks to partition the recordings among that many. A fleet's sensor
    calls this with its own recordings as the only site. `selection` gains what became of each recording's bursts.
    """
    rng = np.random.default_rng(seed)
    sensors = hold_out(sites, settings.verdict.held_out, rng)
    items = [item for held in sensors.values() for item in held]
    if sensor_count:
        sensors = partition(items, sensor_count, rng, settings.simulation.label_skew)
    each, keys, examples = examples_each(items, wanted), {}, {}
    for name, held in sensors.items():
        report = partial(_report, progress, name if len(sensors) > 1 else "")
        selected: list[Selected] = []
        keys[name], examples[name] = cached_examples(held, spec, each, seed, store, report, selected.append)
        if selection is not None:
            selection += [(held[one.recording], one) for one in selected]
    # A label whose only bursts are held out gets them back for training.
    trained = np.concatenate([own.labels[~own.held_out] for own in examples.values()])
    examples = {name: replace(e, held_out=e.held_out & np.isin(e.labels, trained)) for name, e in examples.items()}
    return keys, examples, {name: SiteRecordings(held, spec, each, seed, store) for name, held in sensors.items()}


def private_partitions(
    folder: Path,
    sites: Sensors,
    sensor_count: int | None,
    spec: ModelSpec,
    settings: Settings,
    epsilon: float,
    ledger: Ledger,
    store: Cache,
    progress: Progress,
    any_size: bool = False,
) -> Partitions:
    """Prepare a private run, in which each privacy unit's examples and sensor depend on that unit alone.

    Too little data for `epsilon` raises `InputError`, unless the run has begun or a benchmark asks for `any_size`.
    """
    sensors = {name: pieces_of(items, settings.privacy.unit_s) for name, items in sites.items()}
    if sensor_count:
        sensors = partition_pieces([piece for pieces in sensors.values() for piece in pieces], sensor_count)
    labels = labels_by_unit(piece for pieces in sensors.values() for piece in pieces)
    # The ledger knows a run that has begun by this name, so the repr of units and regions is a stored format.
    contents = {name: repr([(unit, item.regions) for unit, item in pieces]) for name, pieces in sensors.items()}
    run = _run_name([float(epsilon), contents], settings)

    def check() -> None:
        if not any_size and not ledger.has_begun(run):
            units = zip(labels.values(), ledger.spent(list(labels)), strict=True)
            try:
                require_enough(folder, spec.labels, units, epsilon, len(sensors))
            except InputError as error:
                hint = "An interrupted run resumes only with the same recordings, sensors, settings and epsilon. "
                raise InputError(folder, error.cause, hint * bool(ledger.unfinished_runs()) + error.remedy) from None

    check()
    examples, allowances = {}, {}
    for name, pieces in sensors.items():
        report = partial(_report, progress, name if len(sensors) > 1 else "")
        examples[name], units = private_examples(pieces, spec, store, report)
        allowances[name] = Allowance(epsilon, ledger, units)
    labels = {}
    for name, own in examples.items():
        for unit, label in zip(own.unit_of_each, own.labels, strict=True):
            labels.setdefault(allowances[name].units[unit], set()).add(spec.labels[label])
    check()  # again, now without the recordings in which no burst was found
    recordings = {name: SiteRecordings([item for _, item in held], spec, 1, 0, store) for name, held in sensors.items()}
    return Partitions(run, examples, recordings, f"private recordings at {_sensors_text(len(sensors))}", allowances)


def _run_name(facts: object, settings: Settings) -> str:
    return hashlib.sha256(json.dumps([facts, settings.model_dump()]).encode()).hexdigest()[:32]


def _sensors_text(sensors: int) -> str:
    return f"{sensors} sensor{'s' * (sensors > 1)}"


def _report(progress: Progress, sensor: str, stage: str, done: int, total: int) -> None:
    progress(f"{stage} at {sensor}" if sensor else stage, done, total)
