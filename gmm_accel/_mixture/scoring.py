"""The results that a `Mixture` gives for each row, and the checks of the rows that it is given.

An engine scores them, unless torch must see every operation: for gradients, tracing or compiling.
"""

import math
from typing import Any

from .._arrays import records
from .._arrays.linalg import at_least, log_sum_exp, solve_lower
from .._arrays.place import (
    HOST,
    Array,
    Place,
    backend_of,
    cast,
    dtype_of,
    is_compiling,
    is_recorded,
    is_transformed,
    namespace,
    wants_gradient,
)
from .._arrays.validation import (
    as_array,
    as_rows,
    check_number,
    check_shape,
    check_width,
    working_dtype,
)
from .._data.sources import ArraySource
from .._data.summary import summarise_data
from .._em.scoring import Scorer
from .._engines.recorded import score_recorded
from .._model.block import Block
from .._model.components import FARTHEST, Components, Wanted
from .._model.density import Density
from .._model.forms import DENSE
from .._model.observations import score_rows
from .._model.observations.redundant import with_common, without_redundant
from .._model.parameters import LOG_TWO_PI
from .._model.redundancy import CommonTerm


def score(density: Density, X: Any, wanted: Wanted, components: Components | None = None) -> Array:
    """What is wanted of a user's rows, under the density's own components or under these."""
    results = score_members(density, rows_for(density, X), wanted, components)
    return records.apply(density.without_batch, results)


def component_log_prob(density: Density, X: Any) -> Array:
    with density.place.active():
        components = density.family.unweighted(density.for_scoring())
    return score(density, X, "scores", components)


def mahalanobis(density: Density, X: Any) -> Array:
    full = density.in_full()
    with full.place.active():
        components = full.family.for_distances(full.for_scoring())
    scores = score(full, X, "scores", components)
    with Place.of(scores).active():
        return at_least(-2 * scores, 0.0)


def top_components(density: Density, X: Any, k: int) -> tuple[Array, Array]:
    check_number("k", k, 1, whole=True)
    components = density.components()
    if k > (most := components.n_scores):
        raise ValueError(f"k must be at most the number of components, {most}; got {k}.")
    top = score(density, X, int(k), components)
    with Place.of(top.indices).active():
        return components.public_labels(top.indices), top.responsibilities


def log_prob_each(density: Density, X: Any) -> Array:
    """It reads no value on the host, so torch can compile it and it never waits for a GPU."""
    if not density.batch_shape:
        raise ValueError("log_prob_each needs a batch of mixtures. For one, call log_prob.")
    rows, stored = as_array(X, "X"), density.stored
    check_shape(
        rows, (*density.batch_shape, density.n_features), "X, with one row for each member,"
    )
    rows, place = flattened(density, rows, 1, "X"), Place.of(rows)
    dtype = working_dtype(dtype_of(rows), place)
    with place.active():
        if stored.factors is None and not (density.redundancy or has_zero_weights(density)):
            if stored.is_plain:
                return density.without_batch(_score_without_factors(density, rows, dtype))
            density = density.holding(stored.replace(factors=density.factorised()[0]))  # unchecked
        rows = place.put(rows, place.wide)[:, None, :]
        found = _score_without_engine(density, rows, "log_density", None, place.wide, each=True)
        return density.without_batch(cast(found[:, 0], dtype))


def _score_without_factors(density: Density, rows: Array, dtype: str) -> Array:
    """Log-densities (B,) of rows (B, D). A Cholesky factor for one row is not worth inverting."""
    place, xp = Place.of(rows), namespace(rows)
    spreads = density.stored.covariances if density.roots is None else density.roots
    parts = density.log_weights, density.stored.means, spreads, rows
    logs, means, spreads, rows = [place.put(part, dtype) for part in parts]
    offsets = rows[:, None, :] - means  # (B, K, D)
    if density.kind.form is DENSE:
        if density.roots is None:
            spreads, failed = DENSE.cholesky(DENSE.symmetric(spreads))
            logs = xp.where(failed, math.nan, logs)
        whitened = solve_lower(spreads, offsets[..., None])[..., 0]
        terms = whitened * whitened + 2 * xp.log(DENSE.diagonal(spreads))
    else:
        terms = offsets * offsets / spreads + xp.log(spreads)
    return log_sum_exp(logs - 0.5 * xp.sum(terms, axis=-1)) - int(terms.shape[-1]) * LOG_TWO_PI / 2


def score_members(
    density: Density, rows: Array, wanted: Wanted, components: Components | None = None
) -> Array:
    """Results for the flat batch, of rows (G, N, D)."""
    arrays = records.arrays((rows, density.stored, density.roots, density.logs))
    if backend_of(rows) != "torch" or not is_recorded(*arrays):
        components = components or density.components()
        scorer = Scorer(components, "Mixture", redundancy=density.redundancy)
        return scorer.batched(ArraySource(Block(rows=rows)), wanted)
    place = Place.of(rows)
    with place.active():
        if not is_transformed(*arrays):  # the summary checks the rows
            summarise_data(ArraySource(Block(rows=rows)).detached(), fitting=False)
        dtype = working_dtype(dtype_of(rows), place)
        return _score_without_engine(density, rows, wanted, components, dtype)


def _score_without_engine(
    density: Density, rows: Array, wanted: Wanted, components: Components | None, dtype: str,
    each: bool = False,
) -> Array:  # fmt: skip
    """The rows are not checked. They are torch's, unless `each` member has one row of its own."""
    place, redundancy = Place.of(rows), density.redundancy
    kept = rows * place.put(~redundancy.is_redundant[:, None, :], dtype) if redundancy else rows

    def under(components: Components, wanted: Wanted) -> Array:
        components = of_kept_columns(density, components, place)
        if each:
            return score_rows(components, Block(rows=kept), wanted, dtype)
        return score_recorded(components, kept, wanted, dtype, density.kind.isotropic)

    found = under(components := components or density.components(), wanted)
    if wanted in ("log_density", "responsibilities") and has_zero_weights(density):
        log_density = found if wanted == "log_density" else under(components, "log_density")
        unweighted = under(density.family.unweighted(density.for_scoring()), "scores")
        weights = place.put(density.stored.weights, dtype)
        found = _with_zero_weights(found, weights, unweighted - log_density[..., None])
    if not redundancy or wanted == "responsibilities":
        return found
    common = CommonTerm.of(redundancy, place).log_density(Block(rows=rows), None, dtype)
    return with_common(found, common)


def of_kept_columns(density: Density, components: Components, place: Place) -> Components:
    """The components at a place, for rows that are zero in any redundant columns."""
    components = components.map(lambda field: place.put(field, place.wide))
    return without_redundant(components, density.redundancy) if density.redundancy else components


def has_zero_weights(density: Density) -> bool:
    """Whether a weight whose gradient is wanted is zero, or may be."""
    weights = density.stored.weights
    if density.logs is not None or not density.family.is_proper:
        return False
    if is_compiling():
        return wants_gradient(weights)
    return is_transformed(weights) or (wants_gradient(weights) and bool((weights == 0).any()))


def _with_zero_weights(found: Array, weights: Array, log_ratios: Array) -> Array:
    """Log-densities (B, N) or responsibilities (B, N, K), with the terms that zero weights add.

    Those terms are zero, but their gradients are not, and a log-weight of −∞ has lost them.
    `log_ratios` (B, N, K) are of each component's own density to the mixture's.
    """
    xp, largest = namespace(found), math.log(FARTHEST[dtype_of(found)]) / 2
    zeros = xp.where(weights == 0, weights, 0.0)[:, None, :]
    terms = zeros * xp.exp(xp.clip(log_ratios, max=largest))
    if found.ndim == 2:
        return found + xp.log1p(xp.sum(terms, axis=-1))
    return (found + terms) / (1 + xp.sum(terms, axis=-1, keepdims=True))


def rows_for(density: Density, X: Any) -> Array:
    """(G, N, D), of which only the shape is checked. One data set may serve all members."""
    shape = density.batch_shape
    rows = as_rows(flattened(density, X, 2, "X"), ndim=(2, 3) if shape else (2,))
    rows = rows if rows.ndim == 3 else rows[None, ...]
    check_width(rows.shape[-1], density.n_features, "Mixture")
    if (n_sets := rows.shape[0]) not in (1, density.stored.means.shape[0]):
        raise ValueError(f"X holds {n_sets} data sets, but the batch has {shape[0]} mixtures.")
    return rows


def source_for(density: Density, X: Any, sample_weight: Any) -> ArraySource:
    rows_for(density, X := as_array(X, "X"))
    if sample_weight is not None:
        sample_weight = flattened(density, sample_weight, 1, "sample_weight")
    block = Block(rows=flattened(density, X, 2, "X"), weights=sample_weight)
    return ArraySource.of(block, ndim=(2, 3))


def flattened(density: Density, value: Any, n_own: int, name: str) -> Array:
    """What a user gives for each member, with `n_own` axes of its own, as a flat batch."""
    array, shape = as_array(value, name), density.batch_shape
    if len(shape) < 2 or array.ndim <= n_own:
        return array
    check_shape(array, (*shape, *array.shape[array.ndim - n_own :]), name)
    with (place := Place.of(array)).current():
        return place.xp.reshape(array, (math.prod(shape), *array.shape[len(shape) :]))


def destination(density: Density, values: Array) -> tuple[Place, str]:
    """The place and dtype of results: those of the values, or for NumPy values the density's."""
    place = density.place if Place.of(values) == HOST else Place.of(values)
    is_own = Place.of(values) == place and "float" in dtype_of(values)
    return place, working_dtype(dtype_of(values) if is_own else density.dtype, place)
