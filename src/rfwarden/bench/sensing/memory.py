"""The peak memory of `scan` and `train` as their input grows. The data is simulated. Run these on a quiet machine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.core.errors import InputError
from rfwarden.recordings import write_sigmf

_RATE_HZ, _SAMPLE_BYTES = 20e6, 4
_POLL_S = 0.1
_LABELS = ("dji-lightbridge", "futaba-fasst", "frsky-accst")
_SNR_DB = 20
_SETTINGS = "[training]\nrounds = 1\nlocal_steps = {steps}\nexamples = {examples}"
_EXAMPLES_EACH = 4  # so that examples grow with the recordings, as they do in a large set


def long_scan(context: Context) -> Result:
    """Measure a scan's peak memory and time, with start-up, for a light scene and for 100 copies of it."""
    short_bytes, repeats = context.size(1, 50) * 10**6, context.size(3, 100)
    if shutil.disk_usage(context.out).free < (repeats + 3) * short_bytes:
        raise InputError(context.out, f"has no room for {repeats * short_bytes / 1e9:g} GB", "Give another --out")
    duration_s = short_bytes / _SAMPLE_BYTES / _RATE_HZ
    scene = sim.busy_scene(1, _RATE_HZ, 2440e6, duration_s, ["frsky-accst"], (12, 28))
    result: Result = {}
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        samples = sim.write_scene(scene, Path(folder, "scene"), "ci16").with_suffix(".sigmf-data").read_bytes()
        for name, count in (("short", 1), ("long", repeats)):
            context.progress(name, 0, 1)
            path = Path(folder, f"{name}_2440M_{_RATE_HZ:.0f}sps.cs16")
            with path.open("wb") as file:
                file.writelines([samples] * count)
            result[name] = _scan(path)
    return result | {
        f"{name}_ratio": round(result["long"][key] / result["short"][key], 2)
        for name, key in (("length", "file_mb"), ("memory", "peak_mb"), ("time", "seconds"))
    }


def scan_memory(context: Context) -> Result:
    """Measure a scan's peak memory and time for a crowded scene at 56 MS/s, with a continuous video link in it."""
    labels = ["fpv-analog", "wifi", "bluetooth", "dji-ocusync", "expresslrs", "frsky-accst"]
    scene = sim.busy_scene(4, 56e6, 2442e6, context.size(2, 500) / 1000, labels)
    result: Result = {}
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        for name, duration_s in (("short", scene.duration_s), ("ten_times_as_long", 10 * scene.duration_s)):
            path = sim.write_scene(replace(scene, duration_s=duration_s), Path(folder, name), "ci16")
            samples = round(duration_s * scene.sample_rate_hz)
            result[name] = {"samples": samples} | _scan(path.with_suffix(".sigmf-data"))
    return result


def _scan(path: Path) -> Result:
    command, peak_mb = [sys.executable, "-m", "rfwarden", "scan", str(path), "--json"], 0
    began = time.perf_counter()
    with tempfile.TemporaryFile(dir=path.parent) as lines:
        with subprocess.Popen(command, stdout=lines) as scan:
            while scan.poll() is None:
                peak_mb = max(peak_mb, process_tree_mb(scan.pid))
                time.sleep(_POLL_S)
        seconds = time.perf_counter() - began
        if scan.returncode:
            raise ChildProcessError(f"the scan ended with status {scan.returncode}")
        lines.seek(0)
        bursts = sum(1 for _ in lines)
    return {"file_mb": path.stat().st_size / 1e6, "bursts": bursts, "peak_mb": peak_mb, "seconds": round(seconds, 2)}


def process_tree_mb(pid: int) -> int:
    """Return the memory of a process and its descendants, with shared pages counted once (PSS), or 0 if one ends."""
    import psutil  # `train_memory` runs without it

    try:
        root = psutil.Process(pid)
        return round(sum(each.memory_full_info().pss for each in (root, *root.children(recursive=True))) / 1e6)
    except psutil.NoSuchProcess:
        return 0


def train_memory(context: Context) -> Result:
    """Measure the peak resident memory of `train`, mapped pages included, for a set and one ten times as large.

    Both runs take the same number of steps, and fit the gallery on all their examples.
    """
    rng, fewest = np.random.default_rng(8), context.size(3, 150)
    result: Result = {}
    for done, (name, count) in enumerate((("small", fewest), ("ten_times_as_large", 10 * fewest))):
        with tempfile.TemporaryDirectory(dir=context.out) as scratch:
            data, home, config = (Path(scratch, each) for each in ("data", "home", "settings.toml"))
            for index in range(count):
                folder = data / _LABELS[index % len(_LABELS)]
                folder.mkdir(parents=True, exist_ok=True)
                samples = sim.noisy_drone_window(folder.name, _SNR_DB, rng).astype(np.complex64)
                write_sigmf(folder / str(index), samples, sim.NOISY_DRONE_RATE_HZ)
            config.write_text(_SETTINGS.format(steps=context.size(1, 40), examples=_EXAMPLES_EACH * count))
            peak_mb = _peak_mb(data, "--out", Path(scratch, "m.rfw"), "--home", home, "--config", config)
            cache_mb = round(sum(path.stat().st_size for path in home.glob("cache/*/*")) / 1e6, 1)
            result[name] = {"recordings": count, "examples_on_disk_mb": cache_mb, "peak_mb": peak_mb}
        context.progress("Runs", done + 1, 2)
    return result


def _peak_mb(*arguments: str | Path) -> int:
    command = [sys.executable, "-m", "rfwarden", "train", "--device", "cpu", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as training:
        _, status, usage = os.wait4(training.pid, 0)
    if status:
        raise ChildProcessError(f"training ended with wait status {status}")
    return usage.ru_maxrss // 1000
