"""Network weights and training checkpoints as safetensors files, which execute no code on load.

The keys are `state_dict` names, so the attribute names of `Network`, `Normalizer`,
`ClassificationObjective` and the paper networks are part of the run format.
"""

from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from edgeosr.errors import EdgeOSRError
from edgeosr.files import write_atomically
from edgeosr.train.backbones import create_backbone
from edgeosr.train.locator.network import LocatorNetwork
from edgeosr.train.network import Network
from edgeosr.train.run import LOCATOR_WEIGHTS_FILE, Run

_MODEL_PREFIX = "model/"
_OPTIMIZER_PREFIX = "optimizer/"
_STEP_KEY = "step"


def save_network(path: Path, network: nn.Module) -> None:
    """Write the weights of `network` to `path` atomically."""
    _write_tensors(path, network.state_dict())


def load_network(run_directory: Path, run: Run) -> Network:
    """Rebuild the network of `run` on the CPU, without a download."""
    size = run.preprocessing.size
    backbone = create_backbone(run.backbone, size, pretrained=False)
    if model_input := run.options.model_input:
        backbone = replace(backbone, model_input=replace(model_input, size=size))
    network = Network(backbone, len(run.classes))
    path = run_directory / run.weights_file
    _load_state(network, _read_tensors(path), path)
    return network


def load_locator(run_directory: Path, size: int) -> LocatorNetwork:
    """Rebuild the run's trained locator, whose input side is `size`, without a download."""
    network, path = LocatorNetwork(size, pretrained=False), run_directory / LOCATOR_WEIGHTS_FILE
    _load_state(network, _read_tensors(path), path)
    return network


def save_checkpoint(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, completed_steps: int
) -> None:
    """Write the state of `model` and `optimizer` to `path` atomically."""
    tensors = {_MODEL_PREFIX + name: value for name, value in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{_OPTIMIZER_PREFIX}{index}/{name}": value for name, value in state.items()}
    _write_tensors(path, tensors | {_STEP_KEY: torch.tensor(completed_steps)})


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Restore `model` and `optimizer` from `path`, and return the number of completed steps."""
    tensors = _read_tensors(path)
    _load_state(model, _select_by_prefix(tensors, _MODEL_PREFIX), path)
    states: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in _select_by_prefix(tensors, _OPTIMIZER_PREFIX).items():
        index, name = key.split("/")
        states.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    # The fused optimiser ignores strides, so its state needs the memory layout of the parameter.
    for parameter, state in optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = torch.empty_like(parameter).copy_(state[name])
    return int(tensors[_STEP_KEY])


def _select_by_prefix(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


def _write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    # safetensors rejects tensors that are non-contiguous or share storage.
    copies = {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(copies))


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise EdgeOSRError(
            f"{path} is missing or damaged. Copy the run again, or retrain."
        ) from error


def _load_state(model: nn.Module, state: dict[str, torch.Tensor], path: Path) -> None:
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise EdgeOSRError(f"{path} does not match the run's backbone. Train again.") from error
