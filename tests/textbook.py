"""The richer models as their papers state them: dense, by SciPy, and sharing no code with ours."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t

from tests.helpers import host


def dense(model):
    """The covariances or scales (K, D, D) of an estimator."""
    (k, d), name = model.means_.shape, model.covariance_type
    if name == "low_rank":
        own = model.residual_variances_[..., None] * np.eye(d)
        return own + model.loadings_ @ model.loadings_.mT
    spread = model.scales_ if hasattr(model, "scales_") else model.covariances_
    spread = host(spread)
    if "spherical" in name:
        spread = spread[..., None] * np.ones(d)
    if "spherical" in name or "diag" in name or name in ("VEI", "EVI"):
        spread = spread[..., None] * np.eye(d)
    return np.broadcast_to(spread, (k, d, d))


def scores(X, weights, means, matrices, *, dof=None, errors=None, background=None, labels=None):
    """Each weight's log plus each log-density (N, K). A background's log-density adds a column."""
    if errors is not None:
        totals, offsets = matrices + errors[:, None], X[:, None] - means
        distances = (offsets[..., None, :] @ np.linalg.solve(totals, offsets[..., None]))[..., 0, 0]
        each = -(distances + np.linalg.slogdet(2 * np.pi * totals)[1]).T / 2
    elif dof is None:
        each = [multivariate_normal(*pair).logpdf(X) for pair in zip(means, matrices, strict=True)]
    else:
        each = [multivariate_t(*own).logpdf(X) for own in zip(means, matrices, dof, strict=True)]
    each = np.transpose(each) + np.log(weights)
    if background is not None:
        each = np.column_stack([each, np.full(len(X), np.log(1 - weights.sum()) + background)])
    if labels is not None:
        each[(labels[:, None] >= 0) & (labels[:, None] != np.arange(each.shape[1]))] = -np.inf
    return each


def true_rows(X, means, matrices, errors):
    """Each component's expectation (N, K, D) of rows without their errors, and its covariance."""
    gains = matrices @ np.linalg.inv(matrices + errors[:, None])
    return means + (gains @ (X[:, None] - means)[..., None])[..., 0], matrices - gains @ matrices


def em_step(X, weights, means, matrices, *, sample_weight=1.0, **model):
    """New weights, means and full matrices. Degrees of freedom stay as they are."""
    (k, d), dof, errors = means.shape, model.get("dof"), model.get("errors")
    responsibilities = softmax(scores(X, weights, means, matrices, **model), axis=1)
    responsibilities = responsibilities * np.reshape(sample_weight, (-1, 1))
    total, responsibilities = responsibilities.sum(), responsibilities[:, :k]
    rows, doubts, pulls = np.broadcast_to(X[:, None], (len(X), k, d)), 0.0, responsibilities
    if errors is not None:
        rows, doubts = true_rows(X, means, matrices, errors)
    if dof is not None:
        offsets = rows - means
        distances = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(matrices), offsets)
        pulls = responsibilities * (dof + d) / (dof + distances)
    means = np.einsum("nk,nki->ki", pulls, rows) / pulls.sum(axis=0)[:, None]
    squares = (rows - means)[..., None] * (rows - means)[..., None, :] + doubts
    counts = responsibilities.sum(axis=0)
    return counts / total, means, np.einsum("nk,nkij->kij", pulls, squares) / counts[:, None, None]


def constrained(kind, weights, matrices):
    """Full matrices (K, D, D) under the constraint of one of the six plain types."""
    d = matrices.shape[-1]
    if kind.startswith("tied"):
        matrices = np.broadcast_to(np.average(matrices, 0, weights), matrices.shape)
    if kind.endswith("spherical"):
        return np.trace(matrices, axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
    return matrices * np.eye(d) if kind.endswith("diag") else matrices


def random_errors(n, d, seed=0):
    """Covariances (n, d, d) of errors that are about half as wide as the groups of `blobs`."""
    roots = np.random.default_rng(seed).normal(size=(n, d, d)) / np.sqrt(4 * d)
    return roots @ roots.mT


def with_missing(X, weights, means, matrices, *, dof=None, errors=None, box=None):
    """Row by row, for rows with NaN: the log-densities, the expected rows, and an EM step.

    A background on the `box` (2, D) has the weight that the others leave.
    """
    (n, d), k = X.shape, len(weights)
    each, u = np.tile(np.log(weights), (n, 1)), np.ones((n, k))
    rows, spreads = np.zeros((n, k, d)), np.zeros((n, k, d, d))
    for i, j in np.ndindex(n, k):
        seen = ~np.isnan(X[i])
        total = (matrices[j] + (0 if errors is None else errors[i]))[np.ix_(seen, seen)]
        offset, gain = (X[i] - means[j])[seen], matrices[j][:, seen] @ np.linalg.inv(total)
        rows[i, j], spreads[i, j] = means[j] + gain @ offset, matrices[j] - gain @ matrices[j][seen]
        if seen.any() and dof is None:
            each[i, j] += multivariate_normal(cov=total).logpdf(offset)
        elif seen.any():
            each[i, j] += multivariate_t(shape=total, df=dof[j]).logpdf(offset)
            u[i, j] = (dof[j] + seen.sum()) / (dof[j] + offset @ np.linalg.solve(total, offset))
    if box is not None:
        own = np.log(1 - weights.sum()) - ~np.isnan(X) @ np.log(box[1] - box[0])
        each = np.column_stack([each, own])
    responsibilities = softmax(each, axis=1)
    r, outside = responsibilities[:, :k], responsibilities[:, k:].sum(axis=1, keepdims=True)
    expected = np.einsum("nk,nki->ni", r, rows)
    if box is not None:
        expected += outside * np.where(np.isnan(X), box.mean(axis=0), X)
    new_means = np.einsum("nk,nki->ki", r * u, rows) / (r * u).sum(axis=0)[:, None]
    squares = np.einsum("nk,nki,nkj->nkij", u, rows - new_means, rows - new_means) + spreads
    new_matrices = np.einsum("nk,nkij->kij", r / r.sum(axis=0), squares)
    return logsumexp(each, axis=1), expected, (r.mean(axis=0), new_means, new_matrices)
