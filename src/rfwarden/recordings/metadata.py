"""The parts of a .sigmf-meta file that we use."""

import json
from bisect import bisect_right
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rfwarden.core.errors import InputError
from rfwarden.recordings.access import reading
from rfwarden.recordings.description import MAX_FREQUENCY_HZ
from rfwarden.recordings.sample_types import SIGMF_TYPES, TYPE_CHOICES

Document = dict[str, Any]
"""JSON as it was written, with the keys that we do not know."""

Count = Annotated[int, Field(ge=0, lt=2**63)]
Frequency = Annotated[float, Field(ge=-MAX_FREQUENCY_HZ, le=MAX_FREQUENCY_HZ)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: f"core:{name}", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Global(_Section):
    datatype: str
    sample_rate: float | None = None
    dataset: str | None = None
    metadata_only: bool = False
    num_channels: Annotated[int, Field(ge=1)] = 1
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
    sample_start: Count = 0
    frequency: Frequency | None = None
    header_bytes: Count = 0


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
    captures: list[Capture] = [Capture()]
    """Sorted, and never empty."""
    annotations: list[Entry] = []

    @field_validator("captures")
    @classmethod
    def _in_order(cls, captures: list[Capture]) -> list[Capture]:
        return sorted(captures, key=lambda capture: capture.sample_start) or [Capture()]

    def frequency_at(self, sample: int) -> float | None:
        """The stated centre at a sample that is counted from the file's first."""
        index = bisect_right(self.captures, sample + self.global_.offset, key=lambda capture: capture.sample_start)
        return self.captures[max(index - 1, 0)].frequency


def read_document(path: Path) -> Document:
    with reading(path) as file:
        content = file.read()
    try:
        document = json.loads(content)
    except UnicodeDecodeError as error:
        raise InputError(path, f"is not UTF-8 text (byte {error.start})", "Save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not valid JSON ({error})", "Correct it, or copy it again") from error
    if not isinstance(document, dict) or not isinstance(document.get("global"), dict):
        raise InputError(path, 'is not SigMF metadata: it has no "global" object', "Correct it, or copy it again")
    return document


def parse_metadata(path: Path, document: Document) -> Metadata:
    try:
        return Metadata.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])[1:]
        if first["type"] == "missing":
            raise InputError(path, f"has no {key}", "Add that key") from error
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", f"{first['input']!r:.60} should")
        if first["type"] == "model_type":
            problem = "it should be an object"
        raise InputError(path, f"has a wrong {key}: {problem}", "Correct that value") from error
