"""A definition's runs and their seeds. Results and examples are cached, so experiments share them and resume."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import Field

from rfwarden.bench.definition import Context, Result, Strict, Values, merged, validated
from rfwarden.core.atomic import make_folder, replacing
from rfwarden.core.errors import InputError
from rfwarden.datasets.cache import Cache, code_digest, kept_examples, source_digest, write_examples
from rfwarden.dsp.features.front_end import Example, ExampleSet
from rfwarden.federated.settings import Settings
from rfwarden.federated.settings_validation import with_values
from rfwarden.model.model import ModelSpec
from rfwarden.storage import home_folder

_DIGITS = 4


class Run(Strict):
    """One run of a definition. A measure's own subclass adds the keys that it takes."""

    seeds: int = Field(default=1, ge=1, le=100)
    settings: Values = Field(default={})
    """Sections of a settings file."""

    def defaults(self) -> Settings:
        return Settings()

    def resolved(self) -> Settings:
        """Return the defaults with this run's settings applied."""
        return with_values(self.defaults(), self.settings, "settings")

    def check(self) -> None:
        """Raise `InputError` if the run is not valid."""
        self.resolved()

    def for_smoke(self) -> Self:
        """Return the run, cut to one seed and two rounds of one step."""
        steps = {"training": {"rounds": 2, "local_steps": 1}, "aggregation": {"cluster_after": 1}}
        return self.model_copy(update={"seeds": 1, "settings": merged(self.settings, steps)})


class Unavailable(Exception):
    """A run cannot be made with these libraries or this data. The others go on."""


_Run = TypeVar("_Run", bound=Run)


def read_runs(context: Context, kind: type[_Run]) -> dict[str, _Run]:
    """Return the definition's runs at the context's scale, all checked."""
    definition, runs = context.definition, {}
    scaled, more = (definition.paper_scale, definition.paper_runs) if context.scale == "paper" else ({}, {})
    for name, values in (definition.runs | more).items():
        run = validated(kind, merged(definition.common, values, scaled), f"run {name!r}")
        try:
            run.check()
        except InputError as error:
            raise InputError(f"run {name!r}, {error.subject}", error.cause, error.remedy) from error
        runs[name] = run.for_smoke() if context.scale == "smoke" else run
    if not runs:
        raise InputError("runs", "has no run", "Add one, such as [runs.default]")
    return runs


def run_each(context: Context, kind: type[_Run], measure: Callable[[Context, _Run, int], Result]) -> Result:
    """Measure each run at each of its seeds. Figures are means, and `spread` holds their standard deviations."""
    results: Result = {}
    for name, run in read_runs(context, kind).items():
        facts = run.model_dump(exclude={"seeds", "settings"}), run.resolved().model_dump()
        try:
            each = [
                cached_result(context, f"{name}, seed {seed}", (facts, seed), partial(measure, context, run, seed))
                for seed in range(run.seeds)
            ]
        except Unavailable as reason:
            results[name] = {"skipped": str(reason)}
        else:
            spread = {"spread": _across(each, _deviation)} if run.seeds > 1 else {}
            results[name] = {"seeds": run.seeds} | mean_of(each) | spread
    return {"runs": results}


def cached_result(context: Context, name: str, facts: object, measure: Callable[[], Result]) -> Result:
    """Return what `measure` gives for these facts, this data and this code, calling it only the first time."""
    path = make_folder(context.out.parent / "runs", "--out") / f"{run_key(context, facts)}.json"
    if not path.exists():
        context.progress(name, 0, 1)
        began = time.perf_counter()
        result = measure()
        with replacing(path) as file:
            file.write(json.dumps(result | {"seconds": round(time.perf_counter() - began)}).encode())
        context.progress(name, 1, 1)
    return json.loads(path.read_text())


def run_key(context: Context, facts: object) -> str:
    """Return a hash of the facts, the data, the package's source and the bundled models."""
    data = context.data and data_digest(context.data)
    whole = context.scale == "smoke", facts, data, source_digest("**/*.py", "model/*/*.rfw")
    return hashlib.sha256(repr(whole).encode()).hexdigest()


def user_cache() -> Cache:
    return Cache(home_folder(None, "cache"))


def generated_examples(facts: object, spec: ModelSpec, make: Callable[[], Iterable[tuple[Example, int]]]) -> ExampleSet:
    """Return the examples that `make` yields with their labels, cached under the facts and the code that makes them."""
    code = code_digest(), source_digest("simulate/**/*.py", "bench/fdl/task.py", "bench/lsnet/windows.py")
    key = hashlib.sha256(repr((facts, spec.front_end, code)).encode()).hexdigest()

    def fill(folder: Path) -> None:
        write_examples(folder, ((example, label, False) for example, label in make()))

    return kept_examples(user_cache(), f"bench-{key[:24]}", fill, spec)


def mean_of(results: Sequence[Result]) -> Result:
    """Return the mean of each figure over results of one shape.

    >>> mean_of([{"accuracy": 0.5, "losses": [2, 1]}, {"accuracy": 1.0, "losses": [4, 1]}])
    {'accuracy': 0.75, 'losses': [3.0, 1]}
    """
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
    """Return a hash of the files' names, sizes and times, which reads none of them."""
    files = sorted(path for path in (folder, *folder.rglob("*")) if path.is_file())
    stamps = [(path.resolve(), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
