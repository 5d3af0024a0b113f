"""Questions about a box that frames are too coarse to answer, put to its samples."""

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.detect.boxes import Box
from rfwarden.dsp.detect.cells import runs

_MOST_FRAMES = 64
_CLICK_SAMPLES = 12  # of the band's own rate, per frame: the ringing of one click


def is_clipped(samples: Samples) -> bool:
    """Whether many samples sit at one limit. A sine spends 3% of its time within 0.1% of its peak."""
    parts = np.abs(samples[:: len(samples) // 2048 | 1].real)
    return bool((parts > 0.999 * parts.max()).sum() > 0.07 * (parts > 0.3 * parts.max()).sum() + 4)


def is_click(samples: SampleBuffer, box: Box, size: int) -> bool:
    """Whether a short, wide box holds only impulses, as from a switch or a spark."""
    if box.frames > 16 or box.bins < size // 6 or box.frames * box.bins < 64:
        return False
    envelope = np.sort(_envelope(_spectrum(samples, box, size), size, box.low, box.high))
    excess = envelope.sum() - len(envelope) * np.median(envelope) / np.log(2)
    loudest = min(_CLICK_SAMPLES * box.frames, len(envelope) // 12 + 1)
    # The median is the noise's only if little of the box is signal; otherwise there is next to no excess.
    return bool(excess > 0.2 * envelope.sum() and envelope[-loudest:].sum() > 0.7 * excess)


def packets(
    samples: SampleBuffer, box: Box, size: int, excess: float, gap: float, noise: float
) -> list[tuple[int, int]]:
    """First and last samples of the packets in a box. A wide, clear one is split at silences of `gap` samples,
    which can be far shorter than a frame, as between a Wi-Fi frame and its acknowledgement."""
    start, stop = box.start * size, box.stop * size
    if excess * box.bins < 2 * size or box.bins < size // 4:
        return [(start, stop)]
    first = max(start - size, 0)
    around = samples[first : min(stop + size, len(samples) // size * size)].view(np.float32).reshape(-1, 32)
    power = ndimage.uniform_filter1d(np.einsum("ij,ij->i", around, around) / 16, 3, mode="nearest")
    level = float(np.quantile(power, 0.7))
    threshold = min(max(np.sqrt(level * noise), level / 12), level / 2.2)
    starts, stops = (first + 16 * edges for edges in runs(power > threshold, int(gap) // 16 - 1))
    inside = np.minimum(stops, stop) - np.maximum(starts, start)
    kept = (inside > (stops - starts) / 2) & (inside > gap)
    return list(zip(starts[kept].tolist(), stops[kept].tolist(), strict=True)) or [(start, stop)]


def take_turns(samples: SampleBuffer, box: Box, size: int, first: int, second: int) -> bool:
    """Whether the power near two bins alternates, as between the tones of FSK."""
    reach = min(abs(first - second), size - abs(first - second)) // 2
    if reach < 1:
        return False
    spectrum = _spectrum(samples, box, size)
    a, b = (_envelope(spectrum, size, centre - reach, centre + reach) for centre in (first, second))
    lit = a + b > 0.25 * np.mean(a + b)
    return bool(lit.sum() > 24 and correlation(a[lit], b[lit]) < -0.45)


def correlation(a: Floats, b: Floats) -> float:
    a, b = a.astype(np.float64) - a.mean(), b.astype(np.float64) - b.mean()
    return float(a @ b) / (float(np.linalg.norm(a)) * float(np.linalg.norm(b)) + 1e-30)


def _spectrum(samples: SampleBuffer, box: Box, size: int) -> Samples:
    frames = min(box.frames, _MOST_FRAMES)
    start = box.start + (box.frames - frames) // 2
    return fft.fftshift(fft.fft(samples[start * size : (start + frames) * size]))


def _envelope(spectrum: Samples, size: int, low: int, high: int) -> Floats:
    finer = len(spectrum) // size
    return np.abs(fft.ifft(spectrum.take(np.arange(low * finer, high * finer), mode="wrap"))) ** 2
