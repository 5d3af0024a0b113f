"""Inference: from the detector's segments to features and verdicts, at a cost that follows doubt.

| A segment | Gets |
|---|---|
| A drone's broadcast, which `scan.decoding` has read | The network, and its identity |
| A piece of a continuous signal whose verdict is steady | That verdict again, and the network once a second |
| A burst in a crowd, which the quick look settles | A harmless label. A sample of those audits it with the network |
| Any other | The network, unless a live sensor is behind and sheds it |
"""

import math
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain
from typing import TypeVar

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detect.spectrogram import frame_size, stride_samples
from rfwarden.dsp.features.downconversion import Baseband, Subband, down_convert, refined, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example
from rfwarden.dsp.interference import whitened
from rfwarden.identity.decoder import Decoder
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.scan.broadcast_labels import identified
from rfwarden.scan.decoding import DECODERS, Decoding
from rfwarden.scan.detection import Detection, Reception, Recognised
from rfwarden.scan.engine import KEPT_TUNINGS, Found, Pool
from rfwarden.scan.quick_look import LABELS, QuickLook, Settled, is_eligible
from rfwarden.scan.shedding import FairQueue

_Item = TypeVar("_Item")

BATCH = 8
_EDGE = 0.46  # of the rate, from the centre: beyond it a receiver's filter cuts into a burst

_MOST_COMPARED = 1000  # bursts in a stride, among which each one's packet train is sought

_AGREEING_PIECES = 4  # of a continuous signal, after which its verdict is carried
_CARRIED_S = 1.0
_SAME_BAND, _SAME_LEVEL_DB = 0.7, 3.0  # the bands' intersection over union, and the change in SNR

# A token bucket of the network's time for bursts that the quick look could settle. Light traffic never empties it.
_AUDITS_PER_S, _MOST_AUDITS = 30.0, 32.0
# Trust ends when an eighth of a label's last audits got a label that is not harmless, or half were unknown.
_AUDITS_KEPT, _MOST_DISSENT, _UNKNOWN_DISSENT = 32, 4.0, 0.25
_DISTRUST_S = 2.0
_CLAIMED_WIDTHS = 3.0  # a user's label may claim bursts within this factor of its prototypes' width

_NETWORK_SHARE = 0.6  # of real time, for a sensor that has just fallen behind; it shrinks as the sample queue fills
_SHED_SETTLED = 0.5  # the pressure from which settled bursts are shed too, as tracking them takes time


@dataclass(frozen=True)
class FeatureBatch:
    """A batch of measured bursts."""

    bursts: list[Burst]
    member_features: list[Features]
    """For each of the recogniser's members."""
    subbands: Sequence[Subband] = ()
    """The samples of each burst; none for whole windows."""
    powers: Sequence[float] = ()
    """Of each burst, over full scale; none for whole windows."""

    @property
    def features(self) -> Features:
        """The features for the recogniser's own model."""
        return self.member_features[0]


def extract_features(segments: Sequence[BurstSegment], recogniser: Recogniser, middle_hz: float = 0.0) -> FeatureBatch:
    """Down-convert and measure each segment, and return the refined bursts with their features.

    `middle_hz` is the frequency of the middle of the segments' band, which places a personal model's interferers.
    """
    interferers = recogniser.model.manifest.interferers
    subbands = [whitened(down_convert(each), middle_hz + each.burst.offset_hz, interferers) for each in segments]
    basebands = [to_baseband(subband) for subband in subbands]
    pairs = list(zip(segments, basebands, strict=True))
    bursts = [refined(segment.burst, baseband, segment.sample_rate_hz) for segment, baseband in pairs]
    powers = [
        _power(segment.burst, segment) if burst is segment.burst else baseband.power
        for burst, (segment, baseband) in zip(bursts, pairs, strict=True)
    ]
    return FeatureBatch(bursts, member_features(basebands, recogniser), subbands, powers)


def member_features(basebands: Sequence[Baseband], recogniser: Recogniser) -> list[Features]:
    """Return the bursts' features for each of the recogniser's members. A front end that two share runs once."""
    examples, features = dict[BurstFrontEnd, list[Example]](), []
    for member in recogniser.members:
        front_end = member.model.manifest.front_end
        assert isinstance(front_end, BurstFrontEnd)
        if front_end not in examples:
            examples[front_end] = [front_end.example(baseband) for baseband in basebands]
        features.append(member.features(examples[front_end]))
    return features


class _QuickLookAudit:
    """Decides when the quick look is used, and which of its labels are trusted."""

    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser
        self.prototypes = _harmless_bundled_prototypes(recogniser)
        self._claimed_hz = _users_widths_hz(recogniser)
        self._tokens, self._audits = _MOST_AUDITS, 0
        self._dissent = {label: deque[float](maxlen=_AUDITS_KEPT) for label in LABELS}
        self._distrusted_until_s = dict.fromkeys(LABELS, -math.inf)

    def settle(self, found: Found, exempt: Container[int]) -> tuple[dict[int, Settled], list[int]]:
        """Return the bursts that are settled, by their place in `found`, and the sample of them to audit."""
        self._tokens = min(self._tokens + _AUDITS_PER_S * found.duration_s, _MOST_AUDITS)
        segments = enumerate(found.segments if self.prototypes else ())
        places = [place for place, segment in segments if is_eligible(segment) and place not in exempt]
        if len(places) <= self._tokens:
            self._tokens -= len(places)
            return {}, []
        looks = bundled_quick_look().settle([found.segments[place] for place in places])
        settled = {place: look for place, look in zip(places, looks, strict=True) if look and self._may_settle(look)}
        # The labels take turns, and the golden ratio spreads the sample over the stride.
        waiting = [[place for place, look in settled.items() if look.label == label] for label in LABELS]
        audited: list[int] = []
        while self._tokens >= 1 and (waiting := [each for each in waiting if each]):
            self._tokens, self._audits = self._tokens - 1, self._audits + 1
            own = waiting[self._audits % len(waiting)]
            audited.append(own.pop(int(self._audits * 0.618034 % 1 * len(own))))
        return settled, audited

    def compare(self, label: str, detection: Detection, time_s: float) -> None:
        """Take the network's detection of a burst that the quick look gave this label."""
        unknown = _UNKNOWN_DISSENT * (not detection.partial and not detection.sliced)
        self._dissent[label].append(unknown if detection.kind is None else float(detection.kind is not Kind.HARMLESS))
        if sum(self._dissent[label]) >= _MOST_DISSENT:
            self._distrusted_until_s[label] = time_s + _DISTRUST_S

    def trusts(self, label: str, time_s: float) -> bool:
        return time_s >= self._distrusted_until_s[label]

    def _may_settle(self, look: Settled) -> bool:
        lowest_hz, highest_hz = look.burst.bandwidth_hz / _CLAIMED_WIDTHS, look.burst.bandwidth_hz * _CLAIMED_WIDTHS
        return look.label in self.prototypes and not any(lowest_hz < hz < highest_hz for hz in self._claimed_hz)


@cache
def bundled_quick_look() -> QuickLook:
    return QuickLook()


def _harmless_bundled_prototypes(recogniser: Recogniser) -> dict[str, int]:
    """Return a prototype's number for each label of the quick look that is a bundled, harmless class here."""
    prototypes, first = dict[str, int](), 0
    for model in (member.model for member in recogniser.members):
        labels = [model.manifest.labels[index] for index in model.gallery.prototype_labels]
        if model.has_background_class:
            harmless = (each for each in model.trained_labels if recogniser.kind(each) is Kind.HARMLESS)
            prototypes |= {label: first + labels.index(label) for label in harmless if label in LABELS}
        elif not model.manifest.leading("signature"):  # it measures no width, so it may claim any burst
            return {}
        first += len(labels)
    return prototypes


def _users_widths_hz(recogniser: Recogniser) -> list[float]:
    """Return the width of each prototype that a user trained or enrolled. Its length is no guide, as packets vary."""
    model, widths_hz = recogniser.model, recogniser.model.prototype_widths_hz
    if not (widths_hz and model.has_background_class):
        return widths_hz
    return widths_hz[len(widths_hz) - len(model.gallery.spaces["signature"].enrolled) :]


@dataclass(frozen=True)
class _ContinuousSignal:
    """The last piece of a continuous signal that the network saw."""

    box: Burst
    detection: Detection
    time_s: float
    agreeing: int
    """How many pieces in a row got this label."""

    def shares_band(self, box: Burst) -> bool:
        return replace(self.box, start_s=box.start_s, duration_s=box.duration_s).iou(box) > _SAME_BAND

    def carried_to(self, box: Burst, found: Found) -> Detection | None:
        """Return the detection for a later piece, or None if that needs the network."""
        last, gain_db = self.detection, box.snr_db - self.box.snr_db
        if self.agreeing < _AGREEING_PIECES or found.end_s - self.time_s >= _CARRIED_S or abs(gain_db) > _SAME_LEVEL_DB:
            return None
        start_s, snr_db = found.origin_s + box.start_s, last.burst.snr_db + gain_db
        burst = replace(last.burst, start_s=start_s, duration_s=box.duration_s, snr_db=snr_db)
        return replace(last, burst=burst, power_dbfs=(last.power_dbfs or 0) + gain_db, carried=True)


class Inference:
    """The engine's last stage. `offset_hz` is where the middle of the stream's band lies, from the tuning."""

    def __init__(
        self, recogniser: Recogniser, offset_hz: float = 0.0, radio: int = 0, decoders: Sequence[Decoder] = DECODERS
    ) -> None:
        self.recogniser = recogniser
        """May be replaced at any time."""
        self.pressure: Callable[[float], float | None] | None = None
        """For a live sensor: given a stride's end, how full the sample queue is from 0 to 1, or None if it keeps up."""
        self._unclassified = 0
        self._offset_hz, self._radio, self._queue = offset_hz, radio, FairQueue()
        self._decoding = Decoding(decoders, offset_hz)
        self._adopt(recogniser)

    @property
    def shed_bursts(self) -> int:
        """How often a burst was skipped: by the decoders, or by the network."""
        return self._decoding.shed_boxes + self._unclassified

    def _adopt(self, recogniser: Recogniser) -> None:
        self._audit = _QuickLookAudit(recogniser)
        self._continuous: Callable[[float | None], list[_ContinuousSignal]] = lru_cache(KEPT_TUNINGS)(lambda _: [])

    def feature_batches(self, found: Found, pool: Pool) -> list[FeatureBatch]:
        """Return the features of every burst and piece."""
        middle_hz = self._middle_hz(found)
        batches = pool.map(lambda batch: extract_features(batch, self.recogniser, middle_hz), _batches(found.segments))
        return [replace(batch, bursts=[self._placed(burst, found) for burst in batch.bursts]) for batch in batches]

    def detections(self, found: Found, pool: Pool) -> list[Recognised]:
        """Return each burst with its verdict and any identity, in the detector's order."""
        if (recogniser := self.recogniser) is not self._audit.recogniser:
            self._adopt(recogniser)
        audit, began, time_s = self._audit, time.monotonic(), found.end_s
        found, identities = self._decoding.identify(found, pool, self._pressure(found))
        results = self._carried(found)
        for place, (detection, subband) in self._classified(found, list(identities), pool, math.inf).items():
            results[place] = identified(detection, identities[place], recogniser), subband
        settled, audited = audit.settle(found, identities)
        doubtful = [place for place in range(len(found.segments)) if place not in results and place not in settled]
        if self.pressure:
            doubtful = self._queue.order({place: found.segments[place].burst for place in doubtful}, found.duration_s)
        results |= self._classified(found, doubtful + audited, pool, began)
        for place in filter(results.__contains__, audited):
            audit.compare(settled[place].label, results[place][0], time_s)
        trusted = {place: look for place, look in settled.items() if audit.trusts(look.label, time_s)}
        rest = [place for place in settled if place not in trusted and place not in results]
        results |= self._classified(found, rest, pool, began)
        if (self._pressure(found) or 0) < _SHED_SETTLED:
            results = {place: (self._settled(found, place, look), None) for place, look in trusted.items()} | results
        self._remember_continuous(found, results)
        self._unclassified += len(found.segments) - len(results)
        return [results[place] for place in sorted(results)]

    def _middle_hz(self, found: Found) -> float:
        return (found.center_frequency_hz or 0.0) + self._offset_hz

    def _pressure(self, found: Found) -> float | None:
        return self.pressure(found.end_s) if self.pressure else None

    def _classified(self, found: Found, places: list[int], pool: Pool, began: float) -> dict[int, Recognised]:
        """Run the network on these bursts in turn. A sensor that is behind stops when the stride has had its time."""
        recogniser = self._audit.recogniser

        def classify(batch: Sequence[int]) -> list[tuple[int, Recognised]]:
            pressure = None if batch[0] == places[0] else self._pressure(found)
            if pressure is not None and time.monotonic() - began > _NETWORK_SHARE * (1 - pressure) * found.duration_s:
                return []
            segments = [found.segments[place] for place in batch]
            made = extract_features(segments, recogniser, self._middle_hz(found))
            verdicts = recogniser.joint_verdicts(made.member_features)
            kinds = [None if each.label is None else recogniser.kind(each.label) for each in verdicts]
            rows = zip(segments, made.bursts, made.powers, verdicts, kinds, made.features.measured, strict=True)
            recognised = zip((self._detection(found, *row) for row in rows), made.subbands, strict=True)
            return list(zip(batch, recognised, strict=True))

        results = dict(chain.from_iterable(pool.map(classify, _batches(places))))
        for place in results if self.pressure else ():
            self._queue.served(found.segments[place].burst)
        return results

    def _settled(self, found: Found, place: int, look: Settled) -> Detection:
        segment = found.segments[place]
        verdict = Verdict(look.label, look.label, look.novelty, self._audit.prototypes[look.label])
        return self._detection(found, segment, look.burst, _power(look.burst, segment), verdict, Kind.HARMLESS, None)

    def _pieces(self, found: Found) -> list[tuple[int, Burst, _ContinuousSignal | None]]:
        """Return the place and box of each continuous piece, with its signal if the stride before had that too."""
        known = self._continuous(found.center_frequency_hz)
        boxes = ((place, each.burst) for place, each in enumerate(found.segments) if each.context.continuous)
        return [(place, box, next((each for each in known if each.shares_band(box)), None)) for place, box in boxes]

    def _carried(self, found: Found) -> dict[int, Recognised]:
        carried = ((place, signal and signal.carried_to(box, found)) for place, box, signal in self._pieces(found))
        return {place: (detection, None) for place, detection in carried if detection}

    def _remember_continuous(self, found: Found, results: dict[int, Recognised]) -> None:
        signals = []
        for place, box, signal in self._pieces(found):
            if place in results and not (detection := results[place][0]).carried:
                before = signal.agreeing if signal and signal.detection.verdict.label == detection.verdict.label else 0
                signals.append(_ContinuousSignal(box, detection, found.end_s, before + 1))
            elif signal:
                signals.append(signal)
        self._continuous(found.center_frequency_hz)[:] = signals

    def _detection(
        self,
        found: Found,
        segment: BurstSegment,
        burst: Burst,
        power: float,
        verdict: Verdict,
        kind: Kind | None,
        features: Floats | None,
    ) -> Detection:
        box, edge_hz, burst = segment.burst, _EDGE * segment.sample_rate_hz, self._placed(burst, found)
        at_edge = abs(box.offset_hz) + box.bandwidth_hz / 2 > edge_hz
        sliced = at_edge and box.bandwidth_hz >= edge_hz
        middle_hz = self._middle_hz(found)
        return Detection(
            burst,
            verdict,
            None if found.center_frequency_hz is None else found.center_frequency_hz + burst.offset_hz,
            kind,
            features,
            partial=(at_edge and not sliced) or _collides(segment, found, features is not None),
            sliced=sliced,
            continuous=segment.context.continuous,
            power_dbfs=10 * math.log10(max(power, 1e-30)),
            cut=(at_edge or segment.context.cut_short) and not segment.context.continuous,
            reception=Reception(
                middle_hz - edge_hz, middle_hz + edge_hz, found.origin_s, _frame_s(segment.sample_rate_hz), self._radio
            ),
            classes=self._audit.recogniser.classes,
        )

    def _placed(self, burst: Burst, found: Found) -> Burst:
        if not found.origin_s and not self._offset_hz:
            return burst
        return replace(burst, start_s=found.origin_s + burst.start_s, offset_hz=burst.offset_hz + self._offset_hz)


@cache
def _frame_s(sample_rate_hz: float) -> float:
    return frame_size(sample_rate_hz, stride_samples(sample_rate_hz)) / sample_rate_hz


def _collides(segment: BurstSegment, found: Found, is_worth_checking: bool) -> bool:
    """Return whether a burst touches any others than the packets of its own size just before and after it."""
    if not (segment.context.neighbours and is_worth_checking):
        return segment.context.neighbours > 0
    box, frame_s = segment.burst, _frame_s(segment.sample_rate_hz)
    if len(found.segments) > _MOST_COMPARED or box.duration_s < 2 * frame_s:
        return True
    in_its_train = sum(
        -frame_s <= abs(other.start_s - box.start_s) - box.duration_s < box.duration_s / 2
        and abs(other.offset_hz - box.offset_hz) < 1.5 * box.bandwidth_hz
        and abs(other.duration_s - box.duration_s) < 0.1 * box.duration_s + frame_s
        and abs(other.bandwidth_hz - box.bandwidth_hz) < 0.3 * box.bandwidth_hz
        for other in (each.burst for each in found.segments if each is not segment)
    )
    return segment.context.neighbours > in_its_train


def _power(burst: Burst, segment: BurstSegment) -> float:
    """Return the power that a burst's SNR and width imply, for one that was not measured at baseband."""
    return 10 ** (burst.snr_db / 10) * segment.noise_power * burst.bandwidth_hz / segment.sample_rate_hz


def _batches(items: Sequence[_Item]) -> list[Sequence[_Item]]:
    return [items[first : first + BATCH] for first in range(0, len(items), BATCH)]
