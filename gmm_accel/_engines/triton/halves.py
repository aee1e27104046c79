"""float32 products on float16 tensor cores.

A float32 number goes in as a high and a low half, which keep 22 of its 24 bits. float16 has little
range, so operands are first scaled by powers of two, which is exact, until their largest is just
under 2¹⁵. Numbers down to 2⁻¹⁷ of the largest then keep all 22 bits.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_TOP_EXPONENT = constexpr(14)
LIMIT = constexpr(2.0**15)
_BIAS, _FRACTION_BITS = constexpr(127), constexpr(23)
TINY = constexpr(2.0**-100)  # replaces a largest entry of zero, and can still be scaled


@triton.jit
def scales(largest: tensor) -> tl.tuple:
    """The power of two that takes `largest` to the top of float16's range, and its inverse."""
    exponent = tl.maximum(largest.to(tl.int32, bitcast=True) >> _FRACTION_BITS, _TOP_EXPONENT + 1)
    up = (2 * _BIAS + _TOP_EXPONENT - exponent) << _FRACTION_BITS
    down = (exponent - _TOP_EXPONENT) << _FRACTION_BITS
    return up.to(tl.float32, bitcast=True), down.to(tl.float32, bitcast=True)


@triton.jit
def split(x: tensor) -> tl.tuple:
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def split_along(x: tensor, AXIS: constexpr) -> tl.tuple:
    """Halves, scaled alike along the axis that a product sums over, and what undoes that."""
    up, down = scales(tl.max(tl.abs(x), axis=AXIS))
    high, low = split(x * tl.expand_dims(up, AXIS))
    return high, low, down


@triton.jit
def dot(a_high: tensor, a_low: tensor, b_high: tensor, b_low: tensor) -> tensor:
    """A product. Callers add up long sums, since a tensor core's accumulator truncates."""
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))


@triton.jit
def wide_dot(a: tensor, b: tensor) -> tensor:
    return tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64)


@triton.jit
def inner(a: tensor, b: tensor) -> tensor:
    """aᵀ b. In float32, both must have been scaled for halves."""
    if a.dtype == tl.float32:
        a_high, a_low = split(a)
        b_high, b_low = split(b)
        product = dot(tl.trans(a_high), tl.trans(a_low), b_high, b_low)
    else:
        product = wide_dot(tl.trans(a), b)
    return product


@triton.jit
def lopsided_gram(a: tensor) -> tensor:
    """Likewise, a matrix whose symmetric part is aᵀ a. The two cross terms are then one product."""
    if a.dtype == tl.float32:
        high, low = split(a)
        product = tl.dot(tl.trans(high), high, tl.dot(tl.trans(low + low), high))
    else:
        product = wide_dot(tl.trans(a), a)
    return product


@triton.jit
def power_of_two(values: tensor) -> tensor:
    """The largest power of two that does not exceed each value."""
    bits = tl.maximum(values, TINY).to(tl.int32, bitcast=True)
    return (bits >> _FRACTION_BITS << _FRACTION_BITS).to(tl.float32, bitcast=True)


@triton.jit
def over_power_of_two(values: tensor, power: tensor) -> tensor:
    """An exact quotient, which Triton's own division of float32 does not promise."""
    inverse = (2 * _BIAS << _FRACTION_BITS) - power.to(tl.int32, bitcast=True)
    return values * inverse.to(tl.float32, bitcast=True)
