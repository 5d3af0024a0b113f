"""Choosing, in bounded memory, which of a recording's bursts a report draws."""

import heapq
import itertools
import statistics
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace

from rfwarden.scan.pipeline import Detection

MOST_BOXES = 400
ACTIVITY_SLOTS = 60
_RUN = 512  # bursts searched at a time for a busy stretch
_ZOOM_LENGTHS = 50  # of a typical burst, which is then 20 pixels wide
_LEAST_ZOOM = 3


@dataclass(frozen=True)
class Stretch:
    start_s: float
    end_s: float
    detections: list[Detection]

    @property
    def busyness(self) -> tuple[int, int]:
        return len({detection.track for detection in self.detections}), len(self.detections)


class BurstSample:
    """Each emitter's strongest bursts, the times at which it was active, and the busiest stretch."""

    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._strongest: defaultdict[int | None, list[Detection]] = defaultdict(list)
        self._run: list[Detection] = []
        self._busiest: Stretch | None = None
        self.activity: defaultdict[int | None, set[int]] = defaultdict(set)
        """For each emitter, those of `ACTIVITY_SLOTS` equal parts of the recording that hold a burst."""

    def add(self, detection: Detection) -> None:
        detection, key = replace(detection, signature=None), detection.track
        first, last = (
            min(int(time_s / self._duration_s * ACTIVITY_SLOTS), ACTIVITY_SLOTS - 1)
            for time_s in (detection.burst.start_s, detection.burst.end_s)
        )
        self.activity[key].update(range(first, last + 1))
        self._strongest[key].append(detection)
        if len(self._strongest[key]) == 2 * MOST_BOXES:
            self._strongest[key] = _strongest_first(self._strongest[key])
        self._run.append(detection)
        if len(self._run) == _RUN:
            self._search_run()
            # Runs overlap, so that a stretch across the end of one is whole in the next.
            del self._run[: _RUN // 2]

    def boxes(self) -> list[Detection]:
        """The emitters take turns, so that a busy one does not crowd out a rare one."""
        turns = itertools.zip_longest(*map(_strongest_first, self._strongest.values()))
        return [detection for turn in turns for detection in turn if detection][:MOST_BOXES]

    def busiest(self) -> Stretch | None:
        """The stretch with the most emitters. None if the whole recording shows its bursts well enough."""
        self._search_run()
        if (stretch := self._busiest) is None:
            return None
        # A long burst is reported when it ends, which may be many runs later.
        known = dict.fromkeys(itertools.chain(stretch.detections, *self._strongest.values()))
        inside = [each for each in known if each.burst.end_s > stretch.start_s and each.burst.start_s < stretch.end_s]
        return replace(stretch, detections=sorted(inside, key=lambda each: -each.burst.energy))

    def _search_run(self) -> None:
        if not self._run:
            return
        length_s = _ZOOM_LENGTHS * statistics.median(detection.burst.duration_s for detection in self._run)
        if length_s * _LEAST_ZOOM > self._duration_s:
            return
        run = sorted(self._run, key=lambda detection: detection.burst.start_s)
        starts_s = [detection.burst.start_s for detection in run]
        for burst_start_s in starts_s[:: len(run) // 64 + 1]:
            start_s = min(max(burst_start_s - length_s / 20, 0), self._duration_s - length_s)
            inside = run[bisect_left(starts_s, start_s - length_s / 20) : bisect_left(starts_s, start_s + length_s)]
            stretch = Stretch(start_s, start_s + length_s, inside)
            if self._busiest is None or stretch.busyness > self._busiest.busyness:
                self._busiest = stretch


def _strongest_first(detections: list[Detection]) -> list[Detection]:
    return heapq.nlargest(MOST_BOXES, detections, key=lambda detection: detection.burst.energy)
