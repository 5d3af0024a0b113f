"""The share of Remote ID packets that a scan decodes, by transport and SNR. The data is simulated."""

from dataclasses import replace
from itertools import product

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.scan.decoding import DECODERS
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.simulate.baseband import pooled_noise
from rfwarden.simulate.flight import Recorded, Sender

# The broadcast, the sample rate, the tuning, and the time from one packet to the next.
_CASES = {
    "Bluetooth legacy": ("bluetooth-legacy", 4e6, 2426.5e6, 8e-3),
    "Bluetooth extended, LE 1M": ("bluetooth-extended", 4e6, 2440.5e6, 12e-3),
    "Bluetooth long range, S=2": ("bluetooth-s2", 4e6, 2440.5e6, 20e-3),
    "Bluetooth long range, S=8": ("bluetooth-s8", 4e6, 2440.5e6, 50e-3),
    "Beacon, 1 Mb/s": ("beacon-dsss", 20e6, 2437e6, 8e-3),
    "NAN, 1 Mb/s": ("nan-dsss", 20e6, 2437e6, 8e-3),
    "Beacon, 6 Mb/s, 5.8 GHz": ("beacon-ofdm", 20e6, 5825e6, 3e-3),
    "NAN, 6 Mb/s": ("nan-ofdm", 20e6, 2437e6, 3e-3),
}
_SNRS_DB = (15, 12, 10, 8, 6, 4, 2, 0, -2, -4)
_CRYSTAL_ERROR = 40e-6
_ECHO_S, _ECHO_GAIN = 250e-9, 0.5


def remote_id(context: Context) -> Result:
    """Measure the share of packets whose serial number a scan gives, and count the identities that nobody sent."""
    recogniser, count = bundled_recogniser(), context.size(2, 100)
    cases = list(product(_CASES, _SNRS_DB[: context.size(1, len(_SNRS_DB))]))
    decoded: Result = {name: {} for name in _CASES}
    wrong = 0
    for done, (name, snr_db) in enumerate(cases):
        context.progress("Packets", done, len(cases))
        serials = [f"SIMU7{number:07}" for number in range(count)]
        scene = impaired_scene(*_CASES[name], serials, snr_db, seed=done)
        stream = Stream(scene.blocks(), scene.sample_rate_hz, tunings=[scene.center_frequency_hz])
        read = [each.identity.serial for each in scan_stream(stream, recogniser, DECODERS) if each.identity]
        decoded[name][str(snr_db)] = len(set(read) & set(serials)) / count
        wrong += sum(each not in serials for each in read)
    return {"packets_each": count, "decoded": decoded, "wrong_identities": wrong}


def impaired_scene(
    name: str, sample_rate_hz: float, center_hz: float, period_s: float, serials: list[str], snr_db: float, seed: int
) -> sim.Scene:
    """Return one packet from each of several drones in turn. Each has a crystal 40 ppm off, and an echo."""
    rng, sources = np.random.default_rng(seed), []
    for number, serial in enumerate(serials):
        drone = sim.broadcast(name, sim.Flight(serial), rng, center_hz, (len(serials) + 1) * period_s)
        first_s, crystal = (number + rng.uniform(0.25, 0.75)) * period_s, 1 + _CRYSTAL_ERROR * (-1) ** number
        sender = _with_echo(drone.sender, _ECHO_GAIN * np.exp(2j * np.pi * rng.random()))
        sources.append(sim.Source(replace(drone, sender=sender, first_s=first_s, crystal=crystal), snr_db))
    duration_s = (len(serials) + 0.25) * period_s
    return sim.Scene(sample_rate_hz, center_hz, duration_s, tuple(sources), seed=seed, noise=pooled_noise)


def _with_echo(sender: Sender, gain: complex) -> Sender:
    def send(number: int, time_s: float, channel_hz: float) -> tuple[Recorded, float]:
        direct, _ = sender(number, time_s, channel_hz)
        assert isinstance(direct, Recorded)
        delay = round(_ECHO_S * direct.rate_hz)
        both = np.pad(direct.samples, (0, delay)) + gain * np.pad(direct.samples, (delay, 0))
        heard = replace(direct, samples=both.astype(np.complex64))
        return heard, heard.duration_s

    return send
