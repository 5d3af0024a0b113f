"""Running lessons through the detector, and labelling what it finds from their truth."""

from collections.abc import Collection, Iterator

import numpy as np

from rfwarden.core.burst import Burst
from rfwarden.dsp.front_end import BurstFrontEnd, Example
from rfwarden.learn.bundling.curriculum import Lesson
from rfwarden.scan.stream import Stream
from rfwarden.simulate import Truth

_MOST_SCRAPS = 4


def harvest(
    lesson: Lesson, front_end: BurstFrontEnd, labels: Collection[str], rng: np.random.Generator
) -> Iterator[tuple[Example, tuple[str, str, str]]]:
    """Examples, each with its label, its mode and its source. Strangers and scraps of signals have no label."""
    stream = Stream([lesson.samples], lesson.sample_rate_hz)
    catches = [catch for caught in stream.catches() for catch in caught]
    scraps = 0
    for index in rng.permutation(len(catches)):
        burst, baseband = stream.measure(catches[index])
        # The detector's box is too wide for a burst of a few bins, and the measured one can be off in a collision.
        if (truth := _source(burst, lesson) or _source(catches[index].burst, lesson)) and truth.label in labels:
            names = truth.label, truth.mode, truth.label
        elif (scraps := scraps + 1) <= _MOST_SCRAPS:
            names = "", "", max(lesson.truth, key=burst.iou).label if lesson.truth else ""
        else:
            continue
        yield front_end.example(baseband), names


def _source(burst: Burst, lesson: Lesson) -> Truth | None:
    """The packet that the burst is, or is a fair part of."""
    truth = max(lesson.truth, key=burst.iou, default=None)
    if truth is None or burst.iou(truth) >= 0.4:
        return truth
    inside = burst.overlap(truth) > 0.7 * burst.duration_s * burst.bandwidth_hz
    # The box of a faint or peaked spectrum holds only its top.
    fair = burst.bandwidth_hz > 0.2 * truth.bandwidth_hz and burst.iou(truth) > 0.12
    # In noise, video breaks into strips at its commonest brightnesses. Each still beats at the line rate.
    fair |= truth.label == "fpv-analog" and burst.duration_s > 0.5 * truth.duration_s and burst.iou(truth) > 0.03
    return truth if inside and fair else None
