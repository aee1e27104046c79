"""The EM loop. It advances a batch of independent fits, each until it stops.

`iterate` is the definition. A small fit would spend most of its time in Python, so the native
engine has the same loop in C++, which `CompiledFits` calls. That makes the same iterates, and takes
its tuned numbers from here. It hands any step that needs a repair back to `Step`.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._data.sources import ArraySource
from .._engines.native import Native, library
from .._engines.native.exact import products_pay
from .._engines.native.library import checked, laid_out
from .._engines.threads import CALL_WORK, count_tasks, in_order, pair_work, split
from .._model import covariance
from .._model.block import weights_of
from .._model.components import FARTHEST, FITTING_CUT
from .._model.covariance import COVARIANCE_TYPES, MCLUST_TYPES, CovarianceType
from .._model.families.protocol import MEASURED_COLUMNS
from .._model.forms import DENSE
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .._model.statistics import NO_ROWS, SAFE_SHIFT
from .asynchronous import asynchronous
from .floor import ADMITTED, ROWS_FOR_A_SIZE
from .fused import FusedSquarem, FusedStep, fused
from .rule import EMPTY
from .solvers import FIRST_MAX_STEP, GROWTH, LEAST_MAX_STEP, RETREAT, Solver, Squarem
from .state import STOPPING, Aitken, Run, SmallChange, State, Stop, Watch, with_width
from .step import Step

# In the compiled loop, one thread makes all of a member's passes. That is quicker than Python's
# loop on all the threads while a pass has at most so many multiply-adds.
_MOST_WORK = 2**25
# What the compiled M step costs a component, in multiply-adds of a pass: for each D³ of a dense
# type, without and with an eigendecomposition, and for each column of a diagonal one.
_FACTORISING, _FINDING_AXES, _DIAGONAL_COLUMN = 20, 600, 2000
_FIRST_PASSES = 64  # in one call. Each later call makes as many as all before, to keep calls few.
_TRIAL = Squarem.memory  # the slot for a step's result, after those of the path

_FRACTIONS = np.array(covariance.ANGLE_FRACTIONS)
_TUNING = library.Tuning(
    **vars(STOPPING),
    least_max_step=LEAST_MAX_STEP, growth=GROWTH, retreat=RETREAT,
    empty=EMPTY, admitted=ADMITTED, rows_for_a_size=ROWS_FOR_A_SIZE,
    no_rows=NO_ROWS, measured_columns=MEASURED_COLUMNS,
    inner_rounds=covariance.INNER_ROUNDS, inner_rotations=covariance.INNER_ROTATIONS,
    n_angle_fractions=len(_FRACTIONS),
    angle_fractions=checked(_FRACTIONS, "float64", _FRACTIONS.shape),
)  # fmt: skip


def iterate(
    state: State,
    step: Step,
    stop: Stop,
    max_passes: int,
    accelerate: bool = False,
    watch: Watch | None = None,
) -> Run:
    """Go on until every member has stopped, or has made `max_passes` with its earlier ones."""
    if can_compile(state, step, stop):
        return CompiledFits(state.run(), step, stop, accelerate).iterate(state, max_passes, watch)
    solver = _choose_solver(state, step, accelerate)
    while state.goes_on(max_passes):
        if solver.should_shrink(state.live):
            solver.select(state.shrink())
        update = solver.update(state, max_passes - state.count)
        state.record(update, stop, solver.memory)
        if watch and watch(state):
            break
    return state.run()


def _choose_solver(state: State, step: Step, accelerate: bool) -> Solver:
    step, start = fused(step.select(state.active), state.parameters), state.parameters
    squarem = FusedSquarem if isinstance(step, FusedStep) else Squarem
    return asynchronous(squarem(step, start) if accelerate else Solver(step), start)


def can_compile(state: State, step: Step, stop: Stop) -> bool:
    """Whether the C++ loop has all that these fits need, and is the quicker one.

    Speed is judged by the sizes alone, so that the number of threads never changes a result.
    """
    data, kind = step.data, step.rule.family.kind
    if not (data.observation is EXACT and isinstance(data.engine.first, Native)):
        return False
    if not isinstance(data.source, ArraySource) or data.sparse:
        return False
    if not (step.rule.is_plain and _mclust_name(kind) and type(stop) in (SmallChange, Aitken)):
        return False
    batch, k, d = state.parameters.means.shape
    work = _pass_work(kind, k, d, data.source.whole.n_rows)
    if kind.shared and kind.form is DENSE and products_pay(k, d):
        work *= batch  # the C++ loop lacks the tied matrix products, so all members' work counts
    return work <= _MOST_WORK


@cache
def _mclust_name(kind: CovarianceType) -> str:
    """The letters by which C++ knows a type, whatever its own name. Empty for any other type."""
    same = (name for name in MCLUST_TYPES if replace(kind, name=name) == COVARIANCE_TYPES[name])
    return next(same, "")


def _pass_work(kind: CovarianceType, n_components: int, n_columns: int, n_rows: int) -> int:
    """The multiply-adds of one member's E step and M step."""
    is_dense, (_, shape, orientation) = kind.form is DENSE, _mclust_name(kind).encode()
    cost = _FACTORISING if shape == orientation else _FINDING_AXES
    m_step = cost * (n_columns + 4) ** 3 if is_dense else _DIAGONAL_COLUMN * n_columns
    return n_components * (n_rows * pair_work(n_columns, is_dense) + m_step)


class CompiledFits:
    """A batch of fits in the arrays that the C++ loop writes to: `Fits` in ``interface.h``."""

    def __init__(self, run: Run, step: Step, stop: Stop, accelerate: bool) -> None:
        data, kind, (batch, k, d) = step.data, step.rule.family.kind, run.parameters.means.shape
        assert isinstance(data.source, ArraySource)
        assert isinstance(data.engine.first, Native)
        block, dtype = data.source.whole, data.source.layout.dtype
        if data.unit != 1:
            block = block.replace(weights=weights_of(block) / data.unit)
        self._rows = library.checked_block(block, dtype, d)
        self._settings = _settings(step, stop, accelerate, (self._rows.n_sets, k, d))
        self._kernel, self._n_jobs = library.kernels(dtype).gmm_iterate, data.engine.first.n_jobs
        self._step, self._work = step, _pass_work(kind, k, d, block.n_rows)

        matrices = (1 if kind.shared else k, *[d] * kind.form.axes)
        self._shapes = {"weights": (k,), "means": (k, d), "covariances": matrices}
        self._shapes["factors"] = matrices
        self._size = sum(map(math.prod, self._shapes.values()))
        self._slots = np.empty((batch, _TRIAL + 1, self._size))
        self._slots[:, 0] = self._flat(run.parameters)
        self._progress = progress = np.zeros(batch, library.DTYPES["progress"])
        progress["status"] = np.where(run.failed, library.FAILED, library.CONVERGED * run.converged)
        progress["passes"], progress["path_length"] = run.passes, 1
        progress["max_step"] = FIRST_MAX_STEP
        self._trace, self._restarted, self._start = run.trace, run.restarted, run.start

    def iterate(self, state: State, max_passes: int, watch: Watch | None) -> Run:
        """As the function `iterate`. It sets the state after each call of the kernel."""
        passes_in_a_call = 1 if watch else max(1, CALL_WORK // self._work)
        while state.goes_on(max_passes):
            more = min(max(state.count, _FIRST_PASSES), passes_in_a_call)
            until = min(state.count + more, int(max_passes))
            self._trace = with_width(self._trace, until + 1)
            members = np.flatnonzero(self._progress["status"] == library.RUNNING)
            while (members := self.advance(members, until)).size:
                self._repair(members)
            state.reset(self._run())
            if watch and watch(state):
                break
        return state.run()

    def advance(self, members: np.ndarray, until: int) -> np.ndarray:
        """Iterate each of these until it has made so many passes in all, ends, or needs a repair.

        Returns those that need one.
        """
        batch = len(self._progress)
        fits = library.Fits(
            checked(self._slots, "float64", (batch, _TRIAL + 1, self._size), written=True),
            checked(self._trace, "float64", (batch, until + 1), written=True),
            checked(self._progress, "progress", (batch,), written=True),
        )

        def work(span: slice) -> None:
            first, stop = members[span.start], members[span.stop - 1] + 1
            self._kernel(self._rows, self._settings, fits, first, stop, until)

        total = len(members) * (until - int(self._progress["passes"][members[0]])) * self._work
        n_tasks = min(len(members), max(count_tasks(total), -(-total // CALL_WORK)))
        list(in_order(work, split(len(members), n_tasks), self._n_jobs))
        return np.flatnonzero(self._progress["status"] == library.NEEDS_REPAIR)

    def _repair(self, members: np.ndarray) -> None:
        """Take these members' steps in Python, and leave the results for the next `advance`."""
        update = self._step.select(members)(self._unflat(self._slots[members, _TRIAL]))
        self._slots[members, _TRIAL] = self._flat(update.parameters)
        progress = self._progress
        progress["status"][members] = library.REPAIRED
        progress["objective"][members] = update.objective
        progress["failed"][members] = update.failed
        progress["restarted"][members] = update.restarted.any(axis=1)
        # An extrapolation that restarts a component is not accepted.
        is_plain = progress["path_length"][members, None] < Squarem.memory
        self._restarted = self._restarted.copy()
        self._restarted[members] |= update.restarted & is_plain

    def _run(self) -> Run:
        status, passes = self._progress["status"], self._progress["passes"].copy()
        latest = self._slots[np.arange(len(passes)), self._progress["path_length"] - 1]
        ended = status == library.CONVERGED, status == library.FAILED
        return Run(self._unflat(latest), self._trace, passes, *ended, self._restarted, self._start)

    def _flat(self, parameters: Parameters) -> np.ndarray:
        batch = len(parameters.means)
        parts = [getattr(parameters, name).reshape(batch, -1) for name in self._shapes]
        return np.concatenate(parts, axis=1)

    def _unflat(self, flat: np.ndarray) -> Parameters:
        parts: dict[str, Any] = {}
        start = 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            parts[name], start = flat[:, start:stop].reshape(-1, *shape), stop
        return Parameters(**parts)


def _settings(step: Step, stop: Stop, accelerate: bool, sizes: tuple[int, ...]) -> library.Settings:
    """`sizes` are the numbers of data sets, components and columns."""
    data, rule, dtype, (n_sets, k, d) = step.data, step.rule, step.data.source.layout.dtype, sizes

    def for_each_set(values: np.ndarray, *shape: int) -> library.Array:
        return checked(laid_out(values, "float64"), "float64", (n_sets, *shape), shared=0)

    volume, shape, orientation = _mclust_name(rule.family.kind).encode()
    settings = library.Settings(
        volume=volume, shape=shape, orientation=orientation, n_components=k, n_columns=d,
        accelerate=bool(accelerate), aitken=isinstance(stop, Aitken), **vars(stop),
        cut=FITTING_CUT[dtype], farthest=FARTHEST[dtype], safe_shift=SAFE_SHIFT[dtype],
        ridge=rule.ridge, weight=for_each_set(data.weight / data.unit), tuning=_TUNING,
    )  # fmt: skip
    if rule.floor:
        settings.floor = for_each_set(rule.floor.absolute, 1, d)
        settings.relative_floor, settings.enough_rows = rule.floor.relative, rule.enough_rows
    if rule.n_rows is not None:
        settings.n_rows = for_each_set(rule.n_rows[:, 0])
    if data.uneven and step.counts_own_rows:
        settings.inflation = data.uneven.inflation
    return settings
