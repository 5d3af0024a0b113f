"""One emitter's bursts, gathered in constant memory."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.dsp.rhythm import Beat, beats
from rfwarden.scan.pipeline import Detection

_RECENT = 128
_MOST_CHANNELS = 160
_VOTE_MEMORY = 0.97  # from burst to burst, so that a new model or enrolment soon shows
_NAMED_SHARE = 0.35
_FIRM_VOTES = 15
NEARLY_KNOWN = 1.5
"""The novelty up to which a burst may be a poor specimen of its nearest class."""
_SETTLED = 24  # bursts
_DRIFT = 1e-4  # of a period, by which a beat may be off


def place_hz(detection: Detection) -> float:
    return detection.burst.offset_hz if detection.frequency_hz is None else detection.frequency_hz


class Track:
    def __init__(self, number: int, first: Detection) -> None:
        self.number = number
        self.split_from: int | None = None
        """The track that it turned out to be distinct from."""
        self.bursts, self.energy = 0, 0.0
        self.first_s, self.last_s = first.burst.start_s, first.burst.end_s
        self.strongest = first
        self.recent: deque[Detection] = deque(maxlen=_RECENT)
        self.label: str | None = None
        """The pooled verdict."""
        self.known_as: str | None = None
        """The last label that it held firmly."""
        self.kind: Kind | None = None
        """That of its label."""
        self.nearest = first.verdict.nearest
        self.bandwidth_hz, self.duration_s = first.burst.bandwidth_hz, first.burst.duration_s
        self.snr_db, self.novelty = first.burst.snr_db, first.verdict.novelty
        """These four are running means."""
        self.signature = first.signature
        self.beats: list[Beat] = []
        self._votes: dict[str | None, float] = {}
        self._nearest_votes: dict[str, float] = {}
        self._kinds: dict[str | None, Kind | None] = {}
        self._channels: list[list[float]] = []

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE

    @property
    def suspect(self) -> bool:
        """Whether it has a label that alerts: a drone's, or an unstated one."""
        return self.kind in (Kind.DRONE, Kind.UNSTATED)

    @property
    def period_s(self) -> float | None:
        return self.beats[0].period_s if self.beats else None

    @property
    def channels_hz(self) -> tuple[float, ...]:
        """Without those that a stray burst or two made, once there are many."""
        usual = np.median([count for _, count in self._channels])
        return tuple(centre for centre, count in self._channels if count > usual / 4)

    @property
    def tolerance_s(self) -> float:
        """Of a burst's start."""
        return max(0.06 * self.duration_s, 50e-6)

    def add(self, detection: Detection) -> None:
        burst, verdict = detection.burst, detection.verdict
        self.bursts, self.energy = self.bursts + 1, self.energy + burst.energy
        self.first_s, self.last_s = min(self.first_s, burst.start_s), max(self.last_s, burst.end_s)
        self.strongest = max(self.strongest, detection, key=lambda each: each.burst.energy)
        self.recent.append(replace(detection, signature=None))
        self._kinds[verdict.label] = detection.kind
        if detection.partial and not verdict.label and self.bursts > 1:
            return  # a collision says little about the emitter
        step = max(1 / self.bursts, 1 - _VOTE_MEMORY)
        self.bandwidth_hz *= (burst.bandwidth_hz / self.bandwidth_hz) ** step
        self.duration_s *= (burst.duration_s / self.duration_s) ** step
        self.snr_db += step * (burst.snr_db - self.snr_db)
        self.novelty += step * (verdict.novelty - self.novelty)
        self.signature = _toward(self.signature, detection.signature, step)
        self._votes = {name: each * _VOTE_MEMORY for name, each in self._votes.items() if each > 1e-3}
        self._votes[verdict.label] = self._votes.get(verdict.label, 0) + 1
        self._nearest_votes[verdict.nearest] = self._nearest_votes.get(verdict.nearest, 0) + 1
        top = max(self._votes, key=lambda name: self._votes[name] * bool(name))
        self.label = top if self._votes[top] >= _NAMED_SHARE * sum(self._votes.values()) else None
        self.nearest = self.label or max(self._nearest_votes, key=self._nearest_votes.__getitem__)
        if self.label and self._votes[self.label] > _FIRM_VOTES:
            self.known_as = self.label
        self.kind = self._kinds.get(self.label)
        self._note_channel(place_hz(detection))

    def share_on(self, channels_hz: Sequence[float]) -> float:
        """Of its channels, the share within its width of one of these."""
        return float((np.abs(np.subtract.outer(self.channels_hz, channels_hz)).min(axis=1) < self.bandwidth_hz).mean())

    def stays_off(self, centre_hz: float) -> bool:
        """Whether it has shown that it keeps to a channel or two, and this is neither."""
        settled = len(self._channels) <= 2 and self.bursts >= _SETTLED
        return settled and all(abs(each - centre_hz) > self.bandwidth_hz for each, _ in self._channels)

    def size_distance(self, detection: Detection) -> float:
        """One at a factor of 1.5 in width, or of 2 in length."""
        burst = detection.burst
        return max(
            abs(math.log(burst.bandwidth_hz / self.bandwidth_hz, 1.5)),
            abs(math.log2(burst.duration_s / self.duration_s)),
        )

    def signature_distance(self, detection: Detection) -> float:
        if self.signature is None or detection.signature is None or len(self.signature) != len(detection.signature):
            return 0.0
        return float(np.linalg.norm(self.signature - detection.signature))

    def is_on_beat(self, start_s: float) -> bool:
        return any(
            each.error_s(start_s) < self.tolerance_s + _DRIFT * abs(start_s - each.anchor_s) < each.period_s / 4
            for each in self.beats
        )

    def find_beats(self, among: Sequence[Detection]) -> list[Beat]:
        """`among` must be in the order of time."""
        return beats(np.array([each.burst.start_s for each in among]), self.tolerance_s, 0.9 * self.duration_s)

    def give_up(self, detections: Sequence[Detection]) -> None:
        """These recent bursts were another emitter's."""
        kept = [each for each in self.recent if all(each is not other for other in detections)]
        self.bursts -= len(detections)
        self.energy -= sum(each.burst.energy for each in detections)
        self.recent, self._channels = deque(kept, _RECENT), []
        self.snr_db = float(np.mean([each.burst.snr_db for each in kept]))
        for each in kept:
            self._note_channel(place_hz(each))

    def _note_channel(self, centre_hz: float) -> None:
        index = bisect_left(self._channels, [centre_hz])
        near = min(
            self._channels[max(index - 1, 0) : index + 1], key=lambda each: abs(each[0] - centre_hz), default=None
        )
        if near and (abs(near[0] - centre_hz) < 0.3 * self.bandwidth_hz or len(self._channels) >= _MOST_CHANNELS):
            near[1] += 1
            near[0] += (centre_hz - near[0]) / near[1]
        else:
            self._channels.insert(index, [centre_hz, 1])


def _toward(mean: Floats | None, value: Floats | None, step: float) -> Floats | None:
    if mean is None or value is None:
        return mean if value is None else value
    return mean + step * (value - mean) if len(mean) == len(value) else value
