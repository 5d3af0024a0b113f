"""The class-anchor loss of Zhang et al. (arXiv 2507.05111, equations 3 to 9)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rfwarden.core.arrays import Integers

_UNSEEN_COUNT = 0.5


def log_priors(labels: Integers, classes: int) -> Tensor:
    return torch.tensor(np.log(np.bincount(labels, minlength=classes) + _UNSEEN_COUNT)).float()


def anchor_distances(logits: Tensor, alpha: float) -> Tensor:
    """d_j = ||z - alpha e_j||, (batch, classes), from logits z of the same shape. At least float32."""
    # Under autocast the logits are bfloat16, too coarse for differences between distances.
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    anchors = alpha * torch.eye(logits.shape[1], dtype=logits.dtype, device=logits.device)
    # The norm's gradient at zero is zero, where the square root of a sum of squares would give NaN.
    return torch.linalg.vector_norm(logits[:, None, :] - anchors, dim=2)


def class_anchor_loss(
    logits: Tensor, targets: Tensor, alpha: float, anchor_weight: float, priors: Tensor | float = 0.0
) -> Tensor:
    """The batch's mean of log(1 + sum over j != y of exp(d_y - d_j)) + anchor_weight d_y.

    `logits` is (batch, classes), and `targets` holds each example's class index y, (batch,), int64.
    `priors` (classes,), from `log_priors`, account for how common each class is here, so that the network need not
    (Menon et al. 2021).
    """
    distances = anchor_distances(logits, alpha)
    tuplet = functional.cross_entropy(priors - distances, targets)
    return tuplet + anchor_weight * distances.gather(1, targets[:, None]).mean()
