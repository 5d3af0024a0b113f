"""What a simulated drone broadcasts of itself, and the emitter that sends it. These go into files, never on the air."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.choices import draw_seed, require_finite
from rfwarden.simulate.emitter import Packet, Waveform

_METRES_PER_DEGREE = 111_195.0  # on a sphere of the Earth's mean radius
_LONGEST_SERIAL = 20
# What a Remote ID message can hold.
_LIMITS = {
    **dict.fromkeys(("latitude", "operator_latitude"), (-90, 90)),
    **dict.fromkeys(("longitude", "operator_longitude", "north_m_s", "east_m_s"), (-180, 180)),
    "height_m": (-999, 31_000),
}


@dataclass(frozen=True)
class Flight:
    """A drone's serial number, its place at time zero, and its steady velocity. 0, 0 is sent as no fix."""

    serial: str = "SIMU70000001"
    latitude: float = 47.0005
    longitude: float = 8.0005
    height_m: float = 50.0
    operator_latitude: float = 47.0
    operator_longitude: float = 8.0
    north_m_s: float = 0.0
    east_m_s: float = 0.0

    def __post_init__(self) -> None:
        if not self.serial.isascii() or len(self.serial) > _LONGEST_SERIAL:
            raise InputError("serial", f"is {self.serial!r}", f"Give at most {_LONGEST_SERIAL} ASCII characters")
        for name, (low, high) in _LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(name, f"is {value}", f"Give a number from {low} to {high}")

    def at(self, time_s: float) -> "Flight":
        """Return the flight as it stands after `time_s`.

        >>> round(Flight(latitude=10.0, north_m_s=11.1195).at(100).latitude, 6)
        10.01
        """
        require_finite(time_s=time_s)
        north, east = (speed * time_s / _METRES_PER_DEGREE for speed in (self.north_m_s, self.east_m_s))
        longitude = self.longitude + east / math.cos(math.radians(self.latitude))
        return replace(
            self, latitude=min(max(self.latitude + north, -90), 90), longitude=math.remainder(longitude, 360)
        )


@dataclass(frozen=True)
class Recorded:
    """A waveform with a fixed payload."""

    samples: Samples
    rate_hz: float
    bandwidth_hz: float

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        yield self.samples


Sender = Callable[[int, float, float], tuple[Waveform, float]]
"""One device. It takes a packet's number, time and channel, and returns its waveform and duration."""


@dataclass(frozen=True)
class BroadcastKind:
    """One way in which drones send their identity."""

    description: str
    channels_hz: tuple[float, ...]
    period_s: float
    send: Callable[[np.random.Generator, Flight], Sender]
    """Draws one device."""


@dataclass(frozen=True)
class Broadcaster:
    """An emitter that sends a packet in every period, on each of its channels in turn."""

    label: str
    sender: Sender
    channels_hz: tuple[float, ...]
    first_s: float
    period_s: float
    crystal: float
    """The factor by which its carrier and its clock are both off."""
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng, start_s = np.random.default_rng(self.seed), self.first_s
        for number, channel_hz in enumerate(itertools.cycle(self.channels_hz)):
            waveform, duration_s = self.sender(number, start_s, channel_hz)
            frequency_hz, clocked = channel_hz * self.crystal, _Clocked(waveform, self.crystal)
            yield Packet(start_s, duration_s / self.crystal, frequency_hz, self.label, clocked, draw_seed(rng))
            start_s += self.period_s * math.ceil(duration_s / self.period_s)


@dataclass(frozen=True)
class _Clocked:
    waveform: Waveform
    crystal: float

    @property
    def rate_hz(self) -> float:
        return self.waveform.rate_hz * self.crystal

    @property
    def bandwidth_hz(self) -> float:
        return self.waveform.bandwidth_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        return self.waveform.chunks(rng, count)
