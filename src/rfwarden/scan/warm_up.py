"""Warming up: a live sensor loads or compiles its kernels before the radio starts, so that it loses no samples."""

import numpy as np

from rfwarden.dsp.bursts import Burst, BurstSegment, Notch
from rfwarden.dsp.detector import Detector
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.decoding import DECODERS
from rfwarden.scan.inference import bundled_quick_look, extract_features


def warm_up(recogniser: Recogniser) -> None:
    """Load or compile every kernel of a scan, by running it on a made-up scene. A first run takes a minute."""
    rate_hz, rng = 4e6, np.random.default_rng(0)
    samples = rng.standard_normal(1 << 19, np.float32).view(np.complex64)
    # Frequency-shift keying: first sample, length, centre, deviation and samples in a bit. The last never stops.
    for first, count, centre_hz, deviation_hz, bit in (
        (20_000, 2_000, 0.0, 250e3, 4),
        (60_000, 40_000, -1e6, 2e3, 1_000),
        (0, len(samples), 1.2e6, 100e3, 16),
    ):
        hertz = centre_hz + deviation_hz * rng.choice((-1, 1), count // bit).repeat(bit)
        samples[first : first + count] += 10 * np.exp(2j * np.pi * np.cumsum(hertz) / rate_hz)
    detector = Detector(rate_hz)
    segments = detector.feed(samples) + detector.finish()
    # Down-conversion has its own kernels for a narrow box, a wide one, and one with a carrier in it.
    noise = rng.standard_normal(1 << 14, np.float32).view(np.complex64)
    toned = noise + np.complex64(1.5)
    for width_hz, heard, notches in (
        (2e4, noise, ()),
        (rate_hz, noise, ()),
        (rate_hz, toned, (Notch(0.0, 4e4, 50.0),)),
    ):
        box = Burst(0.0, len(heard) / rate_hz, 0.0, width_hz, 10.0)
        segments.append(BurstSegment(box, heard, rate_hz, 0.1, notches))
    recogniser.joint_verdicts(extract_features(segments, recogniser).member_features)
    bundled_quick_look().settle(segments)
    for decoder in DECODERS:
        decoder.warm_up()
