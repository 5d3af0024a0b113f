"""Blind recovery of a linear modulation's symbols. Other signals give a shapeless cloud, which is telling too."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from rfwarden.core.arrays import Samples
from rfwarden.dsp.snippet import Baseband

_ROLL_OFF = 0.5  # of the receive filter: the middle of what transmitters use
_GAIN_SYMBOLS = 128
_EQUALISER_TAPS = 7  # half a symbol apart


@dataclass(frozen=True)
class Symbols:
    plain: Samples
    """After a matched filter, at unit power."""
    equalised: Samples
    """With fading taken out as far as a short filter can."""
    noise_power: float
    """The part of `plain` that is noise."""
    clock: float
    """How far the symbol clock's line stands above its surroundings, as a ratio."""
    rate: float
    """Symbols per sample."""


def recover(baseband: Baseband, spectrum: Samples) -> Symbols:
    """`spectrum` is the FFT of the baseband's samples."""
    size = len(spectrum)
    frequencies = fft.fftfreq(size).astype(np.float32)
    # The symbol clock is a line in the envelope, made where the two edges of the spectrum beat.
    edges = fft.ifft(spectrum * np.minimum(np.abs(frequencies) * 8, 1))
    beats = fft.rfft(np.abs(edges) ** 2)
    power = np.abs(beats) ** 2
    standing = power / (ndimage.uniform_filter1d(power, max(size // 48, 33)) + 1e-20)
    low, high = int(0.16 * size), int(0.48 * size)
    line = low + int(standing[low:high].argmax())
    count = max(line if standing[line] > 11 else int(0.33 * size), 8)
    slope = np.clip((np.abs(frequencies) * size / count - (1 - _ROLL_OFF) / 2) / _ROLL_OFF, 0, 1)
    response = np.cos(np.pi / 2 * slope)
    matched = fft.fftshift(spectrum * response)[max(size // 2 - count, 0) : size // 2 + count]
    # Eight samples a symbol let the clock's phase be followed through its drift.
    padded = np.zeros(fft.next_fast_len(8 * count), np.complex64)
    padded[: len(matched) - len(matched) // 2], padded[-(len(matched) // 2) :] = np.split(
        fft.ifftshift(matched), [len(matched) - len(matched) // 2]
    )
    fine = fft.ifft(padded, overwrite_x=True)
    places = np.arange(8 * count) * (len(fine) / (8 * count))
    grid = fine[np.rint(places).astype(np.intp) % len(fine)].reshape(count, 8)
    tone = (np.abs(grid) ** 2) @ np.exp(2j * np.pi * np.arange(8) / 8)
    span = int(np.clip(count * 40 / max(standing[line], 1), 96, 2 * count))
    phase = np.unwrap(np.angle(ndimage.uniform_filter1d(tone, span, mode="constant")))
    kept = max(count * len(baseband.samples) // size, 8)
    instants = (8 * np.arange(count) + np.rint(phase * 4 / np.pi).astype(np.intp))[:kept]
    taps = grid.ravel().take(instants[:, None] + 4 * (np.arange(_EQUALISER_TAPS) - _EQUALISER_TAPS // 2), mode="wrap")
    plain = taps[:, _EQUALISER_TAPS // 2]
    scale = np.sqrt(np.mean(np.abs(plain) ** 2)) + 1e-20
    passed = float(np.sum(np.abs(spectrum * response) ** 2) / (np.sum(np.abs(spectrum) ** 2) + 1e-20))
    noise_power = baseband.noise_power * min(count / size / baseband.noise_share, 1) / (passed + 1e-9)
    return Symbols(plain / scale, _equalise(taps / scale), min(noise_power, 0.9), float(standing[line]), count / size)


def _equalise(taps: Samples) -> Samples:
    """Least-squares constant-modulus filtering, in blocks short enough for the channel to hold still."""
    length = min(len(taps), 2 * _GAIN_SYMBOLS)
    level = ndimage.uniform_filter1d(np.abs(taps[:, _EQUALISER_TAPS // 2]) ** 2, _GAIN_SYMBOLS // 2)
    blocks = (taps / np.sqrt(np.abs(level) + 0.05)[:, None])[: len(taps) // length * length].reshape(
        -1, length, _EQUALISER_TAPS
    )
    adjoint = blocks.conj().transpose(0, 2, 1)
    solver = np.linalg.solve(adjoint @ blocks + 0.01 * length * np.eye(_EQUALISER_TAPS, dtype=np.float32), adjoint)
    out = blocks[:, :, _EQUALISER_TAPS // 2, None]
    for _ in range(4):
        out = blocks @ (solver @ (out / (np.abs(out) + 1e-9)))
    return (out / (np.sqrt(np.mean(np.abs(out) ** 2, axis=1, keepdims=True)) + 1e-9)).ravel()
