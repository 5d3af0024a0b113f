"""Questions about a box that frames are too coarse to answer, put to its samples."""

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.boxes import Box

_MOST_FRAMES = 64
_CLICK_SAMPLES = 12  # of the band's own rate, per frame: the ringing of one click


def is_clipped(samples: Samples) -> bool:
    """Whether many samples sit at one limit. A sine spends 3% of its time within 0.1% of its peak."""
    parts = np.abs(samples[:: len(samples) // 2048 | 1].real)
    return bool((parts > 0.999 * parts.max()).sum() > 0.07 * (parts > 0.3 * parts.max()).sum() + 4)


def is_click(samples: Samples, box: Box, size: int) -> bool:
    """Whether a short, wide box holds only impulses, as from a switch or a spark."""
    if box.frames > 16 or box.bins < size // 6:
        return False
    envelope = np.sort(_envelope(_spectrum(samples, box, size), size, box.low, box.high))
    excess = envelope.sum() - len(envelope) * np.median(envelope) / np.log(2)
    loudest = min(_CLICK_SAMPLES * box.frames, len(envelope) // 12 + 1)
    # The median is the noise's only if little of the box is signal; otherwise there is next to no excess.
    return bool(excess > 0.2 * envelope.sum() and envelope[-loudest:].sum() > 0.7 * excess)


def take_turns(samples: Samples, box: Box, size: int, first: int, second: int) -> bool:
    """Whether the power near two bins alternates, as between the tones of FSK."""
    reach = min(abs(first - second), size - abs(first - second)) // 2
    if reach < 1:
        return False
    spectrum = _spectrum(samples, box, size)
    a, b = (_envelope(spectrum, size, centre - reach, centre + reach) for centre in (first, second))
    lit = a + b > 0.25 * np.mean(a + b)
    return bool(lit.sum() > 24 and correlation(a[lit], b[lit]) < -0.45)


def correlation(a: Floats, b: Floats) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b) / (float(np.linalg.norm(a)) * float(np.linalg.norm(b)) + 1e-30)


def _spectrum(samples: Samples, box: Box, size: int) -> Samples:
    frames = min(box.frames, _MOST_FRAMES)
    start = box.start + (box.frames - frames) // 2
    return fft.fftshift(fft.fft(samples[start * size : (start + frames) * size]))


def _envelope(spectrum: Samples, size: int, low: int, high: int) -> Floats:
    finer = len(spectrum) // size
    return np.abs(fft.ifft(spectrum.take(np.arange(low * finer, high * finer), mode="wrap"))) ** 2
