"""SigMF: parsing and validating metadata, pairing it with its samples, and reading an archive.

The format is specified at https://sigmf.org. Only the keys that rfwarden uses are validated, and others are kept.
"""

import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from rfwarden.core.errors import InputError, first_mistake
from rfwarden.core.text import parse_hertz
from rfwarden.recordings.clips import CLIP_VERSION, CLIP_VERSION_KEY
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ
from rfwarden.recordings.sample_types import SIGMF_TYPES, TYPE_CHOICES
from rfwarden.recordings.storage import (
    DECODERS,
    UNPACK_REMEDY,
    StoredFile,
    archive_members,
    in_either_case,
    open_decompressed,
    open_file,
    size_of,
    suffix_of,
    unpacked_name,
    verify_member,
)

SIGMF_META = ".sigmf-meta"
SIGMF_DATA = ".sigmf-data"
SIGMF_VERSION = "1.2.0"
SHIFT_KEY = "rfwarden:shift_hz"
MAX_METADATA_BYTES = 128 << 20
MAX_ANNOTATIONS = 250_000
"""The limit on annotations, and also on captures. One of rfwarden's takes about 350 bytes."""

Document = dict[str, Any]
"""JSON as it was written, with the keys that we do not know."""

_JSON_REMEDY = "Correct it (JSON has double quotes, no comments and no comma before a bracket), or copy it again"
_SPLIT = "Remove annotations, or split the recording"
# SigMF has one rate for a recording, so a recorder that can change it states each capture's under a key of its own.
_RATE_KEY = re.compile(r"(?:.*:)?samp(?:le|ling)?[-_ ]?(?:rate|freq|frequency)[-_ ]?(?:hz|sps)?", re.IGNORECASE)
_RATE_LIKE_KEY = re.compile(
    r"samp(?:le|ling)?[-_ ]?(?:rate|freq)|(?:^|:)(?:(?:rx|iq)_?)?(?:rate|fs|sr)(?:_hz)?$", re.IGNORECASE
)

Count = Annotated[int, Field(ge=0, lt=2**63)]
Frequency = Annotated[float, Field(ge=-MAX_FREQUENCY_HZ, le=MAX_FREQUENCY_HZ)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: f"core:{name}", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Global(_Section):
    """The `global` object."""

    datatype: str
    sample_rate: float | None = None
    frequency: Frequency | None = None
    """It belongs in a capture, but people put it here."""
    dataset: str | None = None
    metadata_only: bool = False
    num_channels: Annotated[int, Field(ge=1, le=65535)] = 1
    offset: Count = 0
    trailing_bytes: Count = 0
    # A mapping before SigMF 1.0.
    extensions: list[dict[str, Any]] | dict[str, Any] = []
    clip: Annotated[int, Field(le=CLIP_VERSION, alias=CLIP_VERSION_KEY)] = 0

    @field_validator("datatype")
    @classmethod
    def _known_type(cls, name: str) -> str:
        if name.lower() not in SIGMF_TYPES:
            raise ValueError(f"{name!r} is not {TYPE_CHOICES}")
        return name.lower()

    @field_validator("dataset")
    @classmethod
    def _beside_metadata(cls, name: str | None) -> str | None:
        if name and (Path(name).name != name or "\0" in name):
            raise ValueError(f"{name!r} is not the name of a file in the same folder")
        return name


class Capture(_Section):
    """An item of `captures`: a run of samples with one tuning."""

    model_config = ConfigDict(extra="allow")

    sample_start: Count = 0
    global_index: Count | None = None
    frequency: Frequency | None = None
    header_bytes: Count = 0
    shift_hz: Annotated[Frequency, Field(alias=SHIFT_KEY)] = 0.0

    @property
    def time_s(self) -> float | None:
        """Its core:datetime as Unix time, or None if it has none in ISO 8601."""
        with suppress(ValueError):
            time = datetime.fromisoformat(str((self.model_extra or {}).get("core:datetime")))
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return None

    @property
    def rates_hz(self) -> dict[str, float]:
        """Each value that may be a sample rate, by its key."""
        rates_hz = {}
        for key, value in (self.model_extra or {}).items():
            with suppress(ValueError):
                if _RATE_LIKE_KEY.search(key) and (rate_hz := parse_hertz(str(value))):
                    rates_hz[key] = rate_hz
        return rates_hz


class Entry(_Section):
    """An item of `annotations`, in SigMF's own terms."""

    sample_start: Count
    sample_count: Count | None = None
    freq_lower_edge: Frequency | None = None
    freq_upper_edge: Frequency | None = None
    label: str | None = None
    generator: str | None = None
    comment: str | None = None


class Metadata(BaseModel):
    """A validated .sigmf-meta file."""

    model_config = ConfigDict(frozen=True)

    global_: Global = Field(alias="global")
    captures: Annotated[list[Capture], Field(fail_fast=True, validate_default=True)] = []
    """Sorted, and never empty."""
    annotations: Annotated[list[Entry], Field(fail_fast=True)] = []

    @field_validator("captures")
    @classmethod
    def _in_order(cls, captures: list[Capture], context: ValidationInfo) -> list[Capture]:
        captures = sorted(captures, key=lambda capture: capture.sample_start) or [Capture()]
        stated = context.data.get("global_")
        if stated and stated.frequency is not None and all(capture.frequency is None for capture in captures):
            return [capture.model_copy(update={"frequency": stated.frequency}) for capture in captures]
        return captures

    def capture_rates_hz(self) -> list[float]:
        """Return the distinct sample rates that the captures state, under any vendor's key. Usually there are none.

        A key such as `adc_sample_rate` may mean another rate than the file's, and counts only if its value changes.
        """
        by_key: dict[str, list[float]] = {}
        for capture in self.captures:
            for key, rate_hz in capture.rates_hz.items():
                by_key.setdefault(key, []).append(rate_hz)
        distinct_hz: dict[float, None] = {}
        for key, rates_hz in by_key.items():
            is_own = _RATE_KEY.fullmatch(key)
            if is_own and len(rates_hz) < len(self.captures) and self.global_.sample_rate:
                rates_hz = [self.global_.sample_rate, *rates_hz]
            if max(rates_hz) - min(rates_hz) >= 1:
                return list(dict.fromkeys(rates_hz))
            if is_own:
                distinct_hz[round(rates_hz[0], 3)] = None
        return list(distinct_hz)

    def frequency_at(self, sample: int) -> float | None:
        """Return the stated centre frequency at a sample, counted from the file's first."""
        return self.captures[max(self._next_capture(sample) - 1, 0)].frequency

    def capture_end(self, sample: int) -> int | None:
        """Return the sample at which the next capture starts, or None in the last. Both count from the file's first."""
        index = self._next_capture(max(sample, 0))
        return self.captures[index].sample_start - self.global_.offset if index < len(self.captures) else None

    def _next_capture(self, sample: int) -> int:
        return bisect_right(self.captures, sample + self.global_.offset, key=lambda capture: capture.sample_start)


def check_metadata_size(path: Path, size: int) -> None:
    if size > MAX_METADATA_BYTES:
        raise InputError(path, f"has over {MAX_METADATA_BYTES >> 20} MB of metadata, which is the limit", _SPLIT)


def read_document(path: Path) -> Document:
    """Read a .sigmf-meta file as JSON that has a `global` object, without validating its keys."""
    check_metadata_size(path, size_of(path))
    with open_file(path) as file:
        return _decode_document(path, file.read())


def _decode_document(path: Path, content: bytes) -> Document:
    # Before parsing, which takes 25 times the file's size for a list of empty objects.
    if content.count(b"{") + content.count(b"[") > 8 * MAX_ANNOTATIONS:
        raise InputError(path, f"has more entries than the limit of {MAX_ANNOTATIONS:,} annotations allows", _SPLIT)
    try:
        document = json.loads(content)
    except UnicodeDecodeError as error:
        raise InputError(path, f"is not UTF-8 text (byte {error.start})", "Save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not valid JSON ({error})", _JSON_REMEDY) from error
    if not isinstance(document, dict) or not isinstance(document.get("global"), dict):
        raise InputError(path, 'is not SigMF metadata: it has no "global" object', "Correct it, or copy it again")
    return document


def parse_metadata(path: Path, document: Document) -> Metadata:
    """Validate a document. An InputError names the file, the wrong key and what that key takes."""
    for key in ("captures", "annotations"):
        if isinstance(entries := document.get(key), list) and len(entries) > MAX_ANNOTATIONS:
            raise InputError(path, f"has {len(entries):,} {key}, and the limit is {MAX_ANNOTATIONS:,}", _SPLIT)
    _refuse_misspelled_keys(path, document)
    try:
        return Metadata.model_validate(document)
    except ValidationError as error:
        raise _validation_error(path, error) from error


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
    CLIP_VERSION_KEY: f"a version up to {CLIP_VERSION}; a later one needs a newer rfwarden",
    SHIFT_KEY: _HERTZ,
    "core:extensions": "a list of objects",
    "captures": "a list of objects",
    "annotations": "a list of objects",
}
# Without their prefix, these are likely to be someone's own notes.
_EVERYDAY_WORDS = ("dataset", "offset")


def _validation_error(path: Path, error: ValidationError) -> InputError:
    """Return the first validation error as an InputError that names the key and what it takes."""
    mistake = first_mistake(error, depth=2 if first_mistake(error).place[0] == "global" else 3)
    key, allowed = mistake.key, _ALLOWED.get(str(mistake.place[-1]), "an object")
    if mistake.kind == "missing":
        return InputError(path, f"has no {key}", f"Add that key, which takes {allowed}")
    problem = mistake.reason.replace("Input should", f"{mistake.value!r:.60} should")
    if mistake.kind == "model_type":
        problem = "it should be an object"
    remedy = "Correct that value" if allowed in problem else f"Correct that value: it takes {allowed}"
    return InputError(path, f"has a wrong {key}: {problem}", remedy)


def _refuse_misspelled_keys(path: Path, document: dict[str, Any]) -> None:
    """Refuse an unknown key that resembles a missing known one, as its value would be lost. Allow any other."""
    for section, place, entry in _objects(document):
        for key in entry:
            if (intended := _intended_key(section, key)) and intended not in entry:
                raise InputError(path, f"has an unknown key, {place}{key:.60}", f"If it means {intended}, write that")


def _objects(document: dict[str, Any]) -> Iterator[tuple[str | None, str, dict[str, Any]]]:
    """Yield each JSON object with its section, and its place as an error message shows it."""
    yield None, "", document
    yield "global", "global.", document["global"]
    for section in ("captures", "annotations"):
        if isinstance(entries := document.get(section), list):
            yield from ((section, f"{section}[{n}].", each) for n, each in enumerate(entries) if isinstance(each, dict))


@lru_cache(maxsize=1024)
def _intended_key(section: str | None, key: str) -> str | None:
    """Return the known key of which `key` looks like a misspelling, if any."""
    prefix, _, word = key[:60].lower().strip().rpartition(":")
    if key in _ALLOWED or prefix not in ("", "core") or (not prefix and word in _EVERYDAY_WORDS):
        return None
    close = get_close_matches(word.removeprefix("center_"), _KEYS[section] if section else _KEYS, 1, 0.85)
    return f"{'core:' if section else ''}{close[0]}" if close else None


def complete_stem(path: Path) -> Path:
    """Return the file that a bare SigMF stem stands for. Any other path is returned as it is."""
    suffixes = (SIGMF_META, SIGMF_DATA, SIGMF_META.upper(), SIGMF_DATA.upper())
    candidates = (path, *(Path(f"{path}{suffix}") for suffix in suffixes))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), path)


def other_half(path: Path) -> Path:
    """Return the .sigmf-data path for a .sigmf-meta, and the reverse."""
    suffix = SIGMF_DATA if suffix_of(path) == SIGMF_META else SIGMF_META
    expected = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
    return in_either_case(expected) or expected


def data_beside(metadata_path: Path) -> Path:
    """Return the .sigmf-data of the same stem, or else a compressed one."""
    plain = other_half(metadata_path)
    # Some recorders add their extension to the whole name, as in a.sigmf-data.sigmf-meta.
    names = [plain, whole] if suffix_of(whole := metadata_path.with_suffix("")) == SIGMF_DATA else [plain]
    candidates = (Path(f"{name}{suffix}") for name in names for suffix in ("", *DECODERS))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), plain)


def data_named_by(metadata_path: Path) -> Path:
    """Return the file of samples that the metadata describes: its core:dataset, or else the one beside it."""
    dataset = read_document(metadata_path)["global"].get("core:dataset")
    return metadata_path.parent / dataset if dataset and isinstance(dataset, str) else data_beside(metadata_path)


def find_metadata(data_path: Path) -> Path | None:
    """Return the metadata beside a file of samples, if it describes that file and not another of the same stem."""
    for candidate in _metadata_names(data_path):
        if os.path.lexists(candidate) and data_named_by(candidate) == data_path:
            return candidate
    return None


def free_metadata_name(data_path: Path) -> Path:
    """Return a name that `find_metadata` will try, and that no other recording has or expects."""
    for candidate in _metadata_names(data_path):
        partner = other_half(candidate)
        if not os.path.lexists(candidate) and (partner == data_path or not os.path.lexists(partner)):
            return candidate
    raise InputError(data_path, f"cannot be annotated: {candidate.name} belongs to another recording", "Rename it")


def _metadata_names(data_path: Path) -> tuple[Path, ...]:
    if suffix_of(unpacked_name(data_path)) == SIGMF_DATA:
        return other_half(unpacked_name(data_path)), Path(f"{unpacked_name(data_path)}{SIGMF_META}")
    # Other SigMF tools expect the first. The second lets a.cu8 and a.wav share a folder.
    names = data_path.with_suffix(SIGMF_META), Path(f"{data_path}{SIGMF_META}")
    return tuple(in_either_case(name) or name for name in names)


def read_archive(path: Path) -> tuple[Document | None, StoredFile]:
    """Return the metadata and the samples of an archive's one recording. The metadata is None if a cut lost it."""
    found, is_cut_off = archive_members(path)
    # macOS adds a hidden twin of each file.
    members = {str(PurePosixPath(name)).lower(): each for name, each in found if not each.name.name.startswith(".")}
    names = [name for name, each in members.items() if name.endswith(SIGMF_META) and not each.is_cut_off]
    if is_cut_off and not names:
        samples = [each for name, each in members.items() if name.endswith(SIGMF_DATA)]
        if len(samples) != 1:
            raise InputError(path, "is cut off before its samples", "Copy it again")
        return None, replace(verify_member(samples[0]), is_cut_off=True)
    if len(names) != 1:
        raise InputError(path, f"is an archive of {len(names)} SigMF recordings, not of one", UNPACK_REMEDY)
    described = members[names[0]]
    check_metadata_size(path, described.size)
    with open_decompressed(path, described.zip_member) as file:
        file.seek(described.start_byte)
        document = _decode_document(path, file.read(described.size))
    dataset = document["global"].get("core:dataset")
    wanted = PurePosixPath(names[0]).with_suffix(SIGMF_DATA)
    # Writers rename the samples as they archive them, and some leave core:dataset as it was.
    data = members.get(str(wanted.parent / str(dataset)).lower() if dataset else "") or members.get(str(wanted))
    data = data or members.get(names[0].removesuffix(SIGMF_META))
    if data is None:
        cause = f"{'is cut off' if is_cut_off else 'has no samples'}: {dataset or wanted.name} is not in the archive"
        raise InputError(path, cause, "Archive it again")
    return document, replace(verify_member(data), is_cut_off=is_cut_off)
