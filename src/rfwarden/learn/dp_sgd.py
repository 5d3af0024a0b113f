"""DP-SGD (Abadi et al. 2016) with Opacus: the training step of a private run.

    w = w - rate (sum over units u of g_u min(1, CLIP / |g_u|) + N(0, (noise_multiplier CLIP)^2 I))

g_u is the gradient of one random example of unit u. Every step takes every unit, with no subsampling, so it is a plain
Gaussian mechanism of cost 1 / noise_multiplier^2 (`privacy.accountant`), which gets the most from a budget.
"""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy.linalg import block_diag
from torch import Tensor, nn

from rfwarden.core.arrays import Floats, Integers, Tensors, digest
from rfwarden.dsp.features.front_end import BurstFrontEnd, ExampleSet
from rfwarden.dsp.features.parts import PARTS
from rfwarden.federated.background import packet_covariance
from rfwarden.federated.messages import Plan
from rfwarden.federated.participant import Trained
from rfwarden.federated.payload import is_trained
from rfwarden.federated.run_config import RunConfig
from rfwarden.federated.statistics import Embedder, Networks
from rfwarden.learn.lsnet import LSNet, class_anchor_loss, export_weights, load_weights
from rfwarden.model.gallery import SPACES
from rfwarden.model.mahalanobis import unmeasured_model
from rfwarden.model.model import HEAD_CENTRE, Model, network_only, side_inputs
from rfwarden.privacy.estimates import SENSORS, UNITS, from_constants
from rfwarden.privacy.mechanisms import gaussian, uniform

CLIP = 0.3  # of a gradient whose inputs have about unit length; nearly every mistake is cut to it
BIAS_INPUT = 0.2
# The public covariance is only roughly that of the private classes. These were tuned on simulated validation data.
_PACKET_SHARE = 0.85  # the rest is the bundled classes', each of which mixes modes and widths
_RIDGE = 10.0  # of the mean variance
_FLOOR, _LEAST_VARIANCE = 0.3, 1e-5  # under a feature's variance; the first is a share of the mean in its part
_OUTPUT_NOISE = 1.5  # the deviation that all the run's noise may leave in an output
_LONGEST_STEP = 40.0  # for gradients of full length; where there is little noise, longer ones overshoot
_BODY_RATE = 0.01  # of the head's
_AT_ONCE = {True: 1024, False: 32}  # examples, with and without a frozen body


class EntropyOptimiser(DPOptimizer):  # type: ignore[misc]
    """Opacus's optimiser with noise from the system's entropy. Its own would come from a 32-bit seed."""

    def add_noise(self) -> None:
        for parameter in self.params:
            noise = gaussian(self.noise_multiplier * self.max_grad_norm, tuple(parameter.shape))
            summed = parameter.summed_grad
            parameter.grad = (summed.double() + torch.from_numpy(noise).to(summed.device)).float().view_as(parameter)

    def clip_and_accumulate(self) -> None:
        # A coordinator could choose weights under which just one example overflows, and NaN shows through any noise.
        for parameter in self.params:
            parameter.grad_sample.nan_to_num_(0, 0, 0)
        super().clip_and_accumulate()


class _Correction(nn.Module):
    """The network, with a correction to its head that is learned on whitened inputs."""

    def __init__(self, body: LSNet | None, weights: Tensors, whitener: Floats) -> None:
        super().__init__()
        self.body = body
        self.linear = nn.Linear(whitener.shape[1] + 1, len(weights["head.bias"]), bias=False)
        nn.init.zeros_(self.linear.weight)
        constants = {"whitener": whitener, "centre": weights[HEAD_CENTRE]}
        for name, value in (constants | {"head": weights["head.weight"], "bias": weights["head.bias"]}).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def forward(self, features: Tensor, embeddings_or_images: Tensor, side: Tensor) -> Tensor:
        embeddings = self.body.embed(embeddings_or_images, side) if self.body else embeddings_or_images
        inputs = torch.cat((embeddings, features), dim=1) - self.get_buffer("centre")
        whitened = nn.functional.pad(inputs @ self.get_buffer("whitener"), (0, 1), value=BIAS_INPUT)
        return inputs @ self.get_buffer("head").T + self.get_buffer("bias") + self.linear(whitened)


@dataclass
class PrivateTrainer:
    """A `Trainer` whose result depends on the examples only through clipped, noisy sums of gradients."""

    config: RunConfig
    bundled: Model
    embedder: Embedder
    device: torch.device
    noise_multiplier: float
    _whiteners: dict[str, Floats] = field(default_factory=dict)

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        estimates = digest({name: value for name, value in weights.items() if name.startswith("input.")})
        if estimates not in self._whiteners:
            self._whiteners = {estimates: head_whitener(weights, self.bundled)}
        training, whitener = self.config.settings.training, self._whiteners[estimates]
        net = _Correction(self._body(weights), weights, whitener).to(self.device)
        rate = self._rate(weights)
        body = [each for each in net.body.parameters() if each.requires_grad] if net.body else []
        groups = [{"params": [net.linear.weight], "lr": rate}, {"params": body, "lr": _BODY_RATE * rate}]
        optimiser = EntropyOptimiser(
            torch.optim.SGD(groups),
            noise_multiplier=self.noise_multiplier,
            max_grad_norm=CLIP,
            expected_batch_size=None,
            loss_reduction="sum",
        )
        frozen = net.body is None
        if frozen and examples is not self.embedder.examples:  # a simulated attacker has changed them
            self.embedder = Embedder(examples, Networks(self.config.spec.architecture))
        inputs = self.embedder.features(weights).embedding if frozen else examples.images
        hooked = GradSampleModule(net, loss_reduction="sum", strict=False)
        for _ in range(training.local_steps or 1):
            chosen = _one_of_each_unit(rows, examples.unit_of_each)
            for batch in np.array_split(chosen, max(math.ceil(len(chosen) / _AT_ONCE[frozen]), 1)):
                self._accumulate(hooked, optimiser, weights, examples, inputs, batch)
            optimiser.add_noise()
            optimiser.original_optimizer.step()
            optimiser.zero_grad()
        correction = net.linear.weight.detach().cpu().numpy()
        head = {
            "head.weight": weights["head.weight"] + correction[:, :-1] @ whitener.T,
            "head.bias": weights["head.bias"] + BIAS_INPUT * correction[:, -1],
        }
        return Trained(weights | (export_weights(net.body) if net.body else {}) | head)

    def _accumulate(
        self,
        net: nn.Module,
        optimiser: EntropyOptimiser,
        weights: Tensors,
        examples: ExampleSet,
        inputs: Floats,
        batch: Integers,
    ) -> None:
        training = self.config.settings.training
        if len(batch):
            arrays = examples.features[batch], inputs[batch], side_inputs(weights, examples.features[batch])
            logits = net(*(torch.tensor(each, dtype=torch.float32, device=self.device) for each in arrays))
            targets = torch.from_numpy(examples.labels[batch]).to(self.device)
            with warnings.catch_warnings(action="ignore"):  # torch remarks that the inputs need no gradient
                torch.autograd.backward(
                    len(batch) * class_anchor_loss(logits, targets, training.alpha, training.anchor_weight)
                )
        else:  # a sensor with nothing left must look like any other
            for parameter in optimiser.params:
                parameter.grad_sample = torch.zeros_like(parameter)[None]
        optimiser.clip_and_accumulate()
        for parameter in optimiser.params:
            parameter.grad_sample = None

    def _body(self, weights: Tensors) -> LSNet | None:
        part, spec = self.config.settings.network.trained, self.config.spec
        if part == "head":
            return None
        body = LSNet(spec.architecture, len(spec.labels), drop_path=0)
        load_weights(body, network_only(weights))
        for name, parameter in body.named_parameters():
            parameter.requires_grad_(is_trained(name, part) and not name.startswith("head."))
        return body

    def _rate(self, weights: Tensors) -> float:
        """Return the learning rate for a sensor's sum of gradients. The coordinator averages over the sensors."""
        training, sensors = self.config.settings.training, max(float(weights[SENSORS][0]), 1)
        steps = training.rounds * (training.local_steps or 1)
        by_noise = self.noise_multiplier * math.sqrt(steps / sensors) / _OUTPUT_NOISE
        by_size = max(float(weights[UNITS].sum()), 1) / sensors / _LONGEST_STEP
        return self.config.settings.privacy.step_size / CLIP / max(by_noise, by_size)


def head_whitener(weights: Tensors, bundled: Model) -> Floats:
    """Return a matrix that brings the head's inputs to about unit norm, from public and already noisy statistics.

    Noise reaches an output in proportion to the inputs' norm, so what adds to that norm must earn its place. Each part
    of the features, and the embedding, gets an equal share, so hundreds of lags do not drown two spectral lines.
    """
    gallery, front_end = from_constants(weights, bundled, alpha=1), bundled.manifest.front_end
    assert isinstance(front_end, BurstFrontEnd)
    embedding, measured = (gallery.spaces[name] for name in SPACES)
    mixed = _PACKET_SHARE * packet_covariance(front_end) + (1 - _PACKET_SHARE) * measured.covariance
    covariance = block_diag(embedding.covariance, mixed)
    sizes = [len(embedding.covariance), *(PARTS[name].size for name in front_end.parts)]
    parts = np.split(np.diag(covariance), np.cumsum(sizes)[:-1])
    scales = np.concatenate([len(part) * (part + _FLOOR * part.mean() + _LEAST_VARIANCE) for part in parts]) ** -0.5
    means = np.hstack((embedding.means, measured.means))
    scaled = unmeasured_model(means * scales, covariance * np.outer(scales, scales), 0)
    whitener = scales[:, None] * scaled.plain_whitener(_RIDGE)
    looseness = np.mean(measured.spreads**2) / np.median(bundled.gallery.spaces["signature"].spreads) ** 2
    within, between = looseness * np.sum(whitener * (covariance @ whitener)), (means @ whitener).var(axis=0).sum()
    return (whitener / np.sqrt(within + between)).astype(np.float32)


def _one_of_each_unit(rows: Integers, units: Integers) -> Integers:
    shuffled = rows[np.argsort(uniform(len(rows)))]
    return np.sort(shuffled[np.unique(units[shuffled], return_index=True)[1]])
