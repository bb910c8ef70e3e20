"""Margin losses: cross-entropy on scaled cosines, with a margin on the target class."""

import math

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from edgeosr.train.losses.precision import use_full_precision

# The papers use 64, for tens of thousands of classes.
_DEFAULT_SCALE = 16.0
# The gradient of acos is infinite at 1 and -1.
_MAX_COSINE = 1 - 1e-6


class MarginLoss(nn.Module):
    """Base class of the losses that replace a linear classifier and its cross-entropy.

    With t_j the angle between a feature and row j of `weight`, the logits are scale * cos(t_j),
    except scale * apply_margin(t_y) for the target class y. Pass `parameters()` to the optimiser.
    """

    def __init__(self, classes: int, width: int, margin: float, scale: float) -> None:
        super().__init__()
        self.margin, self.scale = margin, scale
        self.weight = nn.Parameter(normalize(torch.randn(classes, width)))

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return the loss of (n, width) features with (n,) labels."""
        with use_full_precision(features) as features:
            # An all-zero feature has no direction, and its gradient would explode.
            directions = normalize(features) * features.any(dim=1, keepdim=True)
            cosines = directions @ normalize(self.weight.to(features.dtype)).T
            is_target = one_hot(labels, len(self.weight)).bool()
            angles = cosines.clamp(-_MAX_COSINE, _MAX_COSINE).acos()
            return cross_entropy(
                self.scale * self.apply_margin(angles).where(is_target, cosines), labels
            )

    def apply_margin(self, angles: torch.Tensor) -> torch.Tensor:
        """Return the unscaled target logit for each of `angles`, in radians."""
        raise NotImplementedError


class ArcFaceLoss(MarginLoss):
    """cos(t + margin), from Deng et al. (CVPR 2019).

    For t + margin > pi it is cos(t) + cos(margin) - 1, which keeps the function decrcosine_weight.
    """

    def __init__(
        self, classes: int, width: int, margin: float = 0.5, scale: float = _DEFAULT_SCALE
    ) -> None:
        super().__init__(classes, width, margin, scale)

    def apply_margin(self, angles: torch.Tensor) -> torch.Tensor:
        fallback = angles.cos() + math.cos(self.margin) - 1
        return (angles + self.margin).cos().where(angles + self.margin <= math.pi, fallback)


class CosFaceLoss(MarginLoss):
    """cos(t) - margin, from Wang et al. (CVPR 2018)."""

    def __init__(
        self, classes: int, width: int, margin: float = 0.35, scale: float = _DEFAULT_SCALE
    ) -> None:
        super().__init__(classes, width, margin, scale)

    def apply_margin(self, angles: torch.Tensor) -> torch.Tensor:
        return angles.cos() - self.margin


class SphereFaceLoss(MarginLoss):
    """(cosine_weight * cos(t) + psi(t)) / (cosine_weight + 1), from Liu et al. (CVPR 2017).

    psi(t) = (-1)^k * cos(margin * t) - 2k, with k = floor(margin * t / pi). `cosine_weight` is the
    paper's lambda. The paper anneals it and keeps each feature's norm; here it is constant and the
    norm is `scale`.
    """

    def __init__(
        self,
        classes: int,
        width: int,
        margin: int = 4,
        scale: float = _DEFAULT_SCALE,
        cosine_weight: float = 5.0,
    ) -> None:
        super().__init__(classes, width, margin, scale)
        self.cosine_weight = cosine_weight

    def apply_margin(self, angles: torch.Tensor) -> torch.Tensor:
        k = (self.margin * angles / math.pi).floor()
        psi = (1 - 2 * (k % 2)) * (self.margin * angles).cos() - 2 * k
        return (self.cosine_weight * angles.cos() + psi) / (self.cosine_weight + 1)
