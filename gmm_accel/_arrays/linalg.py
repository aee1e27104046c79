"""Linear algebra and special functions that behave alike on every backend."""

import math
import os
import sys
from importlib import import_module
from typing import Any

import numpy as np
import scipy.special
from scipy.linalg import get_lapack_funcs

from .backends import quick_dtype
from .place import Array, Place, backend_of, cast, dtype_of, namespace, to_numpy

TINY = 1e-300  # stands in for zero under a division or a logarithm
_TINY_IN_FLOAT32 = 1e-36
_LARGE = 48  # past this many columns, a call to LAPACK for each matrix beats NumPy's batched ones
_FEW_NUMBERS = 1024  # up to so many in all, one general inverse is quicker than several steps
_IN_PLACE = {"potrf": "overwrite_a", "trtri": "overwrite_c"}  # each routine's own keyword


def at_least(array: Array, lowest: float) -> Array:
    """``maximum`` with a scalar, which keeps NaN and the dtype."""
    if isinstance(array, np.ndarray):
        return np.maximum(array, lowest)
    if backend_of(array) == "torch":
        return array.clamp(min=lowest)
    return namespace(array).where(array < lowest, lowest, array)


def tiny(like: Array) -> float:
    """`TINY` in an array's dtype. Its inverse stands in for infinity."""
    return _TINY_IN_FLOAT32 if dtype_of(like) == "float32" else TINY


def positive(array: Array) -> Array:
    """The array with its zeros raised, so that it can divide, and has a logarithm."""
    return at_least(array, tiny(array))


def identity(like: Array) -> Array:
    """The identity matrix for the last axis of `like`."""
    # The compatible eye for torch writes to a diagonal in place, which ONNX cannot express.
    xp = sys.modules["torch"] if backend_of(like) == "torch" else namespace(like)
    return xp.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def transposed(matrices: Array) -> Array:
    return namespace(matrices).matrix_transpose(matrices)


def matmul(left: Array, right: Array) -> Array:
    """A product at the full accuracy of its dtype.

    Where the user lets float32 products run in TF32 or bfloat16, this one runs in float64, or in
    parts where that is slow: the setting is global, so changing it would reach their other threads.
    """
    if isinstance(left, np.ndarray) or dtype_of(left) != "float32" or not rounds_products(left):
        return left @ right
    if _slow_in_float64(backend_of(left), left.device):
        return in_parts(left, right)
    return cast(cast(left, "float64") @ cast(right, "float64"), "float32")


def in_parts(left: Array, right: Array) -> Array:
    """A float32 product from three that read only TF32's 11 bits of each number."""
    xp, (left_high, right_high) = namespace(left), map(_high_part, (left, right))
    rest = (left - left_high) @ right_high + left_high @ (right - right_high)
    return left_high @ right_high + xp.where(xp.isfinite(rest), rest, 0.0)


def _high_part(array: Array) -> Array:
    """Veltkamp's splitting. A number that would overflow in it is not split."""
    xp, spread = namespace(array), array * (2.0**13 + 1)
    return xp.where(xp.isfinite(spread), spread - (spread - array), array)


def _slow_in_float64(backend: Any, device: Any) -> bool:
    return quick_dtype(Place(backend, device)) == "float32"


def rounds_products(array: Array) -> bool:
    """Whether the user lets float32 products of this array run in TF32 or bfloat16."""
    backend = backend_of(array)
    if backend != "torch":
        return backend == "cupy" and os.environ.get("CUPY_TF32", "0") != "0"
    return _torch_rounds_products(array.device.type)


def _torch_rounds_products(device_type: str) -> bool:
    backends = sys.modules["torch"].backends
    library = {"cuda": backends.cuda, "cpu": backends.mkldnn}.get(device_type)
    return library is not None and library.matmul.fp32_precision not in ("ieee", "none")


# What torch.compiler.assume_constant_result sets, without importing torch.
_torch_rounds_products._dynamo_marked_constant = True  # type: ignore[attr-defined]
_slow_in_float64._dynamo_marked_constant = True  # type: ignore[attr-defined]


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """Lower factors, and which matrices have none; those get the identity. Never waits."""
    xp = namespace(matrices)
    if backend_of(matrices) == "torch":
        lower, info = sys.modules["torch"].linalg.cholesky_ex(matrices)
        valid = (info == 0) & xp.all(xp.isfinite(xp.linalg.diagonal(lower)), axis=-1)
    else:
        lower = _cholesky_or_nan(matrices)
        pivots = xp.linalg.diagonal(lower)
        valid = xp.all((pivots > 0) & xp.isfinite(pivots), axis=-1)
        if isinstance(lower, np.ndarray) and xp.all(valid):
            return lower, ~valid
    return xp.where(valid[..., None, None], lower, identity(lower)), ~valid


def _cholesky_or_nan(matrices: Array) -> Array:
    """NumPy raises for a whole stack when one matrix fails. Then factorise column by column."""
    xp = namespace(matrices)
    if isinstance(matrices, np.ndarray) and matrices.shape[-1] > _LARGE:
        return _each_by_lapack("potrf", matrices, lower=False)
    try:
        return xp.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        lower = xp.zeros_like(matrices)
    with np.errstate(all="ignore"):
        for j in range(matrices.shape[-1]):
            known = lower[..., j:, :j] @ lower[..., j, :j, None]
            column = matrices[..., j:, j] - known[..., 0]
            lower[..., j:, j] = column / xp.sqrt(column[..., :1])
    return lower


def invert_upper(upper: Array) -> Array:
    """The inverse of upper triangular matrices, with exact zeros below the diagonal."""
    if backend_of(upper) == "torch":  # its inv waits for the device, to check for errors
        return sys.modules["torch"].linalg.solve_triangular(upper, identity(upper), upper=True)
    if upper.shape[-1] == 1:
        return 1 / upper
    if not isinstance(upper, np.ndarray) or upper.size <= _FEW_NUMBERS:
        return namespace(upper).linalg.inv(upper)  # LU finds nothing to pivot on
    if upper.shape[-1] > _LARGE:
        return _each_by_lapack("trtri", upper, lower=True)
    # NumPy has no triangular inverse, and its general one is several times slower than halving.
    half, inverse = upper.shape[-1] // 2, np.zeros(upper.shape, upper.dtype)
    first = inverse[..., :half, :half] = invert_upper(upper[..., :half, :half])
    last = inverse[..., half:, half:] = invert_upper(upper[..., half:, half:])
    inverse[..., :half, half:] = -first @ upper[..., :half, half:] @ last
    return inverse


def _each_by_lapack(name: str, matrices: np.ndarray, *, lower: bool) -> np.ndarray:
    """NaN where the routine fails. `lower` is as LAPACK sees each matrix: transposed."""
    results, routine = np.array(matrices, order="C"), get_lapack_funcs(name, (matrices,))
    for matrix in results.reshape(-1, *results.shape[-2:]):
        if routine(matrix.T, lower=lower, **{_IN_PLACE[name]: True})[1]:
            matrix[...] = np.nan
    return results


def solve_lower(lower: Array, columns: Array) -> Array:
    """L⁻¹ times columns, for lower triangular L. Nothing above its diagonal is read."""
    if backend_of(lower) == "torch":
        return sys.modules["torch"].linalg.solve_triangular(lower, columns, upper=False)
    return matmul(transposed(invert_upper(transposed(namespace(lower).tril(lower)))), columns)


def softmax(values: Array, axis: int, cut: float | None = None) -> tuple[Array, Array]:
    """The normalised exponentials along an axis, and the log of the sum that normalised them.

    Those under exp(cut) of the largest become exact zeros.
    """
    xp = namespace(values)
    top = xp.max(values, axis=axis, keepdims=True)
    relative = values - xp.where(xp.isfinite(top), top, 0.0)
    odds = xp.exp(relative if cut is None else xp.where(relative < cut, -math.inf, relative))
    total = xp.sum(odds, axis=axis, keepdims=True)
    return odds / total, xp.squeeze(top + xp.log(total), axis=axis)


def log_sum_exp(values: Array) -> Array:
    """Over the last axis."""
    return values.logsumexp(-1) if backend_of(values) == "torch" else softmax(values, -1)[1]


def log_softmax(values: Array) -> Array:
    """Over the last axis."""
    if backend_of(values) == "torch":
        return values.log_softmax(-1)
    relative = values - namespace(values).max(values, axis=-1, keepdims=True)
    return relative - log_sum_exp(relative)[..., None]


def lowest(values: Array, count: int) -> Array:
    """The indices of so many of the lowest values (N,), in any order."""
    if isinstance(values, np.ndarray):
        return np.argpartition(values, min(count, len(values) - 1))[:count]
    return namespace(values).argsort(values)[: min(count, values.shape[0])]


def sums_by_key(terms: Array, keys: Array, count: int) -> Array:
    """The sums (..., count) of terms (..., n), by their keys (n,).

    The standard has no scatter-add, so these are differences of a running total over the sorted
    terms. Each then carries the rounding of the largest.
    """
    xp, leading = namespace(terms), terms.shape[:-1]
    if isinstance(terms, np.ndarray):
        lines = count * np.arange(n_lines := math.prod(leading))
        sums = np.bincount((lines[:, None] + keys).ravel(), terms.ravel(), n_lines * count)
        return sums.reshape(*leading, count)
    order, last = xp.argsort(keys), len(leading)
    edges = xp.searchsorted(xp.take(keys, order), xp.arange(count + 1, device=keys.device))
    running = xp.cumulative_sum(xp.take(terms, order, axis=last), axis=last, include_initial=True)
    reached = xp.take(running, edges, axis=last)
    return reached[..., 1:] - reached[..., :-1]


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Rising eigenvalues and their vectors. A matrix that is not finite gets NaN, and no error."""
    xp = namespace(matrices)
    finite = xp.all(xp.isfinite(matrices), axis=(-2, -1))[..., None]
    values, vectors = _decomposed("eigh", xp.where(finite[..., None], matrices, identity(matrices)))
    return xp.where(finite, values, xp.nan), vectors


def svd(matrices: Array) -> tuple[Array, ...]:
    return _decomposed("svd", matrices)


def _decomposed(name: str, matrices: Array) -> tuple[Array, ...]:
    place = Place.of(matrices)
    able = place.able_to(name)
    return tuple(map(place.put, getattr(able.xp.linalg, name)(able.put(matrices))))


def from_spectrum(values: Array, vectors: Array) -> Array:
    """The inverse of `eigh`."""
    matrices = (vectors * values[..., None, :]) @ transposed(vectors)
    return (matrices + transposed(matrices)) / 2


def normal_cdf(z: Array) -> Array:
    """Through erfc, since torch's own loses its digits in the lower tail."""
    return _special("erfc", z * -math.sqrt(0.5)) / 2


def log_normal_cdf(z: Array) -> Array:
    return _special("log_ndtr", z)


def normal_quantile(levels: Array) -> Array:
    return _special("ndtri", levels)


def _special(name: str, values: Array) -> Array:
    """The backend's own function of this name, or else SciPy's."""
    place = Place.of(values)
    if place.backend == "torch":
        function = getattr(sys.modules["torch"].special, name)
        return place.put(function(place.able_to(name).put(values)))
    if place.backend == "cupy":
        return getattr(import_module("cupyx.scipy.special"), name)(values)
    return place.put(getattr(scipy.special, name)(to_numpy(values)), dtype_of(values))
