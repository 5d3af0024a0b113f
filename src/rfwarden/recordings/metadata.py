"""The parts of a .sigmf-meta file that we use."""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from rfwarden.core.errors import InputError
from rfwarden.core.units import parse_hertz
from rfwarden.recordings import limits
from rfwarden.recordings.access import reading, size_of
from rfwarden.recordings.description import MAX_FREQUENCY_HZ
from rfwarden.recordings.mistakes import explain, refuse_misspelling
from rfwarden.recordings.sample_types import SIGMF_TYPES, TYPE_CHOICES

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
    model_config = ConfigDict(extra="allow")

    sample_start: Count = 0
    global_index: Count | None = None
    frequency: Frequency | None = None
    header_bytes: Count = 0

    @property
    def time_s(self) -> float | None:
        """Its core:datetime as Unix time, or None if it has none in ISO 8601."""
        with suppress(ValueError):
            time = datetime.fromisoformat(str((self.model_extra or {}).get("core:datetime")))
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return None

    @property
    def rates_hz(self) -> dict[str, float]:
        """By key, each number that may be a sample rate."""
        rates_hz = {}
        for key, value in (self.model_extra or {}).items():
            with suppress(ValueError):
                if _RATE_LIKE_KEY.search(key) and (rate_hz := parse_hertz(str(value))):
                    rates_hz[key] = rate_hz
        return rates_hz


class Entry(_Section):
    """An annotation in SigMF's terms."""

    sample_start: Count
    sample_count: Count | None = None
    freq_lower_edge: Frequency | None = None
    freq_upper_edge: Frequency | None = None
    label: str | None = None
    generator: str | None = None
    comment: str | None = None


class Metadata(BaseModel):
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
        """The stated centre at a sample that is counted from the file's first."""
        return self.captures[max(self._next_capture(sample) - 1, 0)].frequency

    def capture_end(self, sample: int) -> int | None:
        """The first sample of the capture after this sample's, both counted from the file's first; None in the last."""
        index = self._next_capture(max(sample, 0))
        return self.captures[index].sample_start - self.global_.offset if index < len(self.captures) else None

    def _next_capture(self, sample: int) -> int:
        return bisect_right(self.captures, sample + self.global_.offset, key=lambda capture: capture.sample_start)


def check_metadata_size(path: Path, size: int) -> None:
    if size > limits.METADATA_BYTES:
        raise InputError(path, f"has over {limits.METADATA_BYTES >> 20} MB of metadata, which is the limit", _SPLIT)


def read_document(path: Path) -> Document:
    check_metadata_size(path, size_of(path))
    with reading(path) as file:
        return decode_document(path, file.read())


def decode_document(path: Path, content: bytes) -> Document:
    # Before parsing, which takes 25 times the file's size for a list of empty objects.
    if content.count(b"{") + content.count(b"[") > 8 * limits.ANNOTATIONS:
        raise InputError(path, f"has more entries than the limit of {limits.ANNOTATIONS:,} annotations allows", _SPLIT)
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
    for key in ("captures", "annotations"):
        if isinstance(entries := document.get(key), list) and len(entries) > limits.ANNOTATIONS:
            raise InputError(path, f"has {len(entries):,} {key}, and the limit is {limits.ANNOTATIONS:,}", _SPLIT)
    refuse_misspelling(path, document)
    try:
        return Metadata.model_validate(document)
    except ValidationError as error:
        raise explain(path, error) from error
