"""Emitters in noise at one receiver, with ground truth: a scene of any length, or a single burst.

The noise has unit power over the sample rate fs. A unit-power packet of bandwidth B is scaled by sqrt(SNR B / fs), so
its SNR holds within its own band.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.dsp.bursts import Burst
from rfwarden.simulate.baseband import NoiseSource, gaussian_noise, unit_power
from rfwarden.simulate.channel import AWGN, Channel, FadingPath, Interference
from rfwarden.simulate.choices import require_finite, require_positive
from rfwarden.simulate.emitter import Emitter, Packet
from rfwarden.simulate.receiver import IDEAL, Receiver
from rfwarden.simulate.resample import FLAT_SHARE, USABLE_SHARE, ChunkReader

# A scene is always mixed in frames of this size, so the caller's block size cannot change a sample.
_FRAME = 1 << 16
# Enough to reach every slot of a period, and a frame's acknowledgement.
_PACKETS_TO_CHOOSE_FROM = 6


@dataclass(frozen=True)
class Truth(Burst):
    """The ground truth of a packet: the part of its box that lies within a recording's time and band."""

    label: str
    mode: str
    share: float = 1.0
    """The fraction of the packet's box that was recorded. For a continuous signal, only the band counts."""


@dataclass(frozen=True)
class Source:
    """An emitter in a scene, with its level and its channel."""

    emitter: Emitter
    snr_db: float
    """The SNR of each packet within its own band, before fading."""
    channel: Channel = AWGN

    def __post_init__(self) -> None:
        require_finite(snr_db=self.snr_db)


@dataclass(frozen=True)
class Layer:
    """A stream of `count` samples, to be scaled by `amplitude` and added to the noise from sample `first`."""

    first: int
    count: int
    amplitude: float
    chunks: Iterable[Samples]


def mix(
    layers: Iterable[Layer], count: int, rng: np.random.Generator, noise: NoiseSource = gaussian_noise
) -> Iterator[Samples]:
    """Add layers, which come in order of their first samples, to unit-power noise."""
    waiting = iter(layers)
    upcoming = next(waiting, None)
    active: list[tuple[Layer, ChunkReader]] = []
    for start in range(0, count, _FRAME):
        stop = min(start + _FRAME, count)
        while upcoming is not None and upcoming.first < stop:
            active.append((upcoming, ChunkReader(upcoming.chunks)))
            upcoming = next(waiting, None)
        frame = noise(rng, stop - start)
        for layer, reader in active:
            low, high = max(start, layer.first), min(stop, layer.first + layer.count)
            part = reader.read(low - layer.first, high - layer.first)
            part *= layer.amplitude
            frame[low - start : high - start] += part
        active = [(layer, reader) for layer, reader in active if layer.first + layer.count > stop]
        yield frame


def interference_layers(
    interference: Iterable[Interference], count: int, sample_rate_hz: float, rng: np.random.Generator
) -> list[Layer]:
    """Return a layer of `count` samples for each interferer, with a generator of its own."""
    return [
        Layer(0, count, 10 ** (each.power_db / 20), each.chunks(rng.spawn(1)[0], count, sample_rate_hz))
        for each in interference
    ]


def received_band(offset_hz: float, bandwidth_hz: float, sample_rate_hz: float) -> tuple[float, float]:
    """Return the edges, in Hz from the centre, of the part of a signal that is received. They cross if none is."""
    edge_hz = USABLE_SHARE * sample_rate_hz / 2
    return max(offset_hz - bandwidth_hz / 2, -edge_hz), min(offset_hz + bandwidth_hz / 2, edge_hz)


@dataclass(frozen=True)
class Scene:
    """Emitters heard by one receiver. Samples are complex64, and the receiver's noise has unit power.

    >>> from rfwarden.simulate import LINKS, tuned
    >>> source = Source(tuned(LINKS["fpv-analog"].draw(np.random.default_rng(0)), 5800e6), snr_db=20)
    >>> scene = Scene(20e6, 5800e6, duration_s=1e-3, sources=(source,))
    >>> scene.samples().shape, [burst.label for burst in scene.truth()]
    ((20000,), ['fpv-analog'])
    """

    sample_rate_hz: float
    center_frequency_hz: float
    duration_s: float
    sources: tuple[Source, ...] = ()
    receiver: Receiver = IDEAL
    seed: int = 0
    interference: tuple[Interference, ...] = ()
    """Interferers besides those of the sources' channels."""
    noise: NoiseSource = gaussian_noise
    """`baseband.pooled_noise` is faster, for long scenes."""

    def __post_init__(self) -> None:
        require_positive(sample_rate_hz=self.sample_rate_hz, duration_s=self.duration_s)
        require_finite(center_frequency_hz=self.center_frequency_hz)
        if self.seed < 0:
            raise InputError("seed", f"is {self.seed}", "Give a whole number, 0 or more")

    @property
    def sample_count(self) -> int:
        return max(round(self.duration_s * self.sample_rate_hz), 1)

    @property
    def all_interference(self) -> list[Interference]:
        return [*self.interference, *(each for source in self.sources for each in source.channel.interference)]

    def blocks(self, block_size: int = 1 << 18) -> Iterator[Samples]:
        """Yield the samples in blocks of `block_size`, in memory that does not grow with the duration."""
        require_positive(block_size=block_size)
        count, rate_hz = self.sample_count, self.sample_rate_hz
        noise_rng, jamming_rng, receiver_rng = np.random.default_rng(self.seed).spawn(3)
        layers = heapq.merge(
            interference_layers(self.all_interference, count, rate_hz, jamming_rng),
            *(self._layers(number) for number in range(len(self.sources))),
            key=lambda layer: layer.first,
        )
        mixed = mix(layers, count, noise_rng, self.noise)
        reader = ChunkReader(self.receiver.digitize(mixed, count, rate_hz, receiver_rng))
        return (reader.read(start, min(start + block_size, count)) for start in range(0, count, block_size))

    def samples(self) -> Samples:
        """Return all the samples as one array of shape (sample_count,)."""
        return next(self.blocks(self.sample_count))

    def truth(self) -> list[Truth]:
        """Return every packet that reaches into the band, in order of start, with its SNR after fading."""
        bursts = itertools.chain.from_iterable(self._truths(number) for number in range(len(self.sources)))
        return sorted(bursts, key=lambda burst: burst.start_s)

    def _path(self, number: int) -> FadingPath:
        rng = np.random.default_rng([self.seed, 1 + number])
        return FadingPath(self.sources[number].channel, rng, self.sample_rate_hz)

    def _packets(self, number: int) -> Iterator[tuple[Packet, int, float]]:
        """Yield a source's packets, each with its first sample and its offset from the receiver's true tuning."""
        for packet in self.sources[number].emitter.packets():
            first = round(packet.start_s * self.sample_rate_hz * self.receiver.clock_ratio)
            if first >= self.sample_count:
                return
            yield packet, first, packet.frequency_hz - self.center_frequency_hz + self.receiver.frequency_offset_hz

    def _layers(self, number: int) -> Iterator[Layer]:
        path, rate_hz = self._path(number), self.sample_rate_hz * self.receiver.clock_ratio
        for packet, first, offset_hz in self._packets(number):
            if packet.reaches(rate_hz, offset_hz):
                # Only a continuous packet is cut, and well after the scene ends.
                packet = packet.cut(2 * self.duration_s + 1) if math.isinf(packet.duration_s) else packet
                amplitude = math.sqrt(10 ** (self.sources[number].snr_db / 10) * packet.bandwidth_hz / rate_hz)
                chunks = path.carry(packet.chunks(rate_hz, offset_hz), first)
                yield Layer(first, packet.sample_count(rate_hz), amplitude, chunks)

    def _truths(self, number: int) -> Iterator[Truth]:
        source, path, clock = self.sources[number], self._path(number), self.receiver.clock_ratio
        for packet, first, offset_hz in self._packets(number):
            low_hz, high_hz = received_band(offset_hz / clock, packet.bandwidth_hz, self.sample_rate_hz)
            if high_hz <= low_hz:
                continue
            start_s, whole_s = first / self.sample_rate_hz, packet.duration_s * clock
            duration_s = min(whole_s, self.sample_count / self.sample_rate_hz - start_s)
            share = (high_hz - low_hz) / packet.bandwidth_hz * (1 if math.isinf(whole_s) else duration_s / whole_s)
            snr_db = source.snr_db
            if source.channel != AWGN:
                snr_db += 10 * math.log10(path.power_gain(start_s, start_s + duration_s, low_hz, high_hz))
            box = start_s, duration_s, (low_hz + high_hz) / 2, high_hz - low_hz
            yield Truth(*box, snr_db, source.emitter.label, packet.mode, round(share, 6))


def draw_packet(emitter: Emitter, rng: np.random.Generator) -> Packet:
    """Draw one of the emitter's first few packets."""
    return list(itertools.islice(emitter.packets(), int(rng.integers(_PACKETS_TO_CHOOSE_FROM)) + 1))[-1]


def draw_offset_hz(packet: Packet, rng: np.random.Generator, span_hz: float) -> float:
    """Draw an offset at which the packet fits in a band of `span_hz`, or return zero if it is too wide."""
    return rng.uniform(-0.5, 0.5) * max(span_hz - packet.bandwidth_hz, 0)


def single_burst(
    emitter: Emitter,
    rng: np.random.Generator,
    sample_rate_hz: float,
    snr_db: float,
    channel: Channel = AWGN,
    receiver: Receiver = IDEAL,
    longest_s: float = 12e-3,
    *,
    offset_hz: float | None = None,
    margin_s: float | None = None,
) -> tuple[Samples, Truth]:
    """Return one packet, or its first `longest_s`, in unit-power noise, with its ground truth.

    `snr_db` holds in band, after the channel. By default the packet lies at a random offset in the flat part of the
    band, and the noise before and after it each lasts 5 to 20% as long, plus 256 samples.

    >>> from rfwarden.simulate import LINKS
    >>> rng = np.random.default_rng(0)
    >>> samples, truth = single_burst(LINKS["futaba-fasst"].draw(rng), rng, 10e6, snr_db=12, margin_s=0)
    >>> samples.shape, truth.label, truth.duration_s
    ((17000,), 'futaba-fasst', 0.0017)
    """
    require_positive(sample_rate_hz=sample_rate_hz, longest_s=longest_s)
    require_finite(snr_db=snr_db, offset_hz=offset_hz or 0, margin_s=margin_s or 0)
    packet = draw_packet(emitter, rng).cut(longest_s)
    if offset_hz is None:
        offset_hz = draw_offset_hz(packet, rng, min(FLAT_SHARE, receiver.passband_share) * sample_rate_hz)
    offset_hz += receiver.frequency_offset_hz
    low_hz, high_hz = received_band(offset_hz / receiver.clock_ratio, packet.bandwidth_hz, sample_rate_hz)
    if high_hz <= low_hz:
        raise InputError("offset_hz", "puts the burst outside the band", "Lower it, or the receiver's frequency offset")

    sent = packet.chunks(sample_rate_hz * receiver.clock_ratio, offset_hz)
    signal = unit_power(np.concatenate(list(FadingPath(channel, rng, sample_rate_hz).carry(sent))))
    if margin_s is None:
        before, after = (256 + round(len(signal) * rng.uniform(0.05, 0.2)) for _ in range(2))
    else:
        before = after = max(round(margin_s * sample_rate_hz), 0)
    count = before + len(signal) + after
    amplitude = math.sqrt(10 ** (snr_db / 10) * (high_hz - low_hz) / sample_rate_hz)
    layers = interference_layers(channel.interference, count, sample_rate_hz, rng)
    layers.append(Layer(before, len(signal), amplitude, [signal]))
    samples = np.concatenate(list(receiver.digitize(mix(layers, count, rng), count, sample_rate_hz, rng)))
    box = before / sample_rate_hz, len(signal) / sample_rate_hz, (low_hz + high_hz) / 2, high_hz - low_hz
    return samples, Truth(*box, snr_db, emitter.label, packet.mode, round((high_hz - low_hz) / packet.bandwidth_hz, 6))
