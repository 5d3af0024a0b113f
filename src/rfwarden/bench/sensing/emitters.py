"""Training, invariance and enrolment on real recordings in DATA/train, DATA/test and DATA/unknown."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy import signal

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import Run, read_runs, run_each, run_key
from rfwarden.bench.sensing.captures import main_label
from rfwarden.core.arrays import Samples
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.file import load_model
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import Stream, scan_stream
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


class Training(Run):
    sensors: int = Field(default=1, ge=1, le=1000)


def emitters(context: Context) -> Result:
    """Train and evaluate each run, and then try invariance and enrolment on the first run's model."""
    assert context.data
    runs, first = run_each(context, Training, _measure), next(iter(read_runs(context, Training).values()))
    if not (path := _model_path(context, first, 0)).exists():
        _measure(context, first, 0)
    model = load_model(path)
    test, unknown = (read_labelled(context.data / part, Overrides(), "stranger") for part in ("test", "unknown"))
    return runs | {"same_label": _invariance(model, test + unknown), "enrolment": _enrolment(model, test, unknown)}


def _model_path(context: Context, run: Training, seed: int) -> Path:
    return context.out / f"{run_key(context, (run.sensors, run.settings, seed))[:16]}.rfw"


def _measure(context: Context, run: Training, seed: int) -> Result:
    data, path, began = context.data, _model_path(context, run, seed), time.perf_counter()
    assert data
    with tempfile.TemporaryDirectory(dir=context.out) as home:
        config = Path(home, "settings.toml")
        sections = ((name, key, value) for name, section in run.settings.items() for key, value in section.items())
        config.write_text("".join(f"{name}.{key} = {json.dumps(value)}\n" for name, key, value in sections))
        options = TrainOptions(run.sensors, config=config, seed=seed, home=Path(home))
        train(data / "train", path, options, context.progress)
    training_s = round(time.perf_counter() - began)
    return {"training_s": training_s} | evaluation_figures(path, data)


def evaluation_figures(model: Path, data: Path) -> Result:
    """Return accuracy and rejection on DATA/test and DATA/unknown, for each kind of evidence."""
    figures = evaluate(load_model(model), data / "test", data / "unknown", Overrides()).figures
    return {str(kind): {name: getattr(each, name) for name in _FIGURES} for kind, each in figures.items()}


def _invariance(model: Model, items: list[Labelled]) -> Result:
    """Count the recordings whose label survives each change of gain, tuning and rate."""
    recogniser = Recogniser(model)
    same = dict.fromkeys(_CHANGES, 0)
    for item in items:
        stream = Stream.of(item.recording)
        samples = np.concatenate(list(stream.blocks))
        label = main_label(scan_stream(Stream([samples], stream.sample_rate_hz), recogniser))
        for name, change in _CHANGES.items():
            changed, factor = change(samples)
            found = scan_stream(Stream([changed], stream.sample_rate_hz * factor), recogniser)
            same[name] += label == main_label(found)
    return {"recordings": len(items), **same}


def _enrolment(model: Model, test: list[Labelled], unknown: list[Labelled]) -> Result:
    """Enrol each unknown type in turn from its first two recordings, and score the rest and the known types."""

    def named(model: Model, items: list[Labelled]) -> int:
        recogniser = Recogniser(model)
        return sum(main_label(scan_stream(Stream.of(item.recording), recogniser)) in item.labels for item in items)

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
    totals = {name: sum(each[name] for each in result.values()) for name in ("named", "of")}
    worst = {name: max(each[name] for each in result.values()) for name in ("seconds", "points_lost_by_others")}
    return {"types": len(result), **totals, **worst}
