"""Training one bare network, with no coordinator, gallery or threshold. Any network and any loss will do."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rfwarden.core.arrays import Floats, Integers
from rfwarden.core.examples import ExampleSet
from rfwarden.federated.settings import TrainingSettings
from rfwarden.learn.lsnet import LSNet, anchor_distances, class_anchor_loss, log_priors
from rfwarden.learn.trainer import batches, choose_device, learning_rate, make_optimiser

_POINTS = 12  # on the curve of the loss
_BATCH = 64
_FLOOR = 1e-4  # of the mean power


def log_power(images: Tensor) -> Tensor:
    """From the paper's two planes, the real and the imaginary."""
    return torch.log10(images.square().sum(1, keepdim=True) + _FLOOR)


@dataclass(frozen=True)
class Plain:
    net: nn.Module
    settings: TrainingSettings
    softmax: bool
    view: Callable[[Tensor], Tensor]

    def fit(self, examples: ExampleSet, seen: int, rng: np.random.Generator) -> list[float]:
        """One long round. It returns the mean loss of each twelfth."""
        settings, steps = self.settings.model_copy(update={"rounds": 1}), -(-seen // self.settings.batch_size)
        self.net.to(choose_device("auto"), memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        optimiser, losses = make_optimiser(list(self.net.parameters()), settings), []
        for step, batch in enumerate(islice(batches(np.arange(len(examples.labels)), settings.batch_size, rng), steps)):
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(settings, 0, step, steps)
            logits = self._logits(examples.images[batch])
            targets = torch.tensor(examples.labels[batch], device=logits.device)
            priors = log_priors(examples.labels, logits.shape[1]).to(logits.device) * settings.balanced
            if self.softmax:
                loss = functional.cross_entropy(logits + priors, targets)
            else:
                loss = class_anchor_loss(logits, targets, settings.alpha, settings.anchor_weight, priors)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            losses.append(loss.item())
        return [float(part.mean()) for part in np.array_split(losses, min(_POINTS, steps))]

    def judge(self, examples: ExampleSet) -> tuple[Integers, Floats]:
        """Each example's nearest class and novelty: the distance to its anchor, or the surprise at the class."""
        self.net.eval()
        with torch.no_grad():
            firsts = range(0, len(examples.labels), _BATCH)
            logits = torch.cat([self._logits(examples.images[first : first + _BATCH]) for first in firsts]).cpu()
        distances = -logits.double().log_softmax(1) if self.softmax else anchor_distances(logits, self.settings.alpha)
        return distances.argmin(1).numpy(), distances.amin(1).numpy()

    def _logits(self, images: Floats) -> Tensor:
        device = next(self.net.parameters()).device
        inputs = self.view(torch.tensor(images, device=device).float()).contiguous(memory_format=torch.channels_last)
        # The large networks train about three times as fast in bfloat16, on a processor that has it.
        half = not isinstance(self.net, LSNet) and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            return self.net(inputs).float()
