"""Pulse shapes, and trains of them. A pulse is an odd number of symbols long, and centred."""

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from rfwarden.core.arrays import Floats

Shape = Literal["root-raised-cosine", "raised-cosine", "rectangular", "gaussian"]

_SPANS = {"root-raised-cosine": 21, "raised-cosine": 15, "rectangular": 7, "gaussian": 5}


@lru_cache(maxsize=256)
def pulse(shape: Shape, parameter: float, samples_per_symbol: int) -> Floats:
    """Taps that sum to `samples_per_symbol`.

    `parameter` is the roll-off of the two cosines. For the others it is the 3 dB cut-off, over the symbol rate, of
    a filter that follows a rectangle: fourth-order Butterworth in magnitude for `rectangular`.
    """
    length = _SPANS[shape] * samples_per_symbol
    size = 4 * length
    per_symbol = fft.rfftfreq(size) * samples_per_symbol
    if shape == "gaussian":
        gain = np.sinc(per_symbol) * 2 ** (-0.5 * (per_symbol / parameter) ** 2)
    elif shape == "rectangular":
        gain = np.sinc(per_symbol) / np.sqrt(1 + (per_symbol / parameter) ** 8)
    else:
        gain = np.cos(np.pi / 2 * np.clip((per_symbol - 0.5) / parameter + 0.5, 0, 1))
        gain = gain**2 if shape == "raised-cosine" else gain
    taps = fft.irfft(gain * np.exp(-1j * np.pi * fft.rfftfreq(size) * (length - 1)), size)[:length]
    return (taps * samples_per_symbol / taps.sum()).astype(np.float32)


def pulse_train(symbols: Iterable[NDArray[Any]], taps: Floats, samples_per_symbol: int) -> Iterator[NDArray[Any]]:
    """One pulse a symbol, the first centred half a symbol in. Symbols are float32 or complex64."""
    phases = taps.reshape(-1, samples_per_symbol)[::-1]
    span = len(phases)
    silence = np.zeros(span // 2, np.float32)
    held = silence
    for block in itertools.chain(symbols, [silence]):
        held = np.concatenate([held, block])
        if len(held) >= span:
            windows = np.ascontiguousarray(np.lib.stride_tricks.sliding_window_view(held, span))
            yield (windows @ phases.astype(held.dtype)).ravel()
            held = held[len(windows) :]
