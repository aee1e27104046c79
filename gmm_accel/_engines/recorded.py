"""Scores in torch's own operations, for autograd, `torch.func`, tracing and compiling.

The results are those of `score_rows`. This code takes fewer operations, since each has a backward
step too, and it does not make autograd keep an array of N × K × D numbers.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TypeVar

import numpy as np

from .._arrays import records
from .._arrays.linalg import matmul, rounds_products, solve_lower
from .._arrays.place import Array, Place, backend_of, cast, dtype_of, is_compiling, is_transformed
from .._model.block import Block, rows_at_once, spans
from .._model.components import FARTHEST, FITTING_CUT, Components, Wanted
from .._model.families.gaussian import GaussianComponents
from .._model.families.low_rank import LowRankComponents
from .._model.forms import DENSE, form_of
from .._model.observations import is_plain_normal, results_from, score_rows
from .._model.parameters import LOG_TWO_PI
from .._model.statistics import SAFE_SHIFT

T = TypeVar("T")

# Up to this N × K × D, or an eighth of it with a backward pass, centring is faster than products.
_FEW_NUMBERS = 2**18
_CPU_NUMBERS = 2**20  # in one piece: more than an engine's, since each checkpoint has an overhead


def score_recorded(
    components: Components, rows: Array, wanted: Wanted, dtype: str, isotropic: bool = False
) -> Array:
    """What is wanted of rows (G, N, D). `isotropic` means one variance for all columns."""
    torch, rows, per_row = sys.modules["torch"], cast(rows, dtype), components.means.numel()
    # An exported graph must suit any number of rows, and runtimes that lack float64.
    is_exported = torch.jit.is_tracing() or torch.compiler.is_exporting()
    few = _FEW_NUMBERS // 8 if torch.is_grad_enabled() else _FEW_NUMBERS
    if is_exported or (not is_compiling() and rows.shape[1] * per_row <= few):
        return _centred(components.rounded(dtype), wanted, rows)

    is_eager = not is_transformed(rows, components.means, components.constants, components.factors)
    if precision := _precision(components, rows, may_read=is_eager and rows.is_cpu):
        scores = _by_products(components.rounded(precision), cast(rows, precision), isotropic)
        if wanted == "log_density" and is_eager:
            return _log_sum_exp_in_place(scores, dtype)
        return records.apply(partial(_narrowed, dtype), _results(scores, wanted))

    centred = partial(_centred, components.rounded(dtype), wanted)
    return records.concatenate(in_pieces(centred, (rows,), per_row, is_eager), axis=1)


def in_pieces(
    function: Callable[..., T], arrays: tuple[Array, ...], per_row: int, is_eager: bool = True
) -> list[T]:
    """Its results on pieces of the arrays (G, N, ...), if a row takes so many temporary numbers.

    A backward pass computes each piece again, so that none has to be kept. Under a transform there
    is one piece, since a graph must suit any number of rows.
    """
    if not is_eager or is_transformed(*arrays):
        return [function(*arrays)]
    step = rows_at_once(Place.of(arrays[0]), per_row, fewest=16, cpu_numbers=_CPU_NUMBERS)
    pieces = list(spans(arrays[0].shape[1], step))
    if len(pieces) > 1 and backend_of(arrays[0]) == "torch":
        checkpoint = import_module("torch.utils.checkpoint").checkpoint
        function = partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)
    return [function(*(array[:, span, ...] for array in arrays)) for span in pieces]


def score_with_errors(
    log_weights: Array, means: Array, covariances: Array, rows: Array, errors: Array, wanted: Wanted
) -> Array:
    """What is wanted of rows (G, N, D) that each have their own error (G, N, D[, D]).

    The covariances (B, K or 1, D[, D]) must be dense if the errors are.
    """
    form = form_of(covariances, means)

    def score(rows: Array, errors: Array) -> Array:
        errors = errors if errors.ndim == covariances.ndim else form.from_diagonal(errors)
        totals, offsets = (
            covariances[:, None] + errors[:, :, None],
            rows[:, :, None] - means[:, None],
        )
        if form is DENSE:
            lower, failed = form.cholesky(form.symmetric(totals))
            white = solve_lower(lower, offsets[..., None])[..., 0]
            terms = white * white + 2 * form.diagonal(lower).log()
            terms = terms.masked_fill(failed[..., None], math.nan)
        else:
            terms = offsets * offsets / totals + totals.log()
        return _results(log_weights[:, None] - (terms + LOG_TWO_PI).sum(-1) / 2, wanted)

    is_eager = not is_transformed(log_weights, means, covariances)
    per_row = means.numel() * means.shape[-1] ** (form.axes - 1)
    return records.concatenate(in_pieces(score, (rows, errors), per_row, is_eager), axis=1)


def _centred(components: Components, wanted: Wanted, rows: Array) -> Array:
    """Results from each row's difference from each mean, which is accurate wherever they lie."""
    dtype = dtype_of(rows)
    if not is_plain_normal(components):
        return score_rows(components, Block(rows=rows), wanted, dtype)
    offsets = rows[:, None] - components.means[:, :, None]  # (B, K, N, D)
    if components.form is DENSE:
        whitened = matmul(offsets, components.factors)
    else:
        whitened = offsets * components.factors[:, :, None]
    distances = (whitened * whitened).sum(-1).clamp(max=2 * FARTHEST[dtype])
    # The older ONNX exporter knows neither .mT nor the alpha of a subtraction.
    return _results(components.constants[:, None] - 0.5 * distances.transpose(1, 2), wanted)


def _results(scores: Array, wanted: Wanted) -> Array:
    """What is wanted, from scores (B, N, K)."""
    if wanted == "log_density":
        return scores.logsumexp(-1)
    if wanted == "responsibilities":
        return scores.softmax(-1)
    return results_from(scores.mT, wanted, dtype_of(scores))


def _log_sum_exp_in_place(scores: Array, dtype: str) -> Array:
    """Overwrites the scores (B, N, K), and keeps only their exponentials for the backward pass.

    Negligible ones become exact zeros, since denormal numbers are slow.
    """
    top = scores.detach().amax(-1, keepdim=True)
    relative = cast(scores.sub_(top).mul_(math.log2(math.e)), dtype)
    sys.modules["torch"].threshold_(relative.detach(), 2 * FITTING_CUT[dtype], -math.inf)
    return _narrowed(dtype, top[..., 0]) + relative.exp2_().sum(-1).log()


def _narrowed(dtype: str, result: Array) -> Array:
    if dtype_of(result) == dtype or not result.is_floating_point():
        return result
    return cast(result.clamp(min=-FARTHEST[dtype]), dtype)


def _precision(components: Components, rows: Array, may_read: bool) -> str | None:
    """The dtype in which matrix products are accurate enough, or None if there is none."""
    if type(components) not in (GaussianComponents, LowRankComponents) or components.background:
        return None
    if components.form is DENSE and components.factors.shape[1] > 1:
        return None
    dtype, widest = dtype_of(rows), Place.of(rows).wide
    if not may_read:  # float64 products lose less than the rounding of float32 rows already has
        return None if dtype == widest else widest
    means, factors = components.means.detach(), components.factors.detach()
    offsets = means - _origin(means)
    whitened = offsets @ factors[:, 0] if components.form is DENSE else offsets * factors
    separation = min(_largest(whitened), 1e100) ** 2
    if isinstance(components, LowRankComponents):  # rows also range along the loadings
        separation += float(1 / DENSE.diagonal(components.complement.detach()).min())
    if not _largest(rows.detach()) * max(_largest(factors), 1) < FARTHEST[dtype] ** 0.4:
        return None  # a score could overflow
    if separation <= SAFE_SHIFT[dtype] and not rounds_products(rows):
        return dtype
    gain = float(np.finfo(dtype).eps / np.finfo(widest).eps)
    return widest if separation <= SAFE_SHIFT[dtype] * gain else None


def _largest(values: Array) -> float:
    low, high = values.aminmax()
    return max(-float(low), float(high))


def _origin(means: Array) -> Array:
    """The point (B, 1, D) of the means' range that is nearest to zero.

    No mean is further from it than from zero, so a far component cannot spoil the others' scores.
    """
    means = means.detach()
    return means.amin(1, keepdim=True).clamp(min=0) + means.amax(1, keepdim=True).clamp(max=0)


def _by_products(components: Components, rows: Array, isotropic: bool) -> Array:
    """Scores (B, N, K), from products with z and z², for z = row − origin."""
    origin, factors = _origin(components.means), components.factors.to(rows)
    z, offsets = rows - origin, components.means - origin
    if components.form is DENSE:  # one covariance can whiten the rows themselves
        z, offsets, factors = z @ factors[:, 0], offsets @ factors[:, 0], z.new_ones(1, 1, 1)
    squares, precisions = z * z, factors * factors
    linear = offsets * precisions
    constants = components.constants.sub((linear * offsets).sum(-1), alpha=0.5)
    if isotropic or components.form is DENSE:
        squares, precisions = squares.sum(-1, keepdim=True), precisions[..., :1]
    quadratic = (-0.5 * precisions).expand(*linear.shape[:2], -1)
    scores = constants[:, None].baddbmm(z, linear.mT)
    add_product = scores.baddbmm if is_transformed(scores, squares) else scores.baddbmm_
    scores = add_product(squares, quadratic.mT)

    if isinstance(components, LowRankComponents):
        projections = components.projections.to(rows).mT  # (B, K, rank, D)
        y = (z @ projections.flatten(1, 2).mT).unflatten(-1, projections.shape[1:3])
        y = y - (projections @ offsets[..., None])[:, None, ..., 0]
        scores = scores.add((y * y).sum(-1), alpha=0.5)
    return scores
