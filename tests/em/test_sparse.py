"""Sparse passes only speed a fit up: it ends at a fixed point of exact EM."""

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import gmm_accel as ga
from gmm_accel import GaussianMixture
from gmm_accel._em import sparse
from gmm_accel._engines.native.sparse import SparsePass
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")


@pytest.fixture(scope="module")
def patches():
    grey = load_sample_image("china.jpg").mean(axis=2)
    rows = extract_patches_2d(grey, (6, 6), max_patches=8000, random_state=0).reshape(8000, -1)
    return (rows + np.random.default_rng(0).random(rows.shape)).astype("float32")


@pytest.fixture
def sparse_passes(monkeypatch):
    """The number of candidates in each block that a sparse pass reads."""
    seen, accumulate = [], SparsePass.accumulate

    def counted(self, block):
        seen.append(int((block.candidates >= 0).sum()))
        return accumulate(self, block)

    monkeypatch.setattr(SparsePass, "accumulate", counted)
    return seen


def started(X, k, kind, **settings):
    model = GaussianMixture(k, covariance_type=kind, n_init=1, max_iter=0, random_state=0).fit(X)
    return model.set_params(warm_start=True, max_iter=1000, **settings)


@pytest.mark.parametrize(("kind", "k"), [("full", 40), ("diag", 160)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_passes_end_at_a_fixed_point(patches, kind, k, weighted, sparse_passes):
    weights = np.random.default_rng(0).integers(1, 4, len(patches)) if weighted else None
    model = started(patches, k, kind, reg_covar=0.01).fit(patches, sample_weight=weights)
    assert 0 < max(sparse_passes) < len(patches) * k / 5
    assert model.converged_
    assert np.diff(model.lower_bounds_).min() > -1e-4
    score = model.score(patches, sample_weight=weights)
    assert model.lower_bound_ == pytest.approx(score, abs=2e-3)
    stepped, _ = ga.em_step(patches, model.mixture_, sample_weight=weights, reg_covar=0.01)
    assert np.average(stepped.log_prob(patches), weights=weights) < score + 2e-3


def test_sparse_passes_give_the_same_bits_on_any_threads(patches, sparse_passes):
    one, three = (started(patches, 40, "full", n_jobs=n, tol=0.05).fit(patches) for n in (1, 3))
    assert sparse_passes
    np.testing.assert_array_equal(one.covariances_, three.covariances_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("reason", ["plain EM", "batches", "overlap"])
def test_passes_stay_exact(patches, reason, sparse_passes):
    X = patches
    if reason == "overlap":
        X = blobs(n=40_000, d=16, k=40, gap=0.5)[0].astype("float32")
    model = started(X, 40, "full", accelerate=reason != "plain EM").set_params(max_iter=8)
    if reason == "overlap":
        model.means_, model.covariances_ = model.means_ / 10, np.tile(np.eye(16), (40, 1, 1))
    model.fit(ga.batches([X]) if reason == "batches" else X)
    assert model.n_iter_ == 8
    assert not sparse_passes


def test_a_round_that_loses_exact_likelihood_is_undone(patches, monkeypatch):
    """Candidates that are wrong for every other row make the first round end below its start."""
    find, calls = sparse._candidates, []

    def wrong_at_first(step, parameters):
        candidates, objective = find(step, parameters)
        calls.append(parameters)
        if len(calls) == 1:
            candidates[0, ::2] = -1
            candidates[0, ::2, 0] = np.random.default_rng(0).integers(40, size=len(patches) // 2)
        return candidates, objective

    monkeypatch.setattr(sparse, "_candidates", wrong_at_first)
    model = started(patches, 40, "full", reg_covar=0.01, tol=0.01).fit(patches)
    assert len(calls) == 2  # no round follows the one that was undone
    assert np.diff(model.lower_bounds_).min() > -1e-4
