"""The start that a user gives as ``weights_init``, ``means_init`` and ``precisions_init``."""

from typing import Any

from .._arrays.place import Array, detached
from .._arrays.validation import as_array, check_shape
from .._core.checks import check_finite, check_weights, checked_factors
from .._core.parameters import Parameters
from .._fitting.problem import Problem


def given_start(problem: Problem, weights: Any, means: Any, precisions: Any) -> Parameters:
    """The checked parts. With several data sets, each may have one entry for every set."""
    kind, k, d = problem.family.kind, problem.n_components, problem.n_features
    given = Parameters(weights=None, means=None)
    if weights is not None:
        given = given.replace(weights=_batch(problem, weights, (k,), "weights_init"))
        check_weights(given.weights, "weights_init")
    if means is not None:
        given = given.replace(means=_batch(problem, means, (k, d), "means_init"))
        check_finite(given.means, "means_init")
    if precisions is not None:
        stored = kind.expand(_batch(problem, precisions, kind.shape(k, d), "precisions_init"), d)
        covariances = kind.form.precisions(checked_factors(kind.form, stored, "precisions_init"))
        given = given.replace(covariances=covariances, factors=kind.form.factorise(covariances)[0])
    return given


def _batch(problem: Problem, value: Any, shape: tuple[int, ...], name: str) -> Array:
    array = problem.parameter_place.put(
        detached(as_array(value, name)), problem.parameter_place.wide
    )
    if tuple(array.shape) == (problem.n_sets, *shape):
        return array
    check_shape(array, shape, name)
    return array[None, ...]
