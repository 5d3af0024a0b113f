"""Single-carrier PSK, QAM and on-off keying."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.power import band_edges
from rfwarden.simulate.waveforms.pulses import Shape, pulse, pulse_train
from rfwarden.simulate.waveforms.symbols import constellation, random_symbols


@lru_cache(maxsize=256)
def relative_bandwidth(shape: Shape, parameter: float, samples_per_symbol: int) -> float:
    """Occupied bandwidth over symbol rate, for independent symbols."""
    low, high = band_edges(np.abs(fft.fft(pulse(shape, parameter, samples_per_symbol), 1024)) ** 2)
    return (high - low) * samples_per_symbol


@dataclass(frozen=True)
class Linear:
    symbol_rate_hz: float
    order: int
    shape: Shape = "root-raised-cosine"
    shape_parameter: float = 0.35
    preamble_symbols: int = 0
    """Opposite corners of the constellation in turn."""

    @property
    def samples_per_symbol(self) -> int:
        return 4 if self.shape.endswith("cosine") else 8

    @property
    def rate_hz(self) -> float:
        return self.symbol_rate_hz * self.samples_per_symbol

    @property
    def bandwidth_hz(self) -> float:
        return self.symbol_rate_hz * relative_bandwidth(self.shape, self.shape_parameter, self.samples_per_symbol)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        taps = pulse(self.shape, self.shape_parameter, self.samples_per_symbol)
        size = (min(count, CHUNK) + len(taps)) // self.samples_per_symbol
        return pulse_train(self._symbols(rng, size), taps, self.samples_per_symbol)

    def _symbols(self, rng: np.random.Generator, size: int) -> Iterator[Samples]:
        corner = constellation(self.order)[0]
        preamble = np.resize(np.array([corner, -corner]) / abs(corner), self.preamble_symbols)
        yield np.concatenate([preamble, random_symbols(rng, self.order, size)])
        while True:
            yield random_symbols(rng, self.order, size)


@dataclass(frozen=True)
class OnOff:
    """Each bit is one of two words of chips, as in Manchester or pulse-width codes."""

    chip_rate_hz: float
    words: tuple[tuple[int, ...], tuple[int, ...]] = ((0, 1), (1, 0))
    cutoff: float = 1.5

    @property
    def rate_hz(self) -> float:
        return self.chip_rate_hz * 8

    @property
    def bandwidth_hz(self) -> float:
        return self.chip_rate_hz * relative_bandwidth("rectangular", self.cutoff, 8)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        words = np.array(self.words, np.complex64)
        size = min(count, CHUNK) // (8 * words.shape[1]) + 8
        chips = (words[rng.integers(2, size=size)].ravel() for _ in range(count // CHUNK + 1))
        return pulse_train(chips, pulse("rectangular", self.cutoff, 8), 8)
