"""A benchmark's definition: the TOML file that says what it measures and how its figures are shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rfwarden.core.errors import InputError, first_mistake
from rfwarden.core.progress import Progress
from rfwarden.core.text import read_toml

Scale = Literal["smoke", "default", "paper"]
Values = dict[str, Any]
Result = dict[str, Any]
"""Figures by name, ready for JSON."""

_FOLDER = Path(__file__).with_name("definitions")
_Model = TypeVar("_Model", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _View(Strict):
    """What tables and plots share. A path leads into the result, with a slash between keys."""

    title: str = ""
    rows: str = "runs"
    """The path to the named results. With a dot, the whole result is the one row."""
    only: tuple[str, ...] = ()
    """The names of the rows to show. Empty shows all."""


class Table(_View):
    heading: str = "Run"
    columns: dict[str, str]
    """Each heading, and its path within a row."""
    paper: dict[str, str] = {}
    """The paper's figure, for the rows that have one."""


class Plot(_View):
    """A plot: bars for numbers, lines for lists and mappings of numbers, a heat map for a mapping of mappings."""

    y: str
    x: str | None = None
    x_label: str = ""


class Definition(Strict):
    summary: str
    measure: str = ""
    """The dotted path of a function in this package."""
    parts: tuple[str, ...] = ()
    """Other experiments to run, in place of a measure."""
    data: Literal["never", "optional", "needed"] = "never"
    """Whether it takes --data."""
    common: Values = {}
    paper_scale: Values = {}
    """What --scale paper changes in every run."""
    runs: dict[str, Values] = Field(default={}, max_length=1000)
    """Each run's name, and how it differs from `common`."""
    paper_runs: dict[str, Values] = Field(default={}, max_length=1000)
    """More runs, for --scale paper alone: those that learn nothing at a smaller budget."""
    tables: tuple[Table, ...] = ()
    plots: tuple[Plot, ...] = ()


def bundled() -> dict[str, Path]:
    """Return the path of each definition that comes with the package, by name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def find_definition(name: str) -> Path:
    if Path(name).suffix.lower() == ".toml":
        return Path(name)
    if name not in bundled():
        raise InputError(name, "is not a benchmark", f"Give a .toml file, or one of {', '.join(bundled())}")
    return bundled()[name]


def read_definition(path: Path) -> Definition:
    """Read and check a definition. A user's file may name only a measure that a bundled one names.

    >>> read_definition(find_definition("compression")).measure
    'fdl.trials.trials'
    """
    definition = validated(Definition, read_toml(path), path)
    if path in bundled().values():
        return definition
    if definition.parts:
        if strangers := set(definition.parts) - bundled().keys():
            raise InputError(path, f"has the part {min(strangers)!r}", f"Use those of {', '.join(bundled())}")
        return definition
    ours = [each for each in map(read_definition, bundled().values()) if each.measure]
    # A function's name is enough, so that a definition saved with --show outlives a move of its module.
    alike = [each for each in ours if each.measure.split(".")[-1] == definition.measure.split(".")[-1]]
    if not alike:
        measures = ", ".join(sorted({each.measure for each in ours}))
        raise InputError(path, "needs a measure", f"Set measure to one of {measures}")
    if (definition.runs or definition.paper_runs or definition.common) and not alike[0].runs:
        raise InputError(path, f"has runs, and {definition.measure} takes none", "Leave them out")
    # Only the measure knows whether it reads real data.
    data = "optional" if any(each.data == "optional" for each in alike) else alike[0].data
    return definition.model_copy(update={"measure": alike[0].measure, "data": data})


def validated(model: type[_Model], values: Mapping[str, Any], subject: str | Path) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistake = first_mistake(error)
        key = ".".join(map(str, mistake.place))
        if mistake.is_unknown_key and len(mistake.place) == 1:
            raise InputError(subject, f"{key} is not a key", f"Use one of {', '.join(model.model_fields)}") from error
        raise InputError(subject, f"{key} is wrong or missing", mistake.reason) from error


def merged(first: Values, *others: Values) -> Values:
    """Merge nested mappings. Later values win, at any depth.

    >>> merged({"a": {"x": 1, "y": 2}}, {"a": {"y": 3}})
    {'a': {'x': 1, 'y': 3}}
    """
    result = dict(first)
    for other in others:
        for key, value in other.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


@dataclass(frozen=True)
class Context:
    """What a measure is given."""

    definition: Definition
    scale: Scale
    data: Path | None
    out: Path
    """A folder of the experiment's own."""
    progress: Progress

    def size(self, smoke: int, default: int) -> int:
        """Return `smoke` at the smoke scale, and `default` at the others."""
        return smoke if self.scale == "smoke" else default
