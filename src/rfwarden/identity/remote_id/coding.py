"""Bits, the shift register that both radios scramble with, and convolutional codes with a soft Viterbi decoder.

The decoder keeps, for each state, the path whose code bits correlate best with the soft bits (Forney, 1973).
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.arrays import Floats
from rfwarden.dsp.compiled import kernel

Bits = NDArray[np.uint8]


def to_bits(data: bytes) -> Bits:
    """Return the bits in the order in which Bluetooth and Wi-Fi send them: each byte's lowest first."""
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")


def to_bytes(bits: Bits) -> bytes:
    """Undo `to_bits`. Zeros fill the last byte."""
    return np.packbits(bits, bitorder="little").tobytes()


def _m_sequence() -> bytes:
    bits = [1] * 7
    for _ in range(127 + 6):
        bits.append(bits[-7] ^ bits[-4])
    return bytes(bits[7:])


_M_SEQUENCE = _m_sequence()  # a period, and enough of the next to hold every run of seven
SCRAMBLER = np.frombuffer(_M_SEQUENCE, np.uint8, 127)
"""One period of the output of Wi-Fi's scrambler, x^7 + x^4 + 1, when it starts from all ones."""


def scrambling(first: Bits, count: int) -> Bits:
    """Return `count` bits of the scrambler's output, given the first seven. Seven zeros stay zeros.

    >>> to_bytes(scrambling(SCRAMBLER[:7], 16)).hex()
    '704f'
    """
    at = _M_SEQUENCE.find(first.tobytes())
    return SCRAMBLER[(at + np.arange(count)) % 127] if at >= 0 else np.zeros(count, np.uint8)


class ConvolutionalCode:
    """A code of rate 1/2 that starts in state zero. Both generators, given from D^0 on, have a first and a last tap.

    >>> code = ConvolutionalCode((1, 1, 1), (1, 0, 1))
    >>> soft = 2 * code.encode(np.array([1, 0, 1, 1, 0, 0], np.uint8)).astype(np.float32) - 1
    >>> soft[2] *= -1
    >>> code.decode(soft).tolist()
    [1, 0, 1, 1, 0, 0]
    """

    def __init__(self, first: tuple[int, ...], second: tuple[int, ...]) -> None:
        self._generators = np.array([first, second])

    def encode(self, bits: Bits) -> Bits:
        """Return two code bits for each bit."""
        coded = [np.convolve(bits, taps)[: len(bits)] % 2 for taps in self._generators]
        return np.column_stack(coded).ravel().astype(np.uint8)

    def decode(self, soft: Floats) -> Bits:
        """Return the likeliest bits. `soft` is float32, two for each bit, and positive for a one."""
        return _viterbi(soft, self._branches)

    @cached_property
    def _branches(self) -> Floats:
        """(2, states / 2) the code bits, as +1 and -1, when a zero enters a state whose oldest bit is zero."""
        length = self._generators.shape[1]
        registers = 2 * np.arange(1 << (length - 2)) >> np.arange(length)[::-1, None] & 1
        return (self._generators @ registers % 2 * 2 - 1).astype(np.float32)


@kernel
def _viterbi(soft: Floats, branches: Floats) -> Bits:
    """A state's highest bit is its newest. The four branches of each butterfly differ only in sign."""
    steps, half = len(soft) // 2, np.uint64(branches.shape[1])
    metrics, following = np.empty(2 * branches.shape[1], np.float32), np.empty(2 * branches.shape[1], np.float32)
    margins = np.empty((steps, len(metrics)), np.float32)  # by how much the path whose oldest bit is one wins
    for state in range(len(metrics)):
        metrics[state] = -1e30 if state else 0
    for step in range(steps):
        first, second, row = soft[2 * step], soft[2 * step + 1], np.uint64(step)
        for low in range(half):
            gain = first * branches[0, low] + second * branches[1, low]
            even, odd = metrics[low + low], metrics[low + low + np.uint64(1)]
            with_zero, with_one = odd - even - gain - gain, odd - even + gain + gain
            margins[row, low], margins[row, low + half] = with_zero, with_one
            following[low] = odd - gain if with_zero > 0 else even + gain
            following[low + half] = odd + gain if with_one > 0 else even - gain
        for each in range(half + half):
            metrics[each] = following[each]
    best = 0
    for state in range(len(metrics)):
        if metrics[state] > metrics[best]:
            best = state
    bits = np.empty(steps, np.uint8)
    for step in range(steps - 1, -1, -1):
        bits[step] = 2 * best >= len(metrics)
        best = 2 * best % len(metrics) + int(margins[step, best] > 0)
    return bits
