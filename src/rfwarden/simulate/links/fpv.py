"""Analogue first-person-view video."""

import numpy as np

from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import Emitter, EmitterKind
from rfwarden.simulate.schedules import Continuous, crystal_error
from rfwarden.simulate.waveforms.picture import draw_picture
from rfwarden.simulate.waveforms.video import NTSC, PAL, FmVideo

# The lowest channel and the spacing, in MHz, of bands A, B, F and Raceband. Each has eight channels.
_BANDS = ((5725, 20), (5733, 19), (5740, 20), (5658, 37))


def _fpv(rng: np.random.Generator, label: str, mode: str) -> Emitter:
    # No standard fixes the deviation, its sense, the emphasis or the sound level, so all are drawn widely.
    waveform = FmVideo(
        NTSC if mode == "ntsc" else PAL,
        draw_picture(rng),
        deviation_hz=log_uniform(rng, 3e6, 9e6) * pick(rng, (1, -1)),
        color=rng.random() < 0.85,
        emphasis=pick(rng, (0.0, rng.uniform(0, 1.5))),
        grain=log_uniform(rng, 0.002, 0.04),
        audio_dbc=pick(rng, (None, rng.uniform(-35, -25))),
    )
    first_mhz, spacing_mhz = pick(rng, _BANDS)
    frequency_hz = (first_mhz + spacing_mhz * int(rng.integers(8))) * 1e6 * crystal_error(rng)
    return Continuous(label, mode, waveform, frequency_hz, draw_seed(rng))


KINDS = (EmitterKind("fpv-analog", ("ntsc", "pal"), _fpv, is_drone=True),)
