"""The array operations that E steps share. Rows lie along the last axis; leading axes broadcast."""

import math

from .._arrays.linalg import at_least, transposed
from .._arrays.place import Array, dtype_of, namespace
from .block import UNKNOWN

# Responsibilities under exp(cut) of a row's largest become exact zeros, since denormals are slow.
# A fit multiplies them by small numbers, so its cut is higher.
FITTING_CUT = {"float32": -25.0, "float64": -60.0}
SCORING_CUT = {"float32": -80.0, "float64": -700.0}

# Where a squared distance overflows it counts as this, so that the row still gets probabilities.
FARTHEST = {"float32": 1e37, "float64": 1e306}


def as_columns(rows: Array) -> Array:
    """(..., rows, D) as contiguous (..., D, rows)."""
    xp, (*leading, n_rows, n_features) = namespace(rows), rows.shape
    flat = xp.reshape(transposed(rows), (*leading, n_features * n_rows))
    return xp.reshape(flat, (*leading, n_features, n_rows))


def differences(columns: Array, centres: Array) -> Array:
    return columns[..., None, :, :] - centres[..., None]  # (B, K, D, rows)


def scores_from(distances: Array, constants: Array) -> Array:
    """Scores (B, K, rows) that fall by half of each squared distance."""
    return constants[..., None] + at_least(-0.5 * distances, -FARTHEST[dtype_of(distances)])


def within_labels(scores: Array, labels: Array) -> Array:
    """The scores, with minus infinity for all but its own component where a row is labelled."""
    xp = namespace(scores)
    labels = xp.astype(labels[..., None, :], scores.dtype)
    each = xp.arange(scores.shape[-2], dtype=scores.dtype, device=scores.device)[:, None]
    return xp.where((labels == UNKNOWN) | (labels == each), scores, -math.inf)


def within_candidates(scores: Array, candidates: Array) -> Array:
    """The scores, with minus infinity for all but each row's candidates (G, rows, C)."""
    xp = namespace(scores)
    each = xp.arange(scores.shape[-2], dtype=candidates.dtype, device=scores.device)[:, None, None]
    return xp.where(xp.any(candidates[..., None, :, :] == each, axis=-1), scores, -math.inf)


def assign(scores: Array) -> tuple[Array, Array]:
    """Responsibilities that give each row wholly to its best component, and that one's score."""
    xp = namespace(scores)
    labels = xp.argmax(scores, axis=-2, keepdims=True)
    chosen = labels == xp.arange(scores.shape[-2], device=scores.device)[:, None]
    return xp.astype(chosen, scores.dtype), xp.max(scores, axis=-2)
