"""Bluetooth's Enhanced Data Rate packet (Core Specification, volume 2, part A)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.simulate.oscillator import phasor
from rfwarden.simulate.waveforms.fsk import Fsk
from rfwarden.simulate.waveforms.linear import relative_bandwidth
from rfwarden.simulate.waveforms.pulses import pulse, pulse_train

_GUARD_SYMBOLS = 5
_ROLL_OFF = 0.4


@dataclass(frozen=True)
class EnhancedDataRate:
    """A GFSK access code and header, a guard time, then pi/4-DQPSK (order 4) or 8-DPSK (order 8) at 1 MBd."""

    header: Fsk
    header_symbols: int
    order: int

    @property
    def rate_hz(self) -> float:
        return self.header.rate_hz

    @property
    def bandwidth_hz(self) -> float:
        return 1e6 * relative_bandwidth("root-raised-cosine", _ROLL_OFF, 8)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        per_symbol = self.header.samples_per_symbol
        head = next(self.header.chunks(rng, self.header_symbols * per_symbol))[: self.header_symbols * per_symbol]
        steps = (rng.integers(self.order, size=count // per_symbol + 16) + (0.5 if self.order == 4 else 0)) / self.order
        # The carrier holds through the guard time, and for long enough before it to fill the filter.
        filling = 8
        steps[: filling + _GUARD_SYMBOLS] = 0
        taps = pulse("root-raised-cosine", _ROLL_OFF, per_symbol)
        body = next(pulse_train([phasor(np.cumsum(steps))], taps, per_symbol))[filling * per_symbol :]
        yield np.concatenate([head, body * head[-1]])
