"""A site's additions to a model that it does not own: a bundled one, or a fleet's release.

The file is safetensors, with JSON in its header. It keeps each enrolment's examples and not their statistics, which
hold for one network alone.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from rfwarden.core.arrays import Tensors
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.dsp.front_end import Example
from rfwarden.model.calibration import Calibration, Enrolled
from rfwarden.model.file import unpack
from rfwarden.model.model import Model
from rfwarden.workflows.enrolment import Enrolment, with_enrolment

SUFFIX = ".additions"
_KEY = "additions"
_SIGNS_OF_DAMAGE = (OSError, ValueError, KeyError, safetensors.SafetensorError)


class _Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[2] = 2
    enrolments: tuple[Enrolled, ...]
    kinds: dict[str, Kind]
    calibration: Calibration | None


class _Version1(BaseModel):
    """A JSON file in the home's `site/`, beside a file of examples for each enrolment."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    model: str
    enrolments: tuple[Enrolled, ...] = ()
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Additions:
    enrolments: tuple[Enrolled, ...] = ()
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The kinds that the site has stated, which hold whatever a release says."""
    calibration: Calibration | None = None
    arrays: Tensors = field(default_factory=dict)
    """`ID.FRONT_END/images` (n, channels, size, size) and `ID.FRONT_END/signatures` (n, features) of each enrolment."""

    def applied(self, release: Model, warn: Callable[[str], None]) -> Model:
        """Return the release with these additions. `warn` is told of an enrolment that does not fit it."""
        model, present = release, {each.id for each in release.manifest.enrolments}
        for facts in self.enrolments:
            if facts.id in present:
                continue
            if examples := self._examples(facts, release):
                model = with_enrolment(model, Enrolment(facts, examples))
            else:
                warn(f"{facts.label} is not in this model, and no examples that fit it are kept. Enrol it again.")
        # An enrolment under one of the release's labels adds a variant, and leaves the kind to the release.
        kinds = {label: release.manifest.kind(label) for label in release.manifest.labels} | self.kinds
        model = model.with_kinds({label: kind for label, kind in kinds.items() if label in model.manifest.labels})
        return model.with_calibration(self.calibration) if self.calibration else model

    def with_enrolment(self, enrolment: Enrolment, model: Model) -> "Additions":
        """Add examples that the model's front end made. They replace any of that label that do not fit the model."""
        facts, group = enrolment.facts, _group(enrolment.facts, model)
        stale = {each.id for each in self.enrolments if each.label == facts.label and not self._examples(each, model)}
        kept = self.only([each for each in self.enrolments if each.id not in {facts.id, *stale}])
        arrays: Tensors = {
            f"{group}/images": np.stack([each.image for each in enrolment.examples]).astype(np.float16),
            f"{group}/signatures": np.stack([each.signature for each in enrolment.examples]),
        }
        return replace(kept, enrolments=(*kept.enrolments, facts), arrays=kept.arrays | arrays)

    def only(self, enrolments: Sequence[Enrolled]) -> "Additions":
        """Return a copy with these enrolments, and the examples of no others."""
        ids = tuple(each.id for each in enrolments)
        arrays = {name: value for name, value in self.arrays.items() if name.startswith(ids)}
        return replace(self, enrolments=tuple(enrolments), arrays=arrays)

    def relabelled(self, label: str, new: str | None) -> "Additions":
        """Return a copy with the label renamed, or with nothing about it if `new` is None."""
        enrolments = [each for each in self.enrolments if new or each.label != label]
        kept = self.only(
            [each.model_copy(update={"label": new}) if each.label == label else each for each in enrolments]
        )
        kinds = {each: kind for each, kind in self.kinds.items() if each not in (label, new)}
        if new and label in self.kinds:
            kinds[new] = self.kinds[label]
        return replace(kept, kinds=kinds, calibration=self.calibration and self.calibration.relabelled(label, new))

    def _examples(self, facts: Enrolled, model: Model) -> list[Example]:
        arrays = unpack(self.arrays, _group(facts, model))
        try:
            pairs = zip(arrays["images"].astype(np.float32), arrays["signatures"], strict=True)
            return [Example(image, signature, 0.0) for image, signature in pairs]
        except (KeyError, ValueError):
            return []


def load_additions(path: Path) -> Additions:
    """Return what the file holds, or no additions if there is no file."""
    if not os.path.exists(path):  # noqa: PTH110 (a scan needs no home, and `Path.exists` raises if it is out of reach)
        return Additions()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _Header.model_validate_json((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except _SIGNS_OF_DAMAGE as error:
        raise _unreadable(path) from error
    return Additions(header.enrolments, header.kinds, header.calibration, arrays)


def save_additions(additions: Additions, path: Path) -> None:
    header = _Header(enrolments=additions.enrolments, kinds=additions.kinds, calibration=additions.calibration)
    with replacing(path) as file:
        file.write(safetensors.numpy.save(additions.arrays, {_KEY: header.model_dump_json()}))


def load_version_1(path: Path) -> tuple[Additions, dict[str, int]]:
    """Return the additions of a JSON file in `site/`, and by id the time in nanoseconds when examples were stored."""
    try:
        old = _Version1.model_validate_json(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise _unreadable(path) from error
    arrays: Tensors = {}
    stored_ns = {}
    for facts in old.enrolments:
        for file in path.parent.glob(f"{facts.id}.*.safetensors"):
            with suppress(*_SIGNS_OF_DAMAGE):  # `applied` reports the enrolment, and the others are not lost
                arrays |= {f"{file.stem}/{name}": value for name, value in safetensors.numpy.load_file(file).items()}
                stored_ns[facts.id] = file.stat().st_mtime_ns
    drones = {each.label: Kind.DRONE for each in old.enrolments if each.kind is Kind.DRONE}
    return Additions(old.enrolments, drones, old.calibration, arrays), stored_ns


def _group(facts: Enrolled, model: Model) -> str:
    return f"{facts.id}.{hashlib.sha256(model.manifest.front_end.model_dump_json().encode()).hexdigest()[:8]}"


def _unreadable(path: Path) -> InputError:
    remedy = "Upgrade rfwarden, or delete the file to do without this site's enrolments and calibration"
    return InputError(path, "cannot be read, is damaged, or was written by a newer rfwarden", remedy)
