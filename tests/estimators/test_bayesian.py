"""`BayesianGaussianMixture` against scikit-learn's."""

import numpy as np
import pytest
from sklearn import mixture as sklearn_mixture

import gmm_accel as ga
from tests.helpers import KINDS, SKLEARN_KINDS, assert_same_fit, blobs, error, host

PRIORS = ["dirichlet_process", "dirichlet_distribution"]
STATE = ["weights_", "means_", "precisions_cholesky_", "mean_precision_"]


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("kind", SKLEARN_KINDS)
def test_from_the_same_responsibilities_it_equals_scikit_learn(where, kind, prior):
    X, _ = blobs(n=400, d=5)
    settings = {
        "n_components": 4,
        "covariance_type": kind,
        "weight_concentration_prior_type": prior,
    }
    settings |= {"tol": 0, "max_iter": 4, "warm_start": True, "random_state": 0}
    theirs = sklearn_mixture.BayesianGaussianMixture(**settings).fit(X)
    ours = ga.BayesianGaussianMixture(engine=where.engine, **settings)
    vars(ours).update({name: getattr(theirs, name) for name in STATE})
    ours.fit(where(X))
    assert_same_fit(ours, theirs.fit(X), 1e-8)
    bounds = np.ravel(getattr(theirs, "lower_bounds_", theirs.lower_bound_))  # 1.6 has the last
    assert error(ours.lower_bounds_[-len(bounds) :], bounds) < 1e-8
    for name in ("degrees_of_freedom_", "mean_prior_", "covariance_prior_"):
        assert error(getattr(ours, name), getattr(theirs, name)) < 1e-8
    assert error(ours.predict_proba(where(X)), theirs.predict_proba(X)) < 1e-8


def test_given_priors_and_the_stopping_point_equal_scikit_learn():
    X, _ = blobs(gap=30, k=2)
    settings = {"n_components": 2, "weight_concentration_prior_type": PRIORS[1], "random_state": 0}
    settings |= {
        "weight_concentration_prior": 3,
        "mean_precision_prior": 0.1,
        "mean_prior": [1, 2, 3],
    }
    settings |= {"degrees_of_freedom_prior": 7, "covariance_prior": 2 * np.eye(3)}
    ours, theirs = (
        module.BayesianGaussianMixture(**settings).fit(X) for module in (ga, sklearn_mixture)
    )
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_, rel=1e-10)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_surplus_components_fade(where, dtype, accelerate):
    X = where(blobs(d=2, gap=12, seed=3)[0].astype(dtype))
    settings = {
        "max_iter": 1000,
        "random_state": 0,
        "accelerate": accelerate,
        "engine": where.engine,
    }
    model = ga.BayesianGaussianMixture(8, **settings).fit(X)
    assert model.converged_
    assert np.sum(host(model.weights_) > 0.02) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_weights_count_as_repeats_and_batches_equal_the_array(kind):
    X, weights = blobs(gap=30, k=2)[0], np.arange(600) % 3
    repeated = np.repeat(X, weights, axis=0)
    model = ga.BayesianGaussianMixture(2, covariance_type=kind, random_state=0)
    wanted = model.fit(repeated).lower_bound_
    assert model.fit(X, sample_weight=weights).lower_bound_ == pytest.approx(wanted, rel=1e-8)
    assert model.fit(ga.batches(np.array_split(repeated, 7))).lower_bound_ == pytest.approx(
        wanted, rel=1e-8
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weight_concentration_prior_type", "flat"), ("weight_concentration_prior", 0),
        ("mean_precision_prior", -1), ("degrees_of_freedom_prior", 2), ("mean_prior", [0]),
        ("covariance_prior", -np.eye(3)),
    ],
)  # fmt: skip
def test_a_bad_prior_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        ga.BayesianGaussianMixture(**{name: value}).fit(blobs()[0])


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(
    ("dtype", "value"), [("float64", 0.0), ("float64", 1.7e9), ("float32", 0.1)]
)
def test_a_constant_column_leaves_the_groups_alone(kind, dtype, value):
    rows, labels = blobs(n=300, d=2, k=2, gap=12, seed=3)
    rows = np.column_stack([rows, np.full(300, value)]).astype(dtype)
    for seed in range(3):
        model = ga.BayesianGaussianMixture(8, covariance_type=kind, random_state=seed).fit(rows)
        found = model.predict(rows)
        assert np.isfinite([model.lower_bound_, model.score(rows)]).all()
        assert set(found[labels == 0]).isdisjoint(found[labels == 1])


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_the_density_integrates_to_one(kind):
    model = ga.BayesianGaussianMixture(4, covariance_type=kind, random_state=0)
    grid = np.linspace(-100, 100, 20_001)[:, None]
    densities = np.exp(model.fit(blobs(n=20, d=1)[0]).score_samples(grid))
    assert np.trapezoid(densities, grid[:, 0]) == pytest.approx(1, abs=1e-6)
    assert model.score(grid) == pytest.approx(model.mixture_.log_prob(grid).mean())


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("n", "d", "kind"),
    [(2000, 1, "full"), (30_000, 2, "full"), (300, 20, "full"), *[(900, 3, own) for own in KINDS]],
)
def test_by_default_the_surplus_fades_and_separate_groups_stay(n, d, kind, prior):
    def is_right(seed):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(n, d)) + 8 * rng.integers(2, size=(n, 1))
        model = ga.BayesianGaussianMixture(
            8, covariance_type=kind, weight_concentration_prior_type=prior, random_state=seed
        ).fit(rows)
        return model.converged_ and (model.weights_ > 0.02).sum() == 2

    assert all(map(is_right, range(5)))


def test_the_default_fit_is_the_same_on_every_backend(where):
    X = blobs(n=400, gap=6)[0]
    fits = [
        ga.BayesianGaussianMixture(6, engine=engine, random_state=0).fit(rows)
        for engine, rows in (("portable", X), (where.engine, where(X)))
    ]
    assert fits[1].lower_bound_ == pytest.approx(fits[0].lower_bound_, abs=1e-3)


@pytest.mark.parametrize("start", ["auto", "kmeans", "random"])
def test_a_start_that_cuts_across_the_groups_does_not_merge_them(start):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        rows = np.c_[rng.normal(8 * (np.arange(1000) % 2)), rng.normal(0, 100, 1000)]
        model = ga.BayesianGaussianMixture(10, init_params=start, random_state=seed).fit(rows)
        np.testing.assert_allclose(model.weights_[:2], 0.5, atol=0.01)
