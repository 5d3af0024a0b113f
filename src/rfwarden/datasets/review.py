"""What training learns from: each label's kept and dropped bursts, and the recordings that look mislabelled.

The recordings are clustered by their kept bursts, as `group` would, and the clusters are compared with the labels.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.datasets.clustering import THRESHOLD, cluster
from rfwarden.datasets.extraction import Fate, Selected
from rfwarden.datasets.labelled import Labelled
from rfwarden.dsp.bursts import Burst
from rfwarden.model.mahalanobis import squared_distances
from rfwarden.recordings import Recording

_REASONS = {
    Fate.SURPLUS: "over the limit for one recording",
    Fate.FAINT: "too faint",
    Fate.EVERYWHERE: "heard under most labels",
    Fate.UNTYPICAL: "not typical of the label",
    Fate.MINOR: "of a minor kind",
}
_FEWEST_ALIKE = 2  # recordings of another label; if there is one, either label may be the wrong one
_UNIFORM_SHARE = 0.75  # of a label's recordings that resemble another of its own, for a lone one to stand out


@dataclass(frozen=True)
class Excerpt:
    """A burst in its recording. Its times count the stored samples."""

    recording: Recording
    burst: Burst


@dataclass(frozen=True)
class Suspect:
    """A recording that looks mislabelled."""

    excerpt: Excerpt
    like: str | None
    """The label whose recordings it resembles, or None if it is only unlike those of its own."""

    @property
    def reason(self) -> str:
        return f"looks like {self.like}" if self.like else "is unlike the label's other recordings"


@dataclass(frozen=True)
class LabelReview:
    """What is learned of one label."""

    label: str
    recordings: int
    kept: int
    dropped: dict[str, int]
    """How many bursts were dropped for each reason, in words."""
    unused: list[Recording]
    """Those of which no burst was kept."""
    suspects: list[Suspect]
    excerpts: list[Excerpt]
    """A kept burst of each of the other recordings."""

    @property
    def reasons(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())


@dataclass(frozen=True)
class Review:
    """What a model is trained on."""

    labels: list[LabelReview]
    unmarked: int
    """How many bursts lie outside the annotations of an annotated recording."""


def review(selection: Sequence[tuple[Labelled, Selected]]) -> Review:
    """Sum up what `extract` selected, which may be at several sensors."""
    likenesses = dict(_mislabelled(selection))
    rows = defaultdict(list)
    for row, (_, selected) in enumerate(selection):
        rows[selected.label].append(row)
    unmarked = sum(selection[row][1].counts[Fate.UNMARKED] for row in rows.pop(None, ()))
    labels = []
    for label in sorted(filter(None, rows)):
        own = {row: (selection[row][0].recording, selection[row][1].burst) for row in rows[label]}
        excerpts = {row: Excerpt(recording, burst) for row, (recording, burst) in own.items() if burst}
        counts = np.sum([selection[row][1].counts for row in own], axis=0).tolist()
        labels.append(
            LabelReview(
                label,
                len(own),
                counts[Fate.KEPT],
                {reason: counts[fate] for fate, reason in _REASONS.items() if counts[fate]},
                [recording for recording, burst in own.values() if not burst],
                [Suspect(excerpt, likenesses[row]) for row, excerpt in excerpts.items() if row in likenesses],
                [excerpt for row, excerpt in excerpts.items() if row not in likenesses],
            )
        )
    return Review(labels, unmarked)


def _mislabelled(selection: Sequence[tuple[Labelled, Selected]]) -> Iterator[tuple[int, str | None]]:
    """Yield the index of each entry that looks mislabelled, with the label that it resembles, if any.

    An entry resembles another label if its cluster is mainly that one's, and its own label is mostly elsewhere. So two
    labels that are alike throughout raise no suspicion.
    """
    rows = [row for row, (_, selected) in enumerate(selection) if selected.point is not None]
    if not rows:
        return
    points = np.array([selection[row][1].point for row in rows])
    labels = np.array([selection[row][1].label for row in rows])
    pairs = list(zip(cluster(points).tolist(), labels.tolist(), strict=True))
    totals, tallies = Counter(labels.tolist()), defaultdict[int, Counter[str]](Counter)
    for kind, label in pairs:
        tallies[kind][label] += 1
    lone = Counter(label for kind, label in pairs if tallies[kind][label] == 1)
    for index, (kind, label) in enumerate(pairs):
        own = tallies[kind][label]
        # By the share of each label, or a large one's mistakes would outvote a small one.
        like = max(tallies[kind], key=lambda each: tallies[kind][each] / (totals[each] + 1))
        if like != label and tallies[kind][like] >= _FEWEST_ALIKE and own <= totals[label] / 2:
            if tallies[kind][like] > own or tallies[kind][like] > totals[like] / 2:
                yield rows[index], like
        elif own == 1 and lone[label] <= (1 - _UNIFORM_SHARE) * totals[label]:
            itself_and_nearest = np.sort(squared_distances(points[index : index + 1], points[labels == label])[0])[:2]
            if itself_and_nearest[1] > THRESHOLD**2:
                yield rows[index], None
