"""Training, invariance and enrolment on real recordings in DATA/train, DATA/test and DATA/unknown."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import signal

from rfwarden.bench.experiment import Result, Setting
from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.file import load_model
from rfwarden.model.gallery import Evidence
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import scan_stream
from rfwarden.scan.stream import Stream
from rfwarden.workflows.enrolment import enroll
from rfwarden.workflows.evaluation import evaluate

_FIGURES = ("accuracy", "auroc", "known_named", "unknown_rejected")
# Each gives the changed samples, and the factor by which the rate changes.
_CHANGES: dict[str, Callable[[Samples], tuple[Samples, float]]] = {
    "30 dB quieter": lambda x: (x * 10**-1.5, 1),
    "retuned by 8% of the rate": lambda x: (x * np.exp(2j * np.pi * 0.08 * np.arange(len(x))), 1),
    "retuned by -20% of the rate": lambda x: (x * np.exp(-2j * np.pi * 0.2 * np.arange(len(x))), 1),
    "resampled by 6/5": lambda x: (signal.resample_poly(x, 6, 5), 1.2),
    "resampled by 2": lambda x: (signal.resample(x, 2 * len(x)), 2),
    "resampled by 8": lambda x: (signal.resample_poly(x, 8, 1), 8),
}


def emitters(setting: Setting) -> Result:
    """A finished training run is kept in the output folder, so an interrupted benchmark goes on from there."""
    if setting.data is None:
        raise InputError("--data", "is needed", "Give a folder that holds train/, test/ and unknown/")
    runs = [_run(setting, setting.data, sensors, seed) for seed in range(setting.size(1, 3)) for sensors in (4, 1)]
    model = load_model(setting.out / "4-0.rfw")
    test, unknown = (read_labelled(setting.data / part, Overrides(), "stranger") for part in ("test", "unknown"))
    return {
        "runs": runs,
        "same_label": _invariance(model, test + unknown),
        "enrolment": _enrolment(model, test, unknown),
    }


def _run(setting: Setting, data: Path, sensors: int, seed: int) -> Result:
    path = setting.out / f"{sensors}-{seed}.rfw"
    timing = path.with_suffix(".json")
    if not timing.exists():
        with tempfile.TemporaryDirectory(dir=setting.out) as home:
            config = Path(home, "smoke.toml")
            config.write_text("[training]\nrounds = 1\nlocal_epochs = 0.05" if setting.scale == "smoke" else "")
            began = time.perf_counter()
            train(
                data / "train", path, TrainOptions(sensors, config=config, seed=seed, home=Path(home)), setting.progress
            )
            timing.write_text(json.dumps(round(time.perf_counter() - began)))
    figures = evaluate(load_model(path), data / "test", data / "unknown", Overrides()).figures
    scores = {kind.value: {name: getattr(figures[kind], name) for name in _FIGURES} for kind in Evidence}
    return {"sensors": sensors, "seed": seed, "training_s": json.loads(timing.read_text()), **scores}


def _label(recogniser: Recogniser, stream: Stream) -> str | None:
    """The label, or None for unknown, that holds the most energy."""
    energy: dict[str | None, float] = {None: 0}
    for detection in scan_stream(stream, recogniser):
        energy[detection.verdict.label] = energy.get(detection.verdict.label, 0) + detection.burst.energy
    return max(energy, key=energy.__getitem__)


def _invariance(model: Model, items: list[Labelled]) -> Result:
    recogniser = Recogniser(model)
    same = dict.fromkeys(_CHANGES, 0)
    for item in items:
        stream = Stream.of(item.recording)
        samples = np.concatenate(list(stream.blocks))
        label = _label(recogniser, Stream([samples], stream.sample_rate_hz))
        for name, change in _CHANGES.items():
            changed, factor = change(samples)
            same[name] += label == _label(recogniser, Stream([changed], stream.sample_rate_hz * factor))
    return {"recordings": len(items), **same}


def _enrolment(model: Model, test: list[Labelled], unknown: list[Labelled]) -> Result:
    """Each unknown type in turn, from its first two recordings."""

    def named(model: Model, items: list[Labelled]) -> int:
        recogniser = Recogniser(model)
        return sum(_label(recogniser, Stream.of(item.recording)) in item.labels for item in items)

    before, result = named(model, test), {}
    for label in sorted({item.labels[0] for item in unknown}):
        items = [item for item in unknown if item.labels[0] == label]
        began = time.perf_counter()
        grown = enroll(model, label, [item.recording.path for item in items[:2]], Overrides())
        result[label] = {
            "seconds": round(time.perf_counter() - began, 1),
            "named": named(grown, items[2:]),
            "of": len(items[2:]),
            "points_lost_by_others": round(100 * (before - named(grown, test)) / len(test), 1),
        }
    return result
