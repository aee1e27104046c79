"""Matrix products on tensor cores, at the accuracy of their dtype.

Tensor cores read 11 of float32's 24 bits, so each operand goes in as a high and a low part.
Triton's own "tf32x3" does that too, in about twice the instructions.
"""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def _split(x: tensor) -> tl.tuple:
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def dot(a: tensor, b: tensor) -> tensor:
    """a @ b. Add long sums outside, because a tensor core's accumulator rounds towards zero."""
    if a.dtype == tl.float32:
        a_high, a_low = _split(a)
        b_high, b_low = _split(b)
        product = tl.dot(a_low, b_high, input_precision="tf32")
        product = tl.dot(a_high, b_low, product, input_precision="tf32")
        product = tl.dot(a_high, b_high, product, input_precision="tf32")
    else:
        product = tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64)
    return product


@triton.jit
def lopsided_gram(a: tensor) -> tensor:
    """A matrix whose symmetric part is a @ a.T. The two cross terms are then one product."""
    if a.dtype == tl.float32:
        high, low = _split(a)
        product = tl.dot(high, tl.trans(low + low), input_precision="tf32")
        product = tl.dot(high, tl.trans(high), product, input_precision="tf32")
    else:
        product = dot(a, tl.trans(a))
    return product
