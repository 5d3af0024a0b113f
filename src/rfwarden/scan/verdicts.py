"""Verdicts on emitters: the one place where a track gets its label and its grade, and a burst its final label.

| A track is | If |
|---|---|
| A confirmed broadcast | It has a burst with an identity |
| A confirmed link | The log-likelihood ratio of `scan.evidence` has passed its threshold |
| A possible link | It is near that threshold, or has a clear burst of a distinctive waveform and nothing against it |
| Harmless | Its waveform is, in that network's bands, and it is no impostor |
| Unknown | None of these holds. It is confirmed once it lasts, by a fading count of its clear bursts |
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.dsp.features.downconversion import Subband
from rfwarden.identity import DRONE_ID
from rfwarden.model.calibration import DRONE_SCORE, Calibration, Resident
from rfwarden.model.recogniser import KnownClass
from rfwarden.scan.detection import Detection, Recognised, changed
from rfwarden.scan.evidence import THRESHOLD, Fit, PulseTrain, best_fit, has_size, is_known_by_period
from rfwarden.scan.footprints import CLICK, FAINTEST_DB, LONG_S
from rfwarden.scan.pri import are_commensurate
from rfwarden.scan.track import CLEARLY_PERIODIC, Track
from rfwarden.scan.tracking import Tracker
from rfwarden.scan.waveform_evidence import HEAVY_S, MATCH, is_faint, speaks_for

HOLD_S = 3.0
"""How long a burst may wait for its emitter's verdict, and a possible link for its confirmation."""
_MOST_HELD = 20_000  # bursts
_POSSIBLE, _NEARLY = 2.0, THRESHOLD - 1  # log ratios: for a distinctive waveform, and for any
_REFUTED = -8.0  # the waveform's log ratio at which a confirmed label is given up
_MOST_CANDIDATES = 3
_TESTED_EVERY_S, _RETESTED_EVERY_S = 0.1, 2.0  # an unconfirmed track, and a confirmed one
_STEADY_TIMING = 10.0  # a log ratio that stray mistakes do not reach

_TRAFFIC_MEMORY_S, _UNKNOWN_MEMORY_S = 3.0, 10.0
_CELL = 0.25  # in the logarithms of width and length
_LEAST_SHARE = 0.25  # of the bursts of its size; below that, a few mistakes among those could be the whole track
_UNKNOWN_PIECES_PER_S = 9.0  # reaches the default threshold in 1.4 s
_PERSISTENT_S = 1.0
_NARROWEST_RESIDENT, _WIDEST_RESIDENT = 0.4, 2.0  # of a continuous resident's width, which follows its load or sound
_UNSTEADY = 0.25  # the weight of an unknown track that keeps neither a PRI nor a channel


@dataclass(slots=True)
class _FadingCount:
    memory_s: float
    value: float = 0.0
    time_s: float = 0.0

    def at(self, time_s: float) -> float:
        return self.value * math.exp(-max(time_s - self.time_s, 0) / self.memory_s)

    def add(self, time_s: float, amount: float = 1.0) -> None:
        if time_s > self.time_s:
            self.value *= math.exp((self.time_s - time_s) / self.memory_s)
            self.time_s = time_s
        self.value += amount


@dataclass(slots=True)
class _Case:
    """What is kept on a track between its bursts."""

    every: _FadingCount = field(default_factory=lambda: _FadingCount(_TRAFFIC_MEMORY_S))
    clear: _FadingCount = field(default_factory=lambda: _FadingCount(_UNKNOWN_MEMORY_S))
    tested_s: float = -math.inf
    tested_bursts: int = 0
    tested_leader: str | None = None
    reported: tuple[str, bool, Fit | None] | None = None
    """The last label that alerts which its bursts were given, with the grade and the fit."""

    def count(self, detection: Detection, track: Track) -> None:
        burst = detection.burst
        self.every.add(burst.start_s)
        if track.cleared:
            return
        if track.continuous:
            self.clear.add(burst.end_s, (burst.snr_db > FAINTEST_DB) * burst.duration_s * _UNKNOWN_PIECES_PER_S)
            return
        # No model knows a slice of Wi-Fi, so a slice shows an emitter only by its PRI, or by a length that Wi-Fi lacks.
        is_stray_slice = detection.sliced and burst.duration_s <= LONG_S and not track.regular
        # The packets of an impostor's train touch each other, and its channel has already shown it to be an emitter.
        # A hopper under video has few whole packets, but what is left of the others still has its distinctive waveform.
        # So have the strips into which it cuts that video, which are no emitter, and do not hop.
        is_distinctive = detection.kind is Kind.DRONE and track.fit is not None and not track.fit.has_confusers
        may_touch = track.held_channels or (is_distinctive and track.hopping and not is_stray_slice)
        counts = not is_faint(detection) if may_touch else is_clear(detection) and not is_stray_slice
        self.clear.add(burst.start_s, max(burst.duration_s / HEAVY_S, 1) * counts)


class ScoredTracker(Tracker):
    """A tracker that also gives each track its verdict, and each burst the label that follows from it."""

    def __init__(self, calibration: Calibration | None = None) -> None:
        super().__init__()
        self.calibration = calibration or Calibration()
        """May be replaced at any time."""
        self._traffic: defaultdict[tuple[int, int], _FadingCount] = defaultdict(lambda: _FadingCount(_TRAFFIC_MEMORY_S))
        self._cases: dict[int, _Case] = {}
        self._held: deque[tuple[Detection, Subband | None, Track]] = deque()

    def settle(self, bursts: Iterable[Recognised]) -> Iterator[Recognised]:
        """Track a whole recording's bursts, and yield each in turn with its track's number and its final label.

        A track that has lost its label by the end takes back the last that its bursts were given, so that they agree,
        unless that would cost it its confirmation.
        """
        try:
            for found, subband in bursts:
                detection = self.add(found)
                track = self.tracks[detection.track or 0]
                if not self._held and track.cleared and detection.verdict.label == track.label:  # the commonest case
                    yield detection, subband
                    continue
                self.hold(detection, subband)
                yield from self.release(found.burst.start_s)
        except InputError:  # the bursts before a damaged sample still count
            yield from self.release(math.inf)
            raise
        yield from self.release(math.inf)
        for number, case in self._cases.items():
            track = self.tracks[number]
            if case.reported and not track.alerts_by_name and case.reported[1] >= track.confirmed:
                track.label, track.confirmed, track.fit = case.reported

    def hold(self, detection: Detection, subband: Subband | None = None) -> None:
        """Keep a detection that `add` has returned, until `release` can settle its label."""
        self._held.append((detection, subband, self.tracks[detection.track or 0]))

    def release(self, time_s: float) -> Iterator[Recognised]:
        """Yield the held bursts in turn with their final labels, up to one that must still wait at this time."""
        held = self._held
        while held:
            detection, subband, track = held[0]
            if detection.burst.end_s > time_s - HOLD_S and len(held) < _MOST_HELD and _must_wait(detection, track):
                return
            held.popleft()
            while track.joined_to:
                track = track.joined_to
                detection = changed(detection, track=track.number)
            detection = labelled(detection, track)
            if detection.verdict.label and track.alerts_by_name and (case := self._cases.get(track.number)):
                case.reported = detection.verdict.label, track.confirmed, track.fit
            yield detection, subband

    def expire(self, is_over: Callable[[Track], bool]) -> list[Track]:
        ended = super().expire(is_over)
        for track in ended:
            self._cases.pop(track.number, None)
        return ended

    def rename(self, track: Track, label: str | None, classes: Mapping[str, KnownClass]) -> None:
        """Give a track the user's label, so that the bursts which a changed model names so stay in it."""
        track.rename(label, classes)
        self._index()

    def score(self, track: Track) -> float:
        """Return the evidence that `calibrate` sets thresholds on, in bursts. It is zero for a harmless emitter."""
        if track.label and track.alerts_by_name:
            return max(track.waveform.of(track.label), 0) * self.discount(track) / MATCH
        return 0.0 if track.label else self._persistence(track)

    def _heard(self, detection: Detection, track: Track | None) -> None:
        burst = detection.burst
        self._traffic[_cell(burst.bandwidth_hz, burst.duration_s)].add(burst.start_s)
        if track is None:
            return
        if case := self._cases.get(track.number):
            case.count(detection, track)
        else:  # it may come with bursts, from the track that it was split from
            case = self._cases[track.number] = _Case()
            for each in track.recent:
                case.count(each, track)
        if track.claims:  # it needs no test, but a sweep follows DroneID by its fit
            if track.label == DRONE_ID and track.last_s > case.tested_s + _TESTED_EVERY_S:
                case.tested_s, track.fit = track.last_s, self._fit(track, DRONE_ID, PulseTrain(track.recent, False))
            return
        if track.confirmed and _is_refuted(track):
            _give(track, None, False)
        if track.cleared:
            track.label, track.confirmed, track.fit = track.match, False, None
        else:
            self._judge(track, case)

    def _judge(self, track: Track, case: _Case) -> None:
        """Test the track against the links that its waveform speaks for, if that is due, and see whether it lasts."""
        leader, waited_s = track.waveform.leader, track.last_s - case.tested_s
        if track.confirmed and track.label:
            is_due = waited_s > (_RETESTED_EVERY_S if leader in (None, track.label) else _TESTED_EVERY_S)
        else:
            has_grown = track.own_bursts - case.tested_bursts >= track.own_bursts // CLEARLY_PERIODIC
            is_due = has_grown or waited_s > _TESTED_EVERY_S
        if is_due or leader != case.tested_leader:
            case.tested_s, case.tested_bursts, case.tested_leader = track.last_s, track.own_bursts, leader
            self._test(track)
        if (
            track.confirmed
            or track.kind is Kind.HARMLESS
            or self._persistence(track) < self.calibration.unknown_evidence
        ):
            return
        if track.kind is Kind.UNSTATED:  # its name must not silence an emitter that would have alerted without it
            _give(track, track.label, True)
        elif not (track.label and track.last_s - track.first_s < HOLD_S) and not any(
            is_resident(track, each) for each in self.calibration.residents
        ):
            _give(track, None, True)

    def _test(self, track: Track) -> None:
        leader = track.waveform.leader
        labels = [each for each in track.waveform.candidates() if track.classes[each].kind is not Kind.HARMLESS]
        if leader and track.classes[leader].profile.confusers == {"none"}:  # a waveform of its own has no rivals
            labels = [leader] * (leader in labels)
        heard, fits = PulseTrain(track.recent, track.continuous), dict[str, Fit]()
        for label in sorted(labels, key=lambda each: each != leader)[:_MOST_CANDIDATES]:
            if fit := self._fit(track, label, heard):
                fits[label] = fit
                if fit.ratio >= THRESHOLD and label == leader:
                    break
        if all(fit.ratio < THRESHOLD for fit in fits.values()):
            fits |= _fits_by_period(track, heard)
        best = max(fits, key=lambda each: fits[each].ratio, default=None)
        if best and fits[best].ratio >= THRESHOLD:
            track.fit = fits[best]
            _give(track, best, True)
        elif not track.confirmed:
            track.fit = fits[best] if best else None
            if not (best and track.fit and _is_possible(track, best, track.fit)):
                best = track.match if track.match and not track.suspect else None
            _give(track, best, False)
        elif not track.label and track.match and not track.suspect:
            _give(track, track.match, False)

    def _fit(self, track: Track, label: str, heard: PulseTrain) -> Fit | None:
        """Return the label's best mode. Where the model errs often, a burst says less unless the timing is sure."""
        modes, waveform = track.classes[label].profile.modes, track.waveform.of(label) * self.discount(track)
        fit, needed = best_fit(modes, waveform, heard), self.calibration.drone_evidence.get(label, DRONE_SCORE)
        # Calibration accepts no steady link as background, so it must not hide one.
        if not fit or needed <= DRONE_SCORE or track.steady or fit.timing > _STEADY_TIMING:
            return fit
        return best_fit(modes, waveform * DRONE_SCORE / needed, heard)

    def _persistence(self, track: Track) -> float:
        """Return a fading count of the track's clear bursts, which is less if they show no pattern."""
        case = self._cases.get(track.number)
        if not case or track.last_s - track.first_s < _PERSISTENT_S or not case.clear.value:
            return 0.0
        fixed = not track.hopping and track.bandwidth_hz * track.duration_s > CLICK
        return case.clear.at(track.last_s) * self.discount(track) * (1 if fixed or track.regular else _UNSTEADY)

    def discount(self, track: Track) -> float:
        """Return a factor under one for a track with no PRI that is a small share of the traffic of its size."""
        if track.continuous or track.regular or track.number not in self._cases:
            return 1.0
        row, column = _cell(track.bandwidth_hz, track.duration_s)
        cells = ((row + up, column + right) for up in (-1, 0, 1) for right in (-1, 0, 1))
        traffic = sum(self._traffic[cell].at(track.last_s) for cell in cells if cell in self._traffic)
        return min(self._cases[track.number].every.at(track.last_s) / max(traffic, 1e-9) / _LEAST_SHARE, 1) ** 2


def _fits_by_period(track: Track, heard: PulseTrain) -> dict[str, Fit]:
    """Return the links that a steady hopper is by its other traits, if it is too faint for its waveform to count."""
    fits = {}
    if track.snr_db < FAINTEST_DB and (period_s := track.period_s) and track.steady:
        for label, known in (track.recent[-1].classes or {}).items():
            modes = [mode for mode in known.profile.modes if is_known_by_period(mode, period_s)]
            if known.kind is not Kind.HARMLESS and (fit := best_fit(modes, None, heard)) and fit.ratio >= THRESHOLD:
                fits[label], track.classes[label] = fit, known
    return fits


def _is_refuted(track: Track) -> bool:
    """Return whether a confirmed label no longer holds: the site has marked it harmless, or clear bursts lack it."""
    if not track.label:
        return False
    return track.kind is Kind.HARMLESS or (track.snr_db >= FAINTEST_DB and track.waveform.of(track.label) < _REFUTED)


def _give(track: Track, label: str | None, confirmed: bool) -> None:
    track.label, track.confirmed = label, confirmed
    track.rematch()


def _is_possible(track: Track, label: str, fit: Fit) -> bool:
    """Return whether an unconfirmed track may be listed under the label."""
    if track.classes[label].kind is not Kind.DRONE:
        return label == track.match and fit.ratio > 0
    if fit.ratio >= _NEARLY:
        return True
    if fit.has_confusers or min(fit.ratio, track.waveform.by_name(label)) < _POSSIBLE:
        return False
    named = (each for each in track.recent if each.verdict.label == label and _can_be_judged(each, fit))
    # A collision may look like any packet.
    return any(fit.mode.confusers == "none" or not each.partial for each in named)


def _can_be_judged(detection: Detection, fit: Fit | None) -> bool:
    """Return whether a burst is strong enough, and is whole: away from the edges, or of the mode's size."""
    if is_faint(detection) or not detection.cut:
        return not is_faint(detection)
    burst = detection.burst
    length_s, width_hz, snr_db = np.array([[burst.duration_s], [burst.bandwidth_hz], [burst.snr_db]])
    return bool(fit and fit.mode.duration_s and has_size(fit.mode, length_s, width_hz, snr_db, detection.frame_s)[0])


def _must_wait(detection: Detection, track: Track) -> bool:
    """Return whether the burst's label depends on a verdict that is still open."""
    label = detection.verdict.label
    if track.claims:  # its serial may join it to another track
        return track.claims.awaits_serial and not track.joined_to and detection.burst.start_s < track.first_s + HOLD_S
    if track.confirmed:
        return False
    if label:
        return label != track.label or track.drone or not (track.cleared or track.suspect)
    return track.suspect or (any(ratio > 0 for ratio in detection.verdict.evidence.values()) and not track.cleared)


def labelled(detection: Detection, track: Track) -> Detection:
    """Return a burst of the track with the track's label, or with none.

    It keeps the label if its own waveform or its identity has it. A confirmed drone link also lends it to its other
    whole, clear bursts. A window of the whole band is no burst, and keeps its own verdict.
    """
    verdict, label = detection.verdict, track.label
    if label != verdict.label and not detection.identity:
        if detection.features is not None and not detection.features.size:
            return detection
        is_whole = not detection.partial or speaks_for(detection, label)
        lends = track.confirmed and track.drone and is_whole and _can_be_judged(detection, track.fit)
        frequency_hz = detection.absolute_hz
        if not (label and lends and (frequency_hz is None or track.classes[label].profile.covers(frequency_hz))):
            label = None
        if label != verdict.label:
            detection = changed(detection, verdict=replace(verdict, label=label), kind=track.kind if label else None)
    return changed(detection, confirmed=True) if track.confirmed else detection


def is_clear(detection: Detection) -> bool:
    """Return whether a burst is whole and strong enough to say something of its emitter. A long one touches others."""
    burst = detection.burst
    return (not detection.partial or burst.duration_s > LONG_S) and burst.snr_db > FAINTEST_DB


def as_resident(track: Track) -> Resident:
    """Return the resident that stands for the track. One that never pauses has a period as long as its bursts."""
    period_s = track.duration_s if track.continuous and track.duration_s >= _PERSISTENT_S else track.period_s
    return Resident(
        bandwidth_hz=track.bandwidth_hz, duration_s=track.duration_s, channels_hz=track.channels_hz, period_s=period_s
    )


def is_resident(track: Track, resident: Resident) -> bool:
    """Return whether the track has a resident's PRI, size and channels."""
    never_pauses = resident.duration_s > LONG_S and math.isclose(
        resident.period_s or 0, resident.duration_s, rel_tol=0.1
    )
    if track.continuous:
        return (
            (never_pauses or track.duration_s < 2 * resident.duration_s)
            and _NARROWEST_RESIDENT < track.bandwidth_hz / resident.bandwidth_hz < _WIDEST_RESIDENT
            and any(abs(track.channels_hz[0] - each) < resident.bandwidth_hz / 2 for each in resident.channels_hz)
        )
    if track.period_s and resident.period_s:
        same_pri = are_commensurate(track.period_s, resident.period_s, 0.02)
    else:
        same_pri = bool(resident.period_s) or not track.steady
    return (
        same_pri
        and abs(math.log(track.bandwidth_hz / resident.bandwidth_hz, 1.5)) < 1
        and abs(math.log2(track.duration_s / resident.duration_s)) < 1
        and track.share_on(resident.channels_hz) > 0.5
    )


def _cell(bandwidth_hz: float, duration_s: float) -> tuple[int, int]:
    return round(math.log(bandwidth_hz) / _CELL), round(math.log(duration_s) / _CELL)
