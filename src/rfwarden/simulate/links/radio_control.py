"""Hobby radio-control links at 2.4 GHz.

Timings are those measured by Gluege et al. (NCTA 2023). Rates and deviations come from the register values in
pascallanger/DIY-Multiprotocol-TX-Module and from ExpressLRS. What they leave open is marked unverified, and drawn.
"""

import numpy as np

from rfwarden.simulate.choices import draw_seed, pick
from rfwarden.simulate.emitter import Emitter, EmitterKind, Hopper, Slot, draw_keyed_transmitter, hop_sequence
from rfwarden.simulate.waveforms.fm import Fsk, Lora
from rfwarden.simulate.waveforms.linear import bipolar, random_chips

# Four preamble bytes, then the CC2500's default sync word 0xD391 twice, most significant bit first.
_CC2500_PREAMBLE = bipolar(0xAAAAAAAA_D391D391, 64)[::-1]

# Spreading factor, preamble symbols, packet length, period and packets per hop.
_EXPRESSLRS_LORA = {
    "lora-sf5": (5, 12, 1.507e-3, 1 / 500, 4),
    "lora-sf6": (6, 14, 3.3e-3, 1 / 250, 4),
    "lora-sf7": (7, 12, 5.871e-3, 1 / 150, 4),
    "lora-sf8": (8, 12, 10.8e-3, 1 / 50, 2),
}


def _hopper(
    rng: np.random.Generator, label: str, slots: list[Slot], period_s: float, hops: tuple[float, ...], dwell: int = 1
) -> Emitter:
    """Return a hopper with a single-chip transmitter, which sends `dwell` packets on each channel."""
    return Hopper(label, tuple(slots), period_s, hops, draw_seed(rng), draw_keyed_transmitter(rng), dwell)


def _frsky(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    if mode == "fcc":
        rate_hz = pick(rng, (70e3, 77e3))
        waveform = Fsk(rate_hz, 2 * 57e3 / rate_hz, 1.0, preamble=_CC2500_PREAMBLE, whitened=False)
        duration_s = rng.uniform(4.2e-3, 4.4e-3)
    else:
        waveform = Fsk(100e3, 2 * 70e3 / 100e3, preamble=_CC2500_PREAMBLE, whitened=False)
        duration_s = rng.uniform(3.1e-3, 3.3e-3)
    return _hopper(rng, label, [Slot(mode, waveform, duration_s)], 9e-3, hop_sequence(rng, 2404e6, 1.5e6, 47))


def _graupner(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    waveform = Fsk(250e3, 0.5, preamble=_CC2500_PREAMBLE)
    reply_s = rng.uniform(4.4e-3, 5.4e-3)  # unverified
    slots = [Slot("uplink", waveform, 3.7e-3), Slot("downlink", waveform, 1.9e-3, reply_s)]
    return _hopper(rng, label, slots, 10e-3, hop_sequence(rng, 2404e6, 1.014e6, 75), dwell=2)


def _flysky(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    rate_hz = rng.uniform(450e3, 510e3)  # unverified, as is the filter
    preamble = (1, -1) * 16 + random_chips(rng, 32)
    waveform = Fsk(rate_hz, 2 * 186e3 / rate_hz, pick(rng, (None, 0.6, 1.0)), preamble=preamble, whitened=False)
    period_s, shortest_s = (3.85e-3, 0.7e-3) if mode == "afhds-2a" else (1.5e-3, 0.45e-3)
    slot = Slot(mode, waveform, rng.uniform(shortest_s, 1.3e-3))
    return _hopper(rng, label, [slot], period_s, hop_sequence(rng, 2404e6, 0.5e6, 150, used=16))


def _fasst(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # The chip rate, index, filter and code are unverified. These ranges give 1.2 to 2 MHz.
    code = random_chips(rng, pick(rng, (11, 13, 15, 16)))
    waveform = Fsk(rng.uniform(1.1e6, 1.55e6), rng.uniform(0.55, 0.75), 0.5, preamble=code * 8, code=code)
    return _hopper(rng, label, [Slot(mode, waveform, 1.7e-3)], 8e-3, hop_sequence(rng, 2405e6, 2e6, 36))


def _fasstest(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # Unfiltered MSK has the side lobes that were seen. Its rate, code and period are unverified.
    code = random_chips(rng, pick(rng, (8, 16, 32)))
    waveform = Fsk(rng.uniform(1.5e6, 1.85e6), 0.5, preamble=code * 8, code=code, code_shifts=rng.random() < 0.5)
    hops = hop_sequence(rng, 2405e6, *pick(rng, ((2.05e6, 36), (3.1e6, 23))))
    return _hopper(rng, label, [Slot(mode, waveform, rng.uniform(0.9e-3, 2e-3))], rng.uniform(6e-3, 7e-3), hops)


def _expresslrs(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    hops = hop_sequence(rng, 2400.4e6, 1e6, 80)
    if mode == "flrc":
        # FLRC is GMSK. Its filter is unverified.
        waveform = Fsk(650e3, 0.5, pick(rng, (0.5, 1.0)), preamble=(1, -1) * 16 + random_chips(rng, 52))
        return _hopper(rng, label, [Slot(mode, waveform, 0.39e-3)], pick(rng, (1e-3, 2e-3)), hops, dwell=2)
    spreading_factor, preamble, duration_s, period_s, dwell = _EXPRESSLRS_LORA[mode]
    slot = Slot(mode, Lora(812.5e3, spreading_factor, preamble), duration_s)
    return _hopper(rng, label, [slot], period_s, hops, dwell)


def _spektrum(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # The index, and so the width, is unverified. The code stands in for one of the maker's.
    code = random_chips(rng, 64)
    waveform = Fsk(1e6, rng.uniform(0.4, 0.7), 0.5, preamble=(1, 1, -1, -1) * 16, code=code, code_shifts=True)
    duration_s = rng.uniform(1.2e-3, 1.6e-3)
    slots = [Slot(mode, waveform, duration_s), Slot(mode, waveform, duration_s, 4e-3)]
    return _hopper(rng, label, slots, pick(rng, (11e-3, 22e-3)), hop_sequence(rng, 2403e6, 1e6, 73, used=23))


KINDS = (
    EmitterKind("frsky-accst", ("fcc", "eu"), _frsky, is_drone=True),
    EmitterKind("graupner-hott", ("uplink", "downlink"), _graupner, is_drone=True),
    EmitterKind("flysky-afhds", ("afhds", "afhds-2a"), _flysky, is_drone=True),
    EmitterKind("futaba-fasst", ("uplink",), _fasst, is_drone=True),
    EmitterKind("futaba-fasstest", ("uplink",), _fasstest, is_drone=True),
    EmitterKind("expresslrs", (*_EXPRESSLRS_LORA, "flrc"), _expresslrs, is_drone=True),
    EmitterKind("spektrum-dsmx", ("uplink",), _spektrum, is_drone=True),
)
