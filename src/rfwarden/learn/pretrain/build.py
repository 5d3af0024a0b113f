"""Building a bundled model from its corpus.

The network learns the labels and one more class, background (outlier exposure). The gallery is then fitted to the
training examples, and each threshold is a quantile of the held-out examples' scores.
"""

import hashlib
import math
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Integers, Tensors, digest
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.cache import Cache, source_digest
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.dsp.features.parts import PARTS
from rfwarden.federated.participant import Trained
from rfwarden.federated.settings import Settings
from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES, Corpus, PretrainRecipe, corpus
from rfwarden.learn.pretrain.profiles import link_profiles
from rfwarden.learn.trainer import TorchTrainer, choose_device
from rfwarden.model.file import SUFFIX, check_model_target, save_model
from rfwarden.model.gallery import Evidence, Features, new_gallery
from rfwarden.model.mahalanobis import class_statistics, unmeasured_model
from rfwarden.model.model import CENTRE, LEAST_SCALE, SCALE, Manifest, Model, ModelSpec, for_sensing
from rfwarden.model.network import Network
from rfwarden.storage import home_folder

_SNR_STEPS_DB = (2, 8, 18)  # each mode has a prototype for each range of SNR
_FEWEST_IN_PROTOTYPE = 12
_MOST_IN_GALLERY = 80_000  # examples; more would not move its means
_MOST_IN_ROUND = 70_000  # examples; an interruption loses a few minutes
_WRONG_REJECTIONS = 0.005  # by distance alone; the odds of background add to it
_EMBEDDING_SHARE = 0.5
_ANCHOR_VOTE = 0.2
_TRAINING: dict[str, object] = {"optimiser": "muon", "learning_rate": 3e-3, "weight_decay": 0.05, "balanced": False}
_CACHE_BYTES = 16 << 30  # holds both corpora
_SMALLEST_BATCH, _MOST_STEPS_PER_EPOCH = 48, 2700  # a larger corpus has larger batches


def rebuild(name: str, folder: Path, home: Path | None, device: str = "auto", progress: Progress = silent) -> Path:
    """Simulate, train and write one bundled model, and return its path. The same call resumes an interrupted one."""
    recipe, path = PRETRAIN_RECIPES[name], folder / f"{name}{SUFFIX}"
    check_model_target(path)
    store = Cache(home_folder(home, "cache"), _CACHE_BYTES)
    examples = corpus(recipe, recipe.examples, store, progress)
    save_model(build(recipe, examples, recipe.epochs, (), device, progress, store), path)
    return path


def build(
    recipe: PretrainRecipe,
    examples: Corpus,
    epochs: int,
    without: Collection[str],
    device: str,
    progress: Progress,
    checkpoints: Cache | None = None,
) -> Model:
    """Train a model on the corpus. Nothing from an emitter in `without` is used, not even as background."""
    used = ~np.isin(examples.sources, list(without))
    labels = tuple(sorted(set(examples.labels[used & ~examples.held_out].tolist()) - {""}))
    # The last class is background.
    targets = np.array([labels.index(label) if label in labels else len(labels) for label in examples.labels])
    front_end = recipe.front_end
    side_inputs = sum(PARTS[name].size for name in front_end.parts[: recipe.side_parts])
    architecture = Architecture(
        input_channels=len(front_end.views), image_size=64, norm="group", side_inputs=side_inputs
    )
    drones = tuple(label for label in labels if label in recipe.drones)
    harmless = tuple(label for label in labels if label in recipe.harmless)
    spec = ModelSpec(labels=labels, drones=drones, harmless=harmless, front_end=front_end, architecture=architecture)
    rows = np.flatnonzero(used & ~examples.held_out)
    batch = max(_SMALLEST_BATCH, len(rows) // _MOST_STEPS_PER_EPOCH)
    rounds = _rounds(rows, epochs)
    schedule = {"rounds": len(rounds), "batch_size": batch}
    settings = Settings().changed(network={"drop_path": 0}, training=_TRAINING | schedule)
    training = ExampleSet(examples.images, examples.features, targets, examples.held_out)
    weights = _train(spec, settings, training, rows, rounds, device, progress, checkpoints)
    known = np.flatnonzero(used & (targets < len(labels)))[:_MOST_IN_GALLERY]
    model = _fit_gallery(recipe, spec, weights, examples, known, targets, settings.training.alpha)
    return model.with_profiles(link_profiles(labels))


def _fit_gallery(
    recipe: PretrainRecipe,
    spec: ModelSpec,
    weights: Tensors,
    examples: Corpus,
    known: Integers,
    targets: Integers,
    alpha: float,
) -> Model:
    """Give a trained network its gallery and thresholds, from the examples with the indices `known`."""
    network = Network(spec.architecture, weights)

    def measured(rows: Integers) -> Features:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = np.array_split(rows, len(rows) // 1000 + 1)
            outputs = pool.map(lambda part: network.run(examples.images[part], examples.features[part]), parts)
            logits, embeddings = map(np.concatenate, zip(*outputs, strict=True))
        return Features(logits, embeddings, examples.features[rows])

    fitted = known[~examples.held_out[known]]
    snr_steps = np.digitize(examples.snrs_db[fitted], _SNR_STEPS_DB)
    prototypes = _assign_prototypes(targets[fitted], examples.modes[fitted], snr_steps)
    prototype_labels = targets[fitted][np.unique(prototypes, return_index=True)[1]]
    own = measured(fitted)
    spaces = {}
    for name in spec.space_sizes:
        means, covariance = class_statistics(own.vectors(name), prototypes, len(prototype_labels))
        spaces[name] = unmeasured_model(means, covariance, spec.leading(name))
    gallery = new_gallery(spaces, len(spec.labels) + 1, alpha, _EMBEDDING_SHARE, _ANCHOR_VOTE, prototype_labels)
    gallery = gallery.with_spreads({name: np.exp(logs) for name, logs in gallery.log_spreads(own, prototypes).items()})

    held_out = measured(known[examples.held_out[known]])
    thresholds = {
        kind: float(np.quantile(gallery.compare(held_out, kind)[1], 1 - _WRONG_REJECTIONS)) for kind in Evidence
    }
    # A typical burst reaches the threshold where the odds of background, times the label's cost ratio, are even.
    cost_ratios = np.array([recipe.cost_ratios[label] for label in spec.labels])[prototype_labels]
    gallery = replace(gallery, cost_ratios=cost_ratios, background_weight=thresholds[Evidence.BOTH] ** 2 - 1)
    manifest = Manifest(
        **dict(spec),
        thresholds=thresholds,
        wrong_rejections=float(np.mean(gallery.compare(held_out, Evidence.BOTH)[1] > thresholds[Evidence.BOTH])),
        data=f"{len(targets):,} simulated bursts",
    )
    return Model(manifest, weights, gallery)


def _rounds(rows: Integers, epochs: int) -> list[Integers]:
    """Return the examples of each round, which is a part of one shuffled pass over `rows`."""
    rng, parts = np.random.default_rng(0), math.ceil(len(rows) / _MOST_IN_ROUND)
    return [part for _ in range(epochs) for part in np.array_split(rng.permutation(rows), parts)]


def _train(
    spec: ModelSpec,
    settings: Settings,
    examples: ExampleSet,
    rows: Integers,
    rounds: Sequence[Integers],
    device: str,
    progress: Progress,
    checkpoints: Cache | None,
) -> Tensors:
    """Train on the examples of each round in turn, and keep each round's weights among the checkpoints."""
    side = examples.features[rows, : spec.architecture.side_inputs]
    with_background = spec.model_copy(update={"labels": (*spec.labels, "background")})
    trainer = TorchTrainer(with_background, settings, 0, choose_device(device))
    weights = trainer.initial_weights | {CENTRE: side.mean(axis=0), SCALE: side.std(axis=0) + LEAST_SCALE}
    recipe = source_digest("learn/*.py", "learn/pretrain/build.py") + settings.model_dump_json() + digest(weights)
    key = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    for number, part in enumerate(rounds):
        progress("Training", number, len(rounds))
        fit = partial(trainer.fit, weights, examples, part, number, "")
        weights = _checkpointed(checkpoints, f"round-{key}-{number}", fit) if checkpoints else fit().weights
    progress("Training", len(rounds), len(rounds))
    return for_sensing(weights)


def _checkpointed(store: Cache, key: str, fit: Callable[[], Trained]) -> Tensors:
    folder = store.entry(key, lambda folder: safetensors.numpy.save_file(fit().weights, folder / "weights"))
    return safetensors.numpy.load_file(folder / "weights")


def _assign_prototypes(targets: Integers, modes: np.ndarray, steps: Integers) -> Integers:
    """Return each example's prototype: one for each label, mode and SNR range. Small ones join the label's largest."""
    _, groups, sizes = np.unique(np.rec.fromarrays((targets, modes, steps)), return_inverse=True, return_counts=True)
    largest = {target: np.bincount(groups[targets == target]).argmax() for target in set(targets.tolist())}
    merged = np.where(sizes[groups] >= _FEWEST_IN_PROTOTYPE, groups, [largest[target] for target in targets.tolist()])
    return np.unique(merged, return_inverse=True)[1]
