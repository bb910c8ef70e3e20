"""Exporting a PyTorch classifier without retraining."""

import copy
from pathlib import Path

import torch
from torch import nn

from edgeosr.errors import InputError, get_first_line
from edgeosr.export.bundling import resolve_destination
from edgeosr.export.options import ExportOptions
from edgeosr.export.own_model import export_own_model
from edgeosr.export.pipeline import SourceModel
from edgeosr.export.torch_graph import convert_to_onnx
from edgeosr.progress import log
from edgeosr.train.dataset import Dataset
from edgeosr.train.model_input import ModelInput
from edgeosr.train.normalizer import Normalizer
from edgeosr.train.torch_engine import TorchEngine


def export_module(
    module: nn.Module,
    data: Path,
    out: Path,
    *,
    model_input: ModelInput,
    held_out: Path,
    classifier: str | None = None,
    options: ExportOptions | None = None,
) -> Path:
    """Export a closed-set classifier as an open-set bundle, and return the bundle directory.

    Args:
        module: Maps normalised (n, channels, size, size) images to (n, classes) logits. It is
            copied and not modified.
        data: Images to fit the Gaussians on, with one subdirectory per class.
        out: The bundle directory.
        model_input: The preprocessing that the module was trained with, including `size`.
        held_out: Images that the module was not trained on; `data` if that holds for all of it.
        classifier: The path of the layer whose input is the features, such as "fc". By default
            the last `nn.Linear` that runs.
        options: The default is `ExportOptions()`.
    """
    bundle = resolve_destination(out, Path(data))
    preprocessing = model_input.build_preprocessing()
    dataset = Dataset.from_directory(Path(data), Path(held_out), own_model=True)
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module_copy = copy.deepcopy(getattr(module, "_orig_mod", module)).cpu().float().eval()
    normalizer = Normalizer(model_input)
    example_input = normalizer(
        torch.zeros(1, preprocessing.size, preprocessing.size, 3, dtype=torch.uint8)
    )
    extractor = _FeatureExtractor(
        normalizer, module_copy, _find_classifier(module_copy, example_input, classifier)
    )
    source = SourceModel(
        type(module_copy).__name__,
        convert_to_onnx(extractor, preprocessing.size),
        TorchEngine(extractor),
    )
    export_own_model(source, dataset, preprocessing, bundle, options or ExportOptions())
    return bundle


class _FeatureExtractor(nn.Module):
    """Wraps a classifier to map uint8 images to the input of one of its layers, and its logits."""

    def __init__(self, normalizer: Normalizer, module: nn.Module, layer_path: str) -> None:
        super().__init__()
        self.normalizer, self.module, self._layer_path = normalizer, module, layer_path

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        layer_inputs: list[torch.Tensor] = []
        layer = self.module.get_submodule(self._layer_path)
        hook = layer.register_forward_pre_hook(
            lambda _, inputs: layer_inputs.append(inputs[0].clone())
        )
        try:
            logits = _get_logits(self.module(self.normalizer(images)))
        finally:
            hook.remove()
        features = layer_inputs[-1]
        features = features.mean(dim=(2, 3)) if features.ndim == 4 else features.flatten(1)
        return features, logits.flatten(1)


def _get_logits(output: object) -> torch.Tensor:
    logits = getattr(output, "logits", output)
    if not isinstance(logits, torch.Tensor):
        raise InputError(
            f"module must return a tensor of logits; got a {type(output).__name__}. Wrap it in "
            "a module that does."
        )
    return logits


@torch.no_grad()
def _find_classifier(
    module: nn.Module, example_input: torch.Tensor, requested_path: str | None
) -> str:
    """Return the path of the layer `requested_path`, or else of the last `nn.Linear` called."""
    paths = {layer: path for path, layer in module.named_modules()}
    called_layers: list[nn.Module] = []

    def record_call(layer: nn.Module, inputs: object) -> None:
        called_layers.append(layer)

    hooks = [layer.register_forward_pre_hook(record_call) for layer in paths]
    try:
        _get_logits(module(example_input))
    except RuntimeError as error:
        raise InputError(
            f"The module cannot take input of shape {tuple(example_input.shape)}: "
            f"{get_first_line(error)}. Check the size and channels of model_input."
        ) from error
    for hook in hooks:
        hook.remove()
    linear_paths = [paths[layer] for layer in called_layers if isinstance(layer, nn.Linear)]
    if requested_path is None and linear_paths:
        log.info("The features are the input of the layer %r.", linear_paths[-1])
        return linear_paths[-1]
    if requested_path is None or requested_path not in (paths[layer] for layer in called_layers):
        last_paths = ", ".join(repr(paths[layer]) for layer in called_layers[-4:])
        description = "nn.Linear" if requested_path is None else f"layer {requested_path!r}"
        raise InputError(
            f"No {description} runs in this module. "
            "Set classifier to the layer whose input is the features; the last layers "
            f"are {last_paths}."
        )
    return requested_path
