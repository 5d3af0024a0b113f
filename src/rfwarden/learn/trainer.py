"""Local training at one sensor: mini-batch descent on the class-anchor loss.

A network with side inputs would lean on them and leave its image branch idle, so the loss is the mean of two: with the
features and with the images alone. With `training.proximal` = mu, it gains FedProx's term mu / 2 ||w - w_global||^2
(Li et al. 2020). Log-power windows are augmented afresh in each batch.
"""

import math
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.errors import InputError
from rfwarden.dsp.features.front_end import ExampleSet, WindowFrontEnd
from rfwarden.federated.messages import Plan
from rfwarden.federated.participant import Trained
from rfwarden.federated.payload import is_trained
from rfwarden.federated.settings import Settings
from rfwarden.learn.lsnet import LSNet, class_anchor_loss, export_weights, load_weights, log_priors
from rfwarden.learn.optimisers import Optimiser, learning_rate
from rfwarden.learn.window_augment import OUTLIER_SHARE, augmented
from rfwarden.model.model import ModelSpec, network_only, side_inputs


def choose_device(name: str) -> torch.device:
    """Return the torch device of this name. `auto` is CUDA where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))] if torch.cuda.is_available() else []
    if name not in ("cpu", *gpus):
        raise InputError("--device", f"torch has no device {name!r} on this machine", "Use auto or cpu")
    return torch.device(name)


class TorchTrainer:
    """Trains LSNet for one round. It keeps no state between rounds, so sensors can share one and resuming is exact."""

    def __init__(self, spec: ModelSpec, settings: Settings, seed: int, device: torch.device) -> None:
        self._classes = len(spec.labels)
        self._augments = isinstance(spec.front_end, WindowFrontEnd) and spec.front_end.image == "log-power"
        self._settings = settings.training
        self._seed = seed
        self.device = device
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._net = LSNet(spec.architecture, self._classes, settings.network.drop_path).to(device)
        for name, parameter in self._net.named_parameters():
            parameter.requires_grad_(is_trained(name, settings.network.trained))
        self._parameters = [each for each in self._net.parameters() if each.requires_grad]
        self.initial_weights = export_weights(self._net)

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        return self.fit(weights, examples, rows, plan.round, plan.sensor)

    def fit(self, weights: Tensors, examples: ExampleSet, rows: Integers, round_number: int, sensor: str) -> Trained:
        """Train from `weights` on `rows` of the examples, and return the new weights with the mean loss and accuracy.

        The seed, the round and the sensor's name fix the batches and the network's random draws.
        """
        settings = self._settings
        rng = np.random.default_rng([self._seed, round_number, zlib.crc32(sensor.encode(errors="replace"))])
        steps = settings.local_steps or math.ceil(settings.local_epochs * len(rows) / settings.batch_size)
        load_weights(self._net, network_only(weights))
        starts = [each.detach().clone() for each in self._parameters]
        optimiser, totals = Optimiser(self._net, settings), torch.zeros(2, device=self.device)
        priors = self._log_priors(examples.labels[rows]).to(self.device) * settings.balanced
        self._net.train()
        with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(int(rng.integers(1 << 62)))
            for step, batch in zip(range(steps), batches(rows, settings.batch_size, rng), strict=False):
                for parameter in self._parameters:  # `zero_grad` would walk all the modules
                    parameter.grad = None
                logits, targets = self._forward(weights, examples.take(batch), rng)
                every = torch.cat(logits), targets.repeat(len(logits))
                loss = class_anchor_loss(*every, settings.alpha, settings.anchor_weight, priors, self._augments)
                torch.autograd.backward(loss)
                if settings.proximal:  # the gradient of FedProx's mu / 2 ||w - w_global||^2
                    for parameter, start in zip(self._parameters, starts, strict=True):
                        assert parameter.grad is not None
                        parameter.grad.add_(parameter.detach() - start, alpha=settings.proximal)
                optimiser.step(learning_rate(settings, round_number, step, steps))
                right, known = logits[0].argmax(1) == targets, targets < self._classes
                totals += torch.stack((loss.detach(), right.sum() / known.sum().clamp(min=1)))
        return Trained(weights | export_weights(self._net), *(totals / steps).tolist())

    def _log_priors(self, labels: Integers) -> torch.Tensor:
        """Return each class's log share, and last that of the outliers, if augmentation adds them."""
        if not self._augments:
            return log_priors(labels, self._classes)
        outliers = np.full(round(OUTLIER_SHARE * len(labels)), self._classes)
        return log_priors(np.concatenate((labels, outliers)), self._classes + 1)

    def _forward(
        self, weights: Tensors, batch: ExampleSet, rng: np.random.Generator
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Return the batch's logits as `LSNet.training_logits` gives them, and its labels, (batch,)."""
        images, labels, direct = batch.images, batch.labels, self._net.architecture.direct_inputs
        if self._augments:
            images, labels = augmented(images, labels, self._classes, rng)
        arrays = images, side_inputs(weights, batch.features), batch.features[:, :direct]
        inputs = (torch.tensor(each, device=self.device).float() for each in arrays)
        return self._net.training_logits(*inputs), torch.tensor(labels, device=self.device)


def batches(rows: Integers, size: int, rng: np.random.Generator) -> Iterator[Integers]:
    """Yield shuffled batches of at most `size` rows, epoch after epoch, without end."""
    while True:
        yield from (np.sort(batch) for batch in np.array_split(rng.permutation(rows), math.ceil(len(rows) / size)))
