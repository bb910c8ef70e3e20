"""Input normalisation as the first layer of a PyTorch model."""

import torch
from torch import nn

from edgeosr.train.model_input import GRAY_WEIGHTS, ModelInput


class Normalizer(nn.Module):
    """Maps (n, size, size, 3) RGB uint8 to normalised (n, channels, size, size) floats."""

    mean: torch.Tensor
    gain: torch.Tensor

    def __init__(self, model_input: ModelInput) -> None:
        super().__init__()
        self._channels = model_input.channels
        self.register_buffer("mean", 255 * torch.tensor(model_input.mean).view(1, -1, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(model_input.std).view(1, -1, 1, 1)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # TensorRT accepts a uint8 input only if its consumer is a Cast.
        pixels = images.float()
        if self._channels == "bgr":
            pixels = pixels.flip(3)
        elif self._channels == "gray":
            pixels = pixels @ pixels.new_tensor(GRAY_WEIGHTS)[:, None]
        return (pixels.permute(0, 3, 1, 2) - self.mean) * self.gain
