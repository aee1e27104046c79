"""The search for the best fit. EM only finds a local optimum, so the start matters.

Short runs from several starts come first (Biernacki et al., 2003). An easy table leads every start
to one optimum, and so gets few. A hard one gets as many as its size can afford. Unless the starts
agree, split and merge then finds the groups that the best one missed. EM finishes on all the rows.
"""

from dataclasses import replace

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place
from .._em.state import Run, SmallChange
from .._model.parameters import Parameters
from .posing import as_start, given_start
from .problem import Problem
from .spec import VariationalPrior
from .split_and_merge import split_and_merge
from .starts import Starter, batch_size, count_starts, with_given
from .surplus import without_surplus

_TIE = 1e-2  # of a column's spread within components; means closer than this may swap by chance


def search(problem: Problem) -> Run:
    """For each data set, EM to the end from the best start that is found."""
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
        run = _improved(problem, *_best_short_run(problem, given))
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


# Short runs.


def _best_short_run(problem: Problem, given: Parameters) -> tuple[Run, np.ndarray]:
    """For each data set, a run to go on with on all the rows, and whether its starts agree.

    They agree if enough of them reached that run's optimum, and they saw every row.
    """
    tuning, starter = problem.tuning, Starter(problem, given)
    fewest, most = count_starts(problem)
    if most == 1 or starter.is_single:
        return problem.begun(starter.make(range(1))), np.zeros(problem.n_sets, bool)
    is_whole, tolerance = problem.start_sample.fraction == 1, _tolerance(problem)
    stop = SmallChange(tolerance / tuning.same_optimum)
    objectives = np.full((most, problem.n_sets), -np.inf)
    starts_agree = np.zeros(problem.n_sets, bool)
    made, best = 0, None
    while made < most and (sets := np.flatnonzero(~starts_agree)).size:
        if len(sets) < starter.problem.n_sets:
            starter = Starter(problem.of_sets(sets), given)
        own = starter.problem
        count = min(max(2 * made, fewest), batch_size(own), most - made)
        starts = own.begun(starter.make(range(made, made + count)))
        data = own.data if is_whole else own.data_of(own.start_sample)
        runs = own.iterate(starts, "Short runs", tuning.short_passes, stop, data)
        reached = np.where(runs.failed, -np.inf, runs.objective)
        objectives[made : made + count, sets] = reached.reshape(count, -1)
        if best:
            runs = Run.join([best.take(sets) if problem.n_sets > 1 else best, runs])
        chosen = own.best(runs, keep=1 if is_whole else tuning.finalists)
        best = best.with_members(sets, chosen) if best and problem.n_sets > 1 else chosen
        made += count
        if made >= fewest:
            starts_agree[sets] = _agree(objectives[:made, sets], tolerance, problem)
    assert best
    if is_whole:
        return problem.resumed(best), starts_agree
    # Keep the runs within sampling error of the best. If the starts agree, drop its duplicates.
    behind, n_rows = best.objective[0] - best.objective, problem.start_sample.block.n_rows
    is_rival = behind < tuning.sampling_error / np.sqrt(n_rows)
    is_rival &= ~starts_agree[0] | (behind > tolerance)
    is_rival[0] = True
    return best_finalist(problem, best.take(np.flatnonzero(is_rival))), np.zeros(1, bool)


def _tolerance(problem: Problem) -> float:
    """The least difference in objective that tells two short runs apart."""
    sample, least = problem.start_sample, 0.0
    if problem.n_sets > 1:
        least = problem.tuning.tolerance_of_several_sets
    elif sample.fraction < 1:  # one component's parameters gain this much there by chance
        least = problem.n_parameters / problem.n_components / sample.block.n_rows
    return max(least, problem.tuning.same_optimum * problem.short_tol)


def _agree(objectives: np.ndarray, tolerance: float, problem: Problem) -> np.ndarray:
    """For which data sets (G,) enough of the starts (S, G) have reached the best objective."""
    tuning = problem.tuning
    most = tuning.most_agreeing if problem.n_sets == 1 else tuning.fewest_agreeing
    enough = min(max(tuning.agreeing_share * len(objectives), tuning.fewest_agreeing), most)
    return (objectives > objectives.max(axis=0) - tolerance).sum(axis=0) >= enough


def best_finalist(problem: Problem, finalists: Run) -> Run:
    """Compare the runs on more rows, dropping the worst at each stage, so that none overfits."""
    tuning, sample = problem.tuning, problem.dataset.sample
    stages = [(problem.data_of(sample), tuning.settling_passes, tuning.last_finalists)]
    if sample.fraction < 1:
        stages.append((problem.data, 1, 1))
    for data, passes, keep in stages:
        if len(finalists.passes) > 1:
            runs = problem.iterate(problem.begun(finalists), "Finalists", passes, data=data)
            finalists = problem.best(runs, keep)
    # What failed on a sample may yet succeed on all the rows.
    return problem.begun(Run.begin(finalists.take(np.arange(1)).parameters))


# Moves from the best run.


def _improved(problem: Problem, run: Run, starts_agree: np.ndarray | None = None) -> Run:
    """The run after split and merge, where the settings ask for that and it may still gain."""
    if _removes_surplus(problem):
        return without_surplus(problem, run)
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
