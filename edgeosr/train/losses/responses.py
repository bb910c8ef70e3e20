"""Response diversity losses on one convolution's (images, filters, height, width) output.

From Fang, Zheng, Li et al., "Robust Image Classification via Using Multiple Diversity Losses"
(ACML 2023). Means replace the paper's sums, so each loss is in [0, 1] for any layer and batch size.
"""

import math

import torch
from torch import nn

from edgeosr.errors import InputError
from edgeosr.train.losses.pairs import average_over_pairs, compute_pairwise_cosines
from edgeosr.train.losses.precision import use_full_precision


class SmoothedResponseLoss(nn.Module):
    """iRDL, equation 2: the mean squared cosine between the feature maps of one image.

    The maps are first blurred with a Gaussian of `sigma` pixels, truncated at 3 `sigma` and
    zero-padded, so that adjacent responses count as overlapping.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        if sigma <= 0:
            raise InputError(f"sigma must be above 0; got {sigma}.")
        self.sigma = sigma

    def forward(self, responses: torch.Tensor) -> torch.Tensor:
        with use_full_precision(responses) as maps:
            # The second blur leaves each map transposed, which changes no cosine.
            blurred = self._blur_rows(self._blur_rows(maps).mT)
            return average_over_pairs(compute_pairwise_cosines(blurred.flatten(2)).square()).mean()

    def _blur_rows(self, maps: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(maps.shape[-1], dtype=maps.dtype, device=maps.device)
        distances = (positions[:, None] - positions).abs() / self.sigma
        return maps.contiguous() @ ((-distances.square() / 2).exp() * (distances <= 3))


class ResponseLoss(nn.Module):
    """oRDL, equation 6: the mean absolute cosine between the feature maps of one image."""

    def forward(self, responses: torch.Tensor) -> torch.Tensor:
        with use_full_precision(responses) as maps:
            return average_over_pairs(compute_pairwise_cosines(maps.flatten(2)).abs()).mean()


class BatchResponseLoss(nn.Module):
    """aRDL, equation 7: the mean absolute cosine between all maps of all images in the batch.

    The exact loss is quadratic in the batch size. The maps are therefore partitioned at random into
    groups of at most `group`, and compared within each group. All pairs are equally likely, so the
    loss and its gradient are unbiased estimates.
    """

    def __init__(self, group: int = 256) -> None:
        super().__init__()
        if group < 3:
            raise InputError(f"group must be 3 or more; got {group}.")
        self.group = group

    def forward(self, responses: torch.Tensor) -> torch.Tensor:
        with use_full_precision(responses) as maps:
            rows = maps.flatten(0, 1).flatten(1)
            group_count = math.ceil(len(rows) / self.group)
            sample_count = len(rows) // group_count * group_count
            indices = torch.randperm(len(rows), device=rows.device)[:sample_count]
            groups = rows.index_select(0, indices).unflatten(0, (group_count, -1))
            return average_over_pairs(compute_pairwise_cosines(groups).abs()).mean()
