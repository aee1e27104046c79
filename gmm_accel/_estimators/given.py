"""The arrays among a user's settings: the start, and ``reg_covar``."""

from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, detached, to_numpy
from .._arrays.validation import as_array, check_number, check_shape
from .._model.parameters import Parameters, check_finite, check_weights, checked_factors
from .._search.problem import Problem
from .._search.seeder import Labelled


def given_start(problem: Problem, weights: Any, means: Any, precisions: Any) -> Parameters:
    """The checked parts. With several data sets, each may have one entry for every set."""
    kind, k, d = problem.family.kind, problem.n_components, problem.n_given_features
    given = Parameters(weights=None, means=None)
    if weights is not None:
        given = given.replace(weights=_batch(problem, weights, (k,), "weights_init"))
        check_weights(given.weights, "weights_init")
        _check_labelled(problem, given.weights)
    if means is not None:
        given = given.replace(means=_batch(problem, means, (k, d), "means_init"))
        check_finite(given.means, "means_init")
        given = given.replace(means=for_kept(problem, given.means))
    if precisions is not None:
        stored = kind.expand(_batch(problem, precisions, kind.shape(k, d), "precisions_init"), d)
        covariances = kind.form.precisions(checked_factors(kind.form, stored, "precisions_init"))
        covariances = for_kept(problem, covariances)
        given = given.replace(covariances=covariances, factors=kind.form.factorise(covariances)[0])
    return given


def given_ridge(problem: Problem, reg_covar: Any) -> float | Array:
    """What `reg_covar` adds to the variances: one number, or an array (D,)."""
    if np.ndim(reg_covar) == 0:
        return 0.0 if isinstance(reg_covar, str) else float(reg_covar)
    ridge = records.pick(ridge_of_each_column(problem, reg_covar), problem.columns)
    return problem.family.kind.average_columns(ridge)


def ridge_of_each_column(problem: Problem, reg_covar: Any) -> Array:
    """A numeric `reg_covar` as an array over all the given columns."""
    place, shape = problem.parameter_place, (problem.n_given_features,)
    ridge = place.put(detached(as_array(reg_covar, "reg_covar")), place.wide)
    ridge = place.xp.broadcast_to(ridge, shape) if ridge.ndim == 0 else ridge
    check_shape(ridge, shape, "reg_covar, with a number for each column,")
    return ridge


def for_kept(problem: Problem, given: Array) -> Array:
    """Means (B, K, D) or covariances (B, K, D[, D]) in the problem's own columns."""
    return records.columns_of(given, problem.columns) if problem.whole else given


def check_ridge(reg_covar: Any) -> None:
    if np.ndim(reg_covar) == 0:
        check_number("reg_covar", reg_covar, 0, auto=True)
        return
    for value in np.unique(to_numpy(as_array(reg_covar, "reg_covar"))).tolist():
        check_number("Each number in reg_covar", value, 0)


def _check_labelled(problem: Problem, weights: Array) -> None:
    labelled = Labelled.of(problem)
    for component in labelled.components if labelled else ():
        if not to_numpy(weights)[:, component].all():
            raise ValueError(
                f"Some rows have the label {component}, but weights_init gives that component no "
                "weight, so they would be impossible."
            )


def _batch(problem: Problem, value: Any, shape: tuple[int, ...], name: str) -> Array:
    array = problem.parameter_place.put(
        detached(as_array(value, name)), problem.parameter_place.wide
    )
    if tuple(array.shape) == (problem.n_sets, *shape):
        return array
    check_shape(array, shape, name)
    return array[None, ...]
