"""Copy a chunk of rows, of any dtype and strides, to where the later kernels need no masks."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _features(
    x: tensor, real: tensor, part: tensor, origin: tensor, PARTS: constexpr, BOUND: constexpr
) -> tensor:
    """z, z² or 1, as `Products.features` gives them."""
    z = x - origin
    z = tl.where(tl.abs(z) > BOUND, BOUND, z)
    if PARTS == 3:
        real &= z == z
    return tl.where(real, tl.where(part == 0, z, tl.where(part == 1, z * z, 1)), 0)


@triton.jit(
    do_not_specialize=[
        "set_stride", "row_stride", "column_stride", "weight_set_stride", "weight_stride",
        "label_set_stride", "label_stride", "n_rows", "n_features",
    ],
    do_not_specialize_on_alignment=["given", "given_weights", "given_labels"],
)  # fmt: skip
def stage(
    given: tensor, set_stride: tensor, row_stride: tensor, column_stride: tensor,
    given_weights: tensor, weight_set_stride: tensor, weight_stride: tensor,
    given_labels: tensor, label_set_stride: tensor, label_stride: tensor,
    n_rows: tensor, n_features: tensor, origins: tensor,
    rows: tensor, weights: tensor, labels: tensor, length: tensor, pitch: tensor,
    WIDTH: constexpr, PARTS: constexpr, BY_COLUMN: constexpr, BOUND: constexpr,
    BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """With `origins`, a row becomes the first PARTS of [z, z², 1], for z = x − origin.

    A `column_stride` of None stands for one.
    """
    program, n_tiles = tl.program_id(0).to(tl.int64), length // BLOCK_N
    member, n = program // n_tiles, program % n_tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    dtype: constexpr = rows.dtype.element_ty

    weight, label = (n < n_rows).to(dtype), tl.full((BLOCK_N,), -1, tl.int32)
    if given_weights is not None:
        given_weights += member * weight_set_stride + n * weight_stride
        weight = tl.load(given_weights, n < n_rows, 0).to(dtype)
    if given_labels is not None:
        given_labels += member * label_set_stride + n * label_stride
        label = tl.where(weight > 0, tl.load(given_labels, weight > 0, 0).to(tl.int32), label)
    tl.store(weights + member * pitch + n, weight)
    tl.store(labels + member * pitch + n, label)

    given += member * set_stride + n[:, None] * row_stride
    rows += member * pitch * WIDTH + n[:, None] * (1 if BY_COLUMN else WIDTH)
    for first in range(0, WIDTH, BLOCK_D):
        d = (first + tl.arange(0, BLOCK_D))[None, :]
        column, inside = d % n_features if PARTS > 1 else d, d < PARTS * n_features
        real = inside & (weight[:, None] > 0)  # a weightless row may hold anything
        places = column if column_stride is None else column.to(tl.int64) * column_stride
        x = tl.load(given + places, real, 0).to(dtype)
        if origins is not None:
            origin = tl.load(origins + member * n_features + column, inside, 0)
            x = _features(x, real, d // n_features, origin, PARTS, BOUND)
        tl.store(rows + (d * pitch if BY_COLUMN else d), x, d < WIDTH)
