"""Sparse passes and bursts only hurry a fit: it ends at a fixed point of exact EM."""

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import gmm_accel as ga
from gmm_accel import GaussianMixture, reference
from gmm_accel._arrays.place import HOST
from gmm_accel._core.block import Block
from gmm_accel._core.families import covariance_type_named
from gmm_accel._engines.numba import bursts
from gmm_accel._engines.numba.sparse import SparsePass
from tests.helpers import KINDS, blobs, error, init_settings, start_for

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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [100, 700])
def test_a_burst_is_plain_em(kind, n):
    sets, weights = [blobs(n=n, seed=seed)[0] for seed in range(2)], np.arange(n) % 3
    starts = [start_for(X, 3, kind) for X in sets]
    batch = ga.Mixture(*map(np.array, zip(*starts, strict=True)), kind)._parameters(HOST)
    block, own = (
        Block(rows=np.array(sets), weights=np.array([weights] * 2)),
        covariance_type_named(kind),
    )
    found = bursts.plain_steps(block, batch, own, 0.01, np.zeros((2, 3)), 5, "float64")
    for b, (X, start) in enumerate(zip(sets, starts, strict=True)):
        wanted = reference.fit(
            np.repeat(X, weights, axis=0), *start, kind, reg_covar=0.01, max_iter=5
        )
        assert error(found.means[b], wanted[1]) < 1e-9
        assert error(own.squeeze(found.covariances)[b], np.asarray(wanted[2])) < 1e-9


def test_a_burst_stops_short_of_the_floor():
    X = np.concatenate([blobs(n=100, k=1)[0], np.full((10, 3), 9.0)])
    start = ga.Mixture([0.9, 0.1], [[0.0] * 3, [9.0] * 3], [np.eye(3)] * 2)._parameters(HOST)
    full, least = covariance_type_named("full"), np.full((1, 3), 1e-4)
    found = bursts.plain_steps(Block(rows=X[None]), start, full, 1e-6, least, 50, "float64")
    np.testing.assert_array_equal(found.covariances, start.covariances)


def test_slow_small_fits_need_fewer_passes_on_the_fused_engine():
    X, _ = blobs(n=400, d=2, k=4, gap=1.0)
    start = init_settings(start_for(X, 4, "diag"), "diag")
    fused, portable = (
        GaussianMixture(4, covariance_type="diag", engine=engine, tol=1e-11, **start).fit(X)
        for engine in ("numba", "portable")
    )
    assert fused.n_iter_ < portable.n_iter_ / 2
    assert np.diff(fused.lower_bounds_).min() > -1e-12
    assert fused.lower_bound_ == pytest.approx(portable.lower_bound_, abs=1e-7)
