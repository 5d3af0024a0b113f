"""Finding every burst in a window of normalised cells: the brightest first, then ever fainter and larger ones."""

from collections.abc import Iterator

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.detect.boxes import Box, fit_box
from rfwarden.dsp.detect.cells import independent_bins, noise_level, pool
from rfwarden.dsp.detect.closeup import is_click
from rfwarden.dsp.detect.collisions import Sighting, riders
from rfwarden.dsp.detect.floor import Floor
from rfwarden.dsp.detect.shadows import cast_shadow

# Tiles as (frames, bins), each with the earlier tile that it is pooled from.
_TILES = {
    (4, 1): (1, 1),
    (1, 16): (1, 1),
    (16, 1): (4, 1),
    (4, 16): (1, 16),
    (1, 64): (1, 16),
    (16, 4): (16, 1),
    (64, 1): (16, 1),
    (1, 256): (1, 64),
    (4, 64): (4, 16),
    (16, 16): (4, 16),
    (64, 4): (16, 4),
    (256, 1): (64, 1),
    (4, 256): (4, 64),
    (16, 64): (16, 16),
    (64, 16): (16, 16),
    (256, 4): (64, 4),
    (1024, 1): (256, 1),
    (64, 64): (16, 64),
    (256, 16): (64, 16),
}
_SEEDS_PER_CELL = 1e-7  # in noise, for each tile shape; a false seed costs only the time to fit it
_SEEDS_PER_WINDOW = 0.03  # in a long window, that time would be a third of the whole
_BOXES_PER_CELL = 100  # roughly how many different boxes the fit can reach
_FAINTEST = 1.15  # -8 dB: real noise is never as even as its model


def search(
    cells: Floats, floor: Floor, samples: SampleBuffer, frame_s: float, false_alarms: float
) -> Iterator[Sighting]:
    """Yield the bursts in `cells` (frames, bins), and hide each one there. `false_alarms` is per sample."""
    size = cells.shape[1]
    pyramid = _Pyramid(cells, floor.spectrum)
    for seed in pyramid.seeds():
        box = fit_box(cells, seed, frame_s)
        level = float(box.cells(cells).mean())
        # A sparse train of pulses can be faint as a whole, and yet certain from one pulse.
        sure_seed = level > 1 and seed.cells(cells).mean() > _needed(seed, floor, false_alarms)
        if sure_seed or level > _needed(box, floor, false_alarms):
            shadow = cast_shadow(cells, box, floor.spectrum, samples, frame_s)
            if _stands_out(cells, box, level, floor) and not is_click(samples, box, size):
                yield Sighting(shadow.box, max(float(shadow.box.cells(cells).mean()) - 1, 0.01), (shadow,))
                yield from riders(cells, shadow.box, frame_s)
            shadow.hide(cells)
            pyramid.refresh(shadow.first, shadow.first + len(shadow.envelope))


class _Pyramid:
    """The cells pooled into tiles of ever more shapes, each made only when the finer ones hold nothing more."""

    def __init__(self, cells: Floats, noise: Floats) -> None:
        self._levels = {(1, 1): cells}
        self._noise = noise
        self._changed = (0, 0)

    def seeds(self) -> Iterator[Box]:
        """Tiles that are too bright for noise, the most powerful of each shape first."""
        count, size = self._levels[1, 1].shape
        for frames, bins in _TILES:
            if frames > count or bins > size:
                continue
            tiles = self._levels[frames, bins] = self._pooled((frames, bins), 0, count // frames)
            chance = min(_SEEDS_PER_CELL, _SEEDS_PER_WINDOW / (count * size)) * frames * bins
            threshold = max(noise_level(frames * independent_bins(bins), chance), _FAINTEST)
            if tiles.max() <= threshold:
                continue
            noise = pool(self._noise[None], 1, bins)
            untried = np.ones(tiles.shape, bool)
            power = tiles * noise * (tiles > threshold)
            peaks = power.max(axis=1)
            while peaks[row := int(peaks.argmax())] > 0:
                column = int(power[row].argmax())
                untried[row, column] = False
                self._changed = (row * frames, (row + 1) * frames)
                yield Box(*self._changed, column * bins, (column + 1) * bins)
                rows = slice(min(self._changed[0] // frames, row), max(-(-self._changed[1] // frames), row + 1))
                power[rows] = tiles[rows] * noise * ((tiles[rows] > threshold) & untried[rows])
                peaks[rows] = power[rows].max(axis=1)

    def refresh(self, start: int, stop: int) -> None:
        """Pool again, after frames [start, stop) of the cells have changed."""
        self._changed = (start, stop)
        for shape, tiles in list(self._levels.items())[1:]:
            first, last = start // shape[0], min(-(-stop // shape[0]), len(tiles))
            tiles[first:last] = self._pooled(shape, first, last)

    def _pooled(self, shape: tuple[int, int], first: int, last: int) -> Floats:
        parent = _TILES[shape]
        frames, bins = shape[0] // parent[0], shape[1] // parent[1]
        return pool(self._levels[parent][first * frames : last * frames], frames, bins)


def _needed(box: Box, floor: Floor, false_alarms: float) -> float:
    """The level at which a box is a burst."""
    cells = box.frames * independent_bins(box.bins)
    # A larger box fits into the window in fewer distinct ways.
    level = noise_level(cells, false_alarms / _BOXES_PER_CELL * cells**0.5)
    return max(level * (1 + 6 * floor.error**2), _FAINTEST)


def _stands_out(cells: Floats, box: Box, level: float, floor: Floor) -> bool:
    """A faint box must also be brighter than its own band at other times: a spur or an uneven floor is not."""
    size = cells.shape[1]
    if box.bins > size // 6 and box.frames * box.bins < 650 and level < 2.5:
        return False  # a faint crackle: every real site has them, and there is too little of one to name
    if level < 30 and _is_dc_wander(cells, box, floor):
        return False
    if level > 2 * floor.unevenness or floor.lowered[box.columns(size)].mean() > 0.5:
        return True
    if box.bins > size // 32 and level < (1.35 if box.bins > size // 8 and box.frames * box.bins > 4000 else 1.3):
        return False  # over more than a few bins, real floors wander by a decibel
    profile = cells[:, box.columns(size)].mean(axis=1)
    others = np.concatenate((profile[: box.start], profile[box.stop :]))
    if len(others) < box.frames // 8 + 1:
        return False
    variance = 1 / independent_bins(box.bins)
    if box.bins > size // 6 and len(others) > 64:  # coarsely quantised noise is sparse, and its frames differ more
        variance = max(variance, (1.6 * np.median(np.abs(others - np.median(others))) / 0.675) ** 2)
    spread = np.sqrt((1 / box.frames + 1 / len(others)) * variance)
    return bool(level > min(others.mean(), floor.unevenness) * (1 + 4.5 * spread))


def _is_dc_wander(cells: Floats, box: Box, floor: Floor) -> bool:
    """Whether there is a DC spike, and nearly all of the box's power lies in it."""
    size = cells.shape[1]
    middle = size // 2
    if not box.low <= middle < box.high or floor.spectrum[middle] < 3 * floor.spectrum[middle + size // 16]:
        return False
    excess = (cells[box.start : box.stop].mean(axis=0) - 1) * floor.spectrum
    return bool(box.bins <= 16 and excess[middle - 1 : middle + 2].sum() > 0.8 * excess[box.columns(size)].sum())
