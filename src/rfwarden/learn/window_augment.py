"""Augmentation of log-power windows, and outlier exposure (Hendrycks et al. 2019).

A window is flipped, shifted in frequency, and often buried in more noise, as nearly all errors are at a low SNR. Where
power P in unit noise is scaled by g, and noise N of unit mean brings the floor back to one, the sum is about

    g P + (1 - g) + (N - 1) sqrt((1 - g) (1 - g + 2 g P))

The root gives the cross term its variance. Some windows also gain a simulated emitter of a random modulation and rate,
and are labelled as outliers. The network thus learns where its classes end, among the sensor's own interference.
"""

from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats, Integers, Samples
from rfwarden.dsp.features.front_end import WINDOW_SAMPLES
from rfwarden.dsp.features.log_power import BINS, log_power_images, power_over_noise, window_power
from rfwarden.simulate import MODULATIONS
from rfwarden.simulate.baseband import gaussian_noise
from rfwarden.simulate.choices import log_uniform, pick

OUTLIER_SHARE = 0.15  # tuned, like the next four
_ALONE_SHARE = 0.6
_BURIED_SHARE = 0.55
_BURIED_PEAK_DB = 1, 18  # the strongest bin's mean, over the noise
_OUTLIER_PEAK_DB = -8, 45  # the faintest leave an empty window, which is of no known emitter either
_OUTLIERS, _NOISES = 2000, 128
_NOMINAL_RATE_HZ = 10e6  # only ratios to it matter
_SYMBOL_RATES_HZ = 15e3, 2e6
_PARTIAL_SHARE, _LEAST_DUTY = 0.7, 0.25


def augmented(images: Floats, labels: Integers, outlier: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Return new images (n, CHANNELS, BINS, COLUMNS) and their labels (n,), of which some become `outlier`."""
    power, is_outlier = power_over_noise(images), rng.random(len(labels)) < OUTLIER_SHARE
    for window, gains_outlier in zip(power, is_outlier, strict=True):
        if gains_outlier and rng.random() < _ALONE_SHARE:  # or the network would only learn to count emitters
            window[:] = buried(window, 0, rng)
        elif rng.random() < _BURIED_SHARE:
            window[:] = buried(window, min(10 ** (rng.uniform(*_BURIED_PEAK_DB) / 10) / _peak(window), 1), rng)
        if gains_outlier:
            window += _moved(rng.choice(_outliers()), rng) * 10 ** (rng.uniform(*_OUTLIER_PEAK_DB) / 10)
        window[:] = _moved(window, rng)
    return log_power_images(power), np.where(is_outlier, outlier, labels)


def buried(power: Floats, gain: float, rng: np.random.Generator) -> Floats:
    """Return the power (COLUMNS, BINS) of a window in unit noise, with its signals' power times `gain`."""
    deviation = np.sqrt((1 - gain) * (1 - gain + 2 * gain * power))
    return np.maximum(gain * power + 1 - gain + (_moved(rng.choice(_noises()), rng) - 1) * deviation, 0)


def _peak(power: Floats) -> float:
    return float(power.mean(axis=0).max()) + 1e-30


def _moved(power: Floats, rng: np.random.Generator) -> Floats:
    in_time, in_frequency = 1 - 2 * rng.integers(2, size=2)
    return np.roll(power[::in_time, ::in_frequency], rng.integers(BINS), axis=1)


@cache
def _noises() -> Floats:
    return window_power(gaussian_noise(np.random.default_rng(0), _NOISES * WINDOW_SAMPLES).reshape(_NOISES, -1))


@cache
def _outliers() -> Floats:
    """Return the powers (_OUTLIERS, COLUMNS, BINS) of emitters without noise, each with a peak of one."""
    rng = np.random.default_rng(0)
    powers = (window_power(_outlier(rng)) for _ in range(_OUTLIERS))
    return np.stack([power / _peak(power) for power in powers])


def _outlier(rng: np.random.Generator) -> Samples:
    """Draw a window of one emitter, which may start within it. Most small transmitters use FSK."""
    modulation = pick(rng, (*MODULATIONS.values(), *[MODULATIONS["fsk"]] * 3))
    emitter = modulation.draw(rng, symbol_rate_hz=log_uniform(rng, *_SYMBOL_RATES_HZ), continuous=True)
    duty = rng.uniform(_LEAST_DUTY, 1) if rng.random() < _PARTIAL_SHARE else 1
    packet = next(emitter.packets()).cut(duty * WINDOW_SAMPLES / _NOMINAL_RATE_HZ)
    samples = packet.samples(_NOMINAL_RATE_HZ, rng.uniform(0, _NOMINAL_RATE_HZ / BINS))
    return np.pad(samples, (WINDOW_SAMPLES - len(samples), 0))
