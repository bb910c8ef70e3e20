"""Training a plain classifier from scratch on small images, with the package's losses."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import show_progress
from edgeosr.train.checkpoints import load_checkpoint, save_checkpoint
from edgeosr.train.distributed import get_best_device
from edgeosr.train.loop import compute_lr_factor
from edgeosr.train.losses import CenterLoss, LayerDiversity
from papers.datasets import LabeledImages
from papers.synthetic_classes import add_synthetic_classes, count_total_classes

# For raw features. The paper gives no weight; this one was chosen on training images.
CENTER_WEIGHT = 0.1

_CHECKPOINT_SECONDS = 60
_INFERENCE_BATCH_SIZE = 100

Augment = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Schedule:
    """Adam with warm-up and cosine decay; with `decay_steps`, SGD with 10x decay at each."""

    steps: int
    batch_size: int
    learning_rate: float
    decay_steps: tuple[int, ...] = ()

    def create_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if self.decay_steps:
            return torch.optim.SGD(model.parameters(), self.learning_rate, momentum=0.9)
        return torch.optim.Adam(model.parameters(), self.learning_rate, fused=True)

    def get_learning_rate(self, step: int) -> float:
        if self.decay_steps:
            return self.learning_rate * 0.1 ** sum(step >= drop for drop in self.decay_steps)
        return self.learning_rate * compute_lr_factor((step + 0.5) / self.steps)


def create_diversity_paper_schedule(batch_size: int) -> Schedule:
    """Return the schedule of section 4.1, ending at step 28,000 as in SphereFace."""
    return Schedule(28_000, batch_size, 0.01, decay_steps=(16_000, 24_000))


class Classifier(nn.Module):
    """A backbone and a linear layer, with the losses that are added to cross-entropy."""

    def __init__(
        self,
        backbone: nn.Module,
        dataset: LabeledImages,
        losses: str,
        layer: str | None,
        synthetic_classes: bool,
    ) -> None:
        super().__init__()
        self.backbone = backbone.eval()
        width = backbone(self.to_tensor(dataset.images[:1], torch.device("cpu"))).shape[1]
        self.class_count, self.synthetic_classes = len(set(dataset.labels)), synthetic_classes
        output_count = (
            count_total_classes(self.class_count) if synthetic_classes else self.class_count
        )
        self.head = nn.Linear(width, output_count)
        names = losses.split(",")
        self.center = CenterLoss(output_count, width) if "center" in names else None
        diversity_losses = [name for name in names if name not in ("center", "none")]
        self.diversity = LayerDiversity(backbone, diversity_losses, layer)
        self.to(get_best_device(), memory_format=torch.channels_last)

    @staticmethod
    def to_tensor(images: np.ndarray, device: torch.device) -> torch.Tensor:
        return (torch.tensor(images, device=device).permute(0, 3, 1, 2) - 127.5) / 64

    def forward(self, images: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.backbone(self.to_tensor(images, self.head.weight.device))
        return features, self.head(features)

    def compute_loss(self, images: np.ndarray, class_indices: np.ndarray) -> torch.Tensor:
        if self.synthetic_classes:
            images, class_indices = add_synthetic_classes(images, class_indices, self.class_count)
        with self.diversity.measure() as terms:
            features, logits = self(images)
        labels = torch.tensor(class_indices, device=logits.device)
        if self.center is not None:
            terms.append(CENTER_WEIGHT * self.center(features, labels))
        return nn.functional.cross_entropy(logits, labels) + sum(terms)

    @torch.no_grad()
    def infer(self, images: np.ndarray) -> ModelOutputs:
        self.eval()
        batches = map(self, np.array_split(images, math.ceil(len(images) / _INFERENCE_BATCH_SIZE)))
        features, logits = (torch.cat(parts).cpu().numpy() for parts in zip(*batches, strict=True))
        return ModelOutputs(features, logits[:, : self.class_count])

    def compute_accuracy(self, dataset: LabeledImages) -> float:
        """Return the accuracy in percent. `dataset` must contain every class."""
        return 100 * float(
            np.mean(self.infer(dataset.images).logits.argmax(1) == dataset.class_indices)
        )


def fit(
    backbone: Callable[[], nn.Module],
    dataset: LabeledImages,
    schedule: Schedule,
    checkpoint: Path,
    *,
    seed: int,
    losses: str = "none",
    layer: str | None = None,
    augment: Augment | None = None,
    synthetic_classes: bool = False,
) -> Classifier:
    """Train, resuming from `checkpoint`. `seed` fixes the initial weights and the batches."""
    torch.manual_seed(seed)
    model = Classifier(backbone(), dataset, losses, layer, synthetic_classes).train()
    optimizer = schedule.create_optimizer(model)
    start_step = load_checkpoint(checkpoint, model, optimizer) if checkpoint.exists() else 0
    steps_per_epoch, class_indices, last_save_time = (
        max(len(dataset) // schedule.batch_size, 1),
        dataset.class_indices,
        time.time(),
    )
    for step in show_progress(
        range(start_step, schedule.steps), checkpoint.stem, schedule.steps - start_step
    ):
        epoch, batch_index = divmod(step, steps_per_epoch)
        order = np.random.default_rng([seed, 0, epoch]).permutation(len(dataset))
        rows = order[batch_index * schedule.batch_size :][: schedule.batch_size]
        images = dataset.images[rows]
        if augment:
            images = augment(images, np.random.default_rng([seed, 1, step]))
        torch.manual_seed(seed + step)
        optimizer.param_groups[0]["lr"] = schedule.get_learning_rate(step)
        optimizer.zero_grad()
        model.compute_loss(images, class_indices[rows]).backward()
        optimizer.step()
        if step + 1 == schedule.steps or time.time() - last_save_time > _CHECKPOINT_SECONDS:
            save_checkpoint(checkpoint, model, optimizer, step + 1)
            last_save_time = time.time()
    return model.eval()


def create_shift_augmentation(max_shift: int, *, mirror: bool) -> Augment:
    """Return an augmentation that shifts by up to `max_shift` pixels, and optionally mirrors."""

    def augment(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, height, width, _ = images.shape
        padded = np.pad(
            images, [(0, 0), (max_shift, max_shift), (max_shift, max_shift), (0, 0)], "reflect"
        )
        corners = rng.integers(2 * max_shift + 1, size=(len(images), 2))
        strides = rng.choice([1, -1] if mirror else [1], len(images))
        views = zip(padded, corners, strides, strict=True)
        return np.stack(
            [image[y : y + height, x : x + width][:, ::stride] for image, (y, x), stride in views]
        )

    return augment
