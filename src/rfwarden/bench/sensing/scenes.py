"""The scenes of the 2.4 GHz band that the benchmarks of speed and detection share, and their recordings."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context
from rfwarden.bench.runs import source_digest
from rfwarden.core.atomic import make_folder
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.simulate.emitter import crystal_error

RATE_HZ = 56e6
_SNR_DB = (12, 28)
_LABELS = {
    "quiet": [],
    "typical": ["frsky-accst", "spektrum-dsmx", "bluetooth"],
    "crowded": ["fpv-analog", "wifi", "bluetooth", "dji-ocusync", "expresslrs", "frsky-accst"],
}
SCENES = (*_LABELS, "dense")

_CHANNELS_HZ = (2412e6, 2437e6, 2462e6)
_BLUETOOTH_MODES = ("br", "edr", "edr", "le-1m", "le-2m")
# A channel's devices. Even ones are access points, and each has the next as its station. One sends 802.11b, seldom.
_MODES = ("ofdm", "ofdm", "ofdm", "ofdm", "dsss", "ofdm")
_SHARES_OF_FRAMES = (0.3, 0.2, 0.2, 0.15, 0.03, 0.12)
_DIFS_S, _SLOT_S, _CONTENTION_SLOTS = 28e-6, 9e-6, 16  # IEEE 802.11g
_MEAN_IDLE_S = 250e-6  # tuned, so that 5,000 packets a second are in view


def named_scene(name: str, duration_s: float, seed: int = 1, sample_rate_hz: float = RATE_HZ) -> sim.Scene:
    """Return one of `SCENES`. Each emitter has 12 to 28 dB in its own band.

    `dense` has 18 Wi-Fi devices on channels 1, 6 and 11, five Bluetooth links and a hopping drone controller.

    >>> labels = [each.label for each in named_scene("dense", 1.0).truth()]
    >>> round(labels.count("wifi") + labels.count("bluetooth"), -3)
    5000
    """
    if name in _LABELS:
        return sim.busy_scene(seed, sample_rate_hz, 2440e6, duration_s, _LABELS[name], _SNR_DB)
    rng = np.random.default_rng([seed, 2])
    emitters = [each for hertz in _CHANNELS_HZ for each in _share_channel(hertz, duration_s, rng.spawn(1)[0])]
    emitters += [sim.LINKS["bluetooth"].build(rng, "bluetooth", mode) for mode in _BLUETOOTH_MODES]
    emitters.append(sim.LINKS["frsky-accst"].draw(rng))
    sources = tuple(sim.Source(each, rng.uniform(*_SNR_DB)) for each in emitters)
    return sim.Scene(sample_rate_hz, _CHANNELS_HZ[1], duration_s, sources, seed=seed)


@dataclass(frozen=True)
class _Scheduled:
    sent: list[sim.Packet]
    label: str = "wifi"

    def packets(self) -> Iterator[sim.Packet]:
        return iter(self.sent)


def _share_channel(frequency_hz: float, duration_s: float, rng: np.random.Generator) -> list[sim.Emitter]:
    """Return Wi-Fi devices that take turns as in CSMA/CA. The simulator's acknowledgements come from the peer."""
    networks = [pairwise(sim.LINKS["wifi"].build(rng, "wifi", mode).packets()) for mode in _MODES]
    carriers_hz = [frequency_hz * crystal_error(rng) for _ in _MODES]
    devices, time_s = [_Scheduled([]) for _ in _MODES], 0.0
    while time_s < duration_s:
        time_s += rng.exponential(_MEAN_IDLE_S) + _DIFS_S + _SLOT_S * int(rng.integers(_CONTENTION_SLOTS))
        sender = int(rng.choice(len(_MODES), p=_SHARES_OF_FRAMES))
        for device, (packet, following) in zip((sender, sender ^ 1), networks[sender], strict=False):
            devices[device].sent.append(replace(packet, start_s=time_s, frequency_hz=carriers_hz[device]))
            time_s, gap_s = time_s + packet.duration_s, following.start_s - packet.end_s
            if gap_s > _DIFS_S:
                break
            time_s += gap_s
    return list(devices)


def recorded(context: Context, scene: sim.Scene, datatype: str = "ci16") -> Recording:
    """Return the scene as a recording. It is kept in `scenes/`, beside the results, as simulating it takes longest."""
    facts = (
        source_digest("simulate/**/*.py"),
        scene.seed,
        scene.sample_rate_hz,
        scene.duration_s,
        datatype,
        scene.truth(),
    )
    name = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    path = make_folder(context.out.parent / "scenes", "--out") / f"{name}.sigmf-meta"
    return open_recording(path if path.exists() else sim.write_scene(scene, path, datatype), Overrides())
