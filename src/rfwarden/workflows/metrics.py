"""Open-set figures from a list of answers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Answer:
    """What a model made of one labelled recording, or one annotation."""

    truth: str
    known: bool
    """Whether the model should name it."""
    label: str | None
    nearest: str | None
    """None if no burst was found."""
    novelty: float | None
    snr_db: float | None


@dataclass(frozen=True)
class Figures:
    """A figure is None where there is nothing to measure it on. A recording with no burst counts against each."""

    accuracy: float | None
    """Known recordings whose nearest class is right."""
    balanced_accuracy: float | None
    known_named: float | None
    """Known recordings that are not rejected, and have the right label."""
    unknown_rejected: float | None
    auroc: float | None
    confusion: dict[str, dict[str, int]]
    """True label, then nearest class, then count. A recording with no burst is in no column."""


def figures(answers: Sequence[Answer]) -> Figures:
    known = [answer for answer in answers if answer.known]
    unknown = [answer for answer in answers if not answer.known]
    labels = sorted({answer.truth for answer in known})
    by_label = {label: [answer for answer in known if answer.truth == label] for label in labels}
    return Figures(
        accuracy=_mean([answer.nearest == answer.truth for answer in known]),
        balanced_accuracy=_mean(
            [sum(a.nearest == label for a in each) / len(each) for label, each in by_label.items()]
        ),
        known_named=_mean([answer.label == answer.truth for answer in known]),
        unknown_rejected=_mean([answer.nearest is not None and answer.label is None for answer in unknown]),
        auroc=auroc(*novelties(answers)) if known and unknown else None,
        confusion={label: dict(Counter(a.nearest for a in each if a.nearest)) for label, each in by_label.items()},
    )


def novelties(answers: Sequence[Answer]) -> tuple[list[float], list[float]]:
    """Of the known answers and of the unknown ones. A miss takes the worst value for its side."""
    return (
        [math.inf if answer.novelty is None else answer.novelty for answer in answers if answer.known],
        [-math.inf if answer.novelty is None else answer.novelty for answer in answers if not answer.known],
    )


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float:
    """The chance that an unknown's novelty is above a known's; a tie counts half."""
    ordered = np.sort(known)
    ranks = np.searchsorted(ordered, unknown, "left") + np.searchsorted(ordered, unknown, "right")
    return float(ranks.mean() / (2 * len(ordered)))


def openness(trained_classes: int, tested_classes: int) -> float:
    """Equation 10 of the LSNet paper."""
    return 1 - math.sqrt(2 * trained_classes / (trained_classes + tested_classes))


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None
