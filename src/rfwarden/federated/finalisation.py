"""Head initialisation and finalisation: the rounds under a frozen network, before and after training.

They ask every sensor for class statistics, and pool those into a head, a gallery and thresholds.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Flags, Tensors
from rfwarden.core.errors import InputError
from rfwarden.federated.admission import Answers
from rfwarden.federated.background import with_background
from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.federated.payload import Payload
from rfwarden.federated.robust import find_outlying_means
from rfwarden.federated.settings import Settings
from rfwarden.federated.statistics import fitted_head, pooled_space, pooled_threshold, with_pooled_spreads
from rfwarden.model.file import pack
from rfwarden.model.gallery import Gallery, new_gallery
from rfwarden.model.model import Manifest, Model, ModelSpec, for_sensing

MISLABELLING = "its labels disagree with the other sensors'"

Ask = Callable[[Task, Tensors, bool], Answers]
"""Puts a task to every sensor, with these tensors, and with or without the held-out recordings."""


class Finaliser:
    """Runs these rounds on exact statistics. `privacy.estimates.PrivateFinaliser` runs them on noisy sums."""

    def __init__(
        self,
        spec: ModelSpec,
        settings: Settings,
        ask: Ask,
        log: Callable[[RoundRecord], None],
        members: Collection[str] | None = None,
    ) -> None:
        """With `members`, other sensors count only for the labels that no member holds."""
        self._spec = spec
        self._settings = settings
        self._robust = settings.aggregation.vet_statistics
        self._ask = ask
        self._log = log
        self._members = members
        self._outlying: dict[str, Flags] = {}
        self.mislabelling: list[str] = []

    def initialise_head(self, weights: Tensors) -> Tensors:
        """Return `weights` with the least-squares head for the sensors' classes."""
        payloads = self._gather(Task.STATISTICS, weights, None, with_held_out=False)
        if not any(each.counts.any() for each in payloads):
            return weights
        embedding = pooled_space(payloads, self._spec, "embedding", self._robust)
        return weights | fitted_head(embedding, self._settings.training.alpha)

    def model(self, weights: Tensors, data: str) -> Model:
        """Return the finished model. Its thresholds come from recordings that neither network nor trial gallery saw."""
        trial_weights, trial = self._gallery(weights, with_held_out=False)
        scores = self._gather(Task.SCORES, trial_weights, trial, with_held_out=False)
        share = self._settings.verdict.wrong_rejections
        found = {evidence: pooled_threshold(scores, evidence, share, self._robust) for evidence in trial.evidence}
        manifest = Manifest(
            **dict(self._spec),
            thresholds={evidence: threshold for evidence, (threshold, _) in found.items()},
            wrong_rejections=found[trial.evidence[0]][1],
            data=data,
        )
        weights, gallery = self._gallery(weights, with_held_out=True)
        return Model(manifest, for_sensing(weights), gallery)

    def _gallery(self, weights: Tensors, with_held_out: bool) -> tuple[Tensors, Gallery]:
        """Return `weights` with a refitted head, and the gallery of pooled statistics, with odds of background."""

        def gather(task: Task, gallery: Gallery | None) -> list[Payload]:
            payloads = self._gather(task, weights, gallery, with_held_out)
            for index, label in enumerate(self._spec.labels):
                if not any(payload.counts[index] for payload in payloads):
                    cause = "no sensor that has this label sent usable statistics for it"
                    raise InputError(f"label {label!r}", cause, "Check those sensors, or leave the label out")
            return payloads

        spec, alpha = self._spec, self._settings.training.alpha
        payloads = gather(Task.STATISTICS, None)
        spaces = {name: pooled_space(payloads, spec, name, self._robust) for name in spec.space_sizes}
        if spaces:
            weights = weights | fitted_head(spaces["embedding"], alpha)
        gallery = new_gallery(spaces, len(spec.labels), alpha)
        gallery = with_pooled_spreads(gallery, gather(Task.SPREADS, gallery), self._robust)
        return weights, with_background(gallery, spec)

    def _gather(self, task: Task, weights: Tensors, gallery: Gallery | None, with_held_out: bool) -> list[Payload]:
        """Ask for `task`, and return the answers, with a count of zero for each label that is not to be used."""
        answers = self._ask(task, pack(weights, gallery), with_held_out)
        payloads: Mapping[str, Payload] = answers.payloads
        if task is Task.STATISTICS and self._robust and payloads:
            outliers = find_outlying_means(payloads, list(self._spec.space_sizes))
            self._outlying, self.mislabelling = outliers.outlying, outliers.mislabelling
        left_out = {name: self._finding(name) for name in payloads if self._finding(name)}
        self._log(replace(answers.record, left_out=left_out))
        if task is Task.SCORES:  # a histogram mixes the labels
            trusted = {name: each for name, each in payloads.items() if name not in self.mislabelling}
            return [each for name, each in trusted.items() if self._members is None or name in self._members]
        payloads = _without_counts(payloads, {name: self._outlying.get(name, False) for name in payloads})
        payloads = _without_counts(payloads, {name: name in self.mislabelling for name in payloads})
        if self._members is not None:
            payloads = _without_counts(payloads, {name: name not in self._members for name in payloads})
        return list(payloads.values())

    def _finding(self, sensor: str) -> str:
        """Return why some or all of the sensor's statistics are left out, or an empty string."""
        if sensor in self.mislabelling:
            return MISLABELLING
        labels = [self._spec.labels[index] for index in np.flatnonzero(self._outlying.get(sensor, False))]
        return f"unlike the other holders of {', '.join(labels)}" if labels else ""


def _without_counts(payloads: Mapping[str, Payload], dropped: Mapping[str, Flags | bool]) -> dict[str, Payload]:
    """Drop the counts that `dropped` marks, except for a label that would be left with no holder."""
    kept = sum(each.counts * np.logical_not(dropped[name]) for name, each in payloads.items())
    return {
        name: replace(each, counts=np.where(np.logical_and(dropped[name], kept), 0, each.counts))
        for name, each in payloads.items()
    }
