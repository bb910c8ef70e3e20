"""The losses of `train --loss`. The command line reads this table without importing torch."""

import pkgutil
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class LossKind(Enum):
    """How a loss module is constructed and called.

    Attributes:
        FEATURE: `Loss(classes, width)(features, labels)`, added to the classification loss. If it
            has `initialize(class_weights)`, that is called before training.
        MARGIN: `Loss(classes, width)(features, labels)`, which replaces cross-entropy. Its `weight`
            is tied to the classifier's.
        FILTER: `Loss()(weight)`, a diversity loss on a convolution's weight.
        RESPONSE: `Loss()(output)`, a diversity loss on a convolution's output.
    """

    FEATURE = auto()
    MARGIN = auto()
    FILTER = auto()
    RESPONSE = auto()


@dataclass(frozen=True)
class LossSpec:
    """An entry of `LOSS_TABLE`.

    Attributes:
        kind: The calling convention.
        class_path: The `nn.Module` subclass, as "module:Class" within `edgeosr.train.losses`.
        weight: The coefficient of a `FEATURE` loss. `LayerDiversity` weights diversity losses.
    """

    kind: LossKind
    class_path: str
    weight: float = 1.0

    def create_module(self, *arguments: int) -> Any:
        """Import the class and return an instance of it."""
        return pkgutil.resolve_name(f"edgeosr.train.losses.{self.class_path}")(*arguments)


# The keys are stored in run.json. Those of `FEATURE` losses also prefix checkpoint keys.
LOSS_TABLE = {
    "center": LossSpec(LossKind.FEATURE, "center:CenterLoss", weight=0.2),
    "arcface": LossSpec(LossKind.MARGIN, "margin:ArcFaceLoss"),
    "cosface": LossSpec(LossKind.MARGIN, "margin:CosFaceLoss"),
    "sphereface": LossSpec(LossKind.MARGIN, "margin:SphereFaceLoss"),
    "pfdl": LossSpec(LossKind.FILTER, "filters:PointwiseFilterLoss"),
    "dfdl": LossSpec(LossKind.FILTER, "filters:DepthwiseFilterLoss"),
    "irdl": LossSpec(LossKind.RESPONSE, "responses:SmoothedResponseLoss"),
    "ordl": LossSpec(LossKind.RESPONSE, "responses:ResponseLoss"),
    "ardl": LossSpec(LossKind.RESPONSE, "responses:BatchResponseLoss"),
}


def list_losses(*kinds: LossKind) -> tuple[str, ...]:
    """Return the names of the losses of `kinds`, in table order."""
    return tuple(name for name, spec in LOSS_TABLE.items() if spec.kind in kinds)
