"""Constant false-alarm rate (CFAR) search over tiles of many shapes, with successive cancellation.

A tile that is too bright for noise seeds a box. The box is a burst if noise would reach its level with a chance under

    false_alarms * sqrt(n) / 100,

where n is its number of independent cells: the fit can reach about 100 boxes for each cell, and fewer of a larger size.
The strongest burst comes first, as in CLEAN (Hogbom, 1974). It and its leakage are then masked, so they seed nothing.
"""

import itertools
import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.boxes import Box, Spectra, fit_box, lit_level, spectra_of, time_profile, weighted_mean
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.continuous import ClutterMap
from rfwarden.dsp.detect.noise_floor import Floor
from rfwarden.dsp.detect.spectrogram import independent_bins, noise_level, pool_frames, pool_row, surprise

Candidates = NDArray[np.void]
CANDIDATE = np.dtype(
    [
        *((name, np.int64) for name in Box._fields),
        ("level", np.float64),  # the mean cell
        ("cells", np.float64),  # independent ones
        ("beside", np.float64),  # for a faint one, the mean cell of its band just before and after it
        ("beside_cells", np.float64),
        ("continuous", np.bool_),
        ("lead", np.float64),  # frames by which it begins after `start`
        ("lag", np.float64),  # and ends before `stop`
        ("gap", np.int64),  # the longest silence that it may have, in frames
    ]
)
_SCALES, _SCALE_STEP = 6, 4  # tiles of 1 to 1,024 frames by 1 to 256 bins
_LARGEST_TILE = 4096  # cells; a larger one is surely seen in its parts, or is fainter than real noise is even
_SEEDS_PER_CELL = 1e-7  # in noise, for each shape; a false seed costs only the time to fit it
_BOXES_PER_CELL = 100
_PRECISE_BINS = 32  # from here on, one frame gives a level to within a fifth
_LONG_FRAMES = 32  # from here on, two bursts do not start and stop together by chance
_HEADROOM = 12.0  # a cell of leakage exceeds this many times its mean six times in a million
_SKIRT_DB = -8.0  # the highest side lobe that is expected: -13 dB for unshaped symbols, and a margin


def search(cells: Floats, floor: Floor, clutter: ClutterMap, frame_s: float, config: DetectorConfig) -> Candidates:
    """Return the bursts in `cells` (frames, bins), and mask them there."""
    tiles, limits = _tiling(cells.shape[1], max(_SEEDS_PER_CELL, config.false_alarms), 1 + ratio(config.faintest_db))
    limits = limits + clutter.sidebands[tiles.sum(axis=0) // 2]
    return _search(cells, floor.spectrum, clutter.masked, tiles, limits, 1 + 6 * floor.error**2, frame_s, config)


@lru_cache
def _tiling(size: int, chance: float, least: float) -> tuple[Integers, Floats]:
    """Return the edges (2, tiles) of a row's tiles in bins, and the levels (frame scales, tiles) that make them seeds."""
    widths = [_SCALE_STEP**scale for scale in range(_SCALES - 1) if _SCALE_STEP**scale <= size]
    edges = np.array([(low, low + bins) for bins in widths for low in range(0, size, bins)]).T.copy()
    limits = np.full((_SCALES, edges.shape[1]), np.inf, np.float32)
    for scale, bins in itertools.product(range(_SCALES), widths):
        if 1 < (area := _SCALE_STEP**scale * bins) <= _LARGEST_TILE:
            level = noise_level(_SCALE_STEP**scale * independent_bins(bins), chance * area)
            limits[scale, edges[1] - edges[0] == bins] = max(level, least)
    return edges, limits


@kernel
def _find_peaks(
    rows: Floats, first: int, last: int, noise: Floats, limits: Floats, peaks: Floats, places: Integers
) -> None:
    """Set the power density of the brightest seed in each of these rows, or zero, and its place among the tiles.

    A row's tiles lie end to end: its bins, then the means of 4, of 16 and so on. `noise` and `limits` are laid out alike.
    """
    size, tiles = rows.shape[1], np.empty(len(limits), np.float32)
    for row in range(first, last):
        for column in range(size):
            tiles[column] = rows[row, column]
        for index in range(size // _SCALE_STEP):
            at = _SCALE_STEP * index
            tiles[np.uint64(size) + np.uint64(index)] = np.float32(0.25) * (
                rows[row, at] + rows[row, at + 1] + rows[row, at + 2] + rows[row, at + 3]
            )
        for index in range(size // _SCALE_STEP, len(tiles) - size):
            at = np.uint64(_SCALE_STEP * index)
            tiles[np.uint64(size + index)] = np.float32(0.25) * (
                tiles[at] + tiles[at + np.uint64(1)] + tiles[at + np.uint64(2)] + tiles[at + np.uint64(3)]
            )
        # Positive floats are ordered as their bits are, and a maximum of integers vectorises.
        for index in range(len(tiles)):
            tiles[index] = np.float32(tiles[index] > limits[index]) * abs(tiles[index] - np.float32(1)) * noise[index]
        bits, best = tiles.view(np.int32), np.int32(0)
        for index in range(len(bits)):
            best = max(best, bits[index])
        place = 0
        while bits[place] != best:
            place += 1
        peaks[row], places[row] = tiles[place], place


@kernel
def _search(
    cells: Floats,
    noise: Floats,
    cluttered: Flags,
    tiles: Integers,
    limits: Floats,
    doubt: float,
    frame_s: float,
    config: DetectorConfig,
) -> Candidates:
    found, count, rows = np.zeros(64, CANDIDATE), 0, cells
    tile_noise = noise[(tiles[0] + tiles[1]) // 2] / noise.max()
    for scale in range(len(limits)):
        frames = _SCALE_STEP**scale
        rows = pool_frames(rows, _SCALE_STEP) if scale else cells
        peaks, places = np.empty(len(rows), np.float32), np.empty(len(rows), np.int64)
        _find_peaks(rows, 0, len(rows), tile_noise, limits[scale], peaks, places)
        while len(rows):
            row = peaks.argmax()
            if not peaks[row]:
                break
            seed = Box(row * frames, (row + 1) * frames, tiles[0, places[row]], tiles[1, places[row]])
            box, profile, weights, gap = fit_box(cells, cluttered, seed, frame_s, config)
            level, start, stop = weighted_mean(profile, weights, 0.0), seed.start, seed.stop
            seed_profile, seed_weights = time_profile(cells, seed)
            # A sparse train of pulses can be faint as a whole, and yet certain from one pulse.
            sure_seed = _is_sure(weighted_mean(seed_profile, seed_weights, 0.0) / doubt, seed_weights.sum(), config)
            if level > 1 and (sure_seed or _is_sure(level / doubt, weights.sum(), config)):
                if count == len(found):
                    found = np.concatenate((found, found))
                _note(found[count], cells, box, level, weights.sum(), lit_level(profile, weights), gap)
                count += 1
                mask(cells, box, profile, weights, noise, config)
                start, stop = min(start, max(box.start - 1, 0)), max(stop, box.stop + 1)
            _damp(cells, seed, limits[scale, places[row]])
            first, last = start // frames, min((stop - 1) // frames + 1, len(rows))
            for changed in range(first, last if scale else first):
                pool_row(cells, frames, rows, changed)
            _find_peaks(rows, first, last, tile_noise, limits[scale], peaks, places)
    return found[:count]


@kernel
def _is_sure(level: float, cells: float, config: DetectorConfig) -> bool:
    return surprise(level, cells) > -math.log(config.false_alarms * math.sqrt(cells) / _BOXES_PER_CELL)


@kernel
def _note(candidate: np.void, cells: Floats, box: Box, level: float, independent: float, lit: float, gap: int) -> None:
    candidate["start"], candidate["stop"], candidate["low"], candidate["high"] = box
    candidate["level"], candidate["cells"] = level, independent
    candidate["continuous"], candidate["gap"] = False, gap
    candidate["lead"] = _dark_part(cells, box, box.start, -1, lit)
    candidate["lag"] = _dark_part(cells, box, box.stop - 1, 1, lit)
    reach = box.stop - box.start if level < 4 else 0
    first = max(box.start - reach, 0)
    profile, weights = time_profile(cells, Box(first, min(box.stop + reach, len(cells)), box.low, box.high))
    weights[box.start - first : box.stop - first] = 0
    candidate["beside"], candidate["beside_cells"] = (
        weighted_mean(np.minimum(profile, 2 * level), weights, 0.0),
        weights.sum(),
    )


@kernel
def _dark_part(cells: Floats, box: Box, edge: int, step: int, level: float) -> float:
    """Return how much of a wide burst's first or last frame it leaves dark; negative if it reaches into the next."""
    if box.high - box.low < _PRECISE_BINS or box.stop - box.start < 2 or level < 4 or not 0 <= edge + step < len(cells):
        return 0.0
    inner, outer = time_profile(cells, Box(min(edge, edge + step), max(edge, edge + step) + 1, box.low, box.high))[0][
        ::step
    ]
    share = min((inner - 1) / (level - 1), 1.0) + min(max(outer - 1, 0) / (level - 1), 0.25) * (inner > 0.8 * level)
    # The window passes next to nothing in its outer eighths.
    return (
        0.0
        if abs(1 - share) < 0.05
        else 0.75 * (1 - share) + math.copysign(0.125, 1 - share) * (abs(1 - share) > 0.15 or share > 1)
    )


@kernel
def _damp(cells: Floats, seed: Box, threshold: float) -> None:
    """Bring a seed that gave no burst just under its threshold, so that it still counts in a larger tile."""
    profile, weights = time_profile(cells, seed)
    total = (profile * weights).sum() / independent_bins(seed.high - seed.low) / (seed.stop - seed.start)
    factor = np.float32(min(0.98 * threshold / max(total, 1e-9), 1.0))
    for frame in range(seed.start, seed.stop):
        for column in range(seed.low, seed.high):
            cells[frame, column] *= factor


@kernel
def _leakage(spectra: Spectra, box: Box, level: float, noise: Floats, config: DetectorConfig) -> tuple[Floats, Floats]:
    """Return two spectra (bins,) over the noise: what follows the burst's power, and the clicks of its keying."""
    size, bins = len(noise), box.high - box.low
    peak = power = 0.0
    for column in range(box.low, box.high):
        density = spectra.during[column & (size - 1)] * noise[column & (size - 1)]
        peak, power = max(peak, density), power + density
    coincident = peak * ratio(config.harmonic_db if box.stop - box.start >= _LONG_FRAMES else config.leakage_db)
    steady, clicks, highest = np.zeros(size, np.float32), np.zeros(size, np.float32), ratio(_SKIRT_DB)
    for past in range(size - bins):
        column, distance = (box.high + past) & (size - 1), min(past + 1, size - bins - past)
        excess, before, after = spectra.during[column] - 1, spectra.before[column] - 1, spectra.after[column] - 1
        # Judged over a few bins, so that chance dips leave no holes in the mask.
        lasting = max(spectra.least[column - 1], spectra.least[column], spectra.least[(column + 1) & (size - 1)]) - 1
        skirt = peak * min((bins / (math.pi * (distance + bins / 2))) ** 2, highest) / noise[column]  # of sinc^2
        if distance <= bins // 32 + 1:
            steady[column] = max(excess, 0)
        elif excess * noise[column] < coincident and max(before, after) < 1 + excess / 4:
            steady[column] = max(min(excess, 4 * lasting - 1), min(excess, skirt / 4, 16 * lasting), 0)
        elif excess < 4 * skirt:
            steady[column] = max(min(excess - max(min(before, after), 0), skirt, 4 * lasting), 0)
        # Keying within a frame spreads power as 1 / (pi d)^2, from the burst and from its alias.
        near, far = distance * (distance + bins), (size - distance - bins + 1) * (size - distance + 1)
        clicks[column] = power * (1 / near + 1 / far) / (math.pi**2 * noise[column])
    spread = np.empty(size, np.float32)
    for column in range(size):
        spread[column] = max(steady[column - 1], steady[column], steady[(column + 1) & (size - 1)])
    return spread, clicks


@kernel
def mask(cells: Floats, box: Box, profile: Floats, weights: Floats, noise: Floats, config: DetectorConfig) -> None:
    """Mask a burst's box, and the cells that its side lobes, image, harmonics and key clicks explain."""
    size, level = cells.shape[1], lit_level(profile, weights)
    steady, clicks = _leakage(spectra_of(cells, box, profile, level), box, level, noise, config)
    envelope, margin = np.zeros(len(profile) + 4), 1 + (box.high - box.low) // 64
    for index in range(len(profile)):
        envelope[index + 2] = profile[index] / level if weights[index] else 1.0
    for frame in range(max(box.start - 1, 0), min(box.stop + 1, len(cells))):
        at = frame - box.start + 2
        power = np.float32(max(envelope[at - 1], envelope[at], envelope[at + 1]))
        keying = np.float32(max(power - 3 * min(envelope[at - 1], envelope[at], envelope[at + 1]), 0))
        for column in range(size):
            leak, cell = power * steady[column] + keying * clicks[column], cells[frame, column]
            hidden = np.float32(cell > np.float32(_HEADROOM) * (np.float32(1) + leak)) * cell
            lowered = cell / (np.float32(1) + np.float32(2) * leak)
            cells[frame, column] = hidden if (leak > np.float32(1)) & (cell > 0) else lowered
        for column in range(box.low - margin, box.high + margin):
            cells[frame, column & (size - 1)] = 0
