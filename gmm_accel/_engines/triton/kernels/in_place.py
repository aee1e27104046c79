"""A whole pass of the smallest models in one kernel, which reads the rows where they lie."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .narrow import add_moments, distance, no_moments, offsets_from, with_rows
from .normalising import NOTHING, bounded


@triton.jit
def _normalise(scores: tl.tuple, hard: tensor, cut: tensor) -> tl.tuple:
    """The odds of each component, their total, and the log-density."""
    top, best = scores[0], tl.zeros(scores[0].shape, tl.int32)
    for k in tl.static_range(1, len(scores)):
        top, best = tl.maximum(top, scores[k]), tl.where(scores[k] > top, k, best)
    odds, total = (), tl.zeros_like(top)
    for k in tl.static_range(len(scores)):
        counted = tl.where(hard != 0, best == k, scores[k] - top >= cut)
        odds += (tl.where(counted, tl.exp(scores[k] - top), 0),)
        total += odds[k]
    return odds, total, top + tl.log(total)


@triton.jit(
    do_not_specialize=[
        "set_stride", "row_stride", "column_stride", "weight_set_stride", "weight_stride",
        "n_rows", "n_components", "n_factors", "batch", "n_stripes", "hard",
    ],
    do_not_specialize_on_alignment=["rows", "weights"],
)  # fmt: skip
def accumulate(
    rows: tensor, set_stride: tensor, row_stride: tensor, column_stride: tensor,
    weights: tensor, weight_set_stride: tensor, weight_stride: tensor, n_rows: tensor,
    means: tensor, factors: tensor, constants: tensor, centres: tensor, sums: tensor,
    n_components: tensor, n_factors: tensor, batch: tensor, n_stripes: tensor,
    hard: tensor, cut: tensor,
    K: constexpr, WIDTH: constexpr, DENSE: constexpr, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (stripes, B, K, size). The log-likelihood comes after the first count.

    K is a power of two, so that few variants are compiled. Those past `n_components` get no rows.
    """
    program = tl.program_id(0).to(tl.int64)
    stripe, member = program // batch, program % batch
    dtype: constexpr = means.dtype.element_ty
    MATRIX: constexpr = WIDTH * WIDTH if DENSE else WIDTH
    first, last = member * n_components, n_components - 1
    means, centres, constants = means + first * WIDTH, centres + first * WIDTH, constants + first
    factors += member * n_factors * MATRIX

    moments, log_likelihood = (), tl.zeros((BLOCK_N,), tl.float64)
    for _ in tl.static_range(K):
        moments += (no_moments(tl.zeros((BLOCK_N,), dtype), WIDTH, DENSE),)
    for start in range(stripe * BLOCK_N, n_rows, n_stripes * BLOCK_N):
        n = tl.arange(0, BLOCK_N).to(tl.int64) + start
        weight = (n < n_rows).to(dtype)
        if weights is not None:
            given = weights + member * weight_set_stride + n * weight_stride
            weight = tl.load(given, n < n_rows, 0).to(dtype)
        x, scores, updated = (), (), ()
        for d in tl.static_range(WIDTH):
            column = rows + member * set_stride + d * column_stride.to(tl.int64)
            x += (tl.load(column + n * row_stride, weight > 0, 0).to(dtype),)
        for k in tl.static_range(K):
            factor = factors + tl.minimum(k, n_factors - 1) * MATRIX
            offsets = offsets_from(x, means + tl.minimum(k, last) * WIDTH)
            distances = distance(offsets, factor, DENSE)
            constant = tl.load(constants + k, k <= last, NOTHING)
            scores += (constant + bounded(-0.5 * distances, FARTHEST),)
        odds, total, log_density = _normalise(scores, hard, cut)
        log_likelihood += (weight * log_density).to(tl.float64)
        for k in tl.static_range(K):
            offsets = offsets_from(x, centres + tl.minimum(k, last) * WIDTH)
            updated += (with_rows(moments[k], offsets, odds[k] * (weight / total), DENSE),)
        moments = updated

    SIZE: constexpr = MATRIX + WIDTH + 2
    for k in tl.static_range(K):
        add_moments(sums + (program * K + k) * SIZE, moments[k], WIDTH, DENSE)
    tl.store(sums + (program * K + 1) * SIZE - 1, tl.sum(log_likelihood))
