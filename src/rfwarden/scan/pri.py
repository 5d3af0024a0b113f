"""Estimating the pulse repetition interval (PRI) of bursts, of which many may be missing.

A receiver may see only a part of a hop set. So candidates come from a histogram of the differences between arrival
times, and from their fractions. Each is refined by least squares, PRI = sum(k gap) / sum(k^2), k = round(gap / PRI).
Folding the times at a candidate gives its slots, and the candidate that covers most bursts with fewest slots wins.
De-interleaving then asks whether two slots are two devices.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.scan.detection import Detection

_MOST_SLOTS = 4
_FEWEST = 4  # bursts in a slot
_LEAST_COVER = 0.35
_DIVISORS = np.arange(1, 9)
_LAGS = (1, 2, 3, 4, 8, 16, 32, 64)
_FEWEST_TO_SPLIT = 10  # bursts on each slot
_FEWEST_REPEATS = 3  # bursts on a channel that their slot has already used
_OTHER_LEVEL_DB = 3.0
_ON_ONE_CHANNEL = 0.75  # of a slot's bursts; the rest may be strays
_SELDOM = 4  # periods from one burst to the next


@dataclass(frozen=True)
class PriSlot:
    """A place in the PRI at which bursts recur."""

    period_s: float
    anchor_s: float
    """One of its times."""
    members: Integers
    """The indices of its bursts."""

    def error_s(self, time_s: float) -> float:
        """Return how far a time lies from the nearest of the slot's."""
        return abs((time_s - self.anchor_s + self.period_s / 2) % self.period_s - self.period_s / 2)


def timing_tolerance_s(duration_s: float, frame_s: float) -> float:
    """Return how far the start of a burst of this length may lie from its slot, with frames of that length."""
    return max(0.06 * duration_s, 50e-6, frame_s)


def find_slots(starts_s: Floats, tolerance_s: float, shortest_s: float) -> list[PriSlot]:
    """Return the slots of the PRI that best explains the sorted `starts_s`, or none if no PRI does.

    >>> [slot] = find_slots(0.007 * np.array([0, 1, 3, 4, 7, 8, 9, 12]), tolerance_s=1e-4, shortest_s=1e-3)
    >>> round(slot.period_s, 6)
    0.007
    """
    if len(starts_s) < _FEWEST + 1:
        return []
    gaps = _gaps(starts_s)
    best: tuple[float, list[PriSlot]] = np.inf, []
    for guess_s in _guesses(np.concatenate(gaps[:4]), tolerance_s, max(shortest_s, 8 * tolerance_s)):
        if slots := _slots_of(starts_s, _refined(guess_s, gaps, tolerance_s), tolerance_s):
            cover = sum(len(each.members) for each in slots) / len(starts_s)
            # A multiple of the period explains as much, but with more slots. Two slots just beat a quarter of it.
            cost = len(slots) ** 1.8 / slots[0].period_s / cover**4
            if cover >= _LEAST_COVER and cost < 0.95 * best[0]:
                best = cost, slots
    return best[1]


def slots_at(starts_s: Floats, period_s: float, tolerance_s: float) -> list[PriSlot]:
    """Return the slots of the sorted `starts_s` at a PRI that is roughly known."""
    return _slots_of(starts_s, _refined(period_s, _gaps(starts_s), tolerance_s), tolerance_s)


def _gaps(starts_s: Floats) -> list[Floats]:
    """Return the differences between arrival times, at each lag."""
    return [starts_s[lag:] - starts_s[:-lag] for lag in _LAGS if lag < len(starts_s)]


def _guesses(gaps_s: Floats, tolerance_s: float, shortest_s: float) -> list[float]:
    """Return the commonest gaps and their fractions, shortest first, if many gaps are multiples of them."""
    gaps_s = np.sort(gaps_s)
    groups = np.split(gaps_s, np.flatnonzero(np.diff(gaps_s) > tolerance_s / 2) + 1)
    common = np.array([each[len(each) // 2] for each in sorted(groups, key=len, reverse=True)[:6]])
    guesses = np.sort((common[:, None] / _DIVISORS).ravel())
    guesses = guesses[(guesses >= shortest_s) & (np.diff(guesses, prepend=0) > tolerance_s / 4)][:, None]
    hits = (np.abs(gaps_s - np.rint(gaps_s / guesses) * guesses) < 1.5 * tolerance_s).mean(axis=1)
    excess = hits - 3 * tolerance_s / guesses[:, 0]
    return guesses[excess > max(0.1, 0.25 * excess.max(initial=0)), 0].tolist()


def _refined(period_s: float, gaps: Sequence[Floats], tolerance_s: float) -> float:
    """Refine the period over ever longer gaps, so that none is taken for the wrong multiple."""
    moment = weight = 0.0
    for gaps_s in gaps:
        counts = np.rint(gaps_s / period_s)
        counts *= np.abs(gaps_s - counts * period_s) < 1.5 * tolerance_s
        moment, weight = moment + float(counts @ gaps_s), weight + float(counts @ counts)
        period_s = moment / weight if weight else period_s
    return period_s


def _slots_of(starts_s: Floats, period_s: float, tolerance_s: float) -> list[PriSlot]:
    """Fold the times at the period, and return the phases that hold more bursts than chance would put there."""
    apart = np.abs((starts_s[:, None] - starts_s + period_s / 2) % period_s - period_s / 2)
    near, free, found = apart < tolerance_s, np.ones(len(starts_s), bool), []
    by_chance = len(starts_s) * 2 * tolerance_s / period_s
    while (counts := (near & free).sum(axis=1) * free).max() >= max(_FEWEST + 3 * by_chance, len(free) / 10):
        middle = len(counts) - 1 - int(counts[::-1].argmax())
        found.append(PriSlot(period_s, float(starts_s[middle]), np.flatnonzero(near[middle] & free)))
        free &= apart[middle] > 2 * tolerance_s
    return found if len(found) <= _MOST_SLOTS else []


def are_commensurate(first_s: float, second_s: float, tolerance: float) -> bool:
    """Return whether one period is a whole multiple of the other."""
    ratio = max(first_s, second_s) / min(first_s, second_s)
    return abs(ratio - round(ratio)) < tolerance


def are_heard_together(first: Collection[Detection], second: Collection[Detection]) -> bool:
    """Return whether half of the smaller group's bursts came in runs of samples that also hold the other's.

    One hopper has other channels at each tuning of a sweep, and its slot drifts between two visits.
    """
    fewer, more = sorted(([each.reception for each in group] for group in (first, second)), key=len)
    runs = set(more)
    return sum(each in runs for each in fewer) >= len(fewer) / 2


def are_two_devices(
    first: tuple[PriSlot, Sequence[Detection]], second: tuple[PriSlot, Sequence[Detection]], one_slot: bool = False
) -> bool:
    """Return whether two slots belong to different devices, and not to one link or its two ends.

    `one_slot` says that the link is known to send one packet in each of these periods.
    """
    groups = [members for _, members in (first, second)]
    lengths_s, levels_db, widths_hz = (
        [float(np.median([getattr(each.burst, name) for each in group])) for group in groups]
        for name in ("duration_s", "snr_db", "bandwidth_hz")
    )
    at_once = first[0].error_s(second[0].anchor_s) < 0.8 * min(lengths_s)
    if min(map(len, groups)) < (_FEWEST if one_slot and at_once else _FEWEST_TO_SPLIT) or not are_heard_together(
        *groups
    ):
        return False
    starts = [np.array([each.burst.start_s for each in group]) for group in groups]
    shared_s = min(each[-1] for each in starts) - max(each[0] for each in starts)
    if shared_s < 0.5 * min(np.ptp(each) for each in starts):
        return False  # one device that changed its timing
    places = [np.array([each.place_hz for each in group]) for group in groups]
    same_channel = np.abs(places[0][:, None] - places[1]) < 0.3 * min(widths_hz)
    alike = [np.abs(each[:, None] - each) < 0.3 * min(widths_hz) for each in places]
    repeats = [int(np.tril(each, -1).any(axis=1).sum()) for each in alike]
    hopping = any(each.mean(axis=1).max() < _ON_ONE_CHANNEL for each in alike)
    shared = max(same_channel.any(axis=0).mean(), same_channel.any(axis=1).mean())
    # A hopper that is heard on a few channels has a slot on each, at any fraction of its hop cycle.
    is_seldom = min(np.median(np.diff(each)) for each in starts) > _SELDOM * max(first[0].period_s, second[0].period_s)
    if is_seldom and not hopping and same_channel.mean() < 0.4:
        return False
    if at_once or not are_commensurate(first[0].period_s, second[0].period_s, 2e-3):
        return True
    # Other channels tell only once both hop sets have come round, as one link's groups take turns through its set.
    if shared < 0.4 and hopping and min(repeats) >= _FEWEST_REPEATS:
        return True
    # A reply comes on the channel of the question, and one sender's groups are equally strong.
    replies = (same_channel & (np.abs(starts[0][:, None] - starts[1]) < first[0].period_s)).sum() > 0.5 * min(
        map(len, groups)
    )
    return not replies and (one_slot or abs(levels_db[0] - levels_db[1]) > _OTHER_LEVEL_DB)
