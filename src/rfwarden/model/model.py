"""A model, which is all that passes from learning to sensing: a manifest, the network's weights and a gallery.

Its side layer takes the features as they are measured. Training needs inputs of about unit variance, so it holds
weights for standardised features, with their centre and scale. `for_training` and `for_sensing` convert them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.labels import LONGEST_LABEL, Kind, clean_label
from rfwarden.dsp.features.front_end import BurstFrontEnd, FrontEnd
from rfwarden.dsp.features.parts import PARTS
from rfwarden.dsp.interference import MOST_INTERFERERS, Interferer
from rfwarden.model.calibration import Calibration, Enrolled
from rfwarden.model.gallery import SPACES, Evidence, Gallery
from rfwarden.model.profiles import ANYWHERE, Profile

Label = Annotated[str, Field(min_length=1, max_length=LONGEST_LABEL)]
Origin = Literal["bundled", "trained", "enrolled"]

CENTRE, SCALE = "input.centre", "input.scale"
HEAD_CENTRE = "input.head_centre"
"""Where present, the head takes its inputs less this."""
LEAST_SCALE = 0.05  # so that a feature that hardly varied is not blown up
_SHOWN_LABELS = 6


class ModelSpec(BaseModel):
    """What is fixed before training starts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: tuple[Label, ...] = Field(min_length=1)
    drones: tuple[Label, ...] = ()
    """The labels that are drone links."""
    harmless: tuple[Label, ...] = Field(default=(), exclude_if=lambda value: not value)
    """The labels that raise no alert. A label that is in neither list is unstated, and alerts under its name."""
    front_end: FrontEnd
    architecture: Architecture

    def kind(self, label: str) -> Kind:
        """Return the label's kind. One that the model lacks is unstated."""
        if label in self.drones:
            return Kind.DRONE
        return Kind.HARMLESS if label in self.harmless else Kind.UNSTATED

    def labels_of(self, kind: Kind) -> tuple[str, ...]:
        return tuple(label for label in self.labels if self.kind(label) is kind)

    def index(self, label: str) -> int:
        """Return the label's place in `labels`, or raise `InputError`."""
        if label not in self.labels:
            raise InputError(label, "is not a label of the model", f"Choose among {', '.join(self.labels)}")
        return self.labels.index(label)

    def with_kinds(self, kinds: Mapping[str, Kind]) -> Self:
        """Return a copy in which these labels have these kinds. A label that the model lacks raises `InputError`."""
        merged = [self.kind(label) for label in self.labels]
        for label, kind in kinds.items():
            merged[self.index(label)] = kind
        drones = tuple(label for label, kind in zip(self.labels, merged, strict=True) if kind == Kind.DRONE)
        harmless = tuple(label for label, kind in zip(self.labels, merged, strict=True) if kind == Kind.HARMLESS)
        return self.model_copy(update={"drones": drones, "harmless": harmless})

    @property
    def space_sizes(self) -> dict[str, int]:
        sizes = (self.architecture.widths[-1], self.front_end.feature_count)
        return dict(zip(SPACES, sizes, strict=True)) if self.front_end.feature_count else {}

    def require_bursts(self, subject: str) -> None:
        """Refuse a model that cannot be used for tracks, alerts and enrolments."""
        if not isinstance(self.front_end, BurstFrontEnd):
            cause = "takes whole windows and finds no bursts, so it can only scan and evaluate"
            raise InputError(subject, cause, "Use a model of the default recipe")

    def leading(self, space: str) -> int:
        """Return how many of the space's first features are a burst's widths and duration."""
        sized = isinstance(self.front_end, BurstFrontEnd) and self.front_end.parts[0] == "size"
        return PARTS["size"].size if sized and space == "signature" else 0


class Manifest(ModelSpec):
    """All of a model that is not an array."""

    thresholds: dict[Evidence, Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    """A burst whose novelty is higher is unknown."""
    wrong_rejections: float | None = Field(ge=0, le=1)
    """The share of held-out examples above the threshold; None if there were none to set it from."""
    data: str
    """What it was trained on, in a sentence, without names of files."""
    epsilon: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The privacy spent; None if training was not private."""
    enrolments: tuple[Enrolled, ...] = Field(default=(), exclude_if=lambda value: not value)
    calibration: Calibration | None = Field(default=None, exclude_if=lambda value: not value)
    trained_count: int | None = Field(default=None, ge=0, exclude_if=lambda value: value is None)
    """How many of the first labels came from training. None while the network's outputs tell: none was removed."""
    profiles: dict[Label, Profile] = Field(default={}, exclude_if=lambda value: not value)
    """A label that has none is judged by its waveform alone."""
    interferers: tuple[Interferer, ...] = Field(
        default=(), max_length=MOST_INTERFERERS, exclude_if=lambda value: not value
    )
    """The bands that a personal model whitens in each burst."""


@dataclass(frozen=True)
class LabelFacts:
    """What `info` shows of a label."""

    label: str
    kind: Kind
    origin: Origin
    enrolments: int
    prototypes: int
    """How many it has in the gallery."""
    bandwidth_hz: float | None
    """The median over its prototypes of the 90% power bandwidth.

    None if the model measures nothing in hertz, and for a bundled label, which mixes modes and parts of bursts.
    """
    duration_s: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that a model file holds: its labels and thresholds, the network's weights, and the gallery."""

    manifest: Manifest
    weights: Tensors
    gallery: Gallery

    def __repr__(self) -> str:
        labels = self.manifest.labels
        shown = ", ".join(labels[:_SHOWN_LABELS]) + ", ..." * (len(labels) > _SHOWN_LABELS)
        return f"<Model of {len(labels)} label{'s' * (len(labels) != 1)}: {shown}>"

    @property
    def trained_labels(self) -> tuple[str, ...]:
        """The labels that the network was trained on. Those after them were enrolled."""
        count = self.manifest.trained_count
        if count is None:
            count = len(self.weights["head.bias"]) - self.has_background_class
        return self.manifest.labels[:count]

    @property
    def has_background_class(self) -> bool:
        """Whether the network's last output is background, as in a bundled model and in no model that users train."""
        return bool(self.gallery.cost_ratios.any())

    @property
    def prototype_widths_hz(self) -> list[float]:
        """Each prototype's 90% power bandwidth. Empty if the model measures nothing in hertz."""
        return self._prototype_sizes()[:, 0].tolist()

    def _prototype_sizes(self) -> Floats:
        """Return each prototype's width in hertz and duration in seconds, (prototypes, 2), or no rows."""
        if not self.manifest.leading("signature"):
            return np.empty((0, 2))
        # The first and the fourth feature are half their logarithms.
        return np.exp(2 * self.gallery.spaces["signature"].means[:, [0, 3]])

    def describe(self, label: str) -> LabelFacts:
        """Return what `info` shows of a label."""
        manifest = self.manifest
        own = self.gallery.prototype_labels == manifest.index(label)
        bandwidth_hz = duration_s = None
        learned: Literal["bundled", "trained"] = "bundled" if self.has_background_class else "trained"
        origin: Origin = learned if label in self.trained_labels else "enrolled"
        if origin != "bundled" and len(sizes := self._prototype_sizes()):
            bandwidth_hz, duration_s = np.exp(np.median(np.log(sizes[own]), axis=0)).tolist()
        return LabelFacts(
            label,
            manifest.kind(label),
            origin,
            sum(each.label == label for each in manifest.enrolments),
            int(own.sum()),
            bandwidth_hz,
            duration_s,
        )

    def with_kinds(self, kinds: Mapping[str, Kind]) -> "Model":
        return replace(self, manifest=self.manifest.with_kinds(kinds))

    def with_profiles(self, profiles: Mapping[str, Profile]) -> "Model":
        """Return a copy in which these labels have these profiles. Labels that the model lacks are left out."""
        merged = self.manifest.profiles | dict(profiles)
        kept = {label: merged[label] for label in self.manifest.labels if label in merged}
        return replace(self, manifest=self.manifest.model_copy(update={"profiles": kept}))

    def with_descriptions(self, descriptions: Mapping[str, str]) -> "Model":
        modes = {label: self.manifest.profiles.get(label, ANYWHERE).modes for label in descriptions}
        return self.with_profiles(
            {label: Profile(description=text, modes=modes[label]) for label, text in descriptions.items()}
        )

    def with_calibration(self, calibration: Calibration) -> "Model":
        """Return a calibrated copy. A calibration holds exact facts about a site, so the copy states no epsilon."""
        return replace(self, manifest=self.manifest.model_copy(update={"calibration": calibration, "epsilon": None}))

    def without(self, label: str) -> "Model":
        """Return a copy that lacks the label. The network stays as it is."""
        index, trained = self.manifest.index(label), self.trained_labels
        if trained == (label,):
            raise InputError(label, "is the model's last trained label", "Train a new model instead")
        manifest = _relabelled(self.manifest, label, None)
        if label in trained:
            manifest = manifest.model_copy(update={"trained_count": len(trained) - 1})
        return replace(self, manifest=manifest, gallery=self.gallery.without_label(index))

    def renamed(self, label: str, new: str) -> "Model":
        self.manifest.index(label)
        if (new := clean_label(new, "NEW")) in self.manifest.labels:
            raise InputError(new, "is already a label of the model", "Choose another name")
        return replace(self, manifest=_relabelled(self.manifest, label, new))


def _relabelled(manifest: Manifest, label: str, new: str | None) -> Manifest:
    """Rename the label wherever the manifest holds it, or remove it if `new` is None."""
    names = {each: name for each in manifest.labels if (name := new if each == label else each)}
    changes: dict[str, object] = {
        field: tuple(names[each] for each in getattr(manifest, field) if each in names)
        for field in ("labels", "drones", "harmless")
    }
    changes["enrolments"] = tuple(
        each.model_copy(update={"label": names[each.label]}) for each in manifest.enrolments if each.label in names
    )
    changes["profiles"] = {names[each]: profile for each, profile in manifest.profiles.items() if each in names}
    changes["data"] = manifest.data.replace(f"; {label} enrolled", f"; {new} enrolled" if new else "")
    changes["calibration"] = manifest.calibration and manifest.calibration.relabelled(label, new)
    return manifest.model_copy(update=changes)


def for_training(model: Model) -> Tensors:
    """Return weights that compute the same function from features standardised over the model's classes."""
    count = model.manifest.architecture.side_inputs
    if not count:
        return dict(model.weights)
    space, side = model.gallery.spaces["signature"], model.weights["side.weight"]
    centre = space.means.mean(axis=0)[:count]
    scale = np.sqrt(np.abs(np.diag(space.covariance)) + space.means.var(axis=0))[:count] + np.float32(LEAST_SCALE)
    changed = {"side.weight": side * scale, "side.bias": model.weights["side.bias"] + side @ centre}
    return model.weights | changed | {CENTRE: centre, SCALE: scale}


def for_sensing(weights: Tensors) -> Tensors:
    """Return a model's weights, with the standardisation folded into the side layer and the head."""
    if HEAD_CENTRE in weights:
        weights = weights | {"head.bias": weights["head.bias"] - weights["head.weight"] @ weights[HEAD_CENTRE]}
    if CENTRE not in weights:
        return network_only(weights)
    side = weights["side.weight"] / weights[SCALE]
    return network_only(weights) | {"side.weight": side, "side.bias": weights["side.bias"] - side @ weights[CENTRE]}


def network_only(weights: Tensors) -> Tensors:
    """Return the weights without the `input.` constants that training carries along."""
    return {name: value for name, value in weights.items() if not name.startswith("input.")}


def side_inputs(weights: Tensors, features: Floats) -> Floats:
    """Return the standardised side inputs (n, side_inputs) for `features` (n, features)."""
    if CENTRE not in weights:
        return features[:, :0]
    return (features[:, : len(weights[CENTRE])] - weights[CENTRE]) / weights[SCALE]
