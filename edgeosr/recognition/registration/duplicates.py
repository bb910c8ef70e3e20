"""Finding the stored images that a registration repeats under another class."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.imaging.codec import decode_stored_crop
from edgeosr.openset.size_rule import MIN_TOLERANCE
from edgeosr.openset.vectors import is_duplicate, normalize_rows
from edgeosr.recognition.fitting import NEIGHBOR_COUNT, can_extend

# Distances are cosine distances. JPEG quality 40 or half the resolution moved the feature of a
# training image by up to 0.22, so only closer images have their pixels compared.
_MAX_CANDIDATE_DISTANCE = 0.3
# In gray levels. The same changes altered a thumbnail by up to 3.3.
_MAX_THUMBNAIL_DIFFERENCE = 6
# A trained image has no stored pixels. Its copy must be much closer to it than the other images of
# its class are, so that images of a visually similar class do not match.
_MAX_TRAINED_DISTANCE = 0.12
_MAX_SPACING_RATIO = 1 / 3
_LUMA_THUMBNAIL_SIDE = 32
_COLOR_THUMBNAIL_SIDE = 4


class DuplicateFinder:
    """Matches stored images against n new ones.

    Args:
        store: The class store.
        crops: The new images, as PNG.
        features: Their (n, d) features.
    """

    def __init__(self, store: ClassStore, crops: Sequence[bytes], features: np.ndarray) -> None:
        self._store, self._crops, self._features = store, crops, features

    def find_duplicates(self, image_ids: list[int]) -> list[int]:
        """Return the near-duplicates of new images among `image_ids`, all images of one class."""
        vectors = normalize_rows(self._store.read_features(image_ids))
        distances = 1 - (vectors @ normalize_rows(self._features).T).max(axis=1)
        is_candidate = distances <= _MAX_CANDIDATE_DISTANCE
        if self._store.has_item_crops and is_candidate.any():
            # A part of another size is another item, although its resized crop is the same.
            log_ratios = np.log(self._store.read_sizes(image_ids)[:, None] / self._sizes)
            is_candidate &= ~(np.abs(log_ratios) > MIN_TOLERANCE).all(axis=1)
        rows = np.flatnonzero(is_candidate).tolist()
        stored_crops = self._store.read_column("crop", [image_ids[row] for row in rows])
        return [
            image_ids[row]
            for row, crop in zip(rows, stored_crops, strict=True)
            if (
                self._matches_pixels(crop)
                if crop
                else self._matches_trained_image(vectors, row, distances[row])
            )
        ]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([len(decode_stored_crop(crop)) for crop in self._crops])

    @cached_property
    def _thumbnails(self) -> np.ndarray:
        return np.stack([_create_thumbnail(crop) for crop in self._crops])

    def _matches_pixels(self, crop: bytes) -> bool:
        differences = np.abs(self._thumbnails - _create_thumbnail(crop)).max(axis=1)
        return bool(differences.min() <= _MAX_THUMBNAIL_DIFFERENCE)

    def _matches_trained_image(self, class_vectors: np.ndarray, row: int, distance: float) -> bool:
        vector = class_vectors[row : row + 1]
        if distance > _MAX_TRAINED_DISTANCE:
            return False
        if is_duplicate(vector, self._features)[0]:
            return True
        # Copies within the class, such as the same file as a site image, have a spacing of 0.
        other_vectors = class_vectors[~is_duplicate(class_vectors, vector)]
        if not len(other_vectors):
            return False
        return bool(distance <= _MAX_SPACING_RATIO * (1 - (other_vectors @ vector[0]).max()))


def find_duplicates_by_class(
    store: ClassStore, revision: Revision, name: str, crops: Sequence[bytes], features: np.ndarray
) -> dict[str, list[int]]:
    """Return, by class, the images of other classes that new images of `name` duplicate.

    Args:
        store: The class store.
        revision: The revision to search.
        name: The class of the new images.
        crops: The n new images, as PNG.
        features: Their (n, d) features.
    """
    finder = DuplicateFinder(store, crops, features)
    return {
        other_name: image_ids
        for other_name in _list_candidate_classes(store, revision, features)
        if other_name != name
        and (image_ids := finder.find_duplicates(revision.classes[other_name]))
    }


def _list_candidate_classes(
    store: ClassStore, revision: Revision, features: np.ndarray
) -> list[str]:
    """Return the classes to search: all, or in a large bundle only the nearest."""
    names = list(revision.classes)
    if not can_extend(revision):
        return names
    rule = store.read_decider(revision).classifier.rule
    neighbor_indices = rule.find_closest_classes(features, NEIGHBOR_COUNT)
    return [names[index] for index in np.union1d(neighbor_indices, rule.score(features)[0])]


def _create_thumbnail(encoded_crop: bytes) -> np.ndarray:
    """Return a (k,) vector of pixel values that re-encoding or resizing barely changes.

    It has fine luma and coarse color, because JPEG subsamples the chroma.
    """
    crop = decode_stored_crop(encoded_crop)
    luma: np.ndarray = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY).astype(np.float32)
    if min(luma.shape) < 4 * _LUMA_THUMBNAIL_SIDE:
        # Too few pixels fall into each value to average out compression artifacts.
        luma = cv2.blur(luma, (4, 4))
    luma = cv2.resize(luma, (_LUMA_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    color = cv2.resize(crop, (_COLOR_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return np.concatenate([luma.ravel(), color.ravel()])
