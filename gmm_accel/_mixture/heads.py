"""A batch of mixtures that each score one row, as in a mixture density network.

Nothing here reads a value on the host, so torch can compile it and it never waits for a GPU.
"""

import math
import sys

from .._arrays.linalg import log_sum_exp, solve_lower
from .._arrays.place import Array, namespace
from .._arrays.records import gather
from .._model.families.low_rank import LowRankParameters
from .._model.forms import DENSE, Form, form_of
from .._model.parameters import LOG_TWO_PI, Parameters


def log_density_from_covariances(
    log_weights: Array, means: Array, covariances: Array, rows: Array, /
) -> Array:
    """Normal mixtures' log-densities (B,) of rows (B, D). A covariance that is none gives NaN.

    A factor that serves one row is not worth inverting, so this makes no `Components`.
    """
    xp = namespace(rows)
    if form_of(covariances, means) is DENSE:
        lower, failed = DENSE.cholesky(DENSE.symmetric(covariances))
        log_weights = xp.where(failed, math.nan, log_weights)
        return log_density_from_roots(log_weights, means, lower, rows)
    offsets = rows[:, None, :] - means  # (B, K, D)
    return _mixed(log_weights, offsets * offsets / covariances + xp.log(covariances))


def log_density_from_roots(log_weights: Array, means: Array, lower: Array, rows: Array, /) -> Array:
    """The same from the covariances' Cholesky factors."""
    xp, offsets = namespace(rows), rows[:, None, :] - means
    whitened = solve_lower(lower, offsets[..., None])[..., 0]
    return _mixed(log_weights, whitened * whitened + 2 * xp.log(DENSE.diagonal(lower)))


def _mixed(log_weights: Array, terms: Array) -> Array:
    """From each column's part (B, K, D) of a squared distance plus a log-determinant."""
    scores = log_weights - 0.5 * namespace(terms).sum(terms, axis=-1)
    return log_sum_exp(scores) - int(terms.shape[-1]) * LOG_TWO_PI / 2


def sample_in_graph(parameters: Parameters, roots: Array, n_rows: int) -> Array:
    """Rows (B, N, D) from torch's own generator, which is the one that a compiled graph can use."""
    torch, means = sys.modules["torch"], parameters.means
    labels = torch.multinomial(parameters.weights.detach(), n_rows, replacement=True)
    centres, form = gather(means, labels), form_of(roots, means)

    def drawn(form: Form, matrices: Array) -> Array:
        own = gather(matrices, labels) if matrices.shape[1] > 1 else matrices
        noise = centres.new_empty((*labels.shape, own.shape[-1], 1)).normal_()
        return form.apply(own.to(means.dtype), noise)[..., 0]

    rows = centres + drawn(form, roots)
    if isinstance(parameters, LowRankParameters):
        rows = rows + drawn(DENSE, parameters.loadings)
    return rows
