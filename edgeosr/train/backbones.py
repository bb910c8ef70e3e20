"""Backbones from timm, torchvision and the papers, created by name without their classifiers."""

import difflib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from edgeosr.errors import EdgeOSRError, InputError, get_first_line
from edgeosr.train.hub import create_pretrained_model
from edgeosr.train.model_input import ModelInput
from edgeosr.train.options import DEFAULT_SIZE, TrainOptions
from edgeosr.train.paper_networks import PAPER_NETWORK_FACTORIES
from edgeosr.train.user_weights import load_user_weights

_TORCHVISION_PREFIX = "torchvision/"
_DEFAULT_PAPER_SIZE = 32


@dataclass(frozen=True)
class Backbone:
    """A feature extractor and its metadata.

    Attributes:
        name: The fully qualified name, which stays unambiguous across library versions.
        module: Maps normalised (n, 3, size, size) images to (n, width) pooled features.
        model_input: The input normalisation and size that `module` expects.
        is_fixed_size: Whether `module` accepts only that size.
        classifier_path: The module path of the removed classifier.
        classifier_weights: The (classes, width) weights of the removed classifier, if any.
    """

    name: str
    module: nn.Module
    model_input: ModelInput
    is_fixed_size: bool
    classifier_path: str
    classifier_weights: torch.Tensor | None


def create_initial_backbone(options: TrainOptions) -> Backbone:
    """Return the backbone that training starts from, with pretrained, user or random weights."""
    name = options.backbone or options.recipe.backbone
    if not (options.weights and options.model_input):
        size = options.size or (None if options.backbone else options.recipe.size)
        return create_backbone(name, size, pretrained=options.pretrained)
    size = options.model_input.build_preprocessing(options.size).size
    backbone = create_backbone(name, size, pretrained=False)
    classifier_weights = load_user_weights(
        backbone.module, Path(options.weights), backbone.classifier_path
    )
    model_input = replace(options.model_input, size=size)
    return replace(backbone, model_input=model_input, classifier_weights=classifier_weights)


def create_backbone(name: str, size: int | None, *, pretrained: bool) -> Backbone:
    """Create a backbone by name.

    Args:
        name: A paper network, timm model or torchvision model, looked up in that order. The prefix
            `torchvision/` selects torchvision.
        size: The input side in pixels, or None for the backbone's default.
        pretrained: Whether to load pretrained weights. The paper networks have none.

    Raises:
        InputError: No backbone has this name.
        EdgeOSRError: The backbone cannot be created or its weights cannot be downloaded.
    """
    if name in PAPER_NETWORK_FACTORIES:
        return _create_paper_backbone(name, size or _DEFAULT_PAPER_SIZE)
    torchvision_names = torchvision.models.list_models(torchvision.models)
    if timm.is_model(name):
        factory = _create_timm_backbone
    elif name.removeprefix(_TORCHVISION_PREFIX) in torchvision_names:
        factory, name = _create_torchvision_backbone, name.removeprefix(_TORCHVISION_PREFIX)
    else:
        all_names = [*PAPER_NETWORK_FACTORIES, *timm.list_models(), *torchvision_names]
        matches = difflib.get_close_matches(name, all_names)
        remedy = f"Try {' or '.join(matches)}." if matches else "See `timm.list_models()`."
        raise InputError(f"Neither timm nor torchvision has a backbone {name!r}. {remedy}")
    try:
        return factory(name, size, pretrained)
    except (OSError, RuntimeError, ValueError) as error:
        cause = get_first_line(error).partition(". ")[0]
        raise EdgeOSRError(
            f"Cannot load {name}: {cause}. Pretrained weights are downloaded on first use; "
            "check the network connection and the backbone name."
        ) from error


def _create_paper_backbone(name: str, size: int) -> Backbone:
    return Backbone(
        name=name,
        module=PAPER_NETWORK_FACTORIES[name](size),
        model_input=ModelInput((0.5,), (0.25,), "rgb", size),
        is_fixed_size=True,
        classifier_path="head",
        classifier_weights=None,
    )


def _create_timm_backbone(name: str, size: int | None, pretrained: bool) -> Backbone:
    config = timm.get_pretrained_cfg(name)
    assert config is not None
    size = size or (config.input_size[-1] if config.fixed_input_size else DEFAULT_SIZE)
    is_resized = config.fixed_input_size and size != config.input_size[-1]
    model_arguments: dict[str, Any] = {"img_size": size} if is_resized else {}
    create_model: Any = create_pretrained_model if pretrained else timm.create_model
    model = create_model(name, **model_arguments)
    classifier = model.get_classifier()
    classifier_path = next(
        (path for path, layer in model.named_modules() if layer is classifier), "head"
    )
    model.reset_classifier(0)
    return Backbone(
        name=f"{name}.{config.tag}" if config.tag and "." not in name else name,
        module=model,
        model_input=ModelInput(config.mean, config.std, "rgb", size),
        is_fixed_size=config.fixed_input_size,
        classifier_path=classifier_path,
        classifier_weights=_get_classifier_weights(classifier),
    )


def _create_torchvision_backbone(name: str, size: int | None, pretrained: bool) -> Backbone:
    weights = torchvision.models.get_model_weights(name).DEFAULT
    model = torchvision.models.get_model(name, weights=weights if pretrained else None)
    if hasattr(model, "aux_logits"):
        # Inception and GoogLeNet must have the same structure with and without pretrained weights.
        model.aux_logits, model.transform_input = False, True
        for auxiliary_head in ("AuxLogits", "aux1", "aux2"):
            setattr(model, auxiliary_head, None)
    classifier_path, classifier = [
        (path, layer)
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ][-1]
    model.set_submodule(classifier_path, nn.Identity())
    is_fixed_size = hasattr(model, "image_size") or name.startswith("maxvit")
    transforms = weights.transforms()
    size = size or (transforms.crop_size[0] if is_fixed_size else DEFAULT_SIZE)
    return Backbone(
        name=_TORCHVISION_PREFIX + name,
        module=model,
        model_input=ModelInput(transforms.mean, transforms.std, "rgb", size),
        is_fixed_size=is_fixed_size,
        classifier_path=classifier_path,
        classifier_weights=_get_classifier_weights(classifier),
    )


def _get_classifier_weights(classifier: object) -> torch.Tensor | None:
    if isinstance(classifier, nn.Linear | nn.Conv2d):
        return classifier.weight.detach().flatten(1)
    return None
