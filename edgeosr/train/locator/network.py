"""The locator network: a center heatmap and box head on frozen early layers of MobileNetV3."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from edgeosr.engines.trained_locator import STRIDE
from edgeosr.train.backbones import create_backbone

BACKBONE_NAME = "mobilenetv3_large_100.ra_in1k"

# The numbers of blocks that end at strides 8 and 16, and of the channels there.
_FINE_BLOCK_COUNT, _COARSE_BLOCK_COUNT = 3, 5
_FINE_CHANNELS, _COARSE_CHANNELS = 40, 112
_INITIAL_LOGIT, _INITIAL_DISTANCE = -4.0, 24.0


class Trunk(nn.Module):
    """Maps (n, size, size, 3) RGB uint8 images to feature maps at strides 8 and 16."""

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        backbone = create_backbone(BACKBONE_NAME, None, pretrained=pretrained)
        model: Any = backbone.module
        self.fine = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:_FINE_BLOCK_COUNT])
        self.coarse = nn.Sequential(*model.blocks[_FINE_BLOCK_COUNT:_COARSE_BLOCK_COUNT])
        self.mean = nn.Buffer(255 * torch.tensor(backbone.model_input.mean)[:, None, None])
        self.std = nn.Buffer(255 * torch.tensor(backbone.model_input.std)[:, None, None])

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        fine = self.fine((images.float().permute(0, 3, 1, 2) - self.mean) / self.std)
        return fine, self.coarse(fine)


class Head(nn.Module):
    """Maps the trunk's features to (n, k) logits and (n, k, 4) log distances to the box edges."""

    def __init__(self) -> None:
        super().__init__()
        self.reduce = _create_layer(_COARSE_CHANNELS, 48, 1)
        self.context = nn.ModuleList(_create_layer(48, 48, 3, rate) for rate in (1, 2, 3))
        self.coarse = _create_layer(48, 32, 1)
        self.fine = _create_layer(_FINE_CHANNELS, 32, 1)
        self.fuse = _create_layer(32, 32, 3)
        self.output = nn.Conv2d(32, 5, 1)

    def forward(self, fine: torch.Tensor, coarse: torch.Tensor) -> tuple[torch.Tensor, ...]:
        coarse = self.reduce(coarse)
        for layer in self.context:
            coarse = coarse + layer(coarse)
        fused = self.fine(fine) + functional.interpolate(self.coarse(coarse), scale_factor=2.0)
        outputs = self.output(self.fuse(fused)).flatten(2).transpose(1, 2)
        return outputs[..., 0] + _INITIAL_LOGIT, outputs[..., 1:]


class LocatorNetwork(nn.Module):
    """The network that `TrainedLocator` runs, for inputs whose side `size` is a multiple of 16."""

    def __init__(self, size: int, *, pretrained: bool) -> None:
        super().__init__()
        self.size = size
        self.trunk, self.head = Trunk(pretrained=pretrained), Head()
        self.centers = nn.Buffer(compute_cell_centers(size).repeat(1, 2))
        self.directions = nn.Buffer(_INITIAL_DISTANCE * torch.tensor([-1.0, -1, 1, 1]))
        self.eval()

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, log_distances = self.head(*self.trunk(images))
        return (self.centers + self.directions * log_distances.exp()).flatten(1), logits


def compute_cell_centers(size: int) -> torch.Tensor:
    """Return the (k, 2) x and y of the output cells in row-major order, in input pixels."""
    coordinates = torch.arange(size // STRIDE) * STRIDE + STRIDE / 2
    return torch.cartesian_prod(coordinates, coordinates).flip(1)


def encode_distances(centers: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Return the head's (k, 4) log distances from (k, 2) cell `centers` to (k, 4) `boxes`."""
    distances = torch.cat([centers - boxes[:, :2], boxes[:, 2:] - centers], dim=1)
    return (distances.clamp(min=1) / _INITIAL_DISTANCE).log()


def _create_layer(inputs: int, outputs: int, kernel_size: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel_size // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel_size, 1, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
