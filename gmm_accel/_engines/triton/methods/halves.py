"""Arranging float32 parameters as halves, as `kernels.halves` does with rows."""

import torch
from torch import Tensor

from ..kernels.halves import TOP_EXPONENT

TINY = 2.0**-100  # stands for a largest entry of zero, and leaves room to scale it
_EXPONENT_BITS = 0x7F800000


def power_of_two(values: Tensor) -> Tensor:
    """The greatest that is no more than each value."""
    return (values.clamp_min(TINY).view(torch.int32) & _EXPONENT_BITS).view(torch.float32)


def unit_for(largest: Tensor) -> Tensor:
    """The power of two in which `largest` lies at the top of float16's range."""
    return power_of_two(largest) * 2.0**-TOP_EXPONENT.value


def split(values: Tensor) -> tuple[Tensor, Tensor]:
    high = values.to(torch.float16, memory_format=torch.contiguous_format)
    return high, (values - high).to(torch.float16, memory_format=torch.contiguous_format)
