"""The branches that only a GPU takes, on array-api-strict's second device.

That library refuses whatever the standard lacks, and any mixing of host and device arrays. Here it
also follows CuPy's rule that an array's own card must be the current one. The same tests run on
the stand-in for Apple's GPU.
"""

import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from traceback import walk_stack

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._arrays import random
from gmm_accel._arrays.place import Place
from tests.helpers import Backend, blobs, error, host, init_settings, start_for

strict = pytest.importorskip("array_api_strict")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS, CLASSES = blobs(n=150, gap=16)
ROWS = ROWS.astype("float32")
PUNCTURED = np.where(np.arange(ROWS.size).reshape(ROWS.shape) % 11 == 0, np.nan, ROWS)
VIEWS = {"__getitem__", "reshape", "mT", "T", "broadcast_to", "permute_dims", "expand_dims"}


@pytest.fixture(params=["updated on the host", "updated on the card", "Apple's"])
def on_card(request, monkeypatch):
    """Puts an array on the stand-in."""
    if request.param == "Apple's":
        pytest.importorskip("torch")
        with import_module("tests.mps").standing_in():
            yield Backend("torch", "mps")
        return
    if request.param == "updated on the card":
        monkeypatch.setattr("gmm_accel._search.problem._SMALL_UPDATE", 0)
    yield from strict_card(monkeypatch)


def strict_card(monkeypatch):
    """Makes the second device a GPU, and fails a test that computed on it while not current."""
    on_card = Backend("array_api_strict", "device1")
    depth, strays, new = [0], set(), type(on_card(0.0))._new

    @contextmanager
    def current(place):
        depth[0] += place.is_gpu
        try:
            yield
        finally:
            depth[0] -= place.is_gpu

    def watched(cls, values, /, device):
        if not depth[0] and device == strict.Device("device1"):
            frames = [frame for frame, _ in walk_stack(sys._getframe(1))]
            own = [f for f in frames if f.f_globals["__name__"].startswith("gmm_accel")]
            if own and frames[0].f_code.co_name not in VIEWS:
                strays.add(
                    " < ".join(f"{Path(f.f_code.co_filename).name}:{f.f_lineno}" for f in own[:3])
                )
        return new(values, device=device)

    monkeypatch.setattr(Place, "is_gpu", property(lambda own: own.backend == "array_api_strict"))
    monkeypatch.setattr(Place, "current", current)
    monkeypatch.setattr(type(on_card(0.0)), "_new", classmethod(watched))
    monkeypatch.setattr(random, "_on_gpu", lambda seed, shape, place, dtype: place.put(
        np.random.default_rng(seed).normal(size=shape), dtype
    ))  # fmt: skip
    yield on_card
    assert not strays


def quick(kind=ga.GaussianMixture, **settings):
    return kind(n_components=3, **{"random_state": 0, "n_init": 1, "max_iter": 4, **settings})


def from_a_start(kind=ga.GaussianMixture, covariance_type="full", **settings):
    """A fit whose path is the same wherever it runs."""
    means = np.stack([ROWS[k == CLASSES].mean(axis=0) for k in range(3)])
    return quick(kind, covariance_type=covariance_type, means_init=means, tol=0, **settings)


MODELS = {
    **{kind: (from_a_start(covariance_type=kind), {}) for kind in ("tied", "diag", "VEI", "EVE")},
    "low rank": (from_a_start(covariance_type="low_rank", rank=1), {}),
    "student": (from_a_start(ga.StudentMixture, background=True), {}),
    "prior": (from_a_start(prior=ga.Prior(), fixed={"means": [0]}), {}),
    "weights": (from_a_start(shrinkage=0.1), {"sample_weight": 1.0 + CLASSES}),
    "labels": (from_a_start(), {"labels": np.where(np.arange(150) < 30, CLASSES, -1)}),
    "errors": (from_a_start(), {"error_covariance": np.full_like(ROWS, 0.1)}),
    "missing": (from_a_start(missing="marginalize"), {}),
    "missing, diag": (from_a_start(covariance_type="diag", missing="marginalize"), {}),
    "missing, student": (from_a_start(ga.StudentMixture, missing="marginalize"), {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_and_its_scores_are_the_hosts(on_card, name):
    model, given = MODELS[name]
    X = PUNCTURED if model.missing == "marginalize" else ROWS
    results = []
    for put in (np.asarray, on_card):
        model.fit(put(X), **{key: put(value) for key, value in given.items()})
        results.append([model.means_, model.covariances_, model.predict_proba(put(X))])
        results[-1] += [model.impute(put(X)), np.array(model.bic(put(X)))]
    assert on_card.owns(model.sample(3)[0])
    assert max(map(error, *results)) < 1e-3


@pytest.mark.parametrize(
    "model",
    [
        quick(n_init="auto"),
        quick(covariance_type="diag", init_params="kmeans", shrinkage="auto"),
        quick(ga.BayesianGaussianMixture),
    ],
    ids=["default", "k-means", "variational"],
)
def test_a_search_finds_the_groups(on_card, model):
    X = on_card(np.c_[ROWS, np.ones(150, "float32")])
    labels = host(model.fit(X).predict(X))
    assert len(set(zip(labels, CLASSES, strict=True))) == 3
    assert "weight" in model.summary()


def test_split_and_merge_mends_a_start_on_many_rows(on_card):
    X, classes = blobs(n=1200, d=2, k=8, gap=60)
    model = ga.GaussianMixture(8, covariance_type="diag", n_init=1, random_state=0, max_iter=8)
    labels = host(model.fit(on_card(X)).predict(on_card(X)))
    assert len(set(zip(labels, classes, strict=True))) == 8


def test_a_large_fit_finds_the_groups(on_card, monkeypatch):
    monkeypatch.setattr("gmm_accel._search.large._is_large", lambda problem: True)
    X, classes = blobs(n=45_000, d=2, gap=8)
    model = ga.GaussianMixture(3, covariance_type="tied", random_state=0).fit(on_card(X))
    wanted = np.stack([X[classes == k].mean(axis=0) for k in range(3)])
    assert error(model.means_, wanted[np.argsort(wanted[:, 0])]) < 0.02


def test_a_mixtures_methods_give_the_hosts_results(on_card):
    def results(put):
        X, mixture = put(ROWS), from_a_start(covariance_type="diag").fit(put(ROWS)).mixture_
        batch = mixture.adapt(X, lengths=[100, 50])
        return [
            *mixture.statistics(X, lengths=[100, 50]), *mixture.top_components(X, 2),
            mixture.weights, mixture.mahalanobis(X), mixture.covariance(), batch[1].means,
            mixture.fisher_vectors(X[:20, :]), mixture.marginal([0]).log_prob(X[:, :1]),
            mixture.condition([0], X[:4, :1]).mean(), batch.log_prob_each(X[:2, :]),
            ga.em_step(X, mixture)[0].means, mixture.to("numpy").means,
            mixture.cdf(X), batch.quantile([0.1, 0.9]), batch.mode(),
            mixture.tail_probability(X, n=99, random_state=0),
            mixture.marginal([0]).boundaries(), mixture.affine(np.eye(3)).to("float32").means,
            ga.kl_divergence(batch, mixture, n=9, random_state=0),
            ga.wasserstein_distance(batch[:, None], batch.affine(np.tri(3))),
            batch[:, None].log_prob(X), mixture.entropy(n=99, random_state=0),
            ga.Mixture(*map(put, start_for(ROWS, 3))).covariances,
        ]  # fmt: skip

    for found, right in zip(results(on_card), results(np.asarray), strict=True):
        assert np.allclose(host(found), right, rtol=1e-3, atol=1e-3)


def test_a_fitted_model_is_edited_continued_and_saved(on_card, tmp_path):
    def result(put):
        model = quick(**init_settings(start_for(ROWS, 3)), tol=0).fit(put(ROWS))
        model.means_ = put(host(model.means_) + 0.5)
        model.partial_fit(put(ROWS)).set_params(warm_start=True).fit(ga.batches([put(ROWS)]))
        model.save(tmp_path / "model")
        return ga.load(tmp_path / "model").score_samples(put(ROWS))

    assert error(result(on_card), result(np.asarray)) < 1e-3


def test_a_classifier_a_sweep_and_a_batch(on_card):
    X, settings = on_card(ROWS), {"random_state": 0, "n_init": 1, "max_iter": 4}
    classifier = ga.MixtureClassifier(1).fit(X, on_card(CLASSES))
    assert classifier.score(X, CLASSES) > 0.98
    assert np.allclose(host(classifier.class_prior_), 1 / 3)
    assert np.allclose(host(classifier.mixture_.weights), 1)
    assert np.allclose(host(classifier.predict_proba(X)).sum(axis=1), 1)
    sweep = ga.select_model(X, n_components=[1, 3], covariance_types=["diag"], **settings)
    assert sweep.best.n_components == 3
    batch = ga.fit_batch(on_card(ROWS.reshape(2, 75, 3)), 1, **settings).mixture
    assert error(batch.mean(), ROWS.reshape(2, 75, 3).mean(axis=1)) < 1e-5


@pytest.mark.parametrize("kind", ["joint", "conditional"])
def test_a_regressor_and_an_m_step(on_card, kind):
    def results(put):
        X, y, shares = put(ROWS[:, :2]), put(ROWS[:, 2]), put(np.eye(3, dtype="float32")[CLASSES])
        model = ga.MixtureRegressor(2, kind=kind, random_state=0, max_iter=5).fit(X, y)
        noisy = ga.m_step(X, shares).log_prob(X, error_covariance=put(ROWS[:, :1] ** 2))
        scores = model.score_samples(X, y), model.distribution(X).mean(), np.array(model.bic(X, y))
        return model.predict(X), *scores, noisy, ga.class_weights(ga.m_step(X, shares), X)

    assert max(map(error, results(on_card), results(np.asarray))) < 1e-2
