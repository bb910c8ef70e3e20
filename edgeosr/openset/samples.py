"""The feature vectors that a classifier is fitted on."""

from dataclasses import dataclass, field, fields

import numpy as np

from edgeosr.errors import InputError
from edgeosr.openset.folds import NEVER_HELD_OUT, assign_grouped_folds, cluster_by_farthest_points
from edgeosr.openset.sequences import mark_sequence_folds
from edgeosr.openset.vectors import group_rows_by_class, subsample_evenly

_SAMPLE_BUDGET = 20_000
_SAMPLES_PER_CLASS_LIMITS = (16, 512)


@dataclass(frozen=True, eq=False)
class Samples:
    """Aligned arrays with one row for each image or augmentation.

    Attributes:
        features: (n, d) float32.
        labels: (n,) class names, as objects.
        folds: (n,) the fold in which the image is held out, or `NEVER_HELD_OUT`, as for every image
            that the network was trained on. A video frame has its fold plus `FOLD_COUNT`; see
            `mark_sequence_folds`, and `append_variants` for another offset.
        registered: (n,) True for images added after export. They are often near-duplicates, so they
            set the threshold only if no other image is held out.
        sizes: (n,) the side of a located item's crop in pixels of its frame. NaN for any other
            image and for an augmentation.
    """

    features: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    registered: np.ndarray
    sizes: np.ndarray = field(default_factory=lambda: np.array(np.nan))

    def __post_init__(self) -> None:
        if not self.sizes.ndim:
            object.__setattr__(self, "sizes", np.full(len(self), self.sizes))
        for name in ("labels", "folds", "registered", "sizes"):
            shape = getattr(self, name).shape
            if shape != (len(self),):
                raise InputError(f"{name} must have shape ({len(self)},); got {shape}.")

    @classmethod
    def for_registration(cls, features: np.ndarray, labels: np.ndarray) -> "Samples":
        """Return registered samples. Fold 0 is held out, to detect confusion with later classes."""
        is_held_out = (
            assign_grouped_folds(features, labels, cluster=cluster_by_farthest_points) == 0
        )
        folds = mark_sequence_folds(np.where(is_held_out, 0, NEVER_HELD_OUT), features, labels)
        return cls(features, labels, folds, np.ones(len(labels), dtype=bool))

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        return Samples(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Samples") -> "Samples":
        names = (field.name for field in fields(self))
        return Samples(
            *(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        )


def select_capped_rows(labels: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Return sorted row indices that limit the size of each class, evenly spaced within it.

    At least a quarter of a class's limit is reserved for its held-out images.

    Args:
        labels: (n,) class of each row.
        held_out: (n,) True for the held-out images.
    """
    rows_by_class = group_rows_by_class(labels)
    max_count = int(np.clip(_SAMPLE_BUDGET // len(rows_by_class), *_SAMPLES_PER_CLASS_LIMITS))
    selected_rows = []
    for rows in rows_by_class:
        held_out_rows, other_rows = rows[held_out[rows]], rows[~held_out[rows]]
        held_out_rows = subsample_evenly(
            held_out_rows, max(max_count // 4, max_count - len(other_rows))
        )
        selected_rows += [
            held_out_rows,
            subsample_evenly(other_rows, max_count - len(held_out_rows)),
        ]
    return np.sort(np.concatenate(selected_rows))
