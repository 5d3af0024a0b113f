"""The TOML file that says what an experiment measures, and how its figures are shown."""
# MERGED bench.experiment: What every benchmark is given, and what it returns.

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rfwarden.core.errors import InputError, first_mistake
from rfwarden.core.progress import Progress
from rfwarden.federated.settings_validation import read_toml

Scale = Literal["smoke", "default", "paper"]
Values = dict[str, Any]

_FOLDER = Path(__file__).with_name("definitions")
_Model = TypeVar("_Model", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _View(Strict):
    """A path leads into the figures, with a slash between keys. The empty path stays where it is."""

    title: str = ""
    rows: str = "runs"
    """The path to the named results. With a dot, the whole result is the one row."""
    only: tuple[str, ...] = ()
    """Which of them, if not all."""


class Table(_View):
    heading: str = "Run"
    columns: dict[str, str]
    """Each heading, and its path within a row."""
    paper: dict[str, str] = {}
    """The paper's figure, for the rows that have one."""


class Plot(_View):
    """Bars for numbers, lines for lists and mappings of numbers, and a heat map for a mapping of mappings."""

    y: str
    x: str | None = None
    x_label: str = ""


class Definition(Strict):
    summary: str
    measure: str = ""
    """A function of this package."""
    parts: tuple[str, ...] = ()
    """Other experiments to run, in place of a measure."""
    data: Literal["never", "optional", "needed"] = "never"
    """Whether it takes --data."""
    common: Values = {}
    paper_scale: Values = {}
    """What --scale paper changes in every run."""
    runs: dict[str, Values] = Field(default={}, max_length=1000)
    """Each run's name, and how it differs from `common`."""
    tables: tuple[Table, ...] = ()
    plots: tuple[Plot, ...] = ()


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def find_definition(name: str) -> Path:
    if Path(name).suffix.lower() == ".toml":
        return Path(name)
    if name not in bundled():
        raise InputError(name, "is not a benchmark", f"Give a .toml file, or one of {', '.join(bundled())}")
    return bundled()[name]


def read_definition(path: Path) -> Definition:
    definition = validated(Definition, read_toml(path), path)
    if path in bundled().values():
        return definition
    if definition.parts:
        if strangers := set(definition.parts) - bundled().keys():
            raise InputError(path, f"has the part {min(strangers)!r}", f"Use those of {', '.join(bundled())}")
        return definition
    ours = {each.measure: each for each in map(read_definition, bundled().values()) if each.measure}
    if (like := ours.get(definition.measure)) is None:
        raise InputError(path, "needs a measure", f"Set measure to one of {', '.join(sorted(ours))}")
    if (definition.runs or definition.common) and not like.runs:
        raise InputError(path, f"has runs, and {like.measure} takes none", "Leave them out")
    # Only the measure knows whether it reads real data.
    takes = any(
        each.data == "optional" for each in map(read_definition, bundled().values()) if each.measure == like.measure
    )
    return definition.model_copy(update={"data": "optional" if takes else like.data})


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
    """Later values win, at any depth."""
    result = dict(first)
    for other in others:
        for key, value in other.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


Result = dict[str, Any]
"""Figures by name, ready for JSON."""


@dataclass(frozen=True)
class Setting:
    definition: Definition
    scale: Scale
    data: Path | None
    out: Path
    """A folder of the experiment's own."""
    progress: Progress

    def size(self, smoke: int, default: int) -> int:
        return smoke if self.scale == "smoke" else default


Experiment = Callable[[Setting], Result]
