"""`GaussianMixture` as a drop-in for scikit-learn's."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn import mixture as sklearn_mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gmm_accel as ga
from gmm_accel import reference
from tests.conftest import PRESENT
from tests.helpers import KINDS, assert_same_fit, blobs, error, host, plain_em, start_for

ARRAYS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@parametrize_with_checks([ga.GaussianMixture(), ga.BayesianGaussianMixture()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
def test_it_has_every_argument_method_and_attribute_of_scikit_learn(name):
    ours, theirs = (
        getattr(module, name)(n_components=2).fit(blobs()[0]) for module in (ga, sklearn_mixture)
    )
    assert set(inspect.signature(type(theirs)).parameters) <= set(ours.get_params())
    for attribute in (key for key in dir(theirs) if not key.startswith("_")):
        if attribute.endswith("_") and attribute != "lower_bounds_":
            assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert hasattr(ours, attribute)


def test_pipeline_grid_search_clone_and_pickle():
    X, labels = blobs(gap=12)
    pipeline = make_pipeline(StandardScaler(), ga.GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=2).fit(X)
    assert adjusted_rand_score(labels, pickle.loads(pickle.dumps(search)).predict(X)) > 0.99
    assert not hasattr(clone(search.best_estimator_[-1]), "means_")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("given", "kept"), [("float32", "float32"), ("float64", "float64"), ("int32", "float64")]
)
def test_results_follow_the_input(xp, kind, given, kept):
    X = xp((10 * blobs(n=90, gap=9)[0]).astype(given))
    model = ga.GaussianMixture(2, covariance_type=kind, n_init=1, random_state=0).fit(X)
    results = [getattr(model, name) for name in ARRAYS]
    results += [model.predict_proba(X), model.score_samples(X), model.sample(3)[0]]
    assert all(xp.owns(result) and host(result).dtype == kept for result in results)
    assert xp.owns(model.predict(X))
    assert isinstance(model.score(X), float)
    assert np.array_equal(model.predict(host(X).tolist()), host(model.predict(X)))


def test_halves_compute_in_float32():
    X = blobs()[0].astype("float16")
    half, single = (plain_em(start_for(X, 3)).fit(rows) for rows in (X, X.astype("float32")))
    assert half.means_.dtype == half.score_samples(X).dtype == np.float32
    assert_same_fit(half, single, 0)


def test_the_default_strict_device_works_as_the_other_does():
    strict, X = pytest.importorskip("array_api_strict"), blobs(n=90, gap=9)[0]
    model = ga.GaussianMixture(3, n_init=2, random_state=0).fit(strict.asarray(X))
    assert model.predict(strict.asarray(X)).device == strict.Device("CPU_DEVICE")
    assert_same_fit(model, ga.GaussianMixture(3, n_init=2, random_state=0).fit(X), 1e-7)


def test_a_device_without_float64_works_in_float32():
    strict = pytest.importorskip("array_api_strict")
    X, labels = blobs(gap=12)
    rows = strict.asarray((10 * X).astype("int32"), device=strict.Device("no_float64"))
    model = ga.GaussianMixture(3, random_state=0).fit(rows)
    assert (model.means_.dtype, model.means_.device) == (strict.float32, rows.device)
    assert adjusted_rand_score(labels, host(model.predict(rows))) > 0.99
    assert model.score(rows) == pytest.approx(model.score(host(rows)), rel=1e-5)


@pytest.mark.parametrize("name", [name for name in PRESENT if "strict" not in name])
def test_backend_moves_the_work_and_not_the_results(xp, name):
    backend, _, device = name.partition("-")
    X = blobs()[0]
    model = plain_em(start_for(X, 3), backend=backend, device=device or None).fit(xp(X))
    assert xp.owns(model.means_)
    assert xp.owns(model.predict(xp(X)))
    assert_same_fit(model, reference.fit(X, *start_for(X, 3), max_iter=3), 1e-9)
    assert backend in ga.available_backends()


@pytest.mark.parametrize("method", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_every_kind_of_start_begins_alike_on_every_backend(where, method):
    X, labels = blobs(n=300, d=2, k=2, gap=12, seed=3)
    settings = {"init_params": method, "n_init": 4, "random_state": 0}
    first = ga.GaussianMixture(2, max_iter=1, engine=where.engine, **settings).fit(where(X))
    assert first.lower_bound_ == pytest.approx(
        ga.GaussianMixture(2, max_iter=1, **settings).fit(X).lower_bound_
    )
    model = ga.GaussianMixture(2, engine=where.engine, **settings)
    assert adjusted_rand_score(labels, host(model.fit_predict(where(X)))) > 0.95


def test_given_means_keep_their_order():
    X, labels = blobs(gap=12)
    means = [X[labels == k].mean(axis=0) for k in (2, 0, 1)]
    assert error(ga.GaussianMixture(3, means_init=means).fit(X).means_, means) < 0.01


@pytest.mark.parametrize(
    "seed", [lambda: 5, lambda: np.random.default_rng(5), lambda: np.random.RandomState(5)]
)
def test_one_seed_gives_the_same_bits_and_leaves_global_state_alone(seed):
    X, before = blobs()[0], np.random.get_state()[1].copy()
    assert_same_fit(*(ga.GaussianMixture(4, random_state=seed()).fit(X) for _ in range(2)), 0)
    assert np.array_equal(np.random.get_state()[1], before)


def test_no_seed_follows_the_global_one():
    def means(seed):
        np.random.seed(seed)
        return ga.GaussianMixture(4, n_init=1, max_iter=0).fit(blobs()[0]).means_

    assert np.array_equal(means(0), means(0))
    assert not np.array_equal(means(0), means(1))


def test_a_warm_start_goes_on_where_the_last_fit_stopped():
    X, _ = blobs()
    model = plain_em(start_for(X, 3), passes=2, warm_start=True).fit(X).fit(X)
    assert_same_fit(model, plain_em(start_for(X, 3), passes=4).fit(X), 1e-12)


def test_a_fit_that_does_not_converge_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=3") as caught:
        model = ga.GaussianMixture(3, max_iter=3, random_state=0).fit(blobs()[0])
    assert (model.converged_, model.n_iter_, caught[0].filename) == (False, 3, __file__)


@pytest.mark.parametrize("triangle", ["upper", "lower"])
def test_assigned_and_edited_parameters_are_seen(xp, triangle):
    X, model = blobs()[0], ga.GaussianMixture(3)
    weights, means, covariances = start_for(X, 3)
    with pytest.raises(NotFittedError):
        model.predict(X)
    upper, lower = (
        np.linalg.inv(np.linalg.cholesky(covariances)).mT,
        np.linalg.cholesky(np.linalg.inv(covariances)),
    )
    model.weights_, model.means_ = weights.tolist(), xp(means) + 0
    model.precisions_cholesky_ = xp(upper if triangle == "upper" else lower)
    assert error(model.mixture_.covariances, covariances) < 1e-9
    model.means_[0, 0] = means[0, 0] = 4.0
    assert error(model.score_samples(X), reference.e_step(X, weights, means, covariances)[1]) < 1e-9


def test_column_names_are_kept_and_checked():
    frame = pytest.importorskip("pandas").DataFrame(blobs()[0], columns=["a", "b", "c"])
    model = ga.GaussianMixture(2, n_init=1).fit(frame)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert isinstance(model.predict(frame), np.ndarray)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])
    assert not hasattr(model.fit(frame.to_numpy()), "feature_names_in_")


def test_weighted_criteria_count_repeats_and_icl_adds_the_doubt(xp):
    X, weights = blobs()[0], np.arange(600) % 3
    model = plain_em(start_for(X, 3)).fit(xp(X))
    for method in (model.score, model.bic, model.aic, model.icl):
        assert method(xp(X), sample_weight=xp(weights)) == pytest.approx(
            method(np.repeat(X, weights, axis=0))
        )
    doubt = -2 * np.log(model.predict_proba(X).max(axis=1)).sum()
    assert model.icl(X) == pytest.approx(model.bic(X) + doubt)


def test_verbose_shows_a_progress_bar(capsys):
    plain_em(start_for(blobs()[0], 3), passes=7, verbose=1).fit(blobs()[0])
    assert "7 passes" in capsys.readouterr().err


def test_importing_and_a_tiny_fit_load_no_heavy_library():
    code = (
        "import sys, gmm_accel; gmm_accel.GaussianMixture(2).fit([[0.], [1], [2], [8], [9], [11]]);"
        "print(*{'torch', 'cupy', 'matplotlib', 'dask'} & set(sys.modules), end='.')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "."
