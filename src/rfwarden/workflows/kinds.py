"""Which of a user's labels are drone links, by the bundled model's verdicts on their recordings."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from rfwarden.core.labels import Kind
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.extraction import extract
from rfwarden.datasets.labelled import Labelled
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser

_MOST_RECORDINGS = 12  # of a label. A sample is enough, as a label that is missed stays unstated and still alerts.
_BATCH = 64  # examples in memory at once


def judged_kinds(items: Sequence[Labelled], labels: Collection[str], progress: Progress = silent) -> dict[str, Kind]:
    """Return `Kind.DRONE` for each of `labels` most of whose bursts the bundled model calls a drone link.

    No label is judged harmless: only a user can silence one. The result is an exact function of the recordings, so
    it must not leave a sensor that has a privacy budget.
    """
    chosen: set[int] = set()
    for label in labels:
        own = [index for index, item in enumerate(items) if label in item.labels]
        chosen.update(own[:: -(-len(own) // _MOST_RECORDINGS) or 1])
    if not chosen:
        return {}
    bundled = open_model("drones")
    recogniser, margins = Recogniser(bundled), Counter[str]()
    examples = extract(
        [items[index] for index in sorted(chosen)],
        bundled.manifest.front_end,
        1,
        np.random.default_rng(0),
        lambda stage, done, total: progress(f"{stage} to check for drones", done, total),
    )
    while batch := list(islice(examples, _BATCH)):
        verdicts = recogniser.verdicts(recogniser.features([example for _, _, example in batch]))
        for (_, label, _), verdict in zip(batch, verdicts, strict=True):
            margins[label] += 1 if verdict.label in bundled.manifest.drones else -1
    return {label: Kind.DRONE for label in labels if margins[label] > 0}
