"""When, and on which channel, an emitter sends."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rfwarden.simulate.choices import draw_seed, log_uniform
from rfwarden.simulate.emitter import Packet, Waveform
from rfwarden.simulate.transmitter import Transmitter

# Crystals of consumer radios are good to about 20 ppm, which is 50 kHz at 2.4 GHz.
_CRYSTAL_ERROR = 20e-6


@dataclass(frozen=True)
class Slot:
    """One packet of a hopper's period."""

    mode: str
    waveform: Waveform
    duration_s: float
    delay_s: float = 0.0


@dataclass(frozen=True)
class Hopper:
    """Sends its slots once a period, and steps through its channels in order."""

    label: str
    slots: tuple[Slot, ...]
    period_s: float
    channels_hz: tuple[float, ...]
    seed: int
    transmitter: Transmitter = field(default_factory=Transmitter)
    packets_per_hop: int = 1

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        first_s = rng.uniform(0, self.period_s)
        for number in itertools.count():
            period, place = divmod(number, len(self.slots))
            slot = self.slots[place]
            start_s = first_s + period * self.period_s + slot.delay_s
            channel_hz = self.channels_hz[number // self.packets_per_hop % len(self.channels_hz)]
            yield Packet(
                start_s, slot.duration_s, channel_hz, slot.mode, slot.waveform, draw_seed(rng), self.transmitter
            )


@dataclass(frozen=True)
class Sporadic:
    """Packets on one channel, with log-uniform lengths and exponential gaps."""

    label: str
    mode: str
    waveform: Waveform
    frequency_hz: float
    durations_s: tuple[float, float]
    mean_gap_s: float
    seed: int
    transmitter: Transmitter = field(default_factory=Transmitter)

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = rng.uniform(0, self.mean_gap_s)
        while True:
            duration_s = log_uniform(rng, *self.durations_s)
            yield Packet(
                time_s, duration_s, self.frequency_hz, self.mode, self.waveform, draw_seed(rng), self.transmitter
            )
            # Part of the gap is fixed, so that two packets never look like one.
            time_s += duration_s + self.mean_gap_s * (0.25 + rng.exponential(0.75))


@dataclass(frozen=True)
class Continuous:
    label: str
    mode: str
    waveform: Waveform
    frequency_hz: float
    seed: int
    transmitter: Transmitter = field(default_factory=Transmitter)

    def packets(self) -> Iterator[Packet]:
        yield Packet(0.0, math.inf, self.frequency_hz, self.mode, self.waveform, self.seed, self.transmitter)


def crystal_error(rng: np.random.Generator) -> float:
    """A factor close to 1 by which all of one device's frequencies are off."""
    return 1 + rng.uniform(-_CRYSTAL_ERROR, _CRYSTAL_ERROR)


def hop_sequence(
    rng: np.random.Generator, first_hz: float, spacing_hz: float, channels: int, used: int | None = None
) -> tuple[float, ...]:
    """`used` of a grid's channels, or all, in a random order and with one device's crystal error."""
    grid_hz = first_hz * crystal_error(rng) + spacing_hz * rng.permutation(channels)[:used]
    return tuple(grid_hz.tolist())


def draw_ism_frequency_hz(rng: np.random.Generator) -> float:
    """Somewhere in the 2.4 GHz band, for an emitter that has no channel plan."""
    return rng.uniform(2405e6, 2478e6)
