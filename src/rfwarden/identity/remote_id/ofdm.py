"""Wi-Fi at 6 Mb/s: OFDM with BPSK and a code of rate 1/2 (IEEE 802.11, clause 17).

The short training field is found by its period (Schmidl and Cox, 1997), which also gives the carrier offset modulo four
subcarriers. The long one gives the rest of the offset, the order of I and Q, the timing and the channel. The pilots
and the decisions then keep the channel up to date, which also follows the clock's drift.
"""

import math

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.compiled import kernel
from rfwarden.identity.remote_id.baseband import angle, as_bank, correlate, lagged, power, turned
from rfwarden.identity.remote_id.coding import SCRAMBLER, Bits, ConvolutionalCode, scrambling, to_bytes

SYMBOL_S, TRAINING_S = 4e-6, 16e-6
BANDWIDTH_HZ = 16.5e6
CODE = ConvolutionalCode((1, 0, 1, 1, 0, 1, 1), (1, 1, 1, 1, 0, 0, 1))  # 133 and 171 in octal
SYMBOL_BITS, SERVICE_BITS, TAIL_BITS = 24, 16, 6
SIX_MEGABITS = 0b1011
MEGABITS = {SIX_MEGABITS: 6, 0b1111: 9, 0b1010: 12, 0b1110: 18, 0b1001: 24, 0b1101: 36, 0b1000: 48, 0b1100: 54}
"""By SIGNAL's rate field, whose lowest bit is sent first."""
HEAD_SYMBOLS = 3
"""SIGNAL, the frame's first byte, and enough after it for the decoder to settle."""

LONG_TRAINING = np.array(
    ["-0+".index(sign) - 1 for sign in "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++"], np.float32
)
"""On subcarriers -26 to 26."""
PILOTS, PILOT_SIGNS = np.array([-21, -7, 7, 21]), np.array([1, 1, 1, -1])
PILOT_POLARITY = 1 - 2 * SCRAMBLER.astype(np.float32)
"""Of each symbol from SIGNAL on, cyclically."""
DATA_CARRIERS = np.setdiff1d(np.arange(-26, 27), [0, *PILOTS])[3 * (np.arange(48) % 16) + np.arange(48) // 16]
"""The subcarrier of each of a symbol's code bits, after interleaving."""

_FFT, _PERIOD, _SYMBOL, _DC = 64, 16, 80, 32  # samples; and the bin of subcarrier 0
_SHORT_FIELD, _LONG_FIELD = 160, 160
_ADVANCE = 6  # samples by which a window starts before the paths' mean delay, within the prefix
_DFT = as_bank(np.exp(2j * np.pi * np.outer(np.arange(_FFT) - _DC, np.arange(_FFT) - _ADVANCE) / _FFT))
_TRAINING = np.pad(LONG_TRAINING, (_DC - 26, _FFT - _DC - 27))
_PERIODS = 8  # that are summed, of the nine that repeat
# Of the correlation at the short period over that in the long field, and of the long field's two symbols. Both are
# some three standard deviations of noise, and pass a frame at -1 dB.
_LEAST_CONTRAST, _LEAST_REPETITION = 0.25, 0.35
_LEAST_MATCH = 0.42  # with the long field's signs. Derived: three standard deviations
_FORGETTING = 1 / 12  # of the channel, in each symbol. Tuned


def data_symbols(frame_bytes: int, megabits_per_s: int = 6) -> int:
    """Return how many symbols follow SIGNAL."""
    return math.ceil((SERVICE_BITS + 8 * frame_bytes + TAIL_BITS) / (4 * megabits_per_s))


def read_signal(bits: Bits) -> tuple[int, int] | None:
    """Return the Mb/s and the frame's bytes, or None if SIGNAL's parity, reserved bit, tail or rate is wrong."""
    field = int.from_bytes(to_bytes(bits[:SYMBOL_BITS]), "little")
    if field.bit_count() % 2 or field >> 4 & 1 or field >> 18 or field & 0xF not in MEGABITS:
        return None
    return MEGABITS[field & 0xF], field >> 5 & 0xFFF


def descrambled(bits: Bits, frame_bytes: int) -> bytes:
    """Return a frame's bytes from the bits of SIGNAL and of what follows. SERVICE starts with seven zeros."""
    data = bits[SYMBOL_BITS : SYMBOL_BITS + SERVICE_BITS + 8 * frame_bytes]
    return to_bytes((data ^ scrambling(data[:7], len(data)))[SERVICE_BITS:])


def decode(samples: Samples, at: int, radians: float, mirrored: bool, symbols: int) -> Bits:
    """Return the bits of so many symbols from SIGNAL on. The other arguments are as `find_preambles` gives them."""
    return CODE.decode(_demodulate(samples, at, radians, -1 if mirrored else 1, symbols))


@kernel
def find_preambles(samples: Samples) -> Floats:
    """Return (found, 3): each frame's first sample, its carrier in radians a sample, and 1 if it is mirrored."""
    count, field = max(len(samples) // _PERIOD - 1, 0), _SHORT_FIELD // _PERIOD
    repeats, energies = np.zeros(count + 1, np.complex128), np.zeros(count + 1, np.float64)  # running sums
    for block in range(count):
        repeats[block + 1] = repeats[block] + lagged(samples, block * _PERIOD, _PERIOD, _PERIOD)
        energies[block + 1] = energies[block] + lagged(samples, block * _PERIOD, _PERIOD, 0).real
    places = max(count - _PERIODS, 0)
    sizes, shares = np.empty(places, np.float32), np.empty(places, np.float32)
    for block in range(places):
        sizes[block] = math.sqrt(power(np.complex64(repeats[block + _PERIODS] - repeats[block])))
        shares[block] = sizes[block] / (energies[block + _PERIODS + 1] - energies[block] + 1e-20)
    found, number, block = np.empty((places // field + 1, 3), np.float64), 0, 0
    while block < places - 2 * field:
        # A narrow signal repeats too, but goes on doing so where the long field would be.
        if not shares[block] - shares[block + field] > _LEAST_CONTRAST * _PERIODS / (_PERIODS + 1):
            block += 1
            continue
        best = block
        for later in range(block, block + _PERIODS + 1):
            if sizes[later] > sizes[best]:
                best = later
        at, block = best * _PERIOD + _SHORT_FIELD + _PERIOD // 2, block + field
        repeat = lagged(samples, at, _FFT, _FFT)
        if math.sqrt(power(repeat)) > _LEAST_REPETITION * lagged(samples, at, 2 * _FFT, 0).real / 2:
            radians = angle(np.complex64(repeats[best + _PERIODS] - repeats[best])) / _PERIOD
            radians += angle(repeat * turned(-radians * _FFT)) / _FFT
            spectrum = _training_spectrum(samples, at, radians)
            shift, mirrored, delay, match = _align(spectrum)
            found[number, 0] = at + _ADVANCE + delay - (_SHORT_FIELD + _LONG_FIELD - 2 * _FFT)
            found[number, 1], found[number, 2] = radians + 2 * math.pi * shift / _FFT, mirrored
            if match > _LEAST_MATCH * lagged(spectrum, 0, _FFT, 0).real:
                number += 1
    return found[:number]


@kernel
def _training_spectrum(samples: Samples, at: int, radians: float) -> Samples:
    first, second = np.empty(_FFT, np.complex64), np.empty(_FFT, np.complex64)
    correlate(samples, at, radians, _DFT, first)
    correlate(samples, at + _FFT, radians, _DFT, second)
    for k in range(_FFT):
        first[k] = (first[k] + second[k]) * np.float32(0.5)
    return first


@kernel
def _align(spectrum: Samples) -> tuple[int, int, int, float]:
    """Return the long field's shift in subcarriers, mirroring, delay and correlation, from neighbouring subcarriers."""
    best, found = np.complex64(0), (0, 0)
    for mirrored in range(2):
        side = 1 - 2 * mirrored
        for shift in range(-_DC, _DC, _FFT // _PERIOD):
            total = np.complex64(0)
            for k in range(-26, 26):
                step = spectrum[(_DC + shift + k + 1) % _FFT] * spectrum[(_DC + shift + k) % _FFT].conjugate()
                total += step * (_TRAINING[_DC + side * k] * _TRAINING[_DC + side * (k + 1)])
            if power(total) > power(best):
                best, found = total, (shift, mirrored)
    # The window was meant to start a period into the field, and the delay is known only modulo a symbol.
    expected = _LONG_FIELD - 2 * _FFT - _PERIOD - _ADVANCE
    delay = -angle(best * turned(2 * math.pi * expected / _FFT)) / (2 * math.pi) * _FFT
    return found[0], found[1], expected + round(delay), math.sqrt(power(best))


@kernel
def _demodulate(samples: Samples, at: int, radians: float, side: int, symbols: int) -> Floats:
    """Return the soft code bits. Subcarrier k lies at `side` times k."""
    at += _SHORT_FIELD + _LONG_FIELD - _ADVANCE
    measured, channel = _training_spectrum(samples, at - 2 * _FFT, radians), np.zeros(_FFT, np.complex64)
    for k in range(1, _FFT - 1):
        total, weight = np.complex64(0), 1e-9
        for near in range(k - 1, k + 2):  # neighbours share their channel, and averaging them lowers its noise
            sign = _TRAINING[_DC + side * (near - _DC)] * (2 if near == k else 1) if near else 0
            total, weight = total + measured[near] * np.float32(sign), weight + abs(sign)
        channel[k] = total * np.float32(1 / weight)
    scale = 2 * len(DATA_CARRIERS) / (lagged(channel, 0, _FFT, 0).real + 1e-20)
    soft, spectrum = np.empty(symbols * len(DATA_CARRIERS), np.float32), np.empty(_FFT, np.complex64)
    phase, slope, noise, mean_noise = 0.0, 0.0, np.zeros(len(DATA_CARRIERS), np.float32), 1e-20
    for symbol in range(symbols):
        correlate(samples, at + _SYMBOL * symbol + _SYMBOL - _FFT, radians, _DFT, spectrum)
        # The pilots give the common phase roughly. The data, squared, give it closely, but only modulo half a turn.
        pilots = squares = np.complex64(0)
        for n in range(len(PILOTS)):
            k = _DC + side * PILOTS[n]
            known = np.float32(PILOT_SIGNS[n] * PILOT_POLARITY[symbol % len(PILOT_POLARITY)])
            spectrum[k] *= known
            pilots += spectrum[k] * channel[k].conjugate()
        for carrier in DATA_CARRIERS:
            matched = spectrum[_DC + side * carrier] * channel[_DC + side * carrier].conjugate()
            squares += matched * matched
        predicted = phase + slope
        error = angle(squares * turned(-2 * predicted)) / 2
        if (pilots * turned(-predicted - error)).real * scale < -len(PILOTS):
            predicted += math.pi
        phase, slope = predicted + 0.6 * error, slope + error / min(symbol + 3, 16)
        back = turned(-phase)
        for carrier in PILOTS:
            k = _DC + side * carrier
            channel[k] += (spectrum[k] * back - channel[k]) * np.float32(_FORGETTING)
        for n in range(len(DATA_CARRIERS)):
            k = _DC + side * DATA_CARRIERS[n]
            value = spectrum[k] * back
            soft[symbol * len(DATA_CARRIERS) + n] = bit = (value * channel[k].conjugate()).real * scale
            residual = value * np.float32(1 if bit > 0 else -1) - channel[k]
            channel[k] += residual * np.float32(_FORGETTING)
            noise[n] += power(residual)
            mean_noise += float(power(residual)) / len(noise)
    # A subcarrier under a narrow interferer, such as Bluetooth, counts for less. Few symbols measure that only roughly.
    for n in range(len(soft)):
        soft[n] *= mean_noise / (noise[n % len(noise)] + mean_noise * (0.05 + 1 / symbols))
    return soft
