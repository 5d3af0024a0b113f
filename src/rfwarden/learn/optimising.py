"""Optimisers, learning rates and batches, as the settings ask for them."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from rfwarden.core.arrays import Integers
from rfwarden.core.settings import TrainingSettings

_WARM_UP_STEPS = 5  # Adam's first steps are all of full size, whatever the gradient


def make_optimiser(parameters: list[torch.nn.Parameter], settings: TrainingSettings) -> torch.optim.Optimizer:
    """Its rate is to be set before each step."""
    if settings.optimiser == "sgd":
        return torch.optim.SGD(parameters, momentum=settings.momentum, weight_decay=settings.weight_decay)
    kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return kind(parameters, betas=(settings.momentum, 0.99), weight_decay=settings.weight_decay, fused=True)


def learning_rate(settings: TrainingSettings, round_number: int, step: int, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    if settings.schedule == "inverse":  # eq. 12 of the FDL paper
        return settings.learning_rate / (1 + settings.decay * round_number)
    done = (round_number + step / steps) / settings.rounds
    return settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * done)) / 2


def batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    """Epoch after epoch, without end."""
    while True:
        yield from (np.sort(batch) for batch in np.array_split(rng.permutation(rows), math.ceil(len(rows) / size)))
