"""Queue three EM steps on a GPU and read their diagnostics once, since each reading waits.

The precision of any matrix products is decided before the three, from the passes so far. If the
diagnostics show that a step needed something else, it and those after it are dropped, and the
ordinary solver takes over for a while. So the iterates are always those of the ordinary solver.

`Replay` can run the three as a CUDA graph, which costs one launch in place of hundreds.
"""

import math
import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, namespace, to_numpy
from .._arrays.records import Record
from .._data.sources import ArraySource
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .._model.statistics import Precision
from .solvers import Solver, Squarem, extrapolated_step
from .state import State
from .step import Attempt, Shortcut, Step, Update

_PASSES = Squarem.memory  # one cycle of SQUAREM
_MOST_NUMBERS = 2**21  # a larger model keeps the GPU busy anyway, and its iterates take memory
_ACCURACY: dict[Precision | None, int] = {None: 0, "float32": 0, "float64": 1, "centred": 2}

SWITCH = "GMM_ACCEL_CUDA_GRAPHS"
_WARM_CALLS = 2  # they compile the kernels and size the scratch, and a short fit never captures
_capturing = threading.Lock()  # all threads capture on one stream
_failed = False


class Cycle(Record):
    iterates: tuple[Parameters, ...]
    diagnostics: Array  # (passes, 4, B): those of an `Attempt`, then the means' separation
    max_step: Array  # (B,), or None without SQUAREM


def cycle(
    step: Step, precision: Precision | None, parameters: Parameters, max_step: Array = None
) -> Cycle:
    """Three steps that read no value on the host. With a `max_step`, the third is SQUAREM's."""
    xp, path = namespace(parameters.means), [parameters]
    attempts: list[Attempt] = []
    separations: list[Array] = []

    def attempt(start: Parameters) -> Attempt:
        expectation = step.e_step(start, precision)
        products = expectation.components.products(step.rule.request)
        separation = products.separation(expectation.components) if products else 0.0
        separations.append(xp.zeros_like(expectation.mean_log_likelihood) + separation)
        return step.m_step(expectation)

    for _ in range(_PASSES):
        if max_step is not None and len(path) == Squarem.memory:
            result, max_step = extrapolated_step(attempt, step.rule, path, attempts[-1], max_step)
        else:
            result = attempt(path[-1])
        attempts.append(result)
        path.append(result.parameters)
    of_attempts = xp.stack([result.diagnostics() for result in attempts])
    diagnostics = xp.concat([of_attempts, xp.stack(separations)[:, None, :]], axis=1)
    return Cycle(iterates=tuple(path[1:]), diagnostics=diagnostics, max_step=max_step)


def asynchronous(solver: Solver, parameters: Parameters) -> Solver:
    """The solver with its steps queued, or as it is if that would not save time."""
    place, step = Place.of(parameters.means), solver.step
    if not reading_waits(place) or step.waits:
        return solver
    if sum(math.prod(part.shape) for part in records.arrays(parameters)) > _MOST_NUMBERS:
        return solver
    # Missing values and errors need the host, and so do rows that are not all on the GPU.
    source = step.data.source
    is_on_gpu = isinstance(source, ArraySource) and Place.of(source.whole.rows) == place
    if is_on_gpu and step.data.observation is EXACT:
        return Asynchronous(solver, parameters)
    return solver


def reading_waits(place: Place) -> bool:
    """Whether reading a value from this place waits for all the work that is queued there."""
    return place.is_gpu


class Asynchronous(Solver):
    """It returns the queued steps one by one, and leaves any others to the ordinary solver."""

    def __init__(self, ordinary: Solver, parameters: Parameters) -> None:
        super().__init__(ordinary.step)
        self._ordinary, self.memory = ordinary, ordinary.memory
        self._components, _ = self.step.components(parameters)
        self._products = products = self._components.products(self.step.rule.request)
        separation = float(products.separation(self._components)) if products else 0.0
        self._decided = self._precision(separation)
        self._replays: dict[Precision | None, Replay] = {}  # only the last: a graph holds memory
        self._queue: list[Update] = []
        self._pause = 0  # ordinary steps to take before the next cycle
        self._failures = 0  # successive cycles that were cut short; each doubles the pause

    def update(self, state: State, passes_left: int) -> Update:
        if not (self._queue or self._pause) and len(state.path) == 1 and passes_left >= _PASSES:
            self._fill_queue(state)
        if self._queue:
            return self._queue.pop(0)
        self._pause = max(self._pause - 1, 0)
        return self._ordinary.update(state, passes_left)

    def should_shrink(self, live: np.ndarray) -> bool:
        """A batch of another size needs a new CUDA graph, so it shrinks by halves."""
        return not self._queue and bool(np.mean(live) <= 0.5)

    def select(self, members: np.ndarray) -> None:
        self._ordinary.select(members)
        self.step, self._replays = self._ordinary.step, {}

    def _fill_queue(self, state: State) -> None:
        """Run a cycle, and keep its steps up to the first that differs from the ordinary one."""
        used = self._decided
        squarem = self._ordinary if isinstance(self._ordinary, Squarem) else None
        if used not in self._replays:
            self._replays = {used: Replay(partial(cycle, self.step, used))}
        done = self._replays[used](state.parameters, squarem and squarem.max_step)
        for parameters, diagnostics in zip(done.iterates, to_numpy(done.diagnostics), strict=True):
            if not self._holds(used, diagnostics[:, state.live]):
                self._pause, self._failures = 2**self._failures, self._failures + 1
                return
            self._queue.append(Update.to(parameters, diagnostics[0]))
        self._failures = 0
        if squarem:
            squarem.max_step = done.max_step
            self._queue[-1] = Shortcut.extending(self._queue[-1])

    def _holds(self, used: Precision | None, diagnostics: np.ndarray) -> bool:
        """Whether a step equals the ordinary one. It also sets the next cycle's precision."""
        _, needs_repair, needs_recentring, separation = diagnostics
        self._decided = self._precision(float(separation[0]))
        is_accurate = _ACCURACY[self._decided] <= _ACCURACY[used]
        return is_accurate and not (needs_repair.any() or needs_recentring.any())

    def _precision(self, separation: float) -> Precision | None:
        if not self._products:
            return None
        widest = self._components.widest_dtype(self.step.data.source.layout.place)
        request = self.step.rule.request
        return self._products.precision(separation, self._components, request, widest)


def graphs_are_on(place: Place) -> bool:
    """They are off by default, being untested on a card. CuPy's pool cannot be captured."""
    is_wanted = os.environ.get(SWITCH) == "1" and not _failed
    return is_wanted and place.backend == "torch" and place.is_cuda


class Replay:
    """Calls a function whose arguments keep their shapes, and whose arrays all have one dtype."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._calls = function, 0
        self._graph: Any = None

    def __call__(self, *arguments: Any) -> Any:
        self._calls += 1
        place = Place.of(records.arrays(arguments)[0])
        if self._calls > _WARM_CALLS and graphs_are_on(place):
            try:
                return self._replayed(place, arguments)
            except Exception as error:  # drivers and libraries share no narrower class
                _give_up(error)
        return self._function(*arguments)

    def _replayed(self, place: Place, arguments: tuple[Any, ...]) -> Any:
        with sys.modules["torch"].cuda.device(place.device):
            if self._graph is None:
                with _capturing:
                    self._capture(arguments)
            self._input.copy_(records.flatten(arguments))
            self._graph.replay()
            return records.unflatten(self._output.clone(), self._result)

    def _capture(self, arguments: tuple[Any, ...]) -> None:
        """torch.cuda.graph would synchronise the whole device, and empty every thread's cache."""
        cuda = sys.modules["torch"].cuda
        graph, callers = cuda.CUDAGraph(), cuda.current_stream()
        side = _side_stream(cuda.current_device())
        self._input = records.flatten(arguments)
        given = records.unflatten(self._input, arguments)
        side.wait_stream(callers)
        try:
            with cuda.stream(side):
                self._function(*given)  # libraries make their workspaces for each stream
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._result = self._function(*given)
                    self._output = records.flatten(self._result)
                finally:
                    graph.capture_end()
        finally:
            callers.wait_stream(side)
        self._graph = graph


@cache
def _side_stream(device: int) -> Any:
    """A stream that no other thread is likely to use, since a capture would include its work.

    torch takes streams from shared pools, and few programs use the pool of high priority.
    """
    return sys.modules["torch"].cuda.Stream(device, priority=-1)


def _give_up(error: Exception) -> None:
    global _failed
    _failed = True
    warnings.warn(
        f"A CUDA graph failed ({type(error).__name__}: {error}), so fits go on without them. "
        f"Unset {SWITCH} to silence this.",
        stacklevel=2,
    )
