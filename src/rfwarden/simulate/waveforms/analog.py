"""Signals that carry no symbols: noise, voice FM and a wandering carrier."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.oscillator import frequency_modulate, phasor
from rfwarden.simulate.power import gaussian_noise
from rfwarden.simulate.resample import filter_stream


@dataclass(frozen=True)
class BandNoise:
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
class ToneFm:
    """FM by a few steady tones: voice-band ones for a walkie-talkie, very slow ones for a drifting carrier."""

    deviation_hz: float
    tones_hz: tuple[float, ...]

    @property
    def rate_hz(self) -> float:
        return 4 * self.bandwidth_hz

    @property
    def bandwidth_hz(self) -> float:
        """After Carson's rule, narrowed because the tones seldom peak together."""
        reach = min(1.0, 1.65 / len(self.tones_hz) ** 0.5)
        return 2 * (self.deviation_hz * reach + float(np.mean(self.tones_hz)) / 2)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        return frequency_modulate(self._frequencies(rng.random((len(self.tones_hz), 1)), count))

    def _frequencies(self, phases: Floats, count: int) -> Iterator[Floats]:
        for first in range(0, count, CHUNK):
            times_s = np.arange(first, min(first + CHUNK, count)) / self.rate_hz
            yield phasor(np.outer(self.tones_hz, times_s) + phases).real.mean(axis=0) * self.deviation_hz / self.rate_hz
