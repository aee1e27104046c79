"""The search among neighbours keeps each row's candidates right, without scoring every pair."""

import numpy as np
import pytest
from sklearn import mixture
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import gmm_accel as ga
from gmm_accel._data.dataset import Dataset, as_source
from gmm_accel._em import candidates
from gmm_accel._em.step import Step
from gmm_accel._engines.native.exact import ExactPass
from gmm_accel._model.block import Block
from gmm_accel._model.covariance import covariance_type_named
from gmm_accel._model.families.gaussian import Gaussian
from gmm_accel._model.parameters import Parameters
from gmm_accel._search.posing import pose
from gmm_accel._search.spec import FitOptions, ModelSpec

pytestmark = pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")


def search_on(X, k, **options):
    spec = ModelSpec(k, Gaussian(covariance_type_named("diag")))
    problem = pose(spec, Dataset.of(as_source(Block(rows=X)), k), FitOptions(**options))
    step = Step(problem.data, problem.rule)
    return step, candidates.CandidateSearch(step, np.random.default_rng(0))


def spheres(means, variance):
    variances = np.full((1, *means.shape), float(variance))
    weights = np.full((1, len(means)), 1 / len(means))
    return Parameters(
        weights=weights, means=means[None], covariances=variances, factors=variances**-0.5
    )


def loss(step, data, parameters):
    """The mean log-likelihood that the candidates leave out."""
    return step(parameters).objective[0] - Step(data, step.rule)(parameters).objective[0]


@pytest.fixture
def exact_pairs(monkeypatch):
    """Counts the pairs of a row and a component that the native engine's exact passes score."""
    count = [0]
    for name in ("accumulate", "score"):

        def counted(self, block, *more, original=getattr(ExactPass, name)):  # noqa: B008
            count[0] += block.n_rows * self.arranged.batch * self.arranged.n_components
            return original(self, block, *more)

        monkeypatch.setattr(ExactPass, name, counted)
    return count


def test_candidates_follow_components_that_move(exact_pairs):
    rng = np.random.default_rng(0)
    X, means = rng.random((40_000, 2)), rng.random((2000, 2))
    step, search = search_on(X, 2000)
    stale = search.data_for(spheres(means, 2e-5))
    exact_pairs[0] = 0
    for _ in range(6):
        means = means + 0.004 * rng.normal(size=means.shape)
        data = search.data_for(spheres(means, 2e-5))
    assert exact_pairs[0] < 0.25 * 40_000 * 2000
    assert 0 <= loss(step, data, spheres(means, 2e-5)) < 0.01
    assert loss(step, stale, spheres(means, 2e-5)) > 0.1


def test_all_pairs_are_scored_where_neighbours_cannot_tell():
    rng = np.random.default_rng(0)
    means = 3 * rng.normal(size=(1000, 16))
    step, search = search_on(np.repeat(means, 10, axis=0) + rng.normal(size=(10_000, 16)), 1000)
    search.data_for(spheres(means, 1))
    shuffled = spheres(rng.permutation(means), 1)
    assert loss(step, search.data_for(shuffled), shuffled) < 1e-6


def test_passes_stay_exact_where_many_components_share_each_row():
    rng = np.random.default_rng(0)
    _, search = search_on(rng.random((5000, 2)), 2000)
    assert not search.data_for(spheres(rng.random((2000, 2)), 0.01)).sparse


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
def test_the_triton_engine_searches_too(kernels, monkeypatch):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    monkeypatch.setattr(candidates, "_saving", lambda *_: 10.0)
    monkeypatch.setattr(candidates, "_PROBED_ROWS", 16)
    means = np.column_stack([np.arange(12.0), np.zeros(12)])
    X = np.repeat(means, 8, axis=0) + 0.2 * rng.normal(size=(96, 2))
    _, search = search_on(torch.asarray(X, device=kernels), 12, engine="triton")
    search.data_for(spheres(means, 0.1))
    data = search.data_for(moved := spheres(means + 0.7, 0.1))
    step, _ = search_on(X, 12)
    assert data.sparse
    assert abs(loss(step, data, moved)) < 1e-3


@pytest.mark.parametrize(
    ("kind", "k"), [pytest.param("full", 150, marks=pytest.mark.thorough), ("diag", 400)]
)
def test_a_fit_of_many_components_scores_few_pairs_and_beats_scikit_learn(kind, k, exact_pairs):
    grey = load_sample_image("china.jpg").mean(axis=2)
    rows = extract_patches_2d(grey, (4, 4), max_patches=30_000, random_state=0).reshape(-1, 16)
    rows = (rows + np.random.default_rng(0).random(rows.shape)).astype("float32")
    X, held = rows[:24_000], rows[24_000:]
    model = ga.GaussianMixture(k, covariance_type=kind, random_state=0, n_jobs=1).fit(X)
    assert exact_pairs[0] < 15 * len(X) * k
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-4)
    other = ga.GaussianMixture(k, covariance_type=kind, random_state=0, n_jobs=3).fit(X)
    np.testing.assert_array_equal(other.covariances_, model.covariances_)
    peer = mixture.GaussianMixture(k, covariance_type=kind, max_iter=5, random_state=0)
    peer.fit(X.astype(float))
    assert model.score(held) > peer.score(held)
