"""Training runs by the LSNet paper's protocols: a whole model, or a bare network as a baseline."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result, merged
from rfwarden.bench.lsnet import networks
from rfwarden.bench.lsnet.networks import BareTrainer
from rfwarden.bench.lsnet.windows import CLASSES, Verdicts, Windows, score
from rfwarden.bench.runs import Run, run_each
from rfwarden.core.errors import InputError
from rfwarden.datasets.noisy_drone import NOISE
from rfwarden.datasets.splits import partition_rows
from rfwarden.federated.messages import Task
from rfwarden.federated.run_config import Start, choose_start, window_front_end
from rfwarden.federated.settings import Recipe, Settings, recipe_settings
from rfwarden.federated.settings_validation import validate_settings, with_values
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.federation import Federation
from rfwarden.learn.lsnet import LSNet
from rfwarden.model.gallery import Evidence

_MOST_VALIDATED = 256  # examples, after each round
_RECIPE_OF_IMAGE: dict[str, Recipe] = {"stft": "paper", "log-power": "windows"}


class Protocol(Run):
    """The keys of a run of `protocols`, which docs/benchmarks.md lists."""

    recipe: Recipe = "default"
    share: float = Field(default=1.0, gt=0, le=10)
    """The share of the paper's number of windows that is used."""
    balanced: bool = False
    """Whether each class has 2,000 windows, and not those of Table III."""
    unknown: tuple[str, ...] = ()
    sensors: int = Field(default=1, ge=1, le=1000)
    seen: int = Field(default=0, ge=0, le=10**9)
    """How many examples are trained on, if every sensor takes part. A round is one epoch, unless the settings give
    their number. Zero leaves all to the settings.
    """
    bare: networks.Name | None = None
    """Train this network alone, in place of a whole model."""
    image: Literal["recipe", "stft", "log-power"] = "recipe"
    loss: Literal["anchor", "softmax"] = "anchor"

    def defaults(self) -> Settings:
        return recipe_settings(self.recipe, self.sensors > 1)

    def resolved(self) -> Settings:
        # The bundled network has met simulations of all six links, and far more examples than any budget here.
        return with_values(self.defaults(), merged({"network": {"start": "scratch"}}, self.settings), "settings")

    def check(self) -> None:
        if not set(self.unknown) <= set(CLASSES) or not set(CLASSES) - {NOISE, *self.unknown}:
            raise InputError("unknown", "is wrong", f"Leave a drone known, and choose from {', '.join(CLASSES)}")
        if not self.bare and (self.image, self.loss) != ("recipe", "anchor"):
            raise InputError("bare", "is needed to change the image or the loss", "Set it to 'lsnet'")
        if self.bare and (self.sensors > 1 or self.resolved().network.start != "scratch"):
            raise InputError("bare", "trains one new network in one place", "Leave out sensors and network.start")
        validate_settings(self.resolved(), self.sensors, True)
        self.start()

    def for_smoke(self) -> Self:
        share = max(0.01 if self.balanced else 0.005, self.sensors / 2000)
        return self.model_copy(update={"seeds": 1, "share": share, "seen": 64})

    def start(self) -> Start:
        labels = [label for label in CLASSES if label not in self.unknown]
        front_end = window_front_end(_RECIPE_OF_IMAGE.get(self.image, self.recipe), sim.NOISY_DRONE_RATE_HZ)
        return choose_start(self.resolved().network, labels, front_end)


def protocols(context: Context) -> Result:
    """Train and score each run of the definition."""
    return run_each(context, Protocol, _measure)


def _measure(context: Context, run: Protocol, seed: int) -> Result:
    return (_bare if run.bare else _model)(Windows(context, run.share, run.balanced), run, seed)


def _model(windows: Windows, run: Protocol, seed: int) -> Result:
    start, settings, rng = run.start(), run.resolved(), np.random.default_rng(seed)
    spec = start.spec
    pool = windows.training(spec)
    held_out = np.zeros(len(pool.labels), bool)
    for label in range(len(spec.labels)):
        rows = rng.permutation(np.flatnonzero(pool.labels == label))
        held_out[rows[: int(settings.verdict.held_out * len(rows))]] = True
    pool = replace(pool, held_out=held_out)
    if run.seen:
        epochs = run.seen / np.count_nonzero(~held_out)
        count = run.settings.get("training", {}).get("rounds", math.ceil(epochs))
        settings = settings.changed(training={"rounds": count, "local_epochs": epochs / count})
    partitions = partition_rows(pool.labels, run.sensors, rng, settings.simulation.label_skew)
    validated = np.sort(rng.permutation(np.flatnonzero(held_out))[:_MOST_VALIDATED])
    validation = pool.take(validated) if len(validated) else None
    sensors = {name: pool.take(rows) for name, rows in partitions.items()}
    trained = Federation("bench", sensors, start, settings, seed, validation=validation).run("bench")

    model, test = trained.model, windows.test(spec)
    features = Embedder(test.examples, Networks(spec.architecture, threads=1)).features(model.weights)
    classes, result = np.array([CLASSES.index(label) for label in spec.labels]), {}
    for name, evidence in (("whole", model.gallery.evidence[0]), ("network", Evidence.NETWORK)):
        rows, novelty = model.gallery.compare(features, evidence)
        verdicts = Verdicts(classes[rows], novelty)
        result[name] = score(test, verdicts, run.unknown)
        if run.recipe != "paper" and NOISE not in run.unknown:
            rejecting = score(test, verdicts, run.unknown, model.manifest.thresholds[evidence])
            result[name]["accuracy_with_rejection"] = rejecting["accuracy"]
    rounds = [record for record in trained.records if record.task is Task.TRAIN]
    curves = {"losses": [each.loss for each in rounds], "accuracies": [each.accuracy for each in rounds]}
    return result | curves | networks.cost(LSNet(spec.architecture, len(classes)), spec.architecture)


def _bare(windows: Windows, run: Protocol, seed: int) -> Result:
    assert run.bare
    spec, settings = run.start().spec, run.resolved()
    norm = "batch" if run.recipe == "paper" else "group"
    architecture = spec.architecture.model_copy(update={"norm": norm})
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        net = networks.build(run.bare, architecture, len(spec.labels), settings.network.drop_path)
        trainer = BareTrainer(net, settings.training, run.loss == "softmax")
        pool = windows.training(spec)
        losses = trainer.fit(pool, run.seen or settings.training.rounds * len(pool.labels), np.random.default_rng(seed))
    test, classes = windows.test(spec), np.array([CLASSES.index(label) for label in spec.labels])
    nearest, novelty = trainer.classify(test.examples)
    figures = score(test, Verdicts(classes[nearest], novelty), run.unknown)
    return {"whole": figures, "network": figures, "losses": losses} | networks.cost(net, architecture)
