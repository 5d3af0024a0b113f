"""Telling a signal that never stops from the receiver's own spurs and passband.

Both are there all the time, so both end up in a floor that is estimated along time.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.detect.cells import runs

Pieces = Callable[[int], Samples]
"""Gives each of the equal, consecutive pieces of a stream."""

_RAISED = 2.5  # 4 dB: above the ripple and tilt of a receiver's passband
_LINE_BINS = 5  # what the window makes of a pure tone, down to -12 dB
_PROBES = 4
_STEADY = 1.68  # kurtosis: 2 for Gaussian noise, 1.7 when it clips, and up to 1.55 for shaped QAM


def remove_continuous(floor: Floats, blocks: Floats, pieces: Pieces, error: float) -> Floats:
    """Return `floor` (bins,) with each continuous signal replaced by the level around it.

    `blocks` (count, bins) are the mean spectra of the `pieces`, and `error` is the floor's.
    """
    size = len(floor)
    smooth = ndimage.median_filter(floor, max(size // 32, 4) | 1, mode="mirror")
    around = ndimage.grey_opening(smooth, int(0.55 * size) | 1, mode="wrap")
    cleared = floor.copy()
    raised = _RAISED * (1 + 15 * error**2)
    for low, high in zip(*runs(floor > raised * around, gap=1), strict=True):
        if high - low > _LINE_BINS and _is_plateau_signal(floor, around, low, high, blocks, pieces):
            _lower(cleared, around, low, high)
    # Lines are judged against their nearer surroundings, which may be a plateau of noise.
    near = np.minimum(cleared, ndimage.median_filter(cleared, max(size // 8, 16) | 1, mode="mirror"))
    for low, high in zip(*runs(cleared > 8 * raised * near, gap=1), strict=True):
        core = low + np.flatnonzero(cleared[low:high] > cleared[low:high].max() / 16)
        if core[-1] - core[0] < 2 * _LINE_BINS and _is_keyed_or_spread(
            _probe(max(core[0] - 1, 0), core[-1] + 2, blocks, pieces)
        ):
            _lower(cleared, near, low - 1, high + 1)
    # A signal that fills most of the band leaves only its guard bands to compare with.
    guard = float(np.quantile(smooth, 0.05))
    filled = np.flatnonzero(around > _RAISED * guard)
    if len(filled) > size // 2:
        low, high = filled[0], filled[-1] + 1
        probe = _probe(low, high, blocks, pieces)
        # A narrow signal that is on for most of the time says nothing about the passband around it.
        power = np.sort(ndimage.uniform_filter1d((np.abs(probe) ** 2).mean(axis=0), probe.shape[1] // 64 + 1))
        if power[-len(power) // 6 :].sum() > 0.88 * power.sum():
            return cleared
        if _is_constant(probe) or (not _hosts_bursts(floor, guard, low, high, blocks) and _is_modulated(probe)):
            return np.minimum(cleared, guard)
    return cleared


def _lower(floor: Floats, level: Floats, low: int, high: int) -> None:
    skirts = slice(max(low - (high - low) // 4 - 1, 0), high + (high - low) // 4 + 1)
    floor[skirts] = np.minimum(floor, level)[skirts]


def _is_plateau_signal(floor: Floats, around: Floats, low: int, high: int, blocks: Floats, pieces: Pieces) -> bool:
    if _is_constant(_probe(low, high, blocks, pieces)):
        return True
    # A strong signal's skirts are raised too, and must not speak for it.
    body = ndimage.median_filter(floor, 2 * _LINE_BINS + 1)[low:high]
    core = low + np.flatnonzero(body > body.max() / 16)
    band, outside = floor[low:high], float(around[low:high].mean())
    height = np.quantile(floor[core], 0.6) / outside
    if len(core) <= _LINE_BINS or (np.count_nonzero(band > band.max() / 16) <= _LINE_BINS):
        return False
    # Featureless noise far above empty spectrum is a filter's passband, as after resampling.
    centred = abs(low + high - len(floor)) < 0.1 * (high - low) + 2
    busy = _hosts_bursts(floor, outside, core[0], core[-1] + 1, blocks)
    if height > 4 and (height < (150 if centred else 3000) or (len(core) < 0.1 * len(floor) and not busy)):
        return True
    return not busy and _is_modulated(_probe(core[0], core[-1] + 1, blocks, pieces))


def _hosts_bursts(floor: Floats, outside: float, low: int, high: int, blocks: Floats) -> bool:
    """Whether a plateau is far above an empty band and far below its own peaks, as a passband with traffic is.

    The traffic's clicks and clipping would pass for modulation.
    """
    level = np.median(floor[low:high])
    return bool(level > 1000 * outside and blocks[:, low:high].max() > 30 * level)


def _is_constant(spectra: Samples) -> bool:
    """Whether the band holds FM or FSK: a constant envelope that is not just one line."""
    power = np.abs(spectra) ** 2
    return bool(_kurtosis(np.abs(fft.ifft(spectra)) ** 2) < 1.3 and np.sort(power)[:, -4:].sum() < 0.5 * power.sum())


def _probe(low: int, high: int, blocks: Floats, pieces: Pieces) -> Samples:
    """Fine spectra (probes, fine bins) of the band, from the blocks that set the floor: those free of bursts."""
    order = np.argsort(blocks[:, low:high].sum(axis=1))
    first = max(len(order) // 4 - _PROBES // 2, 0)
    spectra = fft.fftshift(fft.fft([pieces(index) for index in order[first : first + _PROBES]]), axes=1)
    finer = spectra.shape[1] // blocks.shape[1]
    return spectra[:, low * finer : high * finer]


def _is_keyed_or_spread(spectra: Samples) -> bool:
    """A spur is steady and stays one line at a finer resolution. A DC spike's flicker is Gaussian."""
    envelope = np.abs(fft.ifft(spectra)) ** 2
    if np.quantile(envelope, 0.25) < 0.1 * envelope.mean():  # Gaussian noise gives 0.29
        return True
    power = np.abs(spectra) ** 2
    line = np.sort(power)[:, -4:].sum() / power.sum()
    return bool(line < 0.6 and _kurtosis(envelope) < 1.5)


def _is_modulated(spectra: Samples) -> bool:
    """Whether the band's envelope is steadier than Gaussian noise, or it repeats itself as OFDM and video do."""
    count = spectra.shape[1]
    if spectra.size < 256:
        return False
    power = np.abs(spectra) ** 2
    # Spurs would pass both tests.
    lines = ndimage.maximum_filter1d(power.min(axis=0) > 4 * np.median(power), 5)
    spectra, power = spectra * ~lines, np.where(lines, np.median(power) / np.log(2), power)
    kurtosis = _kurtosis(np.abs(fft.ifft(spectra)) ** 2)
    if kurtosis < _STEADY - 6 / np.sqrt(spectra.size):
        return True
    correlation = np.abs(fft.ifft(power.mean(axis=0) * np.hanning(count)))
    lags = correlation[24 : count // 2] / correlation[0]
    return bool(len(lags) and lags.max() > max(0.04, 6 / np.sqrt(spectra.size), 6 * np.median(lags)))


def _kurtosis(envelope: Floats) -> float:
    """E|x|^4 / (E|x|^2)^2 from rows of |x|^2; the median over rows."""
    scaled = envelope / (envelope.mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny)
    return float(np.median((scaled**2).mean(axis=1)))
