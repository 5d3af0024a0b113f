"""Continuous signals, and the clutter map that they make (Nitzberg, IEEE Trans. AES 22, 1986).

A signal is continuous if its band is lit through a whole window: without a pause, or with brief pauses that come in a
rhythm, as an idle LTE cell's do and a busy Wi-Fi channel's do not. Its usual spectrum then sets the local threshold, so
that its own ups and downs seed nothing, and a burst on top of it is still found.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Flags, Floats
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.boxes import CLUTTER, Box, extent, time_profile
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.plateaus import LINE_BINS, runs
from rfwarden.dsp.detect.spectrogram import BLOCK_FRAMES, independent_bins, noise_level, pool_frames

_LIT_SHARE = 0.85  # of a window; video's field blanking takes 8%
_PAUSED_SHARE = 0.02  # of the frames, up to which the dips are those of noise
_SUB_BANDS, _PARTS = 32, 3  # a rhythm is looked for in each sub-band, and must show in each part of the window
_RHYTHM = 0.15  # the autocorrelation of pauses that repeat
_MOVED = 0.7  # of the lasting power nearby
_SWING = 0.25  # of its width: the scale on which the peaks of FM fall off beyond its usual band
_CONSTANT = 0.45  # of a Gaussian signal's changes in power, below which the envelope is constant
_BOXED_SHARE, _MASKED_SHARE = 0.98, 0.998  # of the power of FM
_UNSTEADY = 1.1  # the ratio of the quartiles of a signal's power, from which its load varies
_RIDGE = 0.9  # of a wandering signal's power in each frame, which is masked
_CALM_SHARE = 0.3  # of the blocks
_SIDEBAND_WIDTHS = 2.0  # how far from its edges a signal's sidebands and subcarriers lie
_TILE, _HEADROOM = 4, 3.0  # noise exceeds three times its mean in one 4 x 4 tile in a million
_PEAKS = 30.0  # times its mean
_RAISED = 1.3  # clutter below this level is lost in the error of its estimate


@dataclass(frozen=True)
class Continuous:
    box: Box
    level: float
    """The mean cell in its box."""
    clutter: Floats
    """(bins,) its usual power over the noise, which is one away from it."""
    ridge: tuple[int, int] | None = None
    """The bins in which its frequency wanders, if it is FM."""
    load: float = 1.0
    """How far it may rise above `clutter`."""

    @property
    def band(self) -> tuple[int, int]:
        return self.ridge or (self.box.low, self.box.high)

    def overlaps(self, low: int, high: int) -> bool:
        return self.box.low < high and low < self.box.high


@dataclass(frozen=True)
class ClutterMap:
    masked: Floats
    """(bins,) where continuous signals have masked cells, the level that their unmasked peaks may reach. Else zero."""
    sidebands: Floats
    """(bins,) the level that their sidebands may reach, which a seed must exceed."""


def find_continuous(
    cells: Floats,
    blocks: Floats,
    heard: Flags,
    known: Sequence[Continuous],
    whole: bool,
    frame_s: float,
    config: DetectorConfig,
) -> list[Continuous]:
    """Return the continuous signals in `cells` (frames, bins). One of the `known`, from the last window, may end here.

    Frames that are not `heard` are gaps, and no pauses. A window that is not `whole` is too short to show a new one.
    """
    if len(heard) > heard.sum() > max(len(heard) / 2, BLOCK_FRAMES):
        rows, ends = cells[heard], np.r_[0, np.flatnonzero(heard)[1:], len(heard)].tolist()
        pooled = pool_frames(rows, len(cells) // len(blocks))
        return [
            replace(each, box=each.box._replace(start=ends[each.box.start], stop=ends[each.box.stop]))
            for each in find_continuous(rows, pooled, heard[heard], known, whole, frame_s, config)
        ]
    size, gap = cells.shape[1], int(config.longest_pause_s / frame_s)
    lasting = ndimage.uniform_filter1d(np.sort(blocks.T)[:, int((1 - _LIT_SHARE) * len(blocks))], 3)
    series = _sub_bands(cells, bins := max(size // _SUB_BANDS, 1))
    rhythmic = _is_rhythmic(series, bins, 2 * gap).repeat(bins)
    lit, found = (lasting > ratio(config.continuous_db)) | rhythmic, []
    while lit.any():
        top = int(np.where(lit, ndimage.uniform_filter1d(lasting, size // 64 | 1), -1).argmax())
        signal, own = _unbroken(cells, blocks, lasting, lit, top, gap, config)
        if signal is None:
            own &= ~rhythmic
        if signal is None and rhythmic[top]:
            low, high = _run_at(rhythmic & lit, top, bins)
            signal, own[low:high] = _pulsed(cells, series, low, high, gap, config), True
        lit &= ~own
        # A faint line is a spur that has grown.
        is_new = (
            whole and signal and (signal.box.high - signal.box.low > LINE_BINS or signal.level > ratio(config.line_db))
        )
        if signal and (is_new or any(each.overlaps(*signal.band) for each in known)):
            found.append(signal)
    for each in known:
        if not any(other.overlaps(*each.box[2:]) for other in found):
            box = _span(cells, each.box._replace(start=0, stop=gap + 2), each.level, gap)[0]
            level = np.median(cells[: box.stop, box.low : box.high].mean(axis=1))
            if box.start <= gap and box.stop > 2 * gap + 2 and level > ratio(config.edge_db) * each.level:
                growth = max(float(level) / each.level, 1.0)
                clutter = np.where(each.clutter > _RAISED, growth * each.clutter, 1)
                found.append(replace(each, box=box, level=growth * each.level, clutter=clutter))
    return found


def _run_at(flags: Flags, place: int, gap: int) -> tuple[int, int]:
    return next(run for run in runs(flags, gap) if run[1] > place)


def _pulsed(cells: Floats, series: Floats, low: int, high: int, gap: int, config: DetectorConfig) -> Continuous | None:
    """Return the signal in bins [low, high), whose power has a rhythm, unless it also has longer pauses."""
    frames, bins = len(cells), cells.shape[1] // len(series)
    level = float(np.median(series[low // bins : -(-high // bins)].mean(axis=1)))
    box = _span(cells, Box(frames // 2 - gap, frames // 2 + gap, low, high), level, 3 * gap // 2)[0]
    # A faint one does not show its pauses, and its rhythm lasts through the window.
    if box.stop - box.start < _LIT_SHARE * frames and level > ratio(config.plateau_db):
        return None
    near, clutter = slice(max(low // bins - 1, 0), high // bins + 1), np.ones(len(series))
    clutter[near] = np.maximum(np.quantile(series[near], _LIT_SHARE, axis=1), 1)
    return Continuous(Box(0, frames, low, high), level, clutter.repeat(bins), load=ratio(config.load_db))


@kernel
def _sub_bands(cells: Floats, bins: int) -> Floats:
    """Return the means (sub-bands, frames) of so many neighbouring bins."""
    series = np.empty((cells.shape[1] // bins, len(cells)), np.float32)
    for frame in range(len(cells)):
        for band in range(len(series)):
            total = np.float32(0)
            for column in range(np.uint64(band * bins), np.uint64(band * bins + bins)):
                total += cells[frame, column]
            series[band, frame] = total / np.float32(bins)
    return series


def _unbroken(
    cells: Floats, blocks: Floats, lasting: Floats, lit: Flags, top: int, gap: int, config: DetectorConfig
) -> tuple[Continuous | None, Flags]:
    """Return the signal that has its peak at bin `top` if it never pauses, and the bins that need no further look.

    `lasting` (bins,) is the level that lasts through the window, and `lit` is where something does.
    """
    frames, size = cells.shape
    around = _reach(blocks, lasting * lit, slice(*_run_at(lit, top, size // _SUB_BANDS)))
    # The blocks with the least power in all are free of other bursts.
    totals = blocks[:, around].sum(axis=1)
    calm = blocks[totals <= np.sort(totals)[int(_CALM_SHARE * len(totals))]]
    mean, usual = calm.mean(axis=0), np.sort(calm.T)[:, len(calm) // 2]
    ridge: tuple[int, int] | None = (band := _holding(mean, around, _MASKED_SHARE))
    if _has_constant_power(cells, calm, *band):
        low, high = _holding(mean, around, _BOXED_SHARE)
    else:
        smooth = ndimage.uniform_filter1d(mean, size // 128 | 1)
        core = lit & (smooth > ratio(config.skirt_db) * smooth[top])
        core[top], low, high = True, top, top + 1
        for _ in range(3):
            low, high = _run_at(core, top, 1 + (high - low) // 8)
        ridge, band = None, (low, high)
    seed = Box(frames // 2 - gap - 1, frames // 2 + gap + 1, *band)
    span, paused, swing = _span(cells, seed, float(mean[slice(*band)].mean()), gap)
    own = np.zeros(size, bool)
    own[min(low, top) : max(high, top + 1)] = True
    if paused or span.stop - span.start < _LIT_SHARE * frames:
        return None, own
    own |= _own_bins(lasting * lit, mean, low, high, config)
    # Beyond its band, a hopper may be there in most of the calm blocks, and what is brighter is not its own.
    clutter = np.minimum(usual, _RAISED * lasting) * (lasting < mean[low:high].max())
    clutter[low:high] = usual[low:high]
    load = swing * ratio(config.load_db) if swing > _UNSTEADY and not ridge else 1.0
    box = span._replace(low=low, high=high)
    return Continuous(box, float(mean[low:high].mean()), np.maximum(clutter * own, 1), ridge, load), own


def _reach(blocks: Floats, lasting: Floats, run: slice) -> slice:
    """Widen `run` to wherever FM moves out of it: the brightest place nearby, in each block in which it lacks power."""
    margin = max(run.stop - run.start, blocks.shape[1] // 16)
    near = slice(max(run.start - margin, 0), run.stop + margin)
    changing = blocks - np.maximum(lasting, 1)
    changing[:, run] = blocks[:, run] - 1
    steady = np.sort(changing[:, near].sum(axis=1))[int((1 - _LIT_SHARE) * len(blocks))]
    places = near.start + changing[changing[:, run].sum(axis=1) < _MOVED * steady, near].argmax(axis=1)
    return slice(max(places.min(initial=run.start + 2) - 2, 0), places.max(initial=run.stop - 3) + 3)


def _has_constant_power(cells: Floats, calm: Floats, low: int, high: int) -> bool:
    """Whether the band's power changes less from frame to frame than that of a Gaussian signal of its spectrum."""
    power = time_profile(cells, Box(0, len(cells), low, high))[0] * (high - low)
    variance = np.median((calm[:, low:high] ** 2).sum(axis=1)) * (high - low) / independent_bins(high - low)
    return bool(np.median(np.abs(np.diff(power))) < _CONSTANT * np.sqrt(variance))


def _holding(cells: Floats, within: slice, share: float) -> tuple[int, int]:
    """Return the bins that hold the middle `share` of the power in a spectrum of `cells`."""
    total = np.cumsum(np.maximum(cells[within] - 1, 0))
    low, high = np.searchsorted(total, np.array([1 - share, 1 + share]) / 2 * total[-1])
    return int(within.start + low), int(within.start + high + 1)


def _skirt(low: int, high: int, size: int) -> tuple[Floats, Floats]:
    """Return each bin's distance from [low, high), and the envelope there of the side lobes of unshaped symbols."""
    columns, width = np.arange(size), high - low
    distance = np.maximum(np.maximum(low - columns, columns + 1 - high), 0)
    return distance, (width / (np.pi * (distance + width / 2))) ** 2


def _own_bins(lasting: Floats, mean: Floats, low: int, high: int, config: DetectorConfig) -> Flags:
    """Return the bins that hold nothing lasting but the signal in [low, high), its skirts, sidebands and image."""
    width, peak, (distance, skirt) = high - low, mean[low:high].max(), _skirt(low, high, len(mean))
    own = (distance == 0) | (lasting < peak * np.minimum(4 * skirt, 0.25))
    own |= (np.roll(distance[::-1], 1) <= 2) & (lasting < ratio(config.leakage_db) * peak)
    for first, last in runs(~own, 1):
        near = distance[first:last].min() < _SIDEBAND_WIDTHS * width
        own[first:last] = (
            lasting[first:last].sum() < ratio(config.fragment_db if near else config.ghost_db) * mean[low:high].sum()
        )
    return own


def _span(cells: Floats, seed: Box, level: float, gap: int) -> tuple[Box, bool, float]:
    """Return the time for which the band is lit around `seed`, whether it pauses, and how its quartiles differ."""
    profile, weights = time_profile(cells, Box(0, len(cells), seed.low, seed.high))
    start, stop = extent(profile, weights, max(seed.start, 0), min(seed.stop, len(cells)), level, level / 8, gap, 0.0)
    ordered, count = np.sort(profile[start:stop]), float(weights[0])
    dark = ordered < min(1 + (level - 1) / 3, level * noise_level(count, 1 - _PAUSED_SHARE / 4))
    lower, upper = (ordered[int(share * len(ordered))] / noise_level(count, 1 - share) for share in (0.25, 0.75))
    return Box(start, stop, seed.low, seed.high), bool(dark.mean() > _PAUSED_SHARE), float(upper / lower)


def _is_rhythmic(series: Floats, bins: int, longest_period: int) -> Flags:
    """Return which rows of `series` (sub-bands, frames) go up and down throughout, with so short a period."""
    rhythmic, length = np.zeros(len(series), bool), series.shape[1] // _PARTS
    if not 6 <= longest_period <= length // 3:
        return rhythmic
    parts = np.log(series[:, : _PARTS * length]).reshape(len(series), _PARTS, length)
    (bands,) = (parts.var(axis=2).min(axis=1) > 1.25 / independent_bins(bins)).nonzero()
    if len(bands):
        ups = np.sign(parts[bands] - np.sort(parts[bands])[..., length // 2, None])
        padded = fft.next_fast_len(length + longest_period, real=True)
        sums = fft.irfft(np.abs(fft.rfft(ups, padded)) ** 2, padded)[..., : longest_period + 1] / length
        rhythm = (sums - np.minimum.accumulate(sums, axis=2)).min(axis=1).max(axis=1)
        rhythmic[bands] = rhythm > max(_RHYTHM, 5 / np.sqrt(length))
    return rhythmic


def apply_clutter_map(cells: Floats, signals: Sequence[Continuous], config: DetectorConfig) -> ClutterMap:
    """Mask the cells that the signals explain."""
    masked, sidebands = np.zeros((2, cells.shape[1]), np.float32)
    for signal in signals:
        rows, (low, high) = cells[max(signal.box.start - 1, 0) : signal.box.stop + 1], signal.box[2:]
        np.maximum(sidebands, _sidebands(signal, config), out=sidebands)
        if signal.ridge:
            ridge = slice(*signal.ridge)
            alone = _is_alone(rows[:, ridge])
            _mask_ridge(rows, ~alone, *signal.ridge, _RIDGE * (signal.level - 1) * (high - low))
            rows[alone, ridge], masked[ridge] = CLUTTER, np.inf
        limits = _HEADROOM * (1 + signal.load * (signal.clutter - 1)) * (signal.clutter > _RAISED)
        limits = ndimage.maximum_filter1d(limits, 3).reshape(-1, _TILE).max(axis=1).astype(np.float32)
        _mask_clutter(rows, limits)
        np.maximum(masked, (limits.repeat(_TILE) > 0) * _PEAKS * signal.level, out=masked)
    return ClutterMap(masked, sidebands)


def _sidebands(signal: Continuous, config: DetectorConfig) -> Floats:
    """Return the level (bins,) that a signal's sidebands may reach. They come and go with what it sends."""
    _, _, low, high = signal.box
    distance, skirt = _skirt(low, high, len(signal.clutter))
    most = max(ratio(config.flicker_db) if signal.ridge else 0, ratio(config.leakage_db) * signal.level)
    lobes = np.minimum(1 + _HEADROOM * signal.level * skirt, most) * (distance < _SIDEBAND_WIDTHS * (high - low))
    # Where it is far above one of its own products, such as an image, that product may flare up.
    flares = ndimage.maximum_filter1d(np.where(signal.clutter > _RAISED, signal.clutter, 0), 5) / ratio(
        config.leakage_db
    )
    lobes = np.maximum(lobes, np.minimum(flares, ratio(config.leakage_db) * signal.level))
    return np.maximum(lobes, signal.level * np.exp(-distance / (_SWING * (high - low)))) if signal.ridge else lobes


def _is_alone(cells: Floats) -> Flags:
    """Return the frames in which the band of a signal of constant power has no more power than its own."""
    total = ndimage.uniform_filter1d(cells @ np.ones(cells.shape[1], np.float32), 2 * _TILE + 1)
    steps = np.sort(np.abs(total - np.roll(total, 2 * _TILE + 1)))
    deviation = steps[len(steps) // 4] / 0.45  # that quartile of the difference of two normal variables
    alone = total < np.sort(total)[int((1 - _LIT_SHARE) * len(total))] + 5 * deviation
    return ndimage.minimum_filter1d(alone, 3)


@kernel
def _mask_ridge(cells: Floats, frames: Flags, low: int, high: int, power: float) -> None:
    """Mask the brightest cells of each of these frames, as far as they add up to `power`, and their neighbours."""
    bright = np.zeros(high - low + 2, np.bool_)
    for frame in np.flatnonzero(frames):
        row, lower, upper = cells[frame, low:high], np.float32(4), np.float32(power)
        for _ in range(6):  # bisection for the level above which that much power lies
            middle, total = np.sqrt(lower * upper), np.float32(0)
            for column in range(len(row)):
                total += row[column] * np.float32(row[column] > middle)
            lower, upper = (middle, upper) if total > power else (lower, middle)
        for column in range(len(row)):
            bright[column + 1] = row[column] > lower
        for column in range(len(row)):
            row[column] = CLUTTER if bright[column] | bright[column + 1] | bright[column + 2] else row[column]


@kernel
def _mask_clutter(cells: Floats, limits: Floats) -> None:
    """Mask each tile whose mean is under its limit. `limits` has one for every four bins, or zero."""
    totals, counts = np.empty(cells.shape[1], np.float32), np.empty(cells.shape[1], np.float32)
    raised = np.flatnonzero(limits)
    if not len(raised):
        return
    low, high = _TILE * raised[0], _TILE * raised[-1] + _TILE
    for first in range(0, len(cells), _TILE):
        rows = cells[first : first + _TILE]
        totals[:], counts[:] = 0, 0
        for frame in range(len(rows)):
            row = rows[frame, low:high]
            for column in range(len(row)):
                totals[column] += row[column]
                counts[column] += np.float32(row[column] > 0)
        for at in range(0, high - low, _TILE):
            count = max(counts[at] + counts[at + 1] + counts[at + 2] + counts[at + 3], _TILE**2 // 2)
            explained = (
                totals[at] + totals[at + 1] + totals[at + 2] + totals[at + 3] < limits[(low + at) // _TILE] * count
            )
            counts[at] = counts[at + 1] = counts[at + 2] = counts[at + 3] = explained
        for frame in range(len(rows)):
            row = rows[frame, low:high]
            for column in range(len(row)):
                row[column] = CLUTTER if counts[column] else row[column]
