"""The detector's false alarms in noise, and its probability of detection for faint bursts. The data is simulated."""

from itertools import chain, product

import numpy as np

from rfwarden.bench.definition import Context, Result
from rfwarden.dsp.bursts import Burst
from rfwarden.scan.pipeline import Stream
from rfwarden.simulate.baseband import band_noise, gaussian_noise, tilted

_RATES_HZ = (250e3, 2.4e6, 56e6)
_BLOCK = 1 << 20


def false_alarms(context: Context) -> Result:
    """Count bursts in long and in 1 ms recordings of noise, flat and sloped by 6 dB, with a DC spike 6 dB over it."""
    rng = np.random.default_rng(1)
    cases = list(product(_RATES_HZ, (0, 6)))
    blocks, shorts = context.size(1, 160), context.size(2, 1000)
    long_bursts = short_bursts = short_samples = 0
    for done, (rate_hz, slope_db) in enumerate(cases):
        noise = (tilted(gaussian_noise(rng, _BLOCK), slope_db) + 2 for _ in range(blocks))
        long_bursts += sum(map(len, Stream(noise, rate_hz).segments()))
        for _ in range(shorts):
            short = tilted(gaussian_noise(rng, round(rate_hz / 1000)), slope_db) + 2
            short_bursts += sum(map(len, Stream([short], rate_hz).segments()))
            short_samples += len(short)
        context.progress("Noise", done + 1, len(cases))
    return {
        "streams": {"samples": len(cases) * blocks * _BLOCK, "bursts": long_bursts},
        "millisecond_recordings": {"samples": short_samples, "bursts": short_bursts},
    }


def sensitivity(context: Context) -> Result:
    """Measure the share found of bursts at -3 dB in band with a time-bandwidth product of 1,000, by rate and width."""
    rng = np.random.default_rng(2)
    cases = list(product(_RATES_HZ, (0.002, 0.004, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)))
    trials = context.size(1, 50)
    found: Result = {}
    for done, (rate_hz, width) in enumerate(cases):
        length, hits = round(1000 / width), 0
        for _ in range(trials):
            samples = gaussian_noise(rng, max(5 * length, 100_000))
            start, offset = int(rng.integers(len(samples) - length)), rng.uniform(-0.48, 0.48) * (1 - width)
            samples[start : start + length] += band_noise(rng, length, width, offset) * (width * 10**-0.3) ** 0.5
            truth = Burst(start / rate_hz, length / rate_hz, offset * rate_hz, width * rate_hz, -3)
            segments = chain.from_iterable(Stream([samples], rate_hz).segments())
            hits += any(each.burst.iou(truth) > 0.1 for each in segments)
        found.setdefault(f"{rate_hz:.0f}", {})[str(width)] = hits / trials
        context.progress("Faint bursts", done + 1, len(cases))
    return {"trials_each": trials, "found": found}
