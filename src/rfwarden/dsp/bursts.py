"""A burst's box in time and frequency, and the segment of samples that the detector hands on with it."""

from dataclasses import dataclass

from rfwarden.core.arrays import Samples


@dataclass(frozen=True)
class Burst:
    """One transmission's box in time and frequency."""

    start_s: float
    """From the first sample."""
    duration_s: float
    offset_hz: float
    """The burst's centre, from the recording's centre."""
    bandwidth_hz: float
    snr_db: float
    """Within the burst's own band and time."""

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s

    @property
    def low_hz(self) -> float:
        return self.offset_hz - self.bandwidth_hz / 2

    @property
    def high_hz(self) -> float:
        return self.offset_hz + self.bandwidth_hz / 2

    @property
    def energy(self) -> float:
        """Signal energy over the noise's spectral density."""
        return self.duration_s * self.bandwidth_hz * 10 ** (self.snr_db / 10)

    def overlap(self, other: "Burst") -> float:
        """Return the area that both cover, in seconds times hertz."""
        seconds = min(self.end_s, other.end_s) - max(self.start_s, other.start_s)
        hertz = min(self.high_hz, other.high_hz) - max(self.low_hz, other.low_hz)
        return max(seconds, 0.0) * max(hertz, 0.0)

    def iou(self, other: "Burst") -> float:
        """Return the intersection over union of the two boxes."""
        both = self.overlap(other)
        return both / (self.duration_s * self.bandwidth_hz + other.duration_s * other.bandwidth_hz - both)


@dataclass(frozen=True)
class Notch:
    """A carrier inside a burst's band."""

    offset_hz: float
    """From the burst's centre."""
    width_hz: float
    power: float
    """Its power over that of the burst in one of the detector's bins."""


@dataclass(frozen=True)
class Context:
    """What the detector saw around a burst."""

    cut_short: bool = False
    """Whether the signal may have lasted longer than the burst."""
    neighbours: int = 0
    """How many other bursts touch it."""
    continuous: bool = False
    """Whether it is one stride of a signal that never pauses for long. The segment then holds only a sample of it."""


@dataclass(frozen=True)
class BurstSegment:
    """A burst, with the whole band's samples: all of its time, or its longest stretch free of collisions."""

    burst: Burst
    samples: Samples
    sample_rate_hz: float
    noise_power: float
    """The power of white noise over the whole band, at the density that the floor has at the burst."""
    notches: tuple[Notch, ...] = ()
    dc: complex = 0
    context: Context = Context()
