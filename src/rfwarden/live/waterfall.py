"""A coarse picture of the stream, for people."""

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.live.board import WATERFALL_BINS, Row

_ROW_S = 0.02
_FRAMES_A_ROW = 96  # spread over the row, so that its cost does not grow with the rate
_WINDOW = (np.hanning(WATERFALL_BINS) * 2 / WATERFALL_BINS).astype(np.float32)


class Waterfall:
    def __init__(self, sample_rate_hz: float) -> None:
        self._rate_hz = sample_rate_hz
        self._step = max(int(_ROW_S * sample_rate_hz / WATERFALL_BINS / _FRAMES_A_ROW), 1)
        self._first = self._next = 0
        self._peak = np.zeros(WATERFALL_BINS, np.float32)

    def row(self, first_sample: int, block: Samples) -> Row | None:
        """Take in a block, and give a row if that completes one."""
        if first_sample != self._next:
            self._first, self._peak = first_sample, np.zeros_like(self._peak)
        self._next = first_sample + len(block)
        frames = block[: len(block) // WATERFALL_BINS * WATERFALL_BINS].reshape(-1, WATERFALL_BINS)[:: self._step]
        self._peak = np.maximum(self._peak, np.abs(fft.fft(frames * _WINDOW)).max(axis=0, initial=0))
        if (duration_s := (self._next - self._first) / self._rate_hz) < 0.95 * _ROW_S:
            return None
        row = Row(self._first / self._rate_hz, duration_s, 20 * np.log10(fft.fftshift(self._peak) + np.float32(1e-9)))
        self._first, self._peak = self._next, np.zeros_like(self._peak)
        return row
