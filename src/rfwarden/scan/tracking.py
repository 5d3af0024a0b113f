"""Tracking: grouping bursts into emitters by label, size, features, PRI and hop set.

Association is greedy: each burst joins the best track whose gates it passes, or opens one. A track keeps exponentially
weighted means and label votes, so its memory is constant. A periodic review estimates its PRI, and de-interleaves two
devices of one kind.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.pri import PriSlot, find_slots

_RECENT = 128
_MOST_CHANNELS = 160
_VOTE_MEMORY = 0.97  # from burst to burst, so that a new model or enrolment soon shows
_NAMED_SHARE = 0.35
_FIRM_VOTES = 15
NEARLY_KNOWN = 1.5
"""The novelty up to which a burst may be a poor specimen of its nearest class."""
_SETTLED = 24  # bursts
_DRIFT = 1e-4  # of a period, by which a slot may be off

_MOST_TRACKS = 256
_ALIKE = 2.5  # distance of a burst's features from a track's mean
_FIRST_REVIEWS = (6, 12, 24, 48, 96)  # bursts
_REVIEW_EVERY_S = 2.0
_FEWEST_TO_SPLIT = 10  # bursts on each slot
_FEWEST_REPEATS = 3  # bursts on a channel that their slot has already used
_OTHER_LEVEL_DB = 3.0


def place_hz(detection: Detection) -> float:
    """Return the burst's absolute frequency, or its offset if the recording's centre is not known."""
    return detection.burst.offset_hz if detection.frequency_hz is None else detection.frequency_hz


class Track:
    """The bursts that are taken to come from one emitter, and their running statistics."""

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
        self.features = first.features
        self.slots: list[PriSlot] = []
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
        return self.slots[0].period_s if self.slots else None

    @property
    def channels_hz(self) -> tuple[float, ...]:
        """The hop set. Channels that only a stray burst or two made are left out."""
        usual = np.median([count for _, count in self._channels])
        return tuple(centre for centre, count in self._channels if count > usual / 4)

    @property
    def tolerance_s(self) -> float:
        """How far a burst's start may lie from its slot."""
        return max(0.06 * self.duration_s, 50e-6)

    def add(self, detection: Detection) -> None:
        burst, verdict = detection.burst, detection.verdict
        self.bursts, self.energy = self.bursts + 1, self.energy + burst.energy
        self.first_s, self.last_s = min(self.first_s, burst.start_s), max(self.last_s, burst.end_s)
        self.strongest = max(self.strongest, detection, key=lambda each: each.burst.energy)
        self.recent.append(replace(detection, features=None))
        self._kinds[verdict.label] = detection.kind
        if detection.partial and not verdict.label and self.bursts > 1:
            return  # a collision says little about the emitter
        step = max(1 / self.bursts, 1 - _VOTE_MEMORY)
        self.bandwidth_hz *= (burst.bandwidth_hz / self.bandwidth_hz) ** step
        self.duration_s *= (burst.duration_s / self.duration_s) ** step
        self.snr_db += step * (burst.snr_db - self.snr_db)
        self.novelty += step * (verdict.novelty - self.novelty)
        self.features = _toward(self.features, detection.features, step)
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
        """Return the share of its channels that lie within its width of one of these."""
        return float((np.abs(np.subtract.outer(self.channels_hz, channels_hz)).min(axis=1) < self.bandwidth_hz).mean())

    def stays_off(self, centre_hz: float) -> bool:
        """Return whether it has settled on a channel or two, and this frequency is on neither."""
        settled = len(self._channels) <= 2 and self.bursts >= _SETTLED
        return settled and all(abs(each - centre_hz) > self.bandwidth_hz for each, _ in self._channels)

    def size_distance(self, detection: Detection) -> float:
        """Return the difference in size, which is one at a factor of 1.5 in width or of 2 in length."""
        burst = detection.burst
        return max(
            abs(math.log(burst.bandwidth_hz / self.bandwidth_hz, 1.5)),
            abs(math.log2(burst.duration_s / self.duration_s)),
        )

    def feature_distance(self, detection: Detection) -> float:
        if self.features is None or detection.features is None or len(self.features) != len(detection.features):
            return 0.0
        return float(np.linalg.norm(self.features - detection.features))

    def is_on_slot(self, start_s: float) -> bool:
        return any(
            each.error_s(start_s) < self.tolerance_s + _DRIFT * abs(start_s - each.anchor_s) < each.period_s / 4
            for each in self.slots
        )

    def slots_among(self, among: Sequence[Detection]) -> list[PriSlot]:
        """Return the PRI slots of these detections, which must be in the order of time."""
        return find_slots(np.array([each.burst.start_s for each in among]), self.tolerance_s, 0.9 * self.duration_s)

    def give_up(self, detections: Sequence[Detection]) -> None:
        """Remove recent bursts that turned out to be another emitter's."""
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


class Tracker:
    """Assigns detections to tracks, in the order in which they come."""

    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self._numbers = count(1)
        self._reviewed_s: dict[int, float] = {}

    def add(self, detection: Detection) -> Detection:
        """Return the detection with its track's number."""
        track = self._match(detection) or self._open(detection)
        detection = replace(detection, track=track.number)
        track.add(detection)
        due = track.last_s > self._reviewed_s.get(track.number, np.inf) + _REVIEW_EVERY_S
        if due or track.bursts in _FIRST_REVIEWS:
            self._reviewed_s[track.number] = track.last_s
            self._review(track)
        return detection

    def expire(self, is_over: Callable[[Track], bool]) -> list[Track]:
        """Forget and return the tracks that have ended."""
        ended = [track for track in self.tracks.values() if is_over(track)]
        for track in ended:
            del self.tracks[track.number]
            self._reviewed_s.pop(track.number, None)
        return ended

    def _open(self, first: Detection) -> Track:
        track = Track(next(self._numbers), first)
        self.tracks[track.number] = track
        return track

    def _match(self, detection: Detection) -> Track | None:
        """Return the track that the burst belongs to, or None if it opens a new one."""
        verdict, start_s, tracks = detection.verdict, detection.burst.start_s, self.tracks.values()
        if verdict.label and (same := [track for track in tracks if track.label == verdict.label]):
            return max(same, key=lambda track: (track.is_on_slot(start_s), track.bursts))
        sized = [track for track in tracks if track.size_distance(detection) < 1]
        if not verdict.label:
            nearly = verdict.nearest if verdict.novelty < NEARLY_KNOWN else ""
            if named := [each for each in sized if each.label and (each.label == nearly or each.is_on_slot(start_s))]:
                return max(named, key=lambda track: (track.is_on_slot(start_s), track.bursts))
            # A part has any size, but it keeps its emitter's time.
            owners = (each for each in tracks if detection.partial and each.suspect and each.is_on_slot(start_s))
            if owner := next(owners, None):
                return owner
        unknown = [each for each in sized if not each.label]
        on_slot = [each for each in unknown if each.is_on_slot(start_s)]
        here = (each for each in unknown if not each.stays_off(place_hz(detection)))
        if alike := on_slot or [each for each in here if each.feature_distance(detection) < _ALIKE]:
            return max(alike, key=lambda track: track.bursts)
        if len(tracks) >= _MOST_TRACKS and not verdict.label:
            return min(
                (each for each in tracks if not each.label),
                key=lambda each: each.size_distance(detection),
                default=None,
            )
        return None

    def _review(self, track: Track) -> None:
        """Estimate the track's PRI, and split off a second device of the same kind."""
        recent = sorted(track.recent, key=lambda each: each.burst.start_s)
        track.slots = first = track.slots_among(recent)
        if not first or (track.label and not track.suspect):  # Wi-Fi and Bluetooth tracks mix many devices anyway
            return
        groups = [(slot, [recent[index] for index in slot.members]) for slot in first]
        rest = [each for each in recent if not track.is_on_slot(each.burst.start_s)]
        groups += [(slot, [rest[index] for index in slot.members]) for slot in track.slots_among(rest)]
        apart = [slot for slot in groups[1:] if _are_two(groups[0], slot)]
        if apart:
            apart = [slot for slot in apart if slot is apart[0] or not _are_two(apart[0], slot)]
            members = sorted((each for _, own in apart for each in own), key=lambda each: each.burst.start_s)
            other = self._open(members[0])
            for each in members:
                other.add(replace(each, track=other.number))
            other.split_from, other.features, other.slots = track.number, track.features, [slot for slot, _ in apart]
            self._reviewed_s[other.number] = other.last_s
            track.slots = [slot for slot in first if all(slot is not each for each in other.slots)]
            track.give_up(members)


def _are_two(first: tuple[PriSlot, Sequence[Detection]], second: tuple[PriSlot, Sequence[Detection]]) -> bool:
    """Return whether two slots belong to different devices, and not to one link or its two ends."""
    groups = [members for _, members in (first, second)]
    if min(map(len, groups)) < _FEWEST_TO_SPLIT or max(np.mean([d.partial for d in each]) for each in groups) > 0.8:
        return False  # the pieces of a video link have slots too
    starts = [np.array([each.burst.start_s for each in group]) for group in groups]
    shared_s = min(each[-1] for each in starts) - max(each[0] for each in starts)
    if shared_s < 0.5 * min(np.ptp(each) for each in starts):
        return False  # one device that changed its timing
    ratio = max(first[0].period_s, second[0].period_s) / min(first[0].period_s, second[0].period_s)
    if abs(ratio - round(ratio)) > 2e-3:
        return True
    lengths_s, levels_db, widths_hz = (
        [float(np.median([getattr(each.burst, name) for each in group])) for group in groups]
        for name in ("duration_s", "snr_db", "bandwidth_hz")
    )
    if first[0].error_s(second[0].anchor_s) < 0.8 * min(lengths_s):
        return True  # they send at once
    places = [np.array([place_hz(each) for each in group]) for group in groups]
    same_channel = np.abs(places[0][:, None] - places[1]) < 0.3 * min(widths_hz)
    # Other channels tell only once both hop sets have come round, as one link's groups take turns through its set.
    # And a hopper that is heard on a few channels has a slot on each.
    repeats = [
        int(np.tril(np.abs(each[:, None] - each) < 0.3 * min(widths_hz), -1).any(axis=1).sum()) for each in places
    ]
    hopping = max(len(each) - own for each, own in zip(places, repeats, strict=True)) > 1
    shared = max(same_channel.any(axis=0).mean(), same_channel.any(axis=1).mean())
    if shared < 0.4 and hopping and min(repeats) >= _FEWEST_REPEATS:
        return True
    # A reply comes on the channel of the question, and one sender's groups are equally strong.
    replies = (same_channel & (np.abs(starts[0][:, None] - starts[1]) < first[0].period_s)).sum() > 0.5 * min(
        map(len, groups)
    )
    return not replies and abs(levels_db[0] - levels_db[1]) > _OTHER_LEVEL_DB
