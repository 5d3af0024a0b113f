"""Energy that is added to a scene but is not in its truth. Powers are over the noise of the whole band."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.simulate.choices import draw_seed, require_finite, require_positive
from rfwarden.simulate.emitter import CHUNK, Packet
from rfwarden.simulate.power import gaussian_noise
from rfwarden.simulate.resample import FLAT_SHARE
from rfwarden.simulate.waveforms.analog import BandNoise


class Interference(Protocol):
    @property
    def power_db(self) -> float:
        """While it is on."""

    def chunks(self, rng: np.random.Generator, count: int, sample_rate_hz: float) -> Iterator[Samples]:
        """At least `count` samples, with unit power while it is on."""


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
