"""Choosing a place from a user's settings, what it can do, and importing optional libraries."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from .place import HOST, Place, backend_of

_INSTALLING = {
    "torch": "pip install torch",
    "cupy": "pip install 'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]', to match your driver",
}
# The data-centre cards. The others run float64 at a thirty-second of float32's rate, or less.
_QUICK_IN_FLOAT64 = (60, 70, 80, 90, 94, 95, 100)


def available_backends() -> dict[str, list[str]]:
    """The backends that can run here. Imports those that are installed.

    Returns
    -------
    dict
        From each backend's name to a list of its devices.
    """
    found = {"numpy": ["cpu"]}
    for backend in _INSTALLING:
        if find_spec(backend) and (devices := _devices(backend)):
            found[backend] = devices
    return found


def _devices(backend: str) -> list[str]:
    try:
        module = import_module(backend)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"backend={backend!r} needs {backend}, which is not installed: {_INSTALLING[backend]}."
        ) from error
    if backend == "cupy":
        try:
            return [f"cuda:{index}" for index in range(module.cuda.runtime.getDeviceCount())]
        except module.cuda.runtime.CUDARuntimeError:  # CuPy imports without a GPU
            return []
    gpus = [f"cuda:{index}" for index in range(module.cuda.device_count())]
    return ["cpu", *gpus, *(["mps:0"] if module.backends.mps.is_available() else [])]


def choose_place(backend: str | None, device: Any, default: Place = HOST) -> Place:
    """The place that ``backend=`` and ``device=`` name; what they leave open follows `default`."""
    if backend is None and device is None:
        return default
    if backend not in (None, "numpy", *_INSTALLING):
        raise ValueError(f"backend must be None, 'numpy', 'cupy' or 'torch'; got {backend!r}.")
    if device is None and backend == default.backend:
        return default
    name = device_name(device if device is not None else _usual_device(str(backend), default))
    backend = backend or _usual_backend(name, default)
    devices = ["cpu"] if backend == "numpy" else _devices(backend)
    if not _is_among(name, devices):
        raise ValueError(
            f"Device {name!r} is not available to {backend}, which finds "
            f"{', '.join(devices) or 'no GPU'} here. See gmm_accel.available_backends()."
        )
    if backend == "torch":
        return Place.of(import_module("torch").empty(0, device=name))
    index = name.partition(":")[2]
    if backend == "cupy":
        return Place("cupy", import_module("cupy").cuda.Device(int(index) if index else None))
    return HOST


def choose_destination(
    first: Any, second: Any, dtype: Any, default: Place
) -> tuple[Place, str | None]:
    """The place and the dtype that ``to(backend, device, dtype)`` names, or any form of torch's."""
    if backend_of(first):
        return Place.of(first), _float_name(first.dtype if dtype is None else dtype)
    given = [value for value in (first, second) if value is not None]
    if given and _is_dtype(given[-1]):
        dtype = given.pop()
    is_named = given and isinstance(first, str) and not _is_device(first) and first is given[0]
    backend = given.pop(0) if is_named else None
    if len(given) > 1:
        raise TypeError(f"to takes one device; got {first!r} and {second!r}.")
    if backend is None and any(type(value).__module__ == "torch" for value in (first, dtype)):
        backend = "torch"
    place = choose_place(backend, given[0] if given else None, default)
    return place, None if dtype is None else _float_name(dtype)


def _is_dtype(value: Any) -> bool:
    if isinstance(value, str):
        return "float" in value
    return isinstance(value, type | np.dtype) or type(value).__name__.lower() == "dtype"


def _is_device(name: str) -> bool:
    return name.partition(":")[0] in ("cpu", "cuda", "mps")


def _float_name(dtype: Any) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    if name not in ("float32", "float64"):
        raise ValueError(f"A mixture's dtype is float32 or float64; got {name}.")
    return name


def device_name(device: Any) -> str:
    index = getattr(device, "id", device)
    return f"cuda:{index}" if isinstance(index, int) else str(device)


def _usual_device(backend: str, default: Place) -> Any:
    if backend != "numpy" and default.is_cuda:
        return default.device
    return "cuda" if backend == "cupy" else "cpu"


def _usual_backend(device: str, default: Place) -> str:
    """That of the rows, or else the first that can reach the device."""
    if default.backend == "torch":
        return "torch"
    if device == "cpu":
        return "numpy"
    if default.backend == "cupy":
        return "cupy"
    installed = [backend for backend in _INSTALLING if find_spec(backend)]
    reaching = (backend for backend in installed if _is_among(device, _devices(backend)))
    return next(reaching, installed[0] if installed else "torch")


def _is_among(device: str, devices: list[str]) -> bool:
    return any(device in (known, known.partition(":")[0]) for known in devices)


def total_memory(place: Place) -> float:
    """Bytes that the device has in all. Unlike free memory, this is the same on every run."""
    if place.backend == "cupy":
        return place.device.mem_info[1]
    if place.is_cuda:
        return import_module("torch").cuda.get_device_properties(place.device).total_memory
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return float("inf")


def quick_dtype(place: Place) -> str:
    """The widest dtype in which a place multiplies matrices at a useful rate."""
    if place.is_cuda and capability(place) not in _QUICK_IN_FLOAT64:
        return "float32"
    return place.wide


def capability(place: Place) -> int:
    """A CUDA card's compute capability, such as 90."""
    if place.backend == "cupy":
        return int(place.device.compute_capability)
    major, minor = import_module("torch").cuda.get_device_capability(place.device)
    return 10 * major + minor


def require(module: str, purpose: str) -> ModuleType:
    """The package of this name, or a one-line error that says to install it for `purpose`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {module}, which is not installed: pip install {module}"
        ) from error
