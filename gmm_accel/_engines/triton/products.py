"""Matrix products on tensor cores, at the accuracy of their dtype."""

import triton
import triton.language as tl


@triton.jit
def dot(a, b):
    if a.dtype == tl.float32:
        return tl.dot(a, b, input_precision="tf32x3")
    else:  # noqa: RET505 (Triton compiles whatever follows a return)
        return tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64)
