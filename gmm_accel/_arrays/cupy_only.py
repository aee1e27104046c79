"""What is particular to CuPy: its uploads, and sharing arrays and streams with torch."""

import sys
from typing import Any

import numpy as np

# CUDA's two default streams. Each waits for the other, so the first can stand in for the second.
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2


def is_pinned(array: Any) -> bool:
    """Whether it is a host array that a card can read directly, after an upload has returned."""
    if not isinstance(array, np.ndarray):
        return False
    return sys.modules["cupy"].cuda.pinned_memory.is_memory_pinned(array.ctypes.data)


def exportable(array: Any) -> Any:
    """An array that torch can import: CuPy's views may have negative strides."""
    return array.copy() if min(getattr(array, "strides", ()), default=0) < 0 else array


def current_stream(device: Any) -> int:
    """The stream for torch to work on, or zero for its default."""
    pointer = sys.modules["cupy"].cuda.get_current_stream(device.id).ptr
    return 0 if pointer in (_LEGACY_STREAM, _PER_THREAD_STREAM) else pointer


class Importable:
    """A tensor that CuPy can import on its per-thread stream too, which torch's DLPack refuses."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        stream = _LEGACY_STREAM if stream == _PER_THREAD_STREAM else stream
        return self._tensor.__dlpack__(stream=stream, **options)
