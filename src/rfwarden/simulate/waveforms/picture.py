"""What a drone's camera might see."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.simulate.power import gaussian_noise, unit_power

ROWS, COLUMNS = 48, 384
"""A row stands for several video lines. A column is about one cycle of the luminance bandwidth."""

# Luminance and U + jV of the standard 75% bars, white to black.
_BAR_LUMA = np.array([0.75, 0.66, 0.53, 0.44, 0.31, 0.22, 0.09, 0.0])
_BAR_CHROMA = np.array([0, -0.33 + 0.08j, 0.11 - 0.46j, -0.22 - 0.39j, 0.22 + 0.39j, -0.11 + 0.46j, 0.33 - 0.08j, 0])


@dataclass(frozen=True, eq=False)
class Picture:
    luma: Floats
    """(ROWS, COLUMNS), from 0 for black to 1 for white."""
    chroma: Samples
    """U + jV, in the same units."""


def draw_picture(rng: np.random.Generator) -> Picture:
    """A landscape, a room, a nearly blank view or colour bars, often under an on-screen display."""
    style = rng.choice(["landscape", "room", "blank", "bars"], p=[0.35, 0.35, 0.25, 0.05])
    shade, tint = _texture(rng, rng.uniform(0.9, 1.6)), _texture(rng, 2.0)
    contrast = rng.uniform(0, 0.06) if style == "blank" else rng.uniform(0.08, 0.35)
    luma = rng.uniform(0 if style == "blank" else 0.2, 0.7) + contrast * shade.real
    chroma = rng.uniform(0, 0.1) * (tint * min(1, 5 * contrast) + gaussian_noise(rng, 1))
    if style == "landscape":
        horizon = rng.uniform(0.1, 0.7) * ROWS + rng.normal(0, 0.03) * (np.arange(COLUMNS) - COLUMNS / 2)
        luma = np.where(np.arange(ROWS)[:, None] < horizon, rng.uniform(0.6, 1.0) + 0.04 * shade.imag, 0.7 * luma)
    elif style == "room":
        for top, left, height, width in (rng.random((8, 4)) * [ROWS, COLUMNS, ROWS / 2, COLUMNS / 3]).astype(int):
            luma[top : top + height, left : left + width] += rng.normal(0, 0.25)
    elif style == "bars":
        luma, chroma = (np.tile(np.repeat(bars, COLUMNS // 8), (ROWS, 1)) for bars in (_BAR_LUMA, _BAR_CHROMA))
    if rng.random() < 0.5:
        for row, left, width in rng.integers([1, 0, 10], [ROWS - 2, COLUMNS - 120, 60], (rng.integers(2, 9), 3)):
            luma[row : row + 2, left : left + 2 * width] = np.repeat(rng.random((2, width)) < 0.4, 2, axis=1)
    return Picture(np.clip(luma, 0, 1).astype(np.float32), chroma.astype(np.complex64))


def _texture(rng: np.random.Generator, slope: float) -> Samples:
    """Two independent fields, as real and imaginary parts, whose amplitude spectrum falls as natural images' do."""
    across = 64 if slope >= 2 else COLUMNS
    radius = np.hypot(fft.fftfreq(ROWS, 1 / ROWS)[:, None], fft.fftfreq(across, 1 / across)).astype(np.float32)
    radius[0, 0] = np.inf
    field = fft.ifft2(gaussian_noise(rng, ROWS * across).reshape(ROWS, across) * radius**-slope)
    return np.repeat(unit_power(field.ravel()).reshape(ROWS, across), COLUMNS // across, axis=1)
