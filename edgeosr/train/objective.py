"""The objective of `edgeosr train`: classification of augmented images."""

from typing import Any

import numpy as np
import torch
from torch import nn

from edgeosr.train.augmentation import augment_image
from edgeosr.train.freezing import freeze_layers
from edgeosr.train.image_set import ImageSet
from edgeosr.train.loop import Objective
from edgeosr.train.loss_table import LOSS_TABLE, LossKind
from edgeosr.train.losses import LayerDiversity
from edgeosr.train.network import FEATURE_WIDTH, Network
from edgeosr.train.options import TrainOptions

_PRETRAINED_LEARNING_RATE = 3e-4
_FROM_SCRATCH_LEARNING_RATE = 1e-3
_EMBEDDING_LEARNING_RATE = 5e-4
# Random crops magnify objects relative to inference. Training at a lower resolution compensates
# (Touvron et al., "Fixing the train-test resolution discrepancy", 2019), and is faster.
_TRAINING_SCALE = 5 / 6
_MIN_TRAINING_SIZE = 128
_SYNTHETIC_VIEW_PROBABILITY = 0.7
# A located item always fills its crop, so random crops remove little more than its margin.
_MIN_ITEM_AREA_FRACTION = 0.65


class ClassificationObjective(Objective):
    """Cross-entropy or a margin loss, plus the other losses of `options.losses`.

    With `options.pretrained`, the constructor freezes layers of `network`. The submodule names
    (`network`, `margin` and the name of each feature loss) are checkpoint keys.
    """

    def __init__(self, network: Network, images: ImageSet, options: TrainOptions) -> None:
        super().__init__()
        self.network = network
        self.margin: nn.Module | None = None
        self._images, self._options = images, options
        self._training_size = _compute_training_size(network)
        self._feature_losses: list[tuple[float, nn.Module]] = []
        class_count, diversity_names = len(network.class_weights), []
        for name in options.losses:
            spec = LOSS_TABLE[name]
            if spec.kind is LossKind.FEATURE:
                loss = spec.create_module(class_count, FEATURE_WIDTH)
                if hasattr(loss, "initialize"):
                    loss.initialize(network.class_weights.detach())
                self.add_module(name, loss)
                self._feature_losses.append((spec.weight, loss))
            elif spec.kind is LossKind.MARGIN:
                loss = spec.create_module(class_count, FEATURE_WIDTH)
                loss.weight = network.class_weights
                self.margin = loss
            else:
                diversity_names.append(name)
        self._diversity = LayerDiversity(network.backbone, diversity_names, options.diversity_layer)
        if options.pretrained:
            freeze_layers(network, options.recipe.frozen_fraction)
            for convolution in self._diversity.convolutions:
                convolution.requires_grad_()

    def train(self, mode: bool = True) -> "ClassificationObjective":
        super().train(mode)
        # A small dataset would degrade the batch-norm statistics of a pretrained backbone.
        self.network.backbone.train(mode and not self._options.pretrained)
        return self

    def load_batch(self, rows: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, size, size, 3) augmented RGB uint8 images and their (n,) class indices."""
        images = [self._augment_row(row, step) for row in rows.tolist()]
        return np.stack(images), self._images.class_indices[rows]

    def _augment_row(self, row: int, step: int) -> np.ndarray:
        rng = np.random.default_rng([self._options.seed, 1, step, row])
        if not self._images.preprocessing.locate:
            return augment_image(self._images.get_crop(row), self._training_size, rng)
        if rng.random() < _SYNTHETIC_VIEW_PROBABILITY:
            crop = self._images.render_view(row, rng.uniform(0, 360), rng)
        else:
            crop = self._images.get_crop(row)
        return augment_image(crop, self._training_size, rng, _MIN_ITEM_AREA_FRACTION)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        # Checkpoints identify optimiser state by index, so this order is part of the run format.
        network = self.network
        trainable = [value for value in network.backbone.parameters() if value.requires_grad]
        network_ids = set(map(id, network.parameters()))
        loss_parameters = [value for value in self.parameters() if id(value) not in network_ids]
        is_pretrained = self._options.pretrained
        backbone_rate = _PRETRAINED_LEARNING_RATE if is_pretrained else _FROM_SCRATCH_LEARNING_RATE
        return [
            {"params": trainable, "lr": backbone_rate},
            {"params": [network.embedding.weight], "lr": _EMBEDDING_LEARNING_RATE},
            {
                "params": [network.class_weights, *loss_parameters],
                "lr": _FROM_SCRATCH_LEARNING_RATE,
            },
        ]

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with self._diversity.measure() as terms:
            features, logits = self.network(images)
        directions = self.network.compute_directions(features)
        terms.extend(weight * loss(directions, labels) for weight, loss in self._feature_losses)
        if self.margin is not None:
            return self.margin(directions, labels) + sum(terms)
        return nn.functional.cross_entropy(logits, labels) + sum(terms)


def _compute_training_size(network: Network) -> int:
    reduced_size = 32 * round(network.size * _TRAINING_SCALE / 32)
    if network.is_fixed_size or reduced_size < _MIN_TRAINING_SIZE:
        return network.size
    return reduced_size
