"""Whether a new model is fit to be published."""

from collections import defaultdict

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import read_labelled
from rfwarden.fleet.server.folder import Setup
from rfwarden.model.file import model_bytes, model_from_bytes
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.pipeline import scan_stream
from rfwarden.scan.stream import Stream
from rfwarden.workflows.evaluation import evaluate

_LEAST_SHARE = 0.5
_TOLERANCE = 0.03  # below the present model
_STRANGERS = ("chirp-radar", "noise-source", "lte-uplink", "lora", "generic-packet")
_TRIALS = 6  # of each
_RATE_HZ = 20e6


def objection(model: Model, present: Model | None, setup: Setup) -> str | None:
    """Why `model` must not replace `present`, if there is a reason."""
    try:
        model_from_bytes(model_bytes(model))
    except InputError:
        return "its arrays are not those of a working model"
    if (model.manifest.wrong_rejections or 0) > _LEAST_SHARE:
        return f"it rejects {model.manifest.wrong_rejections:.0%} of the sensors' own known examples"
    if (rejected := _strangers_rejected(model)) < _LEAST_SHARE:
        return f"it rejects only {rejected:.0%} of simulated strangers"
    return _on_validation(model, present, setup) if setup.validation else None


def _on_validation(model: Model, present: Model | None, setup: Setup) -> str | None:
    assert setup.validation
    new = _shares(model, setup)
    if new and (share := np.mean(list(new.values()))) < _LEAST_SHARE:
        return f"it is right on only {share:.0%} of the validation recordings"
    labels = {label for item in read_labelled(setup.validation, setup.overrides) for label in item.labels}
    old = _shares(present, setup) if present and labels.intersection(present.manifest.labels) else {}
    if shared := new.keys() & old.keys():
        now, before = (np.mean([each[label] for label in shared]) for each in (new, old))
        if now < before - _TOLERANCE:
            return f"it is right on {now:.0%} of the validation recordings, and the present model on {before:.0%}"
    return None


def _shares(model: Model, setup: Setup) -> dict[str, float]:
    """For each label of the validation recordings, the share that gets its name, or no name if the model lacks it."""
    assert setup.validation
    right = defaultdict(list)
    for answer in evaluate(model, setup.validation, None, setup.overrides).answers[model.gallery.evidence[0]]:
        if answer.nearest:
            right[answer.truth].append(answer.label == (answer.truth if answer.known else None))
    return {label: float(np.mean(each)) for label, each in right.items()}


def _strangers_rejected(model: Model) -> float:
    recogniser, rng, unknown = Recogniser(model), np.random.default_rng(0), []
    for name in _STRANGERS * _TRIALS:
        samples, _ = sim.single_burst(sim.STRANGERS[name].draw(rng), rng, _RATE_HZ, 20, longest_s=4e-3)
        if found := list(scan_stream(Stream([samples], _RATE_HZ), recogniser)):
            unknown.append(max(found, key=lambda each: each.burst.energy).verdict.label is None)
    return float(np.mean(unknown))
