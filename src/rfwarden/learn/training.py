"""Training a model from a folder of recordings."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.examples import ExampleSet
from rfwarden.core.folders import make_folder
from rfwarden.core.mixes import check_mix
from rfwarden.core.progress import Progress, silent
from rfwarden.core.settings import Recipe, Settings, recipe_settings
from rfwarden.core.settings_file import read_settings
from rfwarden.datasets.cached import cached_examples, examples_each, validation_examples
from rfwarden.datasets.labelled import read_labelled
from rfwarden.datasets.splits import Sensors, deal, hold_out, read_sites
from rfwarden.dsp.front_end import WindowFrontEnd
from rfwarden.learn.faults import Faults
from rfwarden.learn.federation import Federated, Federation
from rfwarden.learn.trainer import choose_device
from rfwarden.model.file import check_model_target, save_model
from rfwarden.model.model import Blueprint
from rfwarden.recordings import Overrides
from rfwarden.rounds.start import Start, choose_start
from rfwarden.scan.stream import Stream
from rfwarden.simulate import LINKS
from rfwarden.store.cache import Cache
from rfwarden.store.checkpoint import Checkpoint
from rfwarden.store.home import home_folder
from rfwarden.workflows.round_report import write_round_report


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
    validation: Path | None = None
    """The coordinator's own labelled recordings."""
    record: Path | None = None
    """A folder for the record of the rounds."""


def train(folder: Path, out: Path, options: TrainOptions = TrainOptions(), progress: Progress = silent) -> Federated:
    """Train on the recordings in `folder`, and write the model to `out`. The same call resumes an interrupted run."""
    check_model_target(out)
    choose_device(options.device)
    sensors, settings = _prepare(folder, options)
    if settings.training.personal_epochs or settings.aggregation.clusters > 1:
        for name in sensors:
            check_model_target(site_model_path(out, name))
    if options.record:
        make_folder(options.record, "--record")
    start = _start(sensors, options.recipe, settings)
    blueprint, items = start.blueprint, [item for held in sensors.values() for item in held]

    store, each = Cache(home_folder(options.home, "cache")), examples_each(items, settings.training.examples)
    keys, examples, validation = {}, {}, None
    if options.validation:
        keys[""], validation = validation_examples(options.validation, options.overrides, blueprint, store, progress)
    for name, held in sensors.items():

        def report(stage: str, done: int, total: int, name: str = name) -> None:
            progress(f"{stage} at {name}" if len(sensors) > 1 else stage, done, total)

        keys[name], examples[name] = cached_examples(held, blueprint, each, options.seed, store, report)
    examples = _with_every_label(examples, blueprint, folder)

    run = hashlib.sha256(json.dumps([keys, settings.model_dump(), options.seed]).encode()).hexdigest()
    checkpoint = Checkpoint(home_folder(options.home, "checkpoints"), run)
    federation = Federation(
        run, examples, start, settings, options.seed, options.device, checkpoint, validation, options.faults
    )
    data = f"{len(items)} recordings at {len(sensors)} sensor{'s' * (len(sensors) > 1)}, recipe {options.recipe}"
    result = federation.run(data, progress)
    save_model(result.model, out)
    for name, model in result.site_models.items():
        save_model(model, site_model_path(out, name))
    if options.record:
        write_round_report(result.records, options.record)
    checkpoint.clear()
    return result


def site_model_path(out: Path, sensor: str) -> Path:
    return out.with_name(f"{out.stem}.{sensor}{out.suffix}")


def _prepare(folder: Path, options: TrainOptions) -> tuple[Sensors, Settings]:
    rng = np.random.default_rng(options.seed)
    if options.sites:
        sensors = read_sites(folder, options.overrides)
    else:
        sensors = {"all": read_labelled(folder, options.overrides)}
    count = len(sensors) if options.sites else options.sensors
    settings = recipe_settings(options.recipe, federated=count > 1)
    if options.config:
        settings = read_settings(options.config, settings)
    check_mix(settings, count, options.validation is not None)
    if options.sites and settings.simulation.label_skew:
        raise InputError("simulation.label_skew", "deals recordings, and sites have their own", "Use --sensors")
    sensors = hold_out(sensors, settings.verdict.held_out, rng)
    return sensors if options.sites else deal(sensors["all"], count, rng, settings.simulation.label_skew), settings


def _start(sensors: Sensors, recipe: Recipe, settings: Settings) -> Start:
    items = [item for held in sensors.values() for item in held]
    labels = sorted({label for item in items for label in item.labels})
    drones = [label for label in labels if label in LINKS and LINKS[label].is_drone]
    windows = WindowFrontEnd(sample_rate_hz=Stream.of(items[0].recording).sample_rate_hz) if recipe == "paper" else None
    return choose_start(settings.network, labels, drones, windows)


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
