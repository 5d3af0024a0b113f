"""Plain signals for the detector's tests. Frequencies are in cycles per sample."""

import numpy as np

from rfwarden.scan.pipeline import Stream
from rfwarden.simulate.baseband import band_noise, gaussian_noise


def noise(count, seed=0):
    return gaussian_noise(np.random.default_rng(seed), count)


def add_burst(samples, start, count, offset, width, snr_db, seed=1):
    burst = band_noise(np.random.default_rng(seed), count, width, offset)
    samples[start : start + count] += burst * (width * 10 ** (snr_db / 10)) ** 0.5
    return samples


def carrier(envelope, offset):
    return (envelope * np.exp(2j * np.pi * offset * np.arange(len(envelope)))).astype(np.complex64)


def pulse_train(pulse, gaps, seed=2, count=40):
    """An envelope of equal pulses, each followed by one of the gaps."""
    chosen = np.random.default_rng(seed).choice(gaps, count)
    return np.concatenate([np.r_[np.ones(pulse), np.zeros(gap)] for gap in chosen])[: -chosen[-1]]


def segments(samples, rate_hz, block=None):
    blocks = [samples] if block is None else [samples[i : i + block] for i in range(0, len(samples), block)]
    return [segment for caught in Stream(blocks, rate_hz).segments() for segment in caught]


def bursts(samples, rate_hz, block=None):
    return [segment.burst for segment in segments(samples, rate_hz, block)]
