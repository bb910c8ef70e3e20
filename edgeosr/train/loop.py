"""The training loop: shuffling, sharding, AdamW, the learning-rate schedule and checkpoints."""

import math
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.parallel import map_with_prefetch
from edgeosr.progress import log, show_progress
from edgeosr.train.checkpoints import load_checkpoint, save_checkpoint
from edgeosr.train.distributed import DistributedContext

_WARMUP_FRACTION = 0.15
_CHECKPOINT_INTERVAL_SECONDS = 120


class Objective(nn.Module, ABC):
    """A model with its loss and its batches. Checkpoints store its `state_dict`."""

    @abstractmethod
    def load_batch(self, rows: np.ndarray, step: int) -> tuple[np.ndarray, ...]:
        """Return the arguments of `forward`, as arrays of any shape, for the samples `rows`.

        This runs ahead of training on worker threads. Derive all randomness from `step` and the
        row, so that the result does not depend on resumption or on the number of processes.
        """

    @abstractmethod
    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the AdamW parameter groups, each with its peak learning rate as "lr"."""

    @abstractmethod
    def forward(self, *batch: Any, **keywords: Any) -> torch.Tensor:
        """Return the mean loss per sample of a batch from `load_batch`, converted to tensors."""


def run_training_loop(
    objective: Objective,
    rows: np.ndarray,
    *,
    epoch_count: int,
    batch_size: int,
    seed: int,
    checkpoint_path: Path,
    context: DistributedContext,
) -> None:
    """Minimise `objective` in place, and leave it in evaluation mode.

    Each step is seeded from `seed` and its index, so a resumed run ends with the same weights as
    an uninterrupted one.

    Args:
        objective: The objective, on the device to train on.
        rows: (n,) identifiers of the training samples, passed on to `objective.load_batch`.
        epoch_count: The number of passes over `rows`.
        batch_size: The maximum number of samples per step, summed over all processes.
        seed: The random seed.
        checkpoint_path: Loaded if it exists. Written after each epoch and every two minutes.
        context: The processes that each batch is sharded across.

    Raises:
        InputError: A process would get fewer than two samples per step.
        EdgeOSRError: The loss is not finite.
    """
    steps_per_epoch = math.ceil(len(rows) / batch_size)
    total_steps = steps_per_epoch * epoch_count
    _check_shard_size(len(rows) // steps_per_epoch, context)
    device = next(objective.parameters()).device
    optimizer = torch.optim.AdamW(objective.get_parameter_groups(), fused=True)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    first_step = 0
    if checkpoint_path.exists():
        first_step = load_checkpoint(checkpoint_path, objective, optimizer)
        log.info("Resuming after step %d of %d.", first_step, total_steps)
    model = context.wrap_model(objective).train()

    def load_shard(step: int) -> tuple[int, tuple[np.ndarray, ...], float]:
        epoch, batch_index = divmod(step, steps_per_epoch)
        shuffled_rows = np.random.default_rng([seed, 0, epoch]).permutation(rows)
        batch_rows = np.array_split(shuffled_rows, steps_per_epoch)[batch_index]
        shard_rows = context.select_shard(batch_rows)
        # Shards can differ in size; the weight makes the mean over ranks the mean over samples.
        shard_weight = len(shard_rows) * context.world_size / len(batch_rows)
        return step, objective.load_batch(shard_rows, step), shard_weight

    def run_step(step: int, batch: tuple[np.ndarray, ...], shard_weight: float) -> float:
        torch.manual_seed(seed + step)
        for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak_rate * compute_lr_factor((step + 0.5) / total_steps)
        loss = shard_weight * model(*(torch.from_numpy(array).to(device) for array in batch))
        mean_loss = context.reduce_mean(loss)
        if not math.isfinite(mean_loss):
            raise EdgeOSRError(
                f"Training diverged: the loss is {mean_loss} at step {step + 1}. Try another "
                "--backbone, or --epochs 0."
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return mean_loss

    for epoch in range(first_step // steps_per_epoch, epoch_count):
        label = f"Epoch {epoch + 1}/{epoch_count}"
        steps = range(max(first_step, epoch * steps_per_epoch), (epoch + 1) * steps_per_epoch)
        start_time = checkpoint_time = time.monotonic()
        losses = []
        shards = map_with_prefetch(load_shard, steps)
        for step, batch, shard_weight in show_progress(shards, label, len(steps)):
            losses.append(run_step(step, batch, shard_weight))
            is_checkpoint_due = time.monotonic() - checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS
            if context.is_primary and (step == steps[-1] or is_checkpoint_due):
                save_checkpoint(checkpoint_path, objective, optimizer, step + 1)
                checkpoint_time = time.monotonic()
        log.info("%s: loss %.3f, %.0f s", label, np.mean(losses), time.monotonic() - start_time)
    objective.eval()


def compute_lr_factor(progress: float) -> float:
    """Return the learning-rate multiplier at `progress` in [0, 1]: linear warm-up, cosine decay."""
    if progress < _WARMUP_FRACTION:
        return progress / _WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION))) / 2


def _check_shard_size(min_batch_size: int, context: DistributedContext) -> None:
    if context.world_size > 1 and min_batch_size < 2 * context.world_size:
        raise InputError(
            f"Batches of {min_batch_size} images cannot be sharded across {context.world_size} "
            "processes, which need 2 each. Start fewer processes, or raise --batch-size."
        )
