"""A batch of mixtures that each meet one row, as a network's outputs do.

Nothing here reads a value, so it compiles and never waits for a device.
"""

import math
import sys

from .._arrays.linalg import log_sum_exp, matmul, solve_lower, transposed
from .._arrays.place import Array, namespace
from .._arrays.records import gather
from . import expectation
from .forms import DENSE, form_of
from .parameters import LOG_TWO_PI, Components, Parameters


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


def log_density(components: Components, rows: Array) -> Array:
    """The log-densities (B,) of rows (B, D) under components of any family."""
    xp, offsets = namespace(rows), expectation.differences(rows[..., None], components.means)
    distances = expectation.distances(offsets, components)  # (B, K, 1)
    if components.projections is not None:
        projected = matmul(transposed(components.projections), offsets)
        distances = distances - xp.sum(projected * projected, axis=-2)
    if (dof := components.dof) is not None:
        distances = (dof + rows.shape[-1])[..., None] * expectation.tail_logs(distances, dof)
    scores = expectation.scores_from(distances, components.constants)
    return log_sum_exp(expectation.completed(scores, components.background, None)[..., 0])


def sample_in_graph(parameters: Parameters, n_rows: int) -> Array:
    """Rows (B, N, D) from torch's own generator, which is the one that a compiled graph can use."""
    torch, form, means = sys.modules["torch"], parameters.form, parameters.means
    labels = torch.multinomial(parameters.weights.detach(), n_rows, replacement=True)
    centres, roots = gather(means, labels), form.roots(parameters.factors).to(means.dtype)
    roots = gather(roots, labels) if roots.shape[1] > 1 else roots
    return centres + form.apply(roots, torch.randn_like(centres)[..., None])[..., 0]
