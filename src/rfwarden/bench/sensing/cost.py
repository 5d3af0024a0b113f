"""Time and memory of scanning. Simulated; run it on a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.sensing.detection import band_noise
from rfwarden.dsp.front_end import BurstFrontEnd
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.engine import BATCH
from rfwarden.scan.stream import Stream
from rfwarden.simulate.power import gaussian_noise

_RATE_HZ = 56e6


def burst_cost(setting: Setting) -> Result:
    """Median milliseconds of one core for the cut, views, signature, network and verdict of one 1 ms burst.

    `batched` is its share of a batch of the size that a scan uses, and `alone` is a burst with no others.
    """
    rng = np.random.default_rng(3)
    recogniser = Recogniser(open_model("drones"))
    front_end = recogniser.model.manifest.front_end
    assert isinstance(front_end, BurstFrontEnd)
    costs: Result = {"batched": {}, "alone": {}}
    for width_hz in (0.3e6, 1e6, 2e6, 9e6, 18e6):
        samples, width = gaussian_noise(rng, 1 << 19), width_hz / _RATE_HZ
        samples[200_000:256_000] += band_noise(rng, 56_000, width, 0.2) * (100 * width) ** 0.5
        stream = Stream([samples], _RATE_HZ)
        catch = max((catch for caught in stream.catches() for catch in caught), key=lambda each: each.burst.energy)
        for name, count in (("batched", BATCH), ("alone", 1)):
            times_s = []
            for _ in range(setting.size(2, 60)):
                began = time.thread_time()
                examples = [front_end.example(stream.measure(catch)[1]) for _ in range(count)]
                recogniser.verdicts(recogniser.features(examples))
                times_s.append((time.thread_time() - began) / count)
            costs[name][f"{width_hz / 1e6:g} MHz"] = round(1e3 * float(np.median(times_s)), 2)
    return costs


def scan_memory(setting: Setting) -> Result:
    """The command's peak resident memory and its speed, on a busy scene with a continuous video link in it."""
    labels = ["fpv-analog", "wifi", "bluetooth", "dji-ocusync", "expresslrs", "frsky-accst"]
    scene = sim.busy_scene(4, _RATE_HZ, 2442e6, setting.size(2, 500) / 1000, labels)
    result: Result = {}
    with tempfile.TemporaryDirectory(dir=setting.out) as folder:
        for name, duration_s in (("short", scene.duration_s), ("ten_times_as_long", 10 * scene.duration_s)):
            path = sim.write_scene(replace(scene, duration_s=duration_s), Path(folder, name), "ci16")
            began = time.perf_counter()
            with subprocess.Popen([sys.executable, "-m", "rfwarden", "scan", path], stdout=subprocess.DEVNULL) as scan:
                _, status, usage = os.wait4(scan.pid, 0)
            if status:
                raise ChildProcessError(f"the scan ended with wait status {status}")
            seconds = round(time.perf_counter() - began, 2)
            result[name] = {
                "samples": round(duration_s * _RATE_HZ),
                "peak_mb": usage.ru_maxrss // 1000,
                "seconds": seconds,
            }
    return result
