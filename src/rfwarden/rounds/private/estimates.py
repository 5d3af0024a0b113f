"""What the opening of a private run found. It travels with the weights, as constants that nobody trains."""

from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.model.gallery import SPACES, Gallery
from rfwarden.model.model import Model
from rfwarden.model.space import Space
from rfwarden.model.working import HEAD_CENTRE

UNITS, SENSORS = "input.units", "input.sensors"
_ANCHOR_VOTE = 1.0  # the trained head tells classes apart far better than noisy means under a public covariance
_EMBEDDING_SHARE = 0.75  # it has a fifth of the signature's size, so its means bear less noise
_FIRST_SPREAD = 1.3  # times a bundled class's, for a class that is not yet found


def first_gallery(bundled: Model, labels: int, alpha: float) -> Gallery:
    """Every class at the centre of the bundled ones. The covariance stays the bundled one, which is public."""
    spaces = {
        name: Space(
            np.tile(space.means.mean(axis=0), (labels, 1)),
            space.covariance,
            np.full(labels, _FIRST_SPREAD * np.median(space.spreads), np.float32),
            space.leading,
        )
        for name, space in bundled.gallery.spaces.items()
    }
    anchors, shares = alpha * np.eye(labels, dtype=np.float32), np.full(labels, _EMBEDDING_SHARE)
    return Gallery(np.arange(labels), anchors, spaces, np.zeros(labels), shares, _ANCHOR_VOTE)


def as_constants(gallery: Gallery, units: Floats, sensors: int) -> Tensors:
    constants = {UNITS: units, SENSORS: np.array([sensors])}
    for name, space in gallery.spaces.items():
        constants |= {f"input.{name}.means": space.means, f"input.{name}.spreads": space.spreads}
    constants[HEAD_CENTRE] = np.concatenate([np.average(gallery.spaces[name].means, 0, units + 1) for name in SPACES])
    return {name: value.astype(np.float32) for name, value in constants.items()}


def from_constants(weights: Tensors, bundled: Model, alpha: float) -> Gallery:
    gallery = first_gallery(bundled, len(weights[UNITS]), alpha)
    spaces = {
        name: replace(space, means=weights[f"input.{name}.means"], spreads=weights[f"input.{name}.spreads"])
        for name, space in gallery.spaces.items()
    }
    return replace(gallery, spaces=spaces)
