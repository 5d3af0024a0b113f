"""Bluetooth Low Energy and Classic, after the Core Specification (volumes 6 and 2, parts A and B)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.identity.remote_id.bluetooth import CODE, TAIL_BITS, spread
from rfwarden.simulate.baseband import phasor
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import (
    Emitter,
    EmitterKind,
    Packet,
    Transmitter,
    Waveform,
    crystal_error,
    draw_keyed_transmitter,
)
from rfwarden.simulate.specs import ISM_2400, ModeSpec, grid
from rfwarden.simulate.waveforms.fm import Fsk
from rfwarden.simulate.waveforms.linear import bipolar, pulse, pulse_train, random_chips, relative_bandwidth

_EDR_GUARD_SYMBOLS = 5
_EDR_ROLL_OFF = 0.4
_ADVERTISING_HZ = (2402e6, 2426e6, 2480e6)
_DATA_HZ = tuple(hz for hz in (2402e6 + 2e6 * n for n in range(40)) if hz not in _ADVERTISING_HZ)
_ADVERTISING_ADDRESS = 0x8E89BED6
_FRAME_GAP_S = 150e-6
_SLOT_S = 625e-6
# A Classic packet's access code and header, and the longest packets of one, three and five slots, in symbols.
_HEADER_SYMBOLS = 126
_LONGEST_SYMBOLS = {1: 366, 3: 1622, 5: 2870}
# The coded PHY's symbols for each bit of its PDU. At S=8 each of the rate-1/2 code's bits is sent as one of two words.
_CODED_SYMBOLS = {"le-coded-s2": 2, "le-coded-s8": 8}
_CODED_WORDS = ("0011", "1100")
_CODED_PREAMBLE = (-1, -1, 1, 1, 1, 1, -1, -1) * 10

_LOW_ENERGY = ModeSpec((ISM_2400,), plans=(grid(2402e6, 2e6, 40),), packets_per_hop=(1, 2))
_CLASSIC = ModeSpec((ISM_2400,), plans=(grid(2402e6, 1e6, 79),))
_SPECS = {"le-1m": _LOW_ENERGY, "le-2m": _LOW_ENERGY, "br": _CLASSIC, "edr": _CLASSIC}
_SPECS |= dict.fromkeys(_CODED_SYMBOLS, _LOW_ENERGY)


@dataclass(frozen=True)
class EnhancedDataRate:
    """A GFSK access code and header, a guard time, then pi/4-DQPSK (order 4) or 8-DPSK (order 8) at 1 MBd."""

    header: Fsk
    header_symbols: int
    order: int

    @property
    def rate_hz(self) -> float:
        return self.header.rate_hz

    @property
    def bandwidth_hz(self) -> float:
        return 1e6 * relative_bandwidth("root-raised-cosine", _EDR_ROLL_OFF, 8)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        per_symbol = self.header.samples_per_symbol
        head = next(self.header.chunks(rng, self.header_symbols * per_symbol))[: self.header_symbols * per_symbol]
        steps = (rng.integers(self.order, size=count // per_symbol + 16) + (0.5 if self.order == 4 else 0)) / self.order
        # The carrier holds through the guard time, and for long enough before it to fill the filter.
        filling = 8
        steps[: filling + _EDR_GUARD_SYMBOLS] = 0
        taps = pulse("root-raised-cosine", _EDR_ROLL_OFF, per_symbol)
        body = next(pulse_train([phasor(np.cumsum(steps))], taps, per_symbol))[filling * per_symbol :]
        yield np.concatenate([head, body * head[-1]])


@dataclass(frozen=True)
class LowEnergyDevice:
    """An advertiser, or both ends of a connection."""

    label: str
    mode: str
    waveform: Fsk
    advertising: bool
    interval_s: float
    crystal: float
    transmitter: Transmitter
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = rng.uniform(0, self.interval_s)
        hop, channel, advert_bytes = int(rng.integers(5, 17)), int(rng.integers(37)), int(rng.integers(6, 38))
        while True:
            if self.advertising:
                event = [(frequency_hz, advert_bytes) for frequency_hz in _ADVERTISING_HZ]
            else:
                channel = (channel + hop) % 37
                sizes = (0, int(rng.integers(1, 28)), int(rng.integers(28, 252)), int(rng.integers(28, 252)))
                event = [(_DATA_HZ[channel], pick(rng, sizes)) for _ in range(2)]
            start_s = time_s
            for frequency_hz, size in event:
                # Two bytes of header and three of CRC go with the payload.
                symbols = 8 * (size + 5)
                if self.mode in _CODED_SYMBOLS:
                    symbols = (symbols + TAIL_BITS) * _CODED_SYMBOLS[self.mode]
                duration_s = (len(self.waveform.preamble) + symbols) / self.waveform.symbol_rate_hz
                frequency_hz *= self.crystal
                yield Packet(
                    start_s, duration_s, frequency_hz, self.mode, self.waveform, draw_seed(rng), self.transmitter
                )
                start_s += duration_s + _FRAME_GAP_S * (3 if self.advertising else 1)
            # Long coded packets may run past the next event, which is then skipped.
            time_s += self.interval_s * math.ceil((start_s - time_s) / self.interval_s)
            time_s += rng.uniform(0, 10e-3) if self.advertising else 0


@dataclass(frozen=True)
class Piconet:
    """A Classic link that hops over 79 channels. Each packet of data is answered by a bare header."""

    label: str
    mode: str
    basic: Fsk
    lead_symbols: int
    activity: float
    crystal: float
    transmitter: Transmitter
    seed: int

    def packets(self) -> Iterator[Packet]:
        rng = np.random.default_rng(self.seed)
        time_s = rng.uniform(0, _SLOT_S)
        for is_reply in itertools.cycle((False, True)):
            mode, slots, symbols = "br", 1, _HEADER_SYMBOLS
            waveform: Waveform = self.basic
            if not is_reply:
                time_s += 2 * _SLOT_S * (int(rng.geometric(self.activity)) - 1)
                mode, slots = self.mode, pick(rng, tuple(_LONGEST_SYMBOLS))
                longest = _LONGEST_SYMBOLS[slots]
                symbols = pick(rng, (longest, int(rng.integers(max(180, longest // 3), longest))))
            if mode == "edr":
                waveform = EnhancedDataRate(self.basic, self.lead_symbols + _HEADER_SYMBOLS, pick(rng, (4, 8)))
            frequency_hz = (2402e6 + 1e6 * int(rng.integers(79))) * self.crystal
            duration_s = (self.lead_symbols + symbols) * 1e-6
            yield Packet(time_s, duration_s, frequency_hz, mode, waveform, draw_seed(rng), self.transmitter)
            time_s += slots * _SLOT_S


def _coded_at_s8(chips: tuple[int, ...]) -> tuple[int, ...]:
    """Return the symbols of these bits, all as +1 and -1, after the convolutional code and S=8."""
    symbols = spread(CODE.encode((np.array(chips) > 0).astype(np.uint8)))
    return tuple(2 * symbol - 1 for symbol in symbols.tolist())


def _bluetooth(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    transmitter, crystal = draw_keyed_transmitter(rng), crystal_error(rng)
    # Radios send a bare carrier while the amplifier rises, some for much longer.
    lead_us = round(transmitter.ramp_s * 1e6 + pick(rng, (0, rng.uniform(0, 6), rng.uniform(0, 30))))
    if mode in ("br", "edr"):
        access_code = (1, -1, 1, -1, *random_chips(rng, 64), 1, -1, 1, -1)
        header = tuple(np.repeat(random_chips(rng, 18), 3).tolist())  # each bit is sent three times
        basic = Fsk(1e6, rng.uniform(0.28, 0.35), 0.5, preamble=(0,) * lead_us + access_code + header)
        return Piconet(label, mode, basic, lead_us, rng.uniform(0.1, 0.6), crystal, transmitter, draw_seed(rng))
    speed = 2 if mode == "le-2m" else 1
    advertising = mode in ("le-1m", "le-coded-s8") and rng.random() < 0.35
    address = bipolar(_ADVERTISING_ADDRESS, 32) if advertising else random_chips(rng, 32)
    if mode in _CODED_SYMBOLS:
        header = _CODED_PREAMBLE + _coded_at_s8((*address, *bipolar(mode == "le-coded-s2", 2 + TAIL_BITS)))
    else:
        header = (address[0], -address[0]) * (4 * speed) + address
    preamble, words = (0,) * (lead_us * speed) + header, _CODED_WORDS if mode == "le-coded-s8" else ()
    waveform = Fsk(speed * 1e6, rng.uniform(0.45, 0.55), 0.5, preamble=preamble, words=words)
    interval_s = log_uniform(rng, 20e-3, 100e-3) if advertising else 1.25e-3 * int(rng.integers(6, 25))
    return LowEnergyDevice(label, mode, waveform, advertising, interval_s, crystal, transmitter, draw_seed(rng))


KINDS = (EmitterKind("bluetooth", "Bluetooth device", _SPECS, _bluetooth),)
