"""The scenes that the benchmarks of speed, detection and false alerts use, and their recordings."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context
from rfwarden.core.atomic import make_folder
from rfwarden.datasets.cache import source_digest
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.simulate.baseband import pooled_noise
from rfwarden.simulate.choices import draw_seed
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


@dataclass(frozen=True)
class Background:
    """A band without a drone, as it is heard at a number of sites for `duration_s` each."""

    sample_rate_hz: float
    centers_hz: tuple[float, float]
    labels: tuple[str, ...]
    sites: int
    duration_s: float

    def draw(self, site: int, duration_s: float) -> sim.Scene:
        """Return a site's scene: its own tuning, receiver and devices, which fade about 0 to 30 dB in band."""
        rng = np.random.default_rng([8, round(self.sample_rate_hz), round(self.centers_hz[0]), site])
        # The receiver's filter and phase noise would take longer to simulate than all the rest.
        receiver = replace(sim.draw_receiver(rng, self.sample_rate_hz), linewidth_hz=0, edge_loss_db=0, droop_db=0)
        center_hz = round(rng.uniform(*self.centers_hz), -5)
        scene = sim.busy_scene(
            draw_seed(rng),
            self.sample_rate_hz,
            center_hz,
            duration_s,
            self.labels,
            (0, 30),
            fading=True,
            receiver=receiver,
        )
        return replace(scene, noise=pooled_noise)


_AT_868 = (*("wireless-mbus",) * 3, "z-wave", "lora", "cc1101-telemetry")
_AT_915 = ("hopping-meter", "hopping-meter", "z-wave", "lora", "cc1101-telemetry")
_AT_2400 = ("wifi", "wifi", "bluetooth", "bluetooth", "zigbee")
BACKGROUNDS = {
    "868 MHz, 2.4 MS/s": Background(2.4e6, (868.3e6, 868.9e6), _AT_868, 53, 30),
    "915 MHz, 2.4 MS/s": Background(2.4e6, (903e6, 927e6), _AT_915, 53, 30),
    "915 MHz, 20 MS/s": Background(20e6, (912e6, 918e6), _AT_915, 6, 10),
    "LTE at 800 MHz, 2.4 MS/s": Background(2.4e6, (791e6, 862e6), ("lte",), 20, 3),
    "2.4 GHz, 10 MS/s": Background(10e6, (2407e6, 2475e6), _AT_2400, 16, 15),
    "2.4 GHz, 20 MS/s": Background(20e6, (2412e6, 2472e6), _AT_2400, 6, 10),
}
"""An hour in all. A second at 2.4 GHz takes some ten times as long to simulate and scan as one at 868 MHz."""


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
