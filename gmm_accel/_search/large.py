"""A large fit, in the time of a few passes over its rows.

The search runs on the sample. One reading of all the rows then gives an importance sample, on which
the search goes on, and finds the rare groups. Stepwise EM follows, and a few exact passes end it.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.dataset import Dataset
from .._data.sample import draw
from .._data.sources import ArraySource, is_in_memory
from .._em.passes import Data, Uneven
from .._em.state import Run, SmallChange
from .._em.step import Step, Update
from .._em.stepwise import exact_passes, growing_blocks, on_a_block
from .._engines.selection import Choice
from .._model.block import Block
from .._model.parameters import Parameters
from .growth import Growth
from .importance import Sampler
from .posing import given_start
from .problem import Problem
from .resizing import SampleFailedError
from .short_runs import best_short_run
from .starts import Starter


def large_fit(problem: Problem) -> Run | None:
    """The run, or None where the ordinary search has to make it."""
    if not (_has_free_search(problem) and _is_large(problem)):
        return None
    try:
        run = Run.begin(_on_more_rows(problem, _searched(problem)))
    except SampleFailedError:
        return None
    options = problem.options
    if options.is_compared or not isinstance(options.tol, str):
        return problem.iterate(run, "EM", watch=problem.watch)
    sizes = problem.n_parameters, float(problem.summary.most_rows[0])
    step, watch = Step(problem.data, problem.rule), problem.watching("EM", problem.watch)
    return exact_passes(run, step, *sizes, options.max_iter, watch)


def _has_free_search(problem: Problem) -> bool:
    """Whether the settings leave the search to us, and no component has a place of its own."""
    options = problem.options
    is_default = options.accelerate and options.n_init == options.init_params == "auto"
    has_time = options.max_iter >= problem.tuning.large_max_iter and not options.validation
    is_free = problem.may_move and not (problem.is_ordered or problem.rule.fixed)
    is_free = is_free and not problem.family.is_conditional  # its moves are not those of `Growth`
    return is_default and has_time and is_free and problem.n_sets == 1 and problem.n_components > 1


def _is_large(problem: Problem) -> bool:
    tuning, work = problem.tuning, int(problem.summary.positive[0]) * problem.row_work
    fraction = problem.dataset.sample.fraction
    if not is_in_memory(problem.source):  # readings then count, more than the work does
        if fraction < (1 if work >= tuning.many_rows_work else tuning.stepwise_fraction):
            return True
    elif problem.source.layout.place.is_gpu and work < tuning.large_gpu_work:
        return False
    if problem.n_components >= tuning.many_components and work >= tuning.many_components_work:
        return True
    return fraction < tuning.many_rows_fraction and work >= tuning.many_rows_work


# The search on the sample.


def _searched(problem: Problem) -> Growth:
    """Growth suits rows without clear groups, but cuts across separate ones, which seeds find."""
    problem, tuning = _on_sample(problem, problem.dataset.sample.block), problem.tuning
    rivals = [_grown(problem)]
    if problem.n_components > tuning.first_components:
        rivals.append(_seeded(problem))
    growth = max(rivals, key=lambda each: each.objective)
    growth.rounds(tuning.first_shares)
    return growth


def _grown(problem: Problem) -> Growth:
    """From short runs with a few components. The smaller models see fewer rows, in proportion."""
    tuning, k, sample = problem.tuning, problem.n_components, problem.dataset.sample
    if k <= tuning.first_components:
        return _settled(problem, best_short_run(problem, given_start(problem))[0])
    fewer = max(round(k / tuning.growth**2), tuning.first_components)
    part = sample.thinned(max(sample.block.n_rows * fewer // k, tuning.start_rows))
    smaller = _on_sample(problem.with_components(fewer), part.block)
    growth = Growth(problem, _grown(smaller).parameters)
    growth.grow()
    return growth


def _seeded(problem: Problem) -> Growth:
    """From one quick start with all the components."""
    each = problem.tuning.quick_rows_per_component
    part = problem.dataset.sample.thinned(2 * each * problem.n_components)
    few = _on_sample(problem, part.block).tuned(seeding_rows_per_component=each)
    return _settled(problem, Starter(few, given_start(few), is_quick=True).make(range(1)))


def _settled(problem: Problem, start: Run) -> Growth:
    if start.failed[0]:
        raise SampleFailedError
    growth = Growth(problem, start.parameters)
    growth.settle("Starts", problem.tuning.growing_passes)
    return growth


def _on_sample(problem: Problem, rows: Block, weighting: str = "auto") -> Problem:
    """The problem of some rows in memory, which are their own sample. It keeps the rule."""
    whole, source = problem.dataset, ArraySource(rows)
    assert whole.sampling
    source.common_error = problem.source.common_error
    dataset = replace(
        Dataset.of(source, 0, whole.allows_missing, weighting),
        sampling=replace(whole.sampling, n_rows=lambda _: rows.n_rows),
        given_resolutions=whole.resolutions,
    )
    data = Data.of(dataset.source, dataset.summary, problem.data_of(whole.sample).engine)
    rule = problem.rule.on_at_most(float(dataset.summary.size[0]))
    return replace(problem, dataset=dataset, data=data, rule=rule, watch=None)


# From the sample to all the rows.


def _on_more_rows(problem: Problem, growth: Growth) -> Parameters:
    tuning, sample = problem.tuning, problem.dataset.sample
    if sample.fraction < tuning.stepwise_fraction:
        return _by_importance(problem, growth.parameters)
    if sample.fraction < 1:  # the rows are few enough to be taken whole
        rows = draw(problem.source, problem.summary, sample.n_whole, problem.dataset.seed)
        growth = Growth(_on_sample(problem, rows), growth.parameters)
        growth.settle("EM", tuning.growing_passes)
        growth.rounds(tuning.later_shares)
    return growth.parameters


def _by_importance(problem: Problem, parameters: Parameters) -> Parameters:
    """More rounds on an importance sample, and then stepwise EM."""
    tuning, sample = problem.tuning, problem.dataset.sample
    n_first, n_others = sample.block.n_rows, 2 * sample.block.n_rows
    n_rare = min(math.ceil(tuning.rare_fraction * sample.n_whole), tuning.most_rare_rows, n_first)
    sampler = Sampler.of(problem, parameters, n_rare)
    # Births are looked for among all the rare rows. Splits get more rows, since some are rare ones.
    sampled = _on_sample(problem, sampler.block(n_others), "sampling").tuned(
        worst_fraction=n_rare / (n_rare + n_others), split_rows=2 * tuning.split_rows
    )
    stepwise = partial(_stepwise, problem, sampler, sampled.data.engine)

    growth = Growth(sampled, parameters)
    growth.settle("Rare groups", tuning.growing_passes)
    growth.find_rare_groups()
    # Passes over the same rows would favour the splits that fit their noise.
    growth.on_new_rows = lambda start, passes: stepwise(
        start, [n_first] * round(tuning.steps_per_pass * passes)
    )
    growth.settle("Split and merge", tuning.merged_passes)
    growth.rounds(tuning.later_shares, with_births=False)

    # Where groups overlap heavily, plain steps are too slow. So SQUAREM runs on the sample first,
    # for no more than a pass over all the rows would cost.
    few, chance = tuning.settling_passes + 1, problem.n_parameters / (2 * n_others)
    passes = int(np.clip(sample.n_whole // n_others, few, tuning.short_passes))
    stop = SmallChange(tuning.quick_convergence * chance)
    run = sampled.iterate(Run.begin(growth.parameters), "EM", passes, stop, growth.data)
    if run.converged[0] and run.passes[0] <= few:
        return run.parameters  # EM converges so quickly here that the exact passes need no help
    parameters = growth.parameters if run.failed[0] else run.parameters
    return stepwise(parameters, growing_blocks(n_first, sampler.pool.n_rows, problem.row_work))


def _stepwise(
    problem: Problem, sampler: Sampler, engine: Choice, parameters: Parameters, sizes: Iterable[int]
) -> Parameters:
    """The parameters after a step on a new importance sample of each of these sizes."""
    update = Update.to(parameters, np.full(1, -np.inf))
    for size in sizes:
        source, weight = sampler.drawn(size)
        observation, uneven = problem.data.observation, Uneven(1 / weight)
        data = Data(source, engine, np.array([weight]), observation, uneven=uneven)
        update = on_a_block(Step(data, problem.rule.on_at_most(size)), update)
        problem.show("Stepwise EM", update.objective)
    return update.parameters
