"""Computing the network's outputs for frames and stored crops."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from edgeosr.engines.base import Engine
from edgeosr.imaging.codec import decode_stored_crop
from edgeosr.imaging.preprocessing import Preprocessing, preprocess_frame
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.vectors import validate_features
from edgeosr.progress import show_progress
from edgeosr.recognition.augmentations import (
    generate_photometric_variants,
    generate_rotation_variants,
    generate_scale_variants,
)


@dataclass(frozen=True)
class Embedder:
    """An engine with its preprocessing. Every method needs at least one image."""

    engine: Engine
    preprocessing: Preprocessing

    def infer_frames(self, frames: Iterable[np.ndarray]) -> ModelOutputs:
        """Return the (n, d) features and (n, k) logits of n BGR `frames`."""
        return self.engine.infer_all(
            preprocess_frame(frame, self.preprocessing) for frame in frames
        )

    def embed_crops(self, crops: Sequence[bytes]) -> np.ndarray:
        """Return the (n, d) features of n encoded `crops`."""
        return validate_features(self.infer_frames(_decode_crops(crops)).features)

    def embed_geometric_augmentations(self, crops: Sequence[bytes]) -> np.ndarray:
        """Return the (n, v, d) features of v variants of the n `crops` of one class.

        The crops of located items are rotated, and any others are zoomed.
        """
        if not self.preprocessing.locate:
            return self._embed_variants(
                crops, partial(generate_scale_variants, image_count=len(crops))
            )
        indices = count()
        return self._embed_variants(
            crops, lambda crop: generate_rotation_variants(crop, next(indices), len(crops))
        )

    def embed_photometric_augmentations(self, crops: Sequence[bytes]) -> np.ndarray:
        """Return the (n, v, d) features of v blurred, compressed or re-exposed variants."""
        return self._embed_variants(crops, generate_photometric_variants)

    def with_cache(self) -> "Embedder":
        """Return an embedder that memoizes features, for a change that is computed repeatedly."""
        return _CachingEmbedder(self.engine, self.preprocessing)

    def _embed_variants(
        self, crops: Sequence[bytes], augment: Callable[[np.ndarray], Iterable[np.ndarray]]
    ) -> np.ndarray:
        variants = (variant for crop in _decode_crops(crops) for variant in augment(crop))
        features = validate_features(self.infer_frames(variants).features)
        return features.reshape(len(crops), -1, features.shape[1])


@dataclass(frozen=True)
class _CachingEmbedder(Embedder):
    _cache: dict[tuple[object, ...], np.ndarray] = field(default_factory=dict, compare=False)

    def embed_crops(self, crops: Sequence[bytes]) -> np.ndarray:
        return self._call_cached(super().embed_crops, crops)

    def embed_geometric_augmentations(self, crops: Sequence[bytes]) -> np.ndarray:
        return self._call_cached(super().embed_geometric_augmentations, crops)

    def embed_photometric_augmentations(self, crops: Sequence[bytes]) -> np.ndarray:
        return self._call_cached(super().embed_photometric_augmentations, crops)

    def _call_cached(
        self, method: Callable[[Sequence[bytes]], np.ndarray], crops: Sequence[bytes]
    ) -> np.ndarray:
        if (key := (method.__name__, *crops)) not in self._cache:
            self._cache[key] = method(crops)
        return self._cache[key]


def _decode_crops(crops: Sequence[bytes]) -> Iterator[np.ndarray]:
    return map(decode_stored_crop, show_progress(crops, "Embedding", len(crops)))
