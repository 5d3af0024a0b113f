"""LTE's turbo code and its rate matching (3GPP TS 36.212, 5.1.3.2 and 5.1.4.1), for DroneID's one block size.

Two recursive encoders, with feedback 1 + D^2 + D^3 and parity 1 + D + D^3, read the block in order and through an
interleaver. The decoder is max-log-MAP with scaled extrinsic information (Vogt and Finger, 2000).
"""

from collections.abc import Iterator

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.compiled import kernel

BLOCK_BITS, SENT_BITS = 1408, 7200
_ROUNDS, _EXTRINSIC_SCALE = 8, np.float32(0.75)
_INTERLEAVER = (43 * np.arange(BLOCK_BITS) + 88 * np.arange(BLOCK_BITS) ** 2) % BLOCK_BITS
_TAIL = 3  # steps that bring an encoder back to state zero


def _trellis() -> Integers:
    """Return (8, 2, 3): the next state, the input and the parity, by state and by the bit that enters the register."""
    state, entering = np.indices((8, 2))
    first, second, third = state >> 2, state >> 1 & 1, state & 1
    return np.stack((entering << 2 | state >> 1, entering ^ second ^ third, entering ^ first ^ third), axis=-1)


def _rate_matching() -> Integers:
    """Return the place in the code word of each bit that is sent. The code word has the three streams in turn."""
    length, columns = BLOCK_BITS + 4, 32
    rows = -(-length // columns)
    size = rows * columns
    read = (np.array([int(f"{each:05b}"[::-1], 2) for each in range(columns)])[:, None] + np.r_[:size:columns]).ravel()
    places = 3 * np.arange(length - size, length)  # the fillers are negative
    ring = np.concatenate((places[read], np.column_stack((places[read] + 1, places[(read + 1) % size] + 2)).ravel()))
    ring = np.roll(ring, -2 * rows)
    return np.resize(ring[ring >= 0], SENT_BITS)


_TRELLIS, _SENT = _trellis(), _rate_matching()


def encode(block: Integers) -> Integers:
    """Return the `SENT_BITS` bits that carry a block of `BLOCK_BITS`."""
    first, second = _convolved(block), _convolved(block[_INTERLEAVER])
    body = np.column_stack((first[:BLOCK_BITS], second[:BLOCK_BITS, 1]))
    return np.concatenate((body, first[BLOCK_BITS:], second[BLOCK_BITS:]), axis=None)[_SENT]


def _convolved(bits: Integers) -> Integers:
    """Return (bits + 3, 2): one encoder's input and parity, with its tail."""
    trellis, state, out = _TRELLIS.tolist(), 0, []
    for bit in [*bits.tolist(), *[None] * _TAIL]:
        state, *sent = trellis[state][0 if bit is None else bit ^ trellis[state][0][1]]
        out.append(sent)
    return np.array(out, np.uint8)


def decode(soft: Floats) -> Iterator[Integers]:
    """Yield the likeliest block after each round, until the caller's CRC passes or the rounds are used up.

    `soft` is (`SENT_BITS`,) log-likelihood ratios at any scale: positive for a zero, and zero for a bit not heard.

    >>> block = np.random.default_rng(0).integers(2, size=BLOCK_BITS)
    >>> soft = 1 - 2.0 * encode(block) + np.random.default_rng(1).standard_normal(SENT_BITS)
    >>> any(np.array_equal(each, block) for each in decode(soft))
    True
    """
    word = np.bincount(_SENT, soft).astype(np.float32)
    body, (first_tail, second_tail) = word[: 3 * BLOCK_BITS].reshape(-1, 3), word[3 * BLOCK_BITS :].reshape(2, -1, 2)
    first, second = np.concatenate((body[:, :2], first_tail)), np.concatenate((body[:, ::2], second_tail))
    systematic, prior = body[:, 0], np.zeros(BLOCK_BITS, np.float32)
    for _ in range(_ROUNDS):
        first[:BLOCK_BITS, 0] = systematic + prior
        known = systematic + _EXTRINSIC_SCALE * _extrinsic(first)
        second[:BLOCK_BITS, 0] = known[_INTERLEAVER]
        prior[_INTERLEAVER] = _EXTRINSIC_SCALE * _extrinsic(second)
        yield (known + prior / _EXTRINSIC_SCALE < 0).view(np.uint8)


def _extrinsic(soft: Floats) -> Floats:
    """Return what one encoder's trellis adds to the knowledge of each input, from (steps, 2) inputs and parities."""
    forward, backward = np.full((2, len(soft) + 1, 8), -np.inf)
    forward[0, 0] = backward[-1, 0] = 0
    best = np.full((len(soft), 2), -np.inf)
    _forward_backward(soft, _TRELLIS, forward, backward, best)
    return (best[:, 0] - best[:, 1] - soft[:, 0])[:BLOCK_BITS]


@kernel
def _forward_backward(soft: Floats, trellis: Integers, forward: Floats, backward: Floats, best: Floats) -> None:
    """Fill in the metric of the best path to each state, from each state, and through each value of each input."""
    for step in range(len(soft)):
        for branch in range(16):
            state, entering = branch >> 1, branch & 1
            after, bit, parity = trellis[state, entering, 0], trellis[state, entering, 1], trellis[state, entering, 2]
            metric = forward[step, state] - bit * soft[step, 0] - parity * soft[step, 1]
            forward[step + 1, after] = max(forward[step + 1, after], metric)
    for step in range(len(soft) - 1, -1, -1):
        for branch in range(16):
            state, entering = branch >> 1, branch & 1
            after, bit, parity = trellis[state, entering, 0], trellis[state, entering, 1], trellis[state, entering, 2]
            metric = backward[step + 1, after] - bit * soft[step, 0] - parity * soft[step, 1]
            backward[step, state] = max(backward[step, state], metric)
            best[step, bit] = max(best[step, bit], forward[step, state] + metric)
