"""Fitting a time-frequency box around a bright spot in normalised cells (noise has a mean of one)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.detect.cells import independent_bins, nearby_maximum, noise_level, runs

_TIME_EDGE = 0.1  # a strong burst ends 10 dB below its level
_BAND_EDGE = 0.03  # and its band 15 dB below its peak
_WRONG_BRIDGE = 0.01  # how often noise may pass for one more pulse
LONGEST_GAP_S = 0.02
_UNRESOLVED_BINS = 10


@dataclass(frozen=True)
class Box:
    """Frames [start, stop) and bins [low, high). Bins wrap around, as frequency does in sampled IQ."""

    start: int
    stop: int
    low: int
    high: int

    @property
    def frames(self) -> int:
        return self.stop - self.start

    @property
    def bins(self) -> int:
        return self.high - self.low

    def columns(self, size: int) -> slice | Integers:
        return (
            slice(self.low, self.high) if self.low >= 0 and self.high <= size else np.arange(self.low, self.high) % size
        )

    def cells(self, cells: Floats) -> Floats:
        return cells[self.start : self.stop, self.columns(cells.shape[1])]


def gap_cycles(bandwidth_hz: float) -> float:
    """The longest silence inside one burst, times its bandwidth: 10 ms at 20 kHz, and 9 us at DroneID's 9 MHz."""
    return min(max(200 * math.sqrt(50e3 / bandwidth_hz), 80), 200)


def gap_frames(bins: int, frame_s: float) -> int:
    width = max(bins - 2, 0.1)  # the window alone makes a tone two bins wide
    return int(min(gap_cycles(width / frame_s) / width, LONGEST_GAP_S / frame_s))


def longest_gap_frames(box: Box, frame_s: float) -> int:
    """No silence longer than this can have been bridged after the box."""
    return gap_frames(2 if box.bins <= _UNRESOLVED_BINS else box.bins, frame_s)


def fit_box(cells: Floats, seed: Box, frame_s: float) -> Box:
    """Grow `seed` to the burst that it lies in, by turns in frequency and in time."""
    size = cells.shape[1]
    box = seed
    # The seed was chosen for being bright, so its level overstates the burst's.
    level = 1 + (float(seed.cells(cells).mean()) - 1) / 2
    lit = np.ones(seed.frames, np.float32)
    spectra: dict[tuple[int, bytes], Floats] = {}
    for _ in range(5):
        previous = box
        if (spectrum := spectra.get(span := (box.start, lit.tobytes()))) is None:
            spectrum = spectra[span] = _lasting_spectrum(cells[box.start : box.stop], lit)
        low, high = _band(spectrum, box, level, float(lit.sum()))
        box, level, lit = fit_span(cells, Box(box.start, box.stop, low, high), frame_s)
        if box == previous or level <= 1:
            break
    box = _off_pedestal(cells, box) or box
    shift = (box.low + box.high) // 2 // size * size
    return Box(box.start, box.stop, box.low - shift, box.high - shift)


def _off_pedestal(cells: Floats, box: Box) -> Box | None:
    """The narrow burst in a box that has grown to take in a wide one under it, if that is what happened."""
    if box.bins < 20 or box.frames < 12:
        return None
    inside = box.cells(cells)
    spectrum = inside.mean(axis=0)
    smooth = ndimage.uniform_filter1d(spectrum, 3)
    pedestal, top = float(np.median(spectrum)), int(smooth.argmax())
    if smooth[top] < 2 * pedestal:
        return None
    starts, stops = runs(spectrum > pedestal + 0.2 * (smooth[top] - pedestal), gap=2)
    low, high = (
        int(edges[min(int(np.searchsorted(stops, top, "right")), len(stops) - 1)]) for edges in (starts, stops)
    )
    beside = np.r_[
        max(low - 1 - box.bins // 4, 0) : max(low - 1, 0), high + 1 : min(high + 1 + box.bins // 4, box.bins)
    ]
    if high - low > 0.4 * box.bins or len(beside) < 4 or np.median(spectrum[beside]) < 0.5 * spectrum[beside].mean():
        return None
    under = ndimage.uniform_filter1d(inside[:, beside].mean(axis=1), 3)
    over = inside[:, low:high].mean(axis=1) - under
    bare = under < 0.2 * np.quantile(under, 0.9)
    # One signal's peak and skirts come and go together, or take turns. Two signals do neither.
    if bare.sum() >= max(4, box.frames // 12):
        apart = (
            0.5 * np.median(over[~bare])
            < np.median(over[bare])
            < 2 * max(over[~bare].mean(), 0) + np.median(under[~bare])
        )
        apart &= np.median(over[bare]) > 0.5 * under[~bare].mean()
    else:
        apart = box.bins >= 48 and smooth[top] > 4 * np.quantile(
            np.delete(smooth, np.s_[max(low - 2, 0) : high + 2]), 0.95
        )
        apart &= np.std(under) < 0.4 * under.mean() and np.quantile(spectrum, 0.25) > 0.4 * pedestal
    if not apart:
        return None
    lit = ndimage.uniform_filter1d(over, 7) > 0.3 * np.quantile(over, 0.7)
    starts, stops = runs(lit, gap=8)
    if not len(starts):
        return None
    longest = (stops - starts).argmax()
    return Box(box.start + int(starts[longest]), box.start + int(stops[longest]), box.low + low, box.low + high)


def _lasting_spectrum(rows: Floats, lit: Floats) -> Floats:
    """The mean of the lit rows, without what is there for only a part of the time."""
    count = int(lit.sum())
    if count < 15:
        return lit @ rows / count
    fifth = (np.cumsum(lit) - 1) * 5 // count == np.arange(5)[:, None]
    weights = (fifth * lit).astype(np.float32)
    fifths = weights @ rows / weights.sum(axis=1, keepdims=True)
    lowest, second = np.minimum(*fifths[:2]), np.maximum(*fifths[:2])
    for row in fifths[2:]:  # np.partition is slow along this axis
        lowest, second = np.minimum(lowest, row), np.minimum(second, np.maximum(lowest, row))
    usual = nearby_maximum(second, 1)
    return np.minimum(fifths.mean(axis=0), 3 * usual)


def _profile(cells: Floats, full_level: float = 0) -> Floats:
    """Each frame's mean. Below `full_level`, power in only a part of the band counts as a neighbour's."""
    count = cells.shape[1]
    if not full_level:
        return cells @ np.full(count, 1 / count, np.float32)
    weights = (np.arange(count) * 5 // count == np.arange(5)[:, None]).astype(np.float32)
    fifths = (weights / weights.sum(axis=1, keepdims=True)) @ cells.T
    mean = fifths.mean(axis=0)
    return np.where(mean > full_level, mean, np.minimum(mean, 2.5 * np.partition(fifths, 2, axis=0)[2]))


def _band(spectrum: Floats, box: Box, level: float, frames: float) -> tuple[int, int]:
    size = len(spectrum)
    # Cut the circle of frequencies opposite the box or, for a wide one, in the gap that it leaves.
    first = (box.low + box.high - size) // 2
    profile = np.concatenate((spectrum[first % size :], spectrum[: first % size]))
    low, high = box.low - first, box.high - first
    threshold = _threshold(level, _BAND_EDGE * float(profile[low:high].max()))
    # The notches of a faint burst's spectrum sink into the noise, and so do those of a few frames.
    gap = 1 + box.bins // (2 if level < 3 else 12) + (2 if frames < 8 else 0)
    low, high = _extent(profile, low, high, threshold, frames * independent_bins(size) / size, gap)
    return (0, size) if high - low > 0.96 * size else (low + first, high + first)


def fit_span(cells: Floats, box: Box, frame_s: float) -> tuple[Box, float, Floats]:
    """Refit the box in time. Also returns its level, and which of its frames are lit."""
    gap = gap_frames(box.bins, frame_s)
    # A carrier of a bin or two looks wider for the window's lobes, and one pulse of a train for its clicks.
    if box.bins <= _UNRESOLVED_BINS or box.frames <= 4:
        spectrum = box.cells(cells).mean(axis=0, dtype=np.float64)
        width = spectrum.sum() ** 2 / (spectrum @ spectrum + 1e-30)
        gap = max(gap, gap_frames(2 if width < 2.6 else int(3 * width), frame_s))
    inside = _profile(box.cells(cells))
    level = _lit_level(inside)
    # FSK, chirps and video light only a part of their band at a time.
    whole_band = box.bins >= 40 and np.mean(_profile(box.cells(cells), math.inf) > 0.5 * inside) > 0.8
    full_level = 0.5 * level if whole_band else 0
    threshold = _threshold(level, _TIME_EDGE * level)
    reach = 64 + 2 * gap + box.frames
    while True:
        first, last = max(box.start - reach, 0), min(box.stop + reach, len(cells))
        profile = _profile(Box(first, last, box.low, box.high).cells(cells), full_level)
        start, stop = _extent(profile, box.start - first, box.stop - first, threshold, independent_bins(box.bins), gap)
        margin = gap + reach // 4
        if (start > margin or first == 0) and (stop < len(profile) - margin or last == len(cells)):
            break
        reach *= 4
    inside = profile[start:stop]
    level = _lit_level(inside)
    lit = inside >= min(level / 4, inside.max()) if level > 8 else np.ones(len(inside), bool)
    return Box(first + start, first + stop, box.low, box.high), level, lit.astype(np.float32)


def _lit_level(profile: Floats) -> float:
    """The mean of a weak burst, but the level of the pulses in a strong train of them."""
    mean = float(profile.mean())
    return float(profile[profile >= mean / 4].mean()) if mean > 4 else mean


def _threshold(level: float, at_least: float) -> float:
    """The power at which a cell is as likely under `level` as under noise."""
    level = max(level, 1.1)
    return max(level * math.log(level) / (level - 1), at_least)


def _extent(profile: Floats, low: int, high: int, threshold: float, cells: float, gap: int) -> tuple[int, int]:
    """The stretch of `profile` above `threshold` that holds the most of [low, high).

    Each element is the mean of `cells` cells. Weak profiles are smoothed until noise seldom crosses.
    """
    width = 1
    while width < len(profile) and noise_level(width * cells, _WRONG_BRIDGE / max(gap / width, 1)) > threshold:
        width += (width + 1) // 2
    smooth = ndimage.uniform_filter1d(profile, width, mode="constant", cval=1.0) if width > 1 else profile
    starts, stops = runs(smooth > threshold, max(gap, width - 1))
    held = np.minimum(stops, high) - np.maximum(starts, low)
    if not len(held) or held.max() <= 0:
        return low, high
    start, stop = int(starts[held.argmax()]), int(stops[held.argmax()])
    if width > 1:  # smoothing blurs the edges; the likeliest ones are where the running excess turns
        excess = np.concatenate(([0], np.cumsum(profile - threshold)))
        first = max(start - width, 0)
        start = first + int(excess[first : min(start + width, stop - 1) + 1].argmin())
        first = max(stop - width, start + 1)
        stop = first + int(excess[first : stop + width + 1].argmax())
    return start, stop
