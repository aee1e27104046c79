"""Arranging float32 parameters as halves, as `kernels.halves` does with rows."""

import torch
from torch import Tensor

from ...._arrays.linalg import at_least
from ...._arrays.place import Array, namespace
from ..kernels.halves import TOP_EXPONENT

TINY = 2.0**-100  # stands for a largest entry of zero, and leaves room to scale it
_EXPONENT_BITS = 0x7F800000


def power_of_two(values: Array) -> Array:
    """The greatest that is no more than each value."""
    xp = namespace(values)
    return (at_least(values, TINY).view(xp.int32) & _EXPONENT_BITS).view(xp.float32)


def unit_for(largest: Array) -> Array:
    """The power of two in which `largest` lies at the top of float16's range."""
    return power_of_two(largest) * 2.0**-TOP_EXPONENT.value


def split(values: Tensor) -> tuple[Tensor, Tensor]:
    """On the device, since NumPy is slow to make float16."""
    high = values.to(torch.float16, memory_format=torch.contiguous_format)
    return high, (values - high).to(torch.float16, memory_format=torch.contiguous_format)
