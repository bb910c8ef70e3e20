"""The input that a model was trained with, which checkpoints and ONNX files do not record."""

import math
from dataclasses import dataclass

from edgeosr.errors import InputError
from edgeosr.imaging.preprocessing import Preprocessing

CHANNEL_ORDERS = ("rgb", "bgr", "gray")
# The luma coefficients of red, green and blue in OpenCV and Pillow (ITU-R BT.601).
GRAY_WEIGHTS = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class ModelInput:
    """The geometry and normalisation of a model's input: (pixel / 255 - mean) / std.

    Attributes:
        mean: One value, or one per channel in the model's channel order.
        std: One value, or one per channel in the model's channel order.
        channels: "rgb", "bgr" or "gray".
        size: The input side in pixels. None reads it from an ONNX file with a fixed size.
        crop: The centre crop as a fraction of the side: 0.875 for Resize(256), CenterCrop(224).
        stretch: Whether the whole image is resized to a square instead of being cropped.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: str
    size: int | None = None
    crop: float = 1.0
    stretch: bool = False

    def __post_init__(self) -> None:
        if self.channels not in CHANNEL_ORDERS:
            raise InputError(f"channels must be rgb, bgr or gray; got {self.channels!r}.")
        for name in ("mean", "std"):
            values = tuple(float(value) for value in getattr(self, name))
            if len(values) not in (1, self.channel_count) or not all(map(math.isfinite, values)):
                raise InputError(
                    f"{name} must be one finite number, or one for each channel of "
                    f"{self.channels}; got {values}."
                )
            object.__setattr__(self, name, values * (self.channel_count // len(values)))
        if min(self.std) <= 0 or max(map(abs, self.mean)) > 1 or max(self.std) > 2:
            raise InputError(
                "mean and std refer to pixels from 0 to 1, and std must be above 0; got mean "
                f"{self.mean} and std {self.std}. Divide values on a scale of 0 to 255 by 255."
            )

    @property
    def channel_count(self) -> int:
        return 1 if self.channels == "gray" else 3

    def build_preprocessing(self, fixed_size: int | None = None) -> Preprocessing:
        """Return the cropping and resizing that precede the model.

        Args:
            fixed_size: The input side that the model requires, if any.

        Raises:
            InputError: `size` and `fixed_size` differ, or both are None.
        """
        if self.size and fixed_size and self.size != fixed_size:
            raise InputError(
                f"The model takes {fixed_size} pixels, but size is {self.size}. Omit the size."
            )
        if not (size := self.size or fixed_size):
            raise InputError(
                "The model does not fix its input size. Set size (--size) to its training size."
            )
        return Preprocessing(size, self.crop, self.stretch)


PRESETS = {
    "imagenet": ModelInput((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "rgb", crop=0.875),
}
