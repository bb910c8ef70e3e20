"""Fitting the locator's head to cached features of augmented tiles."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from edgeosr.engines.trained_locator import STRIDE
from edgeosr.progress import show_progress
from edgeosr.train.locator.network import (
    LocatorNetwork,
    compute_cell_centers,
    encode_distances,
)
from edgeosr.train.locator.tiles import TILE_SIZE, LabeledImage, create_tile

# The frozen trunk runs once on each tile. Its features take 78 kB per tile.
TILE_COUNT, STEP_COUNT = 3200, 1200

_BATCH_SIZE = 16
_LEARNING_RATE, _WEIGHT_DECAY = 6e-3, 0.05
# The standard deviation of an item's heatmap, as a fraction of its box's sides.
_SIGMA_FRACTION = 0.14
# Labels err on the loose side, above all after an export has rotated the images. So the distance
# to each edge is fitted to this quantile, not to the median.
_DISTANCE_QUANTILE = 0.25
_DISTANCE_WEIGHT = 4.0


def fit_locator(images: Sequence[LabeledImage], size: int, seed: int) -> LocatorNetwork:
    """Return a locator with inputs of side `size`, trained on `images` on the CPU."""
    torch.manual_seed(seed)
    network = LocatorNetwork(size, pretrained=True)
    cache = _encode_tiles(network, images, np.random.default_rng(seed))
    head = network.head.train()
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, STEP_COUNT, pct_start=0.1
    )
    for _ in show_progress(range(STEP_COUNT), "Training the locator", STEP_COUNT):
        rows = torch.randint(len(cache[0]), (_BATCH_SIZE,))
        fine, coarse, heatmaps, distances, weights = (values[rows].float() for values in cache)
        logits, predicted = head(fine.permute(0, 3, 1, 2), coarse.permute(0, 3, 1, 2))
        errors = distances - predicted
        pinball = torch.maximum(_DISTANCE_QUANTILE * errors, (_DISTANCE_QUANTILE - 1) * errors)
        entropy = functional.binary_cross_entropy_with_logits(logits, heatmaps, reduction="none")
        focal_loss = (entropy * (logits.sigmoid() - heatmaps).square()).sum()
        loss = focal_loss + _DISTANCE_WEIGHT * (weights * pinball.sum(dim=2)).sum()
        optimizer.zero_grad()
        (loss / weights.sum().clamp(min=1)).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def _encode_tiles(
    network: LocatorNetwork, images: Sequence[LabeledImage], generator: np.random.Generator
) -> list[torch.Tensor]:
    """Return the channels-last feature maps and the targets of random tiles, in float16."""
    cache: list[torch.Tensor] = []
    centers = compute_cell_centers(TILE_SIZE)
    batches = np.arange(TILE_COUNT).reshape(-1, _BATCH_SIZE // 2)
    for rows in show_progress(batches, "Preparing the locator", len(batches)):
        tiles = [create_tile(images[row % len(images)], network.size, generator) for row in rows]
        pixels = torch.tensor(np.stack([tile.pixels[..., ::-1] for tile in tiles]))
        targets = [_encode_targets(centers, torch.tensor(tile.boxes).float()) for tile in tiles]
        batch = [features.permute(0, 2, 3, 1) for features in network.trunk(pixels)]
        batch += map(torch.stack, zip(*targets, strict=True))
        cache = cache or [torch.empty(TILE_COUNT, *x.shape[1:], dtype=torch.half) for x in batch]
        for cached_values, values in zip(cache, batch, strict=True):
            cached_values[rows] = values.half()
    return cache


def _encode_targets(centers: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return each cell's heatmap value, log distances, and weight, which sums to 1 per box."""
    if not len(boxes):
        return torch.zeros(len(centers)), torch.zeros(len(centers), 4), torch.zeros(len(centers))
    sigmas = (_SIGMA_FRACTION * (boxes[:, 2:] - boxes[:, :2])).clamp(min=STRIDE / 2)
    offsets = (centers[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2) / sigmas
    gaussians = (-offsets.square().sum(dim=2) / 2).exp()
    heatmap, box_indices = (gaussians / gaussians.amax(dim=0)).max(dim=1)
    weights = heatmap * (heatmap > 0.1)
    weights /= torch.bincount(box_indices, weights)[box_indices].clamp(min=1)
    return heatmap, encode_distances(centers, boxes[box_indices]), weights
