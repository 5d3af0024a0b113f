"""Saying what is wrong in SigMF metadata that someone typed, and what would be right."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rfwarden.core.errors import InputError
from rfwarden.recordings.sample_types import TYPE_CHOICES

_COUNT = "a whole number, 0 or more"
_HERTZ = "a number of hertz with no unit, up to 1e12, such as 433.92e6"
# The keys that change a result, with what they take.
_KEYS = {
    "global": {
        "datatype": TYPE_CHOICES,
        "sample_rate": "a number from 1e3 to 1e10 with no unit, such as 2.4e6",
        "dataset": "a file's name, without a folder",
        "num_channels": "a whole number from 1 to 65535",
        "offset": _COUNT,
        "trailing_bytes": _COUNT,
    },
    "captures": {"sample_start": _COUNT, "global_index": _COUNT, "frequency": _HERTZ, "header_bytes": _COUNT},
    "annotations": {
        "sample_start": _COUNT,
        "sample_count": _COUNT,
        "freq_lower_edge": _HERTZ,
        "freq_upper_edge": _HERTZ,
        "label": "text in double quotes",
    },
}
_ALLOWED = {f"core:{key}": allowed for section in _KEYS.values() for key, allowed in section.items()} | {
    "core:comment": "text in double quotes",
    "core:generator": "text in double quotes",
    "core:metadata_only": "true or false",
    "core:extensions": "a list of objects",
    "captures": "a list of objects",
    "annotations": "a list of objects",
}
# Without their prefix, these are likely to be someone's own notes.
_EVERYDAY_WORDS = ("dataset", "offset")


def explain(path: Path, error: ValidationError) -> InputError:
    first = error.errors()[0]
    place = first["loc"][: 2 if first["loc"][0] == "global" else 3]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    allowed = _ALLOWED.get(str(place[-1]), "an object")
    if first["type"] == "missing":
        return InputError(path, f"has no {key}", f"Add that key, which takes {allowed}")
    problem = first["msg"].removeprefix("Value error, ").replace("Input should", f"{first['input']!r:.60} should")
    if first["type"] == "model_type":
        problem = "it should be an object"
    remedy = "Correct that value" if allowed in problem else f"Correct that value: it takes {allowed}"
    return InputError(path, f"has a wrong {key}: {problem}", remedy)


def refuse_misspelling(path: Path, document: dict[str, Any]) -> None:
    """Unknown keys are allowed, but not one that looks like a missing key of ours: its value would be lost."""
    for section, place, entry in _entries(document):
        for key in entry:
            if (meant := _meant(section, key)) and meant not in entry:
                raise InputError(path, f"has an unknown key, {place}{key:.60}", f"If it means {meant}, write that")


def _entries(document: dict[str, Any]) -> Iterator[tuple[str | None, str, dict[str, Any]]]:
    yield None, "", document
    yield "global", "global.", document["global"]
    for section in ("captures", "annotations"):
        if isinstance(entries := document.get(section), list):
            yield from ((section, f"{section}[{n}].", each) for n, each in enumerate(entries) if isinstance(each, dict))


@lru_cache(maxsize=1024)
def _meant(section: str | None, key: str) -> str | None:
    prefix, _, word = key[:60].lower().strip().rpartition(":")
    if key in _ALLOWED or prefix not in ("", "core") or (not prefix and word in _EVERYDAY_WORDS):
        return None
    close = get_close_matches(word.removeprefix("center_"), _KEYS[section] if section else _KEYS, 1, 0.85)
    return f"{'core:' if section else ''}{close[0]}" if close else None
