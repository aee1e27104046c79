"""Where arrays live, and moving them there.

A `Place` is a backend and one of its devices. `namespace` gives the array API functions for an
array. Only libraries that are already imported are asked whether an array is theirs.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from operator import attrgetter, methodcaller
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import cupy_only

Array: TypeAlias = Any

_BACKENDS = {"torch": "Tensor", "cupy": "ndarray"}
# What a kind of torch device cannot do, of all that this package asks. "mps" is Apple's GPU.
_LACKING = {"mps": ("float64", "eigh", "svd", "log_ndtr", "ndtri")}

# NumPy without the Python wrappers around its commonest functions. On a small table, those cost
# more than the arithmetic.
_NUMPY = SimpleNamespace(**vars(np))
_NUMPY.sum = partial(np.add.reduce, axis=None)
_NUMPY.max = partial(np.maximum.reduce, axis=None)
_NUMPY.any = partial(np.logical_or.reduce, axis=None)
_NUMPY.all = partial(np.logical_and.reduce, axis=None)
_NUMPY.matrix_transpose = attrgetter("mT")
_NUMPY.permute_dims = np.ndarray.transpose
_NUMPY.reshape = np.ndarray.reshape
_NUMPY.squeeze = np.ndarray.squeeze
_NUMPY.linalg = SimpleNamespace(**vars(np.linalg))
_NUMPY.linalg.diagonal = methodcaller("diagonal", 0, -2, -1)


def backend_of(value: object) -> str | None:
    """The library that owns an array, or None."""
    if type(value) is np.ndarray or isinstance(value, (np.ndarray, np.generic)):
        return "numpy"
    for backend, array_type in _BACKENDS.items():
        module = sys.modules.get(backend)
        if module is not None and isinstance(value, getattr(module, array_type)):
            return backend
    return "array_api_strict" if type(value).__module__.startswith("array_api_strict") else None


def namespace(array: Array) -> Any:
    """The array API namespace of an array."""
    if type(array) is np.ndarray or (backend := backend_of(array)) == "numpy":
        return _NUMPY
    if backend == "torch":
        import array_api_compat.torch as xp  # a plain import is one that torch.compile can follow

        return xp
    return import_module("array_api_compat").array_namespace(array)  # NumPy users never load it


def dtype_of(array: Array) -> str:
    """A dtype's name, which means the same on every backend."""
    dtype = array.dtype
    return _numpy_name(dtype) if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


_numpy_name = cache(attrgetter("name"))  # NumPy builds the string anew each time


def wants_gradient(*arrays: Array) -> bool:
    """Whether autograd is recording what is done with any of these arrays."""
    tracked = any(getattr(array, "requires_grad", False) for array in arrays)
    return tracked and sys.modules["torch"].is_grad_enabled()


def is_recorded(*arrays: Array) -> bool:
    """Whether torch must see what is done with these arrays, so that no kernel of ours may do it.

    That holds under autograd, and wherever they are transformed.
    """
    return wants_gradient(*arrays) or is_transformed(*arrays)


def is_transformed(*arrays: Array) -> bool:
    """Whether no value may be read: under forward mode, `torch.func`, a tracer or the compiler."""
    tensors = [array for array in arrays if backend_of(array) == "torch"]
    if not tensors:
        return False
    torch, make_fx = sys.modules["torch"], sys.modules.get("torch.fx.experimental.proxy_tensor")
    if is_compiling() or torch.jit.is_tracing() or (make_fx and make_fx.get_proxy_mode()):
        return True
    unwrap, unpack = torch.func.debug_unwrap, torch.autograd.forward_ad.unpack_dual
    return any(unwrap(each) is not each or unpack(each).tangent is not None for each in tensors)


def is_compiling() -> bool:
    """Whether torch is tracing a graph, in which no value can be read."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def detached(array: Array) -> Array:
    return array.detach() if backend_of(array) == "torch" else array


class Place(NamedTuple):
    """A backend and one of its devices."""

    backend: str
    device: Any

    @staticmethod
    def of(array: Array) -> "Place":
        backend = "numpy" if type(array) is np.ndarray else backend_of(array)
        return HOST if backend is None or backend == "numpy" else Place(backend, array.device)

    @property
    def xp(self) -> Any:
        if self.backend == "numpy":
            return _NUMPY
        wrapped = self.backend in _BACKENDS
        return import_module(f"array_api_compat.{self.backend}" if wrapped else self.backend)

    @property
    def is_cpu(self) -> bool:
        """Whether NumPy can view arrays here without a copy."""
        return self.backend == "numpy" or (self.backend == "torch" and self.device.type == "cpu")

    @property
    def is_gpu(self) -> bool:
        return self.backend in _BACKENDS and not self.is_cpu

    @property
    def is_cuda(self) -> bool:
        return self.backend == "cupy" or (self.backend == "torch" and self.device.type == "cuda")

    @property
    def for_bookkeeping(self) -> "Place":
        """Where to sort or count values that each row has: in NumPy, unless that takes a copy."""
        return HOST if self.is_cpu else self

    def lacks(self, feature: str) -> bool:
        """Whether the device is without a dtype or a function of this name."""
        if self.backend == "array_api_strict" and feature == "float64":
            return feature not in self.xp.__array_namespace_info__().dtypes(device=self.device)
        return self.backend == "torch" and feature in _LACKING.get(self.device.type, ())

    def able_to(self, function: str) -> "Place":
        """Where to call a function: here, or on the same library's CPU, which keeps gradients."""
        return Place("torch", sys.modules["torch"].device("cpu")) if self.lacks(function) else self

    @property
    def wide(self) -> str:
        """The widest floating dtype here."""
        return "float32" if self.lacks("float64") else "float64"

    def put(self, array: Array, dtype: str | None = None) -> Array:
        """The array as one of this place; no copy is made where none is needed.

        An upload does not wait for the card, since the host's memory is copied before it returns.
        Pinned memory is not copied, and its owner may write to it next, so that upload waits.
        """
        if self.backend == "numpy" and type(array) is np.ndarray:
            return array if dtype is None else array.astype(dtype, copy=False)
        origin = Place.of(array)
        if origin.backend != self.backend:
            array = self._adopt(array, origin, dtype)
        if self.backend == "numpy":
            return np.asarray(array, dtype=dtype)
        kind = getattr(self.xp, dtype) if dtype else None
        if self.backend == "torch":
            return self._put_tensor(array, kind)
        with self.current():
            waiting = {"blocking": cupy_only.is_pinned(array)} if self.backend == "cupy" else {}
            return self.xp.asarray(array, dtype=kind, device=self.device, **waiting)

    def _put_tensor(self, tensor: Array, kind: Any) -> Array:
        origin = Place.of(tensor)
        if origin.lacks("float64") or self.lacks("float64"):  # the other side must do the cast
            is_too_wide = self.lacks("float64") and dtype_of(tensor) == "float64"
            tensor = (tensor.float() if is_too_wide else tensor).to(self.device)
        # A compiled graph cannot ask whether memory is pinned.
        is_copied = self.is_cuda and origin.is_cpu and not (is_compiling() or tensor.is_pinned())
        return tensor.to(device=self.device, dtype=kind, non_blocking=is_copied)

    def _adopt(self, array: Array, origin: "Place", dtype: str | None) -> Array:
        """Hand an array of another backend to this one."""
        if self.backend == "torch" and origin.backend == "numpy" and is_compiling():
            return self.xp.from_numpy(array)  # a traced array has no flags or strides to check
        if origin.backend == "torch":
            array = array.detach()
            array = array.float() if dtype_of(array) == "bfloat16" else array
        if origin.is_cuda and self.is_cuda:
            offered = cupy_only.Importable if self.backend == "cupy" else cupy_only.exportable
            return self.xp.from_dlpack(offered(array))  # DLPack orders the streams
        host = np.asarray(_on_host(array, origin), dtype=dtype)
        if self.backend == "numpy":
            return host
        if self.wide == "float32" and host.dtype == np.float64:
            host = host.astype(np.float32)
        if not (host.flags.writeable and host.dtype.isnative and min(host.strides, default=0) >= 0):
            host = host.astype(host.dtype.name, order="C")  # torch can view none of these
        return self.xp.from_numpy(host) if self.backend == "torch" else host

    def current(self) -> AbstractContextManager[Any]:
        """The context in which this is the current card. CuPy computes on no other."""
        return self.device if self.backend == "cupy" else nullcontext()

    def without_autocast(self) -> AbstractContextManager[Any]:
        """The context in which autocast is off, on a torch device."""
        torch = sys.modules["torch"]
        is_on = is_compiling() or torch.is_autocast_enabled(self.device.type)
        return torch.autocast(self.device.type, enabled=False) if is_on else nullcontext()

    def active(self) -> AbstractContextManager[Any]:
        """The context to compute in: this device, no autocast, and silent overflow on the host."""
        is_plain = self.backend == "numpy" and not is_compiling()
        return np.errstate(all="ignore") if is_plain else self._active()

    @contextmanager
    def _active(self) -> Iterator[None]:
        own = self.without_autocast() if self.backend == "torch" else self.current()
        with own, nullcontext() if is_compiling() else np.errstate(all="ignore"):
            yield

    def __str__(self) -> str:
        return self.backend if self.backend == "numpy" else f"{self.backend} on {self.device}"


HOST = Place("numpy", "cpu")


def _on_host(array: Array, origin: Place) -> Array:
    if origin.backend == "torch":
        return array.numpy(force=True)
    if origin.backend == "cupy":
        return array.get()
    if origin.backend == "array_api_strict":
        return np.from_dlpack(array.to_device(origin.xp.Device("CPU_DEVICE")))
    return array


def to_numpy(array: Array) -> np.ndarray:
    return HOST.put(array)


def copied(array: Array) -> Array:
    if type(array) is np.ndarray:
        return array.copy(order="K")
    with (place := Place.of(array)).current():
        return place.xp.asarray(array, copy=True)


def cast(array: Array, dtype: str) -> Array:
    xp = namespace(array)
    kind = getattr(xp, dtype)
    return array if array.dtype == kind else xp.astype(array, kind)


def widened(array: Array) -> Array:
    """The array in the widest floating dtype of its device."""
    if type(array) is np.ndarray:
        return array.astype(np.float64, copy=False)
    return cast(array, Place.of(array).wide)
