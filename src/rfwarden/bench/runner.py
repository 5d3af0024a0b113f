"""Running a benchmark by name."""

import importlib
import json
from pathlib import Path

from rfwarden.bench.experiment import Experiment, Result, Scale, Setting
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.folders import make_folder
from rfwarden.core.progress import Progress, silent

# Name, then module and summary. Modules load on demand, as only some need torch.
EXPERIMENTS = {
    "false-alarms": ("detection", "bursts found in noise alone"),
    "sensitivity": ("detection", "faint bursts found"),
    "burst-cost": ("cost", "time to cut out and name one burst at 56 MS/s"),
    "scan-memory": ("cost", "peak memory of a scan, for a short file and one ten times as long"),
    "train-memory": ("training_memory", "peak memory of training, for a data set and one ten times as large"),
    "long-scan": ("long_scan", "peak memory and time of a scan, for 50 MB and 5 GB of one light scene"),
    "speed": ("speed", "samples a second, beside a bare FFT and the LSNet paper's way; a cold start"),
    "alert-latency": ("alerts", "from an emitter's first burst to its alert"),
    "hoppers": ("alerts", "tracks and alerts for three hoppers among Wi-Fi and Bluetooth"),
    "quiet-night": ("alerts", "false alerts and memory over ten minutes of background"),
    "emitters": ("emitters", "one sensor against four on real recordings; invariance; enrolment (needs --data)"),
    "stand-in": ("links", "the drone model on the stand-in for Noisy Drone RF, or on the set (--data), by SNR"),
    "busy-scenes": ("links", "the drone model's recall and precision among colliding emitters"),
    "held-out": ("held_out", "rejection of each stand-in transmitter by a model that never saw it"),
    "modulations": ("modulations", "the modulation model on the FDL paper's task"),
    "federated": ("federated", "ten sensors against centralised training, each site alone and gossip"),
    "skew": ("federated", "FedProx under label skew; clusters and personal models under site interference"),
    "poisoning": ("federated", "five attacks on plain FedAvg and on the default"),
    "gallery-poisoning": ("federated", "attempts to make a stranger known, or to raise the threshold"),
    "compression": ("federated", "upload and accuracy with top-k, 8 bits and both"),
    "stragglers": ("federated", "synchronous against asynchronous rounds, with slow sensors"),
    "many-sensors": ("federated", "memory and the coordinator's share of the work, for 125 sensors"),
    "fleet": ("fleet", "three networked sensors against the same three in one process (needs --data)"),
    "fleet-cost": ("fleet_cost", "a fleet's overhead a round, and its server's cost a node, for 3 and 25 sensors"),
    "privacy": ("privacy", "accuracy and rejection against epsilon"),
    "inversion": ("audits", "recovering a recording from what its sensor sends, with and without privacy"),
    "membership": ("audits", "telling which recordings were trained on, with and without privacy"),
}


def run_experiment(name: str, scale: Scale, data: Path | None, out: Path, progress: Progress = silent) -> Result:
    """Run it, and write its figures to `out`/NAME.json."""
    if name not in EXPERIMENTS:
        raise InputError(name, "is not a benchmark", f"Use one of {', '.join(EXPERIMENTS)}")
    make_folder(out / name, "--out")
    module = importlib.import_module(f"rfwarden.bench.{EXPERIMENTS[name][0]}")
    experiment: Experiment = getattr(module, name.replace("-", "_"))
    result = {"experiment": name, "scale": scale} | experiment(Setting(scale, data, out / name, progress))
    with replacing(out / f"{name}.json") as file:
        file.write(json.dumps(result, indent=1, allow_nan=False).encode())
    return result
