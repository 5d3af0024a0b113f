"""OFDM: the modulator, a waveform with any numerology, and LTE.

LTE follows 3GPP TS 36.211 with the normal cyclic prefix. Its signals are in their standard places, with random bits.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Integers, Samples
from rfwarden.identity.droneid import zadoff_chu
from rfwarden.simulate.baseband import OCCUPIED_SHARE, occupied_band, phasor, tone
from rfwarden.simulate.emitter import CHUNK
from rfwarden.simulate.waveforms.linear import random_symbols

LTE_SPACING_HZ = 15e3
"""LTE's subcarrier spacing, which DJI's frames also use."""
SUBFRAME_S = 1e-3
_PRIMARY_SYNC_ROOTS = (25, 29, 34)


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
    """Cyclic-prefix OFDM with any numerology, and optional pilots and training symbols."""

    spacing_hz: float
    fft_size: int
    carriers: int
    prefix: int
    """The cyclic prefix, in samples at `fft_size` times the spacing."""
    order: int = 4
    pilot_step: int = 0
    """The distance in carriers between BPSK pilots, or 0 for none."""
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


def _fft_size(carriers: int) -> int:
    """Return the smallest fast FFT size with room for the skirts. A multiple of 128 keeps LTE's prefixes whole."""
    return 128 * fft.next_fast_len(math.ceil(1.5 * carriers / 128))


def _prefixes(fft_size: int) -> list[int]:
    return [length * fft_size // 128 for length in (10, 9, 9, 9, 9, 9, 9) * 2]


@dataclass(frozen=True)
class LteDownlink:
    """An LTE cell's downlink, with cell-specific references, sync signals and the broadcast channel."""

    resource_blocks: int
    load: float
    """The share of resource blocks with data. An idle cell sends only reference, sync and broadcast signals."""
    cell: int = 0
    antenna_ports: int = 1
    subframe_loads: tuple[float, ...] = (1.0,)
    """Factors of `load` for successive subframes, which repeat. Light traffic fills some and leaves the rest idle."""
    control_symbols: int = 1
    """How many symbols at the start of each subframe, from 1 to 3, hold control channels."""

    @property
    def rate_hz(self) -> float:
        return LTE_SPACING_HZ * _fft_size(12 * self.resource_blocks)

    @property
    def bandwidth_hz(self) -> float:
        return LTE_SPACING_HZ * (12 * self.resource_blocks * OCCUPIED_SHARE + 2)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        carriers = 12 * self.resource_blocks
        size = _fft_size(carriers)
        numbers = itertools.count(int(rng.integers(10)))
        # Up to a frame at a time, so that the first chunk's power is typical.
        subframes = min(10, math.ceil(count / self.rate_hz / SUBFRAME_S))
        while True:
            grid = np.concatenate([self._subframe(rng, next(numbers)) for _ in range(subframes)])
            yield modulate(np.insert(grid, carriers // 2, 0, axis=1), size, _prefixes(size) * subframes, size // 64)

    def _subframe(self, rng: np.random.Generator, count: int) -> Samples:
        carriers, control, number = 12 * self.resource_blocks, self.control_symbols, count % 10
        load = self.load * self.subframe_loads[count % len(self.subframe_loads)]
        grid = random_symbols(rng, 4 ** int(rng.integers(1, 4)), (14, carriers))
        # Data are granted in groups of blocks, and control in scattered groups of four carriers.
        grid[control:] *= np.repeat(rng.random(self.resource_blocks // 3 + 1) < load, 36)[:carriers]
        grid[:control] *= np.repeat(rng.random((control, carriers // 4)) < 0.1 + load, 4, axis=1)
        references = np.random.default_rng([self.cell, number])
        for symbol, port in itertools.product((0, 4, 7, 11), range(self.antenna_ports)):
            first = (self.cell + 3 * (port + (symbol in (4, 11)))) % 6
            grid[symbol, first::6] = random_symbols(references, 4, carriers // 6)
        middle = carriers // 2
        if number in (0, 5):
            grid[5:7, middle - 36 : middle + 36] = 0
            grid[5, middle - 31 : middle + 31] = random_symbols(references, 2, 62)
            grid[6, middle - 31 : middle + 31] = np.delete(zadoff_chu(_PRIMARY_SYNC_ROOTS[self.cell % 3], 63), 31)
        if number == 0:
            grid[7:11, middle - 36 : middle + 36] = random_symbols(rng, 4, (4, 72))
        return grid


@dataclass(frozen=True)
class LteUplink:
    """SC-FDMA with a demodulation reference in the middle of each slot. NB-IoT uses 12 carriers or fewer."""

    carriers: int
    order: int = 4
    shortened: bool = False
    """The last symbol of each subframe is left free for sounding."""

    @property
    def rate_hz(self) -> float:
        return LTE_SPACING_HZ * _fft_size(self.carriers)

    @property
    def bandwidth_hz(self) -> float:
        return _uplink_bandwidth_hz(self.carriers)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        size = _fft_size(self.carriers)
        reference = self._reference(rng)
        # The uplink has no carrier at DC: all are moved by half a spacing, afresh in each symbol.
        half_step = 0.0 if self.carriers % 2 else 0.5 / size
        restart = phasor(-half_step * (np.cumsum(_prefixes(size)) + size * np.arange(14)))[:, None]
        while True:
            grid = fft.fft(random_symbols(rng, self.order, (14, self.carriers)), norm="ortho")
            grid[[3, 10]] = reference
            grid[13] *= not self.shortened
            samples = modulate(grid * restart, size, _prefixes(size), size // 16)
            yield samples * tone(half_step, len(samples))

    def _reference(self, rng: np.random.Generator) -> Samples:
        if self.carriers < 36:  # The standard tabulates QPSK sequences for these.
            return random_symbols(rng, 4, self.carriers)
        prime = next(n for n in range(self.carriers - 1, 2, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        return np.resize(zadoff_chu(int(rng.integers(1, prime)), prime), self.carriers)


@cache
def _uplink_bandwidth_hz(carriers: int) -> float:
    """Measure the occupied bandwidth, as side lobes make up much of a narrow grant's width."""
    probe = LteUplink(carriers)
    subframes = itertools.islice(probe.chunks(np.random.default_rng(0), 1), 1 + 100 // carriers)
    low, high = occupied_band(np.concatenate(list(subframes)))
    return (high - low) * probe.rate_hz
