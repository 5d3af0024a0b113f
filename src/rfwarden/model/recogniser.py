"""Open-set recognition: a burst gets the label of its nearest prototype, or none if its novelty is too high."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from rfwarden.core.labels import Kind
from rfwarden.dsp.features.front_end import Example
from rfwarden.model.file import open_model
from rfwarden.model.gallery import Evidence, Features
from rfwarden.model.model import Model
from rfwarden.model.network import Network
from rfwarden.model.profiles import ANYWHERE, Profile

# A ratio of novelties. The bundled model gives its links about 0.4, and a model gives its own classes about 0.5.
_FAR_BETTER = 1.5
_SAME_TRANSCEIVER = 1.0  # the log-likelihood ratio of a link for a burst that matches another with its waveform
_WHOLE_WIDTH = 1.5  # the most by which a mode's 99% bandwidth exceeds a prototype's 90%
MISMATCH = -1.4
"""The log-likelihood ratio of a label for a burst that is unlike it. A real link has such a burst in about four."""


@dataclass(frozen=True)
class Verdict:
    label: str | None
    """None for an unknown emitter."""
    nearest: str
    novelty: float
    """The score for rejection over the model's threshold. Above one, the burst is unknown."""
    prototype: int
    """The nearest prototype. A fallback's prototypes are numbered after the model's."""
    evidence: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    """The log-likelihood ratio of each label for which it is above `MISMATCH`, also if the burst is unknown."""


@dataclass(frozen=True)
class KnownClass:
    """What a label means, and how its emitters send."""

    kind: Kind
    profile: Profile = ANYWHERE

    @cached_property
    def is_plainly_harmless(self) -> bool:
        """Whether it is harmless, and is no confuser of a link."""
        return self.kind is Kind.HARMLESS and self.profile.confusers != {"many"}


class Recogniser:
    """A model, and perhaps a fallback for the emitters that it lacks. Several threads may use it at once.

    >>> Recogniser(open_model("drones")).kind("wifi").value
    'harmless'
    """

    def __init__(self, model: Model, fallback: "Recogniser | None" = None) -> None:
        self.model = model
        self.fallback = fallback
        self._network = Network(model.manifest.architecture, model.weights)

    @property
    def members(self) -> tuple["Recogniser", ...]:
        """This recogniser, then any fallback. Each extracts features of its own."""
        return (self, self.fallback) if self.fallback else (self,)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(label for each in self.members for label in each.model.manifest.labels))

    @cached_property
    def classes(self) -> dict[str, KnownClass]:
        """Each of `labels`. One that both members have takes the model's profile."""
        manifests = {label: each.model.manifest for each in self.members[::-1] for label in each.model.manifest.labels}
        return {
            label: KnownClass(self.kind(label), manifests[label].profiles.get(label, ANYWHERE)) for label in self.labels
        }

    @cached_property
    def _same_transceiver(self) -> list[set[str]]:
        """For each prototype, the other links that send its waveform: sub-GHz ones of its width, with a period.

        They use the same transceivers, and differ by details that only the simulator fixes. Their periods tell.
        """
        manifest, gallery = self.model.manifest, self.model.gallery
        links = [set[str]() for _ in gallery.prototype_labels]
        modes = [(label, mode) for label, each in manifest.profiles.items() for mode in each.modes]
        modes = [(label, mode) for label, mode in modes if mode.confusers == "many"]
        widths = {(label, mode.bandwidth_hz) for label, mode in modes if mode.bandwidth_hz and mode.periods_s}
        stock = {label for label, _ in modes}
        for prototype, width_hz in enumerate(self.model.prototype_widths_hz if widths else ()):
            if (own := manifest.labels[gallery.prototype_labels[prototype]]) in stock:
                alike = (label for label, (low, high) in widths if low / _WHOLE_WIDTH < width_hz < high)
                links[prototype] = set(alike) - {own}
        return links

    def kind(self, label: str) -> Kind:
        """Return the model's kind for the label. The fallback's holds for its own labels, and for its drone links."""
        manifest = self.model.manifest
        kind = manifest.kind(label)
        if self.fallback and kind is Kind.UNSTATED:
            other = self.fallback.kind(label)
            return other if other is Kind.DRONE or label not in manifest.labels else kind
        return kind

    def features(self, examples: Sequence[Example]) -> Features:
        """Run the network on the examples, and return its outputs with their measured features."""
        measured = np.stack([example.features for example in examples])
        images = np.stack([example.image for example in examples])
        logits, embedding, image_logits = self._network.outputs(images, measured)
        return Features(logits, embedding, measured, image_logits)

    def verdicts(self, features: Features, evidence: Evidence | None = None) -> list[Verdict]:
        """Return the verdicts of the model alone, by all the evidence that it has unless one kind is named.

        A burst is rejected, and so has no label, if its novelty exceeds the manifest's threshold for that evidence.
        """
        gallery, manifest = self.model.gallery, self.model.manifest
        evidence = evidence or gallery.evidence[0]
        compared = gallery.comparison(features, evidence, manifest.thresholds[evidence])
        relative = compared.novelty / manifest.thresholds[evidence]
        labels, verdicts = [manifest.labels[index] for index in gallery.prototype_labels.tolist()], []
        for prototype, value, ratios in zip(
            compared.nearest.tolist(), relative.tolist(), compared.log_ratios, strict=True
        ):
            nearest = labels[prototype]
            best_last = sorted((float(ratios[each]), labels[each]) for each in np.flatnonzero(ratios > MISMATCH))
            soft = {label: ratio for ratio, label in best_last}
            for label in self._same_transceiver[prototype] if value <= 1 else ():
                soft[label] = max(soft.get(label, MISMATCH), _SAME_TRANSCEIVER)
            verdicts.append(Verdict(nearest if value <= 1 else None, nearest, value, prototype, soft))
        return verdicts

    def joint_verdicts(self, features: Sequence[Features]) -> list[Verdict]:
        """Return the verdicts of the model and its fallback together, from the features of each of `members`."""
        own = self.verdicts(features[0])
        if not self.fallback:
            return own
        first_prototype = len(self.model.gallery.prototype_labels)
        others = (
            replace(each, prototype=first_prototype + each.prototype) for each in self.fallback.verdicts(features[1])
        )
        return [
            replace(self._preferred(mine, other), evidence={**other.evidence, **mine.evidence})
            for mine, other in zip(own, others, strict=True)
        ]

    def _preferred(self, own: Verdict, other: Verdict) -> Verdict:
        if own.label is None:
            return other if other.novelty < own.novelty else own
        if self.kind(own.label) is Kind.DRONE or other.label is None or self.kind(other.label) is not Kind.DRONE:
            return own
        # A small model rejects poorly, and one of its labels must not hide a drone link.
        return other if other.novelty * _FAR_BETTER < own.novelty else own


@cache
def bundled_recogniser(name: str = "drones") -> Recogniser:
    return Recogniser(open_model(name))


def live_recogniser(model: Model) -> Recogniser:
    """Return the recogniser for `watch`: the model, with the bundled drone model as its fallback.

    A model that has all the bundled labels needs none. Nor does a copy of a bundled model, whatever was added to it
    or removed from it.
    """
    bundled = bundled_recogniser()
    has_labels = set(bundled.labels) <= set(model.manifest.labels)
    if has_labels or model.has_background_class:
        return Recogniser(model)
    return Recogniser(model, bundled)
