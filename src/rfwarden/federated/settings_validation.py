"""Reading settings from TOML, and refusing values and combinations that cannot work, with the cause and a remedy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rfwarden.core.errors import InputError, first_mistake
from rfwarden.core.text import read_toml
from rfwarden.federated.settings import NEW_NETWORK, Settings

_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}
BY_COORDINATE = ("median", "trimmed-mean")
_UNWEIGHTED = (*BY_COORDINATE, "krum")


def read_settings(path: Path, defaults: Settings) -> Settings:
    """Return `defaults` with the values that a TOML file gives."""
    return with_values(defaults, read_toml(path), path)


def with_values(defaults: Settings, given: dict[str, Any], source: str | Path) -> Settings:
    """Return `defaults` with the values in `given`, by section. An error names `source`.

    >>> with_values(Settings(), {"training": {"rounds": 30}}, "my.toml").training.rounds
    30
    """
    merged: dict[str, Any] = defaults.model_dump()
    for name, section in given.items():
        merged[name] = merged.get(name, {}) | section if isinstance(section, dict) else section
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(source, *_explain(error, defaults.model_dump())) from error
    is_new = settings.network.is_new and not defaults.network.is_new
    if is_new:
        settings = settings.changed(training=NEW_NETWORK | given.get("training", {}))
    # Top-k is nearly free only where sparse updates are averaged, and where they adjust a trained network.
    if is_new or settings.aggregation.rule in _UNWEIGHTED:
        settings = settings.changed(compression={"top_k": 1} | given.get("compression", {}))
    return settings


def _explain(error: ValidationError, defaults: dict[str, dict[str, Any]]) -> tuple[str, str]:
    """Return the cause and the remedy of the first problem."""
    mistake = first_mistake(error, depth=2)
    key, (section, *rest) = mistake.key, map(str, mistake.place)
    if mistake.is_unknown_key:
        if home := next((name for name, keys in defaults.items() if mistake.place[-1] in keys), None):
            return f"{key} is in the wrong place", f"Put it under [{home}]"
        return mistake.cause, f"Use one of {', '.join(defaults[section] if rest else defaults)}"
    if not rest:
        return f"{key} is a section, not a value", f"Write [{key}], and its settings on the lines below"
    cause, default = mistake.cause, defaults[section][rest[0]]
    if isinstance(default, tuple) and mistake.kind in ("missing", "too_long", "tuple_type"):
        return cause, f"Give {len(default)} values, such as {list(default)}"
    if mistake.kind in ("literal_error", "multiple_of"):
        return cause, mistake.reason
    return cause, f"Give {allowed_values(section, rest[0])}"


def allowed_values(section: str, key: str) -> str:
    """Return in words what a setting accepts, from its type."""
    schema = type(getattr(Settings(), section)).model_json_schema()["properties"][key]
    schema = (schema.get("anyOf") or schema.get("prefixItems") or [schema])[0]
    if "enum" in schema:
        return f"one of {', '.join(map(repr, schema['enum']))}"
    kind = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}[schema["type"]]
    bounds = " and ".join(f"{words} {schema[name]:g}" for name, words in _BOUNDS.items() if name in schema)
    return f"{kind} that is {bounds}" if bounds else kind


def allowed_faulty(settings: Settings, updates: int) -> int:
    """Return f, the Byzantine updates that Krum and the trimmed mean allow for: at least one, unless the share is 0."""
    share = settings.aggregation.faulty_share
    return max(int(share * updates + 1e-9), int(share > 0))


def fewest_updates(settings: Settings, updates: int) -> int:
    """Return how many updates the rule needs to withstand the f that it allows for among `updates`."""
    faulty = allowed_faulty(settings, updates)
    needs = {"krum": 2 * faulty + 3, "multi-krum": 2 * faulty + 3, "trimmed-mean": 2 * faulty + 1}
    return needs.get(settings.aggregation.rule, 1)


def validate_settings(settings: Settings, sensors: int | None, validated: bool, private: bool = False) -> None:
    """Raise `InputError` for the first conflict among settings that are each valid.

    `sensors` is None while their number is not known. `validated` says whether the coordinator has its own recordings.
    """
    for key, cause, remedy in (*_conflicts(settings, sensors, validated), *_privacy_conflicts(settings, private)):
        raise InputError(key, cause, remedy)


def _privacy_conflicts(settings: Settings, private: bool) -> Iterator[tuple[str, str, str]]:
    if settings.privacy.unit_s and not private:
        yield "privacy.unit_s", "is set, but the run is not private", "Give --epsilon"
    if settings.network.trained == "head" and not private:
        cause = "is 'head', and only a private run trains that: others fit it to the class statistics"
        yield "network.trained", cause, "Use 'top' or 'all'"
    if private and settings.training.patience:
        yield "training.patience", "needs the sensors' losses, which a private run keeps back", "Leave it out"
    if private and settings.aggregation.clusters > 1:
        yield "aggregation.clusters", "cannot be told apart through the noise of a private run", "Leave it out"
    if private and settings.simulation.label_skew:
        yield "simulation.label_skew", "would make one recording's place depend on the others", "Use --sites"


def _conflicts(settings: Settings, sensors: int | None, validated: bool) -> Iterator[tuple[str, str, str]]:
    aggregation, federation, rule = settings.aggregation, settings.federation, settings.aggregation.rule
    if settings.compression.top_k < 1 and rule in BY_COORDINATE:
        cause = f"leaves most values at zero, so the rule {rule!r} would erase the updates"
        yield "compression.top_k", cause, "Use the rule 'filtered', or 8 bits alone"
    if aggregation.weights == "performance" and rule in _UNWEIGHTED:
        yield "aggregation.weights", f"has no effect under the rule {rule!r}", "Use 'filtered', 'mean' or 'multi-krum'"
    if aggregation.weights == "performance" and not validated:
        cause = "is 'performance', which is measured on the coordinator's own recordings"
        yield "aggregation.weights", cause, "Give those with --validation DIR"
    if aggregation.clusters > 1 and aggregation.cluster_after >= settings.training.rounds:
        yield "aggregation.cluster_after", "leaves the clusters no round to train in", "Set it below training.rounds"
    if aggregation.clusters > 1 and fewest_updates(settings, 1) > 1:
        cause = f"may leave a sensor on its own, and the rule {rule!r} needs several"
        yield "aggregation.clusters", cause, "Use the rule 'filtered'"
    asked = min(filter(None, (sensors, federation.sensors_per_round)), default=None)
    if federation.buffer and asked and federation.buffer > asked:
        yield "federation.buffer", f"can never fill, as {asked} sensors work at a time", f"Set it to {asked} or less"
    if sensors and settings.simulation.attack != "none" and not round(settings.simulation.faulty_share * sensors):
        yield "simulation.faulty_share", f"makes none of {sensors} sensors faulty", "Raise it, or use more sensors"
    if sensors and aggregation.clusters > sensors:
        yield "aggregation.clusters", f"is more than the {sensors} sensors", "Ask for fewer clusters"
    if sensors and aggregation.edges > sensors:
        yield "aggregation.edges", f"is more than the {sensors} sensors", "Ask for fewer edges"
    if updates := federation.buffer or asked:
        each = max(updates // (aggregation.edges or 1), 1)
        if each < (fewest := fewest_updates(settings, each)):
            place = "an edge" if aggregation.edges else "a round"
            cause = f"{rule!r} needs {fewest} updates to withstand {allowed_faulty(settings, each)} faulty, "
            yield "aggregation.rule", f"{cause}and {place} has {each}", "Use more sensors, or the rule 'filtered'"
