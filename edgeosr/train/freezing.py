"""Freezing the layers of a pretrained backbone that are not worth fine-tuning."""

import torch
from torch import nn

from edgeosr.train.network import Network


def freeze_layers(network: Network, fraction: float) -> None:
    """Freeze early layers, depthwise convolutions and the first `fraction` of parameter tensors."""
    parameters = list(network.backbone.parameters())
    for parameter in parameters[: round(fraction * len(parameters))]:
        parameter.requires_grad = False
    _freeze_early_layers(network)
    for layer in network.backbone.modules():
        # Depthwise gradients take nearly half of a CPU step and do not improve validation results.
        if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
            layer.requires_grad_(False)


@torch.no_grad()
def _freeze_early_layers(network: Network) -> None:
    """Freeze all layers up to the last convolution whose output stride is at most 4.

    These layers extract generic edge and colour features, and are the slowest to train.
    """
    called_layers: list[nn.Module] = []
    early_layer_count = 0

    def record_call(layer: nn.Module, inputs: object, output: torch.Tensor) -> None:
        nonlocal early_layer_count
        called_layers.append(layer)
        if isinstance(layer, nn.Conv2d) and output.shape[2] >= network.size // 4:
            early_layer_count = len(called_layers)

    hooks = [layer.register_forward_hook(record_call) for layer in network.backbone.modules()]
    network(torch.zeros(1, network.size, network.size, 3, device=network.device))
    for hook in hooks:
        hook.remove()
    for layer in called_layers[:early_layer_count]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad = False
