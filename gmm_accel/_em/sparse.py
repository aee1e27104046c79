"""Sparse EM (Neal and Hinton, 1998): for a while, each row is scored on a few components only.

A round begins with one exact scoring, which finds each row's candidates: its likeliest components.
EM then runs on those pairs alone. The trace counts a round as one pass, with the exact likelihood
of the parameters that it began from. Once a round gains little, exact passes finish the fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._arrays import records
from .._arrays.place import Array, cast, namespace, to_numpy, widened
from .._arrays.random import stream
from .._data.sources import ArraySource
from .._model.block import NO_CANDIDATE, Block, weights_of
from .._model.components import Top
from .._model.forms import DENSE
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .asynchronous import asynchronous
from .solvers import Solver, Squarem
from .state import Run, SmallChange, State, Stop
from .step import Shortcut, Step, Update

# A row's candidates are its best components, as far as their responsibility is not negligible. The
# first few stay even if they are far behind, since they may catch up within a round.
_FEW_CANDIDATES, _MOST_CANDIDATES = 3, 16
_NEGLIGIBLE, _FAR_BEHIND = 1e-4, 1e-30
_MOST_BYTES = 2**31  # in the table of candidates
_MOST_LOST = 0.01  # of a row's responsibility, on average, outside its candidates
_LEAST_SAVING = 2.0  # the work of an exact pass over that of a sparse one
_PROBED_ROWS = 1000
_FEWEST_PASSES, _MOST_PASSES = 6, 30  # in a round; between them, as many as cost two exact ones
_STALE = 0.15  # a round ends once a pass gains under this fraction of the round's mean gain
_EXACT_PASSES, _SHORTEST_RUN = 2, 6  # the fewest passes at the end, and in a run that has rounds

# Costs on a CPU, in multiply-adds: the overhead for a pair of a row and a component in an exact
# pass, that in a sparse one, and fetching one column there.
_PAIR, _SPARSE_PAIR, _FETCH = 30, 600, 16
_LEAST_WORK = 2**27  # in an exact pass; under this, Python's overhead dominates

# Estimated costs on a GPU, in units of which an H100 does 2³⁴ in a millisecond: the host's work in
# a pass, and storing and reading one pair's score.
_GPU_PASS, _GPU_PAIR = 2**35, 100
# A pair in a sparse pass costs so many times more, since its row is read for it alone.
_LISTED_DENSE, _LISTED_DIAGONAL = 8, 16
# An exact dense pass in float32 of up to so many columns screens pairs, at this part of its cost.
_SCREEN, _WIDEST_SCREENED = 1 / 7, 128


class SparseEM(Solver):
    """It serves one fit, and leaves the passes before and after its rounds to an exact solver."""

    def __init__(self, exact: Solver, stop: Stop) -> None:
        super().__init__(exact.step)
        self._exact, self._stop, self.memory = exact, stop, exact.memory
        self._next_probe = 0.0
        self._before: Parameters | None = None  # where the last round began, if another is due

    def update(self, state: State, passes_left: int) -> Update:
        is_due = self._before is not None or self._begins_to_pay(state, passes_left)
        update = self._round(state, passes_left) if is_due else None
        return update or self._exact.update(state, passes_left)

    def _round(self, state: State, passes_left: int) -> Shortcut | None:
        """One round, or None if it failed."""
        start, before, self._before = state.parameters, self._before, None
        candidates, objective = _candidates(self.step, start)
        if before is not None and not objective[0] >= state.objective[0]:
            # The last round lost exact likelihood, so the pairs that it left out mattered.
            return Shortcut.to(before, state.objective)
        saving = _saving(self.step, start, _mean_count(candidates))
        passes = int(np.clip(2 * saving, _FEWEST_PASSES, _MOST_PASSES)) // 3 * 3
        run = _sparse_passes(
            self.step, start, candidates, passes, lambda t: self._stop(t) | _is_stale(t, saving)
        )
        if run.failed[0]:
            return None
        if passes_left > 1 + _EXACT_PASSES and not self._is_settled(run, saving):
            self._before = start
        return Shortcut.to(run.parameters, objective).replace(restarted=run.restarted)

    def _is_settled(self, run: Run, saving: float) -> bool:
        """Whether the round gained so little for its work that no other should follow."""
        passes = run.passes[0]
        stopped_at_once = passes <= _FEWEST_PASSES + 2 and self._stop(run.trace)[0]
        cost = 1 + passes / saving  # in exact passes
        return bool(stopped_at_once or self._stop(run.trace[:, [1, passes]] / cost)[0])

    def _begins_to_pay(self, state: State, passes_left: int) -> bool:
        """Whether to begin rounds. A few rows are probed at growing intervals, until they do."""
        if state.count < self._next_probe or passes_left < _SHORTEST_RUN or self._exact.has_queue:
            return False
        pays = _pays(self.step, state.parameters)
        self._next_probe = np.inf if pays else 2 * state.count + 1
        return pays


def is_possible(step: Step, parameters: Parameters) -> bool:
    data, rule, batch = step.data, step.rule, parameters.means.shape[0]
    if not (batch == 1 and data.observation is EXACT) or rule.prior or rule.hard:
        return False
    if not isinstance(data.source, ArraySource) or data.source.layout.labelled:
        return False
    n_rows = data.source.whole.n_rows
    if _saving(step, parameters, _FEW_CANDIDATES) < _LEAST_SAVING:
        return False
    fits = 4 * _MOST_CANDIDATES * n_rows <= _MOST_BYTES and data.engine.name != "portable"
    request = replace(rule.request, sparse=True)
    return fits and data.engine.supports(step.components(parameters)[0], request)


def short_round(step: Step, start: Parameters, passes: int) -> Run | None:
    """So many sparse passes, or None if they would not pay.

    The run's trace holds lower bounds of the likelihood.
    """
    if not (is_possible(step, start) and _pays(step, start)):
        return None
    return _sparse_passes(step, start, _candidates(step, start)[0], passes, SmallChange(0))


def _sparse_passes(
    step: Step, start: Parameters, candidates: Array, passes: int, stop: Stop
) -> Run:
    source = _source(step)
    source = source.holding(source.whole.replace(candidates=candidates))
    step = Step(replace(step.data, source=source, sparse=True), step.rule)
    state, solver = State(Run.begin(start)), asynchronous(Squarem(step, start), start)
    while state.goes_on(passes):
        state.record(solver.update(state, passes - state.count), stop, solver.memory)
    return state.run()


def _pays(step: Step, parameters: Parameters) -> bool:
    """Whether a few rows' candidates hold nearly all their responsibility, and save enough work."""
    whole = _source(step).whole
    some = stream("probed rows").integers(whole.n_rows, size=_PROBED_ROWS)
    probed = step.data.source.layout.moved(whole.map(lambda f: records.pick(f, some, axis=1)))
    top, weights = _scorer(step, parameters)(probed), to_numpy(weights_of(probed))
    left_out = np.nan_to_num(1 - to_numpy(top.responsibilities).sum(axis=-1))
    saves = _saving(step, parameters, _mean_count(_kept(top))) >= _LEAST_SAVING
    return saves and (weights * left_out).sum() <= _MOST_LOST * weights.sum()


def _is_stale(trace: np.ndarray, saving: float) -> np.ndarray:
    """Whether the last cycle of a round gained far less than the round, with its exact scoring."""
    passes = trace.shape[1] - 1
    if passes < _FEWEST_PASSES:
        return np.zeros(len(trace), bool)
    mean_gain = (trace[:, -1] - trace[:, 1]) / (passes + saving)
    return (trace[:, -1] - trace[:, -4]) / 3 < _STALE * mean_gain


def _source(step: Step) -> ArraySource:
    assert isinstance(step.data.source, ArraySource)
    return step.data.source


def _scorer(step: Step, parameters: Parameters) -> Callable[[Block], Top]:
    """A function for a block's best components. Its log-densities lack `Step`'s baseline."""
    reader = step.data.reader(step.components(parameters)[0], step.rule.request)
    count = min(_MOST_CANDIDATES, max(parameters.means.shape[1] // 4, _FEW_CANDIDATES))
    return lambda block: reader.score(block, count)


def _candidates(step: Step, parameters: Parameters) -> tuple[Array, np.ndarray]:
    """Each row's candidates (1, N, C), and the exact mean log-likelihood (1,)."""
    score, parts, total = _scorer(step, parameters), [], 0.0
    for block in step.data.source.layout.blocks(_source(step).whole):
        xp, top, weights = namespace(block.rows), score(block), weights_of(block)
        total += xp.sum(xp.where(weights > 0, weights * widened(top.log_density), 0.0))
        parts.append(_kept(top))
    baseline = to_numpy(step.components(parameters)[1])
    return records.concatenate(parts, axis=1), float(total) / step.data.weight + baseline


def _kept(top: Top) -> Array:
    xp, responsibilities = namespace(top.indices), top.responsibilities
    first = xp.arange(responsibilities.shape[-1], device=responsibilities.device) < _FEW_CANDIDATES
    matters = (first & (responsibilities > _FAR_BEHIND)) | (responsibilities > _NEGLIGIBLE)
    undecided = ~(responsibilities[..., :1] > 0)
    return cast(xp.where(matters | undecided, top.indices, NO_CANDIDATE), "int32")


def _mean_count(candidates: Array) -> float:
    return int(namespace(candidates).count_nonzero(candidates >= 0)) / candidates.shape[1]


def _saving(step: Step, parameters: Parameters, n_candidates: float) -> float:
    """How many times quicker a sparse pass is than an exact one, by an estimate of their work."""
    layout, n_rows = step.data.source.layout, _source(step).whole.n_rows
    _, k, d = parameters.means.shape
    is_dense = parameters.form is DENSE
    if layout.place.is_gpu:
        pair = (d * d if is_dense else 4 * d) + _GPU_PAIR
        sparse = n_candidates * pair * (_LISTED_DENSE if is_dense else _LISTED_DIAGONAL)
        is_screened = is_dense and layout.dtype == "float32" and d <= _WIDEST_SCREENED
        exact = min(k * pair, _SCREEN * k * pair + sparse) if is_screened else k * pair
        return (_GPU_PASS + n_rows * exact) / (_GPU_PASS + n_rows * sparse)
    # An exact pass already leaves out the dense moments of pairs without responsibility.
    exact = k * ((d * (d + 3) / 2 if is_dense else 4 * d) + _PAIR)
    sparse = n_candidates * (is_dense * d * (d + 3) + _SPARSE_PAIR + _FETCH * d)
    return exact / sparse if n_rows * exact >= _LEAST_WORK else 0.0
