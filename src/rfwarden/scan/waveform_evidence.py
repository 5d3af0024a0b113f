"""The waveform's part in a verdict: for each label, a fading sum of its bursts' log-likelihood ratios.

    S <- fade * S + (MATCH if the burst has the label, else its soft evidence, or MISMATCH if it has none)

So S is positive while about a third of the bursts have the label, and it follows a change within a few dozen.
"""

import math

from rfwarden.model.recogniser import MISMATCH
from rfwarden.scan.detection import Detection
from rfwarden.scan.footprints import FAINTEST_DB

MATCH = 2.6
"""The log-likelihood ratio of a label for a burst that has it: three in four of its own do, and one in 18 of others."""
_MOST_SOFT = MATCH / 2
_MOST_SOFT_IN_ALL = 2.3  # the network doubts each of an emitter's bursts alike, so doubts add up to no more than this
_BURST_MEMORY = 0.97  # from burst to burst, so that a new model or enrolment soon shows
_MEMORY_S = 20.0  # DroneID may be heard once in three seconds
_FORGOTTEN = 0.05
_FIRM = 25.0  # about a dozen bursts in a row
_CLEAR_DB, _FAINT_WEIGHT = 8.0, 0.2  # a link's bursts are seldom named at 0 dB, so being unnamed says little there
_PIECE_MISMATCH = -2.0  # so that one named piece in two is too few
_PIECE_S, _HEAVIEST_PIECE = 0.2, 2.0  # a longer piece counts for more, but never for an alert alone
HEAVY_S = 0.5
"""A longer burst counts as several, as too few of them fit into the memory of a fading sum."""


class WaveformEvidence:
    """What the waveforms of one track's bursts say of each label."""

    def __init__(self) -> None:
        self.leader: str | None = None
        """The label that its bursts have, if enough of them agree."""
        self._mismatches = 0.0  # the sum for a label that no burst spoke for
        self._named: dict[str, float] = {}  # what the bursts that have a label add to that
        self._soft: dict[str, float] = {}  # and what the others add
        self._time_s = -math.inf

    def add(self, detection: Detection) -> None:
        burst, label = detection.burst, detection.verdict.label
        if detection.continuous:
            weight, mismatch = min(max(burst.duration_s / _PIECE_S, 1), _HEAVIEST_PIECE), _PIECE_MISMATCH
        else:
            clarity = 1.0 if label else min(max(burst.snr_db / _CLEAR_DB, _FAINT_WEIGHT), 1)
            weight, mismatch = min(max(burst.duration_s / HEAVY_S, 1), _HEAVIEST_PIECE), MISMATCH * clarity
        fade = _BURST_MEMORY * math.exp(min(self._time_s - burst.start_s, 0) / _MEMORY_S)
        self._time_s = max(self._time_s, burst.start_s)
        self._mismatches = fade * self._mismatches + weight * mismatch
        named = self._named = {name: fade * each for name, each in self._named.items() if each > _FORGOTTEN}
        soft = self._soft = {name: fade * each for name, each in self._soft.items() if each > _FORGOTTEN}
        if label:
            named[label] = named.get(label, 0.0) + weight * (MATCH - mismatch)
        for name, ratio in detection.verdict.evidence.items():
            if name != label and ratio > mismatch:
                soft[name] = soft.get(name, 0.0) + weight * (min(ratio, _MOST_SOFT) - mismatch)
        best = max(named, key=named.__getitem__, default=None)
        self.leader = best if best and named[best] + self._mismatches > 0 else None

    def assume(self, label: str, time_s: float) -> None:
        """Take a label as firm at this time, on the user's word. Later bursts can still outweigh it."""
        self.leader, self._named[label], self._time_s = label, 2 * _FIRM, time_s

    def renew(self, time_s: float) -> None:
        """Take a burst that only repeats a firm label, at no cost."""
        self._time_s = time_s

    def of(self, label: str) -> float:
        """Return the label's log-likelihood ratio."""
        by_name = self.by_name(label)
        return max(by_name, min(by_name + self._soft.get(label, 0.0), _MOST_SOFT_IN_ALL))

    def by_name(self, label: str) -> float:
        """Return the label's log-likelihood ratio without soft evidence."""
        return self._mismatches + self._named.get(label, 0.0)

    def is_firm(self, label: str) -> bool:
        return self.by_name(label) > _FIRM

    def candidates(self) -> list[str]:
        """Return the labels that the waveform speaks for, the best first."""
        sums = {name: self.by_name(name) + self._soft.get(name, 0.0) for name in self._named | self._soft}
        return sorted((name for name, each in sums.items() if each > 0), key=sums.__getitem__, reverse=True)


def speaks_for(detection: Detection, label: str | None) -> bool:
    """Return whether a burst has the label, or leaves it more likely than it was."""
    return label is not None and (label == detection.verdict.label or detection.verdict.evidence.get(label, 0) > 0)


def is_faint(detection: Detection) -> bool:
    return detection.burst.snr_db < FAINTEST_DB
