"""The networks of the diversity-loss paper, from (n, channels, size, size) images to features.

They are designed for small images and have no pretrained weights. Their layer names are keys of a
run's safetensors files.
"""

import math
from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn


def create_lenet5(size: int, channels: int = 3) -> nn.Sequential:
    """Return LeNet-5 (LeCun et al., 1998) with ReLU and max pooling. It outputs 84 features."""
    side = (size // 2 - 4) // 2
    return _create_sequential(
        conv1=nn.Conv2d(channels, 6, 5, padding=2),
        pool1=nn.Sequential(nn.MaxPool2d(2), nn.ReLU()),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.Sequential(nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        fc=nn.Sequential(nn.Linear(16 * side**2, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
    )


def create_vgg16(size: int, channels: int = 3, width: int = 64) -> nn.Sequential:
    """Return VGG-16 (Simonyan and Zisserman) with batch norm and no hidden dense layers.

    This is the standard CIFAR-10 variant. It outputs 8 * `width` features.
    """
    blocks = {}
    for stage, (depth, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], start=1):
        layers: list[nn.Module] = []
        for _ in range(depth):
            layers += [nn.Conv2d(channels, factor * width, 3, padding=1, bias=False)]
            layers += [nn.BatchNorm2d(factor * width), nn.ReLU(inplace=True)]
            channels = factor * width
        blocks[f"conv{stage}"] = nn.Sequential(*layers, nn.MaxPool2d(2, ceil_mode=size < 32))
    return _create_sequential(**blocks, pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))


def create_sphereface10(size: int, channels: int = 3) -> nn.Sequential:
    """Return SphereFace-10 (Liu et al., 2017). It outputs 512 features.

    The layers follow Table 1 of the diversity-loss paper, whose Conv2.x is `conv2`.
    """
    return _create_sequential(
        conv1=_create_prelu_conv(channels, 64, stride=2),
        conv2=nn.Sequential(_create_prelu_conv(64, 128, stride=2), _ResidualBlock(128)),
        conv3=nn.Sequential(
            _create_prelu_conv(128, 256, stride=2), _ResidualBlock(256), _ResidualBlock(256)
        ),
        conv4=_create_prelu_conv(256, 512, stride=2),
        fc=nn.Sequential(nn.Flatten(), nn.Linear(512 * math.ceil(size / 16) ** 2, 512)),
    )


# The keys are stored in run.json, and equal `options.PAPER_BACKBONES`.
PAPER_NETWORK_FACTORIES: dict[str, Callable[[int], nn.Module]] = {
    "lenet5": create_lenet5,
    "vgg16": create_vgg16,
    "sphereface10": create_sphereface10,
}


class _ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_create_prelu_conv(width, width), _create_prelu_conv(width, width))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input + super().forward(input)


def _create_prelu_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1), nn.PReLU(out_channels)
    )


def _create_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
