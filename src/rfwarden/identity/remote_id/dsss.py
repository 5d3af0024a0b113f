"""Wi-Fi at 1 Mb/s: DBPSK spread by a Barker code, with the long preamble (IEEE 802.11, clause 15).

Every symbol is plus or minus one waveform g, which is the code as the pulse shape, the echoes and the tuning have left
it. The receiver learns g from the symbols r themselves, g <- g + mu (a r - g) with a = sign Re <r, g>. This adaptive
matched filter is a RAKE receiver that needs neither the channel's centre nor the order of I and Q.
"""

import math

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.identity.decoder import Crc
from rfwarden.identity.remote_id.baseband import angle, lagged, power, turned
from rfwarden.identity.remote_id.coding import Bits, to_bits, to_bytes

SYMBOL_S = 1e-6
BANDWIDTH_HZ = 14e6
SYNC_BITS, HEADER_BITS = 128, 48
START_OF_FRAME = bytes.fromhex("a0f3")
HEADER_CRC = Crc(16, 0x1021, 0xFFFF, reflected=True, final_xor=0xFFFF)
ONE_MEGABIT = 0x0A
PREAMBLE_BITS = SYNC_BITS + 8 * len(START_OF_FRAME)

_SYMBOL = 20  # samples
_PROBE_EVERY, _PROBE, _SETTLING, _CHECKED = 36, 24, 20, 32  # symbols; two probes fall within each sync field
HEAD_SYMBOLS = _PROBE + PREAMBLE_BITS + HEADER_BITS + 8
"""From where `find_syncs` points to the end of the frame's first byte, at most."""
_LEAST_LIKENESS = 0.06  # of neighbouring symbols, squared. Derived: four standard deviations of noise, and -5 dB
_LEAST_CONTRAST = 1.25  # of that over its value half a symbol off: 2 in theory, and 1 for a narrow signal
_MOST_ERRORS = 6  # among the checked bits. The descrambler makes that many of one wrong symbol
_END_OF_PREAMBLE = to_bits(b"\xff" + START_OF_FRAME).tobytes()
# The gains of the waveform's average, and of the second-order loop for the carrier. Tuned.
_FORGETTING, _PHASE_GAIN, _FREQUENCY_GAIN = 1 / 32, 0.15, 0.015
_TIME_EVERY = 64  # symbols


def read_header(bits: Bits) -> tuple[int, int, int] | None:
    """Return where a frame starts after a preamble and a good header, its rate field, and its microseconds."""
    found = bits.tobytes().find(_END_OF_PREAMBLE)
    first = found + len(_END_OF_PREAMBLE) + HEADER_BITS
    if found < 0 or first + 8 > len(bits):
        return None
    header = to_bytes(bits[first - HEADER_BITS : first])
    return (first, header[0], int.from_bytes(header[2:4], "little")) if HEADER_CRC.passes(header) else None


@kernel
def find_syncs(samples: Samples) -> Floats:
    """Return (found, 2): a symbol's first sample within each sync field, and the carrier's turn in a symbol."""
    found, number = np.empty((len(samples) // (_SYMBOL * _PROBE_EVERY) + 1, 2), np.float64), 0
    folded, probe = np.empty(_SYMBOL, np.complex64), 1
    while probe + _SYMBOL * (_SETTLING + _CHECKED + 2) < len(samples):
        # The correlation of neighbouring symbols is largest when the window fits them. Its square has no sign.
        for timing in range(_SYMBOL):
            folded[timing] = 0
        window, best = lagged(samples, probe, _SYMBOL, _SYMBOL), 0
        for symbol in range(_PROBE):
            for timing in range(_SYMBOL):
                folded[timing] += window * window
                n = np.uint64(probe + symbol * _SYMBOL + timing)
                middle = samples[n + np.uint64(_SYMBOL)]
                window += samples[n + np.uint64(2 * _SYMBOL)] * middle.conjugate() - middle * samples[n].conjugate()
        for timing in range(_SYMBOL):
            if power(folded[timing]) > power(folded[best]):
                best = timing
        energy = float(lagged(samples, probe, _SYMBOL * _PROBE, 0).real)
        floor = _LEAST_CONTRAST * math.sqrt(power(folded[(best + _SYMBOL // 2) % _SYMBOL]))
        if math.sqrt(power(folded[best])) > max(_LEAST_LIKENESS * energy * energy / _PROBE, floor):
            radians, ones = angle(folded[best]) / 2, 0
            bits = despread(samples, probe + best, radians, _SETTLING + _CHECKED)
            for bit in range(_SETTLING, len(bits)):
                ones += bits[bit]
            if min(ones, _CHECKED - ones) <= _MOST_ERRORS:
                # The sync field is all ones. Half a turn more in each symbol inverts every bit.
                found[number, 0], found[number, 1] = probe + best, radians + math.pi * (ones <= _MOST_ERRORS)
                number += 1
        probe += _SYMBOL * _PROBE_EVERY
    return found[:number]


@kernel
def despread(samples: Samples, at: int, radians: float, count: int) -> Bits:
    """Return the descrambled bits of `count` symbols from sample `at` on. The first eight mean nothing."""
    bits, learnt = np.zeros(count, np.uint8), np.zeros(_SYMBOL + 2, np.complex64)  # with a sample to spare on each side
    register, was_negative, error = 0, False, 0.0
    for symbol in range(count):
        if not 0 < at < len(samples) - _SYMBOL:
            break
        received, turn, match = samples[at - 1 :], turned(radians + _PHASE_GAIN * error), np.complex64(0)
        for n in range(1, _SYMBOL + 1):
            match += received[n] * learnt[n].conjugate()
        match *= turn.conjugate()
        is_negative = float(match.real) < 0
        sign = -1.0 if is_negative else 1.0
        error = sign * float(match.imag) / (math.sqrt(power(match)) + 1e-20)
        radians += _FREQUENCY_GAIN * error
        share = max(1 / (symbol + 1), _FORGETTING)
        kept, added = turn * np.float32(1 - share), np.float32(sign * share)
        for n in range(_SYMBOL + 2):
            learnt[n] = learnt[n] * kept + received[n] * added
        register = (register << 1 | (is_negative != was_negative)) & 0xFF
        bits[symbol], was_negative = (register ^ register >> 4 ^ register >> 7) & 1, is_negative
        at += _SYMBOL
        # The window follows the clock's drift, to where it holds most of the waveform.
        if symbol % _TIME_EVERY == _TIME_EVERY - 1:
            if power(learnt[0]) > power(learnt[_SYMBOL]):
                for n in range(_SYMBOL + 1, 0, -1):
                    learnt[n] = learnt[n - 1]
                learnt[0], at = 0, at - 1
            elif power(learnt[_SYMBOL + 1]) > power(learnt[1]):
                for n in range(_SYMBOL + 1):
                    learnt[n] = learnt[n + 1]
                learnt[_SYMBOL + 1], at = 0, at + 1
    return bits
