"""Short EM runs from many starts (Biernacki et al., 2003), until enough of them agree.

An easy table leads every start to one optimum, and so gets few. A hard one gets as many as its
size can afford.
"""

from collections.abc import Callable

import numpy as np

from .._arrays.place import namespace, to_numpy
from .._em.state import Run, State
from .._model.forms import DENSE
from .._model.observations.patterns import count_patterns
from .problem import Problem
from .runner import Runner
from .starts import Starter

_BATCH_ELEMENTS = 2**18  # in the matrices of the starts that advance together
_COPIED_ELEMENTS = 2**21  # in the copies of the rows that they are seeded on


def best_short_run(
    runner: Runner, starter_for: Callable[[Runner], Starter]
) -> tuple[Run, np.ndarray]:
    """For each data set, a run to go on with on all the rows, and whether the search is settled.

    It is settled if enough starts agreed on that run's optimum, and they saw every row.
    """
    problem, starter = runner.problem, starter_for(runner)
    fewest, most = count_starts(problem, runner.max_iter)
    if most == 1 or starter.is_single:
        return runner.begun(starter.make(range(1))), np.zeros(problem.n_sets, bool)

    is_whole, resolution = problem.start_sample.fraction == 1, _resolution(runner)
    objectives = np.full((most, problem.n_sets), -np.inf)
    sets, own = np.arange(problem.n_sets), runner  # the data sets that need more starts
    made, best = 0, None
    while sets.size and made < most:
        if len(sets) < own.problem.n_sets:
            own = runner.of_sets(sets)
            starter = starter_for(own)
        count = min(max(2 * made, fewest), batch_size(own.problem), most - made)
        starts = own.begun(starter.make(range(made, made + count)))
        data = own.problem.data if is_whole else own.problem.data_of(own.problem.start_sample)
        runs = own.short_run(starts, data, resolution)
        if best:
            runs = Run.join([best.take(sets) if problem.n_sets > 1 else best, runs])
        chosen, reached = own.best(runs, keep=1 if is_whole else problem.tuning.finalists)
        best = best.with_members(sets, chosen) if best and problem.n_sets > 1 else chosen
        objectives[made : made + count, sets] = reached.reshape(-1, len(sets))[-count:]
        made += count
        if made >= fewest:
            sets = sets[~_agree(objectives[:made, sets], resolution, problem)]

    assert best
    if is_whole:
        return runner.resumed(best), ~np.isin(np.arange(problem.n_sets), sets)
    # A run may be the best on more rows if it trails by less than the sampling error. But where the
    # starts agree, those that reached the first one's optimum add nothing to it.
    behind, n_rows = best.objective[0] - best.objective, problem.start_sample.block.n_rows
    is_rival = behind < problem.tuning.sampling_error / np.sqrt(n_rows)
    is_rival &= bool(sets.size) | (behind > resolution)
    is_rival[0] = True
    return best_finalist(runner, best.take(np.flatnonzero(is_rival))), np.zeros(1, bool)


def batch_size(problem: Problem) -> int:
    """Starts that advance together."""
    matrices = problem.n_sets * problem.matrix_size
    copied = problem.n_sets * problem.start_sample.block.n_rows * problem.n_features
    return max(1, min(_BATCH_ELEMENTS // matrices, _COPIED_ELEMENTS // copied))


def count_starts(problem: Problem, max_iter: int) -> tuple[int, int]:
    """The fewest and the most starts for each data set."""
    tuning, allowed = problem.tuning, min(max_iter / problem.tuning.unhurried_passes, 1)
    each = _start_work(problem)
    if tuning.fewest_agreeing * each > allowed * tuning.most_work:
        return 1, 1
    work = min(max(problem.summary.n_rows * problem.row_work, tuning.least_work), tuning.most_work)
    fewest = min(int(allowed * tuning.free_work / (problem.n_sets * each)), tuning.most_free_starts)
    most = min(int(allowed * work / each), tuning.most_starts)
    return max(fewest, tuning.fewest_agreeing), max(most, tuning.fewest_agreeing)


def _start_work(problem: Problem) -> int:
    """About the multiply-adds in one pass of one start."""
    tuning, block, kind = problem.tuning, problem.start_sample.block, problem.family.kind
    rows = block.n_rows
    if kind.form is DENSE and not kind.shared:
        rows += tuning.update_cost * problem.n_features
    if kind.form is DENSE and problem.summary.has_missing:
        missing = to_numpy(namespace(block.rows).isnan(block.rows[0, ...]))
        rows += tuning.pattern_cost * (count_patterns(missing) - 1)
    if problem.source.layout.error_form:
        rows *= tuning.error_cost * problem.n_features
    if block.censored is not None:
        rows += tuning.censored_cost * int(
            namespace(block.rows).count_nonzero(block.censored[0, ...])
        )
    return rows * problem.row_work


def _resolution(runner: Runner) -> float:
    """The least difference in objective that tells two short runs apart."""
    problem, sample, least = runner.problem, runner.problem.start_sample, 0.0
    if problem.n_sets > 1:
        least = problem.tuning.resolution_of_several_sets
    elif sample.fraction < 1:  # one component's parameters gain this much there by chance
        least = problem.n_parameters / problem.n_components / sample.block.n_rows
    return max(least, problem.tuning.same_optimum * runner.short_tol)


def _agree(objectives: np.ndarray, resolution: float, problem: Problem) -> np.ndarray:
    """For which data sets (G,) enough of the starts (S, G) have reached the best objective."""
    tuning = problem.tuning
    most = tuning.most_agreeing if problem.n_sets == 1 else tuning.fewest_agreeing
    enough = min(max(tuning.agreeing_share * len(objectives), tuning.fewest_agreeing), most)
    return (objectives > objectives.max(axis=0) - resolution).sum(axis=0) >= enough


def best_finalist(runner: Runner, finalists: Run) -> Run:
    """Fewer and fewer runs go on with more and more rows, so that none wins by overfitting."""
    problem, tuning = runner.problem, runner.problem.tuning
    stages = [(problem.data_of(problem.sample), tuning.settling_passes, tuning.last_finalists)]
    if problem.sample.fraction < 1:
        stages.append((problem.data, 1, 1))
    for data, passes, keep in stages:
        if len(finalists.passes) > 1:
            state, passes = State(runner.begun(finalists)), min(passes, runner.max_iter)
            finalists, _ = runner.best(runner.iterate(state, data, passes, "Finalists"), keep)
    # What failed on a sample may yet succeed on all the rows.
    return runner.begun(Run.begin(finalists.take(np.arange(1)).parameters))
