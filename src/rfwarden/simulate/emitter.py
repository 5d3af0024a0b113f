"""An emitter is a label and a schedule of packets. A packet is a waveform at a time and a frequency."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.choices import pick, require_choice
from rfwarden.simulate.resample import resample
from rfwarden.simulate.transmitter import Transmitter

CHUNK = 1 << 15
"""About how many samples a waveform that may be endless makes at a time."""


class Waveform(Protocol):
    @property
    def rate_hz(self) -> float:
        """The sample rate at which it is made."""

    @property
    def bandwidth_hz(self) -> float:
        """The band that holds 99% of its power, centred on zero."""

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        """At least `count` samples of one transmission, at any power. `rng` gives the payload."""


@dataclass(frozen=True)
class Packet:
    start_s: float
    duration_s: float
    """Infinite for a continuous signal."""
    frequency_hz: float
    mode: str
    waveform: Waveform
    seed: int
    transmitter: Transmitter = field(default_factory=Transmitter)

    @property
    def bandwidth_hz(self) -> float:
        return self.waveform.bandwidth_hz

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s

    def cut(self, longest_s: float) -> "Packet":
        return replace(self, duration_s=min(self.duration_s, longest_s))

    def sample_count(self, sample_rate_hz: float) -> int:
        if math.isinf(self.duration_s):
            raise InputError("packet", "is continuous", "Take a stretch of it with cut()")
        return max(round(self.duration_s * sample_rate_hz), 1)

    def chunks(self, sample_rate_hz: float, offset_hz: float = 0.0) -> Iterator[Samples]:
        """The packet at `offset_hz` from a receiver's centre: unit power, less what falls outside the band."""
        rng = np.random.default_rng(self.seed)
        rate_hz = self.waveform.rate_hz
        count = self.sample_count(rate_hz)
        phase = np.complex64(np.exp(2j * np.pi * rng.random()))
        sent = (chunk * phase for chunk in self.transmitter.send(self.waveform.chunks(rng, count), count, rate_hz))
        return resample(sent, self.sample_count(sample_rate_hz), rate_hz, sample_rate_hz, offset_hz)

    def samples(self, sample_rate_hz: float, offset_hz: float = 0.0) -> Samples:
        """`chunks` as one complex64 array."""
        return np.concatenate(list(self.chunks(sample_rate_hz, offset_hz)))


class Emitter(Protocol):
    @property
    def label(self) -> str: ...

    def packets(self) -> Iterator[Packet]:
        """In order of start, from time zero, and the same on every call. It ends only after a continuous packet."""


@dataclass(frozen=True)
class Shifted:
    """Another emitter, moved in frequency, and joined `advance_s` into its schedule."""

    emitter: Emitter
    shift_hz: float = 0.0
    advance_s: float = 0.0

    @property
    def label(self) -> str:
        return self.emitter.label

    def packets(self) -> Iterator[Packet]:
        for packet in self.emitter.packets():
            if packet.start_s >= self.advance_s:
                yield replace(
                    packet, start_s=packet.start_s - self.advance_s, frequency_hz=packet.frequency_hz + self.shift_hz
                )


def tuned(emitter: Emitter, frequency_hz: float) -> Emitter:
    """The emitter, moved so that its first packet is at `frequency_hz`."""
    return Shifted(emitter, frequency_hz - next(emitter.packets()).frequency_hz)


@dataclass(frozen=True)
class _OneMode:
    emitter: Emitter
    mode: str

    @property
    def label(self) -> str:
        return self.emitter.label

    def packets(self) -> Iterator[Packet]:
        return (packet for packet in self.emitter.packets() if packet.mode == self.mode)


@dataclass(frozen=True)
class EmitterKind:
    """A family of emitters that share a label."""

    label: str
    modes: tuple[str, ...]
    """Its clearly different kinds of burst."""
    build: Callable[[np.random.Generator, str, str], Emitter]
    """Takes a generator, the label and a mode, and returns an emitter that uses that mode, perhaps among others."""
    is_drone: bool = False

    def draw(self, rng: np.random.Generator, mode: str | None = None) -> Emitter:
        """One device. If `mode` is given, only its packets of that mode are kept."""
        if mode is None:
            return self.build(rng, self.label, pick(rng, self.modes))
        require_choice("mode", mode, self.modes)
        return _OneMode(self.build(rng, self.label, mode), mode)
