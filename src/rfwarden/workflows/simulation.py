"""A simulated recording from a few named choices. Errors name the options of `rfwarden simulate`."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.errors import InputError
from rfwarden.recordings import GENERATOR, Overrides
from rfwarden.recordings.sigmf import SIGMF_DATA, SIGMF_META, read_document
from rfwarden.simulate.broadcasts import parse_broadcast
from rfwarden.simulate.choices import require_choice, require_positive
from rfwarden.simulate.export import RECORDER
from rfwarden.simulate.resample import USABLE_SHARE

# A small room, crossed at walking to driving speed.
_DELAYS_S, _DOPPLER_HZ = (0.0, 100e-9, 250e-9), 50.0
_FADING: dict[str, Callable[[np.random.Generator], sim.Channel]] = {
    "awgn": lambda _: sim.AWGN,
    "rayleigh": lambda _: sim.rayleigh(_DOPPLER_HZ, _DELAYS_S),
    "rician": lambda _: sim.rician(4, _DOPPLER_HZ, _DELAYS_S),
    "random": sim.draw_channel,
}
_JAMMERS = {"interference": sim.BurstInterference, "impulsive": sim.ImpulsiveJamming, "barrage": sim.BarrageJamming}
CHANNELS = (*_FADING, "drift", "dropouts", *_JAMMERS)
_RECEIVERS = ("ideal", "real")
_DRIFT_DB = 6.0
_SNR_LIMITS_DB = (-60, 100)
_MOST_STRANGERS = 100


@dataclass(frozen=True)
class SceneChoices:
    """What `rfwarden simulate` can be asked for. The SNR is drawn for each emitter, in its own band."""

    emitters: Sequence[str] = ()
    """Labels of `simulate.KINDS`. With none and no broadcast, the drone links and neighbours of the tuned band."""
    strangers: int = 0
    duration_s: float = 0.25
    sample_rate_hz: float = 20e6
    center_frequency_hz: float = 2437e6
    snr_db: tuple[float, float] = (10.0, 30.0)
    channels: Sequence[str] = ()
    """Names from `CHANNELS`: at most one fading model, and any of the others."""
    receiver: str = "ideal"
    datatype: str = "cf32"
    seed: int = 0
    broadcasts: Sequence[str] = ()
    """Each is a name of `simulate.BROADCASTS` and any fields of a `Flight`, as in `beacon-dsss,serial=1581F0123`."""

    def __post_init__(self) -> None:
        for label in self.emitters:
            require_choice("--emitter", label, sim.KINDS)
        for name in self.channels:
            require_choice("--channel", name, CHANNELS)
        if len(_FADING.keys() & self.channels) > 1:
            raise InputError("--channel", "names more than one kind of path", f"Use one of {', '.join(_FADING)}")
        require_choice("--receiver", self.receiver, _RECEIVERS)
        require_choice("--format", self.datatype.removesuffix("_le"), sim.DATATYPES)
        require_positive(**{"--duration": self.duration_s})
        Overrides(None, self.sample_rate_hz, self.center_frequency_hz)
        if not 0 <= self.strangers <= _MOST_STRANGERS:
            raise InputError("--strangers", f"is {self.strangers}", f"Give a count from 0 to {_MOST_STRANGERS}")
        check_snr_and_seed(self.snr_db, self.seed)


def check_snr_and_seed(snr_db: tuple[float, float], seed: int) -> None:
    """Refuse a range of SNRs or a seed that the simulator cannot take."""
    lowest, highest = _SNR_LIMITS_DB
    if not lowest <= snr_db[0] <= snr_db[1] <= highest:
        remedy = f"Give one value or LOW:HIGH, from {lowest} to {highest} dB"
        raise InputError("--snr", f"is {snr_db[0]:g} to {snr_db[1]:g} dB", remedy)
    if seed < 0:
        raise InputError("--seed", f"is {seed}", "Give a whole number, 0 or more")


def check_free_space(folder: Path, size_bytes: float, remedy: str) -> None:
    """Refuse a folder that cannot be written, or has less than `size_bytes` free."""
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):  # noqa: PTH112 (Path.is_dir may raise)
        raise InputError(folder, "is not a folder that can be written", "Create it, or choose another")
    if size_bytes > (free := shutil.disk_usage(folder).free):
        raise InputError(folder, f"has {free / 1e9:.3g} GB free, and this needs {size_bytes / 1e9:.3g} GB", remedy)


def build_scene(choices: SceneChoices) -> sim.Scene:
    """Return the scene of these choices. The channels and the receiver do not change which devices a seed draws.

    >>> scene = build_scene(SceneChoices(emitters=["wifi"], duration_s=0.05))
    >>> {burst.label for burst in scene.truth()}
    {'wifi'}
    """
    scene = sim.busy_scene(
        choices.seed,
        choices.sample_rate_hz,
        choices.center_frequency_hz,
        choices.duration_s,
        choices.emitters if choices.emitters or choices.broadcasts else None,
        choices.snr_db,
        choices.strangers,
    )
    channel_rng, receiver_rng, broadcast_rng = np.random.default_rng([choices.seed, 0, 2]).spawn(3)
    sources = (*scene.sources, *(_broadcast_source(text, choices, broadcast_rng) for text in choices.broadcasts))
    return replace(
        scene,
        sources=tuple(replace(source, channel=_channel(choices, channel_rng)) for source in sources),
        receiver=sim.draw_receiver(receiver_rng, scene.sample_rate_hz)
        if choices.receiver == "real"
        else scene.receiver,
        interference=tuple(jammer() for name, jammer in _JAMMERS.items() if name in choices.channels),
    )


def simulate_recording(choices: SceneChoices, stem: Path, overwrite: bool = False) -> tuple[Path, sim.Scene]:
    """Write annotated SigMF, and return its metadata's path. Without `overwrite`, only a simulation is replaced."""
    base = str(stem).removesuffix(SIGMF_META).removesuffix(SIGMF_DATA)
    metadata, data = Path(base + SIGMF_META), Path(base + SIGMF_DATA)
    if os.path.isdir(base or "."):  # noqa: PTH112
        raise InputError(stem, "is a folder", f"Give the recording a name, such as {stem / 'scene'}")
    if not overwrite and any(map(os.path.lexists, (metadata, data))) and not _is_simulation(metadata):
        cause = "exists, and is not an unedited simulation"
        raise InputError(next(filter(os.path.lexists, (data, metadata))), cause, "Give another name, or --overwrite")
    sample_bytes = 2 * np.dtype(sim.DATATYPES[choices.datatype.removesuffix("_le")]).itemsize
    check_free_space(data.parent, choices.duration_s * choices.sample_rate_hz * sample_bytes, "Shorten --duration")
    scene = build_scene(choices)
    return sim.write_scene(scene, stem, choices.datatype), scene


def _broadcast_source(text: str, choices: SceneChoices, rng: np.random.Generator) -> sim.Source:
    emitter = sim.broadcast(*parse_broadcast(text), rng, choices.center_frequency_hz)
    packet = next(emitter.packets())
    if abs(packet.frequency_hz - choices.center_frequency_hz) > USABLE_SHARE * choices.sample_rate_hz / 2:
        remedy = f"Tune to its nearest one, with --center {emitter.channels_hz[0] / 1e6:g}M"
        raise InputError("--broadcast", f"{emitter.label} has no channel in the band", remedy)
    return sim.Source(emitter, rng.uniform(*choices.snr_db))


def _channel(choices: SceneChoices, rng: np.random.Generator) -> sim.Channel:
    channel = _FADING[next((name for name in choices.channels if name in _FADING), "awgn")](rng)
    if "drift" in choices.channels:
        channel = replace(channel, drift_db=_DRIFT_DB, drift_period_s=choices.duration_s)
    return replace(channel, dropouts=sim.Dropouts()) if "dropouts" in choices.channels else channel


def _is_simulation(metadata: Path) -> bool:
    """Return whether the simulator wrote the recording, and only a scan has added annotations."""
    try:
        document = read_document(metadata)
        authors = {entry["core:generator"] for entry in document["annotations"]}
        return document["global"]["core:recorder"] == RECORDER and authors <= {RECORDER, GENERATOR}
    except (InputError, KeyError, TypeError):
        return False
