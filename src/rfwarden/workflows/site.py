"""The model that a site uses: how every command opens it, and how it is changed without loss.

A user's model is one file, and changes go into it. A release (a bundled model or a fleet's) is replaced by upgrades,
so a site's changes to it go into a file of additions, which is applied to whichever release is there.

That file is safetensors, with JSON in its header. It keeps each enrolment's examples rather than their statistics,
which are valid for one network only.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from rfwarden.core.arrays import Tensors, digest
from rfwarden.core.atomic import make_folder, replacing
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, clean_description
from rfwarden.dsp.features.front_end import Example
from rfwarden.model.calibration import Calibration, Enrolled
from rfwarden.model.file import (
    BUNDLED,
    check_model_target,
    load_model,
    locked,
    model_in_place,
    model_path,
    save_model,
    unpack,
)
from rfwarden.model.model import Model
from rfwarden.model.profiles import Profile
from rfwarden.storage import home_folder, home_path
from rfwarden.workflows.enrolment import Enrolment, with_enrolment

_Value = TypeVar("_Value")
_SUFFIX = ".additions"
_KEY = "additions"
_READ_ERRORS = (OSError, ValueError, KeyError, safetensors.SafetensorError)
Notify = Callable[[str], None]
Stamp = tuple[int, int, int] | None
"""A file's inode, modification time and size, or None if it is missing."""
_DEFAULT = "drones"
_NOT_OWN = "is a bundled model or a fleet's, and cannot be replaced"
_RELEASES = ("model.rfw", "cluster.rfw", "personal.rfw")
_FLEET_STATE = ("membership.json", "fleet.sqlite")  # a sensor's, and the server's


class _Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[2] = 2
    enrolments: tuple[Enrolled, ...]
    kinds: dict[str, Kind]
    calibration: Calibration | None
    descriptions: dict[str, str] = Field(default={}, exclude_if=lambda value: not value)


class _Version1(BaseModel):
    """Version 1 of the additions: JSON in the home's `site/`, beside a file of examples for each enrolment."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    model: str
    enrolments: tuple[Enrolled, ...] = ()
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Additions:
    """A site's enrolments, kinds, descriptions and calibration, to be applied over a release."""

    enrolments: tuple[Enrolled, ...] = ()
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The kinds that the site has stated, which hold whatever a release says."""
    calibration: Calibration | None = None
    arrays: Tensors = field(default_factory=dict)
    """`ID.FRONT_END/images` (n, channels, size, size) and `ID.FRONT_END/signatures` (n, features) of each enrolment."""
    descriptions: dict[str, str] = field(default_factory=dict)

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
        model = model.with_descriptions(self.descriptions)
        return model.with_calibration(self.calibration) if self.calibration else model

    def with_enrolment(self, enrolment: Enrolment, model: Model) -> "Additions":
        """Add examples that the model's front end made. They replace any of that label that do not fit the model."""
        facts, group = enrolment.facts, _group(enrolment.facts, model)
        stale = {each.id for each in self.enrolments if each.label == facts.label and not self._examples(each, model)}
        kept = self.only([each for each in self.enrolments if each.id not in {facts.id, *stale}])
        arrays: Tensors = {
            f"{group}/images": np.stack([each.image for each in enrolment.examples]).astype(np.float16),
            f"{group}/signatures": np.stack([each.features for each in enrolment.examples]),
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
        return replace(
            kept,
            kinds=_rekeyed(self.kinds, label, new),
            descriptions=_rekeyed(self.descriptions, label, new),
            calibration=self.calibration and self.calibration.relabelled(label, new),
        )

    def _examples(self, facts: Enrolled, model: Model) -> list[Example]:
        arrays = unpack(self.arrays, _group(facts, model))
        try:
            pairs = zip(arrays["images"].astype(np.float32), arrays["signatures"], strict=True)
            return [Example(image, features, 0.0) for image, features in pairs]
        except (KeyError, ValueError):
            return []


def _rekeyed(values: Mapping[str, _Value], label: str, new: str | None) -> dict[str, _Value]:
    kept = {each: value for each, value in values.items() if each not in (label, new)}
    return kept | {new: values[label]} if new and label in values else kept


def _load_additions(path: Path) -> Additions:
    """Return what the file holds, or no additions if there is no file."""
    if not os.path.exists(path):  # noqa: PTH110 (a scan needs no home, and `Path.exists` raises if it is out of reach)
        return Additions()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _Header.model_validate_json((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except _READ_ERRORS as error:
        raise _unreadable(path) from error
    return Additions(header.enrolments, header.kinds, header.calibration, arrays, header.descriptions)


def _save_additions(additions: Additions, path: Path) -> None:
    header = _Header(
        enrolments=additions.enrolments,
        kinds=additions.kinds,
        calibration=additions.calibration,
        descriptions=additions.descriptions,
    )
    with replacing(path) as file:
        file.write(safetensors.numpy.save(additions.arrays, {_KEY: header.model_dump_json()}))


def _load_version_1(path: Path) -> tuple[Additions, dict[str, int]]:
    """Return the additions of a JSON file in `site/`, and by id the time in nanoseconds when examples were stored."""
    try:
        old = _Version1.model_validate_json(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise _unreadable(path) from error
    arrays: Tensors = {}
    stored_ns = {}
    for facts in old.enrolments:
        for file in path.parent.glob(f"{facts.id}.*.safetensors"):
            with suppress(*_READ_ERRORS):  # `applied` reports the enrolment, and the others are not lost
                arrays |= {f"{file.stem}/{name}": value for name, value in safetensors.numpy.load_file(file).items()}
                stored_ns[facts.id] = file.stat().st_mtime_ns
    drones = {each.label: Kind.DRONE for each in old.enrolments if each.kind is Kind.DRONE}
    return Additions(old.enrolments, drones, old.calibration, arrays), stored_ns


def _group(facts: Enrolled, model: Model) -> str:
    """Return the prefix of an enrolment's arrays: its id, and a hash of the front end that made them."""
    return f"{facts.id}.{hashlib.sha256(model.manifest.front_end.model_dump_json().encode()).hexdigest()[:8]}"


def _unreadable(path: Path) -> InputError:
    remedy = "Upgrade rfwarden, or delete the file to do without this site's enrolments and calibration"
    return InputError(path, "cannot be read, is damaged, or was written by a newer rfwarden", remedy)


def _quiet(_: str) -> None:
    pass


def open_site_model(name: str | Path, home: str | Path | None = None, notify: Notify = _quiet) -> Model:
    """Return the model of this bundled name or path, with the site's additions, as every command uses it.

    >>> "wifi" in open_site_model("drones", home=Path("no-additions")).manifest.labels
    True
    """
    return Site(name, home, notify).open()


@dataclass
class Draft:
    """A model that is being changed. Each change is made to both the model and the additions."""

    model: Model
    release: Model | None = None
    """The release that the additions apply to, or None if the model is written whole."""
    additions: Additions = field(default_factory=Additions)

    def enrol(self, enrolment: Enrolment) -> None:
        label, before = enrolment.facts.label, self.model.manifest
        self.model = with_enrolment(self.model, enrolment)
        self.additions = self.additions.with_enrolment(enrolment, self.model)
        kind = self.model.manifest.kind(label)
        # If a later release brings the same label, it may make it a drone, but may not silence the site's drone.
        if kind is not before.kind(label) and (label in before.labels or kind is Kind.DRONE):
            self.mark({label: kind})

    def mark(self, kinds: Mapping[str, Kind]) -> None:
        self.model = self.model.with_kinds(kinds)
        self.additions = replace(self.additions, kinds=self.additions.kinds | dict(kinds))

    def describe(self, label: str, description: str) -> None:
        """Give a label the plain words that are shown with it. Empty text removes them."""
        self.model.manifest.index(label)
        described = {label: clean_description(description, "DESCRIPTION")}
        self.model = self.model.with_descriptions(described)
        self.additions = replace(self.additions, descriptions=self.additions.descriptions | described)

    def calibrate(self, calibration: Calibration) -> None:
        self.model = self.model.with_calibration(calibration)
        self.additions = replace(self.additions, calibration=calibration)

    def rename(self, label: str, new: str) -> None:
        self._require_own(label)
        index = self.model.manifest.index(label)
        self.model = self.model.renamed(label, new)
        self.additions = self.additions.relabelled(label, self.model.manifest.labels[index])

    def remove(self, label: str) -> None:
        """Remove a label. Of a release's own label, only the site's variants and mark can go."""
        if self.release and any(each.label == label for each in self.additions.enrolments):
            self.additions = self.additions.relabelled(label, None)
            self.model = self.additions.applied(self.release, _quiet)
        else:
            self._require_own(label)
            self.model = self.model.without(label)

    def restore(self, earlier: "Draft") -> None:
        """Return to an earlier draft. A release stays as it is now, as only its additions are the site's."""
        self.additions = earlier.additions
        self.model = self.additions.applied(self.release, _quiet) if self.release else earlier.model

    def _require_own(self, label: str) -> None:
        if self.release and label in self.release.manifest.labels:
            cause = "belongs to a model that upgrades or the fleet replace"
            raise InputError(label, cause, "Use `model mark` on it, or write a model of your own with --out")


class Site:
    """The model file and the additions behind one bundled name or path.

    `notify` is told of migrations and copies. `warn`, if given, is told of an enrolment that cannot be used.
    """

    def __init__(
        self, name: str | Path, home: str | Path | None, notify: Notify = _quiet, warn: Notify | None = None
    ) -> None:
        name, home = str(name), None if home is None else Path(home)
        self.name = name
        self._home, self._notify, self._warn = home, notify, warn or notify
        self.model_path = model_path(name)
        self.additions_path = _additions_path(name, home)
        """None for a user's own model. The file need not exist."""
        self.path = self.additions_path or self.model_path
        """The file that changes go into."""

    def open(self) -> Model:
        """Return the model with its additions applied."""
        self._migrate()
        return self._read().model

    def stamp(self) -> tuple[Stamp, Stamp]:
        """Return values that change when the model's file does, and when the file that changes go into does."""
        return _stamp(self.model_path), _stamp(self.path)

    def source(self, model: str | None = None) -> "Site":
        """Return what a change starts from: `model` if given, else what is here, else the default bundled model."""
        here = self.additions_path or (_is_file(self.path) and self.path.stat().st_size)
        other = Site(model or (self.name if here else _DEFAULT), self._home, self._notify, self._warn)
        return self if os.path.realpath(other.path) == os.path.realpath(self.path) else other

    def check_writable(self, model: str | None = None) -> None:
        """Refuse, before the work starts, what `editing` is sure to refuse."""
        if not self.additions_path:
            check_model_target(self.path)
        elif self.source(model) is not self:
            raise InputError(self.name, _NOT_OWN, "Give another --out")

    def prepare_replacement(self) -> None:
        """Refuse a name that cannot take a newly trained model, and bring into the file all that it must not lose."""
        if self.additions_path:
            raise InputError(self.name, _NOT_OWN, "Give another --out")
        check_model_target(self.path)
        self._migrate()

    @contextmanager
    def editing(self, model: str | None = None) -> Iterator[Draft]:
        """Yield a draft of `source(model)`, and write it here if the block ends without an error.

        Other writers wait meanwhile. Another model that is here is replaced only if the draft holds all of it.
        """
        self.check_writable(model)
        self._migrate()
        self.source(model)._migrate()
        if self.name in BUNDLED:
            make_folder(home_path(self._home), "--home")
        with locked(self.path):
            source = self.source(model)
            draft = source._read()
            if source is not self:
                added = draft.additions
                if added.enrolments or added.kinds or added.descriptions or added.calibration:
                    self._notify(f"{self.name} starts from {source.name} with the additions in {source.path}.")
                draft = Draft(draft.model)
            yield draft
            if self.additions_path:
                _save_additions(draft.additions, self.additions_path)
                return
            if source is not self and (old := model_in_place(self.path)) and (lost := _losses(old, draft.model)):
                cause = f"holds another model, which would lose {', '.join(lost)}"
                raise InputError(self.path, cause, "Change that model itself, give another --out, or delete it first")
            save_model(draft.model, self.path)

    def _read(self) -> Draft:
        model = load_model(self.model_path)
        if not self.additions_path:
            return Draft(model)
        additions = _load_additions(self.additions_path)
        return Draft(additions.applied(model, self._warn), model, additions)

    def _migrate(self) -> None:
        """Move what version 1 kept for this model in the home's `site/` to where it belongs, once."""
        path = Path(self.name)
        key = self.name if self.name in BUNDLED else str(Path(os.path.realpath(path.parent), path.name))
        old = home_path(self._home) / "site" / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:16]}.json"
        if not (_is_file(old) and _is_file(self.model_path)):
            return
        with locked(self.path):
            if not old.exists():  # another process was first
                return
            additions, stored_ns = _load_version_1(old)
            if self.additions_path:
                self._adopt(additions)
            else:
                self._merge(additions, stored_ns, old.stem)
            try:
                old.replace(old.with_suffix(".migrated"))
            except OSError as error:
                raise InputError(old, f"cannot be renamed ({error.strerror})", "Make its folder writable") from error

    def _adopt(self, old: Additions) -> None:
        """Move version 1 additions into this release's file of additions, whose own entries win."""
        new = _load_additions(self.path)
        enrolments = tuple({each.id: each for each in (*old.enrolments, *new.enrolments)}.values())
        calibration = new.calibration or load_model(self.model_path).manifest.calibration or old.calibration
        merged = Additions(enrolments, old.kinds | new.kinds, calibration, old.arrays | new.arrays, new.descriptions)
        _save_additions(merged, self.path)
        self._notify(f"This site's additions to {self.name} were moved to {self.path}.")

    def _merge(self, old: Additions, stored_ns: Mapping[str, int], key: str) -> None:
        """Migrate version 1 additions to a user's own model.

        Enrolments that the console stored after the model was written go into it. The rest were made for an earlier
        model at this path, which the user deleted or replaced, so they go into a copy in the home's `recovered/`.
        """
        model, written_ns = load_model(self.path), self.path.stat().st_mtime_ns
        present = {each.id for each in model.manifest.enrolments}
        last = max((index for index, each in enumerate(old.enrolments) if each.id in present), default=-1)
        named = [each for each in old.enrolments[last + 1 :] if stored_ns.get(each.id, 0) > written_ns]
        if not os.access(Path(os.path.realpath(self.path)).parent, os.W_OK):
            named = []  # the sensor must still start
        rest = [each.label for each in old.enrolments if each.id not in present and each not in named]
        if old.calibration and not model.manifest.calibration:
            rest.append("a calibration")
        if rest:
            copy = home_folder(self._home, "recovered") / f"{self.path.stem}.{key[:8]}.rfw"
            whole = replace(old, calibration=model.manifest.calibration or old.calibration)
            save_model(whole.applied(model, self._warn), copy)
            self._notify(f"Not in {self.name}, and so not used: {', '.join(rest)}. A copy that lacks none: {copy}")
        if named:
            kinds = {each.label: Kind.DRONE for each in named if each.kind is Kind.DRONE}
            save_model(Additions(tuple(named), kinds, None, old.arrays).applied(model, self._warn), self.path)
            self._notify(f"Names from the console were moved into {self.name}: {', '.join(e.label for e in named)}.")


def _additions_path(name: str, home: Path | None) -> Path | None:
    """Return the file of additions of a release, or None for a user's own model."""
    if name in BUNDLED:
        return home_path(home) / f"{name}{_SUFFIX}"
    path = Path(os.path.realpath(name))
    in_home = path.parent == Path(os.path.realpath(home_path(home) / "fleet"))
    in_fleet = in_home or any(_is_file(path.parent / each) for each in _FLEET_STATE)
    return path.with_suffix(_SUFFIX) if in_fleet and path.name in _RELEASES else None


def _stamp(path: Path) -> Stamp:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns, facts.st_size


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (`Path.is_file` raises for a path that is out of reach)


def _losses(old: Model, new: Model) -> list[str]:
    """Return, in words, what `old` holds and `new` lacks."""
    before, after = old.manifest, new.manifest
    ids = {each.id for each in after.enrolments}
    variants = {each.label for each in before.enrolments if each.id not in ids}
    lost = [label for label in before.labels if label not in after.labels or label in variants]
    lost += [
        f"the kind of {label}"
        for label in before.labels
        if label not in lost and before.kind(label) not in (Kind.UNSTATED, after.kind(label))
    ]
    lost += [
        f"the description of {label}"
        for label, profile in before.profiles.items()
        if label not in lost and profile.description and not after.profiles.get(label, Profile()).description
    ]
    if before.calibration and not (
        after.calibration and set(before.calibration.residents) <= set(after.calibration.residents)
    ):
        lost.append("its calibration")
    if digest(old.weights) != digest(new.weights):
        lost.append("its network")
    return lost
