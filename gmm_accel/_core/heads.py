"""A batch of mixtures that each score one row, as in a mixture density network.

Nothing here reads a value on the host, so torch can compile it and it never waits for a GPU.
"""

import math
import sys

from .._arrays.linalg import log_sum_exp, solve_lower
from .._arrays.place import Array, namespace
from .._arrays.records import gather
from .forms import DENSE, form_of
from .parameters import LOG_TWO_PI, Parameters


def log_density_from_covariances(
    log_weights: Array, means: Array, covariances: Array, rows: Array
) -> Array:
    """Normal mixtures' log-densities (B,) of rows (B, D). A covariance that is none gives NaN.

    A factor that serves one row is not worth inverting, so this makes no `Components`.
    """
    xp, offsets = namespace(rows), rows[:, None, :] - means  # (B, K, D)
    if form_of(covariances, means) is DENSE:
        lower, failed = DENSE.cholesky(DENSE.symmetric(covariances))
        whitened = solve_lower(lower, offsets[..., None])[..., 0]
        terms = whitened * whitened + 2 * xp.log(DENSE.diagonal(lower))
        terms = xp.where(failed[..., None], math.nan, terms)
    else:
        terms = offsets * offsets / covariances + xp.log(covariances)
    scores = log_weights - 0.5 * xp.sum(terms, axis=-1)
    return log_sum_exp(scores) - means.shape[-1] * LOG_TWO_PI / 2


def sample_in_graph(parameters: Parameters, n_rows: int) -> Array:
    """Rows (B, N, D) from torch's own generator, which is the one that a compiled graph can use."""
    torch, form, means = sys.modules["torch"], parameters.form, parameters.means
    labels = torch.multinomial(parameters.weights.detach(), n_rows, replacement=True)
    centres, roots = gather(means, labels), form.roots(parameters.factors).to(means.dtype)
    roots = gather(roots, labels) if roots.shape[1] > 1 else roots
    return centres + form.apply(roots, torch.randn_like(centres)[..., None])[..., 0]
