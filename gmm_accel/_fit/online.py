"""Online EM: what one more batch does to a fit. `partial_fit` and the torch layer stand on it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._arrays.place import to_numpy
from .._arrays.validation import check_number
from .._data.dataset import Dataset
from .._data.redundant_columns import obeyed
from .._data.resolution import lowered
from .._em.floor import Floor
from .._em.rule import Blend, Rule, first_shrinkage, least_weight, step_size
from .._em.state import Run
from .._em.step import Step
from .._model.parameters import Parameters, overall_moments
from .._search.posing import as_start, conjugate, given_ridge
from .._search.problem import Problem, with_sampling
from .._search.spec import FitOptions, ModelSpec, Prior
from .._search.survey import reborn
from . import Fit, computing, prepared

# What a model of unknown history is taken to have seen. A batch of any size up to its number of
# parameters then costs it under 0.01 a row in expected log-likelihood.
_ROWS_PER_PARAMETER = 50
LOST = 0.5  # rows, of all those seen; a fitted component has had at least one
# Looking for births costs more than a step. It is done once the steps add up to so much, or are
# so many.
_BIRTH_PAUSE, _LONGEST_PAUSE = 0.5, 8
_NEAR_THE_FLOOR = 1.5  # a batch may then show that the column has a finer resolution
_MOST_SHRINKAGE = 0.9  # that "auto" goes on from, since a shrinkage of one would never fall


@dataclass(frozen=True)
class History:
    """What online EM keeps of the earlier batches, beside the parameters."""

    seen: float | None  # their total weight, if it is known
    floor: np.ndarray  # (D,)
    shrinkage: float = 0.0  # that the parameters were made with
    rows_per_weight: float = 1.0  # times `seen`, it is their sample size


def may_shrink_first_batch(spec: ModelSpec) -> bool:
    """Whether each component has a covariance of its own, and no shrinkage has been asked for."""
    return spec.shrinkage == 0 and not spec.kind.shared and spec.family.has_whole_covariances


def shrinkage_for_first_batch(spec: ModelSpec, dataset: Dataset, options: FitOptions) -> float:
    """Enough for covariances that the batch could not determine."""
    with computing(dataset, options):
        width = prepared(spec, dataset, replace(options, random_state=0)).n_features
    rows_each = float(dataset.summary.most_rows[0]) / spec.n_components
    return first_shrinkage(rows_each, spec.family.fewest_rows(width))


def check_step(step: float | None) -> None:
    if step is not None:
        check_number("step", step, 0)
        if not 0 < step <= 1:
            raise ValueError(f"step must lie in (0, 1]; got {step!r}.")


def update(
    spec: ModelSpec, dataset: Dataset, options: FitOptions, history: History, step: float | None
) -> tuple[Fit, History]:
    """The fit after one more batch, from `options.previous`."""
    previous = options.previous
    assert previous
    with computing(dataset, options):
        dataset = with_sampling(spec, dataset, options)
        if earlier := previous.redundancy:
            whole, dataset = dataset, dataset.without(obeyed(earlier, dataset.source))
            # A column gets its resolution from the first values that vary.
            varying = np.setdiff1d(dataset.columns, earlier.kept)
            if varying.size:
                history = replace(history, floor=history.floor.copy())
                history.floor[varying] = whole.resolutions[0, 0, varying]
        problem = Problem.of(spec, dataset, options)
        run, history = online_step(problem, as_start(previous, problem), history, step)
    return Fit(problem, run, run.objective), history


def births_are_due(seen: float, weight: float, step: float) -> bool:
    """Whether a batch of this weight is one of those at which lost components are moved."""
    return round(seen / weight) % min(math.ceil(_BIRTH_PAUSE / step), _LONGEST_PAUSE) == 0


def online_step(
    problem: Problem, parameters: Parameters, history: History, step: float | None
) -> tuple[Run, History]:
    """The parameters after the problem's rows, and the history that includes those."""
    spec, dataset, weight = problem.spec, problem.dataset, float(problem.summary.weight[0])
    row_weight = weight / float(problem.summary.most_rows[0])
    if (seen := history.seen) is None:
        seen = max(weight, _ROWS_PER_PARAMETER * spec.n_free(problem.n_features) * row_weight)
    seen = seen or weight
    step = step or step_size(weight, seen)
    one_row = step * row_weight / weight  # the weight of one new row in the blend
    weights = to_numpy(parameters.weights)[0]
    lost = (weights * seen < LOST * row_weight) & (weights < weights.max())
    if lost.any() and not spec.fixed and births_are_due(seen, weight, step):
        parameters = reborn(problem, parameters, lost, max(one_row, row_weight / seen))
    floor, kept = history.floor.copy(), dataset.columns
    if np.any(to_numpy(parameters.variances) < _NEAR_THE_FLOOR * floor[kept]):
        floor[kept] = lowered(floor[kept], dataset.resolutions[0, 0], dataset.sample)
    before = replace(history, seen=seen, floor=floor)
    after = _with_batch(before, problem)
    old_rule, rule = _rules(problem, parameters, before, after)
    blend = Blend(old_rule.estimates_behind(parameters), step)
    if not spec.kind.shared:
        fewest = spec.family.fewest_rows(problem.n_features)
        blend = replace(blend, least_weight=least_weight(fewest, one_row))
    stepped = Step(problem.data, replace(rule, blend=blend))(parameters)
    run = replace(Run.begin(stepped.parameters, stepped.objective[0]), failed=stepped.failed)
    return run, after


def _with_batch(history: History, problem: Problem) -> History:
    """The history of the earlier rows and the problem's together."""
    seen, weight = history.seen or 0.0, float(problem.summary.weight[0])
    # Kish's size is Σw over Σw² / Σw. That divisor is a weighted mean, and so can be updated.
    earlier, own = 1 / history.rows_per_weight, 1 / float(problem.summary.rows_per_weight[0])
    divisor = earlier + weight / (seen + weight) * (own - earlier)
    shrinkage = problem.spec.shrinkage
    if isinstance(shrinkage, str):  # the target counts as a constant number of rows
        used = min(history.shrinkage, _MOST_SHRINKAGE)
        odds = used / (1 - used) * seen / (seen + weight)
        shrinkage = odds / (1 + odds)
    return History(seen + weight, history.floor, shrinkage, 1 / divisor)


def _rules(
    problem: Problem, parameters: Parameters, before: History, after: History
) -> tuple[Rule, Rule]:
    """The M step that gave the present parameters, and the one for this batch."""
    spec, place = problem.spec, problem.parameter_place
    old_size, size = ((each.seen or 0.0) * each.rows_per_weight for each in (before, after))
    rule = Rule(family=spec.family, fixed=spec.fixed, ridge=given_ridge(problem))
    if spec.uses_floor:
        absolute = place.put(after.floor[None, None, problem.dataset.columns], place.wide)
        floor = Floor.of(absolute, problem.source.layout.dtype, spec.kind)
        n_rows = None if spec.prior else place.put([[size]], place.wide)
        rule = replace(rule, floor=floor, n_rows=n_rows)
    old = replace(rule, shrinkage=before.shrinkage if spec.shrinkage != 0 else 0.0)
    new = replace(rule, shrinkage=after.shrinkage)
    if not isinstance(spec.prior, Prior):
        return old, new
    # The earlier rows are gone, so the prior's defaults come from the mixture that stands for them.
    own = spec.family.as_estimates(parameters)
    mean, covariance = overall_moments(own.weights, own.means, own.covariances)
    moments = mean[:, None, :], spec.kind.average_columns(covariance[:, None, ...])
    prior = conjugate(spec.prior, problem, moments)
    return replace(old, prior=prior.among(old_size)), replace(new, prior=prior.among(size))
