"""The model file: safetensors, with a JSON manifest in its header. It holds no code and no graph."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError

from rfwarden.core.arrays import Tensors, digest
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError, first_mistake
from rfwarden.core.labels import Kind
from rfwarden.core.paths import StrPath
from rfwarden.dsp.features.front_end import FRONT_END_VERSION
from rfwarden.model.gallery import Features, Gallery, stored_gallery_shapes
from rfwarden.model.model import Manifest, Model, ModelSpec
from rfwarden.model.network import weight_shapes

FORMAT_VERSION = 3
SUFFIX = ".rfw"
_LARGEST_BYTES = 256 << 20
_LARGEST_HEADER_BYTES = 4 << 20  # a bundled model's has under 50 kB
BUNDLED = ("drones", "modulations")
BUNDLED_FOLDER = Path(__file__).parent / "bundled"
_KEY = "rfwarden"
_HARMLESS_IN_VERSION_1 = ("bluetooth", "wifi", "zigbee")
_SIGNS_OF_DAMAGE = (
    safetensors.SafetensorError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class DamagedModelError(InputError):
    """The file holds nothing that any release could use, so replacing it loses nothing."""


def pack(weights: Tensors, gallery: Gallery | None) -> Tensors:
    """Return the weights and the gallery as one flat set of arrays, as a file and a round's plan hold them."""
    tensors = {f"network/{name}": value for name, value in weights.items()}
    return tensors | {f"gallery/{name}": value for name, value in (gallery.to_tensors() if gallery else {}).items()}


def unpack(tensors: Tensors, group: str) -> Tensors:
    """Return the arrays whose names begin with `group/`, such as the `network` or the `gallery` part of `pack`."""
    return {name.removeprefix(f"{group}/"): value for name, value in tensors.items() if name.startswith(f"{group}/")}


def is_model(path: Path) -> bool:
    """Return whether the path is meant as a model, by its name or its first bytes. It may still be damaged."""
    if path.suffix.casefold() == SUFFIX:
        return True
    try:
        if not path.is_file():  # opening a pipe would wait for its writer
            return False
        with path.open("rb") as file:
            return file.read(64)[8:].startswith(b'{"__metadata__":{"' + _KEY.encode())
    except OSError:
        return False


def check_model_target(path: Path) -> None:
    """Refuse, before the work starts, a path where a model cannot be written or would replace something else."""
    remedy = "Check that its folder exists and is writable"
    try:
        if path.exists() and not (path.is_file() and (is_model(path) or not path.stat().st_size)):
            raise InputError(path, "exists and is not a model", f"Give a new file name, such as site{SUFFIX}")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(path, "cannot be written", remedy)
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror})", remedy) from error


def model_in_place(path: Path) -> Model | None:
    """Return the model that writing to `path` would replace, or None if there is none or it is damaged."""
    try:
        return load_model(path) if path.exists() else None
    except DamagedModelError:
        return None


def inherited_kinds(path: Path, new: ModelSpec, private: bool) -> dict[str, Kind]:
    """Return the kinds that the unstated labels of a newly trained model take from the model that it replaces.

    A path is refused where that would cost a label, an enrolment or a calibration.
    """
    check_model_target(path)
    if not (model := model_in_place(path)):
        return {}
    old = model.manifest
    lost = [label for label in old.labels if label not in new.labels]
    enrolled = dict.fromkeys(each.label for each in old.enrolments if each.label in new.labels)
    lost += [f"the enrolment of {label}" for label in enrolled]
    if old.calibration:
        lost.append("its calibration")
    if lost:
        cause = f"holds a model that would lose {', '.join(lost)}"
        raise InputError(path, cause, "Give another --out, or delete that file first")
    kinds = {label: old.kind(label) for label in new.labels_of(Kind.UNSTATED)}
    drones = [label for label, kind in kinds.items() if kind is Kind.DRONE]
    if drones and private and old.epsilon is None:  # they may have been judged from the recordings, without noise
        cause = f"has drones ({', '.join(drones)}), and a private model takes none from a model that is not private"
        raise InputError(path, cause, "Give each with --drone, or give another --out")
    return kinds


def replace_model(model: Model, path: Path, private: bool = False) -> Model:
    """Save and return a newly trained model, with the `inherited_kinds` and descriptions of what is at `path`."""
    with locked(path):
        model = model.with_kinds(inherited_kinds(path, model.manifest, private))
        profiles = old.manifest.profiles if (old := model_in_place(path)) else {}
        described = {label: each.description for label, each in profiles.items() if each.description}
        model = model.with_descriptions(described)
        save_model(model, path)
    return model


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out while a file is read, changed and written. It is not re-entrant.

    The lock is on the folder, as the file may not exist yet and each write replaces it. Windows cannot lock
    a folder, and runs no sensor that would write at the same time.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    try:
        descriptor = os.open(Path(os.path.realpath(path)).parent, os.O_RDONLY)
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror})", "Check that its folder exists") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def save_model(model: Model, path: StrPath) -> None:
    """Write the model atomically, in the current format."""
    with replacing(Path(path)) as file:
        file.write(model_bytes(model))


def model_bytes(model: Model) -> bytes:
    tensors = {name: np.ascontiguousarray(value) for name, value in pack(model.weights, model.gallery).items()}
    manifest = model.manifest.model_dump(mode="json")
    checksum = _checksum(FORMAT_VERSION, manifest, tensors)
    header = {"format_version": FORMAT_VERSION, "manifest": manifest, "sha256": checksum}
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(header)})


def model_from_bytes(content: bytes) -> Model:
    with tempfile.TemporaryDirectory() as scratch:  # safetensors gives the header only of a file
        Path(scratch, "model").write_bytes(content)
        return load_model(Path(scratch, "model"))


def open_model(name: StrPath) -> Model:
    """Return a bundled model as it was shipped, or else the model at that path.

    >>> open_model("modulations").manifest.labels
    ('bpsk', 'fsk', 'ofdm', 'qam', 'qpsk')
    """
    return load_model(model_path(name))


def model_path(name: StrPath) -> Path:
    return BUNDLED_FOLDER / f"{name}{SUFFIX}" if name in BUNDLED else Path(name)


def load_model(path: StrPath) -> Model:
    """Read and check a model file of any released format. A bad or a newer one raises `InputError`."""
    path = Path(path)
    remedy = f"Give a file that `rfwarden train` wrote, or a bundled model ({', '.join(BUNDLED)})"
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(path, "is a folder" if path.is_dir() else "is a pipe or a device", remedy)
        if size > _LARGEST_BYTES:
            raise InputError(path, f"is over {_LARGEST_BYTES >> 20} MB, too large for a model", "Check the path")
        with path.open("rb") as start:
            if _LARGEST_HEADER_BYTES < int.from_bytes(start.read(8), "little") < size:
                cause = f"has a header of over {_LARGEST_HEADER_BYTES >> 20} MB, too large for a model"
                raise InputError(path, cause, "Check the path")
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            if header["format_version"] > FORMAT_VERSION:
                cause = f"has model format {header['format_version']}, and this rfwarden reads up to {FORMAT_VERSION}"
                raise InputError(path, cause, "Upgrade rfwarden")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        checksum = _checksum(header["format_version"], header["manifest"], tensors)
        if header["format_version"] < 1 or header["sha256"] != checksum:
            raise ValueError("its checksum does not match")
        if (version := header["manifest"]["front_end"].get("version", 1)) > FRONT_END_VERSION:
            cause = f"has front end version {version}, and this rfwarden has up to {FRONT_END_VERSION}"
            raise InputError(path, cause, "Upgrade rfwarden")
        model = _checked(Manifest.model_validate(header["manifest"]), tensors)
        if header["format_version"] < 2:
            model = _from_version_1(model)
        return _from_version_2(model) if header["format_version"] < 3 else model
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror or error})", remedy) from error
    except ValidationError as error:  # the checksum held, so this is how it was written
        cause = f"has a setting ({first_mistake(error).key}) that this rfwarden cannot use"
        raise InputError(path, cause, "Upgrade rfwarden, or train it again") from error
    except _SIGNS_OF_DAMAGE as error:
        remedy = "Copy it again, or train it again"
        raise DamagedModelError(path, "is damaged, or is not an rfwarden model", remedy) from error


def _from_version_1(model: Model) -> Model:
    """Give kinds to the labels of a file that marks only drones.

    Enrolled labels and the bundled links stay silent. Nobody said that a trained label is harmless, so it is unstated.
    A calibrated file may state an epsilon, which does not hold for it.
    """
    manifest, trained = model.manifest, model.trained_labels
    silent = [
        label
        for label in manifest.labels_of(Kind.UNSTATED)
        if label not in trained or (model.has_background_class and label in _HARMLESS_IN_VERSION_1)
    ]
    marked = model.with_kinds(dict.fromkeys(silent, Kind.HARMLESS))
    return marked.with_calibration(manifest.calibration) if manifest.calibration else marked


def _from_version_2(model: Model) -> Model:
    """Give a copy of an earlier bundled model the profiles that today's has for its links."""
    if not model.gallery.cost_ratios.any():
        return model
    with safetensors.safe_open(model_path(BUNDLED[0]), "numpy") as file:
        profiles = Manifest.model_validate(json.loads(file.metadata()[_KEY])["manifest"]).profiles
    for label in {each.label for each in model.manifest.enrolments} & profiles.keys():
        profiles[label] = profiles[label].with_variant((), model.manifest.kind(label) is Kind.HARMLESS)
    return model.with_profiles({label: each for label, each in profiles.items() if label in model.trained_labels})


def _checksum(version: int, manifest: object, tensors: Tensors) -> str:
    covered = [manifest, digest(tensors), *[version] * (version >= 3)]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _checked(manifest: Manifest, tensors: Tensors) -> Model:
    """Raise ValueError unless the arrays are the ones that the manifest describes, and can be used."""
    weights, stored = unpack(tensors, "network"), unpack(tensors, "gallery")
    architecture, outputs = manifest.architecture, len(weights["head.bias"])
    expected = (
        weight_shapes(architecture, outputs),
        stored_gallery_shapes(stored, outputs, manifest.space_sizes),
    )
    if tuple({name: value.shape for name, value in part.items()} for part in (weights, stored)) != expected:
        raise ValueError("its arrays have the wrong shapes")
    for name, value in tensors.items():
        positive = name.endswith((".spreads", ".running_var", "/caution"))
        wanted = np.int64 if name.endswith(("/row_labels", ".leading")) else np.float32
        if value.dtype != wanted or not np.isfinite(value).all() or (positive and value.min() < 0):
            raise ValueError(f"{name} has impossible values")
    gallery = Gallery.from_tensors(stored)
    if (
        set(gallery.prototype_labels.tolist()) != set(range(len(manifest.labels)))
        or max(architecture.side_inputs, architecture.direct_inputs) > manifest.front_end.feature_count
        or len(set(manifest.labels)) != len(manifest.labels)
        or not manifest.profiles.keys() <= set(manifest.labels)
        or manifest.front_end.image_shape != architecture.image_shape
        or manifest.thresholds.keys() != set(gallery.evidence)
    ):
        raise ValueError("its parts do not agree")
    sizes = {"embedding": 0, "signature": 0} | manifest.space_sizes
    probe = Features(np.zeros((1, outputs)), np.zeros((1, sizes["embedding"])), np.zeros((1, sizes["signature"])))
    with np.errstate(all="ignore"):
        if not all(np.isfinite(gallery.compare(probe, evidence)[1]).all() for evidence in gallery.evidence):
            raise ValueError("its gallery gives no distances")
    return Model(manifest, weights, gallery)
