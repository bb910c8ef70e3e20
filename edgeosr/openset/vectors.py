"""Validation of, and basic operations on, feature vectors."""

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError

# Sensor noise alone lowers the cosine between two captures of one scene far below this.
_DUPLICATE_COSINE = 0.9999


def validate_features(values: ArrayLike, dimension: int | None = None) -> np.ndarray:
    """Return `values` as (n, `dimension`) float32, or raise `InputError` unless all are finite."""
    features = np.asarray(values, dtype=np.float32)
    if features.ndim != 2 or dimension not in (None, features.shape[1]):
        raise InputError(f"Features must have shape (n, {dimension or 'd'}); got {features.shape}.")
    if not np.isfinite(features).all():
        raise InputError("Features must be finite; got NaN or infinity. Check the model.")
    return features


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of an (n, d) array to length 1. Zero rows stay zero."""
    # Sum in float64: the squares of very large or very small features do not fit in float32.
    norms = np.sqrt(np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64))
    return vectors / np.maximum(norms, 1e-37).astype(vectors.dtype)[:, None]


def is_duplicate(features: np.ndarray, other_features: np.ndarray) -> np.ndarray:
    """Return an (n,) mask of the (n, d) `features` whose image is among `other_features`."""
    cosines = normalize_rows(features) @ normalize_rows(other_features).T
    return cosines.max(axis=1, initial=-1) >= _DUPLICATE_COSINE


def compute_group_means(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the (k, d) means of (n, d) `vectors` by (n,) `groups` that cover 0 to k - 1."""
    counts = np.bincount(groups)
    sums = np.add.reduceat(vectors[np.argsort(groups, kind="stable")], np.cumsum(counts) - counts)
    return sums / counts[:, None].astype(vectors.dtype)


def group_rows_by_class(labels: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each distinct label, in sorted label order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.unique(labels[order], return_index=True)[1][1:])


def compute_dot_products(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the (n, m) product `vectors @ rows.T`."""
    if len(vectors) == 1:
        # A batched product stays on this thread. BLAS's threads would compete with the engine's.
        return (rows[:, None, :] @ vectors.T).reshape(1, len(rows))
    return vectors @ rows.T


def subsample_evenly(row_indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced elements of `row_indices`."""
    return row_indices[
        np.linspace(0, len(row_indices) - 1, min(max_count, len(row_indices)), dtype=int)
    ]
