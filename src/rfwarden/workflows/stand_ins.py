"""Writing the simulator's stand-ins for two papers' data sets as DIR/label/recording."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.recordings import write_sigmf
from rfwarden.recordings.storage import explain_os_errors
from rfwarden.simulate.choices import require_choice
from rfwarden.simulate.windows import WINDOW
from rfwarden.workflows.simulation import check_free_space, check_snr_and_seed


@dataclass(frozen=True)
class StandIn:
    """A simulated data set. `window` makes one window's samples from a label, an SNR in dB and a generator."""

    labels: tuple[str, ...]
    sample_rate_hz: float
    snr_db: tuple[float, float]
    step_db: float
    window: Callable[[str, float, np.random.Generator], Samples]


STAND_INS = {
    "noisy-drone": StandIn(
        tuple(sim.NOISY_DRONE_CLASSES), sim.NOISY_DRONE_RATE_HZ, (-20, 30), 2, sim.noisy_drone_window
    ),
    "fdl": StandIn(sim.FDL_CLASSES, sim.FDL_RATE_HZ, (-10, 20), 5, sim.fdl_window),
    "fdl-fading": StandIn(sim.FDL_CLASSES, sim.FDL_RATE_HZ, (-10, 20), 5, partial(sim.fdl_window, fading=True)),
}


def write_stand_in(
    name: str,
    folder: Path,
    count: int | None = None,
    snr_db: tuple[float, float] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> int:
    """Write `count` windows of each class, spread evenly over the set's SNRs, and return how many there are in all.

    The default is one at each SNR. The folder must be new or empty, so that two sets never mix.
    """
    require_choice("--stand-in", name, STAND_INS)
    chosen = STAND_INS[name]
    low_db, high_db = snr_db or chosen.snr_db
    check_snr_and_seed((low_db, high_db), seed)
    levels_db = np.arange(low_db, high_db + 1e-6, chosen.step_db).tolist()
    count = len(levels_db) if count is None else count
    if count < 1:
        raise InputError("--count", f"is {count}", "Give a count of 1 or more")
    total = count * len(chosen.labels)
    with explain_os_errors(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(folder, "exists and is not an empty folder", "Give a new folder, or empty it")
        check_free_space(folder if folder.exists() else folder.parent, total * WINDOW * 8, "Lower --count")
        for label in chosen.labels:
            (folder / label).mkdir(parents=True)
    for number, label in enumerate(chosen.labels):
        for index in range(count):
            level_db = levels_db[(2 * index + 1) * len(levels_db) // (2 * count)]
            samples = chosen.window(label, level_db, np.random.default_rng([seed, number, index]))
            write_sigmf(folder / label / f"{index:05}_snr{level_db:+g}dB", samples, chosen.sample_rate_hz)
            progress("Simulating", number * count + index + 1, total)
    return total
