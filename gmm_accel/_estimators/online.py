"""`GaussianMixture.partial_fit` on a model that is already fitted."""

from dataclasses import replace

from .._fitting.iterating.state import Run
from .._fitting.iterating.step import Step
from .._fitting.rules.floor import Floor, floor_from_variances
from .._fitting.rules.online import Blend, step_size
from .._fitting.rules.rule import Rule
from .._sources.base import Source
from . import attributes, diagnosis
from .likelihood import LikelihoodEstimator


def update(model: LikelihoodEstimator, source: Source, step: float | None) -> None:
    model._check_source(source)
    with model._fitting_context(source, online=True) as problem:
        parameters, weight = model._current(problem), float(problem.census.weight[0])
        home, family, floor = problem.home, problem.family, getattr(model, "_floor", None)
        floor = floor_from_variances(parameters) if floor is None else floor
        seen = getattr(model, "n_samples_seen_", weight)  # assigned parameters count as a batch
        rule = Rule(family=family, fixed=model._fixed)
        if isinstance(model.reg_covar, str):
            absolute = home.put(floor[None, None, :], home.wide)
            rule = replace(rule, floor=Floor.of(absolute, source.layout.dtype, family.kind))
        else:
            rule = replace(rule, ridge=float(model.reg_covar))
        blend = Blend.of(family, parameters, step or step_size(weight, seen), rule.ridge)
        move = Step(problem.data, replace(rule, blend=blend))(parameters)
        run = replace(Run.begin(move.parameters, move.objective[0]), failed=move.failed)
        diagnosis.check_survived(run, model.reg_covar)
        fitted = model._fitted(problem, run)
    fitted["lower_bounds_"] = [*getattr(model, "lower_bounds_", []), fitted["lower_bound_"]]
    fitted["n_iter_"] = getattr(model, "n_iter_", 0) + 1
    model.__dict__.update(fitted, n_samples_seen_=seen + weight, _floor=floor)
    attributes.remember(model)
