"""Two-dimensional t-SNE embedding of features."""

import numpy as np
from sklearn.manifold import TSNE

_MAX_PERPLEXITY = 15
_ITERATION_COUNT = 500


def compute_tsne_positions(vectors: np.ndarray) -> np.ndarray:
    """Return (n, 2) positions in [0, 1] that preserve the neighborhoods of (n, d) `vectors`."""
    if len(vectors) < 3:
        return np.linspace((0.3, 0.5), (0.7, 0.5), len(vectors))
    perplexity = min(_MAX_PERPLEXITY, (len(vectors) - 1) / 2)
    # The default PCA initialization divides by zero if all vectors are equal.
    tsne = TSNE(perplexity=perplexity, max_iter=_ITERATION_COUNT, init="random", random_state=0)
    positions = tsne.fit_transform(vectors)
    return (positions - positions.min(axis=0)) / np.maximum(np.ptp(positions, axis=0), 1e-9)
