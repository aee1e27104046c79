"""The E step on a few rows at once. Rows lie along the last axis, and leading axes broadcast."""

import math

from .._arrays.linalg import at_least, transposed
from .._arrays.place import Array, dtype_of, namespace
from .forms import Form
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


def scores_from(distances: Array, constants: Array) -> Array:
    return constants[..., None] + at_least(-0.5 * distances, -FARTHEST[dtype_of(distances)])


def scores(offsets: Array, components: Components) -> Array:
    """Each row's score (B, K, rows), from its differences from the means."""
    form = components.form
    whitened = form.apply(form.transpose(components.factors), offsets)
    return scores_from(namespace(offsets).sum(whitened * whitened, axis=-2), components.constants)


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


def moments(form: Form, offsets: Array, responsibilities: Array) -> tuple[Array, Array, Array]:
    """Counts, first and second moments, from rows' differences from the centres."""
    counts = namespace(offsets).sum(responsibilities, axis=-1)
    return counts, *form.scatter(offsets, responsibilities)
