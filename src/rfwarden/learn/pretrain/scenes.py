"""Scene generators for pretraining. Each draws one short simulated recording, with its ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.arrays import Samples
from rfwarden.simulate.baseband import phasor, pooled_noise
from rfwarden.simulate.channel import BandNoise
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import Continuous, Waveform, draw_keyed_transmitter
from rfwarden.simulate.meters import METERS
from rfwarden.simulate.resample import FLAT_SHARE, ChunkReader
from rfwarden.simulate.scene import draw_offset_hz, draw_packet
from rfwarden.simulate.waveforms.fm import Fsk, Sweep
from rfwarden.simulate.waveforms.linear import Linear
from rfwarden.simulate.waveforms.ofdm import LteDownlink, Ofdm

# What SDRs are usually set to.
_RATES_HZ = (1e6, 2e6, 2.4e6, 4e6, 5e6, 8e6, 10e6, 11.52e6, 14e6, 15.36e6, 20e6, 20e6, 25e6, 30.72e6, 40e6, 50e6, 56e6)
_MOST_SAMPLES = 120_000
_LONGEST_PACKET_S = 0.06
_SLOW_RATES_HZ = (48e3, 250e3, 1e6, 1.92e6)
_CENTRE_HZ = 2437e6
_SUB_GHZ_SITE = 918e6, (2.4e6, 4e6, 10e6), ("lora", "hopping-meter")

# 3GPP TS 36.101: the resource blocks of each width of channel.
_LTE_CHANNELS_HZ = {6: 1.4e6, 15: 3e6, 25: 5e6, 50: 10e6, 75: 15e6, 100: 20e6}

# Real framing is part of what a modulation looks like on the air.
_STANDARDS = (
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "wifi", "ofdm"),
    ("ofdm", "dji-droneid", None),
    ("ofdm", "dji-ocusync", None),
    ("ofdm", "lte", "downlink"),
    ("fsk", "bluetooth", "le-1m"),
    ("fsk", "bluetooth", "br"),
    ("fsk", "zigbee", None),
    ("fsk", "wireless-mbus", None),
)
_UNMODULATED = (
    ("noise-source", None),
    ("narrowband-fm", None),
    ("chirp-radar", None),
    ("lora", None),
    ("drifting-carrier", None),
    ("generic-packet", "ook"),
)

# The least change of symbol rate that takes a link clear of all its own modes and unverified ranges.
_OTHER_RATE = {
    "frsky-accst": 1.6,
    "graupner-hott": 1.07,
    "flysky-afhds": 1.25,
    "spektrum-dsmx": 1.15,
    "futaba-sfhss": 1.1,
    "tbs-crossfire": 1.1,
}
_FIXED_LENGTH = ("frsky-accst", "graupner-hott", "futaba-fasst", "dji-lightbridge")
# A link is drawn by the root of its number of modes. Only details tell Bluetooth from the links that use its chips.
_LINKS = [label for label, kind in sim.LINKS.items() for _ in range(round(2 * len(kind.modes) ** 0.5))]
_LINKS += ["bluetooth"] * 3
_FAINT_DB = (-7, 8)


@dataclass(frozen=True)
class SceneSample:
    """One simulated recording, and the packets in it."""

    samples: Samples
    sample_rate_hz: float
    truth: Sequence[sim.Truth]


def link_scene(rng: np.random.Generator) -> SceneSample:
    """Draw a scene for the drone model: a link or unknown emitter, a stand-in window, or a busy or lasting scene."""
    draw, snr_db = rng.random(), rng.uniform(8, pick(rng, (20, 30, 55)))
    if draw < 0.025:
        return continuous_scene(rng)
    if draw < 0.032:
        return _busy_scene(rng)
    if draw < 0.17:
        label = pick(rng, list(sim.NOISY_DRONE_CLASSES))
        samples, truth = sim.noisy_drone_scene(label, rng.uniform(-20, pick(rng, (-5, 30))), rng)
        return SceneSample(samples, sim.NOISY_DRONE_RATE_HZ, truth)
    if draw < 0.24:  # never faint or cropped, as a lookalike could then be the link itself
        return packet_scene(link_lookalike(rng), rng, snr_db, crop_probability=0.0)
    if draw < 0.3:
        emitter = pick(rng, METERS).draw(rng)
    elif draw < 0.41:
        emitter = sim.STRANGERS[pick(rng, [*sim.STRANGERS, *("generic-packet",) * 7, "noise-source"])].draw(rng)
    else:
        kind = sim.LINKS[pick(rng, _LINKS)]
        emitter = kind.draw(
            rng, "le-1m" if kind.label == "bluetooth" and rng.random() < 0.45 else pick(rng, kind.modes)
        )
    return packet_scene(emitter, rng, rng.uniform(*_FAINT_DB) if rng.random() < 0.3 else snr_db)


def packet_scene(
    emitter: sim.Emitter, rng: np.random.Generator, snr_db: float, crop_probability: float = 0.12
) -> SceneSample:
    """Draw a receiver, and one of the emitter's packets in it. Most receivers are slow enough to hold it whole."""
    packet = next(emitter.packets())
    most_samples = pick(rng, (1,) * 9 + (3,)) * _MOST_SAMPLES
    least_hz = pick(rng, (1.15,) * 5 + (0.6,)) * packet.bandwidth_hz
    wide_enough = [rate for rate in (_SLOW_RATES_HZ[1], *_RATES_HZ) if rate > least_hz]
    short_enough = [rate for rate in wide_enough if rate * min(packet.duration_s, _LONGEST_PACKET_S) < most_samples]
    rate_hz = pick(rng, short_enough or wide_enough[:4] or _RATES_HZ[-1:])
    channel = sim.draw_channel(rng)
    return _single_burst_scene(emitter, rng, rate_hz, snr_db, channel, most_samples / rate_hz, crop_probability)


def _busy_scene(rng: np.random.Generator) -> SceneSample:
    """Draw four links of one band among its harmless traffic."""
    centre_hz, rates_hz, harmless = pick(
        rng, (*[(_CENTRE_HZ, (10e6, 20e6, 20e6, 40e6), ("wifi", "bluetooth"))] * 3, _SUB_GHZ_SITE)
    )
    links = [label for label, kind in sim.LINKS.items() if kind.is_drone and not kind.distance_hz(centre_hz)]
    labels, rate_hz = [*rng.choice(links, 4).tolist(), *harmless], pick(rng, rates_hz)
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.5 else sim.Receiver()
    seed, fading = int(rng.integers(1 << 32, 1 << 62)), rng.random() < 0.3
    scene = sim.busy_scene(seed, rate_hz, centre_hz, 6e5 / rate_hz, labels, (8, 32), fading=fading, receiver=receiver)
    return SceneSample(replace(scene, noise=pooled_noise).samples(), rate_hz, scene.truth())


def continuous_scene(rng: np.random.Generator) -> SceneSample:
    """Draw signals that last through a whole recording: video, LTE cells or unknown emitters, at times under a link."""
    draw = rng.random()
    if draw < 0.33:
        emitter = sim.LINKS["fpv-analog"].draw(rng)
        rate_hz, sources = _alone(emitter, rng, pick(rng, (1.15, 1.15, 0.9, 0.55)))
    elif draw < 0.7:
        rate_hz, sources = _lte_band(rng)
    else:
        rate_hz, sources = _alone(_continuous_stranger(rng), rng, pick(rng, (1.15, 1.15, 0.3)))
    if rate_hz >= 8e6 and rng.random() < 0.2:
        link = sim.LINKS[pick(rng, [label for label in sim.LINKS if label not in ("fpv-analog", "lte")])].draw(rng)
        link = sim.tuned(link, _CENTRE_HZ + draw_offset_hz(next(link.packets()), rng, FLAT_SHARE * rate_hz))
        sources.append(sim.Source(link, rng.uniform(12, 40)))
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.85 else sim.Receiver()
    duration_s = min(log_uniform(rng, 1.5e5, 1.1e6) / rate_hz, 1.0)
    scene = sim.Scene(rate_hz, _CENTRE_HZ, duration_s, tuple(sources), receiver, draw_seed(rng), noise=pooled_noise)
    return SceneSample(scene.samples(), rate_hz, scene.truth())


def _alone(emitter: sim.Emitter, rng: np.random.Generator, least_widths: float) -> tuple[float, list[sim.Source]]:
    """Draw a sample rate of at least so many of the emitter's widths, and put the emitter in that band."""
    packet = next(emitter.packets())
    least_hz = least_widths * packet.bandwidth_hz
    rates_hz = [rate for rate in (*_SLOW_RATES_HZ, *_RATES_HZ) if least_hz < rate < 200 * least_hz]
    rate_hz = pick(rng, rates_hz or _SLOW_RATES_HZ[:1])
    offset_hz = pick(rng, (0, 1, 1)) * draw_offset_hz(packet, rng, FLAT_SHARE * rate_hz)
    offset_hz += pick(rng, (0, rng.uniform(-0.15, 0.15))) * packet.bandwidth_hz
    snr_db = rng.uniform(-2, pick(rng, (15, 30, 45)))
    return rate_hz, [sim.Source(sim.tuned(emitter, _CENTRE_HZ + offset_hz), snr_db, sim.draw_channel(rng))]


def _lte_band(rng: np.random.Generator) -> tuple[float, list[sim.Source]]:
    """Draw a sample rate, and up to three adjacent LTE channels, which may reach beyond it. Cells share a channel."""
    blocks = [pick(rng, (6, 15, 25, 25, 50, 50, 50, 75, 100, 100)) for _ in range(pick(rng, (1, 1, 2, 3)))]
    widths_hz = np.array([_LTE_CHANNELS_HZ[each] for each in blocks])
    centres_hz = np.cumsum(widths_hz) - widths_hz / 2
    rate_hz = pick(rng, (1.92e6, 7.68e6, 19.2e6, *_RATES_HZ[1:]))
    tuning_hz = pick(rng, (pick(rng, centres_hz.tolist()), rng.uniform(0, widths_hz.sum())))
    sources = []
    for count, centre_hz in zip(blocks, centres_hz - tuning_hz + _CENTRE_HZ, strict=True):
        snr_db = rng.uniform(0, pick(rng, (15, 35)))
        for weaker_db in (0, *rng.uniform(0, 12, pick(rng, (0, 0, 1, 2)))):
            busy = rng.random(40) < pick(rng, (0.1, 0.4, 1))
            loads = busy * pick(rng, (np.ones(40), rng.random(40)))
            load, cell = pick(rng, (0, rng.uniform(0.03, 0.3), rng.uniform(0.3, 1), 1)), int(rng.integers(504))
            waveform = LteDownlink(count, load, cell, pick(rng, (1, 2)), tuple(loads), int(rng.integers(1, 4)))
            emitter = Continuous(
                "lte", "downlink" if load > 0.3 else "downlink-idle", waveform, centre_hz, draw_seed(rng)
            )
            # The echoes of 3GPP's urban channel models come up to 5 us late.
            channel = sim.draw_channel(rng)
            stretch = log_uniform(rng, 1, 6)
            channel = replace(channel, delays_s=tuple(stretch * delay_s for delay_s in channel.delays_s))
            sources.append(sim.Source(emitter, snr_db - weaker_db, channel))
    return rate_hz, sources


def _continuous_stranger(rng: np.random.Generator) -> sim.Emitter:
    draw = rng.random()
    if draw < 0.3:
        modulation = pick(rng, list(sim.MODULATIONS.values()))
        symbol_rate_hz = log_uniform(rng, pick(rng, (2e4, 1e6)), 5e6 if modulation.label == "fsk" else 2e7)
        return modulation.draw(rng, symbol_rate_hz=symbol_rate_hz, continuous=True)
    if draw < 0.7:
        kinds = ("dvb-t", None), ("noise-source", "continuous"), ("narrowband-fm", None), ("chirp-radar", "fmcw")
        label, mode = pick(rng, (*kinds, *kinds, ("drifting-carrier", None)))
        return sim.STRANGERS[label].draw(rng, mode)
    waveforms: tuple[Waveform, ...] = (
        Linear(3.84e6, pick(rng, (4, 16, 64)), "root-raised-cosine", 0.22),  # UMTS
        Fsk(270.833e3, 0.5, 0.3),  # a GSM beacon
        Fsk(pick(rng, (2400, 4800)), rng.uniform(0.27, 0.3), 0.5, levels=4),  # DMR, NXDN and P25
        Ofdm(1e3, 2048, 1537, 504),  # DAB
        Ofdm(30e3, 1024, 12 * pick(rng, (24, 38, 51)) + 1, 72, 64),  # 5G NR
        Sweep(log_uniform(rng, 1e5, 3e7) * pick(rng, (1, -1)), log_uniform(rng, 1e-5, 2e-2)),  # jammers and sounders
    )
    return Continuous("continuous", "", pick(rng, waveforms), _CENTRE_HZ, draw_seed(rng))


def modulation_scene(rng: np.random.Generator) -> SceneSample:
    """Draw a scene for the modulation model: a modulated signal or, now and then, one of none of its classes."""
    if rng.random() < 0.1:
        return close_range_scene(rng)
    draw = rng.random()
    if draw < 0.25:
        label, rate_hz = pick(rng, ("bpsk", "qpsk", "qpsk", "qam", "qam", "ofdm")), sim.FDL_RATE_HZ
        snr_db = rng.uniform(-11, pick(rng, (0, 21)))
        samples = sim.fdl_window(label, snr_db, rng, fading=rng.random() < 0.6)
        truth = sim.Truth(0, len(samples) / rate_hz, 0, rate_hz / 6, snr_db + 8, label, label)
        return SceneSample(samples, rate_hz, [truth])
    channel = sim.draw_channel(rng) if rng.random() < 0.6 else sim.AWGN
    if draw < 0.33:
        label, kind, mode = pick(rng, _STANDARDS)
        emitter = sim.KINDS[kind].draw(rng, mode)
    elif draw < 0.39:
        label, emitter = "8-psk", _eight_psk(rng)
    elif draw < 0.45:
        kind, mode = pick(rng, _UNMODULATED)
        label, emitter = kind, sim.KINDS[kind].draw(rng, mode)
    elif draw < 0.53:
        label, emitter = "noise-source", _flat_noise(rng)
    elif draw < 0.55:
        label, emitter = "fsk", _emitter_of(rng, _land_mobile(rng), 6e-3)
    else:
        label = pick(rng, (*sim.MODULATIONS, "fsk"))
        emitter = sim.MODULATIONS[label].draw(rng, symbol_rate_hz=log_uniform(rng, 1e5, 3e6))
    width_hz = next(emitter.packets()).bandwidth_hz
    rate_hz = width_hz * log_uniform(rng, 1.25, 8)
    snr_db = rng.uniform(6 * (label == "8-psk"), 12) if rng.random() < 0.4 else rng.uniform(12, 45)
    sample = _single_burst_scene(emitter, rng, rate_hz, snr_db, channel, log_uniform(rng, 800, 7000) / width_hz)
    samples = _drifted(sample.samples, rng, width_hz / rate_hz) if rng.random() < 0.3 else sample.samples
    return SceneSample(samples, rate_hz, [replace(sample.truth[0], label=label)])


def close_range_scene(rng: np.random.Generator) -> SceneSample:
    """Draw a signal far above the noise, with what shows there: repeated frames, and a keyed carrier's leakage."""
    label = pick(rng, ("bpsk", "bpsk", "qpsk", "qam", "fsk", "fsk", "fsk", "ook", "ook"))
    waveform: Waveform
    if label == "ook":
        keyed = next(sim.STRANGERS["generic-packet"].draw(rng, "ook").packets()).waveform
        waveform = _Leaking(keyed, 10 ** -rng.uniform(1, 2.5), rng.normal(0, 0.15) * keyed.bandwidth_hz)
    else:
        modulation = sim.MODULATIONS[label]
        waveform = modulation.build(rng, pick(rng, modulation.modes), 1e6, True)
        if label == "fsk" and rng.random() < 0.4:
            waveform = _land_mobile(rng)
        if rng.random() < 0.6:
            waveform = _Idling(waveform, round(int(log_uniform(rng, 60, 600)) * waveform.rate_hz / 1e6))
    length_s = log_uniform(rng, 800, 9000) / waveform.bandwidth_hz
    rate_hz, emitter = waveform.bandwidth_hz * log_uniform(rng, 1.25, 6), _emitter_of(rng, waveform, length_s)
    channel = sim.draw_channel(rng) if rng.random() < 0.3 else sim.AWGN
    sample = _single_burst_scene(emitter, rng, rate_hz, rng.uniform(20, 75), channel, length_s)
    samples = _drifted(sample.samples, rng, waveform.bandwidth_hz / rate_hz) if rng.random() < 0.4 else sample.samples
    return SceneSample(samples, rate_hz, [replace(sample.truth[0], label=label)])


def _land_mobile(rng: np.random.Generator) -> Waveform:
    """Draw the narrow four-level FSK of DMR, NXDN and P25."""
    return Fsk(1e6, rng.uniform(0.2, 0.3), pick(rng, (0.5, 1.0)), levels=4)


@dataclass(frozen=True)
class _Altered:
    inner: Waveform

    @property
    def rate_hz(self) -> float:
        return self.inner.rate_hz

    @property
    def bandwidth_hz(self) -> float:
        return self.inner.bandwidth_hz


@dataclass(frozen=True)
class _Idling(_Altered):
    """A waveform that sends the same one or two frames again and again, as an idle channel does."""

    frame_samples: int

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        size = self.frame_samples * pick(rng, (1, 2))
        frames = ChunkReader(self.inner.chunks(rng, 2 * size + 1)).read(size, 2 * size + 1)
        # FSK carries on from the phase at which it stopped.
        turn = np.exp(1j * np.angle(frames[-1] * frames[0].conj())) if isinstance(self.inner, Fsk) else 1
        yield np.outer(turn ** np.arange(count // size + 1), frames[:-1]).ravel().astype(np.complex64)


@dataclass(frozen=True)
class _Leaking(_Altered):
    """On-off keying whose oscillator runs on between the pulses, faintly and pulled to another frequency."""

    leakage: float
    pulling_hz: float

    def chunks(self, rng: np.random.Generator, count: int) -> Iterator[Samples]:
        keyed = np.abs(ChunkReader(self.inner.chunks(rng, count)).read(0, count))
        keyed /= keyed.max()
        yield ((keyed + self.leakage) * phasor(np.cumsum(1 - keyed) * self.pulling_hz / self.rate_hz)).astype(
            np.complex64
        )


def _single_burst_scene(
    emitter: sim.Emitter,
    rng: np.random.Generator,
    rate_hz: float,
    snr_db: float,
    channel: sim.Channel,
    longest_s: float,
    crop_probability: float = 0.2,
) -> SceneSample:
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.85 else sim.Receiver()
    offset_hz = 0.0 if rng.random() < 0.15 else None  # people tune to what they want, and so onto the DC spike
    samples, truth = sim.single_burst(emitter, rng, rate_hz, snr_db, channel, receiver, longest_s, offset_hz=offset_hz)
    if rng.random() < crop_probability:  # the recording begins or ends within the burst
        count = max(int(len(samples) * rng.uniform(0.35, 0.9)), min(len(samples), 1024))
        first = int(rng.integers(len(samples) - count + 1))
        start_s, end_s = max(truth.start_s - first / rate_hz, 0), min(truth.end_s - first / rate_hz, count / rate_hz)
        samples, truth = samples[first : first + count], replace(truth, start_s=start_s, duration_s=end_s - start_s)
    return SceneSample(samples, rate_hz, [truth])


def _drifted(samples: Samples, rng: np.random.Generator, width: float) -> Samples:
    """Add a Doppler ramp and phase noise, as slow links show. Both scale with `width`, in cycles per sample."""
    ramp = rng.normal(0, 0.01) * width * np.linspace(-1, 1, len(samples))
    walk = rng.standard_normal(len(samples)) * np.sqrt(width * log_uniform(rng, 1e-6, 1e-3) / (2 * np.pi))
    return (samples * np.exp(2j * np.pi * np.cumsum(ramp + walk))).astype(np.complex64)


@dataclass(frozen=True)
class _Repeating:
    packet: sim.Packet
    label: str = "lookalike"

    def packets(self) -> Iterator[sim.Packet]:
        return repeat(self.packet)


def link_lookalike(rng: np.random.Generator) -> sim.Emitter:
    """Draw a hard negative: an unknown emitter that only just misses being a link.

    Without these, a model names whatever is roughly as wide as a link.
    """
    draw = rng.random()
    if draw < 0.25:
        label = pick(rng, list(_OTHER_RATE))
        mode = pick(rng, ("fcc", "eu")) if label == "frsky-accst" else None
        packet = draw_packet(sim.LINKS[label].draw(rng, mode), rng)
        assert isinstance(packet.waveform, Fsk)
        factor = (_OTHER_RATE[label] * log_uniform(rng, 1, 1.4)) ** pick(rng, (1, -1))
        index = packet.waveform.index * pick(rng, (1, 1 / factor))
        waveform = replace(packet.waveform, symbol_rate_hz=packet.waveform.symbol_rate_hz * factor, index=index)
        return _Repeating(replace(packet, waveform=waveform, duration_s=packet.duration_s * log_uniform(rng, 0.3, 1.7)))
    if draw < 0.5:
        packet = draw_packet(sim.LINKS[pick(rng, _FIXED_LENGTH)].draw(rng), rng)
        factor = pick(rng, (rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.4), rng.uniform(2.3, 4)))
        return _Repeating(replace(packet, duration_s=packet.duration_s * factor))
    if draw < 0.68:  # sub-GHz meters and sensors
        rate_hz = pick(rng, (log_uniform(rng, 5e3, 58e3), rng.uniform(30e3, 58e3)))
        index = min(2 * rng.uniform(20e3, 110e3) / rate_hz, 12)
        fsk = Fsk(rate_hz, index, pick(rng, (None, 0.5)), preamble=(1, -1) * 12, whitened=rng.random() < 0.5)
        return _emitter_of(rng, fsk, log_uniform(rng, 2e-3, 15e-3))
    if draw < 0.8:  # GSM, and the 250 kb/s radios of toys and keyboards
        gsm = Fsk(270.833e3, 0.5, 0.3), 547e-6
        toy = Fsk(250e3, rng.uniform(0.62, 1.4), 0.5), rng.uniform(3e-4, 1.4e-3)
        return _emitter_of(rng, *pick(rng, (gsm, toy)))
    if draw < 0.9:  # the resource units of 802.11ax
        ofdm = Ofdm(78_125, 256, pick(rng, (27, 53, 107)), pick(rng, (16, 32, 64)), 64)
        return _emitter_of(rng, ofdm, log_uniform(rng, 1e-4, 4e-3))
    # LTE's numerology, which DJI shares, in bursts of other lengths.
    carriers = pick(rng, (73, 145, 301, 601, 1201))
    size = 1 << carriers.bit_length()
    duration_s = rng.uniform(1.5e-3, 5e-3) if carriers < 600 and rng.random() < 0.5 else rng.uniform(7e-5, 3.6e-4)
    return _emitter_of(rng, Ofdm(15e3, size, carriers, 9 * size // 128, 16), duration_s)


def _eight_psk(rng: np.random.Generator) -> sim.Emitter:
    """Draw 8-PSK, the modulation model's hard negative: it is nearest to QPSK, and none of the classes."""
    waveform = Linear(1e6, 8, "root-raised-cosine", round(rng.uniform(0.2, 0.8), 1), 0)
    return _emitter_of(rng, waveform, log_uniform(rng, 3e-4, 6e-3))


def _flat_noise(rng: np.random.Generator) -> sim.Emitter:
    """Draw noise with the flat, steep spectrum of OFDM, so that only a cyclic prefix or pilots tell the two apart."""
    return _emitter_of(rng, BandNoise(1e6, pick(rng, (16, 32, 64, 256))), log_uniform(rng, 3e-4, 7e-3))


def _emitter_of(rng: np.random.Generator, waveform: Waveform, duration_s: float) -> sim.Emitter:
    return _Repeating(sim.Packet(0.0, duration_s, 2.44e9, "", waveform, draw_seed(rng), draw_keyed_transmitter(rng)))
