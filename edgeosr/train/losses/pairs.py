"""Pairwise cosine similarities, shared by the diversity losses."""

import torch

# Added to each squared norm, so that an all-zero vector has cosine 0 and a finite gradient.
_EPSILON = 1e-12


def normalize_vectors(vectors: torch.Tensor) -> torch.Tensor:
    """Return (..., d) `vectors` scaled to unit L2 norm."""
    return vectors * (vectors.square().sum(dim=-1, keepdim=True) + _EPSILON).rsqrt()


def compute_pairwise_cosines(vectors: torch.Tensor) -> torch.Tensor:
    """Return the (..., n, n) cosines of (..., n, d) `vectors`, without a normalised copy."""
    gram_matrix = vectors @ vectors.mT
    inverse_norms = (gram_matrix.diagonal(dim1=-2, dim2=-1) + _EPSILON).rsqrt()
    return gram_matrix * inverse_norms[..., :, None] * inverse_norms[..., None, :]


def average_over_pairs(values: torch.Tensor) -> torch.Tensor:
    """Return the mean of symmetric (..., n, n) `values` over i != j, or 0 if n is 1."""
    count = values.shape[-1]
    return values.triu(1).sum(dim=(-2, -1)) * (2 / max(count * (count - 1), 1))
