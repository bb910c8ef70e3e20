"""Center loss."""

import torch
from torch import distributed, nn

from edgeosr.train.losses.precision import use_full_precision


class CenterLoss(nn.Module):
    """Pulls features toward a running center of their class.

    From Wen et al. (ECCV 2016), as used for open-set recognition by Kanaoka, Tanaka and Tamukoh,
    "Applying Center Loss to Multidimensional Feature Space in Deep Neural Networks for Open-set
    Recognition", equations 1 to 3:

        loss = mean_i |x_i - c_{y_i}|^2 / 2
        c_j <- c_j - rate * sum_{i: y_i = j} (c_j - x_i) / (1 + |{i: y_i = j}|)

    The paper sums the loss over the batch; the mean makes the loss weight independent of the batch
    size. The centers are a buffer, which each call in training mode updates without an optimiser.
    In a process group the update is an all-reduce, so every rank must call the module.

    Args:
        classes: The number of classes.
        width: The feature dimension.
        rate: The update rate of the centers, the paper's alpha.
    """

    centers: torch.Tensor

    def __init__(self, classes: int, width: int, rate: float = 0.5) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("centers", torch.zeros(classes, width))

    def initialize(self, class_weights: torch.Tensor) -> None:
        """Set the centers to the (classes, width) `class_weights` of a classifier."""
        self.centers.copy_(class_weights)

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return the loss of (n, width) features with (n,) labels."""
        with use_full_precision(features) as features:
            offsets = self.centers[labels] - features
            if self.training:
                self._update_centers(offsets.detach(), labels)
            return offsets.square().sum(dim=1).mean() / 2

    def _update_centers(self, offsets: torch.Tensor, labels: torch.Tensor) -> None:
        # A matrix product, because scatter-add is nondeterministic on a GPU. The padded column of
        # ones yields the sample count of each class.
        membership = nn.functional.one_hot(labels, len(self.centers)).T.to(offsets.dtype)
        sums = membership @ nn.functional.pad(offsets, (0, 1), value=1)
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(sums)
        self.centers -= self.rate * sums[:, :-1] / (1 + sums[:, -1:])
