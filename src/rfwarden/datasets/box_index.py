"""Finding the boxes that a burst overlaps, without comparing it with them all.

Boxes are grouped by the power of two of their duration, and sorted by start within a group. A box that overlaps a burst
starts less than its group's longest duration before the burst does, so two bisections a group find the candidates.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.burst import Burst


class BoxIndex:
    """An interval index over boxes in time and frequency."""

    def __init__(self, boxes: Sequence[Burst]) -> None:
        self._edges = np.array([(b.start_s, b.end_s, b.low_hz, b.high_hz) for b in boxes], float).reshape(-1, 4).T
        self.areas = np.array([box.duration_s * box.bandwidth_hz for box in boxes])
        """(boxes,) in seconds times hertz."""
        starts_s, ends_s = self._edges[:2]
        by_start = np.argsort(starts_s)
        octaves = np.frexp(ends_s - starts_s)[1][by_start]
        groups = [(by_start[octaves == octave], 2.0**octave) for octave in np.unique(octaves)]
        self._groups = [(members, starts_s[members], longest_s) for members, longest_s in groups]

    def candidates(self, burst: Burst) -> NDArray[np.intp]:
        """Return, in order, the indices of the boxes that are near enough in time to overlap the burst."""
        near = [
            members[slice(*starts_s.searchsorted((burst.start_s - longest_s, burst.end_s)))]
            for members, starts_s, longest_s in self._groups
        ]
        return np.sort(np.concatenate([np.empty(0, np.intp), *near]))

    def overlapping(self, burst: Burst) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return, in order, the indices of the boxes that the burst overlaps, and `burst.overlap` of each."""
        indices = self.candidates(burst)
        starts_s, ends_s, lows_hz, highs_hz = self._edges[:, indices]
        seconds = np.minimum(ends_s, burst.end_s) - np.maximum(starts_s, burst.start_s)
        hertz = np.minimum(highs_hz, burst.high_hz) - np.maximum(lows_hz, burst.low_hz)
        overlaps = (seconds > 0) & (hertz > 0)
        return indices[overlaps], (seconds * hertz)[overlaps]
