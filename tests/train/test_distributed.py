"""Training with two processes under torchrun is equivalent to training with one."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from edgeosr.train.options import TrainOptions
from edgeosr.train.trainer import train
from tests.helpers import find_free_port

# Runs the command, and saves the objective's state on each rank.
WORKER_SCRIPT = """
import os, sys
from safetensors.torch import save_file
from edgeosr.cli.main import main
from edgeosr.train import fine_tuning

objectives = []
run_training_loop = fine_tuning.run_training_loop

def record_and_train(objective, *args, **kwargs):
    objectives.append(objective)
    run_training_loop(objective, *args, **kwargs)

fine_tuning.run_training_loop = record_and_train
status = main(sys.argv[1:])
state = {name: value.contiguous() for name, value in objectives[0].state_dict().items()}
save_file(state, f"rank-{os.environ['RANK']}.safetensors")
sys.exit(status)
"""


@pytest.mark.slow
def test_two_processes_produce_same_centers_and_weights_as_one(parts, tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER_SCRIPT)
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={find_free_port()}",
    )
    options = "--backbone=lenet5", "--epochs=2", "--batch-size=9", "--loss=center,ordl", "--out=run"
    argv = sys.executable, *torchrun, "--master-addr=127.0.0.1", "worker.py", "train", parts
    result = subprocess.run([*argv, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Wrote run.") == 1

    states = []
    monkeypatch.setattr(
        "edgeosr.train.loop.save_checkpoint",
        lambda path, objective, *rest: states.append(objective.state_dict()),
    )
    single_options = TrainOptions("lenet5", epochs=2, batch_size=9, losses=("center", "ordl"))
    initial_state = load_file(
        train(parts, tmp_path / "single", single_options) / "initial.safetensors"
    )
    rank_0_state, rank_1_state = (
        load_file(tmp_path / f"rank-{rank}.safetensors") for rank in (0, 1)
    )
    assert all(torch.equal(rank_0_state[name], rank_1_state[name]) for name in rank_0_state)
    assert (rank_0_state["center.centers"] - initial_state["class_weights"]).abs().max() > 0.01
    torch.testing.assert_close(rank_0_state, dict(states[-1]), atol=2e-4, rtol=0)
    assert (tmp_path / "run" / "trained.safetensors").exists()
