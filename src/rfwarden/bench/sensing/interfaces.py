"""The time and memory of `scan`, `watch` and `detect` as users call them, beside the bare engine's.

Each input repeats a short simulated scene, often enough to keep the engine busy for a few seconds on any machine. A
command's time includes its start-up. Run this on a quiet machine.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.scenes import RATE_HZ, named_scene, recorded
from rfwarden.bench.sensing.speed import time_engine
from rfwarden.model.recogniser import Recogniser, bundled_recogniser
from rfwarden.recordings import Recording
from rfwarden.scan.fields import json_fields
from rfwarden.scan.files import Found, scan_events
from rfwarden.scan.warm_up import warm_up
from rfwarden.workflows.detection import detect

_COMMANDS = {
    "scan": ["scan"],
    "scan --json": ["scan", "--json"],
    "scan --report": ["scan", "--report", "report.html"],
    "watch -": ["watch", "-"],
    "watch --console": ["watch", "-", "--console", "--console-address", "127.0.0.1:0"],
}
_ENGINE_S = 5.0
_MOST_BYTES = 3.5e9  # of an input, so that it stays in the page cache
_POLL_S = 0.25  # as the console's page does
_SWEEP_RATE_HZ, _DWELL_S, _TUNINGS = 20e6, 0.01, 8
_SMALL_RATE_HZ, _SMALL_SAMPLES = 2.4e6, 1 << 15
_WATCH_REPEATS = 6
_NOTEBOOK_SAMPLES = 16_384


def interfaces(context: Context) -> Result:
    """Time each command on a light and a dense scene, and `scan` on other rates, types and layouts of the light one."""
    recogniser, commands = bundled_recogniser(), {}

    def scene(name: str, rate_hz: float = RATE_HZ, datatype: str = "ci16") -> Recording:
        duration_s = min(context.size(1, 28) * 1e6 / rate_hz, context.size(1, 20))
        return recorded(context, named_scene(name, duration_s, 1, rate_hz), datatype)

    inputs = [("dense", scene("dense"), ["scan --report"] if context.scale == "smoke" else [*_COMMANDS])]
    inputs.append(("a sweep", scene("typical", _SWEEP_RATE_HZ), ["scan"]))
    if context.scale != "smoke":
        inputs.insert(1, ("typical", scene("typical"), [*_COMMANDS]))
        inputs += [(f"{hz / 1e6:g} MS/s", scene("typical", hz), ["scan"]) for hz in (250e3, 2.4e6, 20e6, 100e6)]
        inputs += [(each, scene("typical", datatype=each), ["scan"]) for each in ("cu8", "cf32")]
    with tempfile.TemporaryDirectory(dir=context.out) as scratch:
        folder, dense = Path(scratch).absolute(), inputs[0][1]
        time_engine([dense], recogniser)  # loads the kernels
        for done, (name, recording, wanted) in enumerate(inputs):
            context.progress("Inputs", done, len(inputs) + 2)
            enough = math.ceil(context.size(0, 1) * _ENGINE_S / time_engine([recording], recogniser)[0])
            repeats = max(min(enough, int(_MOST_BYTES / recording.data_path.stat().st_size)), 1)
            path = _write_repeated(recording, repeats, folder, is_sweep=name == "a sweep")
            engine_s, bursts = time_engine([recording] * repeats, recogniser)
            for command in wanted:
                timed = _run(_COMMANDS[command], [path], recording, folder)
                commands[f"{command}, {name}"] = _row(repeats * recording.samples, bursts, engine_s, timed)
            if recording is dense:
                watches = context.size(1, _WATCH_REPEATS)
                watched = _run(_COMMANDS["watch --console"], [path] * watches, dense, folder)
                busy = _memory_row(watches * repeats * dense.duration_s, watched)
        count = context.size(20, 10_000)
        commands[f"scan, {count:,} files"] = _small_files(scene("typical", _SMALL_RATE_HZ), count, folder, recogniser)
    return {"commands": commands, "busy_watch": busy}


def front_door(context: Context) -> Result:
    """Time `detect` on arrays, once warm, beside the scan of the same samples in a file. Times are medians."""
    short = recorded(context, named_scene("typical", context.size(1, 10) / 20, 2, _SMALL_RATE_HZ), "cf32")
    starts = range(0, short.samples - _NOTEBOOK_SAMPLES, _NOTEBOOK_SAMPLES)
    inputs = {"short, at 2.4 MS/s": [short.part(start, start + _NOTEBOOK_SAMPLES) for start in starts]}
    if context.scale != "smoke":
        inputs |= {name: [recorded(context, named_scene(name, 0.5, 1, RATE_HZ))] * 5 for name in ("typical", "dense")}
    warm_up(bundled_recogniser())
    return {"inputs": {name: _detect_row(recordings) for name, recordings in inputs.items()}}


def _detect_row(recordings: Sequence[Recording]) -> Result:
    detect_ms, scan_ms, bursts, same = [], [], 0, True
    for recording in (recordings[0], *recordings):  # the first fills the caches of its rate
        samples, began = np.concatenate(list(recording.blocks())), time.perf_counter()
        found = detect(samples, recording.sample_rate_hz, recording.center_frequency_hz, bundled_recogniser())
        between = time.perf_counter()
        events = scan_events("array", recording, bundled_recogniser())
        scanned = [json_fields("array", each.detection) for each in events if isinstance(each, Found)]
        detect_ms.append(1e3 * (between - began))
        scan_ms.append(1e3 * (time.perf_counter() - between))
        bursts, same = bursts + len(scanned), same and found.bursts == scanned
    times = {"detect_ms": np.median(detect_ms[1:]), "longest_ms": max(detect_ms[1:]), "scan_ms": np.median(scan_ms[1:])}
    return {"samples": recordings[0].samples, "bursts": bursts / len(scan_ms), "same": "yes" if same else "no"} | times


@dataclass(frozen=True)
class _Timed:
    seconds: float
    memory_mb: list[int]
    """The resident memory at each poll."""
    private_mb: int
    """The peak without pages of files, such as shared libraries."""
    blind_s: float | None
    """Of the samples that `watch` dropped."""
    failure: str | None


def _row(samples: int, bursts: int, engine_s: float, timed: _Timed) -> Result:
    if timed.failure:
        return {"skipped": timed.failure}
    times = {"engine_s": engine_s, "command_s": timed.seconds, "ratio": timed.seconds / engine_s}
    rest = {"speed": samples / timed.seconds / 1e6, "peak_mb": max(timed.memory_mb), "blind_s": timed.blind_s}
    return {"million_samples": samples / 1e6, "bursts": bursts} | times | rest


def _memory_row(signal_s: float, timed: _Timed) -> Result:
    tenths = [int(each.max()) for each in np.array_split(timed.memory_mb, 10) if len(each)]
    memory = {"peak_mb": max(tenths), "private_mb": timed.private_mb, "memory_mb": tenths}
    return {"skipped": timed.failure} if timed.failure else {"signal_s": signal_s, "blind_s": timed.blind_s, **memory}


def _write_repeated(recording: Recording, repeats: int, folder: Path, is_sweep: bool) -> Path:
    """Write the recording's samples several times over as SigMF, and return the path of the data."""
    path, rate_hz = folder / "long.sigmf-data", recording.sample_rate_hz
    path.unlink(missing_ok=True)  # ext4 writes a replaced file to the disk at once
    with path.open("wb") as file:
        file.writelines([recording.data_path.read_bytes()] * repeats)
    starts = range(0, repeats * recording.samples, round(_DWELL_S * rate_hz)) if is_sweep else [0]
    captures = [
        {"core:sample_start": start, "core:frequency": 2440e6 + tuning * rate_hz}
        for start, tuning in zip(starts, cycle(range(_TUNINGS)))
    ]
    facts = {"core:datatype": recording.format, "core:sample_rate": rate_hz, "core:version": "1.2.0"}
    path.with_suffix(".sigmf-meta").write_text(json.dumps({"global": facts, "captures": captures}))
    return path


def _small_files(recording: Recording, count: int, folder: Path, recogniser: Recogniser) -> Result:
    """Time a scan of a folder. The engine takes each distinct file once, as a stream of its own, already opened."""
    starts = range(0, recording.samples - _SMALL_SAMPLES, _SMALL_SAMPLES)[: count // 20]
    parts = [recording.part(start, start + _SMALL_SAMPLES) for start in starts]
    engine_s, bursts = np.sum([time_engine([part], recogniser) for part in parts], axis=0) * count / len(parts)
    stored, size, files = recording.data_path.read_bytes(), _SMALL_SAMPLES * recording.frame_bytes, folder / "small"
    files.mkdir()
    for number, part in zip(range(count), cycle(parts)):
        first = part.segments[0].start_byte
        (files / f"g{number}_2440M_{_SMALL_RATE_HZ:.0f}sps.cs16").write_bytes(stored[first : first + size])
    return _row(count * _SMALL_SAMPLES, round(bursts), engine_s, _run(["scan"], [files], recording, folder))


def _run(arguments: list[str], paths: Sequence[Path], like: Recording, folder: Path) -> _Timed:
    """Run a command in `folder`.

    `watch` gets the files through a pipe, and its console is polled as by an open page.
    """
    command, log = [sys.executable, "-m", "rfwarden", *arguments, "--home", "home"], folder / "messages"
    memory_mb, private_mb, seen = [0], 0, dict[str, object]()
    feed, began = None, time.perf_counter()
    with ExitStack() as stack:
        if arguments[0] == "watch":
            feed = stack.enter_context(subprocess.Popen(["cat", *paths], stdout=subprocess.PIPE)).stdout
            command += ["--rate", f"{like.sample_rate_hz:.0f}", "--format", like.format, "--center", "2440M"]
        else:
            command += map(str, paths)
        output, messages = (stack.enter_context(each.open("wb")) for each in (folder / "output", log))
        running = stack.enter_context(subprocess.Popen(command, stdin=feed, stdout=output, stderr=messages, cwd=folder))
        while running.poll() is None:
            memory = psutil.Process(running.pid).memory_info()
            memory_mb.append(memory.rss // 10**6)
            private_mb = max(private_mb, (memory.rss - memory.shared) // 10**6)
            if "--console" in arguments and (address := re.search(r"http://\S+/#\S+", log.read_text())):
                seen = poll_console(address[0], seen)
            with suppress(subprocess.TimeoutExpired):
                running.wait(_POLL_S)
        seconds = time.perf_counter() - began
    said = log.read_text()
    blind, failed = (
        re.search(r"([\d.]+) s were blind", said),
        running.returncode or ("--console" in arguments and not seen),
    )
    failure = f"failed with status {running.returncode}: {said[-200:]}" if failed else None
    return _Timed(seconds, memory_mb, private_mb, float(blind[1]) if blind else None, failure)


def poll_console(url: str, seen: dict[str, object]) -> dict[str, object]:
    """Ask a console for what came after `seen`, as its page does, and return what has then been seen."""
    _, authority, _, _, token = urlsplit(url)
    connection = HTTPConnection(authority)
    with suppress(OSError):  # the sensor has just ended
        connection.request("GET", f"/api/state?{urlencode(seen)}", headers={"Authorization": f"Bearer {token}"})
        seen = json.load(connection.getresponse())["seen"]
    connection.close()
    return seen
