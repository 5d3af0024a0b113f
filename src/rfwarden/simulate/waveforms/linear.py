"""Linear modulation, s(t) = sum_k a_k p(t - k T): symbols a_k, pulses p, and PSK, QAM and on-off keying."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.baseband import band_edges
from rfwarden.simulate.emitter import CHUNK

Shape = Literal["root-raised-cosine", "raised-cosine", "rectangular", "gaussian"]

# Pulse lengths in symbols. Each is odd, so that the pulse is centred on its symbol.
_SPANS = {"root-raised-cosine": 21, "raised-cosine": 15, "rectangular": 7, "gaussian": 5}


@cache
def constellation(order: int) -> Samples:
    """Return the unit-power points of BPSK (2), QPSK (4), 8-PSK (8) or square QAM (16, 64, 256)."""
    if order in (2, 8):
        return np.exp(2j * np.pi * np.arange(order) / order).astype(np.complex64)
    side = math.isqrt(order)
    levels = 2 * np.arange(side) - (side - 1)
    return (np.add.outer(levels, 1j * levels).ravel() / math.sqrt(2 * (order - 1) / 3)).astype(np.complex64)


def random_symbols(rng: np.random.Generator, order: int, shape: int | tuple[int, ...]) -> Samples:
    return constellation(order).take(rng.integers(order, size=shape, dtype=np.uint8))


def plain_bytes(rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """Draw a payload that is not whitened: encrypted, text, a counter, or fields of which many are empty."""
    noise = rng.integers(256, size=count)
    styles = (
        noise,
        noise,
        97 + noise % 26,
        (noise[0] + np.arange(count)) % 256,
        noise * (rng.random(count) > rng.uniform(0.1, 0.5)),
    )
    return styles[rng.integers(len(styles))].astype(np.uint8)


def bipolar(word: int, bits: int) -> tuple[int, ...]:
    """Return the word's bits as +1 and -1, least significant first."""
    return tuple(2 * (word >> bit & 1) - 1 for bit in range(bits))


def random_chips(rng: np.random.Generator, count: int) -> tuple[int, ...]:
    """Draw a sync word or spreading code with as many +1 as -1, or one more."""
    return tuple(rng.permutation(np.resize([1, -1], count)).tolist())


@lru_cache(maxsize=256)
def pulse(shape: Shape, parameter: float, samples_per_symbol: int) -> Floats:
    """Return a pulse's taps, which sum to `samples_per_symbol`.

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
    """Shape blocks of float32 or complex64 symbols with a polyphase filter. The first pulse peaks half a symbol in."""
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


@lru_cache(maxsize=256)
def relative_bandwidth(shape: Shape, parameter: float, samples_per_symbol: int) -> float:
    """Return the occupied bandwidth over the symbol rate, for independent symbols."""
    low, high = band_edges(np.abs(fft.fft(pulse(shape, parameter, samples_per_symbol), 1024)) ** 2)
    return (high - low) * samples_per_symbol


@dataclass(frozen=True)
class Linear:
    """Single-carrier PSK or QAM with `order` points."""

    symbol_rate_hz: float
    order: int
    shape: Shape = "root-raised-cosine"
    shape_parameter: float = 0.35
    preamble_symbols: int = 0
    """The length of a preamble that alternates between opposite corners of the constellation."""

    @property
    def samples_per_symbol(self) -> int:
        return 4 if self.shape.endswith("cosine") else 8

    @property
    def rate_hz(self) -> float:
        return self.symbol_rate_hz * self.samples_per_symbol

    @property
    def bandwidth_hz(self) -> float:
        return self.symbol_rate_hz * relative_bandwidth(self.shape, self.shape_parameter, self.samples_per_symbol)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        taps = pulse(self.shape, self.shape_parameter, self.samples_per_symbol)
        size = (min(count, CHUNK) + len(taps)) // self.samples_per_symbol
        return pulse_train(self._symbols(rng, size), taps, self.samples_per_symbol)

    def _symbols(self, rng: np.random.Generator, size: int) -> Iterator[Samples]:
        corner = constellation(self.order)[0]
        preamble = np.resize(np.array([corner, -corner]) / abs(corner), self.preamble_symbols)
        yield np.concatenate([preamble, random_symbols(rng, self.order, size)])
        while True:
            yield random_symbols(rng, self.order, size)


@dataclass(frozen=True)
class OnOff:
    """On-off keying. Each bit is one of two words of chips, as in Manchester or pulse-width codes."""

    chip_rate_hz: float
    words: tuple[tuple[int, ...], tuple[int, ...]] = ((0, 1), (1, 0))
    cutoff: float = 1.5

    @property
    def rate_hz(self) -> float:
        return self.chip_rate_hz * 8

    @property
    def bandwidth_hz(self) -> float:
        return self.chip_rate_hz * relative_bandwidth("rectangular", self.cutoff, 8)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        words = np.array(self.words, np.complex64)
        size = min(count, CHUNK) // (8 * words.shape[1]) + 8
        chips = (words[rng.integers(2, size=size)].ravel() for _ in range(count // CHUNK + 1))
        return pulse_train(chips, pulse("rectangular", self.cutoff, 8), 8)
