"""From verdicts on examples to the LSNet paper's figures, which are about windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.bench.experiment import Result
from rfwarden.bench.lsnet.windows import CLASSES, Shown
from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.datasets.noisy_drone import NOISE
from rfwarden.workflows.evaluation import auroc, openness, roc

REJECTED_SHARES = np.linspace(0, 1, 21)
"""Of known windows: where the ROC curve is given."""
_NOISE = CLASSES.index(NOISE)


@dataclass(frozen=True)
class Verdicts:
    """Of each example."""

    nearest: Integers
    """Indices into `CLASSES`."""
    novelty: Floats


def score(shown: Shown, verdicts: Verdicts, unknown: Sequence[str], threshold: float = np.inf) -> Result:
    """A window holds the drone of its least novel example. With no such example it is noise, and infinitely novel.

    A drone more novel than `threshold` is noise too. Windows of known noise take no part in the ROC.
    """
    truths, windows = shown.truths, shown.examples.unit_of_each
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
        "by_snr_db": {f"{db:g}": balanced(known & (shown.snrs_db == db)) for db in np.unique(shown.snrs_db[known])},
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
        "roc": {f"{share:.2f}": float(np.interp(share, *curve)) for share in REJECTED_SHARES},
    }
