"""The background model, which detects frames that show no item (the `empty` state)."""

from dataclasses import dataclass

import numpy as np

from edgeosr.openset.vectors import compute_dot_products, normalize_rows

# The radius, as a multiple of the median nearest-neighbor distance between background frames.
_VARIATION_FACTOR = 2.0
# A video codec moved a background feature by up to 0.07; an item a twentieth of the frame's width
# moved it by 0.14 or more.
_MIN_RADIUS = 0.1
# The largest radius, as a fraction of the distance to the classes' images.
_MAX_CLASS_DISTANCE_FRACTION = 0.5
# An outlier is this many times as far from the other frames as a typical background frame is.
_OUTLIER_DISTANCE_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class Background:
    """A nearest-neighbor model: a feature within `radius` of a reference vector is background.

    The background is not a class of the decision rule, because the class threshold would accept a
    small unknown item on an otherwise empty belt.

    Attributes:
        reference_vectors: (m, d) unit vectors of background frames and their augmentations.
        radius: () the largest cosine distance (1 - cosine) that counts as background.
    """

    reference_vectors: np.ndarray
    radius: np.ndarray

    @classmethod
    def fit(
        cls, features: np.ndarray, augmented_features: np.ndarray, class_features: np.ndarray
    ) -> "Background":
        """Fit the reference vectors and the radius.

        Args:
            features: (m, d) features of background frames.
            augmented_features: (v, d) features of their blurred, compressed, darker and brighter
                copies.
            class_features: (n, d) features of the classes' images.
        """
        reference_vectors = normalize_rows(features)
        distances = 1 - reference_vectors @ reference_vectors.T
        np.fill_diagonal(distances, np.inf)
        variation = np.median(distances.min(axis=1)) if len(reference_vectors) > 1 else 0
        reference_vectors = np.concatenate([reference_vectors, normalize_rows(augmented_features)])
        # A low quantile and not the minimum: a class may contain a mislabeled background image.
        class_distance = np.quantile(
            compute_nearest_distances(class_features, reference_vectors), 0.02
        )
        radius = max(_VARIATION_FACTOR * variation, _MIN_RADIUS)
        max_radius = _MAX_CLASS_DISTANCE_FRACTION * class_distance
        return cls(reference_vectors, np.array(min(radius, max_radius)))

    def is_background(self, features: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the (n, d) `features` that show no item."""
        return compute_nearest_distances(features, self.reference_vectors) <= self.radius


def find_outliers(features: np.ndarray, background_count: int = 1) -> np.ndarray:
    """Return an (n,) mask of the frames that differ from the majority, such as a passing item.

    A frame is scored by the distance to its k-th nearest neighbor, with k just under half of one
    background's frames, so frames of the same item cannot mask each other. The limit scales
    with the scores of the background itself, which are higher on a moving textured belt.

    Args:
        features: (n, d) features of the frames.
        background_count: How many different backgrounds the frames may show.
    """
    if len(features) < 3:
        return np.zeros(len(features), dtype=bool)
    vectors = normalize_rows(features)
    neighbor_rank = max((len(vectors) - 1) // (2 * background_count), 1)
    scores = np.sort(1 - vectors @ vectors.T, axis=1)[:, neighbor_rank]
    typical_score = np.quantile(scores, 0.5, method="lower")
    return scores > max(_OUTLIER_DISTANCE_RATIO * typical_score, _MIN_RADIUS)


def select_diverse_rows(features: np.ndarray, max_count: int) -> list[int]:
    """Return up to `max_count` sorted row indices of `features`, by farthest-point sampling."""
    vectors = normalize_rows(features)
    similarities = vectors @ vectors.T
    rows = [int(similarities.sum(axis=1).argmax())]
    while len(rows) < min(max_count, len(vectors)):
        nearest_similarities = similarities[rows].max(axis=0)
        nearest_similarities[rows] = np.inf
        rows.append(int(nearest_similarities.argmin()))
    return sorted(rows)


def compute_nearest_distances(features: np.ndarray, reference_vectors: np.ndarray) -> np.ndarray:
    """Return the (n,) cosine distances from (n, d) `features` to the nearest (m, d) unit vector."""
    return 1 - compute_dot_products(normalize_rows(features), reference_vectors).max(axis=1)
