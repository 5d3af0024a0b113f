"""DJI's links: Lightbridge, OcuSync and DroneID.

Lightbridge's timing is from Gluege et al. (NCTA 2023). Carriers, prefixes and the places of the reference symbols are
those of RUB-SysSec/DroneSecurity. DroneID's two roots and their mapping are those of proto17/dji_droneid. What is
marked unverified is drawn for each device.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.simulate.baseband import OCCUPIED_SHARE
from rfwarden.simulate.choices import draw_seed, pick
from rfwarden.simulate.emitter import (
    Emitter,
    EmitterKind,
    Hopper,
    Slot,
    crystal_error,
    draw_linear_transmitter,
    hop_sequence,
)
from rfwarden.simulate.waveforms.linear import random_symbols, zadoff_chu
from rfwarden.simulate.waveforms.ofdm import LTE_SPACING_HZ, Ofdm, modulate

# Carriers and the FFT size that we make them with.
_OCUSYNC = {"uplink-1.1": (73, 256), "uplink-2.2": (145, 512), "downlink-9": (601, 1024), "downlink-18": (1201, 2048)}


@dataclass(frozen=True)
class DjiFrame:
    """An LTE-like OFDM frame with Zadoff-Chu reference symbols, as OcuSync and DroneID send."""

    carriers: int
    """Including the empty one at DC."""
    fft_size: int
    symbols: int
    references: tuple[tuple[int, int], ...]
    """The index, from zero, and the root of each Zadoff-Chu symbol."""
    order: int = 4
    taper: int = 0

    @property
    def prefixes(self) -> list[int]:
        """Each symbol's cyclic prefix in samples: 80 in 1024 for the first and last, and 72 for the rest."""
        return [length * self.fft_size // 1024 for length in (80, *[72] * (self.symbols - 2), 80)]

    @property
    def rate_hz(self) -> float:
        return LTE_SPACING_HZ * self.fft_size

    @property
    def bandwidth_hz(self) -> float:
        return LTE_SPACING_HZ * (self.carriers * OCCUPIED_SHARE + 1)

    @property
    def duration_s(self) -> float:
        return (self.symbols * self.fft_size + sum(self.prefixes)) / self.rate_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        grid = random_symbols(rng, self.order, (self.symbols, self.carriers))
        for symbol, root in self.references:
            grid[symbol] = zadoff_chu(root, self.carriers)
        grid[:, self.carriers // 2] = 0
        yield modulate(grid, self.fft_size, self.prefixes, self.taper)


def _drone_id_frame(symbols: int = 9, taper: int = 0) -> DjiFrame:
    """Return DroneID's frame of nine symbols, or of eight for older aircraft, which leave out the first."""
    return DjiFrame(601, 1024, symbols, ((symbols - 6, 600), (symbols - 4, 147)), taper=taper)


def _lightbridge(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # The numerology and the period are unverified.
    fft_size = pick(rng, (64, 128, 256))
    carriers = int(fft_size * rng.uniform(0.56, 0.82)) | 1
    waveform = Ofdm(
        rng.uniform(1.1e6, 1.25e6) / carriers,
        fft_size,
        carriers,
        prefix=fft_size // pick(rng, (4, 8, 16)),
        order=pick(rng, (2, 4, 4, 16)),
        pilot_step=pick(rng, (0, 6, 12)),
        training_symbols=pick(rng, (1, 2)),
        taper=pick(rng, (0, fft_size // 32)),
    )
    period_s, hops = rng.uniform(12e-3, 16e-3), hop_sequence(rng, 2404e6, 1.7e6, 45)
    return Hopper(label, (Slot(mode, waveform, 2.18e-3),), period_s, hops, draw_seed(rng), draw_linear_transmitter(rng))


def _ocusync(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # Roots, periods, channels and the places of the downlink's references are unverified.
    carriers, fft_size = _OCUSYNC[mode]
    if mode.startswith("uplink"):
        symbols, places, order = 7, [0, 6], 4
        period_s = rng.uniform(4e-3, 14e-3)
        hops = hop_sequence(rng, 2404e6, *((2e6, 37) if carriers == 73 else (3e6, 25)))
    else:
        symbols, places, order = 15, pick(rng, ([0], [0, 7], [0, 14], [0, 7, 14])), pick(rng, (4, 16, 64))
        period_s = rng.uniform(1.3e-3, 5e-3)
        hops = hop_sequence(rng, pick(rng, (2411.5e6, 5740.5e6)), 10e6, 7, used=1)
    roots = [root for root in range(1, carriers) if np.gcd(root, carriers) == 1]
    references = tuple((place, pick(rng, roots)) for place in places)
    frame = DjiFrame(carriers, fft_size, symbols, references, order, taper=pick(rng, (0, 1, 4)) * fft_size // 256)
    slot = Slot(mode, frame, frame.duration_s)
    return Hopper(label, (slot,), period_s, hops, draw_seed(rng), draw_linear_transmitter(rng))


def _drone_id(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    frame = _drone_id_frame(9 if mode == "9-symbol" else 8, taper=pick(rng, (0, 0, 4, 16)))
    # The ends of both ranges are known. The 5.8 GHz channels between them are unverified.
    grid_hz = pick(rng, (np.linspace(2414.5e6, 2474.5e6, 5), np.linspace(5721.5e6, 5831.5e6, 6)))
    hops = tuple((rng.permutation(grid_hz) * crystal_error(rng)).tolist())
    slot, period_s = Slot(mode, frame, frame.duration_s), rng.uniform(0.58, 0.64)
    return Hopper(label, (slot,), period_s, hops, draw_seed(rng), draw_linear_transmitter(rng))


KINDS = (
    EmitterKind("dji-lightbridge", ("uplink",), _lightbridge, is_drone=True),
    EmitterKind("dji-ocusync", tuple(_OCUSYNC), _ocusync, is_drone=True),
    EmitterKind("dji-droneid", ("9-symbol", "8-symbol"), _drone_id, is_drone=True),
)
