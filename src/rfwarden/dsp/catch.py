"""What the detector hands on for each burst."""

from dataclasses import dataclass

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst


@dataclass(frozen=True)
class Notch:
    """A narrower burst inside a burst's band."""

    offset_hz: float
    """From the wider burst's centre."""
    width_hz: float
    power: float
    """Its density over the wider burst's."""


@dataclass(frozen=True)
class Context:
    """What the detector saw around a burst."""

    cut_short: bool = False
    """Whether the signal may have lasted longer than the burst."""
    crowd: int = 0


@dataclass(frozen=True)
class Catch:
    """A burst, with the whole band's samples: all of its time, or its longest stretch free of collisions."""

    burst: Burst
    samples: Samples
    sample_rate_hz: float
    noise_power: float
    """Of white noise over the whole band, with the density that the floor has at the burst."""
    notches: tuple[Notch, ...] = ()
    dc: complex = 0
    context: Context = Context()
