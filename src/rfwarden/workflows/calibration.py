"""Calibration: learning a site's background, and setting its alert thresholds for a wanted false-alert rate.

Lasting unknown emitters become residents, which raise no alert. For the other tracks, the threshold on the track
score comes from the peaks-over-threshold method with an exponential tail (Coles, An Introduction to Statistical
Modeling of Extreme Values, 2001, chapter 4):

    threshold = u + mean(x - u) * ln(k / n)

Here x are the k highest peaks of the score, u is the next highest, and n is the number of false alerts that the wanted
rate allows in as much time as the background lasted.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.core.paths import Paths, as_paths
from rfwarden.core.progress import Progress, silent
from rfwarden.dsp.levels import Fault
from rfwarden.model.calibration import DRONE_SCORE, MOST_RESIDENTS, Calibration, Resident
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser, live_recogniser
from rfwarden.recordings import Overrides, Recording, open_recordings, require_recordings
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.pipeline import Detection, checking_levels, match_recording
from rfwarden.scan.track import Track
from rfwarden.scan.verdicts import ScoredTracker, as_resident, is_resident

_RULE_OF_THREE = 3  # with no event in a time T, the rate is under 3 / T, 19 times in 20
_SHORTEST_S = 5.0  # evidence takes a few seconds to build up
MOST_DEAD_SHARE = 0.05  # of a recording; a radio may start with a moment of zeros
_STRETCH_S = 5.0  # each gives one peak
_TAIL_PEAKS = 20  # k
_QUIET_S = 5.0  # after which a track ends
_RESIDENT_SHARE = 1 / 3  # of the default evidence for an alert
_CLEARLY_A_DRONE = 8 * DRONE_SCORE


@dataclass(frozen=True)
class Background:
    """A site's usual traffic, from recordings or a live source."""

    scans: Iterable[tuple[Path | str, Iterable[Detection]]]
    """Each stream's name and its untracked detections."""
    seconds: Callable[[], float]
    """Returns its length, once the scans have been read."""
    bands_hz: Sequence[tuple[float, float]] = ()
    """The (low, high) edges of each tuning, or none if any centre is unknown."""
    revisit_s: float = 0.0
    """The longest that a sweep stays away from a tuning."""


@dataclass(frozen=True)
class Calibrated:
    """The result of `calibrate`."""

    model: Model
    """The calibrated model. It keeps what an earlier calibration knew of other bands."""
    found: Calibration
    """The calibration from these recordings alone."""
    alerting: tuple[str, ...]
    """Unstated labels that are plainly in the background. They alert until they are marked harmless."""
    supported_per_hour: float
    """The lowest rate of false alerts that this much background can show. A lower one is extrapolated."""


def calibrate(
    model: Model,
    paths: Paths,
    overrides: Overrides = NO_OVERRIDES,
    false_alerts_per_hour: float = 0.1,
    progress: Progress = silent,
) -> Calibrated:
    """Learn the background as `watch` will see it. The recordings must hold the site's usual traffic, and no drone."""
    model.manifest.require_bursts("--model")
    paths = as_paths(paths)
    files = [file for given in paths for file in require_recordings(given, overrides).recordings]
    recordings, recogniser = open_recordings(files, overrides), live_recogniser(model)
    name, seconds = ", ".join(map(str, paths)), sum(each.duration_s for each in recordings)
    require_length(name, seconds)

    def scans() -> Iterator[tuple[Path, Iterable[Detection]]]:
        for done, recording in enumerate(recordings):
            progress("Scanning", done, len(recordings))
            yield recording.path, _scan_background(recording, recogniser)

    background = Background(scans(), lambda: seconds, _bands_hz(recordings))
    return calibrate_from(model, background, false_alerts_per_hour)


def require_length(subject: str, seconds: float) -> None:
    if seconds < _SHORTEST_S:
        raise InputError(subject, f"is only {seconds:.2g} s of background", "Record at least a minute")


def calibrate_from(model: Model, background: Background, false_alerts_per_hour: float) -> Calibrated:
    """Calibrate the model on a background's detections."""
    alerting: set[str] = set()
    found = fit_calibration(background, false_alerts_per_hour, alerting.add)
    calibrated = model.with_calibration(found.after(model.manifest.calibration))
    return Calibrated(calibrated, found, tuple(sorted(alerting)), _RULE_OF_THREE * 3600 / found.background_s)


def _scan_background(recording: Recording, recogniser: Recogniser) -> Iterator[Detection]:
    """Yield a recording's detections, and refuse a dead input, which would pass for a site with no residents."""
    with checking_levels(recording) as meter:
        yield from (detection for detection, _ in match_recording(recording, recogniser, meter.add))
        if meter.faults().get(Fault.DEAD, 0) > MOST_DEAD_SHARE * recording.duration_s:
            raise InputError(recording.path, meter.warnings()[Fault.DEAD], "Record the background again")


def _bands_hz(recordings: Sequence[Recording]) -> tuple[tuple[float, float], ...]:
    """Return the (low, high) edges of each band that was recorded, or none if any centre is unknown."""
    bands = set()
    for recording in recordings:
        for segment in recording.segments:
            if (centre_hz := segment.center_frequency_hz) is None:
                return ()
            bands.add((centre_hz - recording.sample_rate_hz / 2, centre_hz + recording.sample_rate_hz / 2))
    return tuple(sorted(bands))


def fit_calibration(
    background: Background, false_alerts_per_hour: float, on_unstated: Callable[[str], None] = lambda _: None
) -> Calibration:
    """Return the residents and thresholds for a background.

    Calibration silences no label. A link with a drone's label is refused, and `on_unstated` is told of one with an
    unstated label. Only stray misclassified bursts raise a label's threshold.
    """
    if not 1e-4 <= false_alerts_per_hour <= 1e3:
        raise InputError("--false-alerts", f"cannot be {false_alerts_per_hour:g}", "Give a number an hour, such as 0.1")
    default, residents = Calibration(), list[Resident]()
    peaks: defaultdict[str | None, list[float]] = defaultdict(list)
    for path, detections in background.scans:
        for track, own in _peaks(detections, _QUIET_S + background.revisit_s):
            if track.label and track.alerts_by_name and _is_link(track, max(own)):
                if track.kind is Kind.UNSTATED:
                    on_unstated(track.label)
                    continue
                cause = f"holds what looks like a drone link ({track.label}, from {track.first_s:.1f} s)"
                remedy = "Calibrate without it. If it is harmless, `enroll --harmless` it under a name of its own"
                raise InputError(path, cause, "Calibrate while that drone is off" if track.claims else remedy)
            lasting = not track.alerts_by_name and max(own) > _RESIDENT_SHARE * default.unknown_evidence
            if lasting and not any(is_resident(track, each) for each in residents) and len(residents) < MOST_RESIDENTS:
                residents.append(as_resident(track))
            if track.alerts_by_name or not any(is_resident(track, each) for each in residents):
                peaks[track.label if track.alerts_by_name else None] += own
    seconds = background.seconds()
    # Unknown emitters, and each label that occurs, share the rate. Mistakes about one label must not hide another.
    events = false_alerts_per_hour / len(peaks.keys() | {None}) * seconds / 3600
    needed = {label: _threshold(own, events) for label, own in peaks.items()}
    return Calibration(
        drone_evidence={label: level for label, level in needed.items() if label and level > DRONE_SCORE},
        unknown_evidence=max(needed.get(None, 0), default.unknown_evidence),
        residents=tuple(residents),
        background_s=seconds,
        false_alerts_per_hour=false_alerts_per_hour,
        bands_hz=_joined(background.bands_hz),
    )


def _joined(bands_hz: Iterable[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """Join the bands that overlap, so that a resident that hops across several lies within one."""
    joined: list[tuple[float, float]] = []
    for low_hz, high_hz in sorted(bands_hz):
        if joined and low_hz <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], high_hz)
        else:
            joined.append((low_hz, high_hz))
    return tuple(joined)


def _is_link(track: Track, score: float) -> bool:
    """Return whether a labelled track with this peak score is a real link, and not mistakes about other traffic."""
    shows_more_than_a_waveform = track.steady or track.continuous or (track.fit and track.fit.timing > 0)
    return track.confirmed and bool(
        track.claims or shows_more_than_a_waveform or (track.slots and score > _CLEARLY_A_DRONE)
    )


def _peaks(detections: Iterable[Detection], quiet_s: float) -> Iterator[tuple[Track, list[float]]]:
    """Yield each track as it ends, with its highest score in each stretch of `_STRETCH_S`."""
    tracker, found = ScoredTracker(), dict[int, dict[int, float]]()
    expired_s = 0.0
    for detection in detections:
        track = tracker.tracks[tracker.add(detection).track or 0]
        own, stretch = found.setdefault(track.number, {}), int(track.last_s / _STRETCH_S)
        own[stretch] = max(own.get(stretch, 0), tracker.score(track))
        if track.last_s < expired_s + _QUIET_S / 10:
            continue
        expired_s = track.last_s
        for ended in tracker.expire(lambda each: each.last_s < track.last_s - quiet_s):  # noqa: B023 (called at once)
            yield ended, list(found.pop(ended.number, {0: 0.0}).values())
    yield from ((track, list(found[number].values())) for number, track in tracker.tracks.items() if number in found)


def _threshold(peaks: Sequence[float], events: float) -> float:
    """Return the level that the fitted tail is expected to exceed `events` times; see the module's equation."""
    top = np.sort([0.0, *(each for each in peaks if each > 0)])[-_TAIL_PEAKS - 1 :]
    if len(top) < 2:
        return 0.0
    return float(top[0] + (top[1:] - top[0]).mean() * max(math.log((len(top) - 1) / events), 0))
