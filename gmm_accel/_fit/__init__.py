"""`fit(spec, dataset, options)`, on which the public calls that fit a model stand.

It has three stages, which callers that fit many models or resamples may also take one by one:
`prepared` sets the redundant columns aside, `pose` builds the M step, and `solve` runs the search.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays.place import HOST, detached, to_numpy
from .._arrays.validation import as_array
from .._data.dataset import Dataset
from .._data.redundant_columns import find_constants, obeyed
from .._data.sources import ArraySource
from .._em.scoring import Uncertainty, uncertainty
from .._em.state import Run
from .._engines.native import Native
from .._engines.portable import Portable
from .._engines.selection import choose_engine
from .._engines.threads import serial_blas
from .._model.block import Block
from .._model.components import Components
from .._model.density import Density
from .._model.forms import DENSE
from .._model.redundancy import Redundancy
from .._search.posing import pose, ridge_of_each_column
from .._search.problem import Problem, check_memory, with_sampling
from .._search.search import arranged, search
from .._search.shrinking import with_chosen_shrinkage
from .._search.spec import FitOptions, ModelSpec
from .watching import Watcher, progress_bar, reporting_compiles


@dataclass(frozen=True, eq=False)
class Fit:
    """The best run for each data set, and what is known about it. It gives no warning itself."""

    problem: Problem
    run: Run  # its parameters and its trace are of the kept columns
    objective: np.ndarray  # (G,) per row, of the kept columns
    interrupted: bool = False  # by the callback

    @staticmethod
    def of(problem: Problem, run: Run, interrupted: bool = False) -> "Fit":
        run = replace(run, parameters=arranged(problem, run.parameters))
        return Fit(problem, run, run.objective, interrupted)

    @property
    def density(self) -> Density:
        """Of one data set."""
        with self.problem.source.layout.place.active():
            return self.problem.density(self.run.parameters)

    @property
    def history(self) -> list[float]:
        """One data set's objective at each pass, as `score` would give it."""
        trace = self.run.trace[0, 1 : self.run.passes[0] + 1]
        return self.problem.dataset.as_reported(trace).tolist()

    @cached_property
    def collapsed(self) -> np.ndarray:
        """The components (G, K) that have too few rows to determine their covariances."""
        with self.problem.source.layout.place.active():
            return self.problem.collapsed(self.run.parameters)

    @property
    def floor(self) -> np.ndarray | None:
        """The resolutions (D,) of all the columns, if they bounded the fit."""
        dataset, own = self.problem.dataset, self.problem.rule.floor
        if not own:
            return None
        floor = dataset.as_given.resolutions[0, 0].copy()
        floor[dataset.columns] = to_numpy(own.absolute[0, 0, :])
        return floor

    @cached_property
    def components(self) -> Components:
        """As the E step sees them."""
        with self.problem.source.layout.place.active():
            return self.problem.components(self.run.parameters)

    @property
    def engine(self) -> str:
        """The one that made the passes. The portable one takes what another cannot."""
        data = self.problem.data
        request = data.observation.for_engine(self.problem.family.request())
        return data.engine.name if data.engine.supports(self.components, request) else Portable.name

    def uncertainty(self, most_rows: int | None = None) -> Uncertainty:
        """Of all the rows' responsibilities, or of a sample's."""
        problem, data = self.problem, self.problem.data
        with problem.source.layout.place.active():
            if most_rows:
                data = problem.data_of(problem.dataset.sample.thinned(most_rows))
            return uncertainty(data, self.components, problem.family.request())


def fit(spec: ModelSpec, dataset: Dataset, options: FitOptions) -> Fit:
    """Fit a model to each data set. A dataset that is `prepared` already stays as it is."""
    with computing(dataset, options):
        dataset = dataset if dataset.sampling else prepared(spec, dataset, options)
        return solve(pose(spec, dataset, options))


def solve(problem: Problem) -> Fit:
    options = problem.options
    problem = with_shrinkage(problem)
    is_watched = options.callback is not None or options.validation is not None
    watcher = Watcher(problem) if is_watched else None
    with progress_bar(options) if options.verbose else nullcontext() as observe:
        run = search(replace(problem, observe=observe, watch=watcher))
    if not watcher:
        return Fit.of(problem, run)
    result = Fit.of(problem, watcher.kept(run), watcher.interrupted)
    if options.validation is None or result.run.failed[0]:
        return result
    # EM stopped early, so the objective is computed again at the parameters that are returned.
    return replace(result, objective=np.array([problem.objective_of(result.run.parameters)]))


def with_shrinkage(problem: Problem) -> Problem:
    """The problem with its shrinkage chosen, if that was left to cross-validation."""
    return with_chosen_shrinkage([problem])[0] if problem.spec.chooses_shrinkage else problem


@contextmanager
def computing(dataset: Dataset, options: FitOptions) -> Iterator[None]:
    """The context to fit in. Where the engine has threads of its own, BLAS gets none."""
    place = dataset.source.layout.place
    is_threaded = place == HOST or (
        place.is_cpu and isinstance(choose_engine(options.engine, place).first, Native)
    )
    threads = serial_blas() if is_threaded else nullcontext()
    with place.active(), threads, reporting_compiles() if options.verbose else nullcontext():
        yield


def prepared(spec: ModelSpec, dataset: Dataset, options: FitOptions) -> Dataset:
    """One table with a sample that suits the model, and without its redundant columns."""
    dataset, redundancy = find_redundant(spec, dataset, options)
    return dataset.without(redundancy)


def find_redundant(
    spec: ModelSpec, dataset: Dataset, options: FitOptions
) -> tuple[Dataset, Redundancy | None]:
    """The dataset with a sample that suits the model, and the columns that it should set aside."""
    check_memory(spec, dataset.source.layout)  # before the search for relations, which costs D²
    dataset.check_enough_rows(spec.n_components)
    dataset, kind = with_sampling(spec, dataset, options), spec.kind
    is_limited = spec.sets_aside == "expressible"
    if spec.sets_aside == "none" or spec.fixed.holds("covariances").any():
        return dataset, None
    if is_limited and kind.isotropic:
        return dataset, None
    found = find_constants(dataset.source, dataset.sample, dataset.resolutions[:, 0, :])
    if kind.form is DENSE or not is_limited:
        found = found.beside(dataset.relations.exact) if found else dataset.relations.exact
    if found and spec.n_targets:  # a regression needs its targets, and at least one input
        is_input = np.arange(dataset.n_features) < dataset.n_features - spec.n_targets
        is_input[0] = not found.is_redundant[0, is_input].all()
        found = found.only(is_input[None, :])
    if found and not spec.uses_floor:
        ridge = ridge_of_each_column(spec, dataset.n_features)
        variances = np.maximum(ridge, found.variances * (found.is_combination | (ridge == 0)))
        found = found.replace(variances=variances * found.is_redundant)
    if found and spec.fixed.holds("means").any() and options.start.means is not None:
        found = _obeyed_by_means(found, options.start.means, spec.n_components, dataset)
    return dataset, found


def _obeyed_by_means(
    redundancy: Redundancy, given: Any, n_components: int, dataset: Dataset
) -> Redundancy | None:
    """The relations that fixed means obey. `given_start` refuses a wrong shape."""
    means = HOST.put(detached(as_array(given, "means_init")), dataset.source.layout.dtype)
    shape = dataset.n_sets, n_components, dataset.n_features
    if means.shape not in (shape, shape[1:]):
        return redundancy
    return obeyed(redundancy, ArraySource(Block(rows=np.broadcast_to(means, shape))))
