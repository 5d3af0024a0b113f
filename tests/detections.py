"""Detections made without samples."""

from dataclasses import replace
from functools import cache
from itertools import takewhile

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.labels import Kind
from rfwarden.dsp.bursts import Burst
from rfwarden.learn.pretrain.profiles import link_profiles
from rfwarden.model.recogniser import KnownClass, Verdict
from rfwarden.scan.detection import Detection, Reception

CENTER_HZ = 2440e6
UNSTATED = ("meter",)
KINDS = {None: None, "wifi": Kind.HARMLESS, "bluetooth": Kind.HARMLESS} | dict.fromkeys(UNSTATED, Kind.UNSTATED)


def heard(start_s, label=None, offset_hz=0.0, duration_s=1e-3, bandwidth_hz=3e5, snr_db=20.0, partial=False):
    burst = Burst(float(start_s), float(duration_s), float(offset_hz), float(bandwidth_hz), snr_db)
    verdict = Verdict(label, label or "wifi", 0.5 if label else 3.0, 0)
    return Detection(burst, verdict, CENTER_HZ + burst.offset_hz, KINDS.get(label, Kind.DRONE), None, partial)


def link(label, period_s, until_s, from_s=0.0, channels_hz=(0.0,), **facts):
    starts_s = np.arange(from_s, until_s, period_s)
    return [heard(each, label, channels_hz[hop % len(channels_hz)], **facts) for hop, each in enumerate(starts_s)]


def pieces(label, until_s, from_s=0.0, piece_s=0.05, bandwidth_hz=6e6, **facts):
    """A continuous signal."""
    each = link(label, piece_s, until_s - 1e-9, from_s, duration_s=piece_s, bandwidth_hz=bandwidth_hz, **facts)
    return [replace(piece, continuous=True) for piece in each]


def picture(until_s, period_s=1.001 / 60):
    """What the detector leaves of the bright parts of analogue video: peaks in each field, and scattered flicker."""
    rng = np.random.default_rng(0)
    peaks = link(None, period_s, until_s, 6e-3, (2.9e6,), duration_s=1.2e-3, bandwidth_hz=1.5e5, partial=True)
    sizes = 10 ** rng.uniform((-4, 5), (-3, 6), (round(200 * until_s), 2))
    flicker = [heard(rng.uniform(0, until_s), None, rng.uniform(-4e6, 4e6), *size, 12.0, True) for size in sizes]
    return in_order(peaks, flicker)


def bluetooth(seconds, mistaken_for=None, share=0.0, seed=0):
    """A quarter of a busy link's slots, of which `share` get the wrong verdict."""
    rng = np.random.default_rng(seed)
    slots = np.flatnonzero(rng.random(round(seconds / 1.25e-3)) < 0.25)
    labels = (mistaken_for if rng.random() < share else "bluetooth" for _ in slots)
    return [
        heard(slot * 1.25e-3, label, rng.integers(-9, 10) * 1e6, 3.7e-4, 1e6)
        for slot, label in zip(slots, labels, strict=True)
    ]


@cache
def link_classes():
    kinds = {label: Kind.DRONE if kind.is_drone else Kind.HARMLESS for label, kind in sim.LINKS.items()}
    return {label: KnownClass(kinds[label], profile) for label, profile in link_profiles(sim.LINKS).items()}


def received(packets, label, until_s, centre_hz, rate_hz=20e6, snr_db=15.0, lost=0.1, evidence=None, seed=0):
    """What a receiver makes of a schedule, under the bundled profiles. `label` may be a function of a generator."""
    rng, classes, found = np.random.default_rng(seed), link_classes(), []
    reception = Reception(centre_hz - 0.46 * rate_hz, centre_hz + 0.46 * rate_hz, 0.0)
    for packet in takewhile(lambda each: each.start_s < until_s, packets):
        if abs(packet.frequency_hz - centre_hz) + packet.bandwidth_hz / 2 > 0.46 * rate_hz or rng.random() < lost:
            continue
        start, length, centre, width = rng.normal(0, (0.01, 0.02, 0.015, 0.05)) * (1 if snr_db > 3 else 3)
        burst = Burst(
            packet.start_s + start * packet.duration_s,
            packet.duration_s * (1 + length),
            packet.frequency_hz - centre_hz + centre * packet.bandwidth_hz,
            packet.bandwidth_hz * (1 + width),
            snr_db,
        )
        name = label(rng) if callable(label) else label
        verdict = Verdict(name, name or "wifi", 0.5 if name else 2.0, 0, evidence or {})
        kind, frequency_hz = classes[name].kind if name else None, centre_hz + burst.offset_hz
        found.append(Detection(burst, verdict, frequency_hz, kind, np.zeros(4), reception=reception, classes=classes))
    return found


def without_centre(detections):
    def offsets(reception):
        half_hz = (reception.high_hz - reception.low_hz) / 2
        return Reception(-half_hz, half_hz, reception.since_s)

    return [replace(each, frequency_hz=None, reception=offsets(each.reception)) for each in detections]


def in_order(*series):
    return sorted((each for own in series for each in own), key=lambda each: each.burst.start_s)


def settled(detections, tracker):
    """The rows that a scan would give."""
    return [row for row, _ in tracker.settle((each, None) for each in detections)]
