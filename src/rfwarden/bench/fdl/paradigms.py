"""Centralised, peer-to-peer and federated training from scratch, on the FDL paper's modulations (section 3.6).

Windows cycle through the four modulations, the SNRs of section 3.1 and two channels. The signal is continuous, so a
window's longest burst is trained on. In the test, a window takes the label of its least novel burst, and one in which
nothing is detected is an error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Self

import numpy as np
from pydantic import Field

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result, merged
from rfwarden.bench.fdl.task import SENSORS
from rfwarden.bench.fdl.trials import EVIDENCE, examples_bytes, rounds_to_converge, training_history
from rfwarden.bench.runs import Run, generated_examples, run_each
from rfwarden.core.errors import InputError
from rfwarden.datasets.cache import source_digest
from rfwarden.datasets.splits import partition_rows
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example, ExampleSet, joined
from rfwarden.federated.run_config import Start, choose_start
from rfwarden.federated.settings import Settings, recipe_settings
from rfwarden.federated.settings_validation import validate_settings, with_values
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.federation import Federation
from rfwarden.learn.peers import without_coordinator
from rfwarden.model.file import open_model
from rfwarden.model.model import Model, ModelSpec
from rfwarden.scan.pipeline import Stream

_LABELS = tuple(label for label in sim.FDL_CLASSES if label != "noise")
_CELLS = tuple(product(range(-10, 21, 5), (False, True), range(len(_LABELS))))
_SNRS_DB, _FADING, _TRUTHS = np.array(_CELLS).T
_TRAIN, _TEST = 0, 1


class Paradigm(Run):
    """The keys of a run of `paradigms`, which docs/benchmarks.md lists."""

    sensors: int = Field(default=SENSORS, ge=1, le=100)
    """They share the same windows, however many they are. One is centralised training."""
    gossip: bool = False

    def defaults(self) -> Settings:
        return recipe_settings("default", self.sensors > 1)

    def resolved(self) -> Settings:
        # The bundled networks have met these modulations.
        return with_values(self.defaults(), merged({"network": {"start": "scratch"}}, self.settings), "settings")

    def check(self) -> None:
        settings = self.resolved()
        if not settings.verdict.held_out:
            raise InputError("settings.verdict.held_out", "is needed to measure each round", "Raise it")
        if self.gossip and settings.simulation.label_skew:
            raise InputError("gossip", "needs every label at every sensor", "Leave out simulation.label_skew")
        validate_settings(settings, self.sensors, True)
        self.start()

    def for_smoke(self) -> Self:
        return super().for_smoke().model_copy(update={"sensors": min(self.sensors, 3)})

    def start(self) -> Start:
        """Return the start. A new network gets the front end that is made for modulations, which has no weights."""
        start = choose_start(self.resolved().network, _LABELS)
        if start.bundled:
            return start
        return Start(start.spec.model_copy(update={"front_end": open_model("modulations").manifest.front_end}), None)


def paradigms(context: Context) -> Result:
    """Train and score each run. `rounds_to_lowest` counts rounds to the final accuracy of the run that ends lowest."""
    result = run_each(context, Paradigm, _measure)
    curves = [run["accuracies"] for run in result["runs"].values()]
    for run, curve in zip(result["runs"].values(), curves, strict=True):
        run["rounds_to_lowest"] = rounds_to_converge(curve, *curves)
    return result


def _measure(context: Context, run: Paradigm, seed: int) -> Result:
    settings, start, rng = run.resolved(), run.start(), np.random.default_rng(seed)
    pool = _bursts(context, _TRAIN, context.size(2, 54) * len(_CELLS), start.spec)
    pool = replace(pool, held_out=rng.random(len(pool.labels)) < settings.verdict.held_out, units=None)
    partitions = partition_rows(pool.labels, run.sensors, rng, settings.simulation.label_skew)
    sensors = {name: pool.take(rows) for name, rows in partitions.items()}
    if run.gossip:
        peers = without_coordinator(sensors, start, settings, True, seed, validate=True)
        models, curve = list(peers.models.values()), peers.accuracies
        figures = {"all_bytes": peers.sent_bytes, "accuracies": curve, "rounds_to_converge": rounds_to_converge(curve)}
    else:
        validation = joined([own.take(np.flatnonzero(own.held_out)) for own in sensors.values()])
        trained = Federation("bench", sensors, start, settings, seed, validation=validation).run("bench")
        models, figures = [trained.model], training_history(trained.records)
        if run.sensors == 1:
            figures |= examples_bytes(pool)
    windows = context.size(1, 30) * len(_CELLS)
    return score(models, _bursts(context, _TEST, windows, start.spec), windows) | figures


def _bursts(context: Context, part: int, windows: int, spec: ModelSpec) -> ExampleSet:
    """Return the bursts that are detected in a part's windows. An example's unit is the number of its window."""

    def make() -> Iterator[tuple[Example, int]]:
        assert isinstance(spec.front_end, BurstFrontEnd)
        for number in range(windows):
            snr_db, fading, label = _CELLS[number % len(_CELLS)]
            samples = sim.fdl_window(_LABELS[label], snr_db, np.random.default_rng([10, part, number]), fading)
            stream = Stream([samples], sim.FDL_RATE_HZ)
            found = sorted(chain(*stream.segments()), key=lambda each: -each.burst.duration_s)
            for segment in found[:1] if part == _TRAIN else found:
                yield spec.front_end.example(stream.measure(segment)[1]), number
            context.progress("Simulating", number + 1, windows)

    made = generated_examples((part, windows, source_digest("bench/fdl/paradigms.py")), spec, make)
    return replace(made, labels=_TRUTHS[made.labels % len(_CELLS)], units=made.labels)


def score(models: Sequence[Model], test: ExampleSet, windows: int) -> Result:
    """Return accuracies over all `windows`, whose bursts are in `test`. The models take equal shares of the windows."""
    right = {name: np.zeros(windows, bool) for name in EVIDENCE}
    for number, model in enumerate(models):
        own = test.take(np.flatnonzero(test.unit_of_each * len(models) // windows == number))
        features = Embedder(own, Networks(model.manifest.architecture, threads=1)).features(model.weights)
        for name, evidence in EVIDENCE.items():
            nearest, novelty = model.gallery.compare(features, evidence)
            order = np.argsort(novelty)
            heard, firsts = np.unique(own.unit_of_each[order], return_index=True)
            right[name][heard] = (model.gallery.prototype_labels[nearest] == own.labels)[order[firsts]]
    snrs_db, fading = np.resize(_SNRS_DB, windows), np.resize(_FADING, windows) == 1
    return {"detected": len(np.unique(test.unit_of_each)) / windows} | {
        name: {
            "accuracy": float(each.mean()),
            "awgn": float(each[~fading].mean()),
            "rayleigh": float(each[fading].mean()),
            "by_snr_db": {f"{db}": float(each[snrs_db == db].mean()) for db in np.unique(snrs_db)},
        }
        for name, each in right.items()
    }
