"""A fleet's accuracy and cost, with real processes and real TLS on loopback."""

import re
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.emitters import evaluation_figures
from rfwarden.datasets.labelled import read_labelled
from rfwarden.federated.messages import Task
from rfwarden.fleet.loopback import SERVER, Site, peak_mb
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.releases import MODEL_FILE, write_model_file
from rfwarden.fleet.server.state import verified_entries
from rfwarden.learn.training import TrainOptions, train
from rfwarden.recordings import Overrides, write_sigmf

_SENSORS = ("east", "north", "west")
_SMOKE = "[training]\nrounds = 1\nexamples = 96\n"
_LONGEST_TRAINING_S = 7200
_LONGEST_S = 3600
_LABELS = ("bluetooth", "wifi")
_RECORDINGS = 4  # of each label, at each sensor
_RATE_HZ = 40e6
_ANSWERED = re.compile(r"Trained round (\d+) in ([\d.]+) s")


def fleet(context: Context) -> Result:
    """Compare three networked sensors with the same three in one process, on DATA/train, test and unknown."""
    assert context.data
    with tempfile.TemporaryDirectory(dir=context.out) as scratch:
        folder = Path(scratch)
        _partition(context.data / "train", folder / "shares")
        result = {"networked": _networked(context, context.data, folder)}
        options = TrainOptions(sites=True, config=folder / "settings.toml", home=folder / "home")
        began = time.perf_counter()
        train(folder / "shares", context.out / "in-process.rfw", options, context.progress)
        took = {"training_s": round(time.perf_counter() - began)}
    return result | {"in_process": took | evaluation_figures(context.out / "in-process.rfw", context.data)}


def _partition(train: Path, shares: Path) -> None:
    """Copy each label's recordings to the sensors in turn."""
    for index, item in enumerate(sorted(read_labelled(train, Overrides()), key=lambda item: item.labels)):
        path = item.recording.path
        target = shares / _SENSORS[index % len(_SENSORS)] / path.parent.relative_to(train)
        target.mkdir(parents=True, exist_ok=True)
        for file in path.parent.iterdir():
            if file.stem == path.stem and file.is_file():  # both files of a SigMF pair
                shutil.copyfile(file, target / file.name)


def _networked(context: Context, data: Path, folder: Path) -> Result:
    with Site(folder) as site:
        site.init(_SMOKE if context.scale == "smoke" else "")
        site.serve()
        for name in _SENSORS:
            site.join(name, folder / "shares" / name)
        approve(site.fleet, None)
        began, rounds = time.perf_counter(), site.fleet.settings().training.rounds
        for name in _SENSORS:
            site.run(name)

        def outcome() -> str | None:
            found = site.status()
            context.progress("Training across the network", found.rounds_finished, rounds)
            return found.outcome

        result: Result = {"outcome": site.wait(outcome, _LONGEST_TRAINING_S, 1)}
        result["training_s"] = round(time.perf_counter() - began)
        result["peak_mb"] = {
            name: {part: round(peak_mb(each)) for part, each in site.processes(name).items()} for name in site.commands
        }
    if not site.status().version:
        return result
    write_model_file(site.fleet)
    return result | evaluation_figures(
        Path(shutil.copy(folder / SERVER / MODEL_FILE, context.out / "networked.rfw")), data
    )


@dataclass(frozen=True)
class _Reading:
    at_s: float
    rounds: int
    cpu_s: dict[str, float]
    bytes: Counter[str]


def fleet_cost(context: Context) -> Result:
    """Measure the transport's time, memory and bytes, with the default network and very little data."""
    counts = (2,) if context.scale == "smoke" else (3, 25)
    return {"fleets": {f"{count} sensors": _measure(context, count) for count in counts}}


def _measure(context: Context, count: int) -> Result:
    rounds, names = context.size(4, 10 if count < 10 else 5), [f"sensor-{index}" for index in range(count)]
    with tempfile.TemporaryDirectory(dir=context.out) as scratch, Site(Path(scratch), relayed=True) as site:
        site.init(f"[training]\nrounds = {rounds}\nexamples = {count * len(_LABELS) * _RECORDINGS}\n")
        site.serve()
        superlink_socket = Path(site.processes(SERVER)["superlink"].cmdline()[-2])
        site.wait(lambda: site.status().activity and superlink_socket.exists())  # all parts have started
        idle_s = context.size(1, 20)
        alone = _idle(site, idle_s)
        for seed, name in enumerate(names):
            site.join(name, _record(site.folder / "data" / name, np.random.default_rng(seed)))
            site.run(name)
        site.wait(lambda: all("Connected" in site.log(name) for name in names), _LONGEST_S, 1)
        idle = _idle(site, idle_s)
        approve(site.fleet, None)
        readings = []
        for number in range(1, rounds + 1):  # from the end of the first, in which torch warms up
            readings.append(_after_round(site, number))
            context.progress(f"Training with {count} sensors", number, rounds)
        outcome = site.wait(lambda: site.status().outcome, _LONGEST_S, 1)
        peaks = {name: {part: peak_mb(each) for part, each in site.processes(name).items()} for name in site.commands}
        server_mb, first, last = peaks.pop(SERVER), readings[0], readings[-1]
        admitted = [len(each.admitted) for each in site.status().rounds if each.task is Task.TRAIN]
        return {
            "outcome": outcome,
            "updates_in_each_round": admitted,
            **_times(site, names),
            "idle": {"no_sensors": alone, "all_sensors": idle},
            "idle_per_node": {
                "cpu_ms_per_s": _increase(idle["cpu_ms_per_s"], alone["cpu_ms_per_s"], count),
                "memory_mb": _increase(idle["memory_mb"], alone["memory_mb"], count),
                "bytes_per_s": _increase(idle["bytes_per_s"], {}, count),
            },
            "per_node_and_round": {
                "cpu_s": _increase(last.cpu_s, first.cpu_s, count * max(last.rounds - first.rounds, 1)),
                "bytes": _increase(dict(last.bytes), dict(first.bytes), count * max(last.rounds - first.rounds, 1)),
            },
            # One fleet's peak includes fixed costs, such as the release check. The two sizes together give the slope.
            "server_peak_mb": _increase(server_mb, {}, 1),
            "server_peak_over_idle_per_node_mb": _increase(server_mb, alone["memory_mb"], count),
            "sensor_peak_mb": round(max(sum(each.values()) for each in peaks.values())),
        }


def _record(folder: Path, rng: np.random.Generator) -> Path:
    for label in _LABELS:
        (folder / label).mkdir(parents=True)
        for index in range(_RECORDINGS):
            samples, _ = sim.single_burst(sim.LINKS[label].draw(rng), rng, _RATE_HZ, 20, longest_s=1e-3)
            write_sigmf(folder / label / str(index), samples, _RATE_HZ, 2442e6, ())
    return folder


def _read(site: Site) -> _Reading:
    assert site.relay
    cpu_s = {part: sum(each.cpu_times()[:2]) for part, each in site.processes(SERVER).items()}
    return _Reading(time.monotonic(), site.status().rounds_finished, cpu_s, site.relay.bytes.copy())


def _after_round(site: Site, number: int) -> _Reading:
    site.wait(lambda: site.status().rounds_finished >= number, _LONGEST_S, 0.05)
    return _read(site)


def _idle(site: Site, duration_s: float) -> Result:
    before = _read(site)
    time.sleep(duration_s)
    after = _read(site)
    return {
        "cpu_ms_per_s": _increase(after.cpu_s, before.cpu_s, (after.at_s - before.at_s) / 1000),
        "memory_mb": {part: round(each.memory_info().rss / 1e6, 1) for part, each in site.processes(SERVER).items()},
        "bytes_per_s": _increase(dict(after.bytes), dict(before.bytes), after.at_s - before.at_s),
    }


def _increase(after: dict[str, float], before: dict[str, float], per: float) -> dict[str, float]:
    """Return (after - before) / per, for each name."""
    return {name: round((value - before.get(name, 0)) / per, 3) for name, value in after.items()}


def _times(site: Site, names: list[str]) -> Result:
    """Return the rounds' lengths and overheads. A round runs from commit to commit, with aggregation and saving."""
    with site.fleet.database.transaction() as connection:
        entries = [entry for _, entry in verified_entries(connection, site.fleet.setup.pins.signing_key)]
    ended = {each.details["round"]: each.time for each in entries if each.details.get("task") == Task.TRAIN.value}
    work_s = np.zeros(len(ended))
    for number, seconds in (found for name in names for found in _ANSWERED.findall(site.log(name))):
        work_s[int(number) - 1] = max(work_s[int(number) - 1], float(seconds))
    round_s = np.diff(list(ended.values()))
    times = {"round_s": round_s, "slowest_work_s": work_s[1:], "overhead_s": round_s - work_s[1:]}
    return {name: {"median": round(np.median(each), 2), "most": round(each.max(), 2)} for name, each in times.items()}
