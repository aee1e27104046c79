"""From a given start, plain EM is the reference's, scikit-learn's and mclust's."""

import numpy as np
import pytest
from sklearn import mixture as sklearn_mixture

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import (
    KINDS,
    SKLEARN_KINDS,
    TOLERANCE,
    assert_same_fit,
    blobs,
    error,
    host,
    init_settings,
    plain_em,
    start_for,
)

MCLUST_ROUNDS = 5000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_weighted_iterations_equal_the_reference(where, kind, dtype):
    X = blobs(n=701, d=5)[0].astype(dtype)
    weights, start = np.random.default_rng(1).random(len(X)), start_for(X, 3, kind)
    model = plain_em(start, kind, 5, engine=where.engine).fit(
        where(X), sample_weight=where(weights)
    )
    wanted = reference.fit(X, *start, kind, sample_weight=weights, max_iter=5)
    assert_same_fit(model, wanted, TOLERANCE[dtype])
    assert error(model.lower_bounds_, wanted.mean_log_likelihoods) < TOLERANCE[dtype]
    assert (model.n_iter_, model.engine_, model.converged_) == (5, where.engine, False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", SKLEARN_KINDS)
def test_iterations_and_methods_equal_scikit_learn(where, kind, dtype):
    X = blobs(n=500, d=5)[0].astype(dtype)
    start, exact = start_for(X, 3, kind), X.astype(float)
    ours = plain_em(start, kind, 4, reg_covar=0.01, engine=where.engine).fit(where(X))
    theirs = sklearn_mixture.GaussianMixture(
        3, covariance_type=kind, tol=0, reg_covar=0.01, max_iter=4, **init_settings(start, kind)
    ).fit(exact)
    assert_same_fit(ours, theirs, TOLERANCE[dtype])
    for name in ("precisions_", "precisions_cholesky_", "lower_bound_"):
        assert error(getattr(ours, name), getattr(theirs, name)) < TOLERANCE[dtype]
    for name in ("predict_proba", "score_samples", "score", "bic", "aic"):
        assert error(getattr(ours, name)(where(X)), getattr(theirs, name)(exact)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 1), (13, 3), (300, 2)])
def test_odd_sizes_equal_the_reference(where, d, k, dtype):
    X = blobs(n=1501, d=d, k=k)[0].astype(dtype)
    start = start_for(X, k)
    model = plain_em(start, passes=2, engine=where.engine).fit(where(X))
    wanted = reference.fit(X, *start, max_iter=2)
    assert_same_fit(model, wanted, TOLERANCE[dtype])
    single = reference.e_step(X[:1], *wanted[:3])[1]
    assert error(model.score_samples(where(X[:1])), single) < TOLERANCE[dtype]


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_mean_that_jumps_far_keeps_its_covariance(where, kind):
    X = (blobs(n=400, d=5, k=1)[0] + 3e3).astype("float32")
    start = np.ones(1), np.zeros((1, 5)), np.eye(5)[None] if kind == "full" else np.ones((1, 5))
    model = plain_em(start, kind, 1, engine=where.engine).fit(where(X))
    assert_same_fit(model, reference.fit(X, *start, kind, max_iter=1), 1e-4)


def test_variances_that_shrink_a_millionfold_in_one_step_keep_their_digits(where):
    centres = np.array([[-1.0], [1.0]]) * np.ones(128)
    noise = np.random.default_rng(0).normal(size=(400, 128))
    X = (np.repeat(centres, 200, axis=0) + 1e-3 * noise).astype("float32")
    start = np.full(2, 0.5), centres, np.ones((2, 128))
    wanted = reference.fit(X, *start, "diag", max_iter=1)
    assert_same_fit(plain_em(start, "diag", 1, engine=where.engine).fit(where(X)), wanted, 1e-4)
    stepped, _ = ga.em_step(where(X), ga.Mixture(*map(where, start), covariance_type="diag"))
    assert error(host(stepped.covariances), wanted.covariances) < 1e-4


def test_a_numeric_tolerance_stops_where_scikit_learn_does():
    X, _ = blobs()
    settings = {"tol": 1e-4, "reg_covar": 1e-6, **init_settings(start_for(X, 3))}
    ours = ga.GaussianMixture(3, accelerate=False, **settings).fit(X)
    theirs = sklearn_mixture.GaussianMixture(3, **settings).fit(X)
    assert ours.converged_
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("key", ["converged", "weighted"])
def test_converged_fits_equal_mclust(where, expected, table, key):
    for case in expected[key]:
        X, kind, k = table(case["data"]), case["covariance_type"], case["n_components"]
        weights = case.get("sample_weight")
        start = reference.m_step(X, np.eye(k)[case["start_labels"]], kind, sample_weight=weights)
        model = plain_em(
            start, kind, MCLUST_ROUNDS, tol=1e-14, accelerate=True, engine=where.engine
        )
        model.fit(where(X), sample_weight=weights)
        total = model.score(X, sample_weight=weights) * (sum(weights) if weights else len(X))
        assert error(total, case["log_likelihood"]) < 1e-6
        if key == "weighted":  # it has the likelihood alone
            continue
        assert error(model.weights_, case["weights"]) < 1e-5
        assert error(model.means_, case["means"]) < 1e-5
        matrices = reference._as_matrices(host(model.covariances_), kind, k, X.shape[1])
        assert error(matrices, case["covariances"]) < 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_em_step_equals_the_reference(xp, kind):
    X, _ = blobs()
    start, weights = start_for(X, 3, kind), np.arange(len(X)) % 3
    mixture = ga.Mixture(*map(xp, start), kind)
    stepped, before = ga.em_step(xp(X), mixture, sample_weight=xp(weights), reg_covar=0.1)
    wanted = reference.fit(X, *start, kind, sample_weight=weights, reg_covar=0.1, max_iter=1)
    assert xp.owns(before)
    assert error(before, wanted.mean_log_likelihoods[0]) < 1e-9
    for name in ("weights", "means", "covariances"):
        assert error(getattr(stepped, name), getattr(wanted, name)) < 1e-9


def test_em_step_advances_a_batch_and_spares_an_empty_component(xp):
    tables = np.stack([blobs(seed=seed)[0] for seed in range(2)])
    weights, means, covariances = map(
        np.array, zip(*[start_for(X, 3) for X in tables], strict=True)
    )
    weights[1] = 0, 0.5, 0.5
    stepped, _ = ga.em_step(xp(tables), ga.Mixture(xp(weights), xp(means), xp(covariances)))
    wanted = reference.fit(tables[0], weights[0], means[0], covariances[0], max_iter=1)
    assert error(stepped[0].covariances, wanted.covariances) < 1e-9
    assert error(host(stepped.covariances)[1, 0], covariances[1, 0]) < 1e-12
