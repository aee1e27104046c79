"""The peak memory that a piece of work adds."""

import ctypes
import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def peak_memory(device: str) -> Iterator[Callable[[], float | None]]:
    """Gives a function that reports MB. On the CPU that is private memory, and needs Linux."""
    gc.collect()
    if device == "cuda":
        yield _watch_gpu()
    elif sys.platform != "linux":
        yield lambda: None
    else:
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _status("RssAnon")
        yield lambda: _status("VmHWM") - _status("RssFile") - _status("RssShmem") - before


def _status(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def _watch_gpu() -> Callable[[], float]:
    """torch's peak, plus the growth of CuPy's pool, which bounds its peak from above."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch:
        torch.cuda.reset_peak_memory_stats()
    if cupy:
        cupy.get_default_memory_pool().free_all_blocks()

    def held() -> int:
        pooled = cupy.get_default_memory_pool().total_bytes() if cupy else 0
        return pooled + (torch.cuda.max_memory_allocated() if torch else 0)

    before = held()
    return lambda: (held() - before) / 1e6
