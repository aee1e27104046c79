"""`GaussianMixture.partial_fit`: the first batch, and each one after it."""

from copy import copy
from dataclasses import replace

from .._arrays.place import to_numpy
from .._core.families import LOW_RANK
from .._fitting.iterating.state import Run
from .._fitting.iterating.step import Step
from .._fitting.rules.floor import Floor, floor_from_variances
from .._fitting.rules.online import Blend, first_shrinkage, step_size
from .._fitting.rules.revival import revived
from .._fitting.rules.rule import Rule
from .._sources.base import Source
from .._sources.census import take_census
from . import attributes, diagnosis
from .likelihood import LikelihoodEstimator

# What a model of unknown history is taken to have seen. A batch of any size up to its number of
# parameters then costs it under 0.01 a row in expected log-likelihood.
_ROWS_PER_PARAMETER = 50
_STARVED = 0.5  # rows, of all those seen; a fitted component has had at least one


def first_batch_model(model: LikelihoodEstimator, source: Source) -> LikelihoodEstimator:
    """A copy to fit the first batch with, which shrinks covariances that its rows cannot carry."""
    twin, family = copy(model), model._family()
    if family.kind is not LOW_RANK and not family.kind.shared:
        with source.layout.place.active():
            census = take_census(source, fitting=True, allow_nan=model._marginalize)
        rows_each = float(census.effective_rows[0]) / model.n_components
        twin.shrinkage = first_shrinkage(rows_each, family.fewest_rows(source.layout.n_features))
    return twin


def update(model: LikelihoodEstimator, source: Source, step: float | None) -> None:
    model._check_source(source)
    with model._fitting_context(source, online=True) as problem:
        parameters, weight = model._current(problem), float(problem.census.weight[0])
        home, family, floor = problem.home, problem.family, getattr(model, "_floor", None)
        floor = floor_from_variances(parameters) if floor is None else floor
        row_weight = weight / float(problem.census.effective_rows[0])
        assumed = max(weight, _ROWS_PER_PARAMETER * model._n_parameters() * row_weight)
        seen = getattr(model, "n_samples_seen_", assumed) or weight
        step = step or step_size(weight, seen)
        row_share = step * row_weight / weight

        weights = to_numpy(parameters.weights)[0]
        starved = (weights * seen < _STARVED * row_weight) & (weights < weights.max())
        if starved.any() and not model._fixed:
            share = max(row_share, row_weight / seen)
            parameters = revived(family, parameters, starved, problem.sample, share)

        rule = Rule(family=family, fixed=model._fixed)
        if isinstance(model.reg_covar, str):
            absolute = home.put(floor[None, None, :], home.wide)
            rule = replace(rule, floor=Floor.of(absolute, source.layout.dtype, family.kind))
        else:
            rule = replace(rule, ridge=float(model.reg_covar))
        blend = Blend.of(family, parameters, step, row_share, rule.ridge)
        move = Step(problem.data, replace(rule, blend=blend))(parameters)
        run = replace(Run.begin(move.parameters, move.objective[0]), failed=move.failed)
        diagnosis.check_survived(run, model.reg_covar)
        fitted = model._fitted(problem, run)
    fitted["lower_bounds_"] = [*getattr(model, "lower_bounds_", []), fitted["lower_bound_"]]
    fitted["n_iter_"] = getattr(model, "n_iter_", 0) + 1
    model.__dict__.update(fitted, n_samples_seen_=seen + weight, _floor=floor)
    attributes.remember(model)
