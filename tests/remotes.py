"""Recordings of simple remote controls at 250 kS/s, and a training run small enough for tests."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Annotation, Overrides, open_recording, write_sigmf
from rfwarden.scan.pipeline import scan_recording

RATE_HZ = 250e3
CENTER_HZ = 433.92e6
SLOT = 25_000  # samples; each packet has one to itself

TINY = """
[network]
widths = [8, 8, 8, 16]
depths = [1, 1, 1]

[aggregation]
momentum = 0

[training]
rounds = 2
examples = 192
"""


@dataclass(frozen=True)
class Remote:
    symbol: int
    """Samples a bit."""
    bits: int
    deviation_hz: float = 0
    """Zero for on-off keying, where a bit is a short or a long pulse."""

    @property
    def duration_s(self):
        return self.symbol * self.bits / RATE_HZ

    def packet(self, rng):
        address = np.random.default_rng(self.symbol).integers(2, size=self.bits - 8)
        bits = np.concatenate((address, rng.permutation(np.arange(8) % 2)))
        if self.deviation_hz:
            hertz = uniform_filter1d(np.repeat(2.0 * bits - 1, self.symbol), 3) * self.deviation_hz
            # Dips give the envelope a period of its own, so the features do not depend on where the box ends.
            level = np.where(np.arange(len(hertz)) // (10 * self.symbol) % 3 == 1, 0.35, 1.3)
            return uniform_filter1d(level, 9) * np.exp(2j * np.pi * np.cumsum(hertz) / RATE_HZ)
        on = np.arange(self.symbol) < np.where(bits, 2 / 3, 1 / 3)[:, None] * self.symbol
        return uniform_filter1d(on.ravel().astype(float), 5)


# Their lengths differ, so a test can tell whose burst it has without a model.
REMOTES = {
    "bell": Remote(symbol=150, bits=48),
    "gate": Remote(symbol=25, bits=160, deviation_hz=7e3),
    "tyre": Remote(symbol=12, bits=160, deviation_hz=40e3),
    "meter": Remote(symbol=210, bits=52),
    "alarm": Remote(symbol=72, bits=40),
}
KNOWN = ("bell", "gate", "tyre")


def on_air(packets, seed):
    """Noise with a packet in each slot, and the annotation of each. A packet is a name, or a name and a gain in dB."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    samples = rng.normal(size=(SLOT * (len(packets) + 1), 2)) @ [1, 1j] / np.sqrt(2)
    annotations = []
    for slot, entry in enumerate(packets):
        name, gain_db = (entry, 0) if isinstance(entry, str) else entry
        packet = REMOTES[name].packet(rng) * 10 ** ((rng.uniform(10, 14) + gain_db) / 20)
        start, offset_hz = slot * SLOT + int(rng.integers(10_000, 13_000)), rng.uniform(-30e3, 30e3)
        samples[start : start + len(packet)] += packet * np.exp(
            2j * np.pi * offset_hz / RATE_HZ * np.arange(len(packet))
        )
        half_hz = REMOTES[name].deviation_hz + 20e3
        annotations.append(Annotation(start, len(packet), offset_hz - half_hz, offset_hz + half_hz, name))
    return (samples / 1000).astype(np.complex64), annotations


def sweep():
    """Sixteen dwells on four tunings, each with its own noise level and DC offset, and packets on the third tuning.

    Return the samples, the first sample after each retune, and each dwell's tuning.
    """
    dwells = [on_air(["gate"], dwell)[0] for dwell in range(16)]
    for dwell, samples in enumerate(dwells):
        if dwell % 4 != 2:
            samples[:SLOT] = on_air([], -1 - dwell)[0]
        samples[:] = (samples + 0.01 * 1j**dwell) * 2 ** (dwell % 4)
    return np.concatenate(dwells), range(2 * SLOT, 32 * SLOT, 2 * SLOT), [430e6, 432e6, 434e6, 436e6] * 4


def record(stem, packets, annotated=False):
    """Write a SigMF pair, seeded by its packets and its name, and return the metadata's path."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    samples, annotations = on_air(packets, (packets, stem.name))
    return write_sigmf(stem, samples, RATE_HZ, CENTER_HZ, annotations if annotated else ())


def record_labels(folder, labels=KNOWN, recordings=2, prefix="take"):
    """Lay out folder/label/recording, with three packets in each recording."""
    for label in labels:
        for take in range(recordings):
            record(folder / label / f"{prefix}{take}", [label] * 3)
    return folder


def scanned(model, path):
    found = scan_recording(open_recording(path, Overrides()), Recogniser(model))
    return sorted(found, key=lambda each: each.burst.start_s)


def sender(burst):
    """The remote whose packets are about as long as this burst, if there is one."""
    return next((name for name, r in REMOTES.items() if abs(burst.duration_s / r.duration_s - 1) < 0.12), None)
