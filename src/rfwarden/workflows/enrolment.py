"""Adding a class to a model from a few recordings, without training."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.extraction import extract
from rfwarden.datasets.labelled import Labelled, annotated_regions
from rfwarden.dsp.front_end import Example
from rfwarden.model.calibration import Enrolled
from rfwarden.model.gallery import Features, Gallery
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, open_recording, require_recordings

_EXAMPLES = 256  # with augmented copies
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Enrolment:
    facts: Enrolled
    examples: Sequence[Example]


def enroll(
    model: Model,
    label: str,
    paths: Sequence[Path],
    overrides: Overrides,
    progress: Progress = silent,
    drone: bool = False,
    notify: Callable[[str], None] = lambda _: None,
) -> Model:
    """A model that also knows the emitter in these recordings. An existing label gains another variant.

    In a recording with SigMF annotations of this label, only those count. `drone` marks the label as a drone link.
    `notify` is told if the model already has another name for the emitter.
    """
    return with_enrolment(model, prepare_enrolment(model, label, paths, overrides, progress, drone, notify))


def prepare_enrolment(
    model: Model,
    label: str,
    paths: Sequence[Path],
    overrides: Overrides,
    progress: Progress = silent,
    drone: bool = False,
    notify: Callable[[str], None] = lambda _: None,
) -> Enrolment:
    """The first half of `enroll`."""
    label = clean_label(label, "LABEL")
    items = []
    for path in (file for given in paths for file in require_recordings(given, overrides).recordings):
        recording = open_recording(path, overrides)
        regions = tuple(region for region in annotated_regions(recording) if region.label == label)
        items.append(Labelled(recording, regions) if regions else Labelled.whole(recording, label))
    rng = np.random.default_rng(0)
    examples = [e for _, _, e in extract(items, model.manifest.front_end, -(-_EXAMPLES // len(items)), rng, progress)]
    if not examples:
        subject = ", ".join(map(str, paths))
        raise InputError(subject, "no burst was found", "Check the rate and the format with `rfwarden info`")
    recogniser = Recogniser(model)
    features = recogniser.features(examples)
    # A new name for a known drone must not switch its flag off.
    taken = Counter(verdict.label for verdict in recogniser.verdicts(features))
    rival, count = taken.most_common(1)[0]
    if rival not in (None, label) and count > len(examples) / 2:
        drone |= rival in model.manifest.drones and label not in model.manifest.labels
        notify(f"The model already called these bursts {rival}. Other {rival} emitters may now be called {label}.")
    if model.manifest.epsilon is not None:
        notify("The new class's statistics are exact, so the model is no longer private.")
    name = hashlib.sha256(repr((label, drone)).encode() + features.signature.tobytes() + features.embedding.tobytes())
    return Enrolment(Enrolled(id=name.hexdigest()[:32], label=label, drone=drone), examples)


def with_enrolment(model: Model, enrolment: Enrolment) -> Model:
    manifest, label = model.manifest, enrolment.facts.label
    changes = {
        "labels": (labels := tuple(dict.fromkeys((*manifest.labels, label)))),
        "drones": tuple(dict.fromkeys((*manifest.drones, *[label] * enrolment.facts.drone))),
        "data": f"{manifest.data}; {label} enrolled",
        "epsilon": None,
        "enrolments": (*manifest.enrolments, enrolment.facts),
    }
    gallery = _grown(model, labels.index(label), Recogniser(model).features(enrolment.examples))
    return replace(model, manifest=manifest.model_copy(update=changes), gallery=gallery)


def _grown(model: Model, label: int, features: Features) -> Gallery:
    if not model.manifest.architecture.direct_inputs:
        return model.gallery.with_row(label, features)
    # In a private model the head decides, and an anchor between the others would draw their bursts. So the new class
    # shares the anchor of each class that the head takes it for, and distances settle the tie.
    gallery, taken_for = model.gallery, features.logits.argmax(axis=1)
    counts = np.bincount(taken_for)
    for index in np.flatnonzero(counts >= _LEAST_SHARE * counts.max()):
        gallery = gallery.with_row(label, features.take(np.flatnonzero(taken_for == index)), gallery.anchors[index])
    return gallery
