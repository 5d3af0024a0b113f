"""The TOML file that changes a run's settings."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rfwarden.core.errors import InputError
from rfwarden.core.settings import NEW_NETWORK_RATE, Settings

_MOST_CHARACTERS = 100_000  # a file with every setting has about 2,000
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise InputError(path, f"has over {_MOST_CHARACTERS:,} characters, too many for settings", "Check the path")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not valid TOML ({error})", "Correct that line") from error
    except (RecursionError, ValueError) as error:
        raise InputError(path, "has brackets too deep or a number too long to read", "Correct that value") from error


def read_settings(path: Path, defaults: Settings) -> Settings:
    """`defaults`, with the values that a TOML file gives."""
    return with_values(defaults, read_toml(path), path)


def with_values(defaults: Settings, given: dict[str, Any], source: str | Path) -> Settings:
    merged: dict[str, Any] = defaults.model_dump()
    for name, section in given.items():
        merged[name] = merged.get(name, {}) | section if isinstance(section, dict) else section
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(source, *_explain(error, defaults.model_dump())) from error
    if settings.network.is_new and not defaults.network.is_new and "learning_rate" not in given.get("training", {}):
        return settings.changed(training={"learning_rate": NEW_NETWORK_RATE})
    return settings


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
    if problem["type"] in ("literal_error", "multiple_of"):
        return cause, problem["msg"]
    return cause, f"Give {_allowed(section, rest[0])}"


def _allowed(section: str, key: str) -> str:
    schema = type(getattr(Settings(), section)).model_json_schema()["properties"][key]
    schema = (schema.get("anyOf") or schema.get("prefixItems") or [schema])[0]
    if "enum" in schema:
        return f"one of {', '.join(map(repr, schema['enum']))}"
    kind = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}[schema["type"]]
    bounds = " and ".join(f"{words} {schema[name]:g}" for name, words in _BOUNDS.items() if name in schema)
    return f"{kind} that is {bounds}" if bounds else kind
