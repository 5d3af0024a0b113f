"""Fourier transforms of one long sequence, and the kernels that lead into and out of them.

SciPy vectorises across the rows of a batch, but not along a single sequence. So a sequence of length N is dealt into
P rows, SciPy transforms those, and one step of decimation in time (Cooley and Tukey, 1965) joins their spectra:

    X[k] = sum over p of exp(-2 pi j p k / N) F_p[k mod (N / P)]

That takes half the time, and less if only a band of the spectrum is wanted. Every array here is in single precision.
"""

import math

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel

# Numbers of rows, the best first. SciPy takes four at a time, and long rows overflow the processor's cache.
_ROWS, _ROWS_IF_LONG, _LONG = (4, 5, 6, 7, 9, 1), (16, 12, 8, 20, 9, 25, 4, 1), 40_000
_RUN = 256  # bins that are joined at a time


def transform(values: Samples, centre: int = 0, count: int = 0, *, inverse: bool = False) -> Samples:
    """Return the unscaled DFT of `values`: `count` bins (by default all) in FFT order, with bin `centre` first.

    >>> np.abs(transform(rotation(3 / 16, 16), centre=4, count=4)).round().tolist()
    [0.0, 0.0, 0.0, 16.0]
    """
    size = len(values)
    for rows in _ROWS if size < _LONG else _ROWS_IF_LONG:
        if size % rows == 0:
            break
    dealt = values.reshape(-1, rows).T
    spectra = fft.ifft(dealt, norm="forward") if inverse else fft.fft(dealt)
    return _joined(np.ascontiguousarray(spectra), centre, count or size, (1 if inverse else -1) / size)


@kernel
def _joined(spectra: Samples, centre: int, count: int, cycles_per_bin: float) -> Samples:
    """Sum the rows' spectra with their twiddle factors, by Horner's rule."""
    rows, length = spectra.shape
    out, steps = np.empty(count, np.complex64), rotation(cycles_per_bin, min(_RUN, length))
    # Real and imaginary parts vectorise better apart.
    real, imag = np.empty(_RUN, np.float32), np.empty(_RUN, np.float32)
    cos, sin = np.empty(_RUN, np.float32), np.empty(_RUN, np.float32)
    done, upper = 0, count - count // 2
    while done < count:
        first = centre + (done if done < upper else done - count)
        column = first % length
        run = min(_RUN, length - column, (upper if done < upper else count) - done)
        start, sums, last = phasor(cycles_per_bin * first), out[done:], spectra[rows - 1][column:]
        for k in range(run):
            twiddle = start * steps[k]
            cos[k], sin[k], real[k], imag[k] = twiddle.real, twiddle.imag, last[k].real, last[k].imag
        for row in range(rows - 2, -1, -1):
            terms = spectra[row][column:]
            for k in range(run):
                value = complex(real[k], imag[k]) * complex(cos[k], sin[k]) + terms[k]
                real[k], imag[k] = value.real, value.imag
        for k in range(run):
            sums[k] = complex(real[k], imag[k])
        done += run
    return out


@kernel
def phasor(cycles: float) -> np.complex64:
    """Return exp(2 pi j cycles)."""
    return np.complex64(complex(math.cos(2 * math.pi * cycles), math.sin(2 * math.pi * cycles)))


@kernel
def rotation(cycles_per_sample: float, count: int) -> Samples:
    """Return exp(2 pi j f n). Each doubling of the length takes one exponential."""
    out, done = np.empty(count, np.complex64), min(count, 1)
    for n in range(done):
        out[n] = 1
    while done < count:
        turn, later = phasor(cycles_per_sample * done), out[done:]
        for n in range(min(done, count - done)):
            later[n] = out[n] * turn
        done *= 2
    return out


@kernel
def padded(samples: Samples, dc: complex, scale: float, size: int) -> Samples:
    """Return (samples - dc) * scale, with zeros up to `size`."""
    out, offset, gain = np.empty(size, np.complex64), np.complex64(dc), np.float32(scale)
    for n in range(len(samples)):
        value = samples[n] - offset
        out[n] = complex(value.real * gain, value.imag * gain)
    rest = out[len(samples) :]
    for n in range(len(rest)):
        rest[n] = 0
    return out


@kernel
def powers(values: Samples) -> Floats:
    """Return the squared magnitudes."""
    out = np.empty(len(values), np.float32)
    for n in range(len(values)):
        out[n] = values[n].real * values[n].real + values[n].imag * values[n].imag
    return out


@kernel
def paired_powers(spectrum: Samples) -> Samples:
    """Return |A|^2 + j |B|^2 from the spectrum of a + j b, so that two real series share one transform."""
    size, quarter = len(spectrum), np.float32(0.25)
    out = np.empty(size, np.complex64)
    for k in range(size // 2 + 1):
        mirror = np.uint64(size - k if k else 0)
        a, b = spectrum[k] + spectrum[mirror].conjugate(), spectrum[k] - spectrum[mirror].conjugate()
        out[k] = out[mirror] = complex(
            quarter * (a.real * a.real + a.imag * a.imag), quarter * (b.real * b.real + b.imag * b.imag)
        )
    return out


@kernel
def moving_mean(values: Floats, width: int) -> Floats:
    """Return the means of centred windows, with the ends reflected, as `scipy.ndimage.uniform_filter1d` does."""
    count = len(values)
    sums, out = np.empty(count + width, np.float64), np.empty(count, np.float32)
    sums[0] = total = 0.0
    for n in range(count + width - 1):
        place = n - width // 2
        while not 0 <= place < count:
            place = -1 - place if place < 0 else 2 * count - 1 - place
        total += values[np.uint64(place)]
        sums[n + 1] = total
    later = sums[width:]
    for n in range(count):
        out[n] = (later[n] - sums[n]) / width
    return out


@kernel
def total_of(values: Floats) -> np.float32:
    """Return the sum. Unlike Numba's own, this one vectorises."""
    total = np.float32(0)
    for n in range(len(values)):
        total += values[n]
    return total
