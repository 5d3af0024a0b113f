"""What a burst puts outside its own box: its other FSK tones, and its side lobes, images and harmonics."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import ndimage

from rfwarden.core.arrays import Flags, Floats, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.detect.boxes import Box, fit_span
from rfwarden.dsp.detect.cells import nearby_maximum, noise_level, runs
from rfwarden.dsp.detect.closeup import correlation, is_clipped, take_turns

_HEADROOM = 4  # the mask stands this far above the leakage's mean, so that its peaks stay under
_FAINT = 10**-2.4  # anything this far down that starts and stops with a burst comes from the burst
_WIDEST_FSK_HZ = 2.5e6
_TONE = 10**-1.1  # the weakest FSK tone, relative to the strongest


@dataclass(frozen=True)
class Shadow:
    """A burst's box, and the floor that it raises around it from frame `first` on."""

    box: Box
    first: int
    envelope: Floats
    """(frames, 2) its power, and how sharply that changes, relative to its mean in the box."""
    leakage: Floats
    """(2, bins) over the noise: what follows its power, and the clicks of its keying."""

    def hide(self, cells: Floats) -> None:
        """Make the burst and its leakage look like noise, in place."""
        rows = cells[self.first : self.first + len(self.envelope)]
        if self.leakage.max() > 0.02:
            rows /= 1 + self.envelope[: len(rows)] @ self.leakage
        cells[self.box.start : self.box.stop, self.box.columns(cells.shape[1])] = 1

    def between(self, start: int, stop: int) -> "Shadow":
        """The part in frames [start, stop), counted from `start`."""
        first = max(self.first, start)
        box = replace(self.box, start=max(self.box.start - start, 0), stop=max(min(self.box.stop, stop) - start, 0))
        return Shadow(box, first - start, self.envelope[first - self.first : stop - self.first], self.leakage)


def cast_shadow(cells: Floats, box: Box, noise: Floats, samples: SampleBuffer, frame_s: float) -> Shadow:
    """Widen `box` to its other tones and measure its leakage. `noise` (bins,) is the floor's spectrum."""
    size = cells.shape[1]
    during, steady, flanked = _excess_spectra(cells, box)
    near = (_distance(box, size) + box.bins) / frame_s < _WIDEST_FSK_HZ
    whole = _with_tones(box, during * noise, (during > 2) & near, samples)
    if whole != box:
        box = fit_span(cells, whole, frame_s)[0]
        during, steady, flanked = _excess_spectra(cells, box)
    distance = _distance(box, size)
    peak = float((during * noise)[distance == 0].max()) / noise  # the burst's peak, over each bin's own noise
    profile = box.cells(cells).mean(axis=1)
    own = ((steady < _FAINT * peak) & flanked) | (distance <= box.bins // 32 + 1)
    own |= steady < peak * np.minimum((box.bins / (np.pi * (distance + box.bins / 2))) ** 2, 0.15)  # sinc^2, plus 6 dB
    own |= np.roll(distance[::-1] <= 1, 1) & (steady < 0.016 * peak)  # the image of IQ imbalance
    if is_clipped(samples[box.start * size : box.stop * size]):
        own |= steady < 0.15 * peak  # hard clipping puts the third harmonic at -9.5 dB
    if box.frames >= 10:  # what is keyed with the burst, or against it, is a harmonic or a mixing product
        for low, high in zip(*runs((steady > np.maximum(_FAINT * peak, 1)) & (distance > 0) & ~own), strict=True):
            other = cells[box.start + 1 : box.stop - 1, low:high].mean(axis=1)
            own[low:high] = abs(correlation(profile[1:-1], other)) > max(0.3, 3.3 / np.sqrt(box.frames + 6))
    leakage = nearby_maximum(steady * own, 1), _clicks(during * noise * (distance == 0)) / noise
    first = max(box.start - 1, 0)
    level = np.concatenate((np.zeros(box.start - first), profile / profile.mean(), [0]))
    envelope = ndimage.maximum_filter1d(level, 3)
    keying = np.maximum(envelope - 3 * ndimage.minimum_filter1d(level, 3), 0)
    return Shadow(
        box, first, np.stack((envelope, keying), 1, dtype=np.float32), _HEADROOM * np.stack(leakage, dtype=np.float32)
    )


def _with_tones(box: Box, power: Floats, clear: Flags, samples: SampleBuffer) -> Box:
    """Take in the strongest line outside the box for as long as it is another tone of the same FSK signal."""
    size = len(power)
    for _ in range(3):
        distance = _distance(box, size)
        inside, outside = power * (distance == 0), power * (clear & (distance > 1))
        first, second = int(inside.argmax()), int(outside.argmax())
        if outside[second] <= _TONE * inside[first] or not take_turns(samples, box, size, first, second):
            break
        starts, stops = runs(outside > 0.1 * outside[second])
        run = int(np.searchsorted(stops, second, side="right"))
        box = _joined(box, int(starts[run]), int(stops[run]), size)
    return box


def _clicks(spectrum: Floats) -> Floats:
    """Keying a carrier on or off within a frame spreads it as 1 / (pi * distance)^2."""
    return np.maximum(np.fft.irfft(np.fft.rfft(spectrum.astype(np.float64)) * _click_transform(len(spectrum))), 0)


@lru_cache
def _click_transform(size: int) -> Samples:
    return np.fft.rfft((size * np.sin(np.pi * np.maximum(np.arange(size), 1) / size)) ** -2.0)


def _mean_row(rows: Floats) -> Floats:
    return np.full(len(rows), 1 / len(rows), np.float32) @ rows  # several times quicker than mean


def _excess_spectra(cells: Floats, box: Box) -> tuple[Floats, Floats, bool]:
    """Two spectra (bins,) of power over the noise, and whether any frames lie before or after the box.

    The first leaves out what is also there on both sides of the box. The second is what starts and stops with it.
    """
    edges = np.linspace(box.start, box.stop, min(max(box.frames // 4, 1), 10) + 1).astype(int)
    parts = np.array([_mean_row(cells[start:stop]) for start, stop in pairwise(edges.tolist())]) - 1
    if box.bins >= 32:  # a wide burst has no fine lobes
        parts = ndimage.uniform_filter1d(parts, box.bins // 16 | 1, mode="wrap")
    during = np.maximum(parts.mean(axis=0), 0)
    levels = parts[:, box.columns(len(during))].mean(axis=1)
    lit = levels >= min(0.5 * levels.mean(), levels.max())
    flanks = [cells[max(box.start - 18, 0) : max(box.start - 2, 0)], cells[box.stop + 2 : box.stop + 18]]
    beside = [_mean_row(flank) / noise_level(len(flank), 0.01) for flank in flanks if len(flank)]
    # Judged over a few bins, so that chance dips do not leave holes in the mask.
    least = nearby_maximum(parts[lit], 2).min(axis=0)
    chance = 0.5 / np.sqrt(box.frames / len(parts))
    steady = np.where(least > during / 5 - chance, during, np.clip(3 * (least - 2 * chance), 0, during))
    if beside:
        outside = _distance(box, len(during)) > 0
        steady[outside & (np.max(beside, axis=0) > 1 + during / 4)] = 0
        during[outside & (np.min(beside, axis=0) > 1 + during / 4)] = 0
    return during, steady, bool(beside)


@lru_cache(maxsize=4)
def _distance(box: Box, size: int) -> Floats:
    """Bins from the box, the shorter way round."""
    past = (np.arange(size) - box.low) % size
    return np.where(past < box.bins, 0, np.minimum(past - box.bins + 1, size - past)).astype(np.float32)


def _joined(box: Box, low: int, high: int, size: int) -> Box:
    turn = round((box.low + box.high - low - high) / (2 * size)) * size
    low, high = min(box.low, low + turn), max(box.high, high + turn)
    return replace(box, low=low, high=min(high, low + size))
