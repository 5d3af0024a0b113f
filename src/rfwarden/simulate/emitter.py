"""Emitters: a label and a schedule of packets, each of which is a waveform at a time and a frequency.

`Hopper`, `Sporadic`, `Exchanges` and `Continuous` are the common schedules. An `EmitterKind` draws devices of one
family, and a `Transmitter` adds a device's amplifier and synthesiser impairments.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.baseband import mean_power, phasor
from rfwarden.simulate.choices import draw_seed, log_uniform, pick, require_choice
from rfwarden.simulate.resample import resample
from rfwarden.simulate.specs import ChannelPlan, ModeSpec

CHUNK = 1 << 15
"""About how many samples a waveform that may be endless makes at a time."""

# Crystals of consumer radios are good to about 20 ppm, which is 50 kHz at 2.4 GHz.
_CRYSTAL_ERROR = 20e-6


class Waveform(Protocol):
    """A baseband modulation with a random payload."""

    @property
    def rate_hz(self) -> float:
        """The sample rate at which it is made."""

    @property
    def bandwidth_hz(self) -> float:
        """The band that holds 99% of its power, centred on zero."""

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        """Yield at least `count` samples of one transmission, at any power. `rng` gives the payload."""


@dataclass(frozen=True)
class Transmitter:
    """Power ramps, amplifier compression and frequency pulling. The default is ideal.

    Compression follows Rapp's model with smoothness 2: y = x / (1 + |x / x_sat|^4)^(1/4).
    """

    ramp_s: float = 0.0
    """The time that the amplifier takes to rise, and to fall. Both lie within the packet."""
    backoff_db: float | None = None
    """The saturation power over the mean input power. None is a linear amplifier."""
    pulling_hz: float = 0.0
    """How far switching on pulls the carrier. It settles with a time constant of four ramps."""

    def send(self, chunks: Iterable[Samples], count: int, rate_hz: float) -> Iterator[Samples]:
        """Yield the first `count` samples, scaled so that the first chunk has unit power before the ramps."""
        ramp = min(round(self.ramp_s * rate_hz), count // 4)
        first, drive, gain = 0, 0.0, 0.0
        for chunk in chunks:
            chunk = chunk[: count - first]
            if self.backoff_db is not None:
                drive = drive or 10 ** (-self.backoff_db / 10) / (mean_power(chunk) or 1.0)
                load = (chunk.real**2 + chunk.imag**2) * drive
                chunk = chunk * (1 / np.sqrt(np.sqrt(1 + load * load)))
            gain = gain or (mean_power(chunk) or 1.0) ** -0.5
            chunk = (chunk * gain).astype(np.complex64, copy=False)
            if ramp:
                self._apply_ramps(chunk, first, count, ramp, rate_hz)
            yield chunk
            first += len(chunk)
            if first >= count:
                return

    def _apply_ramps(self, chunk: Samples, first: int, count: int, ramp: int, rate_hz: float) -> None:
        stop = first + len(chunk)
        # After 8 time constants the pull is gone.
        since = np.arange(first, min(stop, 32 * ramp)) + 0.5
        pull = phasor(-self.pulling_hz / rate_hz * 4 * ramp * np.exp(-since / (4 * ramp)))
        chunk[: len(since)] *= pull * np.sin(np.pi / 2 * np.minimum(since / ramp, 1)) ** 2
        until = count - 0.5 - np.arange(max(first, count - ramp), stop)
        chunk[len(chunk) - len(until) :] *= np.sin(np.pi / 2 * until / ramp) ** 2


def draw_keyed_transmitter(rng: np.random.Generator) -> Transmitter:
    """Draw a single-chip radio for constant-envelope packets. The ranges are our assumption."""
    return Transmitter(ramp_s=rng.uniform(1e-6, 6e-6), pulling_hz=rng.normal(0, 20e3))


def draw_linear_transmitter(rng: np.random.Generator, longest_ramp_s: float = 2e-6) -> Transmitter:
    """Draw an amplifier for OFDM or shaped pulses, from barely within a spectral mask to clean."""
    return Transmitter(ramp_s=rng.uniform(0.1, 1) * longest_ramp_s, backoff_db=rng.uniform(7, 18))


@dataclass(frozen=True)
class Packet:
    """One transmission, at an absolute frequency. `seed` fixes its payload and carrier phase."""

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

    def reaches(self, sample_rate_hz: float, offset_hz: float) -> bool:
        """Return whether a receiver hears any of it at this offset. Just outside the band, its skirts reach in."""
        return abs(offset_hz) < (sample_rate_hz + min(3 * self.bandwidth_hz, self.waveform.rate_hz)) / 2

    def cut(self, longest_s: float) -> "Packet":
        """Return the packet shortened to at most `longest_s`."""
        return replace(self, duration_s=min(self.duration_s, longest_s))

    def sample_count(self, sample_rate_hz: float) -> int:
        if math.isinf(self.duration_s):
            raise InputError("packet", "is continuous", "Take a stretch of it with cut()")
        return max(round(self.duration_s * sample_rate_hz), 1)

    def chunks(self, sample_rate_hz: float, offset_hz: float = 0.0) -> Iterator[Samples]:
        """Yield the packet at `offset_hz` from a receiver's centre, at unit power less what falls outside the band."""
        rng = np.random.default_rng(self.seed)
        rate_hz = self.waveform.rate_hz
        count = self.sample_count(rate_hz)
        phase = np.complex64(np.exp(2j * np.pi * rng.random()))
        sent = (chunk * phase for chunk in self.transmitter.send(self.waveform.chunks(rng, count), count, rate_hz))
        return resample(sent, self.sample_count(sample_rate_hz), rate_hz, sample_rate_hz, offset_hz)

    def samples(self, sample_rate_hz: float, offset_hz: float = 0.0) -> Samples:
        """Return all of `chunks` as one complex64 array."""
        return np.concatenate(list(self.chunks(sample_rate_hz, offset_hz)))


class Emitter(Protocol):
    """One device, or one network."""

    @property
    def label(self) -> str: ...

    def packets(self) -> Iterator[Packet]:
        """Yield packets in order of start, the same on every call. Only a continuous packet ends the schedule."""


@dataclass(frozen=True)
class Shifted:
    """Another emitter, moved by `shift_hz`, with the first `advance_s` of its schedule skipped."""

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
    """Return the emitter, moved so that its first packet is at `frequency_hz`."""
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
    description: str
    """What it is, in words that need no knowledge of radio."""
    specs: Mapping[str, ModeSpec]
    """The bands, periods and channel plans of each mode. A mode is one clearly different kind of burst."""
    build: Callable[[np.random.Generator, str, str], Emitter]
    """Takes a generator, the label and a mode, and returns an emitter that uses that mode, perhaps among others."""
    is_drone: bool = False

    @property
    def modes(self) -> tuple[str, ...]:
        return tuple(self.specs)

    def distance_hz(self, frequency_hz: float) -> float:
        """Return how far a frequency is from the nearest band of any mode: zero within one."""
        return min(spec.distance_hz(frequency_hz) for spec in self.specs.values())

    def modes_near(self, frequency_hz: float) -> tuple[str, ...]:
        """Return the modes that are used at a frequency or, if none is, those of the nearest band."""
        nearest_hz = self.distance_hz(frequency_hz)
        return tuple(mode for mode, spec in self.specs.items() if spec.distance_hz(frequency_hz) == nearest_hz)

    def draw(self, rng: np.random.Generator, mode: str | None = None) -> Emitter:
        """Draw one device. If `mode` is given, only its packets of that mode are kept.

        >>> from rfwarden.simulate import LINKS
        >>> packet = next(LINKS["futaba-fasst"].draw(np.random.default_rng(0)).packets())
        >>> packet.duration_s, packet.samples(10e6).shape
        (0.0017, (17000,))
        """
        if mode is None:
            return self.build(rng, self.label, pick(rng, self.modes))
        require_choice("mode", mode, self.modes)
        return _OneMode(self.build(rng, self.label, mode), mode)


@dataclass(frozen=True)
class Slot:
    """One packet in each of a hopper's periods, sent `delay_s` after its start and `shift_hz` above its channel."""

    mode: str
    waveform: Waveform
    duration_s: float
    delay_s: float = 0.0
    shift_hz: float = 0.0


@dataclass(frozen=True)
class Hopper:
    """A frequency hopper. It sends its slots once in each `period_s` (the PRI), and cycles through its hop set."""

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
            channel_hz = self.channels_hz[number // self.packets_per_hop % len(self.channels_hz)] + slot.shift_hz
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
class Exchanges:
    """A network's traffic: short exchanges of packets, with exponential gaps between them."""

    label: str
    draw: Callable[[np.random.Generator], Sequence[Packet]]
    """Returns the packets of one exchange, in order and timed from its start."""
    mean_gap_s: float
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = rng.uniform(0, self.mean_gap_s)
        while True:
            exchange = self.draw(rng)
            for packet in exchange:
                yield replace(packet, start_s=time_s + packet.start_s)
            time_s += exchange[-1].end_s + rng.exponential(self.mean_gap_s)


@dataclass(frozen=True)
class Continuous:
    """One endless packet on one frequency."""

    label: str
    mode: str
    waveform: Waveform
    frequency_hz: float
    seed: int
    transmitter: Transmitter = field(default_factory=Transmitter)

    def packets(self) -> Iterator[Packet]:
        yield Packet(0.0, math.inf, self.frequency_hz, self.mode, self.waveform, self.seed, self.transmitter)


def crystal_error(rng: np.random.Generator) -> float:
    """Draw the factor, close to 1, by which all of one device's frequencies are off."""
    return 1 + rng.uniform(-_CRYSTAL_ERROR, _CRYSTAL_ERROR)


def hop_sequence(rng: np.random.Generator, plan: ChannelPlan, shuffles: int = 1) -> tuple[float, ...]:
    """Draw one device's hops in Hz, with one crystal error: each of its channels once in each of `shuffles` orders.

    Every order starts on the same channel, so no channel follows itself.
    """
    first_hz, spacing_hz = rng.uniform(*plan.first_hz) * crystal_error(rng), rng.uniform(*plan.spacing_hz)
    used = rng.permutation(plan.channels)[: plan.hops]
    orders = [used, *(np.append(used[0], rng.permutation(used[1:])) for _ in range(shuffles - 1))]
    return tuple((first_hz + spacing_hz * np.concatenate(orders)).tolist())


def draw_hopper(
    rng: np.random.Generator,
    label: str,
    spec: ModeSpec,
    slots: Sequence[Slot],
    packets_per_hop: int = 1,
    shuffles: int = 1,
    transmitter: Transmitter | None = None,
) -> Hopper:
    """Draw a hopper with one of a mode's periods and one of its plans, and by default a single-chip transmitter."""
    period_s = rng.uniform(*pick(rng, spec.periods_s))
    hops = hop_sequence(rng, pick(rng, spec.plans), shuffles)
    transmitter = transmitter or draw_keyed_transmitter(rng)
    return Hopper(label, tuple(slots), period_s, hops, draw_seed(rng), transmitter, packets_per_hop)


def draw_ism_frequency_hz(rng: np.random.Generator) -> float:
    """Draw a frequency in the 2.4 GHz band, for an emitter that has no channel plan."""
    return rng.uniform(2405e6, 2478e6)
