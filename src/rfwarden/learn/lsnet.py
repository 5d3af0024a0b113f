"""LSNet and its class-anchor loss, from Zhang et al. (arXiv 2507.05111: Table II, and equations 2 to 9).

`rfwarden.model.network` computes the same function without torch, so a change here needs the same change there.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rfwarden.core.architecture import Architecture, Size
from rfwarden.core.arrays import Integers, Tensors
from rfwarden.model.network import EXPANSION, require_shapes

# Each block starts close to the identity, so that all of them train at a high rate without a long warm-up.
_RESIDUAL_GAIN = 0.1
_BURST_IMAGE_SIZE = 64
_STEM_NOISE = 0.3  # of the usual random weights, which are added to an identity kernel
SIDE_NOISE = 0.15  # of side inputs that have unit variance
_UNSEEN_COUNT = 0.5  # added to each class's count, so that an absent class has a finite prior


class LSNet(nn.Module):
    """Maps images (batch, *architecture.image_shape) to logits (batch, classes).

    `drop_path` is the last block's probability of being skipped in training; it rises linearly from 0 in the first.
    Initial weights and DropPath draw from torch's global generator.

    >>> net = LSNet(Architecture(), classes=7)
    >>> net(torch.zeros(3, 2, 128, 128)).shape
    torch.Size([3, 7])
    """

    def __init__(self, architecture: Architecture, classes: int, drop_path: float = 0.1) -> None:
        super().__init__()
        if classes < 1:
            raise ValueError(f"a network needs at least one class, not {classes}")
        if not 0 <= drop_path < 1:
            raise ValueError(f"drop_path must be in [0, 1), not {drop_path}")
        self.architecture = architecture
        widths = architecture.widths
        batch_norm = architecture.norm == "batch"
        rates = iter(np.linspace(0, drop_path, sum(architecture.depths)).tolist())

        self.stems = nn.Sequential(Stem(architecture.input_channels, widths[0]), Stem(widths[0], widths[0]))
        self.stages = nn.ModuleList()
        for stage, depth in enumerate(architecture.depths):
            size = architecture.map_size(4 << stage)
            self.stages.append(
                nn.Sequential(*(Block(widths[stage], size, batch_norm, next(rates)) for _ in range(depth)))
            )
        self.downsamples = nn.ModuleList(Downsample(widths[stage], widths[stage + 1], batch_norm) for stage in (0, 1))
        self.side = _linear(architecture.side_inputs, widths[2]) if architecture.side_inputs else None
        self.embedding = _linear(widths[2] * (2 if self.side else 1), widths[3], gain=2**0.5)
        self.head = _linear(widths[3] + architecture.direct_inputs, classes)
        if architecture.image_size > _BURST_IMAGE_SIZE:
            self._start_for_whole_bands()

    def _start_for_whole_bands(self) -> None:
        """Let the stems pass the image on, and the gates ignore position, as a signal is narrow and may lie anywhere.

        A burst is centred and fills its image, and is learned faster from random weights.
        """
        for module in self.modules():
            if isinstance(module, Stem):
                for depthwise in (module.depthwise1, module.depthwise2):
                    depthwise.weight.data.mul_(_STEM_NOISE)[:, 0, 1, 1] += 1
            elif isinstance(module, AxisGate):
                module.mix.weight.data.zero_()

    def embed(self, images: Tensor, side: Tensor | None = None) -> Tensor:
        """Return the embeddings, (batch, widths[3]). `side` is (batch, side_inputs), or None to withhold it."""
        return self._joined(self._pooled(images), side)

    def forward(self, images: Tensor, side: Tensor | None = None, direct: Tensor | None = None) -> Tensor:
        """Return the logits. `direct`, (batch, direct_inputs), goes straight to the head."""
        return self._logits(self.embed(images, side), direct)

    def training_logits(self, images: Tensor, side: Tensor, direct: Tensor) -> list[Tensor]:
        """Return what `forward` does and, if there are side inputs, the logits of the images alone, for one pass."""
        pooled = self._pooled(images)
        logits = [self._logits(self._joined(pooled, side), direct)]
        if self.side:
            logits.append(self._logits(self._joined(pooled, None), torch.zeros_like(direct)))
        return logits

    def _pooled(self, images: Tensor) -> Tensor:
        # Depthwise convolutions are fastest in this layout, and the blocks' permutations become free.
        maps = self.stages[0](self.stems(images.contiguous(memory_format=torch.channels_last)))
        for downsample, stage in zip(self.downsamples, self.stages[1:], strict=True):
            maps = stage(downsample(maps))
        return maps.permute(0, 2, 3, 1).mean((1, 2))

    def _joined(self, pooled: Tensor, side: Tensor | None) -> Tensor:
        if self.side:
            if self.training and side is not None:  # noise keeps the network from relying on one feature's exact value
                side = side + SIDE_NOISE * torch.randn_like(side)
            lifted = torch.zeros_like(pooled) if side is None else functional.gelu(self.side(side))
            pooled = torch.cat((pooled, lifted), dim=1)
        return functional.gelu(self.embedding(pooled))

    def _logits(self, embeddings: Tensor, direct: Tensor | None) -> Tensor:
        return self.head(embeddings if direct is None else torch.cat((embeddings, direct), dim=1))


class Stem(nn.Module):
    """(batch, inputs, rows, columns) to (batch, width, rows / 2, columns / 2). The paper uses GroupNorm here."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv = _strided(inputs, width)
        self.depthwise1 = _depthwise(width)
        self.norm1 = nn.GroupNorm(1, width)
        self.depthwise2 = _depthwise(width)
        self.norm2 = nn.GroupNorm(1, width)

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.gelu(self.norm1(self.depthwise1(self.conv(maps))))
        return functional.gelu(self.norm2(self.depthwise2(maps)))


class Downsample(nn.Module):
    """(batch, inputs, rows, columns) to (batch, width, rows / 2, columns / 2)."""

    def __init__(self, inputs: int, width: int, batch_norm: bool) -> None:
        super().__init__()
        self.conv = _strided(inputs, width)
        self.norm = _map_norm(width, batch_norm)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps))


class Block(nn.Module):
    """The MCAC block on (batch, width, rows, columns): x + DropPath(Conv(GELU(Conv(Norm(MCA(DW(x)))))))."""

    def __init__(self, width: int, size: Size, batch_norm: bool, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.depthwise = _depthwise(width)
        self.attention = Attention(width, size, batch_norm)
        self.norm = _map_norm(width, batch_norm)
        self.expand = _linear(width, EXPANSION * width, gain=2**0.5)
        self.project = _linear(EXPANSION * width, width, gain=_RESIDUAL_GAIN)

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.norm(self.attention(self.depthwise(maps))).permute(0, 2, 3, 1)
        branch = self.project(functional.gelu(self.expand(branch))).permute(0, 3, 1, 2)
        if self.training and self.drop_path:
            keep = 1 - self.drop_path
            return torch.addcmul(maps, branch, (torch.rand_like(branch[:, :1, :1, :1]) < keep).to(branch.dtype) / keep)
        return maps + branch


class Attention(nn.Module):
    """MCA on (batch, width, rows, columns): scales each channel by the sum of three gates.

    Each gate sees one axis's profile, the maximum plus the mean over the other two axes.
    """

    def __init__(self, width: int, size: Size, batch_norm: bool) -> None:
        super().__init__()
        self.channel_norm = _vector_norm(width, batch_norm)
        self.rows = AxisGate(size[0], width, batch_norm)
        self.columns = AxisGate(size[1], width, batch_norm)

    def forward(self, maps: Tensor) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1)
        peak, mean = pixels.amax(3), pixels.mean(3)
        gate = (
            torch.sigmoid(self.channel_norm(pixels.amax((1, 2)) + pixels.mean((1, 2))))
            + self.rows(peak.amax(2) + mean.mean(2))
            + self.columns(peak.amax(1) + mean.mean(1))
        )
        return (pixels * gate[:, None, None, :]).permute(0, 3, 1, 2)


class AxisGate(nn.Module):
    """A profile along one spatial axis, (batch, length), to a gate in (0, 1) for each channel, (batch, width)."""

    def __init__(self, length: int, width: int, batch_norm: bool) -> None:
        super().__init__()
        self.lift = _linear(length, width)
        self.norm = _vector_norm(width, batch_norm)
        self.mix = _linear(width, width)

    def forward(self, profile: Tensor) -> Tensor:
        # BatchNorm directly after either linear layer would cancel that layer's bias.
        return torch.sigmoid(self.mix(self.norm(functional.gelu(self.lift(profile)))))


class VectorBatchNorm(nn.BatchNorm1d):
    """BatchNorm on (batch, width). One example has no variance, so it is normalised by the running statistics."""

    def forward(self, vectors: Tensor) -> Tensor:
        if len(vectors) > 1:
            return super().forward(vectors)
        return functional.batch_norm(vectors, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class Conv(nn.Conv2d):
    """Conv2d under a type of its own, so that Opacus takes its general rule for per-example gradients.

    Its rule for Conv2d (1.6) assumes contiguous maps, and is silently wrong for channels-last ones.
    """


def export_weights(net: LSNet) -> Tensors:
    """Return float32 copies of the parameters and of BatchNorm's running statistics."""
    return {name: np.array(tensor.float().cpu().numpy(), order="C") for name, tensor in _state(net).items()}


def load_weights(net: LSNet, weights: Tensors) -> None:
    """Copy in what `export_weights` gave. If a name or shape differs, raise ValueError and change nothing."""
    state = _state(net)
    require_shapes(weights, {name: tuple(tensor.shape) for name, tensor in state.items()})
    for name, tensor in state.items():
        tensor.copy_(torch.from_numpy(np.array(weights[name], dtype=np.float32)))


def _state(net: LSNet) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in net.state_dict().items() if not name.endswith("num_batches_tracked")}


def _map_norm(width: int, batch_norm: bool) -> nn.Module:
    return nn.BatchNorm2d(width) if batch_norm else nn.GroupNorm(1, width)


def _vector_norm(width: int, batch_norm: bool) -> nn.Module:
    # LayerNorm is GroupNorm with one group. A group for each channel would erase a pooled map.
    return VectorBatchNorm(width) if batch_norm else nn.LayerNorm(width)


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    nn.init.zeros_(layer.bias)
    return layer


def _strided(inputs: int, outputs: int) -> Conv:
    return Conv(inputs, outputs, 3, stride=2, padding=1, bias=False)


def _depthwise(width: int) -> Conv:
    return Conv(width, width, 3, padding=1, groups=width, bias=False)


def log_priors(labels: Integers, classes: int) -> Tensor:
    """Return the log of each class's smoothed count, (classes,), for logit adjustment."""
    return torch.tensor(np.log(np.bincount(labels, minlength=classes) + _UNSEEN_COUNT)).float()


def anchor_distances(logits: Tensor, alpha: float, outliers: bool = False) -> Tensor:
    """d_j = ||z - alpha e_j||, (batch, classes), from logits z of the same shape. At least float32.

    `outliers` adds a last column, for an anchor of length alpha that lies opposite the mean of the others.
    """
    # Under autocast the logits are bfloat16, too coarse for differences between distances.
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    anchors = alpha * torch.eye(logits.shape[1], dtype=logits.dtype, device=logits.device)
    if outliers:
        anchors = torch.cat((anchors, -anchors.sum(0, keepdim=True) / len(anchors) ** 0.5))
    # The norm's gradient at zero is zero, where the square root of a sum of squares would give NaN.
    return torch.linalg.vector_norm(logits[:, None, :] - anchors, dim=2)


def class_anchor_loss(
    logits: Tensor,
    targets: Tensor,
    alpha: float,
    anchor_weight: float,
    priors: Tensor | float = 0.0,
    outliers: bool = False,
) -> Tensor:
    """The batch's mean of log(1 + sum over j != y of exp(d_y - d_j)) + anchor_weight d_y.

    `logits` is (batch, classes), and `targets` holds each example's class index y, (batch,), int64.
    `priors` (classes,), from `log_priors`, account for how common each class is here, so that the network need not
    (Menon et al. 2021). With `outliers`, targets and priors have one class more than the logits.

    >>> round(class_anchor_loss(torch.zeros(1, 2), torch.tensor([0]), alpha=10, anchor_weight=0.1).item(), 3)
    1.693
    """
    distances = anchor_distances(logits, alpha, outliers)
    tuplet = functional.cross_entropy(priors - distances, targets)
    return tuplet + anchor_weight * distances.gather(1, targets[:, None]).mean()
