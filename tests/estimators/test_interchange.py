"""To and from scikit-learn's own classes."""

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from sklearn.exceptions import NotFittedError

import gmm_accel as ga
from tests.helpers import KINDS, SKLEARN_KINDS, blobs, error

X = blobs(n=150, gap=6)[0]
QUICK = {"n_init": 1, "max_iter": 5, "random_state": 0}
CLASSES = ["GaussianMixture", "BayesianGaussianMixture"]


def assert_same_scores(ours, theirs):
    if not isinstance(ours, ga.BayesianGaussianMixture):  # scikit-learn's then gives no density
        assert error(ours.score_samples(X), theirs.score_samples(X)) < 1e-10
    assert error(ours.predict_proba(X), theirs.predict_proba(X)) < 1e-10


@pytest.mark.parametrize("kind", [*KINDS, "low_rank", "EEE", "VEI", "EEV"])
def test_to_sklearn_keeps_the_density(kind):
    ours = ga.GaussianMixture(3, covariance_type=kind, rank=1, **QUICK).fit(X)
    theirs = ours.to_sklearn()
    assert type(theirs) is sklearn.mixture.GaussianMixture
    assert_same_scores(ours, theirs)
    assert error(np.cov(theirs.sample(5000)[0].T), ours.mixture_.covariance()) < 0.1
    assert theirs.set_params(warm_start=True).fit(X).score(X) > ours.score(X) - 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_a_bayesian_fit_takes_its_posterior_along(kind):
    ours = ga.BayesianGaussianMixture(3, covariance_type=kind, **QUICK).fit(X)
    assert_same_scores(ours, ours.to_sklearn())


def test_any_backend_gives_numpy_copies(xp):
    ours = ga.GaussianMixture(2, means_init=xp(X[:2]), **QUICK).fit(xp(X.astype("float32")))
    theirs = ours.to_sklearn()
    assert type(theirs.means_init) is type(theirs.means_) is np.ndarray
    assert theirs.covariances_.dtype == np.float32
    theirs.means_ += 1
    assert error(theirs.means_ - 1, ours.means_) < 1e-6


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("kind", SKLEARN_KINDS)
def test_from_sklearn_scores_and_goes_on_alike(name, kind, tmp_path):
    settings = QUICK | {"covariance_type": kind, "tol": 0, "warm_start": True}
    theirs = getattr(sklearn.mixture, name)(n_components=3, **settings).fit(X)
    ours = ga.from_sklearn(theirs)
    assert type(ours) is getattr(ga, name)
    assert_same_scores(ours, ours.to_sklearn())
    ours.save(tmp_path / "model")
    assert_same_scores(ga.load(tmp_path / "model"), theirs)
    assert error(ours.set_params(accelerate=False).fit(X).means_, theirs.fit(X).means_) < 1e-8


def test_column_names_travel_both_ways():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    back = ga.from_sklearn(ga.GaussianMixture(2, **QUICK).fit(frame).to_sklearn())
    assert back.feature_names_in_.tolist() == ["a", "b", "c"]


def test_skl2onnx_converts_it():
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    ours, rows = ga.GaussianMixture(3, **QUICK).fit(X), X.astype("float32")
    graph = skl2onnx.to_onnx(ours.to_sklearn(), rows[:1])
    _, responsibilities = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})
    assert error(responsibilities, ours.predict_proba(X)) < 1e-4


def test_what_cannot_travel_is_named():
    for model in ga.StudentMixture(2, **QUICK), ga.GaussianMixture(2, background=True, **QUICK):
        with pytest.raises(ValueError, match="no Student components and no background"):
            model.fit(X).to_sklearn()
    with pytest.raises(TypeError, match=r"got gmm_accel\.GaussianMixture"):
        ga.from_sklearn(ga.GaussianMixture())
    with pytest.raises(NotFittedError):
        ga.from_sklearn(sklearn.mixture.GaussianMixture())


@pytest.mark.parametrize("method", ["sample", "to_sklearn", "summary"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError, match="instance is not fitted yet"):
        getattr(ga.GaussianMixture(), method)()


def test_a_bayesian_model_has_enough_degrees_of_freedom_for_the_columns_that_were_set_aside():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    rows = np.column_stack([rows, rows.sum(axis=1), np.ones(200)])
    theirs = ga.BayesianGaussianMixture(4, random_state=0).fit(rows).to_sklearn()
    assert theirs.degrees_of_freedom_.min() >= 4  # a Wishart needs more than D - 1
    assert np.isfinite(theirs.predict_proba(rows)).all()
