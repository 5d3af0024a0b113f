"""The coordinator's estimates in a private run: class means, spreads and thresholds from the sensors' noisy sums.

They start from the bundled model, which is public, and each round corrects them. Those of head initialisation travel
with the weights, as constants that nobody trains. All this is post-processing, which costs no privacy.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.core.errors import InputError
from rfwarden.federated.background import with_background
from rfwarden.federated.finalisation import Ask
from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.federated.robust import FEWEST_FOR_A_MAJORITY, capped
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.statistics import private_threshold
from rfwarden.model.file import pack
from rfwarden.model.gallery import SPACES, Gallery, new_gallery
from rfwarden.model.mahalanobis import MahalanobisModel
from rfwarden.model.model import HEAD_CENTRE, Manifest, Model, for_sensing
from rfwarden.privacy.mechanisms import LENGTHS, LOG_RANGE, RADIUS

UNITS, SENSORS = "input.units", "input.sensors"
_ANCHOR_VOTE = 1.0  # the trained head tells classes apart far better than noisy means under a public covariance
# Tuned on simulated validation data, with other strangers than the benchmark's.
_UNFILTERED_SHARE = 0.5  # of a final mean: the filter takes with the noise what sets a class apart from strangers
_BACKGROUND_WEIGHT = 0.5  # noise in a mean narrows the range of distances, which the odds must not drown
_FIRST_SPREAD = 1.3  # times a bundled class's, for a class that is not yet found
_LEEWAY = 2.0  # on the length of the median sensor's sum
_SPREADS_DIFFER = 0.25  # the deviation of classes' log spreads that is expected before any is measured


def first_gallery(bundled: Model, labels: int, alpha: float) -> Gallery:
    """Return a gallery with every class at the centre of the bundled ones, and the bundled, public covariance."""
    spaces = {
        name: MahalanobisModel(
            np.tile(space.means.mean(axis=0), (labels, 1)),
            space.covariance,
            np.full(labels, _FIRST_SPREAD * np.median(space.spreads), np.float32),
            space.leading,
        )
        for name, space in bundled.gallery.spaces.items()
    }
    return new_gallery(spaces, labels, alpha, anchor_vote=_ANCHOR_VOTE)


def as_constants(gallery: Gallery, units: Floats, sensors: int) -> Tensors:
    """Return the estimates as `input.*` arrays, to be added to the weights."""
    constants = {UNITS: units, SENSORS: np.array([sensors])}
    for name, space in gallery.spaces.items():
        constants |= {f"input.{name}.means": space.means, f"input.{name}.spreads": space.spreads}
    constants[HEAD_CENTRE] = np.concatenate([np.average(gallery.spaces[name].means, 0, units + 1) for name in SPACES])
    return {name: value.astype(np.float32) for name, value in constants.items()}


def from_constants(weights: Tensors, bundled: Model, alpha: float) -> Gallery:
    """Return the gallery that `as_constants` put into the weights."""
    gallery = first_gallery(bundled, len(weights[UNITS]), alpha)
    spaces = {
        name: replace(space, means=weights[f"input.{name}.means"], spreads=weights[f"input.{name}.spreads"])
        for name, space in gallery.spaces.items()
    }
    return replace(gallery, spaces=spaces)


class PrivateFinaliser:
    """Runs head initialisation and finalisation on noisy sums, as `Finaliser` does on exact statistics."""

    def __init__(self, config: RunConfig, bundled: Model, ask: Ask, log: Callable[[RoundRecord], None]) -> None:
        self._config = config
        self._bundled = bundled
        self._ask = ask
        self._log = log
        self._alpha = config.settings.training.alpha
        self._sensors = 0
        self.mislabelling: list[str] = []
        """Always empty: one sensor's means are too noisy to tell."""

    def initialise_head(self, weights: Tensors) -> Tensors:
        """Return `weights` with first estimates of the classes' means, spreads and sizes."""
        gallery = first_gallery(self._bundled, len(self._config.spec.labels), self._alpha)
        found, _, units = self._with_means(weights, gallery, None)
        found = _with_spreads(found, *self._gather(Task.SPREADS, weights, found), units)
        return weights | as_constants(found, units, self._sensors)

    def model(self, weights: Tensors, data: str) -> Model:
        """Return the finished model. Noise keeps it from fitting any one recording, so none is held out."""
        first = from_constants(weights, self._bundled, self._alpha)
        filtered, gallery, units = self._with_means(weights, first, weights[UNITS])
        gallery = _with_spreads(gallery, *self._gather(Task.SPREADS, weights, gallery), units)
        discriminants = with_background(filtered, self._config.spec).discriminants
        gallery = replace(gallery, discriminants=discriminants, background_weight=_BACKGROUND_WEIGHT)
        histograms, noise = self._gather(Task.SCORES, weights, gallery)
        share, scale = self._config.settings.verdict.wrong_rejections, np.sqrt(len(histograms))
        thresholds = {
            kind: private_threshold(scale * histograms[kind.value], scale * noise, units.sum(), kind, share)
            for kind in gallery.evidence
        }
        manifest = Manifest(**dict(self._config.spec), thresholds=thresholds, wrong_rejections=share, data=data)
        return Model(manifest, for_sensing(weights), gallery)

    def _with_means(
        self, weights: Tensors, gallery: Gallery, earlier_units: Floats | None
    ) -> tuple[Gallery, Gallery, Floats]:
        """Return the gallery with corrected means, fully and partly filtered, and the (labels,) numbers of units.

        Directions need the first. A distance is better from the second, as noise adds about the same to each.
        """
        sums, noise = self._gather(Task.STATISTICS, weights, gallery)
        units, doubt = np.maximum(sums["units"] / LENGTHS["units"], 0), noise / LENGTHS["units"]
        if earlier_units is not None and units.sum() > earlier_units.sum() / 2:
            units = (units + earlier_units) / 2
        gain = units / (units**2 + (2 * doubt) ** 2 + 1)  # 1 / units, or nothing where they are lost in the noise
        fully, partly = {}, {}
        for name, space in gallery.spaces.items():
            reach = RADIUS * space.spreads * gain / LENGTHS[name]
            noisy = sums[name] * reach[:, None]
            moves = _denoised(noisy, noise * reach, self._bundled.gallery.spaces[name])
            fully[name] = _moved(space, moves)
            partly[name] = _moved(space, moves + _UNFILTERED_SHARE * (noisy - moves))
        return replace(gallery, spaces=fully), replace(gallery, spaces=partly), units

    def _gather(self, task: Task, weights: Tensors, gallery: Gallery) -> tuple[Tensors, float]:
        """Return the sums over all sensors, and the standard deviation of their noise."""
        answers = self._ask(task, pack(weights, gallery), False)
        self._log(answers.record)
        if not answers.payloads:
            raise InputError("the sensors", "sent no usable statistics", "Check their logs")
        payloads, self._sensors = list(answers.payloads.values()), len(answers.payloads)
        robust = self._config.settings.aggregation.vet_statistics and len(payloads) >= FEWEST_FOR_A_MAJORITY
        claims = {name: [each.tensors[name].astype(np.float64) for each in payloads] for name in payloads[0].tensors}
        # Sensors without a budget add none, and no sensor can claim much more than is usual among the rest.
        deviations = np.abs(np.ravel(claims.pop("noise")))
        noise = float(np.linalg.norm(capped(deviations)))
        if task is not Task.SCORES:  # a row for each label, which counts only if the sensor may teach it
            masks = [each.counts > 0 for each in payloads]
            claims = {
                name: [(own.T * mask).T for own, mask in zip(each, masks, strict=True)] for name, each in claims.items()
            }
        return {name: _bounded_sum(each) if robust else np.sum(each, axis=0) for name, each in claims.items()}, noise


def _moved(space: MahalanobisModel, moves: Floats) -> MahalanobisModel:
    """Move the means by (labels, size). True offsets are at most a radius, so anything longer is noise or a lie."""
    lengths = np.linalg.norm(moves @ space.whitener, axis=1) / (RADIUS * space.spreads)
    return replace(space, means=(space.means + moves / np.maximum(lengths, 1)[:, None]).astype("f4"))


def _denoised(moves: Floats, deviations: Floats, public: MahalanobisModel) -> Floats:
    """Apply a Wiener filter to (labels, size) moves, whose whitened values have noise of these deviations.

    Classes differ mostly in the few directions in which the bundled ones vary, while noise fills all directions.
    """
    whitener = public.plain_whitener()
    apart = (public.means - public.means.mean(axis=0)) @ whitener
    basis = (
        whitener @ np.linalg.eigh(apart.T @ apart / len(apart) + whitener.T @ public.covariance @ whitener)[1][:, ::-1]
    )
    values, noise = moves @ basis, deviations[:, None] ** 2 + 1e-12
    shares = (1 / noise) * (deviations[:, None] > 0) + 1e-12
    shares /= shares.sum()
    common = (shares * values).sum(axis=0, keepdims=True)
    common *= _wiener(common, (shares**2 * noise).sum(keepdims=True))
    return (common + (values - common) * _wiener(values - common, noise)) @ np.linalg.inv(basis)


def _wiener(values: Floats, noise: Floats) -> Floats:
    """Return the gains S / (S + N) for (rows, size) values. S is estimated in bands of columns that double in width."""
    bands = np.log2(np.arange(values.shape[1]) / 4 + 1).astype(int)
    excess = np.average(values**2 - noise, axis=0, weights=1 / noise[:, 0])
    power = np.maximum(np.bincount(bands, excess) / np.bincount(bands), 0)[bands]
    return power / (power + noise)


def _bounded_sum(claims: Sequence[Floats]) -> Floats:
    """Return the sum of the claims, each clipped to a multiple of their median norm."""
    lengths = np.array([np.linalg.norm(each) for each in claims])
    return np.tensordot(np.minimum(_LEEWAY * np.median(lengths) / np.maximum(lengths, 1e-30), 1), claims, 1)


def _with_spreads(gallery: Gallery, sums: Tensors, noise: float, units: Floats) -> Gallery:
    """Correct all spreads together, and each apart as far as the noise allows."""
    scale, total = LOG_RANGE * np.sqrt(len(sums)), units.sum()
    doubt, spreads = (scale * noise) ** 2, {}
    for name, space in gallery.spaces.items():
        logs = scale * sums[name]
        common = logs.sum() * total / (total**2 + len(units) * doubt / LOG_RANGE**2 + 1)
        own = (logs - common * units) * units / (units**2 + doubt / _SPREADS_DIFFER**2 + 1)
        spreads[name] = space.spreads * np.exp(np.clip(common + own, -LOG_RANGE, LOG_RANGE))
    return gallery.with_spreads(spreads)
