"""The E step on a few rows at once. Rows lie along the last axis, and leading axes broadcast."""

import math

from .._arrays.linalg import at_least, transposed
from .._arrays.place import Array, dtype_of, namespace
from .block import UNKNOWN
from .parameters import Components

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


def distances(offsets: Array, components: Components) -> Array:
    """Each row's squared distances (B, K, rows), from its differences from the means."""
    form = components.form
    whitened = form.apply(form.transpose(components.factors), offsets)
    return namespace(offsets).sum(whitened * whitened, axis=-2)


def scores_from(distances: Array, constants: Array) -> Array:
    return constants[..., None] + at_least(-0.5 * distances, -FARTHEST[dtype_of(distances)])


def tail_logs(distances: Array, dof: Array) -> Array:
    """log(1 + δ / ν), which times ν + D takes the place of a distance under a Student."""
    xp, farthest = namespace(distances), FARTHEST[dtype_of(distances)]
    return xp.log1p(xp.where(distances < farthest, distances, farthest) / dof[..., None])


def completed(scores: Array, background: Array, labels: Array) -> Array:
    """The scores with the background's as the last, and none but its own for a labelled row."""
    xp = namespace(scores)
    if background is not None:
        flat = xp.broadcast_to(background[:, None, None], scores[..., :1, :].shape)
        scores = xp.concat([scores, flat], axis=-2)
    if labels is None:
        return scores
    labels = xp.astype(labels[..., None, :], scores.dtype)
    each = xp.arange(scores.shape[-2], dtype=scores.dtype, device=scores.device)[:, None]
    return xp.where((labels == UNKNOWN) | (labels == each), scores, -math.inf)


def among(scores: Array, candidates: Array) -> Array:
    """The scores with none but those of each row's candidates (G, rows, C)."""
    xp = namespace(scores)
    each = xp.arange(scores.shape[-2], dtype=candidates.dtype, device=scores.device)[:, None, None]
    return xp.where(xp.any(candidates[..., None, :, :] == each, axis=-1), scores, -math.inf)


def normalise(scores: Array, cut: float) -> tuple[Array, Array]:
    """Responsibilities (B, K, rows) and log-densities (B, rows)."""
    xp = namespace(scores)
    top = xp.max(scores, axis=-2, keepdims=True)
    relative = scores - top
    odds = xp.exp(xp.where(relative < cut, -math.inf, relative))
    total = xp.sum(odds, axis=-2, keepdims=True)
    return odds / total, (top + xp.log(total))[..., 0, :]


def assign(scores: Array) -> tuple[Array, Array]:
    """The hard form of `normalise`: each row goes wholly to its best component."""
    xp = namespace(scores)
    labels = xp.argmax(scores, axis=-2, keepdims=True)
    chosen = labels == xp.arange(scores.shape[-2], device=scores.device)[:, None]
    return xp.astype(chosen, scores.dtype), xp.max(scores, axis=-2)
