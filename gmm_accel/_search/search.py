"""The search for the best fit. EM only finds a local optimum, so the start matters.

Short runs from several starts come first. Unless they agree, split and merge then finds the groups
that the best one missed. EM finishes on all the rows. A large fit has a search of its own.
"""

from dataclasses import replace

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place
from .._em.state import Run
from .._model.parameters import Parameters
from .large import large_fit
from .posing import as_start, given_start
from .problem import Problem
from .regression_moves import regression_moves
from .short_runs import best_short_run
from .spec import VariationalPrior
from .split_and_merge import split_and_merge
from .starts import Starter, batch_size, with_given
from .surplus import without_surplus

_TIE = 1e-2  # of a column's spread within components; means closer than this may swap by chance


def search(problem: Problem) -> Run:
    """For each data set, EM to the end from the best start that is found."""
    if large := large_fit(problem):
        return large
    run = problem.iterate(best_start(problem), "EM", watch=problem.watch)
    if not problem.options.previous or problem.options.max_iter != 1:
        return run
    # A warm start of one pass has no second objective to compare with. If its first matches the
    # earlier fit's, a further pass tests convergence: the rows or the settings may have changed.
    first = run.trace[:, 1:]
    before = problem.dataset.as_objective(problem.options.previous_objective)
    if not problem.stop(np.column_stack([[before], first]))[0]:
        return run
    trace = np.column_stack([first, [problem.objective_of(run.parameters)]])
    return replace(run, converged=problem.stop(trace))


def best_start(problem: Problem) -> Run:
    """For each data set, a run to go on with. Starts keep whatever parts are given."""
    options, family = problem.options, problem.rule.family
    if options.previous:
        return Run.begin(family.resumed(as_start(options.previous, problem)))
    given = given_start(problem)
    is_whole = all(part is not None for part in (given.weights, given.means, given.factors))
    if is_whole and not family.extra_shapes(1, 1):
        start = records.repeated(given, problem.n_sets) if problem.n_sets > 1 else given
        return Run.begin(start if family.kind.linear else with_given(start, given, problem.rule))
    if isinstance(options.n_init, str):
        run = _improved(problem, *best_short_run(problem, given))
    elif options.n_init == 1:
        run = _improved(problem, problem.begun(Starter(problem, given).make(range(1))))
    else:
        run = _best_long_run(Starter(problem, given), options.n_init)
    return Run.begin(run.start, failed=run.failed) if run.start else run


def arranged(problem: Problem, parameters: Parameters) -> Parameters:
    """The components sorted by their means, then by their total variances.

    So their order does not depend on the start. Settings or labels that fix an order keep it.
    """
    if problem.is_ordered or not problem.may_move:
        return parameters
    means, variances = HOST.put(parameters.means), HOST.put(parameters.variances)
    middle = np.sort(variances, axis=1)[:, (variances.shape[1] - 1) // 2, None]
    keys = np.rint(means / (_TIE * np.sqrt(middle)))
    sizes = variances.sum(axis=-1) + np.zeros(means.shape[:2])
    order = np.lexsort([sizes, *keys.transpose(2, 0, 1)[::-1]], axis=-1)
    return parameters.of_components(Place.of(parameters.means).put(order))


def _best_long_run(starter: Starter, n_starts: int) -> Run:
    """The best of so many starts, each run to the end."""
    problem = starter.problem
    size = 1 if _splits_and_merges(problem) or _removes_surplus(problem) else batch_size(problem)
    best: list[Run] = []
    for made in range(0, n_starts, size):
        run = _improved(problem, problem.begun(starter.make(range(made, n_starts)[:size])))
        best = [problem.best(Run.join([*best, problem.iterate(run, "Starts")]))]
    return best[0]


# Moves from the best run.


def _improved(problem: Problem, run: Run, starts_agree: np.ndarray | None = None) -> Run:
    """The run after split and merge, where the settings ask for that and it may still gain."""
    if _removes_surplus(problem):
        return without_surplus(problem, run)
    if problem.family.is_conditional:  # its starts are so alike that their agreement says little
        return regression_moves(problem, run) if _splits_and_merges(problem) else run
    sets = np.flatnonzero(~run.failed if starts_agree is None else ~run.failed & ~starts_agree)
    if not (sets.size and _splits_and_merges(problem)):
        return run
    if problem.n_sets == 1:
        return split_and_merge(problem, run)
    each = [split_and_merge(problem.of_sets(one), run.take(one)) for one in sets[:, None]]
    return run.with_members(sets, problem.begun(Run.join(each)))


def _splits_and_merges(problem: Problem) -> bool:
    options, tuning = problem.options, problem.tuning
    is_large = problem.n_sets == 1 and problem.summary.positive[0] >= tuning.fewest_rows_to_split
    is_wanted = options.n_init == "auto" or (options.init_params == "auto" and is_large)
    is_possible = problem.n_components > 1 and options.max_iter > tuning.settling_passes
    return is_wanted and is_possible and problem.may_move and not problem.rule.fixed


def _removes_surplus(problem: Problem) -> bool:
    """In a variational fit, unless a numeric `tol` asks for scikit-learn's plain iteration."""
    options, is_variational = problem.options, isinstance(problem.spec.prior, VariationalPrior)
    is_possible = options.max_iter > problem.tuning.settling_passes
    return is_variational and isinstance(options.tol, str) and is_possible
