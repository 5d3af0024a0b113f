"""A track: what is known of one emitter. It keeps weighted means and fading sums, so its memory is constant."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.model.profiles import SUB_GHZ_HZ
from rfwarden.model.recogniser import KnownClass
from rfwarden.scan import footprints
from rfwarden.scan.claims import Claims
from rfwarden.scan.detection import Detection, changed
from rfwarden.scan.evidence import Fit
from rfwarden.scan.fields import TrackView
from rfwarden.scan.footprints import FIELDS_S, LONG_S, Footprint
from rfwarden.scan.hop_set import MOST_CHANNELS, HopSet
from rfwarden.scan.link_traits import Direction, direction_of, link_traits
from rfwarden.scan.pri import PriSlot, find_slots, slots_at, timing_tolerance_s
from rfwarden.scan.waveform_evidence import WaveformEvidence, is_faint

RECENT = 128
_SMALLEST_STEP = 0.03  # of the running means
_RUN_PIECES, _RUN_S = 4, 0.8  # pieces in a row, or the time of two or more, that show another signal in a band
_SPAN_STEP = 0.05  # for each piece
NEARLY_KNOWN = 1.5
"""The novelty up to which a burst may be a poor specimen of its nearest class."""
_SETTLED = 24  # bursts
_DRIFT = 1e-4  # of a period, by which a slot may be off
CLEARLY_PERIODIC = 12  # bursts; stray mistakes keep a PRI by chance for about half as many
_NARROWEST_VIDEO_HZ = 1e6
_LATEST = 16  # bursts, which show whether a track is an uplink or a downlink
_STRAY_SHARE = 0.25  # of a track's bursts may be another's
_AWAY_S = 10.0  # for which a signal is taken to go on while a sweep listens elsewhere
_WIDEST_BAND = 0.2  # of its frequency
_OTHER_LENGTH = math.log(2.8)  # two packets that the detector merges are within it


class Track:
    """The bursts that are taken to come from one emitter, and their running statistics."""

    def __init__(self, number: int, first: Detection) -> None:
        self.number = number
        """Zero while it is tentative."""
        self.split_from: int | None = None
        """The track that it turned out to be distinct from."""
        self.split_s = -math.inf
        """When it last took part in a split."""
        self.bursts, self.energy = 0, 0.0
        self.own_bursts = 0
        """Those that describe the emitter, and so no fragments."""
        self.first_s, self.last_s = first.burst.start_s, first.burst.end_s
        self.first_hz = first.place_hz
        self.strongest, self._rank = first, (False, 0.0)
        """The burst with the most energy, and no collision if it has any other."""
        self.recent: deque[Detection] = deque(maxlen=RECENT)
        self.waveform = WaveformEvidence()
        self.classes: dict[str, KnownClass] = {}
        """The labels that its bursts have spoken for."""
        self.match: str | None = None
        """The label whose bursts it gathers: its confirmed one, or else the one that its waveform has."""
        self.cleared = False
        """Whether that is a harmless one which no link shares, so that it needs no test."""
        self.impostor = False
        """Whether it has a harmless network's waveform, and sends as that never does."""
        self.held_channels: dict[int, float] = {}
        """Of an impostor that is known by its channels, when it was last heard on each. See `scan.impostors`."""
        self.label: str | None = None
        """The verdict, which `scan.verdicts` sets."""
        self.fit: Fit | None = None
        """The last test of it against a link: that of its label, or else the likeliest."""
        self.bandwidth_hz, self.duration_s = first.burst.bandwidth_hz, first.burst.duration_s
        self.snr_db, self.novelty, self.power_dbfs = first.burst.snr_db, first.verdict.novelty, first.power_dbfs
        """These five are running means, but a continuous signal's duration is its longest time without a pause."""
        self.features = first.features
        self.slots: list[PriSlot] = []
        self.reviewed_s = math.inf
        self.confirmed = False
        """Whether the evidence for its verdict has been enough for an alert."""
        self.pieces: dict[int, Footprint] = {}
        """Of a continuous signal, the last piece at each tuning."""
        self.displaced = False
        """Whether another continuous signal has taken its band since its last piece."""
        self.claims: Claims | None = None
        """What it broadcasts, if `scan.broadcasters` has given it a burst with an identity."""
        self.joined_to: Track | None = None
        """The track that has taken its place, as both had one serial."""
        self._keyed_s, self._frame_s = self.first_s, first.frame_s
        self._span_hz = math.inf, -math.inf  # the band that its recent pieces cover together
        self._nearest = Counter({first.verdict.nearest: 0})
        self._hops = HopSet()

    @property
    def kind(self) -> Kind | None:
        return self.classes[self.label].kind if self.label else None

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE

    @property
    def alerts_by_name(self) -> bool:
        """Whether its verdict is a label that alerts: a drone's, or an unstated one."""
        return self.label is not None and self.classes[self.label].kind is not Kind.HARMLESS

    @property
    def suspect(self) -> bool:
        """Whether its waveform is that of such a label."""
        return self.match is not None and self.classes[self.match].kind is not Kind.HARMLESS

    @property
    def firm(self) -> bool:
        """Whether so many bursts have had its label that a few mistakes cannot have made it."""
        return self.label is not None and self.waveform.is_firm(self.label)

    @property
    def nearest(self) -> str:
        return self.label or self.match or self._nearest.most_common(1)[0][0]

    @property
    def keeps_a_channel(self) -> bool:
        """Whether it is taken for a link that sends packets and does not hop."""
        return bool(self.suspect and self.fit and self.fit.mode.channels == 1 and self.fit.mode.duration_s)

    @property
    def link_slots(self) -> int | None:
        """How many packets its likeliest link sends in each period, if it has that link's period."""
        if not (self.fit and self.fit.timing > 0 and (period_s := self.period_s)):
            return None
        mode = self.fit.mode
        return mode.packets if any(0.99 * low < period_s < 1.01 * high for low, high in mode.periods_s) else None

    @property
    def continuous(self) -> bool:
        return bool(self.pieces)

    @property
    def period_s(self) -> float | None:
        return self.slots[0].period_s if self.slots else None

    @property
    def regular(self) -> bool:
        """Whether its bursts keep a PRI and fill a fair part of it. Mistakes among Bluetooth's fill little."""
        if not self.period_s or self.on_slots < 5:
            return False
        span_s = self.recent[-1].burst.start_s - self.recent[0].burst.start_s
        return len(self.recent) > 0.1 * span_s / self.period_s

    @property
    def steady(self) -> bool:
        """Whether it has kept a PRI, or has been on without a pause, for too long for that to be chance."""
        if self.pieces:
            return self.own_bursts >= CLEARLY_PERIODIC
        return self.on_slots >= CLEARLY_PERIODIC and self.regular

    @property
    def on_slots(self) -> int:
        """How many bursts lay on its slots at the last review."""
        return sum(len(each.members) for each in self.slots)

    @property
    def channels_hz(self) -> tuple[float, ...]:
        """The hop set. Channels that only a stray burst or two made are left out."""
        return self._hops.channels_hz

    @property
    def hopping(self) -> bool:
        """Whether it uses three channels or more."""
        return len(self.channels_hz) > 2

    @property
    def tolerance_s(self) -> float:
        """How far a burst's start may lie from its slot."""
        return timing_tolerance_s(self.duration_s, self._frame_s)

    def view(self) -> TrackView:
        fit = self.fit if self.alerts_by_name else None
        return TrackView(
            self.number,
            self.label,
            self.nearest,
            self.drone,
            self.first_s,
            self.last_s,
            self.bursts,
            self.channels_hz,
            self.bandwidth_hz,
            self.period_s,
            self.snr_db,
            self.novelty,
            self.kind,
            self.power_dbfs,
            self.continuous,
            self.confirmed,
            self.classes[self.label].profile.description or None if self.label else None,
            fit.mode.name or None if fit else None,
            round(fit.ratio, 2) if fit and not self.claims else None,
            identity=self.claims.identity if self.claims else None,
            concern=self.claims.concern if self.claims else None,
        )

    def count(self, detection: Detection) -> float:
        """Count a burst or a fragment, and return its energy."""
        burst = detection.burst
        energy, end_s = burst.energy, burst.start_s + burst.duration_s
        self.bursts += 1
        self.energy += energy
        if burst.start_s < self.first_s:
            self.first_s = burst.start_s
        if end_s > self.last_s:
            self.last_s = end_s
        return energy

    def add(self, detection: Detection) -> None:
        """Take a burst of its own."""
        burst = detection.burst
        if step := self._take(detection, detection.partial and not detection.verdict.label):
            self.bandwidth_hz *= (burst.bandwidth_hz / self.bandwidth_hz) ** step
            self.duration_s *= (burst.duration_s / self.duration_s) ** step
            self._hops.add(detection.place_hz, self.bandwidth_hz)

    def add_piece(self, detection: Detection, piece: Footprint) -> None:
        """Take a piece of its continuous signal. What it had before the first such piece no longer describes it."""
        if not self.pieces:
            self.own_bursts, self.slots, self.waveform, self._nearest = 0, [], WaveformEvidence(), Counter()
            self.recent.clear()
            self._rank = False, 0.0
            self._hops, self.duration_s = HopSet(piece.centre_hz), 0.0
        if piece.start_s > self.last_s + LONG_S:
            self._keyed_s = piece.start_s
        self.displaced = False
        self._keep(piece)
        step = self._take(detection, collided=False)
        self.bandwidth_hz += step * (piece.width_hz - self.bandwidth_hz)
        self._hops.centres_hz[0] += step * (piece.centre_hz - self._hops.centres_hz[0])
        self.duration_s = max(self.duration_s, piece.end_s - self._keyed_s)
        self.widen(piece, _SPAN_STEP)

    def has_slice(self, detection: Detection, piece: Footprint) -> bool:
        """Return whether a piece is only the edge of its continuous signal, of which another tuning heard more."""
        if self.displaced or self.pieces.keys() == {piece.tuning_hz} or not (side := footprints.side_cut(detection)):
            return False
        others = [each for each in self.recent if Footprint.of(each).tuning_hz != piece.tuning_hz][-_RUN_PIECES:]
        return any(footprints.is_slice(piece, side, Footprint.of(each)) for each in others)

    def add_slice(self, detection: Detection, piece: Footprint) -> None:
        """Count a slice of its continuous signal, which shows that it is on, but neither its band nor its waveform."""
        self.count(detection)
        self._keep(piece)

    def _keep(self, piece: Footprint) -> None:
        self.pieces.pop(piece.tuning_hz, None)
        self.pieces[piece.tuning_hz] = piece
        if len(self.pieces) > MOST_CHANNELS:
            del self.pieces[next(iter(self.pieces))]

    def dissent_before(self, detection: Detection) -> list[Detection]:
        """Return its last pieces, if with this one they make a run of a verdict that is not its own."""
        label = detection.verdict.label
        if label == self.match:
            return []
        run = list(takewhile(lambda each: each.verdict.label == label, reversed(self.recent)))[::-1]
        is_long = len(run) + 1 >= _RUN_PIECES or sum(each.burst.duration_s for each in (*run, detection)) >= _RUN_S
        return run if is_long and 2 * len(run) < len(self.recent) else []  # a younger track is soon renamed

    def widen(self, box: Footprint, step: float = 0.0) -> None:
        """Let the span of its continuous signal take in this band, and shrink towards it by `step`."""
        low_hz, high_hz = box.centre_hz - box.width_hz / 2, box.centre_hz + box.width_hz / 2
        lowest_hz, highest_hz = min(self._span_hz[0], low_hz), max(self._span_hz[1], high_hz)
        self._span_hz = lowest_hz + step * (low_hz - lowest_hz), highest_hz + step * (high_hz - highest_hz)

    def is_on(self, time_s: float) -> bool:
        """Return whether its continuous signal has lasted until this time."""
        return time_s < next(reversed(self.pieces.values())).end_s + LONG_S

    def holds(self, box: Footprint) -> bool:
        """Return whether a burst may be a fragment of its continuous signal."""
        piece = self.pieces.get(box.tuning_hz)
        return piece is not None and footprints.is_fragment_of_continuous(box, piece, self._span_hz)

    def has_sideband(self, box: Footprint) -> bool:
        """Return whether a box is a sideband of its signal. A tuning may hear those, and not the core."""
        if self.displaced or not (reach_hz := link_traits(self.match).sideband_reach_hz):
            return False
        core = Footprint.of(self.recent[-1])
        is_on = box.start_s < core.end_s + (LONG_S if box.tuning_hz == core.tuning_hz else _AWAY_S)
        return is_on and footprints.is_sideband(box, core, reach_hz)

    def lacks_core(self, detection: Detection, piece: Footprint) -> bool:
        """Return whether it has heard only a sideband of this piece's signal, from another tuning."""
        last, reach_hz = Footprint.of(self.recent[-1]), link_traits(self.match).sideband_reach_hz
        is_elsewhere = self.match == detection.verdict.label and last.tuning_hz != piece.tuning_hz
        return is_elsewhere and footprints.is_sideband(last, piece, reach_hz)

    def shows_picture_of(self, other: "Track") -> bool:
        """Return whether its bursts come with each field of the other's video or in its sidebands, and no faster."""
        if other.bandwidth_hz < _NARROWEST_VIDEO_HZ or (self.steady and (self.period_s or 0) < 0.9 * min(FIELDS_S)):
            return False
        sidebands = sum(other.has_sideband(Footprint.of(each)) for each in self.recent)
        return sidebands > len(self.recent) / 2 or footprints.follow_a_picture(self.recent)

    def shares_band(self, detection: Detection) -> bool:
        """Return whether a burst lies in the band where it was last heard. A sweep hears several."""
        own_hz, last_hz = detection.absolute_hz, self.recent[-1].absolute_hz
        return own_hz is None or last_hz is None or abs(own_hz - last_hz) < _WIDEST_BAND * max(own_hz, last_hz)

    def may_reach(self, detection: Detection) -> bool:
        """Return whether its link could send such a burst. Some move between 2.4 and 5 GHz, but none to sub-GHz."""
        lowest_hz = min(detection.absolute_hz or math.inf, self.recent[-1].absolute_hz or math.inf)
        return lowest_hz > SUB_GHZ_HZ or self.shares_band(detection)

    def _take(self, detection: Detection, collided: bool) -> float:
        """Update what bursts and pieces share, and return the step of the running means."""
        if (rank := (not collided, self.count(detection))) > self._rank:
            self.strongest, self._rank = detection, rank
        self.own_bursts += 1
        self.recent.append(detection if detection.features is None else changed(detection, features=None))
        if collided and self.own_bursts > 1:
            return 0.0  # a collision says little about the emitter
        step = max(1 / self.own_bursts, _SMALLEST_STEP)
        self.snr_db += step * (detection.burst.snr_db - self.snr_db)
        self.novelty += step * (detection.verdict.novelty - self.novelty)
        if self.power_dbfs is not None and detection.power_dbfs is not None:
            self.power_dbfs += step * (detection.power_dbfs - self.power_dbfs)
        if detection.features is not None:
            self.features = _toward(self.features, detection.features, step)
        self._pool(detection)
        return step

    def _pool(self, detection: Detection) -> None:
        """Add the burst's waveform to the evidence."""
        label = detection.verdict.label
        self._nearest[detection.verdict.nearest] += 1
        if label:
            known = self.classes[label] = detection.known(label)
            if label == self.label and self.cleared and known.is_plainly_harmless and self.waveform.is_firm(label):
                self.waveform.renew(detection.burst.start_s)
                return
        for name in detection.verdict.evidence:
            self.classes[name] = detection.known(name)
        self.waveform.add(detection)
        self.rematch()

    def rename(self, label: str | None, classes: Mapping[str, KnownClass]) -> None:
        """Take the label that the user has given, or none, in place of what its bursts have said so far."""
        self.label, self.fit, self.impostor, self.waveform = label, None, False, WaveformEvidence()
        self.held_channels = {}
        if label:
            self.classes[label] = classes[label]
            self.waveform.assume(label, self.last_s)
        self.confirmed &= self.kind is not Kind.HARMLESS
        nearest = label or next((name for name, _ in self._nearest.most_common() if name in classes), "")
        self._nearest = Counter({nearest: 0})
        verdict = replace(self.recent[-1].verdict, label=label, nearest=nearest, evidence={})
        renamed = (changed(each, verdict=verdict, kind=self.kind, classes=classes) for each in self.recent)
        self.recent = deque(renamed, RECENT)
        self.rematch()

    def rematch(self) -> None:
        """Set `match` from the verdict and the waveform."""
        leader = self.waveform.leader
        if self.confirmed and self.label:
            self.match = self.label
        else:
            self.match = None if leader and self.impostor and self.classes[leader].kind is Kind.HARMLESS else leader
        self.cleared = self.match is not None and self.classes[self.match].is_plainly_harmless

    def continuity(self, piece: Footprint) -> float:
        """Return how well a piece continues it, by its last piece at any tuning or by its usual band."""
        last = next(reversed(self.pieces.values()))
        usual = last._replace(centre_hz=self._hops.centres_hz[0], width_hz=self.bandwidth_hz)
        return max(footprints.continuity(piece, each) for each in (*self.pieces.values(), usual))

    def share_on(self, channels_hz: Sequence[float]) -> float:
        """Return the share of its channels that lie within its width of one of these."""
        return float((np.abs(np.subtract.outer(self.channels_hz, channels_hz)).min(axis=1) < self.bandwidth_hz).mean())

    def stays_off(self, centre_hz: float) -> bool:
        """Return whether it has settled on a channel or two, and this frequency is on neither."""
        settled = len(self._hops.centres_hz) <= 2 and self.own_bursts >= _SETTLED
        return settled and all(abs(each - centre_hz) > self.bandwidth_hz for each in self._hops.centres_hz)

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
        difference = self.features - detection.features
        return math.sqrt(difference @ difference)

    def is_on_slot(self, start_s: float) -> bool:
        return bool(self.slots) and any(
            each.error_s(start_s) < self._reach_s(each, start_s) < each.period_s / 4 for each in self.slots
        )

    def is_off_slot(self, start_s: float) -> bool:
        """Return whether a time is surely on none of its slots. One that is long before them is neither on nor off."""
        return all(each.error_s(start_s) >= self._reach_s(each, start_s) for each in self.slots)

    def _reach_s(self, slot: PriSlot, start_s: float) -> float:
        return self.tolerance_s + _DRIFT * abs(start_s - slot.anchor_s)

    def expects(self, detection: Detection) -> bool:
        """Return whether a burst comes where its next one should: on its slot or, if it keeps one, on its channel."""
        if self.keeps_a_channel:
            usual_hz = self._hops.busiest_hz(_STRAY_SHARE)
            return any(abs(each - detection.place_hz) < self.bandwidth_hz / 2 for each in usual_hz)
        return self.is_on_slot(detection.burst.start_s)

    def has_other_length(self, detection: Detection) -> bool:
        """Return whether a clear burst is far longer or shorter than its link's packets, which have one length."""
        if not (self.fit and self.fit.mode.periods_s and self.fit.mode.packets == 1) or is_faint(detection):
            return False
        return not detection.partial and abs(math.log(detection.burst.duration_s / self.duration_s)) > _OTHER_LENGTH

    def directions(self, label: str | None) -> set[Direction]:
        """Return which of the label's two links its latest whole bursts are. Faint ones may be of both."""
        latest = (each for each in islice(reversed(self.recent), _LATEST) if not each.cut)
        heard = [direction_of(label, each.burst.bandwidth_hz) for each in latest if each.verdict.label == label]
        return {each for each in Direction if heard.count(each) > _STRAY_SHARE * len(heard)}

    def has_other_direction(self, detection: Detection) -> bool:
        """Return whether a burst is clearly its link's downlink and it is the uplink, or the other way round."""
        direction = direction_of(self.match, detection.burst.bandwidth_hz)
        if not direction or detection.cut or is_faint(detection):
            return False
        return self.directions(self.match) == set(Direction) - {direction}

    def slots_among(self, among: Sequence[Detection]) -> list[PriSlot]:
        """Return the PRI slots of these detections, which must be in the order of time. Its link's PRI goes first."""
        starts_s = np.array([each.burst.start_s for each in among])
        if self.alerts_by_name and self.fit and self.fit.period_s and len(among) > 1:
            slots = slots_at(starts_s, self.fit.period_s, self.tolerance_s)
            if len(slots) <= 2 * self.fit.mode.packets and sum(len(each.members) for each in slots) > 0.7 * len(among):
                return slots
        return find_slots(starts_s, self.tolerance_s, 0.9 * self.duration_s)

    def give_up(self, detections: Sequence[Detection]) -> None:
        """Remove recent bursts or pieces that turned out to be another emitter's."""
        kept = [each for each in self.recent if all(each is not other for other in detections)]
        counted = self.counted(detections)
        self.bursts -= len(counted)
        self.own_bursts -= len(detections)
        self.energy -= sum(each.burst.energy for each in counted)
        self.recent = deque(kept, RECENT)
        self.snr_db = float(np.mean([each.burst.snr_db for each in kept]))
        if self.power_dbfs is not None:
            self.power_dbfs = float(np.mean([each.power_dbfs or 0 for each in kept]))
        if any(each.burst is self.strongest.burst for each in detections):
            self.strongest = max(kept, key=lambda each: each.burst.energy)
            self._rank = self._rank[0], self.strongest.burst.energy
        if self.continuous:
            self.last_s, self.displaced = kept[-1].burst.end_s, True
            return
        self._hops = HopSet()
        for each in kept:
            self._hops.add(each.place_hz, self.bandwidth_hz)

    def counted(self, detections: Sequence[Detection]) -> list[Detection]:
        """Return those that `bursts` includes. The ones from its time as a tentative track count as their host's."""
        return [each for each in detections if each.track == self.number]


def _toward(mean: Floats | None, value: Floats, step: float) -> Floats:
    return mean + step * (value - mean) if mean is not None and len(mean) == len(value) else value
