"""The kernels of `Squarem.proposal`, in the conventions of `update.py`."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays import records
from ..._model.families.protocol import MEASURED_COLUMNS
from ..._model.parameters import Parameters
from .device import on_tensors
from .update import SIZES, entries, for_each_component, own_slot, positive, precision_factors


@on_tensors
def proposal(
    path: tuple[Parameters, ...], max_step: Tensor, floor: Tensor, *,
    relative_floor: float, admitted: float, growth: float, retreat: float, least_max_step: float,
) -> tuple[Parameters, Tensor, Tensor]:  # fmt: skip
    """The fields of a `Proposal`."""
    first, last = path[0], path[-1]
    changes = _changes(path)
    shifts, stretches, stride = _lengths(changes[1], changes[2], last.factors)
    logits, means = torch.empty_like(last.weights), torch.empty_like(last.means)
    # The covariances, and what is left of them above the floor.
    matrices = means.new_empty((2, *last.covariances.shape))
    max_steps = means.new_empty((2, len(max_step)))
    for_each_component(
        extrapolate, last.covariances, *_parts(first), *changes, last.weights, shifts, stretches,
        stride, max_step, floor, floor.stride(0) * (len(floor) > 1), relative_floor, admitted,
        growth, retreat, least_max_step, logits, means, matrices, max_steps,
    )  # fmt: skip
    if last.covariances.ndim == 4:
        lower, failed = torch.linalg.cholesky_ex(matrices)
        factors, is_invalid = precision_factors(lower[0]), failed.any(dim=(0, 2))
    else:
        factors, is_invalid = matrices[0].rsqrt(), matrices[1].amin(dim=(1, 2)) <= 0
    proposed = Parameters(
        weights=logits.softmax(1), means=means, covariances=matrices[0], factors=factors
    )
    grown, retreated = max_steps
    return records.choose(is_invalid, last, proposed), retreated.where(is_invalid, grown), retreated


def _parts(parameters: Parameters) -> tuple[Tensor, ...]:
    return parameters.weights, parameters.means, parameters.covariances


def _changes(path: tuple[Parameters, ...]) -> list[Tensor]:
    """The velocity and the curvature (B, K, 2, ...) of the logits, means and covariances."""
    changes = [part.new_empty((*part.shape[:2], 2, *part.shape[2:])) for part in _parts(path[0])]
    iterates = [part for iterate in path for part in _parts(iterate)]
    for_each_component(differentiate, path[0].covariances, *iterates, *changes)
    return changes


def _lengths(means: Tensor, covariances: Tensor, factors: Tensor) -> tuple[Tensor, Tensor, int]:
    """The whitened lengths (B, K, 2) of these changes, as in `Family.squared_lengths`."""
    norm = torch.linalg.vector_norm
    if factors.ndim == 3:
        factors = factors[:, :, None]
        return norm(means * factors, dim=-1), norm(covariances * factors * factors, dim=-1), 1
    batch, k, d, _ = factors.shape
    stride = max(1, d // MEASURED_COLUMNS)
    # The changes are symmetric, so their transposes put both side by side in one product.
    stretch = factors[..., ::stride].mT @ covariances.flatten(2, 3).mT
    stretch = stretch.view(batch, k, -1, d) @ factors
    return norm(means @ factors, dim=-1), norm(stretch.view(batch, k, -1, 2, d), dim=(2, 4)), stride


@triton.jit
def _store_changes(
    a: tensor, b: tensor, c: tensor, changes: tensor, slot: tensor, size: tensor,
    LOGS: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    for first in range(0, size, BLOCK_N):
        e = first + tl.arange(0, BLOCK_N)
        own, inside = slot * size + e, e < size
        x, y, z = (
            tl.load(a + own, inside, 1),
            tl.load(b + own, inside, 1),
            tl.load(c + own, inside, 1),
        )
        if LOGS:
            x, y, z = tl.log(positive(x)), tl.log(positive(y)), tl.log(positive(z))
        tl.store(changes + 2 * slot * size + e, y - x, inside)
        tl.store(changes + (2 * slot + 1) * size + e, z - y - (y - x), inside)


@triton.jit(do_not_specialize=SIZES)
def differentiate(
    weights_0: tensor, means_0: tensor, covariances_0: tensor,
    weights_1: tensor, means_1: tensor, covariances_1: tensor,
    weights_2: tensor, means_2: tensor, covariances_2: tensor,
    of_logits: tensor, of_means: tensor, of_covariances: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot, _ = own_slot(n_components)
    _store_changes(weights_0, weights_1, weights_2, of_logits, slot, 1, True, 1)
    _store_changes(means_0, means_1, means_2, of_means, slot, d, False, BLOCK_N)
    _store_changes(
        covariances_0, covariances_1, covariances_2, of_covariances, slot, size, False, BLOCK_N
    )


@triton.jit
def _extended(
    start: tensor, changes: tensor, size: tensor, e: tensor, inside: tensor, length: tensor
) -> tensor:
    velocity, curvature = tl.load(changes + e, inside, 0), tl.load(changes + size + e, inside, 0)
    return start + length * (2 * velocity + length * curvature)


@triton.jit
def _wanted_length(
    weights: tensor, of_logits: tensor, shifts: tensor, stretches: tensor, stride: tensor,
    member: tensor, n_components: tensor, BLOCK_N: constexpr,
) -> tensor:  # fmt: skip
    """The norm of a member's velocity over that of its curvature."""
    squares, which = tl.zeros((BLOCK_N, 2), tl.float64), tl.arange(0, 2)[None, :]
    for first in range(0, n_components, BLOCK_N):
        k = first + tl.arange(0, BLOCK_N)[:, None]
        slots, inside = member * n_components + k, k < n_components
        logit = tl.load(of_logits + 2 * slots + which, inside, 0)
        shift = tl.load(shifts + 2 * slots + which, inside, 0)
        stretch = tl.load(stretches + 2 * slots + which, inside, 0)
        own = logit * logit + shift * shift + stride * stretch * stretch / 2
        squares += tl.load(weights + slots, inside, 0) * own
    velocity, curvature = tl.split(positive(tl.sum(squares, axis=0)))
    return tl.sqrt(velocity / curvature)


@triton.jit(do_not_specialize=["stride", "floor_stride", *SIZES])
def extrapolate(
    weights_0: tensor, means_0: tensor, covariances_0: tensor,
    of_logits: tensor, of_means: tensor, of_covariances: tensor,
    weights: tensor, shifts: tensor, stretches: tensor, stride: tensor, max_step: tensor,
    floor: tensor, floor_stride: tensor, relative_floor: tensor, admitted: tensor,
    growth: tensor, retreat: tensor, least_max_step: tensor,
    logits: tensor, means: tensor, matrices: tensor, max_steps: tensor,
    n_components: tensor, d: tensor, size: tensor, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    slot, member = own_slot(n_components)
    wanted = _wanted_length(
        weights, of_logits, shifts, stretches, stride, member, n_components, BLOCK_N
    )
    most = tl.load(max_step + member)
    length = tl.minimum(tl.maximum(wanted, 1), most)
    if slot % n_components == 0:
        grown, batch = (
            tl.where(wanted > most, growth * most, most),
            tl.num_programs(0) // n_components,
        )
        tl.store(max_steps + member, tl.maximum(grown, least_max_step))
        tl.store(max_steps + batch + member, tl.maximum(retreat * length, least_max_step))

    one = tl.arange(0, 1)
    logit = tl.log(positive(tl.load(weights_0 + slot + one)))
    tl.store(logits + slot + one, _extended(logit, of_logits + 2 * slot, 1, one, one < 1, length))
    lowered = matrices + tl.num_programs(0).to(tl.int64) * size
    for first in range(0, size, BLOCK_N):
        e, i, j = entries(first, d, DENSE, BLOCK_N)
        once = (e < size) & (i == j)
        mean = tl.load(means_0 + slot * d + i, once, 0)
        mean = _extended(mean, of_means + 2 * slot * d, d, i, once, length)
        tl.store(means + slot * d + i, mean, once)
        entry = tl.load(covariances_0 + slot * size + e, e < size, 0)
        entry = _extended(entry, of_covariances + 2 * slot * size, size, e, e < size, length)
        tl.store(matrices + slot * size + e, entry, e < size)
        under = tl.load(floor + member * floor_stride + i, once, 0)
        under = tl.where(once, tl.maximum(under, relative_floor * tl.abs(entry)), 0)
        # A NaN becomes a negative number, which no factorisation can overlook.
        above = tl.where(entry == entry, entry - admitted * under, -1)
        tl.store(lowered + slot * size + e, above, e < size)
