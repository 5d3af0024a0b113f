"""Grouping bursts into emitters, by class, size, signature, period and channels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from rfwarden.dsp.rhythm import Beat
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.track import NEARLY_KNOWN, Track, place_hz

_MOST_TRACKS = 256
_ALIKE = 2.5  # distance of a signature from a track's mean
_FIRST_REVIEWS = (6, 12, 24, 48, 96)  # bursts
_REVIEW_EVERY_S = 2.0
_FEWEST_TO_SPLIT = 10  # bursts on each beat
_FEWEST_REPEATS = 3  # bursts on a channel that their beat has used before
_OTHER_LEVEL_DB = 3.0


class Tracker:
    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self._numbers = count(1)
        self._reviewed_s: dict[int, float] = {}

    def add(self, detection: Detection) -> Detection:
        """The detection, with its track's number."""
        track = self._match(detection) or self._open(detection)
        detection = replace(detection, track=track.number)
        track.add(detection)
        due = track.last_s > self._reviewed_s.get(track.number, np.inf) + _REVIEW_EVERY_S
        if due or track.bursts in _FIRST_REVIEWS:
            self._reviewed_s[track.number] = track.last_s
            self._review(track)
        return detection

    def close(self, number: int) -> None:
        del self.tracks[number]
        self._reviewed_s.pop(number, None)

    def _open(self, first: Detection) -> Track:
        track = Track(next(self._numbers), first)
        self.tracks[track.number] = track
        return track

    def _match(self, detection: Detection) -> Track | None:
        verdict, start_s, tracks = detection.verdict, detection.burst.start_s, self.tracks.values()
        if verdict.label and (same := [track for track in tracks if track.label == verdict.label]):
            return max(same, key=lambda track: (track.is_on_beat(start_s), track.bursts))
        sized = [track for track in tracks if track.size_distance(detection) < 1]
        if not verdict.label:
            nearly = verdict.nearest if verdict.novelty < NEARLY_KNOWN else ""
            if named := [each for each in sized if each.label and (each.label == nearly or each.is_on_beat(start_s))]:
                return max(named, key=lambda track: (track.is_on_beat(start_s), track.bursts))
            # A part has any size, but it keeps its emitter's time.
            owners = (each for each in tracks if detection.partial and each.suspect and each.is_on_beat(start_s))
            if owner := next(owners, None):
                return owner
        unknown = [each for each in sized if not each.label]
        on_beat = [each for each in unknown if each.is_on_beat(start_s)]
        here = (each for each in unknown if not each.stays_off(place_hz(detection)))
        if alike := on_beat or [each for each in here if each.signature_distance(detection) < _ALIKE]:
            return max(alike, key=lambda track: track.bursts)
        if len(tracks) >= _MOST_TRACKS and not verdict.label:
            return min(
                (each for each in tracks if not each.label),
                key=lambda each: each.size_distance(detection),
                default=None,
            )
        return None

    def _review(self, track: Track) -> None:
        """Find its period, and split off a second device of the same kind."""
        recent = sorted(track.recent, key=lambda each: each.burst.start_s)
        track.beats = first = track.find_beats(recent)
        if not first or (track.label and not track.suspect):  # Wi-Fi and Bluetooth are crowds anyway
            return
        slots = [(beat, [recent[index] for index in beat.members]) for beat in first]
        rest = [each for each in recent if not track.is_on_beat(each.burst.start_s)]
        slots += [(beat, [rest[index] for index in beat.members]) for beat in track.find_beats(rest)]
        apart = [slot for slot in slots[1:] if _are_two(slots[0], slot)]
        if apart:
            apart = [slot for slot in apart if slot is apart[0] or not _are_two(apart[0], slot)]
            members = sorted((each for _, own in apart for each in own), key=lambda each: each.burst.start_s)
            other = self._open(members[0])
            for each in members:
                other.add(replace(each, track=other.number))
            other.split_from, other.signature, other.beats = track.number, track.signature, [beat for beat, _ in apart]
            self._reviewed_s[other.number] = other.last_s
            track.beats = [beat for beat in first if all(beat is not each for each in other.beats)]
            track.give_up(members)


def _are_two(first: tuple[Beat, Sequence[Detection]], second: tuple[Beat, Sequence[Detection]]) -> bool:
    """Whether two beats belong to different devices, and are not two slots of one link, or its two ends."""
    groups = [members for _, members in (first, second)]
    if min(map(len, groups)) < _FEWEST_TO_SPLIT or max(np.mean([d.partial for d in each]) for each in groups) > 0.8:
        return False  # the pieces of a video link have beats too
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
    # Other channels tell only once both hop sets have come round, as one link's slots take turns through its set.
    # And a hopper that is heard on a few channels has a beat on each.
    repeats = [
        int(np.tril(np.abs(each[:, None] - each) < 0.3 * min(widths_hz), -1).any(axis=1).sum()) for each in places
    ]
    hopping = max(len(each) - own for each, own in zip(places, repeats, strict=True)) > 1
    shared = max(same_channel.any(axis=0).mean(), same_channel.any(axis=1).mean())
    if shared < 0.4 and hopping and min(repeats) >= _FEWEST_REPEATS:
        return True
    # A reply comes on the channel of the question, and one sender's slots are equally strong.
    replies = (same_channel & (np.abs(starts[0][:, None] - starts[1]) < first[0].period_s)).sum() > 0.5 * min(
        map(len, groups)
    )
    return not replies and abs(levels_db[0] - levels_db[1]) > _OTHER_LEVEL_DB
