"""The losses of `train --loss`. Each is an `nn.Module` that is safe under mixed precision."""

from edgeosr.train.losses.center import CenterLoss
from edgeosr.train.losses.diversity import LayerDiversity
from edgeosr.train.losses.filters import DepthwiseFilterLoss, PointwiseFilterLoss
from edgeosr.train.losses.margin import ArcFaceLoss, CosFaceLoss, SphereFaceLoss
from edgeosr.train.losses.responses import BatchResponseLoss, ResponseLoss, SmoothedResponseLoss

__all__ = [
    "ArcFaceLoss",
    "BatchResponseLoss",
    "CenterLoss",
    "CosFaceLoss",
    "DepthwiseFilterLoss",
    "LayerDiversity",
    "PointwiseFilterLoss",
    "ResponseLoss",
    "SmoothedResponseLoss",
    "SphereFaceLoss",
]
