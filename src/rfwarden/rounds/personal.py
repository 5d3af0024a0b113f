"""A site's own model: the shared one, fine-tuned on the site's examples (section 3.7 of the FDL paper)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.examples import ExampleSet
from rfwarden.model.model import Model
from rfwarden.model.space import Space, class_statistics
from rfwarden.model.working import for_sensing, for_training
from rfwarden.rounds.embedder import Embedder, Networks
from rfwarden.rounds.statistics import local_spreads

# How many of the site's own examples weigh as much as the shared statistics.
_MEAN_PRIOR = 10
_COVARIANCE_PRIOR = 300


def personalise(model: Model, examples: ExampleSet, fine_tune: Callable[[Tensors, Integers], Tensors]) -> Model:
    """It never leaves the site, and is not private. Labels that the site lacks keep their shared statistics."""
    if not len(examples.labels):
        return model
    weights = for_sensing(fine_tune(for_training(model), np.arange(len(examples.labels))))
    features = Embedder(examples, Networks(model.manifest.architecture)).features(weights)
    spaces = {
        name: _adapted(space, getattr(features, name), examples.labels) for name, space in model.gallery.spaces.items()
    }
    gallery = replace(model.gallery, spaces=spaces)
    # The site's examples lie closer to statistics that they helped to make, so a spread may only grow.
    logs = local_spreads(features, examples.labels, gallery)
    spaces = {name: space.with_spreads(np.maximum(space.spreads, np.exp(logs[name]))) for name, space in spaces.items()}
    changes = {"data": f"{model.manifest.data}; personal", "epsilon": None, "wrong_rejections": None}
    return Model(model.manifest.model_copy(update=changes), weights, replace(gallery, spaces=spaces))


def _adapted(space: Space, vectors: np.ndarray, labels: Integers) -> Space:
    means, covariance = class_statistics(vectors, labels, len(space.means))
    counts = np.bincount(labels, minlength=len(means))[:, None]
    own = len(labels) / (len(labels) + _COVARIANCE_PRIOR)
    return replace(
        space,
        means=((counts * means + _MEAN_PRIOR * space.means) / (counts + _MEAN_PRIOR)).astype(np.float32),
        covariance=(own * covariance + (1 - own) * space.covariance).astype(np.float32),
    )
