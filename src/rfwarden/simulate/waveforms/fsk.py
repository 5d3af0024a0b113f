"""Continuous-phase FSK, plain or spread."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.oscillator import frequency_modulate
from rfwarden.simulate.power import occupied_band
from rfwarden.simulate.waveforms.pulses import pulse, pulse_train
from rfwarden.simulate.waveforms.symbols import plain_bytes


@dataclass(frozen=True)
class Fsk:
    symbol_rate_hz: float
    """The chip rate, if it is spread."""
    index: float
    """h: the distance between neighbouring tones over the symbol rate. MSK has 0.5."""
    gaussian_bt: float | None = None
    levels: int = 2
    preamble: tuple[int, ...] = ()
    """Odd numbers are tones; 0 is the bare carrier."""
    whitened: bool = True
    code: tuple[int, ...] = ()
    """Each bit sends these chips or their inverse."""
    code_shifts: bool = False
    """Whether further bits choose a rotation of the code."""

    @property
    def samples_per_symbol(self) -> int:
        # Three times Carson's bandwidth keeps the first side lobes.
        return max(8, 2 * math.ceil(1.5 * (self.index * (self.levels - 1) + 1)))

    @property
    def rate_hz(self) -> float:
        return self.symbol_rate_hz * self.samples_per_symbol

    @property
    def bandwidth_hz(self) -> float:
        gaussian_bt = self.gaussian_bt and round(self.gaussian_bt, 1)
        return self.symbol_rate_hz * _relative_bandwidth(round(self.index, 2), gaussian_bt, self.levels)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        per_symbol = self.samples_per_symbol
        taps = pulse("gaussian", self.gaussian_bt, per_symbol) if self.gaussian_bt else np.ones(per_symbol)
        taps = (taps * self.index / (2 * per_symbol)).astype(np.float32)
        size = (min(count, CHUNK) + len(taps)) // per_symbol + 1
        return frequency_modulate(pulse_train(self._symbols(rng, size), taps, per_symbol))

    def _symbols(self, rng: np.random.Generator, size: int) -> Iterator[Floats]:
        yield np.concatenate([self.preamble, self._payload(rng, size)]).astype(np.float32)
        while True:
            yield self._payload(rng, size)

    def _payload(self, rng: np.random.Generator, size: int) -> Floats:
        if self.code:
            length = len(self.code)
            words = size // length + 1
            shifts = rng.integers(length if self.code_shifts else 1, size=(words, 1))
            chips = np.array(self.code)[(shifts + np.arange(length)) % length]
            return (chips * (2 * rng.integers(2, size=(words, 1)) - 1)).astype(np.float32).ravel()
        if self.whitened or self.levels > 2:
            return (2 * rng.integers(self.levels, size=size) - (self.levels - 1)).astype(np.float32)
        return 2 * np.unpackbits(plain_bytes(rng, size // 8 + 1)).astype(np.float32) - 1


@lru_cache(maxsize=8192)
def _relative_bandwidth(index: float, gaussian_bt: float | None, levels: int) -> float:
    """Measured, since the closed forms cover only rectangular pulses."""
    probe = Fsk(1.0, index, gaussian_bt, levels)
    low, high = occupied_band(next(probe.chunks(np.random.default_rng(0), CHUNK // 2)))
    return (high - low) * probe.rate_hz
