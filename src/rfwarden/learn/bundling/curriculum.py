"""The simulated recordings that the bundled models learn from. Each function draws one, with its truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.arrays import Samples
from rfwarden.learn.bundling.lookalikes import eight_psk, link_lookalike
from rfwarden.simulate.choices import log_uniform, pick

# What SDRs are usually set to.
_RATES_HZ = (1e6, 2e6, 2.4e6, 4e6, 5e6, 8e6, 10e6, 11.52e6, 14e6, 15.36e6, 20e6, 20e6, 25e6, 30.72e6, 40e6, 50e6, 56e6)
_MOST_SAMPLES = 120_000


@dataclass(frozen=True)
class Lesson:
    samples: Samples
    sample_rate_hz: float
    truth: Sequence[sim.Truth]


def link_lesson(rng: np.random.Generator) -> Lesson:
    """A link or a stranger alone, a stand-in window, or a busy scene."""
    links = list(sim.LINKS)
    draw = rng.random()
    if draw < 0.01:
        labels = [*rng.choice(links, 4).tolist(), "wifi", "bluetooth"]
        rate_hz = pick(rng, (10e6, 20e6, 20e6, 40e6))
        receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.5 else sim.Receiver()
        seed, fading = int(rng.integers(1 << 32, 1 << 62)), rng.random() < 0.3
        scene = sim.busy_scene(seed, rate_hz, 2437e6, 6e5 / rate_hz, labels, (8, 32), fading=fading, receiver=receiver)
        return Lesson(scene.samples(), rate_hz, list(scene.truth()))
    if draw < 0.3:
        label = pick(rng, list(sim.NOISY_DRONE_CLASSES))
        samples, truth = sim.noisy_drone_scene(label, rng.uniform(-20, pick(rng, (-5, 30))), rng)
        return Lesson(samples, sim.NOISY_DRONE_RATE_HZ, truth)
    snr_db = rng.uniform(10, pick(rng, (30, 55)))
    if draw < 0.38:  # in noise they would be the links themselves
        emitter, snr_db = link_lookalike(rng), snr_db - 3
    elif draw < 0.53:
        nearest = (*("generic-packet",) * 5, *("lte-uplink", "lte-downlink", "noise-source") * 2)
        emitter = sim.STRANGERS[pick(rng, [*sim.STRANGERS, *nearest])].draw(rng)
        snr_db = pick(rng, (snr_db, rng.uniform(-4, 10)))
    else:
        label = pick(rng, [*links, "wifi", "bluetooth", "bluetooth", "expresslrs", "dji-ocusync", "fpv-analog"])
        # Only the details tell the commonest Bluetooth from the links that use the same chips.
        emitter = sim.LINKS[label].draw(rng, "le-1m" if label == "bluetooth" and rng.random() < 0.6 else None)
        snr_db = rng.uniform(-4, 10) if rng.random() < 0.22 else snr_db
    packet = next(emitter.packets())
    wide_enough = [rate for rate in _RATES_HZ if rate > pick(rng, (1.15, 1.15, 1.15, 0.6)) * packet.bandwidth_hz]
    short_enough = [rate for rate in wide_enough if rate * min(packet.duration_s, 11e-3) < _MOST_SAMPLES]
    rate_hz = pick(rng, short_enough or wide_enough[:2] or _RATES_HZ[-1:])
    return _alone(
        emitter, rng, rate_hz, snr_db, sim.draw_channel(rng), _MOST_SAMPLES / rate_hz, 0.0 if draw < 0.38 else 0.2
    )


def modulation_lesson(rng: np.random.Generator) -> Lesson:
    """A modulated signal or, now and then, something that has none of the modulations."""
    draw = rng.random()
    if draw < 0.25:
        label, rate_hz = pick(rng, ("bpsk", "qpsk", "qpsk", "qam", "qam", "ofdm")), sim.FDL_RATE_HZ
        snr_db = rng.uniform(-11, pick(rng, (0, 21)))
        samples = sim.fdl_window(label, snr_db, rng, fading=rng.random() < 0.6)
        return Lesson(
            samples, rate_hz, [sim.Truth(0, len(samples) / rate_hz, 0, rate_hz / 6, snr_db + 8, label, label)]
        )
    channel = sim.draw_channel(rng) if rng.random() < 0.6 else sim.AWGN
    if draw < 0.33:
        label, kind, mode = pick(rng, _STANDARDS)
        emitter = sim.KINDS[kind].draw(rng, mode)
    elif draw < 0.39:
        label, emitter = "8-psk", eight_psk(rng)
    elif draw < 0.47:
        kind, mode = pick(rng, _UNMODULATED)
        label, emitter = kind, sim.STRANGERS[kind].draw(rng, mode)
    else:
        label = pick(rng, (*sim.MODULATIONS, "fsk"))
        emitter = sim.MODULATIONS[label].draw(rng, symbol_rate_hz=log_uniform(rng, 1e5, 3e6))
    width_hz = next(emitter.packets()).bandwidth_hz
    rate_hz = width_hz * log_uniform(rng, 1.25, 8)
    snr_db = rng.uniform(6 * (label == "8-psk"), 12) if rng.random() < 0.4 else rng.uniform(12, 45)
    lesson = _alone(emitter, rng, rate_hz, snr_db, channel, log_uniform(rng, 800, 7000) / width_hz)
    samples = _drifted(lesson.samples, rng, width_hz / rate_hz) if rng.random() < 0.3 else lesson.samples
    return Lesson(samples, rate_hz, [replace(lesson.truth[0], label=label)])


# Real framing is part of what a modulation looks like on the air.
_STANDARDS = (
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "dji-droneid", None),
    ("ofdm", "dji-ocusync", None),
    ("ofdm", "lte-downlink", "loaded"),
    ("fsk", "bluetooth", "le-1m"),
    ("fsk", "bluetooth", "br"),
    ("fsk", "zigbee", None),
)
_UNMODULATED = (
    ("noise-source", None),
    ("noise-source", None),
    ("narrowband-fm", None),
    ("chirp-radar", None),
    ("lora", None),
    ("drifting-carrier", None),
    ("generic-packet", "ook"),
)


def _alone(
    emitter: sim.Emitter,
    rng: np.random.Generator,
    rate_hz: float,
    snr_db: float,
    channel: sim.Channel,
    longest_s: float,
    cropped: float = 0.2,
) -> Lesson:
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.85 else sim.Receiver()
    offset_hz = 0.0 if rng.random() < 0.15 else None  # people tune to what they want, and so onto the DC spike
    samples, truth = sim.single_burst(emitter, rng, rate_hz, snr_db, channel, receiver, longest_s, offset_hz=offset_hz)
    if rng.random() < cropped:  # the recording begins or ends within the burst
        count = max(int(len(samples) * rng.uniform(0.35, 0.9)), min(len(samples), 1024))
        first = int(rng.integers(len(samples) - count + 1))
        start_s, end_s = max(truth.start_s - first / rate_hz, 0), min(truth.end_s - first / rate_hz, count / rate_hz)
        samples, truth = samples[first : first + count], replace(truth, start_s=start_s, duration_s=end_s - start_s)
    return Lesson(samples, rate_hz, [truth])


def _drifted(samples: Samples, rng: np.random.Generator, width: float) -> Samples:
    """A Doppler ramp and phase noise, in proportion to the signal's width. Slow links show both."""
    ramp = rng.normal(0, 0.01) * width * np.linspace(-1, 1, len(samples))
    walk = rng.standard_normal(len(samples)) * np.sqrt(width * log_uniform(rng, 1e-6, 1e-3) / (2 * np.pi))
    return (samples * np.exp(2j * np.pi * np.cumsum(ramp + walk))).astype(np.complex64)
