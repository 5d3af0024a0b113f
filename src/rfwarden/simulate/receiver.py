"""The impairments of a software-defined radio.

In order: Wiener phase noise, the anti-alias filter's roll-off, IQ imbalance, DC offset, spurs, clipping and
quantisation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rfwarden.core.arrays import Floats, Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.baseband import phasor, tone
from rfwarden.simulate.choices import log_uniform, pick
from rfwarden.simulate.resample import filter_stream

# The oscillator's phase takes one step for this many samples.
_PHASE_HOLD = 16


@dataclass(frozen=True)
class Spur:
    """A steady tone that the receiver itself makes."""

    offset_share: float
    """Its offset from the centre over the sample rate, from -0.5 to 0.5."""
    power_db: float


@dataclass(frozen=True)
class Receiver:
    """A receiver, by default ideal. Its noise has unit power over the whole band, and levels in dB are over that."""

    frequency_offset_hz: float = 0.0
    """Signals appear this much higher than they are."""
    clock_offset_ppm: float = 0.0
    """The converter runs this much faster than its stated rate."""
    linewidth_hz: float = 0.0
    """Phase noise: the 3 dB width of the oscillator's Lorentzian line."""
    gain_imbalance_db: float = 0.0
    phase_imbalance_deg: float = 0.0
    dc_db: float | None = None
    spurs: tuple[Spur, ...] = ()
    passband_share: float = 1.0
    """The share of the band that is flat."""
    edge_loss_db: float = 0.0
    """Signal and noise fall by this much from the end of the flat part to the edge of the band."""
    droop_db: float = 0.0
    """A further loss at the edge that grows as the square of the offset, as after a CIC decimator."""
    full_scale_db: float | None = None
    """I and Q are each clipped at this level."""
    bits: int | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and (self.full_scale_db is None or self.bits < 1):
            raise InputError("bits", "do not describe a converter", "Give 1 or more, and set full_scale_db too")
        if self.edge_loss_db and not 0 <= self.passband_share < 1:
            raise InputError("passband_share", "leaves no room for edge_loss_db", "Give a share from 0 to below 1")
        if not self.linewidth_hz >= 0:
            raise InputError("linewidth_hz", f"is {self.linewidth_hz}", "Give a width of zero or more")

    @property
    def clock_ratio(self) -> float:
        """The true sample rate over the stated one."""
        return 1 + self.clock_offset_ppm * 1e-6

    def digitize(
        self, chunks: Iterable[Samples], count: int, sample_rate_hz: float, rng: np.random.Generator
    ) -> Iterator[Samples]:
        """Yield `count` impaired samples, changing the chunks in place where possible.

        The frequency and clock offsets are not applied here, but where a packet is placed in the band.
        """
        if self.linewidth_hz:
            chunks = self._add_phase_noise(chunks, sample_rate_hz, rng)
        if self.edge_loss_db or self.droop_db:
            chunks = filter_stream(chunks, count, self._roll_off)
        first = 0
        for chunk in chunks:
            self._add_iq_imbalance(chunk)
            if self.dc_db is not None:
                chunk += 10 ** (self.dc_db / 20) * (0.6 + 0.8j)
            for spur in self.spurs:
                chunk += 10 ** (spur.power_db / 20) * tone(spur.offset_share, len(chunk), first)
            self._clip_and_quantize(chunk.view(np.float32))
            first += len(chunk)
            yield chunk

    def _add_phase_noise(
        self, chunks: Iterable[Samples], sample_rate_hz: float, rng: np.random.Generator
    ) -> Iterator[Samples]:
        # A Wiener phase gains a variance of 2 pi linewidth, in square radians, each second.
        step_cycles = np.sqrt(self.linewidth_hz * _PHASE_HOLD / sample_rate_hz / (2 * np.pi))
        phase = 0.0
        for chunk in chunks:
            cycles = phase + np.cumsum(rng.normal(0, step_cycles, -(-len(chunk) // _PHASE_HOLD)))
            phase = cycles[-1]
            chunk *= np.repeat(phasor(cycles), _PHASE_HOLD)[: len(chunk)]
            yield chunk

    def _roll_off(self, cycles: Floats) -> Floats:
        beyond = np.clip((2 * np.abs(cycles) - self.passband_share) / (1 - self.passband_share or 1), 0, 1)
        loss_db = self.edge_loss_db * np.sin(np.pi / 2 * beyond**1.5) ** 2 + self.droop_db * (2 * cycles) ** 2
        return 10 ** (-loss_db / 20)

    def _add_iq_imbalance(self, chunk: Samples) -> None:
        if self.gain_imbalance_db or self.phase_imbalance_deg:
            skew = complex(10 ** (self.gain_imbalance_db / 20) * np.exp(1j * np.radians(self.phase_imbalance_deg)))
            chunk.imag = skew.real * chunk.imag + skew.imag * chunk.real

    def _clip_and_quantize(self, parts: Floats) -> None:
        if self.full_scale_db is None:
            return
        full_scale = 10 ** (self.full_scale_db / 20)
        step = 0.0 if self.bits is None else full_scale / 2 ** (self.bits - 1)
        np.clip(parts, -full_scale, full_scale - step, out=parts)
        if step:
            parts /= step
            np.rint(parts, out=parts)
            parts *= step


IDEAL = Receiver()


def draw_receiver(rng: np.random.Generator, sample_rate_hz: float = 20e6) -> Receiver:
    """Draw a receiver, from a cheap 8-bit radio to a good 14-bit one. The ranges are our assumption.

    Offset and phase noise shrink with the rate below 20 MS/s, as a narrow recording is usually tuned with more care.
    """
    bits = pick(rng, (8, 12, 12, 14))
    scale = min(sample_rate_hz / 20e6, 1.0)
    error_ppm = rng.uniform(-1, 1) * (20 if bits == 8 else 3)
    return Receiver(
        # One crystal drives both the converter and a tuner at 2.44 GHz.
        frequency_offset_hz=-error_ppm * 2440 * scale,
        clock_offset_ppm=error_ppm,
        linewidth_hz=log_uniform(rng, 0.5, 30) * scale,
        gain_imbalance_db=rng.normal(0, 0.1 if bits == 8 else 0.02),
        phase_imbalance_deg=rng.normal(0, 0.7 if bits == 8 else 0.15),
        dc_db=pick(rng, (None, rng.uniform(-30, 0))),
        spurs=tuple(Spur(rng.uniform(-0.5, 0.5), rng.uniform(-35, -15)) for _ in range(rng.integers(3))),
        passband_share=rng.uniform(0.7, 0.92),
        edge_loss_db=pick(rng, (0.0, rng.uniform(1, 6), rng.uniform(6, 20))),
        # An uncorrected CIC filter loses 3.9 dB at the edge for each of its stages, and has up to four.
        droop_db=pick(rng, (0.0, 0.0, rng.uniform(0, 4), rng.uniform(0, 15.7))),
        # The gain is set so that the noise spans a step or more of the converter.
        full_scale_db=rng.uniform(34, 41) if bits == 8 else rng.uniform(48, 62),
        bits=bits,
    )
