"""Training a model from a folder of recordings."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden.core.architecture import Architecture
from rfwarden.core.errors import InputError
from rfwarden.core.examples import ExampleSet
from rfwarden.core.progress import Progress, silent
from rfwarden.core.settings import Recipe, Settings, read_settings, recipe_settings
from rfwarden.datasets.cached import cached_examples
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.splits import deal, hold_out, read_sites
from rfwarden.dsp.front_end import BurstFrontEnd, WindowFrontEnd
from rfwarden.learn.federation import Faults, Federated, federate
from rfwarden.learn.trainer import choose_device
from rfwarden.model.file import check_model_target, save_model
from rfwarden.model.model import Blueprint
from rfwarden.recordings import Overrides
from rfwarden.scan.stream import Stream
from rfwarden.simulate import LINKS
from rfwarden.store.cache import Cache
from rfwarden.store.checkpoint import Checkpoint
from rfwarden.store.home import home_folder

_MOST_EXAMPLES_EACH = 128  # for one label in one recording


@dataclass(frozen=True)
class TrainOptions:
    sensors: int = 1
    """How many sensors the recordings are dealt to."""
    sites: bool = False
    """Whether each subfolder is a sensor instead."""
    recipe: Recipe = "default"
    config: Path | None = None
    seed: int = 0
    device: str = "auto"
    home: Path | None = None
    overrides: Overrides = Overrides()  # noqa: RUF009 (frozen)
    faults: Faults | None = None


def train(folder: Path, out: Path, options: TrainOptions = TrainOptions(), progress: Progress = silent) -> Federated:
    """Train on the recordings in `folder`, and write the model to `out`. The same call resumes an interrupted run."""
    check_model_target(out)
    choose_device(options.device)
    rng = np.random.default_rng(options.seed)
    if options.sites:
        sensors = read_sites(folder, options.overrides)
    else:
        sensors = {"all": read_labelled(folder, options.overrides)}
    settings = recipe_settings(options.recipe, federated=len(sensors) > 1 or options.sensors > 1)
    if options.config:
        settings = read_settings(options.config, settings)
    sensors = hold_out(sensors, settings.verdict.held_out, rng)
    if not options.sites:
        sensors = deal(sensors["all"], options.sensors, rng)
    items = [item for held in sensors.values() for item in held]
    blueprint = _blueprint(items, options.recipe, settings)

    store = Cache(home_folder(options.home, "cache"))
    examples_each = min(-(-settings.training.examples // sum(len(item.labels) for item in items)), _MOST_EXAMPLES_EACH)
    keys, examples = {}, {}
    for name, held in sensors.items():

        def report(stage: str, done: int, total: int, name: str = name) -> None:
            progress(f"{stage} at {name}" if len(sensors) > 1 else stage, done, total)

        keys[name], examples[name] = cached_examples(held, blueprint, examples_each, options.seed, store, report)
    examples = _with_every_label(examples, blueprint, folder)

    run = hashlib.sha256(json.dumps([keys, settings.model_dump(), options.seed]).encode()).hexdigest()
    checkpoint = Checkpoint(home_folder(options.home, "checkpoints"), run)
    data = f"{len(items)} recordings at {len(sensors)} sensor{'s' * (len(sensors) > 1)}, recipe {options.recipe}"
    result = federate(
        run, examples, blueprint, settings, data, options.seed, options.device, checkpoint, progress, options.faults
    )
    save_model(result.model, out)
    checkpoint.clear()
    return result


def _blueprint(items: list[Labelled], recipe: Recipe, settings: Settings) -> Blueprint:
    paper = recipe == "paper"
    front_end = (
        WindowFrontEnd(sample_rate_hz=Stream.of(items[0].recording).sample_rate_hz) if paper else BurstFrontEnd()
    )
    architecture = Architecture.model_validate(
        {
            "input_channels": front_end.image_shape[0],
            "image_size": front_end.image_shape[1],
            "widths": settings.network.widths,
            "depths": settings.network.depths,
            "norm": "batch" if paper else "group",
        }
    )
    labels = sorted({label for item in items for label in item.labels})
    drones = tuple(label for label in labels if label in LINKS and LINKS[label].is_drone)
    return Blueprint(labels=tuple(labels), drones=drones, front_end=front_end, architecture=architecture)


def _with_every_label(sensors: dict[str, ExampleSet], blueprint: Blueprint, folder: Path) -> dict[str, ExampleSet]:
    """Refuse a label with no bursts. One whose only bursts are held out gets them back for training."""
    for index, label in enumerate(blueprint.labels):
        held_out = np.concatenate([each.held_out[each.labels == index] for each in sensors.values()])
        if not len(held_out):
            remedy = "Check those recordings, their rate and their format with `rfwarden info`, or remove the label"
            raise InputError(folder, f"no burst was found in the recordings labelled {label!r}", remedy)
        if held_out.all():
            sensors = {name: replace(e, held_out=e.held_out & (e.labels != index)) for name, e in sensors.items()}
    return sensors
