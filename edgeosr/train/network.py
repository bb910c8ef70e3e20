"""The network that is trained and exported, from uint8 images to features and logits."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from scipy.fft import dct
from torch import nn
from torch.nn.functional import normalize

from edgeosr.errors import InputError
from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.vectors import compute_group_means, normalize_rows
from edgeosr.train.backbones import Backbone
from edgeosr.train.distributed import get_best_device
from edgeosr.train.normalizer import Normalizer

FEATURE_WIDTH = 512

_LOGIT_SCALE = 10.0
_INFERENCE_BATCH_SIZE = 16


class Network(nn.Module):
    """A backbone, a linear embedding to 512 dimensions and a cosine classifier.

    The embedding is initialised with the principal axes of the pretrained classifier's weights.
    Initialising it from the dataset would leak the held-out images and bias the threshold.

    The names of the submodules, parameters and buffers are keys of a run's safetensors files.
    """

    origin: torch.Tensor

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.backbone = backbone.module.eval()
        self.preprocessing = backbone.model_input.build_preprocessing()
        self.size = self.preprocessing.size
        self.is_fixed_size = backbone.is_fixed_size
        self.normalizer = Normalizer(backbone.model_input)
        self.register_buffer("origin", torch.zeros(FEATURE_WIDTH))
        width = _measure_output_width(backbone, self.size)
        self.embedding = nn.Linear(width, FEATURE_WIDTH, bias=False)
        self.embedding.weight.data = _compute_projection(backbone.classifier_weights, width)
        self.class_weights = nn.Parameter(torch.zeros(class_count, FEATURE_WIDTH))
        self.eval()

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Map (n, size, size, 3) RGB uint8 to (n, 512) features and (n, classes) logits."""
        features = self.embedding(self.backbone(self.normalizer(images)))
        logits = _LOGIT_SCALE * self.compute_directions(features) @ normalize(self.class_weights).T
        return features, logits

    @property
    def device(self) -> torch.device:
        return self.origin.device

    def compute_directions(self, features: torch.Tensor) -> torch.Tensor:
        """Return (n, 512) centred, L2-normalised features: the input of classifier and losses."""
        return normalize(features - self.origin)

    @torch.no_grad()
    def fit_classifier(self, features: np.ndarray, class_indices: np.ndarray) -> None:
        """Set the class weights to the mean direction of each class in (n, 512) `features`."""
        # With one class, centring would subtract the class mean and leave no direction.
        origin = features.mean(axis=0) * (class_indices.max() > 0)
        self.origin.copy_(torch.from_numpy(origin))
        means = compute_group_means(normalize_rows(features - origin), class_indices)
        self.class_weights.copy_(torch.from_numpy(normalize_rows(means)))

    @torch.no_grad()
    def infer(self, frames: Iterable[np.ndarray]) -> ModelOutputs:
        """Return the outputs for one or more BGR frames, preprocessed as on the device."""
        self.eval()
        images = (preprocess_frame(frame, self.preprocessing) for frame in frames)
        batch_outputs = []
        while batch := list(islice(images, _INFERENCE_BATCH_SIZE)):
            outputs = self(torch.from_numpy(np.stack(batch)).to(self.device))
            batch_outputs.append([output.cpu().numpy() for output in outputs])
        return ModelOutputs.concatenate(batch_outputs)


def move_to_best_device(network: Network) -> Network:
    """Move `network` to the accelerator, if any, in channels-last layout, and return it."""
    torch.backends.cudnn.deterministic = True
    network.backbone.to(memory_format=torch.channels_last)
    return network.to(get_best_device())


@torch.no_grad()
def _measure_output_width(backbone: Backbone, size: int) -> int:
    try:
        return int(backbone.module(torch.zeros(1, 3, size, size)).shape[-1])
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The backbone {backbone.name} does not support size {size}. Choose another --size."
        ) from error


def _compute_projection(classifier_weights: torch.Tensor | None, width: int) -> torch.Tensor:
    """Return (512, width) orthonormal rows, padded with zero rows if `width` is below 512."""
    if width <= FEATURE_WIDTH:
        return torch.eye(FEATURE_WIDTH, width)
    # Low-weight DCT basis vectors complete the subspace that the classifier spans.
    rows = 1e-3 * torch.from_numpy(dct(np.eye(width), norm="ortho", axis=0)[:FEATURE_WIDTH])
    if classifier_weights is not None and classifier_weights.shape[1] == width:
        rows = torch.cat([classifier_weights.double(), rows])
    axes: torch.Tensor = torch.linalg.eigh(rows.T @ rows).eigenvectors
    return axes.flip(1)[:, :FEATURE_WIDTH].T.float().contiguous()
