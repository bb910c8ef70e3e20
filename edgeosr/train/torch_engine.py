"""A PyTorch module behind the interface of the inference engines."""

import numpy as np
import torch

from edgeosr.engines.base import Engine
from edgeosr.openset.model_outputs import ModelOutputs


class TorchEngine(Engine):
    """Runs a PyTorch module on the CPU, as the reference for parity checks."""

    name = "PyTorch"

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module.eval()

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        with torch.no_grad():
            return ModelOutputs(*(output.numpy() for output in self._module(torch.tensor(images))))

    def close(self) -> None:
        """Do nothing: the caller owns the module."""
