"""From a model's specification to its M step and its start, for given rows.

The arrays that the user gave are checked here, and lose their redundant columns. What the user
left open takes its default from the rows.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, cast, detached, dtype_of, namespace, to_numpy, widened
from .._arrays.validation import as_array, check_number, check_shape
from .._data.dataset import Dataset
from .._data.redundant_columns import mean_squared_residuals
from .._data.sample import plain_rows
from .._em.passes import Data, Reader
from .._em.prior import Beliefs, Conjugate
from .._em.rule import Rule
from .._em.variational import Variational
from .._model.block import Block
from .._model.density import Density
from .._model.families.gaussian import GaussianComponents
from .._model.forms import DIAGONAL
from .._model.parameters import (
    Parameters,
    check_factorised,
    check_finite,
    check_weights,
    checked_factors,
)
from .._model.statistics import Request, Statistics
from .problem import Problem
from .seeding import Labelled
from .spec import FitOptions, ModelSpec, Prior, VariationalPrior

# The floor must not raise a binary column's variance in a prior, as mclust and scikit-learn do not.
_OF_THE_FLOOR = 1e-3
_SHORT_SIDE, _LONGER_BY = 20, 3  # of the bounding box, in deviations at the floor
# In variational Bayes, reg_covar="auto" adds scikit-learn's default to each variance, so that
# ordinary fits equal theirs. A column of a small scale gets no more than the second number times
# its variance under the prior.
_USUAL_RIDGE, _MOST_RIDGE = 1e-6, 1e-4


def pose(
    spec: ModelSpec, dataset: Dataset, options: FitOptions, data: Data | None = None
) -> Problem:
    """The problem with the model's own rule. Models of the same rows may share their `data`."""
    problem = Problem.of(spec, dataset, options, data)
    problem.rule = _rule(problem)
    return problem


def _rule(problem: Problem) -> Rule:
    spec, family = problem.spec, problem.family
    floor = problem.floor if spec.uses_floor else None
    if isinstance(spec.prior, VariationalPrior):
        return Rule(family=family, floor=floor, prior=_variational(spec.prior, problem))
    return Rule(
        family=family.for_rows(partial(_bounding_box, problem.dataset), problem.parameter_place),
        ridge=given_ridge(problem),
        floor=floor,
        n_rows=problem.n_rows if spec.uses_floor and not spec.prior else None,
        prior=conjugate(spec.prior, problem) if spec.prior else None,
        shrinkage=0.0 if spec.chooses_shrinkage else spec.shrinkage,
        fixed=spec.fixed,
        may_restart=not problem.unclaimed.any(),
    )


def given_ridge(problem: Problem) -> float | Array:
    """What `reg_covar` adds to the variances: one number, or an array (D,)."""
    spec, dataset, place = problem.spec, problem.dataset, problem.parameter_place
    if spec.uses_floor or np.ndim(spec.reg_covar) == 0:
        return 0.0 if spec.uses_floor else float(spec.reg_covar)
    ridge = ridge_of_each_column(spec, dataset.as_given.n_features)[dataset.columns]
    return spec.kind.average_columns(place.put(ridge, place.wide))


def ridge_of_each_column(spec: ModelSpec, n_features: int) -> np.ndarray:
    """A numeric `reg_covar` as an array over all the given columns."""
    ridge = HOST.put(detached(as_array(spec.reg_covar, "reg_covar")), "float64")
    ridge = np.full(n_features, ridge) if ridge.ndim == 0 else ridge
    check_shape(ridge, (n_features,), "reg_covar, with a number for each column,")
    return ridge


def _for_kept(problem: Problem, given: Array) -> Array:
    """Means (B, K, D) or covariances (B, K, D[, D]) in the kept columns."""
    dataset = problem.dataset
    return records.columns_of(given, dataset.columns) if dataset.redundancy else given


# Starts.


def given_start(problem: Problem) -> Parameters:
    """The parts of a start that the user gave. The others are None."""
    start, kind, place = problem.options.start, problem.family.kind, problem.parameter_place
    k, d = problem.n_components, problem.dataset.as_given.n_features

    def batch(value: Any, shape: tuple[int, ...], name: str) -> Array:
        array = place.put(detached(as_array(value, name)), place.wide)
        if tuple(array.shape) == (problem.n_sets, *shape):
            return array
        check_shape(array, shape, name)
        return array[None, ...]

    weights = means = covariances = factors = None
    if start.weights is not None:
        weights = batch(start.weights, (k,), "weights_init")
        check_weights(weights, "weights_init")
        _check_labelled(problem.dataset, weights)
    if start.means is not None:
        means = batch(start.means, (k, d), "means_init")
        check_finite(means, "means_init")
        means = _for_kept(problem, means)
    if start.precisions is not None:
        stored = kind.expand(batch(start.precisions, kind.shape(k, d), "precisions_init"), d)
        covariances = kind.form.precisions(checked_factors(kind.form, stored, "precisions_init"))
        covariances = _for_kept(problem, covariances)
        factors, _ = kind.form.factorise(covariances)
    return Parameters(weights=weights, means=means, covariances=covariances, factors=factors)


def _check_labelled(dataset: Dataset, weights: Array) -> None:
    labelled = Labelled.of(dataset)
    for component in labelled.components if labelled else ():
        if not to_numpy(weights)[:, component].all():
            raise ValueError(
                f"Some rows have the label {component}, but weights_init gives that component no "
                "weight, so they would be impossible."
            )


def as_start(fitted: Density, problem: Problem) -> Parameters:
    """A fitted mixture's parameters for the problem's kept columns.

    A column that has begun to vary gets the new rows' mean squared residual as its variance.
    """
    place, family, dataset = problem.parameter_place, fitted.family, problem.dataset
    parameters = fitted.parameters(place)
    if not (fitted.redundancy or dataset.redundancy):
        return parameters
    if fitted.redundancy:
        squares = mean_squared_residuals(fitted.redundancy, dataset.as_given.sample)
        widening = family.kind.average_columns(place.put(squares[:, None, :], place.wide))
        covariances = parameters.covariances + family.form.from_diagonal(widening)
        parameters = parameters.replace(covariances=covariances)
    parameters = family.marginal(parameters, place.put(dataset.columns))
    factors, failed = family.form.factorise(parameters.covariances)
    check_factorised(family.form, failed, family.spread_name)
    return parameters.replace(factors=factors)


# Priors.


def conjugate(
    prior: Prior, problem: Problem, moments: tuple[Array, Array] | None = None
) -> Conjugate:
    """The prior with its defaults, which come from `moments`, or else from the problem's rows."""
    kind, d, place = problem.family.kind, problem.n_features, problem.parameter_place
    precision = number_above("The prior's mean_precision", prior.mean_precision, 0)
    fewest = 0 if kind.form is DIAGONAL else d - 1
    freedom = number_above(
        "The prior's degrees_of_freedom", prior.degrees_of_freedom, fewest, d + 2
    )
    scale = None if prior.scale is None else place.put(as_array(prior.scale, "scale"))
    if scale is not None and scale.ndim == 0 and not kind.isotropic:
        ones = place.put([1.0] * problem.dataset.as_given.n_features)
        scale = float(scale) * kind.form.from_diagonal(ones)
    beliefs = _beliefs(
        problem, (prior.mean, "The prior's mean"), (scale, "The prior's scale"), moments
    )
    if scale is None:
        scale = beliefs.scale / problem.n_components ** (2 / d)
        if kind.form is DIAGONAL:
            scale = place.xp.broadcast_to(place.xp.mean(scale, axis=-1, keepdims=True), scale.shape)
        beliefs = beliefs.replace(scale=scale)
    return Conjugate(kind, beliefs, precision, freedom)


def _variational(prior: VariationalPrior, problem: Problem) -> Variational:
    kind, k, d = problem.family.kind, problem.n_components, problem.n_features
    beliefs = _beliefs(problem, (prior.mean, "mean_prior"), (prior.scale, "covariance_prior"))
    ridge = given_ridge(problem)
    if problem.spec.uses_floor:
        variances = kind.form.diagonal(beliefs.scale)[0, 0, :]
        ridge = problem.parameter_place.xp.clip(_MOST_RIDGE * variances, max=_USUAL_RIDGE)
    concentration, freedom = prior.weight_concentration, prior.degrees_of_freedom
    return Variational(
        kind=kind,
        n_rows=float(problem.summary.size[0]),
        weight_type=prior.weight_type,
        weight_concentration=number_above("weight_concentration_prior", concentration, 0, 1 / k),
        mean_precision=number_above("mean_precision_prior", prior.mean_precision, 0, 1.0),
        degrees_of_freedom=number_above("degrees_of_freedom_prior", freedom, d - 1, d),
        beliefs=beliefs,
        ridge=ridge,
    )


def _beliefs(
    problem: Problem,
    mean: tuple[Any, str],
    scale: tuple[Any, str],
    moments: tuple[Array, Array] | None = None,
) -> Beliefs:
    """From a mean and a scale, each with its name. One that is None is taken from the rows."""
    place, d = problem.parameter_place, problem.dataset.as_given.n_features
    single = replace(problem.family.kind, shared=True)

    def array(value: Any, name: str, shape: tuple[int, ...]) -> Array:
        values = place.put(detached(as_array(value, name)), place.wide)
        check_shape(values, shape, name)
        check_finite(values, name)
        return values[None, ...]

    if mean[0] is None or scale[0] is None:
        centre, spread = moments or _moments_of_rows(problem)
    if mean[0] is not None:
        centre = _for_kept(problem, array(*mean, (d,))[None, ...])
    if scale[0] is not None:
        spread = single.expand(array(*scale, single.shape(1, d)), d)
        checked_factors(single.form, spread, scale[1])
        spread = _for_kept(problem, spread)
    return Beliefs(mean=centre, scale=spread, n_rows=problem.n_rows)


def number_above(name: str, value: Any, above: float, default: float | None = None) -> float:
    if value is None and default is not None:
        return default
    check_number(name, value, above)
    if value == above:
        raise ValueError(f"{name} must be greater than {above}; got {value!r}.")
    return float(value)


# Defaults from all the rows.


def _moments_of_rows(problem: Problem) -> tuple[Array, Array]:
    """The mean (G, 1, D) of the rows, and their covariance (G, 1, D[, D]) with divisor N − 1.

    Only a singular one is lifted, so that a prior made of it is proper.
    """
    place, family, layout = problem.parameter_place, problem.family, problem.source.layout
    mean = place.put(problem.dataset.sample.filled.rows[:, :1, :], place.wide)
    zeros, request = cast(place.xp.zeros_like(mean), layout.dtype), Request(hard=True)
    for _ in range(2):  # the second pass is centred on the mean that the first found
        mean, flat = cast(mean, layout.dtype), family.form.from_diagonal(zeros)
        everything = GaussianComponents(means=mean, factors=flat, constants=zeros[..., 0])
        reader = Reader(problem.data.engine, everything, request, layout.place)
        sums = partial(_sums, reader, problem.data.unit, problem.dataset.sample.error_limits)
        whole = problem.source.total(sums).estimates(mean)
        mean = whole.means
    n_rows = problem.summary.size[:, None]
    unbiased = family.form.broadcast(place.put(n_rows / np.maximum(n_rows - 1, 1), place.wide))
    covariance = family.kind.average_columns(whole.covariances) * unbiased
    floor = problem.floor
    floor = replace(floor, absolute=_OF_THE_FLOOR * floor.absolute)
    return mean, floor.lifted(family.form, covariance)


def _sums(reader: Reader, unit: float, error_limits: Array, block: Block) -> Statistics:
    """Of the rows alone, with each missing or vague value at the mean."""
    block = plain_rows(block, error_limits)
    xp, mean = namespace(block.rows), reader.place.put(reader.components.means)
    rows = cast(block.rows, "float32" if mean.dtype == xp.float32 else "float64")
    return reader.accumulate(
        unit, Block(rows=xp.where(xp.isnan(rows), mean, rows), weights=block.weights)
    )


def _bounding_box(dataset: Dataset) -> np.ndarray:
    """The corners (G, 2, D) of the smallest box that holds each data set's rows.

    A side of only a few resolutions is made longer. Otherwise a uniform density on it would be
    higher than any that the floor allows the components.
    """
    each = np.stack(list(dataset.source.each(partial(_extremes, dataset.sample.error_limits))))
    low, high = each[:, 0].min(axis=0), each[:, 1].max(axis=0)
    deviations = np.sqrt(dataset.resolutions[:, 0, :])
    margin = np.clip(_SHORT_SIDE * deviations - (high - low), 0, _LONGER_BY * deviations) / 2
    return np.stack([low - margin, high + margin], axis=1)


def _extremes(error_limits: Array, _: int, block: Block) -> np.ndarray:
    """(2, G, D), among the rows that have weight, and without missing or vague values."""
    xp, (n_sets, n_rows, width) = namespace(block.rows), block.rows.shape
    if n_rows == 0:
        return np.array([math.inf, -math.inf])[:, None, None] * np.ones((n_sets, width))
    rows = plain_rows(block, error_limits).rows
    rows = rows if dtype_of(rows) == "float32" else widened(rows)
    ignored = xp.isnan(rows)
    if block.weights is not None:
        ignored = ignored | (block.weights[..., None] == 0)
    low = xp.min(xp.where(ignored, math.inf, rows), axis=1)
    high = xp.max(xp.where(ignored, -math.inf, rows), axis=1)
    return HOST.put(xp.stack([low, high]), "float64")
