"""Simulated captures of random kinds of emitter, each made by another receiver, for the benchmarks of `group`.

A kind is a random protocol of a cheap remote or sensor, a random packet radio, or a named link. All ranges are our
assumption.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.ndimage import uniform_filter1d

from rfwarden import simulate as sim
from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.baseband import gaussian_noise, phasor
from rfwarden.simulate.choices import draw_seed, log_uniform, pick

# The chips of a zero and of a one. A chip is on or off, or the upper or lower tone of FSK.
_ON_OFF_CODES = (
    ("100", "110"),  # pulse width
    ("1000", "1110"),
    ("100", "11100"),
    ("100", "10000"),  # pulse position
    ("10000", "100000000"),
    ("01", "10"),  # Manchester
)
_FSK_CODES = (("0", "1"), ("01", "10"))
_RATES_HZ = (250e3, 250e3, 250e3, 1.024e6, 2.048e6)
_CLOCK_SPREAD = 0.02  # between units
_LONGEST_TRAIN_S = 0.8


class CaptureKind(Protocol):
    def capture(self, rng: np.random.Generator, is_short: bool) -> tuple[Samples, float]:
        """Return one capture at full scale 1, and its sample rate in Hz. A short one has about 100,000 samples."""


@dataclass(frozen=True)
class Remote:
    """A protocol that sends a short packet several times. Its units differ in address, clock and oscillator."""

    code: tuple[str, str]
    chip_s: float
    preamble: str
    bits: int
    repeats: int
    pause_s: float
    deviation_hz: float
    """Zero for on-off keying."""
    has_button: bool
    """Whether it repeats for as long as a button is held."""
    units: int
    """How many are heard."""
    snr_range_db: tuple[float, float]
    """Over 250 kHz. A narrow range is that of a sensor that stays in one place."""
    seed: int

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Remote":
        is_fsk = rng.random() < 0.3
        chip_s = log_uniform(rng, 25e-6, 500e-6) if is_fsk else log_uniform(rng, 60e-6, 1e-3)
        usual_db = rng.uniform(6, 27)
        return cls(
            pick(rng, _FSK_CODES if is_fsk else _ON_OFF_CODES),
            chip_s,
            pick(rng, ("", "10" * 8, "1" * 8 + "0" * 4, "111000" * 4)),
            round(log_uniform(rng, 64, 256) if is_fsk else log_uniform(rng, 24, 112)),
            pick(rng, (1, 1, 2, 3) if is_fsk else (1, 2, 3, 4, 6, 10)),
            chip_s * log_uniform(rng, 10, 100),
            log_uniform(rng, 10e3, 70e3) if is_fsk else 0.0,
            rng.random() < 0.25,
            pick(rng, (1, 3)),
            pick(rng, ((3, 30), (usual_db - 3, usual_db + 3))),
            draw_seed(rng),
        )

    def relative(self, rng: np.random.Generator) -> "Remote":
        """Draw another protocol of the same family, with a clearly different packet length, clock or line code."""
        ratio = log_uniform(rng, 1.3, 2) ** pick(rng, (1, -1))
        codes = [code for code in (_FSK_CODES if self.deviation_hz else _ON_OFF_CODES) if code != self.code]
        base = pick(
            rng,
            (
                replace(self, bits=round(self.bits * ratio)),
                replace(self, chip_s=self.chip_s * ratio),
                replace(self, chip_s=self.chip_s * ratio, bits=round(self.bits / ratio)),
                replace(self, code=pick(rng, codes)),
            ),
        )
        return replace(base, seed=draw_seed(rng))

    def transmission(self, rng: np.random.Generator, rate_hz: float) -> Samples:
        """Return what one of the units sends, with a carrier of unit amplitude."""
        unit = np.random.default_rng([self.seed, int(rng.integers(self.units))])
        chip_s, bits = self.chip_s * unit.normal(1, _CLOCK_SPREAD), unit.integers(2, size=self.bits)
        bits[-self.bits // 3 :] = rng.integers(2, size=-(-self.bits // 3))
        chips = np.array([int(chip) for chip in self.preamble + "".join(self.code[bit] for bit in bits)], np.float32)
        packet = chips[(np.arange(int(len(chips) * chip_s * rate_hz)) / (chip_s * rate_hz)).astype(int)]
        repeats = round(self.repeats * (rng.uniform(0.5, 2) if self.has_button else 1))
        repeats = max(min(repeats, int(_LONGEST_TRAIN_S * rate_hz / len(packet))), 1)

        def train(values: Floats) -> Floats:
            return np.tile(np.pad(values, (0, round(self.pause_s * rate_hz))), repeats)

        rise = max(round(unit.uniform(0.05, 0.2) * chip_s * rate_hz), 2)
        level = uniform_filter1d(train(np.ones_like(packet) if self.deviation_hz else packet), rise)
        hertz = uniform_filter1d(train(2 * packet - 1), rise) * self.deviation_hz * unit.normal(1, 0.05)
        # The oscillator is pulled while it is on, and drifts as it warms.
        hertz += unit.normal(0, 1e3) * uniform_filter1d(level, 5 * rise)
        hertz += np.linspace(0, unit.normal(0, 1e3), len(level)) + unit.uniform(-40e3, 40e3)
        return (level * phasor(np.cumsum(hertz, dtype=float) / rate_hz)).astype(np.complex64)

    def capture(self, rng: np.random.Generator, is_short: bool) -> tuple[Samples, float]:
        """Some captures clip, begin late, or hold clicks or a weaker neighbour."""
        rate_hz = _RATES_HZ[0] if is_short else pick(rng, _RATES_HZ)
        amplitude = 10 ** (rng.uniform(*self.snr_range_db) / 20) * np.sqrt(_RATES_HZ[0] / rate_hz)
        sent = self.transmission(rng, rate_hz) * amplitude
        before, after = (round(rng.uniform(0.04, 0.15) * rate_hz) for _ in range(2))
        if rng.random() < 0.08:
            before, sent = 0, sent[round(rng.uniform(0, 0.4) * len(sent)) :]
        samples = gaussian_noise(rng, before + len(sent) + after)
        samples[before : before + len(sent)] += sent
        for start in rng.integers(len(samples) - 32, size=pick(rng, (0, 0, 1, 4))):
            samples[start : start + 32] += gaussian_noise(rng, 32) * rng.uniform(2, 10)
        if rng.random() < 0.08:
            neighbour = Remote.draw(rng).transmission(rng, rate_hz)[: after // 2]
            samples[-len(neighbour) :] += neighbour * amplitude * rng.uniform(0.03, 0.3)
        receiver = replace(sim.draw_receiver(rng, rate_hz), full_scale_db=rng.uniform(16, 36), bits=8)
        heard = np.concatenate(list(receiver.digitize([samples], len(samples), rate_hz, rng)))
        return heard / _full_scale(receiver), rate_hz


@dataclass(frozen=True)
class Radio:
    """One packet radio or link, heard through fading channels."""

    emitter: sim.Emitter

    def capture(self, rng: np.random.Generator, is_short: bool) -> tuple[Samples, float]:
        rate_hz = max(next(self.emitter.packets()).bandwidth_hz * rng.uniform(2.5, 8), _RATES_HZ[0])
        receiver, snr_db = sim.draw_receiver(rng, rate_hz), rng.uniform(12, 30)
        channel = sim.draw_channel(rng)
        longest_s, margin_s = 60_000 / rate_hz, 20_000 / rate_hz
        bursts = [
            sim.single_burst(self.emitter, rng, rate_hz, snr_db, channel, receiver, longest_s, margin_s=margin_s)[0]
            for _ in range(1 if is_short else pick(rng, (1, 2, 4)))
        ]
        return np.concatenate(bursts) / _full_scale(receiver), rate_hz


def draw_kinds(rng: np.random.Generator, count: int) -> list[CaptureKind]:
    """Draw distinct kinds: about two thirds are remotes, of which half are in pairs of relatives.

    No link is drawn twice.
    """
    links = [sim.LINKS[label] for label in rng.permutation(list(sim.LINKS))]
    kinds: list[CaptureKind] = []
    while len(kinds) < count:
        if (chance := rng.random()) < 0.6:
            kinds.append(remote := Remote.draw(rng))
            if chance < 0.2:
                kinds.append(remote.relative(rng))
        else:
            family = links.pop() if links and chance > 0.86 else sim.STRANGERS["generic-packet"]
            kinds.append(Radio(family.draw(rng, pick(rng, family.modes))))
    return kinds[:count]


def _full_scale(receiver: sim.Receiver) -> np.float32:
    return np.float32(10 ** ((receiver.full_scale_db or 0) / 20))
