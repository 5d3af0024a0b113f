"""Strangers that only just miss being a link. Without them, a model names whatever is roughly as wide as one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from rfwarden import simulate as sim
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import draw_keyed_transmitter
from rfwarden.simulate.scene import draw_packet
from rfwarden.simulate.waveforms.fm import Fsk
from rfwarden.simulate.waveforms.linear import Linear
from rfwarden.simulate.waveforms.ofdm import Ofdm

# The least change of symbol rate that takes a link clear of all its own modes and unverified ranges.
_OTHER_RATE = {"frsky-accst": 1.6, "graupner-hott": 1.07, "flysky-afhds": 1.25, "spektrum-dsmx": 1.15}
_FIXED_LENGTH = ("frsky-accst", "graupner-hott", "futaba-fasst", "dji-lightbridge")


@dataclass(frozen=True)
class _Repeating:
    packet: sim.Packet
    label: str = "lookalike"

    def packets(self) -> Iterator[sim.Packet]:
        return repeat(self.packet)


def link_lookalike(rng: np.random.Generator) -> sim.Emitter:
    draw = rng.random()
    if draw < 0.25:
        label = pick(rng, list(_OTHER_RATE))
        packet = draw_packet(sim.LINKS[label].draw(rng), rng)
        assert isinstance(packet.waveform, Fsk)
        factor = (_OTHER_RATE[label] * log_uniform(rng, 1, 1.4)) ** pick(rng, (1, -1))
        index = packet.waveform.index * pick(rng, (1, 1 / factor))
        waveform = replace(packet.waveform, symbol_rate_hz=packet.waveform.symbol_rate_hz * factor, index=index)
        return _Repeating(replace(packet, waveform=waveform, duration_s=packet.duration_s * log_uniform(rng, 0.3, 1.7)))
    if draw < 0.5:
        packet = draw_packet(sim.LINKS[pick(rng, _FIXED_LENGTH)].draw(rng), rng)
        factor = pick(rng, (rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.4), rng.uniform(2.3, 4)))
        return _Repeating(replace(packet, duration_s=packet.duration_s * factor))
    if draw < 0.68:  # sub-GHz meters and sensors
        rate_hz = pick(rng, (log_uniform(rng, 5e3, 58e3), rng.uniform(30e3, 58e3)))
        fsk = Fsk(
            rate_hz,
            min(2 * rng.uniform(20e3, 110e3) / rate_hz, 12),
            pick(rng, (None, 0.5)),
            preamble=(1, -1) * 12,
            whitened=rng.random() < 0.5,
        )
        return _sending(rng, fsk, log_uniform(rng, 2e-3, 15e-3))
    if draw < 0.8:  # GSM, and the 250 kb/s radios of toys and keyboards
        fsk, duration_s = pick(
            rng,
            ((Fsk(270.833e3, 0.5, 0.3), 547e-6), (Fsk(250e3, rng.uniform(0.62, 1.4), 0.5), rng.uniform(3e-4, 1.4e-3))),
        )
        return _sending(rng, fsk, duration_s)
    if draw < 0.9:  # the resource units of 802.11ax
        return _sending(
            rng,
            Ofdm(78_125, 256, pick(rng, (27, 53, 107, 243, 243)), pick(rng, (16, 32, 64)), 64),
            log_uniform(rng, 1e-4, 4e-3),
        )
    # LTE's numerology, which DJI shares, in bursts of other lengths.
    carriers = pick(rng, (73, 145, 301, 601, 1201))
    size = 1 << carriers.bit_length()
    return _sending(
        rng,
        Ofdm(15e3, size, carriers, 9 * size // 128, 16),
        pick(rng, (rng.uniform(1.5e-3, 5e-3), rng.uniform(7e-5, 3.6e-4))),
    )


def eight_psk(rng: np.random.Generator) -> sim.Emitter:
    """Nearest to QPSK, and none of the modulation model's classes."""
    return _sending(
        rng, Linear(1e6, 8, "root-raised-cosine", round(rng.uniform(0.2, 0.8), 1), 0), log_uniform(rng, 3e-4, 6e-3)
    )


def _sending(rng: np.random.Generator, waveform: Fsk | Ofdm | Linear, duration_s: float) -> sim.Emitter:
    return _Repeating(sim.Packet(0.0, duration_s, 2.44e9, "", waveform, draw_seed(rng), draw_keyed_transmitter(rng)))
