"""One burst in noise, as a training example."""

import itertools
import math

import numpy as np

from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.simulate.channel import AWGN, Channel, Path
from rfwarden.simulate.choices import require_finite, require_positive
from rfwarden.simulate.emitter import Emitter, Packet
from rfwarden.simulate.power import unit_power
from rfwarden.simulate.receiver import IDEAL, Receiver
from rfwarden.simulate.resample import FLAT_SHARE
from rfwarden.simulate.scene import Layer, Truth, heard_band, interference_layers, mix

# Enough to reach every slot of a period, and a frame's acknowledgement.
_PACKETS_TO_CHOOSE_FROM = 6


def draw_packet(emitter: Emitter, rng: np.random.Generator) -> Packet:
    """One of the emitter's first few packets."""
    return list(itertools.islice(emitter.packets(), int(rng.integers(_PACKETS_TO_CHOOSE_FROM)) + 1))[-1]


def draw_offset_hz(packet: Packet, rng: np.random.Generator, span_hz: float) -> float:
    """An offset at which the packet fits in a band of `span_hz`; zero if none does."""
    return rng.uniform(-0.5, 0.5) * max(span_hz - packet.bandwidth_hz, 0)


def single_burst(
    emitter: Emitter,
    rng: np.random.Generator,
    sample_rate_hz: float,
    snr_db: float,
    channel: Channel = AWGN,
    receiver: Receiver = IDEAL,
    longest_s: float = 12e-3,
    *,
    offset_hz: float | None = None,
    margin_s: float | None = None,
) -> tuple[Samples, Truth]:
    """One packet, or its first `longest_s`, in unit-power noise. `snr_db` holds in band, after the channel.

    By default the packet lies at a random offset in the flat part of the band, and the noise before and after it
    each lasts 5 to 20% as long, plus 256 samples.
    """
    require_positive(sample_rate_hz=sample_rate_hz, longest_s=longest_s)
    require_finite(snr_db=snr_db, offset_hz=offset_hz or 0, margin_s=margin_s or 0)
    packet = draw_packet(emitter, rng).cut(longest_s)
    if offset_hz is None:
        offset_hz = draw_offset_hz(packet, rng, min(FLAT_SHARE, receiver.passband_share) * sample_rate_hz)
    offset_hz += receiver.frequency_offset_hz
    low_hz, high_hz = heard_band(offset_hz / receiver.clock_ratio, packet.bandwidth_hz, sample_rate_hz)
    if high_hz <= low_hz:
        raise InputError("offset_hz", "puts the burst outside the band", "Lower it, or the receiver's frequency offset")

    sent = packet.chunks(sample_rate_hz * receiver.clock_ratio, offset_hz)
    signal = unit_power(np.concatenate(list(Path(channel, rng, sample_rate_hz).carry(sent))))
    if margin_s is None:
        before, after = (256 + round(len(signal) * rng.uniform(0.05, 0.2)) for _ in range(2))
    else:
        before = after = max(round(margin_s * sample_rate_hz), 0)
    count = before + len(signal) + after
    amplitude = math.sqrt(10 ** (snr_db / 10) * (high_hz - low_hz) / sample_rate_hz)
    layers = interference_layers(channel.interference, count, sample_rate_hz, rng)
    layers.append(Layer(before, len(signal), amplitude, [signal]))
    samples = np.concatenate(list(receiver.digitize(mix(layers, count, rng), count, sample_rate_hz, rng)))
    box = before / sample_rate_hz, len(signal) / sample_rate_hz, (low_hz + high_hz) / 2, high_hz - low_hz
    return samples, Truth(*box, snr_db, emitter.label, packet.mode, round((high_hz - low_hz) / packet.bandwidth_hz, 6))
