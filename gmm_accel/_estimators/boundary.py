"""The boundary of a fit: rows lose their redundant columns, and the results regain them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, detached
from .._arrays.validation import as_array
from .._data.redundant_columns import find_constants, mean_squared_residuals, obeyed
from .._data.sources import ArraySource
from .._mixture import Mixture
from .._mixture.redundant import redundancy_of, with_redundancy
from .._model.block import Block
from .._model.forms import DENSE
from .._model.parameters import Parameters, check_factorised
from .._model.redundancy import Redundancy
from .._search.problem import Problem
from .diagnosis import warn
from .given import ridge_of_each_column

if TYPE_CHECKING:
    from .base import MixtureEstimator

_AGREEMENT = 1e-3


def reduced(model: "MixtureEstimator", problem: Problem) -> Problem:
    """The problem without the columns that this model sets aside."""
    return problem.without(_redundancy_for(model, problem))


def reduced_for_update(mixture: Mixture, problem: Problem) -> Problem:
    """The problem without those of a mixture's redundant columns that still are so."""
    earlier = redundancy_of(mixture)
    return problem.without(earlier and obeyed(earlier, problem.source))


class Batch:
    """Data sets, each of which has its own redundant columns."""

    def __init__(self, model: "MixtureEstimator", problem: Problem) -> None:
        self._problem, self.groups = problem, [np.arange(problem.n_sets)]  # that keep the same
        self._redundancy = _redundancy_for(model, problem) if model._sets_columns_aside else None
        if self._redundancy:
            _, patterns = np.unique(self._redundancy.is_redundant, axis=0, return_inverse=True)
            self.groups = [np.flatnonzero(patterns == each) for each in np.unique(patterns)]

    def reduced(self, sets: np.ndarray) -> Problem:
        """The problem of one of the groups."""
        whole, own = self._problem, records.take(self._redundancy, sets)
        part = whole if len(sets) == whole.n_sets else whole.of_sets(sets)
        return part.without(own and own.only(own.is_redundant))

    def as_mixture(self, stored: Parameters) -> Mixture:
        """From the parameters of all the data sets, in all the columns."""
        kind, shape = self._problem.family.kind, (self._problem.n_sets,)
        return with_redundancy(Mixture._trusted(kind, stored, batch_shape=shape), self._redundancy)


def _redundancy_for(model: "MixtureEstimator", problem: Problem) -> Redundancy | None:
    fixed, kind = model._fixed, model._kind
    if fixed.holds("covariances").any() or (model._covariances_suffice and kind.isotropic):
        return None
    found = find_constants(problem.source, problem.sample, problem.column_floors[:, 0, :])
    if kind.form is DENSE or not model._covariances_suffice:
        found = found.beside(problem.relations.exact) if found else problem.relations.exact
    if found and not isinstance(model.reg_covar, str):
        ridge = HOST.put(ridge_of_each_column(problem, model.reg_covar), "float64")
        variances = np.maximum(ridge, found.variances * (found.is_combination | (ridge == 0)))
        found = found.replace(variances=variances * found.is_redundant)
    if found and fixed.holds("means").any() and (means := _given_means(model, problem)):
        found = obeyed(found, means)
    return found


def embedded_moments(problem: Problem, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Means (B, K, D) and covariances (B, K, D[, D]) of the kept columns, in all the columns."""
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
    stored = records.transfer(problem.embedded(parameters), layout.origin, layout.dtype)
    plain = Mixture._trusted(problem.family.kind, stored, batch_shape=batch_shape)
    return with_redundancy(plain, problem.redundancy)


def as_attribute(problem: Problem) -> dict[str, Any]:
    """What an estimator keeps of the transform: plain arrays, which any later release can open."""
    return {"_redundancy": problem.redundancy and dict(vars(problem.redundancy))}


def with_attribute(model: Any, plain: Mixture, *, is_edited: bool) -> Mixture:
    """The mixture of an estimator's parameters, with the transform that it has kept."""
    if not model._redundancy:
        return plain
    redundancy = Redundancy(**model._redundancy)
    if is_edited and not _agrees(plain, redundancy):
        model._redundancy = None
        warn(
            "After this edit the attributes contradict what the fit found of its constant "
            "columns or totals. Those now count as ordinary columns.",
            UserWarning,
        )
        return plain
    redundancy.check(1, plain.n_features)
    return with_redundancy(plain, redundancy)


def set_aside(mixture: Mixture) -> np.ndarray:
    """The indices of a mixture's redundant columns."""
    redundancy = redundancy_of(mixture)
    return np.flatnonzero(redundancy.is_redundant if redundancy else [])


def as_start(mixture: Mixture, problem: Problem) -> Parameters:
    """A fitted mixture's parameters for the problem's kept columns.

    A column that has begun to vary gets the new rows' mean squared residual as its variance.
    """
    place, family = problem.parameter_place, mixture._family
    parameters, earlier = mixture._parameters(place), redundancy_of(mixture)
    if not (earlier or problem.redundancy):
        return parameters
    if earlier:
        squares = mean_squared_residuals(earlier, (problem.whole or problem).sample)
        widening = family.kind.average_columns(place.put(squares[:, None, :], place.wide))
        covariances = parameters.covariances + family.form.from_diagonal(widening)
        parameters = parameters.replace(covariances=covariances)
    parameters = family.marginal(parameters, place.put(problem.columns))
    factors, failed = family.form.factorise(parameters.covariances)
    check_factorised(family.form, failed, family.spread_name)
    return parameters.replace(factors=factors)


def _agrees(mixture: Mixture, redundancy: Redundancy) -> bool:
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
