"""Setting redundant columns aside before a fit, and putting them back into its results."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, detached
from .._arrays.validation import as_array
from .._core.block import Block
from .._core.checks import check_factorised
from .._core.forms import DENSE
from .._core.parameters import Parameters
from .._core.redundancy import CommonTerm, Redundancy
from .._fitting.nearly_constant import rare_deviations
from .._fitting.problem import Problem
from .._fitting.redundant_columns import find_redundancy, obeyed
from .._fitting.sample import weights_of
from .._mixture import Mixture
from .._sources.array import ArraySource
from .given import ridge_of_each_column

if TYPE_CHECKING:
    from .base import MixtureEstimator

# Finding combinations costs D² for each row, which a wider diagonal or low-rank fit cannot afford.
_MOST_CHEAP_COLUMNS = 100
_FAR_OUT = 3.0  # deviations
_AGREEMENT = 1e-3


def redundancy_for(model: "MixtureEstimator", problem: Problem) -> Redundancy | None:
    """The columns that a model sets aside, with the variances that its settings ask for."""
    fixed, kind = model._fixed, model._kind
    if fixed.holds("covariances").any() or (model._covariances_suffice and kind.isotropic):
        return None
    is_cheap = problem.n_features <= _MOST_CHEAP_COLUMNS and not model._covariances_suffice
    ridge = ridge_of(model, problem)
    found = find_redundancy(problem, ridge, combinations=kind.form is DENSE or is_cheap)
    if found and fixed.holds("means").any() and (means := _given_means(model, problem)):
        found = obeyed(found, means, found.variances)
    if found and getattr(model, "shrinkage", 0) == "auto":
        more = _for_one_more_row(problem, found) * found.is_redundant
        found = found.replace(variances=found.variances + more)
    return found


def ridge_of(model: "MixtureEstimator", problem: Problem) -> np.ndarray | None:
    """A numeric `reg_covar`, for each column (D,)."""
    if isinstance(model.reg_covar, str):
        return None
    return HOST.put(ridge_of_each_column(problem, model.reg_covar), "float64")


def embedded(problem: Problem, parameters: Parameters) -> Parameters:
    """Parameters of the problem's kept columns, as those of all the columns."""
    redundancy = problem.redundancy
    return redundancy.embedded(problem.family, parameters) if redundancy else parameters


def embedded_moments(problem: Problem, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The same for means (B, K, D) and covariances (B, K, D[, D]) alone."""
    if not (redundancy := problem.redundancy):
        return means, covariances
    kind, places = problem.family.kind, redundancy.places
    means, covariances = (records.columns_of(part, places) for part in (means, covariances))
    if not kind.isotropic:
        covariances = redundancy.covariances(kind.form, covariances)
    return redundancy.rows(means), covariances


def as_mixture(
    problem: Problem, parameters: Parameters, batch_shape: tuple[int, ...] = ()
) -> Mixture:
    """A mixture of all the columns, in the array type and the dtype of the rows."""
    layout = problem.source.layout
    stored = records.transfer(embedded(problem, parameters), layout.origin, layout.dtype)
    return Mixture._trusted(
        problem.family.kind, stored, batch_shape=batch_shape, redundancy=problem.redundancy
    )


def as_start(mixture: Mixture, problem: Problem) -> Parameters:
    """A fitted mixture's parameters for the problem's kept columns.

    A column that has begun to vary gets the new rows' mean squared residual as its variance.
    """
    place, family = problem.parameter_place, mixture._family
    parameters, earlier = mixture._parameters(place), mixture._redundancy
    if not (earlier or problem.redundancy):
        return parameters
    if earlier:
        squares = _mean_squared_residuals(earlier, (problem.whole or problem).sample.block)
        widening = family.kind.average_columns(place.put(squares[:, None, :], place.wide))
        covariances = parameters.covariances + family.form.from_diagonal(widening)
        parameters = parameters.replace(covariances=covariances)
    parameters = family.marginal(parameters, place.put(problem.columns))
    factors, failed = family.form.factorise(parameters.covariances)
    check_factorised(family.form, failed, family.spread_name)
    return parameters.replace(factors=factors)


def agrees(mixture: Mixture, redundancy: Redundancy) -> bool:
    """Whether a mixture's redundant columns are as a fit leaves them. An edit may change them."""
    if mixture.n_features != redundancy.offsets.shape[1]:
        return False
    own = mixture._parameters(HOST)
    right = redundancy.in_own_type(mixture._family, own)
    deviations = np.sqrt(right.variances)
    per_row = deviations if own.factors.ndim == 3 else deviations[..., None]
    pairs = (
        (own.means / deviations, right.means / deviations),
        (own.variances / right.variances, 1.0),
        (own.factors * per_row, right.factors * per_row),
    )
    return all(np.allclose(found, wanted, _AGREEMENT, _AGREEMENT) for found, wanted in pairs)


def _given_means(model: Any, problem: Problem) -> ArraySource | None:
    """As rows of each data set. A wrong shape is left for the check of the start to name."""
    if model.means_init is None:
        return None
    means = HOST.put(
        detached(as_array(model.means_init, "means_init")), problem.source.layout.dtype
    )
    shape = problem.n_sets, problem.n_components, problem.n_features
    if means.shape not in (shape, shape[1:]):
        return None
    return ArraySource(Block(rows=np.broadcast_to(means, shape)))


def _for_one_more_row(problem: Problem, found: Redundancy) -> np.ndarray:
    """Variances (G, D) as if one more row lay far out, so that such a row is not impossible.

    They are zero unless some other column is nearly constant, which shows that such rows occur. A
    constant column has no scale of its own, and takes the median variance of the kept ones.
    """
    block = problem.sample.thinned().filled
    rows, weights = HOST.put(block.rows, "float64"), HOST.put(weights_of(block))[..., None]
    weights = weights / weights.sum(axis=1, keepdims=True)
    own = np.sum(weights * (rows - np.sum(weights * rows, axis=1, keepdims=True)) ** 2, axis=1)
    usual = np.ma.median(np.ma.array(own, mask=found.is_redundant), axis=1).filled(0)
    variances = np.where(found.is_combination, own, usual[:, None])
    has_rare = rare_deviations(problem).any(axis=1, keepdims=True)
    return has_rare * _FAR_OUT**2 * variances / problem.summary.effective_rows[:, None]


def _mean_squared_residuals(redundancy: Redundancy, block: Block) -> np.ndarray:
    """(1, D), and zero in the kept columns."""
    common, squares = CommonTerm.of(redundancy, HOST), np.zeros_like(redundancy.variances)
    residuals = np.ma.masked_invalid(common.residuals(HOST.put(block.rows))[0])
    weights = HOST.put(weights_of(block))[0]
    squares[0, common.columns] = np.ma.filled(
        np.ma.average(residuals**2, axis=0, weights=weights), 0
    )
    return squares
