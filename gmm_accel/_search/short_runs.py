"""Short runs of EM from several starts (Biernacki et al., 2003), and the choice among them.

An easy table leads every start to one optimum, and so gets few. A hard one gets as many as its size
can afford.
"""

import numpy as np

from .._em.state import Run, SmallChange
from .._model.parameters import Parameters
from .problem import Problem
from .starts import Starter, batch_size, count_starts


def best_short_run(problem: Problem, given: Parameters) -> tuple[Run, np.ndarray]:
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
