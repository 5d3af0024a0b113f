"""The noise floor, as a spectrum times a gain that may step."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Flags, Floats
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.detect.brief import levelled
from rfwarden.dsp.detect.cells import independent_bins, low_mean, mean_from_rank, noise_level, pool
from rfwarden.dsp.detect.continuous import remove_continuous

BLOCK_FRAMES = 16
_HISTORY_BLOCKS = 192
_STOPBAND = 1e-3  # of the passband's noise: what lies deeper in a filter's stopband is an alias
_DYNAMIC_RANGE = 1e-8  # of the strongest block: keeps the floor of a noiseless recording above zero


@dataclass(frozen=True)
class Floor:
    spectrum: Floats
    """(bins,) noise power per cell at a gain of one."""
    spurs: Floats
    """(bins,) power that does not follow the gain."""
    gain: Floats
    """(frames,)"""
    error: float
    """The relative standard error of one bin's own estimate."""
    unevenness: float
    """How far a bin's noise may stand above `spectrum`, where a faint spur was smoothed over."""
    lowered: Flags
    """(bins,) where a signal is on throughout, so that the floor comes from the frequencies beside it."""

    def normalise(self, power: Floats) -> Floats:
        """Cells (frames, bins) in which noise has a mean of one."""
        if self.gain.min() == self.gain.max() and not self.spurs.any():
            return power * (1 / (self.gain[0] * self.spectrum))
        if not self.spurs.any():
            cells = power * (1 / self.spectrum)
            cells *= 1 / self.gain[:, None]
            return cells
        return power / (self.gain[:, None] * self.spectrum + self.spurs)


class _Steady:
    """A floor that later windows may use again."""

    def __init__(self, floor: Floor, blocks: Floats, reuses: int) -> None:
        self.floor = floor
        self._reuses = reuses
        self._levels = self._levels_of(blocks)

    def serves(self, blocks: Floats) -> bool:
        self._reuses -= 1
        return self._reuses >= 0 and bool((np.abs(self._levels_of(blocks) - self._levels) < 0.05 * self._levels).all())

    def _levels_of(self, blocks: Floats) -> Floats:
        """Of the quiet blocks, the usual ones, the last ones, and the quiet frequencies."""
        tiles = pool(blocks / self.floor.spectrum, 1, 16)
        by_block = np.sort(tiles)[:, tiles.shape[1] // 4]
        ordered, by_band = np.sort(by_block), np.sort(tiles.T)[:, len(tiles) // 4]
        return np.array([ordered[len(ordered) // 16], ordered[len(ordered) // 2], by_block[-8:].min(), by_band.min()])


class FloorTracker:
    """Estimates the floor of each window of a stream from that window and the blocks before it."""

    def __init__(self, size: int, step_frames: int, reuses: int = 0) -> None:
        """A flat rise that lasts `step_frames` is a change of gain; a shorter one is a burst.

        A steady floor serves up to `reuses` more windows, for as long as it fits them.
        """
        self._reuses = reuses
        self._steady: _Steady | None = None
        self._history = np.empty((0, size), np.float32)
        self._recent: Floats | None = None
        self._step_frames = step_frames

    def remember(self, power: Floats) -> None:
        """Take note of the first frames of the last window, which leave it."""
        blocks = pool(power, BLOCK_FRAMES, 1) if self._recent is None else self._recent[: len(power) // BLOCK_FRAMES]
        self._history = np.concatenate((self._history, blocks))[-_HISTORY_BLOCKS:]

    def estimate(self, power: Floats, samples: SampleBuffer, final: bool, brief: bool) -> Floor:
        length = BLOCK_FRAMES if len(self._history) else min(max(len(power) // 16, 1), BLOCK_FRAMES)
        recent = pool(power, length, 1)
        if not final and (steady := self._steady) and steady.serves(recent):
            floor = replace(steady.floor, gain=np.full(len(power), steady.floor.gain.mean()))
        else:
            floor = self._fitted(recent, len(power), length, samples, final, brief)
            settled = len(self._history) == _HISTORY_BLOCKS and floor.gain.max() < 1.1 * floor.gain.min()
            self._steady = _Steady(floor, recent, self._reuses) if settled and not floor.spurs.any() else None
        self._recent = recent if length == BLOCK_FRAMES else None
        return floor

    def _fitted(
        self, recent: Floats, frames: int, length: int, samples: SampleBuffer, final: bool, brief: bool
    ) -> Floor:
        size = recent.shape[1]
        blocks = np.concatenate((self._history, recent))
        least = max(float(blocks.mean(axis=1).max()) * _DYNAMIC_RANGE, 1e-30)
        silent = blocks.min() < least
        if silent:  # the estimates below expect noise, so silence gets some, always the same
            blocks += least * np.random.default_rng(0).standard_gamma(length, blocks.shape, np.float32) / length
        # A loud burst compresses the receiver, and the noise under it is not the usual one.
        totals = blocks.mean(axis=1)
        calm = (
            totals
            <= 3 * np.sort(totals)[min(0 if brief and not silent else max(len(totals) // 12, 7), len(totals) - 1)]
        )
        raw = low_mean(blocks[calm], 0.25, length, axis=0)
        gain, level = _gain(blocks / _smooth(raw), length, max(self._step_frames // length, 2), final)
        # A block below its gain, as beside a step, would drag the quartile down.
        settled = calm & (level > gain / (1.1 + 4 / np.sqrt(size * length)))
        calm = settled if settled.sum() > calm.sum() / 4 else calm
        steps = gain.max() > 1.3 * gain.min()
        at_unit_gain = blocks[calm] / gain[calm, None]
        by_bin = low_mean(at_unit_gain, 0.25, length, axis=0)
        error = 1.7 / np.sqrt(calm.sum() * length)  # of the lower quartile, as a share of the mean
        # Smoothing is precise where the floor is smooth; spurs and sharp corners keep their own estimate.
        smooth = _smooth(by_bin)
        unevenness = 1.2 + 2 * error
        spectrum = np.where(by_bin > unevenness * smooth, by_bin * (1 + error), smooth)
        spectrum *= _correction(at_unit_gain / spectrum, length)
        cleared = remove_continuous(
            spectrum, recent, lambda index: samples[index * length * size : (index + 1) * length * size], error
        )
        if brief:
            quiet = totals <= 1.4 * np.sort(totals)[len(totals) // 4]
            mean = (blocks[quiet] / gain[quiet, None]).mean(axis=0)
            cleared = levelled(cleared, mean, quiet.sum() * length, samples)
        kept = cleared == spectrum
        cleared = np.maximum(cleared, _STOPBAND * _smooth(cleared).max())
        spurs = np.where((raw > unevenness * _smooth(raw)) & kept & steps, raw, 0)
        # A step falls somewhere inside a block, so its neighbours take the higher side.
        gain = ndimage.maximum_filter1d(gain, 3)[len(self._history) :]
        per_frame = gain[np.minimum(np.arange(frames) // length, len(gain) - 1)]
        return Floor(
            cleared.astype(np.float32),
            spurs.astype(np.float32),
            per_frame.astype(np.float32),
            float(error),
            unevenness,
            ~kept,
        )


def _span(size: int) -> int:
    return max(size // 16, 8) | 1


def _smooth(spectrum: Floats) -> Floats:
    return ndimage.median_filter(spectrum, _span(len(spectrum)), mode="mirror")


def _correction(ratio: Floats, length: int) -> Floats:
    """A faint signal that is on for much of the time lifts each bin's quartile, but shows in tiles of eight bins."""
    size = ratio.shape[1]
    together = 2 if len(ratio) >= 32 else 1
    tiles = pool(ratio.astype(np.float32), together, 8)
    cells = together * length * independent_bins(8)
    level = low_mean(tiles, 0.15, cells, axis=0)
    quiet = tiles <= np.maximum(level * noise_level(cells, 0.01), tiles.min(axis=0))
    level = (tiles * quiet).sum(axis=0) / quiet.sum(axis=0)
    level = ndimage.uniform_filter1d(np.clip(level, 0.75, 1.2), 3, mode="nearest")
    return np.interp(np.arange(size), np.arange(3.5, size, 8), level)


def _gain(ratio: Floats, length: int, step_blocks: int, final: bool) -> tuple[Floats, Floats]:
    """The gain of each block, and its own level, from `ratio` (blocks, bins) of its spectrum to the floor's."""
    size = ratio.shape[1]
    ordered = np.sort(ratio)
    low, own, high = (mean_from_rank(ordered, share, length) for share in (0.08, 0.35, 0.6))
    # A change of gain lifts the whole band alike. Other blocks take the gain of the flat ones beside them.
    flat = np.flatnonzero(high < (1.8 + 8 / np.sqrt(size * length)) * low)
    if not len(flat):
        return np.ones(len(ratio), np.float32), own
    after = np.minimum(np.searchsorted(flat, np.arange(len(ratio))), len(flat) - 1)
    before = np.maximum(np.searchsorted(flat, np.arange(len(ratio)), side="right") - 1, 0)
    level = np.minimum(own[flat[before]], own[flat[after]])
    # A rise at the stream's own ends counts as a step. At a window's end it stays a burst until more is known.
    padded = np.pad(level, (step_blocks, 0), mode="constant", constant_values=np.median(level[:3]))
    padded = np.pad(padded, (0, step_blocks), mode="edge" if final else "reflect")
    return ndimage.median_filter(padded, 2 * step_blocks + 1)[step_blocks:-step_blocks], own
