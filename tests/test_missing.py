"""NaN as unobserved."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import KINDS, TOLERANCE, assert_same_fit, blobs, error, host, plain_em, start_for


def punctured(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def textbook(X, row_weights, start, kind):
    """Row by row: the next parameters, the log-densities and the expected rows."""
    (weights, means, covariances), (n, d) = start, X.shape
    matrices, k = reference._as_matrices(covariances, kind, len(weights), d), len(weights)
    joint, filled, doubt = (
        np.tile(np.log(weights), (n, 1)),
        np.zeros((n, k, d)),
        np.zeros((n, k, d, d)),
    )
    for i, x in enumerate(X):
        seen = ~np.isnan(x)
        for j, (mean, matrix) in enumerate(zip(means, matrices, strict=True)):
            gain = matrix[:, seen] @ np.linalg.inv(matrix[np.ix_(seen, seen)])
            filled[i, j], doubt[i, j] = mean + gain @ (x - mean)[seen], matrix - gain @ matrix[seen]
            if seen.any():
                joint[i, j] += multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)]).logpdf(
                    x[seen]
                )
    log_density = logsumexp(joint, axis=1)
    shares = np.exp(joint - log_density[:, None])
    mass = shares * row_weights[:, None]
    new_means = np.einsum("nk,nkd->kd", mass, filled) / mass.sum(axis=0)[:, None]
    offsets = filled - new_means
    scatter = np.einsum("nk,nkij->kij", mass, doubt + offsets[..., None] * offsets[:, :, None])
    new = (
        scatter.sum(axis=0) / mass.sum()
        if "tied" in kind
        else scatter / mass.sum(axis=0)[:, None, None]
    )
    new = new if kind in ("full", "tied") else np.diagonal(new, axis1=-2, axis2=-1)
    new = new.mean(axis=-1) if "spherical" in kind else new
    return (
        (mass.sum(axis=0) / mass.sum(), new_means, new),
        log_density,
        np.einsum("nk,nkd->nd", shares, filled),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_iteration_scores_and_imputation_equal_the_textbook(where, kind, dtype):
    whole = blobs(n=150, d=5)[0].astype(dtype)
    X, start, weights = punctured(whole, 0.2), start_for(whole, 2, kind), 1.0 + np.arange(150) % 2
    X[3] = np.nan
    settings = {"missing": "marginalize", "engine": where.engine}
    stepped, log_density, filled = textbook(X.astype(float), weights, start, kind)
    model = plain_em(start, kind, 1, **settings).fit(where(X), sample_weight=weights)
    assert_same_fit(model, stepped, TOLERANCE[dtype])
    assert error(model.lower_bound_, np.average(log_density, weights=weights)) < TOLERANCE[dtype]
    unmoved = plain_em(start, kind, 0, **settings).fit(where(X))
    assert error(unmoved.score_samples(where(X)), log_density) < TOLERANCE[dtype]
    imputed = host(unmoved.impute(where(X)))
    assert error(imputed, filled) < TOLERANCE[dtype]
    assert np.array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("n_sets", [1, 2])
def test_a_step_from_far_away_equals_the_textbook(where, kind, n_sets):
    """The moments are taken again around the new means, in columns with gaps and without."""
    whole, labels = blobs(n=60, k=2, gap=1e3)
    weights, means, covariances = reference.m_step(whole, np.eye(2)[labels], kind)
    start, sets = (weights, means + 60, covariances), [punctured(whole, 0.1, s) for s in (0, 1)]
    rows = np.array(sets[:n_sets], "float32")
    rows[..., 0] = whole[:, 0]
    settings = plain_em(start, kind, 1, missing="marginalize", engine=where.engine).get_params()
    batch = ga.fit_batch(where(rows), **settings).mixture
    for b in range(n_sets):
        wanted = textbook(rows[b].astype(float), np.ones(60), start, kind)[0]
        assert error(batch[b].means, wanted[1]) < 1e-6
        assert error(batch[b].covariances, wanted[2]) < 1e-4


def test_air_quality_equals_lavaan(where, expected, table):
    X, wanted = table("airquality"), expected["missing"]
    model = ga.GaussianMixture(
        missing="marginalize", tol=1e-14, reg_covar=0, engine=where.engine
    ).fit(where(X))
    assert error(model.score(where(X)) * len(X), wanted["log_likelihood"]) < 1e-6
    assert error(host(model.means_)[0], wanted["mean"]) < 1e-6
    assert error(host(model.covariances_)[0], wanted["covariance"]) < 1e-6


@pytest.mark.parametrize("d", [4, 20])
def test_a_known_mixture_is_recovered_and_imputation_beats_column_means(d):
    whole, labels = blobs(n=3000, d=d, k=2, gap=6)
    X, truth = punctured(whole, 0.2), reference.m_step(whole, np.eye(2)[labels])
    model = ga.GaussianMixture(2, missing="marginalize", n_init=2, random_state=0).fit(X)
    order = np.abs(truth[1][:, None] - model.means_).sum(axis=-1).argmin(axis=1)
    assert error(model.means_[order], truth[1]) < 0.03
    assert error(model.covariances_[order], truth[2]) < 0.12
    by_means = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert np.mean((model.impute(X) - whole) ** 2) < 0.7 * np.mean((by_means - whole) ** 2)


def test_complete_rows_give_the_plain_fit():
    X, _ = blobs()
    fits = [
        ga.GaussianMixture(3, random_state=0, missing=how).fit(X)
        for how in ("raise", "marginalize")
    ]
    assert_same_fit(*fits, 0)


def test_a_column_with_no_values_is_named(xp):
    X = punctured(blobs()[0], 0.1)
    X[:, 2] = np.nan
    with pytest.raises(ValueError, match="Column 2 has no values"):
        ga.GaussianMixture(2, missing="marginalize").fit(xp(X))
