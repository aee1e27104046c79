"""Fitting the cells of `select_model`'s table, with most of the effort on those that may win."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._arrays.place import Array, namespace, to_numpy
from .._data.sources import Source
from .._em.scoring import relative_entropy
from .._em.state import Run
from .._model.covariance import LOW_RANK
from .._model.families import Family
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._search.problem import Problem
from .._search.search import Search, in_order
from .._search.short_runs import count_starts
from .._search.sweep import Sweep
from .criteria import CRITERIA, criterion
from .likelihood import LikelihoodEstimator


@dataclass(frozen=True)
class Cell:
    model: LikelihoodEstimator  # not yet fitted
    search: Search
    run: Run
    is_searched: bool  # whether it has had the search that a fit of its own would
    row: dict[str, Any]  # of the table

    def fitted(self, source: Source) -> LikelihoodEstimator:
        """Its model, with the figures of its row."""
        model, row = self.model, self.row
        described = model._described(self.search, self.run, row["entropy"])
        if model.prior is None and not self.is_searched:  # a loose rule stopped it, an update later
            mean = row["log_likelihood"] / float(self.search.problem.summary.size[0])
            described["lower_bound_"] = mean * described["_counted_share"]
        return model._adopt(described, source)


def fit_cells(
    models: Sequence[LikelihoodEstimator], shared: Problem, name: str,
    progress: Callable[[Sequence[Any]], Iterable[Any]],
) -> list[Cell]:  # fmt: skip
    """A cell for each model. `shared` is the largest one's problem, and `name` the criterion."""
    keys = [_key(model, shared.n_features) for model in models]
    distinct: dict[Hashable, LikelihoodEstimator] = {}
    for key, model in zip(keys, models, strict=True):
        distinct.setdefault(key, model)
    sweep = Sweep(dense=any(model._kind.form is DENSE for model in distinct.values()))
    cells = {}
    for key in progress(sorted(distinct, key=lambda key: _turn(distinct[key]))):
        model = distinct[key]
        cells[key] = _first_fit(model, shared.of_model(model._family(), model.n_components), sweep)
    while contender := _next_contender(cells, name, shared):
        cells[contender] = _searched(cells[contender])
    return [_as_cell_of(model, cells[key]) for key, model in zip(keys, models, strict=True)]


def _as_cell_of(model: LikelihoodEstimator, cell: Cell) -> Cell:
    """The cell of an equal model, which may store its covariances in another shape."""
    if model is cell.model:
        return cell
    problem = cell.search.problem.of_model(model._family(), model.n_components)
    return replace(
        cell,
        model=model,
        search=replace(cell.search, problem=problem),
        run=replace(cell.run, parameters=_stored_as(problem.family, cell.run.parameters)),
        row=cell.row | {"covariance_type": model.covariance_type},
    )


def _stored_as(family: Family, parameters: Parameters) -> Parameters:
    """With one column, or one component, only the shapes differ between equal types."""
    n_members, k, width = parameters.means.shape
    xp, count = namespace(parameters.means), 1 if family.kind.shared else k

    def reshaped(matrices: Array) -> Array:
        matrices = xp.reshape(matrices, (n_members, -1, *[width] * family.form.axes))
        return xp.broadcast_to(matrices[:, :count, ...], (n_members, count, *matrices.shape[2:]))

    return parameters.replace(
        covariances=reshaped(parameters.covariances), factors=reshaped(parameters.factors)
    )


def _key(model: LikelihoodEstimator, n_features: int) -> Hashable:
    """Equal for models that are the same. With one column or one component, many types are."""
    k, kind = int(model.n_components), model._kind
    if kind is LOW_RANK:
        return k, kind, vars(model)["rank"]
    if 1 in (k, n_features) and model.prior is None and model.precisions_init is None:
        return k, kind.n_parameters(k, n_features)
    return k, replace(kind, name="")


def _turn(model: LikelihoodEstimator) -> tuple[int, bool, int]:
    """By K. Within one K, scikit-learn's four types come first, since they differ the most.

    After that, the freer types come before those that constrain them.
    """
    kind = model._kind
    is_scikit_learns = kind.linear and (kind.form is DENSE or not kind.shared)
    return model.n_components, not is_scikit_learns, -kind.n_parameters(3, 3)


def _first_fit(model: LikelihoodEstimator, problem: Problem, sweep: Sweep) -> Cell:
    """From the neighbours' fits, unless the model cannot use them or has to be searched anyway."""
    given = model.weights_init, model.means_init, model.precisions_init
    has_own_start = (
        model.n_init != "auto" or model._fixed or any(part is not None for part in given)
    )
    if has_own_start or problem.is_ordered or model._kind is LOW_RANK or model.shrinkage == "auto":
        return _cell(model, *model._search(problem), is_searched=True)
    # A model that can afford only one start relies on split and merge.
    is_expensive = count_starts(problem, model.max_iter)[1] == 1
    is_searched = is_expensive or not sweep.can_start(problem.n_components)
    if is_searched:
        search, run = model._search(problem)
    else:
        with model._searching(problem, model._rule(problem)) as search:
            run = sweep.fit(search, model.init_params)
        run = replace(run, parameters=in_order(run.parameters))
    total = None if run.failed[0] else float(sweep.add(search, run.parameters)[0])
    return _cell(model, search, run, is_searched, total)


def _next_contender(cells: dict[Hashable, Cell], name: str, problem: Problem) -> Hashable | None:
    """A cell that has had no search of its own, and might win or is the best one's neighbour."""
    tuning, ranked = problem.tuning, sorted(cells, key=lambda key: cells[key].row[name])
    best = cells[ranked[0]]
    margin = tuning.contending_margin + tuning.contending_margin_per_row * problem.summary.size[0]
    for rank, key in enumerate(ranked):
        cell = cells[key]
        is_close = rank < tuning.contenders and cell.row[name] <= best.row[name] + margin
        is_beside = abs(cell.model.n_components - best.model.n_components) == 1
        is_beside &= cell.model.covariance_type == best.model.covariance_type
        if (is_close or is_beside) and not cell.is_searched:
            return key
    return None


def _searched(cell: Cell) -> Cell:
    """The better of the cell's run, taken to convergence, and a search of its own."""
    problem = cell.search.problem
    problem.tuning = replace(problem.tuning, least_work=problem.tuning.contending_work)
    search, run = cell.model._search(problem)
    if cell.run.objective[0] > run.objective[0]:
        finished = search.run(lambda: search.begun(cell.run))
        run, _ = search.best(Run.join([run, finished]))
        run = replace(run, parameters=search.arranged(run.parameters))
    return _cell(cell.model, search, run, is_searched=True)


def _cell(
    model: LikelihoodEstimator, search: Search, run: Run, is_searched: bool,
    total: float | None = None,
) -> Cell:  # fmt: skip
    """`total` is the weighted sum of log-likelihoods, if known. A failed fit has none."""
    problem, parameters = search.problem, run.parameters
    total = _log_likelihood(search, run, hard=False) if total is None else total
    n_rows, scale = float(problem.summary.size[0]), float(problem.summary.rows_per_weight[0])
    common = n_rows * float(problem.common_term[0])
    hard = scale * _log_likelihood(search, run, hard=True) + common
    total = scale * total + common
    size = model._free_parameters(problem.family, model.n_components, problem.n_features)
    entropy = partial(relative_entropy, problem.data, problem.family, parameters)
    row = {
        "n_components": int(model.n_components),
        "covariance_type": model.covariance_type,
        **({"rank": int(vars(model)["rank"])} if model._kind is LOW_RANK else {}),
        "log_likelihood": total,
        "n_parameters": size,
        **{n: criterion(n, hard if n == "icl" else total, size, n_rows) for n in CRITERIA},
        "entropy": math.nan if run.failed[0] else entropy(),
        "converged": bool(run.converged[0]),
        "collapsed": bool(run.failed[0] or search.collapsed(parameters).any()),
        "smallest": float(to_numpy(parameters.weights).min()) * n_rows,
    }
    return Cell(model, search, run, is_searched, row)


def _log_likelihood(search: Search, run: Run, hard: bool) -> float:
    if run.failed[0]:
        return -math.inf
    data, family = search.problem.data, search.problem.family
    components = family.components(run.parameters).rounded(data.source.layout.dtype)
    _, total = data.estimates(components, replace(family.request(), hard=hard))
    return data.unit * float(to_numpy(total)[0])
