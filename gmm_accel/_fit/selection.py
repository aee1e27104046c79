"""The information criteria, and fitting a table of models to choose among by one of them.

Each model is a *cell* of the table. Most of the effort goes to the cells that may win.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._arrays.place import Array, namespace, to_numpy
from .._data.dataset import Dataset
from .._em.state import Run
from .._model.covariance import CovarianceType
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._search.posing import pose
from .._search.problem import Problem
from .._search.spec import FitOptions, ModelSpec
from .._search.starts import count_starts
from .._search.sweep import Sweep
from . import Fit, solve

# What each charges for a parameter, by the number of rows.
_PENALTIES: dict[str, Callable[[float], float]] = {
    "bic": math.log,
    "aic": lambda _: 2,
    "icl": math.log,
    "sabic": lambda n_rows: math.log((n_rows + 2) / 24),  # Sclove (1987)
    "caic": lambda n_rows: math.log(n_rows) + 1,  # Bozdogan (1987)
}
CRITERIA = tuple(_PENALTIES)


def criterion(name: str, log_likelihood: float, n_parameters: int, n_rows: float) -> float:
    """Lower is better. For ICL, the log-likelihood is of each row in its best component alone."""
    return float(n_parameters * _PENALTIES[name](n_rows) - 2 * log_likelihood)


@dataclass(frozen=True, eq=False)
class Cell:
    fit: Fit
    is_searched: bool  # whether it has had the search that a fit of its own would
    figures: dict[str, Any]  # its row of the table


def fit_cells(
    specs: Sequence[ModelSpec],
    dataset: Dataset,
    options: FitOptions,
    name: str,
    progress: Callable[[Sequence[Any]], Iterable[Any]],
) -> list[Cell]:
    """A cell for each model; equal models share one.

    The dataset is `prepared` for the largest model, and `name` is that of the criterion.
    """
    options = replace(options, is_compared=True)
    keys = [_key(spec, dataset.n_features, options) for spec in specs]
    distinct: dict[Hashable, ModelSpec] = {}
    for key, spec in zip(keys, specs, strict=True):
        distinct.setdefault(key, spec)
    if dataset.n_features == 1:  # splits then find every optimum that seeds would
        options = replace(options, tuning=replace(options.tuning, sweep_starts=0))
    sweep = Sweep(dense=any(spec.kind.form is DENSE for spec in distinct.values()))
    cells, data = {}, Problem.of(specs[0], dataset, options).data
    for key in progress(sorted(distinct, key=lambda key: _turn(distinct[key]))):
        cells[key] = _first_fit(pose(distinct[key], dataset, options, data), sweep)
    while contender := _next_contender(cells, name):
        cells[contender] = _searched(cells[contender])
    return [cells[key] for key in keys]


def _key(spec: ModelSpec, n_features: int, options: FitOptions) -> Hashable:
    """Equal for models that are the same. With one column or one component, many types are."""
    k, kind = spec.n_components, spec.kind
    if not spec.family.has_whole_covariances:
        return k, kind, spec.n_free(n_features)
    if 1 in (k, n_features) and spec.prior is None and options.start.precisions is None:
        return k, kind.n_parameters(k, n_features)
    return k, replace(kind, name="")


def _turn(spec: ModelSpec) -> tuple[int, bool, int]:
    """By K. Within one K, scikit-learn's four types come first, since they differ the most.

    After that, the freer types come before those that constrain them.
    """
    kind = spec.kind
    is_scikit_learns = kind.linear and (kind.form is DENSE or not kind.shared)
    return spec.n_components, not is_scikit_learns, -kind.n_parameters(3, 3)


def _first_fit(problem: Problem, sweep: Sweep) -> Cell:
    """From the neighbours' fits, unless the model cannot use them or has to be searched anyway."""
    spec, options = problem.spec, problem.options
    has_own_start = options.n_init != "auto" or spec.fixed or options.start
    takes_moments = spec.family.has_whole_covariances and not spec.chooses_shrinkage
    if has_own_start or problem.is_ordered or not takes_moments:
        return _cell(solve(problem), is_searched=True)
    # A model that can afford only one start relies on split and merge.
    is_searched = count_starts(problem)[1] == 1 or not sweep.can_start(spec.n_components)
    result = solve(problem) if is_searched else Fit.of(problem, sweep.fit(problem))
    if result.run.failed[0]:
        return _cell(result, is_searched)
    total = sweep.add(problem, result.run.parameters)
    if not (is_searched or spec.prior):  # a loose rule stopped it, an update after its trace ends
        result = replace(result, objective=total / problem.summary.weight)
    return _cell(result, is_searched, float(total[0]))


def _next_contender(cells: dict[Hashable, Cell], name: str) -> Hashable | None:
    """A cell that has had no search of its own, and might win or is the best one's neighbour."""
    ranked = sorted(cells, key=lambda key: cells[key].figures[name])
    best, lowest = cells[ranked[0]].fit.problem, cells[ranked[0]].figures[name]
    tuning = best.tuning
    margin = tuning.contending_margin + tuning.contending_margin_per_row * best.summary.size[0]
    for rank, key in enumerate(ranked):
        cell, spec = cells[key], cells[key].fit.problem.spec
        is_close = rank < tuning.contenders and cell.figures[name] <= lowest + margin
        is_beside = abs(spec.n_components - best.n_components) == 1 and spec.kind is best.spec.kind
        if (is_close or is_beside) and not cell.is_searched:
            return key
    return None


def _searched(cell: Cell) -> Cell:
    """The better of the cell's run, taken to convergence, and a search of its own."""
    problem, earlier = cell.fit.problem, cell.fit.run
    problem = problem.tuned(least_work=problem.tuning.contending_work)
    result = solve(problem)
    if earlier.objective[0] > result.run.objective[0]:
        finished = problem.iterate(problem.begun(earlier), "EM")
        result = Fit.of(problem, problem.best(Run.join([result.run, finished])))
    return _cell(result, is_searched=True)


def _cell(result: Fit, is_searched: bool, total: float | None = None) -> Cell:
    """`total` is the weighted sum of log-likelihoods, if it is known."""
    problem, run = result.problem, result.run
    n_rows, scale = float(problem.summary.size[0]), float(problem.summary.rows_per_weight[0])
    common = n_rows * float(problem.dataset.common_term[0])
    soft, entropy, loss = -math.inf, math.nan, 0.0
    if not run.failed[0]:
        if total is None:
            total = float(
                problem.mean_log_likelihood(run.parameters)[0] * problem.summary.weight[0]
            )
        soft, (entropy, loss) = common + scale * total, result.uncertainty()
    hard = soft - scale * loss
    size = problem.spec.n_free(problem.n_features)
    figures = {
        "log_likelihood": soft,
        "n_parameters": size,
        **{n: criterion(n, hard if n == "icl" else soft, size, n_rows) for n in CRITERIA},
        "entropy": entropy,
        "converged": bool(run.converged[0]),
        "collapsed": bool(run.failed[0] or result.collapsed.any()),
        "smallest": float(to_numpy(run.parameters.weights).min()) * n_rows,
    }
    return Cell(result, is_searched, figures)


def stored_as(kind: CovarianceType, parameters: Parameters) -> Parameters:
    """A cell's parameters for an equal model, which may store its covariances in another shape."""
    xp, (_, k, width) = namespace(parameters.means), parameters.means.shape
    shape = (1, 1 if kind.shared else k, *[width] * kind.form.axes)
    if parameters.covariances.shape == shape:
        return parameters

    def reshaped(matrices: Array) -> Array:
        matrices = xp.reshape(matrices, (1, -1, *shape[2:]))[:, : shape[1], ...]
        return matrices if matrices.shape == shape else xp.broadcast_to(matrices, shape)

    return parameters.replace(
        covariances=reshaped(parameters.covariances), factors=reshaped(parameters.factors)
    )
