"""One alert when an emitter appears, and one when it leaves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from rfwarden.live.events import TrackView
from rfwarden.live.policy import Policy
from rfwarden.model.calibration import Calibration
from rfwarden.scan.evidence import Witness, is_alarming
from rfwarden.scan.pipeline import Detection
from rfwarden.scan.track import NEARLY_KNOWN, Track, place_hz
from rfwarden.scan.tracker import Tracker

Change = tuple[Literal["appeared", "left"], TrackView]
_PERIODS_OF_SILENCE = 4
_BEACON_PATIENCE_S = 15.0
_CONTINUOUS_S = 0.03


class Alerter:
    """Knows only the stream's own time."""

    def __init__(self, policy: Policy, calibration: Calibration | None) -> None:
        self.calibration = calibration or Calibration()
        self.tracker = Tracker()
        self._policy = policy
        self._witness = Witness()
        self._present: dict[int, TrackView] = {}
        self._blind: list[tuple[float, float]] = []

    def add(self, detection: Detection) -> tuple[Detection, list[Change]]:
        """The detection with its track's number, and what follows from it."""
        detection = self.tracker.add(detection)
        track, changes = self.tracker.tracks[detection.track or 0], list[Change]()
        self._witness.note(detection, track)
        announced = self._present.get(track.number)
        if announced and track.label and not self._is_watched(track):  # it has been given a harmless name
            changes.append(("left", view(track)))
            del self._present[track.number]
        elif (not announced or (track.drone and not announced.drone)) and self._is_due(track):
            if announced:  # it has come near enough to be known
                changes.append(("left", replace(view(track), label=None, drone=False)))
            self._present[track.number] = view(track)
            changes.append(("appeared", view(track)))
        return detection, changes

    def blind(self, start_s: float, end_s: float) -> None:
        """Nothing was heard in this time, so it is no sign that an emitter has left."""
        self._blind.append((start_s, end_s))

    def advance(self, settled_s: float, everything: bool = False) -> Iterator[Change]:
        """End the tracks that have been silent for long enough, given all bursts up to `settled_s`."""
        for track in list(self.tracker.tracks.values()):
            unheard_s = sum(
                max(min(end_s, settled_s) - max(start_s, track.last_s), 0) for start_s, end_s in self._blind
            )
            gap_s = track.period_s or (track.last_s - track.first_s) / track.bursts * track.drone
            patience_s = max(self._policy.leave_after_s, _PERIODS_OF_SILENCE * gap_s)
            if track.drone and track.number not in self._present:
                patience_s = max(patience_s, _BEACON_PATIENCE_S)
            if everything or settled_s - track.last_s - unheard_s > patience_s:
                self.tracker.close(track.number)
                self._witness.forget(track.number)
                if self._present.pop(track.number, None):
                    yield "left", view(track)
        oldest_s = min((track.last_s for track in self.tracker.tracks.values()), default=settled_s)
        self._blind = [span for span in self._blind if span[1] > oldest_s]

    def _is_due(self, track: Track) -> bool:
        if not self._is_watched(track) or self._is_announced_otherwise(track):
            return False
        return is_alarming(track, self._witness.evidence(track), self.calibration)

    def _is_watched(self, track: Track) -> bool:
        if track.label:
            return track.drone and track.label not in self._policy.allowed
        faded = track.known_as and track.known_as == track.recent[-1].verdict.nearest and track.novelty < NEARLY_KNOWN
        return self._policy.alert_on_unknown and not faded

    def _is_announced_otherwise(self, track: Track) -> bool:
        """Bursts of one emitter can start two tracks, before its verdict or its size settles."""
        others = (self.tracker.tracks[number] for number in self._present if number != track.number)
        return not track.split_from and any(_is_part(track, other) for other in others)


def _is_part(track: Track, other: Track) -> bool:
    if track.label:
        return track.label == other.label
    main = other.strongest
    if other.drone and main.burst.duration_s > _CONTINUOUS_S:  # the detector shreds the edges of video
        return all(abs(each - place_hz(main)) < main.burst.bandwidth_hz for each in track.channels_hz)
    in_step = sum(other.is_on_beat(each.burst.start_s) for each in track.recent) > len(track.recent) / 2
    if other.drone and in_step and track.bandwidth_hz < other.bandwidth_hz:  # the lobes of a spread signal
        return True
    alike = other.size_distance(track.recent[-1]) < 1.5 and track.share_on(other.channels_hz) > 0.3
    return alike and not (track.beats and other.beats)


def view(track: Track) -> TrackView:
    return TrackView(
        track.number,
        track.label,
        track.nearest,
        track.drone,
        track.first_s,
        track.last_s,
        track.bursts,
        track.channels_hz,
        track.bandwidth_hz,
        track.period_s,
        track.snr_db,
        track.novelty,
    )
