"""What a transmitter's amplifier and synthesiser do to a packet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.simulate.oscillator import phasor
from rfwarden.simulate.power import mean_power


@dataclass(frozen=True)
class Transmitter:
    """The default is ideal."""

    ramp_s: float = 0.0
    """The time that the amplifier takes to rise, and to fall. Both lie within the packet."""
    backoff_db: float | None = None
    """Saturation over mean power, in Rapp's model with smoothness 2. None is linear."""
    pulling_hz: float = 0.0
    """How far switching on pulls the carrier. It settles with a time constant of four ramps."""

    def send(self, chunks: Iterable[Samples], count: int, rate_hz: float) -> Iterator[Samples]:
        """The first `count` samples, scaled so that the first chunk has unit power before the ramps."""
        ramp = min(round(self.ramp_s * rate_hz), count // 4)
        first, drive, gain = 0, 0.0, 0.0
        for chunk in chunks:
            chunk = chunk[: count - first]
            if self.backoff_db is not None:
                drive = drive or 10 ** (-self.backoff_db / 10) / (mean_power(chunk) or 1.0)
                load = (chunk.real**2 + chunk.imag**2) * drive
                chunk = chunk * (1 / np.sqrt(np.sqrt(1 + load * load)))
            gain = gain or (mean_power(chunk) or 1.0) ** -0.5
            chunk = (chunk * gain).astype(np.complex64, copy=False)
            if ramp:
                self._switch(chunk, first, count, ramp, rate_hz)
            yield chunk
            first += len(chunk)
            if first >= count:
                return

    def _switch(self, chunk: Samples, first: int, count: int, ramp: int, rate_hz: float) -> None:
        stop = first + len(chunk)
        # After 8 time constants the pull is gone.
        since = np.arange(first, min(stop, 32 * ramp)) + 0.5
        pull = phasor(-self.pulling_hz / rate_hz * 4 * ramp * np.exp(-since / (4 * ramp)))
        chunk[: len(since)] *= pull * np.sin(np.pi / 2 * np.minimum(since / ramp, 1)) ** 2
        until = count - 0.5 - np.arange(max(first, count - ramp), stop)
        chunk[len(chunk) - len(until) :] *= np.sin(np.pi / 2 * until / ramp) ** 2


def draw_keyed_transmitter(rng: np.random.Generator) -> Transmitter:
    """A single-chip radio for constant-envelope packets. The ranges are our assumption."""
    return Transmitter(ramp_s=rng.uniform(1e-6, 6e-6), pulling_hz=rng.normal(0, 20e3))


def draw_linear_transmitter(rng: np.random.Generator, longest_ramp_s: float = 2e-6) -> Transmitter:
    """An amplifier for OFDM or shaped pulses, from barely within a spectral mask to clean."""
    return Transmitter(ramp_s=rng.uniform(0.1, 1) * longest_ramp_s, backoff_db=rng.uniform(7, 18))
