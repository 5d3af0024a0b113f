"""Inference: from the detector's segments to features and verdicts, at a cost that follows doubt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.features.downconversion import Baseband, Subband, down_convert, refined, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example
from rfwarden.model.gallery import Features
from rfwarden.model.recogniser import Recogniser, Verdict
from rfwarden.scan.engine import Found, Pool

BATCH = 8
_EDGE = 0.46  # of the rate, from the centre: beyond it a receiver's filter cuts into a burst


@dataclass(frozen=True)
class Detection:
    """A burst and its verdict."""

    burst: Burst
    verdict: Verdict
    frequency_hz: float | None = None
    """None where the recording's centre is not known."""
    kind: Kind | None = None
    """That of its label; None for an unknown emitter."""
    features: Floats | None = field(default=None, compare=False, repr=False)
    """(features,) as the model's front end measured them. None if the quick look settled it."""
    partial: bool = False
    """Whether it touches other bursts or the band's edge, and so may be only a part of a transmission."""
    track: int | None = None
    """The emitter that it was given to, once a `Tracker` has seen it."""
    sliced: bool = False
    """Whether it takes about half the band or more and runs off its edge, as a slice of something wider does."""
    continuous: bool = False
    """Whether it is one piece of a signal that never pauses for long."""
    carried: bool = False
    """Whether it repeats the verdict and features of an earlier piece of its continuous signal."""
    power_dbfs: float | None = None
    """Its own power over full scale, without the noise. None for a window of the paper's recipe."""

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE


Recognised = tuple[Detection, Subband | None]
"""A detection, with its down-converted samples if the network saw them."""


@dataclass(frozen=True)
class FeatureBatch:
    """A batch of measured bursts."""

    bursts: list[Burst]
    member_features: list[Features]
    """For each of the recogniser's members."""
    subbands: Sequence[Subband] = ()
    """The samples of each burst; none in the paper's recipe."""
    powers: Sequence[float] = ()
    """Of each burst, over full scale; none in the paper's recipe."""

    @property
    def features(self) -> Features:
        """The features for the recogniser's own model."""
        return self.member_features[0]


def extract_features(segments: Sequence[BurstSegment], recogniser: Recogniser) -> FeatureBatch:
    """Down-convert and measure each segment, and return the refined bursts with their features."""
    subbands = [down_convert(segment) for segment in segments]
    basebands = [to_baseband(subband) for subband in subbands]
    pairs = list(zip(segments, basebands, strict=True))
    bursts = [refined(segment.burst, baseband, segment.sample_rate_hz) for segment, baseband in pairs]
    powers = [_power(burst, segment) for burst, segment in zip(bursts, segments, strict=True)]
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


class Inference:
    """The engine's last stage. `offset_hz` is where the middle of the stream's band lies, from the tuning."""

    def __init__(self, recogniser: Recogniser, offset_hz: float = 0.0) -> None:
        self.recogniser = recogniser
        """May be replaced at any time."""
        self._offset_hz = offset_hz

    def feature_batches(self, found: Found, pool: Pool) -> list[FeatureBatch]:
        """Return the features of every burst."""
        batches = pool.map(lambda batch: extract_features(batch, self.recogniser), _batches(found.segments))
        return [replace(batch, bursts=[self._placed(burst, found) for burst in batch.bursts]) for batch in batches]

    def detections(self, found: Found, pool: Pool) -> list[Recognised]:
        """Return every burst with its verdict."""
        recogniser = self.recogniser
        batches = pool.map(lambda batch: self._classify(batch, found, recogniser), _batches(found.segments))
        return [each for batch in batches for each in batch]

    def _classify(self, segments: Sequence[BurstSegment], found: Found, recogniser: Recogniser) -> list[Recognised]:
        batch = extract_features(segments, recogniser)
        verdicts = recogniser.joint_verdicts(batch.member_features)
        kinds = [None if each.label is None else recogniser.kind(each.label) for each in verdicts]
        rows = zip(segments, batch.bursts, batch.powers, verdicts, kinds, batch.features.measured, strict=True)
        return [(self._detection(found, *row), subband) for row, subband in zip(rows, batch.subbands, strict=True)]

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
        return Detection(
            burst,
            verdict,
            None if found.center_frequency_hz is None else found.center_frequency_hz + burst.offset_hz,
            kind,
            features,
            partial=(at_edge and not sliced) or segment.context.neighbours > 0,
            sliced=sliced,
            continuous=segment.context.continuous,
            power_dbfs=10 * math.log10(max(power, 1e-30)),
        )

    def _placed(self, burst: Burst, found: Found) -> Burst:
        if not found.origin_s and not self._offset_hz:
            return burst
        return replace(burst, start_s=found.origin_s + burst.start_s, offset_hz=burst.offset_hz + self._offset_hz)


def _power(burst: Burst, segment: BurstSegment) -> float:
    return 10 ** (burst.snr_db / 10) * segment.noise_power * burst.bandwidth_hz / segment.sample_rate_hz


def _batches(segments: Sequence[BurstSegment]) -> list[Sequence[BurstSegment]]:
    return [segments[first : first + BATCH] for first in range(0, len(segments), BATCH)]
