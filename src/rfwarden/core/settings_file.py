"""The TOML file that changes a run's settings."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rfwarden.core.errors import InputError
from rfwarden.core.settings import Settings


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not valid TOML ({error})", "Correct that line") from error


def read_settings(path: Path, defaults: Settings) -> Settings:
    """`defaults`, with the values that a TOML file gives."""
    given = read_toml(path)
    merged: dict[str, Any] = defaults.model_dump()
    for name, section in given.items():
        merged[name] = merged.get(name, {}) | section if isinstance(section, dict) else section
    try:
        return Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(path, *_explain(error, defaults.model_dump())) from error


def _explain(error: ValidationError, defaults: dict[str, dict[str, Any]]) -> tuple[str, str]:
    """The cause and the remedy of the first problem."""
    problem = error.errors()[0]
    section, *rest = map(str, problem["loc"][:2])
    key = ".".join((section, *rest))
    if problem["type"] == "extra_forbidden":
        if home := next((name for name, keys in defaults.items() if problem["loc"][-1] in keys), None):
            return f"{key} is in the wrong place", f"Put it under [{home}]"
        return f"{key} is not a setting", f"Use one of {', '.join(defaults[section] if rest else defaults)}"
    if not rest:
        return f"{key} is a section, not a value", f"Write [{key}], and its settings on the lines below"
    cause, default = f"{key} cannot be {problem['input']!r}", defaults[section][rest[0]]
    if isinstance(default, tuple) and problem["type"] in ("missing", "too_long", "tuple_type"):
        return cause, f"Give {len(default)} values, such as {list(default)}"
    return cause, problem["msg"].removeprefix("Value error, ")
