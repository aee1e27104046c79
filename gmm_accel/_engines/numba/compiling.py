"""Compiling kernels for fixed types, with a cache on disk that can never stop a fit."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types

from .tiles import OPTIONS, Scratch

# Numba's cache notices edits to a kernel's own file alone, but it does key on what a function
# closes over. So each kernel closes over this, and returns it.
SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def given(dtype: str, ndim: int, layout: str = "C") -> Any:
    """The type of an array that a kernel only reads."""
    return types.Array(getattr(types, dtype), ndim, layout, readonly=True)


def written(dtype: str, ndim: int, layout: str = "C") -> Any:
    return types.Array(getattr(types, dtype), ndim, layout)


def scratch_type(dtype: str) -> Any:
    matrices = [written(dtype, 2)] * (len(Scratch._fields) - 1)
    return types.NamedTuple([*matrices, written("uint32", 1)], Scratch)


def compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        kernel = numba.njit(cache=True, **OPTIONS)(function)
        try:
            kernel.compile(arguments)
        except Exception:  # a damaged file can fail to unpickle in any way
            kernel._cache.flush()
            kernel.compile(arguments)
    except (RuntimeError, OSError):  # no folder is writable
        return numba.njit(arguments, **OPTIONS)(function)
    kernel.disable_compile()
    return kernel
