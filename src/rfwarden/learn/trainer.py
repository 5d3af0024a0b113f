"""Local training with torch."""

import math
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.examples import ExampleSet
from rfwarden.core.messages import Plan
from rfwarden.core.settings import Settings
from rfwarden.learn.loss import class_anchor_loss
from rfwarden.learn.lsnet import LSNet, export_weights, load_weights

_WARM_UP_STEPS = 5  # Adam's first steps are all of full size, whatever the gradient


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name not in (
        "cpu",
        *(["cuda"] if torch.cuda.is_available() else []),
        *(f"cuda:{i}" for i in range(torch.cuda.device_count())),
    ):
        raise InputError("--device", f"torch has no device {name!r} on this machine", "Use auto or cpu")
    return torch.device(name)


class TorchTrainer:
    """Keeps nothing from round to round, so sensors can share one, and a resumed run repeats exactly."""

    def __init__(
        self, architecture: Architecture, classes: int, settings: Settings, seed: int, device: torch.device
    ) -> None:
        self._settings = settings.training
        self._seed = seed
        self._device = device
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._net = LSNet(architecture, classes, settings.network.drop_path).to(device)
        self.initial_weights = export_weights(self._net)

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Tensors:
        return self.fit(weights, examples, rows, plan.round, plan.sensor)

    def fit(self, weights: Tensors, examples: ExampleSet, rows: Integers, round_number: int, sensor: str) -> Tensors:
        settings = self._settings
        rng = np.random.default_rng([self._seed, round_number, zlib.crc32(sensor.encode(errors="replace"))])
        steps = math.ceil(settings.local_epochs * len(rows) / settings.batch_size)
        load_weights(self._net, weights)
        optimiser = self._optimiser()
        self._net.train()
        with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(int(rng.integers(1 << 62)))
            for step, batch in zip(range(steps), _batches(rows, settings.batch_size, rng), strict=False):
                for group in optimiser.param_groups:
                    group["lr"] = self._learning_rate(round_number, step, steps)
                images = torch.from_numpy(np.array(examples.images[batch])).to(self._device).float()
                side = torch.from_numpy(examples.signatures[batch, : self._net.architecture.side_inputs]).to(
                    self._device
                )
                targets = torch.from_numpy(examples.labels[batch]).to(self._device)
                optimiser.zero_grad()
                loss = class_anchor_loss(self._net(images, side), targets, settings.alpha, settings.anchor_weight)
                torch.autograd.backward(loss)
                optimiser.step()
        return export_weights(self._net)

    def _optimiser(self) -> torch.optim.Optimizer:
        settings, parameters = self._settings, self._net.parameters()
        if settings.optimiser == "sgd":
            return torch.optim.SGD(parameters, momentum=settings.momentum, weight_decay=settings.weight_decay)
        return torch.optim.AdamW(
            parameters, betas=(settings.momentum, 0.99), weight_decay=settings.weight_decay, fused=True
        )

    def _learning_rate(self, round_number: int, step: int, steps: int) -> float:
        settings = self._settings
        if settings.schedule == "constant":
            return settings.learning_rate
        done = (round_number + step / steps) / settings.rounds
        return settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * done)) / 2


def _batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    while True:
        yield from (np.sort(batch) for batch in np.array_split(rng.permutation(rows), math.ceil(len(rows) / size)))
