"""The floor of a recording so brief that one burst may fill it. Only the neighbouring frequencies can show noise."""

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.detect.cells import independent_bins

_SURE = 5.5  # standard errors; the search still applies its own, stricter test
_MOST_SIGNALS = 4


def is_brief(samples: int, sample_rate_hz: float) -> bool:
    return samples <= max(1 << 15, 5e-3 * sample_rate_hz)


def levelled(floor: Floats, mean: Floats, frames: int, samples: SampleBuffer) -> Floats:
    """`floor` (bins,), lowered wherever `mean`, the mean spectrum of `frames` frames, stands above both its sides."""
    size = len(floor)
    floor, mean = floor.copy(), mean.astype(np.float64)
    widths = sorted({max(round(size * share), 2) for share in np.geomspace(1 / 128, 0.24, 10)})
    for _ in range(_MOST_SIGNALS):
        score, low, high, level = max(_best_plateau(mean, width, frames) for width in widths)
        if score < _SURE:
            break
        # Take in the skirts, which can be many times as wide as the top of a strong signal.
        reach = (high - low) // 3 + 1
        band = slice(max(low - reach, 0), high + reach)
        if not _is_spur(samples, low, high, size, level):
            floor[band] = np.minimum(floor[band], level)
        mean[band] = np.minimum(mean[band], level)
    return floor


def _best_plateau(mean: Floats, width: int, frames: int) -> tuple[float, int, int, float]:
    """The most significant run of `width` bins: its score, its ends, and the level beside it."""
    size = len(mean)
    side, guard = size // 10 + 1, min(width // 4, size // 32) + 1
    total = np.concatenate(([0], np.cumsum(mean)))
    low = np.arange(size - width + 1)

    def between(start: Integers, count: int) -> tuple[Floats, Integers]:
        first, last = np.clip(start, 0, size), np.clip(start + count, 0, size)
        return (total[last] - total[first]) / np.maximum(last - first, 1), last - first

    inside = between(low, width)[0]
    (left, lefts), (right, rights) = between(low - guard - side, side), between(low + width + guard, side)
    error = 1 / np.sqrt(frames * independent_bins(side))
    # Sides that agree are averaged. Otherwise the higher one counts, so that a slope or an edge is no plateau.
    beside = np.maximum((left * lefts + right * rights) / (lefts + rights), np.maximum(left, right) / (1 + 2 * error))
    # At the band's edge a side is missing, and the floor may slope up to it by 7 dB a band.
    beside = beside * 10 ** (0.7 * (width + side) / size * (1 - np.minimum(lefts, rights) / side))
    # A filter's droop goes on falling beyond the sides, and a signal's skirts level out.
    fall = np.ones(len(low))
    for near, start in ((left, low - guard - 2 * side), (right, low + width + guard + side)):
        far, fars = between(start, side)
        fall = np.maximum(fall, near * (fars > side // 2) / (far * (1 + 2.5 * error) + 1e-30))
    droop = np.minimum(fall, 3) ** min(5 * width / size, 1)
    score = np.log(inside / (beside * droop) + 1e-30) / np.hypot(
        1 / np.sqrt(frames * independent_bins(width)), 0.75 * error
    )
    best = int(score.argmax())
    return float(score[best]), best, best + width, float(beside[best])


def _is_spur(samples: SampleBuffer, low: int, high: int, size: int, noise: float) -> bool:
    """Whether the band's excess is a DC spike, or lies in one line at the finest resolution there is."""
    if high - low <= 3 and low <= size // 2 < high:
        return True
    finer = min(len(samples) // size, 256)
    power = np.abs(fft.fftshift(fft.fft(samples[: finer * size]))) ** 2 / (finer * size)
    excess = power[max(low - 1, 0) * finer : (high + 1) * finer] - noise
    return bool(np.convolve(excess, np.ones(3)).max() > 0.4 * excess.sum())
