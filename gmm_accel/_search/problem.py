"""`Problem`: a model, its rows and the options of its fit. It runs EM, and ranks the runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from .._arrays import records
from .._arrays.backends import total_memory
from .._arrays.place import HOST, Array, Place, to_numpy
from .._arrays.random import generator
from .._data.dataset import Dataset, Sampling
from .._data.sample import Sample
from .._data.sources import Layout, is_in_memory
from .._em.floor import Floor, RegressionFloor
from .._em.loop import iterate
from .._em.passes import Data, observation_of
from .._em.rule import Rule
from .._em.state import Run, State, Stop, Watch, negligible_gain, stopping_rule
from .._em.step import Step
from .._engines.selection import choose_engine
from .._model.block import weights_of
from .._model.components import Components
from .._model.density import Density
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .spec import FitOptions, ModelSpec, VariationalPrior

# Up to this many numbers in the covariances, NumPy updates them in no more time than it takes to
# launch the same 200 or so operations on a GPU: about 5 ms.
_SMALL_UPDATE = 2**15
_BYTES_TO_UPDATE = 6 * 8  # for each number: an update holds about six such arrays in float64
_USUAL_SAMPLE, _LARGEST_SAMPLE = 2**22, 2**25  # numbers
_PAIR_WORK = 32  # multiply-adds that a row and a component cost beside their distance and moments

# It is told the stage of the search, and the objectives (B,) after a pass.
Observer: TypeAlias = Callable[[str, np.ndarray | None], None]


@dataclass(eq=False)
class Problem:
    spec: ModelSpec
    dataset: Dataset
    options: FitOptions
    data: Data  # the rows, joined to an engine
    parameter_place: Place  # where the parameters live, in float64, and the M step runs
    rule: Rule  # the M step
    observe: Observer | None = None  # sees every pass
    watch: Watch | None = None  # sees the winner's passes on all the rows, and may end them

    def __post_init__(self) -> None:
        self.family, self.n_components = self.spec.family, self.spec.n_components
        self.source, self.summary = self.dataset.source, self.dataset.summary
        self.n_sets, self.n_features = self.dataset.n_sets, self.dataset.n_features
        self.tuning = self.options.tuning

    @staticmethod
    def of(
        spec: ModelSpec, dataset: Dataset, options: FitOptions, data: Data | None = None
    ) -> "Problem":
        """With the family's plain M step as its rule. `pose` gives it the model's own."""
        check_memory(spec, dataset.source.layout)
        if not data:
            source = dataset.source
            n_jobs = source.n_jobs or options.n_jobs
            engine = choose_engine(options.engine, source.layout.place, n_jobs)
            data = Data.of(source, dataset.summary, engine)
        return Problem(
            spec,
            with_sampling(spec, dataset, options),
            options,
            data,
            parameter_place=_parameter_place(spec, dataset),
            rule=Rule(family=spec.family),
        )

    def on(self, dataset: Dataset, **changes: Any) -> "Problem":
        """The problem of other rows, with the same rule unless that is among the changes."""
        data = Data.of(dataset.source, dataset.summary, self.data.engine)
        return replace(self, dataset=dataset, data=data, **changes)

    def with_components(self, count: int) -> "Problem":
        return replace(self, spec=replace(self.spec, n_components=count))

    def tuned(self, **changes: Any) -> "Problem":
        return replace(self, options=replace(self.options, tuning=replace(self.tuning, **changes)))

    def of_sets(self, sets: np.ndarray) -> "Problem":
        """The problem of some of the data sets."""
        return self.on(self.dataset.select(sets), rule=self.rule.select(sets))

    # Sizes.

    @cached_property
    def matrix_size(self) -> int:
        """Numbers in the statistics of one member."""
        return self.family.matrix_size(self.n_components, self.n_features)

    @cached_property
    def n_parameters(self) -> int:
        return self.family.n_parameters(self.n_components, self.n_features)

    @property
    def row_work(self) -> int:
        """About the multiply-adds that one row costs one member in a pass."""
        return self.matrix_size + self.n_components * (_PAIR_WORK + 3 * self.n_features)

    @property
    def n_rows(self) -> Array:
        """The sample size (G, 1), where the parameters are."""
        return self.parameter_place.put(self.summary.size[:, None], self.parameter_place.wide)

    @property
    def floor(self) -> Floor:
        absolute = self.parameter_place.put(self.dataset.resolutions)
        floor = Floor.of(absolute, self.source.layout.dtype, self.family.kind)
        if self.spec.n_targets and self.family.form is DENSE:
            return RegressionFloor(floor.absolute, floor.relative, self.spec.n_targets)
        return floor

    # The components.

    @property
    def is_ordered(self) -> bool:
        """Whether labels or settings tell the components apart."""
        return self.summary.n_labels > 0 or self.family.is_ordered

    @property
    def may_move(self) -> bool:
        """Whether no start, prior or setting gives the components their places."""
        has_start = self.options.start or self.options.previous
        is_variational = isinstance(self.spec.prior, VariationalPrior)
        return not (has_start or is_variational or self.family.is_ordered or self.spec.fixed.partly)

    @cached_property
    def unclaimed(self) -> np.ndarray:
        """The components (K,) that can have no row, since every row is labelled as another."""
        if not self.summary.is_all_labelled:
            return np.zeros(self.n_components, bool)
        block = self.dataset.sample.block
        labels = HOST.put(block.labels)[HOST.put(weights_of(block)) > 0]
        return ~np.isin(range(self.n_components), labels)

    def collapsed(self, parameters: Parameters, data: Data | None = None) -> np.ndarray:
        """Components (B, K) with one row, or too few for a covariance that no setting supplies.

        The parameters are fits of the problem's own `data`, unless other data are given.
        """
        data, rule, weights = data or self.data, self.rule, to_numpy(parameters.weights)
        sets = np.arange(len(weights)) % self.n_sets
        counts = weights * self.summary.size[sets, None]
        determining = max(self.family.fewest_rows(self.n_features), 2)
        if data.may_have_under(determining, parameters.weights):
            components = self.components(parameters)
            estimates, _ = data.estimates(components, rule.request)
            counts = to_numpy(estimates.counts(data.sizes(components, rule.request, estimates)))
        is_shrunk = np.ravel(to_numpy(rule.shrinkage)) > 0
        is_supplied = is_shrunk[sets % len(is_shrunk), None] | bool(rule.prior)
        fewest = np.where(is_supplied | rule.fixed.holds("covariances"), 2, determining)
        return (counts < fewest - 0.5) & ~self.unclaimed

    def components(self, parameters: Parameters) -> Components:
        """As the E step sees them, in the rows' dtype."""
        return self.rule.components(parameters).rounded(self.source.layout.dtype)

    def density(self, parameters: Parameters, batch_shape: tuple[int, ...] = ()) -> Density:
        """Of all the columns, in the array type and the dtype of the rows."""
        layout = self.source.layout
        stored = records.transfer(
            self.dataset.embedded(self.family, parameters), layout.origin, layout.dtype
        )
        return Density(self.family.kind, stored, batch_shape, redundancy=self.dataset.redundancy)

    # The rows that the search reads.

    @cached_property
    def start_sample(self) -> Sample:
        """A part of the sample. Several data sets keep all their rows, and so need no finalists."""
        if self.n_sets > 1:
            return self.dataset.sample
        tuning = self.tuning
        each = max(
            tuning.start_rows_per_component,
            tuning.start_rows_per_parameter * self.n_parameters // self.n_components,
        )
        return self.dataset.sample.thinned(max(tuning.start_rows, each * self.n_components))

    def data_of(self, sample: Sample) -> Data:
        """A sample, joined to an engine. It is in memory, so it has all the threads."""
        engine, options = self.data.engine, self.options
        if self.source.n_jobs:
            engine = choose_engine(options.engine, self.source.layout.place, options.n_jobs)
        observation = observation_of(sample.source, sample.marginalize)
        n_rows = sample.block.n_rows if sample.fraction < 1 else math.inf
        return Data(sample.source, engine, sample.weight, observation, sampled_rows=n_rows)

    # Running EM.

    def iterate(
        self,
        run: Run,
        stage: str,
        passes: float = math.inf,
        stop: Stop | None = None,
        data: Data | None = None,
        watch: Watch | None = None,
    ) -> Run:
        """EM up to so many passes in all, and at most `max_iter`.

        By default it reads all the rows, and stops by the user's rule.
        """
        data, options, state = data or self.data, self.options, State(run)
        del run  # a large model's start takes much memory, which the loop can now free
        step = Step(data, self.rule.on_at_most(data.sampled_rows))
        most = int(min(passes, options.max_iter))
        each_pass = self.watching(stage, watch) if self.observe or watch else None
        return iterate(state, step, stop or self.stop, most, options.accelerate, each_pass)

    def watching(self, stage: str, watch: Watch | None = None) -> Watch:
        """A watch that also shows each pass to any observer."""

        def both(state: State) -> bool | None:
            self.show(stage, state.objective)
            return watch and watch(state)

        return both

    def show(self, stage: str, objectives: np.ndarray | None = None) -> None:
        """Tell any observer of a pass, which may have no objective."""
        if self.observe:
            self.observe(stage, objectives)

    def begun(self, run: Run) -> Run:
        """A run with no passes behind it, from where this one ended.

        Its start is kept if `watch` is to be shown the winner from there.
        """
        start = run.parameters if self.watch else None
        return replace(Run.begin(run.parameters, failed=run.failed), start=start)

    def resumed(self, run: Run) -> Run:
        """A run on all the rows that a looser rule has stopped, to go on under the user's."""
        if len(run.passes) > 1:  # the loop needs members that have all made as many passes
            return self.begun(run)
        trace = run.trace[:, : run.passes[0] + 1]
        return replace(run, converged=self.stop(trace)) if run.converged[0] else run

    def objective_of(self, parameters: Parameters) -> float:
        """Of one member, on all the rows. It costs a pass."""
        return float(Step(self.data, self.rule)(parameters).objective[0])

    def mean_log_likelihood(self, parameters: Parameters) -> np.ndarray:
        """Of each member (B,), on all the rows and without any prior. It costs a pass."""
        return to_numpy(Step(self.data, self.rule).e_step(parameters).mean_log_likelihood)

    def best(self, run: Run, keep: int = 1) -> Run:
        """The best `keep` members for each data set."""
        loss = np.where(run.failed, np.inf, -run.objective).reshape(-1, self.n_sets)
        order = np.lexsort([loss, run.failed.reshape(-1, self.n_sets)], axis=0)
        if keep > 1:  # a run just behind another has the same optimum, and would waste a place
            behind = np.diff(np.take_along_axis(loss, order, axis=0), axis=0, prepend=-np.inf)
            order = order[~(abs(behind) < self.tuning.same_optimum * self.short_tol).all(axis=1)]
        return run.take((order[:keep] * self.n_sets + np.arange(self.n_sets)).ravel())

    # Stopping.

    @cached_property
    def stop(self) -> Stop:
        dtype = self.source.layout.dtype
        return stopping_rule(self.options.tol, dtype, self.n_features, self._slow_gain)

    @property
    def negligible(self) -> float:
        """The gain per row that is not worth a pass."""
        tol = self.options.tol
        return self._slow_gain if isinstance(tol, str) else max(tol, self._slow_gain)

    @property
    def short_tol(self) -> float:
        return max(self.tuning.short_tol, self.negligible)

    @cached_property
    def _slow_gain(self) -> float:
        return negligible_gain(self.n_parameters, float(self.summary.most_rows.max()))


def _parameter_place(spec: ModelSpec, dataset: Dataset) -> Place:
    """Where the rows are, if that is a GPU and the model is large. Otherwise it is the host."""
    place = dataset.source.layout.place
    if place.is_cpu or place.wide != "float64" or dataset.source.remote:
        return HOST
    numbers = dataset.n_sets * spec.family.matrix_size(spec.n_components, dataset.n_features)
    return place if numbers > _SMALL_UPDATE or not place.is_gpu else HOST


def with_sampling(spec: ModelSpec, dataset: Dataset, options: FitOptions) -> Dataset:
    """The dataset with a sample that suits the model, unless it has one already."""
    if dataset.sampling:
        return dataset
    tuning, k = options.tuning, spec.n_components
    fraction = tuning.sample_fraction if is_in_memory(dataset.source) else tuning.streamed_fraction
    of_the_rows = min(int(fraction * dataset.summary.n_rows), tuning.most_sample_rows)

    def n_rows(width: int) -> int:
        for_spreads = tuning.sample_margin * k * spec.family.fewest_rows(width)
        for_spreads = min(for_spreads, _USUAL_SAMPLE // width)
        wanted = max(tuning.sample_rows, tuning.sample_rows_per_component * k, for_spreads)
        wanted = max(wanted, min(of_the_rows, _USUAL_SAMPLE // 8 // width))
        return max(min(wanted, _LARGEST_SAMPLE // width), 16 * k)

    @cache
    def seed() -> int:
        return int(dataset.source.agree(generator(options.random_state).integers(2**63)))

    return replace(dataset, sampling=Sampling(n_rows, seed, spec.family.form is DENSE))


def check_memory(spec: ModelSpec, layout: Layout) -> None:
    needed = _BYTES_TO_UPDATE * spec.family.matrix_size(spec.n_components, layout.n_features)
    if needed > 2**30 and needed > (total := total_memory(layout.place)):
        raise MemoryError(
            f"{spec.n_components} {spec.kind.name!r} components of {layout.n_features} columns "
            f"need about {needed / 2**30:,.0f} GiB of memory, and there are {total / 2**30:,.0f}. "
            "Use covariance_type='diag' or 'low_rank', or fewer components or columns."
        )
