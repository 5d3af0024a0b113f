"""The receiver for Bluetooth advertising on LE 1M and LE Coded (Core Specification, volume 6, part B).

A packet is found by its phase steps, x(t) conj(x(t - T)), which a carrier offset only turns. Its bits come from
noncoherent multiple-symbol detection (Osborne and Luntz, 1974): five symbols, or five patterns at S=8, are correlated
with all 32 waveforms, and the middle one's soft bit is max |c| with a one there, less max |c| with a zero. A
Remote ID packet whose CRC fails is tried once more after a blind equaliser, and so is a box of a legacy packet's size
whose envelope shows a strong echo.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.buffer import SampleBuffer
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.compiled import kernel
from rfwarden.identity.decoder import Candidate, Packet, zero_padded
from rfwarden.identity.remote_id.baseband import (
    Channel,
    angle,
    as_bank,
    correlate,
    lagged,
    power,
    strongest_channel,
    turned,
)
from rfwarden.identity.remote_id.coding import Bits, ConvolutionalCode, to_bits
from rfwarden.identity.remote_id.frames import SERVICE_DATA, read_advertisement

SYMBOL_S = 1e-6
BANDWIDTH_HZ = 1.05e6
ACCESS_ADDRESS = to_bits(bytes.fromhex("d6be898e"))
PREAMBLE, CODED_PREAMBLE = to_bits(b"\xaa"), to_bits(b"\x3c" * 10)
CODE = ConvolutionalCode((1, 1, 1, 1), (1, 0, 1, 1))
TAIL_BITS = 3
LONGEST_PDU_BYTES = 260
"""With its header and CRC."""

_OVERSAMPLING = 4
_CHANNEL = Channel(_OVERSAMPLING / SYMBOL_S, cutoff_hz=0.7e6, span_s=3.4e-6)
_WINDOW = 5  # symbols or patterns
_PATTERN = np.array([1, 1, 0, 0], np.uint8)  # a one at S=8; a zero is its inverse
_INDICATOR_SYMBOLS = 8 * (2 + TAIL_BITS)
_HEAD_BYTES = 24  # up to the service data, after a usual extended header and an element of flags
_SHORT_PDU_BYTES = 60  # one message fills most of it, so the service data lies in the head
_EQUALISER_SYMBOLS, _EQUALISER_ROUNDS, _LOADING = 5, 24, 3e-3  # on either side; and of the diagonal. Tuned
_ECHO_DEVIATION = 0.3  # of the envelope, over its mean: noise at 10 dB gives 0.25, and noise alone 0.52
_STRIDE = _OVERSAMPLING // 2  # samples between the equaliser's taps, and between the tries of a sync word
_LAG = 8  # symbols, over which the carrier offset is refined

# Boxes. The widths are tuned on simulated packets. A faint packet's box may be only one of its spectral lines.
_FRAGMENT_HZ, _ONE_CHANNEL_HZ, _WIDEST_HZ = 0.4e6, 1.9e6, 3.6e6
_SHORTEST_S = 240e-6  # two thirds of a legacy packet
_LEGACY_S, _LEAST_LEGACY_SNR_DB = (350e-6, 420e-6), 9.0
_SHORTEST_CODED_S = 450e-6  # longer than a legacy packet, and under half of the shortest coded Remote ID
_LONGEST_S = 18e-3  # a longer box is a train of packets, which the detector took for a continuous signal
_TRIAL_S = 1.2e-3  # two legacy packets of other devices, and a sync word after them
_MARGIN_S, _MARGIN_SAMPLES = 80e-6, 600  # by which a faint box may start late: more than one of the detector's frames
_BAND_HZ = (2400e6, 2483.5e6)


def whitening(channel_index: int, count: int) -> Bits:
    """Return the first `count` bits of a channel's whitening sequence.

    >>> np.packbits(whitening(37, 32), bitorder="little").tobytes().hex()
    '8dd257a1'
    """
    register, period = 0x40 + channel_index, np.empty(127, np.uint8)
    for n in range(127):
        period[n] = bit = register & 1
        register = register >> 1 ^ 0x44 * bit
    return np.resize(period, count)


def spread(coded: Bits) -> Bits:
    """Return the four symbols of each code bit at S=8."""
    return (_PATTERN ^ 1 ^ coded[:, None]).astype(np.uint8).ravel()


def first_block(spreading: int) -> Bits:
    """Return the code bits of the access address, the coding indicator for S=8 or S=2, and their tail."""
    return CODE.encode(np.append(ACCESS_ADDRESS, [spreading == 2, 0] + [0] * TAIL_BITS).astype(np.uint8))


def _gfsk(symbols: Bits) -> Samples:
    """Return the waveform for a modulation index of 0.5 and BT = 0.5. Sample 0 is at the first symbol's start."""
    # The phase is the integral of a Gaussian-filtered rectangle, here summed on a finer grid.
    fine, deviation = 8 * _OVERSAMPLING, math.sqrt(math.log(2)) / math.pi
    gaussian = np.exp(-0.5 * (np.arange(-2 * fine, 2 * fine + 1) / fine / deviation) ** 2)
    frequency = np.convolve(np.repeat(2.0 * symbols - 1, fine), gaussian / gaussian.sum())
    radians = np.pi / 2 / fine * np.cumsum(frequency)[2 * fine - 1 : -2 * fine - 1 : 8]
    return np.exp(1j * radians).astype(np.complex64)


@cache
def _bank(spreading: int) -> Floats:
    """Return the waveforms of all windows. Their numbers' middle bit is the window's."""
    windows = np.array(list(itertools.product((0, 1), repeat=_WINDOW)), np.uint8)
    return as_bank(np.array([_gfsk(spread(bits) if spreading == 8 else bits) for bits in windows]))


@cache
def _whitenings() -> Bits:
    """(channels, bytes)"""
    return np.packbits([whitening(index, 8 * LONGEST_PDU_BYTES) for index in range(40)], axis=1, bitorder="little")


@cache
def _indicator_contrast() -> Floats:
    """Return the weights whose sum with the indicator's soft bits is positive for S=2."""
    return (first_block(2).astype(np.float32) - first_block(8))[2 * len(ACCESS_ADDRESS) :]


@dataclass(frozen=True)
class SyncWord:
    """The fixed symbols that open a packet."""

    symbols: Bits
    threshold: float
    """Of the correlation of the phase steps, which is 1 without noise."""
    agreement: float
    """The least ratio of that correlation to the sum of its parts' sizes. Strong packets of other addresses fail it."""
    coded: bool = False

    @cached_property
    def waveform(self) -> Samples:
        return _gfsk(self.symbols)

    @cached_property
    def steps(self) -> Floats:
        """The sine of each symbol's phase step. Their mean is removed, so that a bare carrier does not match."""
        edges = self.waveform[::_OVERSAMPLING]
        sines = (edges[1:] * edges[:-1].conj()).imag
        sines -= sines.mean()
        return sines / np.sum(sines**2)


# Each threshold is about four standard deviations of what it is tried on: other packets' data, and noise.
UNCODED = SyncWord(np.append(PREAMBLE, ACCESS_ADDRESS), 0.6, 0.85)
CODED = SyncWord(np.append(CODED_PREAMBLE, spread(CODE.encode(ACCESS_ADDRESS))), 0.22, 0.62, coded=True)


class Sync(NamedTuple):
    """A sync word that was found."""

    start_s: float
    offset_hz: float
    mirrored: bool
    """Whether I and Q are swapped."""
    word: SyncWord

    @property
    def end_s(self) -> float:
        return self.start_s + len(self.word.symbols) * SYMBOL_S


class BluetoothDecoder:
    """Reads Remote ID from advertisements. It tries every whitening, and so needs no centre frequency."""

    least_rate_hz = BANDWIDTH_HZ

    def fits(self, box: Burst) -> bool:
        return box.bandwidth_hz <= _WIDEST_HZ and box.duration_s >= _SHORTEST_S

    def decode(self, candidate: Candidate) -> list[Packet]:
        candidate = strongest_channel(candidate, BANDWIDTH_HZ) if candidate.exhaustive else candidate
        return _receive(candidate) or _receive_through_echo(candidate)

    def warm_up(self) -> None:
        """Load or compile the kernels that only this receiver has."""
        silence = np.zeros(1, np.complex64)
        _find(silence, UNCODED.steps, UNCODED.waveform, 1.0, 1.0, False)
        _detect(silence, _bank(1), 0)


def _receive(candidate: Candidate) -> list[Packet]:
    words = (UNCODED, CODED) if candidate.box.duration_s >= _SHORTEST_CODED_S else (UNCODED,)
    packets: list[Packet] = []
    for sync in find_syncs(candidate, words):
        if not any(_holds(packet.burst, sync) for packet in packets):
            packets += itertools.islice(_read_packets(candidate, sync), 1)
    return packets


def _receive_through_echo(candidate: Candidate) -> list[Packet]:
    """Equalise a box that may be a legacy packet, if its envelope is far from constant, and search that."""
    box, rate_hz, margin_s = candidate.box, _CHANNEL.rate_hz, _MARGIN_S / 4
    fits = _LEGACY_S[0] < box.duration_s < _LEGACY_S[1] and _FRAGMENT_HZ < box.bandwidth_hz < _ONE_CHANNEL_HZ
    if not fits or box.snr_db < _LEAST_LEGACY_SNR_DB:
        return []
    first, spare = round((box.start_s - margin_s) * rate_hz), round(2 * margin_s * rate_hz)
    samples = _CHANNEL.read(candidate, box.offset_hz, first / rate_hz, box.duration_s + 2 * margin_s)
    envelope = np.abs(samples[spare:-spare])
    if not envelope.std() > _ECHO_DEVIATION * envelope.mean():
        return []
    held = SampleBuffer(_equalised(samples), first=first)
    equalised = Candidate(replace(box, offset_hz=0.0), rate_hz, None, 0.0, 0j, partial(zero_padded, held))
    return [
        Packet(identity, replace(burst, offset_hz=box.offset_hz + burst.offset_hz))
        for identity, burst in _receive(equalised)
    ]


def _holds(burst: Burst, sync: Sync) -> bool:
    return burst.start_s < sync.end_s < burst.end_s and burst.low_hz < sync.offset_hz < burst.high_hz


def find_syncs(candidate: Candidate, words: tuple[SyncWord, ...]) -> list[Sync]:
    """Return where any of the sync words start in the box. One that is too wide is searched at both its edges."""

    def search(offset_hz: float, start_s: float, duration_s: float) -> list[Sync]:
        samples, rate_hz = _CHANNEL.read(candidate, offset_hz, start_s, duration_s), _CHANNEL.rate_hz
        return [
            Sync(start_s + at / rate_hz, offset_hz + radians / (2 * math.pi) * rate_hz, bool(mirrored), word)
            for word in words
            for at, radians, mirrored in _find(
                samples, word.steps, word.waveform, word.threshold, word.agreement, word.coded
            ).tolist()
        ]

    box, inset_hz, overlap_s = candidate.box, BANDWIDTH_HZ / 2, (len(CODED.symbols) + 8) * SYMBOL_S
    is_wide, margin_s = box.bandwidth_hz > _ONE_CHANNEL_HZ, max(_MARGIN_S, _MARGIN_SAMPLES / candidate.sample_rate_hz)
    centre_hz, trial_s = candidate.center_frequency_hz, margin_s + _TRIAL_S
    may_be_in_band = centre_hz is None or _BAND_HZ[0] < centre_hz + box.offset_hz < _BAND_HZ[1]
    if box.bandwidth_hz < _FRAGMENT_HZ:
        trial_s = 2 * margin_s + overlap_s
    elif candidate.exhaustive or (box.duration_s > _LONGEST_S and may_be_in_band):
        trial_s = math.inf
    start_s, syncs = box.start_s - margin_s, []
    for offset_hz in (box.low_hz + inset_hz, box.high_hz - inset_hz) if is_wide else (box.offset_hz,):
        syncs += (found := search(offset_hz, start_s, min(box.end_s - start_s, trial_s)))
        # Only a box that opens with advertising is searched to its end.
        if found and box.end_s > start_s + trial_s:
            syncs += search(offset_hz, start_s + trial_s - overlap_s, box.end_s - start_s - trial_s + overlap_s)
    return syncs


def soft_bits(
    candidate: Candidate, sync: Sync, start_s: float, count: int, spreading: int = 1, equalise: bool = False
) -> Floats:
    """Return `count` soft bits from `start_s` on. Each is one symbol, or at S=8 a pattern of four."""
    symbols = len(_PATTERN) if spreading == 8 else 1
    hop_s = symbols * SYMBOL_S
    samples = _CHANNEL.read(candidate, sync.offset_hz, start_s - _WINDOW // 2 * hop_s, (count + _WINDOW + 1) * hop_s)
    samples = _equalised(samples) if equalise else samples
    return _detect(samples.conj() if sync.mirrored else samples, _bank(8 if spreading == 8 else 1), count)


def _equalised(samples: Samples) -> Samples:
    """Undo an echo with the filter that makes the envelope most nearly constant (least-squares CMA; Agee, 1986)."""
    reach = _EQUALISER_SYMBOLS * _OVERSAMPLING
    delayed = np.lib.stride_tricks.sliding_window_view(np.pad(samples, reach), 2 * reach + 1)[:, ::_STRIDE]
    fitted, output = delayed[::_STRIDE].copy(), samples[::_STRIDE]
    gram = fitted.conj().T @ fitted
    loading = _LOADING * gram[0, 0].real + np.float32(1e-20)
    solver = np.linalg.inv(gram + loading * np.eye(len(gram), dtype=np.float32)) @ fitted.conj().T
    for _ in range(_EQUALISER_ROUNDS):
        taps = solver @ (output / (np.abs(output) + np.float32(1e-20)))
        output = fitted @ taps
    equalised: Samples = delayed @ taps
    return equalised


def _read_packets(candidate: Candidate, sync: Sync) -> Iterator[Packet]:
    """Demodulate the head, or what a long box holds, and all if a whitening shows Remote ID's service data there."""
    start_s, spreading, tail = sync.end_s, 1, 0
    if sync.word.coded:
        indicator = soft_bits(candidate, sync, start_s, len(_indicator_contrast()), 8)
        start_s += _INDICATOR_SYMBOLS * SYMBOL_S
        spreading, tail = 2 if indicator @ _indicator_contrast() > 0 else 8, TAIL_BITS

    def read(count: int, equalise: bool = False) -> Bits:
        if sync.word.coded:
            bits = CODE.decode(soft_bits(candidate, sync, start_s, 2 * (8 * count + tail), spreading, equalise))
        else:
            bits = (soft_bits(candidate, sync, start_s, 8 * count, 1, equalise) > 0).view(np.uint8)
        return np.packbits(bits[: 8 * count], bitorder="little")

    byte_s = 8 * spreading * SYMBOL_S
    held = round((candidate.box.end_s - start_s) / byte_s)
    count = _HEAD_BYTES if held < _SHORT_PDU_BYTES else min(held, LONGEST_PDU_BYTES)
    whitened = read(count)
    tried = (whitened ^ _whitenings()[:, :count]).tobytes()
    at = tried.find(SERVICE_DATA)
    while at >= 0:
        index = at // count
        size = tried[index * count + 1] + 5
        mask = _whitenings()[index, :size]
        identity = read_advertisement(((whitened[:size] if size <= count else read(size)) ^ mask).tobytes())
        if identity := identity or read_advertisement((read(size, equalise=True) ^ mask).tobytes()):
            identity = replace(identity, transport="long range") if sync.word.coded else identity
            duration_s = start_s - sync.start_s + (size + tail / 8) * byte_s
            yield Packet(identity, Burst(sync.start_s, duration_s, sync.offset_hz, BANDWIDTH_HZ, candidate.box.snr_db))
        at = tried.find(SERVICE_DATA, (index + 1) * count)


_RUN = 512  # places that are correlated at a time, so that they stay in the cache


@kernel
def _find(
    samples: Samples, steps: Floats, waveform: Samples, threshold: float, agreement: float, coded: bool
) -> Floats:
    """Return (found, 3): each sync word's first sample, its carrier in radians a sample, and 1 if it is mirrored."""
    count = max((len(samples) - _OVERSAMPLING) // _STRIDE, 0)
    real, imag = np.empty(count, np.float32), np.empty(count, np.float32)
    for n in range(count):
        step = samples[_STRIDE * n + _OVERSAMPLING] * samples[_STRIDE * n].conjugate()
        scale = np.float32(1) / (np.sqrt(power(step)) + np.float32(1e-20))
        real[n], imag[n] = step.real * scale, step.imag * scale
    places = max(count - 2 * len(steps) - 2, 0)
    sum_real, sum_imag = np.zeros(places, np.float32), np.zeros(places, np.float32)
    for run in range(0, places, _RUN):
        for symbol in range(len(steps)):
            weight, to, of = steps[symbol], np.uint64(run), np.uint64(run + 2 * symbol)
            for k in range(np.uint64(min(_RUN, places - run))):
                sum_real[to + k] += weight * real[of + k]
                sum_imag[to + k] += weight * imag[of + k]
    # A peak stands if none is higher within a word's length after it, or half of that before.
    found, number = np.empty((places // len(steps) + 1, 3), np.float64), 0
    best, highest = -1, threshold * threshold
    for n in range(1, places + 1):
        if best >= 0 and (n == places or n > best + 2 * len(steps)):
            parts = part = 0.0  # a part is a symbol, or a pattern at S=8
            for symbol in range(len(steps)):
                place = best + 2 * symbol
                part += steps[symbol] * (real[place] * sum_real[best] + imag[place] * sum_imag[best])
                if not coded or symbol % len(_PATTERN) == len(_PATTERN) - 1:
                    parts, part = parts + abs(part), 0.0
            if highest > agreement * parts:
                phase = math.atan2(sum_imag[best], sum_real[best])
                found[number, 0], found[number, 1], found[number, 2] = _refine(samples, _STRIDE * best, phase, waveform)
                number += 1
            best, highest = -1, threshold * threshold
        if n < places and sum_real[n] ** 2 + sum_imag[n] ** 2 > highest:
            best, highest = n, sum_real[n] ** 2 + sum_imag[n] ** 2
    return found[:number]


@kernel
def _refine(samples: Samples, near: int, phase: float, waveform: Samples) -> tuple[int, float, int]:
    """Return the start, carrier and mirroring under which what is left without the word's modulation is most coherent.

    The `phase` of the steps' correlation is the carrier's turn in a symbol, plus a quarter turn, or minus if mirrored.
    """
    symbols = len(waveform) // _OVERSAMPLING
    left, best, highest = np.empty(symbols, np.complex64), (near, 0.0, 0), 0.0
    for mirrored in range(2):
        radians = angle(turned(phase + (mirrored - 0.5) * math.pi)) / _OVERSAMPLING
        for at in range(near - 1, near + 2):
            mixer, turn = np.complex64(1), turned(-radians)
            for symbol in range(symbols):
                total = np.complex64(0)
                for n in range(symbol * _OVERSAMPLING, (symbol + 1) * _OVERSAMPLING):
                    total += samples[at + n] * mixer * (waveform[n] if mirrored else waveform[n].conjugate())
                    mixer *= turn
                left[symbol] = total
            advance = lagged(left, 0, symbols - _LAG, _LAG)
            if power(advance) > highest:
                best = at, radians + angle(advance) / (_LAG * _OVERSAMPLING), mirrored
                highest = float(power(advance))
    return best


_TRACK_EVERY, _TIME_EVERY = 4, 64  # soft bits between updates of the carrier, and of the timing


@kernel
def _detect(samples: Samples, bank: Floats, count: int) -> Floats:
    """Return the soft bits. The best waveform of each window steers the carrier and the timing."""
    length, soft, scores = len(bank), np.empty(count, np.float32), np.empty(bank.shape[2], np.complex64)
    at, radians, early, prompt, late = 0, 0.0, 0.0, 0.0, 0.0
    for bit in range(count):
        correlate(samples, at, radians, bank, scores)
        zero, one, best = np.float32(0), np.float32(0), 0
        for number in range(len(scores)):
            score = power(scores[number])
            if score > max(zero, one):
                best = number
            if number >> _WINDOW // 2 & 1:
                one = max(one, score)
            else:
                zero = max(zero, score)
        soft[bit] = np.sqrt(one) - np.sqrt(zero)
        if bit % _TRACK_EVERY == 0 and 0 < at < len(samples) - length:
            before = after = first_half = second_half = np.complex64(0)
            mixer, turn = np.complex64(1), turned(-radians)
            for n in range(length):
                weight = np.complex64(complex(bank[n, 0, best], -bank[n, 1, best])) * mixer
                mixer *= turn
                before += samples[at + n - 1] * weight
                after += samples[at + n + 1] * weight
                if 2 * n < length:
                    first_half += samples[at + n] * weight
                else:
                    second_half += samples[at + n] * weight
            radians += angle(second_half * first_half.conjugate()) * 2 / length / 16
            early, late = early + float(power(before)), late + float(power(after))
            prompt += float(max(zero, one))
        if bit % _TIME_EVERY == _TIME_EVERY - 1:
            if max(early, late) > prompt:
                at += 1 if late > early else -1
            early = prompt = late = 0.0
        at += length // _WINDOW
    return soft
