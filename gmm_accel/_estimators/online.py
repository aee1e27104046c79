"""`GaussianMixture.partial_fit`: the first batch, and each one after it."""

import math
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays.place import HOST, to_numpy
from .._arrays.validation import check_number
from .._data.resolution import lowered
from .._data.sources import Source
from .._em.floor import Floor, floor_from_variances
from .._em.rule import Blend, Rule, first_shrinkage, least_weight, step_size
from .._em.state import Run
from .._em.step import Step
from .._model.covariance import LOW_RANK
from .._model.parameters import Parameters, overall_moments
from .._search.problem import Problem
from .._search.survey import reborn
from . import attributes, combinations, diagnosis
from .boundary import as_start, reduced_for_update, set_aside
from .given import given_ridge
from .likelihood import LikelihoodEstimator
from .priors import conjugate

# What a model of unknown history is taken to have seen. A batch of any size up to its number of
# parameters then costs it under 0.01 a row in expected log-likelihood.
_ROWS_PER_PARAMETER = 50
LOST = 0.5  # rows, of all those seen; a fitted component has had at least one
# Looking for births costs more than a step. It is done once the steps add up to so much, or are
# so many.
_BIRTH_PAUSE, _LONGEST_PAUSE = 0.5, 8
_NEAR_THE_FLOOR = 1.5  # a batch may then show that the column has a finer resolution
_MOST_SHRINKAGE = 0.9  # that "auto" goes on from, since a shrinkage of one would never fall


class History(NamedTuple):
    """What online EM keeps of the earlier batches, beside the parameters."""

    seen: float | None  # their total weight, if it is known
    floor: np.ndarray  # (D,)
    shrinkage: float = 0.0  # that the parameters were made with


def first_batch_model(model: LikelihoodEstimator, source: Source) -> LikelihoodEstimator:
    """A copy to fit the first batch with, which shrinks covariances that its rows cannot carry."""
    first, family = copy(model), model._family()
    if not (model.shrinkage != 0 or family.kind is LOW_RANK or family.kind.shared):
        with source.layout.place.active():
            problem = Problem(
                source, family, model.n_components, 0,
                marginalize=model._marginalize, weighting=model.weighting,
            )  # fmt: skip
            problem.check_enough_rows()
            width = model._reduced(problem).n_features
        rows_each = float(problem.summary.most_rows[0]) / model.n_components
        first.shrinkage = first_shrinkage(rows_each, family.fewest_rows(width))
    return first


def update(model: LikelihoodEstimator, source: Source, step: float | None) -> None:
    model._check_source(source)
    if model._has_background != hasattr(model, "background_weight_"):
        raise ValueError(
            "partial_fit cannot add or remove a background. Call fit, which can with warm_start."
        )
    settings = model
    if model.weighting == "auto" and getattr(model, "weighting_", None) == "sampling":
        settings = copy(model).set_params(weighting="sampling")  # even if this batch's are whole
    with settings._fitting_context(source, online=True) as whole:
        mixture = model._resumable(whole)
        if whole.summary.has_no_values:
            return
        floor = getattr(model, "_floor", None)
        floor = floor_from_variances(mixture._parameters(HOST)) if floor is None else floor
        problem = reduced_for_update(mixture, whole)
        if (new := np.intersect1d(set_aside(mixture), problem.columns)).size:
            floor = floor.copy()  # a column gets its resolution from the first values that vary
            floor[new] = whole.column_floors[0, 0, new]
        before = History(
            getattr(model, "n_samples_seen_", None), floor, getattr(model, "shrinkage_", 0.0)
        )
        run, history = online_step(model, problem, as_start(mixture, problem), before, step)
        fitted = model._fitted(problem, run)
    fitted["lower_bounds_"] = [*getattr(model, "lower_bounds_", []), fitted["lower_bound_"]]
    fitted["n_iter_"] = getattr(model, "n_iter_", 0) + 1
    fitted["shrinkage_"] = history.shrinkage
    fitted["n_samples_seen_"] = seen = history.seen or 0.0
    fitted["weighting_"] = fitted["weighting_"] or getattr(model, "weighting_", None)
    fitted["_rows_per_weight"] = _size_with(model, problem, seen) / seen
    model.__dict__.update(fitted, _floor=history.floor)
    model._entropy = None
    attributes.remember(model)


def _size_with(model: LikelihoodEstimator, problem: Problem, seen: float) -> float:
    """The sample size of the earlier rows and a batch, which together have the weight `seen`.

    Kish's size is Σw over Σw² / Σw. That divisor is a weighted mean, and so can be updated.
    """
    earlier, own = 1 / model._rows_per_weight, 1 / float(problem.summary.rows_per_weight[0])
    return seen / (earlier + float(problem.summary.weight[0]) / seen * (own - earlier))


def check_step(model: LikelihoodEstimator, step: float | None) -> None:
    combinations.check_together({*model._features(), combinations.ONLINE})
    if step is not None:
        check_number("step", step, 0)
        if not 0 < step <= 1:
            raise ValueError(f"step must lie in (0, 1]; got {step!r}.")


def births_are_due(seen: float, weight: float, step: float) -> bool:
    """Whether a batch of this weight is one of those at which lost components are moved."""
    return round(seen / weight) % min(math.ceil(_BIRTH_PAUSE / step), _LONGEST_PAUSE) == 0


def online_step(
    model: LikelihoodEstimator, problem: Problem, parameters: Parameters, history: History,
    step: float | None,
) -> tuple[Run, History]:  # fmt: skip
    """The parameters after one more batch, by the model's settings. Its attributes are not read."""
    weight = float(problem.summary.weight[0])
    row_weight = weight / float(problem.summary.most_rows[0])
    if (seen := history.seen) is None:
        free = model._free_parameters(problem.family, problem.n_components, problem.n_features)
        seen = max(weight, _ROWS_PER_PARAMETER * free * row_weight)
    seen = seen or weight
    step = step or step_size(weight, seen)
    one_row = step * row_weight / weight  # the weight of one new row in the blend

    weights = to_numpy(parameters.weights)[0]
    lost = (weights * seen < LOST * row_weight) & (weights < weights.max())
    if lost.any() and not model._fixed and births_are_due(seen, weight, step):
        parameters = reborn(problem, parameters, lost, max(one_row, row_weight / seen))

    floor = history.floor.copy()
    if np.any(to_numpy(parameters.variances) < _NEAR_THE_FLOOR * floor[problem.columns]):
        own = problem.column_floors[0, 0]
        floor[problem.columns] = lowered(floor[problem.columns], own, problem.sample)
    history = history._replace(floor=floor)
    before, rule = _rules(model, problem, parameters, history._replace(seen=seen), seen + weight)
    blend = Blend(before.estimates_behind(parameters), step)
    if not problem.family.kind.shared:
        fewest = problem.family.fewest_rows(problem.n_features)
        blend = replace(blend, least_weight=least_weight(fewest, one_row))
    stepped = Step(problem.data, replace(rule, blend=blend))(parameters)
    run = replace(Run.begin(stepped.parameters, stepped.objective[0]), failed=stepped.failed)
    diagnosis.check_survived(run, model.reg_covar)
    return run, History(seen + weight, history.floor, rule.shrinkage)


def _rules(
    model: LikelihoodEstimator, problem: Problem, parameters: Parameters, history: History,
    seen: float,
) -> tuple[Rule, Rule]:  # fmt: skip
    """The M step that gave the present parameters, and the one for this batch."""
    family, place, seen_before = problem.family, problem.parameter_place, history.seen or 0.0
    rule = Rule(family=family, fixed=model._fixed)
    if isinstance(model.reg_covar, str):
        absolute = place.put(history.floor[None, None, problem.columns], place.wide)
        rule = replace(rule, floor=Floor.of(absolute, problem.source.layout.dtype, family.kind))
        if model.prior is None:
            rule = replace(rule, n_rows=place.put([[_size_with(model, problem, seen)]], place.wide))
    else:
        rule = replace(rule, ridge=given_ridge(problem, model.reg_covar))

    used = history.shrinkage if model.shrinkage != 0 else 0.0
    if isinstance(model.shrinkage, str):  # the target counts as a constant number of rows
        odds = min(used, _MOST_SHRINKAGE) / (1 - min(used, _MOST_SHRINKAGE)) * seen_before / seen
        shrinkage = odds / (1 + odds)
    else:
        shrinkage = float(model.shrinkage)
    before, after = replace(rule, shrinkage=used), replace(rule, shrinkage=shrinkage)
    if model.prior is None:
        return before, after

    # The earlier rows are gone, so the prior's defaults come from the mixture that stands for them.
    own = family.as_estimates(parameters)
    mean, covariance = overall_moments(own.weights, own.means, own.covariances)
    moments = mean[:, None, :], family.kind.average_columns(covariance[:, None, ...])
    prior = conjugate(model.prior, problem, moments)
    return (
        replace(before, prior=prior.among(seen_before * model._rows_per_weight)),
        replace(after, prior=prior.among(_size_with(model, problem, seen))),
    )
