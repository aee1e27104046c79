"""Mixtures of factor analysers are the dense models that they stand for, without their memory."""

import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from tests import textbook
from tests.helpers import error


def low_rank(k, rank, **settings):
    return ga.GaussianMixture(k, covariance_type="low_rank", rank=rank, random_state=0, **settings)


def planted(n, d, k, rank, gap=1.0):
    """Rows, their groups and each group's covariance's loadings. The noise has variance 1/4."""
    rng, groups = np.random.default_rng(0), np.arange(n) % k
    loadings, means = rng.normal(size=(k, d, rank)), gap * rng.normal(size=(k, d))
    rows = means[groups] + rng.normal(size=(n, d)) / 2
    for group in range(k):
        rows[group::k] += rng.normal(size=(len(rows[group::k]), rank)) @ loadings[group].T
    return rows, groups, loadings


@pytest.mark.parametrize("rank", [1, 3])
def test_one_component_reaches_scikit_learns_factor_analysis(rank):
    X = load_wine().data
    other = FactorAnalysis(rank, tol=1e-9, max_iter=5000, svd_method="lapack").fit(X / X.std(0))
    model = low_rank(1, rank).fit(X)
    assert model.score(X) + np.log(X.std(0)).sum() > other.score(X / X.std(0)) - 1e-4
    assert (
        error(model.covariances_[0] / np.outer(X.std(0), X.std(0)), other.get_covariance()) < 0.01
    )


@pytest.mark.parametrize(("dtype", "shift"), [("float64", 0), ("float32", 0), ("float32", 1e4)])
def test_planted_factors_are_recovered(dtype, shift):
    X, groups, loadings = planted(3000, 40, 3, 2)
    model = low_rank(3, 2).fit((X + shift).astype(dtype))
    found = model.predict(X + shift)
    assert adjusted_rand_score(groups, found) == 1
    wanted = loadings @ loadings.mT + np.eye(40) / 4
    assert error(model.covariances_[found[:3]], wanted) < 0.15
    assert error(model.covariances_, textbook.dense(model)) < 1e-6


def test_groups_far_apart_keep_their_digits_in_float32():
    X = planted(600, 12, 2, 2, gap=1e3)[0].astype("float32")
    narrow, wide = (low_rank(2, 2, n_init=1).fit(rows) for rows in (X, X.astype(float)))
    assert narrow.score(X) == pytest.approx(wide.score(X), abs=0.01)


def test_nothing_is_as_large_as_a_covariance_matrix():
    X = planted(60, 12_288, 2, 2)[0].astype("float32")
    tracemalloc.start()
    model = low_rank(2, 2, max_iter=6).fit(X)
    model.bic(X), model.sample(3), model.summary(), model.mixture_.condition([0], [0.0])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12_288**2 * 4 / 2


def test_the_parameter_count_leaves_out_the_rotations():
    X = planted(100, 9, 2, 3)[0]
    model = low_rank(2, 3, max_iter=1, n_init=1).fit(X)
    each = 9 + 9 + 9 * 3 - 3
    assert model.aic(X) == pytest.approx(2 * (2 * each + 1) - 2 * len(X) * model.score(X))


@pytest.mark.parametrize("rank", [None, 0, 1.5])
def test_the_rank_is_checked(rank):
    with pytest.raises(ValueError, match="rank"):
        low_rank(1, rank).fit(np.eye(4))


def test_a_rank_of_all_the_columns_or_more_gives_the_full_model():
    X = planted(300, 3, 1, 2)[0]
    assert low_rank(1, 5).fit(X).score(X) == pytest.approx(
        ga.GaussianMixture().fit(X).score(X), 1e-4
    )


def test_the_mean_of_a_conditional_builds_nothing_d_by_d():
    rows = planted(100, 1500, 2, 2)[0]
    given = low_rank(2, 2, n_init=1, tol=1e9).fit(rows).mixture_.condition([0], rows[:3, :1])
    tracemalloc.start()
    given.mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500**2
