"""Adding a class to a model from a few recordings, without training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.extraction import extract
from rfwarden.datasets.labelled import Labelled, annotated_regions, recordings_in
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, open_recording

_EXAMPLES = 256  # with augmented copies


def enroll(model: Model, label: str, paths: Sequence[Path], overrides: Overrides, progress: Progress = silent) -> Model:
    """A model that also knows the emitter in these recordings. An existing label gains another variant.

    In a recording with SigMF annotations of this label, only those count.
    """
    label = clean_label(label, "LABEL")
    items = []
    for path in (file for given in paths for file in recordings_in(given, overrides)):
        recording = open_recording(path, overrides)
        regions = tuple(region for region in annotated_regions(recording) if region.label == label)
        items.append(Labelled(recording, regions) if regions else Labelled.whole(recording, label))
    rng = np.random.default_rng(0)
    examples = [e for _, _, e in extract(items, model.manifest.front_end, -(-_EXAMPLES // len(items)), rng, progress)]
    if not examples:
        subject = ", ".join(map(str, paths))
        raise InputError(subject, "no burst was found", "Check the rate and the format with `rfwarden info`")
    labels = tuple(dict.fromkeys((*model.manifest.labels, label)))
    manifest = model.manifest.model_copy(update={"labels": labels, "data": f"{model.manifest.data}; {label} enrolled"})
    gallery = model.gallery.with_row(labels.index(label), Recogniser(model).features(examples))
    return replace(model, manifest=manifest, gallery=gallery)
