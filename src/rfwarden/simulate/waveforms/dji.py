"""The OFDM frames of DJI's DroneID and OcuSync.

Carriers, prefixes and the places of the reference symbols are those of RUB-SysSec/DroneSecurity. DroneID's two
roots and their mapping are those of proto17/dji_droneid.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.simulate.power import OCCUPIED_SHARE
from rfwarden.simulate.waveforms.ofdm import modulate
from rfwarden.simulate.waveforms.symbols import random_symbols, zadoff_chu

SPACING_HZ = 15e3


@dataclass(frozen=True)
class DjiFrame:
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
        """80 in 1024 for the first and last symbols, 72 for the rest."""
        return [length * self.fft_size // 1024 for length in (80, *[72] * (self.symbols - 2), 80)]

    @property
    def rate_hz(self) -> float:
        return SPACING_HZ * self.fft_size

    @property
    def bandwidth_hz(self) -> float:
        return SPACING_HZ * (self.carriers * OCCUPIED_SHARE + 1)

    @property
    def duration_s(self) -> float:
        return (self.symbols * self.fft_size + sum(self.prefixes)) / self.rate_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        grid = random_symbols(rng, self.order, (self.symbols, self.carriers))
        for symbol, root in self.references:
            grid[symbol] = zadoff_chu(root, self.carriers)
        grid[:, self.carriers // 2] = 0
        yield modulate(grid, self.fft_size, self.prefixes, self.taper)


def drone_id_frame(symbols: int = 9, taper: int = 0) -> DjiFrame:
    """Older aircraft leave out the first of the nine symbols."""
    return DjiFrame(601, 1024, symbols, ((symbols - 6, 600), (symbols - 4, 147)), taper=taper)
