"""OFDM: the modulator, and a waveform with any numerology."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Integers, Samples
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.power import OCCUPIED_SHARE
from rfwarden.simulate.waveforms.symbols import random_symbols


def modulate(grid: Samples, fft_size: int, prefixes: Sequence[int] | Integers, taper: int = 0) -> Samples:
    """Turn a (symbols, carriers) grid, whose column `carriers // 2` is at DC, into samples.

    Each symbol fades in over `taper` samples while the one before it fades out.
    """
    symbols, carriers = grid.shape
    below = carriers // 2
    spectra = np.zeros((symbols, fft_size), np.complex64)
    spectra[:, : carriers - below] = grid[:, below:]
    spectra[:, fft_size - below :] = grid[:, :below]
    bodies = fft.ifft(spectra, norm="ortho", overwrite_x=True)
    lengths = np.asarray(prefixes)
    longest = int(lengths.max())
    samples = np.concatenate([bodies[:, fft_size - longest :], bodies], axis=1)
    if taper:
        rise = (np.sin(np.pi / 2 * (np.arange(taper) + 0.5) / taper) ** 2).astype(np.float32)
        edges = np.arange(1, symbols)[:, None], (longest - lengths[1:, None]) + np.arange(taper)
        samples[edges] = samples[edges] * rise + bodies[:-1, :taper] * (1 - rise)
    if lengths.min() == longest:
        return samples.ravel()
    return samples[np.arange(longest + fft_size) >= longest - lengths[:, None]]


@dataclass(frozen=True)
class Ofdm:
    spacing_hz: float
    fft_size: int
    carriers: int
    prefix: int
    """In samples at `fft_size` times the spacing."""
    order: int = 4
    pilot_step: int = 0
    """Every so many carriers is a BPSK pilot; 0 for none."""
    pilot_stagger: int = 0
    """How many carriers the pilots move from one symbol to the next."""
    pilot_gain: float = 1.0
    null_dc: bool = True
    training_symbols: int = 0
    """Repeats of one known symbol that open the packet."""
    taper: int = 0

    @property
    def oversampling(self) -> int:
        # A nearly full FFT leaves no room for the skirts.
        return 2 if self.carriers > 0.6 * self.fft_size else 1

    @property
    def rate_hz(self) -> float:
        return self.spacing_hz * self.fft_size * self.oversampling

    @property
    def bandwidth_hz(self) -> float:
        # The side lobes add about one carrier.
        return self.spacing_hz * (self.carriers * OCCUPIED_SHARE + 1)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        size, prefix = self.fft_size * self.oversampling, self.prefix * self.oversampling
        symbols = min(count, 2 * CHUNK) // (size + prefix) + 1
        known = random_symbols(np.random.default_rng(self.carriers), 2, self.carriers)
        for first in itertools.count(0, symbols):
            grid = random_symbols(rng, self.order, (symbols, self.carriers))
            if self.pilot_step:
                moved = np.arange(first, first + symbols) * self.pilot_stagger % self.pilot_step
                is_pilot = np.arange(self.carriers) % self.pilot_step == moved[:, None]
                grid = np.where(is_pilot, known * self.pilot_gain, grid)
            grid[: max(self.training_symbols - first, 0)] = known
            if self.null_dc:
                grid[:, self.carriers // 2] = 0
            yield modulate(grid, size, [prefix] * symbols, self.taper * self.oversampling)
