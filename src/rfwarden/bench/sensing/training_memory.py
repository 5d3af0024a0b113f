"""Peak memory of training, as the data set grows."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.experiment import Result, Setting
from rfwarden.recordings import write_sigmf

_LABELS = ("dji-lightbridge", "futaba-fasst", "frsky-accst")
_SNR_DB = 20
_SETTINGS = "[training]\nrounds = 1\nlocal_steps = {steps}\nexamples = {examples}"
_EXAMPLES_EACH = 4  # so that examples grow with the recordings, as they do in a large set


def train_memory(setting: Setting) -> Result:
    """The command's peak resident memory, mapped pages included. Each run trains alike, and closes on all examples."""
    rng, fewest = np.random.default_rng(8), setting.size(3, 150)
    result: Result = {}
    for done, (name, count) in enumerate((("small", fewest), ("ten_times_as_large", 10 * fewest))):
        with tempfile.TemporaryDirectory(dir=setting.out) as scratch:
            data, home, config = (Path(scratch, each) for each in ("data", "home", "settings.toml"))
            for index in range(count):
                folder = data / _LABELS[index % len(_LABELS)]
                folder.mkdir(parents=True, exist_ok=True)
                samples = sim.noisy_drone_window(folder.name, _SNR_DB, rng).astype(np.complex64)
                write_sigmf(folder / str(index), samples, sim.NOISY_DRONE_RATE_HZ)
            config.write_text(_SETTINGS.format(steps=setting.size(1, 40), examples=_EXAMPLES_EACH * count))
            peak_mb = _peak_mb(data, "--out", Path(scratch, "m.rfw"), "--home", home, "--config", config)
            cache_mb = round(sum(path.stat().st_size for path in home.glob("cache/*/*")) / 1e6, 1)
            result[name] = {"recordings": count, "examples_on_disk_mb": cache_mb, "peak_mb": peak_mb}
        setting.progress("Runs", done + 1, 2)
    return result


def _peak_mb(*arguments: str | Path) -> int:
    command = [sys.executable, "-m", "rfwarden", "train", "--device", "cpu", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as training:
        _, status, usage = os.wait4(training.pid, 0)
    if status:
        raise ChildProcessError(f"training ended with wait status {status}")
    return usage.ru_maxrss // 1000
