"""Bare networks, with no coordinator, gallery or threshold: LSNet and its baselines, their training and their cost."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from rfwarden.bench.definition import Result
from rfwarden.bench.runs import Unavailable
from rfwarden.core.architecture import Architecture
from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.settings import TrainingSettings
from rfwarden.learn.lsnet import LSNet, anchor_distances, class_anchor_loss, log_priors
from rfwarden.learn.optimisers import Optimiser, learning_rate
from rfwarden.learn.trainer import batches, choose_device

Name = Literal["lsnet", "vgg11_bn", "resnet18", "mobilenet_v2", "efficientnet_v2_s"]

_TIMED_RUNS = 20
_LOSS_POINTS = 12  # on the curve of the loss
_BATCH = 64


def build(name: Name, architecture: Architecture, classes: int, drop_path: float) -> nn.Module:
    """Return an untrained network that takes the architecture's input channels."""
    if name == "lsnet":
        return LSNet(architecture, classes, drop_path)
    try:
        from torchvision.models import get_model
    except (ImportError, RuntimeError) as error:  # the second, beside another build of torch
        raise Unavailable("needs the baselines extra, in an environment of its own") from error
    net: nn.Module = get_model(name, num_classes=classes)
    if name == "vgg11_bn":  # the paper's 2.44 GFLOPs are those of the convolutions, so its head is small
        net.avgpool, net.classifier = nn.AdaptiveAvgPool2d(1), nn.Linear(512, classes)
    first = next(each for each in net.modules() if isinstance(each, nn.Conv2d))
    first.in_channels = architecture.input_channels
    first.weight = nn.Parameter(first.weight[:, :1].detach().repeat(1, first.in_channels, 1, 1))
    nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
    return net


def cost(net: nn.Module, architecture: Architecture) -> Result:
    """Return the size, and the work and time for one image on one core. The paper calls multiply-adds FLOPs."""
    net, threads = net.cpu().eval(), torch.get_num_threads()
    image = torch.zeros(1, *architecture.image_shape)
    inputs = (image, torch.zeros(1, architecture.side_inputs)) if architecture.side_inputs else (image,)
    torch.set_num_threads(1)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            net(*inputs)
        marks_s = [(net(*inputs), time.thread_time())[1] for _ in range(_TIMED_RUNS + 1)]
    torch.set_num_threads(threads)
    return {
        "parameters": sum(each.numel() for each in net.parameters()),
        "size_bytes": sum(each.nbytes for each in net.state_dict().values()),
        "million_multiply_adds": counter.get_total_flops() / 2e6,
        "latency_ms": 1e3 * float(np.median(np.diff(marks_s))),
    }


@dataclass(frozen=True)
class BareTrainer:
    """Trains any network in one place, by softmax cross-entropy or the class-anchor loss."""

    net: nn.Module
    settings: TrainingSettings
    softmax: bool

    def fit(self, examples: ExampleSet, seen: int, rng: np.random.Generator) -> list[float]:
        """Train on `seen` examples as one long round, and return the mean loss of each twelfth."""
        settings, steps = self.settings.model_copy(update={"rounds": 1}), -(-seen // self.settings.batch_size)
        self.net.to(choose_device("auto"), memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        optimiser, losses = Optimiser(self.net, settings), []
        for step, batch in enumerate(islice(batches(np.arange(len(examples.labels)), settings.batch_size, rng), steps)):
            logits = self._logits(examples.images[batch])
            targets = torch.tensor(examples.labels[batch], device=logits.device)
            priors = log_priors(examples.labels, logits.shape[1]).to(logits.device) * settings.balanced
            if self.softmax:
                loss = functional.cross_entropy(logits + priors, targets)
            else:
                loss = class_anchor_loss(logits, targets, settings.alpha, settings.anchor_weight, priors)
            self.net.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step(learning_rate(settings, 0, step, steps))
            losses.append(loss.item())
        return [float(part.mean()) for part in np.array_split(losses, min(_LOSS_POINTS, steps))]

    def classify(self, examples: ExampleSet) -> tuple[Integers, Floats]:
        """Return each example's nearest class, and its novelty: the distance to the anchor, or -log softmax."""
        self.net.eval()
        with torch.no_grad():
            firsts = range(0, len(examples.labels), _BATCH)
            logits = torch.cat([self._logits(examples.images[first : first + _BATCH]) for first in firsts]).cpu()
        distances = -logits.double().log_softmax(1) if self.softmax else anchor_distances(logits, self.settings.alpha)
        return distances.argmin(1).numpy(), distances.amin(1).numpy()

    def _logits(self, images: Floats) -> Tensor:
        device = next(self.net.parameters()).device
        inputs = torch.tensor(images, device=device).float().contiguous(memory_format=torch.channels_last)
        # The large networks train about three times as fast in bfloat16, on a processor that has it.
        half = not isinstance(self.net, LSNet) and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            return self.net(inputs).float()
