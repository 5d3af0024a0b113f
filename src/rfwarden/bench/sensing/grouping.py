"""How well `group` sorts unlabelled captures, and how its time and memory grow with their number."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.piles import CaptureKind, draw_kinds
from rfwarden.core.errors import InputError
from rfwarden.recordings import require_recordings
from rfwarden.workflows.grouping import group

_SEED = 7  # the method was tuned on others
# Each pile's sizes of kinds, and how many such piles are drawn.
_PILES = {
    "one kind alone": ([20], 8),
    "3 kinds": ([8] * 3, 6),
    "30 kinds": ([8] * 30, 2),
    "unequal sizes": ([60, 20, 10, 5, 3, 2, 1, 1], 3),
    "15 singletons": ([1] * 15, 6),
}
_MANY_KINDS = 100
_SHORT_CAPTURE_BYTES = 500_000  # above the mean


def purity(groups: Sequence[Hashable], kinds: Sequence[Hashable]) -> float:
    """Return the share of recordings that are of the commonest kind in their group. One in group None is wrong.

    >>> purity(["a", "a", "a", None], [1, 1, 2, 2])
    0.5
    """
    tallies = defaultdict[Hashable, Counter[Hashable]](Counter)
    for name, kind in zip(groups, kinds, strict=True):
        tallies[name][kind] += 1
    return sum(max(tally.values()) for name, tally in tallies.items() if name is not None) / len(kinds)


def grouping(context: Context) -> Result:
    """Group simulated piles of several shapes, and give each shape's mean figures."""
    rng, result = np.random.default_rng(_SEED), {}
    for done, (name, (sizes, piles)) in enumerate(_PILES.items()):
        sizes, figures = [min(size, context.size(2, size)) for size in sizes[: context.size(3, len(sizes))]], []
        for _ in range(context.size(1, piles)):
            with tempfile.TemporaryDirectory(dir=context.out) as scratch:
                truth = _write_pile(Path(scratch, "pile"), draw_kinds(rng, len(sizes)), sizes, rng)
                placed = group(Path(scratch, "pile"), Path(scratch, "groups"))
                groups = {each.path.name: each.group for each in placed.recordings}
                figures.append(_figures(groups, truth, len(placed.groups)))
        result[name] = {key: round(float(np.mean([each[key] for each in figures])), 3) for key in figures[0]}
        result[name] |= {"recordings": sum(sizes), "piles": len(figures)}
        context.progress("Piles", done + 1, len(_PILES))
    return {"runs": result}


def grouping_real(context: Context) -> Result:
    """Group files that are named in rtl_433's style, copied flat under neutral names. Their folders are the truth."""
    assert context.data
    paths = require_recordings(context.data).recordings
    with tempfile.TemporaryDirectory(dir=context.out) as scratch:
        pile, truth = Path(scratch, "pile"), {}
        pile.mkdir()
        for number, index in enumerate(np.random.default_rng(_SEED).permutation(len(paths))):
            path = paths[index]
            name = f"n{number}_{path.name.partition('_')[2] or path.name}"  # the rest states the rate
            shutil.copyfile(path, pile / name)
            truth[name] = path.parent.name
        return _run_command(pile, truth)


def grouping_scale(context: Context) -> Result:
    """Run the command on a simulated pile of short captures, and on one ten times as large."""
    rng, fewest = np.random.default_rng(_SEED), context.size(10, 1000)
    kinds = draw_kinds(rng, context.size(5, _MANY_KINDS))
    if shutil.disk_usage(context.out).free < 10 * fewest * _SHORT_CAPTURE_BYTES:
        raise InputError(context.out, "has no room for the captures", "Give another --out")
    result: Result = {}
    for done, (name, count) in enumerate((("small", fewest), ("ten_times_as_large", 10 * fewest))):
        with tempfile.TemporaryDirectory(dir=context.out) as scratch:
            sizes = [count // len(kinds)] * len(kinds)
            truth = _write_pile(Path(scratch, "pile"), kinds, sizes, rng, is_short=True)
            figures = _run_command(Path(scratch, "pile"), truth)
            result[name] = {key: figures[key] for key in ("recordings", "seconds", "cpu_seconds", "peak_mb")}
        context.progress("Runs", done + 1, 2)
    return result


def _write_pile(
    folder: Path, kinds: Sequence[CaptureKind], sizes: Sequence[int], rng: np.random.Generator, is_short: bool = False
) -> dict[str, int]:
    """Write captures in a random order, and return each file's kind."""
    folder.mkdir()
    truth = {}
    for number, kind in enumerate(rng.permutation(np.repeat(np.arange(len(kinds)), sizes)).tolist()):
        samples, rate_hz = kinds[kind].capture(rng, is_short)
        name = f"n{number}_{rate_hz:.0f}sps.cs16"
        (samples.view(np.float32) * (2**15 - 1)).astype("<i2").tofile(folder / name)
        truth[name] = kind
    return truth


def _run_command(pile: Path, truth: dict[str, str] | dict[str, int]) -> Result:
    out, began = pile.with_name("groups"), time.perf_counter()
    command = [sys.executable, "-m", "rfwarden", "group", str(pile), "--out", str(out), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        groups = {Path(line["file"]).name: line["group"] for line in map(json.loads, process.stdout)}
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"grouping ended with wait status {status}")
    return _figures(groups, truth, len(list(out.iterdir()))) | {
        "recordings": len(truth),
        "seconds": round(time.perf_counter() - began, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": usage.ru_maxrss // 1000,
    }


def _figures(groups: dict[str, str | None], truth: dict[str, str] | dict[str, int], folders: int) -> Result:
    kinds = len(set(truth.values()))
    return {
        "kinds": kinds,
        "purity": round(purity([groups[name] for name in truth], list(truth.values())), 3),
        "groups_per_kind": round(len(set(groups.values()) - {None}) / kinds, 2),
        "folders_per_kind": round(folders / kinds, 2),
    }
