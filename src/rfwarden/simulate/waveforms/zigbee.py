"""IEEE 802.15.4 at 2.4 GHz: O-QPSK with half-sine pulses at 2 Mchip/s."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.waveforms.symbols import plain_bytes

BYTE_S = 32e-6
HEADER_BYTES = 6
_SYMBOL_ZERO = "11011001110000110101001000101110"
_START_OF_FRAME = 0xA7
_SAMPLES_PER_CHIP = 8


@cache
def chip_table() -> Floats:
    """(16, 32). Symbols 1 to 7 rotate symbol 0 by four chips each; 8 to 15 are those with odd chips inverted."""
    zero = 2 * np.array(list(_SYMBOL_ZERO), np.float32) - 1
    lower = np.array([np.roll(zero, 4 * symbol) for symbol in range(8)])
    return np.concatenate([lower, lower * np.resize(np.array([1, -1], np.float32), 32)])


@dataclass(frozen=True)
class Zigbee:
    lead_s: float = 0.0
    """Bare carrier before the preamble."""
    rate_hz: float = 2e6 * _SAMPLES_PER_CHIP
    bandwidth_hz: float = 2.4e6
    """It is a form of MSK, which occupies 1.2 times its chip rate."""

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        length = max(round((count / self.rate_hz - self.lead_s) / BYTE_S) - HEADER_BYTES, 0)
        octets = np.concatenate([[0, 0, 0, 0, _START_OF_FRAME, length % 128], plain_bytes(rng, length + 1)])
        chips = chip_table()[np.column_stack([octets & 15, octets >> 4])].ravel()
        half_sine = np.sin(np.pi * np.arange(2 * _SAMPLES_PER_CHIP) / (2 * _SAMPLES_PER_CHIP))
        samples = np.outer(chips[::2], half_sine).ravel().astype(np.complex64)
        samples.imag[_SAMPLES_PER_CHIP:] = np.outer(chips[1::2], half_sine).ravel()[:-_SAMPLES_PER_CHIP]
        samples.imag[:_SAMPLES_PER_CHIP] = half_sine[_SAMPLES_PER_CHIP:]
        yield np.concatenate([np.full(round(self.lead_s * self.rate_hz), samples[0]), samples])
