"""Whether a scan's memory is flat, and its time linear, in a recording's length. Run it on a quiet machine."""
# MERGED bench.sensing.memory: What a scan or a live sensor takes, which is several processes.
# MERGED bench.sensing.training_memory: Peak memory of training, as the data set grows.

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from rfwarden import simulate as sim
from rfwarden.bench.definition import Result, Setting
from rfwarden.core.errors import InputError
from rfwarden.recordings import write_sigmf

_RATE_HZ, _SAMPLE_BYTES = 20e6, 4
_POLL_S = 0.1


def long_scan(setting: Setting) -> Result:
    """Memory is the peak over the command and its child, with shared pages counted once. Time includes start-up."""
    short_bytes, repeats = setting.size(1, 50) * 10**6, setting.size(3, 100)
    if shutil.disk_usage(setting.out).free < (repeats + 3) * short_bytes:
        raise InputError(setting.out, f"has no room for {repeats * short_bytes / 1e9:g} GB", "Give another --out")
    duration_s = short_bytes / _SAMPLE_BYTES / _RATE_HZ
    scene = sim.busy_scene(1, _RATE_HZ, 2440e6, duration_s, ["frsky-accst"], (12, 28))
    result: Result = {}
    with tempfile.TemporaryDirectory(dir=setting.out) as folder:
        samples = sim.write_scene(scene, Path(folder, "scene"), "ci16").with_suffix(".sigmf-data").read_bytes()
        for name, count in (("short", 1), ("long", repeats)):
            setting.progress(name, 0, 1)
            path = Path(folder, f"{name}_2440M_{_RATE_HZ:.0f}sps.cs16")
            with path.open("wb") as file:
                file.writelines([samples] * count)
            result[name] = _scan(path)
    return result | {
        f"{name}_ratio": round(result["long"][key] / result["short"][key], 2)
        for name, key in (("length", "file_mb"), ("memory", "peak_mb"), ("time", "seconds"))
    }


def scan_memory(setting: Setting) -> Result:
    """The same for a crowded scene at 56 MS/s, with a continuous video link in it."""
    labels = ["fpv-analog", "wifi", "bluetooth", "dji-ocusync", "expresslrs", "frsky-accst"]
    scene = sim.busy_scene(4, 56e6, 2442e6, setting.size(2, 500) / 1000, labels)
    result: Result = {}
    with tempfile.TemporaryDirectory(dir=setting.out) as folder:
        for name, duration_s in (("short", scene.duration_s), ("ten_times_as_long", 10 * scene.duration_s)):
            path = sim.write_scene(replace(scene, duration_s=duration_s), Path(folder, name), "ci16")
            result[name] = {"samples": round(duration_s * scene.sample_rate_hz)} | _scan(
                path.with_suffix(".sigmf-data")
            )
    return result


def _scan(path: Path) -> Result:
    command, peak_mb = [sys.executable, "-m", "rfwarden", "scan", str(path), "--json"], 0
    began = time.perf_counter()
    with tempfile.TemporaryFile(dir=path.parent) as lines:
        with subprocess.Popen(command, stdout=lines) as scan:
            process = psutil.Process(scan.pid)
            while scan.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak_mb = max(peak_mb, family_mb(process))
                time.sleep(_POLL_S)
        seconds = time.perf_counter() - began
        if scan.returncode:
            raise ChildProcessError(f"the scan ended with status {scan.returncode}")
        lines.seek(0)
        bursts = sum(1 for _ in lines)
    return {
        "file_mb": path.stat().st_size / 1e6,
        "bursts": bursts,
        "peak_mb": peak_mb,
        "seconds": round(seconds, 2),
    }


def family_mb(process: psutil.Process) -> int:
    """The process and all its descendants, with shared pages counted once."""
    return round(sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))) / 1e6)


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
