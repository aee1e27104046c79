"""Components, rows and errors that are far larger than the rest cost the rest no digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from tests import textbook
from tests.helpers import blobs, host

X, GROUPS = blobs(d=4, k=2, gap=12)
MODELS = {
    **{kind: {"covariance_type": kind} for kind in ("full", "tied", "diag", "spherical", "VEE")},
    "low rank": {"covariance_type": "low_rank", "rank": 2},
    "student": {"dof": 5.0},
    "background": {"background": -60.0},
    "missing": {"covariance_type": "diag", "missing": "marginalize"},
}


def made(k, settings):
    estimator = ga.StudentMixture if "dof" in settings else ga.GaussianMixture
    return estimator(k, random_state=0, **settings)


def by_the_textbook(model, rows):
    dof, outside = (getattr(model, name, None) for name in ("dof_", "background_log_density_"))
    parts = model.weights_, model.means_, textbook.dense(model)
    scores = textbook.scores(rows, *parts, dof=dof)
    if outside is not None:
        own = np.log(model.background_weight_ + 1e-300) + outside
        scores = np.c_[scores, np.full(len(rows), own)]
    return logsumexp(scores, axis=1)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("distance", [1e4, 1e8, 1e12])
def test_a_far_component_spoils_no_score(xp, name, distance):
    model = made(2, MODELS[name]).fit(X)
    model.means_[1] += distance
    rows = np.r_[X[:50], X[:50] + distance]
    assert_allclose(host(model.score_samples(xp(rows))), by_the_textbook(model, rows), atol=1e-3)
    assert_allclose(model.score_samples(X), by_the_textbook(model, X), atol=1e-6)


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sentinel", [-9999, 1e9, 1e12])
def test_a_sentinel_row_costs_no_group(name, sentinel):
    rows = np.r_[X, np.full((1, 4), sentinel)]
    if name == "missing":
        rows[:-1][np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    model = made(2 if name in ("background", "student") else 3, MODELS[name]).fit(rows)
    assert adjusted_rand_score(GROUPS, model.predict(X)) > 0.99
    assert_allclose(model.score_samples(X), by_the_textbook(model, X), atol=1e-6)


@pytest.mark.parametrize(
    "settings", [{}, {"prior": ga.Prior()}, {"background": True}, {"covariance_type": "diag"}]
)
@pytest.mark.parametrize("engine", ["portable", "native"])
def test_any_number_with_a_huge_variance_is_a_missing_value(settings, engine):
    gaps = np.random.default_rng(1).random(X.shape) < 0.15
    missing = made(2, settings | {"missing": "marginalize"}).fit(np.where(gaps, np.nan, X))
    vague = made(2, settings | {"engine": engine})
    vague.fit(np.where(gaps, -999, X), error_covariance=np.where(gaps, 1e14, 0))
    assert_allclose(vague.means_, missing.means_, atol=0.01)
    assert_allclose(vague.covariances_, missing.covariances_, atol=0.01)


def test_conditioning_keeps_logits_that_lie_far_apart():
    head = ga.Mixture.from_logits([0.0, -800], [[0.0, 0], [100, 100]], [1.0, 1], "spherical")
    assert head.condition([0], [100.0]).mean()[0] == pytest.approx(100)
    assert head.marginal([1]).log_prob([[100.0]])[0] == pytest.approx(-800.9189, abs=1e-4)
