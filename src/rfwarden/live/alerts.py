"""The state machine that gives one alert when an emitter appears and one when it leaves.

A track appears once `scan.verdicts` confirms it, unless another track already stands for its emitter. One that the
policy allows raises no alert. It leaves when its verdict changes or its allowance ends, or when the time for which the
sensor has listened to its channels in vain exceeds

    max(leave_after_s, 4 x PRI)

`live.serials` says what an allowed serial covers, and `live.drones` which tracks share one alert.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal
from weakref import WeakKeyDictionary

from rfwarden.core.labels import Kind
from rfwarden.identity import Position
from rfwarden.live.drones import GRACE_S, Drones
from rfwarden.live.events import TrackView
from rfwarden.live.policy import Policy
from rfwarden.live.serials import AllowedSerials, roles
from rfwarden.live.updates import named_as
from rfwarden.model.calibration import Calibration
from rfwarden.model.profiles import Range
from rfwarden.model.recogniser import KnownClass
from rfwarden.scan.evidence import THRESHOLD
from rfwarden.scan.footprints import Footprint
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.pri import are_commensurate, are_heard_together
from rfwarden.scan.track import NEARLY_KNOWN, Track
from rfwarden.scan.verdicts import ScoredTracker

_PERIODS_OF_SILENCE = 4
_UNCONFIRMED_TIMEOUT_S = 15.0  # so that a beacon that is heard every few seconds can be confirmed
_LONGEST_BROADCAST_GAP_S = 4.0  # DroneID's, if one of its six channels is in view
_MAX_SIZE_DISTANCE, _MIN_SHARED_CHANNELS = 1.5, 0.3  # tuned: within these, two tracks are alike


@dataclass(frozen=True)
class Change:
    """A track has appeared, been identified or renamed, or left. `clips.AlertRecorder` makes an `Alert` of it."""

    event: Literal["appeared", "updated", "left"]
    track: TrackView
    allowed: bool = False
    """Whether the policy allows the emitter, which is then recorded and raises no alert."""
    reason: str | None = None
    """Why it left or is updated."""


@dataclass(frozen=True)
class Renaming:
    """What a change of model means for the tracks that are being heard."""

    classes: Mapping[str, KnownClass]
    """The new recogniser's, which each of its detections carries."""
    labels: Mapping[str, str | None]
    """The new name of each enrolled label that has changed its name or kind, or None if it is gone."""
    tracks: Mapping[int, str]
    """The label that the user gave to a track."""


@dataclass
class _Silence:
    """How long the sensor has listened for a track since it last heard it."""

    heard_s: float
    counted_s: float
    """The time up to which listening has been counted, so that two radios do not count double."""
    length_s: float = 0.0


class Alerter:
    """Tracks bursts, and decides who appears and leaves. Times are stream times, but `clock` gives Unix time."""

    def __init__(
        self,
        policy: Policy,
        calibration: Calibration | None,
        clock: Callable[[], float] = time.time,
        position: Position | None = None,
    ) -> None:
        self.tracker = ScoredTracker(calibration)
        self._policy, self._clock = policy, clock
        self._present: dict[int, Change] = {}
        self._held: dict[int, tuple[str, Kind | None]] = {}
        """The label that a track last held firmly, with its kind."""
        self._silences: WeakKeyDictionary[Track, _Silence] = WeakKeyDictionary()  # tentative tracks have no number
        self._removed_names: WeakKeyDictionary[Track, str] = WeakKeyDictionary()  # which an undo brings back
        self._serials = AllowedSerials(policy, self.tracker.broadcasters, position)
        self._drones = Drones(self._serials)
        self._waiting: dict[Track, float] = {}
        """Since when each track has needed an alert, while that waits for a serial."""

    @property
    def revisit_s(self) -> float:
        """For a sensor that sweeps, the longest time between two visits of a tuning."""
        return self._serials.revisit_s

    @revisit_s.setter
    def revisit_s(self, seconds: float) -> None:
        self._serials.revisit_s = seconds

    @property
    def announced(self) -> Collection[int]:
        """The tracks that have appeared and not left, and those that only wait for a serial. A sweep follows both."""
        return self._present.keys() | {each.number for each in self._waiting}

    def add(self, detection: Detection) -> tuple[Detection, list[Change]]:
        """Return the detection with its track's number, and the changes that it causes."""
        broadcasters = self.tracker.broadcasters.tracks
        detection = self.tracker.add(detection)
        track, changes = self.tracker.tracks[detection.track or 0], list[Change]()
        if detection.identity:
            self._serials.check_range(track)
            changes += [change for each in broadcasters if each.joined_to for change in self._end(each, "joined")]
        if track.label and (track.confirmed or track.firm):
            self._held[track.number] = track.label, track.kind
        announced = self._present.get(track.number)
        if not announced and track.kind is Kind.HARMLESS and not self.is_wanted(track):
            return detection, changes
        if announced and self._is_renamed(track, announced):
            changes += self._leave(track, "renamed")
        elif announced and announced.allowed and (reason := self._lapse(track, announced.track.label)):
            changes += self._leave(track, reason)
        elif announced and self._drones.has_parted(track):
            self._leave(track, "parted")
        if track.number not in self._present and self._should_appear(track):
            changes += self._appear(track, track.last_s)
        elif detection.identity:
            changes += self._identified(track)
        return detection, changes

    def view(self, number: int) -> TrackView:
        """Return a track, with the identity and the concern of all that shares its alert."""
        return self._drones.view(self.tracker.tracks[number])

    def rename(self, renaming: Renaming) -> list[Change]:
        """Apply the user's names. An open alert goes on under the new one, and closes only if that is silent."""
        changes = []
        for number, track in self.tracker.tracks.items():
            announced = self._present.get(number)
            old = (announced and announced.track.label) or track.label or track.match
            if number in renaming.tracks:
                new: str | None = renaming.tracks[number]
            elif old and old in renaming.labels:
                new, self._removed_names[track] = renaming.labels[old], old
            elif not old and self._removed_names.get(track) in renaming.classes:
                new = self._removed_names[track]
            else:
                continue
            if track.claims and not (new and renaming.classes[new].kind is Kind.DRONE):
                continue  # whatever its waveform is called, its identity shows a drone
            self.tracker.rename(track, new, renaming.classes)
            self._held.pop(number, None)
            if announced and (self._is_allowed(track) if announced.allowed else self._alerts(track)):
                self._present[number] = told = replace(announced, track=replace(self.view(number), confirmed=True))
                if self._drones.holder(track) is track:
                    changes.append(replace(told, event="updated", reason="renamed"))
            elif announced:
                changes += self._leave(track, "renamed")
        return changes

    def is_wanted(self, track: Track) -> bool:
        """Say whether the policy asks for an alert on the track's label, even if that is harmless."""
        return track.label in self._policy.alert_on

    def advance(self, settled_s: float, since_s: float = -math.inf, band_hz: Range | None = None) -> Iterator[Change]:
        """End the tracks that have been silent for long enough, given all bursts up to `settled_s`.

        The sensor has listened from `since_s` on, to this band or else to all. Other time is not silence.
        """
        yield from self._end_waits(settled_s)

        def is_over(track: Track) -> bool:
            whole = (track, *self._drones.joined_to(track))
            are_over = [self._is_over(each, since_s, settled_s, band_hz) for each in whole]
            return all(are_over) and track not in self._waiting

        for track in self.tracker.expire(is_over):
            yield from self._end(track, "silent")

    def close(self, reason: str) -> list[Change]:
        """Raise the alerts that still wait, and close every open one, as the sensor ends."""
        changes = self._end_waits(math.inf)
        return changes + [
            each for number in list(self._present) for each in self._end(self.tracker.tracks[number], reason)
        ]

    def _appear(self, track: Track, now_s: float) -> list[Change]:
        """Announce the track, unless it shares another's alert or must still wait for a serial."""
        is_allowed = self._serials.claim(track, track.label) or self._is_allowed(track)
        is_joined = False
        if not is_allowed:
            since_s = self._waiting.setdefault(track, track.last_s)
            is_joined = self._drones.join(track, since_s)
            if not is_joined:
                if now_s < since_s + GRACE_S + self.revisit_s and self._should_wait(track):
                    return []
                self._drones.open(track, since_s)
        self._waiting.pop(track, None)
        self._present[track.number] = Change("appeared", replace(self._drones.view(track), confirmed=True), is_allowed)
        return self._identified(track) if is_joined else [self._present[track.number]]

    def _should_wait(self, track: Track) -> bool:
        """Say whether a serial that is still to come may allow the track, or show that another stands for its drone."""
        return self._serials.may_cover(track) or self.tracker.broadcasters.may_join_an_older(track)

    def _end_waits(self, now_s: float) -> list[Change]:
        changes = []
        for track, since_s in sorted(self._waiting.items(), key=lambda each: (not each[0].claims, each[1])):
            if self._should_appear(track):
                changes += self._appear(track, now_s)
            elif now_s >= since_s + GRACE_S + self.revisit_s:
                del self._waiting[track]
        return changes

    def _identified(self, track: Track) -> list[Change]:
        """Update the alert that stands for the track, if it has gained an identity, a part of one, or a concern."""
        holder = self._drones.holder(track)
        told = self._present.get(holder.number)
        if not told or _gist(view := self._drones.view(holder)) == _gist(told.track):
            return []
        self._present[holder.number] = told = replace(told, track=named_as(told.track, view))
        return [replace(told, event="updated", reason="identified")]

    def _lapse(self, track: Track, label: str | None) -> str | None:
        """Return why a track that was allowed under this label is no longer, or None if it still is."""
        was_covered = track.number in self._serials.covered
        if self._serials.claim(track, label) or self._has_room(label, track):
            return None
        return (was_covered and self._serials.lapse(track)) or "allowance ended"

    def _end(self, track: Track, reason: str) -> list[Change]:
        self._held.pop(track.number, None)
        self._waiting.pop(track, None)
        return self._leave(track, reason) if track.number in self._present else []

    def _is_over(self, track: Track, since_s: float, settled_s: float, band_hz: Range | None) -> bool:
        """Count the listening towards the track's silence, and say whether that is too long.

        A sweep returns seldom to a track that has no alert. So all listening counts for it, and it gets one more pass.
        """
        is_announced = track.number in self._present
        silence = self._silences.get(track)
        if not silence or silence.heard_s != track.last_s:
            silence = self._silences[track] = _Silence(track.last_s, track.last_s)
        if not (is_announced and band_hz) or any(band_hz[0] <= each <= band_hz[1] for each in track.channels_hz):
            silence.length_s += max(settled_s - max(since_s, silence.counted_s), 0)
            silence.counted_s = max(settled_s, silence.counted_s)
        gap_s = track.period_s or (track.last_s - track.first_s) / track.bursts * track.suspect
        if track.claims:
            gap_s = min((track.last_s - track.first_s) / max(track.own_bursts - 1, 1), _LONGEST_BROADCAST_GAP_S)
        timeout_s = max(self._policy.leave_after_s, _PERIODS_OF_SILENCE * gap_s)
        if not is_announced:
            timeout_s = max(timeout_s, _UNCONFIRMED_TIMEOUT_S * track.suspect) + self.revisit_s
        return silence.length_s > timeout_s

    def _leave(self, track: Track, reason: str) -> list[Change]:
        """Close the track's alert under the name that it appeared with. One that shares another's leaves unsaid."""
        announced, is_holder = self._present.pop(track.number), self._drones.holder(track) is track
        last = named_as(announced.track, self._drones.view(track))
        for each in self._drones.joined_to(track):
            del self._present[each.number]
        self._drones.drop(track)
        self._serials.covered.pop(track.number, None)
        return [Change("left", last, announced.allowed, reason)] * is_holder

    def _is_renamed(self, track: Track, announced: Change) -> bool:
        """Say whether to replace the announced verdict: by a graver one when confirmed, a milder one when firm."""
        before = announced.track
        if (track.label, track.kind) == (before.label, before.kind):
            return False
        if not track.label:
            return announced.allowed and self._should_appear(track)
        is_firm = track.firm or (track.confirmed and track.drone and bool(track.fit and track.fit.timing > 0))
        if not self._alerts(track):
            return is_firm or not before.label
        is_graver = announced.allowed or not before.label or (track.drone and not before.drone)
        return (is_graver or is_firm) and self._should_appear(track)

    def _should_appear(self, track: Track) -> bool:
        if not self._is_sure(track):
            return False
        return (self._alerts(track) or self._is_allowed(track)) and not self._is_duplicate(track)

    def _is_sure(self, track: Track) -> bool:
        """Say whether the verdict is sure enough. A harmless label is never confirmed, so its waveform decides."""
        if track.label and track.kind is Kind.HARMLESS:
            return track.waveform.by_name(track.label) * self.tracker.discount(track) >= THRESHOLD
        return track.confirmed

    def _is_allowed(self, track: Track) -> bool:
        is_covered = self._serials.covers(track, track.label)
        return is_covered or ((track.alerts_by_name or self.is_wanted(track)) and self._has_room(track.label, track))

    def _has_room(self, label: str | None, track: Track) -> bool:
        """Say whether the policy allows the track under this label, besides the allowed ones that came before it."""
        most = self._policy.most_allowed(label, self._clock()) if label else 0
        earlier = takewhile(lambda each: each.track.id != track.number, self._present.values())
        counted = (each for each in earlier if each.allowed and each.track.id not in self._serials.covered)
        return sum(each.track.label == label for each in counted) < most

    def _alerts(self, track: Track) -> bool:
        if track.label:
            return (track.alerts_by_name or self.is_wanted(track)) and not self._is_allowed(track)
        return self._policy.alert_on_unknown and (track.impostor or not self._has_only_faded(track))

    def _has_only_faded(self, track: Track) -> bool:
        """Say whether an unknown track is still nearly the harmless or allowed emitter that it was."""
        label, kind = self._held.get(track.number, (None, None))
        if not label or label != track.recent[-1].verdict.nearest or track.novelty >= NEARLY_KNOWN:
            return False
        is_allowed = track.number in self._serials.covered or self._policy.most_allowed(label, self._clock()) > 0
        return kind is Kind.HARMLESS or is_allowed

    def _is_duplicate(self, track: Track) -> bool:
        """Say whether another track stands for this emitter, as its first bursts can start two tracks."""
        if track.claims:
            return False
        if track.split_from:
            return any(_is_split_twice(track, self.tracker.tracks[number]) for number in self._present)
        others = [
            (self.tracker.tracks[number], each) for number, each in self._present.items() if number != track.number
        ]
        others = [(other, each) for other, each in others if _may_be_one(track, other)]
        if track.label:
            namesakes = (
                other for other, each in others if (each.track.label, each.track.kind) == (track.label, track.kind)
            )
            candidates = [other for other in namesakes if not (other.claims or _are_two_links(track, other))]
            if candidates and all(roles(track).isdisjoint(roles(other)) for other in candidates):
                # A drone's other link needs no alert, but must take its place, or a second drone's would.
                return not (self._serials.covers(track, track.label) or self._drones.has_room(track))
            return bool(candidates)
        # An allowed emitter raised no alert, so it cannot stand in for one.
        return any(_is_fragment(track, other) for other, each in others if not each.allowed)


def _gist(track: TrackView) -> tuple[object, ...]:
    """Return what is worth telling at once of a track's identity. Its movements are left to `live.updates`."""
    identity = track.identity
    return track.concern, identity and (identity.serial, bool(identity.operator_place))


def _may_be_one(track: Track, other: Track) -> bool:
    """Say whether two tracks may be one emitter. Continuous signals on different channels are not, under any label."""
    if track.continuous == other.continuous:
        return not track.continuous and track.may_reach(other.recent[-1])
    whole, part = (track, other) if track.continuous else (other, track)
    is_near = all(abs(each - whole.channels_hz[0]) < 2 * whole.bandwidth_hz for each in part.channels_hz)
    return is_near or whole.has_sideband(Footprint.of(part.recent[-1]))


def _are_two_links(track: Track, other: Track) -> bool:
    """Say whether two tracks with one label keep times that one link and its two ends cannot."""
    if (own := track.fit) and (its := other.fit) and own.period_s and its.period_s:
        is_other_mode = own.mode.name != its.mode.name and not math.isclose(own.period_s, its.period_s, rel_tol=0.1)
        if is_other_mode and own.mode.packets == its.mode.packets == 1:
            return True
    if not (track.steady and other.steady and track.period_s and other.period_s) or _is_in_step(track, other):
        return False
    if track.link_slots == other.link_slots == 1 and other.size_distance(track.recent[-1]) < 0.5:
        return are_heard_together(track.recent, other.recent) or not are_commensurate(
            track.period_s, other.period_s, 2e-3
        )
    return not are_commensurate(track.period_s, other.period_s, 2e-3)


def _is_split_twice(track: Track, other: Track) -> bool:
    """Say whether two tracks are one link, whose bursts were split off from two other tracks that had taken them."""
    if other is track or other.split_from in (None, track.number, track.split_from) or track.split_from == other.number:
        return False
    has_its_period = math.isclose(track.period_s or 0, other.period_s or math.inf, rel_tol=2e-3)
    return track.label == other.label and has_its_period and _is_in_step(track, other)


def _is_in_step(track: Track, other: Track) -> bool:
    return sum(other.is_on_slot(each.burst.start_s) for each in track.recent) > len(track.recent) / 2


def _is_fragment(track: Track, other: Track) -> bool:
    """Say whether an unknown track is made of fragments or side lobes of the `other`, announced track."""
    if track.continuous or other.continuous:
        return other.continuous and track.shows_picture_of(other)
    same_size = other.size_distance(track.recent[-1]) < _MAX_SIZE_DISTANCE
    may_be_part = same_size or track.bandwidth_hz < other.bandwidth_hz or track.recent[-1].sliced
    if other.drone and may_be_part and _is_in_step(track, other):
        return True  # its poorer bursts, the side lobes of a spread signal, or its slices at other tunings
    alike = same_size and track.share_on(other.channels_hz) > _MIN_SHARED_CHANNELS
    return alike and not (track.slots and other.slots)
