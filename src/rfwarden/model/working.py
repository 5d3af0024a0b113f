"""A network's weights as training holds them.

A model's side layer takes the signature as it is measured. Training needs inputs of about unit variance, so its weights
belong to standardised inputs, and come with the centre and the scale.
"""

import numpy as np

from rfwarden.core.arrays import Floats, Tensors
from rfwarden.model.model import Model

CENTRE, SCALE = "input.centre", "input.scale"
HEAD_CENTRE = "input.head_centre"
"""Where present, the head takes its inputs less this."""
LEAST_SCALE = 0.05  # so that a feature that hardly varied is not blown up


def for_training(model: Model) -> Tensors:
    """The same function of the inputs, standardised as the model's own classes were."""
    count = model.manifest.architecture.side_inputs
    if not count:
        return dict(model.weights)
    space, side = model.gallery.spaces["signature"], model.weights["side.weight"]
    centre = space.means.mean(axis=0)[:count]
    scale = np.sqrt(np.abs(np.diag(space.covariance)) + space.means.var(axis=0))[:count] + np.float32(LEAST_SCALE)
    changed = {"side.weight": side * scale, "side.bias": model.weights["side.bias"] + side @ centre}
    return model.weights | changed | {CENTRE: centre, SCALE: scale}


def for_sensing(weights: Tensors) -> Tensors:
    """The side layer takes over the standardising, so that the model needs nothing more."""
    if HEAD_CENTRE in weights:
        weights = weights | {"head.bias": weights["head.bias"] - weights["head.weight"] @ weights[HEAD_CENTRE]}
    if CENTRE not in weights:
        return network_only(weights)
    side = weights["side.weight"] / weights[SCALE]
    return network_only(weights) | {"side.weight": side, "side.bias": weights["side.bias"] - side @ weights[CENTRE]}


def network_only(weights: Tensors) -> Tensors:
    return {name: value for name, value in weights.items() if not name.startswith("input.")}


def side_inputs(weights: Tensors, signatures: Floats) -> Floats:
    """(n, side inputs) from (n, features)."""
    if CENTRE not in weights:
        return signatures[:, :0]
    return (signatures[:, : len(weights[CENTRE])] - weights[CENTRE]) / weights[SCALE]
