"""The text and XML files that some recorders write beside their samples."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.core.units import parse_hertz
from rfwarden.recordings import limits
from rfwarden.recordings.access import explaining
from rfwarden.recordings.description import MAX_FREQUENCY_HZ, Description
from rfwarden.recordings.extensions import in_either_case, suffix_of
from rfwarden.recordings.sample_types import SIGMF_TYPES

_SIGNAL_HOUND_TYPES = {"Complex Float": "cf32", "Complex Short": "ci16"}
# RFUAV cuts pack1 into pack1_0-1s.iq, pack1_1-2s.iq and so on.
_SLICE = re.compile(r"_\d+-\d+s$", re.IGNORECASE)


def _hertz(path: Path, values: Mapping[str, str], key: str) -> float | None:
    if key not in values:
        return None
    try:
        if 0 <= (value_hz := parse_hertz(values[key])) <= MAX_FREQUENCY_HZ:
            return value_hz or None
    except ValueError:
        pass
    raise InputError(path, f"has a wrong {key}: {values[key]!r:.60}", "Give a number of hertz, such as 2400000")


def _portapack(path: Path, content: bytes) -> Description:
    if b"\0" in content:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8")
    pairs = (line.partition("=") for line in content.decode("utf-8-sig", "replace").splitlines())
    values = {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}
    return Description("sidecar", None, _hertz(path, values, "sample_rate"), _hertz(path, values, "center_frequency"))


def _signal_hound(path: Path, content: bytes) -> Description:
    from defusedxml import ElementTree

    try:
        values = {child.tag: (child.text or "").strip() for child in ElementTree.fromstring(content)}
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(path, f"is not plain, valid XML ({error})", "Correct it, or copy it again") from error
    name = values.get("DataType")
    if name is not None and name not in _SIGNAL_HOUND_TYPES:
        raise InputError(path, f"has a wrong DataType: {name!r:.60}", f"Use {' or '.join(_SIGNAL_HOUND_TYPES)}")
    sample_type = SIGMF_TYPES[_SIGNAL_HOUND_TYPES[name]] if name else None
    return Description(
        "sidecar", sample_type, _hertz(path, values, "SampleRate"), _hertz(path, values, "CenterFrequency")
    )


@dataclass(frozen=True)
class _Kind:
    suffix: str
    mark: re.Pattern[bytes]
    """Tells a sidecar from notes of the same name."""
    read: Callable[[Path, bytes], Description]


_PORTAPACK = _Kind(".txt", re.compile(rb"(sample_rate|center_frequency)\s*=", re.IGNORECASE), _portapack)
_KINDS = {".c8": _PORTAPACK, ".c16": _PORTAPACK, ".iq": _Kind(".xml", re.compile(b"<SignalHoundIQFile"), _signal_hound)}


def find_sidecar(name: Path) -> Path | None:
    if kind := _KINDS.get(suffix_of(name)):
        for stem in (name.stem, _SLICE.sub("", name.stem)):
            path = in_either_case(name.parent / f"{stem}{kind.suffix}")
            if path and path.is_file() and kind.mark.search(_content(path).replace(b"\0", b"")):
                return path
    return None


def describe_sidecar(name: Path) -> Description:
    if (path := find_sidecar(name)) is None:
        return Description("sidecar")
    if len(content := _content(path)) > limits.SIDECAR_BYTES:
        raise InputError(path, f"is over {limits.SIDECAR_BYTES >> 20} MB, the limit for a sidecar", "Copy it again")
    return _KINDS[suffix_of(name)].read(path, content)


def _content(path: Path) -> bytes:
    with explaining(path), path.open("rb") as file:
        return file.read(limits.SIDECAR_BYTES + 1)
