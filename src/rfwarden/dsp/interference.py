"""A site's steady interferers, such as a carrier or a neighbour, and the whitening filter that bursts pass through.

An interferer with I times the noise's density is attenuated by |H|^2 = 1 / (1 + I), which leaves the noise white. One
burst cannot tell such a carrier from its own. A site's labelled recordings can, as only interference is there nearly
all the time under every label.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.dsp.detect.plateaus import runs
from rfwarden.dsp.features.downconversion import Subband

MOST_INTERFERERS = 64
RECORDINGS_EACH = 16
"""How many recordings of a label are enough to measure its quiet spectrum."""
_BIN_HZ = 2e3  # a frame then fits between packets that are a millisecond apart
_FRAMES = 32  # of one recording
_FEWEST_FRAMES = 32  # of one label
_QUIET_SHARE = 0.25  # a transmitter that is silent this much of the time is not steady
_LEAST_RATIO = 4.0  # over the noise; a loud burst that is on half the time lifts the quantile 2.4 times
_HIGHEST_DB = 100.0
_MOST_COVERED = 0.75  # of a burst's box


class Interferer(BaseModel):
    """A band that is never quiet. Its edges are absolute where the centre is known, and offsets otherwise."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low_hz: float
    high_hz: float
    level_db: float = Field(gt=0, le=_HIGHEST_DB)
    """The density in the band over that of the noise alone."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low_hz >= self.high_hz:
            raise ValueError("low_hz must be below high_hz")
        return self


def periodograms(samples: Samples, sample_rate_hz: float) -> Floats:
    """Return evenly spaced Hann periodograms (frames, bins) over their median, from the lowest frequency up.

    There are no frames if the samples are too few for one, or silent.
    """
    size = 1 << min(max(round(math.log2(sample_rate_hz / _BIN_HZ)), 6), 15)
    count = min(max(2 * len(samples) // size - 1, 0), _FRAMES)
    starts = np.linspace(0, len(samples) - size, count).astype(np.intp)
    frames = samples[starts[:, None] + np.arange(size)] * np.hanning(size)
    power = fft.fftshift(np.abs(fft.fft(frames)) ** 2, axes=1)
    level = np.median(power) if count else 0.0
    return (power / level if level else power[:0]).astype(np.float32)


def steady_interferers(by_label: Sequence[Floats], sample_rate_hz: float, centre_hz: float) -> list[Interferer]:
    """Return the bands that stand above the noise under every label, given each label's `periodograms` at one tuning.

    It takes two labels to tell interference from the labelled emitter.
    """
    quiet = [np.quantile(each, _QUIET_SHARE, axis=0) for each in by_label if len(each) >= _FEWEST_FRAMES]
    if len(quiet) < 2:
        return []
    ratios = np.array([each / (np.median(each) + 1e-20) for each in quiet])
    levels, size = np.median(ratios, axis=0), ratios.shape[1]
    edges_hz = centre_hz + ((np.arange(size + 1) - 0.5) / size - 0.5) * sample_rate_hz
    return [
        Interferer(
            low_hz=edges_hz[low],
            high_hz=edges_hz[high],
            level_db=min(10 * math.log10(levels[low:high].mean()), _HIGHEST_DB),
        )
        for low, high in runs(ratios.min(axis=0) > _LEAST_RATIO)
    ]


def whitened(subband: Subband, centre_hz: float, interferers: Sequence[Interferer]) -> Subband:
    """Return the subband, whose middle is at `centre_hz`, with each interferer's band brought down to the noise.

    An interferer that covers most of the burst is left, as the filter would take as much from the one as the other.
    """
    box_hz, rate_hz, bands = subband.box_hz, subband.sample_rate_hz, []
    for each in interferers:
        low_hz, high_hz = each.low_hz - centre_hz, each.high_hz - centre_hz
        covered_hz = min(high_hz, box_hz / 2) - max(low_hz, -box_hz / 2)
        if low_hz < rate_hz / 2 and high_hz > -rate_hz / 2 and covered_hz < _MOST_COVERED * box_hz:
            bands.append((low_hz, high_hz, each.level_db))
    if not bands:
        return subband
    count = len(subband.samples)
    size = fft.next_fast_len(count + count // 4)  # room for the filter's ringing
    frequencies_hz, gains = fft.fftfreq(size, 1 / rate_hz), np.ones(size, np.float32)
    for low_hz, high_hz, level_db in bands:
        inside = (low_hz <= frequencies_hz) & (frequencies_hz <= high_hz)
        gains[inside] = np.minimum(gains[inside], 10 ** (-level_db / 20))
    return replace(subband, samples=fft.ifft(fft.fft(subband.samples, size) * gains)[:count])
