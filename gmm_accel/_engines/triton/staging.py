"""The first kernel: copy a chunk of rows, of any dtype and strides, into padded columns.

The later kernels then need no masks and no strides, and all their loads are coalesced.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["start", "n_rows", "n_tiles", "pitch_tiles"])
def stage(
    rows: tensor, weights: tensor, origins: tensor, columns: tensor, row_weights: tensor,
    set_stride: tensor, row_stride: tensor, column_stride: tensor,
    weight_set_stride: tensor, weight_stride: tensor,
    start: tensor, n_rows: tensor, n_features: tensor, n_tiles: tensor, pitch_tiles: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr, PRODUCTS: constexpr,
) -> None:  # fmt: skip
    """Write columns (sets, HEIGHT, pitch) and row weights (sets, pitch); padding weighs nothing.

    With PRODUCTS, the columns are [z, z², 1] for z = x − origin.
    """
    program, pitch = tl.program_id(0).to(tl.int64), pitch_tiles.to(tl.int64) * BLOCK_N
    member, n = program // n_tiles, program % n_tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    dtype: constexpr = columns.dtype.element_ty
    row = start + n
    weight = (row < n_rows).to(dtype)
    if weights is not None:
        given = weights + member * weight_set_stride + row * weight_stride
        weight = tl.load(given, mask=row < n_rows, other=0).to(dtype)
    tl.store(row_weights + member * pitch + n, weight)
    source = rows + member * set_stride + row[None, :] * row_stride
    target = columns + member * HEIGHT * pitch + n[None, :]
    for first in range(0, HEIGHT, BLOCK_D):
        d = (first + tl.arange(0, BLOCK_D)).to(tl.int64)[:, None]
        column = d
        if PRODUCTS:
            column = tl.where(d < 2 * n_features, d % n_features, n_features)
        real = (column < n_features) & (weight[None, :] > 0)  # a weightless row may hold anything
        x = tl.load(source + column * column_stride, mask=real, other=0).to(dtype)
        if PRODUCTS:
            origin = tl.load(origins + member * n_features + column, column < n_features, 0)
            x = tl.where(real, x - origin, 0)
            x = tl.where(d < n_features, x, tl.where(d == 2 * n_features, 1, x * x))
        tl.store(target + d * pitch, x, mask=d < HEIGHT)
