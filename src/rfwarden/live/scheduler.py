"""The schedule of a sweep: a round-robin survey of the plan's tunings, and follow-up visits to what it finds.

This is the search-and-confirm of a scanning receiver. A token bucket shares out the time: each second of the survey
earns one second of follow-up, up to a store of C. So with a pass of P, and a longest follow-up of F, no tuning waits
for longer than

    2 P + C + F

The sensor's thread finds the `Lead`s among its tracks, and the radio's thread asks the `Scheduler` for each dwell.
"""

import math
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise

from rfwarden.core.labels import Kind
from rfwarden.core.text import format_hertz, format_hertz_range
from rfwarden.live.sources.radio import Dwell
from rfwarden.live.sources.source import POLL_S
from rfwarden.live.sweep_plan import SHORTEST_DWELL_S, WIDEST_SHARE, SweepPlan
from rfwarden.model.calibration import Resident
from rfwarden.model.profiles import Range
from rfwarden.scan.detection import Detection
from rfwarden.scan.evidence import PulseTrain, is_beacon
from rfwarden.scan.footprints import CLICK, FAINTEST_DB, side_cut
from rfwarden.scan.track import Track
from rfwarden.scan.verdicts import is_clear, is_resident

DECISION_S = 0.15
"""The usual time from a dwell's end until its bursts are tracked: the strides in the engine, and the sample queue."""
_STORE_S, _RESERVE_S = 1.0, 0.3  # the reserve is kept for a named candidate and for a beacon's windows
_UNNAMED_COST = 2.0  # so that a crowd of unknown bursts gets a third of the time at most
_VISIT_S, _LONGEST_VISIT_S = 0.15, 0.5
_ALERT_REVISIT_S = 1.0
_USUAL_GAPS, _LONGEST_WAIT_S = 4, 1.5  # of silence on its frequency, after which a candidate is left to the survey
_ENOUGH_S, _REST_S = 3.0, 30.0  # of listening to a candidate that stays unconfirmed, and of leaving it alone then
_BEACON_TURNS, _BEACON_GUARD_S = 7, 0.005  # one that hops may be back on a channel only after six periods
_WIDE = 0.2  # of the rate: a wider signal may be whole in no tuning of the plan
_GRID = 1 / 40  # of the rate, between re-centred tunings, so that they recur and keep their floors
_FEWEST_DOUBTFUL = 3  # bursts that are cut or faint, for a visit
_LATEST = 12  # bursts, which say where to tune


class Grade(Enum):
    NAMED = "a candidate with the waveform of a link that alerts"
    UNNAMED = "any other candidate"
    ALERT = "an open alert"


@dataclass(frozen=True)
class Lead:
    """An emitter that is worth more visits than the survey gives it."""

    track: int
    grade: Grade
    center_frequency_hz: float
    heard_s: float
    """When its last burst ended."""
    gap_s: float = 0.0
    """The usual time between its bursts at that tuning, or zero if that is not known."""
    beacon_s: Range | None = None
    """The range of its period, if it is a beacon."""


def find_leads(
    tracks: Iterable[Track], announced: Collection[int], residents: Iterable[Resident], plan: SweepPlan, radio: int
) -> list[Lead]:
    """Return a lead for each open alert and each candidate that the radio of this number has heard."""
    leads = []
    for track in tracks:
        is_open = track.number in announced
        if not is_open and (track.cleared or track.confirmed or any(is_resident(track, each) for each in residents)):
            continue
        own = [each for each in track.recent if each.reception and each.reception.radio == radio]
        if not own or not (is_open or track.suspect or _may_matter(track, own, plan.radio.sample_rate_hz)):
            continue
        grade = Grade.ALERT if is_open else Grade.NAMED if track.suspect else Grade.UNNAMED
        gap_s, beacon_s = 0.0, None
        if track.suspect and track.fit and not track.continuous:
            mode = track.fit.mode
            if not is_beacon(mode):
                gap_s = mode.hop_interval_s / PulseTrain(own).share_in_view(mode)
            elif len(own) < 3 or own[-1].burst.start_s - own[-3].burst.start_s > mode.periods_s[0][0]:
                gap_s, beacon_s = mode.hop_interval_s, mode.periods_s[0]  # or else it sends too often to be one
        leads.append(
            Lead(track.number, grade, _best_centre_hz(own, track.match, plan), own[-1].burst.end_s, gap_s, beacon_s)
        )
    return leads


def _may_matter(track: Track, own: list[Detection], rate_hz: float) -> bool:
    """Say whether more listening could confirm a track that has no link's waveform yet."""
    last = own[-1]
    is_strong = last.burst.snr_db > FAINTEST_DB and last.burst.bandwidth_hz * last.burst.duration_s > CLICK
    if track.continuous:
        return is_strong
    if side_cut(last):  # most such bursts are the edge of a Wi-Fi frame
        return is_strong and len(own) >= _FEWEST_DOUBTFUL and last.burst.bandwidth_hz > _WIDE * rate_hz / 2
    is_likely = any(track.classes[label].kind is not Kind.HARMLESS for label in track.waveform.candidates())
    return (is_strong and is_clear(last) and not last.cut) or (
        is_likely and (is_strong or len(own) >= _FEWEST_DOUBTFUL)
    )


def _best_centre_hz(own: list[Detection], label: str | None, plan: SweepPlan) -> float:
    """Return the tuning that last heard the emitter whole, or one that is centred on what was heard of it."""
    radio, rate_hz = plan.radio, plan.radio.sample_rate_hz
    # A named track also gathers stray bursts that keep its time, from anywhere.
    latest = ([each for each in own if each.verdict.label == label] or own)[-_LATEST:]
    widest_hz = max(each.burst.bandwidth_hz for each in latest)
    if widest_hz < _WIDE * rate_hz:
        best = next((each for each in reversed(latest) if not side_cut(each)), latest[-1])
    else:
        best = next(each for each in reversed(latest) if each.burst.bandwidth_hz > 0.9 * widest_hz)
    width_hz, side = best.burst.bandwidth_hz, side_cut(best)
    tuned_hz = float(round(best.place_hz - best.burst.offset_hz))
    if not side and abs(best.burst.offset_hz) <= max(radio.usable_share * rate_hz - width_hz, 2 * _GRID * rate_hz) / 2:
        return tuned_hz
    # Of a signal that was cut only the inner edge is known, and it may be twice as wide as it seemed.
    wanted_hz = best.place_hz + side * (min(max(width_hz, _WIDE * rate_hz), WIDEST_SHARE * rate_hz / 2) - width_hz / 2)
    wanted_hz = round(wanted_hz / (_GRID * rate_hz)) * _GRID * rate_hz
    is_planned = any(low_hz <= wanted_hz <= high_hz for low_hz, high_hz in plan.passbands_hz)
    return float(round(wanted_hz)) if is_planned and radio.reaches(wanted_hz) else tuned_hz


@dataclass
class _Attention:
    """The follow-up visits that one track has had."""

    visits: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=32))
    spent_s: float = 0.0
    rests_until_s: float = -math.inf

    @property
    def last_s(self) -> float:
        return self.visits[-1][1] if self.visits else -math.inf

    def between(self, from_s: float, to_s: float) -> float:
        """Return how long the visits lasted between two times."""
        return sum(max(min(end_s, to_s) - max(start_s, from_s), 0) for start_s, end_s in self.visits)


class Scheduler:
    """Chooses a sweeping radio's dwells. Times are the sensor's.

    A source that is read faster than real time waits for its leads, and gets each `DECISION_S` late, as a radio does.
    So its schedule does not depend on the machine.
    """

    def __init__(self, plan: SweepPlan) -> None:
        self.plan, self._settling_s = plan, plan.radio.settling_s
        self._survey = plan.survey()
        self._next = next(self._survey)
        self._credit_s = _STORE_S
        self._attention: dict[int, _Attention] = {}
        self._changed = threading.Condition()
        self._in_step = plan.radio.pace == "reader"
        self._reports: deque[tuple[float, list[Lead]]] = deque([(0.0, [])], None if self._in_step else 1)
        self._dwell_ends_s: deque[float] = deque()

    @property
    def longest_revisit_s(self) -> float:
        """The longest time from one visit of a tuning to the next."""
        # A tuning's turn at the beacon's dwell, and the visit after it, may lie on either side of two others' turns.
        beacon_s = max(each.beacon_s for each in self.plan.tunings)
        return 2 * (self.plan.pass_s + beacon_s) + _STORE_S + _LONGEST_VISIT_S + self._settling_s

    def describe(self, follows: bool = True) -> Iterator[str]:
        """Yield a sentence for each band, and one for each gap in it. Without `follows`, only the survey runs."""
        plan = self.plan
        for band in plan.bands:
            own = [each for each in plan.tunings if each.band == band or not plan.is_swept]
            heard_hz = [each for each in plan.passbands_hz if each[0] < band.high_hz and band.low_hz < each[1]]
            if not (own and heard_hz):
                yield f"{band.name} is out of the radio's range, and is not watched."
                continue
            low_hz, high_hz = min(heard_hz)[0], max(heard_hz)[1]
            limits = f" from {format_hertz(low_hz, 4)}" * (low_hz > band.low_hz + plan.dither_hz + 1e3)
            limits += f" up to {format_hertz(high_hz, 4)}" * (high_hz < band.high_hz - plan.dither_hz - 1e3)
            name = f"{band.name}, which the radio reaches only{limits}" if limits else band.name
            if plan.is_swept:
                stops = f"{len(own)} tuning{'s' * (len(own) > 1)} of {1e3 * own[0].dwell_s:.0f} ms"
                longest = f", and at least every {self.longest_revisit_s:.1f} s while emitters are followed" * follows
                yield f"{name}: {stops}, revisited every {plan.pass_s:.1f} s{longest}."
            else:
                yield f"{name}: watched all the time, from {format_hertz(own[0].center_frequency_hz)}."
            for (_, from_hz), (to_hz, _) in pairwise(sorted(heard_hz)):
                if from_hz < to_hz:
                    gap = format_hertz_range(from_hz, to_hz, 5)
                    yield f"{band.name} is not watched from {gap}, where the radio cannot be tuned."

    def report(self, known_s: float, leads: list[Lead]) -> None:
        """Take the leads from all that was heard up to `known_s`, the end of a dwell. Any thread may call this."""
        with self._changed:
            self._reports.append((known_s, leads))
            self._changed.notify_all()

    def next_dwell(self, now_s: float, stop: threading.Event) -> Dwell:
        """Return the dwell that begins now."""
        known_s, leads = self._leads(now_s, stop)
        self._attention = {each.track: self._attention.get(each.track) or _Attention() for each in leads}
        start_s = now_s + self._settling_s
        windows = [(window, each) for each in leads if (window := self._window(each, start_s))]
        (opens_s, closes_s), beacon = min(windows, key=lambda each: each[0], default=((math.inf, math.inf), None))
        free_s = opens_s - start_s - self._settling_s
        if beacon and free_s < SHORTEST_DWELL_S:
            if self._credit_s > 0:
                return self._follow(beacon, start_s, max(closes_s - start_s, SHORTEST_DWELL_S))
            free_s = math.inf
        due = [each for each in leads if self._is_due(each, known_s, start_s)]
        if lead := min(due, key=self._turn, default=None):
            shortest_s = _VISIT_S
            if lead.grade is Grade.ALERT:
                shortest_s = _LONGEST_VISIT_S if self._is_missed(lead, known_s) else SHORTEST_DWELL_S
            return self._follow(lead, start_s, min(max(lead.gap_s, shortest_s, self._settling_s), free_s))
        centre_hz, wanted_s = self._next.center_frequency_hz, self._next.duration_s
        dwell_s = min(wanted_s, free_s)
        self._next = (
            Dwell(centre_hz, wanted_s - dwell_s) if wanted_s - dwell_s >= SHORTEST_DWELL_S else next(self._survey)
        )
        self._credit_s = min(self._credit_s + dwell_s + self._settling_s * (dwell_s == wanted_s), _STORE_S)
        return Dwell(centre_hz, dwell_s)

    def _leads(self, now_s: float, stop: threading.Event) -> tuple[float, list[Lead]]:
        with self._changed:
            if self._in_step:
                self._dwell_ends_s.append(now_s)
                while self._dwell_ends_s[0] <= now_s - DECISION_S:
                    end_s = self._dwell_ends_s.popleft()
                    while self._reports[-1][0] < end_s and not stop.is_set():
                        self._changed.wait(POLL_S)
                    while self._reports[0][0] < end_s and len(self._reports) > 1:
                        self._reports.popleft()
            return self._reports[0]

    def _window(self, lead: Lead, start_s: float) -> tuple[float, float] | None:
        """Return the next span in which a beacon may send again, if it was heard a few periods ago at most."""
        if not lead.beacon_s or (lead.grade is not Grade.ALERT and start_s < self._attention[lead.track].rests_until_s):
            return None
        shortest_s, longest_s = lead.beacon_s
        for turn in range(1, _BEACON_TURNS + 1):
            if start_s + _BEACON_GUARD_S < (closes_s := lead.heard_s + turn * longest_s + _BEACON_GUARD_S):
                return lead.heard_s + turn * shortest_s - _BEACON_GUARD_S, closes_s
        return None

    def _is_due(self, lead: Lead, known_s: float, start_s: float) -> bool:
        attention = self._attention[lead.track]
        if self._credit_s <= (0 if lead.grade is Grade.NAMED else _RESERVE_S) or self._window(lead, start_s):
            return False
        if lead.grade is Grade.ALERT:
            return self._is_missed(lead, known_s) or start_s > max(attention.last_s, lead.heard_s) + _ALERT_REVISIT_S
        # A visit whose bursts are still in the engine may have settled the matter.
        pending_s, patience_s = attention.between(known_s, math.inf), min(_USUAL_GAPS * lead.gap_s, _LONGEST_WAIT_S)
        if (
            lead.beacon_s
            or start_s < attention.rests_until_s
            or pending_s > 1.5 * _VISIT_S * (lead.grade is Grade.NAMED)
        ):
            return False
        return attention.between(lead.heard_s, known_s) < max(patience_s, _VISIT_S / 2)

    def _is_missed(self, lead: Lead, known_s: float) -> bool:
        """Say whether an alert's emitter was listened for in vain. It may have left, which only listening can show."""
        return self._attention[lead.track].between(lead.heard_s, known_s) > max(2 * lead.gap_s, SHORTEST_DWELL_S / 2)

    def _turn(self, lead: Lead) -> tuple[bool, float]:
        return lead.grade is not Grade.NAMED, self._attention[lead.track].last_s

    def _follow(self, lead: Lead, start_s: float, dwell_s: float) -> Dwell:
        attention, dwell_s = self._attention[lead.track], min(dwell_s, _LONGEST_VISIT_S)
        attention.visits.append((start_s, start_s + dwell_s))
        attention.spent_s += dwell_s
        if attention.spent_s > _ENOUGH_S * (2 if lead.beacon_s else 1):
            attention.spent_s, attention.rests_until_s = 0.0, start_s + _REST_S
        self._credit_s -= (dwell_s + self._settling_s) * (_UNNAMED_COST if lead.grade is Grade.UNNAMED else 1)
        return Dwell(lead.center_frequency_hz, dwell_s)
