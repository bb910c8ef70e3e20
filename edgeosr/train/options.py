"""Training options. The command line imports this module, so it must not import torch."""

from dataclasses import dataclass

from edgeosr.errors import InputError
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.train.loss_table import LOSS_TABLE, LossKind, list_losses
from edgeosr.train.model_input import ModelInput
from edgeosr.train.presets import PRESETS, Preset

DEFAULT_SIZE = 224
LOSSES = tuple(LOSS_TABLE)
MARGIN_LOSSES = list_losses(LossKind.MARGIN)
DIVERSITY_LOSSES = list_losses(LossKind.FILTER, LossKind.RESPONSE)
PAPER_BACKBONES = ("lenet5", "vgg16", "sphereface10")

_MIN_BATCH_SIZE = 4
_MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class TrainOptions:
    """The options of `train`. Equal options and images produce the same model on one machine.

    Attributes:
        backbone: A timm or torchvision model name, or one of `PAPER_BACKBONES`. None selects the
            preset's.
        size: The input side in pixels. None selects the preset's; with an explicit `backbone`,
            its fixed size if it has one, and otherwise `DEFAULT_SIZE`.
        epochs: 0 leaves the pretrained backbone unchanged. None selects the preset's, but skips
            training if the pretrained backbone leaves no room for the required gain.
        losses: Any of `LOSSES`. A margin loss replaces cross-entropy; the others are added to it.
        diversity_layer: The convolution or block for diversity losses. None selects the first
            convolution.
        batch_size: The number of images per step, summed over all processes.
        pretrained: False starts from random weights, as `PAPER_BACKBONES` do without `weights`.
        seed: The random seed.
        weights: The path of your own checkpoint of `backbone`, to start from.
        model_input: The preprocessing that `weights` was trained with.
        preset: A key of `PRESETS`.
        locate: Whether to train on the items located in each image, instead of on whole images.
            None does so for a box dataset, or if it is clearly better on held-out images.
        stretch: Whether to resize the whole image to a square. Otherwise that is done only for
            elongated images, if it is clearly better than their central square.

    Raises:
        InputError: A value is out of range, or values conflict.
    """

    backbone: str | None = None
    size: int | None = None
    epochs: int | None = None
    losses: tuple[str, ...] = ("center",)
    diversity_layer: str | None = None
    batch_size: int = 32
    pretrained: bool = True
    seed: int = 0
    weights: str | None = None
    model_input: ModelInput | None = None
    preset: str = "default"
    locate: bool | None = None
    stretch: bool = False

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InputError(f"There is no preset {self.preset!r}. Choose {' or '.join(PRESETS)}.")
        if (self.epochs or 0) < 0:
            raise InputError(f"epochs must be 0 or more; got {self.epochs}.")
        if not 0 <= self.seed <= _MAX_SEED:
            raise InputError(f"seed must be from 0 to {_MAX_SEED}; got {self.seed}.")
        if self.size is not None:
            Preprocessing(self.size)  # Validates the size.
        if self.locate and self.stretch:
            raise InputError("locate conflicts with stretch: an item's crop is square. Omit one.")
        self._check_weights()
        object.__setattr__(self, "losses", tuple(sorted(set(self.losses))))
        self._check_losses()
        if self.batch_size < _MIN_BATCH_SIZE:
            raise InputError(
                f"batch_size must be {_MIN_BATCH_SIZE} or more; got {self.batch_size}."
            )
        if self.backbone in PAPER_BACKBONES and not self.weights:
            object.__setattr__(self, "pretrained", False)
        if not self.pretrained and self.epochs == 0:
            raise InputError("epochs must be 1 or more for a backbone with random weights; got 0.")

    @property
    def recipe(self) -> Preset:
        return PRESETS[self.preset]

    def _check_weights(self) -> None:
        if bool(self.weights) != bool(self.model_input):
            raise InputError(
                "weights and model_input must be set together, because a checkpoint does not "
                "record its preprocessing. Pass --weights with --preprocess imagenet, or with "
                "--mean, --std and --channels."
            )
        if not self.model_input:
            return
        self.model_input.build_preprocessing(self.size)  # Validates the size.
        if self.model_input.channels == "gray":
            raise InputError("With weights, channels must be rgb or bgr; got 'gray'.")
        if not self.pretrained:
            raise InputError("weights conflicts with pretrained=False (--from-scratch). Omit one.")

    def _check_losses(self) -> None:
        if invalid_losses := [loss for loss in self.losses if loss not in LOSS_TABLE]:
            raise InputError(
                f"There is no loss {invalid_losses[0]!r}. Choose {', '.join(LOSS_TABLE)} or none."
            )
        if len(margin_losses := [loss for loss in self.losses if loss in MARGIN_LOSSES]) > 1:
            raise InputError(
                f"The losses {' and '.join(margin_losses)} each replace cross-entropy. Choose one."
            )
        if self.diversity_layer is not None and set(self.losses).isdisjoint(DIVERSITY_LOSSES):
            raise InputError(
                f"diversity_layer {self.diversity_layer!r} needs a diversity loss. Add any of "
                f"{', '.join(DIVERSITY_LOSSES)} to --loss."
            )
