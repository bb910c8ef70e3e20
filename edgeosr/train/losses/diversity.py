"""Attaching diversity losses to the convolutions of a network."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from edgeosr.errors import InputError
from edgeosr.train.loss_table import LOSS_TABLE, LossKind, list_losses


class LayerDiversity:
    """A combination of diversity losses on one convolution, or on all convolutions of a block.

    Example:
        diversity = LayerDiversity(model, ["pfdl", "ardl"], "layer1.0.conv1")
        with diversity.measure() as terms:
            logits = model(images)
        loss = cross_entropy(logits, labels) + sum(terms)

    Args:
        model: The network.
        losses: Any of "pfdl", "dfdl", "irdl", "ordl" and "ardl".
        layer: A name from `model.named_modules()`. The default is the first convolution.
        weight: The paper's alpha and beta, divided equally among the convolutions of a block.

    Raises:
        InputError: A name in `losses` is not a diversity loss, or `layer` has no convolution.
    """

    def __init__(
        self, model: nn.Module, losses: Iterable[str], layer: str | None = None, weight: float = 0.1
    ) -> None:
        names = list(losses)
        valid_names = list_losses(LossKind.FILTER, LossKind.RESPONSE)
        if invalid_names := set(names) - set(valid_names):
            raise InputError(
                f"losses must be among {', '.join(valid_names)}; got {min(invalid_names)!r}."
            )
        self._filter_losses = _create_losses(names, LossKind.FILTER)
        self._response_losses = _create_losses(names, LossKind.RESPONSE)
        self.convolutions = find_convolutions(model, layer) if names else []
        self._layer, self._weight = layer, weight

    @contextmanager
    def measure(self) -> Iterator[list[torch.Tensor]]:
        """Yield a list to which a forward pass within the block appends the weighted losses."""
        terms: list[torch.Tensor] = []

        def append_terms(layer: nn.Module, inputs: object, output: torch.Tensor) -> torch.Tensor:
            values = [loss(layer.weight) for loss in self._filter_losses]
            values += [loss(output) for loss in self._response_losses]
            terms.extend(value * self._weight / len(self.convolutions) for value in values)
            # The next layer may operate in place, and the backward pass needs `output` unmodified.
            return output.clone() if self._response_losses else output

        with ExitStack() as hooks:
            for convolution in self.convolutions:
                hooks.enter_context(convolution.register_forward_hook(append_terms))
            yield terms
        if self.convolutions and not terms:
            name = "the first convolution" if self._layer is None else repr(self._layer)
            raise InputError(
                f"The forward pass never calls the diversity layer ({name}). Choose another layer."
            )


def find_convolutions(model: nn.Module, layer: str | None) -> list[nn.Conv2d]:
    """Return the convolutions at or below the module path `layer`, or the first one for None."""
    convolutions = {
        path: module for path, module in model.named_modules() if isinstance(module, nn.Conv2d)
    }
    if not convolutions:
        raise InputError("Diversity losses need a convolution, and this backbone has none.")
    if layer is None:
        return [next(iter(convolutions.values()))]
    if matches := [
        module for path, module in convolutions.items() if f"{path}.".startswith(f"{layer}.")
    ]:
        return matches
    closest_paths = difflib.get_close_matches(layer, convolutions, cutoff=0)
    raise InputError(
        f"The backbone has no convolution named {layer!r}, nor a block of that name with one. "
        f"The closest names are {', '.join(closest_paths)}."
    )


def _create_losses(names: list[str], kind: LossKind) -> list[nn.Module]:
    return [LOSS_TABLE[name].create_module() for name in names if LOSS_TABLE[name].kind is kind]
