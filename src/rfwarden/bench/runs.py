"""A definition's runs. Each is kept, so experiments share them, and resume after an interruption."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import Field

import rfwarden
from rfwarden.bench.definition import Result, Setting, Strict, Values, merged, validated
from rfwarden.core.atomic import make_folder, replacing
from rfwarden.core.errors import InputError
from rfwarden.federated.settings import Settings
from rfwarden.federated.settings_validation import with_values

_DIGITS = 4


class Run(Strict):
    seeds: int = Field(default=1, ge=1, le=100)
    settings: Values = Field(default={})
    """Sections of a settings file."""

    def defaults(self) -> Settings:
        return Settings()

    def resolved(self) -> Settings:
        return with_values(self.defaults(), self.settings, "settings")

    def check(self) -> None:
        """Raise if it cannot be run."""
        self.resolved()

    def for_smoke(self) -> Self:
        """As little of it as shows that it runs."""
        steps = {"training": {"rounds": 2, "local_steps": 1}, "aggregation": {"cluster_after": 1}}
        return self.model_copy(update={"seeds": 1, "settings": merged(self.settings, steps)})


class Unavailable(Exception):
    """A run cannot be made with these libraries or this data. The others go on."""


_Run = TypeVar("_Run", bound=Run)


def read_runs(setting: Setting, kind: type[_Run]) -> dict[str, _Run]:
    definition, runs = setting.definition, {}
    scaled = definition.paper_scale if setting.scale == "paper" else {}
    for name, values in definition.runs.items():
        run = validated(kind, merged(definition.common, values, scaled), f"run {name!r}")
        try:
            run.check()
        except InputError as error:
            raise InputError(f"run {name!r}, {error.subject}", error.cause, error.remedy) from error
        runs[name] = run.for_smoke() if setting.scale == "smoke" else run
    if not runs:
        raise InputError("runs", "has no run", "Add one, such as [runs.default]")
    return runs


def run_each(setting: Setting, kind: type[_Run], measure: Callable[[Setting, _Run, int], Result]) -> Result:
    """Each run's figures are means over its seeds, and `spread` holds their standard deviations."""
    results: Result = {}
    for name, run in read_runs(setting, kind).items():
        facts = run.model_dump(exclude={"seeds", "settings"}), run.resolved().model_dump()
        try:
            each = [
                kept(setting, f"{name}, seed {seed}", (facts, seed), partial(measure, setting, run, seed))
                for seed in range(run.seeds)
            ]
        except Unavailable as reason:
            results[name] = {"skipped": str(reason)}
        else:
            spread = {"spread": _across(each, _deviation)} if run.seeds > 1 else {}
            results[name] = {"seeds": run.seeds} | mean_of(each) | spread
    return {"runs": results}


def kept(setting: Setting, name: str, facts: object, measure: Callable[[], Result]) -> Result:
    """What `measure` gave for these facts, this data and this code, measuring only the first time."""
    path = make_folder(setting.out.parent / "runs", "--out") / f"{run_key(setting, facts)}.json"
    if not path.exists():
        setting.progress(name, 0, 1)
        began = time.perf_counter()
        result = measure()
        with replacing(path) as file:
            file.write(json.dumps(result | {"seconds": round(time.perf_counter() - began)}).encode())
        setting.progress(name, 1, 1)
    return json.loads(path.read_text())


def run_key(setting: Setting, facts: object) -> str:
    data = setting.data and data_digest(setting.data)
    whole = setting.scale == "smoke", facts, data, source_digest("**/*.py", "model/*/*.rfw")
    return hashlib.sha256(repr(whole).encode()).hexdigest()


def mean_of(results: Sequence[Result]) -> Result:
    return _across(results, lambda values: values[0] if len(set(values)) == 1 else float(np.mean(values)))


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1))


def _across(trees: Sequence[Any], combine: Callable[[Sequence[float]], float]) -> Any:
    """Combine the numbers that stand in the same place in all trees."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: _across([t[key] for t in trees], combine) for key in first if all(key in t for t in trees)}
    if isinstance(first, list):
        return [_across(each, combine) for each in zip(*trees, strict=False)]
    if all(isinstance(each, int | float) for each in trees):
        return round(combine(trees), _DIGITS) if np.isfinite(trees).all() else None  # a run may diverge
    return first if all(each == first for each in trees) else None


def data_digest(folder: Path) -> str:
    """Changes when a file does, without reading any."""
    files = sorted(path for path in (folder, *folder.rglob("*")) if path.is_file())
    stamps = [(path.resolve(), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


@cache
def source_digest(*patterns: str) -> str:
    root = Path(rfwarden.__file__).parent
    paths = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
