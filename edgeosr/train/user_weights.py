"""Loading a user's checkpoint into a backbone without executing pickled code."""

import argparse
import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import nn

from edgeosr.errors import InputError

_WRAPPER_PREFIX = re.compile(r"^((module|_orig_mod|model)\.)+")
# In order of preference.
_STATE_DICT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")
_AUXILIARY_HEAD_PREFIXES = ("AuxLogits.", "aux1.", "aux2.")


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """Return the state dict of a safetensors or PyTorch file, with wrapper prefixes removed.

    The state dict may be the whole file or an entry of a training checkpoint.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path of the checkpoint.")
    try:
        # The training scripts of timm and torchvision also pickle their parsed arguments.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(str(path), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise InputError(
            f"{path} is damaged, or contains Python objects that could run code when loaded. Save "
            "only the weights, with torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(state, dict):
        nested_states = [state[key] for key in _STATE_DICT_KEYS if isinstance(state.get(key), dict)]
        state = nested_states[0] if nested_states else state
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise InputError(
            f"{path} contains no state dict. Save one with torch.save(model.state_dict(), path)."
        )
    return {_WRAPPER_PREFIX.sub("", key): value for key, value in state.items()}


def load_user_weights(backbone: nn.Module, path: Path, classifier_path: str) -> torch.Tensor | None:
    """Load the checkpoint `path` into `backbone`.

    Args:
        backbone: A model whose classifier has been removed.
        path: A checkpoint of the model with any classifier.
        classifier_path: The module path of the removed classifier.

    Returns:
        The (outputs, width) weights of the first layer of the checkpoint's classifier, if any.

    Raises:
        InputError: The file is unreadable, or does not match `backbone`.
    """
    state, expected_state = read_state_dict(path), backbone.state_dict()
    # A custom classifier may have several layers and any number of classes.
    extra_state = {key: state.pop(key) for key in list(state) if key not in expected_state}
    ignored_prefixes = (f"{classifier_path}.", *_AUXILIARY_HEAD_PREFIXES)
    unexpected_keys = [
        key for key in extra_state if not key.startswith(ignored_prefixes) and key != "n_averaged"
    ]
    missing_keys = [
        key
        for key, value in expected_state.items()
        if not key.endswith("num_batches_tracked")
        and (key not in state or state[key].shape != value.shape)
    ]
    if missing_keys or unexpected_keys:
        cause = (
            f"{missing_keys[0]} is missing or has another shape"
            if missing_keys
            else f"{unexpected_keys[0]} is unexpected"
        )
        raise InputError(
            f"{path} is not a checkpoint of this backbone: {cause}. Check --backbone; a "
            "torchvision model is torchvision/NAME."
        )
    backbone.load_state_dict(state, strict=False)
    matrices = (value.flatten(1).float() for value in extra_state.values() if value.ndim > 1)
    return next(matrices, None)
