"""The console's waterfall: a peak-hold spectrogram with a Hann window, and the bands over which it is drawn."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.live.bands import Band
from rfwarden.live.sweep_plan import SweepPlan

ROW_S = 0.02
LOWEST_DB = -200
"""A level is one byte, in decibels above this."""
_BINS = 512
_SWEPT_ROW_S = 0.2  # most dwells are shorter, and make one row each
# A row takes one frame in so many, within these counts, so that it costs a small share of the detector's time.
_STEP, _FEWEST_FRAMES, _MOST_FRAMES = 24, 16, 32
_WINDOW = (np.hanning(_BINS + 1)[:-1] * 2 / _BINS).astype(np.complex64)
_DC_BINS = np.array([-1, 0, 1])  # all that a constant reaches through this window


@dataclass(frozen=True)
class WaterfallRow:
    """One line of the waterfall. Frequencies are absolute where the centre is known, and offsets otherwise."""

    radio: int
    start_s: float
    duration_s: float
    low_hz: float
    high_hz: float
    levels: bytes
    """The peak power of each bin from `low_hz` up, in dBFS less `LOWEST_DB`."""


@dataclass(frozen=True)
class Coverage:
    """What one radio watches."""

    name: str
    bands: tuple[Band, ...] = ()
    """The bands that it sweeps. Without any, it stays on one tuning."""
    revisit_s: float = 0.0
    """The longest time between two visits of a tuning."""


class Waterfall:
    """Makes one radio's rows. `plan` is given if it sweeps, and its rows then hold only the filter's passband."""

    def __init__(self, sample_rate_hz: float, radio: int = 0, plan: SweepPlan | None = None) -> None:
        self._rate_hz, self._radio = sample_rate_hz, radio
        self._row_s = _SWEPT_ROW_S if plan else ROW_S
        half = round(_BINS * (plan.radio.usable_share if plan else 1) / 2)
        self._bins = np.arange(-half, half)
        frames = ROW_S * sample_rate_hz / _BINS
        self._step = max(round(frames / min(max(frames / _STEP, _FEWEST_FRAMES), _MOST_FRAMES)), 1)
        self._first = self._next = 0
        self._middle_hz = 0.0
        self._frames: list[Samples] = []

    def rows(self, first_sample: int, block: Samples, middle_hz: float) -> list[WaterfallRow]:
        """Add a block whose 0 Hz lies at `middle_hz`, and return the rows that it completes."""
        rows = []
        if (first_sample, middle_hz) != (self._next, self._middle_hz):
            rows += self._complete()
            self._first, self._middle_hz = first_sample, middle_hz
        self._next = first_sample + len(block)
        if len(frames := block[: len(block) // _BINS * _BINS].reshape(-1, _BINS)[:: self._step]):
            self._frames.append(frames * _WINDOW)
        if self._next - self._first >= 0.95 * self._row_s * self._rate_hz:
            rows += self._complete()
        return rows

    def _complete(self) -> list[WaterfallRow]:
        if not self._frames:
            return []
        spectra = fft.fft(np.concatenate(self._frames), overwrite_x=True)
        # The receiver's DC spike would look like a carrier at each tuning.
        spectra[:, _DC_BINS] -= spectra[:, _DC_BINS].sum(axis=0) / len(spectra)
        peaks = np.abs(spectra).max(axis=0)[self._bins]
        power_db = 20 * np.log10(peaks + np.float32(1e-10))
        levels = np.fmin(np.fmax(np.rint(power_db - LOWEST_DB), 0), 255)  # fmax, unlike clip, also replaces NaN
        bin_hz = self._rate_hz / _BINS
        low_hz = self._middle_hz + (-len(levels) / 2 - 0.5) * bin_hz
        times_s = self._first / self._rate_hz, (self._next - self._first) / self._rate_hz
        self._first, self._frames = self._next, []
        band_hz = low_hz, low_hz + len(levels) * bin_hz
        return [WaterfallRow(self._radio, *times_s, *band_hz, levels.astype(np.uint8).tobytes())]
