"""LoRa frames and radar sweeps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.oscillator import frequency_modulate

_OVERSAMPLING = 4


@dataclass(frozen=True)
class Lora:
    """Plain up-chirps, two sync symbols, 2.25 down-chirps, then chirps rotated by the data."""

    sweep_hz: float
    spreading_factor: int
    preamble_symbols: int = 8

    @property
    def rate_hz(self) -> float:
        return self.sweep_hz * _OVERSAMPLING

    @property
    def bandwidth_hz(self) -> float:
        # The jumps in frequency spill about three bins past each end of the sweep.
        return self.sweep_hz * (1 + 6.5 / 2**self.spreading_factor)

    @property
    def symbol_s(self) -> float:
        return 2**self.spreading_factor / self.sweep_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        return frequency_modulate(self._frequencies(rng, count))

    def _frequencies(self, rng: np.random.Generator, count: int) -> Iterator[Floats]:
        size = _OVERSAMPLING << self.spreading_factor
        up = ((np.arange(size) + 0.5) / size - 0.5) / _OVERSAMPLING
        rotations = np.lib.stride_tricks.sliding_window_view(np.tile(up, 2), size)[:size:_OVERSAMPLING]
        # The default private sync word, 0x12, is sent as eight times each of its digits.
        yield np.concatenate([*rotations[[0] * self.preamble_symbols + [8, 16]], -up, -up, -up[: size // 4]])
        while True:
            yield rotations[rng.integers(len(rotations), size=min(count, CHUNK) // size + 1)].ravel()


@dataclass(frozen=True)
class Sweep:
    """A linear sweep that starts again every period. A negative `sweep_hz` goes down."""

    sweep_hz: float
    period_s: float

    @property
    def rate_hz(self) -> float:
        return 2 * self.bandwidth_hz

    @property
    def bandwidth_hz(self) -> float:
        return abs(self.sweep_hz) + 2 / self.period_s

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        period = self.period_s * self.rate_hz
        spans = (np.arange(first, min(first + CHUNK, count)) for first in range(0, count, CHUNK))
        return frequency_modulate((span / period % 1 - 0.5) * (self.sweep_hz / self.rate_hz) for span in spans)
