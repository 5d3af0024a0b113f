"""A sensor's check of the arrays that come with a plan.

An array of another shape could make a sum give one value for each example, or fail only where some label is held.
"""

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.core.messages import Reason, Refusal, Task
from rfwarden.model.gallery import gallery_shapes
from rfwarden.model.network import weight_shapes
from rfwarden.model.working import CENTRE, HEAD_CENTRE, SCALE
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.private.estimates import SENSORS, UNITS


def inspect(task: Task, weights: Tensors, gallery: Tensors, charter: Charter) -> None:
    """Raise `Refusal` unless they are exactly what the task of a private run calls for."""
    blueprint = charter.blueprint
    labels, sizes, side = len(blueprint.labels), blueprint.space_sizes, blueprint.architecture.side_inputs
    wanted = weight_shapes(blueprint.architecture, labels) | {CENTRE: (side,), SCALE: (side,)}
    if task is Task.TRAIN or HEAD_CENTRE in weights:
        wanted |= {HEAD_CENTRE: (sum(sizes.values()),), UNITS: (labels,), SENSORS: (1,)}
        for name, size in sizes.items():
            wanted |= {f"input.{name}.means": (labels, size), f"input.{name}.spreads": (labels,)}
    rows = {} if task is Task.TRAIN else gallery_shapes(labels, labels, sizes)
    for arrays, shapes in ((weights, wanted), (gallery, rows)):
        if {name: value.shape for name, value in arrays.items()} != shapes:
            raise Refusal(Reason.WRONG_SHAPE)
        for name, value in arrays.items():
            if value.dtype != (np.int64 if name.endswith(("row_labels", ".leading")) else np.float32):
                raise Refusal(Reason.WRONG_SHAPE)
            if not np.isfinite(value).all():
                raise Refusal(Reason.NOT_FINITE)
