"""A `Mixture`'s samples and moments, and its marginals, conditionals and affine maps."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import log_softmax, matmul, transposed
from .._arrays.place import (
    HOST,
    Array,
    Place,
    cast,
    detached,
    is_compiling,
    is_transformed,
    to_numpy,
    widened,
)
from .._arrays.random import RandomState, generator, seed_for
from .._arrays.validation import as_array, check_number, check_shape
from .._model.block import Block
from .._model.components import differences
from .._model.covariance import unconstrained
from .._model.density import Density
from .._model.forms import DENSE, Form
from .._model.parameters import Parameters, check_finite
from .scoring import destination, flattened


def sample(density: Density, n: int, random_state: RandomState) -> tuple[Array, Array]:
    check_number("The number of samples", n, 1, whole=True)
    with density.place.active():
        rows, labels = records.apply(detached, _drawn(density, n, generator(random_state)))
    return density.as_given(rows), density.without_batch(labels)


def rsample(density: Density, n: int, random_state: RandomState) -> Array:
    check_number("The number of samples", n, 1, whole=True)
    with density.place.active():
        if is_compiling() and random_state is None and density.is_normal:
            return density.as_given(_drawn_in_graph(density.in_full(), n))
        rng = generator(seed_for(random_state, density.place))
        return density.as_given(_drawn(density, n, rng)[0])


def _drawn(density: Density, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows (B, n, D) and their labels."""
    own = density.standard()
    stored = own.stored.replace(factors=own.factors)
    # Where roots were given, inverting the factors again would lose digits.
    rows, labels = own.family.sample(stored, n, rng, None if own.roots is None else own.lower_roots)
    if redundancy := density.redundancy:
        rows = redundancy.with_noise(redundancy.rows(rows), rng.normal(size=rows.shape))
    return rows, labels


def _drawn_in_graph(density: Density, n: int) -> Array:
    """Rows (B, n, D) from torch's own generator, which is the one that a compiled graph can use."""
    stored = density.stored
    labels = sys.modules["torch"].multinomial(stored.weights.detach(), n, replacement=True)
    centres = records.gather(stored.means, labels)
    tiles: Any = _TileForEachRow(labels, centres)
    return centres + density.family.draw(stored, density.lower_roots, tiles)[..., 0]


@dataclass(frozen=True)
class _TileForEachRow:
    """`Tiles` of one row each, so that no shape depends on the labels that were drawn."""

    labels: Array  # (B, n)
    centres: Array  # (B, n, D)

    def normal(self, form: Form, roots: Array) -> Array:
        own = records.gather(roots, self.labels) if roots.shape[1] > 1 else roots
        noise = self.centres.new_empty((*self.labels.shape, own.shape[-1], 1)).normal_()
        return form.apply(own.to(noise.dtype), noise)


def mean(density: Density) -> Array:
    with density.place.active():
        weights, means = map(widened, density.family.centres(density.stored))
        return density.as_given(matmul(weights[:, None, :], means)[:, 0, :])


def covariance(density: Density) -> Array:
    family, stored = density.family, density.stored
    with density.place.active():
        weights, means = map(widened, family.centres(stored))
        offsets = means - matmul(weights[:, None, :], means)
        between = matmul(transposed(weights[..., None] * offsets), offsets)
        within = family.within(stored.replace(covariances=cast(density.covariances, density.dtype)))
        total = between + widened(within)
        if density.redundancy:
            total = density.redundancy.covariances(DENSE, total[:, None, ...])[:, 0, ...]
        return density.as_given(total)


def marginal(density: Density, columns: Sequence[int]) -> Density:
    chosen, left = _checked_columns(columns, density.n_features), None
    if redundancy := density.redundancy:
        left = redundancy.within(chosen)
        n_left = left.is_redundant.sum() if left else 0
        if n_left != redundancy.is_redundant[:, chosen].sum():  # some become ordinary columns
            density = density.in_full()
    with density.place.active():
        stored = density.family.marginal(density.with_covariances(), density.place.put(chosen))
    return density.holding(stored, kind=unconstrained(density.kind), redundancy=left)


def condition(density: Density, columns: Sequence[int], values: Any) -> Density:
    if not density.is_normal:
        raise ValueError("condition needs normal components, and no background.")
    given, values = _checked_columns(columns, density.n_features), as_array(values, "values")
    if len(given) == density.n_features:
        raise ValueError("columns names every column, so none is left to have a mixture.")
    shape = density.batch_shape
    if values.ndim == 1 and values.shape[0] == len(given):  # one row for all members
        values = values[None, :]
    else:
        values = values[:, None] if values.ndim == 1 else values
        shape = shape or (*values.shape, 1)[:1]
        check_shape(values, (*shape, len(given)), "values")
        values = flattened(density, values, 1, "values")
    check_finite(detached(values), "values")
    place, dtype = destination(density, values)
    with place.active():
        full = density.in_full()
        stored, logs = _conditioned(full, given, place.put(values, place.wide), dtype)
    return Density(unconstrained(full.kind), stored, shape, logs)


def _conditioned(
    density: Density, given: np.ndarray, values: Array, dtype: str
) -> tuple[Parameters, Array]:
    """The parameters and log-weights of the other columns, for each row (M, C) of the values."""
    place, family = Place.of(values), density.family
    whole, log_weights = density.parameters(place), place.put(density.log_weights, place.wide)
    batch, _, n_features = whole.means.shape
    xp, known = place.xp, np.isin(np.arange(n_features), given)
    observed, rest = place.put(known, place.wide), place.put(np.flatnonzero(~known))
    source = np.zeros(n_features, np.int64)
    source[given] = np.arange(len(given))
    rows = records.pick(values, source, axis=1) * observed
    columns = transposed(rows[None, ...] if batch == 1 else rows[:, None, :])

    each = xp.broadcast_to(observed, (batch, 1, n_features))
    marginal, regression = family.components(whole, log_weights).marginal(each)
    logs = log_softmax(transposed(marginal.evaluate(Block(rows=columns))[0]))
    means = whole.means[..., None] + regression.offsets(differences(columns, marginal.means))
    means = xp.permute_dims(records.pick(means, rest, axis=2), (0, 3, 1, 2))
    means = xp.reshape(means, (-1, *means.shape[2:]))

    left = family.marginal(regression.remaining(whole), rest)
    left = left.replace(factors=left.form.factorise(left.covariances)[0])
    # It is rounded first, so that the members can share the covariances' memory.
    left = records.repeated(records.transfer(left, place, dtype), means.shape[0])
    logs = cast(xp.reshape(logs, means.shape[:2]), dtype)
    return left.replace(weights=xp.exp(logs), means=cast(means, dtype)), logs


def affine(density: Density, A: Any, b: Any) -> Density:
    check_proper(density, "affine")
    matrix = as_array(A, "A")
    if matrix.ndim != 2 or matrix.shape[1] != density.n_features or not matrix.shape[0]:
        raise ValueError(
            f"A must have shape (M, {density.n_features}); got {tuple(matrix.shape)}. "
            "To scale each column, give a diagonal matrix."
        )
    shift = np.zeros(matrix.shape[0]) if b is None else as_array(b, "b")
    check_shape(shift, (matrix.shape[0],), "b")
    if not is_transformed(matrix, shift):
        _check_map(HOST.put(matrix, "float64"), to_numpy(shift))
    (place, dtype), full = destination(density, matrix), density.in_full()
    dtype = density.dtype if place == density.place else dtype
    with place.active():
        matrix, shift = place.put(matrix, place.wide), place.put(shift, place.wide)
        mapped = full.family.along(full.parameters(place), transposed(matrix))
        mapped = mapped.replace(means=cast(mapped.means + shift, dtype))
        logs = None if full.logs is None else place.put(full.logs, dtype)
        return full.holding(mapped, logs=logs).as_dense()


def check_proper(density: Density, name: str) -> None:
    if not density.family.is_proper:
        raise ValueError(
            f"{name} needs a mixture without a background: that gives every row the same "
            "density, even outside its box."
        )


def _checked_columns(columns: Any, width: int) -> np.ndarray:
    chosen = np.atleast_1d(to_numpy(columns))
    whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
    within = whole and -width <= chosen.min() and chosen.max() < width
    if not within or len(set(chosen % width)) < chosen.size:
        raise ValueError(f"columns must be different indices under {width}; got {columns!r}.")
    return chosen.astype(np.int64) % width


def _check_map(matrix: np.ndarray, shift: np.ndarray) -> None:
    check_finite(matrix, "A")
    check_finite(shift, "b")
    for axis in (1, 0):  # so that no column's units decide the rank
        lengths = np.linalg.norm(matrix, axis=axis, keepdims=True)
        matrix = matrix / np.where(lengths > 0, lengths, 1)
    if (rank := np.linalg.matrix_rank(matrix)) < len(matrix):
        raise ValueError(
            f"A has {len(matrix)} rows but the rank {rank}, so A x would have no density. "
            "Leave out the rows that follow from others."
        )
