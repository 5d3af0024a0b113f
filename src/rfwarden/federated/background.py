"""Public background for trained models: simulated emitters of protocols that are drawn at random.

A linear discriminant tells each class from them. It needs only the class statistics that were pooled anyway, so it
takes no round and no privacy budget, and works for a class that the bundled network itself calls background.
"""

from functools import cache

import numpy as np

from rfwarden.core.arrays import Floats
from rfwarden.dsp.bursts import Context
from rfwarden.dsp.features.augment import augment
from rfwarden.dsp.features.downconversion import BASEBAND_SAMPLES, Subband, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.dsp.features.keying import Keying, transmit
from rfwarden.model.gallery import Gallery
from rfwarden.model.mahalanobis import class_statistics
from rfwarden.model.model import ModelSpec
from rfwarden.simulate import MODULATIONS
from rfwarden.simulate.choices import log_uniform, pick
from rfwarden.simulate.resample import ChunkReader

_BURSTS = 600
_PACKETS, _COPIES = 150, 4
_REMOTE_SHARE = 0.7  # as protocols differ most among remotes and sensors


def with_background(gallery: Gallery, spec: ModelSpec) -> Gallery:
    """Return the gallery with odds of background. A model of whole windows has no features, and gets none."""
    if not isinstance(spec.front_end, BurstFrontEnd):
        return gallery
    return gallery.against_background(_background_features(spec.front_end))


@cache
def _background_features(front_end: BurstFrontEnd) -> Floats:
    """Return the measured features (bursts, size) of the background. They are the same in every run."""
    rng = np.random.default_rng(0)
    bursts = (_remote(rng) if rng.random() < _REMOTE_SHARE else _packet(rng) for _ in range(_BURSTS))
    return np.stack([front_end.features(to_baseband(augment(burst, rng))) for burst in bursts])


@cache
def packet_covariance(front_end: BurstFrontEnd) -> Floats:
    """Return the covariance (size, size) of the measured features of one packet that is heard in different ways."""
    rng = np.random.default_rng(0)
    packets = (_packet(rng) for _ in range(_PACKETS))
    heard = [front_end.features(to_baseband(augment(packet, rng))) for packet in packets for _ in range(_COPIES)]
    return class_statistics(np.stack(heard), np.arange(len(heard)) // _COPIES, _PACKETS)[1] * _COPIES / (_COPIES - 1)


def _remote(rng: np.random.Generator) -> Subband:
    """Draw a burst in one of the line codes of remotes and sensors: pulse position or width, Manchester, or FSK."""
    code = pick(rng, ("position", "position", "width", "width", "manchester", "manchester", "fsk"))
    bits = rng.random(round(log_uniform(rng, 20, 130))) < rng.uniform(0.3, 0.6)
    lengths, unit_s = np.where(bits, rng.uniform(1.5, 3.2), 1), log_uniform(rng, 150e-6, 1e-3)
    marks: Floats
    spaces: Floats
    if code == "position":
        marks, spaces = np.ones(len(bits)), lengths * log_uniform(rng, 1, 5)
    elif code == "width":
        marks, spaces = lengths, pick(rng, (1 + lengths.max() - lengths, np.full(len(bits), log_uniform(rng, 1, 3))))
    elif code == "manchester":
        marks, spaces, unit_s = 1.0 + bits, 1.0 + rng.permutation(bits), log_uniform(rng, 30e-6, 800e-6)
    else:
        marks, spaces = np.minimum(rng.geometric(0.55, (2, len(bits))), pick(rng, (2, 8)))
        unit_s, shift_hz = log_uniform(rng, 25e-6, 500e-6), log_uniform(rng, 20e3, 130e3)
        return transmit(Keying(marks * unit_s, spaces * unit_s, shift_hz), Context(), rng)
    spaces[-1] = spaces.max() * rng.uniform(1.8, 4)
    repeats = pick(rng, (1, 1, 2, 3, 5, 8))
    return transmit(Keying(np.tile(marks, repeats) * unit_s, np.tile(spaces, repeats) * unit_s), Context(), rng)


def _packet(rng: np.random.Generator) -> Subband:
    """Draw a packet of a plain modulation, at any symbol rate."""
    modulation, symbol_rate_hz = pick(rng, (*MODULATIONS.values(), MODULATIONS["fsk"])), log_uniform(rng, 10e3, 20e6)
    waveform = modulation.build(rng, pick(rng, modulation.modes), symbol_rate_hz, False)
    duration_s = log_uniform(rng, 150, 10_000) / symbol_rate_hz
    count = min(round(duration_s * waveform.rate_hz), BASEBAND_SAMPLES)
    samples = ChunkReader(waveform.chunks(rng, count)).read(0, count)
    noise_power = 1e-5 * float(np.mean(np.abs(samples) ** 2))
    return Subband(samples, waveform.rate_hz, noise_power, waveform.bandwidth_hz, duration_s, Context())
