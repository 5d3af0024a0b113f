"""The channel from an emitter to the antenna: multipath fading, drift, dropouts and interference.

Fading is a tapped delay line. Each tap follows Clarke's model (Bell System Technical Journal, 1968), as a sum of N
sinusoids with Doppler shift f_d, angles of arrival a_n and random phases p_n:

    g(t) = sum_n exp(j (2 pi f_d cos(a_n) t + p_n)) / sqrt(N)

Its envelope is Rayleigh, and its autocorrelation is J0(2 pi f_d tau). A direct ray makes the first tap Rician.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.baseband import gaussian_noise, phasor
from rfwarden.simulate.choices import draw_seed, log_uniform, require_finite, require_positive
from rfwarden.simulate.emitter import CHUNK, Packet
from rfwarden.simulate.resample import FLAT_SHARE, filter_stream

# With 32 scatterers the envelope is within 1% of Rayleigh's distribution.
_SCATTERERS = 32
# Gains are computed this many times in a cycle of the fastest change, and interpolated linearly.
_KNOTS_PER_CYCLE = 64


class Interference(Protocol):
    """Energy that is added to a scene and is not in its ground truth."""

    @property
    def power_db(self) -> float:
        """Its power while it is on, over the noise power of the whole band."""

    def chunks(self, rng: np.random.Generator, count: int, sample_rate_hz: float) -> Iterator[Samples]:
        """Yield at least `count` samples, with unit power while it is on."""


@dataclass(frozen=True)
class BandNoise:
    """A `Waveform` of band-limited Gaussian noise."""

    bandwidth_hz: float
    steepness: int = 16
    """The order of its Butterworth edges; 8 or more."""

    @property
    def rate_hz(self) -> float:
        return 1.5 * self.bandwidth_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        # This puts the 99% points, not the 3 dB points, at the band's edges.
        cutoff = self.bandwidth_hz / self.rate_hz / 2 / (1 + 0.55 / self.steepness)
        white = (gaussian_noise(rng, min(count, CHUNK)) for _ in range(0, count, CHUNK))
        return filter_stream(white, count, lambda cycles: (1 + (cycles / cutoff) ** (2 * self.steepness)) ** -0.5)


@dataclass(frozen=True)
class BurstInterference:
    """One burst of noise in each period, at a random time and frequency."""

    power_db: float = 10.0
    period_s: float = 5e-3
    duration_s: float = 0.3e-3
    bandwidth_hz: float = 1e6

    def __post_init__(self) -> None:
        require_finite(power_db=self.power_db)
        require_positive(period_s=self.period_s, duration_s=self.duration_s, bandwidth_hz=self.bandwidth_hz)

    def chunks(self, rng: np.random.Generator, count: int, sample_rate_hz: float) -> Iterator[Samples]:
        period = max(round(self.period_s * sample_rate_hz), 1)
        room_hz = max(FLAT_SHARE * sample_rate_hz - self.bandwidth_hz, 0) / 2
        for _ in range(0, count, period):
            burst = Packet(0, min(self.duration_s, self.period_s), 0, "", BandNoise(self.bandwidth_hz), draw_seed(rng))
            idle = period - burst.sample_count(sample_rate_hz)
            before = int(rng.integers(idle + 1))
            yield from _silence(before)
            yield from burst.chunks(sample_rate_hz, rng.uniform(-room_hz, room_hz))
            yield from _silence(idle - before)


@dataclass(frozen=True)
class ImpulsiveJamming:
    """Bernoulli-Gaussian noise: single samples at random times."""

    power_db: float = 30.0
    impulses_per_s: float = 5e3

    def __post_init__(self) -> None:
        require_finite(power_db=self.power_db)
        require_positive(impulses_per_s=self.impulses_per_s)

    def chunks(self, rng: np.random.Generator, count: int, sample_rate_hz: float) -> Iterator[Samples]:
        for chunk in _silence(count):
            hits = rng.binomial(len(chunk), min(self.impulses_per_s / sample_rate_hz, 1))
            chunk[rng.choice(len(chunk), hits, replace=False)] = gaussian_noise(rng, hits)
            yield chunk


@dataclass(frozen=True)
class BarrageJamming:
    """Steady noise over part of the band, or with no `bandwidth_hz` over all of it."""

    power_db: float = 10.0
    bandwidth_hz: float | None = None
    offset_hz: float = 0.0

    def __post_init__(self) -> None:
        require_finite(power_db=self.power_db, offset_hz=self.offset_hz)
        if self.bandwidth_hz is not None:
            require_positive(bandwidth_hz=self.bandwidth_hz)

    def chunks(self, rng: np.random.Generator, count: int, sample_rate_hz: float) -> Iterator[Samples]:
        if self.bandwidth_hz is None:
            return (gaussian_noise(rng, min(count, CHUNK)) for _ in range(0, count, CHUNK))
        noise = Packet(0, count / sample_rate_hz, 0, "", BandNoise(self.bandwidth_hz), draw_seed(rng))
        return noise.chunks(sample_rate_hz, self.offset_hz)


def _silence(count: int) -> Iterator[Samples]:
    return (np.zeros(min(CHUNK, count - first), np.complex64) for first in range(0, count, CHUNK))


@dataclass(frozen=True)
class Dropouts:
    """The signal, but not the noise, vanishes once in each period, at a random time."""

    period_s: float = 10e-3
    duration_s: float = 0.5e-3

    def __post_init__(self) -> None:
        require_positive(period_s=self.period_s, duration_s=self.duration_s)


@dataclass(frozen=True)
class Channel:
    """A channel's statistics, with a mean power gain of 1. The default, with the receiver's noise, is AWGN."""

    delays_s: tuple[float, ...] = (0.0,)
    """Each tap's delay, which is rounded to whole samples."""
    powers_db: tuple[float, ...] = (0.0,)
    k_factor: float = math.inf
    """The first tap's direct over its scattered power: 0 is Rayleigh. Later taps are always Rayleigh."""
    doppler_hz: float = 0.0
    drift_db: float = 0.0
    """The level swings this far above and below its mean in decibels, as a sine."""
    drift_period_s: float = 1.0
    dropouts: Dropouts | None = None
    interference: tuple[Interference, ...] = ()

    def __post_init__(self) -> None:
        if not self.delays_s or len(self.delays_s) != len(self.powers_db) or min(self.delays_s) < 0:
            raise InputError("delays_s", "do not describe the taps", "Give one delay, zero or more, for each power")
        if not self.k_factor >= 0:
            raise InputError("k_factor", f"is {self.k_factor}", "Give a ratio of powers, 0 or more")
        require_finite(doppler_hz=self.doppler_hz, drift_db=self.drift_db)
        require_positive(drift_period_s=self.drift_period_s)


AWGN = Channel()


def rayleigh(doppler_hz: float, delays_s: tuple[float, ...] = (0.0,)) -> Channel:
    """Return a Rayleigh channel in which each tap is 3 dB weaker than the one before."""
    return rician(0.0, doppler_hz, delays_s)


def rician(k_factor: float, doppler_hz: float, delays_s: tuple[float, ...] = (0.0,)) -> Channel:
    """Return a channel whose first tap is Rician, and in which each tap is 3 dB weaker than the one before."""
    return Channel(delays_s, tuple(-3.0 * tap for tap in range(len(delays_s))), k_factor, doppler_hz)


def draw_channel(rng: np.random.Generator) -> Channel:
    """Draw a cable, a clear line of sight or a cluttered room, with the Doppler of up to 30 m/s at 2.4 GHz."""
    if rng.random() < 0.25:
        return AWGN
    delays_s = np.sort(rng.uniform(0.1, 1, rng.integers(1, 5))) * log_uniform(rng, 50e-9, 800e-9)
    powers_db = -rng.uniform(0, 15) - rng.uniform(3, 15) * delays_s / delays_s[-1]
    k_factor = 0.0 if rng.random() < 0.2 else log_uniform(rng, 2, 100)
    return Channel((0.0, *delays_s.tolist()), (0.0, *powers_db.tolist()), k_factor, log_uniform(rng, 1, 240))


class FadingPath:
    """One realisation of a channel. It is a function of time, so successive packets fade together."""

    def __init__(self, channel: Channel, rng: np.random.Generator, sample_rate_hz: float) -> None:
        self._channel = channel
        self._rate_hz = sample_rate_hz
        self._delays = np.rint(np.array(channel.delays_s) * sample_rate_hz).astype(int)
        taps = len(self._delays)
        # Angles of arrival are spread over half a circle, so that no two share a Doppler shift. The last is direct.
        angles = np.pi * (np.arange(_SCATTERERS + 1) + rng.random((taps, _SCATTERERS + 1))) / _SCATTERERS
        angles[:, -1] = rng.uniform(0, np.pi)
        self._shifts_hz = channel.doppler_hz * np.cos(angles)
        shares = np.full(angles.shape, 1 / _SCATTERERS)
        shares[:, -1] = 0
        shares[0] /= 1 + channel.k_factor
        shares[0, -1] = 1 - 1 / (1 + channel.k_factor)
        powers = 10 ** (np.array(channel.powers_db) / 10)
        self._weights = np.sqrt(shares * (powers / powers.sum())[:, None]) * phasor(rng.random(angles.shape))
        self._drift_phase = rng.random()
        self._dropout_seed = draw_seed(rng)

    def gains(self, times_s: Floats) -> Samples:
        """Return the complex gains, of shape (taps, times), with drift and without dropouts."""
        scattered = phasor(self._shifts_hz[:, :, None] * times_s)
        swing = np.sin(2 * np.pi * (times_s / self._channel.drift_period_s + self._drift_phase))
        gains = (self._weights[:, None] @ scattered)[:, 0] * 10 ** (self._channel.drift_db * swing / 20)
        return gains.astype(np.complex64)

    def power_gain(self, start_s: float, end_s: float, low_hz: float, high_hz: float) -> float:
        """Return the mean power gain over a box of time and of offset from the centre, without dropouts."""
        delays = phasor(-np.outer(np.linspace(low_hz, high_hz, 32), self._delays / self._rate_hz))
        return float(np.mean(np.abs(delays @ self.gains(np.linspace(start_s, end_s, 32))) ** 2))

    def carry(self, chunks: Iterable[Samples], first: int = 0) -> Iterator[Samples]:
        """Yield what is received of a transmission that starts at sample `first`. Echoes past its end are dropped."""
        if self._channel == AWGN:
            yield from chunks
            return
        longest = int(self._delays.max())
        held: Samples = np.zeros(longest, np.complex64)
        for chunk in chunks:
            count = len(chunk)
            held = np.concatenate([held[len(held) - longest :], chunk])
            received = np.zeros(count, np.complex64)
            for delay, gain in self._gain_by_delay(first, count):
                received += held[longest - delay : longest - delay + count] * gain
            self._drop(received, first)
            first += count
            yield received

    def _gain_by_delay(self, first: int, count: int) -> Iterator[tuple[int, Samples]]:
        channel = self._channel
        fastest_hz = max(abs(channel.doppler_hz), 1 / channel.drift_period_s)
        step = int(np.clip(self._rate_hz / fastest_hz / _KNOTS_PER_CYCLE, 1, count))
        gains = self.gains((first + np.arange(0, count + step, step)) / self._rate_hz)
        between = (np.arange(step) / step).astype(np.complex64)
        for delay in set(self._delays.tolist()):
            knots = gains[self._delays == delay].sum(axis=0)[:, None]
            yield delay, (knots[:-1] + np.diff(knots, axis=0) * between).ravel()[:count]

    def _drop(self, samples: Samples, first: int) -> None:
        if (dropouts := self._channel.dropouts) is None:
            return
        period = max(round(dropouts.period_s * self._rate_hz), 1)
        length = min(round(dropouts.duration_s * self._rate_hz), period)
        for number in range(first // period, (first + len(samples)) // period + 1):
            delay = int(np.random.default_rng([self._dropout_seed, number]).integers(period - length + 1))
            start = number * period + delay - first
            samples[max(start, 0) : max(start + length, 0)] = 0
