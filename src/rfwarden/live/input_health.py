"""Noticing a dead or a clipping input."""

from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.live.events import Notice

_PROBES_PER_BLOCK = 64
_WINDOW_S = 0.25
# A thirtieth of a 16-bit converter's step.
_SILENT_RMS = 1e-6
_CONSTANT_SHARE = 0.995
# An 8-bit converter's highest value is 127 / 128. Floats that pass 1 have a full scale that we do not know.
_RAIL, _BEYOND_RAIL = 0.99, 1.001
_CLIPPED_SHARE = 0.01


@dataclass
class _Condition:
    topic: str
    started: str
    ended: str
    calm_s: float
    """It has ended when it has not been seen for this long."""
    absent_s: float | None = None

    def update(self, present: bool, window_s: float) -> list[Notice]:
        if present:
            new, self.absent_s = self.absent_s is None, 0.0
            return [Notice(self.topic, self.started, True)] if new else []
        if self.absent_s is None:
            return []
        self.absent_s += window_s
        if self.absent_s < self.calm_s:
            return []
        self.absent_s = None
        return [Notice(self.topic, self.ended, False)]


class InputHealth:
    """Keeps a few samples of each block, and judges them four times a second."""

    def __init__(self, sample_rate_hz: float) -> None:
        self._rate_hz = sample_rate_hz
        self._probes: list[Samples] = []
        self._seen = 0
        self._dead = _Condition(
            "input",
            "The input is dead: its samples are constant or all but silent; check the radio and its gain",
            "The input is alive again",
            calm_s=1.0,
        )
        self._clipping = _Condition(
            "clipping", "The input is clipping; lower the gain", "The input no longer clips", calm_s=5.0
        )

    def check(self, samples: Samples) -> list[Notice]:
        self._probes.append(samples[:: len(samples) // _PROBES_PER_BLOCK | 1].copy())
        self._seen += len(samples)
        window_s = self._seen / self._rate_hz
        if window_s < _WINDOW_S:
            return []
        probes = np.concatenate(self._probes)
        self._probes, self._seen = [], 0
        dead = _is_dead(probes)
        return self._dead.update(dead, window_s) + self._clipping.update(not dead and _clips(probes), window_s)


def _is_dead(probes: Samples) -> bool:
    # Two candidates, in case one is among the rare others.
    same = max(np.count_nonzero(probes == probes[index]) for index in (0, len(probes) // 2))
    return bool(same >= _CONSTANT_SHARE * len(probes) or (probes - probes[0]).std() < _SILENT_RMS)


def _clips(probes: Samples) -> bool:
    levels = np.maximum(np.abs(probes.real), np.abs(probes.imag))
    return bool(levels.max() <= _BEYOND_RAIL and np.count_nonzero(levels >= _RAIL) >= _CLIPPED_SHARE * len(probes))
