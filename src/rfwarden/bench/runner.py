"""Running a benchmark from its definition."""

import importlib
import json
import os
import platform
import re
import sys
from pathlib import Path

from rfwarden.bench.definition import Context, Result, Scale, find_definition, read_definition
from rfwarden.bench.report import markdown, write_plots
from rfwarden.core.atomic import make_folder, replacing
from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent

_EXTRAS = {
    "torch": "train",
    "opacus": "train",
    "flwr": "fleet",
    "httpx": "fleet",
    "psutil": "live",
    "fastapi": "live",
    "uvicorn": "live",
    "zmq": "live",
}


def run_experiment(name: str, scale: Scale, data: Path | None, out: Path, progress: Progress = silent) -> Result:
    """Run a bundled definition or a .toml file, and return its figures. NAME.json, .md and .png go to `out`.

    >>> result = run_experiment("burst-cost", "smoke", None, Path("out"))
    >>> result["data"], list(result["batched"])
    ('simulated', ['0.3 MHz', '1 MHz', '2 MHz', '9 MHz', '18 MHz'])
    """
    path = find_definition(name)
    definition = read_definition(path)
    if definition.data == "needed" and data is None:
        raise InputError("--data", "is needed", "Give a folder of real recordings, laid out as docs/benchmarks.md says")
    if definition.parts:
        return {part: run_experiment(part, scale, data, out, progress) for part in definition.parts}
    data = None if definition.data == "never" else data
    module, _, function = definition.measure.rpartition(".")
    try:  # on demand, as only some need torch
        measure = getattr(importlib.import_module(f"rfwarden.bench.{module}"), function)
        figures = measure(Context(definition, scale, data, make_folder(out / path.stem, "--out"), progress))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise InputError(name, f"needs {error.name}", f"Install 'rfwarden[{_EXTRAS[error.name]}]'") from error
    facts = {"experiment": name, "scale": scale, "data": "real" if data else "simulated", "hardware": _hardware()}
    text = json.dumps(facts | figures, indent=1, allow_nan=False)
    result: Result = json.loads(text)
    for suffix, content in ((".json", text), (".md", markdown(definition, result))):
        with replacing(out / f"{path.stem}{suffix}") as file:
            file.write(f"{content}\n".encode())
    write_plots(definition, result, out / f"{path.stem}.png")
    return result


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")  # Python's own name for the processor is empty on Linux
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    torch = sys.modules.get("torch")
    gpu = f", {torch.cuda.get_device_name()}" if torch and torch.cuda.is_available() else ""
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores{gpu}"
