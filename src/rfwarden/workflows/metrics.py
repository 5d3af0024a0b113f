"""Open-set metrics of a model's answers: accuracy, rejection, the ROC and its area."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rfwarden.core.arrays import Floats

_SNR_STEP_DB = 5
_STATED_STEP_DB = 2  # that of Noisy Drone RF and of RadioML


@dataclass(frozen=True)
class Answer:
    """A model's prediction for one labelled recording, or one annotation."""

    truth: str
    known: bool
    """Whether the model should name it."""
    label: str | None
    nearest: str | None
    """None if no burst was found."""
    novelty: float | None
    snr_db: float | None
    snr_is_stated: bool = False
    """Whether the SNR is a research set's own, and not a measured one."""
    quiet: bool = False
    """Whether the right answer is that there is no drone. It then has no novelty to rank."""


@dataclass(frozen=True)
class SnrBand:
    """The known recordings whose SNR is at least `low_db` and below `high_db`."""

    low_db: int
    high_db: int
    count: int
    accuracy: float
    known_named: float
    balanced_accuracy: float
    """Over the labels that the band has."""


@dataclass(frozen=True)
class Figures:
    """Open-set metrics. Each is None without data for it, and a recording with no burst counts against each."""

    accuracy: float | None
    """Known recordings whose nearest class is right."""
    balanced_accuracy: float | None
    known_named: float | None
    """Known recordings that are not rejected, and have the right label."""
    unknown_rejected: float | None
    auroc: float | None
    confusion: dict[str, dict[str, int]]
    """True label, then nearest class, then count. A recording with no burst is in no column."""
    accuracy_by_snr: list[SnrBand] = field(default_factory=list)
    missed: int = 0
    """Known recordings with no burst. They have no SNR, and so are in no band."""


def figures(answers: Sequence[Answer]) -> Figures:
    """Return the metrics of these answers.

    >>> named, rejected = Answer("wifi", True, "wifi", "wifi", 0.4, 20), Answer("lora", False, None, "wifi", 2.5, 20)
    >>> result = figures([named, rejected])
    >>> result.known_named, result.unknown_rejected, result.auroc
    (1.0, 1.0, 1.0)
    """
    known = [answer for answer in answers if answer.known]
    unknown = [answer for answer in answers if not answer.known]
    labels = sorted({answer.truth for answer in known})
    by_label = {label: [answer for answer in known if answer.truth == label] for label in labels}
    return Figures(
        accuracy=_mean([answer.nearest == answer.truth for answer in known]),
        balanced_accuracy=_balanced(known) if known else None,
        known_named=_mean([answer.label == answer.truth for answer in known]),
        unknown_rejected=_mean([answer.nearest is not None and answer.label is None for answer in unknown]),
        auroc=auroc(*novelties(answers)) if all(novelties(answers)) else None,
        confusion={label: dict(Counter(a.nearest for a in each if a.nearest)) for label, each in by_label.items()},
        accuracy_by_snr=_accuracy_by_snr(known),
        missed=sum(answer.nearest is None for answer in known),
    )


def _accuracy_by_snr(answers: Sequence[Answer]) -> list[SnrBand]:
    """Return the SNR bands that hold a known answer, the weakest first."""
    bands: defaultdict[int, list[Answer]] = defaultdict(list)
    step_db = _STATED_STEP_DB if any(a.known and a.snr_is_stated for a in answers) else _SNR_STEP_DB
    for answer in answers:
        if answer.known and answer.snr_db is not None:
            bands[math.floor(answer.snr_db / step_db) * step_db].append(answer)
    return [
        SnrBand(
            low_db,
            low_db + step_db,
            len(each),
            accuracy=sum(answer.nearest == answer.truth for answer in each) / len(each),
            known_named=sum(answer.label == answer.truth for answer in each) / len(each),
            balanced_accuracy=_balanced(each),
        )
        for low_db, each in sorted(bands.items())
    ]


def novelties(answers: Sequence[Answer]) -> tuple[list[float], list[float]]:
    """Return the novelties of the known answers and of the unknown ones. A miss gets its side's worst value."""
    return (
        [math.inf if a.novelty is None else a.novelty for a in answers if a.known and not a.quiet],
        [-math.inf if answer.novelty is None else answer.novelty for answer in answers if not answer.known],
    )


def auroc(known: Sequence[float], unknown: Sequence[float]) -> float:
    """Return the area under the ROC: P(unknown > known) + P(unknown = known) / 2, the normalised Mann-Whitney U.

    >>> auroc(known=[0.2, 0.9], unknown=[0.5, 3.0])
    0.75
    """
    ordered = np.sort(known)
    ranks = np.searchsorted(ordered, unknown, "left") + np.searchsorted(ordered, unknown, "right")
    return float(ranks.mean() / (2 * len(ordered)))


def roc(known: Sequence[float], unknown: Sequence[float]) -> tuple[Floats, Floats]:
    """Return the shares of knowns and of unknowns that each threshold rejects, from (0, 0) to (1, 1)."""
    thresholds = np.unique([*known, *unknown])[::-1]

    def rejected(values: Sequence[float]) -> Floats:
        return np.append(0, 1 - np.searchsorted(np.sort(values), thresholds) / len(values))

    return rejected(known), rejected(unknown)


def openness(trained_classes: int, tested_classes: int) -> float:
    """Return 1 - sqrt(2 trained / (trained + tested)): equation 10 of Zhang et al., arXiv 2507.05111."""
    return 1 - math.sqrt(2 * trained_classes / (trained_classes + tested_classes))


def _balanced(answers: Sequence[Answer]) -> float:
    """Return the balanced accuracy, which is the mean of each label's recall."""
    totals, right = Counter(a.truth for a in answers), Counter(a.truth for a in answers if a.nearest == a.truth)
    return sum(right[label] / totals[label] for label in sorted(totals)) / len(totals)


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None
