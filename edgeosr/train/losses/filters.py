"""Filter diversity losses on one convolution's (filters, channels, height, width) weight.

From Fang, Zheng, Li et al., "Robust Image Classification via Using Multiple Diversity Losses"
(ACML 2023). Means replace the paper's sums, so each loss is in [0, 1] for any layer.
"""

import torch
from torch import nn

from edgeosr.train.losses.pairs import (
    average_over_pairs,
    compute_pairwise_cosines,
    normalize_vectors,
)
from edgeosr.train.losses.precision import use_full_precision


class PointwiseFilterLoss(nn.Module):
    """pFDL, equation 4: mean_{i != j} |mean_p cos(F_i^p, F_j^p)|.

    F_i^p holds filter i's weights for all input channels at position p. With one input channel
    that is a scalar, whose cosine has zero gradient, so whole kernels are compared instead.
    """

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        with use_full_precision(weight) as filters:
            vectors = filters.flatten(2) if filters.shape[1] == 1 else filters.flatten(2).mT
            concatenated = normalize_vectors(vectors).flatten(1)
            return average_over_pairs((concatenated @ concatenated.T).abs()) / vectors.shape[1]


class DepthwiseFilterLoss(PointwiseFilterLoss):
    """dFDL: the mean of pFDL and of equation 3, mean_i |mean_{m != n} cos(F_i^m, F_i^n)|.

    As printed, equation 5 sums over a j and a p that its terms lack; this follows the text, which
    defines it as the combination of both. With one input channel, equation 3 compares the kernel's
    rows. A 1x1 kernel has no pair of positions, so its loss is pFDL.
    """

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        pointwise_loss = super().forward(weight)
        with use_full_precision(weight) as filters:
            vectors = filters[:, 0] if filters.shape[1] == 1 else filters.flatten(2).mT
            if vectors.shape[1] == 1:
                return pointwise_loss
            return (
                pointwise_loss + average_over_pairs(compute_pairwise_cosines(vectors)).abs().mean()
            ) / 2
