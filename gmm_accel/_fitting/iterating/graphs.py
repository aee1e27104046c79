"""Replaying a function of records as a CUDA graph, which costs one launch in place of hundreds."""

import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from ..._arrays import records
from ..._arrays.place import Place

SWITCH = "GMM_ACCEL_CUDA_GRAPHS"
_WARM_CALLS = 2  # they compile the kernels and size the scratch, and a short fit never captures
_capturing = threading.Lock()  # all threads capture on one stream
_failed = False


def graphs_are_on(place: Place) -> bool:
    """They are off by default until they have passed on a card. CuPy's pool cannot be captured."""
    return (
        place.backend == "torch" and place.is_cuda and os.environ.get(SWITCH) == "1" and not _failed
    )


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
        graph, side, callers = (
            cuda.CUDAGraph(),
            _side_stream(cuda.current_device()),
            cuda.current_stream(),
        )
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
    """torch deals streams out of pools, and a capture must not take in another thread's work.

    Other threads seldom draw on the pool of high priority.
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
