"""The LSNet paper's front end: fixed windows of the whole band."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Samples
from rfwarden.core.burst import Burst
from rfwarden.dsp.front_end import Example

WINDOW_SAMPLES = 128 * 128
_TUKEY = np.sin(np.pi / 2 * np.minimum(np.minimum(np.arange(128), np.arange(128, 0, -1)) / 16, 1)) ** 2


def windows(blocks: Iterable[Samples], sample_rate_hz: float) -> Iterator[tuple[Burst, Example]]:
    """Each whole window of the stream, as a burst that fills the band."""
    held: Samples = np.empty(0, np.complex64)
    duration_s = WINDOW_SAMPLES / sample_rate_hz
    count = 0
    for block in blocks:
        held = np.concatenate((held, block))
        while len(held) >= WINDOW_SAMPLES:
            example = window_example(held[:WINDOW_SAMPLES])
            yield Burst(count * duration_s, duration_s, 0.0, sample_rate_hz, example.snr_db), example
            held, count = held[WINDOW_SAMPLES:], count + 1


def window_example(window: Samples) -> Example:
    """Real and imaginary parts of a 128-point Tukey STFT without overlap, rows in FFT order, at unit power."""
    spectra = fft.fft(window.reshape(128, 128) * _TUKEY).T
    spectra /= np.sqrt(np.mean(np.abs(spectra) ** 2)) + 1e-30
    noise = np.median(np.abs(spectra) ** 2) / np.log(2)
    snr = np.clip((1 - noise) / (noise + 1e-10), 1e-3, None) if spectra.any() else 1e-3
    image = np.stack((spectra.real, spectra.imag), dtype=np.float32)
    return Example(image, np.empty(0, np.float32), float(10 * np.log10(snr)))
