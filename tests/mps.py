"""A stand-in for Apple's GPU: CPU tensors that name the device "mps", and refuse what it refuses.

That is float64, arithmetic with the host's tensors, and every operation for which torch's own table
of kernels lists none on MPS. So it shows what must fail on a Mac, and not that the rest runs there.
"""

import re
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_PROPERTIES = {"device": torch.device("mps", 0), "is_cpu": False, "is_mps": True}
_COPYING = {"to", "copy_", "__getitem__", "__setitem__", "asarray", "as_tensor"}  # across devices


class RefusedError(Exception):
    """Not a subclass of an error that the package might catch."""


class MPSTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo):
        return self.clone()


@cache
def without_a_kernel():
    """The operators that have a kernel for the CPU, but none for MPS or for all devices."""
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    entries = re.sub(r"#.*", "", table).split("- func: ")[1:]
    on_cpu = {entry.partition("(")[0]: entry for entry in entries if re.search(r"\bCPU\b", entry)}
    lacking = {name for name, entry in on_cpu.items() if not re.search(r"MPS\b|Composite", entry)}
    for entry in entries:  # many operators only call their variant with `out=`
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        if delegate and delegate[1] in lacking:
            lacking.add(entry.partition("(")[0])
    return lacking


class _Kernels(TorchDispatchMode):
    """Sees the operators into which a call is decomposed."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.name().removeprefix("aten::") in without_a_kernel():
            raise RefusedError(f"MPS has no kernel for {operator}")
        return operator(*arguments, **options or {})


class _Calls(TorchFunctionMode):
    """Decides on which device each call runs."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, given = function.__name__, (arguments, options or {})
        leaves = tree_leaves(given)
        reads_mps = any(isinstance(leaf, MPSTensor) for leaf in leaves)
        if reads_mps and name == "__get__" and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if reads_mps:
            _check_arguments(name, leaves, options or {})
        named = {_device_type(leaf) for leaf in leaves} | {name}
        writes_mps = "mps" in named or (reads_mps and "cpu" not in named)
        arguments, options = tree_map(lambda a: "cpu" if _device_type(a) == "mps" else a, given)
        with _Kernels() if writes_mps else nullcontext():
            result = function(*arguments, **options)
        has_float64 = any(_is_float64(leaf) for leaf in (*leaves, *tree_leaves(result)))
        if (reads_mps or writes_mps) and has_float64:
            raise RefusedError(f"MPS has no float64, in {name}")
        kind = MPSTensor if writes_mps else torch.Tensor
        return tree_map_only(torch.Tensor, lambda tensor: _as(kind, tensor), result)


def _check_arguments(name, leaves, options):
    if name in ("numpy", "__array__") and not options.get("force"):
        raise RefusedError("NumPy cannot read a tensor on MPS")
    if name not in _COPYING and any(type(leaf) is torch.Tensor and leaf.ndim for leaf in leaves):
        raise RefusedError(f"{name} has tensors on MPS and on the CPU")


def _device_type(value):
    return str(value).partition(":")[0] if isinstance(value, str | torch.device) else None


def _is_float64(value):
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64


def _as(kind, tensor):
    is_other = type(tensor) in (torch.Tensor, MPSTensor) and type(tensor) is not kind
    return tensor.as_subclass(kind) if is_other else tensor


class _Generator(torch.Generator):
    """A build for the CPU cannot make one for MPS."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


@contextmanager
def standing_in():
    """A context in which torch has the device "mps"."""
    with (
        patch.object(torch.backends.mps, "is_available", lambda: True),
        patch.object(torch, "Generator", _Generator),
        _Calls(),
    ):
        yield
