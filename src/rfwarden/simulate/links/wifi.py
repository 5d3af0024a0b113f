"""Wi-Fi at 20 and 40 MHz: IEEE 802.11a/g (clause 17), n mixed format (19), ax for one user (27) and b (15 and 16).

Training fields, pilots and spreading are the standard's, but for those of ax and of n at 40 MHz, which have the
standard's carriers and random signs. Header and data bits are random.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.identity.remote_id.ofdm import LONG_TRAINING, PILOT_POLARITY, PILOT_SIGNS, PILOTS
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
from rfwarden.simulate.specs import ModeSpec
from rfwarden.simulate.waveforms.linear import Shape, pulse, pulse_train, random_symbols, relative_bandwidth
from rfwarden.simulate.waveforms.ofdm import modulate

# A grid has carriers -28 to 28. An FFT of twice the standard's 64 points leaves room for the skirts.
_DC, _WIDTH, _FFT = 28, 57, 128
_PILOTS = _DC + PILOTS
_SHORT_SIGNS = "+-+--+0--++++"  # carriers -24, -20, ..., 24
BARKER = np.array([1, -1, 1, 1, -1, 1, 1, 1, -1, -1, -1], np.float32)
_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)
# Which of a CCK word's phases 2, 3 and 4 each chip carries, and the chips' fixed signs.
_CCK_PHASES = np.array([[1, 0, 1, 0, 1, 0, 1, 0], [1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0]])
_CCK_SIGNS = np.array([1, 1, 1, -1, 1, 1, -1, 1], np.float32)


# From IEEE 802.11: the gap before an acknowledgement (with the signal extension for OFDM), and its size.
_OFDM_GAP_S, _DSSS_GAP_S, _ACK_BYTES = 16e-6, 10e-6, 14
_SHORTEST_IDLE_S = 50e-6

# By channel width in MHz and whether it is 802.11ax: the lowest and highest carrier above DC, and the pilots there.
_WIDE_CARRIERS = {
    (40, False): (2, 58, (11, 25, 53)),
    (20, True): (2, 122, (22, 48, 90, 116)),
    (40, True): (3, 244, (10, 36, 78, 104, 144, 170, 212, 238)),
}
_WIDE_MODES = {"n-40": (40, False), "ax-20": (20, True), "ax-40": (40, True)}
_SPACING_HZ = 312.5e3
_LONGEST_FRAME_S = 5e-3

_BAND_2400, _BAND_5000 = (2400e6, 2495e6), (5150e6, 7125e6)
_SPECS = {
    "ofdm": ModeSpec((_BAND_2400, _BAND_5000)),
    **dict.fromkeys(("dsss", "cck"), ModeSpec((_BAND_2400,))),
    **dict.fromkeys(_WIDE_MODES, ModeSpec((_BAND_2400, _BAND_5000))),
}
# The numbers of the 40 MHz channels at 5 GHz. Each holds two of 20 MHz.
_CHANNELS_5000 = (38, 46, 54, 62, 102, 110, 118, 126, 134, 142, 151, 159)

_Frame = tuple[str, Waveform, float]


def _signs(text: str) -> Floats:
    return np.array(["-0+".index(sign) - 1 for sign in text], np.float32)


@cache
def training_fields() -> tuple[Samples, Floats, Floats]:
    """Return the short training field, 802.11n's long one, and a mask of the carriers that 802.11a/g has."""
    short = np.zeros(_WIDTH, np.complex64)
    short[_DC - 24 : _DC + 25 : 4] = _signs(_SHORT_SIGNS) * (1 + 1j) * np.sqrt(13 / 6)
    distance = np.abs(np.arange(_WIDTH) - _DC)
    wide_long = np.concatenate([_signs("++"), LONG_TRAINING, _signs("--")])  # 802.11n adds the outer pairs
    return short, wide_long, ((distance > 0) & (distance <= 26)).astype(np.float32)


def _signal_fields(rng: np.random.Generator, count: int) -> Samples:
    """Draw the BPSK symbols that follow the training fields, of shape (count, _WIDTH)."""
    signal = random_symbols(rng, 2, (count, _WIDTH)) * training_fields()[2]
    signal[:, _PILOTS] = np.outer(PILOT_POLARITY[:count], PILOT_SIGNS)
    return signal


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
        return _SPACING_HZ * (56.7 if self.high_throughput else 52.7)

    def duration_s(self, data_symbols: int) -> float:
        return (36e-6 if self.high_throughput else 20e-6) + data_symbols * (3.6e-6 if self.short_guard else 4e-6)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        short, wide_long, legacy = training_fields()
        guard = 16 if self.short_guard else 32
        signal = _signal_fields(rng, 3)
        signal[1:] *= np.where(np.isin(np.arange(_WIDTH), _PILOTS), 1, 1j)  # HT-SIG is BPSK turned by 90 degrees
        data = random_symbols(rng, self.order, (count // (_FFT + guard) + 1, _WIDTH))
        numbers = np.arange(len(data))
        # Each 8 us training field is one symbol with a double prefix, then the same with none.
        fields = [short, short, wide_long * legacy, wide_long * legacy, signal[0]]
        if self.high_throughput:
            rotated = PILOT_SIGNS[(numbers[:, None] + np.arange(4)) % 4]
            data[:, _PILOTS] = rotated * PILOT_POLARITY[(numbers + 3) % 127, None]
            data *= np.float32(np.sqrt(52 / 56))
            fields += [signal[1], signal[2], short, wide_long * np.sqrt(52 / 56)]
        else:
            data[:, _PILOTS] = np.outer(PILOT_POLARITY[(numbers + 1) % 127], PILOT_SIGNS)
            data *= legacy
        preamble = np.array(fields, np.complex64)
        preamble[:, _DC] = data[:, _DC] = 0
        head = modulate(preamble, _FFT, [64, 0, 64, 0] + [32] * (len(fields) - 4), self.taper)
        yield np.concatenate([head, modulate(data, _FFT, np.full(len(data), guard), self.taper)])


@dataclass(frozen=True)
class WifiWide:
    """An 802.11n frame of 40 MHz, or with `high_efficiency` an 802.11ax one, whose carriers are four times as close."""

    channel_mhz: int
    high_efficiency: bool
    order: int = 4
    guard_s: float = 0.8e-6
    taper: int = 2

    @property
    def rate_hz(self) -> float:
        return 2e6 * self.channel_mhz

    @property
    def spacing_hz(self) -> float:
        return _SPACING_HZ / (4 if self.high_efficiency else 1)

    @property
    def bandwidth_hz(self) -> float:
        return self.spacing_hz * (2 * _WIDE_CARRIERS[self.channel_mhz, self.high_efficiency][1] + 1) * 0.995

    @property
    def symbol_s(self) -> float:
        return 1 / self.spacing_hz + self.guard_s

    def duration_s(self, data_symbols: int) -> float:
        """The signal fields and a second short training field end at 32 or 36 us. One symbol of training follows."""
        return (36e-6 if self.high_efficiency else 32e-6) + (1 + data_symbols) * self.symbol_s

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        lowest, highest, pilots = _WIDE_CARRIERS[self.channel_mhz, self.high_efficiency]
        size, guard = round(self.rate_hz / self.spacing_hz), round(self.guard_s * self.rate_hz)
        distance = np.abs(np.arange(-highest, highest + 1))
        data = random_symbols(rng, self.order, (count // (size + guard) + 1, len(distance)))
        data[0] = known = random_symbols(np.random.default_rng(highest), 2, len(distance))
        is_pilot = np.isin(distance, pilots)
        data[1:, is_pilot] = np.outer(np.resize(PILOT_POLARITY, len(data) - 1), known[is_pilot])
        used = distance >= lowest
        data *= (used * np.sqrt(size / used.sum())).astype(np.float32)
        yield np.concatenate([self._preamble(rng), modulate(data, size, np.full(len(data), guard), self.taper)])

    def _preamble(self, rng: np.random.Generator) -> Samples:
        """Return the fields that are sent in each 20 MHz of the channel, at unit power."""
        short, wide_long, legacy = training_fields()
        signal = _signal_fields(rng, 4 if self.high_efficiency else 3)
        fields = np.array([short, short, wide_long * legacy, wide_long * legacy, *signal, short], np.complex64)
        halves = self.channel_mhz // 20
        if halves == 2:  # the upper copy is 64 carriers higher, and turned by 90 degrees
            fields = np.hstack([fields, np.zeros((len(fields), 64 - _WIDTH), np.complex64), 1j * fields])
        prefixes = halves * np.array([64, 0, 64, 0] + [32] * (len(fields) - 4))
        return modulate(fields * np.float32(np.sqrt(_FFT / legacy.sum())), halves * _FFT, prefixes, self.taper)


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
        chips = np.concatenate([np.outer(_QUARTER_TURNS[header], BARKER).ravel(), self._payload(rng, count // 3)])
        return pulse_train([chips[: count // 3 + 16]], pulse(self.shape, self.shape_parameter, 3), 3)

    def _payload(self, rng: np.random.Generator, chips: int) -> Samples:
        if self.megabits_per_s <= 2:
            turns = rng.integers(4, size=chips // 11 + 1) * (2 if self.megabits_per_s == 1 else 1)
            return np.outer(_QUARTER_TURNS[turns % 4], BARKER).ravel()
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
    primary_offset_hz: float = 0.0
    """From the middle of a 40 MHz channel to that of the half in which frames are acknowledged."""

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = 0.0
        while True:
            time_s += _SHORTEST_IDLE_S + rng.exponential(self.mean_idle_s)
            is_dsss = self.mode in ("dsss", "cck")
            exchange = self._dsss_exchange(rng) if is_dsss else self._ofdm_exchange(rng)
            # Broadcasts go unacknowledged.
            for mode, waveform, duration_s in exchange[: pick(rng, (1, 2))]:
                frequency_hz = self.frequency_hz + (0 if mode == self.mode else self.primary_offset_hz)
                yield Packet(time_s, duration_s, frequency_hz, mode, waveform, draw_seed(rng), self.transmitter)
                time_s += duration_s + (_DSSS_GAP_S if is_dsss else _OFDM_GAP_S)

    def _ofdm_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        data = self._wide_frame(rng) if self.mode in _WIDE_MODES else self._ofdm_frame(rng)
        # An acknowledgement at 6, 12 or 24 Mb/s, or a block acknowledgement at 24.
        ack_order, ack_symbols = pick(rng, ((2, 6), (4, 3), (16, 2), (16, 3)))
        ack = replace(self.ofdm, order=ack_order)
        return [data, ("ofdm", ack, ack.duration_s(ack_symbols))]

    def _ofdm_frame(self, rng: np.random.Generator) -> _Frame:
        modern = rng.random() < 0.55
        order = pick(rng, (2, 4, 16, 64, 64, 256) if modern else (2, 4, 16, 64))
        data = replace(self.ofdm, order=order, high_throughput=modern, short_guard=modern and rng.random() < 0.4)
        # Up to 1,500 bytes at 6 Mb/s, or an aggregate of 5 ms.
        return "ofdm", data, data.duration_s(round(log_uniform(rng, 4, 1250 if modern else 510)))

    def _wide_frame(self, rng: np.random.Generator) -> _Frame:
        channel_mhz, high_efficiency = _WIDE_MODES[self.mode]
        guard_s = pick(rng, (0.8e-6, 1.6e-6, 3.2e-6) if high_efficiency else (0.4e-6, 0.8e-6))
        data = WifiWide(channel_mhz, high_efficiency, pick(rng, (2, 4, 16, 64, 64, 256)), guard_s, self.ofdm.taper)
        return self.mode, data, data.duration_s(round(log_uniform(rng, 2, _LONGEST_FRAME_S / data.symbol_s)))

    def _dsss_exchange(self, rng: np.random.Generator) -> list[_Frame]:
        speed = pick(rng, (1, 1, 2) if self.mode == "dsss" else (5.5, 11))
        data = replace(self.dsss, megabits_per_s=speed, short_preamble=speed > 1 and rng.random() < 0.5)
        size = round(log_uniform(rng, 28, 450) if self.mode == "dsss" else log_uniform(rng, 80, 1536))
        ack = replace(data, megabits_per_s=min(speed, 2))
        return [(self.mode, data, data.duration_s(size)), ("dsss", ack, ack.duration_s(_ACK_BYTES))]


def _draw_channel_hz(rng: np.random.Generator, mode: str) -> tuple[float, float]:
    """Draw a channel's centre, and the offset from there to its primary 20 MHz."""
    if _BAND_5000 in _SPECS[mode].bands_hz and rng.random() < 0.25:
        offset_hz = pick(rng, (-10e6, 10e6))
        primary_hz = 5000e6 + 5e6 * pick(rng, _CHANNELS_5000) + offset_hz
    else:
        channel = pick(rng, (1, 6, 11, int(rng.integers(1, 14))))
        primary_hz, offset_hz = 2407e6 + 5e6 * channel, -10e6 if channel < 8 else 10e6
    return (primary_hz - offset_hz, offset_hz) if mode.endswith("-40") else (primary_hz, 0.0)


def _wifi(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    channel_hz, primary_offset_hz = _draw_channel_hz(rng, mode)
    pulses: list[tuple[Shape, float]] = [
        ("gaussian", round(rng.uniform(0.4, 0.7), 2)),
        ("rectangular", round(rng.uniform(0.55, 0.85), 2)),
        ("root-raised-cosine", round(rng.uniform(0.35, 0.9), 2)),
    ]
    shape, parameter = pick(rng, pulses)
    return WifiNetwork(
        label,
        mode,
        frequency_hz=channel_hz * crystal_error(rng),
        mean_idle_s=log_uniform(rng, 2e-3, 20e-3),
        ofdm=WifiOfdm(taper=pick(rng, (0, 2, 4, 6))),
        dsss=WifiDsss(shape=shape, shape_parameter=parameter),
        transmitter=draw_linear_transmitter(rng, 2e-6 if mode in ("dsss", "cck") else 0.5e-6),
        seed=draw_seed(rng),
        primary_offset_hz=primary_offset_hz,
    )


KINDS = (EmitterKind("wifi", "Wi-Fi network", _SPECS, _wifi),)
