"""Wi-Fi in a 20 MHz channel: IEEE 802.11a/g (clause 17), n mixed format (clause 19) and b (clauses 15 and 16).

Training fields, pilots and spreading are the standard's. Header and data bits are random.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import (
    Emitter,
    EmitterKind,
    Packet,
    Transmitter,
    Waveform,
    crystal_error,
    draw_linear_transmitter,
)
from rfwarden.simulate.waveforms.linear import Shape, pulse, pulse_train, random_symbols, relative_bandwidth
from rfwarden.simulate.waveforms.ofdm import modulate

# A grid has carriers -28 to 28. An FFT of twice the standard's 64 points leaves room for the skirts.
_DC, _WIDTH, _FFT = 28, 57, 128
_PILOTS = _DC + np.array([-21, -7, 7, 21])
_PILOT_SIGNS = np.array([1, 1, 1, -1])
_SHORT_SIGNS = "+-+--+0--++++"  # carriers -24, -20, ..., 24
_LONG_SIGNS = "++" + "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++" + "--"  # 802.11n adds the outer pairs
_BARKER = np.array([1, -1, 1, 1, -1, 1, 1, 1, -1, -1, -1], np.float32)
_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)
# Which of a CCK word's phases 2, 3 and 4 each chip carries, and the chips' fixed signs.
_CCK_PHASES = np.array([[1, 0, 1, 0, 1, 0, 1, 0], [1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0]])
_CCK_SIGNS = np.array([1, 1, 1, -1, 1, 1, -1, 1], np.float32)


# From IEEE 802.11: the gap before an acknowledgement (with the signal extension for OFDM), and its size.
_OFDM_GAP_S, _DSSS_GAP_S, _ACK_BYTES = 16e-6, 10e-6, 14
_SHORTEST_IDLE_S = 50e-6

_Frame = tuple[str, Waveform, float]


def _signs(text: str) -> Floats:
    return np.array(["-0+".index(sign) - 1 for sign in text], np.float32)


@cache
def _pilot_polarity() -> Floats:
    """Return the 127 pilot polarities: the output of the scrambler x^7 + x^4 + 1, started from all ones."""
    bits = [1] * 7
    for _ in range(127):
        bits.append(bits[-7] ^ bits[-4])
    return 1 - 2 * np.array(bits[7:], np.float32)


@dataclass(frozen=True)
class WifiOfdm:
    """An 802.11a/g frame, or with `high_throughput` an 802.11n one."""

    order: int = 4
    high_throughput: bool = False
    short_guard: bool = False
    """Only with `high_throughput`."""
    taper: int = 2
    rate_hz: float = 40e6

    @property
    def bandwidth_hz(self) -> float:
        return 312.5e3 * (56.7 if self.high_throughput else 52.7)

    def duration_s(self, data_symbols: int) -> float:
        return (36e-6 if self.high_throughput else 20e-6) + data_symbols * (3.6e-6 if self.short_guard else 4e-6)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        short = np.zeros(_WIDTH, np.complex64)
        short[_DC - 24 : _DC + 25 : 4] = _signs(_SHORT_SIGNS) * (1 + 1j) * np.sqrt(13 / 6)
        wide_long = _signs(_LONG_SIGNS)
        legacy = np.abs(np.arange(_WIDTH) - _DC) <= 26
        guard = 16 if self.short_guard else 32
        signal = random_symbols(rng, 2, (3, _WIDTH)) * legacy
        signal[1:] *= 1j  # HT-SIG is BPSK turned by 90 degrees
        signal[:, _PILOTS] = np.outer(_pilot_polarity()[:3], _PILOT_SIGNS)
        data = random_symbols(rng, self.order, (count // (_FFT + guard) + 1, _WIDTH))
        numbers = np.arange(len(data))
        # Each 8 us training field is one symbol with a double prefix, then the same with none.
        fields = [short, short, wide_long * legacy, wide_long * legacy, signal[0]]
        if self.high_throughput:
            rotated = _PILOT_SIGNS[(numbers[:, None] + np.arange(4)) % 4]
            data[:, _PILOTS] = rotated * _pilot_polarity()[(numbers + 3) % 127, None]
            data *= np.float32(np.sqrt(52 / 56))
            fields += [signal[1], signal[2], short, wide_long * np.sqrt(52 / 56)]
        else:
            data[:, _PILOTS] = np.outer(_pilot_polarity()[(numbers + 1) % 127], _PILOT_SIGNS)
            data *= legacy
        preamble = np.array(fields, np.complex64)
        preamble[:, _DC] = data[:, _DC] = 0
        head = modulate(preamble, _FFT, [64, 0, 64, 0] + [32] * (len(fields) - 4), self.taper)
        yield np.concatenate([head, modulate(data, _FFT, np.full(len(data), guard), self.taper)])


@dataclass(frozen=True)
class WifiDsss:
    """An 802.11b frame."""

    megabits_per_s: float = 1
    """1 and 2 use the Barker code; 5.5 and 11 use CCK after a Barker header."""
    short_preamble: bool = False
    shape: Shape = "gaussian"
    """The standard gives a spectral mask, not a pulse."""
    shape_parameter: float = 0.5
    rate_hz: float = 33e6

    @property
    def bandwidth_hz(self) -> float:
        return 11e6 * relative_bandwidth(self.shape, self.shape_parameter, 3)

    def duration_s(self, payload_bytes: int) -> float:
        return ((96 if self.short_preamble else 192) + 8 * payload_bytes / self.megabits_per_s) * 1e-6

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        # Scrambled data make the differential phases independent, so the phases themselves can be drawn.
        binary, quaternary = (72, 24) if self.short_preamble else (192, 0)
        header = np.concatenate([2 * rng.integers(2, size=binary), rng.integers(4, size=quaternary)])
        chips = np.concatenate([np.outer(_QUARTER_TURNS[header], _BARKER).ravel(), self._payload(rng, count // 3)])
        return pulse_train([chips[: count // 3 + 16]], pulse(self.shape, self.shape_parameter, 3), 3)

    def _payload(self, rng: np.random.Generator, chips: int) -> Samples:
        if self.megabits_per_s <= 2:
            turns = rng.integers(4, size=chips // 11 + 1) * (2 if self.megabits_per_s == 1 else 1)
            return np.outer(_QUARTER_TURNS[turns % 4], _BARKER).ravel()
        phases = rng.integers(4, size=(chips // 8 + 1, 4))
        if self.megabits_per_s < 11:
            phases[:, 1:] = phases[:, 1:] * [2, 0, 2] + [1, 0, 0]
        return (_QUARTER_TURNS[(phases[:, :1] + phases[:, 1:] @ _CCK_PHASES) % 4] * _CCK_SIGNS).ravel()


@dataclass(frozen=True)
class WifiNetwork:
    """A network on one channel: frames of every length, half of them followed by an acknowledgement."""

    label: str
    mode: str
    frequency_hz: float
    mean_idle_s: float
    ofdm: WifiOfdm
    dsss: WifiDsss
    transmitter: Transmitter
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = 0.0
        while True:
            time_s += _SHORTEST_IDLE_S + rng.exponential(self.mean_idle_s)
            exchange = self._ofdm_exchange(rng) if self.mode == "ofdm" else self._dsss_exchange(rng)
            # Broadcasts go unacknowledged.
            for mode, waveform, duration_s in exchange[: pick(rng, (1, 2))]:
                yield Packet(time_s, duration_s, self.frequency_hz, mode, waveform, draw_seed(rng), self.transmitter)
                time_s += duration_s + (_OFDM_GAP_S if self.mode == "ofdm" else _DSSS_GAP_S)

    def _ofdm_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        modern = rng.random() < 0.55
        order = pick(rng, (2, 4, 16, 64, 64, 256) if modern else (2, 4, 16, 64))
        data = replace(self.ofdm, order=order, high_throughput=modern, short_guard=modern and rng.random() < 0.4)
        # Up to 1,500 bytes at 6 Mb/s, or an aggregate of 5 ms.
        symbols = round(log_uniform(rng, 4, 1250 if modern else 510))
        # An acknowledgement at 6, 12 or 24 Mb/s, or a block acknowledgement at 24.
        ack_order, ack_symbols = pick(rng, ((2, 6), (4, 3), (16, 2), (16, 3)))
        ack = replace(self.ofdm, order=ack_order)
        return [("ofdm", data, data.duration_s(symbols)), ("ofdm", ack, ack.duration_s(ack_symbols))]

    def _dsss_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        speed = pick(rng, (1, 1, 2) if self.mode == "dsss" else (5.5, 11))
        data = replace(self.dsss, megabits_per_s=speed, short_preamble=speed > 1 and rng.random() < 0.5)
        size = round(log_uniform(rng, 28, 450) if self.mode == "dsss" else log_uniform(rng, 80, 1536))
        ack = replace(data, megabits_per_s=min(speed, 2))
        return [(self.mode, data, data.duration_s(size)), ("dsss", ack, ack.duration_s(_ACK_BYTES))]


def _wifi(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    channel = pick(rng, (1, 6, 11, int(rng.integers(1, 14))))
    pulses: list[tuple[Shape, float]] = [
        ("gaussian", round(rng.uniform(0.4, 0.7), 2)),
        ("rectangular", round(rng.uniform(0.55, 0.85), 2)),
        ("root-raised-cosine", round(rng.uniform(0.35, 0.9), 2)),
    ]
    shape, parameter = pick(rng, pulses)
    return WifiNetwork(
        label,
        mode,
        frequency_hz=(2407e6 + 5e6 * channel) * crystal_error(rng),
        mean_idle_s=log_uniform(rng, 2e-3, 20e-3),
        ofdm=WifiOfdm(taper=pick(rng, (0, 2, 4, 6))),
        dsss=WifiDsss(shape=shape, shape_parameter=parameter),
        transmitter=draw_linear_transmitter(rng, 0.5e-6 if mode == "ofdm" else 2e-6),
        seed=draw_seed(rng),
    )


KINDS = (EmitterKind("wifi", ("ofdm", "dsss", "cck"), _wifi),)
