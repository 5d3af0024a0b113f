"""DJI's links: Lightbridge, OcuSync and DroneID.

Lightbridge's timing is from Gluege et al. (NCTA 2023). Carriers, prefixes and the places of the reference symbols are
those of RUB-SysSec/DroneSecurity. DroneID's two roots and their mapping are those of proto17/dji_droneid. The
frames of O3 and O4 are users' measurements (huangjiansheng321-cloud/dji-ocusync-research), and unverified. What is
unverified is drawn for each device.

The link `dji-droneid` is the waveform that models learn and are tested on, with a random payload that decodes to
nothing. `BROADCASTS` has the same bursts with real frames.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.identity import droneid
from rfwarden.identity.droneid import frame as droneid_frame
from rfwarden.identity.droneid import zadoff_chu
from rfwarden.simulate.baseband import OCCUPIED_SHARE
from rfwarden.simulate.choices import draw_seed, pick
from rfwarden.simulate.emitter import (
    Emitter,
    EmitterKind,
    Hopper,
    Slot,
    crystal_error,
    draw_hopper,
    draw_linear_transmitter,
)
from rfwarden.simulate.flight import BroadcastKind, Flight, Recorded, Sender
from rfwarden.simulate.specs import ISM_2400, ModeSpec, Range, grid
from rfwarden.simulate.waveforms.linear import random_symbols
from rfwarden.simulate.waveforms.ofdm import LTE_SPACING_HZ, Ofdm, modulate

# DroneID's channels at 2399.5 and 5721.5 MHz lie outside the licence-free bands.
_BANDS: tuple[Range, ...] = ((2395e6, 2485e6), (5150e6, 5250e6), (5715e6, 5875e6))
_FIRST_CHANNELS_HZ = (2404e6, 5160e6, 5730e6)
_DOWNLINK_MARGIN_HZ = 15e6

# Each mode's carriers, the FFT size that we make them with, and their spacing.
_OCUSYNC_CARRIERS = {
    "uplink-1.1": (73, 256, LTE_SPACING_HZ),
    "uplink-2.2": (145, 512, LTE_SPACING_HZ),
    "downlink-9": (601, 1024, LTE_SPACING_HZ),
    "downlink-18": (1201, 2048, LTE_SPACING_HZ),
    "o3-9": (601, 1024, LTE_SPACING_HZ),
    "o3-18": (1201, 2048, LTE_SPACING_HZ),
    "o3-30khz": (601, 1024, 2 * LTE_SPACING_HZ),
}
_O3_BUSY_SHARE = (0.66, 0.77)


def _uplink_spec(spacing_hz: float, channels: int) -> ModeSpec:
    plans = tuple(grid(first_hz, spacing_hz, channels, verified=False) for first_hz in _FIRST_CHANNELS_HZ)
    return ModeSpec(_BANDS, ((4e-3, 14e-3),), plans, periods_verified=False)


_OCUSYNC = {
    "uplink-1.1": _uplink_spec(2e6, 37),
    "uplink-2.2": _uplink_spec(3e6, 25),
    **dict.fromkeys(("downlink-9", "downlink-18"), ModeSpec(_BANDS, ((1.3e-3, 5e-3),), periods_verified=False)),
    **dict.fromkeys(
        ("o3-9", "o3-18", "o3-30khz"),
        ModeSpec(_BANDS, ((5e-3, 5e-3),), offsets_s=((0.5e-3, 4.5e-3),), periods_verified=False),
    ),
}
_LIGHTBRIDGE = ModeSpec((ISM_2400,), ((12e-3, 16e-3),), (grid(2404e6, 1.7e6, 45),), periods_verified=False)
# The channels that have been reported lie on the first two grids, among others. None is known at 5.1 GHz.
_DRONE_ID = ModeSpec(
    _BANDS,
    ((0.58, 0.64),),
    tuple(grid(*each, verified=False) for each in ((2399.5e6, 15e6, 6), (5736.5e6, 20e6, 5), (5170e6, 20e6, 4))),
    periods_verified=False,
)


@dataclass(frozen=True)
class DjiFrame:
    """An LTE-like OFDM frame with Zadoff-Chu reference symbols, as OcuSync and DroneID send."""

    carriers: int
    """Including the empty one at DC."""
    fft_size: int
    symbols: int
    references: tuple[tuple[int, int], ...]
    """The index, from zero, and the root of each Zadoff-Chu symbol."""
    order: int = 4
    taper: int = 0
    spacing_hz: float = LTE_SPACING_HZ

    @property
    def prefixes(self) -> list[int]:
        """Each symbol's cyclic prefix in samples: 80 in 1024 for the first and last, and 72 for the rest."""
        return [length * self.fft_size // 1024 for length in (80, *[72] * (self.symbols - 2), 80)]

    @property
    def rate_hz(self) -> float:
        return self.spacing_hz * self.fft_size

    @property
    def bandwidth_hz(self) -> float:
        return self.spacing_hz * (self.carriers * OCCUPIED_SHARE + 1)

    @property
    def duration_s(self) -> float:
        return (self.symbols * self.fft_size + sum(self.prefixes)) / self.rate_hz

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        yield self.modulated(random_symbols(rng, self.order, (self.symbols, self.carriers)), count // self.fft_size + 1)

    def modulated(self, symbols: Samples, needed: int) -> Samples:
        """Put the references into a (symbols, carriers) grid, and return the samples of its first `needed` symbols."""
        for symbol, root in self.references:
            symbols[symbol] = zadoff_chu(root, self.carriers)
        symbols[:, self.carriers // 2] = 0
        return modulate(symbols[:needed], self.fft_size, self.prefixes[:needed], self.taper)


def _drone_id_frame(symbols: int = 9, taper: int = 0) -> DjiFrame:
    """Return DroneID's frame of nine symbols, or of eight for older aircraft, which leave out the first."""
    references = tuple((place + symbols - len(droneid.PREFIXES), root) for place, root in droneid.ROOTS.items())
    return DjiFrame(droneid.CARRIERS, droneid.FFT_SIZE, symbols, references, taper=taper)


def drone_id_burst(content: bytes, symbols: int = 9) -> Recorded:
    """Return the DroneID burst whose block begins with these bytes. Symbol 0 holds the start of the Gold sequence."""
    shape, used = _drone_id_frame(symbols), droneid.CARRIERS - 1
    bits = np.concatenate((droneid_frame.scrambling()[: 2 * used], droneid_frame.encode(content)))
    grid = np.zeros((len(droneid.PREFIXES), used), np.complex64)
    grid[[0, *droneid.DATA_SYMBOLS]] = ((1 - 2.0 * bits) / math.sqrt(2)).view(complex).reshape(-1, used)
    samples = shape.modulated(np.insert(grid[-symbols:], used // 2, 0, axis=1), symbols)
    return Recorded(samples, shape.rate_hz, shape.bandwidth_hz)


def _drone_id_sender(symbols: int, rng: np.random.Generator, flight: Flight) -> Sender:
    if len(flight.serial) > droneid_frame.LONGEST_SERIAL:
        raise InputError("serial", f"is {flight.serial!r}", f"DroneID holds {droneid_frame.LONGEST_SERIAL} characters")
    if flight.height_m > droneid_frame.HIGHEST_M:
        raise InputError("height_m", f"is {flight.height_m}", f"DroneID holds up to {droneid_frame.HIGHEST_M}")
    first = int(rng.integers(1000))

    def send(number: int, time_s: float, _: float) -> tuple[Recorded, float]:
        now, pilot = flight.at(time_s), (flight.operator_latitude, flight.operator_longitude)
        place = now.latitude, now.longitude
        content = droneid_frame.position_frame(first + number, now.serial, place, now.height_m, pilot)
        burst = drone_id_burst(content, symbols)
        return burst, burst.duration_s

    return send


def _lightbridge(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # The numerology is unverified.
    fft_size = pick(rng, (64, 128, 256))
    carriers = int(fft_size * rng.uniform(0.56, 0.82)) | 1
    waveform = Ofdm(
        rng.uniform(1.1e6, 1.25e6) / carriers,
        fft_size,
        carriers,
        prefix=fft_size // pick(rng, (4, 8, 16)),
        order=pick(rng, (2, 4, 4, 16)),
        pilot_step=pick(rng, (0, 6, 12)),
        training_symbols=pick(rng, (1, 2)),
        taper=pick(rng, (0, fft_size // 32)),
    )
    return draw_hopper(
        rng, label, _LIGHTBRIDGE, [Slot(mode, waveform, 2.18e-3)], transmitter=draw_linear_transmitter(rng)
    )


@cache
def _zadoff_chu_roots(length: int) -> tuple[int, ...]:
    return tuple(root for root in range(1, length) if math.gcd(root, length) == 1)


def _draw_frame(rng: np.random.Generator, mode: str, symbols: int, places: list[int], order: int) -> DjiFrame:
    carriers, fft_size, spacing_hz = _OCUSYNC_CARRIERS[mode]
    references = tuple((place, pick(rng, _zadoff_chu_roots(carriers))) for place in places)
    return DjiFrame(carriers, fft_size, symbols, references, order, pick(rng, (0, 1, 4)) * fft_size // 256, spacing_hz)


def _draw_o3_slots(rng: np.random.Generator, mode: str, period_s: float, order: int) -> list[Slot]:
    """Draw the busy part of a period: one long frame, or a few with short gaps, down to the older 15 symbols."""
    short = _draw_frame(rng, mode, 15, [], order)
    busy_symbols = rng.uniform(*_O3_BUSY_SHARE) * period_s / short.duration_s * short.symbols
    count = pick(rng, (1, 1, 1, 2, int(busy_symbols // short.symbols)))
    symbols = round(busy_symbols / count)
    places = pick(rng, ([0], [0, symbols - 1], list(range(0, symbols, 7)), list(range(0, symbols, 14))))
    frame = _draw_frame(rng, mode, symbols, places, order)
    step_s = frame.duration_s + rng.uniform(0.2, 0.9) * (period_s / count - frame.duration_s)
    return [Slot(mode, frame, frame.duration_s, number * step_s) for number in range(count)]


def _ocusync(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # Roots, periods, channels and the places of the downlink's references are unverified.
    spec, transmitter = _OCUSYNC[mode], draw_linear_transmitter(rng)
    if mode.startswith("uplink"):
        frame = _draw_frame(rng, mode, 7, [0, 6], 4)
        return draw_hopper(rng, label, spec, [Slot(mode, frame, frame.duration_s)], transmitter=transmitter)
    period_s, order = rng.uniform(*spec.periods_s[0]), pick(rng, (4, 16, 64))
    if mode.startswith("o3"):
        slots = _draw_o3_slots(rng, mode, period_s, order)
    else:
        frame = _draw_frame(rng, mode, 15, pick(rng, ([0], [0, 7], [0, 14], [0, 7, 14])), order)
        slots = [Slot(mode, frame, frame.duration_s)]
    low_hz, high_hz = pick(rng, spec.bands_hz)
    channel_hz = round(rng.uniform(low_hz + _DOWNLINK_MARGIN_HZ, high_hz - _DOWNLINK_MARGIN_HZ), -6) + 0.5e6
    return Hopper(label, tuple(slots), period_s, (channel_hz * crystal_error(rng),), draw_seed(rng), transmitter)


def _drone_id(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    frame = _drone_id_frame(9 if mode == "9-symbol" else 8, taper=pick(rng, (0, 0, 4, 16)))
    slots = [Slot(mode, frame, frame.duration_s)]
    return draw_hopper(rng, label, _DRONE_ID, slots, transmitter=draw_linear_transmitter(rng))


KINDS = (
    EmitterKind(
        "dji-lightbridge", "DJI Lightbridge remote control", {"uplink": _LIGHTBRIDGE}, _lightbridge, is_drone=True
    ),
    EmitterKind("dji-ocusync", "DJI drone's video or remote control", _OCUSYNC, _ocusync, is_drone=True),
    EmitterKind(
        "dji-droneid",
        "DJI drone's identity beacon",
        dict.fromkeys(("9-symbol", "8-symbol"), _DRONE_ID),
        _drone_id,
        is_drone=True,
    ),
)

BROADCASTS = {
    name: BroadcastKind(description, droneid.CHANNELS_HZ, 0.6, partial(_drone_id_sender, symbols))
    for name, description, symbols in (
        ("droneid", "DJI DroneID", 9),
        ("droneid-8-symbol", "DJI DroneID without its first symbol", 8),
    )
}
