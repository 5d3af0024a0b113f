"""The windows of Noisy Drone RF or of its simulated stand-in, their examples, and the paper's scores on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import data_digest, generated_examples
from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.core.errors import InputError
from rfwarden.core.progress import silent
from rfwarden.datasets.downloads import TESTED_EVERY, Part
from rfwarden.datasets.extraction import window_examples
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.noisy_drone import NOISE, Window, find_noisy_drone, window_of
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES, BurstFrontEnd, Example, ExampleSet, joined, windows
from rfwarden.model.model import ModelSpec
from rfwarden.scan.pipeline import Stream
from rfwarden.workflows.metrics import auroc, openness, roc

CLASSES = tuple(sim.NOISY_DRONE_CLASSES)
SNRS_DB = range(-20, 31, 2)
_SIZES = dict(zip(CLASSES, (2194, 6938, 3661, 6481, 52552, 16546, 10333), strict=True))  # Table III
_BALANCED_SIZE = 2000
_NOISE = CLASSES.index(NOISE)
_ROC_POINTS = np.linspace(0, 1, 21)  # shares of known windows rejected


@dataclass(frozen=True)
class HeldOutWindows:
    """The test windows, and all examples that a front end makes of them. An example's unit is its window."""

    examples: ExampleSet
    truths: Integers
    """(windows,) indices into `CLASSES`."""
    snrs_db: Floats


@dataclass(frozen=True)
class Windows:
    """A data set of windows, of which four in five are for training."""

    context: Context
    share: float
    """The share of each class's size in the paper that is used."""
    balanced: bool

    def training(self, spec: ModelSpec) -> ExampleSet:
        """Return the training examples of the spec's labels, as `train` makes them."""
        items = [Labelled.whole(window, label) for label in spec.labels for window in self._windows(label, "train")]
        found = self._cached(spec, spec.labels, partial(_training_examples, items, spec))
        if missing := set(range(len(spec.labels))) - set(found.labels):
            raise InputError("share", f"leaves no example of {spec.labels[min(missing)]!r}", "Raise it")
        return found

    def test(self, spec: ModelSpec) -> HeldOutWindows:
        parts, truths, snrs_db = [], list[int](), []
        for index, label in enumerate(CLASSES):
            own = self._windows(label, "test")
            found = self._cached(spec, (label, "test"), partial(_all_examples, own, spec))
            parts.append(replace(found, labels=found.labels + len(truths)))
            truths += [index] * len(own)
            snrs_db += [window.snr_db for window in own]
        examples = joined(parts)
        return HeldOutWindows(replace(examples, units=examples.labels), np.array(truths), np.array(snrs_db))

    def _windows(self, label: str, part: Part) -> list[Window]:
        """Return a class's windows. A real set is sampled evenly over SNR, up to as many as it has."""
        size = max(round(self.share * (_BALANCED_SIZE if self.balanced else _SIZES[label])), TESTED_EVERY)
        numbers = [n for n in range(size) if (n % TESTED_EVERY == TESTED_EVERY - 1) == (part == "test")]
        if not self.context.data:
            return [window_of(Path(label), n, _snr_db(n), WINDOW_SAMPLES, partial(_simulated, label)) for n in numbers]
        if not (own := [window for name, window in _real(self.context.data, part) if name == label]):
            raise InputError(self.context.data, f"has no window of {label!r} to {part} on", "Give the whole set")
        own.sort(key=lambda window: window.snr_db)
        return [own[int(n)] for n in np.linspace(0, len(own) - 1, min(len(numbers), len(own)))]

    def _cached(self, spec: ModelSpec, facts: object, make: Callable[[], Iterable[tuple[Example, int]]]) -> ExampleSet:
        def announced() -> Iterable[tuple[Example, int]]:
            self.context.progress("Making examples", 0, 1)
            return make()

        data = self.context.data and data_digest(self.context.data)
        return generated_examples((facts, self.share, self.balanced, data), spec, announced)


def read_windows(folder: Path, part: Part) -> list[tuple[str, Window]]:
    if (found := find_noisy_drone(folder)) is None:
        raise InputError(folder, "is not a Noisy Drone RF set", "Give the folder of dataset.pt or of the IQdata files")
    return found.read(part)


_real = cache(read_windows)


def _snr_db(number: int) -> float:
    return SNRS_DB[-1 - 7 * number % len(SNRS_DB)]  # strides, so that a few windows span the range


def _simulated(label: str, number: int) -> Floats:
    samples = sim.noisy_drone_window(label, _snr_db(number), np.random.default_rng([9, CLASSES.index(label), number]))
    return np.stack((samples.real, samples.imag))


def _training_examples(items: Sequence[Labelled], spec: ModelSpec) -> Iterator[tuple[Example, int]]:
    made = window_examples(items, spec.front_end, 1, np.random.default_rng(0), silent)
    return ((example, spec.labels.index(label)) for _, label, example in made)


def _all_examples(own: Sequence[Window], spec: ModelSpec) -> Iterator[tuple[Example, int]]:
    """Yield each example with the number of its window."""
    for number, window in enumerate(own):
        stream = Stream.of(window)
        if isinstance(front_end := spec.front_end, BurstFrontEnd):
            segments = [segment for detected in stream.segments() for segment in detected]
            yield from ((front_end.example(stream.measure(segment)[1]), number) for segment in segments)
        else:
            yield from ((example, number) for _, example in windows(stream.blocks, front_end))


@dataclass(frozen=True)
class Verdicts:
    """Each example's nearest class and novelty."""

    nearest: Integers
    """Indices into `CLASSES`."""
    novelty: Floats


def score(test: HeldOutWindows, verdicts: Verdicts, unknown: Sequence[str], threshold: float = np.inf) -> Result:
    """Return accuracy, confusion and, with unknown classes, the ROC, all counted in windows.

    A window takes the drone of its least novel example. With no such example it is noise, and infinitely novel. A
    drone more novel than `threshold` is noise too. Windows of known noise take no part in the ROC.
    """
    truths, windows = test.truths, test.examples.unit_of_each
    answers, novelty = np.full(len(truths), _NOISE), np.full(len(truths), np.inf)
    for row in np.argsort(-verdicts.novelty):
        if verdicts.nearest[row] != _NOISE:
            answers[windows[row]] = _NOISE if verdicts.novelty[row] > threshold else verdicts.nearest[row]
            novelty[windows[row]] = verdicts.novelty[row]
    known = ~np.isin(truths, [CLASSES.index(label) for label in unknown])
    right, classes = answers == truths, np.unique(truths[known])

    def balanced(rows: Flags) -> float:
        return float(np.mean([right[rows & (truths == each)].mean() for each in np.unique(truths[rows])]))

    result: Result = {
        "accuracy": float(right[known].mean()),
        "balanced_accuracy": balanced(known),
        "by_snr_db": {f"{db:g}": balanced(known & (test.snrs_db == db)) for db in np.unique(test.snrs_db[known])},
        "confusion": {
            CLASSES[truth]: {
                CLASSES[a]: float(np.mean(answers[truths == truth] == a)) for a in sorted({*classes, _NOISE})
            }
            for truth in classes
        },
    }
    if not unknown:
        return result
    drones = novelty[known & (truths != _NOISE)].tolist()
    kinds = {"auroc": ~known, "auroc_noise": ~known & (truths == _NOISE), "auroc_drones": ~known & (truths != _NOISE)}
    curve = roc(drones, novelty[~known].tolist())
    return result | {
        **{name: auroc(drones, novelty[rows].tolist()) for name, rows in kinds.items() if rows.any()},
        "openness": openness(len(CLASSES) - len(unknown), len(CLASSES)),
        "caught_at_a_tenth": float(np.interp(0.1, *curve)),
        "roc": {f"{share:.2f}": float(np.interp(share, *curve)) for share in _ROC_POINTS},
    }
