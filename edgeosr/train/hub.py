"""Pretrained timm models from the Hugging Face cache, downloaded only on a cache miss."""

from typing import Any

import timm
from huggingface_hub import constants, try_to_load_from_cache
from torch import nn

# The HTTP client passes its timeout to poll(), which takes a signed 32-bit count of milliseconds.
_MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000
# In timm's order of preference.
_WEIGHT_FILENAMES = ("model.safetensors", "pytorch_model.bin")


def create_pretrained_model(name: str, **model_arguments: Any) -> nn.Module:
    """Create a timm model with its pretrained weights. Cached weights cause no request.

    Args:
        name: A timm model name, with or without a pretrained tag.
        **model_arguments: Passed to `timm.create_model`.
    """
    if weights_path := _find_cached_weights(name):
        # `custom_load` describes the format at the original URL, not that of the Hub's file.
        model_arguments["pretrained_cfg_overlay"] = {"file": weights_path, "custom_load": False}
    else:
        _clamp_hub_timeouts()
    return timm.create_model(name, pretrained=True, **model_arguments)


def _find_cached_weights(name: str) -> str | None:
    """Return the path of the cached weights of model `name`, or None on a cache miss."""
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        return None
    repository, _, revision = config.hf_hub_id.partition("@")
    for filename in [config.hf_hub_filename] if config.hf_hub_filename else _WEIGHT_FILENAMES:
        path = try_to_load_from_cache(repository, filename, revision=revision or None)
        if isinstance(path, str):
            return path
    return None


def _clamp_hub_timeouts() -> None:
    """Limit huggingface_hub's timeouts to `_MAX_TIMEOUT_SECONDS`; larger ones overflow."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
