"""Frequency-modulated composite video. Timings and levels follow ITU-R BT.470."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Samples
from rfwarden.simulate.oscillator import frequency_modulate, tone
from rfwarden.simulate.power import occupied_band
from rfwarden.simulate.waveforms.picture import COLUMNS, ROWS, Picture
from rfwarden.simulate.waveforms.pulses import pulse, pulse_train

_SAMPLES_PER_PIXEL = 4
_LINES_PER_CHUNK = 16
# The two sound subcarriers of 5.8 GHz video transmitters.
_AUDIO_HZ = (6.0e6, 6.5e6)


@dataclass(frozen=True)
class Standard:
    lines: int
    line_rate_hz: float
    pixels: int
    """A whole line, in steps of about 140 ns."""
    color_hz: float
    broad_pulses: int
    """As many equalising pulses come before and after them."""
    blank_lines: int
    sync_volts: float
    black_volts: float
    alternating_phase: bool


NTSC = Standard(525, 4.5e6 / 286, 455, 315e6 / 88, 6, 20, 0.286, 0.054, alternating_phase=False)
PAL = Standard(625, 15625.0, 454, 4433618.75, 5, 25, 0.3, 0.0, alternating_phase=True)


@cache
def _sync_frame(standard: Standard) -> Floats:
    """(lines, pixels) in volts from blanking, both interlaced fields."""
    halves = np.arange(2 * standard.lines)
    group = halves % standard.lines // standard.broad_pulses
    half_line_s = 0.5 / standard.line_rate_hz
    widths_s = np.select([group == 1, group < 3, halves % 2 == 0], [half_line_s - 4.7e-6, 2.3e-6, 4.7e-6], 0.0)
    times_s = np.arange(standard.pixels) / (standard.pixels * standard.line_rate_hz)
    in_pulse = times_s % half_line_s < widths_s.reshape(-1, 2)[:, (times_s >= half_line_s).astype(int)]
    return (-standard.sync_volts * in_pulse).astype(np.float32)


@dataclass(frozen=True)
class FmVideo:
    standard: Standard
    picture: Picture
    deviation_hz: float
    """For the one volt from sync tip to white. Negative if white is the lower frequency."""
    color: bool = True
    emphasis: float = 0.0
    """Extra gain above about 1 MHz: 1 doubles it."""
    grain: float = 0.01
    """The camera's noise, in volts rms."""
    audio_dbc: float | None = None
    """The level of each sound sideband."""

    @property
    def rate_hz(self) -> float:
        return self.standard.line_rate_hz * self.standard.pixels * _SAMPLES_PER_PIXEL

    @property
    def bandwidth_hz(self) -> float:
        """Of the picture, without the sound sidebands."""
        low, high = self._band
        return (high - low) * self.rate_hz

    @cached_property
    def _band(self) -> tuple[float, float]:
        lines = np.linspace(self.standard.blank_lines - 1, self.standard.lines // 2 - 1, 12).astype(int)
        return occupied_band(next(frequency_modulate(self._frequencies(np.random.default_rng(0), [lines]))), 256)

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        firsts = itertools.count(int(rng.integers(self.standard.lines)), _LINES_PER_CHUNK)
        lines = (np.arange(first, first + _LINES_PER_CHUNK) for first in firsts)
        return frequency_modulate(self._centered_with_sound(self._frequencies(rng, lines)))

    def _centered_with_sound(self, frequencies: Iterable[Floats]) -> Iterator[Floats]:
        first = 0
        for chunk in frequencies:
            chunk -= sum(self._band) / 2
            if self.audio_dbc is not None:
                # A small modulation index puts half of itself in each sideband.
                index = 2 * 10 ** (self.audio_dbc / 20)
                for cycles in (audio_hz / self.rate_hz for audio_hz in _AUDIO_HZ):
                    chunk += index * cycles * tone(cycles, len(chunk), first).real
            first += len(chunk)
            yield chunk

    def _frequencies(self, rng: np.random.Generator, blocks: Iterable[Integers]) -> Iterator[Floats]:
        """Instantaneous frequency in cycles per sample, for each block of line numbers."""
        sharp = np.pad(pulse("raised-cosine", 0.4, _SAMPLES_PER_PIXEL), _SAMPLES_PER_PIXEL)
        smooth = np.convolve(sharp, np.hanning(25) / np.hanning(25).sum(), "same")
        luma_taps = (sharp + self.emphasis * (sharp - smooth)).astype(np.float32)
        chroma_taps = (smooth * (1 + self.emphasis)).astype(np.float32)
        for_luma, for_chroma = itertools.tee(self._lines(rng, lines) for lines in blocks)
        lumas = pulse_train((luma for luma, _ in for_luma), luma_taps, _SAMPLES_PER_PIXEL)
        chromas = pulse_train((chroma for _, chroma in for_chroma), chroma_taps, _SAMPLES_PER_PIXEL)
        first = 0
        for volts, chroma in zip(lumas, chromas, strict=True):
            if self.color:
                volts += (chroma * tone(self.standard.color_hz / self.rate_hz, len(volts), first)).real
            first += len(volts)
            yield (volts - 0.2) * (self.deviation_hz / self.rate_hz)

    def _lines(self, rng: np.random.Generator, numbers: Integers) -> tuple[Floats, Samples]:
        standard = self.standard
        luma = _sync_frame(standard)[numbers % standard.lines]
        chroma = np.zeros(luma.shape, np.complex64)
        in_field = numbers % (standard.lines / 2)
        shown = in_field >= standard.blank_lines
        rows = (ROWS * (in_field[shown] - standard.blank_lines) / (standard.lines / 2 - standard.blank_lines)).astype(
            int
        )
        # The picture starts after about 9.8 us of sync and back porch, and stops before a 1.5 us front porch.
        active = slice(70, standard.pixels - 11)
        width = min(active.stop - active.start, COLUMNS)
        gain = 1 - standard.sync_volts - standard.black_volts
        grain = self.grain * rng.standard_normal((len(rows), width), np.float32)
        luma[shown, active] = standard.black_volts + gain * self.picture.luma[rows, :width] + grain
        chroma[shown, active] = gain * self.picture.chroma[rows, :width]
        # The burst runs from 5.4 to 7.8 us, and is as tall from peak to peak as the sync pulse.
        burst = np.exp(0.75j * np.pi) if standard.alternating_phase else -1
        chroma[in_field >= 1.5 * standard.broad_pulses, 39:56] = burst * standard.sync_volts / 2
        if standard.alternating_phase:
            chroma.imag[numbers % 2 == 1] *= -1
        return luma.ravel(), chroma.ravel()
