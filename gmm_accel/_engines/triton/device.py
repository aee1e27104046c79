"""Where and how kernels run: the caller's device and stream, launches, and scratch memory."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from ..._arrays import cupy_only, records
from ..._arrays.place import HOST, Place, dtype_of
from ..._arrays.records import Tree
from ..cards import before_launch
from .tiles import H100, Tile, round_up

_ALIGNMENT = 16  # bytes


def torch_place(place: Place) -> Place:
    if place.backend == "cupy":
        return Place("torch", torch.device("cuda", place.device.id))
    return Place("torch", torch.device(place.device))


@contextmanager
def current(place: Place) -> Iterator[None]:
    """Make a place's device, and its own library's stream, the current ones in torch."""
    device = torch_place(place).device
    with ExitStack() as stack:
        if place.backend == "cupy":
            stream = torch.cuda.default_stream(device)
            if pointer := cupy_only.current_stream(place.device):
                stream = torch.cuda.ExternalStream(pointer, device)
            stack.enter_context(torch.cuda.stream(stream))
        if place.is_cuda:
            stack.enter_context(torch.cuda.device(device))
        yield


def on_device(tree: Tree, place: Place) -> Tree:
    """Arrays as contiguous, aligned tensors. Those on the host share one upload.

    Triton compiles a kernel anew for each pattern of pointers that are not aligned.
    """
    parts = records.arrays(tree)
    if Place.of(parts[0]) != HOST:
        return records.apply(_aligned, tree)
    starts = np.cumsum([0, *(round_up(part.nbytes, _ALIGNMENT) for part in parts)]).tolist()
    packed = np.empty(starts[-1], np.uint8)
    for part, start in zip(parts, starts, strict=False):
        packed[start : start + part.nbytes].view(part.dtype).reshape(part.shape)[...] = part
    uploaded, places = _aligned(place.put(packed)), iter(starts)

    def unpacked(part: np.ndarray) -> Tensor:
        own = uploaded.narrow(0, next(places), part.nbytes)
        return own.view(getattr(torch, dtype_of(part))).view(part.shape)

    return records.apply(unpacked, tree)


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of contiguous tensors take and give the arrays of CuPy too, in any layout."""

    @wraps(function)
    def call(*arrays: Any, **settings: Any) -> Any:
        place = Place.of(records.arrays(arrays)[0])
        with current(place):
            tensors = records.apply(_aligned, records.transfer(arrays, torch_place(place)))
            return records.transfer(function(*tensors, **settings), place)

    return call


def _aligned(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@cache
def shared_bytes(device: torch.device) -> int:
    """The shared memory that one program may have. The interpreter takes an H100's tiles."""
    if device.type != "cuda":
        return H100
    properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    return properties["max_shared_mem"]


def launch(kernel: Any, programs: int, tile: Tile, *arguments: Any, **constants: Any) -> None:
    """From Triton 3.10 on, multiply-adds are fused only on request."""
    before_launch((kernel.fn, tile, *constants.values()))
    kernel[(programs,)](*arguments, **constants, **tile.options, enable_fp_fusion=True)


class Scratch(threading.local):
    """Memory that lasts from pass to pass. Each thread has its own."""

    def __init__(self) -> None:
        self._kept: dict[str, Tensor] = {}
        self._stream: tuple = ()

    def __reduce__(self) -> tuple:
        return Scratch, ()

    def take(
        self, name: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """An uninitialised tensor, which is valid until its name is next asked for."""
        on_card = device.type == "cuda"
        stream = device, torch.cuda.current_stream(device).cuda_stream if on_card else None
        if stream != self._stream:  # the previous stream may still be using the kept memory
            self._stream, self._kept = stream, {}
        size = math.prod(shape) * dtype.itemsize
        if name not in self._kept or len(self._kept[name]) < size:
            self._kept.pop(name, None)  # so that the two are never held at once
            self._kept[name] = torch.empty(size, dtype=torch.uint8, device=device)
        return self._kept[name][:size].view(dtype).view(shape)
