"""A detection: one burst with its verdict, as inference hands it to the tracker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rfwarden.core.arrays import Floats
from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.downconversion import Subband
from rfwarden.identity import Identity
from rfwarden.model.recogniser import KnownClass, Verdict


class Reception(NamedTuple):
    """What the receiver could hear when a burst came."""

    low_hz: float
    high_hz: float
    """The edges of its usable band: absolute where the centre is known, and offsets otherwise."""
    since_s: float
    """When it last retuned or lost samples."""
    frame_s: float = 0.0
    """The length of the detector's frames, to which a burst's ends are rounded."""
    radio: int = 0
    """Which of a sensor's radios it was. Each has a sample clock of its own."""


@dataclass(frozen=True)
class Detection:
    """A burst and its verdict: the match of its waveform, until `scan.verdicts` settles it with its emitter in view."""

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
    """Its own power over full scale, without the noise. None for a window of the whole band."""
    cut: bool = False
    """Whether the edge of the band or of the recording may have taken a part of it. A piece is never cut."""
    reception: Reception | None = field(default=None, compare=False, repr=False)
    classes: Mapping[str, KnownClass] | None = field(default=None, compare=False, repr=False)
    """The labels of the recogniser that gave the verdict."""
    confirmed: bool = False
    """Whether its emitter was confirmed when its label was settled."""
    identity: Identity | None = None
    """What the burst itself says, if it is a drone's broadcast."""

    @property
    def drone(self) -> bool:
        return self.kind is Kind.DRONE

    @property
    def frame_s(self) -> float:
        return self.reception.frame_s if self.reception else 0.0

    @property
    def radio(self) -> int:
        return self.reception.radio if self.reception else 0

    @property
    def place_hz(self) -> float:
        """Its absolute frequency, or its offset if the recording's centre is not known."""
        return self.burst.offset_hz if self.frequency_hz is None else self.frequency_hz

    @property
    def absolute_hz(self) -> float | None:
        """Its frequency on the air, if that is known. Some recorders write a centre of zero for none."""
        return None if self.frequency_hz == self.burst.offset_hz else self.frequency_hz

    def known(self, label: str) -> KnownClass:
        """Return what the recogniser knows of a label that the verdict names."""
        return (self.classes or {}).get(label) or KnownClass(self.kind or Kind.UNSTATED)


Recognised = tuple[Detection, Subband | None]
"""A detection, with its down-converted samples if the network saw them."""


def changed(detection: Detection, **changes: object) -> Detection:
    """Return a changed copy, in a fifth of the time of `dataclasses.replace`."""
    copy = object.__new__(Detection)
    copy.__dict__.update(detection.__dict__, **changes)
    return copy
