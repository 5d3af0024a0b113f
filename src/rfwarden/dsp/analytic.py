"""Turning a real-valued stream into IQ."""

import numpy as np

from rfwarden.core.arrays import Floats, Samples

_HALF_TAPS = 64


class RealToComplex:
    """Moves the band from 0 to rate / 2 down by rate / 4, and halves the rate. No delay remains."""

    def __init__(self) -> None:
        lags = np.arange(-_HALF_TAPS, _HALF_TAPS + 1)
        self._taps = (np.sinc(lags / 2) * np.kaiser(len(lags), 8)).astype(np.complex64)
        self._held: Samples = np.zeros(_HALF_TAPS, np.complex64)
        self._seen = 0

    def feed(self, block: Floats) -> Samples:
        turns = np.array([1, -1j, -1, 1j], np.complex64)[(self._seen + np.arange(len(block))) % 4]
        self._seen += len(block)
        held = np.concatenate((self._held, block * turns))
        if len(held) < len(self._taps):
            self._held = held
            return np.empty(0, np.complex64)
        out = np.convolve(held, self._taps, "valid")[::2]
        self._held = held[2 * len(out) :]
        return out.astype(np.complex64)

    def finish(self) -> Samples:
        return self.feed(np.zeros(_HALF_TAPS, np.float32))
