"""The kernels of the M step, which `_em/fused.py` calls. Each names the portable code it repeats.

They work in float64. A program takes one component of one member, which is its *slot*, and loops
over the `size` entries of its covariance: D² if DENSE, and otherwise D. No size is a compile-time
constant, so a model that grows needs no new binaries.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays.linalg import TINY
from ..._arrays.place import dtype_of
from ..._model.components import Components
from ..._model.parameters import LOG_TWO_PI, Parameters
from ..._model.products import SLACK
from ..._model.statistics import NO_ROWS, SAFE_SHIFT, Estimates, Statistics
from .device import launch, on_tensors
from .tiles import UPDATING

SIZES = ["n_components", "d", "size"]  # the last arguments of every kernel that are not constants
_TINY, _NO_ROWS, _LOG_TWO_PI, _SLACK = map(constexpr, (TINY, NO_ROWS, LOG_TWO_PI, SLACK))


def for_each_component(kernel: Any, matrices: Tensor, *arguments: Any) -> None:
    """Launch a kernel for covariances shaped as `matrices`."""
    batch, k, d = matrices.shape[:3]
    size, is_dense = matrices.numel() // (batch * k), matrices.ndim == 4
    launch(kernel, batch * k, UPDATING, *arguments, k, d, size, DENSE=is_dense)


@triton.jit
def own_slot(n_components: tensor) -> tl.tuple:
    """The program's slot and member."""
    slot = tl.program_id(0).to(tl.int64)
    return slot, slot // n_components


@triton.jit
def entries(first: tensor, d: tensor, DENSE: constexpr, BLOCK_N: constexpr) -> tl.tuple:
    """A tile of a covariance's entries, with the row and the column of each."""
    e = first + tl.arange(0, BLOCK_N)
    if DENSE:
        i, j = e // d, e % d
    else:
        i, j = e, e
    return e, i, j


@triton.jit
def diagonal(matrix: tensor, i: tensor, d: tensor, DENSE: constexpr) -> tensor:
    """The entries i of a diagonal, and ones past its end."""
    return tl.load(matrix + (i * (d + 1) if DENSE else i), i < d, 1)


@triton.jit
def positive(values: tensor) -> tensor:
    return tl.maximum(values, tl.full(values.shape, _TINY, tl.float64))


@triton.jit
def _any(flags: tensor) -> tensor:
    return tl.max(flags.to(tl.int32))


@on_tensors
def components(weights: Tensor, means: Tensor, factors: Tensor, *, dtype: str) -> tuple:
    """`Step.components`: the constants, their baseline, the means and the factors."""
    kind, exact = getattr(torch, dtype), torch.empty_like(weights)
    rounded = [torch.empty_like(part, dtype=kind) for part in (weights, means, factors)]
    for_each_component(round_components, factors, weights, means, factors, exact, *rounded[1:])
    baseline = exact.amax(1)
    return torch.sub(exact, baseline[:, None], out=rounded[0]), baseline, *rounded[1:]


@triton.jit(do_not_specialize=SIZES)
def round_components(
    weights: tensor, means: tensor, factors: tensor,
    constants: tensor, rounded_means: tensor, rounded_factors: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot, _ = own_slot(n_components)
    for first in range(0, size, BLOCK_N):
        e = first + tl.arange(0, BLOCK_N)
        factor = tl.load(factors + slot * size + e, e < size)
        tl.store(rounded_factors + slot * size + e, factor, e < size)
    logs = tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, d, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        tl.store(rounded_means + slot * d + i, tl.load(means + slot * d + i, i < d), i < d)
        own = tl.log(diagonal(factors + slot * size, i, d, DENSE))
        logs += tl.where(i < d, own - tl.full(i.shape, _LOG_TWO_PI / 2, tl.float64), 0)
    tl.store(constants + slot, tl.log(tl.load(weights + slot)) + tl.sum(logs))


@on_tensors
def estimates(sums: Statistics, centres: Tensor) -> Estimates:
    """`Statistics.estimates`."""
    given = sums.counts, sums.first, sums.second
    weights, means, covariances = map(torch.empty_like, given)
    for_each_component(estimate, covariances, *given, centres, weights, means, covariances)
    return Estimates(weights=weights, means=means, covariances=covariances)


@triton.jit(do_not_specialize=SIZES)
def estimate(
    counts: tensor, firsts: tensor, seconds: tensor, centres: tensor,
    weights: tensor, means: tensor, covariances: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot, member = own_slot(n_components)
    totals = tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, n_components, BLOCK_N):
        k = first + tl.arange(0, BLOCK_N)
        each = tl.load(counts + member * n_components + k, k < n_components, 0)
        totals += tl.where(k < n_components, tl.maximum(each, _NO_ROWS), 0)
    tl.store(weights + slot, tl.load(counts + slot) / tl.sum(totals))

    count = tl.maximum(tl.load(counts + slot), _NO_ROWS)
    firsts, seconds = firsts + slot * d, seconds + slot * size
    for first in range(0, size, BLOCK_N):
        e, i, j = entries(first, d, DENSE, BLOCK_N)
        shift_i = tl.load(firsts + i, e < size, 0) / count
        shift_j = tl.load(firsts + j, e < size, 0) / count
        second = tl.load(seconds + e, e < size, 0)
        second += tl.load(seconds + (j * d + i if DENSE else e), e < size, 0)
        tl.store(covariances + slot * size + e, second / (2 * count) - shift_i * shift_j, e < size)
        once = (e < size) & (i == j)
        tl.store(means + slot * d + i, tl.load(centres + slot * d + i, once, 0) + shift_i, once)


@on_tensors
def borrowing(
    covariances: Tensor, weights: Tensor, n_rows: Tensor, *, enough: int, rows_for_a_size: int
) -> Tensor:
    """`floor.borrowing`, for the counts ``n_rows * weights``."""
    counts, result = n_rows * weights, torch.empty_like(covariances)
    summed = counts[:, None] @ covariances.flatten(2)
    for_each_component(borrow, result, covariances, counts, summed, result, enough, rows_for_a_size)
    return result


@triton.jit(do_not_specialize=["enough", "rows_for_a_size", *SIZES])
def borrow(
    covariances: tensor, counts: tensor, summed: tensor, results: tensor,
    enough: tensor, rows_for_a_size: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """`summed` (B, size) is the pooled covariance times the total count."""
    slot, member = own_slot(n_components)
    covariances, summed = covariances + slot * size, summed + member * size
    totals, freedoms = tl.zeros((BLOCK_N,), tl.float64), tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, n_components, BLOCK_N):
        k = first + tl.arange(0, BLOCK_N)
        each = tl.load(counts + member * n_components + k, k < n_components, 0)
        totals, freedoms = totals + each, freedoms + tl.maximum(each - 1, 0)
    total, correlated = tl.sum(totals), tl.minimum(tl.sum(freedoms) / d, 1)

    ratios = tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, d, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        pooled = positive(diagonal(summed, i, d, DENSE) / total)
        ratios += tl.where(i < d, diagonal(covariances, i, d, DENSE) / pooled, 0)
    count = tl.load(counts + slot)
    least = tl.minimum(tl.maximum(2 * (1 - count / rows_for_a_size), 0), 1)
    scale, lacking = tl.maximum(tl.sum(ratios) / d, least), tl.maximum(1 - count / enough, 0)

    for first in range(0, size, BLOCK_N):
        e, i, j = entries(first, d, DENSE, BLOCK_N)
        pooled = tl.load(summed + e, e < size, 0) / total * tl.where(i == j, 1, correlated)
        own = tl.load(covariances + e, e < size, 0)
        tl.store(
            results + slot * size + e, (1 - lacking) * own + lacking * scale * pooled, e < size
        )


@on_tensors
def factorise(covariances: Tensor) -> tuple[Tensor, Tensor | None]:
    """`Form.factorise`, but what has no factor gets any numbers. Only dense ones are flagged."""
    if covariances.ndim == 3:
        return covariances.rsqrt(), None
    lower, failed = torch.linalg.cholesky_ex(covariances)
    return precision_factors(lower), failed


def precision_factors(lower: Tensor) -> Tensor:
    """From the covariances' Cholesky factors. LAPACK's results lie by columns, so this by rows."""
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False).mT


@on_tensors
def diagnostics(
    objective: Tensor, weights_before: Tensor, before: Components, estimated: Tensor,
    updated: Parameters, failed: Tensor | None, floor: Tensor, *,
    relative_floor: float, empty: float, fading: float, least_weight: float, has_products: bool,
) -> Tensor:  # fmt: skip
    """`Attempt.diagnostics`. `estimated` are the covariances before the M step."""
    limit = SAFE_SHIFT[dtype_of(before.means)]
    found = objective.new_empty((*weights_before.shape, 6))
    extremes = torch.aminmax(before.means, dim=1) if estimated.ndim == 3 else (None, None)
    for_each_component(
        diagnose, estimated, objective, weights_before, before.means, before.factors, *extremes,
        estimated, updated.weights, updated.means, updated.covariances, updated.factors, failed,
        floor, floor.stride(0) * (len(floor) > 1), relative_floor,
        empty, fading, least_weight, limit, int(has_products), found,
    )  # fmt: skip
    found = found.amax(1)
    if has_products:  # as `Products.cancelled`
        found[:, 2].addcmul_(found[:, 4] <= limit, found[:, 5])
    return found[:, :5]


@triton.jit(do_not_specialize=["floor_stride", "has_products", *SIZES])
def diagnose(
    objective: tensor, weights_before: tensor, centres: tensor, factors_before: tensor,
    lowest: tensor, highest: tensor, estimated: tensor,
    weights: tensor, means: tensor, covariances: tensor, factors: tensor, failed: tensor,
    floor: tensor, floor_stride: tensor, relative_floor: tensor,
    empty: tensor, fading: tensor, least_weight: tensor, limit: tensor, has_products: tensor,
    found: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Write to (B, K, 6) a component's `Diagnostics`, and whether it is now too separated."""
    slot, member = own_slot(n_components)
    covariances, factors = covariances + slot * size, factors + slot * size
    is_far = tl.zeros((BLOCK_N,), tl.int1)
    is_singular, is_separated = tl.zeros_like(is_far), tl.zeros_like(is_far)
    separations = tl.zeros((BLOCK_N,), tl.float64)
    for first in range(0, d, BLOCK_N):
        i = first + tl.arange(0, BLOCK_N)
        mean = tl.load(means + slot * d + i, i < d, 0)
        centre = tl.load(centres + slot * d + i, i < d, 0).to(tl.float64)
        variance = diagonal(covariances, i, d, DENSE)
        room = tl.maximum(variance, diagonal(estimated + slot * size, i, d, DENSE)) * limit
        is_far |= (mean - centre) * (mean - centre) > room
        pivot = diagonal(factors, i, d, DENSE)
        is_singular |= ~((pivot > 0) & (pivot < float("inf")))
        if not DENSE:
            own = member * d + i
            origin = (tl.load(lowest + own, i < d, 0) + tl.load(highest + own, i < d, 0)) / 2
            white = (centre - origin) * tl.load(factors_before + slot * d + i, i < d, 0)
            separations = tl.maximum(separations, white * white)
            is_separated |= (mean - origin) * (mean - origin) > variance * limit * _SLACK

    weight = tl.load(weights + slot)
    has_vanished = (weight < empty) | (weight < fading * tl.load(weights_before + slot))
    needs_repair = has_vanished | (_any(is_singular) != 0)
    if DENSE:  # as `Floor.may_dip`
        ratios = tl.zeros((BLOCK_N,), tl.float64)
        for first in range(0, size, BLOCK_N):
            e, i, _j = entries(first, d, DENSE, BLOCK_N)
            under = tl.load(floor + member * floor_stride + i, e < size, 0)
            under = tl.maximum(under, relative_floor * tl.abs(diagonal(covariances, i, d, DENSE)))
            factor = tl.load(factors + e, e < size, 0)
            ratios += factor * factor * under
        needs_repair |= ~(tl.sum(ratios) <= 1) | (tl.load(failed + slot) != 0)

    found += slot * 6
    tl.store(found, tl.load(objective + member))
    tl.store(found + 1, needs_repair.to(tl.float64))
    tl.store(found + 2, _any(is_far).to(tl.float64))
    tl.store(found + 3, (weight < least_weight).to(tl.float64))
    tl.store(found + 4, tl.max(separations) * has_products)
    tl.store(found + 5, _any(is_separated).to(tl.float64))
