"""Repeated values and too few rows earn no likelihood, so they cost no group."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from gmm_accel._model.covariance import MCLUST_TYPES
from tests.helpers import host


def groups(rng, n=1500, k=4, d=3):
    """Unit groups, no two of which are closer than 9."""
    labels, axes = rng.integers(k, size=n), np.linalg.qr(rng.normal(size=(d, d)))[0]
    corners = 9.0 * (np.arange(k)[:, None] >> np.arange(d) & 1)
    return (corners @ axes)[labels] + rng.normal(size=(n, d)), labels


def sparse(rng, values, share):
    return values * (rng.random(values.shape) < share)


def rate(is_right, n_seeds=10):
    return np.mean([is_right(np.random.default_rng(seed)) for seed in range(n_seeds)])


def finds(model, X, labels, **given):
    with warnings.catch_warnings(action="error", category=ga.DegenerateFitWarning):
        return adjusted_rand_score(labels, host(model.fit(X, **given).predict(X))) > 0.97


AWKWARD = {
    "flags": lambda rng, X, _: np.c_[X, rng.random((len(X), 3)) < [0.003, 0.1, 0.5]],
    "counts": lambda rng, X, _: np.c_[X, np.log1p(rng.poisson([0.2, 2], (len(X), 2)))],
    "mostly zero": lambda rng, X, _: np.c_[X, sparse(rng, rng.exponential(size=len(X)), 0.02)],
    "often zero": lambda rng, X, _: np.c_[X, sparse(rng, rng.gamma(2, size=len(X)), 0.4)],
    "zero in a group": lambda rng, X, y: np.c_[X, rng.normal(size=len(X)) * (y > 0)],
    "a ceiling": lambda rng, X, _: np.minimum(X, np.quantile(X, 0.9, axis=0)),
    "rounded": lambda rng, X, _: np.round(X / 2),
    "a rounded total": lambda rng, X, _: np.c_[X, X.sum(axis=1)].round(4),
    "discounts": lambda rng, X, _: np.c_[X, X.sum(1) - sparse(rng, rng.random(len(X)), 0.04)],
    "a difference": lambda rng, X, _: np.c_[X, 0 * X[:, 0]] + 1e5 * rng.normal(size=(len(X), 1)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_column_costs_no_group(name):
    def is_right(rng):
        X, labels = groups(rng)
        return finds(ga.GaussianMixture(4, random_state=rng), AWKWARD[name](rng, X, labels), labels)

    assert rate(is_right) >= 0.9


def tied_table(n=1200):
    X, labels = groups(rng := np.random.default_rng(0), n)
    return np.c_[X, labels == 0, sparse(rng, rng.exponential(size=n), 0.03)], labels


@pytest.mark.parametrize(
    "model",
    [
        *(ga.GaussianMixture(covariance_type=kind) for kind in MCLUST_TYPES),
        ga.GaussianMixture(covariance_type="low_rank", rank=1),
        ga.GaussianMixture(missing="marginalize", shrinkage="auto"),
        ga.GaussianMixture(prior=ga.Prior()),
        ga.StudentMixture(),
        ga.BayesianGaussianMixture(),
    ],
    ids=str,
)
def test_every_model_keeps_to_the_floor(model):
    X, labels = tied_table()
    assert finds(model.set_params(n_components=4, random_state=0), X, labels)
    assert model.mixture_.marginal([3]).covariances.min() > 3 / 16 - 1e-9


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_floor_is_the_same_everywhere(where, kind):
    X, _ = tied_table()
    wanted = ga.GaussianMixture(4, covariance_type=kind, random_state=0).fit(X)
    model = ga.GaussianMixture(4, covariance_type=kind, random_state=0, engine=where.engine)
    model.set_params(means_init=wanted.means_, max_iter=4)
    for rows in (where(X), ga.batches([where(part) for part in np.split(X, 3)])):
        assert_allclose(host(model.fit(rows).covariances_), wanted.covariances_, atol=1e-3)


def test_a_saved_model_keeps_its_floor_in_later_batches(tmp_path):
    X, _ = tied_table()
    ga.GaussianMixture(4, random_state=0).partial_fit(X).save(tmp_path / "model")
    model = ga.load(tmp_path / "model")
    for batch in np.split(X, 60):
        model.partial_fit(batch, step=0.2)
    assert_allclose(model.covariances_[:, 3, 3], 3 / 16, rtol=0.05)


def test_a_flag_that_the_first_batch_lacks_gets_its_floor_later():
    X, labels = tied_table()
    X[:, 3] = (labels == 0) & (np.arange(len(X)) >= 200)
    model = ga.GaussianMixture(4, random_state=0)
    for batch in np.split(X, 6):
        model.partial_fit(batch)
    assert model.covariances_[:, 3, 3].min() > 3 / 16 - 1e-9


def test_the_lifted_covariance_is_the_most_likely_one_above_the_floor():
    rng = np.random.default_rng(0)
    X = np.round(rng.normal(0, 3, (500, 1)) + rng.normal(0, 0.1, (500, 2)))
    scatter = np.cov(X.T, bias=True)

    def above(free):
        return np.eye(2) / 4 + free.reshape(2, 2) @ free.reshape(2, 2).T

    def loss(free):
        return np.linalg.slogdet(above(free))[1] + np.trace(np.linalg.solve(above(free), scatter))

    best = above(minimize(loss, np.eye(2).ravel(), tol=1e-10).x)
    assert_allclose(ga.GaussianMixture().fit(X).covariances_[0], best, atol=1e-3)


def test_a_constant_group_blurs_no_other():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 3000, p=[0.55, 0.15, 0.15, 0.15])
    X = rng.normal(size=(3000, 2))
    X[:, 0] = (X[:, 0] + np.array([0, 100, 109, 130])[labels]) * (labels > 0)
    model = ga.GaussianMixture(4, random_state=0)
    assert finds(model, X, labels)
    assert_allclose(
        model.covariances_[1:, 0, 0], [X[labels == k, 0].var() for k in (1, 2, 3)], 0.01
    )


@pytest.mark.parametrize(
    ("shares", "centres", "spreads", "ceiling"),
    [
        ([0.92, 0.04, 0.04], [0, 100, 1000], [0, 5, 20], np.inf),
        ([0.92, 0.04, 0.04], [-999, 10, 20], [0, 1, 1], np.inf),
        ([1 / 3] * 3, [5, 20, 2500], [0.5, 2, 600], 3000),
    ],
)
def test_an_atom_blurs_no_group_among_the_other_values(shares, centres, spreads, ceiling):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 2000, p=shares)
    values = rng.normal(np.take(centres, labels), np.take(spreads, labels)).clip(max=ceiling)
    model = ga.GaussianMixture(3, random_state=0)
    assert finds(model, np.c_[values, rng.normal(size=2000)], labels)
    assert model.covariances_[1, 0, 0] == pytest.approx(values[labels == 1].var(), rel=0.02)


def test_a_small_tight_group_stays_tight():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(500, 10)), rng.normal(10, 0.01, (18, 10))]
    variances = np.diag(ga.GaussianMixture(2, random_state=0).fit(X).covariances_[1])
    assert variances.mean() == pytest.approx(X[500:].var(axis=0).mean(), rel=0.02)


def test_flags_give_no_rows_to_a_background():
    X, _ = groups(rng := np.random.default_rng(0))
    model = ga.GaussianMixture(4, background=True, random_state=0)
    assert model.fit(np.c_[X, rng.random((len(X), 5)) < 0.5]).background_weight_ < 0.01


def test_a_stream_outgrows_the_resolution_of_its_first_batch():
    rng = np.random.default_rng(0)
    model = ga.GaussianMixture().partial_fit(np.repeat([0.0, 100], 50)[:, None])
    for _ in range(30):
        model.partial_fit(rng.normal(50, 1, (200, 1)), step=0.5)
    assert model.covariances_.item() == pytest.approx(1, rel=0.2)


def test_a_total_with_missing_parts_costs_no_group():
    def is_right(rng):
        X, labels = groups(rng)
        X = np.where(rng.random((len(X), 4)) < 0.02, np.nan, np.c_[X, X.sum(axis=1)])
        return finds(ga.GaussianMixture(4, missing="marginalize", random_state=rng), X, labels)

    assert rate(is_right, 5) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_low_rank_fit_of_wide_rows_with_a_repeated_column(dtype):
    X = np.random.default_rng(0).normal(size=(300, 120)).astype(dtype)
    X[:, 1] = X[:, 0]
    model = ga.GaussianMixture(covariance_type="low_rank", rank=3, random_state=0).fit(X)
    assert model.converged_
    assert_allclose(np.diag(model.covariances_[0]), X.var(axis=0), rtol=0.02)


def test_groups_that_only_a_few_values_tell_apart():
    labels = np.arange(300) % 3
    assert finds(ga.GaussianMixture(3, random_state=0), 5.0 * labels[:, None], labels)


def test_values_too_rare_for_the_sample_cost_no_group():
    X, labels = groups(rng := np.random.default_rng(0), n=150_000)
    rare = np.isin(np.arange(len(X)), rng.integers(len(X), size=5)) * rng.exponential(size=len(X))
    assert finds(ga.GaussianMixture(4, random_state=0), np.c_[X, rare], labels)


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_rare_far_group_is_found(in_batches):
    def is_right(rng):
        X, _ = groups(rng, n=100_000, k=3)
        X[:20] = 10 ** rng.uniform(1.5, 4) + rng.normal(size=(20, 3))
        rows = ga.batches(np.array_split(X, 7)) if in_batches else X
        return (
            round(ga.GaussianMixture(4, random_state=rng).fit(rows).weights_.min() * len(X)) == 20
        )

    assert rate(is_right) >= 0.9


@pytest.mark.filterwarnings("ignore:The fit has collapsed")  # a few rows hold most of the weight
def test_very_skewed_weights_cost_no_group():
    def is_right(rng):
        X, labels = groups(rng, n=4000, d=7)
        weights = rng.lognormal(0, 3, len(X))
        model = ga.GaussianMixture(4, random_state=rng)
        return adjusted_rand_score(labels, model.fit_predict(X, sample_weight=weights)) > 0.97

    assert rate(is_right) >= 0.9


def test_a_narrow_peak_of_a_histogram_keeps_its_width():
    x = np.linspace(-4, 12, 161)
    shares = 0.95 * np.exp(-(x**2) / 2) + 0.05 / 0.3 * np.exp(-(((x - 8) / 0.3) ** 2) / 2)
    model = ga.GaussianMixture(2, random_state=0).fit(x[:, None], sample_weight=shares / 50)
    assert_allclose(model.covariances_.ravel() ** 0.5, [1, 0.3], rtol=0.01)


def test_selection_splits_no_group_by_ratings_or_a_flag():
    def is_right(rng):
        ratings = np.round(rng.normal(3, 0.8, (2000, 4))).clip(1, 5)
        flagged = np.c_[groups(rng, n=800, k=2)[0], rng.random(800) < 0.4]
        chosen = [ga.select_model(X, range(1, 5), random_state=rng) for X in (ratings, flagged)]
        return [each.best.n_components for each in chosen] == [1, 2]

    assert rate(is_right) >= 0.9


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_loop_over_bic_chooses_one_component_for_one_normal(kind):
    def is_right(rng):
        X, sizes = rng.normal(size=(80, 6)), [1, 2, 5, 10, 30]
        fits = [ga.GaussianMixture(k, covariance_type=kind, random_state=rng).fit(X) for k in sizes]
        return np.argmin([fit.bic(X) for fit in fits]) == 0

    assert rate(is_right) >= 0.9


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
@pytest.mark.parametrize("way", ["labels", "classifier"])
def test_a_small_group_borrows_the_rows_that_it_lacks(way):
    X, labels = groups(np.random.default_rng(0), n=100, k=2)
    labels[:3] = 2
    if way == "labels":
        model = ga.GaussianMixture(3).fit(X, labels=labels)
    else:
        model = ga.MixtureClassifier().fit(X, labels).density_
    own = np.array([np.cov(X[labels == k].T, bias=True) for k in range(3)])
    pooled = np.average(own, axis=0, weights=np.bincount(labels))
    size = max(np.mean(np.diag(own[2]) / np.diag(pooled)), 1)
    own[2] = 0.3 * own[2] + 0.7 * size * pooled
    assert_allclose(model.covariances_, own, atol=1e-9)


@pytest.mark.filterwarnings("ignore::gmm_accel.DegenerateFitWarning")
def test_fewer_rows_than_columns_still_score_new_rows():
    train, test = np.split(np.random.default_rng(0).normal(size=(60, 50)), 2)
    assert ga.GaussianMixture().fit(train).score(test) > -2 * 50


def test_a_flag_that_one_class_lacks_helps_the_classifier():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=8000)
    X = rng.normal(size=(8000, 3)) + y[:, None]
    flagged = np.c_[X, (y == 0) & (rng.random(8000) < 0.5)]
    without, with_it = (
        ga.MixtureClassifier().fit(Z[::2], y[::2]).score(Z[1::2], y[1::2]) for Z in (X, flagged)
    )
    assert with_it > without + 0.02


@pytest.mark.parametrize(("centre", "spread"), [(2e-8, 5e-9), (0.37, 1e-8), (0.37, 0)])
def test_a_dead_unit_raises_no_alarm_in_half_precision(centre, spread):
    rng = np.random.default_rng(0)
    X = (0.2 * rng.normal(size=(2000, 48))).astype("float32")
    X[:, 0] = rng.normal(centre, spread, 2000)
    model = ga.GaussianMixture(covariance_type="diag").fit(X)
    assert model.score(X.astype("float16").astype("float32")) > model.score(X) - 0.2


def test_components_stay_off_the_blank_pixels_of_digits():
    pixels, digits = load_digits(return_X_y=True)
    model = ga.GaussianMixture(10, covariance_type="diag", random_state=0).fit(pixels[::2])
    assert adjusted_rand_score(digits[1::2], model.predict(pixels[1::2])) > 0.55
