"""The training loop with an objective that is not classification."""

import numpy as np
import pytest
import torch

from edgeosr import EdgeOSRError, InputError
from edgeosr.train.distributed import DistributedContext
from edgeosr.train.loop import Objective, run_training_loop


class BoxObjective(Objective):
    """Regresses one box on batches of three arrays, with a varying number of boxes per sample."""

    def __init__(self, target):
        super().__init__()
        self.box = torch.nn.Parameter(torch.zeros(4))
        self.target = np.float32(target)

    def load_batch(self, rows, step):
        sample_indices = np.repeat(np.arange(len(rows)), 1 + rows % 3)
        boxes = np.tile(self.target, (len(sample_indices), 1))
        return np.ones((len(rows), 1), np.float32), boxes, sample_indices

    def get_parameter_groups(self):
        return [{"params": [self.box], "lr": 0.1, "weight_decay": 0}]

    def forward(self, inputs, boxes, sample_indices):
        return (inputs[sample_indices] * self.box - boxes).square().mean()


def train_objective(objective, directory, world_size=1):
    run_training_loop(
        objective,
        np.arange(40),
        epoch_count=10,
        batch_size=4,
        seed=0,
        checkpoint_path=directory / "checkpoint.safetensors",
        context=DistributedContext(0, world_size),
    )
    return objective


def test_custom_objective_converges_and_is_checkpointed(tmp_path):
    target = [0.1, 0.2, 0.7, 0.9]
    trained = train_objective(BoxObjective(target), tmp_path)
    assert trained.box.tolist() == pytest.approx(target, abs=0.02)
    assert not trained.training
    restored = train_objective(BoxObjective([0, 0, 0, 0]), tmp_path)
    assert torch.equal(restored.box, trained.box)


def test_non_finite_loss_raises_error(tmp_path):
    with pytest.raises(EdgeOSRError, match="diverged: the loss is nan at step 1"):
        train_objective(BoxObjective([np.nan] * 4), tmp_path)


def test_batch_too_small_to_shard_raises_error(tmp_path):
    with pytest.raises(InputError, match="4 images cannot be sharded across 3 processes"):
        train_objective(BoxObjective([0] * 4), tmp_path, world_size=3)
