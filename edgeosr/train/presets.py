"""The training presets of `--preset`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """Defaults for the training options that the user leaves unset.

    Attributes:
        backbone: A timm model name.
        size: The input side in pixels for this backbone.
        epochs: The number of epochs.
        frozen_fraction: The fraction of the backbone's parameter tensors to freeze, input first.
    """

    backbone: str
    size: int
    epochs: int
    frozen_fraction: float


PRESETS = {
    "default": Preset("mobilenetv3_large_100.ra_in1k", 224, epochs=10, frozen_fraction=0),
    # The largest size at which this backbone is as fast as ResNet-34.
    "accurate": Preset("convnext_tiny.fb_in22k", 160, epochs=5, frozen_fraction=0.72),
}
