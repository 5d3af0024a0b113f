"""Fitting a time-frequency box around a seed, in cells whose noise has a mean of one.

The edges are maximum-likelihood change points, found by turns in frequency and in time with Page's CUSUM test
(Biometrika 41, 1954). For a burst of level m, a mean x of n cells has the log-likelihood ratio

    n ln(m) (x / t - 1),    where t = m ln(m) / (m - 1).

A cell of zero is masked: a stronger burst hides it. It counts neither for nor against, so a burst is followed through
a collision. A cell of `CLUTTER` is explained by a continuous signal, and counts as dark.
"""

import math
from typing import NamedTuple

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.config import DetectorConfig, ratio
from rfwarden.dsp.detect.spectrogram import independent_bins

CLUTTER = np.float32(-1e-12)
_END_NATS = 10.0  # evidence that a burst has ended; a true burst dips that far about once in e^10 tries
_PULSE_NATS = 4.6  # evidence for one more pulse, beyond the number of places to look: noise passes once in 100
_BAND_COVER, _TIME_COVER = 1.2, 5.0  # the longest mask that a burst is followed through, in its own lengths
_ROUNDS = 5
_PARTS = 5  # of a burst's time; what is in fewer than four of them is a neighbour's
_MOST_FRAMES = 100  # of a strong burst, enough for its spectrum to within half a decibel
_FLANK_FRAMES, _GUARD_FRAMES = 4, 1
_TONE_BINS = 2  # what the window makes of a carrier
_UNRESOLVED_BINS = 10  # a box up to this wide may be that of a carrier, with its lobes and the clicks of its keying
_CARRIER_BINS = 2.6  # the effective width of one that lies between two bins
_SEED_BIAS = 0.7  # a seed is chosen for being bright, so its level overstates the burst's
_FAINT = 3.0  # the level below which the notches of a spectrum sink into the noise
_LIT = 0.25  # of the level of the pulses, from which a frame holds one
_STRONG = 8.0  # the level from which single frames tell a pulse from a gap
_WHOLE_BAND = 0.96  # a gap narrower than the rest is the filter's edge
_RIDGE_DEVIATIONS = 16  # of the noise in one frame, for a ridge to be followed
_CLEAR, _CLEAR_FRAMES = 30.0, 3  # a frame is clear if a wider burst is this much fainter; so many give a spectrum
_COVERED = 0.8  # the most that any other frame counts for
_TURNS = -0.3  # the correlation below which two tones take turns


class Box(NamedTuple):
    """Frames [start, stop) and bins [low, high). Bins wrap around, as frequency does in sampled IQ."""

    start: int
    stop: int
    low: int
    high: int


class Fit(NamedTuple):
    box: Box
    profile: Floats
    """(frames,) the mean cell in each."""
    weights: Floats
    """(frames,) how many independent cells those are."""
    gap: int
    """The longest silence that it may hold, in frames."""


class Spectra(NamedTuple):
    """Mean cells (bins,) in and around a box's time, zero where all are masked."""

    during: Floats
    """Without what is there for only a part of the time."""
    least: Floats
    """In the part of the time that has least."""
    counts: Floats
    before: Floats
    after: Floats


@kernel
def time_profile(cells: Floats, box: Box) -> tuple[Floats, Floats]:
    """Return each frame's mean over the box's cells that are not masked, and how many independent cells those are."""
    profile, weights = np.empty(box.stop - box.start), np.empty(box.stop - box.start)
    size, bins = cells.shape[1], box.high - box.low
    share, first = independent_bins(bins) / bins, box.low & (size - 1)
    for index in range(len(profile)):
        frame, total, count = np.uint64(box.start + index), np.float32(0), np.int32(0)
        for column in range(np.uint64(first), np.uint64(min(first + bins, size))):
            total, count = total + cells[frame, column], count + np.int32(cells[frame, column] != 0)
        for column in range(first + bins - size):
            total, count = total + cells[frame, column], count + np.int32(cells[frame, column] != 0)
        profile[index], weights[index] = max(float(total), 0.0) / max(int(count), 1), count * share
    return profile, weights


@kernel
def weighted_mean(profile: Floats, weights: Floats, least: float) -> float:
    """Return the mean of the values from `least` up, or zero if there are none."""
    total = count = 0.0
    for index in range(len(profile)):
        if profile[index] >= least:
            total += profile[index] * weights[index]
            count += weights[index]
    return total / max(count, 1e-9)


@kernel
def lit_level(profile: Floats, weights: Floats) -> float:
    """Return the mean of a weak burst, but the level of the pulses in a strong train of them."""
    mean = weighted_mean(profile, weights, 0.0)
    return weighted_mean(profile, weights, _LIT * mean) if mean > _STRONG / 2 else mean


@kernel
def _clear_profile(fit: Fit, level: float) -> Floats:
    """Return the profile with zero in the frames that another burst covers, unless too few would be left."""
    clear = fit.profile * (fit.weights > _COVERED * fit.weights.max())
    return clear if (clear > _LIT * level).sum() >= _CLEAR_FRAMES else fit.profile


@kernel
def extent(
    profile: Floats, weights: Floats, low: int, high: int, level: float, least: float, gap: int, cover: float
) -> tuple[int, int]:
    """Return the stretch of `profile` at `level` that grows out of [low, high), across silences of up to `gap`.

    It ends where the profile falls to the crossover t, or to `least` if that is higher. It is followed through a mask
    of up to `cover` times its own length.
    """
    level = max(level, 1.1)
    threshold = max(level * math.log(level) / (level - 1), least)
    scores = np.empty(len(profile))
    nats = math.log(min(level, _STRONG))
    for index in range(len(profile)):
        scores[index] = weights[index] * nats * (min(profile[index] / threshold, _STRONG) - 1)
    best, run, first, start, stop = 0.0, 0.0, low, low, high
    for index in range(low, high):  # Kadane's maximum subarray
        if run <= 0:
            run, first = 0.0, index
        run += scores[index]
        if run > best:
            best, start, stop = run, first, index + 1
    stop = _last_inside(scores, stop - 1, start, 1, gap, cover) + 1
    start = _last_inside(scores, start, stop - 1, -1, gap, cover)
    return start, _last_inside(scores, stop - 1, start, 1, gap, cover) + 1


@kernel
def _last_inside(scores: Floats, edge: int, other_edge: int, step: int, gap: int, cover: float) -> int:
    """Walk outward from `edge`. The burst goes on while the scores' sum recovers, or a new pulse starts in time."""
    since_edge = pulse = 0.0
    silent, sure = 0, _PULSE_NATS + math.log(gap + 1)
    index = edge + step
    while 0 <= index < len(scores):
        since_edge, pulse = since_edge + scores[index], max(pulse + scores[index], 0.0)
        if scores[index] > 0 and (since_edge > 0 or pulse > sure):
            edge, since_edge, pulse, silent = index, 0.0, 0.0, 0
        elif scores[index] == 0:
            if abs(index - edge) > gap + cover * (abs(edge - other_edge) + 2):
                break
        else:
            silent += 1
            if silent > gap and pulse == 0 and since_edge < -_END_NATS:
                break
        index += step
    return edge


@kernel
def gap_frames(bins: float, frame_s: float, config: DetectorConfig) -> float:
    """Return the longest silence inside a burst of this width."""
    width = max(bins - _TONE_BINS, 0.1)
    cycles = config.narrow_gap_cycles * min(math.sqrt(config.narrow_hz * frame_s / width), 1)
    return min(max(cycles, config.wide_gap_cycles) / width, config.longest_gap_s / frame_s)


@kernel
def _sum_frames(cells: Floats, frames: Integers, parts: int) -> tuple[Floats, Floats]:
    """Return the sums and the counts (parts, bins) of the cells that are not masked, in equal parts of `frames`."""
    totals, counts = np.zeros((parts, cells.shape[1]), np.float32), np.zeros((parts, cells.shape[1]), np.float32)
    for index in range(len(frames)):
        frame, part = frames[index], index * parts // len(frames)
        for column in range(cells.shape[1] if 0 <= frame < len(cells) else 0):
            totals[part, column] += cells[frame, column]
            counts[part, column] += np.float32(cells[frame, column] != 0)
    return totals, counts


@kernel
def _mean_spectrum(cells: Floats, start: int, stop: int) -> Floats:
    totals, counts = _sum_frames(cells, np.arange(start, stop, 1 + (stop - start) // _MOST_FRAMES), 1)
    for column in range(cells.shape[1]):
        totals[0, column] /= max(counts[0, column], np.float32(1))
    return totals[0]


@kernel
def spectra_of(cells: Floats, box: Box, profile: Floats, level: float) -> Spectra:
    """Return the spectra of the frames in which `profile` is lit, and of those on either side of the box."""
    size = cells.shape[1]
    lit = np.flatnonzero(profile >= (_LIT * level if level > _STRONG else -1.0))
    parts = min(max(len(lit) // 3, 1), _PARTS)
    step = 1 + len(lit) // _MOST_FRAMES if level > _STRONG else 1
    totals, counts = _sum_frames(cells, box.start + lit[::step], parts)
    during, count = np.zeros(size, np.float32), np.zeros(size, np.float32)
    lowest, second = np.full(size, np.inf, np.float32), np.full(size, np.inf, np.float32)
    for part in range(parts):
        for column in range(size):
            total, seen = totals[part, column], counts[part, column]
            during[column] += total
            count[column] += seen
            mean = total / seen if seen else np.float32(np.inf)
            second[column] = min(second[column], max(lowest[column], mean))
            lowest[column] = min(lowest[column], mean)
    for column in range(size):
        usual = max(second[column - 1], second[column], second[min(column + 1, size - 1)])
        mean = during[column] / max(count[column], np.float32(1))
        during[column] = min(mean, np.float32(3) * usual) if parts == _PARTS else mean
    before = _mean_spectrum(cells, box.start - _GUARD_FRAMES - _FLANK_FRAMES, box.start - _GUARD_FRAMES)
    after = _mean_spectrum(cells, box.stop + _GUARD_FRAMES, box.stop + _GUARD_FRAMES + _FLANK_FRAMES)
    return Spectra(during, lowest, count, before, after)


@kernel
def _fit_band(
    spectra: Spectra, cluttered: Floats, seed: Box, box: Box, level: float, config: DetectorConfig
) -> tuple[int, int]:
    """Return the core around the seed, and as much of its skirts as starts and stops with it."""
    size = len(spectra.during)
    profile, weights, own = np.empty(size), np.empty(size), np.empty(size)
    share, first = independent_bins(size) / size, (box.low + box.high - size) // 2
    # The circle of frequencies is cut opposite the box, and again farther off if the band reaches the cut.
    for _ in range(_ROUNDS):
        for index in range(size):
            column = (first + index) & (size - 1)
            profile[index] = spectra.during[column]
            weights[index] = spectra.counts[column] * share * (not cluttered[column] or profile[index] > level / 2)
            flank = max(spectra.before[column], spectra.after[column])
            own[index] = profile[index] if flank < 2 + profile[index] / 2 else 1.0
        low, high, mean = max(seed.low - first, 0), min(seed.high - first, size), level
        for _ in range(2):
            gap = 1 + max(box.high - box.low, high - low) // (2 if mean < _FAINT else 12)
            low, high = extent(profile, weights, low, high, mean, ratio(config.edge_db) * mean, gap, _BAND_COVER)
            mean = weighted_mean(profile[low:high], weights[low:high], 0.0)
        own[low:high] = np.maximum(profile[low:high], mean)
        low, high = extent(own, weights, low, high, mean, ratio(config.skirt_db) * mean, gap, _BAND_COVER)
        if high - low > _WHOLE_BAND * size:
            return 0, size
        band = low + first, high + first
        if min(low, size - high) > _TONE_BINS:
            break
        first += low - _TONE_BINS - 1 if low > size - high else high - size + _TONE_BINS + 1
    return band


@kernel
def _remove_pedestal(cells: Floats, box: Box, level: float, profile: Floats, weights: Floats) -> None:
    """Subtract a wider burst that shows beside the band, as a smallest-of CFAR does. Such frames count for less."""
    width = max(box.high - box.low, 8)
    (bright,) = np.nonzero(profile > 2)
    if 5 * width > cells.shape[1] or not len(bright):
        return
    start, stop = box.start + bright[0], box.start + bright[-1] + 1
    left = time_profile(cells, Box(start, stop, box.low - 3 * width // 2, box.low - width // 2))[0]
    right = time_profile(cells, Box(start, stop, box.high + width // 2, box.high + 3 * width // 2))[0]
    above = 1 + 3.5 / math.sqrt(box.high - box.low)  # which the wider burst itself seldom reaches
    for index in bright:
        side = min(left[index - bright[0]], right[index - bright[0]])
        if side > 2 + level / _CLEAR:
            profile[index] = profile[index] - side if profile[index] > above * side else 1.0
            weights[index] *= _COVERED * (level / (level + side)) ** 2 * (side < 2 * level)


@kernel
def _remove_narrow(cells: Floats, box: Box, anchor: int, profile: Floats) -> None:
    """Darken the frames in which only a small part of a wide band is lit, if all of it is lit in frame `anchor`."""
    parts, bins = np.empty((_PARTS, len(profile))), box.high - box.low
    for part in range(_PARTS):
        band = Box(box.start, box.stop, box.low + part * bins // _PARTS, box.low + (part + 1) * bins // _PARTS)
        parts[part] = time_profile(cells, band)[0]
    capped = profile.copy()
    for index in range(len(profile)):
        dark = 0
        for part in range(_PARTS):
            dark += 0 < parts[part, index] < profile[index] / 4
        capped[index] = 1.0 if 2 * dark > _PARTS else profile[index]
    if capped[anchor] == profile[anchor]:
        profile[:] = capped


@kernel
def _fit_span(cells: Floats, box: Box, level: float, gap: int, frame_s: float, config: DetectorConfig) -> Fit:
    """Grow or shrink the box in time. Only a stretch around it is read, which is widened until both ends lie inside."""
    reach = 64 + 3 * gap // 2 + box.stop - box.start
    while True:
        around = Box(max(box.start - reach, 0), min(box.stop + reach, len(cells)), box.low, box.high)
        profile, weights = time_profile(cells, around)
        _remove_pedestal(cells, around, level, profile, weights)
        first, last = box.start - around.start, box.stop - around.start
        if box.high - box.low > max(config.widest_shift_hz * frame_s, 8 * _PARTS) and level > _STRONG:
            _remove_narrow(cells, around, (first + last) // 2, profile)
        start, stop = extent(profile, weights, first, last, level, ratio(config.edge_db) * level, gap, _TIME_COVER)
        margin, cover = gap + (reach - gap) // 4, _TIME_COVER * (stop - start)
        begins = around.start == 0 or start > margin + cover * (weights[start - 1] == 0)
        ends = around.stop == len(cells) or len(profile) - stop > margin + cover * (weights[stop % len(weights)] == 0)
        if begins and ends:
            fitted = Box(around.start + start, around.start + stop, box.low, box.high)
            return Fit(fitted, profile[start:stop], weights[start:stop], gap)
        reach *= 4


@kernel
def _effective_bins(spectrum: Floats, low: int, high: int) -> float:
    """Return the width of a flat spectrum that is as concentrated as this one."""
    total = squares = 1e-30
    for column in range(low, high):
        value = float(spectrum[column & (len(spectrum) - 1)])
        total, squares = total + value, squares + value**2
    return total**2 / squares


@kernel
def fit_box(cells: Floats, cluttered: Floats, seed: Box, frame_s: float, config: DetectorConfig) -> Fit:
    """Grow `seed` to the whole burst that it lies in. `cluttered` (bins,) is `ClutterMap.masked`."""
    size, reach = cells.shape[1], int(config.widest_shift_hz * frame_s)
    fit = _fit_core(cells, cluttered, seed, reach, frame_s, config)
    for _ in range(_ROUNDS):
        whole = _with_tone(cells, fit, reach, config)
        if whole == fit.box:
            whole = _follow_ridge(cells, fit, reach, config)
        if (whole.low, whole.high) == (fit.box.low, fit.box.high):
            break
        fit = _refit_span(cells, whole, frame_s, config)
    start, stop, low, high = fit.box
    shift = (low + high) // 2 // size * size
    return Fit(Box(start, stop, low - shift, high - shift), fit.profile, fit.weights, fit.gap)


@kernel
def _fit_core(cells: Floats, cluttered: Floats, seed: Box, reach: int, frame_s: float, config: DetectorConfig) -> Fit:
    """Fit the band and the time by turns, until the time stays the same."""
    single = seed.stop - seed.start == 1
    box = Box(max(seed.start - single, 0), min(seed.stop + single, len(cells)), seed.low, seed.high)
    profile, weights = time_profile(cells, box)
    fit, level = Fit(box, profile, weights, 0), 1 + _SEED_BIAS * (weighted_mean(profile, weights, 0.0) - 1)
    for turn in range(_ROUNDS):
        box = fit.box
        spectra = spectra_of(cells, box, _clear_profile(fit, level), level if turn else 1.0)
        low, high = _fit_band(spectra, cluttered, seed, box, level, config)
        if turn == 0 and high - low <= reach < cells.shape[1] // 2:
            # The seed may be no more than a peak of a wide burst.
            row = spectra.during.reshape(1, -1)
            left, right = Box(0, 1, low - reach, low), Box(0, 1, high, high + reach)
            beside = max(time_profile(row, left)[0][0], time_profile(row, right)[0][0])
            if beside > max(level / _STRONG, _FAINT):
                low, high = _fit_band(spectra, cluttered, seed, box, beside, config)
        if turn == 0 and high - low > reach:
            narrow = _fit_narrow(cells, seed, low, high, frame_s, config)
            if len(narrow.profile):
                fit, level = narrow, lit_level(narrow.profile, narrow.weights)
                continue
        level = time_profile(spectra.during.reshape(1, -1), Box(0, 1, low, high))[0][0]
        anchor = Box(seed.start, seed.stop, low, high)
        if turn == 0:  # before any silence is bridged, as the signal may only have moved
            moved = _follow_ridge(cells, _fit_span(cells, anchor, level, 0, frame_s, config), reach, config)
            if moved.high - moved.low > 1.5 * (high - low) + _TONE_BINS:
                return _refit_span(cells, moved, frame_s, config)
        bins, effective = float(high - low), _effective_bins(spectra.during, low, high)
        if bins <= _UNRESOLVED_BINS or effective < 2 * _TONE_BINS:
            bins = min(bins, 3 * effective if effective > _CARRIER_BINS else _TONE_BINS)
        # What a continuous signal leaves unmasked would be chained into a pulse train.
        gap = int(gap_frames(bins, frame_s, config)) * (level > cluttered[(low + high) // 2 & (len(cluttered) - 1)])
        fit = _fit_span(cells, anchor, level, gap, frame_s, config)
        level = lit_level(fit.profile, fit.weights)
        if level <= 1 or (fit.box.start, fit.box.stop) == (box.start, box.stop):
            break
    return fit


@kernel
def _fit_narrow(cells: Floats, seed: Box, low: int, high: int, frame_s: float, config: DetectorConfig) -> Fit:
    """Fit a narrow burst at `seed` that stands on the wide one in bins [low, high), and also shows without it.

    The fit has no frames if there is none, as when the wide burst's own spectrum is uneven.
    """
    spectrum = _mean_spectrum(cells, seed.start - 2 * _FLANK_FRAMES, seed.stop + 2 * _FLANK_FRAMES)
    profile, weights = np.empty(high - low), np.full(high - low, 2.0 * _FLANK_FRAMES)
    for index in range(high - low):
        profile[index] = spectrum[(low + index) & (len(spectrum) - 1)]
    pedestal, none = profile.mean(), Fit(seed, profile[:0], weights[:0], 0)
    first = min(max(seed.low - low, 0), high - low - 1)
    first, last = extent(profile / pedestal, weights, first, min(first + 4, high - low), 3.0, 0.0, 2, 0.0)
    level = profile[first:last].mean()
    if level < 2 * pedestal or 4 * (last - first) > high - low or level < _STRONG:
        return none
    fit = _fit_span(cells, Box(seed.start, seed.stop, low + first, low + last), level - pedestal, 0, frame_s, config)
    whole = time_profile(cells, Box(fit.box.start, fit.box.stop, low, high))[0]
    alone = (fit.profile > level / 3) & (whole * (high - low) < 2 * fit.profile * (last - first) + high - low)
    return fit if alone.sum() >= _CLEAR_FRAMES else none


@kernel
def _refit_span(cells: Floats, box: Box, frame_s: float, config: DetectorConfig) -> Fit:
    profile, weights = time_profile(cells, box)
    gap = int(gap_frames(float(box.high - box.low), frame_s, config))
    return _fit_span(cells, box, lit_level(profile, weights), gap, frame_s, config)


@kernel
def _with_tone(cells: Floats, fit: Fit, reach: int, config: DetectorConfig) -> Box:
    """Take in the strongest line near the box if it takes turns with the box, as another tone of FSK does."""
    box, size, wrap = fit.box, cells.shape[1], cells.shape[1] - 1
    room = min(reach - (box.high - box.low), (size - box.high + box.low) // 2)
    if box.stop - box.start < 2 * _FLANK_FRAMES or room < 1:
        return box
    spectrum, inside, line = _mean_spectrum(cells, box.start, box.stop), box.low, box.high
    for column in range(box.low - room, box.high + room):
        if box.low <= column < box.high:
            inside = column if spectrum[column & wrap] > spectrum[inside & wrap] else inside
        elif spectrum[column & wrap] > spectrum[line & wrap]:
            line = column
    peak, low, high = spectrum[line & wrap], line, line + 1
    if peak < _FAINT or peak - 1 < ratio(config.tone_db) * (spectrum[inside & wrap] - 1):
        return box
    edge = 1 + ratio(config.tone_db) * peak
    while low > box.low - room and low != box.high and spectrum[(low - 1) & wrap] > edge:
        low -= 1
    while high < box.high + room and high != box.low and spectrum[high & wrap] > edge:
        high += 1
    if low == box.low - room or high == box.high + room:  # no line, but a wide burst
        return box
    other = time_profile(cells, Box(box.start + 1, box.stop - 1, low, high))[0]
    if _take_turns(
        _clear_profile(fit, lit_level(fit.profile, fit.weights))[1:-1], box.high - box.low, other, high - low
    ):
        return Box(box.start, box.stop, min(box.low, low), max(box.high, high))
    return box


@kernel
def _take_turns(first: Floats, first_bins: int, second: Floats, second_bins: int) -> bool:
    """Whether two bands' profiles are anticorrelated, in the frames in which either is lit and neither is masked."""
    lit = _LIT * (first.mean() * first_bins + second.mean() * second_bins)
    count = x = y = xx = yy = xy = 0.0
    for index in range(len(first)):
        a, b = first[index], second[index]
        if a > 0 and b > 0 and a * first_bins + b * second_bins > lit:
            count, x, y, xx, yy, xy = count + 1, x + a, y + b, xx + a * a, yy + b * b, xy + a * b
    correlation = (count * xy - x * y) / math.sqrt(abs((count * xx - x * x) * (count * yy - y * y)) + 1e-30)
    return correlation < min(_TURNS, -2.5 / math.sqrt(count + 2 * _FLANK_FRAMES))


@kernel
def _follow_ridge(cells: Floats, fit: Fit, reach: int, config: DetectorConfig) -> Box:
    """Follow a signal of constant power that leaves the box sideways at either end: a chirp, a sweep or slow FSK."""
    size, wrap, tolerance = cells.shape[1], cells.shape[1] - 1, ratio(config.steady_power_db)
    start, stop, low, high = fit.box
    power, middle = (lit_level(fit.profile, fit.weights) - 1) * (high - low), (start + stop) // 2
    width = min(int(1.5 * _effective_bins(cells[middle], low, high)) + _TONE_BINS, size // 2)  # in one frame
    if width > reach or power < _RIDGE_DEVIATIONS * math.sqrt(width):
        return fit.box
    # What is there while the signal is still in the box is another signal's.
    others, excess, moves = _mean_spectrum(cells, middle - 1, middle + 1), np.empty(size), 0
    for step in (-1, 1):
        frame, misses = (fit.box.stop if step > 0 else fit.box.start - 1), 0
        while 0 <= frame < len(cells) and misses < 2:
            # Only a tone jumps, or a chirp that has shown itself. Other signals that abut are packets of their own.
            jumps = width <= 3 * _TONE_BINS or high - low > 2 * width
            room = min(reach if jumps else width, (size - high + low) // 2)
            best, place, total, change, first = 0.0, 0, 0.0, 0.0, low - room
            for index in range(high - low + 2 * room):
                cell, other = cells[frame, (first + index) & wrap], others[(first + index) & wrap]
                excess[index] = cell - (1.0 if low - 1 <= first + index <= high else max(2 * other - 1, 1.0))
                total += excess[index] - (excess[index - width] if index >= width else 0.0)
                change += cell - other
                if total > best:
                    best, place = total, index
            if power / tolerance < best < power * tolerance and change > -power / 2:
                moves, misses, start, stop = moves + 1, 0, min(start, frame), max(stop, frame + 1)
                for index in range(max(place - width + 1, 0), place + 1):
                    if excess[index] > best / width:
                        low, high = min(low, first + index), max(high, first + index + 1)
            else:
                misses += 1
            frame += step
    return Box(start, stop, low, high) if moves >= _FLANK_FRAMES else fit.box
