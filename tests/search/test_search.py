"""The default fit finds every group: many, wide, rare, or in a periodic order."""

import warnings

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from gmm_accel import DegenerateFitWarning, GaussianMixture
from gmm_accel._model.block import Block
from tests.helpers import KINDS, host


def planted(sizes, d, gap, seed=0):
    """Unit groups around random centres, in mixed order, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return gap * rng.normal(size=(len(sizes), d))[labels] + rng.normal(
        size=(len(labels), d)
    ), labels


def lattice(side, rows=40):
    labels = np.arange(side * side * rows) % (side * side)
    centres = 9.0 * np.column_stack(np.divmod(labels, side))
    return centres + np.random.default_rng(0).normal(size=centres.shape), labels


def agreement(model, X, labels):
    return adjusted_rand_score(labels, host(model.predict(X)))


@pytest.mark.parametrize("kind", [*KINDS, "EVV", "VEI"])
def test_every_group_of_a_lattice_is_found_from_one_start(kind):
    X, labels = lattice(8)
    model = GaussianMixture(64, covariance_type=kind, n_init=1, random_state=0).fit(X)
    assert agreement(model, X, labels) > 0.995


def test_the_lattice_needs_the_moves():
    X, labels = lattice(8)
    model = GaussianMixture(64, n_init=1, init_params="k-means++", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        assert agreement(model.set_params(tol=1e-3).fit(X), X, labels) < 0.995


def test_moves_work_on_every_backend(where):
    X, labels = lattice(6, 30)
    model = GaussianMixture(36, covariance_type="diag", n_init=1, random_state=1)
    model.set_params(engine=where.engine, tol=1e-4).fit(where(X.astype("float32")))
    assert agreement(model, where(X), labels) > 0.995


@pytest.mark.parametrize("source", ["batches", "dask", "weights", "missing"])
def test_moves_work_on_every_source(source):
    X, labels = planted(np.geomspace(30, 400, 30).astype(int), 6, 6)
    rng, rows, more, settings = np.random.default_rng(1), X, {}, {}
    if source == "batches":
        rows = ga.batches(np.array_split(X, 7))
    elif source == "dask":
        rows = pytest.importorskip("dask.array").from_array(X, (1500, 6))
    elif source == "weights":
        rows = np.concatenate([X, 100 * rng.normal(size=(500, 6))])
        more["sample_weight"] = np.r_[rng.uniform(0.5, 2, len(X)), np.zeros(500)]
    else:
        rows, settings["missing"] = np.where(rng.random(X.shape) < 0.03, np.nan, X), "marginalize"
    model = GaussianMixture(30, covariance_type="diag", n_init=1, random_state=0, **settings)
    assert agreement(model.fit(rows, **more), X, labels) > 0.995


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
def test_groups_too_rare_for_any_sample_are_found(kind):
    X, _ = planted([70_000, 50_000, 30_000, 20, 25], 3, 15, seed=3)
    model = GaussianMixture(5, covariance_type=kind, random_state=0).fit(X.astype("float32"))
    np.testing.assert_allclose(np.sort(model.weights_)[:2] * len(X), [20, 25], rtol=0.01)


def test_a_periodic_order_of_rows_hides_no_group():
    labels, rng = np.arange(24_000) % 12, np.random.default_rng(0)
    X = 2 * rng.normal(size=(12, 200))[labels] + rng.normal(size=(24_000, 200))
    model = GaussianMixture(12, covariance_type="spherical", random_state=0)
    assert agreement(model.fit(X.astype("float32")), X, labels) == 1


@pytest.mark.parametrize("kind", ["diag", "spherical"])
def test_wide_rows_of_uneven_length_leave_no_component_undersized(kind):
    rng = np.random.default_rng(0)
    X, _ = planted(np.full(40, 100), 96, 0.3)
    X *= np.exp(0.4 * rng.standard_t(4, (len(X), 1)).clip(-4, 4))
    model = GaussianMixture(12, covariance_type=kind, random_state=0, tol=1e-3).fit(X)
    assert model.weights_.min() * len(X) > 5


def with_factors(k, rows, d, seed):
    """Separate groups, each stretched along six directions of its own, as embeddings are."""
    X, labels = planted([rows] * k, d, 1.0, seed)
    rng = np.random.default_rng(seed + 1)
    loadings, factors = rng.normal(size=(k, 6, d)), rng.normal(size=(len(X), 6))
    return (X + 0.65 * np.einsum("nr,nrd->nd", factors, loadings[labels])).astype("float32"), labels


@pytest.mark.parametrize(
    ("kind", "rows", "d"),
    [
        ("diag", 150, 300),
        ("low_rank", 300, 90),
        ("tied", 150, 300),
        ("spherical", 150, 300),
        ("full", 400, 90),
    ],
)
def test_wide_groups_with_strong_factors_are_found(kind, rows, d):
    model, n_found = GaussianMixture(16, covariance_type=kind, rank=6, random_state=0), 0
    for seed in range(12):
        X, labels = with_factors(16, rows, d, seed)
        n_found += agreement(model.fit(X), X, labels) > 0.99
    assert n_found >= 11


@pytest.mark.parametrize("kind", KINDS)
def test_an_undersized_component_is_named_and_the_advice_works(kind):
    X = np.concatenate([planted([150, 150], 2, 8)[0], [[1e4, -1e4]]])
    with pytest.warns(DegenerateFitWarning, match="component 2: too few rows.*background=True"):
        GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    model = GaussianMixture(2, covariance_type=kind, background=True, random_state=0).fit(X)
    np.testing.assert_allclose(model.weights_ * len(X), 150, atol=0.5)


def test_the_order_of_components_depends_on_the_result_alone():
    X, _ = planted([200, 300, 400, 500], 5, 5)
    first = GaussianMixture(4, random_state=0).fit(X)
    for seed, init_params in enumerate(["auto", "kmeans", "k-means++"], 1):
        again = GaussianMixture(4, random_state=seed, init_params=init_params, n_init=4)
        np.testing.assert_allclose(again.fit(X[::-1]).means_, first.means_, atol=1e-3)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data"])
def test_more_named_starts_are_never_worse(init_params):
    X = load_wine().data
    settings = {"covariance_type": "diag", "init_params": init_params, "tol": 1e-4}
    for seed in range(4):
        models = [GaussianMixture(4, n_init=n, random_state=seed, **settings) for n in (1, 2, 5)]
        assert np.diff([model.fit(X).lower_bound_ for model in models]).min() > -1e-9


def test_our_k_means_is_as_good_as_scikit_learns():
    X, ours, theirs = load_digits().data, 0.0, 0.0
    settings = {"covariance_type": "spherical", "init_params": "kmeans", "max_iter": 0, "n_init": 1}
    for seed in range(5):
        means = GaussianMixture(30, random_state=seed, **settings).fit(X).means_
        ours += ((X[:, None] - means) ** 2).sum(axis=-1).min(axis=1).sum()
        theirs += KMeans(30, n_init=1, random_state=seed).fit(X).inertia_
    assert ours < 1.01 * theirs


def test_many_patterns_of_missing_values_get_one_start(monkeypatch):
    X, _ = planted([200, 200], 14, 3)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    batches, accumulate = [], ga._model.observations.missing.Missing.prepare

    def counted(observation, engine, components, *rest):
        batches.append(len(components.means))
        return accumulate(observation, engine, components, *rest)

    monkeypatch.setattr("gmm_accel._model.observations.missing.Missing.prepare", counted)
    GaussianMixture(2, missing="marginalize", random_state=0).fit(X)
    assert max(batches) == 1


def test_weights_that_are_shares_are_named_by_the_criteria():
    X, _ = planted([100, 100], 2, 6)
    model = GaussianMixture(2, weighting="counts", random_state=0).fit(X)
    with pytest.warns(UserWarning, match="sample_weight sums to 1 over 200 rows"):
        model.bic(X, np.full(200, 1 / 200))


def test_rows_without_weight_are_not_rows():
    with pytest.raises(ValueError, match="n_samples = 2 with weight"):
        GaussianMixture(3).fit(planted([50], 2, 1)[0], sample_weight=np.arange(50) < 2)


def test_finalists_are_compared_on_all_the_rows(monkeypatch):
    """Of three groups in a row, two components isolate the first or the last: the larger is best.

    The sample is mirrored, so that it prefers the wrong one.
    """
    groups = np.random.default_rng(0).choice([-1, 0, 1], 12_000, p=[0.35, 0.33, 0.32])
    X = 10.0 * groups[:, None] + np.random.default_rng(1).normal(size=(12_000, 1))
    monkeypatch.setattr("gmm_accel._data.sample.draw", lambda *_: Block(rows=-X[None, :2000]))
    monkeypatch.setattr("gmm_accel._search.search._splits_and_merges", lambda _: False)
    model = GaussianMixture(2, random_state=0).fit(X)
    assert model.means_[0, 0] == pytest.approx(-10, abs=0.2)
