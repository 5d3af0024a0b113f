"""Constant false-alarm rate (CFAR) search over tiles of many shapes, with successive cancellation.

A tile that is too bright for noise seeds a box. The box is a burst if noise would reach its level with a chance under

    false_alarms * sqrt(n) / 300,

where n is its number of independent cells: the fit can reach about 300 boxes for each cell, and fewer of a larger size.
The strongest burst comes first, as in CLEAN (Hogbom, 1974). It and its leakage are then masked, so they seed nothing.
"""

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Flags, Floats, Integers
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.boxes import Box, Fit, Spectra, fit_box, lit_level, spectra_of, time_profile, weighted_mean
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
FAINT_LEVEL = 4.0
"""A candidate below this level is also compared with its own band before and after it."""
_SCALES, _SCALE_STEP = 6, 4  # tiles of 1 to 1,024 frames by 1 to 256 bins
_LARGEST_TILE = 4096  # cells; a larger one is surely seen in its parts, or is fainter than real noise is even
_SEEDS_PER_CELL = 1e-7  # in noise, for each shape; a false seed costs only the time to fit it
_BOXES_PER_CELL = 300
_PRECISE_BINS = 32  # from here on, one frame gives a level to within a fifth
_FULL = 0.85  # of a burst's level: as full a frame as its noise can show
_TIMED_FRAMES, _LONG_FRAMES = 6, 32  # from here on, two bursts seldom, and never, start and stop together by chance
_HEADROOM = 12.0  # a cell of leakage exceeds this many times its mean six times in a million
_SLACK = 4.0  # by how much leakage may differ from its model
_HIDING = 3.0  # leakage from this level on hides what is under it; below it, a cell still shows a pause


def search(cells: Floats, floor: Floor, clutter: ClutterMap, frame_s: float, config: DetectorConfig) -> Candidates:
    """Return the bursts in `cells` (frames, bins), and mask them there."""
    tiles, limits = _tiling(cells.shape[1], max(_SEEDS_PER_CELL, config.false_alarms), 1 + ratio(config.faintest_db))
    limits = limits + clutter.sidebands[tiles.sum(axis=0) // 2]
    # A floor that is too low by its error makes noise seem that much brighter.
    found = _search(cells, floor.spectrum, clutter.masked, tiles, limits, 1 + 6 * floor.error**2, frame_s, config)
    return found[_join_coincident(found, len(cells), frame_s, config)]


@lru_cache
def _tiling(size: int, chance: float, least: float) -> tuple[Integers, Floats]:
    """Return the edges (2, tiles) of a row's tiles, and the levels (frame scales, tiles) that make them seeds."""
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

    A row's tiles lie end to end: its bins, then the means of 4, of 16 and so on. So do `noise` and `limits`.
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
            of = np.uint64(_SCALE_STEP * index)
            tiles[np.uint64(size + index)] = np.float32(0.25) * (
                tiles[of] + tiles[of + np.uint64(1)] + tiles[of + np.uint64(2)] + tiles[of + np.uint64(3)]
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
    cluttered: Floats,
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
            fit = fit_box(cells, cluttered, seed, frame_s, config)
            start, stop = seed.start, seed.stop
            # A sparse train of pulses can be faint as a whole, and yet certain from one pulse.
            sure = _is_sure(*time_profile(cells, seed), doubt, config) or _is_sure(
                fit.profile, fit.weights, doubt, config
            )
            if sure and weighted_mean(fit.profile, fit.weights, 0.0) > 1:
                if count == len(found):
                    found = np.concatenate((found, found))
                _measure(cells, fit, found[count])
                count += 1
                _mask(cells, fit, noise, config)
                start, stop = min(start, max(fit.box.start - 1, 0)), max(stop, fit.box.stop + 1)
            _damp(cells, seed, limits[scale, places[row]])
            first, last = start // frames, min((stop - 1) // frames + 1, len(rows))
            for changed in range(first, last if scale else first):
                pool_row(cells, frames, rows, changed)
            _find_peaks(rows, first, last, tile_noise, limits[scale], peaks, places)
    return found[:count]


@kernel
def _join_coincident(found: Candidates, frames: int, frame_s: float, config: DetectorConfig) -> Flags:
    """Join bright boxes nearby that start and stop together, as the tones of fast FSK do. Return those that remain."""
    remain, reach = np.ones(len(found), np.bool_), config.widest_shift_hz * frame_s
    for index in range(len(found)):
        box = found[index]
        length = box["stop"] - box["start"]
        slack = 1 + length // (2 * _LONG_FRAMES)  # a frame that is only partly filled may go either way
        if not remain[index] or length < _TIMED_FRAMES or box["start"] <= 1 or box["stop"] >= frames - 1:
            continue
        for later in range(index + 1, len(found)):
            other = found[later]
            low, high = min(box["low"], other["low"]), max(box["high"], other["high"])
            bins, others = box["high"] - box["low"], other["high"] - other["low"]
            together = max(abs(other["start"] - box["start"]), abs(other["stop"] - box["stop"])) <= slack
            alike = other["level"] > max(box["level"] * ratio(config.tone_db), FAINT_LEVEL)
            if remain[later] and together and alike and high - low <= max(reach, bins + others + _PRECISE_BINS // 4):
                box["level"] = 1 + ((box["level"] - 1) * bins + (other["level"] - 1) * others) / (high - low)
                begins = (box["start"] + box["lead"] + other["start"] + other["lead"]) / 2
                ends = (box["stop"] - box["lag"] + other["stop"] - other["lag"]) / 2
                box["start"], box["stop"] = min(box["start"], other["start"]), max(box["stop"], other["stop"])
                box["lead"], box["lag"] = begins - box["start"], box["stop"] - ends
                box["cells"] = (box["cells"] + other["cells"]) * (high - low) / (bins + others)
                box["low"], box["high"], remain[later] = low, high, False
    return remain


@kernel
def _is_sure(profile: Floats, weights: Floats, doubt: float, config: DetectorConfig) -> bool:
    """Apply the CFAR test to a box. `doubt` is the factor by which the floor may be too low."""
    level, cells = weighted_mean(profile, weights, 0.0) / doubt, weights.sum()
    return surprise(level, cells) > -math.log(config.false_alarms * math.sqrt(cells) / _BOXES_PER_CELL)


@kernel
def _measure(cells: Floats, fit: Fit, candidate: Any) -> None:
    """Fill in a candidate, before its cells are masked."""
    box, level, lit = fit.box, weighted_mean(fit.profile, fit.weights, 0.0), lit_level(fit.profile, fit.weights)
    candidate["start"], candidate["stop"], candidate["low"], candidate["high"] = box
    candidate["level"], candidate["cells"] = level, fit.weights.sum()
    candidate["continuous"], candidate["gap"] = False, fit.gap
    reach = box.stop - box.start if level < FAINT_LEVEL else 1
    first = max(box.start - reach, 0)
    profile, weights = time_profile(cells, Box(first, min(box.stop + reach, len(cells)), box.low, box.high))
    start, last = box.start - first, box.stop - first - 1
    precise = box.high - box.low >= _PRECISE_BINS and start < last and level >= FAINT_LEVEL
    candidate["lead"] = _dark_part(profile[start], profile[start - 1], lit) if precise and start else 0.0
    candidate["lag"] = _dark_part(profile[last], profile[-1], lit) if precise and last + 1 < len(profile) else 0.0
    weights[start : last + 1] = 0
    candidate["beside"] = weighted_mean(np.minimum(profile, 2 * level), weights, 0.0)
    candidate["beside_cells"] = weights.sum()


@kernel
def _dark_part(inner: float, outer: float, level: float) -> float:
    """Return how much of its `inner` frame a burst leaves dark: less than zero if it reaches into the `outer` one."""
    share = min((inner - 1) / (level - 1), 1.0)
    if share > _FULL:
        share = 1 + min(max(outer - 1, 0) / (level - 1), 0.25)
    # The window passes next to nothing in its outer eighths.
    return 0.0 if abs(1 - share) < 0.05 else 0.75 * (1 - share) + math.copysign(0.125, 1 - share)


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
def _leakage(spectra: Spectra, box: Box, noise: Floats, config: DetectorConfig) -> tuple[Floats, Floats]:
    """Return two spectra (bins,) over the noise: what follows the burst's power, and the clicks of its keying."""
    size, bins = len(noise), box.high - box.low
    peak = power = 0.0
    for column in range(box.low, box.high):
        density = spectra.during[column & (size - 1)] * noise[column & (size - 1)]
        peak, power = max(peak, density), power + density
    # A wide burst keeps to a spectral mask, and its products are spread so thinly that traffic would pass for them.
    wide = bins > size // 6
    coincident = peak * ratio(config.leakage_db if wide or box.stop - box.start < _LONG_FRAMES else config.harmonic_db)
    highest = peak * ratio(config.leakage_db if wide else config.harmonic_db)
    steady, clicks = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for past in range(size - bins):
        column, distance = (box.high + past) & (size - 1), min(past + 1, size - bins - past)
        excess, before, after = spectra.during[column] - 1, spectra.before[column] - 1, spectra.after[column] - 1
        # Judged over a few bins, so that chance dips leave no holes in the mask.
        lasting = max(spectra.least[column - 1], spectra.least[column], spectra.least[(column + 1) & (size - 1)]) - 1
        lasting = lasting * (1.5 if wide else _SLACK)
        lobe = peak * (bins / (math.pi * (distance + bins / 2))) ** 2 / noise[column]  # the envelope of sinc^2
        alone = max(before, after) < 1 + excess / _SLACK
        if distance <= bins // 32 + 1:
            steady[column] = max(excess, 0)
        elif alone and (excess * noise[column] < coincident or excess < min(lobe, lasting)):
            steady[column] = max(min(excess, max(lasting - 1, 0 if wide else lobe / _SLACK)), 0)
        elif excess < _SLACK * min(lobe, highest / noise[column]):  # a side lobe with another signal on it
            steady[column] = max(min(excess - max(min(before, after), 0), lobe, lasting), 0)
        # Keying within a frame spreads power as 1 / (pi d)^2, from the burst and from its alias.
        near, far = distance * (distance + bins), (size - distance - bins + 1) * (size - distance + 1)
        clicks[column] = power * (1 / near + 1 / far) / (math.pi**2 * noise[column])
    spread = np.empty(size, np.float32)
    for column in range(size):
        spread[column] = max(steady[column - 1], steady[column], steady[(column + 1) & (size - 1)])
    return spread, clicks


@kernel
def _mask(cells: Floats, fit: Fit, noise: Floats, config: DetectorConfig) -> None:
    """Mask a burst's box, and the cells that its side lobes, image, harmonics and key clicks explain."""
    box, profile, weights, _ = fit
    size, level = cells.shape[1], lit_level(profile, weights)
    steady, clicks = _leakage(spectra_of(cells, box, profile, level), box, noise, config)
    envelope, margin = np.zeros(len(profile) + 4), 1 + (box.high - box.low) // 64
    for index in range(len(profile)):
        envelope[index + 2] = profile[index] / level if weights[index] else 1.0
    # A wide burst that fills only a part of its first or last frame leaves the next frame to a reply.
    wide = box.high - box.low >= _PRECISE_BINS
    first = box.start - (not wide or envelope[2] > _FULL)
    last = box.stop + (not wide or envelope[-3] > _FULL)
    for frame in range(max(first, 0), min(last, len(cells))):
        at = frame - box.start + 2
        power = np.float32(max(envelope[at - 1], envelope[at], envelope[at + 1]))
        keying = np.float32(max(power - 3 * min(envelope[at - 1], envelope[at], envelope[at + 1]), 0))
        for column in range(size):
            leak, cell = power * steady[column] + keying * clicks[column], cells[frame, column]
            lowered = cell / (np.float32(1) + np.float32(2) * leak)
            explained = np.float32(0) if (leak > np.float32(_HIDING)) & (cell > 0) else lowered
            cells[frame, column] = cell if cell > np.float32(_HEADROOM) * (np.float32(1) + leak) else explained
        for column in range(box.low - margin, box.high + margin):
            cells[frame, column & (size - 1)] = 0
